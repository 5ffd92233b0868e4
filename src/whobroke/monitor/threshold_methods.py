"""Sets thresholds from the budget of false alarms, or by a method that the user has chosen."""

from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from math import isfinite
from statistics import NormalDist
from typing import Final, get_args

import numpy as np

from whobroke.measure.table import Floats, Table
from whobroke.model.clock import HOUR
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings, ThresholdMethod
from whobroke.monitor.baseline import Baseline, Norm, Segment
from whobroke.monitor.series import series_in
from whobroke.monitor.timeline import REFERENCE, Timeline
from whobroke.signals.declaration import Family, signals
from whobroke.signals.metric import Metric, current_name, tested

WINDOWS: Final = (4, 6, 9, 12, 18, 24, 36, 48, 72, 120, 168, 240, 336, 480, 720)
SHORTEST_WINDOW: Final = {"agent": 4, "coordination": 6, "outcome": 24}
MIN_WINDOW_RUNS: Final = 10
SEQUENTIAL_SHARE: Final = 0.15
"""Of the budget of false alarms, what goes to the sequential detector. The rest goes to these windows."""
_LOOKS: Final = 15.0
"""The separate tests a month that the longest window is charged for. Shorter ones slide past more hours, and
are charged more. benchmarks/calibration.py measures the rate of false alarms that results."""
_BATCH_ALARMS: Final = 0.03
_SCORES_SHARE: Final = 0.5
"""Scores get at least this share of the false alarms, however many other metrics are watched."""
_FAULTS_PER_WEEK: Final = 0.1
_NORMAL: Final = NormalDist()


def matches(pattern: str, metric: Metric) -> bool:
    """A pattern is a level, a kind of metric, a family, or a metric's name with `*` wildcards."""
    pattern = current_name(pattern)
    named = pattern in (metric.level, metric.spec.name, metric.family, metric.name)
    return (
        named
        or fnmatchcase(metric.name, pattern.replace("[", "[[]"))
        or (metric.later and matches(pattern, metric._replace(signal=metric.spec.name)))
    )


def covers(pattern: str, metric: Metric) -> bool:
    """As `matches`, but "cost" and "latency" also mean the tokens, calls and tails behind them."""
    behind = {"cost": ("volume", "count"), "latency": ("time", "count")}.get(pattern, ())
    return matches(pattern, metric) or metric.family in behind


def refuse_unmatched(patterns: list[str], metrics: list[Metric], place: str) -> None:
    words = {*SHORTEST_WINDOW, *signals(), *get_args(Family)}
    for pattern in patterns:
        if pattern not in words and not any(matches(pattern, metric) for metric in metrics):
            close = get_close_matches(pattern, [*words, *(metric.name for metric in metrics)], n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else "`whobroke baseline` lists the metrics."
            raise InputError(place, f"no metric matches {pattern!r}", remedy)


def shortest_window(norm: Norm) -> int:
    return norm.rule.window_hours or SHORTEST_WINDOW[norm.metric.level]


def budget_share(norm: Norm, segment: Segment) -> float:
    """False alarms are best spent where harm to users would show, and on the whole before its parts."""
    varies = norm.metric.family in ("quality", "failure") and norm.sd and norm.sd[0] > 0
    weight = norm.metric.spec.weight or (1.0 if varies else 0.2)
    return weight * (0.5 if segment else 1.0)


def budget_shares(norms: Sequence[Norm], segments: Sequence[Segment]) -> Floats:
    """Each line's part of the budget. Those of the learnt lines add up to at most 1."""
    shares: Floats = np.array([budget_share(norm, segment) for norm, segment in zip(norms, segments, strict=True)])
    learnt = np.array([not norm.assumed for norm in norms], np.bool_)
    shares = np.minimum(shares / max(shares[learnt].sum(), 1), 1)
    is_score = np.array([norm.metric.is_score for norm in norms], np.bool_)
    if 0 < (held := float(shares[is_score].sum())) < _SCORES_SHARE:
        shares *= np.where(is_score, _SCORES_SHARE / held, (1 - _SCORES_SHARE) / (1 - held))
    return shares


def bars(shares: Floats, windows: Floats, per_month: float) -> Floats:
    """The z that each line (columns) must reach in each window (rows), given its share of the budget."""
    looks = _LOOKS * (720 / windows) ** 1.1
    distinct, back = np.unique(shares, return_inverse=True)
    table = [[-_NORMAL.inv_cdf(min(0.05, per_month * share / each)) for share in distinct] for each in looks]
    return np.array(table).reshape(len(looks), -1)[:, back]


def batch_bars(shares: Floats) -> Floats:
    return np.array([-_NORMAL.inv_cdf(_BATCH_ALARMS * share) for share in shares])


def rule_for(norm: Norm, settings: Settings) -> ThresholdMethod:
    """A name wins over a kind or family, that over a level, and a longer pattern over a shorter."""

    def precision(pattern: str) -> tuple[bool, bool, bool, int]:
        return (
            "/" in pattern,
            pattern in signals(),
            pattern.strip("*") not in ("", *SHORTEST_WINDOW),
            len(pattern.replace("*", "")),
        )

    fitting = [pattern for pattern in settings.thresholds if norm.worse and matches(pattern, norm.metric)]
    return settings.thresholds[max(fitting, key=precision)] if fitting else ThresholdMethod()


def apply_rules(baseline: Baseline, norms: list[Norm], table: Table, settings: Settings) -> None:
    """Give these norms of the baseline the user's rule for each, and the limit that follows from the `table`'s runs."""
    if not settings.thresholds:
        return
    all_series = series_in(table, baseline, Timeline(baseline.end, 1), np.full(len(table), REFERENCE))
    for norm in norms:
        norm.rule = rule_for(norm, settings)
        if norm.rule.value is not None and (why := unreachable(norm, norm.rule.value)):
            cause = f"`value = {norm.rule.value:g}` can never be passed by {norm.metric.name}"
            raise InputError("[thresholds] in the settings", cause, why)
        if norm.rule.method not in ("budget", "off"):
            series = all_series[norm.metric]
            hour = (table.end[series.rows] - 1) // HOUR - (int(table.start.min()) - 1) // HOUR
            norm.limit = _limit(norm, window_means(hour, series.values, shortest_window(norm)))


def unreachable(norm: Norm, limit: float) -> str | None:
    """Why the metric can never pass this limit, if it cannot. Values beyond a score's scale count as its end."""
    if not isfinite(limit):
        return "Give a number."
    low, high = norm.noise.low, norm.noise.low + norm.noise.span
    if norm.metric.spec.unit == "score" and not (low <= limit < high if norm.worse > 0 else low < limit <= high):
        return f"In the baseline, this score runs from {low:g} to {high:g}."
    return norm.metric.spec.unreachable(limit, norm.worse)


def window_means(hour: np.ndarray, values: Floats, window: int) -> Floats:
    """The mean of each sliding window that has enough runs."""
    counts, sums = (np.convolve(np.bincount(hour, weights), np.ones(window), "valid") for weights in (None, values))
    enough = counts >= MIN_WINDOW_RUNS
    means: Floats = sums[enough] / counts[enough]
    return means


def _limit(norm: Norm, means: Floats) -> float:
    rule, normal = norm.rule, norm.mean[0]
    if rule.value is not None:
        return tested(norm.metric.spec, rule.value)
    # Too few full windows in the baseline: use the spread of the smallest window that will be judged.
    few = len(means) < 2 * shortest_window(norm)
    spread = norm.sd[0] / MIN_WINDOW_RUNS**0.5 if few else float(means.std())
    if rule.percentile is not None and not few:
        return norm.worse * float(np.percentile(norm.worse * means, rule.percentile))
    if rule.percentile is not None:
        k = _NORMAL.inv_cdf(min(rule.percentile / 100, 0.9999))
    else:
        k = rule.k or cheapest_k(rule, shortest_window(norm), max(2.0, 2 * norm.least / max(spread, 1e-9)))
    return normal + norm.worse * k * spread


def cheapest_k(rule: ThresholdMethod, window: int, fault_sigmas: float) -> float:
    """The k with the least weekly cost of needless investigations plus harm that goes unnoticed.

    It assumes a fault every ten weeks, of `fault_sigmas`, and independent windows.
    """
    per_week = 168 / window

    def cost(k: float) -> float:
        needless = per_week * _NORMAL.cdf(-k) * (rule.investigation_usd or 0)
        weeks_unnoticed = min(10.0, 1 / max(_NORMAL.cdf(fault_sigmas - k), 1e-9) / per_week)
        return needless + _FAULTS_PER_WEEK * weeks_unnoticed * (rule.harm_usd_per_week or 0)

    return min((tenths / 10 for tenths in range(5, 81)), key=cost)
