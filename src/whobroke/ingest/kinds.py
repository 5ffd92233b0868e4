"""Settles which nodes are model and tool calls, so that each real request counts once."""

import re
from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Final

from whobroke.ingest.dialects.content import reply
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.usage import TOKEN_FIELDS, read_usage
from whobroke.ingest.twins import pairs, recording
from whobroke.model.names import is_plumbing

_is_unmarked: Final = attrgetter("unmarked")
_TOOL_AFFIX: Final = re.compile(r"^(?:execute_tool|running tool:|tools/call|retrieval|tool_call) |\.(?:tool|run)$")


def tool_name(node: Node) -> str:
    return node.text("tool") or node.text("entity") or _TOOL_AFFIX.sub("", node.span.name)


def settle_kinds(nodes: list[Node]) -> None:
    """Demote to plain steps the spans that repeat a request, and promote unmarked tools."""
    if any(map(_is_unmarked, nodes)):
        _drop_totals(nodes)
    inner: dict[Node, list[Node]] = {}
    above: dict[Node | None, Node] = {}  # The nearest call at or above a node, with no agent in between.
    models: list[Node] = []
    with_ids: list[Node] = []
    has_tools = False
    for node in nodes:
        parent, kind = node.parent, node.kind
        if kind == "model":
            if "._" in node.span.name and not (node.error or "flat_output" in node.fields or read_usage(node)):
                node.kind = kind = "step"  # A client's private helper, such as the one that prepares a request.
        elif kind == "tool":
            if node.span.name.endswith(")") and tool_name(node).startswith("("):
                node.kind = kind = "step"  # A note in place of a name, as on a span that sums up parallel calls.
        elif kind == "step" and parent and "node" in parent.fields and _is_tool_node(parent, node):
            node.kind = kind = "tool"
        outer = above.get(parent) if above else None
        if kind == "model" or kind == "tool":
            above[node] = node
            if kind == "model":
                models.append(node)
            has_tools |= kind == "tool"
            if "call_id" in node.fields or "response_id" in node.fields:
                with_ids.append(node)
            if outer and outer.kind == kind and (kind == "model" or _same_tool_call(outer, node)):
                inner.setdefault(outer, []).append(node)
        elif outer and kind != "agent":
            above[node] = outer
    for outer, inside in inner.items():  # Outermost first, so that what it knows reaches the innermost.
        _hand_down(outer, inside)
    if len(with_ids) > 1:
        _merge_events(with_ids)
    if inner or with_ids:
        models = [node for node in models if node.kind == "model"]
    if overlap(models):
        _merge_twins(models)
    if models and not has_tools:
        _promote_requested(nodes, models)


def overlap(nodes: Iterable[Node]) -> bool:
    """False only if each of these ends before the next starts."""
    end = 0
    for node in nodes:
        if node.span.start < end:
            return True
        end = node.span.end
    return False


def _drop_totals(nodes: list[Node]) -> None:
    """An unmarked span with usage only sums up what is below it, if that is an agent or several calls."""
    below: Counter[Node | None] = Counter()
    for node in reversed(nodes):
        if node.unmarked and (below[node] > 1 or (below[node] and ("agent" in node.fields or not node.parent))):
            node.kind = "step"
        below[node.parent] += 2 if node.kind == "agent" else 1 if node.kind in ("model", "tool") else below[node]


def _is_tool_node(parent: Node, child: Node) -> bool:
    return parent.span.name == parent.text("node") == "tools" and not is_plumbing(child.span.name)


def _same_tool_call(outer: Node, inner: Node) -> bool:
    ids = outer.text("call_id"), inner.text("call_id")
    return ids[0] == ids[1] if all(ids) else tool_name(outer) == tool_name(inner)


def _hand_down(outer: Node, inside: list[Node]) -> None:
    """The inner span is nearer the wire and knows best. The outer one fills in what it lacks."""
    if len(inside) == 1 or outer.kind == "tool":
        _merge(inside[-1], outer, inside[-1])
        return
    last, outer.kind = inside[-1], "step"  # It spans a loop of calls. Its usage counts if they have none.
    for node in inside:
        node.fields = {k: v for k, v in outer.fields.items() if k in ("model", "served_by", "provider")} | node.fields
    last.fields = {k: v for k, v in outer.fields.items() if k in ("output", "finish")} | last.fields
    inside[0].fields = {k: v for k, v in outer.fields.items() if k in ("input", "system")} | inside[0].fields
    outer.fields = {k: v for k, v in outer.fields.items() if k not in ("input", "output")}


def _merge(kept: Node, dropped: Node, trusted: Node) -> None:
    """Two records of one call become one. Where they disagree, `trusted` is right."""
    other = dropped if trusted is kept else kept
    mine, theirs = read_usage(trusted), read_usage(other)
    fields = other.fields | trusted.fields
    if mine and not (theirs and mine.input == theirs.input):
        fields = {k: v for k, v in fields.items() if k in trusted.fields or k not in {*TOKEN_FIELDS, "cost"}}
    elif not mine:
        fields |= {k: v for k, v in other.fields.items() if k in TOKEN_FIELDS}
    if kept.kind == "model" and "output" in other.fields and "output" in trusted.fields:
        if not ((said := reply(trusted)) and (said.text not in ("", "None") or said.requests)):
            fields["output"] = other.fields["output"]
        kept.said = None
    if not kept.span.events:
        kept.span.events = [event for event in dropped.span.events if "evaluation" not in event.name]
    kept.fields, kept.span.attributes = fields, other.span.attributes | trusted.span.attributes
    kept.plan, dropped.plan = trusted.plan, other.plan
    kept.error = kept.error or (dropped.error if dropped.kind == "tool" else None)
    moved = TOKEN_FIELDS | {"input", "output"} if dropped.kind == "model" else TOKEN_FIELDS
    dropped.kind, dropped.fields = "step", {k: v for k, v in dropped.fields.items() if k not in moved}


def _merge_events(calls: list[Node]) -> None:
    """Spans with one call id are one call: two records of it, or its start and its end.

    Some models use an id again, so two spans in a row that each have an outcome stay two calls.
    """
    seen: dict[tuple[str, str | None], Node] = {}
    for node in calls:
        if node.kind == "tool" and "call_id" in node.fields:
            key, outcome = (tool_name(node), node.text("call_id")), "output"
        elif node.kind == "model" and "response_id" in node.fields:
            key, outcome = ("", node.text("response_id")), "output_tokens"
        else:
            continue
        first = seen.setdefault(key, node)
        if first is not node:
            at_once = min(first.span.end, node.span.end) > max(first.span.start, node.span.start)
            halves = not first.error and outcome not in first.fields and (outcome in node.fields or node.error)
            if halves or (at_once and (node.kind == "tool" or first.span.scope != node.span.scope)):
                first.span.start, first.span.end = (
                    min(first.span.start, node.span.start),
                    max(first.span.end, node.span.end),
                )
                first.error = node.error
                _merge(first, node, node)
            else:
                seen[key] = node


def _merge_twins(models: list[Node]) -> None:
    """The longer span is the framework's, and stands under the right agent. The client's has the exact counts."""
    models.sort(key=attrgetter("span.end"))
    found = list(map(recording, models))
    for pair in list(pairs(found, found)):
        outer, inner = sorted((models[index] for index in pair), key=lambda node: node.span.start - node.span.end)
        _merge(outer, inner, inner)
        inner.fields, inner.error = {}, None
        inner.span.end = max(
            inner.span.start, min(inner.span.end, outer.span.end - 1)
        )  # It must not pass for the root.


def _promote_requested(nodes: list[Node], models: list[Node]) -> None:
    """Where no span is marked as a tool, a step is one if a model had asked for a tool of its name."""
    steps = [node for node in nodes if node.kind == "step" and node.span.start >= models[0].span.end]
    if not (steps := [node for node in steps if "node" not in node.fields and "agent" not in node.fields]):
        return
    asked = {request.name for node in models if (answer := reply(node)) for request in answer.requests}
    callers = {node.parent for node in models}
    for node in steps:
        names = {str(node.span.attributes.get("name")), node.span.name, node.span.name.rpartition(".")[2]} & asked
        if names and node not in callers and not (node.parent and node.parent.kind == "tool"):
            node.kind, node.fields["tool"] = "tool", min(names)
