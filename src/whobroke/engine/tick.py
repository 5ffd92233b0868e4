"""Makes one step for one workflow, as a pure function from state, data and time to the next state.

There is a tick at every whole hour, and at each minute that `next_minute` asks for.
"""

from typing import Final, NamedTuple

from whobroke.debug.blame import Diagnosis
from whobroke.debug.confidence import GATE
from whobroke.debug.incident import Breach, Incident
from whobroke.engine import fixing
from whobroke.engine.accepting import accept_decided, accept_excused, accept_expected, settle
from whobroke.engine.data import TickData
from whobroke.engine.harmless import screen
from whobroke.engine.recovering import recover
from whobroke.engine.second_faults import second_faults
from whobroke.engine.state import Effect, State
from whobroke.model.clock import HOUR, LATEST, MINUTE
from whobroke.monitor.detectors.interface import Detector, Reference, Shift
from whobroke.signals.metric import Metric


class Schedule(NamedTuple):
    """Ages, in the buckets of the detector that found the breach."""

    look_again: tuple[int, ...]
    """At these, a breach that waits is diagnosed again."""
    waits: tuple[int, int, int]
    """How long it waits if its cause is likely, if it is unclear and critical, and otherwise."""
    rerank: tuple[int, ...]
    """At these, an open incident is diagnosed again."""


_HOURS: Final = Schedule((2, 4, 6, 12, 18, 24), (2, 6, 24), (6, 24, 48, 96, 168, 336))
_MINUTES: Final = Schedule((1, 10, 30), (10, 10, 30), (5, 15, 45, 120))
_IN_DOUBT: Final = (0, 1, 2, 3, 4, 6, 8, 12, 18, 24, 36, 48)
"""The ages, in hours, at which a breach that may be only new wording is looked at again."""
_RERANKED_BREACHES: Final = 6
_EXPLAINED: Final = 0.25
"""A breach joins an open incident whose culprit has this share of its blame."""


def tick(state: State, data: TickData, now: int) -> tuple[State, list[Effect]]:
    effects: list[Effect] = []
    hour, batch = data.hour(now), bool(data.watch.timeline.batch_hours)
    hourly = batch or not now % HOUR
    if (state.waiting or state.open) and not batch:
        state = recover(state, data, now, effects, by_hours=hourly and hour % 3 == 0)
    if hourly and hour % 24 == 0:
        state = settle(accept_excused(state, now), now)
        if not (state.waiting or state.open) and (better := data.detector.improved(hour, state.references)):
            state = state._replace(references={**state.references, **better})
            effects += [Effect("improved", now, metric=metric) for metric in better]
    references = _references(state, now)
    detectors: list[Detector] = (
        [data.detector, data.judged, data.deploy_detector, data.sequential] if hourly else [data.sequential]
    )
    findings = {each.metric: each for detector in detectors for each in detector.scan(now, references)}.values()
    due = [breach for breach in state.waiting if _is_due(breach, data, now)]
    due = [_diagnosed(breach.finding, breach.reference, breach.opened, state, data, now) for breach in due]
    due += [_diagnosed(each, references.get(each.metric, Reference()), now, state, data, now) for each in findings]
    state, due = screen(state, due, data, now, effects)
    if due:
        state = _attribute(state, due, data, now, batch, effects)
    if hourly and hour % 6 == 0 and not batch:
        state = _open_second_faults(state, data, now, effects)
    for incident in state.open:
        age = now - incident.detected
        stale = (hourly and age // HOUR in _HOURS.rerank) or (incident.step and age / MINUTE in _MINUTES.rerank)
        if stale and any(each is incident for each in state.incidents) and not fixing.under_way(state, incident):
            state = _rerank(state, incident, data, now)
    if state.incidents and hourly:
        state = _follow_fixes(state, data, now, effects)
    if state.open:
        state = accept_decided(state, data.decisions.accepted, now, effects)
        state = accept_expected(state, data.changes, now, effects)
    for incident in state.open:
        if (incident.diagnosed or [None])[0] != incident.culprit and round(incident.confidence, 2) >= GATE:
            state = state.replacing(incident, incident._replace(diagnosed=(incident.culprit, now)))
    return state, effects


def next_minute(state: State, data: TickData, after: int) -> int:
    """The first minute after that at which a tick has something to do, or `LATEST`."""
    times = [data.sequential.next_alarm(after, _references(state, after))]
    for breach in (*state.waiting, *(each for incident in state.open for each in incident.breaches)):
        if not breach.recovered and (recovery := data.sequential.next_recovery(breach.finding)):
            times.append(recovery[0])
    for breach in (each for each in state.waiting if each.finding.step):
        times += [data.paused_at, *(breach.opened + age * MINUTE for age in _MINUTES.look_again)]
    times += [each.detected + age * MINUTE for each in state.open if each.step for age in _MINUTES.rerank]
    return min((time for time in times if time > after), default=LATEST)


def is_undecided(state: State, data: TickData, now: int) -> bool:
    """Whether an incident may open without another run, if the runs pause."""
    waiting = any(each.finding.step for each in state.waiting)
    return waiting or data.sequential.is_holding(now - MINUTE, _references(state, now))


def _is_due(breach: Breach, data: TickData, now: int) -> bool:
    if breach.in_doubt and not now % HOUR and (now - breach.opened) // HOUR in _IN_DOUBT:
        return True
    if breach.finding.step:
        return now >= data.paused_at or (now - breach.opened) / MINUTE in _MINUTES.look_again
    return not now % HOUR and (now - breach.opened) // HOUR in _HOURS.look_again


def rerank_all(state: State, data: TickData, now: int) -> State:
    """After a person has reported something that bears on the blame."""
    for incident in state.open:
        if any(each is incident for each in state.incidents) and not fixing.under_way(state, incident):
            state = _rerank(state, incident, data, now)
    return state


def _follow_fixes(state: State, data: TickData, now: int, effects: list[Effect]) -> State:
    """After a verdict, every open incident is looked at again."""
    state = fixing.judge(fixing.take_up(state, data, now), data, now, effects)
    if decided := [fix for fix in state.fixes if fix.decided == now]:
        others = [each for each in state.open if not any(fix.belongs_to(each) for fix in decided)]
        state = recover(state, data, now, effects, by_hours=True)
        for incident in state.open:
            if any(each is incident for each in state.incidents):
                state = _rerank(state, incident, data, now)
        state = fixing.note_others(state, decided, others)
    return state


def _references(state: State, now: int) -> dict[Metric, Reference]:
    """A metric in breach is judged against its new level, so that a second fault can still show in it."""
    references = dict(state.references)
    for breach in (breach for incident in state.open for breach in incident.breaches if breach.recovered is None):
        end = breach.opened + 24 * HOUR
        start = min(breach.diagnosis.latest, breach.opened)
        references[breach.finding.metric] = Reference(end, start, end, True) if now >= end else Reference(LATEST)
    return references | {breach.finding.metric: Reference(LATEST) for breach in state.waiting}


def _diagnosed(finding: Shift, reference: Reference, opened: int, state: State, data: TickData, now: int) -> Breach:
    known = {incident.culprit: incident.timed for incident in state.open if incident.detected < opened}
    diagnosis = data.diagnose(finding, reference, opened, now, known)
    return Breach(finding, reference, opened, diagnosis)


def _attribute(state: State, due: list[Breach], data: TickData, now: int, batch: bool, effects: list[Effect]) -> State:
    """Join each breach to the incident that explains it, open one for it, or let it wait for more runs."""
    fresh = {breach.finding.metric for breach in due}
    queue = [*due, *(breach for breach in state.waiting if breach.finding.metric not in fresh)]
    state = state._replace(waiting=())
    for breach in sorted(queue, key=lambda breach: -breach.diagnosis.suspects[0].share):
        if breach.in_doubt:
            state = state._replace(waiting=(*state.waiting, breach))
        elif home := _home(breach, state):
            state = state.replacing(home, _joined(home, breach))
            if home.closed is not None:
                state = state.rewatching(breach.finding.metric, now)
        elif relapsed := _never_recovered(breach, state, data, now):
            state = state.replacing(relapsed, _joined(relapsed._replace(closed=None), breach))
            effects.append(Effect("reopened", now, relapsed.id))
        elif batch or _ready(breach, data, now):
            incident = Incident.opening(data.incident_id(breach.finding.metric, now), now, (breach,))
            earlier = state.open
            state = state._replace(incidents=(*state.incidents, incident))
            for other in earlier:  # What is known now may show that an earlier verdict named a victim.
                if other.detected < now and any(each is other for each in state.incidents):
                    state = _rerank(state, other, data, now)
            if any(each.id == incident.id for each in state.incidents):
                effects.append(Effect("opened", now, incident.id, suspect=incident.suspects[0]))
        else:
            state = state._replace(waiting=(*state.waiting, breach))
    return state


def _open_second_faults(state: State, data: TickData, now: int, effects: list[Effect]) -> State:
    for first in state.open:
        for finding, reference in second_faults(first, state, data, now):
            # The runs have shown that it is not the known fault, so that is given no head start.
            breach = Breach(finding, reference, now, data.diagnose(finding, reference, now, now, {}))
            suspect = breach.diagnosis.suspects[0]
            if suspect.share >= 0.5 and all(suspect.component != each.culprit for each in state.open):
                second = Incident.opening(data.incident_id(finding.metric, now), now, (breach,))
                state = state._replace(incidents=(*state.incidents, second))
                effects.append(Effect("opened", now, second.id, suspect=suspect))
    return state


def _ready(breach: Breach, data: TickData, now: int) -> bool:
    """A confident wrong name is worse than a short wait, and a long wait is worse than "not sure"."""
    finding, share = breach.finding, breach.diagnosis.suspects[0].share
    pace, width = (_MINUTES, MINUTE) if finding.step else (_HOURS, HOUR)
    wait = pace.waits[0 if share >= 0.55 else 1 if finding.critical else 2]
    if finding.step and (finding.metric.is_presence or now >= data.paused_at):  # An outage cannot wait for a name.
        wait = 0 if now >= data.paused_at else 1
    return share >= 0.85 or (now - breach.opened) // width >= wait


def _home(breach: Breach, state: State) -> Incident | None:
    shares = {suspect.component: suspect.share for suspect in breach.diagnosis.suspects}

    def claim(incident: Incident) -> float:
        if incident.closed is not None:
            late_echo = breach.diagnosis.latest < incident.closed and incident.accepted is None
            return shares.get(incident.culprit, 0) * late_echo
        share = shares.get(incident.culprit, 0)
        if any(each.finding.metric == breach.finding.metric for each in incident.breaches):
            share *= 2  # More of the same, unless something else is clearly to blame.
        if _overlap(breach.diagnosis, incident.timed):
            share = max(share, sum(min(each.share, shares.get(each.component, 0)) for each in incident.suspects))
        return share

    home = max(state.incidents, key=claim, default=None)
    return home if home and claim(home) >= _EXPLAINED else None


def _never_recovered(breach: Breach, state: State, data: TickData, now: int) -> Incident | None:
    """A resolved incident with this culprit, if part of the shift has been there ever since, as in a drift."""
    culprit, hour = breach.diagnosis.suspects[0].component, data.watch.timeline.hour
    for incident in reversed(state.incidents):
        if incident.closed and not incident.accepted and incident.culprit == culprit and hour(incident.closed) >= 0:
            start, stop = hour(incident.closed), hour(breach.diagnosis.earliest)
            findings = (breach.finding, incident.breaches[0].finding)
            lingered = any(data.detector.share_of_shift(each, start, stop, data.hour(now)) > 0.2 for each in findings)
            return incident if lingered or stop - start < 12 else None
    return None


def _overlap(one: Diagnosis, other: Diagnosis) -> bool:
    return one.earliest - 6 * HOUR <= other.latest and other.earliest - 6 * HOUR <= one.latest


def _joined(incident: Incident, breach: Breach) -> Incident:
    breach = breach if incident.closed is None else breach._replace(recovered=incident.closed)
    return incident._replace(breaches=(*incident.breaches, breach))


def _rerank(state: State, incident: Incident, data: TickData, now: int) -> State:
    """Diagnose again with the runs that have come since. Incidents that come to one culprit become one."""
    others = state.replacing(incident, None)

    def again(breach: Breach) -> Breach:
        if breach.recovered or breach.diagnosis.borrowed or breach.finding.metric not in data.watch.norms:
            return breach
        fresh, earlier = (
            _diagnosed(breach.finding, breach.reference, breach.opened, others, data, now),
            breach.diagnosis,
        )
        if breach.finding.step and fresh.diagnosis.width > earlier.width:  # Wider buckets only blur the onset.
            return breach._replace(diagnosis=earlier._replace(suspects=fresh.diagnosis.suspects))
        return fresh

    breaches = (*map(again, incident.breaches[:_RERANKED_BREACHES]), *incident.breaches[_RERANKED_BREACHES:])
    ranked = incident._replace(breaches=breaches)
    twin = next((other for other in others.open if other.culprit == ranked.culprit), None)
    if twin is None and ranked.culprit != incident.culprit:
        twin = _never_recovered(breaches[0], others, data, now)
    if twin is None:
        return state.replacing(incident, ranked)
    older, newer = sorted((twin, ranked), key=lambda each: each.detected)
    return others.replacing(twin, older._replace(breaches=(*older.breaches, *newer.breaches), closed=None))
