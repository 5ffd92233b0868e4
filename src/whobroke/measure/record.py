"""What is kept of a run once it is measured: enough to judge it again and again, without its payloads."""

import re
from collections import defaultdict
from typing import Final

from msgspec import Struct

from whobroke.measure.findings import findings_of
from whobroke.measure.payloads import text_of
from whobroke.measure.values import measure
from whobroke.model.metric import Key
from whobroke.model.run import Run
from whobroke.model.settings import Settings

_OF_THE_WHOLE: Final = ("loop", "stopped_at_cap", "growing_context", "over_estimate", "over_cap")
"""Findings in which an agent may only have taken part. Who caused them is left to Debug."""


class Record(Struct, array_like=True, gc=False):
    run: Run
    values: dict[Key, float | bool]
    asked: frozenset[str]
    """In a conversation, the first words of the input."""


class CallTally(Struct, array_like=True, gc=False):
    """One run's calls to one tool or model. The kind "run" is the run itself, as one call."""

    kind: str
    name: str
    calls: int
    errors: list[str]
    first_failed: bool


class Pulse(Struct, array_like=True, gc=False):
    """The little of a run that the rules read each minute."""

    id: str
    workflow: str
    end: int
    whole: bool
    """Its root span has come."""
    tallies: list[CallTally]
    readings: dict[str, float | None]
    """For each rule that applies to the run, its value, or None if the run does not show it."""


def record_of(run: Run, settings: Settings) -> Record:
    words = re.findall(r"\w+", text_of(run.input or "")[:1000].lower())[:60] if run.conversation else ()
    values = measure(run, settings)
    for finding in findings_of(run, settings):
        if finding.kind == "stopped_at_cap" and any(values.get(("cut_off", "agent", a, a, "")) for a in finding.agents):
            continue  # That has a metric already, and would count twice as evidence.
        values["finding", "run", "", "", finding.kind] = 1
        for agent in () if finding.kind in _OF_THE_WHOLE else finding.agents[:1]:
            values["finding", "agent", agent, agent, finding.kind] = 1
    return Record(run, values, frozenset(words))


def drop_payloads(run: Run) -> None:
    """An output that was recorded stays known as such."""
    run.input, run.output = None, None if run.output is None else ""
    for turn in run.turns:
        turn.input, turn.output, turn.earlier = None, None if turn.output is None else "", ()
    for call in run.calls:
        call.arguments = call.result = None
    for handoff in run.handoffs:
        handoff.payload = None


def tallies_of(run: Run) -> list[CallTally]:
    outcomes: defaultdict[tuple[str, str], list[str | None]] = defaultdict(list)
    for call in run.calls:
        if not call.inferred:
            outcomes[call.kind, call.name].append(call.error)
    outcomes["run", ""] = [(run.error or "an error") if run.status == "error" else None]
    return [
        CallTally(kind, name, len(errors), [error[:200] for error in errors if error], bool(errors[0]))
        for (kind, name), errors in outcomes.items()
    ]
