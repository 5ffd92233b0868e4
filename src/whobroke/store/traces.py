"""Reading telemetry back, gathered into runs as `ingest.grouping` gathers a file's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from whobroke.ingest.dialects.scores import response_id
from whobroke.ingest.dialects.tables import FIELDS
from whobroke.model.clock import LATEST
from whobroke.model.telemetry import Remark, Span, Telemetry
from whobroke.store.blocks import Block, unpacked
from whobroke.store.database import Store
from whobroke.store.receiving import RESPONSE

_HELD_BYTES: Final = 4 * 2**20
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
    for family in joined:
        items = [item for trace in family for block in blocks[trace.id] for item in block.items(trace.id)]
        if not items:  # It has been deleted since it was listed.
            continue
        calls = {
            f"{RESPONSE}{response_id(span.attributes)!a}": span
            for span in items
            if type(span) is Span and not _RESPONSE_KEYS.isdisjoint(span.attributes)
        }
        if calls and any_scored:
            items += _scores_of(store, calls)
        numbers = {trace.id: trace.number for trace in family}
        yield Group(family, items, [(numbers[span.trace_id], name) for name, span in calls.items()])


def _scores_of(store: Store, calls: dict[str, Span]) -> list[Telemetry]:
    with store.reading():
        blocks = _blocks(store, named(store, calls))
    return [
        Remark(calls[name].trace_id, calls[name].span_id, item.event)
        for name, holders in blocks.items()
        for block in holders
        for item in block.items(name)
        if type(item) is Remark
    ]


def _blocks(store: Store, traces: list[Trace]) -> defaultdict[str, list[Block]]:
    """For each trace, its own part of each block that has some of it. The rest of the block is not held."""
    found: defaultdict[str, list[Block]] = defaultdict(list)
    wanted = {trace.id for trace in traces}
    for number in blocks_of(store, traces):
        block = unpacked(store.value("SELECT data FROM blocks WHERE number = ?", number))
        for trace in wanted.intersection(block.traces):
            found[trace].append(Block(block.resources, {trace: block.traces[trace].copy()}))
    return found


def blocks_of(store: Store, traces: list[Trace]) -> list[int]:
    asked = "SELECT DISTINCT block FROM copies WHERE trace IN (SELECT value FROM json_each(?)) ORDER BY block"
    return [number for (number,) in store.rows(asked, [trace.number for trace in traces])]
