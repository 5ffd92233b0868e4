"""Tests whether a symptom is worse in just those runs in which the suspect went wrong."""

from math import sqrt
from typing import Final, NamedTuple

import numpy as np

from whobroke.measure.table import Floats, Ints, Mask
from whobroke.monitor.baseline import Segment
from whobroke.monitor.timeline import REFERENCE
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric

_MAX_RUNS: Final = 6000
_FEW: Final = 4


class Difference(NamedTuple):
    size: float
    error: float

    @property
    def z(self) -> float:
        return self.size / self.error


class Sample:
    """The runs before and after an onset, in one segment, as known at `now`."""

    def __init__(self, watch: Watch, segment: Segment, start: int, onset: int, now: int) -> None:
        self._watch, self._now = watch, now
        hour, member = watch.hour, watch.members(segment)
        before = member & (hour >= (start or REFERENCE)) & (hour < onset)
        self.rows: Ints = np.concatenate([_thinned(before), after := _thinned(member & (hour >= onset) & (hour < now))])
        self.after: Mask = np.arange(len(self.rows)) >= len(self.rows) - len(after)
        self._columns: dict[Metric, tuple[Floats, Floats]] = {}

    def _column(self, metric: Metric) -> tuple[Floats, Floats]:
        """Values and residuals for the sample's runs, NaN where there is none."""
        if metric not in self._columns:
            series = self._watch.series[metric]
            known, found = series.known < self._now, np.full((2, len(self._watch.hour)), np.nan)
            found[:, series.rows[known]] = series.values[known], series.residuals[known]
            self._columns[metric] = found[0, self.rows], found[1, self.rows]
        return self._columns[metric]

    def among(self, segment: Segment) -> Mask:
        return self._watch.members(segment)[self.rows]

    def has(self, metric: Metric) -> Mask:
        return ~np.isnan(self._column(metric)[0])

    def sides(self, metric: Metric, shift: float) -> tuple[Mask, Mask]:
        """The runs in which the metric is on the side that it shifted to, and those in which it is not."""
        values = self._column(metric)[metric.logarithmic]
        usual = 0.0 if metric.logarithmic else self._watch.norms[metric].mean[0]
        earlier = values[~self.after & ~np.isnan(values)]
        middle = (earlier.mean() if len(earlier) >= _FEW else usual) + shift / 2
        return np.sign(shift) * (values - middle) > 0, np.sign(shift) * (values - middle) <= 0

    def is_binary(self, metric: Metric) -> bool:
        noise = self._watch.norms[metric].noise
        return bool(noise.bounded and noise.dispersion > 0.5) or metric.spec.unit == "count"

    def shift(self, metric: Metric, among: Mask) -> Difference | None:
        """How the metric shifted among some runs, or None if there are too few."""
        residuals = self._column(metric)[1]
        known = ~np.isnan(residuals)
        before, after = residuals[known & among & ~self.after], residuals[known & among & self.after]
        if len(after) < _FEW:
            return None
        spread = max(float(residuals[known & self.after].var()), 1e-9)
        if len(before) < _FEW:
            return Difference(float(after.mean()), sqrt(2 * spread / len(after)))
        variance = (spread + float(after.var())) / 2 / len(after) + float(before.var()) / len(before)
        return Difference(float(after.mean() - before.mean()), sqrt(variance))

    def carried(self, symptom: Metric, bad: Mask, good: Mask) -> Difference | None:
        """How much more of the symptom the bad runs carry than they did: their share times their excess."""
        residuals = self._column(symptom)[1]
        known = ~np.isnan(residuals)
        size = variance = 0.0
        for sign, period in ((1, self.after), (-1, ~self.after)):
            worse, better = residuals[known & period & bad], residuals[known & period & good]
            if len(better) < _FEW:
                if sign > 0:
                    return None
                continue
            n, spread = len(worse) + len(better), float(residuals[known & period].var())
            share, gap = len(worse) / n, float(worse.mean() - better.mean()) if len(worse) else 0.0
            size += sign * share * gap
            own = max(spread, float(worse.var())) if len(worse) else spread
            variance += share * own / n + share**2 * spread / len(better) + (gap**2 * share + spread / n) / n
        return Difference(size, sqrt(variance) + 1e-9)


def _thinned(mask: Mask) -> Ints:
    rows = np.flatnonzero(mask)
    return rows[:: max(1, -(-len(rows) // _MAX_RUNS))]


def log_ratio(seen: Difference | None, expected: float) -> float:
    """The log likelihood ratio of "about `expected`" to "about nothing". 0 if nothing could be seen."""
    if seen is None:
        return 0.0
    return (seen.size * expected - expected**2 / 2) / (seen.error**2 + (0.2 * expected) ** 2)
