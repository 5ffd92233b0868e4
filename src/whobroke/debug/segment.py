"""Whether a fault is confined to some of the runs."""

from collections.abc import Sequence
from math import hypot
from typing import NamedTuple

from whobroke.debug.mediation import Sample
from whobroke.measure.table import Mask
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric


class _Split(NamedTuple):
    z: float
    metric: Metric
    segment: tuple[str, str]
    inside: Mask
    confined: bool


def find_segment(watch: Watch, sample: Sample, metrics: Sequence[Metric]) -> dict[str, str]:
    """One label value, or two, outside which the clearest of `metrics` has hardly moved. Empty if none."""
    found: dict[str, str] = {}
    among = sample.among(None)
    for _ in range(2):
        splits = [split for metric in metrics for split in _splits(watch, sample, metric, among, found)]
        if not splits:
            break
        metrics = [max(splits, key=lambda split: split.z).metric]
        confined = [split for split in splits if split.confined and split.metric == metrics[0]]
        if not confined:
            break
        best = max(confined, key=lambda split: split.z)
        found[best.segment[0]], among = best.segment[1], best.inside
    return found


def _splits(watch: Watch, sample: Sample, metric: Metric, among: Mask, taken: dict[str, str]) -> list[_Split]:
    splits = []
    for segment in watch.segments:
        if segment and segment[0] not in taken:
            member = sample.among(segment)
            inside, outside = sample.shift(metric, among & member), sample.shift(metric, among & ~member)
            if inside and outside and inside.z * watch.norms[metric].worse >= 0 and inside.size:
                ratio, apart = (
                    outside.size / inside.size,
                    abs(inside.size - outside.size) / hypot(inside.error, outside.error),
                )
                confined = apart >= 4 and (ratio < 0.15 or (ratio < 1 / 3 and abs(outside.z) < 2.5))
                splits.append(_Split(abs(inside.z), metric, segment, among & member, confined))
    return splits
