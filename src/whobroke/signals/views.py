"""Defines what a signal's function is given. Each view is made once for a run, and shared by all signals."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from whobroke.model.run import Call, Handoff, Run, Turn
from whobroke.model.settings import Settings


@dataclass(slots=True)
class RunView:
    """For `on="run"`, which is charged to the whole run, and `on="request"`, which is charged to the traffic."""

    run: Run
    settings: Settings
    input: Any
    output: Any
    turns: list["TurnView"] = field(default_factory=list)
    memo: dict[object, Any] = field(default_factory=dict)
    """For work that several signals share."""

    def release(self) -> None:
        """The views refer to each other. Without this, they and the run's text would wait for the garbage collector."""
        for turn in self.turns:
            turn.sent.clear()
        self.turns.clear()


@dataclass(slots=True)
class TurnView:
    """For `on="turn"` and `on="calls"`. The latter also gets the calls that no agent made, as a turn with no agent."""

    whole: RunView
    turn: Turn
    agent: str
    input: Any
    output: Any
    error: str | None
    seconds: float
    """Without the time that it waited for its delegates."""
    first: bool
    """It is this agent's first turn in the run."""
    calls: list[Call] = field(default_factory=list)
    sent: list["HandoffView"] = field(default_factory=list)
    memo: dict[object, Any] = field(default_factory=dict)


@dataclass(slots=True)
class HandoffView:
    """For `on="handoff"`: work that is passed on or delegated. It is charged to the sender."""

    handoff: Handoff
    sender: TurnView
    receiver: TurnView
    payload: Any
    memo: dict[object, Any] = field(default_factory=dict)


class FollowUp(NamedTuple):
    """For `on="follow_up"`: the texts that opened two consecutive turns of one conversation."""

    previous: tuple[str, ...]
    current: tuple[str, ...]


def view_of(run: Run, settings: Settings) -> RunView:
    """A turn with no agent comes last, if there are calls for it."""
    whole, seen = RunView(run, settings, run.input, run.output), set[str]()
    turns = whole.turns
    for turn, seconds in zip(run.turns, own_seconds(run), strict=True):
        agent = turn.agent
        turns.append(TurnView(whole, turn, agent, turn.input, turn.output, turn.error, seconds, agent not in seen))
        seen.add(agent)
    for call in run.calls:
        if call.turn < 0 and len(turns) == len(run.turns):
            turns.append(TurnView(whole, Turn("", run.start, run.end), "", None, None, None, 0.0, True))
        turns[call.turn].calls.append(call)
    for handoff in run.handoffs:
        if handoff.kind != "return":
            sender = turns[handoff.sender]
            sender.sent.append(HandoffView(handoff, sender, turns[handoff.receiver], handoff.payload))
    return whole


def own_seconds(run: Run) -> list[float]:
    """Each turn's time, less that spent waiting for its delegates."""
    busy = [(turn.end - turn.start) / 1e9 for turn in run.turns]
    waited_until: dict[int, int] = {}
    for turn in run.turns:
        if turn.parent >= 0 and turn.end > (since := max(turn.start, waited_until.get(turn.parent, 0))):
            busy[turn.parent] = max(0.0, busy[turn.parent] - (turn.end - since) / 1e9)
            waited_until[turn.parent] = turn.end
    return busy
