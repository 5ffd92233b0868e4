"""Holds some of a workflow's measured runs, as one sparse column for each metric."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whobroke.measure.batch import Failure, Itinerary
from whobroke.measure.changes import Observed
from whobroke.measure.survey import Survey
from whobroke.signals.metric import Metric

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


class Column(NamedTuple):
    rows: Ints
    values: Floats
    known: Ints | None = None
    """For scores, when each was given."""

    def where(self, chosen: Mask | Ints) -> "Column":
        return Column(self.rows[chosen], self.values[chosen], None if self.known is None else self.known[chosen])

    def joined(self, other: "Column | None") -> "Column":
        """Where both have a value for a run, the other's stands."""
        if other is None:
            return self
        known = None if self.known is None or other.known is None else np.concatenate([other.known, self.known])
        both = Column(np.concatenate([other.rows, self.rows]), np.concatenate([other.values, self.values]), known)
        return both.where(np.unique(both.rows, return_index=True)[1])


class Label(NamedTuple):
    values: Sequence[str]
    codes: Ints
    """For each run an index into `values`, or -1 if it has none."""


@dataclass
class Table:
    """Rows are in order of the runs' start. A metric that is recorded only where it holds has no zeros yet."""

    workflow: str
    ids: list[str]
    start: Ints
    end: Ints
    turn: Ints
    conversation: Ints
    """A digest of its id, or 0."""
    reference: Mask
    """The runs that were given to compare the others with."""
    paths: list[Itinerary]
    path: Ints
    setups: list[Observed]
    setup: Ints
    columns: dict[Metric, Column]
    labels: dict[str, Label]
    failures: list[Failure]
    notes: dict[str, dict[int, Any]] = field(default_factory=dict)
    """For each signal that learns, what it noted of each row."""
    survey: Survey = field(default_factory=Survey)
    """Empty in a table that was taken from another."""
    attributes: dict[str, Label] = field(default_factory=dict)
    """Unlike the labels, these include ids and versions, with all their values."""
    learnt: dict[str, tuple[object, dict[Metric, Column]]] = field(default_factory=dict)
    """For each signal that learns, the models that were last applied to these runs, and the columns that they gave."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints) -> "Table":
        """`rows` must be in order."""
        low, high = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
        place = np.full(high - low, -1)
        place[rows - low] = np.arange(len(rows))
        columns, bounds = {}, np.array([low, high], np.int32)
        for metric, (held, values, known) in self.columns.items():
            part = slice(*held.searchsorted(bounds))
            if (kept := (moved := place[held[part] - low]) >= 0).any():
                columns[metric] = Column(moved[kept], values[part][kept], known if known is None else known[part][kept])
        chosen = rows.tolist()
        places = dict(zip(chosen, range(len(chosen)), strict=True))
        failures = self.failures[slice(*(bisect_left(self.failures, row, key=itemgetter(0)) for row in (low, high)))]
        return Table(
            self.workflow,
            [self.ids[row] for row in chosen],
            self.start[rows],
            self.end[rows],
            self.turn[rows],
            self.conversation[rows],
            self.reference[rows],
            self.paths,
            self.path[rows],
            self.setups,
            self.setup[rows],
            columns,
            {name: Label(values, codes[rows]) for name, (values, codes) in self.labels.items()},
            [each._replace(row=places[each.row]) for each in failures if each.row in places],
            {
                name: {at: noted[row] for row, at in places.items() if row in noted}
                for name, noted in self.notes.items()
            },
            attributes={name: Label(values, codes[rows]) for name, (values, codes) in self.attributes.items()},
        )

    def clusters(self, rows: Ints) -> Ints:
        """A number from 0 for each conversation among these rows, and for each run that is part of none."""
        return np.unique(np.where(self.conversation[rows], self.conversation[rows], -1 - rows), return_inverse=True)[1]

    def column(self, metric: Metric) -> Column:
        """With its zeros. It is empty if these runs say nothing of the metric."""
        found = self.columns.get(metric) or Column(np.empty(0, np.int64), np.empty(0))
        if (parent := metric.within) is None:
            return found
        rows = self.columns[parent].rows if parent in self.columns else self._payloads.get(parent, found.rows)
        values = np.zeros(len(self))
        values[found.rows] = found.values
        return Column(rows, values[rows])

    @cached_property
    def complete(self) -> dict[Metric, Column]:
        """Every column, with its zeros."""
        return {metric: self.column(metric) for metric in self.columns}

    @cached_property
    def _payloads(self) -> dict[Metric, Ints]:
        """The runs that have each payload, of whatever type."""
        found: dict[Metric, Ints] = {}
        for metric, column in self.columns.items():
            if metric.role == "field_type" and metric.detail.startswith("="):
                payload = metric._replace(detail="")
                found[payload] = np.union1d(found[payload], column.rows) if payload in found else column.rows
        return found
