"""Estimates the mean of paired differences between rates. Each case gives one, from -1 to 1."""

from collections.abc import Sequence
from math import fsum
from typing import Final

import numpy as np

_DRAWS: Final = 20_000
_MOST_LEVELS: Final = 200
TAIL: Final = 0.0225
"""A little under 2.5%, so that false verdicts stay under 5% with room for the error of the draws."""


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Gaffke's bound, as in `rates`. With one trial to a case it leaves out zero when McNemar's exact test does.

    If nothing changed, a case is as likely to fall as to rise by any amount. To show the direction of a change it
    is then enough to imagine one contrary case of the size that was seen, in place of the largest possible.
    """
    values = np.round(np.asarray(differences, dtype=float), 9)
    if not len(values):
        return -1.0, 1.0
    _, group, counts = np.unique(np.round(values * _MOST_LEVELS / 2), return_inverse=True, return_counts=True)
    levels = np.bincount(group, values) / counts
    rng = np.random.default_rng(0)
    weights, imagined = rng.gamma(counts, size=(_DRAWS, len(levels))), rng.exponential(size=_DRAWS)
    sums, totals = weights @ levels, weights.sum(axis=1) + imagined

    def bound(case: float) -> float:
        return float(np.quantile((sums + imagined * case) / totals, TAIL if case < 0 else 1 - TAIL))

    low, high = bound(-1), bound(1)
    if moved := fsum(abs(values)):
        usual = fsum(values**2) / moved
        low = low if low > 0 or (near := bound(-usual)) <= 0 else near
        high = high if high < 0 or (near := bound(usual)) >= 0 else near
    return low, high
