"""A workflow's measured runs, as one sparse column per metric. No payload is kept."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from whobroke.measure.batch import Failure, Itinerary
from whobroke.model.change import Change
from whobroke.model.metric import Metric

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


class Column(NamedTuple):
    """Columns may share their arrays, so none may be written to."""

    rows: Ints
    values: Floats
    known: Ints | None = None
    """For scores, when each was given."""


class Label(NamedTuple):
    values: list[str]
    codes: Ints
    """For each run an index into `values`, or -1 if it has none."""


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
