"""Draws a system, its traffic, its intended changes and its faults. Everything follows from the seed."""

import math
import random
from dataclasses import dataclass, field
from itertools import count, islice

from benchmarks.simulation import prose

TOPOLOGIES = ("chain", "fan-out", "supervisor", "router", "loop")
MODELS = ("model-s", "model-m", "model-l")
BASELINE_DAYS = 14


@dataclass
class Agent:
    name: str
    model: str
    tool: str | None
    tokens_in: float
    tokens_out: float
    wrong: float
    scored: bool


@dataclass
class Fault:
    kind: str
    component: str
    onset: float
    strength: float
    segment: tuple[str, str] | None = None
    ramp_days: float = 0.0
    lasts_days: float = math.inf

    def at(self, day: float, labels: dict[str, str]) -> float:
        age = day - self.onset
        if not 0 <= age < self.lasts_days or (self.segment and labels[self.segment[0]] != self.segment[1]):
            return 0.0
        return self.strength * (min(1.0, age / self.ramp_days) if self.ramp_days else 1.0)


@dataclass
class Deploy:
    """An intended change. It moves tokens and wording a little, and may add or remove an optional field."""

    day: float
    agent: str
    tokens: float = 1.0
    wording: float = 1.0
    extra_field: bool = False


@dataclass
class System:
    seed: int
    topology: str
    agents: list[Agent]
    payloads: str  # fields, prose, state or none
    scores: str  # agents, run or none
    versions: str  # agent, release or none
    runs_per_day: float
    days: float
    sampled: float
    score_delay_hours: float
    turns: float  # of the average conversation
    labels: dict[str, dict[str, tuple[float, float]]]  # Each value's weight, and its effect on difficulty.
    tool_seconds: dict[str, float]
    tool_failures: dict[str, float]
    day_noise: float
    heavy_tail: float
    hiccups: list[tuple[float, float]]
    shifts: dict[str, float]  # The day on which each harmless change in the traffic begins.
    deploys: list[Deploy]
    faults: list[Fault] = field(default_factory=list)
    prose: "prose.Prose | None" = None  # What is said, if the payloads are prose.
    launched: int = 0  # How many of the agents before the last one are new.


def draw_system(seed: int, days: float, runs_per_day: float | None = None) -> System:
    rng = random.Random(f"system/{seed}")
    topology = rng.choice(TOPOLOGIES)
    scores = rng.choice(["agents", "agents", "run", "none", "none"])
    models = rng.sample(MODELS, rng.randint(1, 3))
    tools = [f"tool-{queued}" for queued in "abc"[: rng.randint(1, 3)]]
    names = [f"agent-{number}" for number in rng.sample(range(10, 100), 3 if topology == "loop" else rng.randint(4, 6))]
    agents = [
        Agent(
            name,
            rng.choice(models),
            rng.choice(tools) if rng.random() < 0.45 else None,
            _log_uniform(rng, 300, 6000),
            _log_uniform(rng, 40, 600),
            _log_uniform(rng, 0.005, 0.06),
            scores == "agents" and rng.random() < 0.7,
        )
        for name in names
    ]
    agents[1].tool = agents[1].tool or tools[0]
    volume = _log_uniform(rng, 30, 700) if rng.random() < 0.97 else _log_uniform(rng, 1000, 3000)
    labels = {
        f"label{number}": {f"v{value}": (rng.uniform(0.1, 1), rng.gauss(0, 0.3)) for value in range(rng.randint(2, 5))}
        for number in range(rng.randint(0, 3))
    }
    deploys = [
        Deploy(day, rng.choice(names), rng.uniform(0.94, 1.06), rng.uniform(0.8, 1.25), rng.random() < 0.3)
        for day in _poisson(rng, 3 / 7, days)
    ]
    shifts = ("volume", "mix", "conversations", "inputs")
    system = System(
        seed=seed,
        topology=topology,
        agents=agents,
        payloads=rng.choice(["fields", "prose", "prose", "state", "none"]),
        scores=scores,
        versions=rng.choice(["agent", "agent", "release", "none"]),
        runs_per_day=runs_per_day or volume,
        days=days,
        sampled=rng.choice([0.2, 0.5, 1.0]),
        score_delay_hours=rng.choice([0, 0, 2, 24]),
        turns=rng.choice([1, 1, 2.5]),
        labels=labels,
        tool_seconds={tool: _log_uniform(rng, 0.1, 2) for tool in tools},
        tool_failures={tool: _log_uniform(rng, 0.002, 0.04) for tool in tools},
        day_noise=rng.uniform(0.5, 1.5),
        heavy_tail=rng.choice([0.0, 0.01, 0.03]),
        hiccups=[(day, day + rng.uniform(5, 40) / 1440) for day in _poisson(rng, 0.2, days)],
        shifts={shift: rng.uniform(BASELINE_DAYS, max(days, 40)) for shift in shifts if rng.random() < 0.5},
        deploys=deploys,
    )
    if system.payloads == "prose":
        system.prose = prose.draw_prose(seed, names)
        for day in _poisson(rng, 1 / 30, max(days, 40) - BASELINE_DAYS):
            add_change(system, rng.choice(prose.CHANGES + prose.HELD_BACK_CHANGES), BASELINE_DAYS + day, rng)
    return system


def add_change(system: System, kind: str, day: float, rng: random.Random) -> None:
    """A harmless change to what is said. Only the agent that answers the user may leave facts out."""
    if kind in ("new topic", "new language", "harder", "new subjects", "curt users"):
        component = ""
        system.shifts.setdefault(kind, day)
    elif kind == "tool format":
        component = rng.choice([agent.tool for agent in system.agents if agent.tool])
    else:
        component = last_agent(system) if kind in ("terse", "masked ids") else rng.choice(system.agents).name
        system.deploys = sorted(
            [*system.deploys, *[Deploy(day, component)] * (rng.random() < 0.7)], key=lambda d: d.day
        )
    system.prose.changes.setdefault((kind, component), day)


def last_agent(system: System) -> str:
    return system.agents[0 if system.topology == "supervisor" else -1].name


def content_faults(system: System, kinds: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """Each kind with the components that can have it, if there are any."""
    users = [agent for agent in system.agents if agent.tool]
    needs = {"omits": "wishes", "leaks": "id", "wrong day": "date", "swaps": "topic", "skips action": "topic"}
    needs |= dict.fromkeys(("invents", "off by ten"), "amount")
    found = []
    for kind in kinds:
        if kind in prose.TOOL_FAULTS + prose.HELD_BACK_TOOL_FAULTS:
            found.append((kind, [agent.tool for agent in users]))
            continue
        able = users if kind in ("bad argument", "misreads") else users[:1] if kind == "skips action" else system.agents
        if names := [agent.name for agent in able if kind not in needs or _hears(system, agent, needs[kind])]:
            found.append((kind, names))
    return found


def _hears(system: System, agent: Agent, fact: str) -> bool:
    """Whether the fact surely comes through to what this agent writes."""
    earlier = system.agents[: system.agents.index(agent) + 1]
    return all(fact in voice.carries for voice in (system.prose.user, *(system.prose.voices[e.name] for e in earlier)))


def add_faults(system: System, first_day: float = BASELINE_DAYS, *, large: bool = False) -> None:
    """One fault, or now and then two. Some leave no mark in what this system records."""
    rng = random.Random(f"fault/{system.seed}")
    for number in range(1 if large or rng.random() < 0.87 else 2):
        kind, component = _draw_fault(rng, system)
        if any(fault.component == component for fault in system.faults):
            continue
        fault = Fault(kind, component, first_day + 4 * number + rng.uniform(0.5, 3), 1.0)
        if not large:
            fault.strength = rng.uniform(0.35, 1)
            if system.labels and rng.random() < 0.2:
                label = rng.choice(list(system.labels))
                fault.segment = label, rng.choice(list(system.labels[label]))
            fault.ramp_days = rng.uniform(3, 8) if rng.random() < 0.12 else 0.0
        if component.startswith("agent") and not fault.ramp_days and rng.random() < 0.6:
            system.deploys.append(Deploy(fault.onset, component))
        system.faults.append(fault)
    system.deploys.sort(key=lambda deploy: deploy.day)


def _draw_fault(rng: random.Random, system: System) -> tuple[str, str]:
    agents = system.agents
    options = [
        *(
            (kind, [agent.tool for agent in agents if agent.tool])
            for kind in ("fails", "slow", "second mode", "no result")
        ),
        *((kind, [agent.model for agent in agents]) for kind in ("fails", "slow", "worse")),
        *(
            (kind, [agent.name for agent in agents])
            for kind in ("worse", "worse", "worse", "verbose", "cut off", "crashes")
        ),
        *[("drops", [agent.name for agent in agents[:-1]])] * 3,
    ]
    options += [("misroutes", [agents[0].name])] * 4 * (system.topology == "router")
    options += [("picky", [agents[-1].name])] * 4 * (system.topology == "loop")
    options += content_faults(system, prose.TOOL_FAULTS + prose.AGENT_FAULTS) if system.prose else []
    kind, components = rng.choice(options)
    return kind, rng.choice(components)


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _poisson(rng: random.Random, per_day: float, days: float) -> list[float]:
    times = [rng.expovariate(per_day)]
    while times[-1] < days:
        times.append(times[-1] + rng.expovariate(per_day))
    return times[:-1]


def seeds_from(first: int, number: int, most_runs: float) -> list[int]:
    """The first so many seeds whose systems have at most `most_runs` a day."""
    return list(islice((seed for seed in count(first) if draw_system(seed, 1).runs_per_day <= most_runs), number))
