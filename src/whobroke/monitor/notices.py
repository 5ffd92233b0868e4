"""What is worth knowing about a workflow, but has no root cause."""

from collections.abc import Collection, Iterator
from math import log
from typing import Final

import numpy as np

from whobroke.measure.values import shown
from whobroke.model.metric import Metric
from whobroke.model.text import listing, plural
from whobroke.monitor.harms import is_critical
from whobroke.monitor.rollup import RESIDUAL, VALUE, N
from whobroke.monitor.scan import Scanner
from whobroke.monitor.series import REFERENCE, Watch
from whobroke.stats.shift import Comparison, z_score

_RECENT: Final = 72
_SURE: Final = 5.0
_NEW: Final = {
    "error": "agent {0.owner}",
    "call_error": "{0.owner_kind} {0.owner}",
    "score": "score {0.detail}",
    **dict.fromkeys(("route", "delegates"), "hand-off {0.owner} → {0.detail}"),
}


def notices(watch: Watch) -> Iterator[tuple[str, str]]:
    """Each notice's kind and text, as of the last hour."""
    yield from _traffic(watch)
    yield from _mix(watch)
    if new := _newcomers(watch):
        text = "Their failures and their effect on the rest are watched. For more, learn a newer baseline."
        yield "recalibrate", f"Not in the baseline: {listing(new)}. {text}"
    if count := int(watch.unfamiliar.sum()):
        known = watch.baseline.covariates.labels
        values = [
            f"{name}={label.values[code]}"
            for name, label in watch.table.labels.items()
            for code in np.unique(label.codes[watch.unfamiliar])
            if name in known and code >= 0 and label.values[code] not in known[name]
        ]
        yield (
            "unfamiliar_runs",
            f"{plural(count, 'run')} with {listing(values, 4)} not judged: the baseline has too few like them.",
        )


def _traffic(watch: Watch) -> Iterator[tuple[str, str]]:
    if watch.clock.batch_hours or not watch.runs.any():
        return
    per_hour = watch.baseline.runs / max(watch.baseline.hours, 1)
    if len(week := watch.runs[-168:]) == 168 and week[-24:].any() and not 0.5 < week.mean() / per_hour < 2:
        yield (
            "traffic_volume",
            f"{week.mean() * 24:,.0f} runs a day in the last week, against {per_hour * 24:,.0f} in the baseline.",
        )
    recent = slice(max(0, watch.clock.hours - _RECENT), None)
    for metric, series in watch.series.items():
        expected = series.norm.n[0] / watch.baseline.runs * watch.runs[recent].sum()
        if metric.kind == "score" and expected > 30 and not (series.hour >= recent.start).any():
            yield "scores_stopped", f"No run of the last three days has the score {metric.name}."


def _mix(watch: Watch) -> Iterator[tuple[str, str]]:
    """Of each label, and of the length of inputs and conversations, the largest clear shift."""
    largest: dict[str, tuple[float, str]] = {}
    for metric, series in watch.series.items():
        recent = series.values[series.hour >= max(0, watch.clock.hours - _RECENT)]
        if metric.owner_kind != "traffic" or len(recent) < 50 or not series.norm.sd:
            continue
        before, now = series.norm.mean[0], float(recent.mean())
        z = abs(now - before) / max(series.norm.sd[0], 1e-3) / (2 / len(recent) + 2 / series.norm.n[0]) ** 0.5
        if z > 4 and (text := _shifted(metric, before, now)):
            topic = metric.kind + metric.detail.partition("=")[0]
            largest[topic] = max(largest.get(topic, (0, "")), (z, f"{text} (over {len(recent):,} recent runs)."))
    return (("traffic_mix", text) for _, text in largest.values())


def _shifted(metric: Metric, before: float, now: float) -> str | None:
    if metric.kind == "label" and abs(now - before) >= 0.1:
        return f"Runs with {metric.detail} went from {before:.0%} to {now:.0%} of the traffic"
    if metric.kind == "conversation_turn" and abs(now / before - 1) >= 0.25:
        return f"The average run is now turn {now:.1f} of its conversation, against {before:.1f}"
    if metric.kind == "size" and not metric.detail and abs(now - before) >= 0.25:
        return f"Inputs are {np.exp(now - before):.1f} times as long as in the baseline"
    return None


def _newcomers(watch: Watch) -> list[str]:
    known = {_NEW[n.metric.kind].format(n.metric) for n in watch.baseline.norms if n.metric.kind in _NEW}
    found = []
    for metric, column in watch.table.columns.items():
        if metric.kind in _NEW and (metric.owner or metric.kind == "score"):
            hours = watch.hour[column.rows[column.values > 0] if metric.family == "choice" else column.rows]
            if (hours >= 0).sum() >= 5 and not (hours == REFERENCE).any():
                found.append(_NEW[metric.kind].format(metric))
    return [name for name in dict.fromkeys(found) if name not in known]


def large_shifts(scanner: Scanner, references: Collection[Metric] = ()) -> str:
    """A sentence on the metrics that were far worse on the last day, though that did not come to a breach.

    They are beyond what chance between runs explains, and within what one bad day might.
    """
    watch, rollup = scanner.watch, scanner.rollup
    sums = rollup.since(np.array([max(0, watch.clock.hours - 24)]), watch.clock.hours)[:, 0]
    n = np.maximum(sums[N], 1e-9)
    shift, expected = sums[RESIDUAL] / n, (sums[VALUE] - sums[RESIDUAL]) / n
    seen = Comparison(expected, shift, sums[N], 24, rollup.baseline_n, 24, watch.cluster_size(watch.clock.hours))
    sure = scanner.worse * z_score(rollup.noise._replace(day_variance=0.0), seen) > _SURE
    found = []
    for line in np.flatnonzero(sure & (sums[N] >= 30)):
        metric, segment = rollup.lines[line]
        large = (
            abs(shift[line]) >= log(1.5)
            if metric.logarithmic
            else is_critical(metric, shift[line], scanner.least[line])
        )
        if large and abs(shift[line]) > scanner.least[line] and not segment and metric not in references:
            levels = (f"{shown(metric, level):.3g}" for level in (expected[line], expected[line] + shift[line]))
            found.append(f"{metric.name} went from {' to '.join(levels)} over {sums[N, line]:,.0f} runs")
    return f"A large shift may be a fault or one unusual day: {listing(found, 3)}." if found else ""
