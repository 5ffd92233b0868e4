"""Compares each version with the first, case by case."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Final, Literal

from msgspec import Struct

from whobroke.evals.results import AgentTry, Trial, together, total
from whobroke.model.verdict import Estimate
from whobroke.stats.intervals import of_mean, rate_of_count
from whobroke.stats.paired import paired_interval
from whobroke.stats.rates import Rate, rate_of, tallies

_ADDS_WITHIN: Final = 0.1
Trials = Sequence[tuple[str, Trial]]
"""Each with the id of its recording."""
ByCase = Mapping[str, float]


class Contrast(Struct):
    """An arm as a whole, or one receiver in it. Differences are from the first arm, on the cases that both have."""

    recovery: Rate
    gain: Estimate | None
    tokens: Estimate | None
    more_tokens: Estimate | None
    cost_usd: Estimate | None
    more_cost_usd: Estimate | None


class Sum(Struct):
    """How far the gain of two changes together is from the sum of their own gains."""

    arms: tuple[str, str]
    excess: Estimate
    verdict: Literal["add", "overlap", "reinforce", "unclear"]


class HandedItem(Struct):
    """What a receiver was handed in this arm and not in the first, among the cases that failed there."""

    receiver: str
    path: str
    digest: str | None
    """None stands for any item at this path."""
    flipped: Rate
    """The share of the cases that recovered in which it was so handed, and `others` that of those that did not."""
    others: Rate


class ArmTrials:
    """The trials of one arm, as they went for the whole system or for one receiver."""

    def __init__(self, trials: Trials, receiver: str | None, checks_whole: bool) -> None:
        self.trials, self._receiver, self._checks_whole = trials, receiver, checks_whole
        self.outcomes = [(case, self._passed(trial)) for case, trial in trials]
        self.rates = {str(case): passed / tried for case, (passed, tried) in tallies(self.outcomes).items()}

    def steps(self, trial: Trial) -> list[AgentTry]:
        return [step for step in trial.steps if self._receiver in (None, step.agent)]

    def _passed(self, trial: Trial) -> bool | None:
        """An agent's last try counts. With no checks of the whole, the whole passes if every receiver does."""
        last = {step.agent: step for step in self.steps(trial)}.values()
        if self._receiver:
            return next((step.passed for step in last), None)
        if self._checks_whole or not trial.passed:
            return trial.passed
        return together(verdict for step in last for verdict in step.verdicts) and all(not step.error for step in last)

    def means(self, amount: Callable[[Trial | AgentTry], float | None]) -> ByCase:
        found = defaultdict(list)
        for (case, trial), (_, passed) in zip(self.trials, self.outcomes, strict=True):
            value = total(map(amount, self.steps(trial))) if self._receiver else amount(trial)
            if value is not None and passed is not None:
                found[case].append(value)
        return {case: fmean(values) for case, values in found.items()}


def _mean(values: Sequence[float]) -> Estimate | None:
    if not values:
        return None
    return Estimate(fmean(values), len(values), of_mean(fmean(values), stdev(values) if values[1:] else 0, len(values)))


def _less(one: ByCase, other: ByCase) -> dict[str, float]:
    return {case: one[case] - other[case] for case in one if case in other}


def gain(view: ArmTrials, first: ArmTrials) -> Estimate | None:
    gains = list(_less(view.rates, first.rates).values())
    return Estimate(fmean(gains), len(gains), paired_interval(gains)) if gains else None


def contrast(view: ArmTrials, first: ArmTrials) -> Contrast:
    figures: list[Estimate | None] = []
    for amount in (lambda work: work.tokens, lambda work: work.usd):
        own = view.means(amount)
        more = [] if view is first else list(_less(own, first.means(amount)).values())
        figures += [_mean(list(own.values())), _mean(more)]
    return Contrast(rate_of(view.outcomes), None if view is first else gain(view, first), *figures)


def sum_of(names: tuple[str, str], first: ArmTrials, one: ArmTrials, other: ArmTrials, both: ArmTrials) -> Sum | None:
    halves = [each / 2 for each in _less(_less(both.rates, one.rates), _less(other.rates, first.rates)).values()]
    if not halves:
        return None
    low, high = (2 * end for end in paired_interval(halves))
    excess = Estimate(2 * fmean(halves), len(halves), (low, high))
    if max(-low, high) <= _ADDS_WITHIN:
        return Sum(names, excess, "add")
    return Sum(names, excess, "overlap" if high < 0 else "reinforce" if low > 0 else "unclear")


def flipped_items(receiver: str, view: ArmTrials, first: ArmTrials) -> list[HandedItem]:
    """Each path, with those of its items that most tell the cases that recovered from the rest."""

    def handed(side: ArmTrials) -> dict[str, set[str]]:
        found = defaultdict[str, set[str]](set)
        for case, trial in side.trials:
            found[case] |= {item for step in side.steps(trial) if step.agent == receiver for item in step.items}
        return found

    now, before, sizes = handed(view), handed(first), Counter[bool]()
    counts: defaultdict[tuple[str, str | None], Counter[bool]] = defaultdict(Counter)
    for case in (each for each, rate in first.rates.items() if rate < 0.5 and each in view.rates):
        sizes[flipped := view.rates[case] > 0.5] += 1
        new = [item.rpartition("#")[::2] for item in now[case] - before[case]]
        for key in {*new, *((path, None) for path, _ in new)}:
            counts[key][flipped] += 1

    def rank(key: tuple[str, str | None]) -> tuple[bool, float, str]:
        lean = counts[key][True] / sizes[True] - counts[key][False] / max(sizes[False], 1) / 2
        return key[1] is not None, -lean, str(key)

    telling = sorted((key for key, seen in counts.items() if seen[True] >= max(3, sizes[True] / 10)), key=rank)
    paths = [key for key in telling if key[1] is None][:6]
    return [
        HandedItem(receiver, *key, *(rate_of_count(counts[key][side], sizes[side]) for side in (True, False)))
        for key in (*paths, *[key for key in telling if key[1]][:6])
    ]
