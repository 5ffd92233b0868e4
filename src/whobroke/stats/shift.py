"""Tests how surely a mean has shifted, given the noise between runs, days and turns of a conversation."""

from typing import Any, Final, NamedTuple, TypeAlias

import numpy as np

Numbers: TypeAlias = Any
"""A float or an array of floats. The functions here broadcast."""
_EDGE: Final = 1e-9


class Noise(NamedTuple):
    """A bounded metric is tested like a rate, on the scale from `low` to `low + span`; others as Gaussian."""

    bounded: Numbers
    low: Numbers
    span: Numbers
    dispersion: Numbers
    """One run's variance; for a bounded metric, as a multiple of p(1-p)."""
    day_variance: Numbers
    """The variance between days; for a bounded metric, in log-odds."""
    correlation: Numbers
    """Between turns of one conversation."""

    def pick(self, index: Any) -> "Noise":
        return Noise(*(part[index] for part in self))


class Comparison(NamedTuple):
    """`n` runs over `hours`, whose mean is `shift` above what a reference period leads one to expect."""

    expected: Numbers
    shift: Numbers
    n: Numbers
    hours: Numbers
    reference_n: Numbers
    reference_hours: Numbers
    cluster: Numbers = 1.0
    """The size of the conversation that the average run is part of."""


def z_score(noise: Noise, seen: Comparison) -> Numbers:
    """Signed, and 0 where either side has no runs. Rates use the deviance, which holds for rare events."""
    n, m = np.maximum(seen.n, _EDGE), np.maximum(seen.reference_n, _EDGE)
    sampling, days = 1 / n + 1 / m, noise.day_variance * _day_share(seen)
    dispersion = noise.dispersion * (1 + noise.correlation * (seen.cluster - 1))
    gaussian = np.abs(seen.shift) / np.sqrt(dispersion * sampling + days)
    before = _inside((seen.expected - noise.low) / noise.span)
    after = _inside(before + seen.shift / noise.span)
    pooled = _inside((n * after + m * before) / (n + m))
    deviance = 2 * (n * _divergence(after, pooled) + m * _divergence(before, pooled))
    rate = np.sqrt(np.maximum(deviance, 0) / (dispersion + days * pooled * (1 - pooled) / sampling))
    return np.sign(seen.shift) * np.where(noise.bounded, rate, gaussian) * ((seen.n > 0) & (seen.reference_n > 0))


def run_variance(noise: Noise, level: Numbers) -> Numbers:
    """One run's variance, in the metric's own units, when its mean is `level`."""
    p = np.clip((level - noise.low) / noise.span, 0.002, 0.998)
    return np.where(noise.bounded, noise.dispersion * p * (1 - p) * noise.span**2, noise.dispersion)


def smallest_shift(noise: Noise, seen: Comparison, direction: int, z: float) -> float | None:
    """The size of shift that reaches `z`, or None if none within the metric's range does."""
    room = noise.low + noise.span - seen.expected if direction > 0 else seen.expected - noise.low
    sizes = (room if noise.bounded else 8.0) * np.geomspace(1e-4, 1, 400)
    reached = np.abs(z_score(noise, seen._replace(shift=direction * sizes))) >= z
    return float(sizes[reached.argmax()]) if reached.any() else None


def _day_share(seen: Comparison) -> Numbers:
    """A day's noise averages out over several days, on either side."""
    return np.minimum(1, 26 / np.maximum(seen.hours, 1)) + np.minimum(1, 24 / np.maximum(seen.reference_hours, 1))


def _inside(p: Numbers) -> Numbers:
    return np.minimum(np.maximum(p, _EDGE), 1 - _EDGE)


def _divergence(p: Numbers, q: Numbers) -> Numbers:
    return p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
