"""Tells a lasting shift from a few bad hours."""

import numpy as np

from whobroke.measure.table import Floats, Mask
from whobroke.monitor.summaries import RESIDUAL, VALUE, N
from whobroke.stats.shift import Comparison, Noise, z_score


def without_transients(hourly: Floats, worse: float, noise: Noise, prone: bool) -> Mask:
    """Which hours to keep. Pairs of hours that stand far above the rest go, and if `prone` the worst two always.

    Scores are not prone: they are sparse, and leaving their worst hours out would hide a mild fault.
    """
    keep = np.ones(hourly.shape[1], np.bool_)
    stands_out = np.sqrt(2 * np.log(len(keep))) + 0.5
    for dropped in range(2 + min(len(keep) // 16, 10)):
        kept = hourly * keep
        pairs = kept[:, 1:] + kept[:, :-1]
        rest = kept.sum(axis=1)[:, None] - pairs
        n, m = np.maximum(pairs[N], 1e-9), np.maximum(rest[N], 1e-9)
        shift = pairs[RESIDUAL] / n - rest[RESIDUAL] / m
        seen = Comparison(pairs[VALUE] / n - shift, shift, pairs[N], 2, rest[N], len(keep))
        z = np.where(pairs[N] > 0.5, worse * z_score(noise._replace(day_variance=0.0), seen), -np.inf)
        worst = int(z.argmax())
        if z[worst] < stands_out and not (prone and dropped < 2):
            break
        keep[worst : worst + 2] = False
    return keep
