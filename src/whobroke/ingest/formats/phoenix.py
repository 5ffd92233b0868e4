"""Reads Phoenix's spans and annotations, from its data frame or its API."""

import re
from collections.abc import Iterator
from typing import Any, Final

from whobroke.ingest.formats import flat
from whobroke.ingest.formats.logs import editable, evaluation
from whobroke.ingest.formats.source import Source, first
from whobroke.model.clock import parse_time
from whobroke.model.telemetry import Attributes, Remark, Telemetry

_SCORE_COLUMN: Final = re.compile(r"(?:evals?|annotations?)\.(.+)\.(?:score|label)")


def matches(document: dict[str, Any]) -> bool:
    return "context.trace_id" in document or ("span_kind" in document and "context" in document)


def read_document(row: dict[str, Any], source: Source) -> Iterator[Telemetry]:
    row = {key: value for key, value in row.items() if value is not None and value == value}  # pandas' NaN
    columns = {key[11:]: value for key, value in row.items() if key.startswith("attributes.")}
    kind = row.get("span_kind", "UNKNOWN")
    attributes: Attributes = {} if kind == "UNKNOWN" else {"openinference.span.kind": kind}
    for key, value in (columns | row.get("attributes", {})).items():
        _flatten(key, value, attributes)
    context = row.get("context") or {name: row[f"context.{name}"] for name in ("trace_id", "span_id")}
    yield (span := flat.span(row | {"context": context, "attributes": attributes}))

    for name, prefix in {found[1]: key[:-6] for key in row if (found := _SCORE_COLUMN.fullmatch(key))}.items():
        yield evaluation(span.trace_id, span.span_id, name, row.get(f"{prefix}.score"), 0, row.get(f"{prefix}.label"))
    for note in first(row, "annotations", "span_annotations") or ([row] if "annotation_name" in row else ()):
        yield annotation(note, span.trace_id, span.span_id)


def annotation(note: dict[str, Any], trace_id: str, span_id: str) -> Remark:
    result = note.get("result") or {key: first(note, key, f"result.{key}") for key in ("score", "label")}
    name, time = first(note, "annotation_name", "name"), parse_time(note["created_at"]) if note.get("created_at") else 0
    score = evaluation(trace_id, span_id, name, result.get("score"), time, result.get("label"))
    return editable(score, "annotation_name" not in note and note.get("id"), note.get("updated_at"))


def _flatten(key: str, value: Any, into: Attributes) -> None:
    """Phoenix nests what OpenInference sent flat."""
    if isinstance(value, dict) and key not in ("metadata", "llm.invocation_parameters"):
        for name, item in value.items():
            _flatten(f"{key}.{name}", item, into)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index, item in enumerate(value):
            _flatten(f"{key}.{index}", item, into)
    elif value is not None:  # In Parquet, each row has every other row's fields.
        into[key] = value
