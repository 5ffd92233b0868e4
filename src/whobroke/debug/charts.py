"""Gives a metric over time, in the shortest buckets that hold about 40 runs each."""

from typing import Final

import numpy as np

from whobroke.measure.table import Floats, Ints, Mask, Table
from whobroke.model.clock import HOUR, MINUTE
from whobroke.model.verdict import Chart
from whobroke.monitor.timeline import REFERENCE
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, shown

_BUCKET_MINUTES: Final = (1, 2, 5, 10, 15, 30, *(60 * hours for hours in (1, 2, 3, 4, 6, 12, 24, 48, 168)))


def of_series(
    watch: Watch, metric: Metric, among: Mask, threshold: float | None, marks: list[tuple[int, str]], offset: float = 0
) -> Chart:
    """Two batches are drawn one after the other. `offset` moves the normal level, as an accepted incident does.

    The band is two standard deviations of a point in the baseline, and at least what chance alone gives one.
    """
    series = watch.series[metric]
    chosen = among[series.rows] & (series.hour >= REFERENCE)
    by_minutes = bool(watch.timeline.lead_hours)
    rows, values, earlier = series.rows[chosen], series.values[chosen], series.hour[chosen] < by_minutes
    times, norm = watch.table.end[rows], series.norm
    if watch.timeline.batch_hours or (
        earlier.any() and (~earlier).any() and times[earlier].max() > times[~earlier].min() + HOUR
    ):
        size = max(10, len(values) // 40)
        bucket = np.where(earlier, -1 - (np.cumsum(earlier[::-1])[::-1] - 1) // size, (np.cumsum(~earlier) - 1) // size)
        width, marks = 1, [(0, "compared runs")]
    else:
        bucket = times // (width := _width(times[~earlier], 6) if by_minutes else _width(times, 40))
    drawn = ~earlier if by_minutes else slice(None)
    points = _points(metric, bucket[drawn], width, values[drawn])
    if earlier.sum() >= 20:
        normal, sd = float(values[earlier].mean()), float(values[earlier].std())
        _, means, counts = _means(bucket[earlier], values[earlier])
        scatter = float(np.sqrt(np.average((means - normal) ** 2, weights=counts)))
    else:
        normal, sd, scatter = norm.mean[0], norm.sd[0] if norm.sd else 0.0, 0.0
    reach = 2 * max(scatter, sd / (len(values[drawn]) / len(points)) ** 0.5) if points else 0.0
    normal += norm.skew + offset
    band = shown(metric, normal - reach), shown(metric, normal + reach)
    return Chart(points, shown(metric, normal), threshold, marks, band)


def of_column(table: Table, metric: Metric, among: Mask) -> Chart:
    """For a metric that has no baseline."""
    rows, values, _ = table.column(metric)
    times = table.end[rows[among[rows]]]
    width = _width(times, 40)
    return Chart(_points(metric, times // width, width, values[among[rows]]), None, None, [])


def _width(times: Ints, runs: int) -> int:
    minutes = float(np.ptp(times)) / MINUTE if len(times) else 60.0
    wanted = max(minutes / 120, runs * minutes / max(len(times), 1))
    return next((each for each in _BUCKET_MINUTES if each >= wanted), _BUCKET_MINUTES[-1]) * MINUTE


def _means(bucket: Ints, values: Floats) -> tuple[Ints, Floats, Ints]:
    if len(bucket) and np.ptp(bucket) < 10_000:  # No sorting is needed.
        index = bucket - (first := bucket.min())
        filled = np.flatnonzero(counts := np.bincount(index))
        return filled + first, np.bincount(index, values)[filled] / counts[filled], counts[filled]
    buckets, index, counts = np.unique(bucket, return_inverse=True, return_counts=True)
    return buckets, np.bincount(index, values) / counts if len(values) else values, counts


def _points(metric: Metric, bucket: Ints, width: int, values: Floats) -> list[tuple[int, float, int]]:
    if metric.spec.unit == "usd":  # What is paid is the sum, so these are arithmetic means.
        buckets, means, counts = _means(bucket, np.exp(values))
        columns = (each.tolist() for each in (buckets, np.log(means), counts))
    else:
        columns = (each.tolist() for each in _means(bucket, values))
    return [(at * width + width // 2, shown(metric, mean), n) for at, mean, n in zip(*columns, strict=True)]
