"""Work that one tick keeps for the next. Any of it may be deleted at any time."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from whobroke.store.database import Store


class Stretch(NamedTuple):
    """The runs that start from `low` until just before `high`."""

    low: int
    high: int
    stamp: str


def stamp_of(store: Store, low: int, high: int) -> str:
    """A run gets a higher number whenever it is measured, so no change to these runs leaves this as it was."""
    asked = """SELECT count(*), max(number) FROM runs INDEXED BY runs_by_start
        WHERE start >= ? AND start < ? AND first NOT IN (SELECT trace FROM spared)"""
    return str(store.rows(asked, low, high)[0])


def stretches(store: Store) -> list[Stretch]:
    return [Stretch(*row) for row in store.rows("SELECT low, high, stamp FROM batches ORDER BY low")]


def batch(store: Store, low: int) -> bytes:
    return bytes(store.value("SELECT body FROM batches WHERE low = ?", low))


def memo(store: Store, workflow: str) -> bytes | None:
    found: bytes | None = store.value("SELECT body FROM memos WHERE workflow = ?", ascii(workflow))
    return found


def keep(
    store: Store, erased: int, lows: Iterable[int], batches: Mapping[Stretch, bytes], memos: Mapping[str, bytes]
) -> None:
    """`lows` are all the stretches in use. If runs were erased since the count `erased`, this might hold them."""
    with store.writing():
        if (store.fact("erased") or 0) == erased:
            store.rows("DELETE FROM batches WHERE low NOT IN (SELECT value FROM json_each(?))", list(lows))
            store.insert("OR REPLACE INTO batches", [(*stretch, body) for stretch, body in batches.items()])
            store.rows("DELETE FROM memos")
            store.insert("INTO memos", [(ascii(workflow), body) for workflow, body in memos.items()])


def forget_runs(store: Store, first: int, last: int) -> None:
    store.rows("DELETE FROM batches WHERE low <= ? AND high > ?", last, first)
    store.count("erased")


def forget_memos(store: Store) -> None:
    """They may quote a run's prompt."""
    store.rows("DELETE FROM memos")
