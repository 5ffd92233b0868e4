"""Proposes a simpler design, and recomputes the recorded runs as they would have gone under it."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Final, NamedTuple

from whobroke.debug.one_run.ranking import rank
from whobroke.model.path import path_of
from whobroke.model.text import listing
from whobroke.review.anatomy import Anatomy, ReviewedRun, ReviewedTurn, mean, share, words_of
from whobroke.review.redundancy import Redundant
from whobroke.review.repetition import Sequential
from whobroke.review.result import Design, Figures, ProposedStep, Role, Waste
from whobroke.signals.findings.language import EMPTY_WORDS
from whobroke.stats.intervals import percent

_RESTATED: Final = 0.6
CACHED_FOR: Final = "1 hour"


class Projection(NamedTuple):
    seconds: float
    handoffs: float
    tokens: float | None
    cost: float | None
    healthy: bool


def figures(outcomes: Sequence[Projection]) -> Figures:
    seconds, handoffs, tokens, cost, healthy = zip(*outcomes, strict=True)
    return Figures(mean(seconds), mean(handoffs), mean(tokens), mean(cost), share(sum(healthy), len(healthy)))


def as_recorded(job: ReviewedRun) -> Projection:
    return Projection(job.seconds, len(job.links), job.tokens, job.cost, job.healthy)


class Planner:
    def __init__(
        self, anatomy: Anatomy, spare: Sequence[Redundant], in_a_row: Sequence[Sequential], repeats: Sequence[Waste]
    ) -> None:
        self._anatomy, self._caught = anatomy, {work.job for each in spare for work in each.caught}
        self._steps = [
            ProposedStep("drop", list(filter(None, (each.agent, each.heir))), each.waste.text) for each in spare
        ]
        self._home: dict[str, str | None] = {each.agent: each.heir for each in spare}
        self._silenced = set(self._home)
        """Those whose model calls are no longer made."""
        self._restating: set[str] = set()
        for step in self._merges():
            self._steps.append(step)
            self._home[step.agents[0]] = step.agents[1]
        self._parallel = [each for each in in_a_row if self._silenced.isdisjoint(each.waste.agents)]
        self._steps += [ProposedStep("parallel", each.waste.agents, each.waste.text) for each in self._parallel]
        served = [
            job
            for job in anatomy.jobs
            if CACHED_FOR in job.served and job.tokens != 0 and (job.tokens or not anatomy.sees_models)
        ]
        worth_it = len(served) >= max(3, len(anatomy.jobs) / 100) and any(not each.agents for each in repeats)
        self._cached = set(served) if worth_it else set()
        if self._cached:
            why = f"Kept for {CACHED_FOR}, it would spare the model {len(served):,} of {len(anatomy.jobs):,} runs."
            self._steps.append(ProposedStep("cache", [], why))

    def _final(self, agent: str | None) -> str | None:
        while agent in self._home:
            agent = self._home[agent]
        return agent

    def _merges(self) -> Iterator[ProposedStep]:
        """Each is decided with those before it in place."""
        anatomy = self._anatomy
        candidates = [name for name in anatomy.works if anatomy.is_known(name) and name not in self._home]
        for agent in candidates if anatomy.sees_models else ():
            if (heir := self._reader(agent)) and (drawn := self._restates(agent)) and self._final(heir) != agent:
                self._silenced.add(agent)
                self._restating.add(agent)
                why = (
                    f"{agent} calls no tool and chooses nothing, and {percent(drawn)} of its words are from its input. "
                )
                yield ProposedStep(
                    "merge", [agent, heir], why + f"{heir} could read that input itself, in one model call."
                )
        for agent in candidates if anatomy.sees_models else ():
            heir = self._keeper(agent)
            if heir and agent not in self._home and not (anatomy.uses_model(agent) or anatomy.routes(agent)):
                yield ProposedStep(
                    "merge", [agent, heir], f"{agent} asks no model, so it can be a function that {heir} calls."
                )

    def _keeper(self, agent: str) -> str | None:
        """The nearest agent before it that stays. One that has moved on into a later agent is passed over."""
        seen, before = {agent}, self._anatomy.usual_neighbour(agent, "senders")
        while before in self._restating and before not in seen:
            seen.add(before)
            before = self._anatomy.usual_neighbour(before, "senders")
        return None if (found := self._final(before)) == agent else found

    def _reader(self, agent: str) -> str | None:
        """The next agent that asks a model, on a way that never branches. A judge cannot do a writer's work."""
        anatomy, seen, after = self._anatomy, {agent}, self._anatomy.usual_neighbour(agent, "receivers")
        while after and after not in seen and not anatomy.uses_model(after):
            seen.add(after)
            after = anatomy.usual_neighbour(after, "receivers")
        return after if after and after not in seen and after not in self._home and self._texts(after) else None

    def _texts(self, agent: str) -> list[ReviewedTurn]:
        """The turns in which it writes prose, if it does so in half of them."""
        works = self._anatomy.works[agent]
        found = [work for work in works if work.turn.input is not None and len(words_of(work.adds)) > 8]
        return found if len(found) >= len(works) / 2 else []

    def _restates(self, agent: str) -> float | None:
        """The share of its words that it was given, if it only rewrites, and saves its reader no long text."""
        anatomy, works = self._anatomy, self._texts(agent)
        if anatomy.tools_of(agent) or anatomy.choices[agent] or not anatomy.uses_model(agent):
            return None
        if not works or any(each.turn.parent >= 0 for w in works for each in (w, *w.receivers)):
            return None
        said = [(set(words_of(w.adds)) - EMPTY_WORDS, set(words_of(w.turn.input))) for w in works]
        drawn = fmean(len(own & given) / max(1, len(own)) for own, given in said)
        varies = len({frozenset(own) for own, _ in said}) >= len(said) / 4
        return drawn if drawn >= _RESTATED and varies else None

    def design(self) -> Design:
        staying = [name for name in self._anatomy.works if name not in self._home]
        projected = figures(list(map(self._projected, self._anatomy.jobs))) if self._steps else None
        return Design(self._steps, list(map(self._role, staying)), projected)

    def _role(self, agent: str) -> Role:
        anatomy = self._anatomy
        taken = [name for name in anatomy.works if name != agent and self._final(name) == agent]
        working = [name for name in (agent, *taken) if name not in self._silenced]
        choices = list(dict.fromkeys(what for name in working for what in anatomy.choices[name]))
        tools = list(dict.fromkeys(tool for name in working for tool in anatomy.tools_of(name)))
        fields = [key for name in working for w in anatomy.works[name][:50] if type(w.adds) is dict for key in w.adds]
        fields = [name for name in dict.fromkeys(f"`{key}`" for key in fields) if name not in choices]
        parts = [
            f"{verb} {listing(names)}"
            for verb, names in (("decides", choices), ("calls", tools), ("writes", fields))
            if names
        ]
        parts += ["checks its output against a schema"] * any(
            s.action == "drop" and s.agents[0] in taken and "verdict" in s.why for s in self._steps
        )
        return Role(agent, taken, "; ".join(parts) or "writes its answer")

    def _projected(self, job: ReviewedRun) -> Projection:
        """Only time on the critical path is saved. A reader pays for the longer text that it now reads itself."""
        if job in self._cached:
            return Projection(0.0, 0, job.tokens and 0, job.cost and 0, job.healthy)
        seconds, tokens, cost = job.seconds, job.tokens, job.cost
        for work in (each for each in job.works if each.agent in self._home):
            silent, critical = work.agent in self._silenced, work in job.critical
            seconds -= (job.wait_before(work) + work.seconds * silent) * critical
            if silent and work.tokens is not None:
                kept = _reread(work) if work.agent in self._restating else 0
                tokens = tokens and tokens - work.tokens + kept
                cost = cost and cost - (work.cost or 0) * (1 - kept / (work.tokens or 1))
        seconds -= sum(each.saves.get(job, 0) for each in self._parallel)
        return Projection(max(0.0, seconds), self._handoffs(job), tokens, cost and max(0.0, cost), self._healthy(job))

    def _handoffs(self, job: ReviewedRun) -> int:
        """Each turn that stays is handed its work once from each other agent that stays."""
        sources: dict[ReviewedTurn, set[str]] = {}
        for work in job.works:
            stay = (sources.get(each, set()) if each.agent in self._home else {each.agent} for each in work.senders)
            sources[work] = set[str]().union(*stay)
        return sum(len(sources[work] - {work.agent}) for work in job.works if work.agent not in self._home)

    def _healthy(self, job: ReviewedRun) -> bool:
        """What a dropped validator caught now fails, and what failed only by a dropped agent's error does not."""
        if job.healthy or job in self._caught:
            return job not in self._caught
        causes = rank([path_of(job.run)], self._anatomy.settings, None)[:1]
        raised = {work.agent for work in job.works if work.turn.error}
        return bool(raised) and raised <= self._silenced and all(each.component in raised for each in causes)


def _reread(work: ReviewedTurn) -> int:
    """A rewriter's input in place of its output, unless its reader is given that input already."""
    usage = next((call.usage for call in work.models if call.usage), None)
    given = work.turn.input
    shared = type(given) is dict and all(
        type(r.turn.input) is dict and given.keys() <= r.turn.input.keys() for r in work.receivers
    )
    return 0 if shared or not usage else max(0, (usage.input or 0) - (usage.output or 0))
