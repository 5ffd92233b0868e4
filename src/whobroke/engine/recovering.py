"""Finds the breaches that are over, and closes the incidents that end with them."""

from whobroke.debug.incident import Breach, Incident
from whobroke.engine import fixing
from whobroke.engine.data import TickData
from whobroke.engine.state import Effect, State
from whobroke.model.clock import DAY, HOUR


def recover(state: State, data: TickData, now: int, effects: list[Effect], *, by_hours: bool) -> State:
    def ended(breach: Breach, since: int | None) -> Breach:
        nonlocal state
        if breach.recovered or not since:
            return breach
        if breach.reference.watch_from < breach.opened:
            state = state.rewatching(breach.finding.metric, now)
        return breach._replace(recovered=since)

    def checked(breach: Breach) -> Breach:
        return breach if breach.recovered else ended(breach, _back_since(breach, data, now, by_hours=by_hours))

    waiting = [checked(breach) for breach in state.waiting]
    effects += [Effect("passed", now, metric=breach.finding.metric) for breach in waiting if breach.recovered]
    state = state._replace(waiting=tuple(breach for breach in waiting if not breach.recovered))
    for incident in state.open:
        after = incident._replace(breaches=tuple(map(checked, incident.breaches)))
        if not fixing.under_way(state, incident):
            after = after._replace(breaches=tuple(ended(b, _ended_with(b, after, data, now)) for b in after.breaches))
        if all(breach.recovered for breach in after.breaches) and not fixing.holds_open(state, after, now):
            after = after._replace(closed=max(breach.recovered or 0 for breach in after.breaches))
            effects.append(Effect("resolved", now, incident.id))
        state = state.replacing(incident, after)
    return state


def _back_since(breach: Breach, data: TickData, now: int, *, by_hours: bool) -> int | None:
    """Hours show only all runs together, so they cannot speak for a customer or a version that has few of them."""
    back = data.sequential.recovery(finding := breach.finding, now)
    if back or not by_hours or (finding.step and finding.step.group and data.sequential.is_minority(finding)):
        return back
    return data.detector.recovery(finding, breach.diagnosis.onset, now, breach.reference)


def _ended_with(breach: Breach, incident: Incident, data: TickData, now: int) -> int | None:
    """When a short, sudden fault is over, its milder effects are too. One that is not will breach again."""
    main = incident.step
    if not (main and main.recovered and main.finding.step) or now - (began := main.finding.step.began) > DAY:
        return None
    together = began - 2 * HOUR <= breach.diagnosis.latest and breach.diagnosis.earliest < main.recovered
    return (
        main.recovered if together and not data.sequential.is_bad_since(breach.finding, main.recovered, now) else None
    )
