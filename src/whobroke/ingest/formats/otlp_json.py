"""Reads OTLP as JSON, including what stock protobuf printers and Tempo write."""

import re
from collections.abc import Iterator
from typing import Any, Final, Generic, TypeVar

import msgspec
from msgspec import Struct

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import remark
from whobroke.ingest.formats.source import MAX_SCOPE, MAX_VALUE_DEPTH, Source
from whobroke.model.clock import LATEST
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry

S = TypeVar("S")


class _Message(Struct, rename="camel", gc=False):
    pass


class _Value(_Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Map | None" = None
    bytes_value: str | None = None


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Array(_Message):
    values: tuple[_Value, ...] = ()


class _Map(_Message):
    values: tuple[_Pair, ...] = ()


class _Event(_Message):
    name: str = ""
    time_unix_nano: int = 0
    attributes: tuple[_Pair, ...] = ()


class _Link(_Message):
    trace_id: str = ""


class _Status(_Message):
    code: int | str = 0
    message: str = ""


class _Span(_Message):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: tuple[_Pair, ...] = ()
    events: tuple[_Event, ...] = ()
    links: tuple[_Link, ...] = ()
    status: _Status | None = None
    dropped_attributes_count: int = 0
    kind: int | str = 0


class _Log(_Message):
    trace_id: str = ""
    span_id: str = ""
    event_name: str = ""
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    body: _Value | None = None
    attributes: tuple[_Pair, ...] = ()


class _Origin(_Message):
    """A resource or an instrumentation scope."""

    name: str = ""
    attributes: tuple[_Pair, ...] = ()


class _Scope(_Message, Generic[S]):
    scope: _Origin | None = None
    spans: tuple[S, ...] = ()
    log_records: tuple[Any, ...] = ()


class _Resource(_Message, Generic[S]):
    resource: _Origin | None = None
    scope_spans: tuple[_Scope[S], ...] = ()
    scope_logs: tuple[_Scope[S], ...] = ()


class Request(_Message, Generic[S]):
    resource_spans: tuple[_Resource[S], ...] = ()
    resource_logs: tuple[_Resource[S], ...] = ()


_decode: Final = msgspec.json.Decoder(Request[_Span], strict=False).decode
_OPENING: Final = re.compile(r'\{\s*"resourceSpans"')
_OLDER_KEYS: Final = {
    "batches": "resourceSpans",
    "instrumentationLibrarySpans": "scopeSpans",
    "instrumentationLibraryLogs": "scopeLogs",
    "instrumentationLibrary": "scope",
}
_ERROR_CODES: Final = (2, "2", "STATUS_CODE_ERROR", "ERROR")


def decode_line(line: str) -> Request[_Span] | None:
    """The quick way, for a well-formed request on one line. Anything else is left to `read_document`."""
    if not _OPENING.match(line):
        return None
    try:
        request = _decode(line)
    except (msgspec.MsgspecError, RecursionError):
        return None
    return request if all(part.scope_spans for part in request.resource_spans) else None


def matches(document: dict[str, Any]) -> bool:
    return any(_key(key) in ("resourceSpans", "resourceLogs") for key in document)


def read_document(document: dict[str, Any], source: Source) -> list[Telemetry]:
    return list(each_item(as_request(document), source))


def as_request(document: Any) -> Request[Any]:
    return msgspec.convert(_respelled(document), Request[Any], strict=False)


def each_item(request: Request[Any], source: Source) -> Iterator[Telemetry]:
    for part in (*request.resource_spans, *request.resource_logs):
        resource = _attributes(part.resource.attributes) if part.resource else {}
        for group in (*part.scope_spans, *part.scope_logs):
            scope = group.scope.name[:MAX_SCOPE] if group.scope else ""
            for span in group.spans:
                try:
                    typed = span if type(span) is _Span else msgspec.convert(span, _Span, strict=False)
                    yield _span(typed, resource, scope)
                except ValueError as error:
                    source.skip(f"a malformed span ({error})")
            yield from source.each(group.log_records, _log)


def _span(span: _Span, resource: Attributes, scope: str) -> Span:
    trace, own, parent = span.trace_id, span.span_id, span.parent_span_id
    ids = trace + own + parent
    if len(trace) != 32 or len(ids) % 16 or not own or "0000000000000000" in ids or not ids.islower():
        trace, own, parent = normal_id(trace), normal_id(own), normal_id(parent)
        if not (trace and own):
            raise ValueError("no trace id or no span id")
    start, end, status = span.start_time_unix_nano, span.end_time_unix_nano, span.status
    if not (0 < start <= LATEST and 0 <= end <= LATEST):
        raise ValueError("no valid start or end time")
    attributes = {}
    for pair in span.attributes:  # `_attributes`, written out because this is where most of the time goes.
        if value := pair.value:
            attributes[pair.key] = value.string_value or value.int_value or _value(value, 0)
    return Span(
        trace,
        own,
        parent,
        span.name,
        start,
        end,
        attributes,
        resource,
        scope,
        status.message if status and status.code and status.code in _ERROR_CODES else None,
        [Event(e.name, e.time_unix_nano, _attributes(e.attributes)) for e in span.events] if span.events else (),
        [normal_id(link.trace_id) for link in span.links] if span.links else (),
        span.dropped_attributes_count,
        span.kind if type(span.kind) is int else 0,
    )


def _log(raw: Any) -> Iterator[Telemetry]:
    log = msgspec.convert(raw, _Log, strict=False)
    time = log.time_unix_nano or log.observed_time_unix_nano
    event = Event(log.event_name, time, _attributes(log.attributes))
    yield remark(normal_id(log.trace_id), normal_id(log.span_id), event, _value(log.body, 0))


def plain_attributes(pairs: list[Any]) -> Attributes:
    return _attributes(msgspec.convert(_respelled(pairs), tuple[_Pair, ...], strict=False))


def _attributes(pairs: tuple[_Pair, ...], depth: int = 0) -> Attributes:
    return {pair.key: value.string_value or _value(value, depth) for pair in pairs if (value := pair.value)}


def _value(value: _Value | None, depth: int) -> Any:
    if value is None or depth > MAX_VALUE_DEPTH:
        return None
    if value.int_value is not None:
        return value.int_value
    if value.array_value:
        return [_value(item, depth + 1) for item in value.array_value.values]
    if value.kvlist_value:
        return _attributes(value.kvlist_value.values, depth + 1)
    for scalar in (value.double_value, value.string_value, value.bool_value):
        if scalar is not None:
            return scalar
    return value.bytes_value


def _key(key: str) -> str:
    if "_" in key:
        head, *rest = key.split("_")
        key = head + "".join(map(str.capitalize, rest))
    return _OLDER_KEYS.get(key, key)


def _respelled(value: Any, depth: int = 0) -> Any:
    """The same message with today's lowerCamelCase keys, and nulls left out as protobuf does."""
    if depth > 4 * MAX_VALUE_DEPTH:
        return {} if isinstance(value, dict) else [] if isinstance(value, list) else value
    if isinstance(value, dict):
        return {_key(key): _respelled(item, depth + 1) for key, item in value.items() if item is not None}
    return [_respelled(item, depth + 1) for item in value] if isinstance(value, list) else value
