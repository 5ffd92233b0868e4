"""Builds a tree of nodes from one run's telemetry, and notes what is missing or impossible."""

from operator import attrgetter
from typing import Final

from whobroke.ingest.copies import merged
from whobroke.ingest.dialects.failures import read_failure
from whobroke.ingest.dialects.node import Node, read_span
from whobroke.model.clock import LATEST
from whobroke.model.telemetry import Event, Span, Telemetry

SKEW: Final = 20_000_000
"""Nanoseconds by which clocks, and exports that round to milliseconds, may disagree without remark."""
_in_order: Final = attrgetter("start", "end", "span_id", "trace_id")


def build_tree(items: list[Telemetry], gaps: set[str]) -> tuple[list[Node], list[Event]]:
    """The nodes, each parent before its children and siblings by start; and events that belong to no span."""
    spans, loose = merged(items)
    children: dict[str, list[Span]] = {}  # The latest first.
    tops = []
    ordered = sorted(spans.values(), key=_in_order, reverse=True)
    for span in ordered:
        if (parent := span.trace_id + span.parent_id) in children:
            children[parent].append(span)
        elif parent in spans:
            children[parent] = [span]
        else:
            tops.append(span)
    if len(tops) != 1 or tops[0].parent_id:
        tops.sort(key=lambda span: not span.parent_id)
        if tops and tops[0].parent_id:
            gaps.add("the root span is missing" if tops[-1].parent_id else "a span's parent is missing")
    nodes = _descend(tops, children, gaps)
    if len(nodes) < len(spans):
        gaps.add("spans are each other's parents")
        placed = {id(node.span) for node in nodes}
        for span in reversed(ordered):
            if id(span) not in placed:
                parent = span.trace_id + span.parent_id
                children[parent] = [each for each in children.get(parent, ()) if each is not span]
                nodes += (more := _descend([span], children, gaps))
                placed.update(id(node.span) for node in more)
    return nodes, loose


def _descend(tops: list[Span], children: dict[str, list[Span]], gaps: set[str]) -> list[Node]:
    nodes: list[Node] = []
    stack: list[tuple[list[Span], Node | None, int]] = [(tops, None, 0)]
    while stack:
        siblings, parent, shift = stack[-1]
        if not siblings:
            stack.pop()
            continue
        span = siblings.pop()
        if span.end < span.start:
            gaps.add("a span ends before it starts" if span.end else "a span never ended")
            span.end = span.start
        if parent and span.start < parent.span.start and span.start + shift < parent.span.start - SKEW:
            gaps.add("clock skew: a span starts before its parent, and was moved")
            shift = parent.span.start - span.start
        if shift:
            span.start, span.end = span.start + shift, min(span.end + shift, LATEST)
        if span.dropped_attributes:
            gaps.add("the SDK dropped attributes past its limit")
        nodes.append(node := read_span(span, parent))
        read_failure(node)
        if below := children.pop(span.trace_id + span.span_id, None):
            stack.append((below, node, shift))
    return nodes
