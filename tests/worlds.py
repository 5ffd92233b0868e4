"""Simulated histories for tests, on the benchmark's generator but with every trait chosen."""

import dataclasses

from benchmarks.simulation.systems import Agent, System
from benchmarks.simulation.traffic import PRICES, START, play
from whobroke.batch.histories import gather
from whobroke.engine.baselines import Plan
from whobroke.model.clock import DAY, parse_time
from whobroke.model.settings import Settings
from whobroke.verdict.check import judge

SETTINGS = Settings(prices=PRICES)


def system(*faults, **traits):
    """By default a chain of four scored agents, at 200 runs a day for 14 days."""
    names = {"planner": None, "finder": "search", "checker": "search", "writer": None}
    usual = System(
        seed=1,
        topology="chain",
        agents=[Agent(name, "model-s", tool, 1000, 150, 0.02, True) for name, tool in names.items()],
        payloads="fields",
        scores="agents",
        versions="agent",
        runs_per_day=200,
        days=14,
        sampled=1.0,
        score_delay_hours=0,
        turns=1,
        labels={"label0": {"v0": (1, 0), "v1": (1, 0.3), "v2": (0.6, -0.2)}, "tier": {"free": (1, 0), "paid": (1, 0)}},
        tool_seconds={"search": 0.5},
        tool_failures={"search": 0.02},
        day_noise=1.0,
        heavy_tail=0.01,
        hiccups=[],
        shifts={},
        deploys=[],
        faults=list(faults),
    )
    return dataclasses.replace(usual, **traits)


def unscored(*faults, **traits):
    agents = [dataclasses.replace(agent, scored=False) for agent in system().agents]
    return system(*faults, **{"agents": agents, "scores": "none"} | traits)


def at(day):
    return START + int(day * DAY)


def day_of(time):
    return (parse_time(time) - START) / DAY


def check(runs, until=7, settings=SETTINGS, charts=False, **plan):
    """The report on a system or on some runs, with the first `until` days as the baseline."""
    runs = play(runs) if isinstance(runs, System) else runs
    histories = gather(((run, False) for run in runs), settings)
    return judge(histories, settings, Plan(until and at(until), **plan), charts=charts).report


def culprits(report):
    return [incident.causes[0].component for incident in report.incidents]
