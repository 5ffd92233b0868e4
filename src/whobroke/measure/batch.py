"""Puts consecutive measured runs into columns. A batch needs nothing but its own runs, so any process can make one.

Whatever depends on earlier runs is only noted here. `TableBuilder` settles it when it joins the batches in order.
"""

import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, pairwise
from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

from whobroke.measure.attributes import attributes_of, customer_rank
from whobroke.measure.changes import Observed, observed
from whobroke.measure.record import Record, is_judged
from whobroke.measure.survey import Survey
from whobroke.model.component import Component
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.text import digest_of
from whobroke.signals.declaration import LATER, declared
from whobroke.signals.metric import Key

RUNS: Final = 1000
"""To a batch."""
FACTS: Final = range(7)
START, END, CONVERSATION, TURN, PATH, SETUP, REFERENCE = FACTS
Itinerary: TypeAlias = tuple[tuple[str, str], ...]
"""A run's first turns as they began ("+"), ended ("-"), or began under another agent (that agent's name)."""


class Failure(NamedTuple):
    row: int
    component: Component | None
    message: str


@dataclass
class Sheet:
    """One workflow's part of a batch."""

    workflow: str
    survey: Survey
    ids: list[str] = field(default_factory=list)
    facts: "array[int]" = field(default_factory=lambda: array("q"))
    """The `FACTS` of each run in turn. A `TURN` of 0 has yet to be counted."""
    columns: list[tuple[Key, bytes, bytes]] = field(default_factory=list)
    """Each key with its int32 rows and float64 values. Equal bytes are one object, and stay so when pickled."""
    known: dict[Key, "array[int]"] = field(default_factory=dict)
    labels: dict[str, tuple[dict[str, int], "array[int]"]] = field(default_factory=dict)
    """A code for each value, and pairs of a row and a code."""
    attributes: dict[str, tuple[dict[str, int], "array[int]"]] = field(default_factory=dict)
    paths: dict[Itinerary, int] = field(default_factory=dict)
    setups: list[Observed] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    asked: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """By row, the texts that opened a turn of a conversation."""
    notes: dict[str, dict[int, Any]] = field(default_factory=dict)


@dataclass
class Batch:
    sheets: list[Sheet] = field(default_factory=list)
    runs: int = 0
    """Without those that are only to be compared with."""
    idle: int = 0
    talks: list[tuple[str, int, int]] = field(default_factory=list)
    """Each run of a conversation, chosen or not, with its sheet (or -1) and row."""


class SheetWriter:
    def __init__(self, workflow: str, settings: Settings) -> None:
        self.sheet, self._settings = Sheet(workflow, Survey()), settings
        self._numbers: defaultdict[Key, int] = defaultdict(count().__next__)
        self._keys, self._values, self._lengths = list[int](), array("d"), list[int]()
        self._setups: dict[Observed, int] = {}

    def add(self, record: Record, reference: bool = False) -> None:
        sheet, run, values = self.sheet, record.run, record.values
        row = len(sheet.ids)
        self._keys += map(self._numbers.__getitem__, values)
        self._values.fromlist(list(values.values()))
        self._lengths.append(len(values))
        if run.scores:
            for key in [key for key in values if declared(key[0]).unit == "score"]:
                times = [s.time for s in run.scores if (s.agent or "", s.name) == key[3:] and s.value is not None]
                given = (times if key[0].endswith(LATER) else times[:1]) or [0]
                sheet.known.setdefault(key, array("q")).append(max(*given, run.end))
        sheet.ids.append(run.id)
        path = sheet.paths.setdefault(_path(run), len(sheet.paths))
        setup = self._setups.setdefault(observed(run), len(self._setups))
        conversation = digest_of(run.conversation) if run.conversation else 0
        sheet.facts.extend((run.start, run.end, conversation, run.conversation_turn, path, setup, reference))
        for coded, named in ((sheet.labels, run.labels), (sheet.attributes, attributes_of(run))):
            for name, value in named.items():
                codes, pairs = coded.get(name) or coded.setdefault(name, ({}, array("i")))
                pairs.extend((row, codes.setdefault(value, len(codes))))
        if record.asked is not None:
            sheet.asked[row] = record.asked
        for name, note in record.notes.items():
            sheet.notes.setdefault(name, {})[row] = note
        self._add_failures(run, row)
        sheet.survey.add(run, self._settings)

    def _add_failures(self, run: Run, row: int) -> None:
        found = [(Component(call.kind, call.name), call.error) for call in run.calls if call.error]
        found += [(Component("agent", turn.agent), turn.error) for turn in run.turns if turn.error]
        for component, message in dict.fromkeys(found) if found else ():
            self.sheet.failures.append(Failure(row, component, sys.intern(message[:200])))
        if run.error and not any(message == run.error for _, message in found):
            self.sheet.failures.append(Failure(row, None, sys.intern(run.error[:200])))

    def finish(self) -> Sheet:
        sheet, keys = self.sheet, np.array(self._keys, np.min_scalar_type(len(self._numbers)))
        order = np.argsort(keys, kind="stable")
        rows = np.repeat(np.arange(len(sheet.ids), dtype=np.int32), self._lengths)[order]
        values, alike = np.frombuffer(self._values)[order], dict[bytes, bytes]()
        for key, (low, high) in zip(self._numbers, pairwise([0, *np.bincount(keys).cumsum().tolist()]), strict=True):
            where, found = rows[low:high].tobytes(), values[low:high].tobytes()
            sheet.columns.append((key, alike.setdefault(where, where), alike.setdefault(found, found)))
        sheet.setups = list(self._setups)
        for name, (codes, pairs) in list(sheet.attributes.items()):
            if len(codes) == len(pairs) // 2 >= RUNS // 2 and not customer_rank(name):
                del sheet.attributes[name]  # No two runs share a value, so it is a request's id or the like.
        sheet.survey.settle()
        return sheet


class BatchWriter:
    def __init__(self, settings: Settings, *, comparing: bool = False) -> None:
        """When comparing, environments are not kept apart, since the two sides may be two environments."""
        self._settings, self._comparing, self._batch = settings, comparing, Batch()
        self._writers: dict[str, tuple[int, SheetWriter]] = {}

    def add(self, record: Record, reference: bool = False) -> None:
        """Runs must come in order of their start."""
        run = record.run
        self._batch.runs += not reference
        if not is_judged(run):
            self._batch.idle += 1
            return self.pass_over(run.conversation)
        if (name := run.workflow if self._comparing else run.workflow_key) not in self._writers:
            self._writers[name] = len(self._writers), SheetWriter(name, self._settings)
        number, writer = self._writers[name]
        if run.conversation:
            self._batch.talks.append((run.conversation, number, len(writer.sheet.ids)))
        return writer.add(record, reference)

    def pass_over(self, conversation: str | None) -> None:
        """A run that is not to be judged is still a turn of its conversation."""
        if conversation:
            self._batch.talks.append((conversation, -1, 0))

    def finish(self) -> Batch:
        self._batch.sheets = [writer.finish() for _, writer in self._writers.values()]
        return self._batch


def batches_of(records: Iterable[tuple[Record, bool]], settings: Settings, comparing: bool = False) -> Iterator[Batch]:
    writer = BatchWriter(settings, comparing=comparing)
    for number, (record, reference) in enumerate(records, 1):
        writer.add(record, reference)
        if not number % RUNS:
            yield writer.finish()
            writer = BatchWriter(settings, comparing=comparing)
    yield writer.finish()


def _path(run: Run) -> Itinerary:
    moments, seen = [], set()
    for index, turn in enumerate(run.turns):
        if turn.agent not in seen:
            seen.add(turn.agent)
            early = (turn.end - turn.start) // 10  # Clocks are not exact.
            moments.append(
                (turn.start, index, 0, turn.agent, run.turns[turn.parent].agent if turn.parent >= 0 else "+")
            )
            moments.append((turn.end - early, index, 1, turn.agent, "-"))
    return tuple([moment[3:] for moment in sorted(moments)])
