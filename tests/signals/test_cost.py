import pytest

from whobroke.guard.usage import usage_of
from whobroke.model.clock import parse_time
from whobroke.model.run import Call, Usage
from whobroke.model.settings import Price
from whobroke.pricing import call_cost

NOW = parse_time("2026-01-01")


def cost(model, usage=None, prices=None, **more):
    return call_cost(Call("model", model, 0, NOW, NOW, usage=usage or Usage(100_000, 10_000), **more), prices or {})


@pytest.mark.parametrize("model", ["gpt-4o-mini", "GPT-4o-mini-2024-07-18", "openai/gpt-4o-mini", "Azure/gpt-4o-mini"])
def test_a_listed_model_in_each_spelling(model):
    assert cost(model) == pytest.approx(0.015 + 0.006)


@pytest.mark.parametrize(
    "model", ["claude-sonnet-4-5-mytune", "gemini-2.5-pro-acme", "ollama/gpt-4o-mini", "ft:gpt-4o-mini:x"]
)
def test_no_price_is_guessed_from_part_of_a_name(model):
    assert cost(model) is None


def test_a_dated_snapshot_and_the_tier_for_long_inputs():
    assert cost("claude-sonnet-4-5-20250929") == pytest.approx(0.3 + 0.15)
    assert cost("gemini-2.5-pro", Usage(300_000, 0)) == pytest.approx(0.75)


def test_the_users_price_wins_over_the_spans_and_that_over_the_list():
    assert cost("gpt-4o-mini", reported_cost=9.0) == 9.0
    price = {"gpt-4o-mini": Price(1, 10, cache_read=0.1)}
    assert cost("gpt-4o-mini", Usage(10**6, 10**5, 500_000), price, reported_cost=9.0) == pytest.approx(0.5 + 0.05 + 1)


@pytest.mark.parametrize(
    ("model", "provider", "dollars"),
    [
        ("us.anthropic.claude-opus-4-6-v1", "aws.bedrock", 0.0825),
        ("global.anthropic.claude-opus-4-6-v1", None, 0.075),
        ("bedrock/eu.anthropic.claude-opus-4-6-v1", "anthropic", 0.0825),
        ("arn:aws:bedrock:us-east-1:0:custom-model/anthropic.claude-opus-4-6-v1/mine", "aws.bedrock", None),
        ("us.anthropic.claude-opus-4-6-mine-v1", "aws.bedrock", None),
    ],
)
def test_a_model_on_bedrock(model, provider, dollars):
    assert cost(model, Usage(10_000, 1000), provider=provider) == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("model", "details", "dollars"),
    [
        ("gpt-5.5", {"cache_read": 8000}, 0.044),
        ("gpt-5.5", {"flex_cache_read": 8000, "flex": 2000}, 0.022),
        ("gpt-5.5", {"priority_cache_read": 8000, "priority": 2000}, 0.11),
        ("claude-sonnet-5-5", {"cache_read": 3000, "cache_creation": 0, "ephemeral_5m_input_tokens": 6000}, 0.0273),
        ("claude-sonnet-5-5", {"cache_read": 3000, "cache_creation": 0, "ephemeral_1h_input_tokens": 6000}, 0.0363),
    ],
)
def test_a_guard_charges_langchains_counts_at_their_tier_and_lifetime(model, details, dollars):
    usage = usage_of(
        {"usage_metadata": {"input_tokens": 10_000, "output_tokens": 1000, "input_token_details": details}}
    )
    assert cost(model, usage) == pytest.approx(dollars)
