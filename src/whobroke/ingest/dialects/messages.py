"""Chat messages, from the many shapes in which providers and frameworks write them."""

from typing import Any, Final, Literal, NamedTuple

import msgspec

from whobroke.ingest.jsontext import parsed

_ROLES: Final = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_TYPES: Final = {"human", "ai", "system", "tool", "AIMessageChunk", "function_call", "function_call_output"}
_LISTS: Final = ("messages", "contents", "choices", "generations", "candidates", "output", "input")


class ToolRequest(NamedTuple):
    id: str | None
    name: str
    arguments: Any


class Message(NamedTuple):
    role: str
    text: str
    requests: tuple[ToolRequest, ...] = ()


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
    """One message, or None if `item` is not one."""
    if type(item) is str and item[:1] == "{":
        item = parsed(item)
    if type(item) is not dict:
        return None
    if "role" not in item:
        item = _unwrapped(item)
        if item is None:
            return None
    elif not ("parts" in item or "content" in item or "tool_calls" in item):
        return None
    role = str(item["role"]).lower()
    content = item.get("parts") or item.get("content")
    if type(content) is str and content[:3] in ('[{"', "[{'"):  # Blocks encoded once more, or a JSON answer?
        blocks = parsed(content)
        is_blocks = isinstance(blocks, list) and all(_is_block(block) for block in blocks)
        content = blocks if is_blocks else content
    texts: list[str] = []
    requests: list[ToolRequest] = []
    for part in content if type(content) is list else (content,):
        if type(part) is str:
            texts.append(part)
        elif type(part) is dict:
            kind = part.get("type")
            text = part.get("content") if kind == "text" and "content" in part else part.get("text")
            if type(text) is str and kind != "reasoning":
                texts.append(text)
            elif request := _request(part):
                requests.append(request)
    if type(calls := item.get("tool_calls")) is list:
        requests += filter(None, (_request(call) for call in calls if type(call) is dict))
    return Message(_ROLES.get(role, role), "\n".join(texts), tuple(requests))


def message_list(data: Any) -> list[Any]:
    """The raw messages in a request, a response or a plain list."""
    if isinstance(data, dict):
        inner = next((data[key] for key in _LISTS if isinstance(data.get(key), list)), None)
        data = [data] if inner is None or "role" in data else inner
    if not isinstance(data, list):
        return []
    return data[0] if data and isinstance(data[0], list) else data


def _unwrapped(item: dict[str, Any]) -> dict[str, Any] | None:
    """Find the role of a message that does not state one at its top."""
    kind = item.get("type")
    if kind == "constructor" and isinstance(item.get("kwargs"), dict) and isinstance(item.get("id"), list):
        name = str(item["id"][-1:])[2:-2]
        return item["kwargs"] | {"role": name.partition("Message")[0]} if "Message" in name else None
    if isinstance(kind, str) and kind in _TYPES:
        if kind == "function_call":
            return {"role": "assistant", "tool_calls": [item]}
        body = item["data"] if isinstance(item.get("data"), dict) else item
        return body | {"role": kind.partition("Message")[0]} if "content" in body else None
    for key in ("message", "content"):  # A choice, a generation or a candidate.
        if isinstance(inner := item.get(key), dict) and ("role" in inner or "kwargs" in inner or "type" in inner):
            return inner if "role" in inner else _unwrapped(inner)
    return None


def _is_block(block: Any) -> bool:
    return isinstance(block, dict) and len(block) == 1 and bool({"text", "toolUse", "toolResult"} & set(block))


def _request(part: dict[str, Any]) -> ToolRequest | None:
    inner = (part.get(key) for key in ("function", "function_call", "functionCall", "toolUse"))
    body = next((each for each in inner if isinstance(each, dict)), part)
    name = body.get("name") or body.get("toolName")
    keys = [key for key in ("arguments", "args", "input") if key in body]
    if not (isinstance(name, str) and keys):
        return None
    call_id = part.get("call_id") or part.get("id") or part.get("toolCallId") or body.get("toolUseId")
    return ToolRequest(call_id or body.get("id"), name, parsed(body[keys[0]]))
