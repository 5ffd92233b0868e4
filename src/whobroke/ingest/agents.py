"""Decides which nodes open an agent's turn, and which turn every other node belongs to."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Final

from whobroke.ingest.dialects.content import reply, span_input
from whobroke.ingest.dialects.node import Node
from whobroke.ingest.dialects.tables import AGENT_IN_REPR
from whobroke.ingest.dialects.usage import TOKEN_FIELDS
from whobroke.ingest.jsontext import as_name
from whobroke.ingest.kinds import overlap, tool_name
from whobroke.model.names import component_name, due, is_generic, is_plumbing
from whobroke.model.settings import AgentSettings

TARGET_ARGUMENTS: Final = ("coworker", "agent_name", "to_agent", "agent", "subagent_type", "target_agent", "member_id")
"""Arguments by which a tool call names the agent that is to take over."""
_AGENT_AFFIX: Final = re.compile(r"^invoke_agent |[. ](?:a?run|agent|_execute_core)$")
_BY_SPAN: Final = "marked, named by span"
_ROUNDING: Final = 1_000_000
"""Nanoseconds by which exports may round a time."""
_MOST_AT_ONCE: Final = 32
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
    if nested := overlap(ways):
        _move_delegates(nodes, ways)
    _rename_generic(nodes, ways, settings)
    if nested or _BY_SPAN in ways.values():
        _drop_idle(nodes, ways)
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
        return component_name(name), _BY_SPAN
    if kind == "tool" and thinks and (name := _target(node)):
        return component_name(name), "delegating tool"
    if kind in ("setup", "graph") and not (thinks and "agent" in fields and not above):
        return None
    if "agent" in fields and (name := node.text("agent")):
        # Inside a marked agent, a name that differs has usually been inherited from its caller.
        inherited = way_above == "marked"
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


def _target(tool: Node) -> str | None:
    arguments = span_input(tool)
    names = (arguments.get(key) for key in TARGET_ARGUMENTS if isinstance(arguments, dict))
    return next((name for name in names if isinstance(name, str)), None)


def delegating_tool(agent: Node) -> Node | None:
    """The tool call within which this agent works, if there is no other agent in between."""
    node: Node | None = agent
    while node and node.kind != "tool" and (node is agent or not node.agent):
        node = node.parent
    return node if node and node.kind == "tool" else None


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


def _move_delegates(nodes: list[Node], ways: dict[Node, str]) -> None:
    """An agent that works within the time of another's tool call, and fills it or is named in it, is that tool."""
    tools = [node for node in nodes if node.kind == "tool" and node.owner and not node.agent]
    agents = sorted(ways, key=lambda node: node.span.start) if tools else []
    starts, found = [node.span.start for node in agents], []
    for tool in tools:
        span, first = tool.span, bisect_left(starts, tool.span.start - _ROUNDING)
        for agent in agents[first : min(first + _MOST_AT_ONCE, bisect_left(starts, span.end))]:
            if agent.span.end > span.end + _ROUNDING or not _may_call(tool, agent):
                continue
            named = due(agent.agent) in due(tool_name(tool)) + due(_target(tool) or "")
            spare = (span.end - span.start) - (agent.span.end - agent.span.start)
            if named or 5 * spare <= span.end - span.start:
                found.append((not named, spare, tool, agent))
    taken = {delegating_tool(node) for node in ways} if found else set()
    for *_, tool, agent in sorted(found, key=lambda each: each[:2]):
        if tool not in taken and _may_call(tool, agent):
            taken.add(tool)
            agent.parent = tool


def _may_call(tool: Node, agent: Node) -> bool:
    caller = tool.owner
    if not caller or caller.agent == agent.agent or delegating_tool(agent):
        return False
    above: Node | None = tool
    while above and above is not agent:
        above = above.parent
    return above is None and caller.span.start < agent.span.start


def _rename_generic(nodes: list[Node], ways: dict[Node, str], settings: AgentSettings) -> None:
    """An agent with a framework's default name takes the name of what calls it, or of what holds it alone."""
    if not [node for node in ways if is_generic(node.agent or "") or (node.parent and node.parent.kind == "tool")]:
        return
    holders: dict[Node | None, Node | None] = {}  # The nearest tool, agent or named step at or above each node.
    for node in nodes:
        named = node.kind == "step" and node.parent and _has_own_name(node) and not is_generic(node.span.name)
        holders[node] = node if node.kind == "tool" or node.agent or named else holders.get(node.parent)
    held: defaultdict[Node | None, set[str | None]] = defaultdict(set)  # None stands for a model call of its own.
    places: defaultdict[str | None, set[str]] = defaultdict(set)
    for node in nodes:
        if (holder := holders.get(node.parent)) and (node.agent or node.kind == "model"):
            held[holder].add(node.agent)
            places[node.agent].add(holder.agent or holder.span.name)
    for node, way in reversed(list(ways.items())):
        name, holder, tool = node.agent or "", holders.get(node.parent), delegating_tool(node)
        if tool and not tool.agent and (is_generic(name) or name == tool_name(tool)) and _target(tool):
            holder = tool
        if not holder or not (is_generic(name) or (holder.kind == "tool" and name == tool_name(holder))):
            continue
        alone, scheduler = held[holder] == {name}, holder
        if holder.kind == "tool" and not holder.agent:
            better, scheduler = _target(holder) or (tool_name(holder) if is_generic(name) else name), node
        elif holder.agent:
            better = holder.agent if alone or (way != "marked" and is_plumbing(name)) else name
        else:
            in_graph = "node" in holder.fields and way != "marked"
            better = holder.span.name if alone and (in_graph or is_plumbing(name) or len(places[name]) > 1) else name
        if better != name and (holder.agent or not is_generic(better)):
            found = (
                (better, ways[holder])
                if holder.agent
                else _overridden(scheduler, (component_name(better), way), settings)
            )
            node.agent = None
            del ways[node]
            if found:
                scheduler.agent, ways[scheduler] = found
    _inherit(nodes)


def _drop_idle(nodes: list[Node], ways: dict[Node, str]) -> None:
    """A span that leads to no call is no agent if its mark was a guess, or if it stands in for one that does.

    Instrumentations mark a span by its name, as they do `ToolsAgentOutputParser`. The user's own marks stay.
    """
    if _BY_SPAN not in ways.values() and len({due(n.agent) for n in ways}) == len({n.agent for n in ways}):
        return
    _adopt_strays(nodes, list(ways))
    busy: set[Node | None] = set()
    for node in reversed(nodes):
        if node.kind in ("model", "tool") or node in busy or not TOKEN_FIELDS.isdisjoint(node.fields):
            busy.update((node, node.parent, node.owner))
    spellings = {due(node.agent): node.agent for node in ways if node in busy}
    for node, way in list(ways.items()):
        name, by_library = node.agent or "", "instrument" in node.span.scope
        guessed = way == _BY_SPAN and (by_library or is_plumbing(name) or "node" in node.fields)
        if node not in busy and (
            (guessed and (busy or (by_library and not node.error))) or spellings.get(due(name), name) != name
        ):
            node.agent = None
            del ways[node]
    _inherit(nodes)


def _has_own_name(node: Node) -> bool:
    title = node.span.name
    return bool(title) and not is_plumbing(title) and "transport" not in node.fields and "served_by" not in node.fields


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
        if node.kind == "step" and node.parent and _has_own_name(node):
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
        latest = agents[max(0, index - _MOST_AT_ONCE) : index][::-1]
        asked = node.kind == "tool" and _asked_for(node, last_call.get(latest[0]))
        node.owner = latest[0] if asked else next((each for each in latest if node.span.start < each.span.end), None)


def _asked_for(tool: Node, call: Node | None) -> bool:
    if tool.parent and "tool" in tool.parent.span.name.lower():
        return True
    answer = call and reply(call)
    return bool(answer and any(request.name == tool_name(tool) for request in answer.requests))
