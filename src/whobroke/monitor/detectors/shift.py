"""Finds the metrics that are past their thresholds, and have been for long enough."""

from collections.abc import Mapping
from typing import Final, NamedTuple

import numpy as np

from whobroke.measure.table import Floats, Ints
from whobroke.model.clock import HOUR
from whobroke.monitor import effect_size, threshold_methods
from whobroke.monitor.baseline import Norm
from whobroke.monitor.detectors.interface import Reference, Shift
from whobroke.monitor.rollup import Rollup
from whobroke.monitor.summaries import RESIDUAL, VALUE, N
from whobroke.monitor.transients import without_transients
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric
from whobroke.stats.shift import Comparison, run_variance, z_score


class ShiftTuning(NamedTuple):
    mix_margin: float = 0.3
    """Labels describe the traffic only roughly, so this much more is allowed than they explain."""
    fewest_in_segment: int = 30
    largest_segment: float = 0.97
    """A segment with more of a metric's runs than this says nothing new."""
    each_hour: float = 0.55
    """In the shortest window, every hour must reach this share of the bar by itself."""
    still_there: float = 0.35
    """The last third of the window's runs must show this share of the shift, or it has passed."""
    fault_varies: float = 0.35
    """A fault's own effect varies by this share with the traffic and from day to day."""
    doubt: float = 2.7
    doubt_windows: tuple[int, ...] = (24, 48, 168)
    """A metric that reaches that z in one of these windows is not learnt again, though it is no breach."""
    improved: float = 5.0
    improved_hours: int = 168
    """A metric that is better by that z for so long has a new level."""
    recovered: float = 2.8
    recovery_windows: tuple[int, ...] = (12, 24, 48, 96, 192, 384)
    lingering: float = 1.5
    """A recovery must reach the first z in one of these windows, while no segment is still worse by the second."""


TUNING: Final = ShiftTuning()


class Levels(NamedTuple):
    offset: Floats
    n: Floats
    hours: Floats
    first: Ints
    allowance: Floats
    """A shift that is taken as noise, however many runs show it."""


def _has_segments(norm: Norm) -> bool:
    """A route's score is a segment already. Within a label, who takes that route changes with the mix of requests."""
    return norm.limit is None and not norm.metric.is_route_score


class ShiftDetector:
    def __init__(self, watch: Watch, false_alarms_per_month: float) -> None:
        self.watch, self.width = watch, watch.timeline.width
        lines = [
            (metric, segment)
            for metric, norm in watch.norms.items()
            if norm.worse and norm.rule.method != "off" and watch.baseline.runs
            for segment, n in zip(watch.segments, norm.n, strict=True)
            if segment is None
            or (_has_segments(norm) and TUNING.fewest_in_segment <= n <= TUNING.largest_segment * norm.n[0])
        ]
        self.rollup = Rollup(watch, lines)
        norms = [watch.norms[metric] for metric, _ in lines]
        self.worse = np.array([norm.worse for norm in norms], np.float64)
        self.least = np.array([norm.least for norm in norms], np.float64)
        self.allowance = self.worse * np.array([effect_size.allowance(norm.metric, norm.least) for norm in norms])
        self._shortest = np.array([threshold_methods.shortest_window(norm) for norm in norms], np.int64)
        self._limit = np.array([np.nan if norm.limit is None else norm.limit for norm in norms], np.float64)
        self._limited = np.flatnonzero(~np.isnan(self._limit))
        self._whole = np.array([self.rollup.index[metric, None] for metric, _ in lines], np.int64)
        self._shares = threshold_methods.budget_shares(norms, [segment for _, segment in lines])
        budget = false_alarms_per_month * (1 - threshold_methods.SEQUENTIAL_SHARE)
        self.windows = np.unique([*threshold_methods.WINDOWS, *self._shortest])
        self.bars = threshold_methods.bars(self._shares, self.windows.astype(np.float64), budget)
        self._usable = np.where(
            np.isnan(self._limit), self.windows[:, None] >= self._shortest, self.windows[:, None] == self._shortest
        )
        self._sd = np.sqrt(run_variance(self.rollup.noise, self.rollup.baseline_mean))
        self._lines_of: dict[Metric, list[int]] = {}
        for number, (metric, _) in enumerate(lines):
            self._lines_of.setdefault(metric, []).append(number)
        self._cached: dict[object, Levels] = {}

    def bar(self, line: int, window: int) -> float:
        """The z that a line must reach in one of `windows`."""
        batch = self.watch.timeline.batch_hours
        return float(
            threshold_methods.batch_bars(self._shares[line : line + 1])[0] if batch else self.bars[window, line]
        )

    def scan(self, now: int, references: Mapping[Metric, Reference]) -> list[Shift]:
        levels = self.levels(references, now := 1 if self.watch.timeline.batch_hours else self.watch.timeline.hour(now))
        if self.watch.timeline.batch_hours:
            return self._scan_batch(levels)
        windows = self.windows[: np.searchsorted(self.windows, now) + 1]
        starts = np.maximum(now - windows, 0)
        sums = self.rollup.since(starts, now)
        n = np.maximum(sums[N], 1e-9)
        harm = self.worse * (sums[RESIDUAL] / n - levels.offset)
        usable = (
            self._usable[: len(windows)]
            & (sums[N] >= threshold_methods.MIN_WINDOW_RUNS)
            & (now - levels.first >= self._shortest)
        )
        if references:
            usable &= (starts[:, None] >= levels.first) | (levels.first == self.rollup.first)
        found: dict[Metric, Shift] = {}
        limited = self._limited
        beyond = self.worse[limited] * (sums[VALUE][:, limited] / n[:, limited] - self._limit[limited]) > 1e-9
        for window, which in np.argwhere(usable[:, limited] & beyond):
            line = limited[which]
            if finding := self._past_limit(line, now - starts[window], sums[:, window, line], levels):
                found[finding.metric] = finding
        # A cheap test that every true finding passes, then the exact one, then the one that drops hiccups.
        harmed = np.flatnonzero(usable & (harm > self.least))  # In two dimensions, `nonzero` is slower.
        at, lines = np.unravel_index(harmed, harm.shape)
        hopeful = (harm[at, lines] * np.sqrt(n[at, lines]) > 2 * self._sd[lines]) & np.isnan(self._limit[lines])
        at, lines = at[hopeful], lines[hopeful]
        if len(lines):
            begun = np.maximum(starts[at], self.rollup.first[lines])
            margin = self._z(lines, sums[:, at, lines], now - begun, levels, now) - self.bars[at, lines]
            tries: dict[Metric, int] = {}
            for best in np.argsort(-margin, kind="stable")[: np.count_nonzero(margin > 0)]:
                line, metric = lines[best], self.rollup.lines[lines[best]][0]
                if metric not in found and tries.setdefault(metric, 0) < 4:
                    tries[metric] += 1
                    if finding := self._lasting(line, begun[best], now, self.bars[at[best], line], levels):
                        found[metric] = finding
        return list(found.values())

    def _scan_batch(self, levels: Levels) -> list[Shift]:
        sums, lines = self.rollup.since(np.array([0]), 1)[:, 0], np.arange(len(self.worse))
        margin = self._z(lines, sums, self.watch.timeline.batch_hours, levels, 1) - threshold_methods.batch_bars(
            self._shares
        )
        found: dict[Metric, Shift | None] = {}
        for line in np.argsort(-margin, kind="stable"):
            metric, part = self.rollup.lines[line][0], sums[:, line]
            if found.get(metric) or part[N] < threshold_methods.MIN_WINDOW_RUNS:
                continue
            if self.worse[line] * (part[VALUE] / part[N] - self._limit[line]) > 1e-9:
                found[metric] = self._past_limit(line, 1, part, levels)
            elif margin[line] > 0 and np.isnan(self._limit[line]):
                found[metric] = self._if_harmful(line, 1, part, margin[line] + 4, levels, 1)
        return list(filter(None, found.values()))

    def _past_limit(self, line: int, hours: int, sums: Floats, levels: Levels) -> Shift | None:
        """A user's own threshold moves with a level that has been accepted."""
        metric, worse = self.rollup.lines[line][0], self.worse[line]
        if worse * (sums[VALUE] / sums[N] - levels.offset[line] - self._limit[line]) <= 1e-9:
            return None
        shift = float(sums[VALUE] / sums[N] - self.rollup.baseline_mean[line])
        return Shift(metric, None, int(hours), shift, 4.0, effect_size.is_critical(metric, shift, self.least[line]))

    def _lasting(self, line: int, start: int, now: int, bar: float, levels: Levels) -> Shift | None:
        """The finding, if it stands without its worst hours and has not already passed."""
        hourly = self.rollup.hourly(line, start, now, now)
        excess = self.worse[line] * (hourly[RESIDUAL] - levels.offset[line] * hourly[N])
        hours = now - start
        if hours <= 4:  # Too short to leave pairs of hours out, so each hour must show it by itself.
            if self._z(line, hourly, 1, levels, now).min() < TUNING.each_hour * bar:
                return None
            sums = hourly.sum(axis=1) - hourly[:, np.argmax(excess / np.maximum(hourly[N], 1))] * (hours > 1)
        else:
            prone = self.rollup.lines[line][0].spec.unit != "score"
            kept = without_transients(hourly, self.worse[line], self.rollup.noise.pick(line), prone)
            if np.count_nonzero(hourly[N, kept] > 0.5) < 2:  # A burst of runs has not lasted, however long the window.
                return None
            sums = hourly[:, kept].sum(axis=1)
        z = float(self._z(line, sums, hours, levels, now))
        late = np.cumsum(hourly[N]) > hourly[N].sum() * 2 / 3
        still = excess[late].sum() / hourly[N, late].sum() > TUNING.still_there * excess.sum() / hourly[N].sum()
        if z < bar or sums[N] < threshold_methods.MIN_WINDOW_RUNS or not still:
            return None
        return self._if_harmful(line, hours, sums, z, levels, now)

    def _if_harmful(self, line: int, hours: int, sums: Floats, z: float, levels: Levels, now: int) -> Shift | None:
        shift = float(sums[RESIDUAL] / sums[N] - levels.offset[line])
        whole = self.rollup.hourly(self._whole[line], now - hours, now, now).sum(axis=1)
        mix = max(
            abs((each[VALUE] - each[RESIDUAL]) / each[N] - self.rollup.baseline_mean[at])
            for each, at in ((sums, line), (whole, self._whole[line]))
        )
        if self.worse[line] * shift <= self.least[line] + TUNING.mix_margin * mix:
            return None
        metric, segment = self.rollup.lines[line]
        return Shift(
            metric, segment, int(hours), shift, float(z), effect_size.is_critical(metric, shift, self.least[line])
        )

    def _z(self, lines: Ints | int, sums: Floats, hours: Ints | float | None, levels: Levels, now: int) -> Floats:
        """How surely the shift is past its allowance. Positive in the direction of harm."""
        n, offset = np.maximum(sums[N], 1e-9), levels.offset[lines] + levels.allowance[lines]
        seen = Comparison(
            (sums[VALUE] - sums[RESIDUAL]) / n + offset,
            sums[RESIDUAL] / n - offset,
            sums[N],
            hours,
            levels.n[lines],
            levels.hours[lines],
            self.watch.cluster_size(now),
        )
        z: Floats = self.worse[lines] * z_score(self.rollup.noise.pick(lines), seen)
        return z

    def levels(self, references: Mapping[Metric, Reference], now: int) -> Levels:
        if cached := self._cached.get(key := (*references.items(), len(self.watch.summaries.rewritten))):
            return cached
        count, timeline = len(self.worse), self.watch.timeline
        n, hours = self.rollup.baseline_n.copy(), self.rollup.baseline_hours.copy()
        levels = Levels(np.zeros(count), n, hours, self.rollup.first.copy(), self.allowance.copy())
        for metric, reference in references.items():
            lines = self._lines_of.get(metric, [])
            levels.first[lines] = np.maximum(levels.first[lines], timeline.hour(reference.watch_from))
            start, end = max(0, timeline.hour(reference.start)), min(now, timeline.hour(reference.end))
            if end > start:
                sums = -np.diff(self.rollup.since(np.array([start, end]), now), axis=1)[:, 0, lines]
                levels.offset[lines], levels.n[lines] = sums[RESIDUAL] / np.maximum(sums[N], 1), sums[N]
                levels.hours[lines] = end - start
                if reference.faulty:
                    more = 0.5 * self.least[lines] + TUNING.fault_varies * np.abs(levels.offset[lines])
                    levels.allowance[lines] += self.worse[lines] * more
        self._cached = dict([*list(self._cached.items())[-15:], (key, levels)])
        return levels

    def share_of_shift(self, finding: Shift, start: int, stop: int, now: int) -> float:
        """How much of a finding's shift was already there between two hours."""
        if (line := self.rollup.index.get((finding.metric, finding.segment))) is None:
            return 0.0
        sums = self.rollup.hourly(line, start, max(start, stop), now).sum(axis=1)
        return float(sums[RESIDUAL] / max(sums[N], 1) / (finding.shift or np.inf))

    def doubtful(self, now: int, references: Mapping[Metric, Reference]) -> set[Metric]:
        """The metrics that have looked worse of late, though not surely enough to breach. `now` is an hour."""
        levels, windows = self.levels(references, now), np.minimum(TUNING.doubt_windows, now)
        lines = np.flatnonzero(self._whole == np.arange(len(self._whole)))
        sums = self.rollup.since(now - windows, now)[:, :, lines]
        harm = self.worse[lines] * (sums[RESIDUAL] / np.maximum(sums[N], 1) - levels.offset[lines])
        worse = (harm > self.least[lines]) & (self._z(lines, sums, windows[:, None], levels, now) > TUNING.doubt)
        return {self.rollup.lines[line][0] for line in lines[worse.any(axis=0)]}

    def improved(self, now: int, references: Mapping[Metric, Reference]) -> dict[Metric, Reference]:
        """The metrics that have been clearly better for a whole week, each with that week as its new level."""
        levels, start = self.levels(references, now), now - TUNING.improved_hours
        if start < 0:
            return {}
        lines = np.flatnonzero((self._whole == np.arange(len(self._whole))) & (levels.first <= start))
        since = self.rollup.since(np.array([start, start + 48, now - 48, now]), now)[:, :, lines]
        better = self._z(lines, since[:, 0], TUNING.improved_hours, levels, now) < -TUNING.improved
        for part in np.moveaxis(-np.diff(since, axis=1), 1, 0):
            gain = -self.worse[lines] * (part[RESIDUAL] / np.maximum(part[N], 1) - levels.offset[lines])
            better &= gain > self.least[lines]
        time = self.watch.timeline.time(now)
        return {
            self.rollup.lines[line][0]: Reference(time, time - TUNING.improved_hours * HOUR, time)
            for line in lines[better]
        }

    def recovery(self, finding: Shift, onset: int, now: int, reference: Reference) -> int | None:
        """The time since which the metric is shown to be back. A lack of runs shows nothing."""
        timeline = self.watch.timeline
        onset, now = max(0, timeline.hour(onset)), timeline.hour(now)
        line = self.rollup.index.get((finding.metric, finding.segment))
        if line is None or now - onset < 2 * TUNING.recovery_windows[0] - 8:
            return None
        hourly = self.rollup.hourly(line, onset, now, now)
        start, end = (max(0, self.watch.timeline.hour(time)) for time in (reference.start, reference.end))
        before = self.rollup.hourly(line, start, end, now).sum(axis=1)
        excess = self.worse[line] * (hourly[RESIDUAL] - before[RESIDUAL] / max(before[N], 1) * hourly[N])
        windows = [each for each in TUNING.recovery_windows if self._shortest[line] <= each < now - onset]
        n, total = np.cumsum(hourly[N, ::-1]), np.cumsum(excess[::-1])
        for window in windows:
            late, early = total[window - 1] / max(n[window - 1], 1), abs(finding.shift)
            if n[window - 1] < threshold_methods.MIN_WINDOW_RUNS or late > min(0.6 * self.least[line], 0.3 * early):
                continue
            # It must be surely better than a small harm. The shift that was found overstates a mild fault.
            half = self.worse[line] * np.clip(early / 2, self.least[line], 2 * self.least[line])
            sums = hourly[:, -window:].sum(axis=1)
            level = sums[VALUE] / sums[N] - self.worse[line] * late + half
            seen = Comparison(level, self.worse[line] * late - half, sums[N], window, 1e9, 1e9)
            back = self.worse[line] * z_score(self.rollup.noise.pick(line), seen) < -TUNING.recovered
            if back and (reference.end or not self._lingers(finding.metric, now - window, now)):
                return timeline.time(now - 1 - int(np.argmin(total - n * early / 2)))
        return None

    def _lingers(self, metric: Metric, start: int, now: int) -> bool:
        """Whether some segment is still harmed, though the metric as a whole looks well."""
        lines, levels = np.array(self._lines_of[metric]), self.levels({}, now)
        sums = self.rollup.since(np.array([start]), now)[:, 0, lines]
        harm = self.worse[lines] * sums[RESIDUAL] / np.maximum(sums[N], 1)
        return bool(
            np.any((harm > self.least[lines]) & (self._z(lines, sums, now - start, levels, now) > TUNING.lingering))
        )
