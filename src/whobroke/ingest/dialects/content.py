"""What went into and came out of a span, without the envelopes that instrumentation adds."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final

from whobroke.ingest.dialects.messages import Message, ToolRequest, as_message, message_list, plain_text
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.jsontext import as_object, parsed
from whobroke.model.telemetry import Event

# An object that has all the keys on the left is an envelope around the first filled key on the right.
_ENVELOPES: Final = (
    ({"input_str", "tags"}, ("inputs", "input_str")),
    ({"inputs", "kwargs"}, ("inputs",)),
    ({"outputs", "kwargs"}, ("outputs",)),
    ({"output", "kwargs"}, ("output",)),
    ({"agent", "context", "tools"}, ("context",)),
    ({"raw", "pydantic", "json_dict"}, ("json_dict", "pydantic", "raw")),
    ({"task", "stream", "reset"}, ("task",)),
    ({"graph", "update", "goto"}, ("update",)),
    ({"blocks", "tool_name", "raw_output"}, ("raw_output",)),
    ({"content", "content_type", "run_id"}, ("content",)),
)
_ENVELOPE_KEYS: Final = frozenset({"kwargs", "input", "messages", "role", "type"}).union(*(k for k, _ in _ENVELOPES))
_CUT_MESSAGES: Final = re.compile(r'\[\s*\{\s*"(?:role|parts)"|\{\s*"(?:messages|inputs|outputs)"')
_FLAT: Final = re.compile(
    r"(llm\.input_messages|llm\.output_messages|gen_ai\.prompt|gen_ai\.completion)\.(\d{1,6})\.(.+)"
)
_FLAT_CALL: Final = re.compile(r"tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(\w+)")
_ANSWER: Final = re.compile(r"call_id|tool_call_response|tool_use_id")
_MESSAGE_EVENTS: Final = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def payload(raw: Any, depth: int = 0) -> Any:
    """The data or prose that one party gave another. None if it was not recorded, or was cut short."""
    if type(raw) is str and raw.startswith('[{"role"') and (text := plain_text(raw)):
        return _data_or_prose(text)
    data = parsed(raw)
    if depth > 6:
        return data
    if type(data) is list:
        last = as_message(data[-1]) if data else None
        if last is None:
            return payload(data[0], depth + 1) if len(data) == 1 and "update" in as_object(data[0]) else data
        return said(last)
    if type(data) is not dict:
        return None if type(data) is str and _CUT_MESSAGES.match(data) else data
    if _ENVELOPE_KEYS.isdisjoint(data):
        return data
    for marks, keys in _ENVELOPES:
        if marks <= data.keys():
            return payload(next((data[key] for key in keys if data.get(key)), data.get(keys[-1])), depth + 1)
    if "kwargs" in data and data.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        positional = data.get("args")
        if not positional or (isinstance(positional, list) and len(positional) == 1 and not data["kwargs"]):
            return payload(positional[0] if positional else data["kwargs"], depth + 1)
    if len(data) == 1 and ("input" in data or "output" in data):
        return payload(next(iter(data.values())), depth + 1)
    if message := as_message(data):
        return said(message)
    if isinstance(history := data.get("messages"), list):  # Shared state: the newest message stands for the chat.
        latest = payload(history, depth + 1)
        return latest if len(data) == 1 else data | {"messages": latest}
    return data


def said(message: Message) -> Any:
    return _data_or_prose(message.text) if message.text or not message.requests else message.requests[-1].arguments


def _data_or_prose(text: str) -> Any:
    text = text.strip()
    return parsed(text[7:].removesuffix("```").strip() if text.startswith("```json") else text)


def span_input(node: Node) -> Any:
    if "input" in node.fields and node.kind != "model":
        return payload(node.fields["input"])
    messages = prompt_messages(node)
    if node.kind == "tool":
        return parsed(messages[-1].text) if messages else None
    last = next((message for message in reversed(messages) if message.role != "system" and message.text), None)
    return last and said(last)


def span_output(node: Node) -> Any:
    if "output" in node.fields and node.kind != "model":
        return payload(node.fields["output"])
    answer = reply(node) if node.span.events or "output" in node.fields or "flat_output" in node.fields else None
    return answer and said(answer)


def prompt_messages(node: Node) -> list[Message]:
    if "flat_input" in node.fields:
        return _flattened(node, ("llm.input_messages", "gen_ai.prompt"))
    if "input" in node.fields:
        data = parsed(node.fields["input"])
        if messages := list(filter(None, map(as_message, message_list(data)))):
            return messages
        text = data.get("prompt") if isinstance(data, dict) else data
        if isinstance(text, str) and not _CUT_MESSAGES.match(text):
            return [Message("user", text)]
    events = (event for event in node.span.events if event.name in _MESSAGE_EVENTS)
    return [_event_message(event, _MESSAGE_EVENTS[event.name]) for event in events]


def reply(node: Node) -> Message | None:
    """A model's whole answer. Some APIs give its text and each tool request as separate items."""
    messages: list[Message] = []
    if "flat_output" in node.fields:
        messages = _flattened(node, ("llm.output_messages", "gen_ai.completion"))
    elif "output" in node.fields:
        data = parsed(node.fields["output"])
        messages = list(filter(None, map(as_message, message_list(data))))
        if isinstance(data, list) and not messages:
            messages = list(filter(None, [as_message({"role": "assistant", "content": data})]))
        elif isinstance(data, str) and not _CUT_MESSAGES.match(data):
            messages = [Message("assistant", data)]
    if not messages and node.span.events:
        messages = [_event_message(e, "assistant") for e in node.span.events if e.name == "gen_ai.choice"]
    if not messages:
        return None
    text = "\n".join(message.text for message in messages if message.text)
    return Message("assistant", text, tuple(request for message in messages for request in message.requests))


def tool_answers(node: Node) -> Iterator[tuple[str, Any]]:
    """Call ids with their results, from a prompt, a tool message's event, or a message between agents."""
    attributes = node.span.attributes
    for raw in (node.fields.get("input") if node.kind == "model" else None, attributes.get("message")):
        if isinstance(raw, list) or (isinstance(raw, str) and _ANSWER.search(raw)):
            yield from _answers(parsed(raw), 0)
    for event in node.span.events:
        if event.name == "gen_ai.tool.message":
            yield from _answers({"role": "tool"} | event.attributes, 0)
    for key, call_id in attributes.items() if "flat_input" in node.fields else ():
        if key.endswith(".tool_call_id") and (text := attributes.get(key.removesuffix("tool_call_id") + "content")):
            yield str(call_id), parsed(text)


def _answers(data: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict):
        answers = data.get("role") == "tool" or data.get("type") == "tool_call_response"
        call_id = (
            data.get("tool_call_id") or data.get("call_id") or data.get("tool_use_id") or (answers and data.get("id"))
        )
        key = next((key for key in ("content", "response", "result", "output") if data.get(key) is not None), None)
        if key and isinstance(call_id, str):
            yield call_id, parsed(data[key])
            return
    for item in (
        (data.values() if isinstance(data, dict) else data) if isinstance(data, dict | list) and depth < 6 else ()
    ):
        yield from _answers(item, depth + 1)


def _event_message(event: Event, role: str) -> Message:
    body = as_object(event.attributes.get("gen_ai.event.content")) or event.attributes
    inner = body.get("message", body)
    if isinstance(inner, dict) and isinstance(inner.get("content"), dict):
        inner = inner["content"]
    message = as_message((inner if isinstance(inner, dict) else {"content": inner}) | {"role": role})
    return message or Message(role, "")


def _flattened(node: Node, prefixes: tuple[str, str]) -> list[Message]:
    parts: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in node.span.attributes.items():
        if key.startswith(prefixes) and (found := _FLAT.fullmatch(key)):
            parts[int(found[2])][found[3].removeprefix("message.")] = value
    messages = []
    for _, part in sorted(parts.items()):
        calls: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in part.items():
            if call := _FLAT_CALL.fullmatch(key):
                calls[call[1]][call[2]] = value
        text = part.get("content") or "\n".join(str(v) for key, v in part.items() if key.endswith(".text"))
        requests = (ToolRequest(c.get("id"), str(c.get("name")), parsed(c.get("arguments"))) for c in calls.values())
        message = as_message({"role": part.get("role", "user"), "content": text})
        messages.append((message or Message("user", ""))._replace(requests=tuple(requests)))
    return messages
