import random

import pytest

from whobroke.measure.changes import ChangeWatch, observed
from whobroke.model.clock import HOUR
from whobroke.model.run import Call, Run, Setup, Turn
from whobroke.model.settings import ChangeSettings


def changes(setups, models=None, **settings):
    watch, settings = ChangeWatch(), ChangeSettings(**settings)
    for hour, setup in enumerate(setups):
        time, calls = hour * HOUR, [Call("model", models[hour], 0, 0, 0)] if models else []
        turns = [Turn("a", time, time, setup=setup)]
        run = Run(id="", workflow="", start=time, end=time, turns=turns, calls=calls, handoffs=[], agents=[])
        watch.see(observed(run), time, time, hour, settings)
    return [(change.time // HOUR, change.diff or change.summary) for change in watch.changes(settings)]


def prompts(rule, seed=0):
    rng = random.Random(seed)
    for hour in range(200):
        name = "".join(rng.choices("abcdefgh", k=6))
        text = f"You help {name} on the {rng.choice(['free', 'paid'])} plan. Today is 2030-01-{hour // 24 + 1:02}."
        yield Setup(prompt=f"{text}\n{rule(hour)}")


@pytest.mark.parametrize("seed", range(10))
def test_variable_parts_are_no_edit(seed):
    assert changes(prompts(lambda hour: "Use 3 sentences.", seed)) == []


def test_an_edit_is_dated_and_shown_among_variable_parts():
    ((hour, diff),) = changes(prompts(lambda hour: f"Use {3 if hour < 100 else 5} sentences."))
    assert hour == 100
    assert [line for line in diff if line[0] != " "] == ["-Use 3 sentences.", "+Use 5 sentences."]


def test_a_mask_hides_a_part_that_changes_slowly():
    def rule(hour):
        return f"Build b{hour // 70}."

    assert len(changes(prompts(rule))) == 2
    assert changes(prompts(rule), prompt_masks=[r"b\d+"]) == []


def test_a_canary_is_one_change_and_a_rollback_is_another():
    versions = ["1"] * 60 + ["2", "1"] * 10 + ["2"] * 60 + ["1"] * 20
    assert changes(map(Setup, versions)) == [(60, "version 1 → 2"), (140, "version 2 → 1")]


def test_model_parameters_and_tools():
    old, new = (
        Setup(None, None, {"temperature": 0}, {"a": "1", "b": "1"}),
        Setup(None, None, {"temperature": 1}, {"a": "2", "c": "1"}),
    )
    found = changes([old] * 30 + [new] * 30, ["small"] * 30 + ["large"] * 30)
    assert sorted(found) == [
        (30, "model small → large"),
        (30, "temperature 0 → 1"),
        (30, "tools: c added; b removed; a redefined"),
    ]


def test_what_alternates_or_is_computed_per_run_is_no_change():
    assert changes([Setup(parameters={"max_tokens": n}) for n in range(60)], ["small", "large"] * 30) == []
