"""Defines what every detector of breaches takes and gives."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from whobroke.monitor.baseline import Segment
from whobroke.signals.metric import Metric


class Reference(NamedTuple):
    """What a metric is judged on: the time from `watch_from`, against the level from `start` to `end`.

    With no such period, the level is the baseline's.
    """

    watch_from: int = 0
    start: int = 0
    end: int = 0
    faulty: bool = False
    """The level is that of an open breach, so only a clear further step counts."""


class StepChange(NamedTuple):
    """What is known of a shift that began at a known minute."""

    began: int
    group: int
    """The version or the attribute's value in which it was found, as `minutes.group_of` numbers them."""
    level: float
    share: float
    """The share of bad runs that is put up with, and the share that was seen. Both are 0 if runs were not counted."""


class Shift(NamedTuple):
    metric: Metric
    segment: Segment
    hours: int
    shift: float
    z: float
    critical: bool
    step: StepChange | None = None


class Detector(Protocol):
    """It reads summaries of `width`, and only those that were complete at the time `now`."""

    @property
    def width(self) -> int: ...

    def scan(self, now: int, references: Mapping[Metric, Reference]) -> list[Shift]:
        """The strongest shift of each metric that breaches."""
