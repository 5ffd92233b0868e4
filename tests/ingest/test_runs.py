import gc
import json
import sys

import pytest

from tests.spans import agent, chat, edges, line, one_run, read, span, tool
from whobroke.model.names import without_ids
from whobroke.model.settings import AgentSettings, RunSettings, Settings
from whobroke.signals.cost import totals


def node(number, name, start, given, gave):
    attributes = {
        "metadata": json.dumps({"langgraph_node": name}),
        "input.value": json.dumps(given),
        "output.value": json.dumps(gave),
    }
    return span(number, 1, name, start, start + 1, attributes | {"openinference.span.kind": "CHAIN"})


GRAPH = [
    span(1, 0, "job-17", 0, 9, {"openinference.span.kind": "AGENT"}),
    node(2, "load", 0, {}, {"question": "why"}),
    node(3, "analyst", 2, {"question": "why", "analysis": ""}, {"analysis": "because"}),
    node(4, "reviewer", 4, {"question": "why", "analysis": "because"}, {"analysis": "because", "verdict": "pass"}),
    node(5, "writer", 6, {"question": "why", "analysis": "because", "verdict": "pass"}, {"answer": "so"}),
    *(chat(10 + parent, parent, 2 * parent - 4, 2 * parent - 3) for parent in (3, 4, 5)),
]


def test_nodes_that_call_a_model_are_agents_and_a_field_comes_from_its_last_writer(tmp_path):
    run = one_run(tmp_path, GRAPH, resource={"service.name": "unknown_service:python"})
    assert (run.workflow, run.agents) == ("job-*", ["analyst", "reviewer", "writer"])
    assert run.handoffs[-1].fields == {"analysis": "analyst", "verdict": "reviewer"}


def test_settings_override_what_is_inferred(tmp_path):
    agents = AgentSettings(
        spans=["lo*"], ignore=["reviewer", "job-*"], rename={"writer": "author"}, field_senders={"verdict": "load"}
    )
    run = one_run(tmp_path, GRAPH, Settings(runs=RunSettings(workflow="research"), agents=agents))
    assert (run.workflow, run.agents) == ("research", ["load", "analyst", "author"])
    assert run.handoffs[-1].fields["verdict"] == "load"


def test_with_nothing_marked_the_named_span_around_a_model_call_is_the_agent(tmp_path):
    spans = [span(1, 0, "POST /ask", 0, 9), span(2, 1, "plan", 0, 3), span(3, 2, "call_llm", 0, 3), chat(4, 3, 1, 2)]
    assert one_run(tmp_path, [*spans, span(5, 1, "answer", 4, 8), chat(6, 5, 5, 6)]).agents == ["plan", "answer"]


def test_a_fan_out_and_back_in(tmp_path):
    times = {"split": (0, 1), "left": (2, 4), "right": (2, 5), "merge": (6, 7)}
    run = one_run(
        tmp_path, [span(1, 0, "job", 0, 9), *(agent(n, 1, name, *times[name]) for n, name in enumerate(times, 2))]
    )
    assert [edge[:2] for edge in edges(run)] == [
        ("split", "left"),
        ("split", "right"),
        ("left", "merge"),
        ("right", "merge"),
    ]


def test_a_business_tool_named_like_a_hand_off_stays_a_tool(tmp_path):
    spans = [span(1, 0, "job", 0, 9), agent(2, 1, "teller", 0, 4), agent(5, 1, "auditor", 5, 6)]
    run = one_run(tmp_path, [*spans, tool(3, 2, "transfer_to_savings", 1, 2), tool(4, 2, "transfer_to_auditor", 2, 3)])
    assert [call.name for call in run.calls] == ["transfer_to_savings"]


@pytest.mark.parametrize(
    ("spans", "status"),
    [
        pytest.param(
            [agent(2, 1, "a", 1, 5), chat(3, 2, 1, 2, error="429"), chat(4, 2, 3, 4)], "ok", id="call retried"
        ),
        pytest.param([agent(2, 1, "a", 1, 2, error="boom"), agent(3, 1, "a", 3, 4)], "ok", id="agent retried"),
        pytest.param([agent(2, 1, "a", 1, 2, error="boom")], "error", id="the last agent failed"),
        pytest.param([agent(2, 1, "a", 1, 2, error="Command(goto='b')")], "ok", id="control flow"),
        pytest.param([agent(2, 1, "a", 1, 2, error="GraphInterrupt(())")], "paused", id="pause"),
        pytest.param([agent(2, 1, "a", 1, 2, error="Interrupted by the peer")], "error", id="a word like a pause"),
        pytest.param([agent(2, 1, "a", 1, 2, error="GraphInterrupt()"), agent(3, 1, "b", 3, 4)], "ok", id="resumed"),
    ],
)
def test_status(tmp_path, spans, status):
    assert one_run(tmp_path, [span(1, 0, "job", 0, 9), *spans]).status == status


@pytest.mark.parametrize(
    ("attributes", "tokens"),
    [
        pytest.param(
            {"gen_ai.usage.prompt_tokens": "70", "gen_ai.usage.completion_tokens": 4}, (70, 4, None), id="old GenAI"
        ),
        pytest.param(
            {
                "ai.usage.promptTokens": 70,
                "ai.usage.completionTokens": 4,
                "ai.response.providerMetadata": '{"openai": {"cachedPromptTokens": 9}}',
            },
            (70, 4, 9),
            id="Vercel",
        ),
        pytest.param(
            {"langfuse.observation.usage_details": '{"input": 50, "output": 4, "cache_read_input_tokens": 20}'},
            (70, 4, 20),
            id="Langfuse buckets",
        ),
        pytest.param(
            {
                "gen_ai.usage.input_tokens": 70,
                "gen_ai.usage.output_tokens": 4,
                "gen_ai.usage.input_token_details": "{'cache_read': 9}",
            },
            (70, 4, 9),
            id="LangSmith repr",
        ),
        pytest.param(
            {
                "gen_ai.usage.input_tokens": 5,
                "gen_ai.usage.output_tokens": 4,
                "gen_ai.usage.cache_read_input_tokens": 65,
            },
            (70, 4, 65),
            id="cache above input",
        ),
        pytest.param({}, (None, None, None), id="unknown is not zero"),
    ],
)
def test_tokens_in_each_dialect(tmp_path, attributes, tokens):
    assert totals(one_run(tmp_path, [chat(1, 0, 0, 1, attributes)]), {})[1:4] == tokens


def test_labels_are_the_apps_attributes_without_ids(tmp_path):
    attributes = {
        "app.region": "eu",
        "app.order_id": "7",
        "ticket": "T-123456",
        "metadata": '{"tier": "pro", "langgraph_step": 1}',
    }
    run = one_run(tmp_path, [span(1, 0, "job", 0, 9, attributes | {"http.method": "GET"}), agent(2, 1, "a", 1, 2)])
    assert run.labels == {"region": "eu", "tier": "pro"}
    assert run.attributes["order_id"] == "7"


def test_turns_of_a_conversation_are_numbered_by_time(tmp_path):
    def turn(number, session):
        return line(
            [span(1, 0, "chat", number, number + 1, {"session.id": session, "app.thread": "t"}, trace=f"{number:032x}")]
        )

    content = turn(3, "a") + turn(1, "a") + turn(2, "b")
    assert [run.conversation_turn for run in read(tmp_path, content)[0]] == [1, 1, 2]
    by_thread = Settings(runs=RunSettings(conversation_attribute="thread"))
    assert [run.conversation_turn for run in read(tmp_path, content, by_thread)[0]] == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("research-q001", "research-q*"),
        ("job 0b9f6c1e-5d2a-4c3b-8e7f-1a2b3c4d5e6f", "job *"),
        ("GET /api/v2/orders/8812", "GET /api/v2/orders/*"),
        ("nightly 2030-01-31", "nightly *"),
        ("a2a facade", "a2a facade"),
    ],
)
def test_ids_are_taken_out_of_names(name, kept):
    assert without_ids(name) == kept


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("search-0b9f6c1e-5d2a-4c3b-8e7f-1a2b3c4d5e6f", "search"),
        ("mcp_5f3a9c1e_search", "mcp_search"),
        ("lookup_48213", "lookup"),
        ("lookup_a1b2c3", "lookup"),
        ("run_01HZX3J8K9M2N4P5Q6R7S8T9VW", "run"),
        ("GET /orders/881203/items", "GET /orders/items"),
        ("0b9f6c1e-5d2a-4c3b-8e7f-1a2b3c4d5e6f", "tool"),
        *((name, name) for name in ("s3_get", "search_v2", "form_1040", "sales_2024", "sign_ed25519", "_private")),
        *((name, name) for name in ("iso27001_check", "base64decode", "convertMp3ToMp4File", "sha256Checksum")),
    ],
)
def test_ids_are_taken_out_of_a_tools_name(tmp_path, name, kept):
    assert one_run(tmp_path, [tool(1, 0, name, 0, 1)]).calls[0].name == kept


NAMED = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "research"}


@pytest.mark.parametrize(
    ("root", "inner"),
    [
        pytest.param({}, {}, id="named by its root"),
        pytest.param({"http.method": "POST"}, NAMED, id="named by an inner span"),
        pytest.param({"whobroke.wrapper": True}, {}, id="inside a guard"),
    ],
)
@pytest.mark.parametrize("caught", [False, True], ids=["raised", "caught by the app"])
@pytest.mark.parametrize("step", [{}, {"gen_ai.operation.name": "create_agent"}], ids=["in a step", "in set-up"])
def test_a_failure_before_the_first_agent_is_a_failed_run_of_the_same_workflow(tmp_path, root, inner, caught, step):
    def around(error):
        outermost = span(1, 0, "POST /ask", 0, 9, root, error=None if caught else error)
        return [outermost, span(2, 1, "job", 1, 8, inner, error=error), span(3, 2, "load", 1, 2, step, error=error)]

    healthy = one_run(tmp_path, [*around(None), agent(4, 2, "finder", 3, 4)])
    failed = one_run(tmp_path, around("KeyError: 'MODEL'"))
    assert (failed.workflow, failed.status, failed.error) == (healthy.workflow, "error", "KeyError: 'MODEL'")


def test_no_span_outlives_its_run(tmp_path):
    content = "".join(line([each | {"traceId": f"{number:032x}"} for each in GRAPH]) for number in range(1, 200))
    read(tmp_path, content)
    gc.collect()
    before = sys.getallocatedblocks()
    read(tmp_path, content)
    gc.collect()
    assert sys.getallocatedblocks() - before < 1000
