"""Infers how a suite's agents are connected, from its traces."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Final

from msgspec.structs import replace

from whobroke.evals.results import AgentTry, Trial
from whobroke.evals.topology import Topology, chain, node, retry, vote

_AGREEING: Final = 0.3
"""Agents that answer one input alike this often are doing the same job."""
_MOST_VOTERS: Final = 25
Way = tuple[Topology, ...]


def infer(trials: Sequence[Trial], alone: Mapping[str, Sequence[Trial]]) -> Topology | None:
    """From the trials that ran to their end. What an agent also does when it runs alone is part of its own rate."""
    inside = {
        step.agent for agent, own in alone.items() for trial in own for step in trial.steps if step.agent != agent
    }
    runs = [
        steps
        for trial in trials
        if trial.error is None and (steps := [s for s in trial.steps if s.agent not in inside])
    ]
    if not runs:
        return None
    whole = _repeating(runs) | _voting(runs)
    for agent, own in alone.items():
        if any(sum(step.agent == agent for step in trial.steps) > 1 for trial in own):
            whole[agent] = node(agent)
    ways: Counter[Way] = Counter()
    orders: dict[frozenset[tuple[Topology, int]], Way] = {}  # Agents that work side by side start in any order.
    for steps in runs:
        way: list[Topology] = []
        for step in steps:
            if step.agent not in whole or whole[step.agent] not in way:
                way.append(whole.get(step.agent) or node(step.agent))
        ways[orders.setdefault(frozenset(Counter(way).items()), tuple(way))] += 1
    return _tree(ways)


def _repeating(runs: list[list[AgentTry]]) -> dict[str, Topology]:
    """Always thrice or more on one input is a vote. Again only sometimes, or after a review, is a retry."""
    counts: defaultdict[str, Counter[int]] = defaultdict(Counter)
    again: set[str] = set()
    loops: dict[frozenset[str], tuple[str, str]] = {}
    for steps in runs:
        latest: dict[str, AgentTry] = {}
        for step in steps:
            if (before := latest.get(step.agent)) and (before.error or (step.given and step.given == before.given)):
                again.add(step.agent)
            latest[step.agent] = step
        for agent, count in Counter(step.agent for step in steps).items():
            counts[agent][count] += 1
        pairs = list(pairwise(step.agent for step in steps))
        for pair, later in zip(pairs, pairs[2:], strict=False):
            if pair == later and pair[0] != pair[1]:
                loops.setdefault(frozenset(pair), pair)
    found: dict[str, Topology] = {}
    for worker, reviewer in loops.values():
        if len(counts[worker]) > 1:
            found |= {worker: retry(worker, attempts=max(counts[worker])), reviewer: node(reviewer)}
    for agent in again:
        most, fixed = max(counts[agent]), len(counts[agent]) == 1
        found[agent] = retry(agent, attempts=most) if not fixed else vote(*[agent] * most) if most > 2 else node(agent)
    return found


def _voting(runs: list[list[AgentTry]]) -> dict[str, Topology]:
    met: defaultdict[tuple[str, str], list[bool]] = defaultdict(list)
    for steps in runs:
        answers: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for step in steps:
            if step.given and step.gave:
                answers[step.given].setdefault(step.agent, step.gave)
        for given in answers.values():
            for one, other in combinations(sorted(given)[:_MOST_VOTERS], 2):
                met[one, other].append(given[one] == given[other])
    groups: dict[str, frozenset[str]] = {}
    for pair, agreed in met.items():
        if sum(agreed) >= max(2, _AGREEING * len(agreed)):
            group = frozenset(pair).union(*(groups.get(agent, ()) for agent in pair))
            groups |= dict.fromkeys(group, group)
    return {agent: vote(*sorted(group)) for agent, group in groups.items() if len(group) > 2}


def _tree(ways: Counter[Way]) -> Topology:
    """The ways share their beginning and their end, and branch in between."""
    first, shortest = next(iter(ways)), min(map(len, ways))
    head = next((n for n in range(shortest) if any(way[n] != first[n] for way in ways)), shortest)
    tail = next(
        (n for n in range(shortest - head) if any(way[-n - 1] != first[-n - 1] for way in ways)), shortest - head
    )
    if len(ways) == 1:
        return chain(*first)
    ranked = ways.most_common()
    middle = Topology(
        "branches",
        first[head - 1].agents[-1] if head else "",
        tuple(chain(*way[head : len(way) - tail]) for way, _ in ranked),
        shares=tuple(count / ways.total() for _, count in ranked),
    )
    return chain(*first[:head], middle, *first[len(first) - tail :])


def with_shares(topology: Topology, trials: Sequence[Trial]) -> Topology:
    """A declared topology, with how often each branch was taken. Where the traces do not show it, equally often."""
    ran = [{step.agent for step in trial.steps} for trial in trials]

    def filled(part: Topology) -> Topology:
        part = replace(part, parts=tuple(map(filled, part.parts)))
        if part.kind != "branches" or part.shares:
            return part
        branches = [set(branch.agents) for branch in part.parts]
        everyone, taken = set[str]().union(*branches), [0] * len(branches)
        for agents in ran:
            if part.agent in agents or agents & everyone:
                misfits = [len(branch ^ (agents & everyone)) for branch in branches]
                taken[misfits.index(min(misfits))] += 1
        return replace(part, shares=tuple(n / sum(taken) if sum(taken) else 1 / len(taken) for n in taken))

    return filled(topology)
