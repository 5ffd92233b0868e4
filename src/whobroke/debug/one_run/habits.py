"""Learns what a workflow's healthy runs do, and finds where one run first does otherwise."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import exp, log1p
from typing import Final

from msgspec import Struct

from whobroke.model.path import Path, Step
from whobroke.model.verdict import Estimate
from whobroke.signals import payloads
from whobroke.signals.findings.claims import error_of
from whobroke.signals.payloads import Shape
from whobroke.stats.intervals import wilson

MIN_HEALTHY: Final = 5
_RARE: Final = 0.03
_MOST_TOOLS: Final = 50
_FAR: Final = 1.1
"""A logarithm: three times as large or small as any healthy one."""
Place = tuple[str, str, str]
"""Kind, agent and name."""


class Departure(Struct):
    step: int
    component: str
    """The agent, or the tool if it is the result that is odd."""
    text: str
    healthy: Estimate
    """The share of healthy runs that do as this one did, among those that came to the same point."""
    recent: bool = False
    """Only the older of them were compared with, since it has become common."""


def place(step: Step) -> Place:
    return step.kind, step.agent, "" if step.kind == "model" else step.name


def _shape(step: Step) -> Shape | None:
    content = step.handoff.payload if step.handoff else step.content
    return None if content is None or error_of(step) else payloads.shape_of(content)


def _sizes(shape: Shape | None) -> list[tuple[str, float]]:
    return [(path, log1p(size)) for path, size in shape.sizes.items()] if shape else []


def _firsts(path: Path) -> Iterator[tuple[Step, Place, set[str]]]:
    """Each thing that an agent does, the first time that it does, with the tools that it had called by then."""
    seen, called = set[Place](), defaultdict[str, set[str]](set)
    for step in (each for each in path.steps if each.kind in ("tool", "message", "failure")):
        if (at := place(step)) not in seen:
            seen.add(at)
            yield step, at, called[step.agent]
        if step.kind == "tool" and len(called[step.agent]) < _MOST_TOOLS:
            called[step.agent].add(step.name)


class Habits:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._agents: Counter[str] = Counter()
        self._places: Counter[Place] = Counter()
        self._failed: Counter[Place] = Counter()
        self._shown: Counter[Place] = Counter()
        self._filled: defaultdict[Place, Counter[str]] = defaultdict(Counter)
        self._before: defaultdict[Place, Counter[str]] = defaultdict(Counter)
        self._sizes: dict[tuple[Place, str], tuple[float, float, int]] = {}
        for path in paths:
            self._add(path)

    def _add(self, path: Path) -> None:
        self._agents.update({turn.agent for turn in path.run.turns} | {""})
        for step, at, called in _firsts(path):
            self._places[at] += 1
            self._failed[at] += bool(error_of(step))
            self._before[at].update(called)
            self._shown[at] += bool(shape := _shape(step))
            self._filled[at].update(filled_fields(step, shape))
            for field, size in _sizes(shape):
                low, high, n = self._sizes.get((at, field), (size, size, 0))
                self._sizes[at, field] = min(low, size), max(high, size), n + 1

    def first_departure(self, path: Path) -> Departure | None:
        for step, at, called in _firsts(path):
            author = step.name if step.kind == "tool" else step.agent
            for who, odd in ((step.agent, self._odd_acts(step, at, called)), (author, self._odd_content(step, at))):
                for text, count, n in odd:
                    if n >= MIN_HEALTHY and count <= _RARE * n:
                        return Departure(step.number, who, text, Estimate(count / n, n, wilson(count / n, n)))
        return None

    def _odd_acts(self, step: Step, at: Place, called: set[str]) -> Iterator[tuple[str, int, int]]:
        """What the step does, how many healthy runs do so too, and how many could have."""
        who, usual = step.agent or "The run", self._places[at]
        does = {"tool": f"calls {step.name}", "failure": "fails"}.get(step.kind)
        does = does or (f"hands to {step.name}" if step.name else "gives the last answer")
        yield f"{who} {does}", usual, self._agents[step.agent]
        for tool, count in sorted(self._before[at].items()):
            if tool not in called:
                yield f"{who} {does} without having called {tool}", usual - count, usual

    def _odd_content(self, step: Step, at: Place) -> Iterator[tuple[str, int, int]]:
        who = step.agent or "the run"
        if step.kind == "tool" and error_of(step):
            yield f"{step.name} fails for {who}", self._failed[at], self._places[at]
        if shape := _shape(step):
            what = f"the result of {step.name}" if step.kind == "tool" else f"what {who} hands on"
            has, shown = filled_fields(step, shape), self._shown[at]
            for name, count in sorted(self._filled[at].items(), key=lambda pair: (len(pair[0]), pair[0])):
                if name not in has:
                    lack = f"`{name}` is missing or empty in {what}" if name else f"{what} is empty"
                    yield lack, shown - count, shown
            for field, size in _sizes(shape):
                low, high, n = self._sizes.get((at, field), (size, size, 0))
                if not low - _FAR < size < high + _FAR:
                    part = f"`{field}` in {what}" if field else what
                    sizes = (f"{exp(each) - 1:,.0f}" for each in (size, low, high))
                    yield "{} has a length of {}, against {} to {}".format(part, *sizes), 0, n


def filled_fields(step: Step, shape: Shape | None = None) -> set[str]:
    """Their paths, and "" if the whole is filled."""
    shape = _shape(step) if shape is None else shape
    whole = shape and not payloads.is_empty(step.handoff.payload if step.handoff else step.content)
    return set(shape.filled if shape else ()) | ({""} if whole else set())


def departure(path: Path, healthy: Sequence[Path]) -> Departure | None:
    """`healthy` is in order of time. A fault that has lasted also shows in runs that pass for healthy."""
    if found := Habits(healthy).first_departure(path):
        return found
    older = [each for each in healthy[: len(healthy) // 2] if each.run.start < path.run.start]
    if len(older) >= 6 * MIN_HEALTHY and (found := Habits(older).first_departure(path)):
        found.recent = True
    return found
