"""Takes every workflow through the engine, and gives the result as one report."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import numpy as np

from whobroke.engine.baselines import Plan
from whobroke.engine.history import Histories, present_of
from whobroke.engine.workflow import Engine
from whobroke.ingest.files import Progress
from whobroke.measure.joining import MAX_LABEL_VALUES
from whobroke.measure.table import Table
from whobroke.model.clock import iso
from whobroke.model.errors import InputError, Skipped
from whobroke.model.problem import Problem
from whobroke.model.settings import Settings
from whobroke.model.text import listing, plural
from whobroke.model.verdict import Notice, Report, Status
from whobroke.monitor.covariates import MAX_LABELS, MAX_VALUES
from whobroke.monitor.detectors.silence import RETIRED_AFTER
from whobroke.monitor.threshold_methods import covers, refuse_unmatched
from whobroke.signals.metric import Metric
from whobroke.signals.own import install
from whobroke.verdict.deploys import deploys_of
from whobroke.verdict.incidents import Described, add_decisions, advance, undoing_notices
from whobroke.verdict.silence import silence
from whobroke.verdict.workflows import waiting_breaches, workflow_charts, workflow_notices, workflow_report

_WORST_FIRST: Final[tuple[Status, ...]] = ("critical", "degraded", "nominal", "unknown")


@dataclass
class Judgement:
    report: Report
    engines: list[Engine]
    now: int | None
    described: dict[str, Described] = field(default_factory=dict)
    """The incidents that are new or may have changed, by their ids."""
    decided: int = 0
    """A store's count of decisions, as it was read."""


class FailOn(NamedTuple):
    only_critical: bool
    patterns: Sequence[str]

    def catches(self, seen: Problem) -> bool:
        """For what is no incident. With patterns, only incidents count."""
        return (seen.severity == "critical" or not self.only_critical) and not self.patterns

    def fails(self, judged: Judgement) -> bool:
        """Whether an open incident is severe enough, and concerns one of the chosen metrics."""
        refuse_unmatched(list(self.patterns), all_metrics(judged.engines), "--metric")
        severity = {incident.id: incident.severity for incident in judged.report.incidents}
        return any(
            (severity[incident.id] == "critical" or not self.only_critical)
            and any(
                covers(each, breach.finding.metric) for each in self.patterns or ["*"] for breach in incident.breaches
            )
            for engine in judged.engines
            for incident in engine.state.open
            if incident.id in severity
        )


def worst(statuses: Iterable[Status], *, silent: bool = False) -> Status:
    """A young workflow does not spoil the others' verdict, but one that has gone `silent` does."""
    found: Status = min(statuses, key=_WORST_FIRST.index, default="unknown")
    return "unknown" if silent and found == "nominal" else found


def judge(
    histories: Histories, settings: Settings, plan: Plan, progress: Progress = lambda *_: None, *, charts: bool = False
) -> Judgement:
    """From the beginning of each history."""
    now, nows = present_of(histories.workflows, histories.clock)
    install(settings)  # A cluster's worker may not have measured any run itself.
    engines = [Engine(history, settings, plan, own) for history, own in zip(histories.workflows, nows, strict=True)]
    return conclude(histories, engines, now, progress, charts=charts)


def verdict_on(
    histories: Histories,
    settings: Settings,
    plan: Plan,
    gate: FailOn,
    charts: bool,
    progress: Progress = lambda *_: None,
) -> tuple[Report, bool]:
    """Also whether it fails the gate."""
    judged = judge(histories, settings, plan, progress, charts=charts)
    return judged.report, gate.fails(judged)


def conclude(
    histories: Histories,
    engines: list[Engine],
    now: int,
    progress: Progress,
    *,
    charts: bool,
    changed: Mapping[str, Collection[int]] | None = None,
    on_record: Sequence[Described] = (),
) -> Judgement:
    """`changed` has each workflow's hours with late data. `on_record` are closed incidents that are stored."""
    report = Report(
        runs=histories.runs,
        status="unknown",
        now=iso(now) if now else None,
        incidents=[],
        breaches=[],
        notices=[*histories.notices],
        workflows=[],
        skipped=Skipped(),
    )
    judged = Judgement(report, engines, now or None)
    for done, engine in enumerate(engines):
        progress("Checking", done, len(engines))
        service = engine.workflow.partition("/")[0]
        engine.siblings = [e.history for e in engines if e is not engine and e.workflow.partition("/")[0] == service]
        judged.described |= (fresh := advance(engine, (changed or {}).get(engine.workflow, ()), charts=charts))
        older = {each.report.id: each for each in on_record if each.report.workflow == engine.workflow}
        _add_workflow(report, engine, list((older | fresh).values()), charts=charts)
    report.notices[:0] = _settings_notices(engines)
    report.fixes.sort(key=lambda fix: fix.at)
    report.notices += undoing_notices(report.fixes)
    if histories.idle:
        text = f"{plural(histories.idle, 'run')} had no agent, model call or tool call to judge. See `whobroke doctor`."
        report.notices.append(Notice("", "idle_runs", text))
    report.incidents.sort(key=lambda incident: (not incident.is_open, incident.detected_at))
    _add_present(judged, histories.clock)
    return judged


def _add_workflow(report: Report, engine: Engine, described: Sequence[Described], *, charts: bool) -> None:
    incidents, waiting = [each.report for each in described], waiting_breaches(engine)
    report.fixes += add_decisions(incidents, engine.decisions)
    report.incidents += incidents
    report.breaches += waiting
    report.deploys += deploys_of(engine, incidents)
    report.notices += workflow_notices(engine)
    report.workflows.append(workflow_report(engine, incidents, waiting))
    if charts:
        report.charts |= {
            (engine.workflow, name): chart for name, chart in workflow_charts(engine, report.workflows[-1])
        }
        for each in described:
            report.charts |= {(each.report.id, name): chart for name, chart in each.charts.items()}
            report.shapes[each.report.id] = each.shape


def _add_present(judged: Judgement, clock: int) -> None:
    """Silences, and with them the status."""
    report, silent = judged.report, False
    workflows = {each.name: each for each in report.workflows}
    for engine in judged.engines:
        if stopped := silence(engine, clock if engine.plan.to_the_present else 0):
            workflow, text = workflows[engine.workflow], f"{stopped.title}. {stopped.evidence[0]}"
            report.notices.append(Notice(workflow.name, "traffic_stopped", text))
            if workflow.status == "nominal":
                workflow.status, workflow.lacking = "unknown", f"Nothing breached while runs came. {stopped.title}."
                silent |= engine.now - stopped.since < RETIRED_AFTER
    report.status = worst((workflow.status for workflow in report.workflows), silent=silent)


def _settings_notices(engines: Sequence[Engine]) -> list[Notice]:
    try:
        if engines:
            refuse_ignored_settings(engines, engines[0].settings)
    except InputError as error:
        if engines[0].plan.strict:
            raise
        return [Notice("", "settings", f"In {error.place}, {error.cause} so far. {error.remedy}")]
    return []


def refuse_ignored_settings(engines: Sequence[Engine], settings: Settings) -> None:
    """Each of the [thresholds] and of the `labels` must be of use in some workflow."""
    if settings.thresholds:
        refuse_unmatched(list(settings.thresholds), all_metrics(engines), "[thresholds] in the settings")
    place, wanted = "`labels` under [runs] in the settings", settings.runs.labels or []
    if len(wanted) > MAX_LABELS:
        cause = f"{listing(wanted[MAX_LABELS:])} would be ignored"
        raise InputError(place, cause, f"Name at most {MAX_LABELS} labels.")
    for name in wanted:
        tables: Iterable[Table] = (engine.overview for engine in engines)
        counts = [np.bincount(table.labels[name].codes + 1)[1:] for table in tables if name in table.labels]
        if not counts:
            raise InputError(place, f"no run has the attribute {name!r}", "`whobroke runs --id ID` shows a run's own.")
        if all(np.sort(each)[-MAX_VALUES:].sum() < 0.8 * each.sum() or len(each) > MAX_LABEL_VALUES for each in counts):
            remedy = f"A label's {MAX_VALUES} commonest values must cover 80% of the runs. Take it out of the list."
            raise InputError(place, f"{name!r} has too many different values, and would be ignored", remedy)


def all_metrics(engines: Sequence[Engine]) -> list[Metric]:
    measured = [metric for engine in engines for metric in engine.overview.columns if not metric.spec.hidden]
    learnt = (norm.metric for engine in engines if engine.baseline for norm in engine.baseline.norms)
    return [*measured, *filter(None, (metric.tail for metric in measured)), *learnt]
