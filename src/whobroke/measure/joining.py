"""Joins a workflow's sheets into its table, and works out what depends on the order of its runs."""

from array import array
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection
from typing import Any, Final, TypeAlias

import numpy as np

from whobroke.measure.attributes import MOST_ATTRIBUTES, customer_rank, is_version
from whobroke.measure.batch import (
    CONVERSATION,
    END,
    FACTS,
    PATH,
    REFERENCE,
    SETUP,
    START,
    TURN,
    Failure,
    Itinerary,
    Sheet,
)
from whobroke.measure.changes import Observed
from whobroke.measure.observe import follow_up_values
from whobroke.measure.survey import Survey
from whobroke.measure.table import Column, Ints, Label, Table
from whobroke.model.clock import LATEST
from whobroke.signals.metric import Key, Metric

MAX_METRICS: Final = 10_000
MAX_LABELS: Final = 64
MAX_LABEL_VALUES: Final = 200
MAX_DETAILS: Final = 300
"""For one signal of one component. Past it, new ones are not measured; they are usually ids used as keys."""
MAX_FLAG_VALUES: Final = 10
_OPEN_CONVERSATIONS: Final = 20_000
_Codes: TypeAlias = tuple[dict[str, int], "array[int]"]
"""A code for each value, and pairs of a row and a code."""
_Coded: TypeAlias = dict[str, _Codes]


class Quota:
    """Keeps the number of metrics bounded, whatever the traces hold."""

    def __init__(self, known: Collection[Metric] = ()) -> None:
        self._admitted, self._counts = set(known), Counter(group for each in known for group, _ in self._groups(each))

    def admits(self, metric: Metric) -> bool:
        if metric not in self._admitted:
            groups = self._groups(metric)
            if any(self._counts[group] >= most for group, most in groups):
                return False
            self._admitted.add(metric)
            self._counts.update(group for group, _ in groups)
        return True

    def _groups(self, metric: Metric) -> list[tuple[tuple[str, ...], int]]:
        """The groups that the metric counts in, each with its limit."""
        groups: list[tuple[tuple[str, ...], int]] = [(metric[:4], MAX_DETAILS)]
        groups += [((), MAX_METRICS)] * (metric.owner_kind != "run")
        return groups + [((*metric[:4], metric.detail.partition("=")[0]), MAX_FLAG_VALUES)] * (
            metric.role == "field_value"
        )


class TableBuilder:
    """Sheets must come in order of time. The `known` metrics and label values are kept however many others come."""

    def __init__(
        self, workflow: str, known: Collection[Metric] = (), labels: dict[str, list[str]] | None = None
    ) -> None:
        self.workflow, self.survey, self._quota = workflow, Survey(), Quota(known)
        self._ids: list[str] = []
        self._facts = array("q")
        self._columns: dict[Key, tuple[bytearray, bytearray]] = {}
        self._known: dict[Key, array[int]] = {}
        self._labels = {
            name: ({value: code for code, value in enumerate(values)}, array("i"))
            for name, values in (labels or {}).items()
        }
        self._attributes: _Coded = {}
        self._paths: dict[Itinerary, int] = {}
        self._setups: dict[Observed, int] = {}
        self._asked: OrderedDict[int, tuple[str, ...]] = OrderedDict()
        self._failures: list[Failure] = []
        self._notes: defaultdict[str, dict[int, Any]] = defaultdict(dict)

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, sheet: Sheet) -> None:
        first, facts = len(self._ids), np.array(sheet.facts).reshape(-1, len(FACTS))
        facts[:, TURN] = np.maximum(facts[:, TURN], 1)
        facts[:, PATH] = np.array([self._paths.setdefault(p, len(self._paths)) for p in sheet.paths])[facts[:, PATH]]
        setups = [self._setups.setdefault(each, len(self._setups)) for each in sheet.setups]
        facts[:, SETUP] = np.array(setups)[facts[:, SETUP]]
        self._ids += sheet.ids
        self._facts.frombytes(facts.tobytes())
        moved = {rows: (np.frombuffer(rows, np.int32) + np.int32(first)).tobytes() for _, rows, _ in sheet.columns}
        for key, rows, values in sheet.columns:
            self._extend(key, moved[rows], values)
        self._follow_conversations(sheet, first)
        for key, times in sheet.known.items():
            self._known.setdefault(key, array("q")).extend(times)
        for name, noted in sheet.notes.items():
            self._notes[name] |= {first + row: note for row, note in noted.items()}
        for name, coded in sheet.labels.items():
            if name in self._labels or len(self._labels) < MAX_LABELS:
                _extend_coded(self._labels, name, coded, first, MAX_LABEL_VALUES)
        for name, coded in sheet.attributes.items():
            room = MAX_LABELS if is_version(name) or customer_rank(name) else MOST_ATTRIBUTES
            if name in self._attributes or len(self._attributes) < room:
                _extend_coded(self._attributes, name, coded, first, LATEST)
        self._failures += [Failure(first + row, component, message) for row, component, message in sheet.failures]
        self.survey.merge(sheet.survey)

    def _extend(self, key: Key, rows: bytes, values: bytes) -> None:
        if key in self._columns or self._quota.admits(Metric(*key)):
            for held, more in zip(
                self._columns.setdefault(key, (bytearray(), bytearray())), (rows, values), strict=True
            ):
                held += more

    def _follow_conversations(self, sheet: Sheet, first: int) -> None:
        for row, asked in sheet.asked.items():
            conversation = sheet.facts[row * len(FACTS) + CONVERSATION]
            if (previous := self._asked.pop(conversation, None)) is not None:
                for key, value in follow_up_values(previous, asked).items():
                    self._extend(key, bytes(array("i", [first + row])), bytes(array("d", [value])))
            self._asked[conversation] = asked
            if len(self._asked) > _OPEN_CONVERSATIONS:
                self._asked.popitem(last=False)

    def build(self) -> Table:
        """The table shares the builder's memory, so nothing more can be added."""
        facts: Ints = np.frombuffer(self._facts, np.int64).reshape(-1, len(FACTS)).T
        self.survey.having["later turns"] = int(np.count_nonzero(facts[TURN] > 1))
        known = {key: np.array(times, np.int64) for key, times in self._known.items()}
        columns = {
            Metric(*key): Column(np.frombuffer(rows, np.int32), np.frombuffer(values), known.get(key))
            for key, (rows, values) in self._columns.items()
        }
        return Table(
            self.workflow,
            self._ids,
            facts[START].copy(),
            facts[END].copy(),
            facts[TURN].copy(),
            facts[CONVERSATION].copy(),
            facts[REFERENCE] > 0,
            list(self._paths),
            facts[PATH].copy(),
            list(self._setups),
            facts[SETUP].copy(),
            columns,
            _labels(self._labels, len(self)),
            self._failures,
            dict(self._notes),
            self.survey,
            _labels(self._attributes, len(self)),
        )


def _extend_coded(coded: _Coded, name: str, more: _Codes, first: int, most_values: int) -> None:
    (values, pairs), (codes, known) = more, coded.setdefault(name, ({}, array("i")))
    kept = (value if value in codes or len(codes) < most_values else "(other)" for value in values)
    moved = np.array(pairs)
    moved[::2] += first
    moved[1::2] = np.array([codes.setdefault(value, len(codes)) for value in kept])[moved[1::2]]
    known.frombytes(moved.tobytes())


def _labels(coded: _Coded, rows: int) -> dict[str, Label]:
    labels = {}
    for name, (codes, pairs) in coded.items():
        if pairs:
            labels[name] = Label(list(codes), np.full(rows, -1))
            labels[name].codes[pairs[::2]] = pairs[1::2]
    return labels
