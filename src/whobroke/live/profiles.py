"""Prepares the page of each component and hand-off: its metrics over time, its latency and its routes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from msgspec import Struct

from whobroke.debug import charts, figures
from whobroke.engine.workflow import Engine
from whobroke.measure.table import Column, Floats, Ints, Mask
from whobroke.model.profile import Histogram, Listed, MetricHealth, MetricReading, Profile, Spread, Subject
from whobroke.model.verdict import Estimate, Report, WorkflowReport
from whobroke.monitor.timeline import REFERENCE
from whobroke.report.doctor import WorkflowCheckup, examine_workflow
from whobroke.signals.declaration import Role
from whobroke.signals.metric import LATENCY_FLOOR, Metric, metric_for
from whobroke.verdict.workflows import recent_runs

MOST_SUBJECTS: Final = 400
MOST_READINGS: Final = 60
_BINS: Final = 28
_FOREMOST: Final = ("presence", "duration", "cost")
_WORST_FIRST: Final[tuple[MetricHealth, ...]] = ("critical", "degraded", "nominal", "no_data", "learning", "unwatched")


class Outline(Struct):
    checkup: WorkflowCheckup
    subjects: list[Listed]
    labels: dict[str, list[str]]
    findings: dict[str, Estimate]
    """The share of the latest runs with each kind that they have."""


def profiles_of(engine: Engine, report: Report) -> Iterator[tuple[tuple[str, ...], object]]:
    """By the workflow's name, and then the subject."""
    name, table = engine.workflow, engine.table
    profiler = _Profiler(engine, next(each for each in report.workflows if each.name == name), report)
    listed, ongoing = [], [each for each in report.incidents if each.is_open and each.workflow == name]
    for subject, metrics in list(profiler.subjects.items())[:MOST_SUBJECTS]:
        yield (name, *subject), (profile := profiler.profile(subject, metrics))
        states = {each.state for each in (*profile.metrics, *profile.fields)} | {_WORST_FIRST[-1]}
        # An outage needs no baseline, and so may have no metric that is in breach.
        states |= {each.severity for each in ongoing if (each.causes[0].kind, each.causes[0].component) == subject[:2]}
        state = next(each for each in _WORST_FIRST if each in states)
        spread = profile.latency and profile.latency.lately
        failures = figures.of_values(metric_for("presence"), profiler.failures(metrics))
        listed.append(Listed(subject, profile.runs, state, failures, spread.median if spread else None))
    listed.sort(key=lambda each: min(2, _WORST_FIRST.index(each.state)))
    labels = {label: sorted(each.values)[:30] for label, each in table.labels.items()}
    yield (
        (name,),
        Outline(examine_workflow(name, engine.overview.survey, engine.settings), listed, labels, profiler.findings()),
    )


class _Profiler:
    def __init__(self, engine: Engine, workflow: WorkflowReport, report: Report) -> None:
        self._engine, self._table, self._report = engine, engine.table, report
        self._watch = watch = engine.data.watch if engine.data else None
        self._states = {each.metric: each for each in workflow.metrics}
        self._before: Mask = watch.hour == REFERENCE if watch else np.zeros(len(self._table.ids), np.bool_)
        self._lately: Mask = recent_runs(engine) if watch else ~self._before
        self._readings: dict[Metric, MetricReading] = {}
        self.subjects = self._group()

    def _group(self) -> dict[Subject, list[Metric]]:
        """Components come before hand-offs. What an agent passes on as it is belongs to its hand-offs too."""
        found: defaultdict[Subject, list[Metric]] = defaultdict(list)
        known = dict.fromkeys([*self._table.columns, *(self._watch.series if self._watch else ())])
        metrics = [each for each in known if not each.spec.hidden and each.owner_kind != "traffic"]
        for metric in (each for each in metrics if not each.is_handoff):
            found[Subject(metric.owner_kind, metric.owner)].append(metric)
        for metric in metrics:
            if metric.is_handoff:
                found[Subject("hand-off", metric.owner, metric.agent)].append(metric)
            elif metric.is_route and metric.detail != metric.owner:
                found[Subject("hand-off", metric.owner, metric.detail)].append(metric)
        for subject, own in found.items():
            if subject.receiver and any(metric.is_route and metric.spec.stage for metric in own):
                shown = {(metric.signal, metric.detail) for metric in own}
                output = found[Subject("agent", subject.name)]
                own += [m for m in output if (m.is_shape or m.role == "carried") and (m.signal, m.detail) not in shown]
        return dict(found)

    def profile(self, subject: Subject, metrics: Sequence[Metric]) -> Profile:
        table, taking_part = self._table, self._taking_part(subject, metrics)
        timed = [metric_for("duration", "agent", subject.receiver)] if subject.receiver else metrics
        fields = [each for each in metrics if each.is_shape and each.owner_kind == "agent" and self._tells(each)]
        routes = [each for each in metrics if each.is_route and each.detail != each.owner]
        rest = [each for each in metrics if (each.spec.worse or each.role in ("result", "guard")) and not each.is_shape]
        readings = [self._reading(each) for each in sorted(rest, key=self._rank)]
        return Profile(
            runs=int(taking_part.sum()),
            has_baseline=bool(self._watch),
            metrics=readings[:MOST_READINGS],
            fields=[self._reading(each) for each in sorted(fields, key=self._moved, reverse=True)[:MOST_READINGS]],
            routes=[self._reading(each) for each in routes[:MOST_READINGS]],
            latency=self._histogram(self._columns(timed, "duration"), taking_part),
            routing=figures.routing(table, subject.name, self._before, self._lately) if routes else None,
            errors=figures.commonest_errors(table, self._lately & taking_part, 5, {subject.name})
            if subject.name and not subject.receiver
            else [],
            changes=[
                figures.change_seen(each)
                for each in self._engine.changes
                if each.component in ("", subject.name, subject.receiver) or subject.kind == "run"
            ][-30:],
        )

    def failures(self, metrics: Sequence[Metric]) -> Floats:
        columns = self._columns(metrics, "presence")
        return np.concatenate([[], *(each.values[self._lately[each.rows]] for each in columns)])

    def findings(self) -> dict[str, Estimate]:
        found = {
            metric.detail: figures.of_values(metric, values[self._lately[rows]])
            for metric, (rows, values, _) in self._table.complete.items()
            if metric.role == "finding" and not metric.component
        }
        return {kind: share for kind, share in found.items() if share and share.value}

    def _columns(self, metrics: Sequence[Metric], role: Role) -> list[Column]:
        return [self._table.column(m) for m in metrics if m.role == role and not m.later]

    def _taking_part(self, subject: Subject, metrics: Sequence[Metric]) -> Mask:
        among = np.zeros(len(self._table.ids), np.bool_)
        for column in self._columns(metrics, "route" if subject.receiver else "presence"):
            among[column.rows[column.values > 0] if subject.receiver else column.rows] = True
        return among

    def _rank(self, metric: Metric) -> tuple[int, bool, bool]:
        """What has breached comes first, and what never varies last."""
        found = self._reading(metric)
        steady = len({value for _, value, _ in found.chart.points}) == 1
        return (
            min(2, _WORST_FIRST.index(found.state)),
            metric.later or not (metric.is_score or metric.role in _FOREMOST),
            steady,
        )

    def _series(self, metric: Metric) -> tuple[Ints, Floats]:
        """A baseline may know a metric that the runs at hand no longer have."""
        found = (
            self._watch.series[metric] if self._watch and metric in self._watch.norms else self._table.column(metric)
        )
        return found.rows, found.values

    def _tells(self, metric: Metric) -> bool:
        """A field's type is worth a chart only if it varies."""
        return metric.role != "field_type" or not self._series(metric)[1].all()

    def _moved(self, metric: Metric) -> tuple[float, bool]:
        rows, values = self._series(metric)
        before, lately = values[self._before[rows]], values[self._lately[rows]]
        shift = abs(before.mean() - lately.mean()) if min(len(before), len(lately)) >= 20 else 0
        return round(float(shift) / (3 if metric.logarithmic else 1), 1), metric.role == "field_present"

    def _reading(self, metric: Metric) -> MetricReading:
        if metric in self._readings:
            return self._readings[metric]
        watch, table, seen = self._watch, self._table, self._states.get(metric.name)
        if watch and metric in watch.series:
            unit = figures.unit(watch, metric)
            before, lately = (figures.estimate(watch, metric, each) for each in (self._before, self._lately))
            chart = self._report.charts.get((table.workflow, metric.name))
            chart = chart or charts.of_series(watch, metric, watch.members(None), None, [])
        else:
            rows, values, _ = table.column(metric)
            unit, chart = (
                figures.unit_of(metric, values),
                charts.of_column(table, metric, np.ones(len(table), np.bool_)),
            )
            before, lately = (figures.of_values(metric, values[each[rows]]) for each in (self._before, self._lately))
        where, state = metric.where, seen.state if seen else "unwatched"
        found = self._readings[metric] = MetricReading(
            metric.name, where, metric.words, unit, state, before, lately, chart
        )
        found.receiver = metric.detail * (metric.is_route)
        return found

    def _histogram(self, columns: Sequence[Column], among: Mask) -> Histogram | None:
        """The slowest and fastest in a thousand go into the outer bins."""
        sides = [
            np.maximum(np.exp(np.concatenate([[], *(c.values[side[c.rows]] for c in columns)])) - LATENCY_FLOOR, 1e-3)
            for side in (self._before & among, self._lately & among)
        ]
        if not len(both := np.concatenate(sides)):
            return None
        low, high = np.quantile(both, (0.001, 0.999))
        edges = np.geomspace(low / 1.1, high * 1.1, _BINS + 1)

        def spread(seconds: Floats) -> Spread | None:
            if not len(seconds):
                return None
            counts = np.histogram(np.clip(seconds, low, high), edges)[0].tolist()
            median, slowest = np.quantile(seconds, (0.5, 0.95)).tolist()
            return Spread(counts, median, slowest if len(seconds) >= 20 else None)

        return Histogram(edges.tolist(), *map(spread, sides))
