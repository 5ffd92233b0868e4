"""Finds the model and tool calls among a run's nodes, so that each real request counts once."""

import re
from typing import Final

from whobroke.ingest.dialects.content import reply, span_input, span_output, tool_answers
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.setup import finish, model_name
from whobroke.ingest.dialects.usage import read_usage, reported_cost
from whobroke.ingest.tree import SKEW
from whobroke.model.names import is_plumbing, tool_without_ids
from whobroke.model.run import Call, Usage

_TOOL_AFFIX: Final = re.compile(r"^(?:execute_tool|running tool:|tools/call|retrieval) |\.(?:tool|run)$")
_TOKEN_FIELDS: Final = frozenset(
    {"input_tokens", "output_tokens", "total_tokens", "usage_object", "usage_buckets", "cache_read", "cache_write"}
)


def tool_name(node: Node) -> str:
    return node.text("tool") or node.text("entity") or _TOOL_AFFIX.sub("", node.span.name)


def settle_kinds(nodes: list[Node]) -> None:
    """Demote to plain steps the spans that repeat a request, and promote unmarked tools."""
    inner: dict[Node, list[Node]] = {}
    above: dict[Node | None, Node] = {}  # The nearest call at or above a node, with no agent in between.
    for node in nodes:
        parent, kind = node.parent, node.kind
        if kind == "model":
            if "._" in node.span.name and not (node.error or "flat_output" in node.fields or read_usage(node)):
                node.kind = kind = "step"  # A client's private helper, such as the one that prepares a request.
        elif kind == "step" and parent and "node" in parent.fields and _is_tool_node(parent, node):
            node.kind = kind = "tool"
        outer = above.get(parent) if above else None
        if kind == "model" or kind == "tool":
            above[node] = node
            if outer and outer.kind == kind and (kind == "model" or _same_tool_call(outer, node)):
                inner.setdefault(outer, []).append(node)
        elif outer and kind != "agent":
            above[node] = outer
    for outer, inside in inner.items():  # Outermost first, so that what it knows reaches the innermost.
        _hand_down(outer, inside)
    _drop_twins(nodes)


def _is_tool_node(parent: Node, child: Node) -> bool:
    return parent.span.name == parent.text("node") == "tools" and not is_plumbing(child.span.name)


def _same_tool_call(outer: Node, inner: Node) -> bool:
    ids = outer.text("call_id"), inner.text("call_id")
    return ids[0] == ids[1] if all(ids) else tool_name(outer) == tool_name(inner)


def _hand_down(outer: Node, inside: list[Node]) -> None:
    """The inner span is nearer the wire and knows best. The outer one fills in what it lacks."""
    last = inside[-1]
    counted = any(read_usage(node) for node in inside)
    mine, theirs = read_usage(last), read_usage(outer)
    agree = len(inside) == 1 and mine and theirs and mine.input == theirs.input
    kept = {k: v for k, v in outer.fields.items() if not counted or agree or k not in {*_TOKEN_FIELDS, "cost"}}
    last.fields = (
        kept | last.fields if counted else kept | last.fields | {k: kept[k] for k in _TOKEN_FIELDS & set(kept)}
    )
    if not last.span.events:
        last.span.events = [event for event in outer.span.events if "evaluation" not in event.name]
    last.span.attributes = outer.span.attributes | last.span.attributes
    last.error = last.error or (outer.error if outer.kind == "tool" else None)
    outer.kind = "step"
    outer.fields = {k: v for k, v in outer.fields.items() if k not in _TOKEN_FIELDS}


def _drop_twins(nodes: list[Node]) -> None:
    """Two instrumentations that do not share a context record one request side by side."""
    seen: dict[tuple[object, ...], Node] = {}
    for node in nodes:
        fields = node.fields
        if node.kind == "model" and "input_tokens" in fields:
            key: tuple[object, ...] = (f"{fields['input_tokens']} {fields.get('output_tokens')}",)
            mark = "response_id"
        elif node.kind == "tool" and "call_id" in fields:
            key, mark = (tool_name(node), node.text("call_id")), "call_id"
        else:
            continue
        twin, seen[key] = seen.get(key), node
        if twin and min(twin.span.end, node.span.end) - max(twin.span.start, node.span.start) > 0:
            ids = twin.text(mark), node.text(mark)
            near = abs(twin.span.end - node.span.end) < 10 * SKEW
            if ids[0] == ids[1] if all(ids) else near and twin.span.scope != node.span.scope:
                _hand_down(twin, [node])


def read_call(node: Node) -> Call:
    span = node.span
    if node.kind == "tool":
        name, source = tool_without_ids(tool_name(node)), node.text("data_source")
        return Call("tool", name, node.turn, span.start, span.end, node.error, served_by=source)
    usage = read_usage(node)
    if usage and usage.output is None and "embed" in f"{span.name}{model_name(node)}".lower():
        usage.output = 0
    return Call(
        "model",
        model_name(node),
        node.turn,
        span.start,
        span.end,
        node.error,
        False,
        usage,
        reported_cost(node) if "cost" in node.fields else None,
        node.text("provider"),
        node.text("served_by"),
        finish(node),
    )


def add_tool_content(calls: list[Call], nodes: list[Node]) -> None:
    """Arguments and results. Where a tool's span has no arguments, the model's request for it has."""
    lacking = {}
    for call, node in zip(calls, nodes, strict=True):
        if call.kind == "tool":
            call.arguments, call.result = span_input(node), span_output(node)
            if call.arguments is None and "call_id" in node.fields:
                lacking[node.text("call_id")] = call
    for node in nodes if lacking else ():
        answer = reply(node) if node.kind == "model" else None
        for request in answer.requests if answer else ():
            if isinstance(request.id, str) and request.id in lacking:
                lacking[request.id].arguments = request.arguments


def add_results_from_messages(calls: list[Call], call_nodes: list[Node], nodes: list[Node]) -> None:
    """Where a tool's span has no result, a later message that answers its call id has."""
    lacking = {
        node.text("call_id"): call
        for call, node in zip(calls, call_nodes, strict=True)
        if call.kind == "tool" and call.result is None and not call.error and "call_id" in node.fields
    }
    for node in nodes:
        if not lacking:
            break
        for call_id, result in tool_answers(node):
            if call := lacking.pop(call_id, None):
                call.result = result


def usage_left_over(nodes: list[Node], calls: list[Call], call_nodes: list[Node]) -> list[Call]:
    """Usage on a span with none below it is the only record of those calls, and so counts."""
    if not [node for node in nodes if node.kind != "model" and not _TOKEN_FIELDS.isdisjoint(node.fields)]:
        return []
    counted = {node for node, call in zip(call_nodes, calls, strict=True) if call.usage}
    uncounted = {node: call for node, call in zip(call_nodes, calls, strict=True) if call.kind == "model"}
    found: list[Call] = []
    silent: dict[Node | None, list[Call]] = {}
    for node in reversed(nodes):
        below = silent.pop(node, [])
        if node in uncounted and node not in counted:
            below.append(uncounted[node])
        elif node not in counted and node.kind != "tool" and (usage := read_usage(node)):
            counted.add(node)
            for call in below:
                call.usage = Usage(0, 0)
            name = below[0].name if below else model_name(node)
            span = node.span
            found.append(Call("model", name, node.turn, span.start, span.end, usage=usage, inferred=True))
            found[-1].reported_cost, below = reported_cost(node), []
        if node.parent and node in counted:
            counted.add(node.parent)
        elif below:
            silent.setdefault(node.parent, []).extend(below)
    return found


def mark_retries(calls: list[Call]) -> None:
    """A call is a retry if the same caller's last call to the same component had failed by then."""
    failed: dict[tuple[int, str], Call] = {}
    for call in calls:
        if failed and (before := failed.pop((call.turn, call.name), None)):
            call.retry = before.end <= call.start + SKEW
        if call.error:
            failed[call.turn, call.name] = call
