"""The runs that a command was asked about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from whobroke.ingest.assemble import Detail
from whobroke.ingest.files import Progress, Reading, read_runs
from whobroke.ingest.formats.ids import normal_id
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


def has_id(run: Run, start: str) -> bool:
    return any(trace.startswith(start) for trace in run.trace_ids)


def no_such_run(place: object, wanted: str) -> InputError:
    return InputError(place, f"no run has the trace id {wanted!r:.80}", "`whobroke runs` lists the runs.")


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
    _in_full: int | None = None

    @property
    def place(self) -> object:
        return self.files[0]

    @property
    def filtered(self) -> bool:
        return bool(self.since or self.until != LATEST or self.where)

    def keep_latest(self, count: int) -> int:
        """Only so many runs are wanted, so the others may come in outline. Returns how many will not come at all."""
        self._in_full = None if self.filtered else count
        return 0

    def with_id(self, wanted: str) -> Iterator[Run]:
        """By any of their trace ids, or the start of one."""
        start, found = normal_id(wanted.strip()) or wanted, False
        self.id_prefix = "" if self.score_files else start
        for run, _ in self.runs():
            if has_id(run, start):
                found = True
                yield run
        if not found:
            raise no_such_run(self.place, wanted)

    def source(self) -> Iterator[Run]:
        """The runs to choose from, in order of their start."""
        return self._read(self.files)

    def _read(self, files: Sequence[Path]) -> Iterator[Run]:
        return (
            read_runs(files, self.settings, self.reading, self.progress, self.detail, self._in_full)
            if files
            else iter(())
        )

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
