"""Turns shares of the blame into calibrated confidences."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from whobroke.debug.blame import Diagnosis, Suspect
from whobroke.model.component import Component

GATE: Final = 0.7
CAP: Final = 0.97
"""There are always faults of a kind that the method does not know."""
SLOPE: Final = 1.05
ODDS: Final = 0.8
"""The top share's odds are raised to SLOPE and multiplied by ODDS. benchmarks/calibration.py fits both."""


def pooled(diagnoses: Sequence[Diagnosis]) -> tuple[Suspect, ...]:
    """One ranking from several breaches. They share runs, so they are averaged, the clearer counting more."""
    weights = [diagnosis.suspects[0].share ** 4 for diagnosis in diagnoses]
    shares: defaultdict[Component, float] = defaultdict(float)
    clearest: dict[Component, Suspect] = {}
    for weight, diagnosis in zip(weights, diagnoses, strict=True):
        for suspect in diagnosis.suspects:
            shares[suspect.component] += suspect.share * weight / sum(weights)
            held = clearest.setdefault(suspect.component, suspect)
            if suspect.share + 0.02 * len(suspect.trail) > held.share + 0.02 * len(held.trail):
                clearest[suspect.component] = suspect
    ranked = sorted(shares, key=lambda component: -shares[component])
    return tuple(clearest[component]._replace(share=shares[component]) for component in ranked)


def doubted(suspects: Sequence[Suspect], tried: Sequence[Component]) -> tuple[Suspect, ...]:
    """A fix to an innocent component never helps, and one to the culprit perhaps every other time."""
    weights = [suspect.share * 0.5 ** tried.count(suspect.component) for suspect in suspects]
    total = max(sum(weights), 1e-9) + (1 - CAP) * (1 - sum(weights))
    revised = (suspect._replace(share=weight / total) for suspect, weight in zip(suspects, weights, strict=True))
    return tuple(sorted(revised, key=lambda suspect: -suspect.share))


def confidences(shares: Sequence[float], slope: float = SLOPE, factor: float = ODDS) -> list[float]:
    """For ranked shares. The others never gain from the calibration, so the ranking holds."""
    odds = factor * (shares[0] / max(1 - shares[0], 1e-9)) ** slope
    top = min(CAP, odds / (1 + odds))
    scale = min(1.0, (1 - top) / max(1 - shares[0], 1e-9), top / shares[0])
    return [top, *(share * scale for share in shares[1:])]
