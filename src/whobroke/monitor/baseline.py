"""Defines what is normal for a workflow. A baseline is plain data, and needs no runs once it is learnt."""

from typing import Final, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from whobroke.model.settings import ThresholdMethod
from whobroke.signals.metric import Metric, current_name
from whobroke.stats.shift import Noise

Segment: TypeAlias = tuple[str, str] | None
"""A label and one of its values; None is the whole workflow."""
VERSION: Final = 2
MIN_RUNS: Final = 50
MIN_VALUES: Final = 20
FULL_DAYS: Final = 14
STAGES: Final = (2, 4, 8, FULL_DAYS)
"""The ages, in days, at which a baseline is learnt. Until the last, it is provisional."""


class Norm(Struct, kw_only=True, omit_defaults=True):
    """One metric's normal behaviour, in the units in which it is tested: logarithms, or as measured."""

    metric: Metric
    worse: int
    """1 or -1 for a metric that can breach, by the direction of harm. 0 for a clue."""
    noise: Noise
    n: list[int]
    """For the whole workflow and then each segment, as are `mean` and `sd`."""
    mean: list[float]
    sd: list[float]
    weights: list[float]
    """The expected value, as a regression on `covariates.design`."""
    words: dict[int, float] = {}
    """What each of these words in the request adds to that. A word is known by its digest."""
    least: float = 0.0
    """A smaller shift is no harm, however sure."""
    skew: float = 0.0
    """For a cost: the logarithm of its arithmetic mean, which people are shown, less the mean of its logarithms."""
    pace: list[float] = []
    """For a model's latency: seconds per call, per token read and per token written."""
    tail_from: float | None = None
    """The residual above which a run is unusually slow or costly."""
    rule: ThresholdMethod = ThresholdMethod()
    limit: float | None = None
    """Under a rule other than the budget, the level that a window's mean may not pass."""
    since: int = 0
    """When it was learnt, if that was later than the rest of the baseline. `runs` and `hours` are then its own."""
    runs: int = 0
    hours: float = 0.0
    appeared: int = 0
    """When the metric was first seen, if the baseline's runs lacked it."""
    assumed: bool = False
    """It was not learnt: the metric is held to what is usual for its signal, or to having been absent."""
    like: Metric | None = None
    """For a field or route that was absent, a metric that is defined on the same runs."""
    first_name: Metric | None = None
    """If its agent has been renamed, the metric as it was learnt. Its summaries are kept under that name."""


class Covariates(Struct):
    """What the traffic brings with it, and so may change without any component being at fault."""

    labels: dict[str, list[str]] = {}
    pairs: list[tuple[str, str]] = []
    input_size: float = 0.0
    daily: bool = False
    weekly: bool = False

    @property
    def segments(self) -> list[Segment]:
        return [None, *((name, value) for name, values in self.labels.items() for value in values)]


class Order(Struct):
    """For each agent: those that usually finish before it starts, and those that it delegates to."""

    before: dict[str, list[str]] = {}
    inside: dict[str, list[str]] = {}


class Rename(NamedTuple):
    old: str
    new: str
    seen: int
    """When it was recognised. Later runs under the old name are those of another agent, or of a rollback."""


class Baseline(Struct, kw_only=True):
    workflow: str
    start: int
    end: int
    hours: float
    runs: int
    covariates: Covariates
    order: Order
    norms: list[Norm]
    provisional: bool = False
    warnings: list[str] = []
    models: dict[str, bytes] = {}
    """What the signals that learn have learnt, as compressed MessagePack. See `models.py`."""
    renames: list[Rename] = []
    version: int = 1
    """Of its format. `VERSION` is the current one."""


def upgraded(baseline: Baseline) -> Baseline:
    """Version 1 spelt types as "an object", and had a metric of its own for replies whose list of results is empty."""
    if baseline.version >= VERSION:
        return baseline
    norms: dict[Metric, Norm] = {}
    for norm in baseline.norms:
        metric = norm.metric._replace(detail=current_name(norm.metric.name).partition(f"/{norm.metric.signal}:")[2])
        norms[metric] = _joined(norms[metric], norm) if metric in norms else norm
        norms[metric] = replace(norms[metric], metric=metric)
    return replace(baseline, norms=list(norms.values()), version=VERSION)


def _joined(one: Norm, other: Norm) -> Norm:
    """Of two shares that never hold in the same run. Neither's threshold becomes stricter."""
    main, minor = sorted(
        (one, other), key=lambda norm: (norm.limit is not None, norm.mean[0] * norm.n[0]), reverse=True
    )
    more = minor.mean[0] * minor.n[0] / max(main.n[0], minor.n[0])
    return replace(
        main,
        mean=[mean + more for mean in main.mean],
        weights=[main.weights[0] + more, *main.weights[1:]],
        least=max(one.least, other.least),
        limit=None if main.limit is None else main.limit + more,
        rule=minor.rule if minor.rule.method == "off" and more else main.rule,
    )
