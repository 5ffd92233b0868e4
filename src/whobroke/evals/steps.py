"""Keeps enough of each agent's work to find later where quality was lost, without the payloads."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final

from msgspec.structs import replace

from whobroke.evals.data import as_text, digest
from whobroke.evals.results import AgentTry, Loss, Work
from whobroke.model.run import Call, Run, Turn
from whobroke.model.settings import Price
from whobroke.signals import payloads
from whobroke.signals.cost import totals
from whobroke.text.values import Source, lost_values

MAX_STEPS: Final = 500
_MAX_LOSSES: Final = 40
_SHORT: Final = 60


def shape_of(payload: Any) -> list[str]:
    """Each filled field with its type, as `path=type`."""
    types = (each.partition("=") for each in (payloads.shape_of(payload).types if payload is not None else ()))
    return [f"{path}={payloads.type_in_words(name)}" for path, _, name in types]


def bill(work: Work, run: Run, prices: dict[str, Price], ways: int = 1) -> None:
    total = totals(run, prices)
    if total.llm_calls != 0:
        read, written = total.input_tokens, total.output_tokens
        work.calls = total.llm_calls and total.llm_calls // ways
        work.usd = total.cost_usd and total.cost_usd / ways
        work.tokens = None if read is None or written is None else (read + written) // ways


def steps_of(run: Run, prices: dict[str, Price]) -> Iterator[tuple[AgentTry, Any, Any]]:
    """Each with its input and output. Tries that are recorded as one turn share its cost equally."""
    calls: defaultdict[int, list[Call]] = defaultdict(list)
    for call in run.calls:
        calls[call.turn].append(call)
    senders = {handoff.receiver: handoff for handoff in run.handoffs if handoff.kind != "return"}
    siblings: dict[int, Turn] = {}
    for index, turn in enumerate(run.turns[:MAX_STEPS]):
        step = AgentTry(agent=turn.agent, shape=shape_of(turn.input))
        if turn.input is not None:
            step.given, step.size = digest(turn.input), len(as_text(turn.input))
        bill(step, replace(run, calls=calls[index]), prices, 1 + len(turn.earlier))
        if handoff := senders.get(index):
            sender = run.turns[handoff.sender]
            # A supervisor hands on what its last delegate gave it.
            source = sender if handoff.kind == "pass" else siblings.get(turn.parent)
            step.sender = sender.agent
            step.lost = _losses(sender, source.output if source else None, turn.input)[:_MAX_LOSSES]
        siblings[turn.parent] = turn
        for output in turn.earlier:
            yield replace(step, gave=_answer(turn.input, output)), turn.input, output
        yield replace(step, gave=_answer(turn.input, turn.output), error=turn.error), turn.input, turn.output


def _answer(given: Any, output: Any) -> str:
    """Voters agree on the answer and not on the words of their reasons. To hand the input on is no answer."""
    if output is None or output == given:
        return ""
    if type(output) is dict:
        output = {key: v for key, v in output.items() if type(v) is not float and len(str(v)) <= _SHORT} or output
    return digest(output)


def _losses(sender: Turn, gave: Any, arrived: Any) -> list[Loss]:
    if arrived is None:
        return []
    found = [Loss(sender.agent, "changed" if changed else "dropped", what) for what, changed in _lacks(gave, arrived)]
    named = {loss.what for loss in found}
    withheld = (what for what, changed in _lacks(sender.input, arrived) if not changed and what not in named)
    return [*found, *(Loss(sender.agent, "withheld", what) for what in withheld)]


def _lacks(had: Any, arrived: Any, path: str = "") -> Iterator[tuple[str, bool]]:
    """What is not in `arrived`, and whether something else stands in its place."""
    if had is None or had == arrived:
        return
    if type(had) is not dict:
        text, before = as_text(arrived), as_text(had)
        if lost_values(Source(before), Source(text))[0]:
            yield "a number, date or id", False
        elif len(text) < len(before) and before.startswith(text.rstrip(".… ")):
            yield "the end of the text", False
        return
    for name, value in list(had.items())[: payloads.MAX_FIELDS]:
        inner = f"{path}{payloads.field_name(name)}"
        if not payloads.filled(value):
            continue
        if type(arrived) is not dict:
            if as_text(value) not in as_text(arrived):
                yield f"`{inner}`", False
        elif type(value) is dict and type(arrived.get(name)) is dict and inner.count(".") < payloads.MAX_DEPTH - 1:
            yield from _lacks(value, arrived[name], f"{inner}.")
        elif arrived.get(name) != value:
            yield f"`{inner}`", payloads.filled(arrived.get(name))
