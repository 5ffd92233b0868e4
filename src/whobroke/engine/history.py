"""Reads a workflow's measured runs for the engine, by time and in bounded samples."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Final, NamedTuple, Protocol

import numpy as np

from whobroke.measure.record import LOTS, lot_of
from whobroke.measure.table import Ints, Table
from whobroke.model.clock import DAY, HOUR, LATEST, MINUTE, next_hour
from whobroke.model.verdict import Notice
from whobroke.monitor.baseline import MIN_RUNS, Baseline

COMPARED: Final = 1
"""The time of every run that was given to compare the others with, whatever its date."""
_CELLS_FOR_A_RUN: Final = 128
"""Sizes of samples are for runs with so many values. Of wider runs, fewer are taken."""
_SLICE: Final = 5000
_SKEW: Final = 5 * MINUTE
_STRAY_GAP: Final = 90 * DAY
_STRAY_SHARE: Final = 0.03


class Stratum(NamedTuple):
    """Of the runs that ended after `low` and by `high`, those whose lot is below `lots`."""

    low: int
    high: int
    lots: int = LOTS


class History(Protocol):
    """A run's time is its end. A period includes its `high` end, and not its `low` one."""

    workflow: str

    @property
    def width(self) -> int:
        """About how many values a run has."""

    def count(self, low: int, high: int) -> int: ...

    def bounds(self, low: int, high: int) -> tuple[int, int] | None:
        """The first and the last time in the period."""

    def times(self, low: int, high: int) -> Ints:
        """In order."""

    def runs(self, strata: Sequence[Stratum], baseline: Baseline | None) -> Table:
        """However many metrics and label values there are, those of the `baseline` are kept."""

    def tables(self, strata: Sequence[Stratum], baseline: Baseline | None) -> Iterator[Table]:
        """One for each stratum, in order."""

    def overview(self, sample: Callable[[], Table]) -> Table:
        """All the runs if they are at hand, and otherwise the sample."""


@dataclass
class Histories:
    workflows: Sequence[History] = ()
    runs: int = 0
    """Those to be judged, or used as a baseline in time; not a `--before` batch."""
    idle: int = 0
    """Runs with no agent, model or tool."""
    notices: list[Notice] = field(default_factory=list)
    clock: int = field(default_factory=time.time_ns)
    """The real time, after which a run is dated in the future."""


def affordable(history: History, runs: int) -> int:
    return max(runs // 8, runs // 2 ** max(0, (history.width // _CELLS_FOR_A_RUN).bit_length() - 1))


def sample(history: History, edges: Sequence[int], most: int, baseline: Baseline | None) -> Table:
    """All the runs between the first edge and the last if they are few enough, and else as many from each period."""
    periods = [(low, high, history.count(low, high)) for low, high in pairwise(edges) if low < high]
    strata, left = [], float(affordable(history, most))
    for place, (low, high, count) in enumerate(sorted(periods, key=lambda period: period[2])):
        left -= (taken := min(count, left / (len(periods) - place)))
        strata += [Stratum(low, high, max(1, round(LOTS * taken / count)))] if count else []
    return history.runs(sorted(strata), baseline)


def sample_each(history: History, edges: Sequence[int], most: int, baseline: Baseline | None) -> Table:
    """At most so many runs from each period, however many the others have."""
    periods, most = [(low, high, history.count(low, high)) for low, high in pairwise(edges)], affordable(history, most)
    return history.runs(
        [Stratum(low, high, min(LOTS, max(1, LOTS * most // n))) for low, high, n in periods if n], baseline
    )


def recent_edges(low: int, boundary: int, high: int) -> list[int]:
    """The latest hours are sampled most densely, and the baseline's runs, which end at `boundary`, by themselves."""
    ages = (high - age for age in (30 * DAY, 3 * DAY, 6 * HOUR))
    return [
        low,
        *(edge for edge in sorted({boundary, *(age for age in ages if age > boundary)}) if low < edge < high),
        high,
    ]


def slices(history: History, low: int, high: int, baseline: Baseline | None) -> Iterator[Table]:
    """Every run of the period, a bounded number at a time."""
    times = history.times(low, high)
    edges = np.unique([*times[(size := affordable(history, _SLICE)) - 1 :: size], *times[-1:]]).tolist()
    return history.tables([Stratum(*period) for period in pairwise([low, *edges])], baseline)


def last_time(history: History, clock: int) -> int:
    """Of the last run that has no stray date, or 0. Runs in the future count only if there are next to no others."""
    past, total = history.count(COMPARED, clock + _SKEW), history.count(COMPARED, LATEST)
    if not (found := history.bounds(COMPARED, clock + _SKEW if past >= min(MIN_RUNS, total / 2) else LATEST)):
        return 0
    last = found[1]
    while (tail := history.bounds(last - _STRAY_GAP, last)) and (rest := history.bounds(COMPARED, tail[0] - 1)):
        if tail[0] - rest[1] <= _STRAY_GAP or history.count(rest[1], found[1]) > _STRAY_SHARE * total:
            break
        last = rest[1]
    return last


def present_of(histories: Sequence[History], clock: int) -> tuple[int, list[int]]:
    """The first whole hour at or after the last run, and the same for each workflow.

    They differ only for a workflow that is dated in the future as a whole, which goes on to its own end.
    """
    lasts = [last_time(each, clock) for each in histories]
    sized = sorted((last, each.count(COMPARED, last)) for last, each in zip(lasts, histories, strict=True) if last)
    sized = [each for each in sized if each[0] <= clock + _SKEW] or sized
    total, now = sum(count for _, count in sized), 0
    for place, (last, _) in enumerate(sized):
        if now and last - now > _STRAY_GAP and sum(count for _, count in sized[place:]) <= _STRAY_SHARE * total:
            break
        now = next_hour(last)
    return now, [max(now, next_hour(last) * (last > clock + _SKEW)) for last in lasts]


class TableHistory:
    """Runs that are all in memory, as those of files are."""

    def __init__(self, table: Table) -> None:
        self.workflow, self.table = table.workflow, table
        times = np.where(table.reference, COMPARED, table.end)
        self._order = np.argsort(times, kind="stable")
        self._times: Ints = times[self._order]

    @cached_property
    def width(self) -> int:
        return sum(len(column.rows) for column in self.table.columns.values()) // max(1, len(self.table))

    @cached_property
    def _lots(self) -> Ints:
        return np.array(list(map(lot_of, self.table.ids)), np.int64)

    def _period(self, low: int, high: int) -> slice:
        return slice(*self._times.searchsorted([low, high], "right"))

    def count(self, low: int, high: int) -> int:
        return len(self.times(low, high))

    def bounds(self, low: int, high: int) -> tuple[int, int] | None:
        return (int(times[0]), int(times[-1])) if len(times := self.times(low, high)) else None

    def times(self, low: int, high: int) -> Ints:
        return self._times[self._period(low, high)]

    def runs(self, strata: Sequence[Stratum], baseline: Baseline | None) -> Table:
        parts = [(self._order[self._period(low, high)], lots) for low, high, lots in strata]
        chosen = [rows if lots == LOTS else rows[self._lots[rows] < lots] for rows, lots in parts]
        return self.table.take(np.sort(np.concatenate([self._order[:0], *chosen])))

    def tables(self, strata: Sequence[Stratum], baseline: Baseline | None) -> Iterator[Table]:
        return (self.runs([each], baseline) for each in strata)

    def overview(self, sample: Callable[[], Table]) -> Table:
        return self.table
