"""Gathers telemetry, arriving in any order, into one group per run.

Only an index has to stay in memory: past a budget, the spans wait in a compressed temporary file.
"""

import pickle
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from typing import IO, Final, Self

from whobroke.ingest.dialects.scores import response_id
from whobroke.model.errors import InputError
from whobroke.model.telemetry import Remark, Span, Telemetry

IN_MEMORY: Final = 96 * 2**20
"""Bytes of input to hold. As Python objects they take two to three times as much."""


class Grouper(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._held: defaultdict[str, list[Telemetry]] = defaultdict(list)
        self._size = 0
        self._spool: IO[bytes] | None = None
        self._spooled: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._starts: dict[str, int] = {}
        self._links: list[tuple[str, str]] = []
        self._by_response: defaultdict[str, list[Remark]] = defaultdict(list)
        self._unplaced = 0

    def __enter__(self) -> Self:
        return self

    def add(self, items: list[Telemetry], size: int) -> None:
        """`size` is how many bytes of input the items came from."""
        held, starts = self._held, self._starts
        for item in items:
            trace = item.trace_id
            if isinstance(item, Span):
                if item.start <= starts.get(trace, item.start):
                    starts[trace] = item.start
                if item.links:
                    self._links += [(trace, other) for other in item.links if other and other != trace]
            elif not trace:
                if response := response_id(item.event.attributes):
                    self._by_response[response].append(item)
                else:
                    self._unplaced += 1
                continue
            held[trace].append(item)
        self._size += size
        if self._size > IN_MEMORY:
            try:
                self._spill()
            except OSError as error:
                cause = f"cannot hold the spans while they are sorted: {error.strerror}"
                raise InputError(tempfile.gettempdir(), cause, "Set TMPDIR to a folder with more room.") from None

    def groups(self) -> list[list[str]]:
        """The trace ids of each run, runs and ids in order of their start. Links join traces."""
        leaders: dict[str, str] = {}

        def leader(trace: str) -> str:
            while (above := leaders.get(trace, trace)) != trace:
                leaders[trace] = leaders.get(above, above)
                trace = leaders[trace]
            return trace

        for one, other in self._links:
            leaders[leader(one)] = leader(other)
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for _, trace in sorted(zip(self._starts.values(), self._starts, strict=True)):
            groups[leader(trace) if leaders else trace].append(trace)
        return list(groups.values())

    def take(self, traces: list[str]) -> list[Telemetry]:
        items: list[Telemetry] = []
        for trace in traces:
            for offset, length in self._spooled.pop(trace, ()):
                items += self._load(offset, length)
            items += self._held.pop(trace, ())
        if self._by_response:
            for span in [item for item in items if isinstance(item, Span)]:
                for remark in self._by_response.pop(response_id(span.attributes) or "", ()):
                    items.append(Remark(span.trace_id, span.span_id, remark.event))
        return items

    def stray_remarks(self) -> int:
        """Once every group is taken: the log records and scores whose trace never came."""
        spooled = sum(len(self._load(*part)) for parts in self._spooled.values() for part in parts)
        return self._unplaced + spooled + sum(map(len, self._held.values())) + sum(map(len, self._by_response.values()))

    def _spill(self) -> None:
        import zstandard

        if self._spool is None:  # Unnamed and private to this process, which makes pickle safe here.
            self._spool = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        compress = zstandard.ZstdCompressor(level=1).compress
        for trace, items in self._held.items():
            block = compress(pickle.dumps(items, protocol=5))
            self._spooled[trace].append((self._spool.tell(), len(block)))
            self._spool.write(block)
        self._spool.flush()
        self._held.clear()
        self._size = 0

    def _load(self, offset: int, length: int) -> list[Telemetry]:
        import zstandard

        assert self._spool is not None
        self._spool.seek(offset)
        items: list[Telemetry] = pickle.loads(zstandard.decompress(self._spool.read(length)))
        return items
