"""Packs telemetry that arrived together into a block, by trace, with each resource written once."""

from typing import Final

import msgspec
from msgspec import Raw, Struct

from whobroke.model.compression import compress, decompress
from whobroke.model.packing import pack
from whobroke.model.places import Entry, Url
from whobroke.model.telemetry import Attributes, Span, Telemetry


class Block(Struct, array_like=True):
    resources: list[Attributes]
    traces: dict[str, Raw]
    """For each trace, pairs of an index into `resources` (-1 for none) and a span or remark."""
    url: str = ""
    """If it is given, the telemetry is still in this object of a bucket, and each trace's list here is empty."""
    size: int = 0

    @property
    def entry(self) -> Entry:
        return Entry(Url(self.url), self.size)

    def packed(self) -> bytes:
        return compress(pack(self))

    def items(self, trace: str) -> list[Telemetry]:
        found = []
        for resource, item in _items(self.traces[trace]):
            if type(item) is Span:
                item.resource = self.resources[resource]
            found.append(item)
        return found

    def without(self, traces: set[str]) -> "Block":
        kept = {trace: raw for trace, raw in self.traces.items() if trace not in traces}
        used = {resource for raw in kept.values() for resource, _ in _pairs(raw)} if len(self.resources) > 1 else {0}
        resources = [each if index in used else {} for index, each in enumerate(self.resources)]
        return Block(resources, kept, self.url, self.size)


_block: Final = msgspec.msgpack.Decoder(Block).decode
_items: Final = msgspec.msgpack.Decoder(list[tuple[int, Telemetry]]).decode
_pairs: Final = msgspec.msgpack.Decoder(list[tuple[int, Raw]]).decode


def unpacked(data: bytes) -> Block:
    return _block(decompress(data))


def reference_to(entry: Entry, traces: list[str]) -> Block:
    return Block([], dict.fromkeys(traces, Raw(pack([]))), entry.name, entry.size)


def block_of(trace: str, items: list[Telemetry]) -> Block:
    resources = [item.resource if type(item) is Span else {} for item in items]
    return Block(resources, {trace: Raw(pack(list(enumerate(items))))})
