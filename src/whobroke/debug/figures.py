"""A metric's level before and after a time, with counts and intervals, and its chart."""

from collections import Counter
from typing import Final

import numpy as np

from whobroke.measure.table import Mask, Table
from whobroke.measure.values import shown
from whobroke.model.change import Change
from whobroke.model.clock import HOUR, iso
from whobroke.model.metric import Metric
from whobroke.model.verdict import ChangeSeen, Chart, ErrorCount, Estimate, Evidence, Routing
from whobroke.monitor.series import REFERENCE, Watch
from whobroke.stats.intervals import of_mean, wilson

_BUCKET_HOURS: Final = (1, 2, 3, 4, 6, 12, 24, 48, 168)


def estimate(watch: Watch, metric: Metric, among: Mask) -> Estimate | None:
    series = watch.series[metric]
    chosen = among[series.rows]
    values = series.values[chosen]
    if not len(values):
        return None
    sizes = np.unique(watch.table.conversation[series.rows[chosen]], return_counts=True)[1]
    independent = len(values) / (1 + series.norm.noise.correlation * (sizes @ sizes / len(values) - 1))
    binary = not metric.logarithmic and bool(np.isin(values, (0, 1)).all()) and metric.spec.unit != "count"
    sd = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return _estimate(metric, float(values.mean()), sd, len(values), independent, binary)


def _estimate(metric: Metric, mean: float, sd: float, n: int, independent: float, binary: bool) -> Estimate:
    interval = wilson(mean, independent) if binary else of_mean(mean, sd, independent)
    if interval and metric.spec.unit == "share" and 0 <= mean <= 1:
        interval = max(0.0, float(interval[0])), min(1.0, float(interval[1]))
    return Estimate(shown(metric, mean), n, interval and (shown(metric, interval[0]), shown(metric, interval[1])))


def evidence(watch: Watch, metric: Metric, before: Mask, after: Mask) -> Evidence | None:
    """With no earlier runs at hand, "before" comes from the stored baseline."""
    norm, earlier, later = (watch.series[metric].norm, estimate(watch, metric, before), estimate(watch, metric, after))
    if later is None or (earlier is None and not norm.sd and norm.worse):
        return (
            None
            if later is None
            else Evidence(metric.name, where(metric), metric.words, unit(watch, metric), None, later)
        )
    if earlier is None:
        binary = unit(watch, metric) == "share"
        earlier = _estimate(metric, norm.mean[0], norm.sd[0] if norm.sd else 0.0, norm.n[0], norm.n[0], binary)
    return Evidence(metric.name, where(metric), metric.words, unit(watch, metric), earlier, later)


def unit(watch: Watch, metric: Metric) -> str:
    """A score that is only ever 0 or 1 reads best as a share."""
    passes = metric.kind == "score" and np.isin(watch.series[metric].values, (0, 1)).all()
    return "share" if passes else metric.spec.unit


def where(metric: Metric) -> str:
    if metric.owner_kind in ("run", "traffic"):
        return "whole run" if metric.owner_kind == "run" else "incoming traffic"
    if metric.is_handoff:
        return f"{metric.owner} → {metric.agent}"
    return metric.owner if metric.owner_kind == "agent" or not metric.agent else f"{metric.owner} (in {metric.agent})"


def chart(watch: Watch, metric: Metric, among: Mask, threshold: float | None, marks: list[tuple[int, str]]) -> Chart:
    """Buckets are as short as leaves some 40 runs in each. Two batches are drawn one after the other."""
    series = watch.series[metric]
    chosen = among[series.rows] & (series.hour >= REFERENCE)
    rows, values, earlier = series.rows[chosen], series.values[chosen], series.hour[chosen] < 0
    normal = float(values[earlier].mean()) if earlier.sum() >= 20 else series.norm.mean[0]
    times = watch.table.end[rows]
    if watch.clock.batch_hours or (
        earlier.any() and (~earlier).any() and times[earlier].max() > times[~earlier].min() + HOUR
    ):
        size = max(10, len(values) // 40)
        bucket = np.where(earlier, -1 - (np.cumsum(earlier[::-1])[::-1] - 1) // size, (np.cumsum(~earlier) - 1) // size)
        width, marks = 1, [(0, "compared runs")]
    else:
        hours = float(np.ptp(times)) / HOUR if len(times) else 1.0
        wanted = max(hours / 120, 40 * hours / max(len(values), 1))
        width = next((each for each in _BUCKET_HOURS if each >= wanted), _BUCKET_HOURS[-1]) * HOUR
        bucket = times // width
    buckets, index, counts = np.unique(bucket, return_inverse=True, return_counts=True)
    means = np.bincount(index, values) / counts if len(values) else values
    points = [
        (int(b) * width + width // 2, shown(metric, float(m)), int(n))
        for b, m, n in zip(buckets, means, counts, strict=True)
    ]
    return Chart(points, shown(metric, normal), threshold, marks)


def commonest_errors(table: Table, among: Mask, most: int, names: set[str] | None = None) -> list[ErrorCount]:
    """Messages that differ only in their numbers count together."""
    rows: dict[tuple[str | None, str], set[int]] = {}
    example: dict[tuple[str | None, str], str] = {}
    digits = str.maketrans("", "", "0123456789")
    for row, component, message in table.failures:
        name = component.name if component else None
        if among[row] and (names is None or name in names):
            rows.setdefault(key := (name, message.translate(digits)[:80]), set()).add(row)
            example.setdefault(key, message)
    total, found = int(among.sum()), []
    for key in sorted(rows, key=lambda key: -len(rows[key]))[:most]:
        share = len(rows[key]) / total
        found.append(ErrorCount(key[0], example[key], Estimate(share, total, wilson(share, total)), len(rows[key])))
    return found


def routing(table: Table, router: str | None, before: Mask, after: Mask) -> Routing | None:
    """The confusion matrix of one router, or else of the one with the most audited runs."""
    counts = Counter(each[1] for each in table.routes if router in (None, each[1]))
    if not counts:
        return None
    matrix = Routing(counts.most_common(1)[0][0], {}, {})
    for row, sender, truth, taken in table.routes:
        if sender == matrix.router and (before[row] or after[row]):
            cells = (matrix.before if before[row] else matrix.after).setdefault(truth, {})
            cells[taken] = cells.get(taken, 0) + 1
    return matrix


def change_seen(change: Change, onset: int | None = None) -> ChangeSeen:
    hours = None if onset is None else round((change.time - onset) / HOUR, 1)
    return ChangeSeen(iso(change.time), change.component or None, change.kind, change.summary, list(change.diff), hours)
