"""Works out what each agent adds to each run, what it chooses, and what that costs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from statistics import fmean, stdev
from typing import Any, Final

from whobroke.debug.one_run.explanation import looks_healthy
from whobroke.model.limits import BOARD
from whobroke.model.run import Call, Run, Turn
from whobroke.model.settings import Settings
from whobroke.model.verdict import Estimate
from whobroke.pricing import call_cost
from whobroke.signals.cost import totals
from whobroke.signals.views import own_seconds
from whobroke.stats.intervals import of_mean, wilson
from whobroke.text.words import texts_in, words

ENOUGH: Final = 20
"""Runs that an agent must have before anything is said of its habits."""
_MINORITY: Final = 0.05
_FEW_VALUES: Final = 12
_MOST_TEXT: Final = 50_000


@dataclass(eq=False)
class ReviewedTurn:
    """One turn."""

    job: "ReviewedRun"
    index: int
    turn: Turn
    seconds: float
    """Its own, without the wait for delegates."""
    calls: list[Call] = field(default_factory=list)
    senders: list["ReviewedTurn"] = field(default_factory=list)
    receivers: list["ReviewedTurn"] = field(default_factory=list)
    cost: float | None = 0.0
    tokens: int | None = 0

    @property
    def agent(self) -> str:
        return self.turn.agent

    @property
    def models(self) -> list[Call]:
        return [call for call in self.calls if call.kind == "model"]

    @property
    def tools(self) -> list[Call]:
        return [call for call in self.calls if call.kind == "tool" and call.name != BOARD]

    @cached_property
    def adds(self) -> Any:
        """Its output, less the fields that it was given as they are."""
        given, gave = self.turn.input, self.turn.output
        if type(given) is dict and type(gave) is dict:
            return {key: value for key, value in gave.items() if key not in given or given[key] != value}
        return gave

    @cached_property
    def choices(self) -> dict[str, str]:
        """What might be a choice: where the work went, which tools it used, and each short value that it adds."""
        found = {"where the work goes": " + ".join(sorted({each.agent for each in self.receivers}))}
        found["which tools to use"] = " + ".join(sorted({call.name for call in self.tools}))
        fields = self.adds if type(self.adds) is dict else {"": self.adds}
        for name, value in list(fields.items())[:40]:
            if type(value) is bool or (type(value) is str and 0 < len(value) <= 40 and value.count(" ") < 3):
                found[f"`{name}`" if name else "its answer"] = str(value).casefold().strip(" .")
        return found


class ReviewedRun:
    """One run."""

    def __init__(self, run: Run, served: list[str], settings: Settings) -> None:
        self.run, self.served, self.healthy = run, served, looks_healthy(run, settings)
        self.seconds, used = (run.end - run.start) / 1e9, totals(run, settings.prices)
        self.cost = used.cost_usd
        self.tokens = None if None in (used.input_tokens, used.output_tokens) else sum(filter(None, used[1:3]))
        self.works = [
            ReviewedTurn(self, n, *pair) for n, pair in enumerate(zip(run.turns, own_seconds(run), strict=True))
        ]
        for call in (each for each in run.calls if each.turn >= 0):
            (work := self.works[call.turn]).calls.append(call)
            if call.kind == "model" and (call.usage or not call.error):
                cost, usage = call_cost(call, settings.prices), call.usage
                work.cost = None if cost is None or work.cost is None else work.cost + cost
                counted = usage and work.tokens is not None
                work.tokens = (
                    (work.tokens or 0) + (usage.input or 0) + (usage.output or 0) if usage and counted else None
                )
        self.links = [(self.works[h.sender], self.works[h.receiver]) for h in run.handoffs if h.kind != "return"]
        for sender, receiver in self.links:
            sender.receivers.append(receiver)
            receiver.senders.append(sender)

    @cached_property
    def critical(self) -> list[ReviewedTurn]:
        """The turns that the end had to wait for: the last to end, its delegates likewise, and so on backwards."""
        children = defaultdict[int, list[ReviewedTurn]](list)
        for work in sorted(self.works, key=lambda each: each.turn.end):
            children[work.turn.parent].append(work)
        found, pending = [], [-1]
        while pending:
            start = None
            for work in reversed(children[pending.pop()]):
                turn = work.turn
                if start is None or turn.end - (turn.end - turn.start) // 10 <= start:  # Clocks are not exact.
                    found.append(work)
                    pending.append(work.index)
                    start = turn.start
        return sorted(found, key=lambda each: each.index)

    def wait_before(self, work: ReviewedTurn) -> float:
        """From the end of its last sender, if the work was passed on."""
        ended = [each.turn.end for each in work.senders if work.turn.parent < 0]
        return max(0.0, (work.turn.start - max(ended)) / 1e9) if ended else 0.0


class Anatomy:
    def __init__(self, jobs: Sequence[ReviewedRun], settings: Settings) -> None:
        self.jobs, self.settings = jobs, settings
        self.works: dict[str, list[ReviewedTurn]] = {}
        for work in (work for job in jobs for work in job.works):
            self.works.setdefault(work.agent, []).append(work)
        self.firsts = {name: list({id(w.job): w for w in own[::-1]}.values())[::-1] for name, own in self.works.items()}
        """Each agent's first turn in each run."""
        self.choices = {name: dict(_choices(own)) for name, own in self.works.items()}
        self.sees_models = any(call.kind == "model" for job in jobs for call in job.run.calls)
        # Where other runs' model calls are counted and priced, a run without any took nothing.
        counted, priced = any(job.tokens for job in jobs), any(job.cost for job in jobs)
        for job in (each for each in jobs if not any(call.kind == "model" for call in each.run.calls)):
            job.tokens, job.cost = 0 if counted else job.tokens, 0.0 if priced else job.cost

    def is_known(self, agent: str) -> bool:
        return len(self.firsts[agent]) >= ENOUGH

    def uses_model(self, agent: str) -> bool:
        return any(work.models for work in self.works[agent])

    def tools_of(self, agent: str) -> list[str]:
        return [name for name, _ in Counter(c.name for work in self.works[agent] for c in work.tools).most_common()]

    def routes(self, agent: str) -> bool:
        return "where the work goes" in self.choices[agent]

    def usual_neighbour(self, agent: str, side: str) -> str | None:
        """The one agent that nearly always hands it work, or that gets its work: `senders` or `receivers`."""
        own = [work for work in self.works[agent] if not work.turn.error]
        counts = Counter(frozenset(each.agent for each in getattr(work, side)) for work in own)
        for names, count in counts.most_common(1):
            if len(names) == 1 and count >= (1 - _MINORITY) * len(own) and agent not in names:
                return str(next(iter(names)))
        return None


def _choices(works: Sequence[ReviewedTurn]) -> Iterator[tuple[str, Counter[str]]]:
    """Those with a few values, of which more than one is common. A failure that ends the work is no choice."""
    values = defaultdict[str, Counter[str]](Counter)
    for work in (sound := [each for each in works if not each.turn.error]):
        for what, value in work.choices.items():
            values[what][value] += 1
    for what, counts in values.items():
        few = len(counts) <= max(2, min(_FEW_VALUES, counts.total() // 4)) or what[0] == "w"
        if few and counts.total() >= len(sound) / 2 and max(counts.values()) <= (1 - _MINORITY) * counts.total():
            yield what, counts


def words_of(payload: Any) -> list[str]:
    """Of its values, and not of its keys."""
    return words(" ".join(islice(texts_in(payload), 2000))[:_MOST_TEXT])


def share(count: float, n: int) -> Estimate:
    return Estimate(count / n, n, wilson(count / n, n))


def mean(values: Iterable[float | None]) -> Estimate | None:
    """Of those that are known."""
    if not (known := [value for value in values if value is not None]):
        return None
    return Estimate(level := fmean(known), len(known), of_mean(level, stdev(known) if known[1:] else 0.0, len(known)))
