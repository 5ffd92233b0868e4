"""The tutorial, on the recordings of a real system with a real model."""

from pathlib import Path

import pytest

from whobroke.model.settings import load_settings

EXAMPLE = Path(__file__).parents[2] / "examples/support"


def recording(name):
    return EXAMPLE / "recordings" / f"{name}.jsonl.gz"


def test_eight_agents_are_led_toward_two_and_two_are_left_alone(whobroke):
    (eight,) = whobroke("review", recording("eight"), "--json").json["workflows"]
    assert eight["verdict"] == "overbuilt"
    assert {role["agent"]: role["takes_in"] for role in eight["design"]["roles"]} == {
        "router": ["classifier", "retriever", "ranker", "tool_caller"],
        "generator": ["summariser"],
        "validator": [],
    }
    assert [each["failure"] for each in eight["handling"]] == ["empty result"] * 2

    (two,) = whobroke("review", recording("two"), "--json").json["workflows"]
    assert (two["verdict"], two["design"]["steps"]) == ("lean", [])
    # Cached answers count as runs without tokens, and do not make an unpriced model look free.
    assert (two["now"]["tokens"]["n"], two["now"]["cost_usd"]) == (56, None)


@pytest.mark.parametrize(
    ("batch", "culprit", "sign"),
    [
        ("dropped-field", "orchestrator", "agent:orchestrator/filled:passages"),
        ("half-index", "search", "tool:search@orchestrator/results"),
        ("slow-tool", "rerank", "tool:rerank@orchestrator/call_latency"),
    ],
)
def test_each_fault_is_named_with_its_sign(whobroke, batch, culprit, sign):
    (incident,) = whobroke("check", recording(batch), "--before", recording("two"), "--json").json["incidents"]
    assert incident["causes"][0]["component"] == culprit
    assert sign in [row["metric"] for row in incident["evidence"]]
    assert not [row for row in incident["other_differences"] if row["before"]["value"] == row["after"]["value"]]


def test_a_second_healthy_batch_is_quiet(whobroke):
    assert whobroke("check", recording("again"), "--before", recording("two")).returncode == 0


def test_the_examples_rules_load():
    assert list(load_settings(EXAMPLE / "whobroke.toml").rules) == ["slow", "invalid_schema", "no_documents"]
