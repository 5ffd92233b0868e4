"""Adds telemetry to a store, so that what comes twice counts once."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple

from msgspec import Raw, Struct

from whobroke.ingest.dialects.scores import read_score, response_id
from whobroke.ingest.jsontext import as_name
from whobroke.model.clock import SECOND
from whobroke.model.errors import InputError
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.packing import pack
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry
from whobroke.store.blocks import Block
from whobroke.store.database import Store

RESPONSE: Final = "response "
"""With a model response's id, this stands in for the trace id of a score that names only that response."""
CONVERSATION: Final = f"{RESPONSE}conversation "
"""With a conversation's id, this does the same for a score of a whole conversation."""
_BLOCK_BYTES: Final = 2**19
_NO_RESOURCE: Final[Attributes] = {}
# A run is measured once its spans have stopped coming. The root comes last, and a long run is dear to measure twice.
_UPSERT: Final = f"""
    ON CONFLICT (id) DO UPDATE SET
        start = CASE
            WHEN NOT excluded.spans THEN start WHEN spans THEN min(start, excluded.start) ELSE excluded.start
        END,
        spans = spans + excluded.spans,
        bytes = bytes + excluded.bytes,
        rooted = rooted OR excluded.rooted,
        revision = revision + 1,
        due = excluded.due - (rooted AND NOT excluded.rooted) * {6 * SECOND} + spans * {SECOND // 5000}
"""


class Added(NamedTuple):
    spans: int = 0
    remarks: int = 0
    repeated: int = 0
    unplaced: int = 0
    """Log records that name neither a trace nor a model response. They are not kept."""


class _Copy(Struct, gc=False):
    item: Telemetry
    id: str
    digest: int
    resource: Attributes
    packed: bytes
    first: bool = True
    """False for another state of a known span, such as its second half."""


def refuse_forgotten_privacy(store: Store, privacy: PrivacySettings | None) -> None:
    """A store that has been given privacy settings takes no telemetry from someone who merely forgot them."""
    if privacy is None and store.fact("private"):
        remedy = "Give the same settings with --config. To go back to the defaults, write an empty [privacy] table."
        raise InputError(store.path, "was filled under [privacy] settings, and there are none here", remedy)


def add(store: Store, items: list[Telemetry], now: int) -> Added:
    """When this returns, the items are on disk."""
    traces, unplaced = _by_trace(items)
    if not traces:
        return Added(unplaced=unplaced)
    with store.writing():
        _drop_known(store, traces)
        if traces:
            spans, remarks = _write(store, traces, now)
        else:
            spans = remarks = 0
    return Added(spans, remarks, len(items) - unplaced - spans - remarks, unplaced)


def _by_trace(items: list[Telemetry]) -> tuple[dict[str, list[_Copy]], int]:
    traces: defaultdict[str, list[_Copy]] = defaultdict(list)
    unplaced = 0
    for item in items:
        if isinstance(item, Span):
            resource, item.resource = item.resource, _NO_RESOURCE
            packed, item.resource = pack(item), resource
            traces[item.trace_id].append(_Copy(item, item.span_id, zlib.crc32(packed), resource, packed))
        elif trace := item.trace_id or _stand_in(item.event):
            name = hashlib.blake2b(packed := pack(item), digest_size=12).hexdigest()
            traces[trace].append(_Copy(item, name, -1, _NO_RESOURCE, packed))
        else:
            unplaced += 1
    return traces, unplaced


def _stand_in(event: Event) -> str | None:
    if response := response_id(event.attributes):
        return f"{RESPONSE}{response!a}"
    conversation = as_name(event.attributes.get("gen_ai.conversation.id"))
    return f"{CONVERSATION}{conversation!a}" if conversation and read_score(event, None) else None


def _drop_known(store: Store, traces: dict[str, list[_Copy]]) -> None:
    known: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
    if seen := store.rows("SELECT id, number FROM traces WHERE id IN (SELECT value FROM json_each(?))", list(traces)):
        names = {number: trace for trace, number in seen}
        for number, span, digest in store.rows(
            """SELECT trace, copies.id, digest FROM json_each(?) CROSS JOIN copies
            ON trace = json_extract(value, '$[0]') AND copies.id = json_extract(value, '$[1]')""",
            [(number, copy.id) for trace, number in seen for copy in traces[trace]],
        ):
            known[names[number]].add((span, digest))
    for trace, copies in list(traces.items()):
        if trace in known or len({copy.id for copy in copies}) < len(copies):
            held = known[trace]
            ids, fresh = {span for span, _ in held}, []
            for copy in copies:
                if (copy.id, copy.digest) not in held:
                    copy.first = copy.id not in ids
                    held.add((copy.id, copy.digest))
                    ids.add(copy.id)
                    fresh.append(copy)
            traces[trace] = fresh
            if not fresh:
                del traces[trace]


def _write(store: Store, traces: dict[str, list[_Copy]], now: int) -> tuple[int, int]:
    rows, links, spans, remarks = [], set(), 0, 0
    for trace, copies in traces.items():
        start, count, size, rooted = 0, 0, 0, False
        for copy in copies:
            size += len(copy.packed)
            if type(span := copy.item) is Span:
                count += copy.first
                if not start or span.start < start:
                    start = span.start
                if not span.parent_id:
                    rooted = True
                if span.links:
                    links |= {(trace, other) for other in span.links if other and other != trace}
            else:
                remarks += 1
        spans += count
        rows.append((trace, start, count, size, rooted))
    numbers, index = note_traces(store, rows, list(links), now), []
    for part in _parts(traces):
        block = add_block(store, _block(part))
        index += [(numbers[trace], copy.id, copy.digest, block) for trace, copies in part.items() for copy in copies]
    store.insert("INTO copies", index)
    return spans, remarks


def note_traces(
    store: Store, grown: list[tuple[str, int, int, int, bool]], links: list[tuple[str, str]], now: int
) -> dict[str, int]:
    """Makes these traces due to be measured, and returns their numbers.

    Each comes with the start, the count and the bytes of its new spans, and whether its root is among them.
    """
    rows = [
        (trace, start or now, spans, size, rooted, 0, now + (1 if rooted else 7) * SECOND)
        for trace, start, spans, size, rooted in grown
    ]
    store.insert("INTO traces (id, start, spans, bytes, rooted, revision, due)", rows, _UPSERT)
    store.insert("OR IGNORE INTO links", links)
    store.count("spans", sum(row[2] for row in grown))
    asked = "SELECT id, number FROM traces WHERE id IN (SELECT value FROM json_each(?))"
    return dict(store.rows(asked, [row[0] for row in grown]))


def add_block(store: Store, block: Block) -> int:
    return int(store.value("INSERT INTO blocks (data) VALUES (?) RETURNING number", block.packed()))


def _parts(traces: dict[str, list[_Copy]]) -> Iterator[dict[str, list[_Copy]]]:
    """Blocks large enough to compress well, and small enough to open for one trace."""
    part, size = {}, 0
    for trace, copies in traces.items():
        part[trace] = copies
        if (size := size + sum([len(copy.packed) for copy in copies])) > _BLOCK_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part


def _block(traces: dict[str, list[_Copy]]) -> Block:
    resources = {id(copy.resource): copy.resource for copies in traces.values() for copy in copies}
    places = {key: place for place, key in enumerate(resources)}
    return Block(
        list(resources.values()),
        {
            trace: Raw(pack([(places[id(copy.resource)], Raw(copy.packed)) for copy in copies]))
            for trace, copies in traces.items()
        },
    )
