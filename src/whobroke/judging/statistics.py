"""Compares judged samples, weights an uneven sample, and corrects for a judge's known errors."""

from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

import numpy as np

from whobroke.model.clock import HOUR
from whobroke.model.verdict import Estimate
from whobroke.stats import agreement
from whobroke.stats.intervals import wilson
from whobroke.stats.shift import Comparison, Noise, z_score

_NOISE: Final = Noise(True, 0.0, 1.0, 1.0, 0.005, 0.3)
_TO_A_STRATUM: Final = 4


class Verdict(NamedTuple):
    """One judged run."""

    end: int
    badness: float
    conversation: str | None = None


def mean_of(verdicts: Sequence[Verdict]) -> Estimate | None:
    mean = sum(each.badness for each in verdicts) / max(1, len(verdicts))
    return Estimate(mean, len(verdicts), wilson(mean, len(verdicts))) if verdicts else None


def rise(before: Sequence[Verdict], after: Sequence[Verdict]) -> float:
    """How surely the later verdicts are worse, as a z. It allows for conversations, and for days that differ."""
    if not (before and after):
        return 0.0
    values = [np.array([each.badness for each in side]) for side in (before, after)]
    hours = [np.ptp([each.end for each in side]) / HOUR for side in (before, after)]
    talks = Counter(each.conversation for each in (*before, *after) if each.conversation)
    cluster = 1 + sum(size * (size - 1) for size in talks.values()) / (len(before) + len(after))
    both = np.concatenate(values)  # Ratings on a scale vary less than a yes or no does.
    dispersion = max(0.1, both.var() / max(both.mean() * (1 - both.mean()), 1e-9))
    earlier, later = (each.mean() for each in values)
    seen = Comparison(earlier, later - earlier, len(after), hours[1], len(before), hours[0], cluster)
    return float(z_score(_NOISE._replace(dispersion=dispersion), seen))


def weighted_mean(verdicts: Sequence[Verdict], times: Sequence[int]) -> Estimate | None:
    """The mean over all the runs that ended at `times`, however unevenly over time they were sampled.

    The chance that a run is judged depends only on when it ended. So each few verdicts in a row stand for all the runs
    of their stretch of time.
    """
    if not (verdicts and len(times)):
        return None
    ends, values = np.array(sorted((each.end, each.badness) for each in verdicts)).T
    stratum = np.arange(len(ends)) * max(1, len(ends) // _TO_A_STRATUM) // len(ends)
    firsts = np.flatnonzero(np.diff(stratum)) + 1
    runs = np.bincount(np.searchsorted((ends[firsts - 1] + ends[firsts]) / 2, times), minlength=len(firsts) + 1)
    weights = (runs / np.bincount(stratum))[stratum]
    mean = float(weights @ values / weights.sum())
    return Estimate(mean, len(verdicts), wilson(mean, weights.sum() ** 2 / (weights @ weights)))


def confusion(pairs: Sequence[tuple[float, float]], judged_bad: float) -> list[list[int]]:
    """From pairs of the judge's badness and a person's. The judge's verdicts run down, and bad comes first.

    People like to look at what the judge has marked. So the row that has more than its share of the labels is scaled
    down, until the judge says "bad" as often here as it does in all runs.
    """
    counts = Counter((judge > 0.5, person > 0.5) for judge, person in pairs)
    table = np.array([[counts[judge, person] for person in (True, False)] for judge in (True, False)], float)
    shares, rows = np.array([judged_bad, 1 - judged_bad]).clip(0.01, 0.99), table.sum(axis=1)
    scale = shares * (rows / shares).min() / np.maximum(rows, 1)
    found: list[list[int]] = np.round(table * scale[:, None]).astype(int).tolist()
    return found


def corrected(judged: Estimate, counts: agreement.Counts) -> Estimate | None:
    """None unless the labels show that the judge is better than chance."""
    low, high = judged.interval or (0, 1)
    size = min(judged.n, max(1, round(judged.value * (1 - judged.value) / ((high - low) / 3.92) ** 2)))
    bad = round(judged.value * size)
    found = agreement.corrected(counts, [1.0] * bad + [0.0] * (size - bad))
    return Estimate(found[0], judged.n, found[1]) if found else None
