"""Decides which nodes open an agent's turn, and which turn every other node belongs to."""

import re
from bisect import bisect_right
from fnmatch import fnmatchcase
from typing import Final

from whobroke.ingest.calls import tool_name
from whobroke.ingest.dialects.content import reply, span_input
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.tables import AGENT_IN_REPR
from whobroke.ingest.jsontext import as_name
from whobroke.model.names import component_name, is_plumbing
from whobroke.model.settings import AgentSettings

TARGET_ARGUMENTS: Final = ("coworker", "agent_name", "to_agent", "agent", "subagent_type", "target_agent")
"""Arguments by which a tool call names the agent that is to take over."""
_AGENT_AFFIX: Final = re.compile(r"^invoke_agent |[. ](?:a?run|agent|_execute_core)$")
_REPR_SPANS: Final = tuple(ending for endings, _ in AGENT_IN_REPR for ending in endings)


def find_agents(nodes: list[Node], settings: AgentSettings) -> set[str]:
    """Set each node's `agent` and `owner`. Returns the ways in which agents were recognised."""
    thinking: set[Node | None] = set()  # Nodes with a model call below them and no marked agent in between.
    for node in reversed(nodes):
        if node.kind == "model" or (node in thinking and node.kind != "agent"):
            thinking.add(node.parent)
    ways: dict[Node, str] = {}
    configured = bool(settings.spans or settings.ignore or settings.attribute or settings.rename)
    for node in nodes:
        above = node.parent.owner if node.parent else None
        plain_call = node.kind == "model" and "agent" not in node.fields
        found = None if plain_call else _claim(node, above, ways.get(above, "") if above else "", node in thinking)
        if configured:
            found = _overridden(node, found, settings)
        if found and not (above and above.agent == found[0]):
            node.agent, ways[node] = found
            node.owner = node
        else:
            node.owner = above
    _drop_wrappers(nodes, ways)
    if not ways and not settings.spans:
        _name_by_enclosing_span(nodes, ways, settings)
    _adopt_strays(nodes, list(ways))
    return set(ways.values())


def _claim(node: Node, above: Node | None, way_above: str, thinks: bool) -> tuple[str, str] | None:
    """The agent whose turn this node would open, and how that is known."""
    fields, kind, title = node.fields, node.kind, node.span.name
    if kind == "agent":
        if name := node.text("agent"):
            return component_name(name), "marked"
        name = node.text("entity") or _in_repr(node) or _AGENT_AFFIX.sub("", title)
        return component_name(name), "marked, named by span"
    if kind == "tool" and thinks:
        arguments = span_input(node)
        names = (arguments.get(key) for key in TARGET_ARGUMENTS if isinstance(arguments, dict))
        if name := next((name for name in names if isinstance(name, str)), None):
            return component_name(name), "delegating tool"
    if kind in ("setup", "graph") and not (thinks and "agent" in fields and not above):
        return None
    if "agent" in fields and (name := node.text("agent")):
        # Inside a marked agent, a name that differs has usually been inherited from its caller.
        inherited = way_above.startswith("marked") and way_above != "marked, named by span"
        if not inherited or (kind == "step" and thinks):
            return component_name(name), "graph" if kind == "graph" else "attribute"
    if kind != "step":
        return None
    if title.endswith(_REPR_SPANS) and (name := _in_repr(node)):
        return component_name(name), "text"
    if thinks and "node" in fields and way_above not in ("marked", "attribute"):
        name = node.text("node") or ""
        own = name in (title, node.text("entity")) and node.parent is not None
        if own and not (above and is_plumbing(name)):
            return component_name(name), "graph node"
    return None


def _in_repr(node: Node) -> str | None:
    text = str(node.fields.get("input"))
    for endings, pattern in AGENT_IN_REPR:
        if node.span.name.endswith(endings) and (found := pattern.search(text)):
            return found[1]
    return None


def _overridden(node: Node, found: tuple[str, str] | None, settings: AgentSettings) -> tuple[str, str] | None:
    title = node.span.name
    if settings.attribute and (name := as_name(node.span.attributes.get(settings.attribute))):
        found = name, "marked"
    elif any(fnmatchcase(title, pattern) for pattern in settings.spans):
        found = (found[0] if found else component_name(title)), "marked"
    if found is None or any(fnmatchcase(found[0], pattern) for pattern in settings.ignore):
        return None
    return settings.rename.get(found[0], found[0]), found[1]


def _drop_wrappers(nodes: list[Node], ways: dict[Node, str]) -> None:
    """A span that only holds other agents is a graph or a wrapper, whatever it calls itself."""
    holders = {node.parent.owner for node in ways if node.parent} - {None}
    if not holders:
        return
    working = {node.owner for node in nodes if node.kind in ("model", "tool")}
    # Where no model call is recorded at all, having none says nothing about a named agent.
    recorded = any(node.kind == "model" for node in nodes)
    for node in holders - working:
        if node and (recorded or ways[node] != "marked"):
            node.agent = None
            del ways[node]
    _inherit(nodes)


def _name_by_enclosing_span(nodes: list[Node], ways: dict[Node, str], settings: AgentSettings) -> None:
    """With nothing marked, an agent is the nearest span around a model call that has a name of its own."""
    nearest: dict[Node | None, Node | None] = {}
    for node in nodes:
        named = node.kind == "step" and node.parent and "transport" not in node.fields
        if named and node.span.name and not is_plumbing(node.span.name) and "served_by" not in node.fields:
            nearest[node] = node
        else:
            nearest[node] = holder = nearest.get(node.parent)
            if node.kind == "model" and holder:
                name = component_name(holder.text("entity") or holder.span.name)
                if found := _overridden(holder, (name, "enclosing span"), settings):
                    holder.agent, ways[holder] = found
    _inherit(nodes)


def _inherit(nodes: list[Node]) -> None:
    for node in nodes:
        node.owner = node if node.agent else node.parent.owner if node.parent else None


def _adopt_strays(nodes: list[Node], agents: list[Node]) -> None:
    """Give a call outside every agent to the one that was at work then, or that asked for the tool."""
    strays = [node for node in nodes if not node.owner and node.kind in ("model", "tool")]
    if not (strays and agents):
        return
    agents.sort(key=lambda node: node.span.start)
    starts = [node.span.start for node in agents]
    last_call = {node.owner: node for node in nodes if node.kind == "model"}
    for node in strays:
        if not (index := bisect_right(starts, node.span.start)):
            continue
        agent = agents[index - 1]
        if node.span.start < agent.span.end or (node.kind == "tool" and _asked_for(node, last_call.get(agent))):
            node.owner = agent


def _asked_for(tool: Node, call: Node | None) -> bool:
    if tool.parent and "tool" in tool.parent.span.name.lower():
        return True
    answer = call and reply(call)
    return bool(answer and any(request.name == tool_name(tool) for request in answer.requests))
