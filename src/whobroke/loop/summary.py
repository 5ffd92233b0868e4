"""A workflow's part of the report, apart from its incidents."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from whobroke.debug import charts, figures
from whobroke.loop.histories import History
from whobroke.loop.replay import MAX_DAYS, MIN_HOURS, Replay
from whobroke.loop.state import Data
from whobroke.measure.table import Table
from whobroke.measure.values import shown
from whobroke.model.clock import DAY, HOUR, iso
from whobroke.model.metric import Metric
from whobroke.model.score_names import better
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
from whobroke.monitor.health import baseline_warnings
from whobroke.monitor.notices import large_shifts, notices
from whobroke.monitor.rules import MIN_WINDOW_RUNS, rule_for
from whobroke.monitor.sensitivity import firing_level
from whobroke.monitor.series import REFERENCE
from whobroke.stats.intervals import of_mean, share_in_words, wilson

MIN_JUDGED: Final = 30
RECENT_HOURS: Final = 72
_EXCUSES: Final = {
    "traffic": ("traffic_mix", "the requests have changed"),
    "new agent": ("recalibrate", "a new agent takes part"),
}


def workflow_report(
    history: History, replay: Replay, incidents: list[IncidentReport], waiting: list[WaitingBreach], *, chosen: bool
) -> WorkflowReport:
    """`chosen` says whether the user picked the baseline."""
    table, baseline, data = history.table, replay.baseline, replay.data
    judged = 0 if replay.judged is None else int(replay.judged.sum())
    troubled = {each.metric: i.severity for i in incidents if i.is_open for each in i.evidence if each.breached}
    severity = {incident.id: incident.severity for incident in incidents}
    breaches = ((b, severity[i.id]) for i in replay.state.open if i.id in severity for b in i.breaches)
    troubled |= {breach.finding.metric.name: level for breach, level in breaches}
    troubled |= {breach.evidence.metric: breach.severity for breach in waiting}
    severities = {*troubled.values(), *(incident.severity for incident in incidents if incident.is_open)}
    lacking = None if severities else _lacking(replay, judged, chosen)
    status: Status = (
        "critical" if "critical" in severities else "degraded" if severities else "unknown" if lacking else "nominal"
    )
    everyone = np.ones(len(table.ids), np.bool_)
    watched = data.watch.hour >= 0 if data else everyone
    return WorkflowReport(
        name=table.workflow,
        status=status,
        runs=len(table.ids),
        start=iso(int(table.start.min())),
        end=iso(int(table.end.max())),
        baseline=BaselineUsed(iso(baseline.start), iso(baseline.end), baseline.runs, baseline.provisional)
        if baseline
        else None,
        runs_judged=judged,
        lacking=lacking,
        metrics=list(_metric_states(data, troubled)) if data else [],
        cost_per_successful_run=_cost_per_success(table, watched),
        routing=figures.routing(table, None, ~watched, watched),
        errors=figures.commonest_errors(table, everyone, 5),
        agents=history.survey.agents(),
        scores=list(_scores(table, replay.settings)),
        edges=history.survey.edges(),
        changes=[figures.change_seen(change) for change in replay.changes[-200:]],
    )


def _lacking(replay: Replay, judged: int, chosen: bool) -> str | None:
    table = replay.table
    if replay.baseline is None:
        if chosen:
            return f"The baseline has {plural(replay.baseline_runs, 'run')} of this workflow, and needs {MIN_RUNS}."
        days = float(table.end.max() - table.start.min()) / DAY
        span = f"{days:.1f} days" if days >= 0.1 else "less than 3 hours"
        return (
            f"Only {plural(len(table.ids), 'run')}, over {span}. A baseline needs {MIN_RUNS} runs "
            f"over 2 days, then {MIN_JUDGED} more to judge. To compare two batches instead, give --before."
        )
    if judged < MIN_JUDGED:
        return f"Only {plural(judged, 'run')} came after the baseline, and {MIN_JUDGED} are needed to judge."
    batch = replay.data and replay.data.watch.clock.batch_hours
    if replay.judged is not None and not batch and (hours := replay.hours_of(replay.judged)) < MIN_HOURS:
        return f"The runs after the baseline cover only {plural(hours, 'hour')}, and {MIN_HOURS} are needed to judge."
    if batch and replay.data and (shifts := large_shifts(replay.data.scanner)):
        return f"{shifts} Compare with a baseline of several days to settle it."
    return None


def _metric_states(data: Data, troubled: dict[str, Severity]) -> Iterator[MetricState]:
    watch = data.watch
    recent = watch.hour >= max(0, watch.clock.hours - RECENT_HOURS)
    for metric, series in watch.series.items():
        if series.norm.worse and series.norm.rule.method != "off":
            lately = figures.estimate(watch, metric, recent)
            enough = lately is not None and lately.n >= MIN_WINDOW_RUNS
            state = troubled.get(metric.name) or ("nominal" if enough else "no_data")
            normal, unit = shown(metric, series.norm.mean[0]), figures.unit(watch, metric)
            yield MetricState(metric.name, metric.level, state, unit, normal, lately, _threshold(data, metric))


def _threshold(data: Data, metric: Metric) -> float | None:
    level = firing_level(data.scanner, metric, None, RECENT_HOURS)
    return None if level is None else shown(metric, level)


def _scores(table: Table, settings: Settings) -> Iterator[ScoreSeen]:
    for metric, (_, values, _) in table.columns.items():
        if metric.kind == "score":
            mean, n = float(values.mean()), len(values)
            passes = np.isin(values, (0, 1)).all()
            interval = wilson(mean, n) if passes else of_mean(mean, float(values.std(ddof=n > 1)), n)
            way = better(metric.detail, settings)
            yield ScoreSeen(metric.detail, metric.agent or None, way or "high", Estimate(mean, n, interval), not way)


def _cost_per_success(table: Table, among: np.ndarray) -> Estimate | None:
    """What all priced runs cost, over those of them that did not fail. The interval is the delta method's."""
    column = table.columns.get(Metric("cost", "run", "", "", ""))
    if column is None:
        return None
    costs = np.exp(column.values[among[column.rows]])
    succeeded = 1 - table.columns[Metric("error", "run", "", "", "")].values[column.rows[among[column.rows]]]
    if not succeeded.any():
        return None
    ratio = float(costs.sum() / succeeded.sum())
    return Estimate(
        ratio, len(costs), of_mean(ratio, float((costs - ratio * succeeded).std() / succeeded.mean()), len(costs))
    )


def waiting_breaches(replay: Replay) -> list[WaitingBreach]:
    found = []
    for breach in replay.state.waiting if replay.data else ():
        assert replay.data
        watch, finding = replay.data.watch, breach.finding
        among, onset = watch.members(finding.segment), watch.clock.hour(breach.diagnosis.onset)
        before, after = among & (watch.hour >= REFERENCE) & (watch.hour < onset), among & (watch.hour >= onset)
        if evidence := figures.evidence(watch, finding.metric, before, after):
            evidence.breached, segment = True, finding.segment and dict([finding.segment])
            severity: Severity = "critical" if finding.critical else "degraded"
            found.append(WaitingBreach(replay.table.workflow, iso(breach.diagnosis.onset), severity, segment, evidence))
    return found


def workflow_notices(replay: Replay) -> list[Notice]:
    found: list[tuple[str, str]] = []
    if stray := int((~replay.usable).sum()):
        found.append(
            (
                "out_of_range",
                f"{plural(stray, 'run')} left out: dated far in the future, or over {MAX_DAYS} days before the rest.",
            )
        )
    scores = dict.fromkeys(metric.detail for metric in replay.table.columns if metric.kind == "score")
    if doubtful := [f"`{name}`" for name in scores if not better(name, replay.settings)]:
        text = (
            f"The name of the score {listing(doubtful)} does not say whether high is good, so both a fall and a rise "
            'count as worse. To settle it, write better = "high" or "low" under [scores.NAME] in whobroke.toml.'
        )
        found.append(("score_direction", text))
    if guarded := list(_guarded(replay.table)):
        found.append(("guards", f"Guards were at work: {'; '.join(guarded[:8])}. That alone is no incident."))
    if replay.data:
        watch = replay.data.watch
        found += [("baseline", warning) for warning in watch.baseline.warnings or baseline_warnings(watch)]
        found += notices(watch)
        if not (replay.state.open or replay.state.waiting) and (
            shifts := large_shifts(replay.data.scanner, replay.state.references)
        ):
            found.append(("large_shift", shifts))
        if any(
            norm.rule.method != "off" and rule_for(norm, replay.settings) != norm.rule for norm in watch.baseline.norms
        ):
            found.append(
                ("recalibrate", "The thresholds file predates [thresholds] in the settings. Run `whobroke baseline`.")
            )
    for incident in replay.state.open:
        if incident.excuse:
            raised = listing(list(dict.fromkeys(each.finding.metric.name for each in incident.breaches)), 3)
            since = iso(incident.began.onset)
            kind, why = _EXCUSES[incident.excuse]
            found.append((kind, f"Since {since} {why}, which raises {raised}."))
    texts = {
        "improved": "Clearly better for a week, and now held to that level: {}.",
        "passed": "Breached, and recovered before a cause was clear: {}.",
    }
    for kind, text in texts.items():
        if names := [effect.metric.name for effect in replay.effects if effect.kind == kind and effect.metric]:
            found.append((kind, text.format(listing(list(dict.fromkeys(names)), 4))))
    return [Notice(replay.table.workflow, kind, text) for kind, text in found]


def _guarded(table: Table) -> Iterator[str]:
    """In the last three days of runs."""
    lately = table.end >= table.end.max() - RECENT_HOURS * HOUR
    for metric, (rows, values, _) in table.columns.items():
        if metric.kind == "guard" and (count := int(values[lately[rows]].sum())):
            yield f"{metric.detail} in {share_in_words(count, int(lately.sum()), 'recent run')}"


def workflow_charts(replay: Replay, workflow: WorkflowReport) -> Iterator[tuple[str, Chart]]:
    if data := replay.data:
        thresholds = {each.metric: each.threshold for each in workflow.metrics}
        for metric in (each for each in data.watch.series if each.name in thresholds):
            yield (
                metric.name,
                charts.of_series(data.watch, metric, data.watch.members(None), thresholds[metric.name], []),
            )
