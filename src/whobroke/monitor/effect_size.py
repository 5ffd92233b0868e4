"""Says which metrics can breach, in which direction, and how small a shift is still a harm."""

from math import log

from msgspec.structs import replace

from whobroke.model.settings import Settings
from whobroke.monitor.baseline import Baseline
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric
from whobroke.signals.score_names import RISING, better, better_low


def worse(metric: Metric, mean: float, settings: Settings) -> int:
    if metric.owner_kind == "traffic" or (metric.spec.watched_from and mean < metric.spec.watched_from):
        return 0
    if metric.is_score and metric.detail:
        return 1 if better_low(metric.detail, settings) else -1
    return metric.spec.direction


def least(metric: Metric, mean: float, sd: float, span: float) -> float:
    """The smallest shift that anyone would want to be woken for, in the units of testing."""
    spec = metric.spec
    if metric.logarithmic:
        return log(1 + (spec.min_effect or 0.2))
    if spec.min_effect is not None:
        return spec.min_effect
    if spec.unit == "score":
        return max(0.01 * min(span, 10 * sd or span), 0.1 * sd)
    return max(0.1, 0.1 * mean) if spec.unit == "count" else max(0.01, min(mean, 0.1) / 2)


def allowance(metric: Metric, least_harm: float) -> float:
    """Ordinary deploys keep nudging times, tokens and counts, so a shift must be surely more than a nudge."""
    return least_harm / 2 if metric.family in EXPENSE else 0.0


def serious(metric: Metric, least_harm: float) -> float:
    """The harm that must be ruled out before a fix or a deploy is called good."""
    return log(2) if metric.logarithmic else max(4 * least_harm, 0.1 if metric.spec.unit == "share" else 0)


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
        if not (metric.is_score and metric.detail) or (norm.limit is not None and not metric.detail.endswith(RISING)):
            norms.append(norm)
        elif not metric.detail.endswith(RISING):
            norms.append(replace(norm, worse=worse(metric, 0, settings)))
            if not better(metric.detail, settings):
                mirror = metric._replace(detail=metric.detail + RISING)
                stored = next((each for each in baseline.norms if each.metric == mirror), None)
                norms.append(stored or replace(norm, metric=mirror, worse=1))
    return replace(baseline, norms=norms)
