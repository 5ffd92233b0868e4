"""Answers whose fault an agent's failures are, and whether a fix may go ahead."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Final, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from whobroke.debug.agent_fault import AgentFault, Scene, examine, incident_of
from whobroke.engine.workflow import Engine
from whobroke.improve import gate
from whobroke.improve.pricing import MonthlyCost, monthly_costs
from whobroke.model.change import FixKind, FixRecord
from whobroke.model.clock import DAY, decision_time, moment, parse_time, to_datetime
from whobroke.model.errors import InputError
from whobroke.model.text import listing, short_id
from whobroke.model.verdict import FixReport, IncidentReport
from whobroke.monitor.threshold_methods import refuse_unmatched
from whobroke.verdict.check import Judgement, all_metrics

_FURTHEST_AHEAD: Final = 7 * DAY


class FoundIncident(NamedTuple):
    report: IncidentReport
    engine: Engine


class Proposal(NamedTuple):
    incident: str
    component: str
    kind: FixKind
    at: int | None = None
    note: str = ""
    model: str | None = None
    expect: tuple[str, ...] = ()
    override: str = ""


class Ruling(Struct, kw_only=True):
    schema_version: int = 1
    started: bool
    fix: FixRecord
    refusals: list[gate.Refusal]
    monthly_cost: list[MonthlyCost]


def find_incident(judged: Judgement, name: str) -> FoundIncident:
    for report in (each for each in judged.report.incidents if each.id == name.strip().lower()):
        return FoundIncident(report, next(each for each in judged.engines if each.workflow == report.workflow))
    known = [f"{each.id} ({each.state})" for each in judged.report.incidents]
    remedy = (
        f"Here there are: {listing(known)}."
        if known
        else "There is none. Give the same files and options as to `check`."
    )
    raise InputError("INCIDENT", f"no incident has the id {name!r:.60}", remedy)


def named(name: str, known: Collection[str], option: str, noun: str) -> str:
    """As the traces spell it."""
    alike = [each for each in known if each.casefold() == name.strip().casefold()]
    if name in known or len(alike) == 1:
        return name if name in known else alike[0]
    close = get_close_matches(name, list(known), n=1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"There are {listing(sorted(known), 12) or 'none'}."
    raise InputError(option, f"no {noun} is named {name!r:.80} in these runs", remedy)


def scene_of(engine: Engine) -> Scene:
    return Scene(engine.table, engine.settings, engine.changes, engine.current.debugger if engine.current else None)


def explain_agent(judged: Judgement, name: str) -> AgentFault:
    """In the workflow where it has an incident, or else in the busiest that it works in."""
    agents = [
        {m.owner for m in each.table.columns if m.is_presence and m.owner_kind == "agent"} for each in judged.engines
    ]
    agent = named(name, set[str]().union(*agents), "--agent", "agent")
    incident = incident_of(agent, judged.report.incidents)
    engines = [each for each, own in zip(judged.engines, agents, strict=True) if agent in own]
    engine = next((each for each in engines if incident and each.workflow == incident.workflow), engines[0])
    return examine(scene_of(engine), agent, incident)


def rule(judged: Judgement, proposal: Proposal, clock: int) -> Ruling:
    """As `propose`, on what a person has typed."""
    refuse_unmatched(list(proposal.expect), all_metrics(judged.engines), "--expect")
    found, at = (
        find_incident(judged, proposal.incident),
        proposal.at or decision_time(judged.now, clock),
    )
    if at > max(clock, judged.now or 0) + _FURTHEST_AHEAD:
        cause = f"{moment(at)} is more than a week away"
        raise InputError("--at", cause, "Check the date, or start the fix when it takes effect.")
    ruling = propose(judged, found, proposal.component, proposal.kind, at, proposal.model)
    note, expect = proposal.note or proposal.model or "", (*ruling.fix.expect, *proposal.expect)
    ruling.fix = replace(ruling.fix, note=note, expect=expect)
    return overridden(ruling, proposal.override) if proposal.override else ruling


def propose(
    judged: Judgement, found: FoundIncident, component: str, kind: FixKind, at: int, model: str | None = None
) -> Ruling:
    """The ruling's fix has yet to be kept."""
    incident, engine = found
    kinds = {metric.owner: metric.owner_kind for metric in engine.table.columns if metric.owner}
    kinds.setdefault(engine.workflow, "workflow")
    component = named(component, kinds, "--component", "agent, tool or model")
    _refuse_untimely(incident, at)
    fix = FixRecord(
        short_id(incident.workflow, component, kind, at, sum(each.recorded for each in incident.fixes)),
        incident.id,
        incident.workflow,
        incident.causes[0].component,
        to_datetime(parse_time(incident.onset)),
        component,
        kind,
        to_datetime(at),
        expect=("cost", "latency") if kind == "model" else (),
    )
    scene, costs = scene_of(engine), []
    assert scene.debugger
    watched = [
        (other, each)
        for each in judged.report.incidents
        for other in each.fixes
        if other.recorded and (other.state == "watching" or parse_time(other.at) <= at < _watched_until(other))
        if not each.accepted_because
    ]
    refusals = [
        *gate.against_target(fix, incident, engine.settings.fixes.gate),
        *gate.against_timing(fix, incident, watched, scene.debugger.structure, kinds),
    ]
    if kind == "model" and kinds[component] == "agent":
        involved = incident if component in (*incident.victims, fix.culprit) else None
        refusals += gate.against_model(fix, incident, examine(scene, component, involved))
        costs = monthly_costs(
            engine.table, engine.overview.survey, _runs_a_month(engine), engine.settings.prices, component, model
        )
    accepted = [each for each in incident.hypotheses if each.state == "accepted" and each.component == component]
    if accepted and (waived := [each for each in refusals if each.code in ("low_confidence", "not_diagnosed")]):
        because = f"the hypothesis {accepted[-1].id} was accepted: {accepted[-1].reason}"
        fix = replace(fix, override=because, overridden=tuple(each.text for each in waived))
        refusals = [each for each in refusals if each not in waived]
    return Ruling(started=not refusals, fix=fix, refusals=refusals, monthly_cost=costs)


def _runs_a_month(engine: Engine) -> float:
    """At the pace of the last two weeks."""
    last = (engine.history.bounds(engine.low, engine.now) or (0, 0))[1]
    first = (engine.history.bounds(max(engine.low, last - 14 * DAY), last) or (last, last))[0]
    return 30 * engine.history.count(first - 1, last) / max((last - first) / DAY, 1)


def _watched_until(fix: FixReport) -> int:
    return min(parse_time(each) for each in (fix.decided_at, fix.rolled_back_at) if each)


def overridden(ruling: Ruling, reason: str) -> Ruling:
    said = tuple(each.text for each in ruling.refusals)
    said += ruling.fix.overridden if said else ()
    return replace(ruling, started=True, fix=replace(ruling.fix, override=reason, overridden=said)) if said else ruling


def _refuse_untimely(incident: IncidentReport, at: int) -> None:
    if at <= parse_time(incident.onset_interval[0]) and incident.onset_interval[0] != incident.onset_interval[1]:
        cause = f"{moment(at)} is before the fault began, at about {moment(parse_time(incident.onset))}"
        raise InputError("--at", cause, "Give the time at which the fix took effect.")
    if incident.closed_at and (incident.accepted_because or at > parse_time(incident.closed_at) + DAY):
        remedy = "If a fix of yours ended it, give the time at which that took effect."
        raise InputError(incident.id, f"was {incident.state} at {incident.closed_at}", remedy)


def fix_to_undo(judged: Judgement, name: str | None) -> FixReport:
    """Short of its own id, only a recorded fix that is being watched or has failed."""
    wanted = (name or "").strip().casefold()
    standing = [each for each in judged.report.fixes if each.state != "rolled_back"]
    pending = [each for each in standing if each.recorded and each.state != "validated"]
    found = [each for each in standing if each.id == wanted] or [
        each for each in pending if wanted in ("", each.incident, each.component.casefold())
    ]
    found = [each for each in found if each.state == "watching"] or found
    if len(found) == 1:
        return found[0]
    choices = listing([f"{each.id} ({each.component}, {each.state})" for each in found or standing])
    cause = (
        "several fixes could be meant" if found else f"no fix{f' named {name!r:.60}' if name else ''} is there to undo"
    )
    raise InputError("FIX", cause, f"Give one of: {choices}." if choices else "`whobroke fix status` lists the fixes.")
