"""Counts each minute's bad runs over the last day, for the sequential detector.

Most minutes have no run for most series, so they are kept as rows and not as a grid.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from math import log
from typing import Final, NamedTuple

import numpy as np

from whobroke.measure.attributes import VERSION, is_version
from whobroke.measure.table import Floats, Ints, Mask, Table
from whobroke.model.clock import DAY, HOUR, MINUTE
from whobroke.model.compression import compress, decompress
from whobroke.model.text import digest_of
from whobroke.monitor.baseline import Norm
from whobroke.monitor.series import Series
from whobroke.signals.builtin.failures import UNRECOVERED
from whobroke.signals.metric import Metric

KEPT: Final = DAY
N, BAD, FELT, EXPECTED, RESIDUAL = range(5)
"""The sums of a row. `FELT` is `BAD` without the failures that a retry made good."""
WHOLE: Final = 0
"""The group of all runs. The number of a version is odd, and that of any other attribute's value is even."""
USUALLY_FAR_OUT: Final = 0.06
"""The share of healthy runs that may count as bad in a time, a cost or a count."""
_FOR_A_CONVERSATION: Final = 2
"""More bad runs than these in one conversation and hour are one user's trouble, and are left out."""
_LONGEST_CONVERSATION: Final = 30
"""An id with more turns is one that many users share."""


class Rows(NamedTuple):
    keys: Ints
    """The shape is (3, rows): the metric's number, the group, and the minute at whose end the runs had ended."""
    sums: Floats

    def where(self, chosen: Mask | Ints) -> "Rows":
        at = np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen
        return Rows(self.keys.take(at, axis=1), self.sums.take(at, axis=1))


def joined(parts: Iterable[Rows]) -> Rows:
    keys, sums = zip(Rows(np.empty((3, 0), np.int64), np.empty((5, 0))), *parts, strict=True)
    return Rows(np.concatenate(keys, axis=1), np.concatenate(sums, axis=1))


def merged(rows: Rows) -> Rows:
    """In order of metric, group and minute, with one row for each."""
    keys, sums = rows.where(np.lexsort(rows.keys[::-1]))
    starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
    return Rows(keys[:, starts], np.add.reduceat(sums, starts, axis=1)) if len(starts) else rows


@lru_cache(maxsize=16_384)
def number_of(metric: Metric) -> int:
    return digest_of(str(metric))


def group_of(name: str, value: str) -> int:
    return digest_of(f"{name}={value}") & ~1 | is_version(name)


def groups_in(table: Table) -> Iterator[tuple[str, Ints]]:
    """For each attribute, the group of each run, or `WHOLE` for a run that lacks it."""
    for name, (values, codes) in table.attributes.items():
        used, back = np.unique(codes, return_inverse=True)
        yield name, np.array([group_of(name, values[code]) if code >= 0 else WHOLE for code in used], np.int64)[back]


def is_watched(norm: Norm) -> bool:
    """A threshold that the user has set goes by its own window."""
    own = norm.limit is not None or norm.rule.window_hours
    return bool(norm.worse) and norm.rule.method != "off" and (norm.metric.is_presence or not own)


def is_unbounded(metric: Metric) -> bool:
    return metric.logarithmic or metric.spec.unit == "count"


def rows_of(table: Table, series: Iterable[Series]) -> Rows:
    """Every metric is summed for each version too, and failures also for each value of any other attribute."""
    minute, parts = -(-table.end // MINUTE), []
    cells = {name: _cells(group, minute) for name, group in (("", np.full(len(table), WHOLE)), *groups_in(table))}
    for each in (each for each in series if is_watched(each.norm) and len(each.rows)):
        metric = each.norm.metric
        rows, sums = _sums(table, each)
        own = (VERSION, f"{metric.agent} {VERSION}")
        failing = metric.is_presence or (metric.family == "failure" and not metric.later)
        for name, (keys, cell) in cells.items():
            if not name or (name in own if is_version(name) else failing):
                at = cell[rows]
                totals = np.array([np.bincount(at, part, keys.shape[1]) for part in sums], np.float64)
                found = Rows(np.vstack([np.full(keys.shape[1], number_of(metric)), keys]), totals)
                parts.append(found.where((totals[N] > 0) & ((keys[0] != WHOLE) | (not name))))
    return joined(parts)


def _cells(group: Ints, minute: Ints) -> tuple[Ints, Ints]:
    """Each pair of a group and a minute that occurs, and for each run the place of its pair."""
    (groups, codes), (minutes, places) = (np.unique(each, return_inverse=True) for each in (group, minute))
    pairs, cell = np.unique(codes * len(minutes) + places, return_inverse=True)
    return np.array([groups[pairs // len(minutes)], minutes[pairs % len(minutes)]]), cell


def good_runs(metric: Metric, ends: Ints) -> Rows:
    keys, sums = (
        np.array([ends * 0 + number_of(metric), ends * 0 + WHOLE, -(-ends // MINUTE)]),
        np.zeros((5, len(ends))),
    )
    sums[N] = 1
    return merged(Rows(keys, sums))


def _sums(table: Table, series: Series) -> tuple[Ints, Floats]:
    norm, rows, metric = series.norm, series.rows, series.norm.metric
    if is_unbounded(metric):
        far = max(2.5 * (norm.sd or [0])[0], log(2) if metric.logarithmic else 1.5, norm.least)
        bad, expected = (norm.worse * series.residuals > far) * 1.0, np.full(len(rows), USUALLY_FAR_OUT)
    else:
        shares = (np.array([series.values, series.values - series.residuals]) - norm.noise.low) / norm.noise.span
        bad, expected = np.clip(shares if norm.worse > 0 else 1 - shares, 0, 1)
    felt = bad
    if metric.is_presence and metric.owner_kind in ("tool", "model") and bad.any():
        felt = bad * np.isin(rows, table.column(metric.with_signal(UNRECOVERED)).rows)
    kept = ~_repeats(table, rows, bad > 0.5)
    if series.given is not None:
        kept &= series.given <= table.end[rows] + MINUTE  # Scores that come later are left to the hourly detector.
    sums = np.array([np.ones(len(rows)), bad, felt, expected, series.residuals])
    return (rows, sums) if kept.all() else (rows[kept], sums[:, kept])


def _repeats(table: Table, rows: Ints, bad: Mask) -> Mask:
    found, at = np.zeros(len(rows), np.bool_), np.flatnonzero(bad)
    at = at[(table.conversation[rows[at]] != 0) & (table.turn[rows[at]] <= _LONGEST_CONVERSATION)]
    if len(at) > _FOR_A_CONVERSATION:
        keys = table.conversation[rows[at]] ^ ((table.end[rows[at]] - 1) // HOUR)
        at, keys = at[order := np.argsort(keys, kind="stable")], keys[order]
        found[at[_FOR_A_CONVERSATION:][keys[_FOR_A_CONVERSATION:] == keys[:-_FOR_A_CONVERSATION]]] = True
    return found


class Minutes:
    """They are stored an hour at a time. `load` gives what was stored of an hour, by the number of its end."""

    def __init__(self, load: Callable[[int], bytes | None] = lambda _: None) -> None:
        self._load, self._hours, self._changed = load, dict[int, Rows](), set[int]()

    def _hour(self, hour: int) -> Rows:
        if hour not in self._hours:
            data = np.frombuffer(decompress(body) if (body := self._load(hour)) else b"").reshape(8, -1)
            self._hours[hour] = Rows(data[:3].view(np.int64), data[3:])
        return self._hours[hour]

    def clear(self, low: int, high: int) -> None:
        """Forget the runs that ended after `low` and by `high`. Both are whole minutes."""
        for hour in range(low // HOUR + 1, -(-high // HOUR) + 1):
            times = (rows := self._hour(hour)).keys[2] * MINUTE
            self._set(hour, rows.where((times <= low) | (times > high)))

    def add(self, rows: Rows) -> None:
        hours = -(-rows.keys[2] // 60)
        for hour in np.unique(hours).tolist():
            self._set(hour, joined([self._hour(hour), rows.where(hours == hour)]))

    def _set(self, hour: int, rows: Rows) -> None:
        self._hours[hour] = rows
        self._changed.add(hour)

    def forget(self, before: int) -> None:
        for hour in [each for each in self._hours if each < before // HOUR]:
            del self._hours[hour]
            self._changed.discard(hour)

    def between(self, low: int, high: int) -> Rows:
        parts = []
        for rows in map(self._hour, range(low // HOUR + 1, -(-high // HOUR) + 1)):
            inside = (rows.keys[2] * MINUTE > low) & (rows.keys[2] * MINUTE <= high)
            parts.append(rows if inside.all() else rows.where(inside))
        return joined(parts)

    @property
    def written(self) -> dict[int, bytes]:
        """The hours that are to be stored."""
        hours = {hour: self._hours[hour] for hour in self._changed}
        return {hour: compress(keys.tobytes() + sums.tobytes()) for hour, (keys, sums) in hours.items()}
