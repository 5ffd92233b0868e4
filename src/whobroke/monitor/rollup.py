"""Hourly sums for some metrics in some segments. Sums merge, so any window is a subtraction."""

from collections.abc import Sequence

import numpy as np

from whobroke.measure.table import Floats, Ints
from whobroke.model.metric import Metric
from whobroke.monitor.baseline import Segment
from whobroke.monitor.series import Watch
from whobroke.stats.shift import Noise

N, RESIDUAL, VALUE = range(3)


class Rollup:
    """One line for each (metric, segment). Each sum is three numbers: runs, residuals and values."""

    def __init__(self, watch: Watch, lines: Sequence[tuple[Metric, Segment]]) -> None:
        self.lines = list(lines)
        self.index = {line: number for number, line in enumerate(lines)}
        hours = watch.clock.hours
        self._running = np.zeros((3, hours + 1, len(lines)))
        late: list[Floats] = []
        last = None
        for number, (metric, segment) in enumerate(lines):
            if metric != last:
                series, last = watch.series[metric], metric
                judged = series.hour >= 0
                rows, hour, known = series.rows[judged], series.hour[judged], series.known[judged]
                parts = np.ones(len(rows)), series.residuals[judged], series.values[judged]
                delayed = np.flatnonzero(known > hour)
            member = watch.members(segment)[rows]
            for part, weights in enumerate(parts):
                self._running[part, 1:, number] = np.bincount(hour, weights * member, hours)
            if len(each := delayed[member[delayed]]):
                columns = hour[each], known[each], np.full(len(each), number), *(part[each] for part in parts)
                late.append(np.array(columns))
        np.cumsum(self._running, axis=1, out=self._running)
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
        sums: Floats = self._running[:, now, None] - self._running[:, starts]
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
        running = self._running[:, start : stop + 1, line]
        sums = running[:, 1:] - running[:, :-1]
        if len(pending := self._pending(now)):
            hour = self._late_hour[pending]
            mine = pending[(self._late_line[pending] == line) & (hour >= start) & (hour < stop)]
            np.subtract.at(sums.T, self._late_hour[mine] - start, self._late_sums[:, mine].T)
        return sums

    def _pending(self, now: int) -> Ints:
        """The scores of runs that have ended which have not come yet."""
        if not self._longest_delay:
            return np.empty(0, np.int64)
        first, last = np.searchsorted(self._late_hour, [now - self._longest_delay, now])
        pending: Ints = first + np.flatnonzero(self._late_known[first:last] >= now)
        return pending
