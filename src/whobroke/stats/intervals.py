"""Computes 95% intervals."""

from math import ceil, floor, sqrt
from typing import Final

from whobroke.model.text import plural
from whobroke.stats.rates import Rate

Z95: Final = 1.96


def wilson(share: float, n: float) -> tuple[float, float]:
    """For a share of `n` independent trials; (0, 1) when there are none."""
    if n <= 0:
        return 0.0, 1.0
    centre = share * n + Z95**2 / 2
    spread = Z95 * sqrt(max(0.0, n * share * (1 - share)) + Z95**2 / 4)
    return max(0.0, (centre - spread) / (n + Z95**2)), min(1.0, (centre + spread) / (n + Z95**2))


def rate_of_count(passed: int, trials: int) -> Rate:
    """For independent trials."""
    return Rate(passed / trials if trials else None, wilson(passed / max(trials, 1), trials), passed, trials, trials)


def share_in_words(count: int, n: int, noun: str) -> str:
    low, high = wilson(count / max(n, 1), n)
    return f"{count:,} of {plural(n, noun)} (likely {low * 100:.0f}\u2013{high:.0%})"


def percent(share: float) -> str:
    """Never 0% or 100% for what is not."""
    text = f"{share:.1%}" if 0 < share < 0.1 or 0.9 < share < 1 else f"{share:.0%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)


def range_in_words(interval: tuple[float, float]) -> str:
    """Rounded outwards where an end would read as a certainty that it is not."""
    low, high = interval
    fine = high - low < 0.04 or 0 < low < 0.005 or 0.995 < high < 1
    low, high = (floor(low * 1000) / 1000, ceil(high * 1000) / 1000) if fine else interval
    return f"{low * 100:.{int(fine and low > 0)}f}\u2013{high:.{int(fine and high < 1)}%}"


def rate_in_words(rate: Rate, noun: str = "trial") -> str:
    if rate.value is None:
        return "none scored"
    return f"{percent(rate.value)} of {plural(rate.trials, noun)} ({range_in_words(rate.interval)})"


def of_mean(mean: float, sd: float, n: float) -> tuple[float, float] | None:
    """None for a single value, whose spread is unknown. The factor approximates Student's t."""
    if n < 2:
        return None
    spread = (Z95 + 2.4 / (n - 1) + 8.4 / (n - 1) ** 3) * sd / sqrt(n)
    return mean - spread, mean + spread
