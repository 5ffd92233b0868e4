"""Computes how many cases are needed to detect a difference 80% of the time, and the reverse."""

from collections.abc import Callable, Sequence
from math import ceil, fsum, sqrt
from statistics import NormalDist
from typing import Final, NamedTuple

from whobroke.stats.paired import TAIL
from whobroke.stats.rates import Tally

_SURE: Final = NormalDist().inv_cdf(1 - TAIL)
_POWER: Final = NormalDist().inv_cdf(0.84)
"""More than the 80% that is promised, since the variance is only estimated."""


class TrialNoise(NamedTuple):
    rate: float
    trials: float
    """To a case, on each side."""
    correlation: float | None = None
    """How far the case decides a trial: 0 if it is all chance, 1 if a case always comes out the same."""

    def of_drop(self, drop: float) -> float:
        """The variance of a case's difference if the drop breaks whole cases, which is the hardest kind to see."""
        if self.correlation is None:
            return max(self._replace(correlation=each).of_drop(drop) for each in (0.0, 1.0))
        rate, alike = self.rate, self.correlation
        between = drop * (rate + alike * (1 - rate)) - drop**2
        return max(0.0, between + (1 - alike) * (1 - rate) * (2 * rate - drop) / self.trials)


def cases_to_show(difference: float, variance: float) -> int:
    """The one case that `paired_interval` imagines has to be outweighed too."""
    spread = _SURE * sqrt(variance + difference**2) + _POWER * sqrt(variance)
    return ceil(((spread + sqrt(spread**2 + 4 * difference)) / (2 * difference)) ** 2)


def cases_for_change(noise: TrialNoise, difference: float) -> int:
    """Enough for a drop or a rise, whichever is possible and needs more."""
    sides = (noise, noise._replace(rate=1 - noise.rate))
    return max(cases_to_show(difference, side.of_drop(difference)) for side in sides if difference <= side.rate + 1e-9)


def visible_drop(noise: TrialNoise, cases: int) -> float | None:
    """None if not even a drop to zero would be sure to show."""
    return _least(lambda drop: cases_to_show(drop, noise.of_drop(drop)) <= cases, noise.rate)


def rate_caught(least: float, cases: int) -> float | None:
    """The true rate at or under which the estimate from so many cases falls short of `least` four times in five.

    Repeats of a case are not counted on.
    """
    from scipy.special import betaincinv

    needed = ceil(least * cases - 1e-9)
    return float(betaincinv(needed, cases - needed + 1, 0.2)) if needed else None


def _least(enough: Callable[[float], bool], most: float) -> float | None:
    if most <= 0 or not enough(most):
        return None
    low, high = 0.0, most
    for _ in range(30):
        low, high = (low, middle) if enough(middle := (low + high) / 2) else (middle, high)
    return high


def correlation_within(counts: Sequence[Tally]) -> float | None:
    """From how often two trials of one case differ. None without enough repeats, passes and failures to tell."""
    repeated = [(passed, trials) for passed, trials in counts if trials > 1]
    if min(sum(passed > 0 for passed, _ in repeated), sum(passed < trials for passed, trials in repeated)) < 10:
        return None
    rate = fsum(passed / trials for passed, trials in repeated) / len(repeated)
    within = fsum(passed * (trials - passed) / trials / (trials - 1) for passed, trials in repeated) / len(repeated)
    return min(1.0, max(0.0, 1 - within / (rate * (1 - rate))))


def correlation_between(before: Sequence[float], after: Sequence[float]) -> float | None:
    """The same, from how a case's rates on two sides go together."""
    first, second = fsum(before) / len(before), fsum(after) / len(after)
    if not (scale := sqrt(first * (1 - first) * second * (1 - second))):
        return None
    together = fsum((one - first) * (other - second) for one, other in zip(before, after, strict=True)) / len(before)
    return min(1.0, max(0.0, together / scale))
