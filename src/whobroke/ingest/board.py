"""Takes an agent's input and output from the blackboard's spans."""

from whobroke.ingest.dialects.content import span_input
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.kinds import tool_name
from whobroke.ingest.turns import TurnNodes
from whobroke.model.limits import BOARD
from whobroke.model.run import Turn

_MOST_KEYS = 200


def _is_write(node: Node) -> bool:
    return node.kind == "tool" and tool_name(node) == BOARD


def read_board(turns: list[Turn], works: list[TurnNodes]) -> None:
    """What an agent's own span says comes first."""
    writes = sorted(
        ((n.span.start, n.turn, n) for w in works for n in w.tools if _is_write(n)), key=lambda each: each[0]
    )
    given = [(at, turn, each) for at, turn, node in writes if type(each := span_input(node)) is dict and "key" in each]
    outputs: dict[int, dict[str, object]] = {}
    for _, index, write in given:
        outputs.setdefault(index, {})[str(write["key"])] = write.get("value")
    state: dict[str, object] = {}
    given.reverse()
    for index, (turn, work) in enumerate(zip(turns, works, strict=True)):
        while given and given[-1][0] < turn.start:
            write = given.pop()[2]
            if len(state) < _MOST_KEYS or str(write["key"]) in state:
                state[str(write["key"])] = write.get("value")
        if turn.input is None or _is_write(work.first):
            turn.input = dict(state) or None
        if index in outputs and (turn.output is None or _is_write(work.last)):
            turn.output = outputs[index]
