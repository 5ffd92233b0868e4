"""The real frameworks, with their usual instrumentation, against the scripted model server.

Each app has `billing` and `technical`, who can pass the work to each other, and who can each pay a customer.
"""

import asyncio
from decimal import Decimal

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from openai import AsyncOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from whobroke.guard import Guard, Refused
from whobroke.guard.langgraph import GuardCallbacks
from whobroke.guard.openai_agents import GuardHooks, tell_the_agent
from whobroke.guard.pydantic_ai import Guarded

PAIRS = (("billing", "technical", "refund"), ("technical", "billing", "credit"))
PRICES = {"house": {"input": 90, "output": 100}}  # Ten cents a call.
WRITES = {"refund": "customer:{customer}", "credit": "customer:{customer}"}


def paying(name, paid):
    def pay(customer: str) -> str:
        """Pays a customer."""
        paid.append(name)
        return "paid"

    pay.__name__ = name
    return pay


def chat(url, **more):
    return ChatOpenAI(model="house", base_url=url, api_key="none", **more)


def langgraph(url, paid, *, streams=False):
    def transfer(other):
        return tool(f"transfer_to_{other}", description="Hands over.")(
            lambda: Command(goto=other, graph=Command.PARENT)
        )

    graph, model = StateGraph(MessagesState), chat(url, streaming=streams, stream_usage=streams)
    for name, other, action in PAIRS:
        graph.add_node(name, create_agent(model, [transfer(other), tool(paying(action, paid))], name=name))
    app, given = graph.add_edge(START, "billing").compile(), {"messages": ["Help."]}
    config = {"callbacks": [GuardCallbacks()], "recursion_limit": 1000}
    return (lambda: asyncio.run(app.ainvoke(given, config))) if streams else (lambda: app.invoke(given, config))


def sdk_model(url):
    return agents.OpenAIChatCompletionsModel("house", AsyncOpenAI(base_url=url, api_key="none"))


def openai_agents(url, paid, guardrails=None):
    async def run():
        made = {
            name: agents.Agent(
                name,
                model=sdk_model(url),
                tools=[agents.function_tool(paying(action, paid), tool_input_guardrails=guardrails)],
            )
            for name, _, action in PAIRS
        }
        for name, other, _ in PAIRS:
            made[name].handoffs = [made[other]]
        return await agents.Runner.run(made["billing"], "Help.", hooks=GuardHooks(), max_turns=1000)

    return lambda: asyncio.run(run())


def pydantic_agents(url, paid):
    async def run():
        model, made = OpenAIChatModel("house", provider=OpenAIProvider(base_url=url, api_key="none")), {}

        def transfer(other):
            async def ask(note: str) -> str:
                return (await made[other].run(note)).output

            return pydantic_ai.Tool(ask, name=f"transfer_to_{other}")

        for name, other, action in PAIRS:
            tools = [transfer(other), paying(action, paid)]
            made[name] = pydantic_ai.Agent(model, name=name, tools=tools, capabilities=[Guarded(), Instrumentation()])
        return await made["billing"].run("Help.")

    return lambda: asyncio.run(run())


@pytest.fixture
def instrumented(recording):
    agents.set_trace_processors([])  # Or the SDK would send its traces to its maker.
    instrumentors = LangChainInstrumentor(), OpenAIAgentsInstrumentor()
    for each in instrumentors:
        each.instrument(tracer_provider=recording.provider)
    yield recording
    for each in instrumentors:
        each.uninstrument()
    agents.set_trace_processors([])


@pytest.fixture(params=["langgraph", "langgraph, async and streaming", "openai agents", "pydantic ai"])
def app(request, scripted_model, instrumented):
    builders = {"langgraph": langgraph, "openai agents": openai_agents, "pydantic ai": pydantic_agents}
    build = builders.get(request.param, lambda *given: langgraph(*given, streams=True))
    run = build(scripted_model.url, paid := [])
    run.paid = paid
    return run


def met(recording):
    (run,) = recording.runs()
    return [(each.action, each.reason) for each in run.guards]


@pytest.mark.parametrize(
    ("limits", "reason", "calls"), [({"max_hops": 5}, "max_hops", 6), ({"max_rounds": 2}, "ping_pong", 5)]
)
def test_an_endless_ping_pong_stops_at_the_cap_and_stays_stopped(
    app, scripted_model, instrumented, limits, reason, calls
):
    scripted_model.ping_pong()
    with Guard(**limits).run() as run:
        for _ in range(2):
            with pytest.raises(Refused) as caught:
                app()
            assert (caught.value.reason, len(scripted_model.requests), run.hops) == (reason, calls, calls - 1)
    assert met(instrumented) == [("stopped", reason)]


def test_a_run_stops_at_its_budget_and_runs_says_why(app, scripted_model, instrumented, whobroke):
    scripted_model.ping_pong()
    with pytest.raises(Refused, match=r"spent \$0.3 of the \$0.3"), Guard(budget_usd=0.3, prices=PRICES).run() as run:
        app()
    assert (len(scripted_model.requests), run.spent_usd, run.spent_tokens) == (3, Decimal("0.3"), 3300)
    said = whobroke("runs", "-", stdin=instrumented.text.encode(), env={"COLUMNS": "300"}).stdout
    assert "stopped: over_budget" in said
    assert "guarded run" not in instrumented.runs()[0].workflow


def test_a_second_writer_is_refused_before_its_tool_acts(app, scripted_model, instrumented):
    scripted_model.calls(
        ("refund", {"customer": "C-7"}),
        "transfer_to_technical",
        ("credit", {"customer": "C-8"}),
        ("credit", {"customer": "C-7"}),
    )
    with Guard(writes=WRITES).run() as run:
        try:
            app()
            said = str(scripted_model.requests)
        except Refused as refusal:
            said = refusal.message
    assert "billing has written to customer:C-7 in this run, so technical may not." in said
    assert (app.paid, [each.reason for each in run.refusals]) == (["refund", "credit"], ["second_writer"])
    assert met(instrumented) == [("refused", "second_writer")]


def test_watching_changes_nothing_and_records_what_it_would_have_done(app, scripted_model, instrumented):
    scripted_model.calls(("refund", {"customer": "C-7"}), "transfer_to_technical", ("credit", {"customer": "C-7"}))
    with Guard(writes=WRITES, edges=[], watch_only=True).run():
        app()
    assert (app.paid, met(instrumented)) == (
        ["refund", "credit"],
        [("watched", "peer_forbidden"), ("watched", "second_writer")],
    )


def test_an_agent_that_is_told_and_keeps_trying_is_stopped(scripted_model, instrumented):
    scripted_model.calls(("refund", {"customer": "7"}), "transfer_to_technical", *[("credit", {"customer": "7"})] * 50)
    with pytest.raises(Refused) as caught, Guard(writes=WRITES).run():
        openai_agents(scripted_model.url, paid := [], [tell_the_agent])()
    assert (caught.value.reason, paid, len(scripted_model.requests)) == ("kept_trying", ["refund"], 8)
    assert "so technical may not" in scripted_model.requests[-1]["messages"][-1]["content"]


def test_nodes_side_by_side_get_their_work_from_the_step_before_and_not_from_each_other(scripted_model):
    model, graph = chat(scripted_model.url), StateGraph(MessagesState)
    for name in ("boss", "left", "right", "writer"):
        graph.add_node(name, lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tidy", lambda _: {})
    edges = [("boss", "left"), ("boss", "right"), ("right", "writer")]
    for edge in ((START, "boss"), *edges[:2], (["left", "right"], "tidy"), ("tidy", "writer")):
        graph.add_edge(*edge)
    with Guard(edges=edges).run() as run:
        graph.compile().invoke({"messages": ["Go."]}, {"callbacks": [GuardCallbacks()]})
    assert (run.hops, run.refusals) == (3, [])


def test_a_swarm_of_agents_as_tools_cannot_all_start_before_the_first_is_charged(scripted_model, instrumented):
    async def swarm():
        worker = agents.Agent("worker", model=sdk_model(scripted_model.url)).as_tool("ask", "Asks.", hooks=GuardHooks())
        await agents.Runner.run(
            agents.Agent("boss", model=sdk_model(scripted_model.url), tools=[worker]), "Go.", hooks=GuardHooks()
        )

    scripted_model.swarm("ask", 50)
    with pytest.raises(Refused), Guard(budget_usd=0.5, prices=PRICES, edges=[("boss", "worker")]).run() as run:
        asyncio.run(swarm())
    assert (run.spent_usd, {each.reason for each in run.refusals}) == (Decimal("0.5"), {"over_budget"})


def test_a_fault_of_ours_in_an_adapter_does_not_reach_the_app(app, scripted_model, monkeypatch, caplog):
    scripted_model.calls(("refund", {"customer": "C-7"}))
    monkeypatch.setattr(Guard, "record_of", lambda *_: 1 / 0)
    monkeypatch.setattr("whobroke.guard.spending.Spending.charge", lambda *_: 1 / 0)
    with Guard(writes=WRITES).run():
        app()
    assert (app.paid, "could not check a step" in caplog.text) == (["refund"], True)


def test_a_supervisor_that_asks_the_same_delegate_for_ever_is_a_ping_pong_too(scripted_model):
    worker = create_agent(chat(scripted_model.url), [], name="worker")

    @tool
    def ask(note: str) -> str:
        """Asks the worker."""
        return worker.invoke({"messages": [note]})["messages"][-1].text

    scripted_model.calls(*[("ask", {"note": f"Try {number}."}) for number in range(20)])
    boss = create_agent(chat(scripted_model.url), [ask], name="boss")
    with pytest.raises(Refused, match="boss has passed the work to worker 3 times"), Guard(max_rounds=3).run():
        boss.invoke({"messages": ["Go."]}, {"callbacks": [GuardCallbacks()]})
