"""Reads Langfuse's traces with their scores, and the flat rows of its API and bulk exports."""

from collections.abc import Iterator
from typing import Any, Final

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import ABOUT_TRACE, editable, evaluation
from whobroke.ingest.formats.source import Source, checked, first
from whobroke.ingest.jsontext import as_number, as_object, parsed
from whobroke.model.clock import parse_time
from whobroke.model.telemetry import Attributes, Event, Remark, Span, Telemetry

# Langfuse keeps the original span's parts under these keys of the metadata.
_ORIGINAL: Final = ("attributes", "resourceAttributes", "scope")
_TRACE_CONTEXT: Final = ("tags", "environment", "release", "sessionId", "session_id", "userId", "user_id")


def matches(document: dict[str, Any]) -> bool:
    return _is_whole(document) or _kind_of_row(document) is not None


def _is_whole(document: dict[str, Any]) -> bool:
    trace = document.get("trace")
    return "observations" in document or (isinstance(trace, dict) and "observations" in trace)


def _kind_of_row(row: dict[str, Any]) -> str | None:
    def has(*spellings: str) -> bool:
        return any(key in row for key in spellings)

    if "id" not in row or has("parent_span_id", "last_updated_at"):  # Opik's rows are much like these.
        return None
    if has("dataType", "data_type") and "name" in row:
        return "score"
    if "type" in row and has("startTime", "start_time") and has("traceId", "trace_id"):
        return "observation"
    return "trace" if "timestamp" in row and has("projectId", "project_id", "htmlPath") else None


def read_row(row: dict[str, Any]) -> Iterator[Telemetry]:
    """Exports write "" for what is not set."""
    kind, row = _kind_of_row(row), {key: value for key, value in row.items() if value is not None and value != ""}
    if kind == "score":
        yield from read_score(row)
    elif kind == "observation":
        context = {key: row.get(key) for key in _TRACE_CONTEXT}
        yield _span(row, context | {"name": first(row, "traceName", "trace_name")})
    else:
        about = {key: value for key, value in _trace_attributes(row).items() if value is not None}
        yield Remark(normal_id(row["id"]), "", Event(ABOUT_TRACE, parse_time(row["timestamp"]), about))


def read_document(document: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    if not _is_whole(document):
        yield from read_row(document)
        return
    trace = document.get("trace") or document
    # Where the observations are listed twice, only the outer list has their content.
    rows = document.get("observations") or trace.get("observations") or []
    if any(isinstance(row, str) for row in rows):
        raise ValueError("the trace lists only its observations' ids; fetch each trace by its own id")
    yield from source.each(rows, lambda row: [_span(row, trace)])
    yield from source.each(
        document.get("scores") or trace.get("scores") or (), lambda row: read_score(row, trace.get("id"))
    )


def _span(row: dict[str, Any], trace: dict[str, Any]) -> Span:
    metadata = _nested(as_object(row.get("metadata")))
    parent = normal_id(first(row, "parentObservationId", "parent_observation_id"))
    costs = as_object(first(row, "costDetails", "cost_details"))
    total = first(row, "totalCost", "calculatedTotalCost", "calculated_total_cost") or as_number(row.get("total_cost"))
    own = {
        "type": str(row.get("type")).lower(),
        "input": row.get("input"),
        "output": row.get("output"),
        "metadata": _own(metadata),
        "model.name": first(row, "model", "providedModelName", "provided_model_name"),
        "model.parameters": first(row, "modelParameters", "model_parameters"),
        "usage_details": as_object(first(row, "usageDetails", "usage_details")) or _older_usage(row),
        "cost_details": costs or {"total": total or None},
        "prompt.version": first(row, "promptVersion", "prompt_version"),
    }
    attributes = {f"langfuse.observation.{key}": value for key, value in own.items()}
    attributes["langfuse.version"] = row.get("version")
    attributes |= _trace_attributes(trace) if not parent or row.get("isRootObservation") is True else {}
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
        "langfuse.trace.metadata": _own(_nested(as_object(trace.get("metadata")))) or None,
        "langfuse.trace.tags": parsed(trace.get("tags")) or None,
        "langfuse.trace.input": trace.get("input"),
        "langfuse.trace.output": trace.get("output"),
        "langfuse.environment": trace.get("environment"),
        "langfuse.release": first(trace, "release", "version"),
        "session.id": first(trace, "sessionId", "session_id"),
        "user.id": first(trace, "userId", "user_id"),
    }


def _nested(metadata: dict[str, Any]) -> dict[str, Any]:
    """Newer servers flatten the original span's parts, as `attributes.NAME`."""
    found: dict[str, Any] = {name: dict(as_object(metadata.get(name))) for name in _ORIGINAL}
    for key, value in metadata.items():
        part, _, name = key.partition(".")
        if part not in _ORIGINAL:
            found[key] = value
        elif name:
            found[part][name] = value
    return found


def _own(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in metadata.items() if key not in _ORIGINAL}


def _older_usage(row: dict[str, Any]) -> dict[str, Any] | None:
    """Langfuse writes zeros where it was told nothing."""
    usage = as_object(row.get("usage")) or {"input": row.get("inputUsage"), "output": row.get("outputUsage")}
    return usage if usage.get("input") or usage.get("output") else None


def read_score(row: dict[str, Any], trace_id: str | None = None) -> Iterator[Telemetry]:
    """Scores of a session or a dataset run, and free text, judge no one run."""
    kind, subject = str(first(row, "dataType", "data_type")).upper(), as_object(row.get("subject"))
    span = subject.get("id") if subject.get("kind") == "observation" else first(row, "observationId", "observation_id")
    trace = subject.get("id") if subject.get("kind") == "trace" else first(subject or row, "traceId", "trace_id")
    if kind in ("TEXT", "CORRECTION") or not (trace or trace_id):
        return
    value, label = row.get("value"), first(row, "stringValue", "string_value") or None
    if kind == "CATEGORICAL":  # Its number is only an index.
        value, label = None, label or value
    elif isinstance(value, str | bool) and (value := as_number(value)) is None:
        raise ValueError(f"the score {row['value']!r:.40} is not a number")
    time = parse_time(row["timestamp"]) if row.get("timestamp") else 0
    score = evaluation(normal_id(trace or trace_id), normal_id(span), row["name"], value, time, label)
    yield editable(score, row.get("id"), first(row, "updatedAt", "updated_at"))
