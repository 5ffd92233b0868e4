"""Decides whether a fault is confined to some of the runs."""

from collections.abc import Iterator, Sequence
from math import hypot
from typing import NamedTuple

import numpy as np

from whobroke.debug.mediation import Sample
from whobroke.measure.attributes import customer_rank, is_version
from whobroke.measure.table import Mask
from whobroke.monitor.topics import EITHER, TOPIC, Topic
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric


class _Split(NamedTuple):
    z: float
    metric: Metric
    segment: tuple[str, str]
    inside: Mask
    confined: bool
    gain: float
    """How much of the shift's unevenness it explains."""


def find_segment(watch: Watch, sample: Sample, metrics: Sequence[Metric]) -> dict[str, str]:
    """One or two values of labels or attributes, outside which the clearest of `metrics` has hardly moved."""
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
        # Of values that explain about as much, a customer or a version tells an engineer the most.
        best = max(confined, key=lambda split: split.gain * (1 + 0.05 * _telling(split.segment[0])))
        found[best.segment[0]], among = best.segment[1], best.inside
    return found


def topic_segment(watch: Watch, sample: Sample, metrics: Sequence[Metric], topics: Sequence[Topic]) -> dict[str, str]:
    """The fewest of these topics outside which the clearest of `metrics` has hardly moved."""
    if TOPIC in watch.table.labels or TOPIC in watch.table.attributes:
        return {}
    for count in range(1, len(topics) + 1):
        segment = TOPIC, EITHER.join(each.word for each in topics[:count])
        splits = [split for metric in metrics if (split := _split(watch, sample, metric, sample.among(None), segment))]
        if splits and max(splits, key=lambda split: split.z).confined:
            return dict([segment])
    return {}


def _splits(watch: Watch, sample: Sample, metric: Metric, among: Mask, taken: dict[str, str]) -> list[_Split]:
    segments = dict.fromkeys([*watch.baseline.covariates.segments, *_suspect_values(watch, sample, metric, among)])
    found = (_split(watch, sample, metric, among, each) for each in segments if each and each[0] not in taken)
    return list(filter(None, found))


def _split(watch: Watch, sample: Sample, metric: Metric, among: Mask, segment: tuple[str, str]) -> _Split | None:
    member = sample.among(segment)
    others = ~member & _comparable(watch, sample, segment[0], member)
    inside, outside = sample.shift(metric, among & member), sample.shift(metric, among & others)
    if not (inside and outside and inside.z * watch.norms[metric].worse >= 0 and inside.size):
        return None
    ratio, apart = outside.size / inside.size, abs(inside.size - outside.size) / hypot(inside.error, outside.error)
    confined = apart >= 4 and (ratio < 0.15 or (ratio < 1 / 3 and abs(outside.z) < 2.5))
    measured = among & sample.after & sample.has(metric)
    gain = sum(np.count_nonzero(measured & side) * each.size**2 for side, each in ((member, inside), (others, outside)))
    return _Split(abs(inside.z), metric, segment, among & member, confined, float(gain))


def _comparable(watch: Watch, sample: Sample, name: str, member: Mask) -> Mask:
    """A version is compared only with versions that ran beside it. One that came before it marks only a time.

    A run that has no version may just not have used that agent.
    """
    if is_version(name) and (attribute := watch.table.attributes.get(name)) and member.any():
        ends = watch.table.end[sample.rows]
        beside = (ends >= ends[member].min()) & (ends <= ends[member].max())
        versioned: Mask = (attribute.codes[sample.rows] >= 0) & (beside | ~sample.after)
        return versioned
    return np.ones(len(sample.rows), np.bool_)


def _telling(name: str) -> int:
    return 3 if is_version(name) else customer_rank(name)


def _suspect_values(watch: Watch, sample: Sample, metric: Metric, among: Mask) -> Iterator[tuple[str, str]]:
    """Of each attribute, however many values it has, the one that most of the bad runs share.

    It must be in several conversations, and must not be one that only bad runs ever have, such as a status.
    """
    norm = watch.norms[metric]
    far = 2 * (norm.sd or [0])[0] if metric.logarithmic else norm.least
    bad, good = sample.sides(metric, (norm.worse or 1) * max(far, 1e-6))
    if not len(rows := sample.rows[bad & among & sample.after]):
        return
    for name, (values, codes) in watch.table.attributes.items():
        code = int(np.bincount(codes[rows] + 1).argmax()) - 1
        theirs = rows[codes[rows] == code]
        if code >= 0 and len(theirs) > len(rows) / 2 and watch.table.clusters(theirs).max() >= 2:
            was_well = (codes[sample.rows[good & ~sample.after]] == code).sum() >= 3
            if _telling(name) or (was_well):
                yield name, values[code]
