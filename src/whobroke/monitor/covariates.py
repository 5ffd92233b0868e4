"""Chooses the labels to adjust for, and turns runs into the rows of a regression."""

import re
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Final

import numpy as np
from msgspec import Struct

from whobroke.ingest.contacts import without_contacts
from whobroke.measure.table import Floats, Ints, Mask, Table
from whobroke.model.clock import DAY, LATEST
from whobroke.monitor.baseline import Covariates, Segment
from whobroke.signals.builtin.routing import TRUE_ROUTE
from whobroke.signals.metric import metric_for

MAX_LABELS: Final = 10
MAX_VALUES: Final = 24
MAX_SEGMENTS: Final = 80
_MAX_PAIR_COLUMNS: Final = 60
_MIN_SEGMENT: Final = 15
INPUT_SIZE: Final = metric_for("field_size", "traffic")
# Adjusting for what the system did, or for which build did it, would explain a fault away.
_NOT_TRAFFIC: Final = re.compile(
    r"(?:^|[._-])(?:status|outcome|result|error|success|succeeded|failed|verdict|score|passed|approved|escalated"
    r"|resolved|route|routed_to|retries|iterations|steps|version|release|build|commit|revision|model|prompt|variant)$",
    re.IGNORECASE,
)


def choose(table: Table, rows: Ints, hours: float, *, in_time_order: bool, declared: bool) -> Covariates:
    """A label qualifies if a few values cover nearly all runs, and they last: a batch's name does not."""
    labels: dict[str, list[str]] = {}
    for name, label in table.labels.items():
        if not declared and _NOT_TRAFFIC.search(name) and not TRUE_ROUTE.search(name):
            continue
        codes = label.codes[rows] + 1
        halves = [np.bincount(half, minlength=len(label.values) + 1) for half in np.array_split(codes, 2)]
        counts = halves[0] + halves[1]
        lasting = np.minimum(*halves) > 0 if in_time_order else counts > 0
        ranked = [c for c in np.argsort(-counts, kind="stable") if c and lasting[c] and counts[c] >= _MIN_SEGMENT]
        # An address is an id, and would be written into the thresholds file.
        kept = [code for code in ranked[:MAX_VALUES] if without_contacts(value := label.values[code - 1]) == value]
        covered = counts[kept].sum()
        room = len(labels) < MAX_LABELS and sum(map(len, labels.values())) + len(kept) <= MAX_SEGMENTS
        if kept and room and covered >= 0.8 * counts[1:].sum() and counts[kept[0]] <= len(rows) - _MIN_SEGMENT:
            labels[name] = [label.values[code - 1] for code in kept]
    pairs, columns = [], 0
    for one, other in combinations(labels, 2):
        if columns + (more := len(labels[one]) * len(labels[other])) <= min(_MAX_PAIR_COLUMNS, len(rows) / 50):
            pairs.append((one, other))
            columns += more
    sizes = _input_sizes(table, rows)
    centre = float(np.nanmean(sizes)) if not np.isnan(sizes).all() else 0.0
    return Covariates(labels, pairs, centre, daily=hours >= 44, weekly=hours >= 7 * 24 - 4)


def in_segment(table: Table, segment: Segment, rows: Ints | slice = slice(None)) -> Mask:
    label = table.labels.get(segment[0]) if segment else None
    if segment is None or label is None or segment[1] not in label.values:
        return np.full(len(table.start[rows]), segment is None)
    mask: Mask = label.codes[rows] == label.values.index(segment[1])
    return mask


def design(table: Table, covariates: Covariates, rows: Ints) -> Floats:
    """Columns: intercept, time of day, weekend, turn (two), the input's size, label values, their pairs."""
    days = table.start[rows] / DAY
    turn = np.minimum(table.turn[rows], 200)
    size = np.nan_to_num(_input_sizes(table, rows) - covariates.input_size) * bool(covariates.input_size)
    columns = [
        np.ones(len(rows)),
        np.sin(2 * np.pi * days) * covariates.daily,
        np.cos(2 * np.pi * days) * covariates.daily,
        ((days.astype(int) + 3) % 7 >= 5) * covariates.weekly,
        np.log(turn),
        turn > 1,
        size,
    ]
    members = {
        name: [in_segment(table, (name, value), rows) for value in values] for name, values in covariates.labels.items()
    }
    columns += [member for each in members.values() for member in each]
    columns += [a & b for one, other in covariates.pairs for a in members[one] for b in members[other]]
    return np.array(columns, np.float64).T


def terms(covariates: Covariates, columns: int, *, of_traffic: bool) -> tuple[list[int], list[list[int]]]:
    """The columns of `design` that are always used, and the groups that must earn their place."""
    if of_traffic:
        return [0], [[1, 2], [3]]
    pairs = 7 + len(covariates.segments) - 1
    groups = [[4, 5], [6], [1, 2], [3], list(range(pairs, columns))]
    return [0, *range(7, pairs)], [group for group in groups if group]


class Strangeness(Struct, array_like=True):
    """Of one label."""

    share: float = 0.0
    """Of the latest runs, those with a value that the baseline lacks."""
    renamed: int = LATEST
    """Since when most runs have had such a value. Its values have then simply been renamed."""


def _strange(table: Table, covariates: Covariates) -> Iterator[tuple[str, Mask]]:
    for name, values in covariates.labels.items():
        if label := table.labels.get(name):
            yield name, np.array([*(value not in values for value in label.values), False])[label.codes]


def unfamiliar(table: Table, covariates: Covariates, seen: Mapping[str, Strangeness]) -> Mask:
    """Runs with a label value that the baseline has no figures for. They are not judged, unless it was renamed."""
    skipped = np.zeros(len(table), np.bool_)
    for name, strange in _strange(table, covariates):
        skipped |= strange & (table.end < (seen[name].renamed if name in seen else LATEST))
    return skipped


def note_strangers(table: Table, among: Mask, covariates: Covariates, seen: dict[str, Strangeness]) -> int:
    """Brings `seen` up to date with runs that are new, and returns how many of them are not to be judged."""
    for name, strange in _strange(table, covariates):
        label = seen.setdefault(name, Strangeness())
        if label.renamed == LATEST and (label.share > 0.01 or strange.any()):
            for row in np.flatnonzero(among).tolist():
                label.share += (bool(strange[row]) - label.share) / 65
                if label.share >= 0.6:
                    label.renamed = int(table.end[row])
                    break
    return int((unfamiliar(table, covariates, seen) & among).sum())


def _input_sizes(table: Table, rows: Ints) -> Floats:
    if not (column := table.columns.get(INPUT_SIZE)):
        return np.full(len(rows), np.nan)
    at = np.minimum(np.searchsorted(column.rows, rows), len(column.rows) - 1)
    return np.where(column.rows[at] == rows, column.values[at], np.nan)
