"""Decides whether an agent fails because of its input, or by its own fault."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from whobroke.debug import figures
from whobroke.debug.blame import Debugger
from whobroke.debug.boundary import CLEAR, Boundary, FailureRate, Field
from whobroke.debug.confidence import GATE
from whobroke.measure.table import Mask, Table
from whobroke.model.change import Change
from whobroke.model.clock import DAY, iso, parse_time
from whobroke.model.component import Component
from whobroke.model.settings import Settings
from whobroke.model.verdict import ChangeSeen, IncidentReport
from whobroke.monitor.timeline import REFERENCE


class AgentFault(Struct, kw_only=True):
    schema_version: int = 1
    agent: str
    workflow: str
    verdict: Literal["input", "own", "unknown"]
    sender: str | None
    confidence: float | None
    reason: str
    incident: str | None
    since: str | None
    symptom: str
    """What counts as failing."""
    failures: FailureRate
    on_whole_input: FailureRate | None
    fields: list[Field]
    difficulty: list[FailureRate]
    other_receivers: list[FailureRate]
    sender_changes: list[ChangeSeen]
    own_changes: list[ChangeSeen]


class Scene(NamedTuple):
    table: Table
    settings: Settings
    changes: Sequence[Change]
    debugger: Debugger | None
    """None while there is no baseline."""


def incident_of(agent: str, incidents: Sequence[IncidentReport]) -> IncidentReport | None:
    """An open one before a past one. Harm from upstream comes first, since it has to be mended first."""
    ours = [each for each in incidents if agent in (*each.victims, each.causes[0].component)]
    return max(ours, key=lambda i: (i.is_open, i.is_open and agent in i.victims, i.detected_at), default=None)


def examine(scene: Scene, agent: str, incident: IncidentReport | None) -> AgentFault:
    before, since = periods(scene, incident)
    boundary = Boundary(scene.table, scene.settings, agent, before, since)
    senders, blamed = boundary.senders(agent), _blamed_sender(scene, agent, incident)
    senders = list(dict.fromkeys([*filter(None, [blamed]), *senders]))
    fields, intact = boundary.fields(senders)
    onset = parse_time(incident.onset) if incident else None
    changes = [c for c in scene.changes if onset is None or abs(c.time - onset) < 7 * DAY]
    peers = dict.fromkeys(other for sender in senders for other in boundary.receivers(sender))
    found = AgentFault(
        agent=agent,
        workflow=scene.table.workflow,
        verdict="unknown",
        sender=None,
        confidence=None,
        reason="",
        incident=incident.id if incident else None,
        since=iso(int(scene.table.end[since].min())) if before.any() and since.any() else None,
        symptom=boundary.symptom.words + ("" if boundary.symptom.agent else " of the whole run"),
        failures=boundary.failures(agent),
        on_whole_input=None if intact[since].all() else boundary.on("with a whole payload", intact),
        fields=fields[:12],
        difficulty=boundary.difficulty(intact),
        other_receivers=[boundary.failures(other) for other in peers if other != agent and other not in senders][:8],
        sender_changes=[figures.change_seen(each, onset) for each in changes if each.component in senders][-8:],
        own_changes=[figures.change_seen(each, onset) for each in changes if each.component == agent][-8:],
    )
    if incident:
        _by_incident(found, incident, blamed)
    else:
        _without_incident(found)
    return found


def periods(scene: Scene, incident: IncidentReport | None) -> tuple[Mask, Mask]:
    end = scene.table.end
    if scene.debugger is None:
        return np.zeros(len(end), np.bool_), np.ones(len(end), np.bool_)
    watch = scene.debugger.watch
    if incident is None or watch.timeline.batch_hours:
        return watch.hour == REFERENCE, watch.hour >= 0
    since = (end >= parse_time(incident.onset)) & (watch.hour >= 0)
    if incident.closed_at and not incident.accepted_because:
        since &= end <= parse_time(incident.closed_at)
    return (watch.hour == REFERENCE) | ((watch.hour >= 0) & (end < parse_time(incident.onset_interval[0]))), since


def _blamed_sender(scene: Scene, agent: str, incident: IncidentReport | None) -> str | None:
    """The culprit, or the agent upstream through which a tool's or a model's fault comes."""
    if not (incident and scene.debugger):
        return None
    cause, structure = incident.causes[0], scene.debugger.structure
    if cause.kind == "agent":
        return cause.component if cause.component != agent else None
    culprit = Component(cause.kind, cause.component)
    users = [each for each in structure.agents if culprit in structure.used_by(each, cause.kind)]
    return None if agent in users else next((each for each in structure.upstream(agent) if each in users), None)


def _missing(found: AgentFault) -> Field | None:
    """The field whose absence accounts for most of the failures, or of their rise."""
    for field in (each for each in found.fields if each.path and each.matters > CLEAR):
        assert field.fails_with
        since, before = found.failures.since, found.failures.before
        usual = before.value if before and found.failures.rose > CLEAR else 0.0
        if since and (not usual or field.fell > CLEAR) and field.fails_with.value - usual < (since.value - usual) / 2:
            return field
    return None


def _by_incident(found: AgentFault, incident: IncidentReport, sender: str | None) -> None:
    cause, agent, missing = incident.causes[0], found.agent, _missing(found)
    blames = f"Incident {incident.id} blames the {cause.kind} {cause.component}"
    if cause.confidence < GATE:
        found.reason = f"{blames}, but only with a confidence of {cause.confidence:.2f}."
    elif sender:
        found.verdict, found.sender, found.confidence = "input", sender, cause.confidence
        how = f"fails when `{missing.path}` is missing" if missing else f"suffers from what comes by way of {sender}"
        whole = found.on_whole_input
        also = " It fails more on a whole payload too, so look again after the fix." * bool(
            whole and whole.rose > CLEAR
        )
        found.reason = f"{blames}: {agent} {how}.{also}"
    elif cause.kind in ("tool", "traffic"):
        found.reason = f"{blames}, which is neither a sender nor {agent} itself."
    elif missing and missing.fell > CLEAR and missing.sender != agent:
        found.reason = f"{blames}, yet the failures follow a missing `{missing.path}` from {missing.sender}."
    else:
        found.verdict, found.confidence = "own", cause.confidence
        hard = (
            f", most of all on {found.difficulty[0].name}" if found.difficulty and found.failures.rose > CLEAR else ""
        )
        found.reason = f"{blames}: nothing that {agent} is handed accounts for its getting worse{hard}."


def _without_incident(found: AgentFault) -> None:
    if missing := _missing(found):
        found.verdict, found.sender = "input", missing.sender
        found.reason = f"No incident concerns it, but most of its failures come when `{missing.path}` is missing."
    elif found.failures.before is None:
        found.reason = "There is no baseline yet, and its failures follow no missing field."
    elif found.failures.rose > CLEAR:
        found.reason = "It fails more often than in the baseline, but no incident names a cause."
    else:
        found.reason = "No incident concerns it, and it is not shown to fail more often than in the baseline."
