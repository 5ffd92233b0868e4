"""Measures how well a judge agrees with people, and what its pass rate would be without its errors."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from whobroke.stats.intervals import rate_of_count
from whobroke.stats.rates import Rate, leaning

_DRAWS: Final = 20_000
Counts = Sequence[Sequence[int]]
"""A confusion matrix, with the judge's labels down and people's across. For verdicts, pass comes first."""


def kappa(counts: Counts) -> tuple[float | None, tuple[float, float]]:
    """Cohen's, or None if both sides gave one and the same label throughout.

    The interval weights the cases at random, beside one imagined disagreement or agreement.
    """
    table = np.array(counts, dtype=float)
    if not table.sum() or table.diagonal().max() == table.sum():
        return None, (-1.0, 1.0)
    rng, agreeing = np.random.default_rng(0), np.eye(len(table))
    low, high = (
        float(np.quantile(_kappa(rng.gamma(table + cells / cells.sum(), size=(_DRAWS, *table.shape))), tail))
        for cells, tail in ((1 - agreeing, 0.025), (agreeing, 0.975))
    )
    value = float(_kappa(table[None])[0])
    return value, (min(low, value), max(high, value))


def _kappa(tables: Any) -> Any:
    tables = tables / tables.sum(axis=(1, 2), keepdims=True)
    chance = (tables.sum(axis=1) * tables.sum(axis=2)).sum(axis=1)
    return (np.trace(tables, axis1=1, axis2=2) - chance) / np.maximum(1 - chance, 1e-12)


def pass_rates(counts: Counts) -> tuple[Rate, Rate]:
    """How often the judge passes what people pass, and what people fail."""
    (both, judge_only), (people_only, neither) = counts
    return rate_of_count(both, both + people_only), rate_of_count(judge_only, judge_only + neither)


def corrected(counts: Counts, judged: Sequence[float]) -> tuple[float, tuple[float, float]] | None:
    """Rogan and Gladen's correction of the cases' rates. None unless the judge is shown to be better than chance."""
    good, bad = pass_rates(counts)
    if not judged or good.value is None or bad.value is None:
        return None
    rng = np.random.default_rng(0)
    hit, miss = (rng.beta(each.passed + 0.5, each.trials - each.passed + 0.5, _DRAWS) for each in (good, bad))
    if np.quantile(hit - miss, 0.025) <= 0:
        return None
    ends = []
    for towards, tail in ((0, 0.025), (1, 0.975)):
        seen = leaning(judged, towards).draws(rng, _DRAWS)
        ends.append(float(np.quantile(np.clip((seen - miss) / np.maximum(hit - miss, 1e-9), 0, 1), tail)))
    value = float(np.clip((np.mean(judged) - bad.value) / (good.value - bad.value), 0, 1))
    return value, (min(ends[0], value), max(ends[1], value))
