"""MLflow traces, as `Trace.to_json()` writes them, with their assessments."""

from collections.abc import Iterator
from typing import Any

from whobroke.ingest.formats import console
from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import evaluation
from whobroke.ingest.formats.source import Source, first
from whobroke.model.clock import parse_time
from whobroke.model.telemetry import Span, Telemetry


def matches(document: dict[str, Any]) -> bool:
    return isinstance(document.get("info"), dict) and isinstance(document.get("data"), dict)


def read_document(trace: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    info = trace["info"]
    spans = list(source.each(trace["data"]["spans"], lambda row: [_span(row, info)]))
    yield from spans
    if spans:
        yield from source.each(info.get("assessments") or (), lambda row: _score(row, spans[0].trace_id))


def _span(row: dict[str, Any], info: dict[str, Any]) -> Span:
    if "context" not in row:  # Schema 3 follows OTLP's names; schema 2 follows the SDK's.
        row = row | {
            "context": row,
            "parent_id": row.get("parent_span_id"),
            "start_time": row["start_time_unix_nano"],
            "end_time": row.get("end_time_unix_nano"),
        }
    span = console.span(row)
    if not span.parent_id:
        about = (first(info, "trace_metadata", "request_metadata") or {}) | (info.get("tags") or {})
        for key, value in about.items():
            if key in ("mlflow.trace.session", "mlflow.source.git.commit") or not key.startswith("mlflow."):
                span.attributes.setdefault(key, value)
    return span


def _score(row: dict[str, Any], trace_id: str) -> Iterator[Telemetry]:
    """Expectations are ground truth, not judgements, and an overridden assessment is no longer valid."""
    if (feedback := row.get("feedback")) and row.get("valid", True) and not feedback.get("error"):
        time = parse_time(row["create_time"]) if row.get("create_time") else 0
        name = first(row, "assessment_name", "name")
        yield evaluation(trace_id, normal_id(row.get("span_id")), name, feedback.get("value"), time)
