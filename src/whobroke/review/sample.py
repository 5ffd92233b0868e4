"""Reads a workflow's runs once, keeps a sample of them, and counts what a cache would have served."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Final, Generic, NamedTuple, TypeVar

from whobroke.model.clock import DAY, HOUR, MINUTE
from whobroke.model.path import path_of
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.text import same_data, short_id
from whobroke.signals.findings.writes import effect

T = TypeVar("T")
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
        self._kept: dict[Hashable, tuple[dict[str, int], Hashable]] = {}

    def see(self, key: Hashable, said: Hashable, time: int) -> list[str]:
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
    run: Run
    served: list[str]
    """The lifetimes at which a cache would have answered it."""


@dataclass
class WorkflowSample:
    name: str
    total: int = 0
    whole_runs: Cache = field(default_factory=Cache)
    tools: dict[str, Cache] = field(default_factory=dict)
    kept: list[Kept] = field(default_factory=list)
    """In order of time."""


class Glance(NamedTuple):
    """All that the sampling needs of a run."""

    workflow: str
    rank: str
    start: int
    steps: int
    lookups: list[tuple[str, bytes, bytes, int]]
    """Calls that only read: the tool, digests of the arguments and of the result, and the time."""
    has_input: bool
    exchange: tuple[bytes, bytes] | None
    """Digests of the request and the answer, unless the run changed something or failed."""


class _Chosen(NamedTuple, Generic[T]):
    rank: str
    number: int
    steps: int
    served: list[str]
    held: T


class Sampler(Generic[T]):
    """Runs must come in order of time. Which are kept depends on their ids alone."""

    def __init__(self) -> None:
        self._samples: dict[str, WorkflowSample] = {}
        self._chosen: dict[str, list[_Chosen[T]]] = {}
        self._steps = 0

    def add(self, seen: Glance, turn: int, held: T) -> None:
        """`held` is the run, or whatever will fetch it."""
        found, name = self._samples, seen.workflow
        name = name if name in found or len(found) < MOST_WORKFLOWS else "(all further workflows)"
        own, chosen = found.get(name) or found.setdefault(name, WorkflowSample(name)), self._chosen.setdefault(name, [])
        own.total += 1
        heapq.heappush(chosen, _Chosen(seen.rank, own.total, seen.steps, _cached(seen, turn, own), held))
        self._steps += seen.steps
        if len(chosen) > MOST_RUNS:
            self._steps -= heapq.heappop(chosen).steps
        while self._steps > _MOST_STEPS and len(largest := max(self._chosen.values(), key=len)) > 1:
            self._steps -= heapq.heappop(largest).steps

    def held(self) -> list[T]:
        return [each.held for chosen in self._chosen.values() for each in chosen]

    def samples(self, fetch: Callable[[T], Run]) -> Iterator[WorkflowSample]:
        """The busiest workflow first."""
        for own in sorted(self._samples.values(), key=lambda each: -each.total):
            chosen = sorted(self._chosen[own.name], key=lambda each: each.number)
            yield replace(own, kept=[Kept(fetch(each.held), each.served) for each in chosen])


def sample(runs: Iterable[Run], settings: Settings, *, as_one: bool = False) -> Iterator[WorkflowSample]:
    sampler = Sampler[Run]()
    for run in runs:
        if seen := glance_at(run, settings, as_one=as_one):
            sampler.add(seen, run.conversation_turn, run)
    return sampler.samples(lambda run: run)


def glance_at(run: Run, settings: Settings, *, as_one: bool) -> Glance | None:
    if not (steps := len(run.turns) + len(run.calls)):
        return None
    acts, lookups, exchange = False, [], None
    for step in path_of(run).tools:
        if effect(step, settings):
            acts = True
        elif step.arguments is not None and not step.error:
            lookups.append((step.name, _digest(step.arguments), _digest(step.content), step.time))
    if run.input is not None and not acts and run.status == "ok":
        asked = " ".join(run.input.casefold().split()) if isinstance(run.input, str) else run.input
        exchange = _digest([asked, run.labels]), _digest(run.output)
    name = run.workflow if as_one else run.workflow_key
    return Glance(name, short_id(run.id), run.start, steps, lookups, run.input is not None, exchange)


def _digest(data: object) -> bytes:
    return blake2b(same_data(data).encode(errors="surrogatepass"), digest_size=8).digest()


def _cached(seen: Glance, turn: int, own: WorkflowSample) -> list[str]:
    """A run that changes something, failed or goes on from an earlier turn is no matter for a cache."""
    for tool, arguments, result, time in seen.lookups:
        if tool in own.tools or len(own.tools) < 100:
            own.tools.setdefault(tool, Cache()).see(arguments, result, time)
    if seen.exchange and turn <= 1:
        return own.whole_runs.see(*seen.exchange, seen.start)
    own.whole_runs.requests += seen.has_input
    return []
