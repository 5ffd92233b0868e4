"""Lists the fields that are sent but never read, and those that are read but not sent."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from msgspec import Struct

from whobroke.contracts.contract import Contract
from whobroke.contracts.deliveries import deliveries
from whobroke.contracts.reads import ALL
from whobroke.contracts.shape import CommonShape
from whobroke.model.run import Run
from whobroke.model.verdict import Estimate
from whobroke.stats.intervals import wilson


class Sent(Struct):
    path: str
    sent: Estimate


class FieldUse(Struct):
    sender: str
    consumer: str
    payloads: int
    reads: Literal["declared", "recorded", "unknown"]
    sent: list[Sent]
    never_read: list[Sent] | None
    not_sent: list[Sent] | None
    """In at least half of the payloads."""


def usage(runs: Iterable[Run], contracts: Sequence[Contract]) -> list[FieldUse]:
    shapes: defaultdict[tuple[str, str], CommonShape] = defaultdict(CommonShape)
    recorded: defaultdict[str, set[str]] = defaultdict(set)
    for run in runs:
        for delivery in deliveries(run):
            shapes[delivery.sender.agent, delivery.consumer.agent].add([delivery.handoff.payload])
        for turn in (each for each in run.turns if each.reads and len(recorded[each.agent]) < 2000):
            recorded[turn.agent].update(turn.reads)
    found = []
    for (sender, consumer), shape in shapes.items():
        ours = [each for each in contracts if (each.terms.sender, each.terms.consumer) == (sender, consumer)]
        declared = _declared(ours)
        elsewhere = {p for (s, c), other in shapes.items() if c == consumer and s != sender for p, _ in other.walk()}
        reads = (declared or set()) | recorded[consumer]
        sent = {path: _sent(path, each.ever, shape.ever) for path, each in shape.walk()}
        own = {path: each.ever / max(len(each.filled), 1) for path, each in shape.walk()}
        unread = [path for path in sent if not _is_read(path, reads)]
        lacking = [
            path
            for path in sorted(reads - {""})
            if not path.endswith(ALL)
            and own.get(path, 0) <= 0.5
            and (path not in elsewhere or path in (declared or ()))
        ]
        known = declared is not None or bool(reads)
        found.append(
            FieldUse(
                sender,
                consumer,
                shape.ever,
                "recorded" if recorded[consumer] else "declared" if known else "unknown",
                list(sent.values()),
                [sent[path] for path in _outermost(unread)] if known else None,
                [sent.get(path) or _sent(path, 0, shape.ever) for path in _outermost(lacking)] if known else None,
            )
        )
    return found


def _declared(contracts: Sequence[Contract]) -> set[str] | None:
    """A draft lists what was sent, and so says nothing of reads. A field with none named below it is read whole."""
    stated = [
        c.terms.reads if c.terms.reads is not None else None if c.terms.learnt_from else c.paths for c in contracts
    ]
    if all(each is None for each in stated):
        return None
    paths = {path for each in stated for path in each or ()}
    above = {outer for path in paths for outer in _above(path)}
    return paths | {f"{path}{step}{ALL}" for path in paths - above for step in (".", "[].")} | above - {""}


def _above(path: str) -> list[str]:
    return [path[: found.start()] for found in re.finditer(r"(?:\[\])*\.", path)]


def _is_read(path: str, reads: Collection[str]) -> bool:
    wholes = [ALL, *(path[: found.end()] + ALL for found in re.finditer(r"\.", path))]
    return path in reads or any(each in reads for each in wholes)


def _outermost(paths: list[str]) -> list[str]:
    named = set(paths)
    return [path for path in paths if named.isdisjoint(_above(path))]


def _sent(path: str, count: int, n: int) -> Sent:
    return Sent(path, Estimate(count / n, n, wilson(count / n, n)))
