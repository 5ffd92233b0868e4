"""What the OpenTelemetry Python SDK's console exporters print."""

from collections.abc import Iterator
from typing import Any

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import remark
from whobroke.ingest.formats.source import Source, checked, first
from whobroke.model.clock import parse_time
from whobroke.model.telemetry import Event, Span, Telemetry


def matches(document: dict[str, Any]) -> bool:
    context = document.get("context")
    is_log = "body" in document and "severity_number" in document
    return is_log or (isinstance(context, dict) and "span_id" in context)


def read_document(row: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    if "context" in row:
        yield span(row)
    else:
        time = parse_time(first(row, "timestamp", "observed_timestamp"))
        event = Event(str(row.get("event_name") or ""), time, dict(row.get("attributes") or {}))
        yield remark(normal_id(row.get("trace_id")), normal_id(row.get("span_id")), event, row["body"])


def span(row: dict[str, Any]) -> Span:
    """A span in the SDK's own layout, which MLflow and Phoenix also follow, with the status flattened."""
    status = row.get("status") or {}
    code = str(first(status, "status_code", "code") or row.get("status_code"))
    message = str(first(status, "description", "message") or row.get("status_message") or "")
    resource = row.get("resource") or {}
    return checked(
        Span(
            normal_id(row["context"]["trace_id"]),
            normal_id(row["context"]["span_id"]),
            normal_id(row.get("parent_id")),
            str(row.get("name") or ""),
            parse_time(row["start_time"]),
            parse_time(row["end_time"]) if row.get("end_time") else 0,
            row.get("attributes") or {},
            resource.get("attributes", resource),
            error=message if code.upper().endswith("ERROR") else None,
            events=[_event(event) for event in row.get("events") or ()],
            links=[normal_id(link.get("context", link).get("trace_id")) for link in row.get("links") or ()],
        )
    )


def _event(event: dict[str, Any]) -> Event:
    time = first(event, "timestamp", "time_unix_nano")
    return Event(str(event.get("name")), parse_time(time) if time else 0, dict(event.get("attributes") or {}))
