"""Gives a metric's level before and after a time, with counts and intervals."""

from collections import Counter

import numpy as np

from whobroke.measure.table import Floats, Mask, Table
from whobroke.model.change import Change
from whobroke.model.clock import HOUR, iso
from whobroke.model.names import error_kind
from whobroke.model.verdict import ChangeSeen, ErrorCount, Estimate, Evidence, Routing
from whobroke.monitor.watch import Watch
from whobroke.signals.builtin.routing import audited_routes
from whobroke.signals.metric import Metric, shown
from whobroke.stats.intervals import of_mean, wilson


def estimate(watch: Watch, metric: Metric, among: Mask) -> Estimate | None:
    series = watch.series[metric]
    chosen = among[series.rows]
    values = series.values[chosen]
    if not len(values):
        return None
    sizes = np.bincount(watch.table.clusters(series.rows[chosen]))
    independent = len(values) / (1 + series.norm.noise.correlation * (sizes @ sizes / len(values) - 1))
    return of_values(metric, values, independent)


def of_values(metric: Metric, values: Floats, independent: float | None = None) -> Estimate | None:
    if not len(values):
        return None
    if metric.spec.unit == "usd":  # What is paid is the sum, so this is an arithmetic mean.
        mean, spread = float(np.exp(values).mean()), float(np.exp(values).std(ddof=len(values) > 1))
        return Estimate(mean, len(values), of_mean(mean, spread, independent or len(values)))
    binary = not metric.logarithmic and bool(np.isin(values, (0, 1)).all()) and metric.spec.unit != "count"
    sd = float(values.std(ddof=1)) if len(values) > 1 else 0.0
    return _estimate(metric, float(values.mean()), sd, len(values), independent or len(values), binary)


def _estimate(metric: Metric, mean: float, sd: float, n: int, independent: float, binary: bool) -> Estimate:
    interval = wilson(mean, independent) if binary else of_mean(mean, sd, independent)
    if interval and metric.spec.unit == "share" and 0 <= mean <= 1:
        interval = max(0.0, float(interval[0])), min(1.0, float(interval[1]))
    return Estimate(shown(metric, mean), n, interval and (shown(metric, interval[0]), shown(metric, interval[1])))


def evidence(watch: Watch, metric: Metric, before: Mask, after: Mask) -> Evidence | None:
    """With no earlier runs at hand, "before" comes from the stored baseline."""
    norm, earlier, later = (watch.norms[metric], estimate(watch, metric, before), estimate(watch, metric, after))
    if later is None or (earlier is None and not norm.sd and norm.worse):
        return (
            None
            if later is None
            else Evidence(metric.name, metric.where, metric.words, unit(watch, metric), None, later)
        )
    if earlier is None:
        binary = unit(watch, metric) == "share"
        earlier = _estimate(
            metric, norm.mean[0] + norm.skew, norm.sd[0] if norm.sd else 0.0, norm.n[0], norm.n[0], binary
        )
    return Evidence(metric.name, metric.where, metric.words, unit(watch, metric), earlier, later)


def unit(watch: Watch, metric: Metric) -> str:
    return unit_of(metric, watch.series[metric].values)


def unit_of(metric: Metric, values: Floats) -> str:
    """A score that is only ever 0 or 1 reads best as a share."""
    passes = metric.is_score and np.isin(values, (0, 1)).all()
    return "share" if passes else metric.spec.unit


def commonest_errors(table: Table, among: Mask, most: int, names: set[str] | None = None) -> list[ErrorCount]:
    """Messages that differ only in noise, such as ids and times, count together."""
    rows: dict[tuple[str | None, str], set[int]] = {}
    example: dict[tuple[str | None, str], str] = {}
    for row, component, message in table.failures:
        name = component.name if component else None
        if among[row] and (names is None or name in names):
            rows.setdefault(key := (name, error_kind(message)[:120]), set()).add(row)
            example.setdefault(key, message)
    total, found = int(among.sum()), []
    for key in sorted(rows, key=lambda key: -len(rows[key]))[:most]:
        share = len(rows[key]) / total
        found.append(ErrorCount(key[0], example[key], Estimate(share, total, wilson(share, total)), len(rows[key])))
    return found


def routing(table: Table, router: str | None, before: Mask, after: Mask) -> Routing | None:
    """The confusion matrix of one router, or else of the one with the most audited runs."""
    routes = list(audited_routes(table.notes))
    counts = Counter(each[1] for each in routes if router in (None, each[1]))
    if not counts:
        return None
    matrix = Routing(counts.most_common(1)[0][0], {}, {})
    for row, sender, truth, taken in routes:
        if sender == matrix.router and (before[row] or after[row]):
            cells = (matrix.before if before[row] else matrix.after).setdefault(truth, {})
            cells[taken] = cells.get(taken, 0) + 1
    return matrix


def change_seen(change: Change, onset: int | None = None) -> ChangeSeen:
    hours = None if onset is None else round((change.time - onset) / HOUR, 1)
    return ChangeSeen(iso(change.time), change.component or None, change.kind, change.summary, list(change.diff), hours)
