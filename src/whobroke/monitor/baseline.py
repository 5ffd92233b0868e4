"""What is normal for a workflow. A baseline is plain data, and needs no runs once it is learnt."""

from typing import Final, TypeAlias

from msgspec import Struct

from whobroke.model.metric import Metric
from whobroke.model.settings import Rule
from whobroke.stats.shift import Noise

Segment: TypeAlias = tuple[str, str] | None
"""A label and one of its values; None is the whole workflow."""
MIN_RUNS: Final = 50
MIN_VALUES: Final = 20
FULL_DAYS: Final = 14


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
    least: float = 0.0
    """A smaller shift is no harm, however sure."""
    pace: list[float] = []
    """For a model's latency: seconds per call, per token read and per token written."""
    tail_from: float | None = None
    """The residual above which a run is unusually slow or costly."""
    rule: Rule = Rule()
    limit: float | None = None
    """Under a rule other than the budget, the level that a window's mean may not pass."""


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
