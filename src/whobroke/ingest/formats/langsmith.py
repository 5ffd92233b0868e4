"""Reads LangSmith's runs and feedback, whether a run is whole or comes as `post` and `patch` halves."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from whobroke.ingest.formats.ids import normal_id
from whobroke.ingest.formats.logs import editable, evaluation
from whobroke.ingest.formats.source import Source, checked
from whobroke.ingest.jsontext import as_object, parsed
from whobroke.model.clock import from_datetime, parse_time
from whobroke.model.telemetry import Remark, Span, Telemetry


def matches(document: dict[str, Any]) -> bool:
    return "run_type" in document or "dotted_order" in document or {"run_id", "key", "score"} <= set(document)


def read_document(row: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    if "key" in row and "run_id" in row:
        yield feedback(row)
        return
    yield (span := _span(row))
    for name, stats in as_object(row.get("feedback_stats")).items():
        yield evaluation(span.trace_id, span.span_id, name, stats.get("avg"), 0)
    yield from source.each(row.get("child_runs") or (), lambda child: read_document(child, source))


def feedback(row: dict[str, Any]) -> Remark:
    run_id, time = normal_id(row["run_id"]), parse_time(row["created_at"]) if row.get("created_at") else 0
    trace_id = normal_id(row.get("trace_id")) or run_id
    score = evaluation(trace_id, run_id, row["key"], row.get("score"), time, row.get("value"))
    return editable(score, row.get("id"), row.get("modified_at"))


def _span(row: dict[str, Any]) -> Span:
    """Each half becomes a span with the same id, and assembly merges them."""
    # `dotted_order` is the path from the root, each part a start time, "Z" and a run id.
    path = [part.split("Z", 1) for part in str(row.get("dotted_order") or "").split(".") if part]
    if row.get("start_time") or not path:
        start = parse_time(row["start_time"])
    else:
        start = from_datetime(datetime.strptime(path[-1][0], "%Y%m%dT%H%M%S%f"))
    extra, kind = as_object(row.get("extra")), row.get("run_type") and str(row["run_type"]).lower()
    details, above = as_object(row.get("prompt_token_details")), parsed(row.get("parent_run_ids")) or [None]
    counted = kind == "llm" and row.get("total_tokens")
    attributes = {
        "langsmith.span.kind": kind,
        "langsmith.span.tags": row.get("tags"),
        "metadata": extra.get("metadata") or row.get("metadata"),
        "llm.invocation_parameters": extra.get("invocation_params"),
        "gen_ai.prompt": parsed(row.get("inputs")) or None,
        "gen_ai.completion": parsed(row.get("outputs")) or None,  # Hidden payloads are sent as {}.
        "gen_ai.usage.input_tokens": row.get("prompt_tokens") if counted else None,
        "gen_ai.usage.output_tokens": row.get("completion_tokens") if counted else None,
        "gen_ai.usage.input_token_details": (details.get("raw", details) or None) if counted else None,
        "llm.cost.total": row.get("total_cost") if counted else None,
    }
    return checked(
        Span(
            normal_id(row.get("trace_id") or (path[0][1] if path else row["id"])),
            normal_id(row["id"]),
            normal_id(row.get("parent_run_id") or (path[-2][1] if len(path) > 1 else above[-1])),
            str(row.get("name") or ""),
            start,
            parse_time(row["end_time"]) if row.get("end_time") else 0,
            {key: value for key, value in attributes.items() if value is not None},
            {},
            error=str(row["error"]) if row.get("error") else None,
        )
    )
