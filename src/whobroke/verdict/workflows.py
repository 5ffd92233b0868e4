"""Builds a workflow's part of the report, apart from its incidents."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from whobroke.debug import charts, figures
from whobroke.debug.incident import Incident
from whobroke.engine.baselines import MAX_DAYS
from whobroke.engine.data import TickData
from whobroke.engine.history import COMPARED
from whobroke.engine.workflow import MIN_HOURS, Engine
from whobroke.measure.observe import CRASHED
from whobroke.measure.table import Mask, Table
from whobroke.model.clock import DAY, HOUR, LATEST, iso, moment
from whobroke.model.settings import Settings
from whobroke.model.text import listing, plural
from whobroke.model.verdict import (
    BaselineUsed,
    Chart,
    Estimate,
    IncidentReport,
    MetricState,
    Notice,
    ScoreSeen,
    Severity,
    Status,
    WaitingBreach,
    WorkflowReport,
)
from whobroke.monitor.baseline import MIN_RUNS
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.health import baseline_warnings
from whobroke.monitor.notices import large_shifts, notices
from whobroke.monitor.sensitivity import RECENT_HOURS, in_force
from whobroke.monitor.threshold_methods import MIN_WINDOW_RUNS, rule_for
from whobroke.monitor.timeline import REFERENCE
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric, metric_for, phrases
from whobroke.signals.score_names import better
from whobroke.stats.intervals import of_mean, share_in_words, wilson

MIN_JUDGED: Final = 30
_HARMLESS: Final = {
    "wording": ("new_wording", "{who} has used new wording, and no harm has been found."),
    "format": ("new_format", "{who} has used a new format, and no harm has been found."),
    "trade": ("trade_off", "{who} has had more {what}, but has got better by far more in other ways."),
}
_EXCUSES: Final = {
    "traffic": ("traffic_mix", "the requests have changed"),
    "new agent": ("recalibrate", "a new agent takes part"),
}


def workflow_report(engine: Engine, incidents: list[IncidentReport], waiting: list[WaitingBreach]) -> WorkflowReport:
    table, baseline, progress, history = engine.overview, engine.baseline, engine.progress, engine.history
    since = max(progress.first_boundary, COMPARED if engine.plan.comparing else engine.low)
    judged = history.count(since, engine.now) - progress.unfamiliar if engine.data else 0
    troubled = {each.metric: i.severity for i in incidents if i.is_open for each in i.evidence if each.breached}
    severity = {incident.id: incident.severity for incident in incidents}
    breaches = ((b, severity[i.id]) for i in engine.state.open if i.id in severity for b in i.breaches)
    troubled |= {breach.finding.metric.name: level for breach, level in breaches}
    troubled |= {breach.evidence.metric: breach.severity for breach in waiting}
    severities = {*troubled.values(), *(incident.severity for incident in incidents if incident.is_open)}
    lacking = None if severities else _lacking(engine, judged)
    status: Status = (
        "critical" if "critical" in severities else "degraded" if severities else "unknown" if lacking else "nominal"
    )
    everyone = np.ones(len(table), np.bool_)
    watched = ~table.reference & (table.end > progress.boundary) if engine.data else everyone
    first, last = history.bounds(COMPARED, LATEST) or (LATEST, 0)
    return WorkflowReport(
        name=engine.workflow,
        status=status,
        runs=history.count(0, LATEST),
        start=iso(int(table.start.min(initial=first))),
        end=iso(int(table.end.max(initial=last))),
        baseline=BaselineUsed(iso(baseline.start), iso(baseline.end), baseline.runs, baseline.provisional)
        if baseline
        else None,
        runs_judged=judged,
        lacking=lacking,
        metrics=list(_metric_states(engine, engine.data, troubled)) if engine.data else [],
        cost_per_successful_run=_cost_per_success(table, watched),
        routing=figures.routing(table, None, ~watched, watched),
        errors=figures.commonest_errors(table, everyone, 5),
        agents=table.survey.agents(),
        scores=list(_scores(table, engine.settings)),
        edges=table.survey.edges(),
        changes=[figures.change_seen(change) for change in engine.changes[-200:]],
        recent_since=iso(recent_since(engine)) if engine.data else None,
    )


def _lacking(engine: Engine, judged: int) -> str | None:
    if engine.baseline is None:
        if engine.plan.until is not None or engine.plan.comparing:
            return f"The baseline has {plural(engine.baseline_runs, 'run')} of this workflow, and needs {MIN_RUNS}."
        first, last = engine.history.bounds(0, LATEST) or (0, 0)
        span = f"{(last - first) / DAY:.1f} days" if last - first >= DAY / 10 else "less than 3 hours"
        return (
            f"Only {plural(engine.history.count(0, LATEST), 'run')}, over {span}. A baseline needs {MIN_RUNS} runs "
            f"over 2 days, then {MIN_JUDGED} more to judge. To compare two batches instead, give --before."
        )
    if judged < MIN_JUDGED:
        return f"Only {plural(judged, 'run')} came after the baseline, and {MIN_JUDGED} are needed to judge."
    if not engine.progress.batch and (hours := engine.hours_with_runs(engine.progress.first_boundary)) < MIN_HOURS:
        return f"The runs after the baseline cover only {plural(hours, 'hour')}, and {MIN_HOURS} are needed to judge."
    if engine.progress.batch and engine.data and (shifts := large_shifts(engine.data.detector)):
        return f"{shifts} Compare with a baseline of several days to settle it."
    return None


def _learning(engine: Engine) -> list[Metric]:
    """The metrics that could breach, once they have a baseline."""
    norms = engine.data.watch.norms if engine.data else {}
    found = (each for each in engine.progress.learning if each not in norms and each.owner_kind != "traffic")
    return sorted(each for each in found if each.spec.worse and not each.within)


def _metric_states(engine: Engine, data: TickData, troubled: dict[str, Severity]) -> Iterator[MetricState]:
    watch = data.watch
    days, recent = watch.hour >= max(0, watch.timeline.hours - RECENT_HOURS), recent_runs(engine)
    # The order in which later metrics were found depends on how the runs arrived.
    for metric, series in sorted(watch.series.items(), key=lambda each: each[0].name if each[1].norm.appeared else ""):
        if series.norm.worse and series.norm.rule.method != "off":
            lately, enough = figures.estimate(watch, metric, recent), days[series.rows].sum() >= MIN_WINDOW_RUNS
            state = troubled.get(metric.name) or ("nominal" if enough else "no_data")
            normal, threshold, _ = in_force(data.detector, metric, None, engine.state.references)
            yield MetricState(metric.name, metric.level, state, figures.unit(watch, metric), normal, lately, threshold)
    for metric in _learning(engine):
        rows, values, _ = watch.table.column(metric)
        lately = figures.of_values(metric, values[recent[rows]])
        yield MetricState(metric.name, metric.level, "learning", figures.unit_of(metric, values), None, lately, None)


def recent_since(engine: Engine) -> int:
    """Three days ago, or when the latest incident began or ended. A mean across that would fit neither side."""
    turns = (
        each.closed if each.closed and not each.accepted else each.began.onset
        for each in engine.state.incidents
        if not each.excuse
    )
    return max([engine.now - RECENT_HOURS * HOUR, engine.progress.boundary, *turns])


def recent_runs(engine: Engine) -> Mask:
    """Of the sample's runs, those that a metric's recent level is taken from."""
    assert engine.data
    watch = engine.data.watch
    return (
        watch.hour >= 0 if watch.timeline.batch_hours else (watch.hour >= 0) & (watch.table.end > recent_since(engine))
    )


def _scores(table: Table, settings: Settings) -> Iterator[ScoreSeen]:
    for metric, (_, values, _) in table.columns.items():
        if metric.is_score and not metric.later:
            mean, n = float(values.mean()), len(values)
            passes = np.isin(values, (0, 1)).all()
            interval = wilson(mean, n) if passes else of_mean(mean, float(values.std(ddof=n > 1)), n)
            way = better(metric.detail, settings)
            yield ScoreSeen(metric.detail, metric.agent or None, way or "high", Estimate(mean, n, interval), not way)


def _cost_per_success(table: Table, among: np.ndarray) -> Estimate | None:
    """What all priced runs cost, over those of them that did not fail. The interval is the delta method's."""
    column = table.columns.get(metric_for("cost"))
    if column is None:
        return None
    costs = np.exp(column.values[among[column.rows]])
    succeeded = 1 - table.columns[metric_for("presence")].values[column.rows[among[column.rows]]]
    if not succeeded.any():
        return None
    ratio = float(costs.sum() / succeeded.sum())
    return Estimate(
        ratio, len(costs), of_mean(ratio, float((costs - ratio * succeeded).std() / succeeded.mean()), len(costs))
    )


def waiting_breaches(engine: Engine) -> list[WaitingBreach]:
    found = []
    for breach in engine.state.waiting if engine.current else ():
        assert engine.current
        debugger = engine.current.debugger_of(Incident("", breach.opened, (breach,)), engine.progress.watched)
        watch, finding = debugger.watch, breach.finding
        among, onset = watch.members(finding.segment), watch.timeline.hour(breach.diagnosis.onset)
        before, after = among & (watch.hour >= REFERENCE) & (watch.hour < onset), among & (watch.hour >= onset)
        if evidence := figures.evidence(watch, finding.metric, before, after):
            evidence.breached, segment = True, finding.segment and dict([finding.segment])
            severity: Severity = "critical" if finding.critical else "degraded"
            found.append(WaitingBreach(engine.workflow, iso(breach.diagnosis.onset), severity, segment, evidence))
    return found


def workflow_notices(engine: Engine) -> list[Notice]:
    found: list[tuple[str, str]] = []
    if stray := engine.history.count(COMPARED, LATEST) - engine.history.count(engine.low, engine.now):
        found.append(
            (
                "out_of_range",
                f"{plural(stray, 'run')} left out: dated far in the future, or over {MAX_DAYS} days before the rest.",
            )
        )
    scores = dict.fromkeys(metric.detail for metric in engine.overview.columns if metric.is_score and not metric.later)
    if doubtful := [f"`{name}`" for name in scores if not better(name, engine.settings)]:
        text = (
            f"The name of the score {listing(doubtful)} does not say whether high is good, so both a fall and a rise "
            'count as worse. To settle it, write better = "high" or "low" under [scores.NAME] in whobroke.toml.'
        )
        found.append(("score_direction", text))
    if guarded := list(_guarded(engine.table)):
        found.append(("guards", f"Guards were at work: {'; '.join(guarded[:8])}. That alone is no incident."))
    if engine.data:
        watch = engine.data.watch
        found += [("baseline", warning) for warning in watch.baseline.warnings or baseline_warnings(watch)]
        found += notices(watch, engine.progress.unfamiliar)
        found += _learning_notices(engine)
        found += _harmless_changes(engine)
        if not (engine.state.open or engine.state.waiting) and (
            shifts := large_shifts(engine.data.detector, engine.state.references)
        ):
            found.append(("large_shift", shifts))
        if any(
            not norm.assumed and norm.rule.method != "off" and rule_for(norm, engine.settings) != norm.rule
            for norm in watch.baseline.norms
        ):
            found.append(
                ("recalibrate", "The thresholds file predates [thresholds] in the settings. Run `whobroke baseline`.")
            )
    for incident in engine.state.open:
        if incident.excuse:
            raised = phrases([each.finding.metric for each in incident.breaches], 3)
            since = moment(incident.began.onset)
            kind, why = _EXCUSES[incident.excuse]
            found.append((kind, f"Since {since} {why}, which raises {raised}."))
    texts = {
        "improved": "These have been clearly better for a week, so that level is now the normal one: {}.",
        "passed": "These got worse, but recovered before a cause was clear: {}.",
    }
    for kind, text in texts.items():
        if metrics := [each.metric for each in engine.progress.effects if each.kind == kind and each.metric]:
            found.append((kind, text.format(phrases(metrics, 4))))
    return [Notice(engine.workflow, kind, text) for kind, text in found]


def _harmless_changes(engine: Engine) -> Iterator[tuple[str, str]]:
    """One for each component and kind of change in the last two weeks. An incident says enough of its own culprit."""
    told, lately = set[object](), (e for e in reversed(engine.progress.effects) if e.time > engine.now - 14 * DAY)
    for effect, metric in ((each, each.metric) for each in lately if each.kind in _HARMLESS and each.metric):
        kind, what = _HARMLESS[effect.kind]
        harmful = (
            each
            for each in engine.state.incidents
            if any(b.finding.metric.family not in EXPENSE for b in each.breaches)
        )
        near = {
            each.culprit for each in harmful if each.began.earliest - DAY < effect.time < (each.closed or LATEST) + DAY
        }
        if (kind, metric.owner) not in told and (effect.text or kind != "new_wording") and metric.component not in near:
            told.add((kind, metric.owner))
            text = what.format(who=f"`{metric.owner}`" if metric.owner else "the workflow", what=metric.words)
            yield kind, f"Since about {iso(effect.time)}, {text} {effect.text}".strip()


def _learning_notices(engine: Engine) -> Iterator[tuple[str, str]]:
    assert engine.data
    watch, learning = engine.data.watch, engine.progress.learning
    new = [
        f"the score `{each.detail}`" if each.is_score else f"the {each.owner_kind} {each.owner}"
        for each, seen in learning.items()
        if (each.is_score or each.is_presence) and not (each.later or seen.learnt) and seen.values >= 5
        if each.component or not each.agent
    ]
    if new:
        text = "A baseline needs two days and 20 runs. Until then, only failures and effects on the rest are watched."
        yield "learning", f"Still learning what is normal for {listing(list(dict.fromkeys(new)))}. {text}"
    for metric, column in watch.table.columns.items():
        if metric.signal == CRASHED:
            crashes = share_in_words(len(column.rows), len(watch.table), "run")
            yield (
                "signal_crashed",
                f"The signal `{metric.detail}` raised an error in {crashes}, and gave no value there.",
            )


def _guarded(table: Table) -> Iterator[str]:
    """In the last three days of runs."""
    lately = table.end >= table.end.max(initial=0) - RECENT_HOURS * HOUR
    for metric, (rows, values, _) in table.columns.items():
        if metric.role == "guard" and (count := int(values[lately[rows]].sum())):
            yield f"{metric.detail} in {share_in_words(count, int(lately.sum()), 'recent run')}"


def workflow_charts(engine: Engine, workflow: WorkflowReport) -> Iterator[tuple[str, Chart]]:
    if data := engine.data:
        listed, references = {each.metric for each in workflow.metrics}, engine.state.references
        onsets = [(each.began.onset, "onset") for each in engine.state.incidents if not each.excuse][-3:]
        for metric in (each for each in data.watch.series if each.name in listed):
            _, threshold, offset = in_force(data.detector, metric, None, references)
            marks = onsets + [(references.get(metric, Reference()).end, "new normal")] * bool(offset)
            yield metric.name, charts.of_series(data.watch, metric, data.watch.members(None), threshold, marks, offset)
        for metric in _learning(engine):
            yield metric.name, charts.of_column(data.watch.table, metric, data.watch.members(None))
