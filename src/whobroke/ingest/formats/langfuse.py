"""Langfuse traces with their observations and scores, from the UI's download or the API."""

from collections.abc import Iterator
from typing import Any, Final

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import evaluation
from whobroke.ingest.formats.source import Source, checked, first
from whobroke.ingest.jsontext import as_object
from whobroke.model.clock import parse_time
from whobroke.model.telemetry import Attributes, Span, Telemetry

# Langfuse keeps the original span's parts under these keys of the metadata.
_ORIGINAL: Final = ("attributes", "resourceAttributes", "scope")


def matches(document: dict[str, Any]) -> bool:
    trace = document.get("trace")
    return "observations" in document or (isinstance(trace, dict) and "observations" in trace)


def read_document(document: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    trace = document.get("trace") or document
    # Where the observations are listed twice, only the outer list has their content.
    rows = document.get("observations") or trace.get("observations") or []
    if any(isinstance(row, str) for row in rows):
        raise ValueError("the trace lists only its observations' ids; fetch each trace by its own id")
    yield from source.each(rows, lambda row: [_span(row, trace)])
    yield from source.each(document.get("scores") or trace.get("scores") or (), lambda row: _score(row, trace))


def _span(row: dict[str, Any], trace: dict[str, Any]) -> Span:
    metadata = as_object(row.get("metadata"))
    parent = normal_id(first(row, "parentObservationId", "parent_observation_id"))
    costs = as_object(first(row, "costDetails", "cost_details"))
    own = {
        "type": str(row.get("type")).lower(),
        "input": row.get("input"),
        "output": row.get("output"),
        "metadata": _own(metadata),
        "model.name": row.get("model"),
        "model.parameters": first(row, "modelParameters", "model_parameters"),
        "usage_details": first(row, "usageDetails", "usage_details") or _older_usage(row),
        "cost_details": costs or {"total": first(row, "totalCost", "calculatedTotalCost", "calculated_total_cost")},
        "prompt.version": first(row, "promptVersion", "prompt_version"),
    }
    attributes = {f"langfuse.observation.{key}": value for key, value in own.items()}
    attributes["langfuse.version"] = row.get("version")
    attributes |= {} if parent else _trace_attributes(trace)
    present = {key: value for key, value in attributes.items() if value is not None}
    end = first(row, "endTime", "end_time")
    start = parse_time(first(row, "startTime", "start_time"))
    message = str(first(row, "statusMessage", "status_message") or "")
    return checked(
        Span(
            normal_id(first(row, "traceId", "trace_id") or trace["id"]),
            normal_id(row["id"]),
            parent,
            str(row.get("name") or ""),
            start,
            parse_time(end) if end else start if own["type"] == "event" else 0,
            as_object(metadata.get("attributes")) | present,
            as_object(metadata.get("resourceAttributes")),
            str(as_object(metadata.get("scope")).get("name") or ""),
            message if str(row.get("level")).upper() == "ERROR" else None,
        )
    )


def _trace_attributes(trace: dict[str, Any]) -> Attributes:
    return {
        "langfuse.trace.name": trace.get("name"),
        "langfuse.trace.metadata": _own(as_object(trace.get("metadata"))),
        "langfuse.trace.tags": trace.get("tags"),
        "langfuse.trace.input": trace.get("input"),
        "langfuse.trace.output": trace.get("output"),
        "langfuse.environment": trace.get("environment"),
        "langfuse.release": first(trace, "release", "version"),
        "session.id": first(trace, "sessionId", "session_id"),
        "user.id": first(trace, "userId", "user_id"),
    }


def _own(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in _ORIGINAL}


def _older_usage(row: dict[str, Any]) -> dict[str, Any] | None:
    """Langfuse writes zeros where it was told nothing."""
    usage = as_object(row.get("usage")) or {"input": row.get("inputUsage"), "output": row.get("outputUsage")}
    return usage if usage.get("input") or usage.get("output") else None


def _score(row: dict[str, Any], trace: dict[str, Any]) -> Iterator[Telemetry]:
    label = first(row, "stringValue", "string_value")
    # A category's number is only its index.
    value = None if first(row, "dataType", "data_type") == "CATEGORICAL" else row.get("value")
    yield evaluation(
        normal_id(first(row, "traceId", "trace_id") or trace["id"]),
        normal_id(first(row, "observationId", "observation_id")),
        row["name"],
        value,
        parse_time(row["timestamp"]) if row.get("timestamp") else 0,
        label,
    )
