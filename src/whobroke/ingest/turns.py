"""Builds the agents' turns from the nodes that open them, and the order in which they worked."""

from operator import attrgetter
from typing import Final

from msgspec import Struct

from whobroke.ingest.agents import delegating_tool
from whobroke.ingest.calls import is_embedding
from whobroke.ingest.dialects.content import has_content, is_dump, span_input, span_output
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.setup import read_setup
from whobroke.ingest.jsontext import parsed
from whobroke.ingest.tree import SKEW
from whobroke.model.run import Call, Turn

by_start: Final = attrgetter("span.start")
_MOST_TRIES: Final = 50
_MOST_READS: Final = 200


class TurnNodes(Struct, gc=False):
    """The nodes behind one turn."""

    first: Node
    last: Node
    models: list[Node] = []
    tools: list[Node] = []
    earlier: tuple[Node, ...] = ()


def build_turns(nodes: list[Node], call_nodes: list[Node]) -> tuple[list[Turn], list[TurnNodes]]:
    """Turns in order of start. Sets each node's `turn`.

    Some frameworks open an agent's span for every model call; such a series is one turn.
    """
    turns: list[Turn] = []
    works: list[TurnNodes] = []
    latest: dict[Node | None, int] = {}  # The last turn at the top, and the last within each delegating tool call.
    for node in sorted([node for node in nodes if node.agent], key=by_start):
        span, agent = node.span, node.agent or ""
        above = node.parent.owner if node.parent else None
        parent = above.turn if above else -1
        place = delegating_tool(node) if above else None
        index = latest.get(place, -1) if place or not above else -1
        before = turns[index] if index >= 0 else None
        if before and before.agent == agent and before.end <= span.start and not before.error:
            work, given = works[index], node.fields.get("input")
            if given is not None and len(work.earlier) < _MOST_TRIES and given == work.last.fields.get("input"):
                work.earlier += (work.last,)
            before.end, before.error, work.last = span.end, node.error, node
        else:
            turns.append(Turn(agent, span.start, span.end, parent, node.error))
            works.append(TurnNodes(node, node))
            index = len(turns) - 1
            if place or not above:
                latest[place] = index
        if place and place.span.start <= turns[index].start < place.span.end < turns[index].end:
            turns[index].end = place.span.end  # Its span was closed late.
        node.turn = index
    for node in nodes:
        if node.owner:
            node.turn = node.owner.turn
            if "reads" in node.fields and isinstance(reads := parsed(node.fields["reads"]), list | tuple):
                turns[node.turn].reads += tuple(str(path)[:200] for path in reads[:_MOST_READS])
    for node in call_nodes:
        if node.turn >= 0:
            work, turn = works[node.turn], turns[node.turn]
            (work.models if node.kind == "model" else work.tools).append(node)
            if node.span.end > turn.end:
                turn.end = node.span.end
    return turns, works


def describe_turns(turns: list[Turn], works: list[TurnNodes]) -> None:
    for turn, work in zip(turns, works, strict=True):
        _describe(turn, work)
    if turns and turns[0].input == "" and works[0].models:  # Nobody handed it anything, so its prompt has the request.
        turns[0].input = span_input(works[0].models[0]) or ""


def _describe(turn: Turn, work: TurnNodes) -> None:
    """The agent's own span says what it was given and gave. Failing that, its model calls do."""
    models = work.models
    if len(models) > 1 and (is_embedding(models[0]) or is_embedding(models[-1])):
        models = [node for node in models if not is_embedding(node)]
    first_call = models[0] if models else None
    if not work.first.span.name.endswith(".run_agent_step"):  # Its input and output are truncated reprs.
        turn.input, turn.output = span_input(work.first), span_output(work.last)
        if work.earlier:
            turn.earlier = tuple(map(span_output, work.earlier))
    if first_call and (has_content(first_call) or has_content(models[-1])):
        if (turn.input is None or is_dump(turn.input)) and (given := span_input(first_call)) is not None:
            turn.input = given
        if not turn.error and (turn.output is None or is_dump(turn.output)):
            turn.output = turn.output if (gave := span_output(models[-1])) is None else gave
    turn.setup = read_setup(work.first, first_call)


def order_of_work(turns: list[Turn], calls: list[Call]) -> list[str]:
    """Each turn at its first call, and again when it goes on after delegating. Parallel turns count once."""
    if all(turn.parent < 0 for turn in turns):
        order = list(range(len(turns)))
    else:
        busy = {call.turn for call in calls if not call.inferred}
        moments = [(call.start, call.turn) for call in calls if call.turn >= 0 and not call.inferred]
        moments += [(turn.start, index) for index, turn in enumerate(turns) if index not in busy]
        order, listed = [], set()
        for _, index in sorted(moments):
            if index not in listed:
                order.append(index)
                listed.add(index)
                while (index := turns[index].parent) in listed:
                    listed.remove(index)
    names = [turns[index].agent for index in order]
    return [name for name, before in zip(names, [None, *names], strict=False) if name != before]


def ended_before(earlier: Turn, later: Turn) -> bool:
    """Allows for clock error, but never so much that two short parallel turns seem to follow each other."""
    return earlier.end <= later.start or earlier.end - min(SKEW, (earlier.end - earlier.start) // 4) <= later.start
