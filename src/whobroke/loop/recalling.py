"""A store's histories, from the batches that earlier ticks made. Only runs that are new or have changed are read."""

import logging
import pickle
from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, Final, NamedTuple

import zstandard

from whobroke.loop.histories import Histories, joined
from whobroke.loop.memory import Memory, Recall
from whobroke.measure.batch import Batch, BatchWriter
from whobroke.measure.joining import Bookmark, TableBuilder
from whobroke.model.pickling import unpickled
from whobroke.model.settings import Settings
from whobroke.store import memos, runs
from whobroke.store.blocks import compress
from whobroke.store.database import Store
from whobroke.store.memos import Stretch

RUNS: Final = 500
_SPANS: Final = 20_000
"""A batch is closed at either. The runs after the last one are read in every tick."""


class Memo(NamedTuple):
    memory: Memory
    bookmark: Bookmark | None = None
    spans: Mapping[int, int] = {}
    """The spans in each stretch up to the bookmark. A late score changes a run, and not how it was set up."""


@cache
def _code() -> bytes:
    """What other code has worked out is not used."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return blake2b(b"".join(map(Path.read_bytes, files)), digest_size=8).hexdigest().encode()


def _frozen(value: object) -> bytes:
    return compress(pickle.dumps(value, 5))


def _thawed(body: bytes) -> Any:
    return unpickled(zstandard.decompress(body))


class Recollection:
    """Make it within `store.reading()`."""

    def __init__(self, store: Store, settings: Settings, trimmed: set[str]) -> None:
        self._store, self._settings, self._trimmed = store, settings, trimmed
        self._erased = store.fact("erased") or 0
        self._prefix = blake2b(_code() + repr(settings.changes).encode(), digest_size=8).hexdigest()
        self._fresh: dict[Stretch, bytes] = {}
        self._spans: dict[int, int] = {}
        self._closed = 0
        self.recalls: dict[str, Recall] = {}
        bodies, tail = self._bring_up_to_date()
        batches = (_thawed(body or memos.batch(store, low)) for low, body in bodies.items())
        self.histories: Histories
        self.histories, builders = joined((each for part in (batches, [tail]) for each in part), self._builder)
        self._bookmarks = {name: builder.bookmark for name, builder in builders.items()}

    def _bring_up_to_date(self) -> tuple[dict[int, bytes | None], Batch]:
        """The body of each stretch, or None if it is the stored one, and the runs after the last stretch."""
        bodies: dict[int, bytes | None] = {}
        for low, high, stamp in memos.stretches(self._store):
            if stamp.rpartition(" ")[0] == self._stamp(low, high):
                self._close(*self._read(low, bodies), low, bodies)
                bodies[low], self._spans[low], self._closed = None, int(stamp.rpartition(" ")[2]), high
            elif self._closed < high and self._has_later(high):  # The same boundaries keep the bookmarks good.
                self._close(*self._read(high, bodies), high, bodies)
        return bodies, self._read(None, bodies)[0].finish()

    def _has_later(self, time: int) -> bool:
        return next(runs.records(self._store, time, page=1), None) is not None

    def _read(self, until: int | None, bodies: dict[int, bytes | None]) -> tuple[BatchWriter, int]:
        """From the end of the last stretch, closing those that fill up. Returns what is left, and its spans."""
        writer, count, spans, last = BatchWriter(self._settings), 0, 0, 0
        for start, record in runs.records(self._store, self._closed, until):
            if (count >= RUNS or spans >= _SPANS) and start > last:
                self._close(writer, spans, start, bodies)
                writer, count, spans = BatchWriter(self._settings), 0, 0
            writer.add(record)
            count, spans, last = count + 1, spans + record.run.spans, start
        return writer, spans

    def _close(self, writer: BatchWriter, spans: int, high: int, bodies: dict[int, bytes | None]) -> None:
        if spans:
            low = self._closed
            self._fresh[Stretch(low, high, f"{self._stamp(low, high)} {spans}")] = bodies[low] = _frozen(
                writer.finish()
            )
            self._spans[low], self._closed = spans, high

    def _stamp(self, low: int, high: int) -> str:
        return f"{self._prefix} {memos.stamp_of(self._store, low, high)}"

    def _builder(self, workflow: str) -> TableBuilder:
        body, prefix = memos.memo(self._store, workflow), self._prefix.encode()
        memo = Memo(Memory())
        try:
            memo = _thawed(body[len(prefix) :]) if body and body.startswith(prefix) else memo
        except pickle.UnpicklingError as error:  # A slow verdict is better than none.
            logging.getLogger("whobroke").error("a fault in whobroke: the last tick's work is not used, as %s", error)
        trimmed, bookmark = workflow in self._trimmed, memo.bookmark
        self.recalls[workflow] = Recall(memo.memory, trimmed)
        covered = [(low, spans) for low, spans in self._spans.items() if bookmark and low <= bookmark.time]
        before = list(memo.spans.items())
        if trimmed:  # Stretches have gone from the start, and the first that is left has lost runs.
            covered, before = covered[1:], before[len(before) - len(covered) + 1 :]
        fits = bookmark and bookmark.time < self._closed and covered == before
        return TableBuilder(workflow, self._settings, bookmark if fits else None, self._closed - 1)

    def keep(self) -> None:
        """For the next tick."""
        found = {
            name: self._prefix.encode() + _frozen(Memo(recall.kept, self._bookmarks[name], self._spans))
            for name, recall in self.recalls.items()
        }
        memos.keep(self._store, self._erased, self._spans, self._fresh, found)
