"""Describes incidents and their fixes for a report."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from whobroke.debug import figures
from whobroke.debug.evidence import IncidentEvidence
from whobroke.debug.incident import Incident
from whobroke.engine import fixing
from whobroke.engine.data import TickData
from whobroke.engine.state import State
from whobroke.engine.workflow import Engine
from whobroke.improve.fix import Fix
from whobroke.model.change import Attachment, Decisions, FixRecord, Hypothesis, Rollback
from whobroke.model.clock import DAY, HOUR, LATEST, from_datetime, iso, parse_time
from whobroke.model.text import listing, plural, short_id
from whobroke.model.verdict import Chart, Evidence, FixEvidence, FixReport, IncidentReport, Notice, ReplaySeen
from whobroke.monitor.baseline import Segment
from whobroke.monitor.timeline import REFERENCE
from whobroke.signals.metric import Metric
from whobroke.verdict.hypotheses import seen


class Described(NamedTuple):
    report: IncidentReport
    charts: dict[str, Chart]
    shape: list[Evidence]


def advance(engine: Engine, changed: Collection[int], *, charts: bool) -> dict[str, Described]:
    """Runs the engine, and describes each incident that is open or has changed, by its id.

    A closed one is described soon after it closes, while its baseline and its runs are at hand.
    """
    fresh, marks = dict[str, Described](), engine.progress.described

    def describe_closed(state: State) -> None:
        for incident in (each for each in state.incidents if each.closed is not None and not each.excuse):
            fixes = [fix for fix in state.fixes if fix.belongs_to(incident)]
            mark = short_id(
                incident.closed, incident.accepted, len(incident.breaches), [(fix.id, fix.state) for fix in fixes]
            )
            if marks.get(incident.id) != mark or any(fix.state == "watching" for fix in fixes):
                assert engine.current
                if incident.id not in marks or (incident.step or engine.current.hour(incident.began.onset) >= 0):
                    fresh[incident.id] = _describe(incident, state, engine, charts=charts)
                marks[incident.id] = mark

    for _ in engine.steps(changed):
        if engine.current:
            describe_closed(engine.state)
    if engine.current:
        state = fixing.take_up(engine.state, engine.current, LATEST)  # With the fixes whose time is yet to come.
        describe_closed(state)
        fresh |= {each.id: _describe(each, state, engine, charts=charts) for each in state.open if not each.excuse}
    engine.progress.described = {
        each.id: marks[each.id] for each in engine.state.incidents if each.closed and each.id in marks
    }
    known = {each.id for each in (*engine.forgotten, *engine.state.incidents) if not each.excuse}
    return {name: each for name, each in fresh.items() if name in known}


def _describe(incident: Incident, state: State, engine: Engine, *, charts: bool) -> Described:
    assert engine.current
    debugger = engine.current.debugger_of(incident, engine.progress.watched or engine.now)
    evidence_of = IncidentEvidence(incident, debugger, engine.current.detector, state.references)
    report = evidence_of.report(engine.history.count)
    fixes = [_report(fix, incident, state, engine) for fix in state.fixes if fix.belongs_to(incident)]
    report.fixes = sorted(fixes, key=lambda fix: fix.at)
    return Described(report, dict(evidence_of.charts()) if charts else {}, evidence_of.shape() if charts else [])


def add_decisions(incidents: Sequence[IncidentReport], decisions: Decisions) -> list[FixReport]:
    """Gives each of a workflow's incidents its replays and hypotheses. Returns the workflow's fixes."""
    found, undone = [fix for each in incidents for fix in each.fixes], {each.fix: each for each in decisions.rollback}
    reason = "It cannot be judged: with these runs and this baseline, its incident does not show."
    known = {fix.id for fix in found}
    found += [described(record, record.incident, reason) for record in decisions.fix if record.id not in known]
    for fix in (each for each in found if each.id in undone and not each.rolled_back_at):
        undo(fix, undone[fix.id])
    for report in incidents:
        report.replays = [
            ReplaySeen(iso(from_datetime(each.at)), each.summary, each.record)
            for each in decisions.replay
            if _is_about(each, report)
        ]
        report.hypotheses = [seen(each, decisions) for each in decisions.hypothesis if _is_about(each, report)]
        conclude(report, incidents)
    return found


def _is_about(decision: Attachment | Hypothesis, report: IncidentReport) -> bool:
    """In files, an incident's id depends on which of them are given, so the culprit and the onset count too."""
    low, high = map(parse_time, report.onset_interval)
    near = decision.since is not None and low - DAY <= from_datetime(decision.since) <= high + DAY
    return decision.incident == report.id or (near and decision.culprit == report.causes[0].component)


def returned_as(incident: IncidentReport, others: Sequence[IncidentReport]) -> IncidentReport | None:
    """The later incident with the same cause, after the fix that had ended this one was rolled back."""
    undone = max((fix.rolled_back_at or "" for fix in incident.fixes if fix.verdict == "validated"), default="")
    cause = incident.workflow, incident.causes[0].component
    alike = (each for each in others if each.id != incident.id and (each.workflow, each.causes[0].component) == cause)
    return next((each for each in alike if undone and each.detected_at >= undone), None)


def conclude(incident: IncidentReport, others: Sequence[IncidentReport] = ()) -> None:
    """Sets what follows from its fixes. `others` are the incidents among which its fault may have returned."""
    incident.fixed_at = next((fix.at for fix in reversed(incident.fixes) if fix.state == "validated"), None)
    times = {"detect": incident.detected_at, "diagnose": incident.diagnosed_at, "fix": incident.fixed_at}
    onset = parse_time(incident.onset)
    incident.hours_to = {k: round((parse_time(t) - onset) / HOUR, 2) if t else None for k, t in times.items()}
    latest = next((fix for fix in reversed(incident.fixes) if fix.recorded), None)
    if not incident.is_open:
        if later := returned_as(incident, others):
            incident.next_step = f"Go to incident {later.id}. The fix was rolled back, and the fault has returned."
        elif latest and latest.rolled_back_at and latest.verdict == "validated":
            incident.next_step = "Expect the fault to return, since its fix was rolled back. That opens a new incident."
        elif incident.fixed_at and not incident.accepted_because:
            incident.next_step = "Nothing is to be done. The fix is validated."
    elif any(fix.recorded and fix.state == "watching" for fix in incident.fixes):
        incident.state = "fixing"
        incident.next_step = "Wait for the fix's verdict. Meanwhile, do not change that component or those around it."
    elif latest and latest.state == "failed":
        incident.next_step = f"Roll the failed fix back: `whobroke fix rollback {latest.id}`. {incident.next_step}"


def described(record: FixRecord, incident: str, reason: str = "") -> FixReport:
    return FixReport(
        id=record.id,
        incident=incident,
        workflow=record.workflow,
        component=record.component,
        kind=record.kind,
        state="watching",
        reason=reason,
        recorded=True,
        at=iso(from_datetime(record.at)),
        note=record.note,
        override=record.override or None,
        overridden=list(record.overridden),
    )


def undo(fix: FixReport, rollback: Rollback) -> None:
    fix.state, fix.rolled_back_at, fix.runs_needed = "rolled_back", iso(from_datetime(rollback.at)), None
    fix.reason, fix.rolled_back_because = f"Rolled back: {rollback.reason}.", rollback.reason


def _report(fix: Fix, incident: Incident, state: State, engine: Engine) -> FixReport:
    data, needed = engine.current, None
    assert data
    undone = from_datetime(fix.rollback.at) if fix.rollback else LATEST
    end = fix.decided or min(engine.progress.judged, undone)
    if data.watch.timeline.batch_hours:
        fix = fix._replace(reason="Two batches have no time after the fix. Give the history, with --baseline-until.")
    elif fix.decided is None:
        trial = fixing.trial_of(fix, incident, state, data, end)
        fix = trial.concluded(fix.state, None)
        if incident.accepted:
            fix = fix._replace(reason="The incident was accepted, so there is nothing left to prove.")
        elif fix.state == "watching":
            needed = trial.proof.runs_needed(fix.component, state.references)
            more = f"it takes about {plural(needed, 'more run')}" if needed else "it may take more than half a year"
            fix = fix._replace(reason=f"{fix.reason} If the fix works, {more} to confirm that.")
    report = described(fix.record, incident.id) if fix.record else _unrecorded(fix, incident.id, engine)
    report.state, report.reason, report.runs_needed = fix.state, fix.reason, needed
    report.decided_at, report.rechecked = iso(fix.decided) if fix.decided else None, list(fix.rechecked)
    report.verdict = fix.verdict
    if fix.rollback:
        report.rolled_back_at, report.rolled_back_because = iso(undone), fix.rollback.reason
        report.reason = f"Rolled back: {fix.rollback.reason}. {fix.reason if fix.decided else ''}".strip()
    report.runs = int(data.watch.runs(data.hour(fix.since - 1) + 1, data.hour(end)).sum())
    report.evidence = list(_evidence(fix, incident, data, end))
    report.confounders = [
        figures.change_seen(change)
        for change in data.changes
        if fix.at - 6 * HOUR * (change.component != fix.component.name) <= change.time <= end
        if change.component != fix.component.name or change.time > fix.since + 2 * HOUR
    ][:20]
    report.undoes = [
        other.id for other in state.fixes if (other.decided or LATEST) <= fix.at and _undoes(fix, other, state)
    ]
    return report


def _unrecorded(fix: Fix, incident: str, engine: Engine) -> FixReport:
    return FixReport(
        id=fix.id,
        incident=incident,
        workflow=engine.workflow,
        component=fix.component.name,
        kind=fix.kind,
        state=fix.state,
        reason="",
        recorded=False,
        at=iso(fix.at),
        note=fix.note,
    )


def _evidence(fix: Fix, incident: Incident, data: TickData, end: int) -> Iterator[FixEvidence]:
    watch, fixed = data.watch, data.hour(fix.since - 1)
    rows: dict[Metric, tuple[Segment, Literal["back", "not back", "unclear", "worse", "expected"]]] = {
        **dict.fromkeys(fix.expected[:4], (None, "expected")),
        **dict.fromkeys(fix.worse[:8], (None, "worse")),
    }
    rows = {each.metric: (each.segment, each.state) for each in fix.standings} | rows
    periods = (
        watch.hour == REFERENCE,
        (watch.hour >= max(0, data.hour(incident.began.onset))) & (watch.hour < fixed),
        (watch.hour > fixed) & (watch.hour < data.hour(end)),
    )
    for metric, (segment, state) in rows.items():
        said = metric.is_handoff and rows.get(metric._replace(agent=metric.owner), (None, ""))[1] == state
        if metric in watch.series and not said:
            normal, before, after = (figures.estimate(watch, metric, each & watch.members(segment)) for each in periods)
            where = metric.where + (f", {'='.join(segment)}" if segment else "")
            yield FixEvidence(
                metric.name, where, metric.words, figures.unit(watch, metric), normal, before, after, state
            )


def _undoes(fix: Fix, earlier: Fix, state: State) -> bool:
    """Whether something that the earlier fix had brought back breached again with this one."""
    mended = {each.metric for each in earlier.standings if each.gone}
    if first := fixing.home_of(earlier, state):  # A fix that fails at once is judged before its good effect is sure.
        mended |= {b.finding.metric for b in first.breaches if earlier.at - 3 * HOUR <= (b.recovered or 0) < fix.at}
    if earlier.rollback or not mended:
        return False
    home = fixing.home_of(fix, state)
    assert home
    return any(
        breach.finding.metric in mended
        and breach.opened > fix.since
        and breach.diagnosis.earliest - 3 * HOUR <= fix.since <= breach.diagnosis.latest + 3 * HOUR
        for incident in state.incidents
        for breach in incident.breaches
    ) or bool(
        mended
        & {
            *fix.worse,
            *(each.metric for each in fix.standings if each.state == "not back" and earlier.belongs_to(home)),
        }
    )


def undoing_notices(fixes: Sequence[FixReport]) -> Iterator[Notice]:
    for fix in (each for each in fixes if each.undoes and each.state != "rolled_back"):
        earlier = [each for each in fixes if each.id in fix.undoes]
        names = listing([f"{each.id} ({each.component})" for each in earlier])
        again = any(each.undoes or any(row.state == "worse" for row in each.evidence) for each in earlier)
        step = " They keep undoing each other: test the next change against both faults." if again else ""
        text = f"The fix {fix.id} ({fix.component}) brought back what {names} had mended.{step}"
        yield Notice(fix.workflow, "fixes_undone", text)
