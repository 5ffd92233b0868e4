"""Reads a run's workflow, conversation, version and own attributes from its outermost spans."""

import re
from functools import lru_cache
from typing import Final

from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.tables import FIELDS, METADATA_PREFIXES
from whobroke.ingest.jsontext import as_name, parsed
from whobroke.model.names import without_ids
from whobroke.model.settings import RunSettings

_NOT_THE_APPS: Final = re.compile(
    r"(?:gen_ai|llm|ai|openinference|traceloop|mlflow|langfuse|langsmith|input|output|tool|graph|agent|entity|span|scope"
    r"|http|url|net|network|server|client|user_agent|rpc|db|messaging|code|thread|otel|telemetry|process|host|os|asgi"
    r"|service|container|k8s|deployment|exception|error|logfire|pydantic_ai|gcp|smolagents|session|tag|operation"
    r"|resource|workflow|monocle_apptrace|whobroke|internal|mastra|haystack|spring|anthropic|openai)\.|genkit:"
    r"|langgraph_|ls_|lc_|checkpoint_|__|LANGSMITH_|LANGCHAIN_|crew_|crewai_|span_source$|model_name$"
    r"|is_langchain_root$|(?:sender|recipient)_agent_|message(?:_context)?$"
)
_KNOWN: Final = frozenset(key for keys in FIELDS.values() for key in keys)
_ID_NAME: Final = re.compile(
    r"(?:^|[._-])(?i:u?u?ids?|guid|key|token|hash|sha|index|number|email|user|username|url|time|timestamp|date|at)$"
    r"|[a-z]I[dD]$"
)
_ID_VALUE: Final = re.compile(r"\d{5}|(?=[a-f]*\d)[0-9a-f]{8}|\d-\d\d-\d|^-?\d+\.\d+$|@|^[\[{]")
_MAX_LABEL: Final = 48


def first_field(nodes: list[Node], field: str) -> str | None:
    """The field on the first node that has it, or else on their resource."""
    for node in nodes:
        if field in node.fields and (value := node.text(field)):
            return value
    resource = nodes[0].span.resource
    if _KNOWN.isdisjoint(resource):
        return None
    return next((as_name(resource[key]) for key in FIELDS[field] if key in resource), None)


def attribute(nodes: list[Node], key: str) -> str | None:
    """An attribute that the user named in the settings, wherever in the run it stands."""
    keys = (key, f"app.{key}", *(prefix + key for prefix in METADATA_PREFIXES))
    holders = (holder for node in nodes for holder in (node.span.attributes, node.span.resource))
    return next((as_name(holder[name]) for holder in holders for name in keys if name in holder), None)


def workflow_name(outer: list[Node], nodes: list[Node], settings: RunSettings) -> str:
    chosen = settings.workflow_attribute and attribute(nodes, settings.workflow_attribute)
    if chosen or settings.workflow:
        return chosen or settings.workflow or ""
    entry = next((name for node in outer if (name := node.text("workflow"))), outer[0].span.name)
    if outer[0].agent and (model := outer[0].text("model")) and entry.endswith(f" {model}"):
        entry = outer[0].agent  # Named after its model, the workflow would be a new one with each change of model.
    elif "messaging.operation" in outer[0].span.attributes:  # A runtime's message says nothing about the job.
        entry = next((node.agent for node in nodes if node.agent), entry)
    return _workflow(as_name(outer[0].span.resource.get("service.name")) or "", entry)


@lru_cache(maxsize=1024)
def _workflow(service: str, entry: str) -> str:
    entry = without_ids(re.sub(r"^invoke_(?:agent|workflow) |\.(?:workflow|kickoff|run)$", "", entry))
    entry = entry if entry.strip("* ") else "unnamed"
    return entry if not service or service == entry or service.startswith("unknown_service") else f"{service}/{entry}"


def own_attributes(outer: list[Node]) -> dict[str, str]:
    """The application's attributes and `name:value` tags, with outer spans winning over inner ones."""
    found: dict[str, str] = {}
    for holder in (outer[0].span.resource, *(node.span.attributes for node in reversed(outer))):
        for key, value in holder.items():
            if (name := _own_name(key)) and (text := as_name(value)) and len(text) <= 200:
                found[name] = text.lower() if isinstance(value, bool) else text
    tags = parsed(outer[0].fields.get("tags"))
    for tag in tags if isinstance(tags, list) else ():
        if pair := re.fullmatch(r"(?!graph:|seq:|map:)([\w.-]+)[:=] ?(.+)", str(tag)):
            found.setdefault(pair[1], pair[2])
    return found


@lru_cache(maxsize=4096)
def _own_name(key: str) -> str | None:
    name = next((key[len(prefix) :] for prefix in (*METADATA_PREFIXES, "app.") if key.startswith(prefix)), key)
    return None if key in _KNOWN or _NOT_THE_APPS.match(name) else name


@lru_cache(maxsize=4096)
def is_label(name: str, value: str) -> bool:
    """Ids are never labels. Whether the rest have few enough values shows only across runs."""
    return len(value) <= _MAX_LABEL and not (_ID_NAME.search(name) or _ID_VALUE.search(value))
