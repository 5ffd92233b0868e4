"""Expresses a threshold in its metric's own unit, and counts how often it would have fired."""

from collections.abc import Mapping
from typing import Final, NamedTuple

import numpy as np

from whobroke.monitor.baseline import Segment
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.signals.metric import Metric, shown
from whobroke.stats.shift import Comparison, smallest_shift

RECENT_HOURS: Final = 72


class InForce(NamedTuple):
    """A metric's levels as every report, page and alert gives them, in the units that people use."""

    normal: float
    threshold: float | None
    """The level that breaches if it holds for `RECENT_HOURS`."""
    offset: float
    """By how much an accepted or improved level differs from the baseline's, in the units of testing."""


def in_force(
    detector: ShiftDetector, metric: Metric, segment: Segment, references: Mapping[Metric, Reference]
) -> InForce:
    norm, line, offset = detector.watch.norms[metric], detector.rollup.index.get((metric, segment)), 0.0
    if line is not None and references.get(metric, Reference()).end:
        offset = float(detector.levels(references, detector.watch.timeline.hours).offset[line])
    level = firing_level(detector, metric, segment, RECENT_HOURS)
    threshold = None if level is None else shown(metric, level + offset + norm.skew)
    if threshold is not None and metric.spec.unit == "share":
        threshold = min(1.0, max(0.0, threshold))
    return InForce(shown(metric, norm.mean[0] + offset + norm.skew), threshold, offset)


def firing_level(detector: ShiftDetector, metric: Metric, segment: Segment, hours: int) -> float | None:
    """The level that breaches if it holds for `hours` at the baseline's traffic, in the units of testing.

    None if no level would, for want of runs.
    """
    watch, line = detector.watch, detector.rollup.index.get((metric, segment))
    if line is None:
        return None
    norm, baseline_hours = watch.norms[metric], max(float(detector.rollup.baseline_hours[line]), 1)
    if norm.limit is not None:
        return norm.limit
    normal, n = float(detector.rollup.baseline_mean[line]), float(detector.rollup.baseline_n[line])
    window = min(int(np.searchsorted(detector.windows, hours)), len(detector.windows) - 1)
    runs = (
        float(watch.runs(0, 1).sum()) * n / watch.baseline.runs
        if watch.timeline.batch_hours
        else n * hours / baseline_hours
    )
    seen = Comparison(
        normal + detector.allowance[line],
        0.0,
        runs,
        watch.timeline.batch_hours or hours,
        n,
        baseline_hours,
        watch.cluster_size(watch.timeline.hours),
    )
    shift = smallest_shift(detector.rollup.noise.pick(line), seen, norm.worse, detector.bar(line, window))
    return (
        None if shift is None else normal + norm.worse * max(shift + abs(float(detector.allowance[line])), norm.least)
    )


def alarms(detector: ShiftDetector) -> dict[Metric, int]:
    """How often each metric would have begun to breach. Breaches less than a window apart count once."""
    last: dict[Metric, int] = {}
    counts: dict[Metric, int] = {}
    for now in range(1, detector.watch.timeline.hours + 1):
        for finding in detector.scan(detector.watch.timeline.time(now), {}):
            metric = finding.metric
            counts[metric] = counts.get(metric, 0) + (metric not in last or now - last[metric] > finding.hours)
            last[metric] = now
    return counts
