"""Finds what is worth knowing about a workflow, but has no root cause."""

from collections.abc import Collection, Iterator
from math import log
from typing import Final

import numpy as np

from whobroke.model.text import listing, plural
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.effect_size import is_critical
from whobroke.monitor.requests import Asked
from whobroke.monitor.summaries import RESIDUAL, VALUE, N
from whobroke.monitor.timeline import IGNORED, REFERENCE
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, shown
from whobroke.signals.score_names import RISING
from whobroke.stats.shift import Comparison, z_score

_RECENT: Final = 72
_SURE: Final = 5.0


def notices(watch: Watch, unfamiliar: int) -> Iterator[tuple[str, str]]:
    """Each notice's kind and text, as of the last hour. `unfamiliar` runs were not judged."""
    yield from _traffic(watch)
    yield from (("scores_stopped", text) for text in stopped_scores(watch).values())
    yield from _mix(watch)
    sides = watch.hour == REFERENCE, watch.hour >= max(0, watch.timeline.hours - _RECENT)
    if (shift := Asked(watch.table).shift(*map(np.flatnonzero, sides))) and shift.gain >= 0.1:
        yield "traffic_mix", shift.words
    strange = [
        f"{name}={value}"
        for name, known in watch.baseline.covariates.labels.items()
        if (label := watch.table.labels.get(name))
        for value in (label.values[code] for code in np.unique(label.codes[watch.hour == IGNORED]) if code >= 0)
        if value not in known
    ]
    if unfamiliar and strange:
        text = f"{plural(unfamiliar, 'run')} with {listing(strange, 4)} not judged: the baseline has too few like them."
        yield "unfamiliar_runs", text


def _traffic(watch: Watch) -> Iterator[tuple[str, str]]:
    hours, per_hour = watch.timeline.hours, watch.baseline.runs / max(watch.baseline.hours, 1)
    week = watch.runs(hours - 168, hours)
    if len(week) == 168 and week[-24:].any() and not 0.5 < week.mean() / per_hour < 2:
        text = f"{week.mean() * 24:,.0f} runs a day in the last week, against {per_hour * 24:,.0f} in the baseline."
        yield "traffic_volume", text


def stopped_scores(watch: Watch) -> dict[str, str]:
    """For each score that no recent run has, a sentence that says so, by the metric's name."""
    hours, found = watch.timeline.hours, {}
    runs = 0 if watch.timeline.batch_hours else watch.runs(hours - _RECENT, hours).sum()
    for metric, series in watch.series.items():
        expected = series.norm.n[0] / (series.norm.runs or watch.baseline.runs) * runs
        usual = metric.is_score and expected > 30 and not (metric.later or metric.detail.endswith(RISING))
        if (
            usual
            and (metric.component or not metric.agent)
            and not (watch.hour[series.rows] >= max(0, hours - _RECENT)).any()
        ):
            found[metric.name] = (
                f"No run of the last three days has the {metric.words}{f' of {metric.agent}' if metric.agent else ''}."
            )
    return found


def _mix(watch: Watch) -> Iterator[tuple[str, str]]:
    """Of each label, and of the length of inputs and conversations, the largest clear shift."""
    largest: dict[str, tuple[float, str]] = {}
    for metric, series in watch.series.items():
        recent = series.values[series.hour >= max(0, watch.timeline.hours - _RECENT)]
        if metric.owner_kind != "traffic" or len(recent) < 50 or not series.norm.sd:
            continue
        before, now = series.norm.mean[0], float(recent.mean())
        z = abs(now - before) / max(series.norm.sd[0], 1e-3) / (2 / len(recent) + 2 / series.norm.n[0]) ** 0.5
        if z > 4 and (text := _shifted(metric, before, now)):
            topic = metric.signal + metric.detail.partition("=")[0]
            largest[topic] = max(largest.get(topic, (0, "")), (z, f"{text} (over {len(recent):,} recent runs)."))
    return (("traffic_mix", text) for _, text in largest.values())


def _shifted(metric: Metric, before: float, now: float) -> str | None:
    if metric.role == "segment" and abs(now - before) >= 0.1:
        return f"Runs with {metric.detail} went from {before:.0%} to {now:.0%} of the traffic"
    if metric.role == "turn_number" and abs(now / before - 1) >= 0.25:
        return f"The average run is now turn {now:.1f} of its conversation, against {before:.1f}"
    if metric.role == "field_size" and not metric.detail and abs(now - before) >= 0.25:
        return f"Inputs are {np.exp(now - before):.1f} times as long as in the baseline"
    return None


def large_shifts(detector: ShiftDetector, references: Collection[Metric] = ()) -> str:
    """A sentence on the metrics that were far worse on the last day, though that did not come to a breach.

    They are beyond what chance between runs explains, and within what one bad day might.
    """
    watch, rollup = detector.watch, detector.rollup
    sums = rollup.since(np.array([max(0, watch.timeline.hours - 24)]), watch.timeline.hours)[:, 0]
    n = np.maximum(sums[N], 1e-9)
    shift, expected = sums[RESIDUAL] / n, (sums[VALUE] - sums[RESIDUAL]) / n
    seen = Comparison(expected, shift, sums[N], 24, rollup.baseline_n, 24, watch.cluster_size(watch.timeline.hours))
    sure = detector.worse * z_score(rollup.noise._replace(day_variance=0.0), seen) > _SURE
    found = []
    for line in np.flatnonzero(sure & (sums[N] >= 30)):
        metric, segment = rollup.lines[line]
        large = (
            abs(shift[line]) >= log(1.5)
            if metric.logarithmic
            else is_critical(metric, shift[line], detector.least[line])
        )
        if large and abs(shift[line]) > detector.least[line] and not segment and metric not in references:
            levels = (f"{shown(metric, level):.3g}" for level in (expected[line], expected[line] + shift[line]))
            found.append(f"{metric.phrase} went from {' to '.join(levels)} over {sums[N, line]:,.0f} runs")
    return f"A large shift may be a fault or one unusual day: {listing(found, 3)}." if found else ""
