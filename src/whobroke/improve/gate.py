"""Finds the reasons to refuse a fix before it is made."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from whobroke.debug.agent_fault import AgentFault
from whobroke.debug.structure import Structure
from whobroke.model.change import FixRecord
from whobroke.model.clock import HOUR, moment, parse_time
from whobroke.model.component import Component
from whobroke.model.verdict import FixReport, IncidentReport


class Refusal(Struct):
    code: Literal["low_confidence", "not_diagnosed", "path_busy", "not_own_fault", "own_change"]
    text: str


def against_target(fix: FixRecord, incident: IncidentReport, gate: float) -> Iterator[Refusal]:
    cause = incident.causes[0]
    if cause.confidence < gate:
        wanted = " ".join(incident.would_settle)
        text = f"The confidence in {cause.component} is {cause.confidence:.2f}, and a fix needs {gate:g}."
        yield Refusal("low_confidence", f"{text} This would help: {wanted}" if wanted else text)
    if fix.component != cause.component:
        why = next(
            (f" As for {fix.component}, {each.why}." for each in incident.cleared if each.component == fix.component),
            "",
        )
        yield Refusal("not_diagnosed", f"The diagnosis names {cause.component}, and not {fix.component}.{why}")


def against_timing(
    fix: FixRecord,
    incident: IncidentReport,
    watched: Sequence[tuple[FixReport, IncidentReport]],
    structure: Structure,
    kinds: dict[str, str],
) -> Iterator[Refusal]:
    """Two fixes are on one path if either's component can affect the other's, or one metric judges both."""

    def reach(name: str) -> set[str]:
        return structure.reach(Component(kinds.get(name, "agent"), name))

    def breached(report: IncidentReport) -> set[str]:
        return {each.metric for each in report.evidence if each.breached}

    for other, theirs in watched:
        ours, others = reach(fix.component), reach(other.component)
        linked = ours <= others or others <= ours or breached(incident) & breached(theirs)
        if other.component == fix.component or (other.workflow == fix.workflow and linked):
            yield Refusal(
                "path_busy",
                f"The fix {other.id} to {other.component} is on the same path and still being watched, so neither "
                f"could be judged. Wait for its verdict, or run `whobroke fix rollback {other.id}`.",
            )


def against_model(fix: FixRecord, incident: IncidentReport, fault: AgentFault) -> Iterator[Refusal]:
    """A stronger model hides a broken input or prompt a little, at a price that is paid for ever."""
    if fault.verdict != "own":
        text = f"A different model helps only if the fault is in {fix.component} itself, and that is not shown."
        if fault.sender:
            text = (
                f"A different model will not help. The trouble is in what {fault.sender} hands on, so fix that first."
            )
        yield Refusal("not_own_fault", f"{text} {fault.reason}")
    low, high = map(parse_time, incident.onset_interval)
    at_onset = {
        change.kind: change
        for change in incident.changes
        if change.component == fix.component and change.kind != "fix"
        if change.hours_from_onset is None or low - 3 * HOUR <= parse_time(change.time) <= high + HOUR
    }
    # A new version may be a new prompt that the traces do not show. If the model changed with it, that is likelier.
    suspects = ("prompt",) if "model" in at_onset else ("prompt", "version", "deploy")
    for change in [at_onset[kind] for kind in suspects if kind in at_onset][:1]:
        when = moment(parse_time(change.time))
        text = f"The fault began with a change to {fix.component} itself ({change.summary}, at {when})."
        yield Refusal("own_change", f"{text} Undo or mend that first.")
