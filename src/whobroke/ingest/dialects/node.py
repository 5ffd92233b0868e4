"""Translates a span's attributes into fields that are the same in every dialect."""

import re
from functools import lru_cache
from typing import Any, Final

from msgspec import Struct

from whobroke.ingest.dialects import tables
from whobroke.ingest.dialects.tables import Kind, field_by_ending
from whobroke.ingest.jsontext import as_name, as_object
from whobroke.model.run import Message
from whobroke.model.telemetry import Attributes, Span

_LISTED: Final = frozenset(key for keys in tables.FIELDS.values() for key in keys)
_COMPLETE: Final = frozenset(tables.KINDS) - {"langfuse.observation.type"}
"""Senders that mark every call, so that a span which they mark as something else is none."""
_HAS_TOKENS: Final = re.compile(r"(?:token\w*|input|output)\W+[1-9]", re.IGNORECASE)
_USAGE: Final = frozenset({"input_tokens", "output_tokens", "usage_object", "usage_buckets"})
REDACTED: Final = "__REDACTED__"
_HIDDEN: Final = re.compile(rf'{REDACTED}$|\[\{{"role": ?"\w+", ?"parts": ?\[\{{"type": ?"text"\}}')
"""What senders leave in the place of a payload that they were told to hide: a marker, or a message with no text."""


class Node(Struct, eq=False, gc=False):
    """Hidden from the garbage collector, for speed. Whoever sets `owner`, a cycle, must clear it again."""

    span: Span
    kind: Kind
    fields: dict[str, Any]
    """Raw values, under the names in `tables.FIELDS`."""
    plan: "ReadingPlan"
    parent: "Node | None" = None
    error: str | None = None
    paused: bool = False
    owner: "Node | None" = None
    """The nearest node at or above this one that opens an agent's turn."""
    agent: str | None = None
    """The agent's name, if this node opens a turn."""
    turn: int = -1
    unmarked: bool = False
    """It is taken for a model call only because it has token counts, which may be a sum of others."""
    said: Message | None = None
    """Its reply, once that has been read."""

    def text(self, field: str) -> str | None:
        value = self.fields.get(field)
        return value if value is None or (type(value) is str and value and value[0] != '"') else as_name(value)


class ReadingPlan(Struct, frozen=True, eq=False):
    """How to read spans that have one set of attribute names. Senders use only a few such sets."""

    kind_keys: tuple[str, ...]
    fields: tuple[tuple[str, str], ...]
    metadata: tuple[str, ...]
    parameters: tuple[tuple[str, str], ...]
    facts: tuple[str, ...]
    recognised: frozenset[tuple[str, str]]
    cache_apart: bool
    """Its counts bear the provider's own names, under which cached tokens are not part of the input."""
    is_chat: bool
    has_model: bool


def read_span(span: Span, parent: Node | None) -> Node:
    attributes = span.attributes
    for event in span.events:
        if (renamed := tables.DETAIL_EVENTS.get(event.name)) is not None:
            for key, value in event.attributes.items():
                attributes.setdefault(renamed.get(key, key), value[0] if renamed and _is_single(value) else value)
    plan = _plan(span.scope, *attributes)
    if plan.metadata:
        for key in plan.metadata:
            for name, value in as_object(attributes.pop(key)).items():
                attributes.setdefault(f"metadata.{name}", value)
        plan = _plan(span.scope, *attributes)
    fields = {}
    for field, key in plan.fields:
        fields[field] = attributes[key]
    for field in ("input", "output"):
        if type(said := fields.get(field)) is str and _HIDDEN.match(said):
            del fields[field]
    kind = _marked_kind(attributes, plan, fields) if plan.kind_keys else None
    node = Node(span, kind or "step", fields, plan, parent)
    if node.kind == "step":
        marked = kind or (plan.kind_keys and plan.kind_keys[0] in _COMPLETE)
        if not marked and "tool" in fields:
            node.kind = "tool"
        elif fields and _is_like_model_call(node, bool(marked)):
            node.kind, node.unmarked = "model", bool(marked) or "provider" not in fields
    return node


def may_be_model_call(span: Span) -> bool:
    """A quick look, at the attributes' names alone."""
    return _plan(span.scope, *span.attributes).has_model


def _is_single(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 1


def _marked_kind(attributes: Attributes, plan: ReadingPlan, fields: dict[str, Any]) -> Kind | None:
    guessed = None
    for key in plan.kind_keys:
        if type(value := attributes[key]) is str:
            listed, likely = _kinds_of(key, value[:100])
            if listed:
                return "graph" if "graph_nodes" in fields else listed
            guessed = guessed or likely
    return guessed


@lru_cache(maxsize=1024)
def _kinds_of(key: str, value: str) -> tuple[Kind | None, Kind | None]:
    """The kind that is listed for this value, and the kind that its word suggests."""
    word = value.strip('"').lower()
    likely = (kind for kind, like in tables.KIND_WORDS.items() if like.fullmatch(word))
    return tables.KINDS.get(key, {}).get(word), next(likely, None)


def _is_like_model_call(node: Node, marked: bool) -> bool:
    """A model and its usage make a model call, whatever the span's kind. With no kind, less is enough."""
    fields = node.fields
    named = "model" in fields or "served_by" in fields
    counted = "input_tokens" in fields or "output_tokens" in fields
    if named and (counted or _HAS_TOKENS.search(f"{fields.get('usage_object')}{fields.get('usage_buckets')}")):
        return True
    if marked:
        return False
    if "input_tokens" in fields:
        return "agent" not in fields
    return (named and "provider" in fields and "node" not in fields) or node.span.name.endswith(".llm")


@lru_cache(maxsize=2048)
def _plan(scope: str, *keys: str) -> ReadingPlan:
    present = set(keys)
    listed = {field: key for field, names in tables.FIELDS.items() for key in reversed(names) if key in present}
    fields = {field: key for key in sorted(present - _LISTED, key=_by_length) if (field := field_by_ending(key))}
    if "served_by" in listed:
        fields.pop("model", None)
    cache_apart = "input_tokens" not in listed and fields.get("input_tokens", "").endswith("input_tokens")
    cache_apart &= "cache_read" in fields.get("cache_read", "") or "cache_creation" in fields.get("cache_write", "")
    words = " ".join((scope, *keys)).lower()
    return ReadingPlan(
        tuple(
            key
            for key in (*tables.KINDS, *filter(tables.KIND_KEY.search, sorted(present - {*tables.KINDS})))
            if key in present
        ),
        tuple((fields | listed).items()),
        tuple(key for key in tables.METADATA_OBJECTS if key in present),
        tuple((name, key) for key, name in tables.PARAMETER_KEYS.items() if key in present),
        tuple(key for key in keys if key.startswith("whobroke.fact.")),
        frozenset(
            [("dialect", name) for key, name in tables.DIALECTS.items() if key in present]
            + [("framework", name) for word, name in tables.FRAMEWORKS.items() if word in words]
        ),
        cache_apart,
        not tables.CHAT_KEYS.isdisjoint(present),
        not {"model", "served_by", *_USAGE}.isdisjoint(fields | listed),
    )


def _by_length(key: str) -> tuple[int, str]:
    """Of two keys for one field, the shorter comes last and wins."""
    return -len(key), key
