"""Reads MLflow's traces and their assessments, as `Trace.to_json()` writes them."""

from collections.abc import Iterator
from typing import Any

from whobroke.ingest.formats.flat import span as read_span
from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import editable, evaluation
from whobroke.ingest.formats.source import Source, first
from whobroke.model.clock import parse_time
from whobroke.model.telemetry import Span, Telemetry

__all__ = ["described", "matches", "read_document", "read_scores", "read_span"]


def matches(document: dict[str, Any]) -> bool:
    return isinstance(document.get("info"), dict) and isinstance(document.get("data"), dict)


def read_document(trace: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    info = trace["info"]
    spans = list(source.each(trace["data"]["spans"], lambda row: [described(read_span(row), info)]))
    yield from spans
    if spans:
        yield from read_scores(info, spans[0].trace_id, source)


def described(span: Span, info: dict[str, Any]) -> Span:
    """The root carries the trace's own tags and metadata."""
    if not span.parent_id:
        about = (first(info, "trace_metadata", "request_metadata") or {}) | (info.get("tags") or {})
        for key, value in about.items():
            if key in ("mlflow.trace.session", "mlflow.source.git.commit") or not key.startswith("mlflow."):
                span.attributes.setdefault(key, value)
    return span


def read_scores(info: dict[str, Any], trace_id: str, source: Source) -> Iterator[Telemetry]:
    return source.each(info.get("assessments") or (), lambda row: _score(row, trace_id))


def _score(row: dict[str, Any], trace_id: str) -> Iterator[Telemetry]:
    """Expectations are ground truth, not judgements. An overridden assessment stays without its value."""
    if feedback := row.get("feedback"):
        time = parse_time(row["create_time"]) if row.get("create_time") else 0
        value = feedback.get("value") if row.get("valid", True) and not feedback.get("error") else None
        score = evaluation(trace_id, normal_id(row.get("span_id")), first(row, "assessment_name", "name"), value, time)
        yield editable(score, row.get("assessment_id"), row.get("last_update_time"))
