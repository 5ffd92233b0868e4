"""The runs that a command was asked about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from whobroke.ingest.assemble import Detail
from whobroke.ingest.files import Progress, Reading, read_runs
from whobroke.ingest.scorefile import ScoreFile
from whobroke.model.clock import LATEST, iso
from whobroke.model.errors import InputError
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.text import listing, plural


def satisfies(run: Run, conditions: Sequence[tuple[str, str]]) -> bool:
    """Different labels must all match; one label given twice may match either value."""
    matched = {name for name, value in conditions if (run.label(name) or "").lower() == value.lower()}
    return len(matched) == len({name for name, _ in conditions})


@dataclass
class Selection:
    files: Sequence[Path]
    settings: Settings
    since: int = 0
    until: int = LATEST
    where: Sequence[tuple[str, str]] = ()
    score_files: Sequence[Path] = ()
    progress: Progress = lambda *_: None
    detail: Detail = "all"
    reading: Reading = field(default_factory=Reading)
    id_prefix: str = ""
    """A hint to sources with an index: only runs with such a trace id are wanted."""

    @property
    def place(self) -> object:
        return self.files[0]

    @property
    def filtered(self) -> bool:
        return bool(self.since or self.until != LATEST or self.where)

    def keep_latest(self, count: int) -> int:
        """A source with an index may pass over all but so many runs. Returns how many it will."""
        return 0

    def source(self) -> Iterator[Run]:
        """The runs to choose from, in order of their start."""
        return self._read(self.files)

    def _read(self, files: Sequence[Path]) -> Iterator[Run]:
        return read_runs(files, self.settings, self.reading, self.progress, self.detail) if files else iter(())

    def runs(self, *, before: Sequence[Path] = (), also: Sequence[tuple[str, str]] = ()) -> Iterator[tuple[Run, bool]]:
        """Each run, and whether it is one to compare with: those in `before` first, or those that match `also`."""
        scores = [ScoreFile(path) for path in self.score_files]
        for earlier, source in ((True, self._read(before)), (False, self.source())):
            total = kept = 0
            first, last = LATEST, 0
            values: dict[str, set[str]] = {name: set() for name, _ in self.where}
            for run in source:
                for each in scores:
                    each.attach(run)
                total, first, last = total + 1, min(first, run.start), max(last, run.end)
                for name, seen in values.items():
                    if len(seen) < 8 and (value := run.label(name)):
                        seen.add(value)
                reference = bool(also) and satisfies(run, also)
                in_time = earlier or (self.since <= run.start and run.end <= self.until)
                if in_time and (reference or not self.where or satisfies(run, self.where)):
                    kept += 1
                    yield run, earlier or reference
            if total and not kept:
                facts = [f"The {plural(total, 'run')} here span {iso(first)} to {iso(last)}."]
                facts += [
                    f"{name} is {listing(sorted(seen))}." if seen else f"No run has {name!r}."
                    for name, seen in values.items()
                ]
                raise InputError(
                    before[0] if earlier else self.place, "no run matches --since, --until and --where", " ".join(facts)
                )
        for each in scores:
            each.finish(self.reading.skipped)
