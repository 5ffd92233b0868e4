"""Compares runs with a baseline, and gives each value's residual and the hour in which it counts."""

from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from whobroke.measure.table import Column, Floats, Ints, Table
from whobroke.monitor import covariates as traffic
from whobroke.monitor.baseline import Baseline, Norm
from whobroke.monitor.models import learnt_columns
from whobroke.monitor.renames import with_current_names
from whobroke.monitor.requests import Asked
from whobroke.monitor.timeline import REFERENCE, Timeline
from whobroke.signals.metric import Metric, metric_for
from whobroke.signals.score_names import RISING

_ROUTE_SHARE: Final = 0.75


class Series(NamedTuple):
    norm: Norm
    rows: Ints
    values: Floats
    residuals: Floats
    hour: Ints
    known: Ints
    """The hour in which each value became known. Only a score's can be later than `hour`."""
    given: Ints | None = None
    """For a score, the time at which each value was given."""


def derived_columns(table: Table, baseline: Baseline) -> dict[Metric, Column]:
    """Those that only a baseline can give: each segment's share of the traffic, and the signals that learn."""
    everyone = np.arange(len(table))
    found = {metric_for("turn_number", "traffic"): Column(everyone, table.turn.astype(np.float64))}
    for segment in filter(None, baseline.covariates.segments):
        share = traffic.in_segment(table, segment).astype(np.float64)
        found[metric_for("segment", "traffic", detail="=".join(segment))] = Column(everyone, share)
    return found | _scores_by_route(table, baseline) | learnt_columns(table, baseline)


def _scores_by_route(table: Table, baseline: Baseline) -> dict[Metric, Column]:
    """A run's score also counts for each agent that took part in it, unless that agent is in most runs."""
    found, known = {}, {norm.metric for norm in baseline.norms}
    agents = {m.owner: each.rows for m, each in table.columns.items() if m.is_presence and m.owner_kind == "agent"}
    for metric, column in table.columns.items():
        for agent, visited in agents.items() if metric.is_score and metric.owner_kind == "run" else ():
            if (routed := metric._replace(agent=agent)) in known or 10 <= len(visited) < _ROUTE_SHARE * len(table) - 10:
                found[routed] = column.where(np.isin(column.rows, visited))
    return found


def pace_terms(table: Table, metric: Metric) -> Floats | None:
    """What a value scales with, such as a model call's time with the tokens read and written, after a constant."""
    parts = [table.columns.get(metric.with_signal(name)) for name in metric.spec.scales_with]
    rows = table.column(metric).rows
    if not parts or not all(part and np.array_equal(part.rows, rows) for part in parts):
        return None
    return np.column_stack([np.ones(len(rows)), *(part.values for part in parts if part)])


def series_in(table: Table, baseline: Baseline, timeline: Timeline, hour: Ints) -> dict[Metric, Series]:
    """One for each of the baseline's norms, empty if these runs lack it. `hour` is each run's."""
    if renames := [each for each in baseline.renames if (table.end <= each.seen).any()]:
        table = replace(table, columns=with_current_names(table.columns, table.end, renames))
    derived, found = with_current_names(derived_columns(table, baseline), table.end, renames), dict[Metric, Series]()
    design = np.asfortranarray(traffic.design(table, baseline.covariates, np.arange(len(table))))
    asked = Asked(table).columns(words) if (words := {word for norm in baseline.norms for word in norm.words}) else {}
    heads = {tail: norm for norm in baseline.norms if norm.tail_from is not None and (tail := norm.metric.tail)}
    hours: dict[bytes, Ints] = {}  # Most metrics have values in the very same runs as many others.
    for norm in sorted(baseline.norms, key=lambda norm: norm.metric in heads):
        metric = norm.metric
        if head := heads.get(metric):
            over = found[head.metric].residuals > (head.tail_from or 0)
            rows, values, known = found[head.metric].rows, over.astype(np.float64), None
        else:
            source = metric._replace(detail=metric.detail.removesuffix(RISING)) if metric.is_score else metric
            rows, values, known = derived.get(source) or table.column(source)
            values = _clipped(values, norm)
        if head or not norm.weights:
            residuals = values - norm.mean[0]
        elif norm.pace:
            terms = pace_terms(table, metric)
            scale = np.log(terms @ norm.pace) if terms is not None else norm.mean[0] - norm.weights[0]
            residuals = values - scale - (design[:, : len(norm.weights)] @ norm.weights)[rows]
        else:
            residuals = values - (design[:, : len(norm.weights)] @ norm.weights)[rows] if any(norm.weights) else values
        for word, weight in norm.words.items():
            residuals = residuals - weight * asked[word][rows]
        if (key := rows.tobytes()) not in hours:
            hours[key] = hour[rows]
        own = arrived = hours[key]
        if norm.since and not timeline.lead_hours:  # It was learnt from the runs before that.
            own = arrived = np.where((own >= 0) & (table.end[rows] <= norm.since), REFERENCE, own)
        if known is not None and not timeline.batch_hours:
            arrived = np.where(own < 0, own, np.maximum(own, (known - 1 - timeline.origin) // timeline.width))
        found[metric] = Series(norm, rows, values, residuals, own, arrived, known)
    return {norm.metric: found[norm.metric] for norm in baseline.norms}


def _clipped(values: Floats, norm: Norm) -> Floats:
    if norm.metric.logarithmic:
        return values
    low, high = 0.0 if norm.metric.spec.unit == "count" else norm.noise.low, norm.noise.low + norm.noise.span
    return values.clip(low, high) if len(values) and not low <= values.min() <= values.max() <= high else values
