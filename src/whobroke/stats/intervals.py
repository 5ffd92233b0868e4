"""95% intervals."""

from math import sqrt
from typing import Final

from whobroke.model.text import plural

Z95: Final = 1.96


def wilson(share: float, n: float) -> tuple[float, float]:
    """For a share of `n` independent trials; (0, 1) when there are none."""
    if n <= 0:
        return 0.0, 1.0
    centre = share * n + Z95**2 / 2
    spread = Z95 * sqrt(max(0.0, n * share * (1 - share)) + Z95**2 / 4)
    return max(0.0, (centre - spread) / (n + Z95**2)), min(1.0, (centre + spread) / (n + Z95**2))


def share_in_words(count: int, n: int, noun: str) -> str:
    low, high = wilson(count / max(n, 1), n)
    return f"{count:,} of {plural(n, noun)} (likely {low * 100:.0f}\u2013{high:.0%})"


def of_mean(mean: float, sd: float, n: float) -> tuple[float, float] | None:
    """None for a single value, whose spread is unknown. The factor approximates Student's t."""
    if n < 2:
        return None
    spread = (Z95 + 2.4 / (n - 1) + 8.4 / (n - 1) ** 3) * sd / sqrt(n)
    return mean - spread, mean + spread
