"""Compares an observed rate with one that is predicted from the rates of its parts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from whobroke.stats.rates import leaning

_DRAWS: Final = 20_000


class Gap(NamedTuple):
    predicted: float
    predicted_interval: tuple[float, float]
    gap: float
    """Observed less predicted."""
    interval: tuple[float, float]


def gap_of(
    predict: Callable[[Mapping[str, Any]], Any], parts: Mapping[str, Sequence[float]], observed: Sequence[float]
) -> Gap:
    """`predict` rises with each part's rate. The parts share one imagined case, the least tested taking most of it."""
    rng, doubt = np.random.default_rng(0), sum(1 / len(values) for values in parts.values())

    def draws(values: Sequence[float], towards: int, weight: float) -> Any:
        return leaning(values, towards, weight).draws(rng, _DRAWS)

    worst, best = (
        predict({name: draws(values, towards, 1 / len(values) / doubt) for name, values in parts.items()})
        for towards in (0, 1)
    )
    predicted = float(predict({name: np.mean(values) for name, values in parts.items()}))
    low, high = np.quantile(draws(observed, 0, 1) - best, 0.025), np.quantile(draws(observed, 1, 1) - worst, 0.975)
    likely = float(np.quantile(worst, 0.025)), float(np.quantile(best, 0.975))
    return Gap(predicted, likely, float(np.mean(observed)) - predicted, (float(low), float(high)))
