"""Reads a span's input and output, without the envelopes that instrumentation adds."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final

from whobroke.ingest.dialects.messages import as_message, as_pair, is_blocks, messages_in, plain_text, tool_result
from whobroke.ingest.dialects.node import REDACTED, Node
from whobroke.ingest.jsontext import as_name, as_object, parsed
from whobroke.model.run import Message, ToolRequest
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
    ({"messages", "streaming_callback"}, ("messages",)),
    ({"last_message", "messages"}, ("last_message",)),
)
_ENVELOPE_KEYS: Final = frozenset({"kwargs", "input", "messages", "role", "type"}).union(*(k for k, _ in _ENVELOPES))
_CUT_MESSAGES: Final = re.compile(r'\[\s*\{\s*"(?:role|parts)"|\{\s*"(?:messages|inputs|outputs)"')
_FLAT: Final = re.compile(
    r"(llm\.input_messages|llm\.output_messages|gen_ai\.prompt|gen_ai\.completion)\.(\d{1,6})\.(.+)"
)
_FLAT_CALL: Final = re.compile(r"tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(\w+)")
_ANSWER: Final = re.compile(r"call_id|tool_call_response|tool_use_id|toolCallId|toolUseId")
_REPR: Final = re.compile(r"[A-Z]\w+\((?:\w+=|\)$)|<[\w.]+ object at 0x")
_CONTENT: Final = frozenset({"input", "output", "flat_input", "flat_output"})
_PROMPT_KEYS: Final = ("prompt", "prompts", "input", "contents")
_REPLY_KEYS: Final = ("text", "content", "output_text", "completion", "response", "output")
_RESPONSE_KEYS: Final = frozenset({"usage", "usage_metadata", "choices", "generations", "candidates", "data", "text"})
_MESSAGE_EVENTS: Final = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def payload(raw: Any, depth: int = 0) -> Any:
    """The data or prose that one party gave another. None if it was not recorded, or was cut short."""
    if type(raw) is str and raw.startswith('[{"role"') and (text := plain_text(raw)):
        return _data_or_prose(text)
    data = parsed(raw)
    if depth > 6:
        return data
    if type(data) is list:
        last = (as_message(data[-1]) or (depth and as_pair(data[-1])) or None) if data else None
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


def is_dump(data: Any) -> bool:
    """Whether this is a framework's own objects, printed, and not what was said."""
    if type(data) is not dict:
        return type(data) is str and _REPR.match(data) is not None
    reprs = chats = 0  # A chat under each key is what each of the framework's components was given, or gave.
    for value in data.values():
        if type(value) is str:
            reprs += value[-1:] in ")>" and _REPR.match(value) is not None
        elif type(value) is dict:
            chats += _holds_chat(value)
    return (reprs > 0 and (2 * reprs >= len(data) or "init_state" in data)) or 0 < chats == len(data)


def _holds_chat(part: dict[str, Any]) -> bool:
    chat = part.get("messages") or part.get("replies")
    return type(chat) is list and as_message(next(iter(chat), None)) is not None


def has_content(node: Node) -> bool:
    return bool(node.span.events) or not _CONTENT.isdisjoint(node.fields)


def span_input(node: Node) -> Any:
    if "input" in node.fields and node.kind != "model" and (not node.plan.is_chat or node.kind == "tool"):
        return payload(node.fields["input"])
    messages = prompt_messages(node)
    if node.kind == "tool":
        return parsed(messages[-1].text) if messages else None
    last = next((each for each in reversed(messages) if each.role not in ("system", "tool") and each.text), None)
    return last and said(last)


def span_output(node: Node) -> Any:
    if "output" in node.fields and node.kind != "model" and (not node.plan.is_chat or node.kind == "tool"):
        data = payload(node.fields["output"])
        return _tool_output(data) if node.kind == "tool" and type(data) is not str else data
    answer = reply(node)
    return answer and said(answer)


def _tool_output(data: Any) -> Any:
    """Without the envelope of an MCP result, or the `result` key under which a bare value is put."""
    if type(data) is dict and len(data) == 1 and "result" in data:
        data = parsed(data["result"])
    blocks: Any = data.get("content") if type(data) is dict else data
    if is_blocks(blocks) and all(block.get("type") == "text" for block in blocks):
        return _data_or_prose("\n".join([str(block["text"]) for block in blocks]))
    return data


def prompt_messages(node: Node) -> list[Message]:
    if "flat_input" in node.fields:
        return _flattened(node, ("llm.input_messages", "gen_ai.prompt"))
    if "input" in node.fields:
        data = parsed(node.fields["input"])
        if messages := messages_in(data):
            return messages
        text = next((data[key] for key in _PROMPT_KEYS if key in data), None) if isinstance(data, dict) else data
        if isinstance(text, list) and text:
            return messages_in(text) or [Message("user", each) for each in text if type(each) is str]
        if isinstance(text, str) and not _CUT_MESSAGES.match(text):
            return [Message("user", text)]
    events = (event for event in node.span.events if event.name in _MESSAGE_EVENTS)
    return [_event_message(event, _MESSAGE_EVENTS[event.name]) for event in events]


def reply(node: Node) -> Message | None:
    """A model's whole answer. Some APIs give its text and each tool request as separate items."""
    if node.said is None and (messages := _reply_messages(node)):
        text = "\n".join([each.text for each in messages if each.text and (each.role != "tool" or len(messages) == 1)])
        node.said = Message("assistant", text, tuple([request for each in messages for request in each.requests]))
    return node.said


def _reply_messages(node: Node) -> list[Message]:
    """The first of the span's records of the reply that holds anything."""
    fields, messages = node.fields, []
    if "flat_output" in fields:
        messages = _flattened(node, ("llm.output_messages", "gen_ai.completion"))
    if "output" in fields and not any(each.text or each.requests for each in messages):
        messages = _replies_in(fields["output"]) or messages
        if fields["output"] is not (asked := node.span.attributes.get("ai.response.toolCalls", fields["output"])):
            messages += _replies_in(asked)
    if not messages and node.span.events:
        messages = [_event_message(e, "assistant") for e in node.span.events if e.name == "gen_ai.choice"]
    return messages


def _replies_in(raw: Any) -> list[Message]:
    """Messages; or else a completion's text, the parts of one message, or a structured answer."""
    data = parsed(raw)
    if type(data) is str:
        return [] if _CUT_MESSAGES.match(data) else [Message("assistant", data)]
    if messages := messages_in(data):
        return messages
    if type(data) is dict:
        body = data | {"role": "assistant", "content": next((data[k] for k in _REPLY_KEYS if data.get(k)), None)}
    else:
        body = {"role": "assistant", "content": data}
    if (message := as_message(body)) and (message.text or message.requests):
        return [message]
    is_answer = data and not (type(data) is dict and _RESPONSE_KEYS & data.keys())
    return [Message("assistant", json.dumps(data, ensure_ascii=False, default=str))] if is_answer else []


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
    if isinstance(data, dict) and (found := tool_result(data)) and isinstance(found[0], str):
        yield found[0], _tool_output(parsed(found[1]))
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


@lru_cache(maxsize=256)
def _flat_keys(prefixes: tuple[str, str], *keys: str) -> list[tuple[str, int, str]]:
    """Each key of a flattened message, with the message's number and the part's name."""
    matches = filter(None, (_FLAT.fullmatch(key) for key in keys if key.startswith(prefixes)))
    return [(found[0], int(found[2]), found[3].removeprefix("message.")) for found in matches]


def _flattened(node: Node, prefixes: tuple[str, str]) -> list[Message]:
    parts: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    attributes = node.span.attributes
    for key, number, name in _flat_keys(prefixes, *attributes):
        parts[number][name] = attributes[key]
    messages = []
    for _, part in sorted(parts.items()):
        if REDACTED in part.values():
            return []
        calls: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in part.items():
            if key.startswith("tool_calls") and (call := _FLAT_CALL.fullmatch(key)):
                calls[call[1]][call[2]] = value
        text = part.get("content") or "\n".join(str(v) for key, v in part.items() if key.endswith(".text"))
        requests = (
            ToolRequest(as_name(c.get("id")), str(c.get("name")), parsed(c.get("arguments"))) for c in calls.values()
        )
        message = as_message({"role": part.get("role", "user"), "content": text})
        messages.append((message or Message("user", ""))._replace(requests=tuple(requests)))
    return messages
