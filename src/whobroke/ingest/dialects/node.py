"""A span with its attributes translated to dialect-free fields, ready to be placed in a tree."""

from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from whobroke.ingest.dialects import tables
from whobroke.ingest.dialects.tables import Kind
from whobroke.ingest.jsontext import as_name, as_object
from whobroke.model.telemetry import Attributes, Span


class Node(Struct, eq=False, gc=False):
    span: Span
    kind: Kind
    fields: dict[str, Any]
    """Raw values, under the names in `tables.FIELDS`."""
    plan: "Plan"
    parent: "Node | None" = None
    error: str | None = None
    paused: bool = False
    owner: "Node | None" = None
    """The nearest node at or above this one that opens an agent's turn."""
    agent: str | None = None
    """The agent's name, if this node opens a turn."""
    turn: int = -1

    def text(self, field: str) -> str | None:
        return as_name(self.fields[field]) if field in self.fields else None


class Plan(NamedTuple):
    """How to read spans that have one set of attribute names. Senders use only a few such sets."""

    kind_keys: tuple[str, ...]
    fields: tuple[tuple[str, str], ...]
    metadata: tuple[str, ...]
    parameters: tuple[tuple[str, str], ...]
    facts: tuple[str, ...]
    recognised: frozenset[tuple[str, str]]


def read_span(span: Span) -> Node:
    attributes = span.attributes
    for event in span.events:
        if (renamed := tables.DETAIL_EVENTS.get(event.name)) is not None:
            for key, value in event.attributes.items():
                attributes.setdefault(renamed.get(key, key), value)
    plan = _plan(tuple(attributes), span.scope)
    if plan.metadata:
        for key in plan.metadata:
            for name, value in as_object(attributes.pop(key)).items():
                attributes.setdefault(f"metadata.{name}", value)
        plan = _plan(tuple(attributes), span.scope)
    fields = {field: attributes[key] for field, key in plan.fields}
    return Node(span, _kind(attributes, plan, fields), fields, plan)


def _kind(attributes: Attributes, plan: Plan, fields: dict[str, Any]) -> Kind:
    for key in plan.kind_keys:
        value = attributes[key]
        if type(value) is str and (kind := tables.KINDS[key].get(value.strip('"').lower())):
            return "graph" if "graph_nodes" in fields else kind
    if plan.kind_keys and plan.kind_keys != ("langfuse.observation.type",):
        return "step"
    if "tool" in fields:
        return "tool"
    named = "model" in fields or "served_by" in fields
    if "input_tokens" in fields and (named or "agent" not in fields):
        return "model"
    return "model" if named and "provider" in fields and "node" not in fields else "step"


@lru_cache(maxsize=2048)
def _plan(keys: tuple[str, ...], scope: str) -> Plan:
    present = set(keys)
    fields = (
        (field, next((k for k in names if k in present), None)) for field, names in tables.FIELDS.items()
    )
    spellings = (
        (name, prefix + name) for name in tables.PARAMETERS for prefix in ("gen_ai.request.", "ai.settings.")
    )
    words = " ".join((scope, *keys)).lower()
    return Plan(
        tuple(key for key in tables.KINDS if key in present),
        tuple((field, key) for field, key in fields if key),
        tuple(key for key in tables.METADATA_OBJECTS if key in present),
        tuple((name, key) for name, key in spellings if key in present),
        tuple(key for key in keys if key.startswith("whobroke.fact.")),
        frozenset(
            [("dialect", name) for key, name in tables.DIALECTS.items() if key in present]
            + [("framework", name) for word, name in tables.FRAMEWORKS.items() if word in words]
        ),
    )
