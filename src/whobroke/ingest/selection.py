"""Finds the runs that a command was asked about."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final

from whobroke.ingest.assemble import Detail
from whobroke.ingest.entries import entries_in
from whobroke.ingest.files import Progress, Reading, read_runs
from whobroke.ingest.filters import FilterCounts, RunFilter
from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.scorefile import ScoreFile
from whobroke.model.clock import LATEST
from whobroke.model.errors import InputError
from whobroke.model.places import Entry, Place
from whobroke.model.run import Run
from whobroke.model.settings import Settings

EARLIER_TURNS: Final = 20
"""So many of a conversation's turns are kept with a later one."""


def has_id(run: Run, start: str) -> bool:
    return any(trace.startswith(start) for trace in run.trace_ids)


def no_such_run(place: object, wanted: str) -> InputError:
    return InputError(place, f"no run has the trace id {wanted!r:.80}", "`whobroke runs` lists the runs.")


@dataclass
class Selection:
    files: Sequence[Place]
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
    _listed: dict[tuple[int | Place, ...], list[Entry]] = field(default_factory=dict)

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

    def named(self, ids: Collection[str]) -> list[Run]:
        """The runs with exactly these ids that are among those asked for."""
        wanted = set(ids)
        return [run for run, _ in self.runs() if run.id in wanted] if wanted else []

    def earlier_turns(self, runs: Collection[Run]) -> dict[str, list[Run]]:
        """For each run that continues a conversation, the turns before it. Filters do not apply to those."""
        wanted, found = {run.id for run in runs}, {}
        talks = {run.conversation: deque[Run](maxlen=EARLIER_TURNS) for run in runs if run.conversation}
        for run in self._around(runs) if talks else ():
            if run.conversation in talks:
                if run.id in wanted:
                    found[run.id] = list(talks[run.conversation])
                talks[run.conversation].append(run)
        return found

    def _around(self, among: Collection[Run]) -> Iterator[Run]:
        """At least these runs and their earlier turns. It takes a second reading, which a pipe does not allow."""
        if any(isinstance(each, Path) and not (each.is_file() or each.is_dir()) for each in self.files):
            return iter(among)
        return replace(self, reading=Reading(), id_prefix="", _in_full=None).source()

    def source(self) -> Iterator[Run]:
        """The runs to choose from, in order of their start."""
        return self._read(self.files)

    def entries(self, places: Sequence[Place], *, earlier: bool = False) -> list[Entry]:
        """A bucket is listed once."""
        since = 0 if earlier else self.since
        if (key := (since, *places)) not in self._listed:
            self._listed[key] = entries_in(places, since)
        return self._listed[key]

    def _read(self, places: Sequence[Place], *, earlier: bool = False) -> Iterator[Run]:
        if places:
            entries = self.entries(places, earlier=earlier)
            yield from read_runs(
                places, self.settings, self.reading, self.progress, self.detail, self._in_full, entries
            )

    def sides(
        self, before: Sequence[Place], also: Sequence[tuple[str, str]]
    ) -> Iterator[tuple[Sequence[Place], RunFilter]]:
        """What to read and how to sift it: `before` first. Finish each sieve before taking the next."""
        scores = [ScoreFile(path) for path in self.score_files]
        if before:
            yield before, RunFilter(self.since, self.until, self.where, also, scores, earlier=True)
        yield self.files, RunFilter(self.since, self.until, self.where, also, scores)
        for each in scores:
            each.finish(self.reading.skipped)

    def runs(self, *, before: Sequence[Place] = (), also: Sequence[tuple[str, str]] = ()) -> Iterator[tuple[Run, bool]]:
        """Each run, and whether it is one to compare with: those in `before` first, or those that match `also`."""
        for places, run_filter in self.sides(before, also):
            counts_seen = FilterCounts()
            for run in self._read(places, earlier=True) if run_filter.earlier else self.source():
                if (reference := run_filter.sift(run, counts_seen)) is not None:
                    yield run, reference
            run_filter.finish(counts_seen, places[0] if run_filter.earlier else self.place)
