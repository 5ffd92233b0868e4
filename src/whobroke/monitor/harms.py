"""Which metrics can breach, in which direction, and how small a shift is still a harm."""

from math import log
from typing import Final

from msgspec.structs import replace

from whobroke.model.metric import EXPENSE, Metric
from whobroke.model.score_names import RISING, better, better_low
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import Baseline

_ALWAYS: Final = 0.98


def worse(metric: Metric, mean: float, settings: Settings) -> int:
    if metric.owner_kind == "traffic":
        return 0
    if metric.kind == "score":
        return 1 if better_low(metric.detail, settings) else -1
    if metric.kind in ("filled", "type"):  # What a consumer has always got, it may depend on.
        return -1 if mean >= _ALWAYS else 0
    if metric.kind == "facts_kept" and mean < 0.5:  # Passing facts on is not this agent's job.
        return 0
    return metric.spec.worse


def least(metric: Metric, mean: float, sd: float, span: float) -> float:
    """The smallest shift that anyone would want to be woken for, in the units of testing."""
    if metric.logarithmic:
        return log(1.2)
    match metric.kind:
        case "score":
            return max(0.01 * min(span, 10 * sd or span), 0.1 * sd)
        case "filled" | "type" | "slow" | "slow_calls" | "costly" | "verdict" | "facts_kept" | "fidelity":
            return 0.06
        case "fact" | "misroute" | "asked_again" | "finding" | "degraded":
            return 0.03
        case _ if metric.spec.unit == "count":
            return max(0.1, 0.1 * mean)
        case _:
            return max(0.01, min(mean, 0.1) / 2)


def allowance(metric: Metric, least_harm: float) -> float:
    """Ordinary deploys keep nudging times, tokens and counts, so a shift must be surely more than a nudge."""
    return least_harm / 2 if metric.family in EXPENSE else 0.0


def is_critical(metric: Metric, shift: float, least_harm: float) -> bool:
    """Three times as slow or costly; or, for what users get, three times the least harm and a tenth of runs."""
    if metric.logarithmic:
        return abs(shift) >= log(3)
    if metric.family in EXPENSE:
        return False
    return abs(shift) >= max(3 * least_harm, 0.1 if metric.spec.unit == "share" else 0)


def with_directions(baseline: Baseline, settings: Settings) -> Baseline:
    """A stored baseline, with each score watched in the direction that its name and the settings now give."""
    norms = []
    for norm in baseline.norms:
        metric = norm.metric
        if metric.kind != "score" or (norm.limit is not None and not metric.detail.endswith(RISING)):
            norms.append(norm)
        elif not metric.detail.endswith(RISING):
            norms.append(replace(norm, worse=worse(metric, 0, settings)))
            if not better(metric.detail, settings):
                mirror = metric._replace(detail=metric.detail + RISING)
                stored = next((each for each in baseline.norms if each.metric == mirror), None)
                norms.append(stored or replace(norm, metric=mirror, worse=1))
    return replace(baseline, norms=norms)
