"""Stores the sources that are pulled from, and which trace came from which."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final

import msgspec

from whobroke.model.clock import LATEST
from whobroke.model.packing import pack
from whobroke.model.pulling import SourceState
from whobroke.store.database import AMONG, Store

_standing: Final = msgspec.msgpack.Decoder(SourceState).decode
_OURS: Final = "FROM traces INDEXED BY traces_by_start CROSS JOIN origins ON trace = number WHERE source = ?"


def standings(store: Store) -> list[SourceState]:
    return [_standing(body) for (body,) in store.rows("SELECT body FROM sources ORDER BY number")]


def forget(store: Store, key: str) -> None:
    with store.writing():
        store.rows("DELETE FROM sources WHERE key = ?", key)


def of_traces(store: Store, ids: Iterable[str]) -> dict[str, tuple[str, str]]:
    """For those that were pulled, the form of their source's links and their id there."""
    asked = f"""SELECT traces.id, body, coalesce(foreign_id, traces.id) FROM traces
        JOIN origins ON trace = traces.number JOIN sources ON source = sources.number WHERE traces.id IN {AMONG}"""
    return {own: (_standing(body).link, foreign) for own, body, foreign in store.rows(asked, list(ids))}


@dataclass
class Origin:
    """One source."""

    store: Store
    number: int

    @classmethod
    def named(cls, store: Store, key: str, title: str) -> "Origin":
        with store.writing():
            store.rows("INSERT OR IGNORE INTO sources (key, body) VALUES (?, ?)", key, pack(SourceState(title)))
            return cls(store, store.value("SELECT number FROM sources WHERE key = ?", key))

    def standing(self) -> SourceState:
        return _standing(self.store.value("SELECT body FROM sources WHERE number = ?", self.number))

    def save(self, standing: SourceState, ids: Mapping[str, str] | None = None) -> None:
        """`ids` has the tool's id for traces that have just been stored."""
        with self.store.writing():
            self.store.rows("UPDATE sources SET body = ? WHERE number = ?", pack(standing), self.number)
            if ids:
                self.store.rows(
                    """INSERT OR IGNORE INTO origins SELECT number, ?, nullif(json_extract(value, '$[1]'), traces.id)
                    FROM json_each(?) CROSS JOIN traces ON traces.id = json_extract(value, '$[0]')""",
                    self.number,
                    [pair for pair in ids.items() if "".join(pair).isprintable()],
                )

    def counts(self, low: int = 0, high: int = LATEST) -> tuple[int, int]:
        """Of its traces that start in this time, and of their spans."""
        asked = f"SELECT count(*), coalesce(sum(spans), 0) {_OURS} AND start >= ? AND start < ?"
        return tuple(self.store.rows(asked, self.number, low, high)[0])

    def spans(self, low: int, high: int, after: str, most: int) -> tuple[dict[str, list[str]], str | None]:
        start, number = map(int, after.split()) if after else (low, 0)
        asked = f"""SELECT start, number, id, spans {_OURS} AND (start, number) > (?, ?) AND start < ?
            ORDER BY start, number LIMIT ?"""
        chosen, last = {}, None
        for start, number, trace, spans in self.store.rows(asked, self.number, start, number, high, most):  # noqa: B020
            chosen[number] = trace
            if (most := most - max(1, spans)) <= 0:
                last = f"{start} {number}"
                break
        found: dict[str, list[str]] = {trace: [] for trace in chosen.values()}
        asked = f"SELECT DISTINCT trace, id FROM copies WHERE trace IN {AMONG} AND digest >= 0"
        for number, span in self.store.rows(asked, list(chosen)):
            found[chosen[number]].append(span)
        return found, last

    def own_ids(self, foreign: list[str]) -> dict[str, str]:
        asked = f"SELECT foreign_id, id FROM origins JOIN traces ON trace = number WHERE foreign_id IN {AMONG}"
        return dict(self.store.rows(f"{asked} AND source = ?", foreign, self.number))

    def unread(self, versions: Mapping[str, str]) -> set[str]:
        """Of these objects' names, those that have not been read in this version."""
        asked = f"SELECT name, version FROM objects WHERE source = ? AND name IN {AMONG}"
        known = dict(self.store.rows(asked, self.number, list(versions)))
        return {name for name, version in versions.items() if known.get(name) != version}

    def note_read(self, objects: Iterable[tuple[str, str, int | None]]) -> None:
        with self.store.writing():
            self.store.insert("OR REPLACE INTO objects", [(self.number, *each) for each in objects])

    def forget_objects(self, before: int) -> None:
        with self.store.writing():
            self.store.rows("DELETE FROM objects WHERE source = ? AND day < ?", self.number, before)

    def objects_read(self) -> int:
        return int(self.store.value("SELECT count(*) FROM objects WHERE source = ?", self.number))
