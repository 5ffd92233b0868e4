"""Reads traces as Jaeger's UI and query API save them."""

from collections.abc import Iterator
from typing import Any

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.source import Source, checked
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry


def matches(document: dict[str, Any]) -> bool:
    return "traceID" in document and "spans" in document


def read_document(trace: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    resources = {
        key: _tags(process.get("tags")) | {"service.name": process.get("serviceName")}
        for key, process in (trace.get("processes") or {}).items()
    }
    return source.each(trace["spans"], lambda row: [_span(row, resources.get(row.get("processID"), {}))])


def _span(row: dict[str, Any], resource: Attributes) -> Span:
    trace_id, tags = _trace_id(row), _tags(row.get("tags"))
    references = sorted(row.get("references") or (), key=lambda each: each.get("refType") != "CHILD_OF")
    parent = next((each["spanID"] for each in references if _trace_id(each) == trace_id), None)
    failed = tags.pop("error", None) in (True, "true") or tags.get("otel.status_code") == "ERROR"
    start = int(row["startTime"]) * 1000
    return checked(
        Span(
            trace_id,
            normal_id(row["spanID"]),
            normal_id(parent),
            str(row.get("operationName") or ""),
            start,
            start + int(row.get("duration") or 0) * 1000,
            tags,
            resource,
            str(tags.get("otel.scope.name") or tags.get("otel.library.name") or ""),
            str(tags.get("otel.status_description") or "") if failed else None,
            [_event(log) for log in row.get("logs") or ()],
            [other for each in references if (other := _trace_id(each)) != trace_id],
        )
    )


def _trace_id(row: dict[str, Any]) -> str:
    """Jaeger drops leading zeros."""
    short = normal_id(row["traceID"])
    return short and short.zfill(32)


def _event(log: dict[str, Any]) -> Event:
    fields = _tags(log.get("fields"))
    return Event(str(fields.pop("event", "")), int(log.get("timestamp") or 0) * 1000, fields)


def _tags(tags: Any) -> Attributes:
    return {str(tag["key"]): tag.get("value") for tag in tags or ()}
