"""Takes a new level as normal, because a person accepted it or announced it."""

from collections.abc import Sequence
from typing import Final

from whobroke.debug.incident import Breach, Incident
from whobroke.engine.state import Effect, State
from whobroke.model.change import Acceptance, Change
from whobroke.model.clock import DAY, HOUR, from_datetime, to_datetime
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.threshold_methods import covers
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import current_name, signal_in

_SETTLED: Final = 3 * DAY
"""A new level is learnt from this long a period, as it becomes available."""
_ROLLOUT: Final = DAY
_EXCUSED_FOR: Final = 14 * DAY


def acceptance(incident: Incident, workflow: str, now: int, reason: str) -> Acceptance:
    metrics = tuple(dict.fromkeys(breach.finding.metric.name for breach in incident.breaches))
    since = to_datetime(incident.began.onset).replace(microsecond=0)
    return Acceptance(incident.id, workflow, incident.culprit.name, since, to_datetime(now), metrics, reason)


def accept_decided(state: State, acceptances: Sequence[Acceptance], now: int, effects: list[Effect]) -> State:
    """A metric that breaches later from the same onset is covered too.

    The exception is a person who accepted only more time or cost: they have not agreed to wrong or failed work.
    """
    for accepted in acceptances:
        since, at = from_datetime(accepted.since), from_datetime(accepted.at)
        names = set(map(current_name, accepted.metrics))
        only_expense = all(kind and kind.family in EXPENSE for kind in map(signal_in, names))
        for incident in state.open if now >= at else ():
            if incident.is_called(accepted.incident, accepted.component, since):
                covered = [
                    breach
                    for breach in incident.breaches
                    if breach.finding.metric.name in names
                    or (
                        (breach.finding.metric.family in EXPENSE or not only_expense)
                        and breach.diagnosis.earliest <= max(at, since + DAY)
                    )
                ]
                state = accept(state, incident, covered, accepted.reason, now, effects)
    return state


def accept_expected(state: State, changes: Sequence[Change], now: int, effects: list[Effect]) -> State:
    """What an announced change was expected to move is accepted, if it began with that change."""
    for change in (change for change in changes if change.expect and change.time <= now):
        for incident in state.open:
            timed = incident.timed
            on_time = timed.earliest - _ROLLOUT <= change.time <= timed.latest + 2 * HOUR
            suspects = [each.component.name for each in incident.suspects if each.share >= 0.2]
            if on_time and (not change.component or change.component in suspects):
                covered = [
                    b for b in incident.breaches if any(covers(each, b.finding.metric) for each in change.expect)
                ]
                state = accept(state, incident, covered, f"announced: {change.summary}", now, effects)
    return state


def accept(
    state: State, incident: Incident, covered: list[Breach], reason: str, now: int, effects: list[Effect]
) -> State:
    if not covered:
        return state
    start = min(incident.timed.latest + HOUR, now - HOUR)
    levels = {b.finding.metric: Reference(now, max(start, now - 7 * DAY), now) for b in covered if not b.recovered}
    state = state._replace(references={**state.references, **levels})
    if rest := tuple(breach for breach in incident.breaches if breach not in covered and not breach.recovered):
        return state.replacing(incident, incident._replace(breaches=rest))
    effects.append(Effect("accepted", now, incident.id))
    earlier = (each for each in state.incidents if each.accepted == reason and each.culprit == incident.culprit)
    if twin := next(earlier, None):
        return state.replacing(incident, None).replacing(twin, twin._replace(breaches=(*twin.breaches, *covered)))
    return state.replacing(incident, incident._replace(closed=now, accepted=reason))


def settle(state: State, now: int) -> State:
    """Lengthen the periods of levels that were accepted on only a few hours of runs."""
    breaching = {b.finding.metric for b in (*state.waiting, *(b for each in state.open for b in each.breaches))}
    longer = {
        metric: Reference(now, reference.start, now)
        for metric, reference in state.references.items()
        if 0 < reference.end - reference.start < _SETTLED and metric not in breaching
    }
    return state._replace(references={**state.references, **longer}) if longer else state


def accept_excused(state: State, now: int) -> State:
    """When runs merely take more, because the requests or the team have changed, that becomes the normal level."""
    for incident in (each for each in state.open if each.excuse and now - each.detected >= _EXCUSED_FOR):
        state = accept(state, incident, list(incident.breaches), f"it follows from the {incident.excuse}", now, [])
    return state
