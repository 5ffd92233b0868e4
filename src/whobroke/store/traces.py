"""Reads telemetry back, and gathers it into runs as `ingest.grouping` gathers a file's."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from operator import attrgetter
from typing import Final, NamedTuple

from whobroke.ingest.dialects.scores import response_id
from whobroke.ingest.dialects.tables import FIELDS
from whobroke.ingest.objects import traces_in
from whobroke.ingest.privacy import cleaned, in_force
from whobroke.ingest.twins import NEAR, links_to_twins, recording_of
from whobroke.model.clock import LATEST
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.places import Entry
from whobroke.model.telemetry import Remark, Span, Telemetry
from whobroke.model.text import plural
from whobroke.store.blocks import Block, block_of, unpacked
from whobroke.store.database import Store
from whobroke.store.receiving import CONVERSATION, RESPONSE, refuse_forgotten_privacy

_HELD_BYTES: Final = 4 * 2**20
_LONE_SPANS: Final = 2
"""A client's span for a model call, and perhaps one for its HTTP request."""
_PAGE: Final = 2000
_RESPONSE_KEYS: Final = frozenset(FIELDS["response_id"])
_SELECT: Final = "SELECT start, id, number, spans, bytes, rooted, revision, run FROM traces"


class Trace(NamedTuple):
    start: int
    id: str
    number: int
    spans: int
    bytes: int
    rooted: bool
    revision: int
    run: int | None


class Group(NamedTuple):
    """One run's telemetry. It has no spans if only a score or a log record has come so far."""

    traces: list[Trace]
    """Those with spans, in order of their start, and then the others."""
    items: list[Telemetry]
    responses: list[tuple[int, str]]
    """Each model response's trace number, and the name under which scores for it are kept."""


def _traces(store: Store, rest: str, *values: object) -> list[Trace]:
    return [Trace(*row) for row in store.rows(f"{_SELECT} {rest}", *values)]


def due(store: Store, now: int, most: int) -> list[Trace]:
    return _traces(store, "WHERE due <= ? ORDER BY due DESC LIMIT ?", now, most)


def named(store: Store, ids: Iterable[str]) -> list[Trace]:
    return _traces(store, "WHERE id IN (SELECT value FROM json_each(?))", list(ids))


def starting_with(store: Store, prefix: str, most: int = 1000) -> list[Trace]:
    return sorted(_traces(store, "WHERE id BETWEEN ?1 AND ?1 || char(1114111) AND spans LIMIT ?2", prefix, most))


def in_order(store: Store, since: int = 0, until: int = LATEST, *, bare: bool = False) -> Iterator[Trace]:
    """By start. `bare` includes those of which no span has come."""
    last = since, ""
    rest = "WHERE (start, id) > (?, ?) AND start <= ? AND (spans OR ?) ORDER BY start, id LIMIT ?"
    while page := _traces(store, rest, *last, until, bare, _PAGE):
        yield from page
        last = page[-1][:2]


def groups(store: Store, traces: Iterable[Trace]) -> Iterator[Iterator[Group]]:
    """The run of each trace, once, in batches that memory should hold. Take each batch whole before the next."""
    taken: set[str] = set()
    batch, size = [], 0
    for trace in traces:
        batch.append(trace)
        if (size := size + trace.bytes + 500) > _HELD_BYTES:
            yield _load(store, batch, taken)
            batch, size = [], 0
    if batch:
        yield _load(store, batch, taken)


def families(store: Store, traces: list[Trace], taken: set[str]) -> list[list[Trace]]:
    """Each trace with those that links join it to. `taken` gains the linked ones, which are then passed over."""
    neighbours = """SELECT other FROM links WHERE trace IN (SELECT value FROM json_each(?1))
        UNION SELECT trace FROM links WHERE other IN (SELECT value FROM json_each(?1))"""
    any_linked = store.rows(neighbours, [trace.id for trace in traces])
    found = []
    for trace in (trace for trace in traces if trace.id not in taken):
        members, edge = {trace.id}, [trace.id]
        while any_linked and (edge := [other for (other,) in store.rows(neighbours, edge) if other not in members]):
            members.update(edge)
        if len(members) > 1:
            taken |= members
            found.append(sorted(named(store, members), key=lambda each: (not each.spans, each)))
        else:
            found.append([trace])
    return [family for family in found if family]


def _load(store: Store, traces: list[Trace], taken: set[str]) -> Iterator[Group]:
    """Each run is unpacked only when its turn comes, which keeps the work in the processor's cache."""
    with store.reading():
        joined = families(store, traces, taken)
        blocks = _blocks(store, [trace for family in joined for trace in family])
        any_scored = store.value("SELECT 1 FROM traces WHERE id BETWEEN ?1 AND ?1 || '~'", RESPONSE)
    for family in (each for each in joined if all(blocks[trace.id] for trace in each)):  # The others are gone.
        items = [item for trace in family for block in blocks[trace.id] for item in block.items(trace.id)]
        yield group_of(family, items, _scores_of(store, _calls_in(items), family[0]) if any_scored else {})


def group_of(family: list[Trace], items: list[Telemetry], scores: Mapping[str, list[Telemetry]]) -> Group:
    """Of the `scores`, it gains those that name one of its model responses, or its conversation once it had begun."""
    calls, first, numbers = _calls_in(items), family[0], {trace.id: trace.number for trace in family}
    items += [
        Remark(*((calls[name].trace_id, calls[name].span_id) if name in calls else (first.id, "")), item.event)
        for name, found in scores.items()
        for item in found
        if type(item) is Remark
        and (name in calls or (name.startswith(CONVERSATION) and not 0 < item.event.time < first.start))
    ]
    return Group(family, items, [(numbers[span.trace_id], name) for name, span in calls.items()])


def _calls_in(items: list[Telemetry]) -> dict[str, Span]:
    return {
        f"{RESPONSE}{response_id(span.attributes)!a}": span
        for span in items
        if type(span) is Span and not _RESPONSE_KEYS.isdisjoint(span.attributes)
    }


def link_twins(store: Store, measured: list[tuple[Trace, int]]) -> None:
    """Join each model call that is a trace of its own to the trace that has it too. Both are then measured again.

    `measured` has the first trace and the end of each run that has just been saved. Either twin may have come first.
    """
    within = f"""SELECT traces.id, json_extract(value, '$[0]') AS other FROM json_each(?) CROSS JOIN traces
        ON start BETWEEN json_extract(value, '$[1]') AND json_extract(value, '$[2]')
        WHERE spans <= {_LONE_SPANS} AND rooted AND traces.id != other"""
    around = f"""SELECT ?1, first FROM (SELECT first, start FROM runs WHERE end >= ?3 - {NEAR} ORDER BY end LIMIT 300)
        WHERE start <= ?2 AND first != ?1"""
    times = [(trace.id, trace.start, end) for trace, end in measured]
    with store.reading():
        near = store.rows(within, times)
        for (trace, _), each in zip(measured, times, strict=True):
            near += store.rows(around, *each) if trace.rooted and trace.spans <= _LONE_SPANS else ()
        roots = (item for item in _items(store, {one for one, _ in near}) if type(item) is Span and not item.parent_id)
        lone = {call.trace: call for call in map(recording_of, roots) if call}
        others = _items(store, {other for one, other in near if one in lone})
        links = links_to_twins(sorted(lone.values(), key=attrgetter("end")), others) if lone else []
    with store.writing() if links else nullcontext():
        for link in links:
            if store.rows("INSERT OR IGNORE INTO links VALUES (?, ?) RETURNING 1", *link):
                store.rows("UPDATE traces SET due = 1, revision = revision + 1 WHERE id IN (?, ?)", *link)


def _items(store: Store, ids: set[str]) -> Iterator[Telemetry]:
    for trace, blocks in _blocks(store, named(store, ids)).items() if ids else ():
        for block in blocks:
            yield from block.items(trace)


def _scores_of(store: Store, responses: Iterable[str], first: Trace) -> dict[str, list[Telemetry]]:
    with store.reading():
        asked = "SELECT id FROM responses WHERE trace = ?1 AND id BETWEEN ?2 AND ?2 || '~'"
        return scores_named(store, [*responses, *(name for (name,) in store.rows(asked, first.number, CONVERSATION))])


def scores_named(store: Store, names: Iterable[str]) -> dict[str, list[Telemetry]]:
    """Those that are kept under the name of a model response or of a conversation."""
    blocks = _blocks(store, named(store, names))
    return {name: [item for block in found for item in block.items(name)] for name, found in blocks.items()}


def holders(store: Store, traces: list[Trace]) -> tuple[defaultdict[str, list[Block]], dict[Entry, set[str]]]:
    """For each trace, its own part of each block that has some of it. Also the traces that each object holds."""
    found, objects = defaultdict[str, list[Block]](list), dict[Entry, set[str]]()
    wanted = {trace.id for trace in traces}
    for number in blocks_of(store, traces):
        block = unpacked(store.value("SELECT data FROM blocks WHERE number = ?", number))
        for trace in wanted.intersection(block.traces):
            if block.url:
                objects.setdefault(block.entry, set()).add(trace)
            else:
                found[trace].append(Block(block.resources, {trace: block.traces[trace].copy()}))
    return found, objects


def _blocks(store: Store, traces: list[Trace]) -> defaultdict[str, list[Block]]:
    """What is in a bucket is fetched and redacted. A trace that has lost one of its objects gets no blocks at all."""
    (found, objects), lost = holders(store, traces), set[str]()
    if objects:
        privacy = privacy_of(store)
        for trace, items in traces_in(objects):
            lost.add(trace) if items is None else found[trace].append(block_of(trace, cleaned(items, *privacy)))
    if lost:
        logging.getLogger("whobroke").warning("left out %s that the bucket no longer holds", plural(len(lost), "trace"))
    for trace in lost:
        found.pop(trace, None)
    return found


def privacy_of(store: Store) -> tuple[PrivacySettings | None, bytes]:
    """The settings and the salt with which to redact what is read from a bucket."""
    refuse_forgotten_privacy(store, privacy := in_force())
    return privacy, store.fact("salt") or b""


def blocks_of(store: Store, traces: list[Trace]) -> list[int]:
    asked = "SELECT DISTINCT block FROM copies WHERE trace IN (SELECT value FROM json_each(?)) ORDER BY block"
    return [number for (number,) in store.rows(asked, [trace.number for trace in traces])]
