"""Sums up some metrics in some segments, over any window."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from cachetools import LRUCache

from whobroke.measure.table import Floats, Ints
from whobroke.monitor.baseline import Segment
from whobroke.monitor.summaries import DAY, Late, Sums
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric
from whobroke.stats.shift import Noise

_HELD_BYTES: Final = 48 * 2**20
_WINDOW_DAYS: Final = 12
"""The detector's windows begin on so many different days."""


class Rollup:
    """One line for each (metric, segment). Each sum is three numbers: runs, residuals and values."""

    def __init__(self, watch: Watch, lines: Sequence[tuple[Metric, Segment]]) -> None:
        self.lines, self._watch, self._summaries = list(lines), watch, watch.summaries
        self.index = {line: number for number, line in enumerate(lines)}
        columns = {metric: column for column, metric in enumerate(watch.norms)}
        places = {segment: place for place, segment in enumerate(watch.segments)}
        self._column = np.array([columns[metric] for metric, _ in lines], np.int64)
        self._segment = np.array([places[segment] for _, segment in lines], np.int64)
        self._line = np.full((len(places), len(columns)), -1, np.int32)
        self._line[self._segment, self._column] = np.arange(len(lines))
        norms, in_baseline = list(watch.norms.values()), len(watch.baseline.covariates.segments)

        def of_norms(values: list[object]) -> Floats:
            return np.array(values, np.float64).reshape(len(norms), len(Noise._fields))[self._column]

        def in_segments(values: list[object]) -> Floats:
            return np.array(values, np.float64).reshape(len(norms), in_baseline)[self._column, self._segment]

        noise = of_norms([norm.noise for norm in norms]).T
        spread = np.maximum(in_segments([norm.sd or [0] * in_baseline for norm in norms]) ** 2, 0.01)
        self.noise = Noise(noise[0] > 0, noise[1], noise[2], np.where(noise[0] > 0, noise[3], spread), *noise[4:])
        self.baseline_n, self.baseline_mean = (
            in_segments([getattr(norm, name) for norm in norms]) for name in ("n", "mean")
        )
        self.baseline_hours = np.array([norm.hours or watch.baseline.hours for norm in norms])[self._column]
        firsts = [0 if watch.timeline.lead_hours else max(0, watch.timeline.hour(norm.since)) for norm in norms]
        self.first = np.array(firsts, np.int64)[self._column]
        """The hour from which each line is judged. Before it are the runs that its norm was learnt from."""
        self._before: dict[int, Floats] = {}
        days = max(_WINDOW_DAYS, _HELD_BYTES // (12 * DAY * len(lines) + 1))
        self._within: LRUCache[int, dict[int, Sums]] = LRUCache(days)
        self._seen = len(self._summaries.rewritten)

    def since(self, starts: Ints, now: int) -> Floats:
        """Sums from each start until `now`, as known at `now`. The shape is (3, starts, lines)."""
        self._forget_rewritten()
        end, sums = self._until(now), np.empty((3, len(starts), len(self.lines)))
        for row, start in enumerate(starts.tolist()):
            np.subtract(end, self._until(start), out=sums[:, row])
        if late := self._unknown(now, int(starts.min(initial=now))):
            lines = self._line[late.segment, late.column]
            order = np.argsort(starts, kind="stable")
            # A value is in the window of the last start before it, and in all longer ones.
            cells = ((np.searchsorted(starts[order], late.hour, "right") - 1) * len(self.lines) + lines)[lines >= 0]
            for part in range(3):
                found = np.bincount(cells, late.sums[part, lines >= 0], sums[part].size).reshape(sums[part].shape)
                sums[part, order] -= found[::-1].cumsum(axis=0)[::-1]
        return sums

    def hourly(self, line: int, start: int, stop: int, now: int) -> Floats:
        """One line's sums for each hour from `start` to `stop`, as known at `now`. The shape is (3, hours)."""
        if stop <= start:
            return np.zeros((3, 0))
        segment, column = int(self._segment[line]), int(self._column[line])
        days = [self._summaries.column(day, segment, column) for day in range(start // DAY, -(-stop // DAY))]
        sums: Floats = np.concatenate(days, axis=1, dtype=np.float64)[:, start % DAY : start % DAY + stop - start]
        if self.lines[line][0].is_score and (late := self._unknown(now, start)):
            mine = (late.segment == segment) & (late.column == column) & (late.hour < stop)
            np.subtract.at(sums.T, late.hour[mine] - start, late.sums[:, mine].T)
        return sums

    def _unknown(self, now: int, start: int) -> Late | None:
        """At the last hour there is, every score that is at hand counts, whatever its date."""
        return self._summaries.unknown_at(now, max(start, 0)) if now < self._watch.last_hour else None

    def _until(self, hour: int) -> Floats:
        """The sums up to this hour, from some earlier one that is always the same."""
        day, before = hour // DAY, self._before
        if day not in before:
            before |= {} if before else {day: np.zeros((3, len(self.lines)))}
            for each in range(max(before), day):
                before[each + 1] = before[each] + self._totals(each)
            for each in range(min(before) - 1, day - 1, -1):
                before[each] = before[each + 1] - self._totals(each)
        if not hour % DAY:
            return before[day]
        if (last := hour % DAY - 1) not in (held := self._within.get(day, {})):
            # A live tick asks for one or two hours of a day, and all its hours would take much more memory.
            running = self._running(day)
            held = {at: running[at].copy() for at in (range(DAY) if held else range(last, min(DAY, last + 2)))}
            self._within[day] = held
        sums: Floats = before[day] + held[last]
        return sums

    def _running(self, day: int) -> Sums:
        """The sums from the start of the day to the end of each of its hours."""
        running = np.empty((DAY, 3, len(self.lines)), np.float32)
        for segment in np.unique(self._segment).tolist():
            lines = np.flatnonzero(self._segment == segment)
            running[:, :, lines] = self._summaries.block(day, segment)[:, :, self._column[lines]].swapaxes(0, 1)
        return np.cumsum(running, axis=0, out=running)

    def _totals(self, day: int) -> Sums:
        return self._summaries.totals(day)[:, self._segment, self._column]

    def _forget_rewritten(self) -> None:
        if days := self._summaries.rewritten[self._seen :]:
            self._seen += len(days)
            self._before = {day: sums for day, sums in self._before.items() if min(days) - 35 < day <= min(days)}
            for day in days:
                self._within.pop(day, None)
