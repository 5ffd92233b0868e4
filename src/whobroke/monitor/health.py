"""Checks whether a baseline is itself unhealthy."""

from typing import Final

import numpy as np

from whobroke.model.clock import DAY, HOUR, iso
from whobroke.model.text import listing, plural
from whobroke.monitor.series import Series
from whobroke.monitor.timeline import REFERENCE
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, phrases
from whobroke.stats.shift import Comparison, z_score

_OFTEN: Final = 0.2


def baseline_warnings(watch: Watch) -> list[str]:
    baseline, warnings = watch.baseline, []
    if baseline.hours < 7 * 24 - 4 and not watch.timeline.batch_hours:
        length = (
            plural(round(baseline.hours / 24), "day")
            if baseline.hours >= 36
            else plural(max(1, round(baseline.hours)), "hour")
        )
        warnings.append(
            f"The baseline covers only {length}. Under a week, small changes cannot be told from daily noise."
        )
    if baseline.runs < 200:
        warnings.append(f"The baseline has only {baseline.runs} runs, so only large changes can be seen.")
    norms = [norm for norm in baseline.norms if norm.metric.is_presence and not norm.assumed]
    if failing := [
        f"{norm.metric.phrase} ({norm.mean[0]:.0%} of {norm.n[0]:,})" for norm in norms if norm.mean[0] >= _OFTEN
    ]:
        warnings.append(f"The baseline is itself unhealthy, and this is taken as normal: {listing(failing, 3)}.")
    steps: dict[Metric, int] = {}
    for metric, series in watch.series.items():
        if series.norm.worse and not series.norm.appeared and (day := _step(watch, series)):
            steps[metric] = day
    if steps:
        warnings.append(
            f"The baseline is not steady: {phrases(steps, 3)} shifted around "
            f"{iso(min(steps.values()))[:10]}. Both levels count as normal; to compare them, "
            "give that day as --baseline-until."
        )
    return warnings


def _step(watch: Watch, series: Series) -> int | None:
    """The day on which the metric stepped up or down inside the baseline, if it clearly did."""
    inside = series.hour == REFERENCE
    days = watch.table.end[series.rows[inside]] // DAY
    if not len(days) or np.ptp(days) < 3:
        return None
    n, total = (np.cumsum(np.bincount(days - days.min(), weights)) for weights in (None, series.residuals[inside]))
    early, late = total[:-1] / np.maximum(n[:-1], 1), (total[-1] - total[:-1]) / np.maximum(n[-1] - n[:-1], 1)
    hours = np.arange(1, len(n)) * DAY / HOUR
    # The step itself has inflated the learnt day noise, so assume an ordinary amount.
    noise = series.norm.noise
    noise = noise._replace(day_variance=min(noise.day_variance, 0.16 if noise.bounded else 0.006))
    seen = Comparison(series.norm.mean[0] + early, late - early, n[-1] - n[:-1], hours[::-1], n[:-1], hours)
    z = (
        np.abs(z_score(noise, seen))
        * (np.abs(late - early) > series.norm.least)
        * (np.minimum(hours, hours[::-1]) >= 48)
    )
    return int(days.min() + z.argmax() + 1) * DAY if z.max() > 5 else None
