"""Takes up fixes during a tick, and applies their verdicts to the incidents."""

from collections.abc import Sequence
from typing import Final

from whobroke.debug.incident import Incident
from whobroke.engine.accepting import accept
from whobroke.engine.data import TickData
from whobroke.engine.state import Effect, State
from whobroke.improve.fix import Fix
from whobroke.improve.second_fault import left_to_another
from whobroke.improve.trial import FixTrial
from whobroke.model.change import Change, FixRecord
from whobroke.model.clock import DAY, HOUR, LATEST, from_datetime
from whobroke.model.component import Component
from whobroke.model.text import short_id
from whobroke.monitor.detectors.interface import Reference

_SAME_DEPLOY: Final = 2 * HOUR
_RECORDED_LATE: Final = 6 * HOUR
_HELD_OPEN: Final = 7 * DAY


def under_way(state: State, incident: Incident) -> bool:
    return any(fix.record and fix.state == "watching" and fix.belongs_to(incident) for fix in state.fixes)


def holds_open(state: State, incident: Incident, now: int) -> bool:
    """An incident that looks well waits for the verdict on its fix, though not for ever."""
    return under_way(state, incident) and now < max(each.recovered or 0 for each in incident.breaches) + _HELD_OPEN


def home_of(fix: Fix, state: State) -> Incident | None:
    return next((incident for incident in state.incidents if fix.belongs_to(incident)), None)


def trial_of(fix: Fix, incident: Incident, state: State, data: TickData, now: int) -> FixTrial:
    others = [each for each in state.incidents if each is not incident and (each.closed or LATEST) > fix.at]
    return FixTrial(
        fix, incident, others, state.waiting, state.references, data.detector, data.debugger, data.hour(now)
    )


def take_up(state: State, data: TickData, now: int) -> State:
    """The fixes and rollbacks that have taken effect, and the changes seen in a culprit."""
    for record in data.decisions.fix:
        if from_datetime(record.at) <= now and record.id not in (*state.settled, *(fix.id for fix in state.fixes)):
            state = _recorded(record, state, data)
    for incident in state.open if not data.watch.timeline.batch_hours else ():
        recent = [c for c in data.changes if incident.detected <= c.time and max(c.time, c.known_at) <= now]
        for change in (c for c in recent if c not in state.passed_over and c.kind not in ("fix", "failed-job")):
            if (change.component_kind, change.component) == incident.culprit and not incident.excuse:
                state = _seen(change, incident, state, data)._replace(passed_over=state.passed_over | {change})
    for rollback in data.decisions.rollback:
        for fix in (each for each in state.fixes if each.id == rollback.fix and not each.rollback):
            if from_datetime(rollback.at) <= now:
                state = _with(state, fix._replace(state="rolled_back", rollback=rollback))
    return state


def _recorded(record: FixRecord, state: State, data: TickData) -> State:
    at, since = from_datetime(record.at), from_datetime(record.since)
    fitting = [each for each in state.incidents if each.is_called(record.incident, record.culprit, since)]
    if not fitting:
        return state
    incident = max(fitting, key=lambda each: each.id == record.incident)
    owners = (metric.component for metric in data.watch.norms if metric.owner == record.component)
    component = next(filter(None, owners), Component("agent", record.component))
    component = incident.culprit if incident.culprit.name == record.component else component
    fix = Fix(record.id, component, record.kind, record.note, at, at, incident.breaches[0].key, record)
    return _begun(fix, incident, state)


def _seen(change: Change, incident: Incident, state: State, data: TickData) -> State:
    """A change is no fix of its own if it is the deploy of a recorded one, or of its rollback."""
    time, ours = change.time, [fix for fix in state.fixes if fix.component.name == change.component]
    if any(abs(time - each.time) <= _SAME_DEPLOY for each in state.passed_over if each.component == change.component):
        return state
    undone = [from_datetime(each.at) for each in data.decisions.rollback if any(f.id == each.fix for f in ours)]
    made = [from_datetime(each.at) for each in data.decisions.fix if each.component == change.component]
    for moment in sorted([*undone, *made], key=lambda each: abs(each - time))[:1]:
        earlier = any(c.component == change.component and c.time >= moment - _RECORDED_LATE for c in state.passed_over)
        if moment - _RECORDED_LATE <= time <= moment + DAY and not (earlier and time > moment):
            fix = next((f for f in ours if f.at == moment and f.state == "watching"), None)
            return _with(state, fix._replace(since=max(fix.since, time))) if fix else state
    name = short_id(data.watch.baseline.workflow, change.component, time)
    fix = Fix(name, incident.culprit, change.kind, change.summary, time, time, incident.breaches[0].key)
    return _begun(fix, incident, state)


def _begun(fix: Fix, incident: Incident, state: State) -> State:
    """An unrecorded change that is overtaken before its verdict can no longer get one."""
    kept = (each for each in state.fixes if each.record or each.state != "watching" or not each.belongs_to(incident))
    return state._replace(fixes=(*kept, fix))


def _with(state: State, fix: Fix) -> State:
    return state._replace(fixes=tuple(fix if each.id == fix.id else each for each in state.fixes))


def judge(state: State, data: TickData, now: int, effects: list[Effect]) -> State:
    for fix in (each for each in state.fixes if each.state == "watching" and not data.watch.timeline.batch_hours):
        incident = home_of(fix, state)
        if incident is None or incident.accepted or not data.watch.runs(data.hour(now) - 1, data.hour(now)).any():
            continue
        trial = trial_of(fix, incident, state, data, now)
        if trial.regressions:
            state = _failed(trial, state, now, effects)
        elif trial.not_back and trial.mended and (split := _uncover(trial, state, data, now, effects)):
            state = split
        elif trial.has_failed:
            state = _failed(trial, state, now, effects)
        elif trial.is_proven:
            state = _validated(trial, state, now, effects)
    return state


def _failed(trial: FixTrial, state: State, now: int, effects: list[Effect]) -> State:
    fix, incident = trial.concluded("failed", now), trial.incident
    if fix.record and not (trial.regressions or any(each.improved for each in fix.standings)):
        state = state.replacing(incident, incident._replace(tried=(*incident.tried, fix.component)))
    return _with(state, fix)


def _uncover(trial: FixTrial, state: State, data: TickData, now: int, effects: list[Effect]) -> State | None:
    """What the fix has left becomes an incident of its own, and the fix is judged on the rest."""
    fix, incident = trial.fix, trial.incident
    left = left_to_another(data.debugger, fix, trial.mended[0], trial.not_back, data.hour(now))
    if not left:
        return None
    second = Incident.opening(data.incident_id(left[0].finding.metric, now), now, tuple(left))
    moved = {breach.finding.metric for breach in left}
    first = incident._replace(breaches=tuple(each for each in incident.breaches if each.finding.metric not in moved))
    fixes = (f._replace(anchor=first.breaches[0].key) if f.belongs_to(incident) else f for f in state.fixes)
    state = state.replacing(incident, first)._replace(fixes=tuple(fixes))
    effects.append(Effect("opened", now, second.id, suspect=second.suspects[0]))
    return state._replace(incidents=(*state.incidents, second))


def _validated(trial: FixTrial, state: State, now: int, effects: list[Effect]) -> State:
    """What was announced to move is now normal, and what another fault still harms goes to that one's incident."""
    fix, incident, breaches = trial.concluded("validated", now), trial.incident, []
    for breach in incident.breaches:
        metric = breach.finding.metric
        if breach.recovered:
            breaches.append(breach)
        elif other := next((each for each in state.open if each.id == trial.shared.get(metric)), None):
            borrowed = breach._replace(diagnosis=other.timed._replace(borrowed=True), opened=now)
            state = state.replacing(other, other._replace(breaches=(*other.breaches, borrowed)))
            breaches.append(breach._replace(recovered=fix.since))
        elif metric in fix.expected or any(each.metric == metric for each in fix.standings):
            state = state.rewatching(metric, now)
            breaches.append(breach._replace(recovered=fix.since))
        else:
            breaches.append(breach)
    levels = dict.fromkeys(fix.expected, Reference(now, fix.since + HOUR, now))
    after = incident._replace(breaches=tuple(breaches))
    if after.closed is None and all(breach.recovered for breach in breaches):
        after = after._replace(closed=max(fix.since, incident.detected))
        effects.append(Effect("resolved", now, incident.id))
    state = _with(state.replacing(incident, after)._replace(references={**state.references, **levels}), fix)
    for other in (each for each in state.open if each.id != incident.id and each.detected > fix.since):
        announced = [breach for breach in other.breaches if breach.finding.metric in fix.expected]
        state = accept(state, other, announced, f"announced with the fix {fix.id}", now, effects)
    return state


def note_others(state: State, decided: Sequence[Fix], others: Sequence[Incident]) -> State:
    """What became of the incidents that were open beside the fixed one."""
    for fix in decided:
        notes = []
        for was in (each for each in others if not each.excuse):
            now = next(each for each in state.incidents if any(b.key == was.breaches[0].key for b in each.breaches))
            who = f"{now.culprit.name} (confidence {now.confidence:.2f})"
            if now.closed is not None:
                notes.append(f"Incident {now.id} has recovered too.")
            elif any(breach.finding.metric in fix.worse for breach in now.breaches):
                notes.append(f"Incident {now.id} is this fix's regression.")
            elif now.detected > fix.at >= now.timed.earliest - 3 * HOUR:
                notes.append(f"Incident {now.id} is a second fault that this fix has uncovered, in {who}.")
            else:
                notes.append(f"Incident {now.id} is a separate fault and still open, in {who}.")
        state = _with(state, fix._replace(rechecked=tuple(notes)))
    return state
