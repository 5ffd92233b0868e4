"""Infers who handed what to whom. No convention records hand-offs."""

import re
from operator import attrgetter
from typing import Any, Final

from whobroke.ingest.agents import TARGET_ARGUMENTS, delegating_tool
from whobroke.ingest.dialects.content import reply, span_input, span_output
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.kinds import tool_name
from whobroke.ingest.turns import TurnNodes, ended_before
from whobroke.model.names import TRANSFER
from whobroke.model.names import due as due
from whobroke.model.run import Handoff, Turn

_MAX_FAN_IN: Final = 32


def link_turns(turns: list[Turn]) -> list[Handoff]:
    """A delegate gets work from its caller and returns it. Others get it from those who just finished."""
    handoffs: list[Handoff] = []
    running: list[int] = []
    finished: list[int] = []  # The latest turns to end, which ran side by side.
    for index, turn in enumerate(turns):
        if turn.parent >= 0:
            handoffs.append(Handoff(turn.parent, index, "delegate", turn.input))
            handoffs.append(Handoff(index, turn.parent, "return", turn.output))
            continue
        if (
            len(running) == 1
            and turns[running[0]].end <= turn.start
            and (not finished or turns[finished[-1]].end <= turns[running[0]].start)
            and len(finished) < 2
        ):
            finished, running = running, []  # The usual case: one after the other.
        elif done := [each for each in running[:_MAX_FAN_IN] if ended_before(turns[each], turn)]:
            running = [each for each in running if each not in done]
            latest = turns[done[-1]]
            finished = [each for each in finished if not ended_before(turns[each], latest)] + done
            del finished[:-_MAX_FAN_IN]
        for sender in finished:
            if turns[sender].agent != turn.agent:
                given = turn.input if turn.input is not None and len(finished) == 1 else turns[sender].output
                handoffs.append(Handoff(sender, index, "pass", turn.input if given is None else given))
        running.append(index)
    return handoffs


def read_transfers(handoffs: list[Handoff], turns: list[Turn], works: list[TurnNodes]) -> set[Node]:
    """Take payloads from the tool calls that hand work over. Returns those calls, which are no real tools."""
    transfers: set[Node] = set()
    for handoff in handoffs:
        sender, receiver = works[handoff.sender], turns[handoff.receiver]
        if handoff.kind == "delegate":
            if tool := delegating_tool(works[handoff.receiver].first):
                transfers.add(tool)
                handoff.payload = _message(span_input(tool)) or handoff.payload
                receiver.input = handoff.payload if receiver.input in (None, []) else receiver.input
        elif handoff.kind == "return":
            if handoff.payload is None and (tool := delegating_tool(sender.first)) and not turns[handoff.sender].error:
                handoff.payload = turns[handoff.sender].output = span_output(tool)
        elif handoff.kind == "pass" and sender.tools:
            for tool in sender.tools[-4:]:
                name = tool_name(tool)
                if TRANSFER.search(name) and not tool.error and _names(receiver.agent, name, span_input(tool)):
                    transfers.add(tool)
                    if (note := _note(sender, tool, receiver.agent)) is not None:
                        handoff.payload = turns[handoff.sender].output = receiver.input = note
    return transfers


def _names(agent: str, tool: str, arguments: Any) -> bool:
    targets = [arguments.get(key) for key in TARGET_ARGUMENTS] if isinstance(arguments, dict) else []
    return due(tool).endswith(due(agent)) or due(agent) in map(due, map(str, targets))


def target_of(tool: str, arguments: Any) -> str | None:
    """The agent to which a tool call asks to hand over, if it is such a call."""
    if not (found := TRANSFER.search(tool)):
        return None
    named = (arguments.get(key) for key in TARGET_ARGUMENTS) if isinstance(arguments, dict) else ()
    after = re.match(r"[\W_]?to[\W_](.+)", tool[found.end() :], re.IGNORECASE)
    return next((name for name in named if isinstance(name, str)), after[1] if after else None)


def _note(sender: TurnNodes, tool: Node, receiver: str) -> Any:
    """What the sender's model put in its request to hand over, or said beside it."""
    for call in reversed(sender.models[-3:]):
        answer = reply(call)
        for request in answer.requests if answer else ():
            if answer and TRANSFER.search(request.name) and _names(receiver, request.name, request.arguments):
                return _message(request.arguments) or answer.text or None
    arguments = span_input(tool)
    return _message(arguments) if isinstance(arguments, dict) else None


def _message(arguments: Any) -> Any:
    if not isinstance(arguments, dict):
        return arguments
    rest = {key: value for key, value in arguments.items() if key not in (*TARGET_ARGUMENTS, "ctx")}
    only = next(iter(rest.values())) if len(rest) == 1 else None
    return only if isinstance(only, str) else rest


def credit_fields(handoffs: list[Handoff], turns: list[Turn], declared: dict[str, str]) -> None:
    """Under shared state, a field's sender is the agent that last wrote it, not the one that ran last."""
    writers: dict[str, str] = {}
    ending = sorted(turns, key=attrgetter("end"), reverse=True)
    for handoff in handoffs:
        if handoff.kind != "pass" or type(handoff.payload) is not dict:
            continue
        while ending and ended_before(ending[-1], turns[handoff.receiver]):
            writers |= _written_by(ending.pop())
        # Where several agents feed one, each payload is its own sender's output, whatever the others wrote.
        sender = turns[handoff.sender]
        known = writers | (_written_by(sender) if handoff.payload is sender.output else {}) | declared
        handoff.fields = {key: known[key] for key in handoff.payload if key in known}


def _written_by(turn: Turn) -> dict[str, str]:
    """The fields of its output that it did not merely pass on, each with its name."""
    given, output = (each if type(each) is dict else {} for each in (turn.input, turn.output))
    return {key: turn.agent for key, value in output.items() if key not in given or given[key] != value}
