"""One model call that two instrumentations recorded without sharing a context.

The two spans may have any parents, or stand in separate traces. What ties them is their time and their counts.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Final, NamedTuple

from msgspec.structs import replace

from whobroke.ingest.dialects.node import Node, may_be_model_call, read_span
from whobroke.ingest.dialects.setup import UNKNOWN_MODEL, model_name
from whobroke.ingest.dialects.usage import read_usage
from whobroke.model.clock import SECOND
from whobroke.model.names import without_snapshot
from whobroke.model.telemetry import Span, Telemetry

NEAR: Final = 2 * SECOND
"""How far apart the ends of the two spans may be."""
_SLACK: Final = SECOND // 5
_NEIGHBOURS: Final = 32
"""On each side, in order of their ends."""
_ISSUER: Final = re.compile(r"[a-z]*", re.IGNORECASE)


class RecordedCall(NamedTuple):
    """What one span says of a model call."""

    end: int
    start: int
    trace: str
    scope: str
    writer: str
    """What wrote the span: its instrumentation scope and its dialect. Where the export has no scopes, its name."""
    service: str
    models: frozenset[str]
    response: str | None
    tokens: tuple[int | None, int | None] | None
    failed: bool


def recording(node: Node) -> RecordedCall:
    span, usage = node.span, read_usage(node)
    names = {model_name(node), node.text("served_by") or UNKNOWN_MODEL} - {UNKNOWN_MODEL}
    return RecordedCall(
        span.end,
        span.start,
        span.trace_id,
        span.scope,
        " ".join((span.scope or span.name, *node.plan.kind_keys)),
        str(span.resource.get("service.name")),
        frozenset(map(without_snapshot, names)),
        node.text("response_id"),
        (usage.input, usage.output) if usage else None,
        span.error is not None,
    )


def _are_twins(one: RecordedCall, other: RecordedCall) -> bool:
    shared = min(one.end, other.end) - max(one.start, other.start)
    if shared <= 0 or (one.tokens and other.tokens and one.tokens[1] != other.tokens[1]):
        return False
    if one.response and other.response and _ISSUER.findall(one.response)[0] == _ISSUER.findall(other.response)[0]:
        return one.response == other.response and (one.writer != other.writer or one.tokens == other.tokens)
    if one.writer == other.writer or one.failed != other.failed:
        return False
    same_model = bool(one.models & other.models)
    if one.tokens and one.tokens == other.tokens:
        return same_model or one.scope != other.scope or not (one.models and other.models)
    # With no counts to go by, the two must name one model, and one span must be most of the other.
    longer = max(one.end, other.end) - min(one.start, other.start)
    inside = (one.start - other.start) * (one.end - other.end) <= 0
    if one.scope == other.scope:
        return same_model and inside and one.trace == other.trace and 0 < longer - shared < longer // 50
    spare = max(_SLACK, longer // (2 if one.trace == other.trace else 10)) if inside else _SLACK // 10
    return same_model and one.service == other.service and longer - shared < spare


def pairs(some: Sequence[RecordedCall], others: Sequence[RecordedCall]) -> Iterator[tuple[int, int]]:
    """Indexes of twins, the closest in time first, each at most once. `others` must be in order of their ends."""
    found = []
    for index, one in enumerate(some):
        middle = bisect_left(others, one.end, key=attrgetter("end"))
        for place in range(max(0, middle - _NEIGHBOURS), min(len(others), middle + _NEIGHBOURS)):
            other = others[place]
            if abs(one.end - other.end) <= NEAR and other is not one and _are_twins(one, other):
                found.append((abs(one.end - other.end) + abs(one.start - other.start), index, place))
    taken: set[int] = set()
    for _, index, place in sorted(found):
        if taken.isdisjoint(both := (id(some[index]), id(others[place]))):
            taken.update(both)
            yield index, place


def recording_of(span: Span) -> RecordedCall | None:
    """None if the span is no model call. The span is left as it is."""
    if not may_be_model_call(span):
        return None
    node = read_span(replace(span, attributes=dict(span.attributes)), None)
    return recording(node) if node.kind == "model" else None


def links_to_twins(lone: Sequence[RecordedCall], items: Iterable[Telemetry]) -> list[tuple[str, str]]:
    """For model calls that are a trace of their own, the trace among `items` that has the same call.

    `lone` must be in order of their ends.
    """
    own = {(each.trace, each.start, each.end): each for each in lone}
    near = []
    for span in items:
        if type(span) is Span:
            at = bisect_left(lone, span.end - NEAR, key=attrgetter("end"))
            if any(each.end <= span.end + NEAR and each.trace != span.trace_id for each in lone[at : at + 2]):
                near.append(own.get((span.trace_id, span.start, span.end)) or recording_of(span))
    calls = list(dict.fromkeys(filter(None, near)))
    if len({each.writer for each in (*calls, *lone)}) == 1:
        return []  # An app whose every trace is one call, all recorded in the same way.
    found = ((lone[place].trace, calls[index].trace) for index, place in pairs(calls, lone))
    return [(one, other) for one, other in found if one != other]
