"""What the content signals make of one run, once they have learnt from 200 sound ones."""

import functools
import random

import pytest

from whobroke.model.live_settings import PrivacySettings
from whobroke.model.run import Call, Handoff, Run, Turn
from whobroke.model.settings import Settings
from whobroke.signals.content.exchanges import sites_in
from whobroke.signals.content.learner import Content
from whobroke.signals.views import view_of

CITIES = {"spaced": ["Lisbon", "Osaka", "Nairobi", "Tallinn"], "unspaced": ["北京", "广州", "成都", "西安"]}
PHRASES = {
    "spaced": ("Where is parcel {id} for {city}?", "Please refund parcel {id} for {city}."),
    "unspaced": ("寄往{city}的包裹{id}在哪里", "请为寄往{city}的包裹{id}退款"),
}
ANSWERS = {
    "spaced": ("Parcel {id} reaches {city} and weighs {grams} g.", " It has been reimbursed."),
    "unspaced": ("包裹{id}将到达{city}\u3002重量{grams}克", "\u3002款项已经返还"),
}


def run_of(script, city, parcel, grams, refund, *, looked_up=None, said=None, answer=None, acts=True):
    facts = {"city": CITIES[script][city], "id": parcel, "grams": grams}
    record = {"parcel": looked_up or parcel, "grams": grams}
    calls = [Call("tool", "track", 0, 1, 2, arguments={"parcel": parcel}, result=record)]
    calls += [Call("tool", "pay_back", 0, 3, 4, arguments={"parcel": parcel}, result={"ok": parcel})] * (
        refund and acts
    )
    text, done = ANSWERS[script]
    asked, answer = (
        PHRASES[script][refund].format(**facts),
        answer or text.format(**facts | (said or {})) + done * refund,
    )
    turn = Turn("clerk", 0, 5, input=asked, output=answer)
    return Run(
        id=parcel,
        workflow="desk",
        start=0,
        end=5,
        turns=[turn],
        calls=calls,
        handoffs=[],
        agents=["clerk"],
        input=asked,
    )


def note_of(run):
    return Content.note(view_of(run, Settings()))


@functools.cache
def learner(script, runs=200):
    rng = random.Random(1)
    facts = [
        (rng.randrange(4), f"P-{rng.randrange(10**5, 10**6)}", rng.randrange(200, 9000), n % 3 == 0)
        for n in range(runs)
    ]
    return Content(Content.learn([note_of(run_of(script, *each)) for each in facts]))


def flagged(script, runs=200, **fault):
    (values,) = learner(script, runs).observe([note_of(run_of(script, 0, "P-777123", 4812, True, **fault))], [5])
    return {(key[0], key[2]) for key, value in values.items() if value and key[0] != "wording"}


@pytest.mark.parametrize("script", CITIES)
def test_a_sound_run_is_not_flagged(script):
    assert flagged(script) == set()


@pytest.mark.parametrize("script", CITIES)
@pytest.mark.parametrize(
    ("fault", "signal", "owner"),
    [
        pytest.param({"looked_up": "P-314159"}, "generic", "track", id="another record"),
        pytest.param({"said": {"grams": 6057}}, "unsupported", "clerk", id="an invented figure"),
        pytest.param({"said": {"city": "{{city}}"}}, "debris", "clerk", id="a placeholder"),
        pytest.param({"said": {"city": ""}}, "omission", "clerk", id="a fact is left out"),
        pytest.param({"answer": "Désolé, réessayez demain."}, "generic", "clerk", id="a soft refusal"),
        pytest.param({"acts": False}, "missing_action", "clerk", id="said and not done"),
    ],
)
def test_a_fault_is_charged_to_the_step_that_made_it_and_to_no_other(script, fault, signal, owner):
    found = flagged(script, **fault)
    assert (signal, owner) in found
    assert {who for _, who in found} == {owner}


@pytest.mark.parametrize("script", CITIES)
def test_an_answer_about_another_city_fits_another_input(script):
    assert ("mismatch", "clerk") in flagged(script, said={"city": CITIES[script][1]})


def test_nothing_is_noted_when_no_content_may_be_kept():
    settings = Settings(privacy=PrivacySettings(content=False))
    assert Content.note(view_of(run_of("spaced", 0, "P-777123", 4812, False), settings)) is None


def test_a_busy_system_is_learnt_as_well_as_a_quiet_one():
    assert ("unsupported", "clerk") in flagged("spaced", 1600, said={"grams": 6057})


@pytest.mark.parametrize(("handoffs", "voters"), [([], 2), ([Handoff(0, 1, "pass")], 0)])
def test_a_router_and_its_specialist_are_no_panel(handoffs, voters):
    turns = [Turn(name, at, at + 1, input="Is it covered?", output="yes") for at, name in enumerate("ab")]
    run = Run(id="r", workflow="desk", start=0, end=2, turns=turns, calls=[], handoffs=handoffs, agents=["a", "b"])
    assert sum(site.kind == "vote" for site in sites_in(note_of(run))) == voters


def test_a_field_whose_words_an_agent_says_anyway_is_not_expected_of_it():
    rng, words = random.Random(1), [first + second for first in "bcdfg" for second in ("ala", "ino", "umo", "ero")]

    def note(length):
        asked = {"request": " ".join(rng.sample(words, 6))}
        turn = Turn("clerk", 0, 5, input=asked, output=" ".join(words[:length]))
        return note_of(
            Run(
                id="a",
                workflow="desk",
                start=0,
                end=5,
                turns=[turn],
                calls=[],
                handoffs=[],
                agents=["clerk"],
                input=asked,
            )
        )

    learnt = Content(Content.learn([note(rng.randint(16, 20)) for _ in range(200)]))
    assert not any(each.flags.get("omission") for _ in range(20) for each in learnt.readings(note(4)))
