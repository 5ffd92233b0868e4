"""Writes telemetry as OTLP JSON Lines, which `otlp_json` reads back unchanged."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import isfinite
from typing import Any

from whobroke.model.telemetry import Attributes, Remark, Span, Telemetry


def lines(items: Sequence[Telemetry]) -> Iterator[str]:
    """A request of the spans, and one of the log records, where there are any."""
    parts = []
    for (resource, scope), spans in groupby((s for s in items if isinstance(s, Span)), lambda s: (s.resource, s.scope)):
        inner = {"scope": {"name": scope}, "spans": list(map(_span, spans))}
        parts.append({"resource": {"attributes": _pairs(resource)}, "scopeSpans": [inner]})
    if parts:
        yield json.dumps({"resourceSpans": parts}, separators=(",", ":")) + "\n"
    if logs := [_log(item) for item in items if isinstance(item, Remark)]:
        yield json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}, separators=(",", ":")) + "\n"


def _span(span: Span) -> dict[str, Any]:
    optional = {
        "parentSpanId": span.parent_id,
        "kind": span.kind,
        "events": [
            {"name": e.name, "timeUnixNano": str(e.time), "attributes": _pairs(e.attributes)} for e in span.events
        ],
        "links": [{"traceId": trace} for trace in span.links],
        "status": None if span.error is None else {"code": 2, "message": span.error},
        "droppedAttributesCount": span.dropped_attributes,
    }
    return {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "name": span.name,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": _pairs(span.attributes),
        **{key: value for key, value in optional.items() if value},
    }


def _log(remark: Remark) -> dict[str, Any]:
    return {
        "traceId": remark.trace_id,
        "spanId": remark.span_id,
        "eventName": remark.event.name,
        "timeUnixNano": str(remark.event.time),
        "attributes": _pairs(remark.event.attributes),
    }


def _pairs(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> dict[str, Any]:
    match value:
        case None:
            return {}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value if isfinite(value) else json.dumps(value)}
        case dict():
            return {"kvlistValue": {"values": _pairs(value)}}
        case list():
            return {"arrayValue": {"values": list(map(_value, value))}}
    return {"stringValue": value}
