"""Simulated histories with known causes, through the whole loop."""

import dataclasses

import pytest

from benchmarks.simulation.systems import Agent, Deploy, Fault
from benchmarks.simulation.traffic import play
from tests.worlds import SETTINGS, at, check, culprits, day_of, histories_of, system, unscored
from whobroke.engine.baselines import Plan
from whobroke.model.run import Score
from whobroke.verdict.check import judge


def two_models():
    return [
        dataclasses.replace(each, model="model-l" if n % 2 else "model-s") for n, each in enumerate(system().agents)
    ]


@pytest.mark.parametrize(
    ("world", "fault"),
    [
        pytest.param(system(Fault("fails", "search", 9, 1)), "failures", id="flaky tool"),
        pytest.param(system(Fault("second mode", "search", 9, 1)), "slowdown", id="second mode"),
        pytest.param(system(Fault("no result", "search", 9, 1)), "empty results", id="empty results"),
        pytest.param(system(Fault("slow", "model-s", 9, 1)), "slowdown", id="slow model"),
        pytest.param(system(Fault("drops", "planner", 9, 1)), "broken hand-off", id="dropped field"),
        pytest.param(
            system(Fault("worse", "finder", 9, 1), score_delay_hours=24, days=12), "lower quality", id="worse agent"
        ),
        pytest.param(system(Fault("verbose", "finder", 9, 1)), "cost growth", id="verbose agent"),
        pytest.param(
            unscored(Fault("drops", "finder", 9, 1), payloads="prose"), "broken hand-off", id="prose loses a fact"
        ),
        pytest.param(unscored(Fault("drops", "finder", 9, 1), payloads="state"), "broken hand-off", id="shared state"),
        pytest.param(unscored(Fault("cut off", "writer", 9, 1), payloads="none"), "cut-off answers", id="token limit"),
        pytest.param(
            system(Fault("worse", "model-l", 9, 2), agents=two_models(), topology="fan-out"),
            "lower quality",
            id="shared model",
        ),
        pytest.param(system(Fault("drops", "finder", 9, 1), topology="supervisor"), "broken hand-off", id="delegate"),
    ],
)
def test_one_fault_gives_one_incident_that_names_it(world, fault):
    world.deploys = [Deploy(8.3, "writer", tokens=1.05, wording=1.2, extra_field=True)]
    (incident,) = check(world).incidents
    cause = incident.causes[0]
    assert (cause.component, cause.segment, incident.fault) == (world.faults[0].component, None, fault)
    assert 9 < day_of(incident.detected_at) < 11
    assert day_of(incident.onset) == pytest.approx(9, abs=0.5)


@pytest.mark.parametrize(("kind", "component"), [("drops", "finder"), ("fails", "search")])
def test_a_fault_that_keeps_growing_began_before_it_was_detected(kind, component):
    (incident,) = check(system(Fault(kind, component, 9, 1, ramp_days=14), days=28, runs_per_day=120)).incidents
    assert incident.causes[0].component == component
    assert day_of(incident.onset) == pytest.approx(9, abs=1)
    assert day_of(incident.onset) < day_of(incident.onset_interval[1]) <= day_of(incident.detected_at)


@pytest.mark.parametrize(
    "traits",
    [
        pytest.param({"shifts": {"volume": 9, "mix": 9}}, id="volume and mix"),
        pytest.param({"shifts": {"conversations": 9}, "turns": 2.5}, id="longer conversations"),
        pytest.param({"shifts": {"inputs": 9}}, id="longer inputs"),
        pytest.param({"shifts": {"inputs": 9}, "payloads": "none"}, id="longer inputs that are not recorded"),
        pytest.param(
            {"hiccups": [(day, day + 0.02) for day in (9.45, 9.6, 10.5)], "runs_per_day": 600, "days": 11}, id="hiccups"
        ),
        pytest.param(
            {"deploys": [Deploy(day, "finder", 1.05, 1.25, True) for day in (8, 10, 12)]},
            id="deploys",
        ),
    ],
)
def test_what_is_harmless_opens_no_incident(traits):
    report = check(system(**{"days": 13} | traits))
    assert (report.status, report.incidents, report.breaches) == ("nominal", [], [])
    assert ("traffic_mix" in {notice.kind for notice in report.notices}) == ("shifts" in traits)


def test_a_segment_is_named_and_victims_are_cleared():
    (incident,) = check(system(Fault("drops", "planner", 9, 1, ("tier", "paid")))).incidents
    assert (incident.causes[0].segment, incident.state) == ({"tier": "paid"}, "diagnosed")
    assert "finder" in incident.victims
    assert "finder" in [each.component for each in incident.cleared]
    first = incident.evidence[0]
    assert (first.metric, round(first.before.value, 1), round(first.after.value, 1)) == (
        "agent:planner/filled:items",
        1,
        0.2,
    )
    assert first.after.interval[0] < first.after.value < first.after.interval[1] < first.threshold


def test_a_second_fault_downstream_in_the_same_metric_gets_its_own_incident():
    report = check(
        system(Fault("worse", "planner", 8, 0.5), Fault("worse", "writer", 12, 1.8), days=14, runs_per_day=200)
    )
    assert culprits(report) == ["planner", "writer"]


def test_an_incident_recovers_and_recurs():
    runs = list(play(system(Fault("fails", "search", 8, 1, lasts_days=2), days=16)))
    runs += play(system(Fault("fails", "search", 17, 1), days=19), 16.0)
    again, first = check(runs).incidents
    assert (first.state, again.state, first.id != again.id) == ("resolved", "diagnosed", True)
    assert day_of(first.closed_at) == pytest.approx(10, abs=0.5)


def test_suspects_that_the_traces_cannot_tell_apart_share_the_confidence():
    agents = [Agent(name, "model-s", None, 900, 100, 0.02, False) for name in ("scout", "writer", "reviewer")]
    (incident,) = check(unscored(Fault("picky", "reviewer", 9, 1), topology="loop", agents=agents)).incidents
    assert (incident.state, incident.fault) == ("investigating", "loop")
    assert {"writer", "reviewer"} <= {cause.component for cause in incident.causes if 0.1 < cause.confidence < 0.7}
    assert "A score on the output of" in incident.would_settle[0]


def test_a_deploy_at_the_onset_adds_confidence_but_is_no_proof():
    def confidence(*deploys):
        world = unscored(Fault("worse", "finder", 9, 1), scores="run", deploys=list(deploys))
        return next((each.confidence for each in check(world).incidents[0].causes if each.component == "finder"), 0)

    assert confidence() < 0.5 < confidence(Deploy(9, "finder")) < 0.9


def test_a_specialist_that_does_worse_as_it_is_sent_more_work_points_to_the_router():
    agents = [dataclasses.replace(each, tool=None) for each in unscored().agents]
    traits = {"topology": "router", "labels": {}, "scores": "run", "payloads": "none", "runs_per_day": 150}
    (incident,) = check(
        system(Fault("misroutes", "planner", 8, 0.5), agents=agents, days=13, seed=2, **traits)
    ).incidents
    assert (incident.causes[0].component, incident.causes[0].confidence > 0.5) == ("planner", True)


def test_a_labelled_true_route_gives_accuracy_and_a_confusion_matrix():
    runs = list(play(unscored(Fault("misroutes", "planner", 9, 1), topology="router", labels={}, days=12)))
    for number, run in enumerate(run for run in runs if len(run.turns) > 1):
        fell_short = run.start > at(9) and run.turns[1].agent == "finder" and number % 3 == 0
        run.attributes = {"expected_route": "checker" if fell_short else run.turns[1].agent}
    (incident,) = check(runs).incidents
    assert (incident.causes[0].component, incident.fault) == ("planner", "misrouting")
    assert "finder" not in incident.routing.before["checker"]
    assert incident.routing.after["checker"]["finder"] > 60


def test_a_score_that_is_better_low_breaches_when_it_rises():
    def report(name):
        runs = list(play(unscored()))
        for number, run in enumerate(runs):
            run.scores = [Score(name, number % 7 / 50 + 0.3 * (run.start > at(9)), run.end, "writer")]
        return check(runs)

    assert (report("toxicity").status, report("helpfulness").status) == ("critical", "nominal")


def test_a_lasting_improvement_raises_the_baseline():
    runs = list(play(system(Fault("slow", "search", 0, 1, lasts_days=8), days=18)))
    runs += play(system(Fault("slow", "search", 19, 1), days=21), 18.0)  # Back to where the baseline was.
    report = check(runs)
    assert "improved" in {notice.kind for notice in report.notices}
    assert culprits(report) == ["search"]


def test_a_new_tool_is_watched_while_it_is_learnt():
    runs = list(play(system(Fault("fails", "search", 11, 1), days=12)))
    for call in (call for run in runs if run.start > at(9) for call in run.calls if call.name == "search"):
        call.name = "search_v2"
    report = check(runs)
    assert culprits(report) == ["search_v2"]


def test_a_new_agent_that_only_adds_a_step_is_a_notice():
    grown = system(days=13, agents=[*system().agents, Agent("auditor", "model-s", None, 1000, 150, 0.0, False)])
    report = check([*play(system(days=9)), *play(grown, 9.0)])
    assert (report.status, report.incidents) == ("nominal", [])
    assert any("a new agent takes part, which raises" in notice.text for notice in report.notices)


def test_workflows_are_judged_apart_and_silence_is_not_health():
    runs = list(play(system(Fault("fails", "search", 9, 1), days=12)))
    for run in play(system(days=9)):
        run.workflow = "other"
        runs.append(run)
    report = check(sorted(runs, key=lambda run: run.start))
    assert {workflow.name: workflow.status for workflow in report.workflows} == {
        "simulated": "critical",
        "other": "unknown",
    }
    assert [notice.workflow for notice in report.notices if notice.kind == "traffic_stopped"] == ["other"]


@pytest.mark.parametrize("onset", [3, 6, 16])
def test_the_default_baseline_never_learns_an_open_fault(onset):
    report = check(system(Fault("fails", "search", onset, 1), days=max(15, onset + 2), runs_per_day=100), until=None)
    assert [(incident.causes[0].component, incident.is_open) for incident in report.incidents] == [("search", True)]
    assert day_of(report.workflows[0].baseline.end) <= min(onset, 14.1)
    assert report.workflows[0].baseline.provisional == (onset < 14)


def test_a_baseline_with_a_fault_inside_is_called_unsteady():
    report = check(system(Fault("fails", "search", 5, 1), runs_per_day=200, days=10.2), until=10)
    assert any("not steady" in notice.text and "2030-01-12" in notice.text for notice in report.notices)


def test_too_few_runs_give_no_verdict_but_an_overview():
    (workflow,) = check(system(Fault("fails", "search", 0, 0.2), days=0.4), until=None).workflows
    assert workflow.status == "unknown"
    assert "needs 50 runs over 2 days" in workflow.lacking
    assert (workflow.errors[0].component, len(workflow.agents)) == ("search", 4)
    assert [score.mean.n for score in workflow.scores if score.agent is None] == [workflow.runs]


def test_a_field_that_was_added_later_may_be_taken_out_again():
    deploys = [Deploy(4.5, "finder", extra_field=True), Deploy(21, "finder")]
    report = check(unscored(days=22, runs_per_day=40, deploys=deploys), 4)
    assert (report.incidents, "new_format" in {notice.kind for notice in report.notices}) == ([], True)


def test_a_routes_score_is_watched_as_a_whole_and_not_within_each_label():
    histories = histories_of(unscored(topology="router", scores="run", payloads="none", days=8), SETTINGS)
    lines = judge(histories, SETTINGS, Plan(at(7))).engines[0].data.detector.rollup.lines
    assert {(bool(m.agent), bool(segment)) for m, segment in lines if m.is_score} == {
        (False, False),
        (False, True),
        (True, False),
    }
