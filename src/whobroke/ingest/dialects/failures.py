"""Decides whether a span failed, paused, or only raised an exception to steer its framework."""

import re
from typing import Any, Final

from whobroke.ingest.dialects.node import Node
from whobroke.ingest.jsontext import parsed

_PAUSE: Final = re.compile(
    r"\(?(?:\w+\.)*(?:(?:Graph|Node)?Interrupt|InterruptException|ApprovalRequired|CallDeferred|WaitingForEvent"
    r"|HumanFeedbackPending)\b(?! )"
)
_NO_MESSAGE: Final = "error with no message"
_CONTROL_FLOW: Final = re.compile(
    r"(?:\w+\.)*(?:ParentCommand|GraphBubbleUp|GeneratorExit|Stop(?:Async)?Iteration|Command\()"
)


def read_failure(node: Node) -> None:
    """Set the node's `error` and `paused`."""
    span, fields = node.span, node.fields
    message = span.error
    if message is None:
        if "error_type" in fields or ("level" in fields and (node.text("level") or "").lower() == "error"):
            message = ""
        elif "success" in fields and node.kind in ("tool", "model") and _says_it_failed(node):
            message = str(span.attributes.get("error") or "")
        elif node.kind == "tool" and "output" in fields:
            message = error_in_result(fields["output"])
    if (parent := node.parent) and parent.kind == "tool" and span.name.startswith(f"{parent.span.name}."):
        _read_phase(node, parent, message)
    raised = None
    for event in span.events:
        raised = raised or (event.attributes if event.name == "exception" else None)
    if message is None and raised is None:
        return
    raised = raised or {}
    kind = str(raised.get("exception.type") or node.text("error_type") or "")
    detail = message or node.text("level_message") or str(raised.get("exception.message") or "")
    if _PAUSE.match(kind) or _PAUSE.match(detail[:200]):
        node.paused = True
    elif message is not None and not (_CONTROL_FLOW.match(kind) or _CONTROL_FLOW.match(detail[:200])):
        kind, line = (kind.rpartition(".")[2], detail.strip().partition("\n")[0].partition("Traceback")[0][:300])
        node.error = (line if kind in line else ": ".join(filter(None, (kind, line)))) or _NO_MESSAGE


def _says_it_failed(node: Node) -> bool:
    return str(node.fields.get("success")).lower() == "false"


def _read_phase(phase: Node, tool: Node, message: str | None) -> None:
    """A span named `x.execution` under the tool span `x` is a part of that call, and may alone hold its failure."""
    phase.kind = "step"
    if message is not None or _says_it_failed(phase):
        tool.error = tool.error or (message or str(phase.span.attributes.get("error") or ""))[:300] or _NO_MESSAGE


def error_in_result(raw: Any) -> str | None:
    """MCP and many wrappers return a failure as an ordinary result."""
    if isinstance(raw, str) and "rror" not in raw:
        return None
    result = parsed(raw)
    if isinstance(result, dict) and isinstance(inner := result.get("output") or result.get("result"), dict):
        result = inner if len(result) <= 2 else result
    if not isinstance(result, dict):
        return None
    if result.get("isError") is True or result.get("is_error") is True:
        return "the tool's result is marked as an error"
    if result.get("error") is True:
        return str(result.get("message") or "the tool's result is marked as an error")
    if result.get("error") and len(result) == 1:
        return str(result["error"])
    is_tool_message = "tool_call_id" in result or "error_message" in result
    if is_tool_message and result.get("status") == "error":
        return str(result.get("content") or result.get("error_message") or "")
    return None
