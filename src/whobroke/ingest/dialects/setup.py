"""Reads a model call's configuration: its model, system prompt, parameters and tools."""

import json
import zlib
from functools import lru_cache
from typing import Any, Final

from whobroke.ingest.dialects.content import prompt_messages
from whobroke.ingest.dialects.messages import as_message
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.response import model_in_response
from whobroke.ingest.dialects.tables import NESTED_PARAMETERS, PARAMETERS
from whobroke.ingest.jsontext import as_name, as_object, parsed
from whobroke.model.run import Setup

UNKNOWN_MODEL: Final = "unknown model"
_DESCRIBING: Final = frozenset({"system", "template", "input", "flat_input", "parameters", "tools", "flat_tools"})


def model_name(node: Node) -> str:
    """The model that was asked for. A failed call has no other, and must be counted under the same name."""
    if asked := node.text("model"):
        return asked
    given = _parameters(node)
    asked = as_name(given.get("model") or given.get("model_name"))
    return asked or node.text("served_by") or model_in_response(node) or UNKNOWN_MODEL


def parameters(node: Node) -> dict[str, Any]:
    """The settings of a model call, under the names in `tables.PARAMETERS`."""
    given = _parameters(node) | {name: node.span.attributes[key] for name, key in node.plan.parameters}
    return {name: given[name] for name in PARAMETERS if name in given and isinstance(given[name], str | int | float)}


def read_setup(agent: Node | None, call: Node | None) -> Setup | None:
    """From an agent's span and its first model call."""
    version = (agent and agent.text("version")) or (call and call.text("version")) or None
    if call is None or not (call.span.events or call.plan.parameters or not _DESCRIBING.isdisjoint(call.fields)):
        return Setup(version) if version else None
    return Setup(
        version, _system_prompt(call) or (agent and _instructions(agent)) or None, parameters(call), _tools(call)
    )


def _parameters(node: Node) -> dict[str, Any]:
    raw = node.fields.get("parameters")
    return {} if raw is None else _unnested_once(raw) if type(raw) is str else _unnested(raw)


def _unnested(raw: Any) -> dict[str, Any]:
    given = as_object(raw)
    paths = ((*path.partition(".")[::2], name) for path, name in NESTED_PARAMETERS.items())
    found = (
        (name, as_object(given[key]).get(inner) if inner else given[key]) for key, inner, name in paths if key in given
    )
    return given | {name: value for name, value in found if value is not None}


_unnested_once: Final = lru_cache(maxsize=64)(_unnested)


def _instructions(node: Node) -> str | None:
    given = parsed(node.fields.get("system"))
    message = as_message({"role": "system", "content": given}) if given else None
    return message and message.text


def _system_prompt(call: Node) -> str | None:
    if text := call.text("template") or _instructions(call):
        return text
    if texts := [message.text for message in prompt_messages(call) if message.role == "system"]:
        return "\n".join(texts)
    request = as_object(call.fields.get("input"))
    given = request.get("system") or as_object(request.get("config")).get("system_instruction")
    return given if isinstance(given, str) else None


def _tools(call: Node) -> dict[str, str] | None:
    if "flat_tools" in call.fields:
        flat: dict[str, dict[str, Any]] = {}
        for key, value in call.span.attributes.items():
            if key.startswith("llm.tools."):
                flat[key] = as_object(value)
            elif key.startswith("llm.request.functions."):
                head, _, name = key.rpartition(".")
                flat.setdefault(head, {})[name] = value
        return _digests(list(flat.values()))
    raw = call.fields.get("tools") or _parameters(call).get("tools")
    return _digests_once(raw) if type(raw) is str else _digests(raw)


def _digests(raw: Any) -> dict[str, str] | None:
    definitions = parsed(raw)
    if not isinstance(definitions, list):
        return None
    bodies = (as_object(tool.get("function")) or tool for tool in map(as_object, definitions))
    return {
        str(body["name"]): f"{zlib.crc32(json.dumps(body, sort_keys=True).encode()):08x}"
        for body in bodies
        if "name" in body
    }


_digests_once: Final = lru_cache(maxsize=64)(_digests)
