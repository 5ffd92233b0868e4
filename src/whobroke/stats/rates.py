"""Estimates pass rates of cases that are tried several times.

The case is the unit, since its trials resemble each other.

An interval is Gaffke's bound for a bounded mean: the cases get random weights, beside one imagined case at the
worst for the low end and one at the best for the high end. With one trial to a case that is Clopper and Pearson's
exact interval. With more it narrows as far as the cases agree, but always allows for a kind of case not yet drawn.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import exp, fsum, hypot, log, prod, sqrt
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

if TYPE_CHECKING:
    from numpy.random import Generator

Tally = tuple[int, int]
"""One case's passes and scored trials."""


class Rate(Struct, frozen=True):
    value: float | None
    """The mean of the cases' own rates."""
    interval: tuple[float, float]
    passed: int
    trials: int
    cases: int


class Beta(NamedTuple):
    a: float
    b: float

    def draws(self, rng: "Generator", count: int) -> Any:
        return rng.beta(max(self.a, 1e-9), max(self.b, 1e-9), count)

    def quantile(self, share: float) -> float:
        from scipy.special import betaincinv

        return float(betaincinv(self.a, self.b, share)) if self.a and self.b else float(bool(self.a))


def tallies(outcomes: Iterable[tuple[Hashable, bool | None]]) -> dict[Hashable, Tally]:
    """By case. Trials that were not scored are left out."""
    found: defaultdict[Hashable, list[int]] = defaultdict(lambda: [0, 0])
    for case, passed in outcomes:
        if passed is not None:
            found[case][0] += passed
            found[case][1] += 1
    return {case: (passed, trials) for case, (passed, trials) in found.items()}


def shares(outcomes: Iterable[tuple[Hashable, bool | None]]) -> list[float]:
    return [passed / trials for passed, trials in tallies(outcomes).values()]


def rate_of(outcomes: Iterable[tuple[Hashable, bool | None]]) -> Rate:
    counts = tallies(outcomes).values()
    return _rate([passed / trials for passed, trials in counts], sum(c[0] for c in counts), sum(c[1] for c in counts))


def _rate(values: Sequence[float], passed: int, trials: int) -> Rate:
    return Rate(fsum(values) / len(values) if values else None, bounds(values), passed, trials, len(values))


def bounds(values: Sequence[float], tail: float = 0.025) -> tuple[float, float]:
    return leaning(values, 0).quantile(tail), leaning(values, 1).quantile(1 - tail)


def leaning(values: Sequence[float], towards: int, weight: float = 1.0) -> Beta:
    """The randomly weighted mean with an imagined case at 0 or 1, as the beta with the same mean and variance."""
    total = len(values) + weight
    mean = (fsum(values) + towards * weight) / total
    spread = (fsum([(value - mean) ** 2 for value in values]) + weight * (towards - mean) ** 2) / total / (total + 1)
    size = mean * (1 - mean) / spread - 1 if spread else 1
    return Beta(mean * size, (1 - mean) * size)


def standard_error(values: Sequence[float]) -> float | None:
    """None where all cases came out alike: zero would read as certainty."""
    if len(set(values)) < 2:
        return None
    mean = fsum(values) / len(values)
    return sqrt(fsum([(value - mean) ** 2 for value in values]) / (len(values) - 1) / len(values))


def pass_hat(counts: Iterable[Tally], k: int) -> Rate:
    """The chance that k trials of a case all pass, without bias, from the cases that have as many."""
    enough = [(passed, trials) for passed, trials in counts if trials >= k]
    chances = [prod((passed - drawn) / (trials - drawn) for drawn in range(k)) + 0.0 for passed, trials in enough]
    return _rate(chances, sum(c[0] for c in enough), sum(c[1] for c in enough))


def apart(one: Sequence[float], other: Sequence[float], tail: float = 0.025) -> tuple[float, float]:
    """An interval for one's rate less the other's, from the two rates' own intervals (Newcombe)."""
    if not (one and other):
        return -1.0, 1.0
    first, second = fsum(one) / len(one), fsum(other) / len(other)
    (low, high), (other_low, other_high) = bounds(one, tail), bounds(other, tail)
    gap = first - second
    return gap - hypot(first - low, other_high - second), gap + hypot(high - first, second - other_low)


def per_success(mean: float, interval: tuple[float, float], rate: Rate) -> tuple[float, float | None]:
    """An interval for a positive mean divided by a rate above zero, joined as in `apart` but on logarithms."""
    assert rate.value
    ratio, (low, high) = mean / rate.value, rate.interval
    down = exp(-hypot(log(mean / interval[0]), log(high / rate.value))) if interval[0] > 0 else 0.0
    return ratio * down, ratio * exp(hypot(log(interval[1] / mean), log(rate.value / low))) if low > 1e-9 else None
