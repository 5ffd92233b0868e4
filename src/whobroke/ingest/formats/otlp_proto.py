"""Reads OTLP as protobuf: one request, several in a row, or the Collector's length-prefixed ones."""

from collections.abc import Iterator, Sequence
from io import BufferedReader
from typing import Any, Final

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1 import trace_pb2

from whobroke.ingest.formats.logs import remark
from whobroke.ingest.formats.source import MAX_DOCUMENT, MAX_SCOPE, Source, checked
from whobroke.model.errors import InputError
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry

_ERROR: Final = trace_pb2.Status.STATUS_CODE_ERROR


def read(stream: BufferedReader, source: Source) -> Iterator[list[Telemetry]]:
    for message in messages(stream, source):
        traces = trace_pb2.TracesData()
        try:
            traces.ParseFromString(message)
        except DecodeError:
            traces.Clear()
        # The two signals share their outer fields, but a log record read as a span has no trace id.
        scopes = (scope for part in traces.resource_spans for scope in part.scope_spans)
        if any(span.trace_id for scope in scopes for span in scope.spans):
            yield list(read_spans(traces, source))
        else:
            yield list(_logs(message, source))
        source.size += len(message)


def messages(stream: BufferedReader, source: Source) -> Iterator[bytes]:
    """A request holds nothing but a repeated field 1, so each such field is a whole request by itself."""
    while header := stream.read(1):
        if header == b"\n":
            length = 0
            while len(header) < 10 and (byte := _exactly(stream, 1, source)):
                length |= (byte[0] & 0x7F) << 7 * (len(header) - 1)
                header += byte
                if byte[0] < 0x80:
                    break
        else:
            header, length = b"", int.from_bytes(header + _exactly(stream, 3, source))
        if length > MAX_DOCUMENT:
            raise source.too_large()
        yield header + _exactly(stream, length, source)


def _exactly(stream: BufferedReader, length: int, source: Source) -> bytes:
    if len(data := stream.read(length)) < length:
        cause = "the file is cut off inside a protobuf message"
        raise InputError(source.place, cause, "Export or copy the file again, as binary.")
    return data


def read_spans(traces: trace_pb2.TracesData, source: Source) -> Iterator[Telemetry]:
    for part in traces.resource_spans:
        resource = _attributes(part.resource.attributes)
        for group in part.scope_spans:
            scope = group.scope.name[:MAX_SCOPE]
            for span in group.spans:
                try:
                    yield checked(_span(span, resource, scope))
                except ValueError as error:
                    source.skip(str(error))


def _span(span: trace_pb2.Span, resource: Attributes, scope: str) -> Span:
    attributes = {}
    for pair in span.attributes[:]:  # `_attributes`, written out because this is where most of the time goes.
        value = pair.value
        attributes[pair.key] = value.string_value or value.int_value or _value(value)
    events, links, status = span.events, span.links, span.status
    trace, own, parent = span.trace_id, span.span_id, span.parent_span_id
    return Span(
        trace.hex() if any(trace) else "",
        own.hex() if any(own) else "",
        parent.hex() if any(parent) else "",
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        attributes,
        resource,
        scope,
        status.message if status.code == _ERROR else None,
        [Event(event.name, event.time_unix_nano, _attributes(event.attributes)) for event in events[:]]
        if events
        else (),
        [_hex(link.trace_id) for link in links] if links else (),
        span.dropped_attributes_count,
        span.kind,
    )


def _logs(message: bytes, source: Source) -> Iterator[Telemetry]:
    try:
        yield from read_logs(LogsData.FromString(message))
    except DecodeError:
        source.skip("a protobuf message holds neither spans nor log records")


def read_logs(logs: LogsData) -> Iterator[Telemetry]:
    for part in logs.resource_logs:
        for log in (log for group in part.scope_logs for log in group.log_records):
            time = log.time_unix_nano or log.observed_time_unix_nano
            event = Event(log.event_name, time, _attributes(log.attributes))
            yield remark(_hex(log.trace_id), _hex(log.span_id), event, _value(log.body))


def _hex(raw: bytes) -> str:
    return raw.hex() if any(raw) else ""


def _attributes(pairs: Sequence[KeyValue]) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs[:]}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "double_value":
            return value.double_value
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return value.bytes_value.hex()
        case scalar:
            return getattr(value, scalar)
