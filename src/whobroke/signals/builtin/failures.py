"""Measures work that failed, was refused, or came back empty."""

from typing import Any

from whobroke.model.run import Call
from whobroke.signals import payloads
from whobroke.signals.declaration import About, declare, signal
from whobroke.signals.views import RunView, TurnView

UNRECOVERED = "_unrecovered"
_FAILING: dict[str, Any] = {"worse": "higher", "family": "failure", "role": "presence", "assumed": (0.02, 0.1)}
_UNUSABLE: dict[str, Any] = {"worse": "higher", "marks_failure": True}

error = declare(
    "error", label="failures", verb="fails", stage=9, reaction=0.05, shared=True, marks_failure=True, **_FAILING
)
error.on("turn")(lambda turn: turn.error is not None)
error.on("run")(lambda whole: whole.run.status == "error")


@signal(
    "call_error",
    on=("tool_call", "model_call"),
    label="calls that fail at the first try",
    verb="fails at the first try",
    stage=1,
    **_FAILING,
)
def call_error(call: Call) -> bool | None:
    return None if call.retry else call.error is not None


@signal(UNRECOVERED, on="calls", family="failure")
def unrecovered(turn: TurnView) -> dict[About, float] | None:
    """A call failed, and no later one made up for it. A model can stand in for another, and a tool cannot."""
    if not any(call.error for call in turn.calls):
        return None
    last = {(call.kind, call.name if call.kind == "tool" else ""): call for call in turn.calls}
    failed = (call for call in turn.calls if call.error and last[call.kind, call.name * (call.kind == "tool")].error)
    return {About(call.kind, call.name, turn.agent): 1 for call in failed}


@signal(
    "no_result",
    on="tool_call",
    label="calls that return nothing",
    verb="returns nothing",
    worse="higher",
    family="failure",
    stage=2,
    role="result",
    fault="empty results",
)
def no_result(call: Call) -> bool | None:
    """Also a reply with other fields, whose `results`, `hits` or the like are empty."""
    if call.error is not None or call.result is None:
        return None
    return payloads.is_empty(call.result) or payloads.results_in(call.result) == 0


@signal(
    "cut_off",
    on="calls",
    label="answers cut off at the token limit",
    verb="is cut off at its token limit",
    stage=8,
    shared=True,
    fault="cut-off answers",
    **_UNUSABLE,
)
def cut_off(turn: TurnView) -> bool | None:
    finishes = [call.finish for call in turn.calls if call.kind == "model"]
    return "cut_off" in finishes if finishes else None


refusal = declare("refusal", label="refusals", verb="refuses", stage=8, reaction=1.0, **_UNUSABLE)


@refusal.on("turn")
def turn_refused(turn: TurnView) -> bool | None:
    """By its model's own word, or because it was the last to work on a run whose answer is a refusal."""
    finishes = [call.finish for call in turn.calls if call.kind == "model"]
    if "refused" in finishes or (
        _answer_refused(turn.whole) and turn.turn.end == max(t.end for t in turn.whole.run.turns)
    ):
        return True
    return False if finishes or turn.output is not None else None


@refusal.on("run")
def run_refused(whole: RunView) -> bool | None:
    unowned = [call.finish for call in whole.run.calls if call.kind == "model" and call.turn < 0]
    return "refused" in unowned or _answer_refused(whole) if unowned else _answer_refused(whole)


def _answer_refused(whole: RunView) -> bool | None:
    if "refused" not in whole.memo:
        known = whole.run.status == "ok" and whole.output is not None
        whole.memo["refused"] = payloads.is_refusal(whole.output) if known else None
    found: bool | None = whole.memo["refused"]
    return found


empty = declare("empty", label="empty answers", verb="gives an empty answer", stage=10, reaction=1.0, **_UNUSABLE)
empty.on("turn")(lambda turn: None if turn.output is None else payloads.is_empty(turn.output))
empty.on("run")(
    lambda whole: None if whole.output is None or whole.run.status != "ok" else payloads.is_empty(whole.output)
)


@signal(
    "degraded",
    on="run",
    label="fallbacks ({})",
    worse="higher",
    min_effect=0.03,
    stage=2,
    within="presence",
    counts_absence=True,
    assumed=(0.01, 0.05),
    fault="fallbacks",
)
def degraded(whole: RunView) -> dict[About, float]:
    """A fallback is a loss, of its tool or else of its agent."""
    run, found = whole.run, dict[About, float]()
    for each in run.guards:
        if each.action == "degraded":
            agent = each.agent if each.agent and each.agent in run.agents else ""
            if each.tool and any(
                (c.kind, c.name, run.agent_of(c) or "") == ("tool", each.tool, agent) for c in run.calls
            ):
                found[About("tool", each.tool, agent, each.reason)] = 1
            else:
                found[About("agent" if agent else "run", agent, agent, each.reason)] = 1
    return found


@signal(
    "guard",
    on="run",
    label="runs in which a guard met {}",
    family="choice",
    stage=8,
    role="guard",
    within="presence",
    counts_absence=True,
)
def guard(whole: RunView) -> dict[str, float]:
    """A refusal is a guard at work, and so only a clue."""
    return {each.reason: 1 for each in whole.run.guards if each.action not in ("degraded", "over_cap")}
