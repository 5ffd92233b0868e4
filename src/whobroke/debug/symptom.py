"""Finds the runs that show an incident's symptom, and healthy runs to compare them with."""

from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

import numpy as np
from scipy.special import ndtr

from whobroke.debug import figures
from whobroke.measure.table import Mask
from whobroke.model.component import Component
from whobroke.model.verdict import SignalLimit, Symptom
from whobroke.monitor.watch import Watch
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric, metric_for, shown

MOST_RUNS: Final = 500
_CUTS: Final = np.linspace(0, 1, 41)
_WORTH_ADDING: Final = 1.1


class _Sign(NamedTuple):
    """One metric, cut in two at `limit`."""

    metric: Metric
    worse: int
    limit: float
    measured: Mask
    beyond: Mask
    usual: float
    """The share of all runs that were beyond the limit before the incident."""


class Split(NamedTuple):
    symptom: Symptom
    bad: Mask
    """The runs that show the symptom, at any time."""
    measured: Mask
    ways: list[tuple[str, Mask]]
    """Each harm in words, with the runs that show it."""


def split_runs(
    watch: Watch, metrics: Sequence[Metric], breached: Collection[Metric], culprit: Component, before: Mask, after: Mask
) -> Split | None:
    """`metrics` are the incident's evidence. None if no single run can be said to show any of them.

    The symptom starts as the harm that best picks out the incident's extra bad runs. Other harms widen it, and a mark
    of the culprit's narrows it, wherever that picks them out better.
    """
    heads = {norm.metric.tail: norm.metric for norm in watch.norms.values() if norm.tail_from is not None}
    chosen = dict.fromkeys(heads.get(each, each) for each in metrics)
    signs = [sign for each in chosen if each in watch.series and (sign := _cut(watch, each, before, after))]
    harms = [each for each in signs if each.metric in breached or watch.norms[each.metric].worse]
    if not (harms := [each for each in harms if each.metric.family not in EXPENSE] or harms):
        return None

    def merit(beyond: Mask, usual: float) -> float:
        return _merit(int(beyond[after].sum()), (beyond[before].mean() if before.any() else usual) * after.sum())

    harms.sort(key=lambda each: -merit(each.beyond, each.usual) * (1 + 0.25 * (each.metric.component == culprit)))
    used, bad, usual = harms[:1], harms[0].beyond, harms[0].usual
    for each in harms[1:]:
        if merit(bad | each.beyond, usual + each.usual) > _WORTH_ADDING * merit(bad, usual):
            used, bad, usual = [*used, each], bad | each.beyond, usual + each.usual
    measured, harmed = np.logical_or.reduce([each.measured for each in used]), bad
    words = ", or ".join(_words(watch, each) for each in used[:3]) + ", or the like" * (len(used) > 3)
    marks = [each for each in signs if each.metric.component == culprit and not any(each is other for other in used)]
    mark = max(marks, key=lambda each: merit(bad & each.beyond, min(usual, each.usual)), default=None)
    if mark and merit(bad & mark.beyond, min(usual, mark.usual)) > _WORTH_ADDING * merit(bad, usual):
        used, bad, words = [*used, mark], bad & mark.beyond, f"{words}, and {_words(watch, mark)}"

    table = watch.table
    well = measured & ~harmed & ~np.logical_or.reduce([each.beyond for each in used]) & (before | after)
    failures = table.column(metric_for("presence"))
    well[failures.rows[failures.values > 0]] = False
    runs, healthy = (
        [table.ids[row] for row in np.flatnonzero(each)[: -MOST_RUNS - 1 : -1]] for each in (bad & after, well)
    )
    limits = [
        SignalLimit(each.metric.name, **{"at_most" if each.worse > 0 else "at_least": _shown(each)}) for each in used
    ]
    counts = int((bad & after).sum()), int((measured & after).sum())
    ways = [(_words(watch, each), each.beyond) for each in harms]
    return Split(Symptom(words, *counts, limits, runs=runs, healthy=healthy), bad, measured, ways)


def _merit(count: int, expected: float) -> float:
    """The extra bad runs that are caught, times the share of the caught runs that are extra."""
    return max(0.0, count - expected) ** 2 / max(count, 1)


def _cut(watch: Watch, metric: Metric, before: Mask, after: Mask) -> _Sign | None:
    """With no earlier runs at hand, the baseline's mean and spread stand in for them."""
    series = watch.series[metric]
    norm, (earlier, later) = series.norm, (series.values[side[series.rows]] for side in (before, after))
    if not len(later):
        return None
    mean = float(earlier.mean()) if len(earlier) else norm.mean[0]
    worse = norm.worse or (1 if later.mean() > mean else -1)
    levels = np.unique(np.quantile(np.concatenate([earlier, later, [0, 1] * _is_share(watch, metric)]), _CUTS))
    limits = [0.5] if np.isin(series.values, (0, 1)).all() else ((levels[1:] + levels[:-1]) / 2).tolist()

    def usual(limit: float) -> float:
        if len(earlier):
            return float(np.mean(worse * earlier > worse * limit))
        if _is_share(watch, metric):
            return mean if worse > 0 else 1 - mean
        return float(ndtr(worse * (mean - limit) / max(norm.sd[0] if norm.sd else 0, 1e-9)))

    def merit(limit: float) -> float:
        return _merit(int(np.sum(worse * later > worse * limit)), usual(limit) * len(later))

    if not limits or not merit(limit := max(limits, key=merit)):
        return None
    measured, beyond = np.zeros((2, len(before)), np.bool_)
    measured[series.rows], beyond[series.rows] = True, worse * series.values > worse * limit
    return _Sign(metric, worse, limit, measured, beyond, usual(limit) * len(later) / after.sum())


def _is_share(watch: Watch, metric: Metric) -> bool:
    return figures.unit(watch, metric) == "share"


def _shown(sign: _Sign) -> float:
    return float(f"{shown(sign.metric, sign.limit):.3g}")


def _words(watch: Watch, sign: _Sign) -> str:
    """A clause that is true of a run that shows it."""
    metric = sign.metric
    who = "the run" if metric.owner_kind == "run" else metric.where
    if metric.spec.verb and _is_share(watch, metric):
        return f"{who} {metric.deed}"
    if _is_share(watch, metric) and sign.worse < 0:
        return f"{who} fails the {metric.words}" if metric.is_score else f"{who} does not show “{metric.words}”"
    if _is_share(watch, metric):
        return f"{who} shows “{metric.words}”"
    suffix = {"seconds": " seconds", "tokens": " tokens", "usd": " dollars"}.get(metric.spec.unit, "")
    return f"{who} has “{metric.words}” {'above' if sign.worse > 0 else 'below'} {_shown(sign):g}{suffix}"
