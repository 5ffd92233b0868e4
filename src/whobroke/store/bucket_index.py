"""Records which objects of a bucket hold which traces, for a store whose spans stay in that bucket."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Final, NamedTuple

from whobroke.model.packing import pack
from whobroke.model.places import Entry
from whobroke.model.telemetry import Span, Telemetry
from whobroke.store import receiving, traces
from whobroke.store.blocks import reference_to
from whobroke.store.database import AMONG, Store
from whobroke.store.traces import Trace

_A_PART: Final = -2
"""In `copies`, the digest of a row that stands for all that one object holds of a trace."""


class Part(NamedTuple):
    """What one object holds of one trace."""

    trace: str
    digest: str
    start: int
    spans: int
    remarks: int
    bytes: int
    rooted: bool


class StoredRun(NamedTuple):
    """All that the store itself has of a run. With the spans from the bucket, the run can be rebuilt elsewhere."""

    traces: list[Trace]
    items: list[Telemetry]
    scores: dict[str, list[Telemetry]]
    """Those that name one of its model responses or its conversation, as far as these are known."""


def part_of(trace: str, items: list[Telemetry]) -> Part:
    spans, packed = [item for item in items if type(item) is Span], pack(items)
    digest, start = hashlib.blake2b(packed, digest_size=8).hexdigest(), min((span.start for span in spans), default=0)
    count, rooted = len({span.span_id for span in spans}), any(not span.parent_id for span in spans)
    return Part(trace, digest, start, count, len(items) - len(spans), len(packed), rooted)


def add(
    store: Store, objects: Sequence[tuple[Entry, list[Part]]], links: list[tuple[str, str]], now: int
) -> receiving.Added:
    """A part that has been written twice counts once."""
    asked = f"""SELECT traces.id, copies.id FROM traces JOIN copies ON trace = number
        WHERE traces.id IN {AMONG} AND digest = {_A_PART}"""
    with store.writing():
        known = set(store.rows(asked, list({part.trace for _, parts in objects for part in parts})))
        fresh: list[tuple[Part, int]] = []
        for entry, parts in objects:
            if new := [part for part in parts if part[:2] not in known]:
                block = receiving.add_block(store, reference_to(entry, [part.trace for part in new]))
                fresh += [(part, block) for part in new]
                known.update(part[:2] for part in new)
        grown = [(part.trace, part.start, part.spans, part.bytes, part.rooted) for part, _ in fresh]
        numbers = receiving.note_traces(store, grown, links, now)
        store.insert("INTO copies", [(numbers[part.trace], part.digest, _A_PART, block) for part, block in fresh])
    spans, remarks = sum(part.spans for part, _ in fresh), sum(part.remarks for part, _ in fresh)
    given = sum(part.spans + part.remarks for _, parts in objects for part in parts)
    return receiving.Added(spans, remarks, given - spans - remarks)


def in_a_bucket(store: Store, among: list[Trace]) -> list[Trace]:
    asked = f"SELECT DISTINCT trace FROM copies WHERE trace IN {AMONG} AND digest = {_A_PART}"
    numbers = {number for (number,) in store.rows(asked, [trace.number for trace in among])}
    return [trace for trace in among if trace.number in numbers]


def stored_runs(store: Store, wanted: list[Trace]) -> tuple[list[StoredRun], dict[Entry, set[str]]]:
    """The run of each trace, and the traces to read from each object."""
    scored = f"SELECT trace, id FROM responses JOIN traces USING (id) WHERE trace IN {AMONG}"
    with store.reading():
        families = traces.families(store, wanted, set())
        members = [trace for family in families for trace in family]
        blocks, objects = traces.holders(store, members)
        names = store.rows(scored, [trace.number for trace in members])
        scores = traces.scores_named(store, {name for _, name in names})
    by_trace = defaultdict[int, dict[str, list[Telemetry]]](dict)
    for number, name in names:
        by_trace[number][name] = scores[name]
    return [
        StoredRun(
            family,
            [item for trace in family for block in blocks[trace.id] for item in block.items(trace.id)],
            {name: found for trace in family for name, found in by_trace.get(trace.number, {}).items()},
        )
        for family in families
    ], objects
