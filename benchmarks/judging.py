"""Directed against uniform sampling, with a simulated judge that is wrong 15% of the time.

python -m benchmarks.judging [--systems 60] [--first-seed 0]

Each simulated system has no scores and no text. In two of three, one agent starts to give wrong answers. The real
sampler and the real engine take turns, twice a day. Uniform sampling then gets three times as many calls as that took.
"""

import argparse
import dataclasses
import os
import random
from bisect import bisect_right
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from benchmarks.simulation.systems import BASELINE_DAYS, Deploy, Fault, draw_system
from benchmarks.simulation.traffic import PRICES, START, play
from whobroke.batch.histories import gather
from whobroke.engine.baselines import Plan
from whobroke.engine.history import Histories, TableHistory
from whobroke.engine.workflow import Engine
from whobroke.evals.judge import Choice
from whobroke.judging.budget import Budget
from whobroke.judging.questions import OwnQuestion, Subject
from whobroke.judging.sampler import Sampler
from whobroke.judging.state import JudgeState
from whobroke.llm.client import Model
from whobroke.measure.record import LOTS, lot_of
from whobroke.measure.table import Column
from whobroke.model.change import Decisions
from whobroke.model.clock import DAY, HOUR, iso, parse_time
from whobroke.model.own_signals import JudgeSettings, OwnSignal
from whobroke.model.run import Score
from whobroke.model.settings import Settings
from whobroke.stats.intervals import share_in_words
from whobroke.verdict.check import conclude

DAYS, RUNS_A_DAY, ERROR = 24, 400, 0.15
BASELINE_END, STEP = START + BASELINE_DAYS * DAY, 12 * HOUR
OWN = OwnSignal(question="Is the answer wrong?", bad="yes")
SETTINGS = Settings(prices=PRICES, signals={"wrong": OWN}, judge=JudgeSettings("openai:simulated"))


class SimulatedQuestion(OwnQuestion):
    """`is_bad(run, agent)` is the truth, or None if the agent gave nothing."""

    def __init__(self, is_bad, error=ERROR, seed=0):
        super().__init__("wrong", OWN, Model("openai:simulated"), SETTINGS)
        self.is_bad, self.error, self.seed, self.calls = is_bad, error, seed, 0

    def ask(self, subject, *, afresh):
        if (bad := self.is_bad(subject.run, subject.agent)) is None:
            return None
        self.calls += 1
        errs = random.Random(f"{self.seed} {subject.run.id} {subject.agent}").random() < self.error
        return Choice("yes" if bad != errs else "no", "")


class RunsInMemory:
    def __init__(self, runs):
        self.runs, self.by_agent, self.scores, self.shifts = {run.id: run for run in runs}, {}, [], []
        for run in sorted(runs, key=lambda run: run.end):
            for agent in {"", *run.agents}:
                self.by_agent.setdefault(agent, []).append((run.end, lot_of(run.id), run.id))

    def _between(self, agent, low, high):
        rows = self.by_agent[agent]
        return rows[slice(*(bisect_right(rows, time, key=lambda row: row[0]) for time in (low, high)))]

    def times(self, workflow, agent, low, high):
        return [end for end, _, _ in self._between(agent, low, high)]

    def draw(self, workflow, agent, low, high, most, lots=LOTS):
        return [name for _, name in sorted(row[1:] for row in self._between(agent, low, high) if row[1] < lots)[:most]]

    def load(self, ids):
        return [(self.runs[name], ()) for name in ids]

    def scored(self, name, since, *, by_people=False):
        return (
            run for run in self.runs.values() if any(s.name == name and (s.by or not by_people) for s in run.scores)
        )

    def save(self, state, scores=(), shifts=()):
        self.scores += scores
        self.shifts += shifts
        for run, score in scores:
            run.scores = [s for s in run.scores if (s.name, s.agent, s.by) != (score.name, score.agent, None)]
            run.scores += [score] * (score.value is not None)


class Outcome(NamedTuple):
    named: bool | None
    hours: float | None
    false_alarms: int
    wrong_names: int
    calls: int


def draw(seed):
    system, rng = draw_system(seed, DAYS, RUNS_A_DAY), random.Random(f"judged/{seed}")
    agents = [dataclasses.replace(agent, scored=True) for agent in system.agents]
    system = dataclasses.replace(system, agents=agents, sampled=1.0, scores="none", payloads="none", prose=None)
    if seed % 3:
        fault = Fault("worse", rng.choice(agents).name, BASELINE_DAYS + rng.uniform(1, 4), rng.uniform(0.35, 1))
        system.faults.append(fault)
        system.deploys += [Deploy(fault.onset, fault.component)] * (rng.random() < 0.6)
        system.deploys.sort(key=lambda deploy: deploy.day)
    runs, truth = list(play(system)), {}
    for run in runs:
        truth |= {(run.id, each.agent): not each.value for each in run.scores}
        run.scores = []
    return system, runs, truth


class Monitor:
    """The engine, on the runs up to some time and the verdicts that they have by then."""

    def __init__(self, table, question):
        self.table, self.question, self.values, self.kept = table, question, {}, ()
        self.rows = {name: row for row, name in enumerate(table.ids)}

    def tick(self, now, scores, shifts=()):
        for run, score in scores:
            self.values.setdefault(score.agent, {})[self.rows[run.id]] = score.value
        columns = dict(self.table.columns)
        for agent, values in self.values.items():
            held = sorted(row for row, value in values.items() if value is not None)
            columns[self.question.metric(agent)] = Column(np.array(held, np.int32), np.array([values[r] for r in held]))
        table = dataclasses.replace(self.table, columns=columns).take(np.flatnonzero(self.table.end <= now))
        table.survey, plan = self.table.survey, Plan(BASELINE_END, decisions=Decisions(judged=list(shifts)))
        engine = Engine(history := TableHistory(table), SETTINGS, plan, now, *self.kept)
        changed = {table.workflow: {(run.end - 1) // HOUR * HOUR for run, _ in scores}}
        judged = conclude(Histories([history]), [engine], now, lambda *_: None, charts=False, changed=changed)
        self.kept = (engine.progress, engine.baseline, engine.summaries, engine.minutes) if now > BASELINE_END else ()
        return judged.report


def uniform(system, runs, question, table, share):
    chosen = (Subject(run, agent) for run in runs if lot_of(run.id) < share * LOTS for agent in set(run.agents))
    asked = [(each, question.ask(each, afresh=True)) for each in chosen]
    scores = [(each.run, Score("wrong", float(c.answer == "yes"), 0, each.agent)) for each, c in asked if c]
    report = Monitor(table, question).tick(START + DAYS * DAY, scores)
    return outcome(system, [(each, parse_time(each.detected_at)) for each in report.incidents], question)


def directed(system, runs, question, table):
    """Its first round, at the end of the baseline, makes up for the days before."""
    memory, monitor, incidents, now = RunsInMemory(runs), Monitor(table, question), {}, 0
    sampler = Sampler([question], memory, JudgeState(Budget(max_calls=10**6)), lambda: now)
    report = None
    for now in range(BASELINE_END, START + DAYS * DAY + 1, STEP):
        if report:
            report.workflows[0].end = iso(now)
        sampler.round(report or monitor.tick(now, []))
        report, memory.scores = monitor.tick(now, memory.scores, memory.shifts), []
        incidents |= {each.id: (each, incidents.get(each.id, (0, now))[1]) for each in report.incidents}
    return outcome(system, incidents.values(), question)


def outcome(system, incidents, question):
    """`incidents` are pairs of an incident and the time when it was first reported."""
    fault = next(iter(system.faults), None)
    ours = [pair for pair in incidents if any(e.breached and e.metric.endswith("/wrong") for e in pair[0].evidence)]
    after = [(each.causes[0], seen) for each, seen in ours if fault and seen > START + fault.onset * DAY]
    right = [seen for cause, seen in after if cause.component == fault.component]
    wrong = sum(cause.component != fault.component and cause.confidence >= 0.7 for cause, _ in after)
    hours = round((min(right) - START) / HOUR - 24 * fault.onset) if right else None
    return Outcome(fault and bool(right), hours, len(ours) - len(after), wrong, question.calls)


def one_system(seed):
    system, runs, truth = draw(seed)
    table = gather(((run, False) for run in runs), SETTINGS).workflows[0].table
    question = partial(SimulatedQuestion, lambda run, agent: truth.get((run.id, agent)))
    ours = directed(system, runs, question(), table)
    theirs = uniform(system, runs, question(), table, 3 * ours.calls / len(truth))
    print(seed, system.topology, [f"{f.strength:.2f}" for f in system.faults], tuple(ours), tuple(theirs), flush=True)
    return ours, theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=None)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.systems)
    with ProcessPoolExecutor(given.workers) as pool:
        results = list(pool.map(one_system, seeds))
    for title, outcomes in zip(["directed", "uniform"], zip(*results, strict=True), strict=True):
        named, hours = (
            [each.named for each in outcomes if each.named is not None],
            [e.hours for e in outcomes if e.hours],
        )
        print(
            f"{title}: {fmean(each.calls for each in outcomes) / DAYS:.0f} calls a day; "
            f"named {share_in_words(sum(named), len(named), 'fault')}, after a median of {median(hours or [0]):.0f} h; "
            f"{sum(each.false_alarms for each in outcomes)} false alarms and "
            f"{sum(each.wrong_names for each in outcomes)} confident wrong names in {len(outcomes)} systems"
        )


if __name__ == "__main__":
    main()
