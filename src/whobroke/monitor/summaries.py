"""Keeps the number of runs and the sums of their residuals and values, for each series, segment and hour.

Summaries merge by adding, so a window is a sum of them. They are kept a day at a time.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, NamedTuple

import msgspec
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from whobroke.measure.table import Floats, Ints, Table
from whobroke.model.compression import compress, decompress
from whobroke.model.text import digest_of
from whobroke.monitor.baseline import Baseline, Segment
from whobroke.monitor.covariates import in_segment
from whobroke.monitor.series import Series

N, RESIDUAL, VALUE = range(3)
DAY: Final = 24
HEAD, LATE = -1, -2
"""The parts of a day, beside one for each segment by its number."""
_HELD_BYTES: Final = 32 * 2**20

Sums = NDArray[np.float32]


class _Head(msgspec.Struct):
    columns: bytes
    """The id of each series' norm. Sums of residuals mean nothing against another norm."""
    runs: list[int]
    turns: list[float]
    """For each hour, the sum of 2k - 1 over runs that are turn k, which gives the mean size of a conversation."""
    totals: bytes
    last_known: int
    """The latest hour in which a score of this day's runs was given."""
    version: int = 1


class Late(NamedTuple):
    """Values that became known after their run's hour, once for each segment that they are in."""

    hour: Ints
    known: Ints
    segment: Ints
    column: Ints
    sums: Floats


class Summaries:
    """Those of one baseline. `load` gives a part of a day that was stored, and `written` has what is to be."""

    def __init__(self, load: Callable[[int, int], bytes | None] = lambda *_: None) -> None:
        self._load, self.written = load, dict[tuple[int, int], bytes]()
        self.rewritten: list[int] = []
        """The days that have changed, in order, for those who hold sums of them."""
        self._heads: dict[int, _Head | None] = {}
        self._late: LRUCache[int, Floats] = LRUCache(40)
        self._blocks: LRUCache[tuple[int, int], Sums] = LRUCache(_HELD_BYTES, lambda block: block.nbytes)

    def use(self, baseline: Baseline, segments: Sequence[Segment]) -> None:
        """From now on, columns are this baseline's norms, in order."""
        norms, self._segments = baseline.norms, segments
        self._ids = np.array([digest_of(f"{norm.first_name or norm.metric} {norm.since}") for norm in norms], np.int64)
        places = {norm.metric: place for place, norm in enumerate(norms)}
        self._like = np.array([places.get(norm.like, -1) if norm.like else -1 for norm in norms], np.int64)
        self._places: dict[bytes, Ints] = {}
        self._blocks.clear()
        self._late.clear()

    def _part(self, day: int, part: int) -> bytes | None:
        found = self.written.get((day, part)) or self._load(day, part)
        return found and decompress(found)

    def _head(self, day: int) -> _Head | None:
        if day not in self._heads:
            found = self._part(day, HEAD)
            self._heads[day] = msgspec.msgpack.decode(found, type=_Head) if found else None
        return self._heads[day]

    def _stored_places(self, head: _Head) -> Ints:
        """For each column, its place among the day's, or -1."""
        if head.columns not in self._places:
            places = {name: place for place, name in enumerate(np.frombuffer(head.columns, np.int64).tolist())}
            self._places[head.columns] = np.array([places.get(name, -1) for name in self._ids.tolist()], np.int64)
        return self._places[head.columns]

    def _aligned(self, head: _Head | None, data: bytes | None, rows: int) -> Sums:
        """A field or route that had not been seen by then was absent from all the runs that had its siblings."""
        if not (head and data):
            return np.zeros((3, rows, len(self._ids)), np.float32)
        stored = np.frombuffer(data, np.float32).reshape(3, rows, -1)
        if head.columns == self._ids.tobytes():
            return stored
        places = self._stored_places(head)
        sums: Sums = stored[:, :, places] * (places >= 0)
        absent = np.flatnonzero((places < 0) & (self._like >= 0))
        sums[N][:, absent] = sums[N][:, self._like[absent]]
        return sums

    def block(self, day: int, segment: int) -> Sums:
        """The shape is (3, 24 hours, columns)."""
        return self._aligned(self._head(day), self._part(day, segment), DAY)

    def column(self, day: int, segment: int, column: int) -> Sums:
        """The shape is (3, 24 hours). The block is held, since its other columns are usually asked for next."""
        if (found := self._blocks.get((day, segment))) is None:
            found = self._blocks[day, segment] = self.block(day, segment)
        return found[:, :, column]

    def totals(self, day: int) -> Sums:
        """The shape is (3, segments, columns)."""
        head = self._head(day)
        return self._aligned(head, decompress(head.totals) if head else None, len(self._segments))

    def runs(self, start: int, stop: int) -> tuple[Floats, Floats]:
        """For each of these hours, how many runs were judged, and `turns` as in a day's head."""
        heads = [self._head(day) for day in range(start // DAY, -(-stop // DAY))]
        found = np.array([(head.runs, head.turns) if head else ([0] * DAY,) * 2 for head in heads], np.float64)
        runs, turns = (
            found.reshape(-1, 2, DAY).swapaxes(0, 1).reshape(2, -1)[:, start % DAY : start % DAY + stop - start]
        )
        return runs, turns

    def unknown_at(self, now: int, start: int) -> Late | None:
        """The values of the hours from `start` to `now` that had not been given by `now`."""
        days = range(start // DAY, (now - 1) // DAY + 1)
        if not (parts := [self._late_of(day) for day in days if (head := self._head(day)) and head.last_known >= now]):
            return None
        late = np.concatenate([part[:, (part[1] >= now) & (part[0] < now) & (part[0] >= start)] for part in parts], 1)
        hour, known, segment, column = late[:4].astype(np.int64)
        return Late(hour, known, segment, column, late[4:])

    def _late_of(self, day: int) -> Floats:
        if day not in self._late:
            head, late = self._head(day), np.frombuffer(self._part(day, LATE) or b"").reshape(7, -1).copy()
            if head and late.size:
                places, back = self._stored_places(head), np.full(len(head.columns) // 8, -1)
                back[places[places >= 0]] = np.flatnonzero(places >= 0)
                late[3] = back[late[3].astype(np.int64)]
            self._late[day] = late[:, late[3] >= 0]
        found: Floats = self._late[day]
        return found

    def add(self, day: int, table: Table, hour: Ints, series: Iterable[Series], clear: Iterable[int] = ()) -> None:
        """Merge the runs of this day into it. `series` are the columns, and the hours in `clear` are emptied first."""
        head, first, width = self._head(day), day * DAY, len(self._ids)
        kept = ~np.isin(np.arange(first, first + DAY), list(clear))
        runs, turns = np.array(self.runs(first, first + DAY)) * kept
        late = [(old := self._late_of(day))[:, kept[old[0].astype(np.int64) - first]]]
        inside = (hour >= first) & (hour < first + DAY)
        runs += np.bincount(hour[inside] - first, minlength=DAY)
        turns += np.bincount(hour[inside] - first, 2.0 * np.minimum(table.turn[inside], 30) - 1, DAY)
        parts: list[tuple[Any, ...]] = [
            (each.rows, each.hour, each.known, each.residuals, each.values) for each in series
        ]
        column = np.repeat(np.arange(width), [len(part[0]) for part in parts])
        rows, own, known, residuals, values = (
            np.concatenate([part[at] for part in parts] or [hour[:0]]) for at in range(5)
        )
        wanted = (own >= first) & (own < first + DAY)
        cells, delayed = (own - first) * width + column, known > own
        totals = np.empty((3, len(self._segments), width), np.float32)
        for place, segment in enumerate(self._segments):
            block = self._aligned(head, self._part(day, place), DAY) * kept[:, None]
            if (members := in_segment(table, segment)).any():
                chosen = np.flatnonzero(wanted & members[rows])
                for part, weights in enumerate((None, residuals[chosen], values[chosen])):
                    block[part] += np.bincount(cells[chosen], weights, DAY * width).reshape(DAY, width)
                at = chosen[delayed[chosen]]
                ones = np.ones(len(at))
                late.append(np.array([own[at], known[at], place * ones, column[at], ones, residuals[at], values[at]]))
            totals[:, place], self.written[day, place] = block.sum(axis=1), compress(block.tobytes())
            self._blocks.pop((day, place), None)
        self._late[day] = joined = np.concatenate(late, axis=1)
        last_known = int(joined[1].max(initial=-1))
        head = _Head(
            self._ids.tobytes(), runs.astype(int).tolist(), turns.tolist(), compress(totals.tobytes()), last_known
        )
        self.written[day, LATE] = compress(joined.tobytes())
        self.written[day, HEAD], self._heads[day] = compress(msgspec.msgpack.encode(head)), head
        self.rewritten.append(day)
