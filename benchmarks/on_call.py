"""How soon each kind of fault is an incident, and how often a healthy month pages. All systems are simulated."""

import argparse
import os
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from math import inf
from statistics import median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.calibration import table
from benchmarks.simulation import events
from benchmarks.simulation.prose import draw_prose
from benchmarks.simulation.systems import Agent, Fault, System, draw_system, seeds_from
from benchmarks.simulation.traffic import START, play
from benchmarks.simulation.trials import SETTINGS
from whobroke.batch.histories import gather
from whobroke.engine.baselines import Plan
from whobroke.model.clock import DAY, MINUTE, parse_time
from whobroke.model.verdict import IncidentReport
from whobroke.report.problems import pages
from whobroke.verdict.check import judge

BASELINE_DAYS, WATCHED_DAYS, HEALTHY_DAYS = 4, 3, 74
FAULTS = {
    "A tool fails every call": ("fails", "tool", 3.4),
    "A model fails 60% of its calls, and a fifth of them after three tries": ("fails", "model", 3.0),
    "A tool fails 30% of its calls, and retries hide most of that": ("fails", "tool", 1.0),
    "An agent crashes in 20% of its turns": ("crashes", "agent", 1.0),
    "A tool returns nothing for 40% of its calls": ("no result", "tool", 1.0),
    "An agent leaves a field out of 80% of its hand-offs": ("drops", "agent", 1.0),
    "A scored agent is wrong 30% of the time": ("worse", "agent", 1.0),
    "A scored agent is wrong 10% of the time": ("worse", "agent", 0.33),
    "A tool is four times as slow": ("slow", "tool", 2.0),
    "An agent writes twice as much": ("verbose", "agent", 0.4),
    "A tool fails for one customer, who has 10% of the traffic": ("fails", "customer", 3.4),
    "A canary with 10% of the traffic is wrong 30% of the time": ("worse", "canary", 1.0),
}


def incidents_of(runs, until: float | None = None) -> list[IncidentReport]:
    histories = gather(((run, False) for run in runs), SETTINGS)
    return judge(histories, SETTINGS, Plan(until and START + int(until * DAY))).report.incidents


def minutes_to_detect(seed: int, runs_per_day: int, fault: str) -> float:
    """Until the first incident that names the culprit."""
    kind, where, strength = FAULTS[fault]
    system = draw_system(seed, 0, runs_per_day)
    agents = [replace(agent, scored=True) for agent in system.agents]
    onset = BASELINE_DAYS + random.Random(seed).uniform(0.1, 0.9)
    # A fault that is found in minutes needs no days after it.
    days = onset + (WATCHED_DAYS if runs_per_day < 1000 else 1)
    system = replace(system, days=days, agents=agents, topology="chain", payloads="fields", scores="agents", sampled=1)
    system.prose = None
    culprit = {"tool": agents[1].tool, "customer": agents[1].tool, "model": agents[1].model}.get(where, agents[1].name)
    broken = Fault(kind, culprit, onset, strength)
    if where == "customer":
        runs = events.with_customers(system, 1000, 0.1, broken)
    else:
        runs = (
            events.with_canary(system, onset, 0.1, broken)
            if where == "canary"
            else play(replace(system, faults=[broken]))
        )
    times = [
        parse_time(each.detected_at)
        for each in incidents_of(runs, BASELINE_DAYS)
        if each.causes[0].component == culprit
    ]
    return (min(times, default=inf) - START - onset * DAY) / MINUTE


def healthy_system(seed: int, wide: bool) -> System:
    system, rng = draw_system(seed, HEALTHY_DAYS), random.Random(seed)
    if wide:
        agents = [replace(rng.choice(system.agents), name=f"agent-{100 + n}", wrong=0.002) for n in range(50)]
        deploys = [replace(each, agent=rng.choice(agents).name) for each in system.deploys]
        topology = rng.choice(["chain", "router"])
        system = replace(system, agents=agents, deploys=deploys, topology=topology, runs_per_day=rng.uniform(30, 80))
        system.prose = system.prose and draw_prose(seed, [each.name for each in agents])
    return system


def false_pages(seed: int, wide: bool) -> list[tuple[bool, str]]:
    """With hiccups and deploys, a rename, and a launch or a canary. For each incident, whether it would page."""
    system, rng = healthy_system(seed, wide), random.Random(f"events/{seed}")
    day, old = rng.uniform(16, HEALTHY_DAYS - 10), rng.choice(system.agents).name
    if system.topology == "loop" or rng.random() < 0.4:
        runs = events.with_canary(system, day, 0.1)
    else:
        runs = events.with_launch(system, Agent("launched", system.agents[0].model, None, 800, 100, 0.001, False), day)
    runs = events.renamed(runs, old, "renamed", rng.uniform(16, HEALTHY_DAYS - 10))
    return [(pages(each), f"{seed}: {each.detected_at} {each.summary}") for each in incidents_of(runs)]


def _in_words(minutes: float) -> str:
    return "missed" if minutes == inf else f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.0f} h"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["delays", "healthy", "wide"], action="append")
    parser.add_argument("--first-seed", type=int, default=20_000)
    parser.add_argument("--systems", type=int, help="by default 5 for each delay, 50 healthy and 25 wide")
    parser.add_argument("--most-runs", type=float, default=inf, help="leave out healthy systems with more runs a day")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    parts = options.part or ["delays", "healthy", "wide"]

    def seeds(usual: int, most_runs: float = inf) -> list[int]:
        return seeds_from(options.first_seed, options.systems or usual, most_runs)

    with ProcessPoolExecutor(options.workers) as pool:
        if "delays" in parts:
            cases = list(product(FAULTS, (300, 2000)))
            found = {(f, n): [pool.submit(minutes_to_detect, seed, n, f) for seed in seeds(5)] for f, n in cases}
            delays = {case: sorted(each.result() for each in futures) for case, futures in found.items()}
            cells = {c: f"{_in_words(median(d))} ({_in_words(d[0])} to {_in_words(d[-1])})" for c, d in delays.items()}
            table(["Fault", "300 runs a day", "2,000 runs a day"], [(f, cells[f, 300], cells[f, 2000]) for f in FAULTS])
        for part, usual in (("healthy", 50), ("wide", 25)):
            if part in parts:
                chosen = seeds(usual, options.most_runs)
                found = []
                for done, some in enumerate(pool.map(false_pages, chosen, [part == "wide"] * len(chosen)), 1):
                    found += some
                    print(f"{done} of {len(chosen)} systems: {some}", file=sys.stderr)
                months = len(chosen) * (HEALTHY_DAYS - 2) / 30
                print(
                    f"{part}: {len(found)} incidents in {months:.0f} months, of which {sum(p for p, _ in found)} page"
                )
                print("".join(f"  {text}\n" for _, text in found), end="")


if __name__ == "__main__":
    main()
