"""Decides whether a contract is broken. A rule must fail more often than its tolerance and chance can explain."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import exp, lgamma, log
from typing import Final

from msgspec import Struct

from whobroke.contracts.contract import Contract, Outcome, Requirement
from whobroke.contracts.deliveries import checked
from whobroke.model.run import Run
from whobroke.stats.intervals import wilson

_CHANCE: Final = 0.01
"""That a contract which is kept just within its tolerances is called broken."""
_WINDOWS: Final = (50, 200, 1000, 5000)
"""So many of the latest payloads are also judged alone, or a long healthy past would hide a new fault."""


class Broken(Struct):
    sender: str
    consumer: str
    path: str
    expected: str
    actual: str
    count: int
    n: int
    interval: tuple[float, float]
    """Of the share that break the rule."""
    latest_only: bool
    example: str
    contract: str

    @property
    def found(self) -> str:
        low, high = self.interval
        among = f"the latest {self.n:,}" if self.latest_only else f"{self.n:,}"
        return f"{self.actual} in {self.count:,} of {among} ({low * 100:.0f}\u2013{high:.0%})"


class ContractState(Struct):
    sender: str
    consumer: str
    contract: str
    payloads: int
    state: str


class Verification(Struct):
    broken: list[Broken]
    contracts: list[ContractState]
    schema_version: int = 1


def at_least(count: int, n: int, share: float) -> float:
    """The chance of so many events or more in `n` tries. Where that is likely, simply 1."""
    if count <= n * share or share <= 0:
        return float(count <= n * share)
    ways = lgamma(n + 1) - lgamma(count + 1) - lgamma(n - count + 1)
    term, total = exp(ways + count * log(share) + (n - count) * log(1 - share)), 0.0
    for events in range(count, n + 1):
        total += term
        if (term := term * (n - events) / (events + 1) * share / (1 - share)) <= 1e-9 * total:
            break
    return total


class Tally:
    def __init__(self, contract: Contract) -> None:
        self.contract, self.payloads = contract, 0
        self._broke: defaultdict[Requirement, array[int]] = defaultdict(lambda: array("q"))
        self._skipped: defaultdict[Requirement, array[int]] = defaultdict(lambda: array("q"))
        self._charged: defaultdict[Requirement, Counter[str]] = defaultdict(Counter)
        self._last: dict[Requirement, tuple[str, str]] = {}

    def add(self, outcome: Outcome, example: str, charge: Callable[[Requirement], str]) -> None:
        for rule, actual in outcome.broken.items():
            self._broke[rule].append(self.payloads)
            self._charged[rule][charge(rule)] += 1
            self._last[rule] = actual, example
        for rule in outcome.skipped:
            self._skipped[rule].append(self.payloads)
        self.payloads += 1

    def broken(self) -> list[Broken]:
        """A field that is missing is not also reported as empty."""
        starts = [0, *(self.payloads - window for window in _WINDOWS if 2 * window <= self.payloads)]
        tests = len(starts) * max(1, 2 * len(self.contract.paths) + len(self.contract.fills))
        found: dict[tuple[str, str], Broken] = {}
        for rule in sorted(self._broke, key=lambda rule: rule.is_fill):
            counts = [self._counts(rule, start) for start in starts]
            sure = [(count, n) for count, n in counts if n and at_least(count, n, rule.tolerance) < _CHANCE / tests]
            if sure:
                count, n = sure[0] if sure[0] == counts[0] else max(sure, key=lambda each: each[0] / each[1])
                sender, (actual, example) = self._charged[rule].most_common(1)[0][0], self._last[rule]
                broken = Broken(
                    sender,
                    self.contract.terms.consumer,
                    rule.path,
                    rule.expected,
                    actual,
                    count,
                    n,
                    wilson(count / n, n),
                    (count, n) != counts[0],
                    example,
                    self.contract.place,
                )
                found.setdefault((rule.path, "present" if rule.is_fill else rule.expected), broken)
        return list(found.values())

    def _counts(self, rule: Requirement, start: int) -> tuple[int, int]:
        broke, skipped = (len(each) - bisect_left(each, start) for each in (self._broke[rule], self._skipped[rule]))
        return broke, self.payloads - start - skipped


def concluded(tallies: Iterable[Tally]) -> Verification:
    found = Verification([], [])
    for tally in tallies:
        broken, terms = tally.broken(), tally.contract.terms
        # Even if all of so few payloads were wrong, that might pass for chance.
        lax = max([terms.tolerance, *(min(0.1, rule.tolerance) for rule in tally.contract.fills.values())])
        state = "broken" if broken else "holds" if tally.payloads and lax**tally.payloads < _CHANCE**3 else "unknown"
        found.broken += broken
        found.contracts.append(ContractState(terms.sender, terms.consumer, tally.contract.place, tally.payloads, state))
    return found


def verify_runs(runs: Iterable[Run], contracts: Sequence[Contract]) -> Verification:
    tallies = {contract: Tally(contract) for contract in contracts}
    for run in runs:
        for delivery, contract, outcome in checked(run, contracts):
            tallies[contract].add(outcome, run.id, partial(delivery.charged, contract))
    return concluded(tallies.values())
