"""Builds one run from its spans. This depends on nothing outside those spans and the settings."""

from functools import lru_cache
from operator import attrgetter
from typing import Any, Final, Literal, TypeAlias

from whobroke.ingest import calls as call_reader
from whobroke.ingest.agents import find_agents
from whobroke.ingest.board import read_board
from whobroke.ingest.dialects import context
from whobroke.ingest.dialects.content import is_dump, reply, span_input, span_output
from whobroke.ingest.dialects.guards import read_intervention
from whobroke.ingest.dialects.node import Node, ReadingPlan
from whobroke.ingest.dialects.scores import read_score
from whobroke.ingest.handoffs import credit_fields, link_turns, read_transfers
from whobroke.ingest.kinds import settle_kinds, tool_name
from whobroke.ingest.tree import build_tree
from whobroke.ingest.turns import build_turns, by_start, describe_turns, order_of_work
from whobroke.model.limits import BOARD, EVENT, WRAPPER, Intervention
from whobroke.model.names import tool_without_ids
from whobroke.model.run import Call, Run, Score, Turn
from whobroke.model.settings import RunSettings, Settings
from whobroke.model.telemetry import Event, Telemetry

_MOST_INTERVENTIONS: Final = 500


Detail: TypeAlias = Literal["outline", "all"]
"""Whether to decode content."""


def assemble(items: list[Telemetry], settings: Settings, detail: Detail = "all") -> Run | None:
    """None for a trace that does no work and does not fail. `conversation_turn` is 0 unless the spans state it."""
    return assemble_with_sources(items, settings, detail)[0]


def assemble_with_sources(items: list[Telemetry], settings: Settings, detail: Detail) -> tuple[Run | None, list[Node]]:
    """Also the span of each of its calls, but for the inferred ones at the end."""
    run, call_nodes, nodes = _assemble(items, settings, detail)
    return (run, call_nodes) if run.turns or run.calls or _is_job(run, nodes) else (None, [])


def assemble_anyway(items: list[Telemetry], settings: Settings) -> Run | None:
    """A trace that does no work, as if it were a run. None if it only sets an agent up."""
    run, _, nodes = _assemble(items, settings, "all")
    return None if any(node.kind == "setup" for node in nodes) else run


def _assemble(items: list[Telemetry], settings: Settings, detail: Detail) -> tuple[Run, list[Node], list[Node]]:
    gaps: set[str] = set()
    nodes, loose = build_tree(items, gaps)
    settle_kinds(nodes)
    ways = find_agents(nodes, settings.agents)
    call_nodes = [node for node in nodes if node.kind == "model" or node.kind == "tool"]
    call_nodes.sort(key=by_start)
    turns, works = build_turns(nodes, call_nodes)
    if detail == "all":
        describe_turns(turns, works)
        if [node for node in call_nodes if node.fields.get("tool") == BOARD]:
            read_board(turns, works)
    handoffs = link_turns(turns)
    if transfers := read_transfers(handoffs, turns, works):
        call_nodes = [node for node in call_nodes if node not in transfers]
    if detail == "all":
        credit_fields(handoffs, turns, settings.agents.field_senders)
    calls = [call_reader.read_call(node) for node in call_nodes]
    call_reader.mark_retries(calls)
    if detail == "all":
        call_reader.add_content(calls, call_nodes, nodes)
    calls += call_reader.usage_left_over(nodes, calls, call_nodes)

    failure = None if turns or call_nodes else _early_failure(nodes)
    outer = _outer_nodes(works[0].first if works else call_nodes[0] if call_nodes else None, failure, nodes)
    eventful = [node for node in nodes if node.span.events]
    status, error = _status(nodes, turns, calls, failure)
    recognised = _recognised(frozenset([*[node.plan for node in nodes], *ways]))
    run = Run(
        id=outer[0].span.trace_id,
        trace_ids=tuple(dict.fromkeys([node.span.trace_id for node in nodes])),
        workflow=context.workflow_name(outer, nodes, settings.runs),
        start=min([node.span.start for node in nodes]),
        end=max([node.span.end for node in nodes]),
        turns=turns,
        calls=calls,
        handoffs=handoffs,
        agents=order_of_work(turns, calls),
        status=status,
        error=error,
        scores=_scores(eventful, loose, turns),
        guards=_interventions(eventful, turns) if eventful else (),
        spans=len(nodes),
        gaps=tuple(sorted(gaps)),
        recognised=recognised,
    )
    _add_context(run, outer, nodes, settings.runs)
    if detail == "all":
        _add_content(run, outer, call_nodes)
    for node in nodes:
        node.owner = None
        for key in node.plan.facts:
            run.facts[key.removeprefix("whobroke.fact.")] = str(node.span.attributes[key])
    return run, call_nodes, nodes


def _is_job(run: Run, nodes: list[Node]) -> bool:
    """With no agent and no call, a trace is a run only if it failed, was judged or gave an answer, as from a cache."""
    answers = any("output" in node.fields for node in nodes) and not any(node.kind == "setup" for node in nodes)
    return run.status != "ok" or answers or bool(run.scores or run.guards)


@lru_cache(maxsize=256)
def _recognised(seen: frozenset[ReadingPlan | str]) -> frozenset[tuple[str, str]]:
    """From the plans by which the spans were read, and the ways in which agents were found."""
    return frozenset().union(
        *(each.recognised if isinstance(each, ReadingPlan) else [("agents", each)] for each in seen)
    )


def _early_failure(nodes: list[Node]) -> Node | None:
    """In a trace that reached no agent and no call, the span that stopped it, also if the app caught the error.

    A step that was tried again with success stopped nothing.
    """
    failed = [node for node in nodes if node.error]
    overcome = {(node.parent, node.span.name) for node in nodes if not node.error}
    return next((node for node in reversed(failed) if (node.parent, node.span.name) not in overcome), None)


def _outer_nodes(first_worker: Node | None, failure: Node | None, nodes: list[Node]) -> list[Node]:
    """The spans around all the work, outermost first. They speak for the run.

    Where no work began, they are the spans that would have been around it, so that the workflow keeps its name.
    """
    root = nodes[0]
    path = [first_worker or next((node for node in nodes if "workflow" in node.fields), failure or root)]
    while parent := path[-1].parent:
        path.append(parent)
    if WRAPPER in path[-1].span.attributes and len(path) > 1:
        path.pop()  # To add a guard does not rename the workflow.
    outer = (path[:0:-1] or path) if first_worker else path[::-1]
    whole = root.span.parent_id == "" and path[-1].span.parent_id and not path[-1].parent
    return [root] if whole else outer[:50]


def _status(
    nodes: list[Node], turns: list[Turn], calls: list[Call], failure: Node | None
) -> tuple[Literal["ok", "error", "paused"], str | None]:
    """A run failed if the last thing that it did failed, or its root says so."""
    root = max([node for node in nodes if not node.parent], key=attrgetter("span.end"))
    last_work = max([call.start for call in calls] + [turn.start for turn in turns], default=0)
    if [node for node in nodes if node.paused and node.span.end >= last_work]:
        return "paused", None
    error = root.error or (failure and failure.error)
    if not error and turns and turns[-1].parent < 0:
        error = turns[-1].error
    if not error and calls and calls[-1].kind == "model" and calls[-1].start >= last_work:
        error = calls[-1].error
    if error:
        return "error", error
    output = root.fields.get("output")
    return "paused" if isinstance(output, str | dict) and "__interrupt__" in output else "ok", None


def _scores(nodes: list[Node], loose: list[Event], turns: list[Turn]) -> list[Score]:
    """A score on the root is the run's; one further down belongs to the agent at work there."""
    found = [read_score(event, None) for event in loose]
    for node in nodes:
        agent = turns[node.turn].agent if node.turn >= 0 and not _is_root(node, turns) else None
        found += [read_score(event, agent) for event in node.span.events]
    return [score for score in found if score]


def _is_root(node: Node, turns: list[Turn]) -> bool:
    """A guard's own span does not count, where one agent is all that it holds."""
    if node.parent is None:
        return not node.span.parent_id
    return WRAPPER in node.parent.span.attributes and sum(turn.parent < 0 for turn in turns[:50]) == 1


def _interventions(nodes: list[Node], turns: list[Turn]) -> tuple[Intervention, ...]:
    found = [
        read_intervention(
            event,
            node.span.end,
            turns[node.turn].agent if node.turn >= 0 else None,
            tool_without_ids(tool_name(node)) if node.kind == "tool" else None,
        )
        for node in nodes
        for event in node.span.events
        if event.name == EVENT
    ]
    return tuple(sorted(filter(None, found), key=attrgetter("time")))[:_MOST_INTERVENTIONS] if found else ()


def _add_context(run: Run, outer: list[Node], nodes: list[Node], settings: RunSettings) -> None:
    def chosen(key: str | None) -> str | None:
        return context.attribute(nodes, key) if key else None

    environment = context.first_field(outer, "environment")
    run.environment = None if environment == "default" else environment
    run.version = chosen(settings.version_attribute) or context.first_field(outer, "release")
    run.conversation = chosen(settings.conversation_attribute) or context.first_field(nodes, "conversation")
    turn = chosen(settings.turn_attribute) or ""
    run.conversation_turn = max(1, int(turn)) if turn.isdecimal() and len(turn) < 7 else 0
    run.attributes = context.own_attributes(outer)
    if key := settings.true_route_attribute:
        run.attributes |= {key: route} if (route := chosen(key)) else {}
    if settings.labels is None:
        run.labels = {name: value for name, value in run.attributes.items() if context.is_label(name, value)}
    else:
        run.labels = {name: value for name in settings.labels if (value := chosen(name))}


def _has_message(node: Node) -> bool:
    return "gen_ai.user.message" in [event.name for event in node.span.events]


def _add_content(run: Run, outer: list[Node], call_nodes: list[Node]) -> None:
    holder = next((node for node in outer if "input" in node.fields or _has_message(node)), None)
    models = [] if run.turns else [node for node in call_nodes if node.kind == "model"]
    run.input = span_input(holder) if holder else None
    if run.input is None or is_dump(run.input):
        inner = (*(turn.input for turn in run.turns[:1]), *map(span_input, models[:1]))
        run.input = next((each for each in inner if each is not None), run.input)
    raw: Any = holder.fields.get("input", run.input) if holder else run.input
    run.input_size = None if raw is None else len(raw if type(raw) is str else repr(raw))
    holder = next((node for node in outer if "output" in node.fields), None)
    last = max(run.turns, key=attrgetter("end"), default=None)
    run.output = span_output(holder) if holder else None
    if run.status != "error" and (run.output is None or is_dump(run.output)):
        if last:
            run.output = last.output
        elif models and models[-1] is call_nodes[-1]:
            run.output = span_output(models[-1])
    elif models and (said := reply(models[-1])) and said.requests and run.output == said.requests[-1].arguments:
        run.output = (
            run.output if models[-1] is call_nodes[-1] else None
        )  # A request that was carried out is no answer.
