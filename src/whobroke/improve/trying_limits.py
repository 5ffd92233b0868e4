"""Shows what a set of limits would have done to recorded runs. They go through the guard itself, by their own clock."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from math import ceil
from typing import Final

from msgspec import Struct

from whobroke.debug.one_run.explanation import looks_healthy
from whobroke.guard import Guard, GuardedRun
from whobroke.guard.adapting import begin, think
from whobroke.guard.budget import exact
from whobroke.model.limits import BOARD
from whobroke.model.path import Path, Step, path_of
from whobroke.model.run import Call, Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import Estimate
from whobroke.pricing import call_cost
from whobroke.signals.cost import totals
from whobroke.stats.intervals import wilson

_EXAMPLES: Final = 3


class Example(Struct):
    run: str
    step: int
    message: str


class LimitEffect(Struct):
    reason: str
    ends_run: bool
    runs: Estimate
    count: int
    looked_healthy: int
    """Of those runs, the ones with no error, finding or bad score: what the limit might have spoilt."""
    examples: list[Example]


class Usual(Struct):
    """Among the runs that look healthy."""

    what: str
    runs: int
    median: float
    p99: float | None
    most: float


class LimitsTried(Struct, kw_only=True):
    schema_version: int = 1
    runs: int
    stopped: Estimate | None
    effects: list[LimitEffect]
    spent_usd: float | None
    saved_usd: float | None
    saved_tokens: int | None
    saved_seconds: float
    unpriced_calls: int
    unchecked_calls: int
    """Tool calls whose arguments a limit needs, and the traces lack."""
    usual: list[Usual]


@dataclass
class _Tally:
    count: int = 0
    healthy: int = 0
    examples: list[Example] = field(default_factory=list)


def try_limits(runs: Iterable[Run], guard: Guard, settings: Settings) -> LimitsTried:
    """The guard must be one that only watches, since the recording goes on whatever it says."""
    tallies: defaultdict[tuple[str, bool], _Tally] = defaultdict(_Tally)
    usual = {what: array("d") for what in ("hops", "usd", "tokens", "seconds")}
    total = stopped = unpriced = priced = counted = saved_tokens = unchecked = 0
    spent = saved = seconds = 0.0
    for run in (each for each in runs if each.turns or each.calls):
        replayed, healthy = _Replayed(path_of(run), guard, settings), looks_healthy(run, settings)
        for key, example in replayed.met.items():
            tally = tallies[key]
            tally.count, tally.healthy = tally.count + 1, tally.healthy + healthy
            tally.examples += [example] * (len(tally.examples) < _EXAMPLES)
        total, unchecked, stopped = total + 1, unchecked + replayed.unchecked, stopped + bool(replayed.stopped_at)
        for call, cost, tokens, is_saved in replayed.model_calls:
            priced, counted = priced + (cost is not None), counted + bool(call.usage)
            unpriced, spent = unpriced + (cost is None and not call.error), spent + (cost or 0)
            saved, saved_tokens = saved + (cost or 0) * is_saved, saved_tokens + tokens * is_saved
        seconds += max(0, run.end - (replayed.stopped_at or run.end)) / 1e9
        if healthy:
            used = totals(run, settings.prices)
            tokens_used = None if used.input_tokens is None else used.input_tokens + (used.output_tokens or 0)
            for what, value in zip(
                usual, (replayed.hops, used.cost_usd, tokens_used, (run.end - run.start) / 1e9), strict=True
            ):
                usual[what].extend([] if value is None else [value])

    def share(count: int) -> Estimate:
        return Estimate(count / total, total, wilson(count / total, total))

    ranked = sorted(tallies.items(), key=lambda each: (not each[0][1], -each[1].count))
    return LimitsTried(
        runs=total,
        stopped=share(stopped) if total else None,
        effects=[LimitEffect(*key, share(each.count), each.count, each.healthy, each.examples) for key, each in ranked],
        spent_usd=round(spent, 10) if priced else None,
        saved_usd=round(saved, 10) if priced else None,
        saved_tokens=saved_tokens if counted else None,
        saved_seconds=round(seconds, 3),
        unpriced_calls=unpriced,
        unchecked_calls=unchecked,
        usual=[_usual(what, sorted(values)) for what, values in usual.items() if values],
    )


def _usual(what: str, values: list[float]) -> Usual:
    count = len(values)
    return Usual(what, count, values[count // 2], values[ceil(0.99 * count) - 1] if count >= 100 else None, values[-1])


class _Replayed:
    """A call is charged when it ends, so one that was under way at the stop is not saved."""

    def __init__(self, path: Path, guard: Guard, settings: Settings) -> None:
        self._path, self._now = path, path.run.start
        self.met: dict[tuple[str, bool], Example] = {}
        self.model_calls: list[tuple[Call, float | None, int, bool]] = []
        self.stopped_at: int | None = None
        self.unchecked, self._senders = 0, defaultdict[int, list[str]](list)
        for handoff in (each for each in path.run.handoffs if each.kind != "return"):
            self._senders[handoff.receiver].append(path.run.turns[handoff.sender].agent)
        self.hops = len(self._senders)
        run, under_way = guard.run(clock=lambda: (self._now - path.run.start) / 1e9), list[tuple[int, int, int]]()
        for step in path.steps:
            self._now = max(self._now, step.time)
            while under_way and under_way[0][0] <= self._now:
                run.spending.charge(*heappop(under_way)[1:])
            if not self.stopped_at:
                self._meet(run, step)
            if (call := step.call) and step.kind == "model":
                cost, usage = call_cost(call, settings.prices), call.usage
                tokens = (usage.input or 0) + (usage.output or 0) if usage else 0
                self.model_calls.append((call, cost, tokens, bool(self.stopped_at)))
                heappush(under_way, (call.end, exact(cost or 0), tokens))

    def _meet(self, run: GuardedRun, step: Step) -> None:
        limits, handoff = run.guard.limits, step.handoff
        if step.kind == "model":
            think(run, step.agent)
        elif step.kind == "tool" and step.name != BOARD:
            needed = limits.max_same_calls or limits.max_rounds or run.guard.record_of(step.name, None)
            if step.arguments is not None:
                run.tool(step.name, step.arguments, agent=step.agent)
            elif needed:
                self.unchecked += 1
                run.traffic.made_progress()
        elif handoff and handoff.kind != "return" and (senders := self._senders.pop(handoff.receiver, None)):
            if handoff.payload is not None and len(senders) == 1:
                run.handoff(step.agent, step.name, handoff.payload)
            begin(run, step.name, senders)
        for refusal in run.ledger.refusals:
            self.met.setdefault(
                (refusal.reason, refusal.ends_run), Example(self._path.run.id, step.number, refusal.message)
            )
        run.ledger.refusals.clear()
        self.stopped_at = self._now if run.stopped else None
