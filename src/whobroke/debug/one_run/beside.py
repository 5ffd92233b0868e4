"""Aligns the steps of two runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Final

from msgspec import Struct

from whobroke.debug.one_run.habits import filled_fields, place
from whobroke.model.path import Path, Step
from whobroke.model.text import listing
from whobroke.signals.findings.claims import error_of

_WINDOW: Final = 200
"""Steps that are aligned at a time, which keeps the whole linear."""


class Pair(Struct):
    step: int | None
    other_step: int | None
    difference: str | None
    """In what was done or in its shape. Other words alone are none."""


def align(path: Path, other: Path) -> list[Pair]:
    return [
        Pair(one.number if one else None, two.number if two else None, difference(one, two))
        for one, two in paired(path.steps, other.steps)
    ]


def paired(ours: Sequence[Step], theirs: Sequence[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    """In our order. Agents that work at once take turns by chance, so each one's steps are aligned by themselves."""
    lanes: defaultdict[tuple[str, ...], tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
    for side, steps in enumerate((ours, theirs)):
        for step in steps:
            lanes[place(step) if step.kind == "message" else (step.agent,)][side].append(step)
    partner = {id(one): two for lane in lanes.values() for one, two in _aligned(*lane) if one and two}
    taken = set(map(id, partner.values()))
    following: defaultdict[int, list[Step]] = defaultdict(list)
    last = 0
    for step in theirs:
        if id(step) in taken:
            last = id(step)
        else:
            following[last].append(step)
    alone, others = list[Step](), following[0]
    for step in ours:
        if other := partner.get(id(step)):
            yield from zip_longest(alone, others)
            yield step, other
            alone, others = [], following[id(other)]
        else:
            alone.append(step)
    yield from zip_longest(alone, others)


def _aligned(ours: Sequence[Step], theirs: Sequence[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    at, other_at = 0, 0
    while at < len(ours) or other_at < len(theirs):
        one, two = ours[at : at + _WINDOW], theirs[other_at : other_at + _WINDOW]
        parts = SequenceMatcher(None, list(map(place, one)), list(map(place, two)), autojunk=False).get_opcodes()
        more = at + len(one) < len(ours) or other_at + len(two) < len(theirs)
        if more and len(parts) > 1 and parts[-1][0] != "equal" and parts[-1][1] + parts[-1][3] > _WINDOW:
            parts.pop()  # What is left over at a window's end may match in the next.
        for tag, start, end, other_start, other_end in parts:
            if tag == "equal":
                yield from zip(one[start:end], two[other_start:other_end], strict=True)
            else:
                yield from zip_longest(one[start:end], two[other_start:other_end])
        at, other_at = at + parts[-1][2], other_at + parts[-1][4]


def difference(one: Step | None, two: Step | None) -> str | None:
    if not (one and two):
        return "only in this run" if one else "only in the other"
    if place(one) != place(two):
        return "another step"
    if one.kind != "message" and bool(error_of(one)) != bool(error_of(two)):
        return "fails only in this run" if error_of(one) else "fails only in the other"
    if one.kind == "model":
        return None if one.name == two.name else "another model"
    if one.content is None or two.content is None:
        return None
    ours, theirs = filled_fields(one), filled_fields(two)
    for lacking, where in ((theirs - ours, "this run"), (ours - theirs, "the other")):
        if lacking:
            names = ["all"] if "" in lacking else [f"`{name}`" for name in sorted(lacking)]
            return f"{listing(names, 3)} empty in {where}"
    return None
