"""Splits a large OTLP request into small ones before it is decoded.

Two bytes can describe an empty span that takes hundreds once decoded, so a body's size does not bound its memory.
The number of values in it does. A value is a span, an event, an attribute, or an item of a list.
"""

from collections.abc import Iterator
from typing import Final

import msgspec

MAX_VALUES: Final = 500_000
"""In what is decoded at one time, and so in one span."""
MAX_RECORDS: Final = 500_000
"""Spans or log records in one request."""
_PART: Final = 2**18
"""Bytes in one small request, unless a single span is larger."""
_WHOLE: Final = _PART // 2
"""A request with no more values than this is not split."""

_NOT_TAGS: Final = bytes(set(range(256)) - {number << 3 | 2 for number in (1, 2, 3, 5, 6, 9, 11, 13)})
"""All bytes but those with which a message inside an OTLP request can begin."""
_LISTS: Final = (1, 2, 2)
"""The numbers of the fields that hold a request's resources, a resource's scopes, and a scope's records."""
_INNER: Final[dict[str, dict[int, str]]] = {
    "traces": {9: "pair", 11: "event", 13: "link"},
    "logs": {5: "value", 6: "pair"},
    "event": {3: "pair"},
    "link": {4: "pair"},
    "pair": {2: "value"},
    "value": {5: "list", 6: "pairs"},
    "list": {1: "value"},
    "pairs": {1: "pair"},
}
"""For a record and each kind of message inside it, the fields that hold further messages."""
_NOT_JSON_MARKS: Final = bytes(set(range(256)) - set(b'"{[,'))


class TooLargeError(Exception):
    """Its text says which limit was passed."""


def _too_many_records() -> TooLargeError:
    return TooLargeError(f"it has more than {MAX_RECORDS:,} spans or log records")


def _too_many_values() -> TooLargeError:
    return TooLargeError(f"one span or log record has more than {MAX_VALUES:,} attributes, events or other values")


def _header_too_large() -> TooLargeError:
    return TooLargeError(f"a resource or scope takes more than {_PART >> 10} KiB")


def split_protobuf(body: bytes, signal: str) -> Iterator[bytes]:
    """Raises ValueError if it is not protobuf."""
    records = 0

    def parts(message: memoryview, level: int) -> Iterator[bytes]:
        """Each is a message of the same kind, with the same header and some of the items."""
        nonlocal records
        header, items = bytearray(), list[tuple[int, int, int]]()
        for number, start, content, end in _fields(message):
            if number == _LISTS[level]:
                items.append((start, content, end))
                if (records := records + 1) > MAX_RECORDS:
                    raise _too_many_records()
            elif len(header) + end - start > _PART:
                raise _header_too_large()
            else:
                header += message[start:end]
        batch = bytearray()
        for start, content, end in items:
            if end - start > _PART and level < 2:
                for part in parts(message[content:end], level + 1):
                    yield bytes(header) + _framed(_LISTS[level], part)
                continue
            if end - start > _PART:
                _count_values(message[content:end], signal)
            batch += message[start:end]
            if len(batch) >= _PART:
                yield bytes(header + batch)
                batch.clear()
        if batch:
            yield bytes(header + batch)

    return iter([body]) if len(body.translate(None, _NOT_TAGS)) <= _WHOLE else parts(memoryview(body), 0)


def _count_values(record: memoryview, signal: str) -> None:
    waiting, count = [(0, len(record), signal)], 0
    while waiting:
        low, high, kind = waiting.pop()
        for number, _, content, end in _fields(record[low:high]):
            if (count := count + 1) > MAX_VALUES:
                raise _too_many_values()
            if inner := _INNER[kind].get(number):
                waiting.append((low + content, low + end, inner))


def _fields(message: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its content starts and where it ends."""
    at = 0
    while at < len(message):
        tag, content = _varint(message, at)
        if tag & 7 == 2:
            length, content = _varint(message, content)
            end = content + length
        elif tag & 7 in (0, 1, 5):
            end = content + (8 if tag & 7 == 1 else 4) if tag & 7 else _varint(message, content)[1]
        else:
            raise ValueError("an unknown kind of field")
        if end > len(message):
            raise ValueError("a field is cut off")
        yield tag >> 3, at, content, end
        at = end


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a number is cut off")


def _framed(number: int, content: bytes) -> bytes:
    head, length = bytearray([number << 3 | 2]), len(content)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


_NOTHING: Final = msgspec.Raw(b"{}")


class _Scope(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    scope: msgspec.Raw = _NOTHING
    spans: tuple[msgspec.Raw, ...] = ()
    log_records: tuple[msgspec.Raw, ...] = ()


class _Resource(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    resource: msgspec.Raw = _NOTHING
    scope_spans: tuple[_Scope, ...] = ()
    scope_logs: tuple[_Scope, ...] = ()


class _Request(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    resource_spans: tuple[_Resource, ...] = ()
    resource_logs: tuple[_Resource, ...] = ()


def split_json(body: bytes) -> Iterator[bytes]:
    """Raises ValueError if it is not JSON."""
    if _marks(body) <= MAX_VALUES or (values := _json_values(body)) <= MAX_VALUES:
        yield body
        return
    if values > len(body) // 7:  # The shortest value that OTLP has, `{"intValue":1},`, is two marks in 15 bytes.
        raise TooLargeError(f"it has more than {MAX_VALUES:,} values, and most of them are empty")
    request = msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=_Request)
    resources = (*request.resource_spans, *request.resource_logs)
    scopes = [(each.resource, scope) for each in resources for scope in (*each.scope_spans, *each.scope_logs)]
    if not (records := sum(len(scope.spans) + len(scope.log_records) for _, scope in scopes)):
        raise TooLargeError(f"it has more than {MAX_VALUES:,} values, and no `scopeSpans` to split it by")
    if records > MAX_RECORDS:
        raise _too_many_records()
    spans, logs, size = list[_Resource](), list[_Resource](), 0
    for resource, scope in scopes:
        if (header := len(resource) + len(scope.scope)) > _PART:
            raise _header_too_large()
        for is_log, items in enumerate((scope.spans, scope.log_records)):
            for batch in _batches(items):
                if is_log:
                    logs.append(_Resource(resource, scope_logs=(_Scope(scope.scope, log_records=batch),)))
                else:
                    spans.append(_Resource(resource, (_Scope(scope.scope, batch),)))
                if (size := size + header + sum(map(len, batch))) >= _PART:
                    yield msgspec.json.encode(_Request(tuple(spans), tuple(logs)))
                    spans, logs, size = [], [], 0
    yield msgspec.json.encode(_Request(tuple(spans), tuple(logs)))


def _batches(items: tuple[msgspec.Raw, ...]) -> Iterator[tuple[msgspec.Raw, ...]]:
    start = size = 0
    for at, item in enumerate(items, 1):
        if len(item) > _PART and _json_values(bytes(item)) > MAX_VALUES:
            raise _too_many_values()
        if (size := size + len(item)) >= _PART or at == len(items):
            yield items[start:at]
            start, size = at, 0


def _marks(text: bytes) -> int:
    return text.count(b"{") + text.count(b"[") + text.count(b",")


def _json_values(text: bytes) -> int:
    """About as many as there are opening brackets and commas outside the strings."""
    import numpy as np  # Few requests are large enough to come here.

    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    codes, count, inside = np.frombuffer(unescaped.translate(None, _NOT_JSON_MARKS), np.uint8), 0, False
    for at in range(0, len(codes), _PART):
        quotes = codes[at : at + _PART] == ord('"')
        in_string = np.logical_xor.accumulate(quotes) ^ inside
        count, inside = count + int(np.count_nonzero(~(in_string | quotes))), bool(in_string[-1])
    return count
