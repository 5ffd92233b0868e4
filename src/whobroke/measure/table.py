"""A workflow's measured runs, as one sparse column per metric. No payload is kept."""

import sys
from array import array
from collections import Counter, OrderedDict
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whobroke.measure.changes import ChangeWatch
from whobroke.measure.record import Record
from whobroke.measure.routing import RouteAudit
from whobroke.measure.values import score_key
from whobroke.model.change import Change
from whobroke.model.metric import Component, Key, Metric
from whobroke.model.run import Run
from whobroke.model.settings import Settings

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Itinerary: TypeAlias = tuple[tuple[str, str], ...]
"""A run's first turns as they began ("+"), ended ("-"), or began under another agent (that agent's name)."""

MAX_METRICS: Final = 10_000
MAX_LABELS: Final = 64
MAX_LABEL_VALUES: Final = 200
MAX_FLAG_VALUES: Final = 10
MAX_PAYLOAD_METRICS: Final = 300
"""For each payload. Past it, fields never seen before are not measured; they are usually ids used as keys."""
_PAYLOAD_KINDS: Final = ("type", "filled", "size", "value", "verdict")
_OPEN_CONVERSATIONS: Final = 20_000


class Column(NamedTuple):
    rows: Ints
    values: Floats
    known: Ints | None = None
    """For scores, when each was given."""


class Label(NamedTuple):
    values: list[str]
    codes: Ints
    """For each run an index into `values`, or -1 if it has none."""


class Failure(NamedTuple):
    row: int
    component: Component | None
    message: str


@dataclass
class Table:
    workflow: str
    ids: list[str]
    start: Ints
    end: Ints
    columns: dict[Metric, Column]
    labels: dict[str, Label]
    conversation: Ints
    turn: Ints
    paths: list[Itinerary]
    path: Ints
    failures: list[Failure]
    routes: list[tuple[int, str, str, str]]
    """Audited runs: the row, the router, the true route and the route taken."""
    changes: list[Change]


class TableBuilder:
    """Runs must come in order of their start."""

    def __init__(self, workflow: str, settings: Settings) -> None:
        self.workflow = workflow
        self.changes = ChangeWatch(settings.changes)
        self._audit = RouteAudit(settings.runs.true_route_attribute)
        self._ids: list[str] = []
        self._facts = array("q")  # For each run: start, end, conversation, turn and path.
        self._columns: dict[Key, tuple[array[int], array[float]]] = {}
        self._known: dict[Key, array[int]] = {}
        self._quota: Counter[tuple[str, ...]] = Counter()
        self._labels: dict[str, tuple[dict[str, int], array[int]]] = {}
        self._paths: dict[Itinerary, int] = {}
        self._asked: OrderedDict[str, tuple[int, frozenset[str]]] = OrderedDict()
        self._failures: list[Failure] = []
        self._routes: list[tuple[int, str, str, str]] = []

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, record: Record) -> None:
        row, run, values = len(self._ids), record.run, record.values
        conversation = self._follow_conversation(record, row) if run.conversation else row
        if audited := self._audit.see(run):
            router, truth, taken = audited
            values["misroute", "agent", router, router, ""] = truth != taken
            self._routes.append((row, router, truth, taken))
        columns = self._columns
        for key, value in values.items():
            if (column := columns.get(key) or self._new_column(key)) is not None:
                column[0].append(row)
                column[1].append(value)
        if run.scores:
            given = {score_key(s.name, s.agent): s.time for s in reversed(run.scores) if s.value is not None}
            for key, time in given.items():
                self._known.setdefault(key, array("q")).append(max(time, run.end))
        self._ids.append(run.id)
        path = self._paths.setdefault(_path(run), len(self._paths))
        self._facts.extend((run.start, run.end, conversation, run.conversation_turn, path))
        self._add_labels(run, row)
        self._add_failures(run, row)
        self.changes.see(run)

    def _new_column(self, key: Key) -> "tuple[array[int], array[float]] | None":
        if key[0].startswith("_"):  # These go with their call's latency, row for row.
            if ("call_latency", *key[1:]) not in self._columns:
                return None
        elif len(self._columns) >= MAX_METRICS and key[1] != "run":
            return None
        if key[0] in _PAYLOAD_KINDS:
            flag, payload = (*key[1:4], key[4].partition("=")[0]), key[1:4]
            if self._quota[payload] >= MAX_PAYLOAD_METRICS or (
                key[0] == "value" and self._quota[flag] >= MAX_FLAG_VALUES
            ):
                return None
            self._quota.update([payload, flag] if key[0] == "value" else [payload])
        return self._columns.setdefault(key, (array("i"), array("d")))

    def _follow_conversation(self, record: Record, row: int) -> int:
        """Returns the conversation's first row, and notes a user who asks what they just asked."""
        run, values, words = record.run, record.values, record.asked
        assert run.conversation is not None
        first, before = self._asked.pop(run.conversation, (row, frozenset[str]()))
        if len(words) >= 3 and before:
            values["asked_again", "run", "", "", ""] = len(words & before) >= 0.75 * len(words | before)
        self._asked[run.conversation] = first, words
        if len(self._asked) > _OPEN_CONVERSATIONS:
            self._asked.popitem(last=False)
        return first

    def _add_labels(self, run: Run, row: int) -> None:
        for name, value in run.labels.items():
            if name not in self._labels and len(self._labels) < MAX_LABELS:
                self._labels[name] = {}, array("i")
            if label := self._labels.get(name):
                codes, pairs = label
                value = value if value in codes or len(codes) < MAX_LABEL_VALUES else "(other)"
                pairs.extend((row, codes.setdefault(value, len(codes))))

    def _add_failures(self, run: Run, row: int) -> None:
        found = [(Component(call.kind, call.name), call.error) for call in run.calls if call.error]
        found += [(Component("agent", turn.agent), turn.error) for turn in run.turns if turn.error]
        for component, message in dict.fromkeys(found):
            self._failures.append(Failure(row, component, sys.intern(message[:200])))
        if run.error and not any(message == run.error for _, message in found):
            self._failures.append(Failure(row, None, sys.intern(run.error[:200])))

    def build(self) -> Table:
        start, end, conversation, turn, path = np.array(self._facts, np.int64).reshape(-1, 5).T
        columns = {
            Metric(*key): Column(
                np.array(rows, np.int64),
                np.frombuffer(values),
                np.array(self._known[key], np.int64) if key in self._known else None,
            )
            for key, (rows, values) in self._columns.items()
        }
        labels = {}
        for name, (values, pairs) in self._labels.items():
            labels[name] = Label(list(values), np.full(len(start), -1))
            labels[name].codes[pairs[::2]] = pairs[1::2]
        return Table(
            self.workflow,
            self._ids,
            start,
            end,
            _with_zeros(columns, len(start)),
            labels,
            conversation,
            turn,
            list(self._paths),
            path,
            self._failures,
            self._routes,
            self.changes.changes(),
        )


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


def given(metric: Metric) -> Metric | None:
    """For an indicator, the metric on whose runs it is defined. Kind "type" with no detail is any payload."""
    if metric.kind in ("route", "delegates", "uses_model", "uses_tool", "finding", "guard", "degraded"):
        return metric._replace(kind="call_error" if metric.owner_kind == "tool" else "error", detail="")
    if metric.kind not in ("filled", "type", "value"):
        return None
    path = (
        metric.detail.rpartition(".")[0].removesuffix("[]")
        if metric.kind == "filled"
        else metric.detail.partition("=")[0]
    )
    return metric._replace(kind="filled" if path else "type", detail=path)


def _with_zeros(columns: dict[Metric, Column], runs: int) -> dict[Metric, Column]:
    """Indicators are recorded only where they hold. Fill in the runs where they could have and did not."""
    payloads: dict[Metric, Mask] = {}
    for metric, column in columns.items():
        if metric.kind == "type" and metric.detail.startswith("="):
            payloads.setdefault(metric._replace(detail=""), np.zeros(runs, np.bool_))[column.rows] = True
    defined = {metric: np.flatnonzero(mask) for metric, mask in payloads.items()}
    complete = dict(columns)
    for metric, column in columns.items():
        if parent := given(metric):
            rows = defined[parent] if parent in defined else columns[parent].rows if parent in columns else column.rows
            values = np.zeros(runs)
            values[column.rows] = 1
            complete[metric] = Column(rows, values[rows])
    return complete
