"""A workflow's runs, read once: a sample of them whole, and of every one what a cache would have seen."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from whobroke.measure.findings.writes import effect
from whobroke.model.clock import DAY, HOUR, MINUTE
from whobroke.model.path import path_of
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.text import same_data, short_id

MOST_RUNS: Final = 2000
MOST_WORKFLOWS: Final = 50
_MOST_STEPS: Final = 300_000
"""In all samples together."""
_MOST_KEYS: Final = 200_000
LIFETIMES: Final = {"5 minutes": 5 * MINUTE, "1 hour": HOUR, "1 day": DAY}


class Cache:
    """For each lifetime, the requests that an entry would have served. Requests come in order of time."""

    def __init__(self) -> None:
        self.requests, self.hits = 0, dict.fromkeys(LIFETIMES, 0)
        self.changed = 0
        """Hits within the longest lifetime whose real answer was another."""
        self._kept: dict[int, tuple[dict[str, int], int]] = {}

    def see(self, request: object, answer: object, time: int) -> list[str]:
        key, said = hash(same_data(request)), hash(same_data(answer))
        stored, before = self._kept.pop(key, ({}, said))
        served = [name for name, lifetime in LIFETIMES.items() if name in stored and time - stored[name] < lifetime]
        self.requests, self.changed = self.requests + 1, self.changed + (bool(served) and said != before)
        for name in served:
            self.hits[name] += 1
        self._kept[key] = {name: stored[name] if name in served else time for name in LIFETIMES}, said
        if len(self._kept) > _MOST_KEYS:
            self._kept = dict(list(self._kept.items())[_MOST_KEYS // 2 :])
        return served


class Kept(NamedTuple):
    rank: str
    number: int
    run: Run
    served: list[str]
    """The lifetimes at which a cache would have answered it."""


@dataclass
class Sample:
    name: str
    total: int = 0
    whole_runs: Cache = field(default_factory=Cache)
    tools: dict[str, Cache] = field(default_factory=dict)
    kept: list[Kept] = field(default_factory=list)

    def in_order(self) -> list[Kept]:
        return sorted(self.kept, key=lambda each: each.number)


def sample(runs: Iterable[Run], settings: Settings, *, as_one: bool = False) -> Iterator[Sample]:
    """The busiest workflow first. Which runs are kept depends on their ids alone."""
    found: dict[str, Sample] = {}
    steps = 0
    for run in (each for each in runs if each.turns or each.calls):
        name = run.workflow if as_one else run.workflow_key
        name = name if name in found or len(found) < MOST_WORKFLOWS else "(all further workflows)"
        own = found.get(name) or found.setdefault(name, Sample(name))
        own.total += 1
        heapq.heappush(own.kept, Kept(short_id(run.id), own.total, run, _cached(run, own, settings)))
        steps += _size(run)
        if len(own.kept) > MOST_RUNS:
            steps -= _size(heapq.heappop(own.kept).run)
        while steps > _MOST_STEPS and len((largest := max(found.values(), key=lambda each: len(each.kept))).kept) > 1:
            steps -= _size(heapq.heappop(largest.kept).run)
    yield from sorted(found.values(), key=lambda each: -each.total)


def _size(run: Run) -> int:
    return len(run.turns) + len(run.calls)


def _cached(run: Run, own: Sample, settings: Settings) -> list[str]:
    """A run that changes something, failed or goes on from an earlier turn is no matter for a cache."""
    acts = False
    for step in path_of(run).tools:
        if effect(step, settings):
            acts = True
        elif step.arguments is not None and not step.error and (step.name in own.tools or len(own.tools) < 100):
            own.tools.setdefault(step.name, Cache()).see(step.arguments, step.content, step.time)
    if run.input is None:
        return []
    if acts or run.status != "ok" or run.conversation_turn > 1:
        own.whole_runs.requests += 1
        return []
    asked = " ".join(run.input.casefold().split()) if isinstance(run.input, str) else run.input
    return own.whole_runs.see([asked, run.labels], run.output, run.start)
