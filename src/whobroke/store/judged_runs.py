"""Reads the measured runs that the engine judges. A period includes its high end, and not its low one."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Final, TypeAlias

import msgspec

from whobroke.measure.record import LOTS, Record
from whobroke.model.compression import decompress
from whobroke.store.database import Store

Row: TypeAlias = tuple[bytes, int, int, bytes | None]
IDLE, SPARED = LOTS, LOTS + 1
"""The lots of runs that are not judged: those that did no work, and examples that have outlived retention."""
_MOST_TURNS: Final = 200
_IN_PERIOD: Final = (
    f"FROM runs INDEXED BY runs_by_workflow WHERE workflow = ?1 AND end > ?2 AND end <= ?3 AND lot < {LOTS}"
)
_record: Final = msgspec.msgpack.Decoder(Record).decode
_asked: Final = msgspec.msgpack.Decoder(tuple[str, ...]).decode


def sizes(store: Store) -> list[tuple[str, int, int]]:
    """Each workflow, the busiest first, with how many of its runs are judged and how many are idle."""
    asked = f"""SELECT workflow, sum(lot < {LOTS}), sum(lot = {IDLE}) FROM runs INDEXED BY runs_by_workflow
        GROUP BY workflow ORDER BY 2 DESC"""
    return store.rows(asked)


def count(store: Store, workflow: str, low: int, high: int) -> int:
    return int(store.value(f"SELECT count(*) {_IN_PERIOD}", workflow, low, high))


def bounds(store: Store, workflow: str, low: int, high: int) -> tuple[int, int] | None:
    first, last = (
        store.value(f"SELECT end {_IN_PERIOD} ORDER BY end {way} LIMIT 1", workflow, low, high) for way in ("", "DESC")
    )
    return (first, last) if first else None


def times(store: Store, workflow: str, low: int, high: int) -> list[int]:
    found: list[int] = msgspec.json.decode(
        store.value(f"SELECT json_group_array(end) {_IN_PERIOD}", workflow, low, high)
    )
    return sorted(found)


def latest(store: Store, workflow: str, most: int) -> list[Record]:
    rows = store.rows(f"SELECT record {_IN_PERIOD} ORDER BY end DESC LIMIT ?4", workflow, 0, 2**63 - 1, most)
    return [_record(decompress(data)) for (data,) in rows]


def rows(store: Store, workflow: str, strata: Sequence[tuple[int, int, int]]) -> Iterator[Row]:
    """In order of the runs' start.

    A stratum is a period, and the lot below which its runs are taken. Call this within `store.reading()`.
    """
    asked = f"SELECT start, first, number {_IN_PERIOD} AND lot < ?4"
    numbers = (row[2] for row in sorted(row for stratum in strata for row in store.rows(asked, workflow, *stratum)))
    earlier = """FROM runs AS other INDEXED BY runs_by_conversation
        WHERE other.conversation = runs.conversation AND other.start < runs.start"""
    asked = f"""SELECT record, end,
            iif(conversation IS NULL, 0, (SELECT count(*) FROM (SELECT 1 {earlier} LIMIT {_MOST_TURNS}))),
            iif(conversation IS NULL, NULL,
                (SELECT asked {earlier} AND other.workflow = runs.workflow ORDER BY other.start DESC LIMIT 1))
        FROM json_each(?) AS wanted CROSS JOIN runs ON runs.number = wanted.value"""
    while page := list(islice(numbers, 200)):
        yield from store.rows(asked, page)


def unpacked(row: Row) -> tuple[Record, int, tuple[str, ...] | None]:
    """The run, its turn in its conversation, and what the turn before it asked."""
    data, end, before, previous = row
    run = (record := _record(decompress(data))).run
    run.start, run.end = run.start + end - run.end, end  # They differ if the sender's clock was wrong.
    return record, before + 1, _asked(previous) if previous else None
