"""Replaces content with digests of the same length, so that shapes, sizes and repeats can still be measured."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Any, Final

from whobroke.ingest.agents import TARGET_ARGUMENTS
from whobroke.ingest.dialects import tables
from whobroke.ingest.dialects.context import is_label
from whobroke.ingest.formats.logs import SCORE_UPDATED
from whobroke.ingest.jsontext import parsed
from whobroke.model import limits
from whobroke.model.telemetry import Attributes, Event, Span, Telemetry

_CONTENT: Final = ("input", "output", "flat_input", "system", "template", "tools", "flat_tools", "flat_output")
_MIXED: Final = ("parameters", "usage_details", "level_message", "conversation", "tags", "call_id")
_OPEN_KEYS: Final = frozenset(
    [
        *(key for field, keys in tables.FIELDS.items() if field not in (*_CONTENT, *_MIXED) for key in keys),
        *tables.KINDS,
        *("service.name", "exception.type", "event.name", SCORE_UPDATED),
        *(limits.AGENT, limits.ACTION, limits.REASON, limits.WRAPPER),
        *(f"gen_ai.evaluation.{part}" for part in ("name", "score.value", "score.label")),
        *tables.PARAMETER_KEYS,
    ]
)
_CONTENT_KEY: Final = re.compile(
    r"(?:gen_ai|llm|ai|input|output|tool|mlflow|traceloop|langfuse\.\w+|gcp|retrieval|embedding|exception|whobroke)\."
    r"|(?:tool_arguments|tool_response|final_result)$"
)
_FLAT_TOOL_NAME: Final = re.compile(r"(?:tool_calls|functions)\.\d+\.(?:tool_call\.function\.)?name$")
_ENVELOPE_WORDS: Final = frozenset(
    """system user assistant tool human ai model developer text reasoning tool_call tool_call_response tool_use
    tool_result function function_call function_call_output constructor stop length max_tokens content_filter error
    refusal max_output_tokens model_context_window_exceeded MAX_TOKENS SAFETY
    application/json text/plain AIMessage AIMessageChunk HumanMessage SystemMessage ToolMessage""".split()  # noqa: SIM905
)
_NAMING_KEYS: Final = frozenset({*TARGET_ARGUMENTS, *tables.PARAMETERS, "model", "model_name", "effort"})
_CALL_KEYS: Final = frozenset({"arguments", "args", "input", "parameters", "input_schema"})
_NAME: Final = re.compile(r"[\w./:-]{1,80}")
_FIELD_NAME: Final = re.compile(r"[^\W\d][\w.-]{0,79}")
_ERROR_TYPE: Final = re.compile(r"\(?[\w.]*(?:Error|Exception|Interrupt|Timeout|Command|Exit|Iteration)\b")
_LETTERS: Final = bytes(97 + byte % 26 for byte in range(256))
_MAX_DEPTH: Final = 64


class Shaper:
    """What is not known to be a name, a count or a label is taken to be content."""

    def __init__(self, salt: bytes) -> None:
        self._salt = salt

    def clean(self, items: list[Telemetry]) -> None:
        resources = {id(item.resource): item.resource for item in items if type(item) is Span}
        shaped = {key: self._attributes(resource) for key, resource in resources.items()}
        for item in items:
            if isinstance(item, Span):
                item.attributes = self._attributes(item.attributes) | _agent_in_repr(item)
                item.resource = shaped[id(item.resource)]
                item.events = [self._event(event) for event in item.events]
                if item.error:
                    kind = _ERROR_TYPE.match(item.error)
                    item.error = kind[0] if kind else f"error {self._digest(item.error)[:8]}"
            else:
                item.event = self._event(item.event)

    def _event(self, event: Event) -> Event:
        name = event.name if _FIELD_NAME.fullmatch(event.name) else self._text(event.name)
        return Event(name, event.time, self._attributes(event.attributes, labels=False))

    def _attributes(self, attributes: Attributes, *, labels: bool = True) -> Attributes:
        shaped: Attributes = {}
        for key, value in attributes.items():
            if key in tables.METADATA_OBJECTS and isinstance(inner := parsed(value), dict):
                shaped |= self._attributes({f"metadata.{name}": each for name, each in inner.items()})
            elif key in tables.FIELDS["conversation"]:
                shaped[key] = self._digest(str(value))
            elif _is_open(key) or _is_plain_field(key, value) or (labels and _is_label(key, value)):
                shaped[key] = value
            elif not key.startswith("whobroke.fact."):
                shaped[key] = self._value(value, 0)
        return shaped

    def _value(self, value: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            return None
        if type(value) is str:
            data = parsed(value)
            return self._text(data) if type(data) is str else json.dumps(self._value(data, depth + 1))
        if isinstance(value, list):
            return [self._value(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return 0 if type(value) in (int, float) else value
        shaped = {}
        for key, item in value.items():
            names = key in _NAMING_KEYS or (key == "name" and not _CALL_KEYS.isdisjoint(value))
            counts = type(item) is int and "tokens" in key.lower()
            kept = counts or (names and isinstance(item, str | int | float) and _NAME.fullmatch(str(item)))
            shaped[key if _FIELD_NAME.fullmatch(key) else self._digest(key)] = (
                item if kept else self._value(item, depth + 1)
            )
        return shaped

    def _text(self, text: str) -> str:
        if text in _ENVELOPE_WORDS:
            return text
        count = tables.CACHED_IN_REPR.search(text) if "cached_tokens=" in text else None
        return (self._digest(text)[: len(text)] + (f" {count[0]}" if count else "")).ljust(len(text), "_")

    def _digest(self, text: str) -> str:
        """Letters only, since digits would be followed as facts."""
        raw = hashlib.blake2b(text.encode(errors="replace"), digest_size=16, key=self._salt).digest()
        return raw.translate(_LETTERS).decode()


def _agent_in_repr(span: Span) -> Attributes:
    """Where only the input's text names the agent, that much of it stays."""
    return {
        key: found[0]
        for endings, pattern in tables.AGENT_IN_REPR
        if span.name.endswith(endings)
        for key in tables.FIELDS["input"]
        if (found := pattern.search(str(span.attributes.get(key))))
    }


@lru_cache(maxsize=4096)
def _is_open(key: str) -> bool:
    return key in _OPEN_KEYS or bool(_FLAT_TOOL_NAME.search(key))


def _is_plain_field(key: str, value: Any) -> bool:
    """An unlisted key may be the application's own, so its value must also look like a name or a count."""
    field = tables.field_by_ending(key) or (tables.KIND_KEY.search(key) and "kind")
    return bool(field) and field not in (*_CONTENT, *_MIXED) and bool(_NAME.fullmatch(str(value)))


def _is_label(key: str, value: Any) -> bool:
    text = str(value) if isinstance(value, str | int) else " "
    is_content = _CONTENT_KEY.match(key) or tables.field_by_ending(key) in _CONTENT or key in tables.FIELDS["input"]
    return not is_content and bool(re.fullmatch(r"[\w.-]+", text)) and is_label(key, text)
