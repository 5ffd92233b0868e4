import json

import pytest

from tests.spans import agent, chat, one_run, span, tool
from whobroke.measure.observe import follow_up_values
from whobroke.measure.record import record_of
from whobroke.model.settings import Fact, ScoreSettings, Settings
from whobroke.signals.metric import Metric
from whobroke.signals.score_names import better_low


def measured(tmp_path, spans, settings=None):
    run = one_run(tmp_path, [span(1, 0, "job", 0, 20), *spans])
    return {Metric(*key).name: value for key, value in record_of(run, settings or Settings()).values.items()}


def test_a_payloads_shape(tmp_path):
    gave = {
        "needs": [],
        "count": 0,
        "evidence": [{"as_of": "x y z", "id": 1}, {"id": 2}],
        "urgent": True,
        "approved": False,
    }
    values = measured(tmp_path, [agent(2, 1, "a", 1, 2, gave=gave)])
    filled = {name.partition(":")[2].partition(":")[2] for name in values if name.startswith("agent:a/filled")}
    assert filled == {"count", "evidence", "evidence[].id", "urgent", "approved"}
    assert (values["agent:a/value:urgent=true"], values["agent:a/verdict:approved"]) == (1, 1)


def test_prose_is_held_to_the_facts_that_its_writer_was_given(tmp_path):
    spans = [
        agent(2, 1, "a", 1, 2, "Order A-1042 of $1,200, due 2030-01-31", "Order A-1042 is for 1200 dollars"),
        agent(3, 1, "b", 3, 4, "Order A-1042 is for 1200 dollars", "Sorry, I cannot help with that order."),
        agent(4, 1, "c", 5, 6, "No order", "I'm unable to find it."),
    ]
    values = measured(tmp_path, spans, Settings(facts={"order": Fact(r"A-\d+", hops=2)}))
    assert values["agent:a/facts_kept"] == pytest.approx(2 / 3)
    assert [values[f"{who}/fact:order"] for who in ("agent:a", "agent:b", "run")] == [1, 0, 0]
    assert "agent:c/fact:order" not in values
    assert values["run/refusal"] == values["agent:c/refusal"] == 1


def test_a_loop_is_the_senders_rework_and_a_retry_is_no_extra_call(tmp_path):
    turns = [agent(2 + n, 1, name, 4 * n, 4 * n + 3) for n, name in enumerate(["writer", "reviewer"] * 2)]
    calls = [
        tool(7, 2, "search", 0, 1, error="late"),
        tool(8, 2, "search", 1, 2),
        chat(9, 2, 2, 3, {"llm.finish_reason": "length"}),
    ]
    values = measured(tmp_path, turns + calls)
    assert (values["agent:reviewer/rework"], values["agent:writer/rework"], values["run/hops"]) == (1, 0, 3)
    assert [values[f"agent:writer/{kind}"] for kind in ("tool_calls", "retries", "cut_off")] == [1, 1, 1]
    assert values["tool:search@writer/call_error"] == 1


@pytest.mark.parametrize(
    ("name", "low"),
    [("toxicity", True), ("Hallucination rate", True), ("non_toxic", False), ("harmlessness", False), ("csat", False)],
)
def test_a_scores_direction(name, low):
    assert better_low(name, Settings()) is low
    assert better_low(name, Settings(scores={name: ScoreSettings("high" if low else "low")})) is not low


@pytest.mark.parametrize(
    ("result", "count", "nothing"),
    [
        (["a", "b"], 2, False),
        ({"query": "lamp", "took": 3, "hits": []}, 0, True),
        ({"query": "lamp", "results": [{"id": 1}]}, 1, False),
        ({"order": "A-1", "warnings": []}, None, False),
    ],
)
def test_a_tools_results_are_counted_inside_their_envelope(tmp_path, result, count, nothing):
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t"}
    values = measured(tmp_path, [span(2, 1, "t", 1, 2, call | {"gen_ai.tool.call.result": json.dumps(result)})])
    assert values.get("tool:t/results") == count
    assert values["tool:t/no_result"] == nothing


def in_envelope(question):
    return json.dumps({"channel": "web", "instructions": "Answer as the help desk of the shop.", "question": question})


@pytest.mark.parametrize(
    ("first", "second", "again"),
    [
        (in_envelope("Where is my parcel today?"), in_envelope("How do I change the address?"), 0),
        (in_envelope("Where is my parcel today?"), in_envelope("where is my parcel today"), 1),
        ("我的包裹现在到哪里了", "我的包裹现在到哪里了", 1),
        ("我的包裹现在到哪里了", "请问怎么修改收货地址", 0),
    ],
)
def test_asking_again_goes_by_the_words_of_the_question(tmp_path, first, second, again):
    runs = [
        one_run(tmp_path, [span(1, 0, "job", 0, 1, {"session.id": "s"}), agent(2, 1, "a", 0, 1, each, "Soon.")])
        for each in (first, second)
    ]
    values = follow_up_values(*(record_of(run, Settings()).asked for run in runs))
    assert values["asked_again", "run", "", "", ""] == again


def test_an_agent_with_no_model_call_that_answers_has_not_refused(tmp_path):
    assert measured(tmp_path, [agent(2, 1, "a", 1, 2, "Where is it?", "It has shipped.")])["agent:a/refusal"] == 0
