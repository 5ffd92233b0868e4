"""A table held against a baseline: each value's residual, and the hour in which it counts."""

from collections.abc import Iterator
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np

from whobroke.measure.table import Column, Floats, Ints, Mask, Table, given
from whobroke.model.clock import HOUR
from whobroke.model.metric import TAILS, Metric
from whobroke.model.score_names import RISING
from whobroke.monitor import covariates as traffic
from whobroke.monitor.baseline import MIN_VALUES, Baseline, Norm, Segment
from whobroke.monitor.learn import all_columns, pace_terms
from whobroke.stats.shift import Noise

REFERENCE: Final = -1
"""The hour of a run that belongs to the baseline."""
IGNORED: Final = -2
_CHUNK: Final = 20_000


class Clock(NamedTuple):
    """Hours count from `origin`. A batch is one such hour, however long it really took."""

    origin: int
    hours: int
    batch_hours: float | None = None

    def time(self, hour: float) -> int:
        return self.origin + int(hour * HOUR * (self.batch_hours or 1))

    def hour(self, time: int) -> int:
        return 0 if self.batch_hours else (time - self.origin) // HOUR


class Series(NamedTuple):
    norm: Norm
    rows: Ints
    values: Floats
    residuals: Floats
    hour: Ints
    known: Ints
    """The hour in which each value became known. Only a score's can be later than `hour`."""
    first_hour: int
    """When a metric that the baseline lacks first appeared, and otherwise `REFERENCE`."""


class Watch:
    """Everything that Monitor and Debug read. They pass `now`, and see only the hours before it."""

    def __init__(self, table: Table, baseline: Baseline, clock: Clock, hour: Ints) -> None:
        self.table, self.baseline, self.clock = table, baseline, clock
        self.segments = baseline.covariates.segments
        self.unfamiliar = traffic.unfamiliar(table, baseline.covariates) & (hour >= 0)
        self.hour: Ints = np.where(self.unfamiliar, IGNORED, hour)
        judged = self.hour >= 0
        self.runs = np.bincount(self.hour[judged], minlength=clock.hours)
        # Turn k adds 2k-1 to its conversation's squared size, so these sums give the mean cluster size.
        self._cluster = np.bincount(self.hour[judged], 2.0 * np.minimum(table.turn[judged], 30) - 1, clock.hours)
        self._members: dict[Segment, Mask] = {}
        self._hours: dict[int, tuple[Ints, Ints]] = {}

    @cached_property
    def series(self) -> dict[Metric, Series]:
        """Hours that an earlier tick has judged need none."""
        return {series.norm.metric: series for series in self._all_series()}

    def members(self, segment: Segment) -> Mask:
        if segment not in self._members:
            self._members[segment] = traffic.in_segment(self.table, segment)
        return self._members[segment]

    def cluster_size(self, now: int) -> float:
        recent = slice(max(0, now - 72), now)
        return max(1.0, float(self._cluster[recent].sum() / max(1, self.runs[recent].sum())))

    def noise(self, metric: Metric, segment: Segment) -> Noise:
        norm = self.series[metric].norm
        if norm.noise.bounded:
            return norm.noise
        return norm.noise._replace(dispersion=max(norm.sd[self.segments.index(segment)] ** 2, 0.01))

    def _all_series(self) -> Iterator[Series]:
        columns = all_columns(self.table, self.baseline.covariates)
        norms = {norm.metric: norm for norm in self.baseline.norms}
        rising = {each._replace(detail=each.detail + RISING): columns[each] for each in columns if each.kind == "score"}
        columns |= {metric: column for metric, column in rising.items() if metric in norms}
        present = [norm for metric, norm in norms.items() if metric in columns]
        clipped = [_clipped(columns[norm.metric], norm) for norm in present]
        for norm, column, residuals in zip(present, clipped, self._residuals(present, clipped), strict=True):
            yield self._series(norm, column, residuals)
            if norm.tail_from is not None and (tail := norms.get(norm.metric._replace(kind=TAILS[norm.metric.kind]))):
                yield self._series(tail, Column(column.rows, (residuals > norm.tail_from).astype(np.float64)))
        for metric, norm in norms.items():  # An indicator that never holds in this table has no column.
            if metric not in columns and (rows := _rows_given(metric, columns)) is not None:
                yield self._series(norm, Column(rows, np.zeros(len(rows))))
        for metric, column in columns.items():
            if metric not in norms and (borrowed := self._borrowed(metric, norms)):
                series = self._series(borrowed, column)
                if len(appeared := series.known[((series.values > 0) != (borrowed.worse < 0)) & (series.hour >= 0)]):
                    yield series._replace(first_hour=int(appeared.min()))

    def _residuals(self, norms: list[Norm], columns: list[Column]) -> list[Floats]:
        """Metrics with the same values and weights share theirs. Where 0 is expected, they are the values."""
        keys = [
            (id(column.rows), id(column.values), norm.metric if norm.pace else None, *norm.weights)
            for norm, column in zip(norms, columns, strict=True)
        ]
        varying = {
            key: (norm, column)
            for key, norm, column in zip(keys, norms, columns, strict=True)
            if norm.pace or any(norm.weights)
        }
        found = {key: np.empty(len(column.rows)) for key, (_, column) in varying.items()}
        for start in range(0, len(self.table.ids), _CHUNK):
            stop = min(start + _CHUNK, len(self.table.ids))
            design = np.asfortranarray(traffic.design(self.table, self.baseline.covariates, np.arange(start, stop)))
            for key, (norm, (rows, _, _)) in varying.items():
                part = slice(*np.searchsorted(rows, [start, stop]))
                found[key][part] = (design[:, : len(norm.weights)] @ norm.weights)[rows[part] - start]
        for key, (norm, column) in varying.items():
            if norm.pace and (terms := pace_terms(self.table, norm.metric)) is not None:
                found[key] += np.log(terms @ norm.pace)
            np.subtract(column.values, found[key], out=found[key])
        return [found.get(key, column.values) for key, column in zip(keys, columns, strict=True)]

    def _series(self, norm: Norm, column: Column, residuals: Floats | None = None) -> Series:
        """Unless they are given, the residuals are from the norm's mean."""
        if (shared := self._hours.get(id(column.rows))) is None:
            shared = self._hours[id(column.rows)] = column.rows, self.hour[column.rows]
        hour = known = shared[1]
        if column.known is not None and not self.clock.batch_hours:
            arrived = np.minimum((column.known - 1 - self.clock.origin) // HOUR, self.clock.hours - 1)
            known = np.where(hour < 0, hour, np.maximum(hour, arrived))
        if residuals is None:
            residuals = column.values - norm.mean[0] if norm.mean[0] else column.values
        return Series(norm, column.rows, column.values, residuals, hour, known, REFERENCE)

    def _borrowed(self, metric: Metric, norms: dict[Metric, Norm]) -> Norm | None:
        """A norm for what the baseline never saw: a new field or route was absent, and calls mostly work."""
        count, noise = len(self.segments), Noise(True, 0.0, 1.0, 1.0, 0.04, 0.5)
        if metric.kind in ("call_error", "error"):
            usual = max([0.02, *(norm.mean[0] for other, norm in norms.items() if other.kind == metric.kind)])
            n = [100] + [0] * (count - 1)
            return Norm(metric=metric, worse=1, noise=noise, n=n, mean=[usual] * count, sd=[], weights=[], least=0.1)
        if metric.kind in ("finding", "degraded"):
            n, worse = [100] + [0] * (count - 1), metric.spec.worse
            return Norm(
                metric=metric, worse=worse, noise=noise, n=n, mean=[0.01] * count, sd=[], weights=[], least=0.05
            )
        if metric.kind == "fidelity":  # A contract that is newer than the thresholds.
            n = [100] + [0] * (count - 1)
            return Norm(metric=metric, worse=-1, noise=noise, n=n, mean=[0.95] * count, sd=[], weights=[], least=0.1)
        parent = given(metric)
        sibling = parent and next((norm for other, norm in norms.items() if parent in (other, given(other))), None)
        if not sibling:
            return None
        if sibling.metric == parent and parent.kind == "filled" and sibling.n[0] * sibling.mean[0] < MIN_VALUES:
            return None  # The field was too rare for the baseline to say what it holds.
        return Norm(metric=metric, worse=0, noise=noise, n=sibling.n, mean=[0.0] * count, sd=[], weights=[])


def _clipped(column: Column, norm: Norm) -> Column:
    low, high = 0.0 if norm.metric.spec.unit == "count" else norm.noise.low, norm.noise.low + norm.noise.span
    if not norm.metric.logarithmic and len(column.values) and (column.values.min() < low or column.values.max() > high):
        return column._replace(values=np.clip(column.values, low, high))
    return column


def _rows_given(metric: Metric, columns: dict[Metric, Column]) -> Ints | None:
    """The runs on which an indicator is defined."""
    parent = given(metric)
    if parent is None:
        return None
    if parent in columns:
        return columns[parent].rows[(columns[parent].values > 0) | (parent.kind == "error")]
    return next((column.rows for other, column in columns.items() if given(other) == parent), None)
