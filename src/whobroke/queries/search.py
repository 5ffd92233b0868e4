"""Finding a store's runs by what they have in them."""

import json
import operator
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, NamedTuple

from whobroke.measure.facets import score_terms, term
from whobroke.model.clock import LATEST
from whobroke.model.errors import InputError
from whobroke.model.run import Run, Score
from whobroke.model.telemetry import Span, Telemetry
from whobroke.store import runs, traces
from whobroke.store.database import Store

STATUSES: Final = ("ok", "error", "paused")
SECONDS: Final = 2.0
"""A search that has taken this long says how far it came, and can be taken up there."""
_AT_A_TIME: Final = 200
_COMPARE: Final[dict[str, Callable[[float, float], bool]]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_SCORE: Final = re.compile(r"(.*?)(<=|>=|<|>|==?)([^<>=]*)", re.DOTALL)
_SCORE_REMEDY: Final = "Write a name, or a comparison such as `correct = 0`, `quality < 0.5` or `tone = rude`."


class Condition(NamedTuple):
    terms: list[str]
    """The index finds the runs with any of these."""
    holds: Callable[[Run], bool]


class Found(NamedTuple):
    runs: list[Run]
    next: runs.Cursor | None
    looked_at: int
    gave_up: bool


@dataclass
class Search:
    workflow: str = ""
    status: str = ""
    since: int = 0
    until: int = LATEST
    agents: Sequence[str] = ()
    tool: str = ""
    model: str = ""
    labels: Sequence[str] = ()
    finding: str = ""
    score: str = ""
    text: str = ""

    @cached_property
    def conditions(self) -> list[Condition]:
        """Letter case is ignored."""
        if self.status.lower() not in ("", *STATUSES):
            raise InputError("status", f"{self.status!r:.40} is not a run's status", "Give ok, error or paused.")
        named: list[tuple[str, str, Callable[[Run], list[str]]]] = [
            ("workflow", self.workflow, lambda run: [run.workflow_key]),
            ("status", self.status, lambda run: [run.status]),
            *(("agent", name, lambda run: [turn.agent for turn in run.turns]) for name in self.agents),
            ("tool", self.tool, lambda run: [call.name for call in run.calls if call.kind == "tool"]),
            ("model", self.model, lambda run: [call.name for call in run.calls if call.kind == "model"]),
            ("finding", self.finding, lambda run: [kind for each in run.findings or () for kind in ("any", each.kind)]),
        ]
        found = [_has(kind, name, names_in) for kind, name, names_in in named if name]
        return [*found, *map(_label, self.labels), *([_score(self.score)] if self.score else [])]

    def page(self, store: Store, before: runs.Cursor | None, limit: int) -> Found:
        """The latest first."""
        place, found, looked_at = min(before or (LATEST, ""), (self.until, "")), list[Run](), 0
        terms, deadline = [each.terms for each in self.conditions], time.monotonic() + SECONDS
        size = _AT_A_TIME if self.text else limit + 1
        while batch := runs.page(store, place, self.since, size, terms=terms):
            fitting = [record.run for _, record in batch if all(each.holds(record.run) for each in self.conditions)]
            wanted = {run.id for run in (_saying(store, fitting, self.text) if self.text else fitting)}
            for at, record in batch:
                if record.run.id in wanted:
                    if len(found) == limit:
                        return Found(found, place, looked_at, gave_up=False)
                    found.append(record.run)
                place, looked_at = at, looked_at + 1
            if len(batch) < size:
                break
            if time.monotonic() > deadline:
                return Found(found, place, looked_at, gave_up=True)
        return Found(found, None, looked_at, gave_up=False)


def _has(kind: str, name: str, names_in: Callable[[Run], list[str]]) -> Condition:
    return Condition([term(kind, name)], lambda run: name.casefold() in map(str.casefold, names_in(run)))


def _label(typed: str) -> Condition:
    name, _, value = (part.strip() for part in typed.partition("="))
    if not (name and value):
        raise InputError("label", f"{typed!r:.60} is not a label with its value", "Write it as `region = eu`.")

    def holds(run: Run) -> bool:
        names = (each for each in (*run.labels, "version", "environment") if each.casefold() == name.casefold())
        return any((run.label(each) or "").casefold() == value.casefold() for each in names)

    return Condition([term("label", name, value)], holds)


def _score(typed: str) -> Condition:
    def scored(fits: Callable[[Score], bool]) -> Callable[[Run], bool]:
        return lambda run: any(each.name.casefold() == name.casefold() and fits(each) for each in run.scores)

    parts = _SCORE.fullmatch(typed)
    name, sign, value = map(str.strip, parts.groups()) if parts else (typed.strip(), "", "")
    if not sign:
        return Condition([term("score", name)], scored(lambda _: True))
    compare = _COMPARE[sign.replace("==", "=")]
    if name and re.fullmatch(r"-?(?:\d+(?:[.,]\d+)?|\.\d+)", value):
        number = float(value.replace(",", "."))
        terms = score_terms(name, compare, number)
        return Condition(terms, scored(lambda each: each.value is not None and compare(each.value, number)))
    if not (name and value and compare is operator.eq):
        raise InputError("score", f"{typed!r:.60} cannot be read", _SCORE_REMEDY)
    return Condition([term("verdict", name, value)], scored(lambda s: (s.label or "").casefold() == value.casefold()))


def _saying(store: Store, among: list[Run], text: str) -> Iterator[Run]:
    """Attributes often hold JSON, in which the text may stand escaped."""
    spellings = (text, text.lower(), text.upper(), text.title(), text.capitalize())
    needles = {text.casefold(), *(json.dumps(each)[1:-1].casefold() for each in spellings)}
    by_trace = {trace: run for run in among for trace in run.trace_ids}
    for groups in traces.groups(store, traces.named(store, by_trace)):
        for group in groups:
            said = "\0".join(each for item in group.items for each in _texts(item)).casefold()
            if any(needle in said for needle in needles):
                yield from (by_trace[trace.id] for trace in group.traces if trace.id in by_trace)


def _texts(item: Telemetry) -> Iterator[str]:
    values: list[Any] = [item.trace_id]
    if type(item) is Span:
        values += (item.name, item.error or "", *item.attributes.values())
    for event in item.events if isinstance(item, Span) else [item.event]:
        values += event.attributes.values()
    return map(str, values)
