"""Reads spans as the OpenTelemetry Python SDK holds them in memory."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from whobroke.model.telemetry import Attributes, Event, Span

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan


def from_sdk(span: "ReadableSpan") -> Span:
    assert span.context is not None
    return Span(
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        f"{span.parent.span_id:016x}" if span.parent else "",
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        _attributes(span.attributes),
        _attributes(span.resource.attributes),
        span.instrumentation_scope.name if span.instrumentation_scope else "",
        None if span.status.is_ok else span.status.description or "",
        [Event(event.name, event.timestamp, _attributes(event.attributes)) for event in span.events],
        [f"{link.context.trace_id:032x}" for link in span.links],
        span.dropped_attributes,
        span.kind.value + 1,
    )


def _attributes(held: Mapping[str, Any] | None) -> Attributes:
    return {key: _value(value) for key, value in (held or {}).items()}


def _value(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_value(item) for item in value]
    if isinstance(value, Mapping):
        return _attributes(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
