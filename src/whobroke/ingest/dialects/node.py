"""A span with its attributes translated to dialect-free fields, ready to be placed in a tree."""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from whobroke.ingest.dialects import tables
from whobroke.ingest.dialects.tables import Kind
from whobroke.ingest.jsontext import as_name, as_object
from whobroke.model.telemetry import Attributes, Span


class Node(Struct, eq=False, gc=False):
    """Hidden from the garbage collector, for speed. Whoever sets `owner`, a cycle, must clear it again."""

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
        value = self.fields.get(field)
        return value if value is None or (type(value) is str and value and value[0] != '"') else as_name(value)


class Plan(Struct, frozen=True, eq=False):
    """How to read spans that have one set of attribute names. Senders use only a few such sets."""

    kind_keys: tuple[str, ...]
    fields: tuple[tuple[str, str], ...]
    metadata: tuple[str, ...]
    parameters: tuple[tuple[str, str], ...]
    facts: tuple[str, ...]
    recognised: frozenset[tuple[str, str]]
    kinds: dict[str, Kind] = {}
    """Where one attribute settles the kind: what each of its values has come to."""


def read_span(span: Span, parent: Node | None) -> Node:
    attributes = span.attributes
    for event in span.events:
        if (renamed := tables.DETAIL_EVENTS.get(event.name)) is not None:
            for key, value in event.attributes.items():
                attributes.setdefault(renamed.get(key, key), value)
    plan = _plan(span.scope, *attributes)
    if plan.metadata:
        for key in plan.metadata:
            for name, value in as_object(attributes.pop(key)).items():
                attributes.setdefault(f"metadata.{name}", value)
        plan = _plan(span.scope, *attributes)
    fields = {}
    for field, key in plan.fields:
        fields[field] = attributes[key]
    if len(plan.kind_keys) == 1 and type(value := attributes[plan.kind_keys[0]]) is str and len(plan.kinds) < 50:
        kind = plan.kinds.get(value) or plan.kinds.setdefault(value, _kind(attributes, plan, fields))
    else:
        kind = _kind(attributes, plan, fields)
    return Node(span, kind, fields, plan, parent)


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
def _plan(scope: str, *keys: str) -> Plan:
    present = set(keys)
    fields = ((field, next((k for k in names if k in present), None)) for field, names in tables.FIELDS.items())
    spellings = ((name, prefix + name) for name in tables.PARAMETERS for prefix in ("gen_ai.request.", "ai.settings."))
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
