"""Chooses the steps of a run that fit into a prompt: those that matter first, and then an even spread."""

from collections.abc import Iterable, Iterator
from typing import Any, Final

from whobroke.assist.asking import Assistant, as_data, size
from whobroke.model.path import Path, Step
from whobroke.signals.findings import language

_NARROWEST, _WIDEST = 200, 4000
_OVERHEAD: Final = 70


def excerpt(assistant: Assistant, path: Path, marked: Iterable[int], room: int) -> list[dict[str, Any]]:
    """At most `room` bytes as JSON. A model call has no words of its own, so only one that failed is shown."""
    steps = [step for step in path.steps if step.kind != "model" or step.error or not path.messages]
    places = {step.number: index for index, step in reversed(list(enumerate(steps)))}
    wanted = [places[number] for number in marked if number in places]
    width = max(_NARROWEST, min(_WIDEST, room // max(len(steps), 1) - _OVERHEAD))
    chosen: dict[int, dict[str, Any]] = {}
    for index in _by_worth(len(steps), wanted):
        if index not in chosen:
            wide = index in wanted[:8] or steps[index].kind == "request"
            row = _row(assistant, steps[index], max(width, min(_WIDEST, room // 12)) if wide else width)
            if (room := room - size(as_data(row)) - 1) < 0:
                break
            chosen[index] = row
    return [chosen[index] for index in sorted(chosen)]


def _by_worth(count: int, wanted: list[int]) -> Iterator[int]:
    near = (index + offset for offset in (0, -1, 1) for index in wanted[:40])
    yield from (index for index in (0, count - 1, *wanted[:3], 1, *near) if 0 <= index < count)
    stride = 1 << count.bit_length()
    while stride := stride // 2:
        yield from range(0, count, stride)


def _row(assistant: Assistant, step: Step, width: int) -> dict[str, Any]:
    row: dict[str, Any] = {"step": step.number, "by": assistant.clean(step.agent, 60)}
    if step.name:
        row["to" if step.kind == "message" else step.kind] = assistant.clean(step.name, 60)
    parts = {
        "arguments": step.arguments if step.kind == "tool" else None,
        "error": step.error,
        "result" if step.kind == "tool" else "says": None if step.error else step.content,
    }
    given = {key: value for key, value in parts.items() if value is not None}
    for key, value in given.items():
        # As JSON, so that a secret is still known by its key.
        text = value if isinstance(value, str) else as_data(value)
        row[key] = assistant.clean(text[: 50 * language.MAX_TEXT], width // len(given))
    return row
