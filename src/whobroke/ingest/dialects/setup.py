"""How a model call was configured: its model, system prompt, parameters and tools."""

import json
import zlib
from functools import lru_cache
from typing import Any, Final, Literal

from whobroke.ingest.dialects.content import prompt_messages
from whobroke.ingest.dialects.messages import as_message
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.tables import PARAMETERS
from whobroke.ingest.jsontext import as_name, as_object, parsed
from whobroke.model.run import Setup

_DESCRIBING: Final = frozenset({"system", "template", "input", "flat_input", "parameters", "tools", "flat_tools"})


def model_name(node: Node) -> str:
    """The model that was asked for. A failed call has no other, and must be counted under the same name."""
    if asked := node.text("model"):
        return asked
    parameters = _parameters(node)
    asked = as_name(parameters.get("model") or parameters.get("model_name"))
    return asked or node.text("served_by") or "unknown model"


def finish(node: Node) -> Literal["cut_off", "refused"] | None:
    if "finish" not in node.fields and not node.span.events:
        return None
    reasons = str(node.fields["finish"]).lower() if "finish" in node.fields else ""
    for event in node.span.events:
        reasons += str(event.attributes.get("finish_reason", "")).lower()
    if "length" in reasons or "max_tokens" in reasons or "max_output_tokens" in reasons:
        return "cut_off"
    return "refused" if any(word in reasons for word in ("filter", "refusal", "safety", "guardrail")) else None


def read_setup(agent: Node | None, call: Node | None) -> Setup | None:
    """From an agent's span and its first model call."""
    version = (agent and agent.text("version")) or (call and call.text("version")) or None
    if call is None or not (call.span.events or call.plan.parameters or not _DESCRIBING.isdisjoint(call.fields)):
        return Setup(version) if version else None
    given = _parameters(call) | {name: call.span.attributes[key] for name, key in call.plan.parameters}
    parameters = {name: given[name] for name in PARAMETERS if isinstance(given.get(name), str | int | float)}
    return Setup(version, _system_prompt(call) or (agent and _instructions(agent)) or None, parameters, _tools(call))


def _parameters(node: Node) -> dict[str, Any]:
    raw = node.fields.get("parameters")
    return _parsed_once(raw) if type(raw) is str else as_object(raw)


_parsed_once: Final = lru_cache(maxsize=64)(as_object)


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
