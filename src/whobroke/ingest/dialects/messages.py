"""Reads chat messages in the many shapes that providers and frameworks give them."""

import json
from typing import Any, Final, Literal

import msgspec

from whobroke.ingest.jsontext import as_object, parsed
from whobroke.model.run import Message as Message
from whobroke.model.run import ToolRequest

_ROLES: Final = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_SPEAKERS: Final = frozenset({*_ROLES, *_ROLES.values()} - {"function"})
_TYPES: Final = {"human", "ai", "system", "tool", "AIMessageChunk", "function_call", "function_call_output"}
_LISTS: Final = ("messages", "contents", "choices", "generations", "candidates", "replies", "output", "input")
_BODIES: Final = frozenset({"parts", "content", "blocks", "tool_calls"})
_THOUGHTS: Final = ("reasoning", "thinking")
_RESULT_TYPES: Final = ("tool_call_response", "tool_result", "tool-result")
_RESULT_KEYS: Final = ("function_response", "functionResponse", "toolResponse", "toolResult", "tool_call_result")
_ANSWERED: Final = ("tool_call_id", "call_id", "tool_use_id")
_RESULT_MARKS: Final = frozenset({*_RESULT_KEYS, *_ANSWERED})


class _TextPart(msgspec.Struct, gc=False):
    type: Literal["text"]
    content: str


class _TextMessage(msgspec.Struct, gc=False):
    parts: tuple[_TextPart]


_decode_texts: Final = msgspec.json.Decoder(list[_TextMessage]).decode


def plain_text(messages: str) -> str | None:
    """The last message's text, the quick way: if each message is one text part, as the GenAI conventions have it."""
    try:
        return _decode_texts(messages)[-1].parts[0].content
    except (ValueError, RecursionError):
        return None


def as_message(item: Any) -> Message | None:
    """One message, or None if `item` is not one. A message that only holds tools' results has the role "tool"."""
    if type(item) is str and item[:1] == "{":
        item = parsed(item)
    if type(item) is not dict:
        return None
    if "role" not in item:
        item = _unwrapped(item)
        if item is None:
            return None
    elif _BODIES.isdisjoint(item):
        return None
    role = str(item["role"]).lower()
    role, content = _ROLES.get(role, role), item.get("parts") or item.get("content") or item.get("blocks")
    if type(content) is str and content[:3] in ('[{"', "[{'"):  # Blocks encoded once more, or a JSON answer?
        blocks = parsed(content)
        content = blocks if is_blocks(blocks) else content
    texts, requests, results = _read_parts(content if type(content) is list else [content])
    for holder in (item, as_object(item["additional_kwargs"])) if "additional_kwargs" in item else (item,):
        if not requests and type(calls := holder.get("tool_calls") or holder.get("toolCalls")) is list:
            requests += filter(None, (_request(call) for call in calls if type(call) is dict))
        if type(refusal := holder.get("refusal")) is str and not any(texts):
            texts = [refusal]
    if not texts and (results or (role == "tool" and content)):
        role, texts = "tool", [_as_text(each) for each in results or [content]]
    return Message(role, "\n".join(texts), tuple(requests))


def _read_parts(parts: list[Any]) -> tuple[list[str], list[ToolRequest], list[Any]]:
    """Texts, tool requests and tools' results. The model's private reasoning is left out."""
    texts: list[str] = []
    requests: list[ToolRequest] = []
    results: list[Any] = []
    for part in parts:
        if type(part) is str:
            texts.append(part)
        elif type(part) is dict:
            kind = part.get("type")
            text = (
                part.get("content") if kind == "text" and "content" in part else part.get("text", part.get("refusal"))
            )
            if kind in _THOUGHTS or part.get("thought") is True:
                continue
            if type(text) is str:
                texts.append(text)
            elif result := tool_result(part):
                results.append(result[1])
            elif request := _request(part):
                requests.append(request)
    return texts, requests, results


def tool_result(part: dict[str, Any]) -> tuple[Any, Any] | None:
    """The call id and the result, if this message or part of one answers a tool call."""
    if _RESULT_MARKS.isdisjoint(part) and part.get("role") != "tool" and part.get("type") not in _RESULT_TYPES:
        return None
    inner = next((part[key] for key in _RESULT_KEYS if type(part.get(key)) is dict), None)
    body = inner or part
    call_id = next((body[key] for key in (*_ANSWERED, "toolCallId", "toolUseId", "id", "ref") if body.get(key)), None)
    key = next((key for key in ("content", "response", "result", "output") if body.get(key) is not None), None)
    return (call_id, body[key]) if key else None


def _as_text(result: Any) -> str:
    if is_blocks(result) and (texts := _read_parts(result)[0]):
        return "\n".join(texts)
    return result if type(result) is str else json.dumps(result, ensure_ascii=False, default=str)


def messages_in(data: Any) -> list[Message]:
    """The messages in a model's request or response, or in a plain list."""
    if isinstance(data, dict):
        inner = next((data[key] for key in _LISTS if isinstance(data.get(key), list)), None)
        data = [data] if inner is None or "role" in data or type(data.get("message")) is dict else inner
    if not isinstance(data, list | tuple):
        return []
    items = data[0] if data and isinstance(data[0], list) and not as_pair(data[0]) else data
    return [message for item in items if (message := as_message(item) or _in_short(parsed(item)))]


def as_pair(item: Any) -> Message | None:
    """A message written as `["user", "Hello"]`."""
    if type(item) is list and len(item) == 2 and type(item[0]) is type(item[1]) is str and item[0] in _SPEAKERS:
        return Message(_ROLES.get(item[0], item[0]), item[1])
    return None


def _in_short(item: Any) -> Message | None:
    """A pair, or `{"user": "Hello"}`. Only a model's span is read so, since elsewhere these may well be data."""
    if type(item) is dict and len(item) == 1 and (role := next(iter(item))) in _SPEAKERS:
        asked = parsed(item[role])
        asks = role != "tool" and _read_parts(asked if type(asked) is list else [asked])[1]
        return as_message({"role": role, "content": asked if asks else item[role]})
    return as_pair(item)


def _unwrapped(item: dict[str, Any]) -> dict[str, Any] | None:
    """Find the role of a message that does not state one at its top."""
    kind = item.get("type")
    if kind == "constructor" and isinstance(item.get("kwargs"), dict) and isinstance(item.get("id"), list):
        name = str(item["id"][-1:])[2:-2]
        return item["kwargs"] | {"role": name.partition("Message")[0]} if "Message" in name else None
    if isinstance(kind, str) and kind in _TYPES:
        if kind == "function_call":
            return {"role": "assistant", "tool_calls": [item]}
        if kind == "function_call_output":
            return {"role": "tool", "content": item.get("output")}
        body = item["data"] if isinstance(item.get("data"), dict) else item
        return body | {"role": kind.partition("Message")[0]} if "content" in body else None
    for key in ("message", "content"):  # A choice, a generation or a candidate.
        if isinstance(inner := item.get(key), dict) and ("role" in inner or "kwargs" in inner or "type" in inner):
            return inner if "role" in inner else _unwrapped(inner)
    return None


def is_blocks(data: Any) -> bool:
    """Whether this is the content of a message or of an MCP result, and not a list of the application's own."""
    return type(data) is list and bool(data) and all(type(block) is dict and _is_block(block) for block in data)


def _is_block(block: dict[str, Any]) -> bool:
    if block.get("type") == "text":
        return "text" in block and block.keys() <= {"type", "text", "annotations", "id", "meta", "_meta"}
    return len(block) == 1 and not block.keys().isdisjoint(("text", "toolUse", "toolResult"))


def _request(part: dict[str, Any]) -> ToolRequest | None:
    keys = ("function", "function_call", "functionCall", "toolUse", "toolRequest", "tool_call")
    body = next((part[key] for key in keys if isinstance(part.get(key), dict)), part)
    name = body.get("name") or body.get("toolName") or body.get("tool_name") or body.get("tool.name")
    key = next((key for key in ("arguments", "args", "input", "tool.args", "tool_kwargs") if key in body), None)
    if not (isinstance(name, str) and key):
        return None
    call_id = part.get("call_id") or part.get("id") or part.get("toolCallId") or body.get("toolUseId")
    call_id = call_id or body.get("id") or body.get("ref")
    return ToolRequest(call_id if type(call_id) is str else None, name, parsed(body[key]))
