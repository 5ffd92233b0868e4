"""Rules that go by a trace's structure, on senders that no table lists."""

import json

import pytest

from tests.servers import records
from tests.spans import T0, agent, chat, edges, line, one_run, read, request, span, tool
from whobroke.ingest import grouping
from whobroke.ingest.files import Reading
from whobroke.live.importing import import_files
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.signals.cost import totals
from whobroke.store import runs as stored_runs
from whobroke.store.database import Store

ROOT = span(1, 0, "job", 0, 30)
MODEL = {"gen_ai.request.model": "gpt-4o-mini"}
USAGE = {"gen_ai.usage.input_tokens": 70, "gen_ai.usage.output_tokens": 4}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find"}
GUESSED = {"openinference.span.kind": "AGENT"}


def scoped(scope, spans):
    document = request(spans)
    document["resourceSpans"][0]["scopeSpans"][0]["scope"] = {"name": scope}
    return json.dumps(document) + "\n"


def tools(run):
    return [(run.agent_of(call), call.name, call.error is not None) for call in run.calls if call.kind == "tool"]


@pytest.mark.parametrize(
    "attributes",
    [
        MODEL | USAGE | {"gen_ai.operation.name": "ask"},
        {"openinference.span.kind": "CHAIN", "llm.model_name": "m", "llm.token_count.prompt": 70}
        | {"llm.token_count.completion": 4},
        {"acme.model": "m", "acme.usage.promptTokens": 70, "acme.usage.completionTokens": "4"},
        {"model_name": "m", "tokens.input": 70, "tokens.output": 4},
        {"acme.span.kind": "LLM_CALL", "usage": '{"prompt_tokens": 70, "completion_tokens": 4}'},
    ],
)
@pytest.mark.parametrize(
    "total", [{}, {"model": "m", "input_tokens": 140, "output_tokens": 8}], ids=["", "summed above"]
)
def test_a_model_and_its_usage_are_a_model_call(tmp_path, attributes, total):
    spans = [
        span(1, 0, "job", 0, 9, total),
        agent(2, 1, "a", 0, 9),
        *(span(n, 2, "x", n, n + 1, attributes) for n in (3, 5)),
    ]
    assert totals(one_run(tmp_path, spans), {})[:3] == (2, 140, 8)


def test_an_unmarked_model_call_may_hold_its_tools_and_the_agent_that_it_hands_over_to(tmp_path):
    call = MODEL | USAGE | {"gen_ai.system": "acme"}
    spans = [agent(1, 0, "a", 0, 9), span(2, 1, "call_llm", 0, 9, call), tool(3, 2, "x", 1, 2), tool(4, 2, "y", 1, 2)]
    assert totals(one_run(tmp_path, [*spans, agent(5, 2, "b", 3, 8), span(6, 5, "call_llm", 3, 8, call)]), {})[:2] == (
        2,
        140,
    )


def test_the_apps_own_attributes_make_no_call_and_no_agent(tmp_path):
    own = {
        "device.model": "XPS 13",
        "user.type": "agent",
        "product.type": "tool",
        "max_output_tokens": 5,
        "success": False,
        "disk.usage": 80,
    }
    run = one_run(tmp_path, [span(1, 0, "job", 0, 9, own), span(2, 1, "load", 0, 1, own), agent(3, 1, "a", 2, 3)])
    assert (run.status, run.agents, run.calls, run.labels["device.model"]) == ("ok", ["a"], [], "XPS 13")


@pytest.mark.parametrize(
    ("attributes", "tokens"),
    [
        pytest.param({"input_tokens": 5000, "output_tokens": 4, "cache_read_tokens": 900}, (5900, 4), id="cache apart"),
        pytest.param(
            {"prompt_tokens": 5000, "completion_tokens": 4, "cached_tokens": 900}, (5000, 4), id="cache inside"
        ),
        pytest.param(
            USAGE | {"total_tokens": 99, "gen_ai.usage.cached_tokens": 9}, (70, 29), id="thinking in the total"
        ),
        pytest.param(
            USAGE | {"total_tokens": 99, "gen_ai.request.model": "claude-x"}, (70, 4), id="cache in the total"
        ),
        pytest.param(
            {"langfuse.observation.usage_details": '{"input": 50, "input_audio": 20, "output": 4, "total": 74}'},
            (70, 4),
            id="audio in the total",
        ),
        pytest.param(
            USAGE | {"gen_ai.usage.output_tokens": 0, "output.value": "Yes."}, (70, None), id="0 for an answer"
        ),
        pytest.param({"llm.token_count.prompt": "0", "llm.token_count.completion": "0"}, (None, None), id="0 for both"),
    ],
)
def test_tokens(tmp_path, attributes, tokens):
    assert totals(one_run(tmp_path, [chat(1, 0, 0, 1, attributes)]), {})[1:3] == tokens


@pytest.mark.parametrize(
    ("attributes", "finish"),
    [
        ({"acme.stopReason": "MAX_TOKENS"}, "cut_off"),
        ({"output.value": '{"candidates": [{"finishReason": "SAFETY"}]}'}, "refused"),
        (USAGE | {"gen_ai.request.max_tokens": 4}, "cut_off"),
        (USAGE | {"gen_ai.request.max_tokens": 4, "finish_reason": "stop"}, None),
        ({"output.value": '{"reason": "length", "refusal": null}'}, None),
        ({"output.value": json.dumps({"role": "assistant", "content": '{"finish_reason": "length"}'})}, None),
    ],
)
def test_how_a_reply_ended(tmp_path, attributes, finish):
    assert one_run(tmp_path, [chat(1, 0, 0, 1, attributes)]).calls[0].finish == finish


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.request.reasoning.level": "low"},
        {"llm.invocation_parameters": '{"reasoning": {"effort": "low"}}'},
        {"llm.invocation_parameters": '{"output_config": {"effort": "low"}, "thinking": null}'},
    ],
)
def test_reasoning_effort_is_a_parameter(tmp_path, attributes):
    run = one_run(tmp_path, [agent(1, 0, "a", 0, 2), chat(2, 1, 0, 1, attributes)])
    assert run.turns[0].setup.parameters == {"reasoning_effort": "low"}


@pytest.mark.parametrize(
    ("scope", "agents"), [("acme.instrumentation.chains", ["clerk"]), ("shop", ["format_agent_notes", "clerk"])]
)
def test_a_guessed_agent_that_does_nothing_is_none_and_a_declared_one_stays(tmp_path, scope, agents):
    spans = [
        ROOT,
        span(2, 1, "format_agent_notes", 0, 1, GUESSED),
        span(3, 1, "clerk", 2, 5, GUESSED),
        chat(4, 3, 2, 3),
    ]
    assert read(tmp_path, scoped(scope, spans))[0][0].agents == agents


@pytest.mark.parametrize("name", ["agent", "AgentExecutor", "Strands Agents", "ToolCallingAgent"])
@pytest.mark.parametrize("marks", [{}, GUESSED], ids=["a step", "an agent"])
def test_agents_that_share_a_generic_name_take_that_of_what_holds_them(tmp_path, name, marks):
    spans = [ROOT]
    for n, own in ((10, "research"), (20, "write")):
        spans += [span(n, 1, own, n, n + 9, marks), agent(n + 1, n, name, n, n + 5), chat(n + 2, n + 1, n, n + 1)]
    assert one_run(tmp_path, spans).agents == ["research", "write"]


def test_a_real_name_stays_wherever_its_agent_is_called(tmp_path):
    spans = [
        ROOT,
        span(2, 1, "draft", 0, 5),
        agent(3, 2, "critic", 0, 5),
        span(4, 1, "final", 6, 9),
        agent(5, 4, "critic", 6, 9),
    ]
    assert one_run(tmp_path, spans).agents == ["critic"]


@pytest.mark.parametrize("parent", [0, 1, 2], ids=["in a linked trace", "beside its caller", "beside the tool"])
def test_an_agent_within_the_time_of_a_tool_call_is_a_delegate(tmp_path, parent):
    where = {"trace": "cd" * 16} if not parent else {}
    linked = {"links": [{"traceId": "ab" * 16}]} if not parent else {}
    spans = [ROOT, agent(2, 1, "lead", 0, 20), chat(3, 2, 0, 1), tool(4, 2, "consult", 2, 9), chat(5, 2, 10, 11)]
    run = one_run(
        tmp_path, [*spans, agent(6, parent, "expert", 2.1, 8.9, **where, **linked), chat(7, 6, 3, 8, **where)]
    )
    assert (run.agents, tools(run)) == (["lead", "expert", "lead"], [])
    assert edges(run) == [("lead", "expert", "delegate"), ("expert", "lead", "return")]


def test_a_parallel_agent_that_happens_to_run_during_a_slow_tool_is_no_delegate(tmp_path):
    run = one_run(tmp_path, [ROOT, agent(2, 1, "left", 0, 20), tool(3, 2, "crawl", 1, 19), agent(4, 1, "right", 2, 6)])
    assert (edges(run), tools(run)) == ([], [("left", "crawl", False)])


@pytest.mark.parametrize(
    ("outcomes", "calls"),
    [
        pytest.param([{"gen_ai.tool.call.arguments": "{}"}, {"gen_ai.tool.call.result": "x"}], 1, id="start and end"),
        pytest.param([{"gen_ai.tool.call.result": "x"}] * 2, 2, id="an id used again"),
    ],
)
def test_spans_for_the_events_of_one_call_are_one_call(tmp_path, outcomes, calls):
    spans = [
        span(n, 1, "x", n, n + 0.5, TOOL | {"gen_ai.tool.call.id": "c1"} | each) for n, each in enumerate(outcomes, 2)
    ]
    assert [call.result for call in one_run(tmp_path, [ROOT, *spans]).calls] == ["x"] * calls


def test_an_unmarked_step_that_a_model_asked_for_is_a_tool(tmp_path):
    asks = json.dumps(
        {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "find", "arguments": '{"n": 7}'}}]}
    )
    told = json.dumps([{"role": "tool", "tool_call_id": "c", "content": "shipped"}])
    spans = [agent(1, 0, "a", 0, 9), chat(2, 1, 0, 1, {"output.value": asks}), span(3, 1, "shop.find", 2, 3)]
    run = one_run(tmp_path, [*spans, span(4, 1, "tidy", 3, 4), chat(5, 1, 5, 6, {"input.value": told})])
    assert [(c.name, c.arguments, c.result) for c in run.calls if c.kind == "tool"] == [("find", {"n": 7}, "shipped")]


def test_a_trace_that_does_no_work_and_does_not_fail_is_no_run(tmp_path):
    others = {
        "GET /health": ({"http.method": "GET"}, None),
        "build": ({"gen_ai.operation.name": "invoke_workflow"}, None),
    }
    others |= {"cached": ({"output.value": "At nine."}, None), "crash": ({}, "boom")}
    spans = [
        span(1, 0, name, n, 9, more, trace=f"{n:032x}", error=error)
        for n, (name, (more, error)) in enumerate(others.items(), 1)
    ]
    runs, reading = read(tmp_path, line([agent(1, 0, "a", 0, 1), *spans]))
    assert ([run.workflow for run in runs], reading.setup_traces) == (["a", "cached", "crash"], 2)


def test_where_nothing_is_a_run_the_traces_are_listed_all_the_same(tmp_path):
    assert one_run(tmp_path, [span(1, 0, "GET /health", 0, 1)]).workflow == "GET /health"


def recorded_twice(usage, parent, count=3):
    """Calls side by side, by a framework and again by the provider's client. With no `parent`, each is a trace."""
    framework = [chat(10 + n, 2, 1 + n / 100, 5 + n / 50, usage) for n in range(count)]
    where = [{} if parent else {"trace": f"{n + 1:032x}"} for n in range(count)]
    client = [chat(20 + n, parent, 1.05 + n / 100, 4.995 + n / 50, USAGE, **where[n]) for n in range(count)]
    return scoped("framework", [ROOT, agent(2, 1, "clerk", 0.5, 9), *framework]), scoped("client", client)


@pytest.mark.parametrize("usage", [USAGE, {}], ids=["both counted", "one counted"])
@pytest.mark.parametrize("parent", [0, 1, 2], ids=["separate traces", "under the root", "siblings"])
@pytest.mark.parametrize("in_memory", [2**30, 1], ids=["", "spilled"])
def test_a_call_recorded_twice_counts_once(tmp_path, monkeypatch, usage, parent, in_memory):
    monkeypatch.setattr(grouping, "IN_MEMORY", in_memory)
    (run,), _ = read(tmp_path, "".join(recorded_twice(usage, parent)))
    assert (run.workflow, totals(run, {})[:3]) == ("job", (3, 210, 12))
    assert {run.agent_of(call) for call in run.calls} == {"clerk"}


@pytest.mark.parametrize("order", [[(0, 1)], [(0,), (1,)], [(1,), (0,)]], ids=["together", "copy last", "copy first"])
def test_a_call_in_a_separate_trace_counts_once_in_a_store(tmp_path, order):
    store = Store(tmp_path / "store.db", create=True)
    for number, content in enumerate(recorded_twice(USAGE, 0)):
        (tmp_path / str(number)).write_text(content)
    for numbers in order:
        import_files(store, [tmp_path / str(n) for n in numbers], [], Settings(), Reading(), lambda *_: None)
    with store.reading():
        (record,) = records(store)
    assert (record.run.workflow, totals(record.run, {})[:3], stored_runs.backlog(store)) == ("job", (3, 210, 12), 0)


@pytest.mark.parametrize(
    ("scope", "start", "attributes"),
    [
        pytest.param("framework", 1.01, USAGE, id="by the same instrumentation"),
        pytest.param("client", 1.01, USAGE | {"gen_ai.usage.output_tokens": 5}, id="other counts"),
        pytest.param("client", 1.01, USAGE | {"gen_ai.response.id": "msg_2"}, id="another response"),
        pytest.param("client", 1.01, {"gen_ai.request.model": "gpt-4o"}, id="another model"),
        pytest.param("client", 4, {}, id="much shorter"),
    ],
)
def test_two_calls_at_the_same_time_stay_two(tmp_path, scope, start, attributes):
    first = scoped("framework", [ROOT, chat(2, 1, 1, 5, USAGE | {"gen_ai.response.id": "msg_1"})])
    for other in (chat(3, 1, start, 4.99, attributes), chat(3, 0, start, 4.99, attributes, trace="cd" * 16)):
        assert sum(len(run.calls) for run in read(tmp_path, first + scoped(scope, [other]))[0]) == 2


@pytest.mark.parametrize(
    ("model", "usage", "calls"), [("gpt-4o-mini", {}, 1), ("gpt-4o-mini", USAGE, 1), ("gpt-4o", USAGE, 2)]
)
def test_in_an_export_with_no_scopes_the_spans_names_tell_two_instrumentations_apart(tmp_path, model, usage, calls):
    other = chat(3, 1, 1.01, 4.99, usage | {"gen_ai.request.model": model}) | {"name": "Completion"}
    assert len(one_run(tmp_path, [ROOT, chat(2, 1, 1, 5, usage), other]).calls) == calls


@pytest.mark.parametrize(
    ("result", "read_as"),
    [
        ({"content": [{"type": "text", "text": "shipped"}], "isError": False}, "shipped"),
        ([{"type": "text", "text": '{"n": 7}'}], {"n": 7}),
        ({"result": '{"n": 7}'}, {"n": 7}),
        ({"type": "tool", "tool_call_id": "c", "content": [{"url": "u"}]}, [{"url": "u"}]),
        ([{"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "shipped"}]}], "shipped"),
        *((data, data) for data in ([{"text": "one"}, {"text": "two"}], {"user": "bob"}, {"result": 1, "unit": "kg"})),
    ],
)
def test_a_tools_result_comes_without_its_envelope(tmp_path, result, read_as):
    assert (
        one_run(tmp_path, [span(1, 0, "x", 0, 1, TOOL | {"output.value": json.dumps(result)})]).calls[0].result
        == read_as
    )


@pytest.mark.parametrize(
    ("response", "text", "asked"),
    [
        ({"text": "Yes.", "raw": {}}, "Yes.", []),
        ({"ai": "Yes."}, "Yes.", []),
        ({"ai": {"name": "find", "args": {}, "type": "tool_call"}}, "", ["find"]),
        (
            {
                "role": "assistant",
                "content": "",
                "additional_kwargs": {"tool_calls": [{"function": {"name": "find", "arguments": {}}}]},
            },
            "",
            ["find"],
        ),
        ({"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Yes."}]}, "Yes.", []),
        ({"verdict": "pass"}, '{"verdict": "pass"}', []),
    ],
)
def test_a_models_reply(tmp_path, response, text, asked):
    reply = one_run(tmp_path, [chat(1, 0, 0, 1, {"output.value": json.dumps(response)})]).calls[0].reply
    assert (reply.text, [each.name for each in reply.requests]) == (text, asked)


def test_a_dump_of_a_frameworks_objects_gives_way_to_the_prompt(tmp_path):
    dump = {"state": "RunState(messages=[], step=0)", "session": "s"}
    run = one_run(tmp_path, [agent(1, 0, "a", 0, 2, dump), chat(2, 1, 0, 1, {"input.value": '[["user", "When?"]]'})])
    assert run.question == run.turns[0].input == "When?"


IDS = {"trace_id": "ab" * 16, "span_id": "cd" * 8}
CALL = MODEL | USAGE
RECORDS = {
    "snake case": IDS
    | {
        "name": "x",
        "start_time": T0 * 10**9,
        "end_time": (T0 + 2) * 10**9,
        "attributes": CALL,
        "status": {"code": "ERROR"},
    },
    "integer ids": {
        "context": {"trace_id": int("ab" * 16, 16), "span_id": 7},
        "name": "x",
        "start_time": T0,
        "end_time": T0 + 2,
        "attributes": CALL,
        "status": {"status_code": "error"},
    },
    "JavaScript": {
        "spanContext": IDS,
        "name": "x",
        "startTime": [T0, 0],
        "duration": [2, 0],
        "attributes": CALL,
        "status": {"code": 2},
    },
    "JavaScript console": {
        "traceId": "ab" * 16,
        "id": "7",
        "name": "x",
        "timestamp": str(T0 * 10**6),
        "duration": "2000000",
        "attributes": CALL,
        "status": {"code": 2},
    },
    "ClickHouse": {
        "TraceId": "ab" * 16,
        "SpanId": "7",
        "SpanName": "x",
        "Timestamp": "2030-03-17 17:46:40",
        "Duration": "2000000000",
        "SpanAttributes": CALL,
        "StatusCode": "Error",
    },
    "Zipkin's API": [
        [
            {
                "traceId": "ab" * 16,
                "id": "7",
                "name": "x",
                "timestamp": T0 * 10**6,
                "duration": 2 * 10**6,
                "tags": CALL | {"error": "boom"},
            }
        ]
    ],
    "OTLP's spans alone": {"spans": [chat(1, 0, 0, 2, USAGE, error="boom")]},
    "Weave": {
        "id": "7",
        "trace_id": "ab" * 16,
        "op_name": "weave:///me/shop/op/openai.chat.completions.create:Xy",
        "started_at": T0,
        "ended_at": T0 + 2,
        "inputs": {"messages": []},
        "exception": "boom",
        "summary": {"usage": {"gpt-4o-mini": {"prompt_tokens": 70, "completion_tokens": 4}}},
    },
}


@pytest.mark.parametrize("name", RECORDS)
def test_one_span_to_an_object_in_any_spelling(tmp_path, name):
    (run,), reading = read(tmp_path, RECORDS[name])
    assert (run.id, run.start, run.end - run.start, run.status) == ("ab" * 16, T0 * 10**9, 2 * 10**9, "error")
    assert (run.calls[0].name, totals(run, {})[:3], reading.skipped.count) == ("gpt-4o-mini", (1, 70, 4), 0)


def test_cloudwatch_keeps_a_spans_messages_in_a_log_record(tmp_path):
    asked = {"role": "user", "content": {"content": '[{"text": "When?"}]'}}
    said = {"role": "assistant", "content": {"message": '[{"text": "At ni"}]', "finish_reason": "max_tokens"}}
    body = {"input": {"messages": [asked]}, "output": {"messages": [{"role": "assistant", "content": "Hi."}, said]}}
    record = {"traceId": IDS["trace_id"], "spanId": IDS["span_id"], "timeUnixNano": T0 * 10**9, "body": body}
    (run,), _ = read(tmp_path, [RECORDS["snake case"] | {"status": {}}, record])
    assert (run.question, run.answer, run.calls[0].finish) == ("When?", "At ni", "cut_off")


@pytest.mark.parametrize("log", [[{"role": "user", "content": "Hi"}], {"history": [{"Role": "user", "content": "Hi"}]}])
def test_a_chat_log_is_pointed_to_explain(tmp_path, log):
    with pytest.raises(InputError, match=r"(?s)chat log.*whobroke explain .*traces"):
        read(tmp_path, log)


def test_import_fails_when_it_refused_a_file_and_keeps_the_rest(tmp_path, whobroke):
    (folder := tmp_path / "export").mkdir()
    for name, content in {
        "good.json": line([agent(1, 0, "a", 0, 1)]),
        "empty.json": "",
        "odd.json": '{"a": 1}',
    }.items():
        (folder / name).write_text(content)
    done = whobroke("import", "export", "--json")
    assert (done.returncode, done.json["spans"], done.json["refused_files"]) == (2, 1, 1)
    assert "odd.json" in done.stderr
