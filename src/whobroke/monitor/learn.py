"""Learns a baseline from chosen runs of a table."""

from collections.abc import Mapping
from itertools import combinations, groupby
from math import log, sqrt
from typing import Final

import numpy as np
from msgspec.structs import replace

from whobroke.ingest.contacts import without_contacts
from whobroke.measure.table import Column, Floats, Ints, Table
from whobroke.model.clock import DAY, HOUR
from whobroke.model.settings import Settings
from whobroke.monitor import covariates as traffic
from whobroke.monitor import effect_size
from whobroke.monitor.baseline import MIN_VALUES, VERSION, Baseline, Covariates, Norm, Order
from whobroke.monitor.models import learn_models, marker_of
from whobroke.monitor.order import order_of
from whobroke.monitor.requests import Asked
from whobroke.monitor.series import derived_columns, pace_terms
from whobroke.signals.declaration import is_tail
from whobroke.signals.learner import UNLEARNT
from whobroke.signals.metric import Metric
from whobroke.signals.score_names import RISING, better
from whobroke.stats.shift import Noise
from whobroke.stats.variance import between_day_variance, within_cluster_correlation

_TAIL_SHARE: Final = 0.025
_USUAL_DAY: Final = 0.03
_DAY_DOUBT: Final = 0.06
"""The usual variance of a rate's log-odds between days, and how far a system may be from that."""


def learn(table: Table, runs: int, settings: Settings, *, in_time_order: bool = True) -> Baseline:
    """`table` is a sample of so many `runs`."""
    rows, start, end = np.arange(len(table)), int(table.start.min()), int(table.end.max())
    hours = _hours(table, rows)
    declared = settings.runs.labels is not None
    covariates = traffic.choose(table, rows, hours, in_time_order=in_time_order, declared=declared)
    baseline = Baseline(
        workflow=table.workflow,
        start=start,
        end=end,
        hours=hours,
        runs=runs,
        covariates=covariates,
        order=order_of(table),
        norms=[],
        version=VERSION,
        models=learn_models(table),
    )
    learner, derived = _Learner(table, rows, covariates, settings), derived_columns(table, baseline)
    for metric in (*table.columns, *derived):
        baseline.norms += learner.norms(metric, derived.get(metric) or table.column(metric))
    return baseline


def learn_more(
    baseline: Baseline, table: Table, firsts: Mapping[Metric, int], settings: Settings, now: int
) -> tuple[Baseline, list[Norm]]:
    """The baseline with a new norm for each of these metrics, from the runs since the time given. Also those norms."""
    parts = {metric.detail: first for metric, first in firsts.items() if metric.signal == UNLEARNT}
    for first in set(parts.values()):
        names, since = [name for name in parts if parts[name] == first], table.take(np.flatnonzero(table.end >= first))
        baseline = replace(baseline, models=baseline.models | learn_models(since, names))
    known = {norm.metric: norm for norm in baseline.norms}
    derived, fresh = derived_columns(table, baseline), list[Norm]()
    # A level means nothing against another model. One that no model bears on comes with its component's first.
    unseen = {metric.component: first for metric, first in firsts.items() if metric.signal == UNLEARNT}
    firsts = {
        **{m: unseen[m.component] for m in derived if m.spec.learner and m.component in unseen and m not in known},
        **firsts,
        **(anew := {m: firsts[marker] for m in derived if (marker := marker_of(m, baseline)) and marker in firsts}),
    }
    appeared = {metric: norm.appeared for metric, norm in known.items() if metric not in anew}
    for hour, metrics in groupby(sorted(firsts, key=firsts.__getitem__), lambda metric: firsts[metric] // HOUR):
        if len(rows := np.flatnonzero(table.end >= hour * HOUR)):
            learner, own = _Learner(table, rows, baseline.covariates, settings), {"since": now, "runs": len(rows)}
            for metric in metrics:
                for norm in learner.norms(metric, derived.get(metric) or table.column(metric)):
                    first = appeared.get(metric) or firsts[metric]
                    fresh.append(replace(norm, **own, hours=max(1.0, _hours(table, rows)), appeared=first))
    order = baseline.order
    if any(norm.metric.is_presence and norm.metric.owner_kind == "agent" for norm in fresh):
        latest = order_of(table)
        order = Order(order.before | latest.before, order.inside | latest.inside)
    # What the old model flagged must not count any more, even for a metric of which the new one says too little.
    outdated = [replace(n, since=now) for n in baseline.norms if parts and marker_of(n.metric, baseline) in firsts]
    norms = {norm.metric: norm for norm in (*baseline.norms, *outdated, *fresh)}
    return replace(baseline, norms=list(norms.values()), order=order), fresh


def _hours(table: Table, rows: Ints) -> float:
    """Without the days that had no run."""
    return min(
        int(table.end[rows].max() - table.start[rows].min()) / HOUR, 24.0 * len(np.unique(table.end[rows] // DAY))
    )


class _Learner:
    def __init__(self, table: Table, rows: Ints, covariates: Covariates, settings: Settings) -> None:
        self._table, self._covariates, self._settings = table, covariates, settings
        self._rows, self._asked = rows, Asked(table)
        self._position = np.full(len(table.ids), -1)
        self._position[rows] = np.arange(len(rows))
        self._design = traffic.design(table, covariates, rows)
        self._members = np.array([traffic.in_segment(table, s, rows) for s in covariates.segments], np.float64)
        self._day = table.end[rows] // DAY - table.end[rows].min() // DAY
        self._conversation = table.clusters(rows)
        self._grams: dict[bytes, tuple[Floats, Floats, Floats]] = {}

    def norms(self, metric: Metric, column: Column) -> list[Norm]:
        """The metric's norm and its tail's, or none if the baseline has too few values."""
        if metric.spec.hidden or without_contacts(metric.detail) != metric.detail:  # Its name would be written out.
            return []
        if metric.is_score and metric.detail and not better(metric.detail, self._settings):
            rising = self.norms(metric._replace(detail=metric.detail + RISING), column)
            return [*self._norms(metric, column), *rising]
        return self._norms(metric, column)

    def _norms(self, metric: Metric, column: Column) -> list[Norm]:
        at = self._position[column.rows]
        inside = at >= 0
        at, values = at[inside], column.values[inside]
        if len(values) < MIN_VALUES or (metric.within and not values.any()):
            return []
        terms = pace_terms(self._table, metric)
        pace = [] if terms is None else _pace(terms[inside], np.exp(values))
        offset = np.log(terms[inside] @ pace) if terms is not None else 0.0
        norm, residuals = self._norm(metric, at, values, offset)
        norm.pace = pace
        norm.skew = log(np.exp(values).mean()) - norm.mean[0] if metric.spec.unit == "usd" else 0.0
        if not metric.tail:
            return [norm]
        norm.tail_from = max(float(np.quantile(residuals, 1 - _TAIL_SHARE)), log(2))
        tail = (residuals > norm.tail_from).astype(np.float64)
        return [norm, self._norm(metric.tail, at, tail, 0.0)[0]]

    def _norm(self, metric: Metric, at: Ints, values: Floats, offset: Floats | float) -> tuple[Norm, Floats]:
        low, span = _range(metric, values)
        if not metric.logarithmic:
            values = np.clip(values, low, low + span)
        if (key := at.tobytes()) not in self._grams:
            self._grams = dict(list(self._grams.items())[-3:])
            design = self._design[at]
            self._grams[key] = design, design.T @ design, self._members[:, at]
        design, gram, members = self._grams[key]
        weights = self._regress(metric, design, gram, values - offset)
        residuals = values - offset - design[:, : len(weights)] @ weights
        words: dict[int, float] = {}
        if metric.owner_kind != "traffic" and not is_tail(metric.signal) and np.ptp(values):
            words, constant, residuals = self._asked.fit(self._rows[at], residuals)
            weights[0] += constant
        n, terms = members.sum(axis=1), int(np.count_nonzero(weights)) + 4 * len(words)  # A word is the best of many.
        variance = float(residuals @ residuals) / max(len(at) - terms, len(at) / 2)
        mean = float(values.mean())
        worse = effect_size.worse(metric, mean, self._settings)
        norm = Norm(
            metric=metric,
            worse=worse,
            noise=self._noise(metric, at, residuals, variance, (mean - low) / span, low, span),
            n=[int(count) for count in n],
            mean=((members @ values + 1e-6 * mean) / (n + 1e-6)).tolist(),
            sd=np.sqrt((members @ residuals**2 + 30 * variance) / (n + 30)).tolist(),
            weights=weights.tolist(),
            words=words,
            least=effect_size.least(metric, mean, sqrt(variance), span),
        )
        return norm, residuals

    def _regress(self, metric: Metric, design: Floats, gram: Floats, values: Floats) -> Floats:
        """Ridge regression. Labels are always allowed for, and other terms only where they clearly matter.

        A weight that is only noise would, once the traffic shifts, make a healthy metric look shifted.
        """
        if np.ptp(values) == 0:
            return values[:1]
        moment, total = design.T @ values, float(values @ values)

        def fit(used: list[int]) -> tuple[Floats, float]:
            weights = np.zeros(max(used) + 1)
            penalty = np.diag([1e-9, *[1.0] * (len(used) - 1)])
            weights[used] = found = np.linalg.solve(gram[np.ix_(used, used)] + penalty, moment[used])
            return weights, total - 2 * found @ moment[used] + found @ gram[np.ix_(used, used)] @ found

        always, optional = traffic.terms(self._covariates, len(gram), of_traffic=metric.owner_kind == "traffic")
        weights, loss = fit(always)
        for group in optional:
            more, smaller = fit(always + group)
            if (loss - smaller) * len(values) > (2 * len(group) + 9) * max(smaller, 1e-9):
                always, weights, loss = always + group, more, smaller
        return weights

    def _noise(
        self, metric: Metric, at: Ints, residuals: Floats, variance: float, p: float, low: float, span: float
    ) -> Noise:
        correlation, cluster = within_cluster_correlation(residuals, self._conversation[at])
        day, error = between_day_variance(residuals, self._day[at], variance * (1 + correlation * (cluster - 1)))
        caution = 1 + 2 / len(np.unique(self._day[at]))  # Few days say little about how days differ.
        day = max(day, 0) * (1 + sqrt(caution - 1))  # About one standard error more.
        if metric.logarithmic:
            floor = (0.04 * min(caution, 1.75)) ** 2
            return Noise(False, 0.0, 1.0, max(variance, 0.01), max(day + error, floor), correlation)
        p = (p * len(at) + 0.5) / (len(at) + 1)
        unit = p * (1 - p) * span**2
        # Where nearly nothing varied, the next value may still be a whole step away.
        events = min(p, 1 - p) * len(at)
        step = 1 / span if metric.spec.unit == "count" else 1.0
        dispersion = min(1.0, (variance / unit * events + 3 * step) / (events + 3))
        floor = max(0.1 * dispersion, 0.025 * sqrt(dispersion * span**2 / unit) * (dispersion < 0.6)) * caution
        floor = 0.4 if is_tail(metric.signal) else floor  # A slightly slow day has a much larger tail.
        to_log_odds = span**2 / unit**2
        # A few events a day say little about how days differ, so lean on what is usual instead.
        trust = 1 / (1 + (error * to_log_odds / _DAY_DOUBT) ** 2)
        day = max(trust * day * to_log_odds + (1 - trust) * _USUAL_DAY, floor**2)
        return Noise(True, low, span, dispersion, min(day, 1.0), correlation)


def _range(metric: Metric, values: Floats) -> tuple[float, float]:
    """The lowest value and the width of the scale. Beyond it, a value counts as if it were at the edge."""
    if metric.spec.unit == "count":
        return float(values.min()), 4 * max(2.0, float(np.quantile(values, 0.995)))
    low, high = float(values.min()), float(values.max())
    if metric.spec.unit != "score" or 0 <= low <= high <= 1:
        return 0.0, 1.0
    if high <= 10 and low >= -1 and np.all(values == values.round()):  # Stars, or thumbs.
        bottom = min(low, 1.0 if high <= 5 else 0.0)
        return bottom, max(high, bottom + 1) - bottom
    low, high = map(float, np.quantile(values, [0.002, 0.998]))
    margin = 2 * (high - low) or max(abs(high), 1.0)
    bottom = max(low - margin, 0.0) if low >= 0 else low - margin
    return bottom, high + margin - bottom


def _pace(terms: Floats, seconds: Floats) -> list[float]:
    """Non-negative least squares on relative error, so that a longer answer is not a slower model."""
    typical = float(np.median(seconds))
    pace = np.array([typical, *[0.0] * ((size := terms.shape[1]) - 1)])
    for _ in range(3):
        expected = terms @ pace
        target = np.minimum(seconds / expected, 3)
        fits = []
        for used in ([0, *more] for count in range(size) for more in combinations(range(1, size), count)):
            scaled = terms[:, used] / expected[:, None]
            solution = np.linalg.lstsq(scaled.T @ scaled, scaled.T @ target, rcond=None)[0]
            if (solution > 0).all():
                fits.append((float(np.sum((scaled @ solution - target) ** 2)), used, solution))
        _, used, solution = min(fits, key=lambda fit: fit[0])
        pace = np.zeros(size)
        pace[used] = solution
    return [float(part) for part in pace]
