"""Compares the pass rate that the agents' own rates predict with the one that the system reaches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from whobroke.evals.inference import infer, with_shares
from whobroke.evals.results import AgentTry, Results, Trial, total
from whobroke.evals.seams import Seam, SeamSearch
from whobroke.evals.topology import Topology, chain
from whobroke.model.text import listing
from whobroke.stats.gap import gap_of
from whobroke.stats.intervals import rate_in_words
from whobroke.stats.rates import Rate, rate_of, shares


class Redundancy(Struct):
    agents: list[str]
    evidence: str
    turns: float
    """With `tokens` and `usd`, what it adds to the average trial."""
    tokens: float | None
    usd: float | None


class Prediction(Struct):
    verdict: Literal["lower", "higher", "no_gap"]
    predicted: float
    predicted_interval: tuple[float, float]
    observed: Rate
    gap: float
    gap_interval: tuple[float, float]
    topology: str
    topology_from: Literal["suite", "traces", "assumption"]
    unmeasured: list[str]
    """Agents with no rate of their own, which are taken never to fail."""
    seams: list[Seam]
    redundancy: list[Redundancy]


def predict(results: Results) -> Prediction | None:
    trials = results.of()
    alone = {agent: own for agent in results.header.components if (own := results.of(agent))}
    parts = {agent: found for agent, own in alone.items() if (found := shares((t.case, t.passed) for t in own))}
    layers = {verdict.layer for trial in trials for verdict in trial.verdicts}
    outcomes = [(trial.case, trial.outcome if "outcome" in layers else trial.passed) for trial in trials]
    if not (parts and (observed := shares(outcomes))):
        return None
    declared = results.header.topology and with_shares(results.header.topology, trials)
    inferred = None if declared else infer(trials, alone)
    topology = declared or inferred or chain(*alone)
    if not (parts := {agent: own for agent, own in parts.items() if agent in topology.agents}):
        return None
    gap = gap_of(topology.reliability, parts, observed)
    verdict: Literal["lower", "higher", "no_gap"]
    verdict = "lower" if gap.interval[1] < 0 else "higher" if gap.interval[0] > 0 else "no_gap"
    routing = {check.name for check in results.header.checks if check.kind in ("route", "known_agents")}
    rates = {agent: fmean(own) for agent, own in parts.items()}
    return Prediction(
        verdict,
        gap.predicted,
        gap.predicted_interval,
        rate_of(outcomes),
        gap.gap,
        gap.interval,
        str(topology),
        "suite" if declared else "traces" if inferred else "assumption",
        [agent for agent in topology.agents if agent not in parts],
        SeamSearch(trials, alone, rates, topology, routing).seams() if verdict == "lower" else [],
        [*_repeats(trials, topology), *(_forgiven(trials, rates) if verdict == "higher" else ())],
    )


def _redundancy(agents: list[str], evidence: str, extra: Sequence[AgentTry], trials: int) -> Redundancy:
    tokens, usd = total(step.tokens for step in extra), total(step.usd for step in extra)
    return Redundancy(agents, evidence, len(extra) / trials, tokens and tokens / trials, usd and usd / trials)


def _repeats(trials: Sequence[Trial], topology: Topology) -> list[Redundancy]:
    """Steps that do a job again: voters, retries, and whoever takes over the input of a step that failed."""
    groups = {agent: tuple(p.agents) for p in topology.walk() if p.kind in ("vote", "retry") for agent in p.agents}
    extra: defaultdict[tuple[str, ...], list[AgentTry]] = defaultdict(list)
    used: defaultdict[tuple[str, ...], set[int]] = defaultdict(set)
    for index, trial in enumerate(trials):
        firsts: dict[object, AgentTry] = {}
        for step in trial.steps:
            first = firsts.setdefault(groups.get(step.agent) or step.given or id(step), step)
            if first is not step and (
                step.agent in groups
                or first.agent == step.agent
                or first.passed is False
                or step.gave == first.gave != ""
            ):
                names = groups.get(step.agent) or tuple(dict.fromkeys([first.agent, step.agent]))
                extra[names].append(step)
                used[names].add(index)
    found = []
    for names, steps in extra.items():
        often = rate_in_words(rate_of((trial.case, index in used[names]) for index, trial in enumerate(trials)))
        what = f"{listing(list(names))} do one job" if len(names) > 1 else f"{names[0]} does its job more than once"
        found.append(_redundancy(list(names), f"In {often}, {what}.", steps, len(trials)))
    return found


def _forgiven(trials: Sequence[Trial], rates: Mapping[str, float]) -> list[Redundancy]:
    """Errors that the outcome survives, with the cost of the steps that come after them."""
    found = []
    for agent in rates:
        wrong = [t for t in trials if any(step.agent == agent and step.passed is False for step in t.first_steps())]
        if (survived := rate_of((trial.case, trial.outcome) for trial in wrong)).interval[0] > 0.2:
            after = [
                t.steps[[step.agent for step in t.steps].index(agent) + 1 :]
                for t in trials
                if any(s.agent == agent for s in t.steps)
            ]
            later = [step for steps in after for step in steps]
            names = list(dict.fromkeys(step.agent for step in later))
            how = (
                f"{listing(names)} can make up for it, or it does not matter" if names else "its check is the stricter"
            )
            evidence = f"Where {agent} is wrong, the outcome is still right in {rate_in_words(survived)}: {how}."
            found.append(_redundancy(names or [agent], evidence, later, len(trials)))
    return found
