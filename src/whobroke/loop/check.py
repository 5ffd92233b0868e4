"""`check`: every workflow through the loop, and the result as one report."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from whobroke.debug.dossier import Dossier
from whobroke.ingest.files import Progress
from whobroke.loop.decisions import reported_changes
from whobroke.loop.fix_reports import add_fixes, undoing_notices
from whobroke.loop.histories import Histories, History
from whobroke.loop.memory import Recall
from whobroke.loop.present import final_outages, silence
from whobroke.loop.replay import Replay
from whobroke.loop.summary import waiting_breaches, workflow_charts, workflow_notices, workflow_report
from whobroke.measure.joining import MAX_LABEL_VALUES
from whobroke.model.case import Sighting
from whobroke.model.change import Decisions
from whobroke.model.clock import HOUR, LATEST, iso
from whobroke.model.errors import InputError, Skipped
from whobroke.model.metric import TAILS, Metric
from whobroke.model.settings import Settings
from whobroke.model.text import listing, plural
from whobroke.model.verdict import Notice, Report, Status
from whobroke.monitor.baseline import Baseline
from whobroke.monitor.covariates import MAX_LABELS, MAX_VALUES
from whobroke.monitor.rules import covers, refuse_unmatched
from whobroke.monitor.silence import RETIRED_AFTER

_WORST_FIRST: tuple[Status, ...] = ("critical", "degraded", "nominal", "unknown")


class Gate(NamedTuple):
    only_critical: bool
    patterns: Sequence[str]

    def catches(self, seen: Sighting) -> bool:
        """For what is no incident. With patterns, only an outage counts, and only if they cover failures."""
        failures = [Metric("error", "run", "", "", "")]
        failures += [Metric("call_error", kind, name, "", "") for name in seen.components for kind in ("tool", "model")]
        covered = seen.kind == "outage" and any(covers(each, metric) for each in self.patterns for metric in failures)
        return (seen.severity == "critical" or not self.only_critical) and (covered or not self.patterns)


def worst(statuses: Iterable[Status], *, silent: bool = False) -> Status:
    """A young workflow does not spoil the others' verdict, but one that has gone `silent` does."""
    found: Status = min(statuses, key=_WORST_FIRST.index, default="unknown")
    return "unknown" if silent and found == "nominal" else found


@dataclass
class Plan:
    """Which baseline to use: the first of these that is given, or else each workflow's first 14 days."""

    until: int | None = None
    comparing: bool = False
    committed: Mapping[str, Baseline] = field(default_factory=dict)
    decisions: Decisions = field(default_factory=Decisions)
    last_tick: int = LATEST
    strict: bool = True
    """Whether thresholds for unknown metrics are an error. In a young store those may be yet to come."""
    trimmed: Collection[str] = ()
    """The workflows that have lost runs to retention."""
    recalls: Mapping[str, Recall] = field(default_factory=dict)
    to_the_present: bool = False
    """Whether the runs are meant to go on until now, so that their end may be silence."""


def replay_all(
    histories: Histories, settings: Settings, plan: Plan, progress: Progress = lambda *_: None
) -> list[Replay]:
    try:
        refuse_unmatched(list(settings.thresholds), all_metrics(histories), "[thresholds] in the settings")
        refuse_ignored_labels(histories, settings)
    except InputError as error:
        if plan.strict:
            raise
        histories.notices.append(Notice("", "settings", f"In {error.place}, {error.cause} so far. {error.remedy}"))
    replays = []
    for done, history in enumerate(histories.workflows):
        progress("Checking", done, len(histories.workflows))
        replays.append(_replay(history, settings, plan, histories.now_for(history)))
    return replays


def refuse_ignored_labels(histories: Histories, settings: Settings) -> None:
    """Each of the `labels` in the settings must be of use in some workflow."""
    place, wanted = "`labels` under [runs] in the settings", settings.runs.labels or []
    tables = [history.table for history in histories.workflows]
    if len(wanted) > MAX_LABELS:
        cause = f"{listing(wanted[MAX_LABELS:])} would be ignored"
        raise InputError(place, cause, f"Name at most {MAX_LABELS} labels.")
    for name in wanted if tables else ():
        counts = [np.bincount(t.labels[name].codes + 1)[1:] for t in tables if name in t.labels]
        if not counts:
            raise InputError(place, f"no run has the attribute {name!r}", "`whobroke runs --id ID` shows a run's own.")
        if all(np.sort(each)[-MAX_VALUES:].sum() < 0.8 * each.sum() or len(each) > MAX_LABEL_VALUES for each in counts):
            remedy = f"A label's {MAX_VALUES} commonest values must cover 80% of the runs. Take it out of the list."
            raise InputError(place, f"{name!r} has too many different values, and would be ignored", remedy)


def all_metrics(histories: Histories) -> list[Metric]:
    measured = [metric for history in histories.workflows for metric in history.table.columns if metric.kind[0] != "_"]
    return measured + [metric._replace(kind=TAILS[metric.kind]) for metric in measured if metric.kind in TAILS]


def _replay(history: History, settings: Settings, plan: Plan, now: int) -> Replay:
    table = history.table
    reported = reported_changes(plan.decisions, table.workflow, list(table.columns))
    changes = [*table.changes, *(change for change in reported if table.start.min() <= change.time <= now)]
    decided = Decisions.of(d for d in plan.decisions if getattr(d, "workflow", table.workflow) == table.workflow)
    replay = Replay(table, settings, now, sorted(changes, key=lambda change: change.time), decided, plan.last_tick)
    if now - 3 * HOUR > plan.last_tick:  # It is dated in the future, where no hour is in progress.
        replay.last_tick = LATEST
    replay.trimmed, replay.recall = table.workflow in plan.trimmed, plan.recalls.get(table.workflow)
    if replay.recall:
        replay.recall.begin(table, replay.usable, settings, replay.changes, decided)
    if plan.comparing:
        replay.compare(history.reference)
    elif plan.until is not None:
        replay.until(plan.until)
    elif baseline := plan.committed.get(table.workflow):
        replay.against(baseline, baseline.end)
    else:
        replay.by_default()
    return replay


def build_report(
    histories: Histories, replays: Sequence[Replay], plan: Plan, skipped: Skipped, *, charts: bool = False
) -> Report:
    now = histories.now
    report = Report(
        runs=histories.runs,
        status="unknown",
        now=iso(now) if now else None,
        incidents=[],
        breaches=[],
        notices=[*histories.notices],
        workflows=[],
        skipped=skipped,
    )
    for history, replay in zip(histories.workflows, replays, strict=True):
        incidents = []
        for incident in (each for each in replay.state.incidents if not each.excuse):
            data = replay.data_of(incident)
            dossier = Dossier(incident, data.debugger, data.scanner)
            incidents.append(dossier.report())
            if charts:
                report.charts |= {(incident.id, name): chart for name, chart in dossier.charts()}
                report.shapes[incident.id] = dossier.shape()
        report.fixes += add_fixes(replay, incidents)
        waiting = waiting_breaches(replay)
        report.incidents += incidents
        report.breaches += waiting
        report.notices += workflow_notices(replay)
        report.workflows.append(
            workflow_report(history, replay, incidents, waiting, chosen=plan.until is not None or plan.comparing)
        )
        if charts:
            drawn = workflow_charts(replay, report.workflows[-1])
            report.charts |= {(history.table.workflow, name): chart for name, chart in drawn}
    report.notices += undoing_notices(report.fixes)
    if histories.idle:
        text = f"{plural(histories.idle, 'run')} had no agent, model call or tool call to judge. See `whobroke doctor`."
        report.notices.append(Notice("", "idle_runs", text))
    report.incidents.sort(key=lambda incident: (not incident.is_open, incident.detected_at))
    _add_present(report, histories, replays, plan)
    return report


def _add_present(report: Report, histories: Histories, replays: Sequence[Replay], plan: Plan) -> None:
    """Outages and silences, and with them the status."""
    workflows, silent = {each.name: each for each in report.workflows}, False
    for outage in _outages(histories, replays):
        for name in outage.workflows:
            report.notices.append(Notice(name, "outage", f"{outage.title}; {outage.evidence[0]}."))
            workflows[name].status = "critical"
    for replay in () if plan.comparing else replays:
        if stopped := silence(replay, histories.clock if plan.to_the_present else 0):
            workflow, text = workflows[replay.table.workflow], f"{stopped.title}. {stopped.evidence[0]}"
            report.notices.append(Notice(workflow.name, "traffic_stopped", text))
            if workflow.status == "nominal":
                workflow.status, workflow.lacking = "unknown", f"Nothing breached while runs came. {stopped.title}."
                silent |= replay.now - int(replay.table.end.max()) < RETIRED_AFTER
    report.status = worst((workflow.status for workflow in report.workflows), silent=silent)


def _outages(histories: Histories, replays: Sequence[Replay]) -> list[Sighting]:
    return final_outages(list(replays), [~each.reference for each in histories.workflows])


def verdict_on(
    histories: Histories,
    settings: Settings,
    plan: Plan,
    gate: Gate,
    charts: bool,
    progress: Progress = lambda *_: None,
) -> tuple[Report, bool]:
    """Also whether it fails the gate."""
    replays = replay_all(histories, settings, plan, progress)
    report = build_report(histories, replays, plan, Skipped(), charts=charts)
    return report, fails_gate(report, histories, replays, gate)


def fails_gate(report: Report, histories: Histories, replays: Sequence[Replay], gate: Gate) -> bool:
    """Whether an outage or an open incident is severe enough, and concerns one of the chosen metrics."""
    only_critical, patterns = gate
    refuse_unmatched(list(patterns), all_metrics(histories), "--metric")
    severity = {incident.id: incident.severity for incident in report.incidents}
    if any(notice.kind == "outage" for notice in report.notices) and any(
        map(gate.catches, _outages(histories, replays))
    ):
        return True
    return any(
        (severity[incident.id] == "critical" or not only_critical)
        and any(covers(pattern, breach.finding.metric) for pattern in patterns or ["*"] for breach in incident.breaches)
        for replay in replays
        for incident in replay.state.open
        if incident.id in severity
    )
