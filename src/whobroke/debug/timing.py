"""Estimates when a symptom began, and how strongly each other metric moved at that time."""

from math import log
from typing import Final

import numpy as np

from whobroke.debug.priors import CHANGE
from whobroke.measure.table import Floats, Ints
from whobroke.model.clock import HOUR
from whobroke.monitor.detectors.interface import Reference, Shift
from whobroke.monitor.rollup import Rollup
from whobroke.monitor.summaries import RESIDUAL, VALUE, N
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric
from whobroke.stats.shift import Comparison, Noise, run_variance, z_score

_BATCH_HOURS: Final = 24
"""Two batches say no more about timing than that both things happened within about a day."""
_CLEAR: Final = 3.5
_ENOUGH_BEFORE: Final = 100


class Timing:
    """`evidence[line]` is the log Bayes factor for "it moved with the symptom" against "it did not"."""

    def __init__(
        self,
        watch: Watch,
        rollup: Rollup,
        finding: Shift,
        reference: Reference,
        opened: int,
        now: int,
        began: tuple[int, int] | None = None,
    ) -> None:
        """`began` is the first and last hour of the onset, if that is to be assumed."""
        self._watch, self._rollup, self._now = watch, rollup, now
        self._sudden = finding.step is not None
        self._segment, self._cluster = finding.segment, watch.cluster_size(now)
        timeline, line = watch.timeline, self.line(finding.metric)
        self._worse = np.array([watch.norms[metric].worse for metric, _ in rollup.lines])
        own_level = reference.end > reference.start
        floor = max(int(rollup.first[line]), timeline.hour(reference.start if own_level else reference.watch_from))
        first = max(floor, opened - max(3 * finding.hours, 48))
        start = max(floor, first - 336)
        self.posterior = np.zeros(now)
        self.posterior[start:] = self._profile(line, start, now, self._worse[line], not own_level)[0]
        self.posterior[: min(max(first, timeline.hour(reference.watch_from), bool(timeline.lead_hours)), now - 1)] = 0
        if began:
            self.posterior[:] = 0
            self.posterior[began[0] : max(began) + 1] = 1
        self.posterior /= self.posterior.sum()
        self.earliest, self.onset, self.latest = self._quantiles([0.1, 0.5, 0.9]).tolist()
        self.start = max(floor if own_level else 0, self.earliest - max(120, now - self.onset))
        """Hours from here to the onset are the comparison; from 0, the baseline counts with them."""
        self.evidence, self.shift, self.z = self._weigh_all()

    def line(self, metric: Metric) -> int:
        return self._rollup.index[metric, self._segment]

    def usual(self, metric: Metric) -> float:
        return float(self._rollup.baseline_mean[self.line(metric)])

    def density_at(self, time: int) -> float:
        """The probability, per hour, that the symptom began within an hour or so of that time."""
        if (timeline := self._watch.timeline).batch_hours:
            return 1 / _BATCH_HOURS
        first, last = (max(0, timeline.hour(time + hours * HOUR) + (hours > 0)) for hours in (-1, 1))
        return float(self.posterior[first:last].sum()) / 3

    def _quantiles(self, shares: list[float]) -> Ints:
        return np.minimum(np.searchsorted(np.cumsum(self.posterior), shares), self._now - 1)

    def _weigh_all(self) -> tuple[Floats, Floats, Floats]:
        """A coarse look at every metric, then hour by hour at those that clearly moved somewhere."""
        near = np.maximum(self._quantiles([0.5, 0.1, 0.3, 0.7, 0.9]), self.start)
        grid = np.linspace(self.start, self._now - 1, 12).astype(np.int64)
        hours = np.concatenate([near, grid])
        sums = self._rollup.since(np.concatenate([[self.start], hours]), self._now)
        after, before = sums[:, 1:], sums[:, :1] - sums[:, 1:]
        seen = self._compare(before, after, hours[:, None], self.start, self._now, slice(None), self.start == 0)
        z = z_score(self._rollup.noise, seen)
        odds = np.exp(np.minimum(_log_bayes(z, seen, self._worse), 50))
        hazard = (
            np.where(self._worse != 0, CHANGE.harms_per_hour, CHANGE.clues_per_hour) * self._watch.timeline.width / HOUR
        )
        span = _BATCH_HOURS if self._watch.timeline.batch_hours else self._now - self.start
        evidence = np.log(odds[:5].mean(axis=0) / (1 + hazard * span * odds[5:].mean(axis=0)))
        if not self._watch.timeline.batch_hours:
            for line in np.flatnonzero(np.abs(z).max(axis=0) > _CLEAR):
                evidence[line] = self._weigh(int(line), self.start, self._now, hazard[line], 2)
        return evidence, seen.shift[0], z[0]

    def _weigh(self, line: int, start: int, stop: int, hazard: float, depth: int) -> float:
        """If the metric's largest step is at another time, look again on the symptom's side of that step."""
        profile, strength, direction = self._profile(line, start, stop, 0, start == 0)
        odds = np.exp(min(strength, 50)) * profile / profile.max()
        together = float(self.posterior[start:stop] @ odds) * (direction * self._worse[line] >= 0)
        evidence = log(max(together, 1e-3) / (1 + hazard * odds.sum()))
        step = start + int(profile.argmax())
        # Where buckets have no runs, many fit the step equally well, and it does not matter which is the best.
        elsewhere = not self.earliest - 2 <= step <= self.latest + 2 and together < odds.max() / 2
        if depth and strength > 3 and elsewhere:
            start, stop = (step + 1, stop) if step < self.earliest else (start, step)
            if start < self.onset < stop - 1:
                beside = self._weigh(line, start, stop, hazard, depth - 1)
                # A symptom that began within minutes is no late effect of a slow change.
                return beside if self._sudden else max(evidence, beside)
        return max(evidence, -5.0)

    def _profile(
        self, line: int, start: int, stop: int, direction: int, with_baseline: bool
    ) -> tuple[Floats, float, float]:
        """The probability of a step at each hour; the log Bayes factor of the best; and which way it goes."""
        hourly = self._rollup.hourly(line, start, stop, self._now)
        after = np.cumsum(hourly[:, ::-1], axis=1)[:, ::-1]
        seen = self._compare(after[:, :1] - after, after, np.arange(start, stop), start, stop, line, with_baseline)
        noise = self._rollup.noise.pick(line)
        plain = z_score(noise._replace(day_variance=0.0), seen)
        fit = np.where(plain * direction >= 0, plain**2 / 2, 0) / self._overdispersion(noise, line, hourly)
        if direction and self._watch.timeline.lead_hours and not start:
            fit[0] = 0  # That bucket holds the earlier runs, which may have had a fault of their own.
        best = int(fit.argmax())
        at_best = Comparison(*(part[best] if np.ndim(part) else part for part in seen))
        z = z_score(noise, at_best)
        sharp = np.convolve(np.exp(fit - fit[best]), [0.25, 0.5, 0.25])[1:-1]
        # A drift or a staged rollout is no step, so keep some belief in the hours around.
        broad = np.exp((fit - fit[best]) * min(1.0, 10 / max(fit[best], 1)))
        profile = 0.9 * sharp / sharp.sum() + 0.1 * broad / broad.sum()
        return profile, float(_log_bayes(z, at_best, np.sign(z) * abs(self._worse[line]))), float(np.sign(z))

    def _overdispersion(self, noise: Noise, line: int, hourly: Floats) -> float:
        """Day-to-day noise and conversations make neighbouring runs less telling than their number suggests."""
        variance = float(run_variance(noise, self._rollup.baseline_mean[line]))
        per_unit = (variance / noise.dispersion / noise.span) ** 2 if noise.bounded else 1.0
        runs = 6 * float(hourly[N].mean()) if not self._watch.timeline.lead_hours else float(hourly[N, 1:].sum()) / 4
        days = runs * noise.day_variance * per_unit / variance
        return float(1 + noise.correlation * (self._cluster - 1) + days)

    def _compare(
        self, before: Floats, after: Floats, hour: Ints, start: int, stop: int, lines: int | slice, with_baseline: bool
    ) -> Comparison:
        timeline, first = self._watch.timeline, self._rollup.first[lines]
        counts = with_baseline | (first >= max(start, 1))  # It was learnt only then.
        if timeline.lead_hours:  # The runs just before say more than the baseline, unless they are few.
            counts = counts & (before[N] < _ENOUGH_BEFORE)
        hours_before = np.maximum(hour - np.maximum(start, first), 0) * timeline.bucket_hours
        reference_n = before[N] + self._rollup.baseline_n[lines] * counts
        level = before[RESIDUAL] / np.maximum(reference_n, 1e-9)
        n = np.maximum(after[N], 1e-9)
        # What has been gone all along has not moved, however its expected level varies with the traffic.
        gone = (before[N] >= _ENOUGH_BEFORE) & (np.abs(before[VALUE]) + np.abs(after[VALUE]) < 1e-6)
        return Comparison(
            (after[VALUE] - after[RESIDUAL]) / n + level,
            (after[RESIDUAL] / n - level) * ~gone,
            np.round(after[N]),
            timeline.batch_hours or (stop - hour) * timeline.bucket_hours,
            np.round(reference_n),
            hours_before + timeline.lead_hours * (start == 0) + self._rollup.baseline_hours[lines] * counts,
            self._cluster,
        )


def _log_bayes(z: Floats, seen: Comparison, worse: Floats) -> Floats:
    """For a shift of ordinary size against none. It tends to 0, not to "no shift", when runs are few."""
    sampling = 1 / np.maximum(seen.n, 1e-9) + 1 / np.maximum(seen.reference_n, 1e-9) + 0.002
    power = np.where(worse != 0, 0.25, 1.0) / sampling
    toward = np.where(worse != 0, z * worse, np.abs(z)) * np.sqrt(power / (1 + power))
    side = np.where(worse != 0, np.log(2 / (1 + np.exp(-1.7 * np.maximum(toward, -2)))), 0)
    evidence: Floats = np.maximum(toward, 0) ** 2 / 2 - np.log1p(power) / 2 + side
    return evidence
