"""Finds where a system loses the quality that its agents have alone.

A mark is something that some trials have, such as a field that did not arrive. It is a seam if trials fail more often
with it, and it is more common than the agents' own errors would make it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from statistics import fmean
from typing import Final, Literal, NamedTuple

from msgspec import Struct

from whobroke.evals.drift import feature_words
from whobroke.evals.results import AgentTry, Trial
from whobroke.evals.topology import Topology
from whobroke.model.text import listing
from whobroke.stats.intervals import rate_in_words
from whobroke.stats.rates import apart, bounds, rate_of, shares

Kind = Literal["handoff", "misrouting", "correlated_errors", "missed_retry", "in_place"]
_ALWAYS: Final = 0.95
_MOST: Final = 3


class Seam(Struct):
    kind: Kind
    sender: str | None
    receiver: str | None
    agents: list[str]
    explains: float | None
    """How much of the rate it costs. None if every trial has it, so that there is nothing to compare with."""
    evidence: str


class Mark(NamedTuple):
    kind: Kind
    sender: str
    receiver: str
    words: str


@dataclass
class SeamSearch:
    trials: Sequence[Trial]
    alone: Mapping[str, Sequence[Trial]]
    rates: Mapping[str, float]
    """Of the agents alone."""
    topology: Topology
    routing_checks: set[str]

    def __post_init__(self) -> None:
        self._order = self.topology.agents
        self._routers = {part.agent for part in self.topology.walk() if part.kind == "branches"} - {""}
        self._usual = {agent: _usual(own) for agent, own in self.alone.items()}

    def seams(self) -> list[Seam]:
        marks: defaultdict[Mark, set[int]] = defaultdict(set)
        allowed: dict[Mark, float] = {}
        for index, trial in enumerate(self.trials):
            for mark, allowance in self._marks(trial) if trial.outcome is not None else ():
                marks[mark].add(index)
                allowed[mark] = allowance
        found, left = self._by_contrast(marks, allowed)
        found += self._redundancy_lost(left)
        named = {agent for seam in found for agent in seam.agents}
        found += [seam for seam in self._in_place(left) if seam.agents[0] not in named]
        return sorted(found, key=lambda seam: -(seam.explains or 0))[:_MOST] or self._constant(marks)[:_MOST]

    def _marks(self, trial: Trial) -> Iterator[tuple[Mark, float]]:
        """Each with the share of trials that agents' own errors could give it."""
        for verdict in trial.verdicts:
            if verdict.passed is False and verdict.check in self.routing_checks and trial.steps:
                chooser = next(
                    (step.agent for step in trial.steps if step.agent in self._routers), trial.steps[0].agent
                )
                yield Mark("misrouting", chooser, "", f"the check {verdict.check} fails"), self._own_errors([chooser])
            elif verdict.passed is False and verdict.at:
                yield Mark("handoff", *verdict.at, f"the check {verdict.check} fails"), self._own_errors(verdict.at[:1])
        for step in trial.first_steps():
            for sender, kind, what in ((loss.sender, loss.kind, loss.what) for loss in step.lost):
                words = {
                    "dropped": f"{what} leaves {sender} and does not reach {step.agent}",
                    "changed": f"{what} reaches {step.agent} changed",
                    "withheld": f"{sender} is given {what} and does not hand it on",
                }[kind]
                yield Mark("handoff", sender, step.agent, words), self._own_errors([sender] * (kind == "withheld"))
            if step.sender and step.shape:
                upstream = self._order[: self._order.index(step.agent)] if step.agent in self._order else []
                for feature in sorted(self._usual.get(step.agent, set()).difference(step.shape)):
                    yield self._unlike(step.sender, step.agent, feature), self._own_errors(upstream)

    def _unlike(self, sender: str, receiver: str, feature: str) -> Mark:
        return Mark("handoff", sender, receiver, f"unlike its own cases, {receiver} gets no {feature_words(feature)}")

    def _own_errors(self, agents: Sequence[str]) -> float:
        return 1 - prod(self.rates.get(agent, 1.0) for agent in agents)

    def _by_contrast(
        self, marks: Mapping[Mark, set[int]], allowed: Mapping[Mark, float]
    ) -> tuple[list[Seam], set[int]]:
        """The dearest mark, and then again among the trials without it, so that its echoes further on drop out."""
        trials, found = self.trials, list[Seam]()
        left = {index for index, trial in enumerate(trials) if trial.outcome is not None}
        scored, tail = len(left), 0.025 / max(1, len({frozenset(each) for each in marks.values()}))
        reached: defaultdict[str, set[int]] = defaultdict(set)
        for index in left:
            for agent in ("", *(step.agent for step in trials[index].steps)):
                reached[agent].add(index)
        while len(found) < _MOST:
            candidates = []
            for mark, marked in marks.items():
                among = reached[mark.receiver] & left
                with_, without = (
                    [(trials[i].case, trials[i].outcome) for i in each] for each in (among & marked, among - marked)
                )
                if len(with_) < 3 or apart(good := shares(without), bad := shares(with_), tail)[0] <= 0:
                    continue
                common = [(trials[i].case, i in marked) for i in among]
                if bounds(shares(common))[0] > allowed[mark]:
                    cost = (len(with_) - allowed[mark] * len(among)) / scored * (fmean(good) - fmean(bad))
                    evidence = (
                        f"In {rate_in_words(rate_of(common))}, {mark.words}. The outcome is then right in "
                        f"{rate_in_words(rate_of(with_))}, and otherwise in {rate_in_words(rate_of(without))}."
                    )
                    candidates.append((mark, self._seam(mark, cost, evidence)))
            if not candidates:
                break
            dearest = max(seam.explains or 0 for _, seam in candidates)
            near = [each for each in candidates if (each[1].explains or 0) >= min(dearest, 0.8 * dearest)]
            mark, seam = min(near, key=lambda each: self._earliest(each[0]))
            found.append(seam)
            left -= marks[mark]
        return found, left

    def _earliest(self, mark: Mark) -> tuple[int, bool, bool]:
        """Of marks that explain about as much, the first on the way, and the one that says most."""
        place = self._order.index(mark.sender) if mark.sender in self._order else len(self._order)
        return place, mark.kind != "misrouting", mark.words.startswith(("unlike", "the check"))

    def _seam(self, mark: Mark, cost: float | None, evidence: str) -> Seam:
        return Seam(mark.kind, mark.sender, mark.receiver or None, [*filter(None, mark[1:3])], cost, evidence)

    def _constant(self, marks: Mapping[Mark, set[int]]) -> list[Seam]:
        """What an agent always has alone and never in place. Only the first such hand-off is named."""
        reached = Counter(
            step.agent for trial in self.trials if trial.outcome is not None for step in trial.first_steps()
        )
        for mark in sorted(marks, key=self._earliest):
            if mark.words.startswith("unlike") and len(marks[mark]) >= _ALWAYS * reached[mark.receiver]:
                evidence = f"In {len(marks[mark]):,} of {reached[mark.receiver]:,} trials, {mark.words}."
                return [self._seam(mark, None, f"{evidence} Too few trials differ to show that this is the cause.")]
        return []

    def _in_place(self, left: set[int]) -> Iterator[Seam]:
        """An agent that does worse than alone, although every step before it passed."""
        outcomes: defaultdict[str, list[tuple[str, bool | None]]] = defaultdict(list)
        senders: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for trial in (self.trials[index] for index in sorted(left)):
            for step in trial.first_steps():
                outcomes[step.agent].append((trial.case, step.passed))
                senders[step.agent][step.sender] += 1
                if step.passed is False:
                    break
        for agent, rate in self.rates.items():
            own, placed = shares((trial.case, trial.passed) for trial in self.alone[agent]), shares(outcomes[agent])
            if apart(own, placed, 0.025 / len(self.rates))[0] > 0:
                evidence = (
                    f"After steps that did not fail, {agent} passes {rate_in_words(rate_of(outcomes[agent]))}, and "
                    f"{rate:.0%} alone. What it is given in place differs from its own cases."
                )
                cost = len(outcomes[agent]) / len(self.trials) * (rate - fmean(placed))
                if agent in self._routers:
                    yield Seam("misrouting", agent, None, [agent], cost, evidence)
                else:
                    yield Seam("in_place", senders[agent].most_common(1)[0][0] or None, agent, [agent], cost, evidence)

    def _redundancy_lost(self, left: set[int]) -> Iterator[Seam]:
        for part in dict.fromkeys(self.topology.walk()):
            if part.kind in ("vote", "retry") and all(member.kind == "agent" for member in part.parts):
                members = [member.agent for member in part.parts] * (part.count if part.kind == "retry" else 1)
                tries = [
                    (self.trials[index], steps)
                    for index in sorted(left)
                    if (steps := [step for step in self.trials[index].steps if step.agent in members])
                ]
                if tries and set(members) <= self.rates.keys():
                    yield from self._failing_together(members, tries)
                    yield from self._not_retried(members, tries) if part.kind == "retry" else ()

    def _failing_together(self, members: list[str], tries: list[tuple[Trial, list[AgentTry]]]) -> Iterator[Seam]:
        """By their verdicts in place, or else by one and the same answer in a trial that failed."""
        others = {agent: rate for agent, rate in self.rates.items() if agent not in members}
        judged = [(t, steps) for t, steps in tries if all(step.passed is not None for step in steps)]
        if 2 * len(judged) >= len(tries):
            tries = [
                (t, steps)
                for t, steps in judged
                if all(s.passed is not False for s in t.steps[: t.steps.index(steps[0])])
            ]
            together = [(t.case, len(steps) >= len(members) and not any(s.passed for s in steps)) for t, steps in tries]
            each = rate_of((t.case, steps[0].passed) for t, steps in tries).value or 0.0
            chance = max(prod(1 - self.rates[agent] for agent in members), (1 - each) ** len(members))
        else:
            together = [
                (
                    t.case,
                    len(steps) >= len(members) and not t.outcome and len({step.gave for step in steps} - {""}) == 1,
                )
                for t, steps in tries
            ]
            chance = 1 - self.topology.reliability(others) * (1 - prod(1 - self.rates[agent] for agent in members))
        if (rate := rate_of(together)).interval[0] > chance:
            names = list(dict.fromkeys(members))
            who = listing(names) if len(names) > 1 else f"All {len(members)} tries of {names[0]}"
            evidence = f"{who} are wrong together in {rate_in_words(rate)}. By chance it would be {chance:.1%}."
            cost = ((rate.value or 0) - chance) * len(tries) / len(self.trials)
            yield Seam("correlated_errors", None, None, names, cost, evidence)

    def _not_retried(self, members: list[str], tries: list[tuple[Trial, list[AgentTry]]]) -> Iterator[Seam]:
        rate = rate_of(
            (t.case, len(steps) < len(members) and steps[-1].passed is False and not t.outcome) for t, steps in tries
        )
        if rate.interval[0] > 0.01:
            evidence = f"In {rate_in_words(rate)}, {members[0]} is wrong and is not asked again, though it could be."
            yield Seam("missed_retry", None, None, members[:1], rate.passed / len(self.trials), evidence)


def _usual(own: Sequence[Trial]) -> set[str]:
    counts = Counter(feature for trial in own for feature in trial.shape)
    return {feature for feature, count in counts.items() if count >= _ALWAYS * len(own)}
