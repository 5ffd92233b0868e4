"""Drafts contracts from healthy runs. A draft holds names of fields, and never a value other than a flag's."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import ceil, floor
from typing import Any, Final

from whobroke.contracts.contract import FILLED, SENDERS, TERMS, VERSION
from whobroke.contracts.deliveries import Delivery, deliveries
from whobroke.contracts.shape import CommonShape
from whobroke.model.run import Run
from whobroke.model.text import short_id

MIN_PAYLOADS: Final = 30
_RARE_FIELD: Final = 0.05
_SURE_FLAG: Final = 100
Key = tuple[str, str, str]
"""Workflow, sender and consumer."""


@dataclass
class _Boundary:
    shape: CommonShape = field(default_factory=CommonShape)
    delegated: int = 0
    carriers: defaultdict[str, Counter[tuple[str, ...]]] = field(default_factory=lambda: defaultdict(Counter))


class Drafts:
    def __init__(self, inputs: int) -> None:
        self.boundaries: defaultdict[Key, _Boundary] = defaultdict(_Boundary)
        self._outputs: defaultdict[str, CommonShape] = defaultdict(CommonShape)
        self._wanted, self._inputs = inputs, defaultdict[str, list[tuple[str, str, Any, list[str]]]](list)

    def add(self, run: Run) -> None:
        consumers: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for delivery in deliveries(run):
            payload, consumer = delivery.handoff.payload, delivery.consumer.agent
            boundary = self.boundaries[run.workflow, delivery.sender.agent, consumer]
            boundary.shape.add([payload])
            boundary.delegated += delivery.handoff.kind == "delegate"
            consumers[delivery.sender.agent][consumer] = None
            for name in boundary.shape.fields.keys() & payload if type(payload) is dict else ():
                boundary.carriers[name][carriers := _carriers(delivery, name)] += 1
                for agent in carriers:
                    consumers[agent][consumer] = None
        for turn in run.turns:
            if turn.output is not None:
                self._outputs[turn.agent].add([turn.output])
            if turn.input is not None and (fed := consumers.pop(turn.agent, None)):
                heapq.heappush(kept := self._inputs[turn.agent], (short_id(run.id), run.id, turn.input, list(fed)))
                if len(kept) > self._wanted:
                    heapq.heappop(kept)

    def inputs(self, sender: str) -> list[tuple[str, Any, list[str]]]:
        """A sample that depends on the runs' ids alone."""
        return [each[1:] for each in sorted(self._inputs[sender], key=lambda each: each[:2])]

    def schema(self, key: Key) -> dict[str, Any]:
        (workflow, sender, consumer), boundary = key, self.boundaries[key]
        count = boundary.shape.present
        tolerance = ceil(max(1, 300 / count)) / 100
        terms: dict[str, Any] = {"version": VERSION, "sender": sender, "consumer": consumer}
        terms |= {"workflow": workflow} if sum(other[1:] == key[1:] for other in self.boundaries) > 1 else {}
        terms |= {"delegated": True} if 2 * boundary.delegated > count else {}
        body = _drafted(boundary.shape, self._outputs.get(sender), tolerance)
        for name, part in body.get("properties", {}).items():
            if (carriers := boundary.carriers[name].most_common(1)[0][0]) != (sender,):
                part[SENDERS] = list(carriers)
        return {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": f"What {consumer} needs from {sender}",
            TERMS: terms | {"tolerance": tolerance, "learnt_from": count},
            **body,
        }


def _carriers(delivery: Delivery, name: str) -> tuple[str, ...]:
    """Under shared state a field may be another agent's, or the request's, and never pass through the sender."""
    sender, output = delivery.sender.agent, delivery.sender.output
    passed = delivery.handoff.kind != "pass" or type(output) is not dict or name in output
    writer = (delivery.handoff.fields or {}).get(name)
    return tuple(dict.fromkeys([*filter(None, [writer]), *[sender] * passed]))


def _drafted(shape: CommonShape, outputs: CommonShape | None, tolerance: float) -> dict[str, Any]:
    """`outputs` is the same place in all that the sender gave. A flag that merely chose this route is no rule."""
    types = [name for name, count in shape.types.most_common() if count > shape.ever * tolerance / 5]
    part: dict[str, Any] = {"type": types[0] if len(types) == 1 else types}
    if types == ["boolean"] and shape.ever >= _SURE_FLAG and outputs and len(shape.flags | outputs.flags) == 1:
        part["const"] = next(iter(shape.flags))
    if (least := _least_filled(shape.filled)) >= 0.25 and "const" not in part:
        part[FILLED] = {"at_least": least, "seen": round(sum(shape.filled) / len(shape.filled), 3)}
    usual = {name: each for name, each in shape.fields.items() if each.ever >= max(3, _RARE_FIELD * shape.objects)}
    if required := [name for name, each in usual.items() if each.present >= shape.objects * (1 - tolerance / 5)]:
        part["required"] = required if shape.objects >= MIN_PAYLOADS else []
    if usual:
        inner = outputs.fields if outputs else {}
        part["properties"] = {name: _drafted(each, inner.get(name), tolerance) for name, each in usual.items()}
    if shape.items and shape.items.ever >= MIN_PAYLOADS:
        part["items"] = _drafted(shape.items, outputs and outputs.items, tolerance)
        part["items"].pop(FILLED, None)
    return part


def _least_filled(marks: bytearray) -> float:
    """Under the worst stretch, with room for sampling and for a shift in the traffic."""
    if len(marks) < MIN_PAYLOADS:
        return 0.0
    size = max(100, len(marks) // 10)
    stretches = [marks[start : start + size] for start in range(0, max(1, len(marks) - size + 1), size)]
    worst = min(sum(each) / len(each) for each in [marks, *stretches])
    doubt: float = 3 / len(marks) + 3 * (worst * (1 - worst) / len(marks)) ** 0.5
    return floor(100 * (worst - 0.02 - (1 - worst) / 2 - doubt)) / 100
