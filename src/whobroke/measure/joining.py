"""Joins a workflow's sheets into its table, and works out what depends on the order of its runs."""

import pickle
from array import array
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np

from whobroke.measure.batch import END, FACTS, PATH, REFERENCE, SETUP, START, TURN, Failure, Itinerary, Sheet
from whobroke.measure.changes import ChangeWatch
from whobroke.measure.routing import RouteAudit
from whobroke.measure.sharing import Grown, Round
from whobroke.measure.survey import Survey
from whobroke.measure.table import Column, Ints, Label, Mask, Table, given
from whobroke.model.metric import Key, Metric
from whobroke.model.pickling import unpickled
from whobroke.model.settings import Settings

MAX_METRICS: Final = 10_000
MAX_LABELS: Final = 64
MAX_LABEL_VALUES: Final = 200
MAX_FLAG_VALUES: Final = 10
MAX_PAYLOAD_METRICS: Final = 300
"""For each payload. Past it, fields never seen before are not measured; they are usually ids used as keys."""
_PAYLOAD_KINDS: Final = ("type", "filled", "size", "value", "verdict")
_OPEN_CONVERSATIONS: Final = 20_000
_TURN: Final = "conversation_turn", "traffic", "traffic", "", ""


class Bookmark(NamedTuple):
    """The search for changes, as it stood after the runs that had started by `time`."""

    time: int
    watch: bytes


class TableBuilder:
    """Sheets must come in order of time. With `resume`, the setups of runs up to its time are not read."""

    def __init__(self, workflow: str, settings: Settings, resume: Bookmark | None = None, mark_at: int = 0) -> None:
        self.workflow, self.survey = workflow, Survey()
        self.bookmark, self._mark_at = resume, mark_at
        self._seen_until = resume.time if resume else -1
        self._changes: ChangeWatch = unpickled(resume.watch) if resume else ChangeWatch(settings.changes)
        self._audit, self._only_references = RouteAudit(), resume is None
        self._ids: list[str] = []
        self._facts, self._conversations = array("q"), array("q")
        self._columns: dict[Key, tuple[Grown, Grown]] = {}
        self._empty = Grown(bytearray(), 0), Grown(bytearray(), 0)
        self._known: dict[Key, array[int]] = {}
        self._quota: Counter[tuple[str, ...]] = Counter()
        self._labels: dict[str, tuple[dict[str, int], array[int]]] = {}
        self._paths: dict[Itinerary, int] = {}
        self._asked: OrderedDict[str, tuple[int, frozenset[str]]] = OrderedDict()
        self._failures: list[Failure] = []
        self._routes: list[tuple[int, str, str, str]] = []

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, sheet: Sheet) -> None:
        first, facts = len(self._ids), np.array(sheet.facts).reshape(-1, len(FACTS))
        facts[:, TURN] = np.maximum(facts[:, TURN], 1)
        facts[:, PATH] = np.array([self._paths.setdefault(p, len(self._paths)) for p in sheet.paths])[facts[:, PATH]]
        self._ids += sheet.ids
        self._facts.frombytes(facts.tobytes())
        self._conversations.extend(range(first, len(self._ids)))
        self._add_values(sheet, first, facts[:, TURN])
        for key, times in sheet.known.items():
            self._known.setdefault(key, array("q")).extend(times)
        self._add_labels(sheet, first)
        self._failures += [Failure(first + row, component, message) for row, component, message in sheet.failures]
        self._follow_changes(sheet, facts)
        self.survey.merge(sheet.survey)

    def _add_values(self, sheet: Sheet, first: int, turns: Ints) -> None:
        """Columns stand in order of first appearance, whichever way the runs were split into sheets."""
        distinct = {rows for _, rows, _ in sheet.columns}
        moved = {rows: (np.frombuffer(rows, np.int32) + np.int64(first)).tobytes() for rows in distinct}
        counted = turns.astype(float).tobytes()
        parts = [(key, moved[rows], counted if key == _TURN else values) for key, rows, values in sheet.columns]
        derived: defaultdict[Key, dict[int, bool]] = defaultdict(dict)
        for key, row, value in (*self._follow_conversations(sheet, first), *self._audit_routes(sheet, first)):
            derived[key][row] = value
        if derived:
            parts += [(key, bytes(array("q", by)), bytes(array("d", by.values()))) for key, by in derived.items()]
            parts.sort(key=lambda part: np.frombuffer(part[1], np.int64)[0])
        extended = Round().extended
        for key, rows, values in parts:
            if column := self._columns.get(key) or self._new_column(key):
                self._columns[key] = extended(column[0], rows), extended(column[1], values)

    def _new_column(self, key: Key) -> tuple[Grown, Grown] | None:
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
        return self._empty

    def _follow_conversations(self, sheet: Sheet, first: int) -> Iterator[tuple[Key, int, bool]]:
        """Notes each conversation's first row, and yields whether its user asks what they just asked."""
        for row, (conversation, asked) in sheet.asked.items():
            words = frozenset(asked.split())
            opening, before = self._asked.pop(conversation, (first + row, frozenset[str]()))
            if len(words) >= 3 and before:
                yield ("asked_again", "run", "", "", ""), first + row, len(words & before) >= 0.75 * len(words | before)
            self._asked[conversation], self._conversations[first + row] = (opening, words), opening
            if len(self._asked) > _OPEN_CONVERSATIONS:
                self._asked.popitem(last=False)

    def _audit_routes(self, sheet: Sheet, first: int) -> Iterator[tuple[Key, int, bool]]:
        for row, routing in sheet.routings.items():
            if audited := self._audit.see(routing):
                router, truth, taken = audited
                self._routes.append((first + row, router, truth, taken))
                yield ("misroute", "agent", router, router, ""), first + row, truth != taken

    def _add_labels(self, sheet: Sheet, first: int) -> None:
        for name, (values, pairs) in sheet.labels.items():
            if name in self._labels or len(self._labels) < MAX_LABELS:
                codes, known = self._labels.setdefault(name, ({}, array("i")))
                kept = (value if value in codes or len(codes) < MAX_LABEL_VALUES else "(other)" for value in values)
                moved = np.array(pairs)
                moved[::2] += first
                moved[1::2] = np.array([codes.setdefault(value, len(codes)) for value in kept])[moved[1::2]]
                known.frombytes(moved.tobytes())

    def _follow_changes(self, sheet: Sheet, facts: Ints) -> None:
        rows = np.flatnonzero(facts[:, START] > self._seen_until)
        for row, (start, end, setup, reference) in zip(
            rows.tolist(), facts[rows][:, [START, END, SETUP, REFERENCE]].tolist(), strict=True
        ):
            if self._only_references and not reference:
                self._changes.forget_changes()  # Those inside the earlier batch explain no difference.
                self._only_references = False
            if start > self._mark_at > self._seen_until:
                self._mark()
            self._changes.see(sheet.setups[setup], start, end, sheet.asked[row][0] if row in sheet.asked else None)

    def _mark(self) -> None:
        if self._mark_at > max(0, self._seen_until):
            self.bookmark = Bookmark(self._mark_at, pickle.dumps(self._changes, 5))
        self._mark_at = -1

    def fact(self, which: int) -> Ints:
        return np.frombuffer(self._facts, np.int64)[which :: len(FACTS)].copy()

    def build(self) -> Table:
        """The table shares the builder's memory, so nothing more can be added."""
        self._mark()
        start, turn = self.fact(START), self.fact(TURN)
        self.survey.having["later turns"] = int(np.count_nonzero(turn > 1))
        arrays: dict[int, Any] = {}

        def whole(grown: Grown, kind: type) -> Any:
            view = memoryview(grown.buffer)[: grown.size].toreadonly()
            return arrays.setdefault(id(grown), np.frombuffer(view, kind))

        known = {key: np.array(times, np.int64) for key, times in self._known.items()}
        columns = {
            Metric(*key): Column(whole(rows, np.int64), whole(values, np.float64), known.get(key))
            for key, (rows, values) in self._columns.items()
        }
        self._columns.clear()
        labels = {}
        for name, (codes, pairs) in self._labels.items():
            labels[name] = Label(list(codes), np.full(len(start), -1))
            labels[name].codes[pairs[::2]] = pairs[1::2]
        return Table(
            self.workflow,
            self._ids,
            start,
            self.fact(END),
            _with_zeros(columns, len(start)),
            labels,
            np.array(self._conversations, np.int64),
            turn,
            list(self._paths),
            self.fact(PATH),
            self._failures,
            self._routes,
            [each for each in self._changes.changes() if self._seen_until < 0 or each.time > start.min()],
        )


def _with_zeros(columns: dict[Metric, Column], runs: int) -> dict[Metric, Column]:
    """Indicators are recorded only where they hold. Fill in the runs where they could have and did not."""
    payloads: dict[Metric, Mask] = {}
    for metric, column in columns.items():
        if metric.kind == "type" and metric.detail.startswith("="):
            payloads.setdefault(metric._replace(detail=""), np.zeros(runs, np.bool_))[column.rows] = True
    defined = {metric: np.flatnonzero(mask) for metric, mask in payloads.items()}
    complete, alike = dict(columns), dict[tuple[int, int], Column]()
    for metric, column in columns.items():
        if parent := given(metric):
            rows = defined[parent] if parent in defined else columns[parent].rows if parent in columns else column.rows
            if (key := (id(rows), id(column.rows))) not in alike:
                values = np.zeros(runs)
                values[column.rows] = 1
                alike[key] = Column(rows, values[rows])
            complete[metric] = alike[key]
    return complete
