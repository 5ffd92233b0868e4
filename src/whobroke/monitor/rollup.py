"""Hourly sums for some metrics in some segments. Sums merge, so any window is a subtraction."""

from collections.abc import Sequence
from itertools import groupby
from typing import Final

import numpy as np

from whobroke.measure.table import Floats, Ints
from whobroke.model.metric import Metric
from whobroke.monitor.baseline import Segment
from whobroke.monitor.rules import WINDOWS
from whobroke.monitor.series import Watch
from whobroke.stats.shift import Noise

N, RESIDUAL, VALUE = range(3)
_AHEAD: Final = 168
_CELLS: Final = 2_000_000
"""Hours are summed a week ahead, or as far as this many lines times hours allow."""
_ONE_BY_ONE: Final = 8
"""Past that size, so many questions are answered from the runs before every hour is summed. A live tick asks fewer."""


class Rollup:
    """One line for each (metric, segment). Each sum is three numbers: runs, residuals and values."""

    def __init__(self, watch: Watch, lines: Sequence[tuple[Metric, Segment]]) -> None:
        self.lines = list(lines)
        self.index = {line: number for number, line in enumerate(lines)}
        self._watch = watch
        self.forget()
        self._groups = [(metric, list(each)) for metric, each in groupby(range(len(lines)), lambda at: lines[at][0])]
        late: list[Floats] = []
        for metric, numbers in self._groups:
            series = watch.series[metric]
            if series.known is not series.hour:
                delayed = np.flatnonzero((series.hour >= 0) & (series.known > series.hour))
                for number in numbers:
                    if len(each := delayed[watch.members(lines[number][1])[series.rows[delayed]]]):
                        when = series.hour[each], series.known[each], np.full(len(each), number)
                        late.append(np.array((*when, np.ones(len(each)), series.residuals[each], series.values[each])))
        joined = np.concatenate(late, axis=1) if late else np.empty((6, 0))
        joined = joined[:, np.argsort(joined[0], kind="stable")]
        self._late_hour, self._late_known, self._late_line = joined[:3].astype(np.int64)
        self._late_sums = joined[3:]
        self._longest_delay = int((self._late_known - self._late_hour).max(initial=0))

        noises = np.array([watch.noise(*line) for line in lines], np.float64).reshape(-1, len(Noise._fields))
        self.noise = Noise(noises[:, 0] > 0, *noises.T[1:])
        places = [(watch.series[metric].norm, watch.segments.index(segment)) for metric, segment in lines]
        self.baseline_n = np.array([norm.n[place] for norm, place in places], np.float64)
        self.baseline_mean = np.array([norm.mean[place] for norm, place in places], np.float64)

    def since(self, starts: Ints, now: int) -> Floats:
        """Sums from each start until `now`, as known at `now`. The shape is (3, starts, lines)."""
        first, last = int(starts.min(initial=now)), int(starts.max(initial=now))
        if self._is_dear(first, last) and self._answered < _ONE_BY_ONE and len(starts) < (last - first) / 4:
            self._answered += 1
            running = self._sums(edges := np.union1d(starts, [now]))
            sums: Floats = running[:, np.searchsorted(edges, [now])] - running[:, np.searchsorted(edges, starts)]
        else:
            self._cover(first, last)
            sums = self._running.take(starts - self._low, axis=1)
            np.subtract(self._running[:, now - self._low, None], sums, out=sums)
        if len(pending := self._pending(now)):
            for row, start in enumerate(starts):
                inside = pending[self._late_hour[pending] >= start]
                for part in range(3):
                    sums[part, row] -= np.bincount(
                        self._late_line[inside], self._late_sums[part, inside], len(self.lines)
                    )
        return sums

    def hourly(self, line: int, start: int, stop: int, now: int) -> Floats:
        """One line's sums for each hour from `start` to `stop`, as known at `now`. The shape is (3, hours)."""
        if stop < start:
            return np.zeros((3, 0))
        if self._is_dear(start, stop):
            sums = self._of_line(line, start, max(start, min(stop, self._watch.clock.hours)))
        else:
            self._cover(start, stop)
            running = self._running[:, start - self._low : stop + 1 - self._low, line]
            sums = running[:, 1:] - running[:, :-1]
        if len(pending := self._pending(now)):
            hour = self._late_hour[pending]
            mine = pending[(self._late_line[pending] == line) & (hour >= start) & (hour < stop)]
            np.subtract.at(sums.T, self._late_hour[mine] - start, self._late_sums[:, mine].T)
        return sums

    def forget(self) -> None:
        """Frees the sums. They are made again if they are asked for."""
        self._low, self._running, self._answered = 0, np.zeros((3, 0, len(self.lines))), 0

    def _holds(self, start: int, stop: int) -> bool:
        return self._low <= start and min(stop, self._watch.clock.hours) < self._low + self._running.shape[1]

    def _is_dear(self, start: int, stop: int) -> bool:
        """Whether these hours are yet to be summed, in so many lines that the longest window takes much memory."""
        return len(self.lines) * min(self._watch.clock.hours, max(WINDOWS)) > _CELLS and not self._holds(start, stop)

    def _of_line(self, line: int, start: int, stop: int) -> Floats:
        metric, segment = self.lines[line]
        series = self._watch.series[metric]
        chosen = (series.hour >= start) & (series.hour < stop) & self._watch.members(segment)[series.rows]
        parts = None, series.residuals[chosen], series.values[chosen]
        return np.array([np.bincount(series.hour[chosen] - start, each, stop - start) for each in parts], np.float64)

    def _cover(self, start: int, stop: int) -> None:
        """Sum the hours that are asked for and some beyond, so that a long history need not be held whole."""
        hours, high = self._watch.clock.hours, self._low + self._running.shape[1] - 1
        if not self._holds(start, stop):
            if start < self._low and high >= 0:
                start, stop = max(0, start - (high - start)), max(stop, high)
            self._running = np.zeros((3, 0, 0))
            self._low = start = min(start, hours)
            stop = min(hours, stop + max(_AHEAD, _CELLS // max(1, len(self.lines))))
            self._running = self._sums(np.arange(start, stop + 1))

    def _sums(self, edges: Ints) -> Floats:
        """From the first hour given until each. A run is in one segment of each label, so a metric takes one pass."""
        watch, segments = self._watch, list(dict.fromkeys(segment for _, segment in self.lines))
        places, width = {segment: place for place, segment in enumerate(segments)}, len(segments) + 1
        inside = (watch.hour >= edges[0]) & (watch.hour < edges[-1])
        labels = list(dict.fromkeys(segment and segment[0] for segment in segments))
        cells = np.full((len(inside), len(labels)), width - 1)
        for segment, place in places.items():
            cells[watch.members(segment), labels.index(segment and segment[0])] = place
        cells += (np.searchsorted(edges, watch.hour, "right")[:, None] - 1) * width
        running, rows, size = np.zeros((3, len(edges), len(self.lines))), None, (len(edges) - 1) * width
        for metric, numbers in self._groups:
            series = watch.series[metric]
            if series.rows is not rows:
                rows = series.rows
                chosen = np.flatnonzero(inside[rows])
                where = cells[rows[chosen]].ravel()
                counts = np.bincount(where, minlength=size)
            columns = [places[self.lines[number][1]] for number in numbers]
            sums = [
                np.bincount(where, each[chosen].repeat(len(labels)), size) for each in (series.residuals, series.values)
            ]
            for part, found in enumerate((counts, *sums)):
                running[part, 1:, numbers[0] : numbers[-1] + 1] = found.reshape(-1, width)[:, columns].cumsum(axis=0)
        return running

    def _pending(self, now: int) -> Ints:
        """The scores of runs that have ended which have not come yet."""
        if not self._longest_delay:
            return np.empty(0, np.int64)
        first, last = np.searchsorted(self._late_hour, [now - self._longest_delay, now])
        pending: Ints = first + np.flatnonzero(self._late_known[first:last] >= now)
        return pending
