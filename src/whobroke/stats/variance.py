"""Splits the variance of residuals between runs, conversations and days."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray


def within_cluster_correlation(residuals: NDArray[np.float64], cluster: NDArray[np.int64]) -> tuple[float, float]:
    """The correlation of two runs in one cluster, and the size of the average run's cluster."""
    sizes = np.bincount(cluster).astype(float)
    pairs, squares = float(sizes @ (sizes - 1)), float(residuals @ residuals)
    if pairs < 20 or squares == 0:
        return 0.5 if pairs else 0.0, 1 + pairs / len(residuals)
    sums = np.bincount(cluster, residuals)
    correlation = (float(sums @ sums) - squares) / pairs / (squares / len(residuals))
    return min(1.0, max(0.0, correlation + 1 / sqrt(pairs))), 1 + pairs / len(residuals)


def between_day_variance(residuals: NDArray[np.float64], day: NDArray[np.int64], within: float) -> tuple[float, float]:
    """The moment estimate, perhaps negative, and its standard error if days do not differ.

    `within` is one run's variance.
    """
    counts = np.bincount(day).astype(float)
    sums = np.bincount(day, residuals - residuals.mean())[counts > 0]
    counts = counts[counts > 0]
    freedom = len(counts) - 1
    if not freedom:
        return 0.0, 0.0
    scale = counts.sum() - counts @ counts / counts.sum()
    between = float(sums**2 @ (1 / counts))
    return (between - freedom * within) / scale, within * sqrt(2 * freedom) / scale
