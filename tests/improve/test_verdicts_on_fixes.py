"""Simulated histories in which a fault begins on day 8, and something is done about it on day 10."""

import functools

import pytest

from benchmarks.simulation.systems import Deploy, Fault
from benchmarks.simulation.traffic import play
from tests.worlds import at, check, day_of, system
from whobroke.model.change import Decisions, FixRecord, Rollback
from whobroke.model.clock import to_datetime


def fix(day=10, component="finder", culprit="finder", onset=8, name="one", **more):
    kind = more.pop("kind", "code")
    return FixRecord(
        name, "", "simulated", culprit, to_datetime(at(onset)), component, kind, to_datetime(at(day)), **more
    )


def drops(days=2.0, strength=1.0, onset=8):
    return Fault("drops", "finder", onset, strength, lasts_days=days)


def judged(*faults, decisions=None, days=13, **traits):
    return check(
        system(*faults, days=days, **traits), decisions=Decisions.of([fix()] if decisions is None else decisions)
    )


@functools.cache
def mended():
    return list(play(system(drops(), days=13)))


def test_a_real_fix_is_validated_and_the_history_has_its_times():
    report = check(mended(), decisions=Decisions(fix=[fix()]))
    (incident,), (found,) = report.incidents, report.fixes
    assert (found.state, incident.state, incident.fixes, report.status) == ("validated", "resolved", [found], "nominal")
    assert {row.state for row in found.evidence} == {"back"}
    assert 0 < incident.hours_to["detect"] <= incident.hours_to["diagnose"] < 24
    assert incident.hours_to["fix"] == pytest.approx(48, abs=3)


def test_no_breach_is_not_enough_and_the_runs_that_are_asked_for_do():
    def until(day):
        return check([run for run in mended() if run.end <= at(day)], decisions=Decisions(fix=[fix()]))

    for day in (10, 10.3):
        (incident,) = until(day).incidents
        assert (incident.state, incident.fixes[0].state) == ("fixing", "watching")
        assert f"{incident.fixes[0].runs_needed} more runs" in incident.fixes[0].reason
    (validated,) = until(13).fixes
    assert 100 <= validated.runs <= 2 * (incident.fixes[0].runs + incident.fixes[0].runs_needed)
    assert until(day_of(validated.decided_at)).fixes[0].decided_at == validated.decided_at


def test_a_fix_is_not_validated_while_the_scores_that_breached_have_stopped():
    runs = list(play(system(Fault("worse", "finder", 8, 1, lasts_days=2), days=16)))
    for run in runs:
        run.scores = run.scores if run.start < at(10) else []
    assert check(runs, decisions=Decisions(fix=[fix()])).fixes[0].state == "watching"


@pytest.mark.parametrize(
    ("then", "said"),
    [
        pytest.param(drops(99), "runs, this has not recovered", id="useless"),
        pytest.param(drops(99, 0.4), "better, but has not recovered", id="half"),
        pytest.param(Fault("verbose", "finder", 10, 1), "regression", id="costly"),
        pytest.param(Fault("crashes", "finder", 10, 3), "regression", id="crashing"),
        pytest.param(Fault("worse", "checker", 10, 1), "", id="cosmetic"),
    ],
)
def test_a_bad_fix_fails_and_its_incident_goes_back_to_debug(then, said):
    runs = [*play(system(drops(), days=10)), *play(system(then, days=13), 10.0)]
    report = check(runs, decisions=Decisions(fix=[fix()]))
    assert (report.fixes[0].state, report.incidents[0].state) == ("failed", "diagnosed")
    assert said in report.fixes[0].reason
    assert any("fix rollback one" in each.next_step for each in report.incidents)


def test_a_fix_that_changes_nothing_counts_against_an_unsure_diagnosis():
    traits = {"agents": [a if a.name == "writer" else type(a)(**vars(a) | {"scored": False}) for a in system().agents]}
    fault = Fault("worse", "finder", 8, 1)
    (before,) = judged(fault, decisions=[], **traits).incidents
    top = before.causes[0]
    (after,) = judged(fault, decisions=[fix(component=top.component, culprit=top.component)], **traits).incidents
    assert after.fixes[0].state == "failed"
    assert next(each.confidence for each in after.causes if each.component == top.component) < top.confidence - 0.05


def test_an_expected_cost_does_not_fail_a_fix_and_is_shown():
    report = judged(drops(), Fault("verbose", "finder", 10, 1), decisions=[fix(expect=("cost", "latency"))], days=15)
    assert (report.fixes[0].state, report.status) == ("validated", "nominal")
    assert "expected" in {row.state for row in report.fixes[0].evidence}


def test_a_fix_that_goes_out_hours_after_it_is_recorded_is_still_validated():
    assert judged(drops(2.25)).fixes[0].state == "validated"


def test_a_second_fault_that_was_there_all_along_is_no_failure_of_the_fix():
    report = judged(drops(), Fault("worse", "writer", 8, 1), days=15)
    assert report.fixes[0].state == "validated"
    assert [(i.causes[0].component, i.is_open) for i in report.incidents] == [("writer", True), ("finder", False)]
    assert "writer" in report.fixes[0].rechecked[0]


def test_another_open_incident_is_checked_again_and_stays_open():
    report = judged(drops(), Fault("slow", "search", 8.5, 1))
    assert report.fixes[0].state == "validated"
    assert "separate fault and still open, in search" in report.fixes[0].rechecked[0]


def test_fixes_that_undo_each_other_are_flagged():
    parts = [(drops(), 0, 10), (Fault("verbose", "finder", 0, 1), 10, 13), (drops(99), 13, 16)]
    runs = [run for fault, start, end in parts for run in play(system(fault, days=end), float(start))]
    report = check(runs, decisions=Decisions(fix=[fix(), fix(13, name="two")]))
    assert [(each.state, each.undoes) for each in report.fixes] == [("failed", []), ("failed", ["one"])]
    assert "keep undoing each other" in next(n.text for n in report.notices if n.kind == "fixes_undone")


def test_a_change_in_the_culprit_is_judged_unasked_and_one_elsewhere_is_a_confounder():
    deploys = [Deploy(9, "finder"), Deploy(11, "finder"), Deploy(11.2, "writer")]
    useless, real = judged(drops(3), decisions=[], deploys=deploys, days=16).fixes
    assert [(each.state, each.recorded) for each in (useless, real)] == [("failed", False), ("validated", False)]
    assert [each.component for each in real.confounders] == ["writer"]


def test_the_deploys_of_a_fix_and_of_its_rollback_are_no_fixes_of_their_own():
    undone = Rollback("one", to_datetime(at(11)), "no use")
    report = judged(drops(99), decisions=[fix(), undone], deploys=[Deploy(10.1, "finder"), Deploy(11.1, "finder")])
    assert ([each.state for each in report.fixes], report.incidents[0].state) == (["rolled_back"], "diagnosed")


def test_a_fix_whose_incident_does_not_show_is_still_listed():
    (found,) = judged().fixes
    assert (found.state, "cannot be judged" in found.reason) == ("watching", True)
