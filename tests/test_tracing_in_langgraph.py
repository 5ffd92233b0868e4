"""OpenInference makes no LangGraph span the current one. What an app records inside a node must still reach its run."""

import asyncio
from contextlib import nullcontext
from typing import TypedDict

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, StateGraph
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.spans import read
from whobroke import agent, score, tool
from whobroke.contracts import reading
from whobroke.guard import Guard, disclaim_empty

MODEL = FakeListChatModel(responses=["Yes."])


class State(TypedDict, total=False):
    question: str
    researcher: str
    writer: str


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    LangChainInstrumentor().instrument()
    yield lambda: read(tmp_path, encode_spans(exporter.get_finished_spans()).SerializeToString())[0]
    LangChainInstrumentor().uninstrument()


def graph(inside, *, asynchronous=False, wrap=lambda name: lambda node: node):
    """Two nodes that work at once. Each calls the model, and then `inside` with its name."""
    builder = StateGraph(State)
    for name in ("researcher", "writer"):

        def node(state, name=name):
            answer = MODEL.invoke(state["question"]).content
            inside(name)
            return {name: answer}

        async def async_node(state, node=node):
            await asyncio.sleep(0)
            return node(state)

        builder.add_node(name, wrap(name)(async_node if asynchronous else node)).add_edge(START, name)
    return builder.compile()


def scores(run):
    return sorted((each.name, each.agent) for each in run.scores)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("outer_span", [False, True])
def test_a_score_in_a_node_is_that_agents(recorded, caplog, asynchronous, outer_span):
    app = graph(lambda name: score(f"of {name}", 1), asynchronous=asynchronous)
    with trace.get_tracer("app").start_as_current_span("job") if outer_span else nullcontext():
        asyncio.run(app.ainvoke({"question": "Why?"})) if asynchronous else app.invoke({"question": "Why?"})
    (run,) = recorded()
    assert (scores(run), caplog.messages) == ([("of researcher", "researcher"), ("of writer", "writer")], [])


def test_the_fields_that_a_node_reads_are_recorded(recorded):
    graph(lambda name: reading({name: 1})[name]).invoke({"question": "Why?"})
    assert all(turn.agent in turn.reads for turn in recorded()[0].turns)


def test_agents_and_tools_in_a_node_belong_to_its_run(recorded):
    @agent
    def checker(name):
        tool("lookup")(str)(name)
        score("checked", 1)

    graph(lambda name: name == "writer" and checker(name)).invoke({"question": "Why?"})
    (run,) = recorded()
    assert scores(run) == [("checked", "checker")]
    assert [run.turns[call.turn].agent for call in run.calls if call.name == "lookup"] == ["checker"]


def test_a_node_or_tool_that_is_also_decorated_counts_once(recorded):
    @langchain_tool
    @tool
    def lookup(name: str):
        """Looks up."""
        return name

    graph(lambda name: (lookup.invoke(name), score("good", 1)), wrap=agent).invoke({"question": "Why?"})
    (run,) = recorded()
    assert sorted(turn.agent for turn in run.turns) == ["researcher", "writer"]
    assert scores(run) == [("good", "researcher"), ("good", "writer")]
    assert sorted((call.kind, run.turns[call.turn].agent) for call in run.calls) == [
        (kind, name) for kind in ("model", "tool") for name in ("researcher", "writer")
    ]


def test_a_guard_or_fallback_in_a_node_is_recorded_in_its_run(recorded):
    def inside(name):
        if name == "writer":
            disclaim_empty()(list)()
            return
        with Guard(edges=[("a", "b")], watch_only=True).run() as run:
            run.handoff("a", "c")

    graph(inside).invoke({"question": "Why?"})
    (run,) = recorded()
    assert sorted(each.action for each in run.guards) == ["degraded", "watched"]
