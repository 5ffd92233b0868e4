"""What happens to a system in production besides faults: launches, renames, canaries and customers."""

import heapq
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter

from benchmarks.simulation.systems import Agent, Fault, System
from benchmarks.simulation.traffic import START, play
from whobroke.model.clock import DAY
from whobroke.model.run import Run


def day_of(run: Run) -> float:
    return (run.start - START) / DAY


def renamed(runs: Iterable[Run], old: str, new: str, day: float) -> Iterator[Run]:
    for run in runs:
        if day_of(run) >= day:
            for part in (*run.turns, *run.scores):
                part.agent = new if part.agent == old else part.agent
            for handoff in (each for each in run.handoffs if each.fields):
                handoff.fields = {name: new if writer == old else writer for name, writer in handoff.fields.items()}
            run.agents = [new if each == old else each for each in run.agents]
        yield run


def with_launch(system: System, agent: Agent, day: float) -> Iterator[Run]:
    """From that day, the agent works before the last one. Under a router it is one more specialist."""
    yield from play(replace(system, days=day))
    if system.prose:
        system.prose.voices[agent.name] = system.prose.voices[system.agents[-2].name]
    yield from play(replace(system, agents=[*system.agents[:-1], agent, system.agents[-1]], launched=1), day)


def with_canary(system: System, day: float, share: float, *faults: Fault) -> Iterator[Run]:
    """From that day, this share of the traffic goes to the version "new", which alone has these faults."""
    usual, rate = replace(system, versions="none"), system.runs_per_day
    parts = (
        ("old", play(replace(usual, days=day))),
        ("old", play(replace(usual, runs_per_day=rate * (1 - share)), day)),
        ("new", play(replace(usual, runs_per_day=rate * share, faults=[*system.faults, *faults]), day + 1e-6)),
    )
    return heapq.merge(*(_marked(runs, version) for version, runs in parts), key=attrgetter("start"))


def _marked(runs: Iterable[Run], version: str) -> Iterator[Run]:
    for run in runs:
        run.version, run.conversation = version, run.conversation and f"{version}-{run.conversation}"
        yield run


def with_customers(system: System, count: int, share: float, *faults: Fault) -> Iterator[Run]:
    """The customer "big" has this share of the traffic, and alone has these faults."""
    rng, rate = random.Random(system.seed), system.runs_per_day
    own = play(replace(system, runs_per_day=rate * share, faults=[*system.faults, *faults]), 1e-6)
    rest = play(replace(system, runs_per_day=rate * (1 - share)))
    both = heapq.merge(((run, "big") for run in own), ((run, "") for run in rest), key=lambda each: each[0].start)
    for run, name in both:
        run.attributes = {"tenant_id": name or f"t{rng.randrange(count)}"}
        run.conversation = run.conversation and f"{name}-{run.conversation}"
        yield run
