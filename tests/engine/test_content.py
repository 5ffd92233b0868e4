"""Faults that show only in what is said, and harmless changes to it, from runs to the report. Nothing is scored."""

import dataclasses

from benchmarks.content import system_with
from benchmarks.simulation.systems import BASELINE_DAYS, Deploy, Fault
from tests.worlds import check, culprits, unscored


def judged(kind):
    world = dataclasses.replace(system_with(kind, 1), runs_per_day=45, days=BASELINE_DAYS + 5)
    return world, check(world, BASELINE_DAYS)


def test_the_first_step_that_no_longer_fits_is_named_with_real_examples():
    world, report = judged("invents")
    assert culprits(report) == [world.faults[0].component]
    assert world.faults[0].component in report.incidents[0].quotes.finding


def test_new_words_for_the_same_things_are_only_a_notice():
    _, report = judged("synonyms")
    assert (culprits(report), "new_wording" in {each.kind for each in report.notices}) == ([], True)


def test_what_an_outdated_model_flagged_does_not_count_once_the_new_wording_is_learnt():
    deploys = [Deploy(2, name, extra_field=True) for name in ("planner", "finder")] + [Deploy(6.5, "finder")]
    world = unscored(payloads="state", deploys=deploys, runs_per_day=60, days=11.5)
    assert check(dataclasses.replace(world, agents=world.agents[:2]), 6).incidents == []


def test_a_tool_that_finds_nothing_from_the_hour_in_which_its_caller_broke_is_no_second_cause():
    world = system_with("bad argument", 1)
    (fault,) = world.faults
    tool = next(each.tool for each in world.agents if each.name == fault.component)
    faults = [fault, Fault("nothing in words", tool, fault.onset, 0.35)]
    world = dataclasses.replace(world, runs_per_day=45, days=BASELINE_DAYS + 7, faults=faults)
    assert culprits(check(world, BASELINE_DAYS)) == [fault.component]
