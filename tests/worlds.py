"""Simulated histories for tests, on the benchmark's generator but with every trait chosen."""

import dataclasses
import functools
from unittest import mock

import cachetools
import msgspec

from benchmarks.simulation.systems import Agent, System
from benchmarks.simulation.traffic import PRICES, START, play
from whobroke.batch.histories import join
from whobroke.engine.baselines import Plan
from whobroke.measure.batch import batches_of
from whobroke.measure.record import Record, record_of
from whobroke.model.clock import DAY, parse_time
from whobroke.model.settings import Settings
from whobroke.signals.content.learner import Content
from whobroke.verdict.check import judge

SETTINGS = Settings(prices=PRICES)


def system(*faults, **traits):
    """By default a chain of four scored agents, at 120 runs a day for 11 days."""
    names = {"planner": None, "finder": "search", "checker": "search", "writer": None}
    usual = System(
        seed=1,
        topology="chain",
        agents=[Agent(name, "model-s", tool, 1000, 150, 0.02, True) for name, tool in names.items()],
        payloads="fields",
        scores="agents",
        versions="agent",
        runs_per_day=120,
        days=11,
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


# Most histories are the same until their fault begins, so what is measured and learnt from those days is kept.
_measured = cachetools.LRUCache(8000)
_learn = functools.lru_cache(8)(Content.learn)


def _learnt(notes, parts=None):
    return _learn(tuple(notes), None if parts is None else frozenset(parts))


def _record(run, settings):
    if settings is not SETTINGS:
        return record_of(run, settings)
    if (key := msgspec.msgpack.encode(run)) not in _measured:
        _measured[key] = msgspec.structs.astuple(record_of(run, settings))[1:]
    return Record(run, *_measured[key])


def histories_of(runs, settings=SETTINGS):
    runs = play(runs) if isinstance(runs, System) else runs
    return join(batches_of(((_record(run, settings), False) for run in runs), settings))


def judgement(histories, plan, settings=SETTINGS, charts=False):
    with mock.patch.object(Content, "learn", staticmethod(_learnt)):
        return judge(histories, settings, plan, charts=charts)


def check(runs, until=7, settings=SETTINGS, charts=False, **plan):
    """The report on a system or on some runs, with the first `until` days as the baseline."""
    return judgement(histories_of(runs, settings), Plan(until and at(until), **plan), settings, charts).report


def culprits(report):
    return [incident.causes[0].component for incident in report.incidents]
