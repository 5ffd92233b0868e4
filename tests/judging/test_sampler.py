"""Where the judge's calls go, on runs in memory and with a simulated judge."""

import random
from types import SimpleNamespace

import pytest

from benchmarks.judging import RunsInMemory, SimulatedQuestion
from whobroke.evals.judge import Choice
from whobroke.judging.budget import Budget
from whobroke.judging.sampler import Sampler
from whobroke.judging.state import JudgeState
from whobroke.judging.statistics import Verdict, weighted_mean
from whobroke.model.clock import DAY, HOUR, MINUTE, iso
from whobroke.model.run import Run, Score
from whobroke.model.text import share_of_name
from whobroke.model.verdict import Cause, ChangeSeen, Edge

START = 22_000 * DAY
ONSET = START + 15 * DAY


class World:
    """`writer` works on what `reader` gives it, 300 times a day. Each is wrong in a tenth of the runs."""

    def __init__(self, broken=None, error=0.1, max_calls=10**6):
        def is_bad(run, agent):
            harmed = run.end > ONSET and broken in (agent, "reader")
            return share_of_name(run.id + agent) < (0.45 if harmed else 0.1)

        times = range(START, START + 22 * DAY, DAY // 300)
        parts = {"workflow": "w", "turns": [], "calls": [], "handoffs": [], "agents": ["reader", "writer"]}
        self.runs = RunsInMemory([Run(id=f"run {at}", start=at, end=at, **parts) for at in times])
        self.question, self.state = SimulatedQuestion(is_bad, error), JudgeState(Budget(max_calls))
        self.sampler = Sampler([self.question], self.runs, self.state, lambda: self.now)

    def round(self, day, changed=(), incidents=()):
        self.now, agents = START + int(day * DAY), [SimpleNamespace(agent=name) for name in ("reader", "writer")]
        changes = [ChangeSeen(iso(ONSET), name, "prompt", "edited", []) for name in changed]
        workflow = SimpleNamespace(name="w", end=iso(self.now), agents=agents, changes=changes)
        workflow.edges, before = [Edge("reader", "writer", 1)], self.question.calls
        self.sampler.round(SimpleNamespace(workflows=[workflow], incidents=incidents))
        return self.question.calls - before

    @property
    def outcomes(self):
        return [(each.agent, each.cause, each.state) for each in self.state.comparisons]


def incident(confidence, **more):
    evidence = [SimpleNamespace(metric="agent:writer/wrong", breached=True, unit="share")]
    usual = {"id": "i", "workflow": "w", "is_open": True, "onset": iso(ONSET), "victims": [], "fixes": []}
    return SimpleNamespace(causes=[Cause("writer", "agent", confidence, None)], evidence=evidence, **usual | more)


@pytest.mark.parametrize(
    ("broken", "doubts", "outcomes"),
    [
        pytest.param(None, {"changed": ["writer"]}, [("writer", "change", "no harm")], id="a harmless change"),
        pytest.param(
            "writer",
            {"changed": ["writer"]},
            [("writer", "change", "worse"), ("reader", "upstream", "no harm")],
            id="a bad one",
        ),
        pytest.param(
            "reader",
            {"changed": ["writer"]},
            [("writer", "change", "worse"), ("reader", "upstream", "worse")],
            id="a victim",
        ),
        pytest.param(None, {"incidents": [incident(0.6)]}, [("writer", "incident", "no harm")], id="a suspect"),
        pytest.param(None, {"incidents": [incident(0.95)]}, [], id="nothing left to decide"),
    ],
)
def test_a_doubt_is_settled_by_judging_both_sides(broken, doubts, outcomes):
    world = World(broken)
    assert 480 < world.round(15) < 640  # About 20 a day for each agent, over 14 days.
    world.round(16.5, **doubts)
    assert {(agent, state) for agent, _, state in world.outcomes} == {(agent, state) for agent, _, state in outcomes}
    assert {shift.metric[2] for shift in world.runs.shifts} == {a for a, _, state in outcomes if state == "worse"}
    assert all(0.5 < each.before.n / each.after.n < 5 for each in world.state.comparisons)
    assert world.round(16.5, **doubts) == 0


def test_a_rise_in_the_sample_is_confirmed_on_other_runs():
    world = World("writer")
    for day in range(14, 21):
        world.round(day)
    assert ("writer", "sample", "worse") in world.outcomes
    assert [shift.metric[2] for shift in world.runs.shifts] == ["writer"]


def test_a_fix_under_watch_gets_more_verdicts():
    (world := World()).round(17)
    fixing = incident(0.95, fixes=[SimpleNamespace(state="watching", at=iso(START + 16 * DAY))])
    assert world.round(17, incidents=[fixing]) > 200


def test_the_cap_holds_and_the_work_goes_on_the_next_day():
    world = World(max_calls=100)
    assert [world.round(day) for day in (14.1, 14.5, 15.1)] == [100, 0, 100]
    assert "all 100 of today's calls" in world.state.budget.trouble(world.now)


def test_a_judge_that_gets_stricter_is_no_incident_and_its_old_verdicts_are_withdrawn():
    (world := World()).round(15)
    fair, world.question.seed = world.question.is_bad, 1
    world.question.is_bad = lambda run, agent: fair(run, agent) or share_of_name(f"strict {run.id}") < 0.4
    for day in range(16, 20):
        world.round(day)
    assert ([each.question for each in world.state.changes], world.runs.shifts) == (["wrong"], [])
    assert all(each.judged.value > 0.35 for each in world.state.rates)


def test_peoples_labels_correct_the_rate_even_if_they_chose_what_the_judge_marked():
    (world := World(error=0.2)).round(15)
    for run, score in list(world.runs.scores):
        if score.value or share_of_name(f"label {run.id}") < 0.5:
            run.scores.append(Score("wrong", float(world.question.is_bad(run, score.agent)), 0, score.agent, by="ann"))
    world.round(15)
    for rate in world.state.rates:
        assert rate.corrected.interval[0] <= 0.1 <= rate.corrected.interval[1]
        assert rate.corrected.value < rate.judged.value - 0.08


def test_a_rate_is_not_tilted_by_the_hours_that_were_sampled_most():
    rng, times = random.Random(0), range(0, 100 * HOUR, MINUTE)
    judged = [at for at in times if rng.random() < (0.9 if at > 90 * HOUR else 0.05)]
    rate = weighted_mean([Verdict(at, float(at > 90 * HOUR)) for at in judged], times)
    assert rate.value == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    ("max_usd", "answers", "said"),
    [
        (None, [Choice("yes", "", None)] * 5, None),
        (3, [Choice("yes", "", None)], "The price of m is unknown"),
        (None, [Choice("yes", "", 2)] * 2, "spent $4.00 of today's $5"),
        (None, [Choice(None, "no answer within 60 s")] * 3, "all failed: no answer within 60 s"),
        (None, [Choice(None, "the judge gave no readable verdict: 'private'")] * 3, "no readable verdict. It is"),
    ],
)
def test_a_judge_that_stops_says_why(max_usd, answers, said):
    budget = Budget(100, max_usd)
    for each in answers:
        assert budget.room(START)
        budget.settle(each, "m", START)
    assert (bool(budget.room(START)), said is None or said in budget.trouble(START)) == (said is None, True)
    assert budget.room(START + DAY) == 1
