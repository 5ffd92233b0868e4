"""Lays out a run, or a chat transcript, as one numbered line of steps."""

from operator import attrgetter
from typing import Any, Final, Literal

from msgspec import Struct

from whobroke.model.run import Call, Handoff, Run

_by_time: Final = attrgetter("time")


class Step(Struct, gc=False, eq=False):
    kind: Literal["system", "request", "model", "tool", "message", "failure"]
    """A request is a person's words, and a message an agent's: a hand-off or an answer."""
    agent: str
    """Who speaks or calls; "" if that is not known."""
    turn: int
    time: int
    name: str = ""
    """The tool or model, or the agent to which a message goes."""
    content: Any = None
    """The speaker's own words, or the tool's result. None is unknown."""
    error: str | None = None
    call: Call | None = None
    """For a transcript's message, the first call that it asks for."""
    handoff: Handoff | None = None
    number: int = 0
    """In a transcript, the index of its message. A message and the calls that it asks for share one."""
    text: str | None = None
    words: frozenset[str] | None = None
    """These two are `content` as `measure.findings.language` has read it."""

    @property
    def arguments(self) -> Any:
        return self.call.arguments if self.call else None


class Path(Struct, gc=False):
    run: Run
    steps: list[Step]
    messages: list[Step]
    tools: list[Step]
    is_transcript: bool = False
    said: set[str] | None = None
    """The words of all its messages, once they have been read."""


def path_of(run: Run) -> Path:
    turns = run.turns
    steps = [] if run.input is None else [Step("request", "user", -1, run.start - 2, "", run.input)]
    for call in run.calls:
        agent = turns[call.turn].agent if call.turn >= 0 else ""
        steps.append(Step(call.kind, agent, call.turn, call.start, call.name, call.result, call.error, call))
    answered = set()
    for handoff in reversed(run.handoffs):  # Of delegates that end together, the innermost returns first.
        sender, receiver, kind = turns[handoff.sender], turns[handoff.receiver], handoff.kind
        if kind != "delegate":
            answered.add(handoff.sender)
        if kind == "return" and sender.error:
            continue
        own = sender.output if kind == "pass" and sender.output is not None else handoff.payload
        time = sender.end if kind == "return" else receiver.start - 1
        steps.append(Step("message", sender.agent, handoff.sender, time, receiver.agent, own, None, None, handoff))
    for index, turn in enumerate(turns):
        if turn.error:
            steps.append(Step("failure", turn.agent, index, turn.end - (index in answered), "", None, turn.error))
        elif index not in answered and turn.output is not None:
            steps.append(Step("message", turn.agent, index, turn.end, "", turn.output))
    if not turns and run.output is not None:
        steps.append(Step("message", "", -1, run.end, "", run.output))
    steps.sort(key=_by_time)
    messages, tools = [], []
    for number, step in enumerate(steps):
        step.number = number
        if step.kind == "message":
            messages.append(step)
        elif step.kind == "tool":
            tools.append(step)
    return Path(run, steps, messages, tools)
