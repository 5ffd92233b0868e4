"""Turns a run's steps into cards that say who did what, with the messages, arguments and results."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, NamedTuple

from whobroke.model.path import Path, Step
from whobroke.model.run import Call, Message
from whobroke.model.settings import Price
from whobroke.model.text import plural, shorten
from whobroke.pricing import call_cost
from whobroke.report.run_steps import action
from whobroke.report.words import amount

Exchange = Callable[[Call], tuple[list[Message], Message | None]]
_ONE_LINE: Final = 100


class CardPart(NamedTuple):
    title: str
    fields: list[tuple[str, str]]
    """An object's fields, or else one with no name."""
    is_data: bool


class Card(NamedTuple):
    number: int
    kind: str
    at: str
    agent: str
    action: str
    facts: str
    error: str
    parts: list[CardPart]
    hidden: str
    """What it leaves out, if anything."""
    size: int


def card(path: Path, step: Step, prices: dict[str, Price], exchange: Exchange | None, room: int, whole: bool) -> Card:
    """With no `exchange` it has no content. `room` is in characters, and only a `whole` card has a model's prompt."""
    contents, hidden, parts, left, cut = list(_contents(step)) if exchange else [], [], [], room, 0
    if step.kind == "model" and step.call and exchange:
        prompt, answer = exchange(step.call)
        contents = [*(each for message in prompt * whole for each in _said(message.role, message))]
        contents += _said("reply", answer) if answer else []
        hidden += [f"a prompt of {plural(len(prompt), 'message')}"] * bool(prompt and not whole)
    for index, (title, content) in enumerate(contents):
        share, fields = left // min(4, len(contents) - index), []
        rows = _fields(content)
        for at, (name, text) in enumerate(rows):
            width = share // min(8, len(rows) - at) - 60
            kept = shorten(text, width) if width > 10 else ""
            fields += [(shorten(name, 60), kept)] * (width > 10)
            spent, cut = (len(kept) + 60) * (width > 10), cut + len(text) - len(kept) + (kept != text)
            share, left = share - spent, left - spent
        parts += [CardPart(shorten(title, 80), fields, not isinstance(content, str))] * bool(fields)
    hidden += [plural(cut, "more character")] * bool(cut)
    error = shorten(step.error or "", room)
    return Card(
        step.number,
        step.kind,
        f"{max(0, step.time - path.run.start) / 1e9:.1f} s",
        step.agent,
        shorten(action(step), 200),
        " · ".join(_facts(step.call, prices)) if step.call else "",
        error,
        parts,
        " and ".join(hidden),
        room - left + len(error),
    )


def _contents(step: Step) -> Iterator[tuple[str, Any]]:
    if step.kind == "tool":
        found = [("arguments", step.arguments), ("result", step.content)]
    else:
        found = [("", step.handoff.payload if step.handoff else step.content)] * (step.kind != "model")
    yield from ((title, content) for title, content in found if content is not None)


def _said(title: str, message: Message) -> list[tuple[str, Any]]:
    asked = [(f"asks for {each.name}", {} if each.arguments is None else each.arguments) for each in message.requests]
    return [(title, message.text)] * bool(message.text) + asked


def _fields(content: Any) -> Sequence[tuple[str, str]]:
    if isinstance(content, dict) and content:
        return [(str(name), _text(value)) for name, value in content.items()]
    return [("", _text(content))]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value or '""'
    try:
        line = json.dumps(value, ensure_ascii=False, default=str)
        return json.dumps(value, ensure_ascii=False, default=str, indent=2) if _ONE_LINE < len(line) < 10**5 else line
    except (RecursionError, ValueError):
        return "(nested too deeply to show)"


def _facts(call: Call, prices: dict[str, Price]) -> Iterator[str]:
    if call.end > call.start and not call.inferred:
        yield amount((call.end - call.start) / 1e9, "seconds")
    if call.usage:
        counts = ((call.usage.input, "in"), (call.usage.cache_read or None, "cached"), (call.usage.output, "out"))
        yield ", ".join(f"{count:,} {word}" for count, word in counts if count is not None)
    if call.kind == "model" and (cost := call_cost(call, prices)) is not None:
        yield amount(cost, "usd")
    if call.finish:
        yield call.finish.replace("_", " ")
