"""Sudden faults, deploys, launches and renames, from runs to the report."""

import dataclasses

import pytest

from benchmarks.content import system_with
from benchmarks.simulation import events
from benchmarks.simulation.systems import Agent, Fault
from benchmarks.simulation.traffic import play
from tests.worlds import SETTINGS, at, check, culprits, day_of, system, unscored
from whobroke.batch.histories import gather
from whobroke.signals.content.exchanges import FAILED, UNAVAILABLE, dialogue_in
from whobroke.verdict.deploys import verdict_on_version

MINUTE = 1 / 1440


def test_an_outage_on_day_one_is_one_incident_with_its_cause_from_start_to_end():
    down = Fault("fails", "search", 0.5, 3.4, lasts_days=40 * MINUTE)
    runs = list(play(unscored(down, days=0.7, runs_per_day=1000)))
    (incident,) = check(runs, None).incidents
    assert (incident.summary, incident.state) == ("Outage: tool search is failing with timed out", "resolved")
    assert (incident.causes[0].confidence >= 0.7, incident.severity) == (True, "critical")
    assert [day_of(each) for each in (incident.onset, incident.detected_at, incident.closed_at)] == pytest.approx(
        [0.5, 0.5 + 6 * MINUTE, 0.5 + 40 * MINUTE], abs=4 * MINUTE
    )
    failed = sum(
        any(call.name == "search" for call in run.calls) and 0.5 <= events.day_of(run) < 0.5 + 40 * MINUTE
        for run in runs
    )
    assert (incident.impact.runs, incident.impact.exact) == (pytest.approx(failed, abs=3), True)
    (cut,) = check([run for run in runs if run.end <= at(day_of(incident.detected_at))], None).incidents
    assert (cut.causes[0].component, cut.is_open) == ("search", True)


def test_one_broken_customer_of_very_many_is_the_segment():
    down = Fault("fails", "search", 3.3, 3.4)
    runs = events.with_customers(unscored(days=3.6, runs_per_day=400), 100_000, 0.1, down)
    (incident,) = check(runs, 3).incidents
    assert (incident.causes[0].segment, incident.impact.customers) == ({"tenant_id": "big"}, 1)
    assert day_of(incident.detected_at) < 3.3 + 6 / 24


@pytest.mark.parametrize(
    ("faults", "days", "verdict", "causes"),
    [
        pytest.param([], 3.02, "waiting", [], id="too few runs"),
        pytest.param([], 4.5, "pass", [], id="harmless"),
        pytest.param([Fault("worse", "finder", 0, 1.5)], 3.6, "fail", ["finder"], id="often wrong"),
        pytest.param([Fault("verbose", "finder", 0, 0.25)], 4.5, "fail", ["finder"], id="somewhat costlier"),
    ],
)
def test_a_canary_is_compared_with_the_version_beside_it(faults, days, verdict, causes):
    report = check(events.with_canary(system(days=days, runs_per_day=400), 3, 0.2, *faults), 2.5)
    assert (verdict_on_version(report, "new").verdict, culprits(report)) == (verdict, causes)
    assert [each.causes[0].segment for each in report.incidents] == [{"version": "new"}] * len(causes)
    assert verdict_on_version(report, "unheard of").verdict == "waiting"


def test_a_renamed_agent_keeps_its_baseline():
    runs = events.renamed(play(system(Fault("verbose", "finder", 8.2, 0.5), days=10)), "finder", "seeker", 8.2)
    report = check(runs)
    assert culprits(report) == ["seeker"]
    assert [(each.component, each.summary) for each in report.workflows[0].changes] == [
        ("seeker", "renamed from finder")
    ]


def test_a_rename_is_seen_in_thin_traffic_too():
    report = check(events.renamed(play(unscored(days=14, runs_per_day=12)), "finder", "seeker", 8.2))
    assert [each.summary for each in report.workflows[0].changes] == ["renamed from finder"]


def test_a_bad_new_agent_is_held_to_its_siblings_and_the_router_is_not_blamed():
    world = unscored(Fault("cut off", "launched", 0, 1.5), days=8.8, runs_per_day=200, topology="router", labels={})
    (incident,) = check(
        events.with_launch(world, Agent("launched", "model-s", None, 900, 100, 0.01, False), 8)
    ).incidents
    assert incident.causes[0].component == "launched"


def test_the_score_of_whole_runs_names_the_specialist_whose_runs_get_it():
    agents = [Agent(name, "model-s", None, 900, 100, 0.02, False) for name in ("router", *"abcdef", "closer")]
    world = system(
        Fault("worse", "c", 7.5, 1), agents=agents, topology="router", labels={}, scores="run", payloads="none"
    )
    (incident,) = check(dataclasses.replace(world, runs_per_day=200)).incidents
    assert (incident.causes[0].component, incident.causes[0].confidence >= 0.7) == ("c", True)
    assert "runs with c" in [each.where for each in incident.evidence if each.breached]


@pytest.mark.parametrize("seed", [1, 2])
def test_an_agent_that_fails_by_itself_days_after_one_upstream_has_its_own_incident(seed):
    report = check(system(Fault("worse", "finder", 8, 0.6), Fault("worse", "writer", 11, 0.8), seed=seed, days=14))
    assert culprits(report) == ["finder", "writer"]


def test_cost_is_shown_as_an_arithmetic_mean():
    runs = list(play(unscored(days=9.6)))
    for run in (run for run in runs[::4] if run.start > at(8)):
        for call in (call for call in run.calls if call.usage and run.agent_of(call) == "finder"):
            call.usage = type(call.usage)(9 * call.usage.input, 9 * call.usage.output)
    incident = check(runs).incidents[0]
    cost = next(each for each in incident.evidence if each.metric == "agent:finder/cost")
    assert cost.after.value / cost.before.value == pytest.approx(3, rel=0.15)
    assert incident.impact.extra_usd_per_day.value == pytest.approx(2 * cost.before.value * 138, rel=0.3)


def test_what_was_too_rare_to_learn_is_not_held_to_a_better_level_than_it_had():
    """`auditor` takes part in few runs until day 8. It is cut off in most of its turns, before and after."""
    usual = unscored(days=9, runs_per_day=100, payloads="none")
    rare = dataclasses.replace(usual, faults=[Fault("cut off", "auditor", 0, 4)])
    rare.agents = [*usual.agents, Agent("auditor", "model-s", None, 900, 100, 0.0, False)]
    with_it = [run for number, run in enumerate(play(rare)) if number % 60 == 0 or run.start > at(8)]
    for run in with_it:
        run.id = run.id[::-1]
    report = check(sorted([*play(usual), *with_it], key=lambda run: run.start))
    assert [e.metric for each in report.incidents for e in each.evidence if e.breached and "auditor" in e.where] == []


def test_a_victim_may_be_renamed_while_its_incident_is_open():
    runs = play(system(Fault("drops", "finder", 7.2, 1), days=10))
    (incident, *_) = check(events.renamed(runs, "checker", "auditor", 8.2)).incidents
    assert (incident.causes[0].component, "auditor" in incident.victims) == ("finder", True)


def test_a_culprit_that_is_renamed_keeps_its_incident():
    runs = play(system(Fault("verbose", "finder", 7.2, 0.5), days=11))
    (incident,) = check(events.renamed(runs, "finder", "seeker", 8.6)).incidents
    assert (incident.causes[0].component, incident.is_open, day_of(incident.detected_at) < 8.6) == (
        "seeker",
        True,
        True,
    )


def test_longer_requests_are_not_charged_to_an_agent_that_is_renamed_after_they_came():
    runs = play(unscored(days=16, runs_per_day=80, shifts={"inputs": 8}))
    assert check(events.renamed(runs, "finder", "seeker", 11)).incidents == []


def test_a_slow_half_hour_is_a_blip_although_some_slow_runs_came_before_it():
    runs = list(play(unscored(days=3.6, runs_per_day=600, payloads="none", heavy_tail=0)))
    early = [run for run in runs if run.start > at(3.4)][:4]
    blip = [run for run in runs if at(3.4 + 30 * MINUTE) < run.start < at(3.4 + 68 * MINUTE)]
    between = [run for run in runs if early[-1].start < run.start < blip[0].start]
    for call in (call for run in (*early, *blip) for call in run.calls if call.name == "search"):
        call.start -= 9 * (call.end - call.start)
    assert check([run for run in runs if not any(run is each for each in between)], 3).incidents == []


def test_a_hiccup_of_a_tool_is_no_slip_of_the_agents_that_call_it():
    world = dataclasses.replace(
        system_with("synonyms", 1), runs_per_day=100, days=4, hiccups=[(3.5, 3.5 + 30 * MINUTE)]
    )
    table = gather(((run, False) for run in play(world)), SETTINGS).workflows[0].table
    turns = [each for note in table.notes["content"].values() for each in dialogue_in(note).exchanges]
    assert any(each.message == "timed out" for each in table.failures)
    assert {each.slip for each in turns} - {FAILED, UNAVAILABLE} == {""}
