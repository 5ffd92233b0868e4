"""Packs telemetry by trace, to wait on disk or to go to another process."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final

import msgspec

from whobroke.ingest.dialects.scores import response_id
from whobroke.ingest.twins import RecordedCall, links_to_twins, recording_of
from whobroke.model.compression import compress, decompress
from whobroke.model.packing import pack
from whobroke.model.telemetry import Remark, Span, Telemetry

_decode: Final = msgspec.msgpack.Decoder(list[Telemetry]).decode


@dataclass
class Ties:
    """What reaches from one trace to another."""

    links: list[tuple[str, str]] = field(default_factory=list)
    by_response: defaultdict[str, list[Remark]] = field(default_factory=lambda: defaultdict(list))
    """Scores that name only a model's response."""
    unplaced: int = 0
    lone: list[RecordedCall] = field(default_factory=list)
    """Model calls that are a trace's root. Each may be a second record of a call in another trace."""

    def merge(self, other: "Ties") -> None:
        self.links += other.links
        self.unplaced += other.unplaced
        self.lone += other.lone
        for response, remarks in other.by_response.items():
            self.by_response[response] += remarks

    def link_twins(self, items: Iterable[Telemetry]) -> None:
        """Join each lone call to the trace that has it too. `items` are read only if there is a lone call."""
        if self.lone:
            self.links += links_to_twins(sorted(set(self.lone), key=attrgetter("end", "start", "trace")), items)
            self.lone = []

    def leaders(self) -> dict[str, str]:
        """For each linked trace, the one that stands for its run."""
        above: dict[str, str] = {}

        def leader(trace: str) -> str:
            while (next_up := above.get(trace, trace)) != trace:
                above[trace] = above.get(next_up, next_up)
                trace = above[trace]
            return trace

        for one, other in self.links:
            above[leader(one)] = leader(other)
        return {trace: leader(trace) for trace in above}


@dataclass
class PackedTraces:
    packed: dict[str, bytes] = field(default_factory=dict)
    starts: dict[str, int] = field(default_factory=dict)
    """Of the traces that have a span."""
    ties: Ties = field(default_factory=Ties)

    def link_twins(self) -> None:
        unpacker = Unpacker({})
        self.ties.link_twins(item for parcel in self.packed.values() for item in unpacker.items([parcel]))


def sort_into(held: defaultdict[str, list[Telemetry]], parcels: PackedTraces, items: list[Telemetry]) -> None:
    starts, ties = parcels.starts, parcels.ties
    for item in items:
        trace = item.trace_id
        if isinstance(item, Span):
            if item.start <= starts.get(trace, item.start):
                starts[trace] = item.start
            if not item.parent_id and (call := recording_of(item)):
                ties.lone.append(call)
            if item.links:
                ties.links += [(trace, other) for other in item.links if other and other != trace]
        elif not trace:
            if response := response_id(item.event.attributes):
                ties.by_response[response].append(item)
            else:
                ties.unplaced += 1
            continue
        held[trace].append(item)


def packed(held: Mapping[str, list[Telemetry]]) -> dict[str, bytes]:
    return {trace: pack_items(items) for trace, items in held.items()}


def pack_items(items: list[Telemetry]) -> bytes:
    return compress(pack(items))


def unpack_items(parcel: bytes) -> list[Telemetry]:
    return _decode(decompress(parcel))


def pack_traces(documents: Iterable[tuple[list[Telemetry], int]]) -> PackedTraces:
    held, parcels = defaultdict[str, list[Telemetry]](list), PackedTraces()
    for items, _ in documents:
        sort_into(held, parcels, items)
    parcels.packed = packed(held)
    return parcels


class Unpacker:
    def __init__(self, by_response: Mapping[str, Sequence[Remark]]) -> None:
        self._by_response = by_response
        self.answered: set[str] = set()

    def items(self, parcels: Iterable[bytes], more: Iterable[Telemetry] = ()) -> list[Telemetry]:
        """Of one run, with the scores of its model responses."""
        items: list[Telemetry] = []
        for parcel in parcels:
            items += unpack_items(parcel)
        items += more
        if self._by_response:
            calls = {response_id(item.attributes) or "": item for item in items if isinstance(item, Span)}
            for response, span in calls.items():
                if remarks := self._by_response.get(response):
                    items += [Remark(span.trace_id, span.span_id, remark.event) for remark in remarks]
                    self.answered.add(response)
        return items
