"""Gathers telemetry, arriving in any order, into one group per run.

Only an index has to stay in memory: past a budget, the spans wait in a compressed temporary file.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Final, Self

from whobroke.ingest.packed_traces import PackedTraces, Ties, Unpacker, packed, sort_into
from whobroke.model.errors import InputError
from whobroke.model.telemetry import Telemetry

IN_MEMORY: Final = 96 * 2**20
"""Bytes of input to hold. As Python objects they take two to three times as much."""
_ONCE_SPILLED: Final = 1 / 12
"""Of that. Larger input must be spilled anyway, and Python would keep the memory that it had once taken."""


class Grouper(ExitStack):
    def __init__(self, expected: int = 0) -> None:
        """`expected` is how many bytes of input will come, as far as that is known."""
        super().__init__()
        self._too_large = expected > IN_MEMORY
        self._held: defaultdict[str, list[Telemetry]] = defaultdict(list)
        self._size = 0
        self._spool: IO[bytes] | None = None
        self._spooled: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._index = PackedTraces()
        self._unpacker = Unpacker(self.ties.by_response)

    def __enter__(self) -> Self:
        return self

    @property
    def ties(self) -> Ties:
        return self._index.ties

    def add(self, items: list[Telemetry], size: int) -> None:
        """`size` is how many bytes of input the items came from."""
        sort_into(self._held, self._index, items)
        self._size += size
        if self._size > IN_MEMORY * (_ONCE_SPILLED if self._too_large or self._spool else 1):
            self.spill()

    def spill(self) -> None:
        self._write(packed(self._held))
        self._held.clear()
        self._size = 0

    def merge(self, parcels: PackedTraces) -> None:
        self._write(parcels.packed)
        self.ties.merge(parcels.ties)
        starts = self._index.starts
        starts |= {trace: min(start, starts.get(trace, start)) for trace, start in parcels.starts.items()}

    def groups(self) -> list[list[str]]:
        """The trace ids of each run, runs and ids in order of their start. Links join traces."""
        self.ties.link_twins(self._each_item())
        leaders, starts = self.ties.leaders(), self._index.starts
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for _, trace in sorted(zip(starts.values(), starts, strict=True)):
            groups[leaders.get(trace, trace)].append(trace)
        return list(groups.values())

    def take(self, traces: list[str]) -> list[Telemetry]:
        held = [item for trace in traces for item in self._held.pop(trace, ())]
        return self._unpacker.items(self.take_packed(traces) if self._spool else (), held)

    def take_packed(self, traces: list[str]) -> list[bytes]:
        """What has been spilled."""
        return [self._read(*part) for trace in traces for part in self._spooled.pop(trace, ())]

    def stray_remarks(self) -> int:
        """Once every group is taken: the log records and scores whose trace never came."""
        unanswered = (remarks for name, remarks in self.ties.by_response.items() if name not in self._unpacker.answered)
        return self.ties.unplaced + len(self.take(list({*self._spooled, *self._held}))) + sum(map(len, unanswered))

    def _each_item(self) -> Iterator[Telemetry]:
        for items in self._held.values():
            yield from items
        unpacker = Unpacker({})
        for parts in self._spooled.values():
            yield from unpacker.items(self._read(*part) for part in parts)

    def _read(self, offset: int, length: int) -> bytes:
        assert self._spool is not None
        self._spool.seek(offset)
        return self._spool.read(length)

    def _write(self, parcels: dict[str, bytes]) -> None:
        try:
            if self._spool is None:  # It has no name, so nothing that was not redacted can be left behind.
                self._spool = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            at = self._spool.tell()
            for trace, parcel in parcels.items():
                self._spooled[trace].append((at, len(parcel)))
                at += self._spool.write(parcel)
            self._spool.flush()
        except OSError as error:
            cause = f"cannot hold the spans while they are sorted: {error.strerror}"
            raise InputError(tempfile.gettempdir(), cause, "Set TMPDIR to a folder with more room.") from None
