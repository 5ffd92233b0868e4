"""Whose fault it is, and which fixes the gate lets through."""

import functools

import pytest

from benchmarks.simulation.systems import Deploy, Fault
from benchmarks.simulation.traffic import play
from tests.worlds import at, histories_of, judgement, system, unscored
from whobroke.engine.baselines import Plan
from whobroke.model.change import Decisions
from whobroke.model.errors import InputError
from whobroke.verdict.proposals import explain_agent, find_incident, propose

WORLDS = {
    "sender": system(Fault("drops", "planner", 8, 1), topology="fan-out"),
    "prose": system(Fault("drops", "planner", 8, 1), payloads="prose"),
    "state": system(Fault("drops", "planner", 8, 1), payloads="state"),
    "own": system(Fault("worse", "finder", 8, 1)),
    "deployed": system(Fault("worse", "finder", 8, 1), deploys=[Deploy(8, "finder")]),
    "tool": system(Fault("no result", "search", 8, 1)),
    "unsure": unscored(Fault("worse", "finder", 8, 1), scores="run"),
    "over": system(Fault("verbose", "finder", 8, 1, lasts_days=1), days=14),
    "busy": system(Fault("worse", "finder", 8, 1), runs_per_day=450, payloads="none"),
    "healthy": system(),
    "young": system(days=0.2),
    "siblings": system(
        Fault("verbose", "finder", 8, 0.5), Fault("cut off", "checker", 9, 1), days=12, topology="fan-out"
    ),
}


@functools.cache
def histories(world):
    return histories_of(WORLDS[world])


@functools.cache
def judged(world, *fixes):
    plan = Plan(None if world == "young" else at(7), decisions=Decisions.of(fixes))
    return judgement(histories(world), plan)


def ruling(world, component, kind, *fixes, day=11, culprit=None, model=None):
    found = judged(world, *fixes)
    incident = next(each for each in found.report.incidents if culprit in (None, each.causes[0].component))
    return propose(found, find_incident(found, incident.id), component, kind, at(day), model)


@pytest.mark.parametrize(
    ("world", "agent", "verdict", "sender"),
    [
        ("sender", "finder", "input", "planner"),
        ("sender", "planner", "own", None),
        ("prose", "finder", "input", "planner"),
        ("state", "checker", "input", "planner"),
        ("own", "finder", "own", None),
        ("own", "writer", "input", "finder"),
        ("own", "planner", "unknown", None),
        ("tool", "finder", "unknown", None),
        ("tool", "writer", "input", "finder"),
        ("unsure", "finder", "unknown", None),
        ("healthy", "finder", "unknown", None),
        ("young", "finder", "unknown", None),
    ],
)
def test_its_input_or_its_own_fault(world, agent, verdict, sender):
    found = explain_agent(judged(world), agent)
    assert (found.verdict, found.sender) == (verdict, sender)


def test_the_boundary_evidence():
    found = explain_agent(judged("sender"), "Finder")
    field = found.fields[0]
    assert field.path == "items"
    assert (field.before.value, field.since.value) == pytest.approx((1, 0.2), abs=0.06)
    assert field.failing.value < 0.1 < 0.2 < field.succeeding.value
    assert found.on_whole_input.since.value < 0.15 < 0.3 < found.failures.since.value
    assert [(each.name, each.rose > 4) for each in found.other_receivers] == [("checker", True)]
    with pytest.raises(InputError, match="Did you mean 'finder'"):
        explain_agent(judged("sender"), "findr")


@pytest.mark.parametrize(
    ("world", "component", "kind", "codes"),
    [
        ("sender", "planner", "prompt", []),
        ("sender", "finder", "prompt", ["not_diagnosed"]),
        ("sender", "finder", "model", ["not_diagnosed", "not_own_fault"]),
        ("own", "finder", "model", []),
        ("deployed", "finder", "model", ["own_change"]),
        ("deployed", "finder", "prompt", []),
        ("tool", "search", "data", []),
    ],
)
def test_the_gate(world, component, kind, codes):
    found = ruling(world, component, kind)
    assert ([each.code for each in found.refusals], found.started) == (codes, not codes)


def test_an_unsure_diagnosis_is_refused_even_for_its_first_suspect():
    top = judged("unsure").report.incidents[0].causes[0]
    assert [each.code for each in ruling("unsure", top.component, "code").refusals] == ["low_confidence"]


def test_one_fix_at_a_time_on_a_path_and_side_by_side_off_it():
    first = ruling("own", "finder", "code").fix
    assert [each.code for each in ruling("own", "finder", "prompt", first).refusals] == ["path_busy"]
    failed = ruling("own", "finder", "code", day=9).fix
    assert ruling("own", "finder", "prompt", failed).started
    assert not ruling("own", "finder", "prompt", failed, day=9.1).started
    beside = ruling("siblings", "finder", "code", day=12, culprit="finder").fix
    assert ruling("siblings", "checker", "code", beside, day=12, culprit="checker").started


def test_a_month_on_another_model_is_priced_from_the_agents_tokens():
    runs = list(play(WORLDS["busy"]))
    usage = [c.usage for run in runs for c in run.calls if c.usage and run.agent_of(c) == "finder"]
    spent = sum(each.input * 0.25 + each.output for each in usage) / 1e6 * 30 / 11
    now, stronger = ruling("busy", "finder", "model", model="model-l").monthly_cost
    assert (now.usd_per_month, stronger.usd_per_month) == pytest.approx((spent, 16 * spent), rel=0.06)
    assert ruling("own", "finder", "model", model="home-made").monthly_cost[1].usd_per_month is None


def test_a_fix_cannot_come_before_its_fault():
    with pytest.raises(InputError, match="before the fault began"):
        ruling("own", "finder", "code", day=5)


def test_an_incident_that_is_over_takes_only_the_fix_that_ended_it():
    assert ruling("over", "finder", "code", day=9).started
    with pytest.raises(InputError, match="give the time at which that took effect"):
        ruling("over", "finder", "code", day=14)
