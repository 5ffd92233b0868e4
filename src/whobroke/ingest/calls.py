"""Reads a run's model and tool calls from their nodes."""

from typing import Final

from whobroke.ingest.dialects.content import reply, span_input, span_output, tool_answers
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.response import finish, service_tier
from whobroke.ingest.dialects.setup import model_name, parameters
from whobroke.ingest.dialects.usage import TOKEN_FIELDS, read_usage, reported_cost
from whobroke.ingest.kinds import tool_name
from whobroke.ingest.tree import SKEW
from whobroke.model.names import tool_without_ids
from whobroke.model.run import Call, ToolRequest, Usage

_MOST_WAITING: Final = 200
_TELLING: Final = frozenset({"output", "finish", "tier", "parameters"})
"""The fields that may tell how a model call ended, or on which tier it ran."""


def is_embedding(node: Node) -> bool:
    return "embed" in f"{node.span.name}{node.text('model') or node.text('served_by')}".lower()


def read_call(node: Node) -> Call:
    span = node.span
    if node.kind == "tool":
        name, source = tool_without_ids(tool_name(node)), node.text("data_source")
        return Call("tool", name, node.turn, span.start, span.end, node.error, served_by=source)
    telling = span.events or node.plan.parameters or not _TELLING.isdisjoint(node.fields)
    usage, ending = read_usage(node), finish(node) if telling else None
    if usage and not usage.output:
        said = reply(node)  # If it wrote something, a count of 0 means that none was reported.
        usage.output = 0 if is_embedding(node) else None if said and (said.text or said.requests) else usage.output
    if usage and telling:
        asked = parameters(node) if node.plan.parameters or "parameters" in node.fields else {}
        tier = service_tier(node) or usage.tier or asked.get("service_tier")
        usage.tier = None if tier in (None, "auto", "default", "standard") else str(tier)
        if asked and ending == "unknown" and any(usage.output == asked[name] for name in asked if "max" in name):
            ending = "cut_off"  # No reason is recorded, but it used every token that it was allowed.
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
        None if ending == "unknown" else ending,
    )


def add_content(calls: list[Call], call_nodes: list[Node], nodes: list[Node]) -> None:
    """Replies, arguments and results. What a tool's own span lacks is in the messages that ask for it and answer it."""
    asked: list[ToolRequest] = []
    lacking: dict[str | None, Call] = {}
    for call, node in zip(calls, call_nodes, strict=True):
        if call.kind == "model":
            if "output" in node.fields or "flat_output" in node.fields or node.span.events:
                call.reply = None if is_embedding(node) else reply(node)
                if call.reply and call.reply.requests:
                    asked = [*call.reply.requests, *asked][:_MOST_WAITING]
            continue
        call.arguments, call.result = span_input(node), span_output(node)
        call_id = node.text("call_id")
        if asked and (request := _request_for(asked, call_id, tool_name(node))):
            asked.remove(request)
            call_id = call_id or request.id
            call.arguments = request.arguments if call.arguments is None else call.arguments
        if call_id and call.result is None and not call.error:
            lacking[call_id] = call
    for node in nodes:
        if not lacking:
            break
        for call_id, result in tool_answers(node):
            if call_id in lacking:
                lacking.pop(call_id).result = result


def _request_for(asked: list[ToolRequest], call_id: str | None, name: str) -> ToolRequest | None:
    return next((each for each in asked if (each.id == call_id if call_id and each.id else each.name == name)), None)


def usage_left_over(nodes: list[Node], calls: list[Call], call_nodes: list[Node]) -> list[Call]:
    """Usage on a span with none below it is the only record of those calls, and so counts."""
    if not [node for node in nodes if node.kind != "model" and not TOKEN_FIELDS.isdisjoint(node.fields)]:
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
