"""Judges a fix on the runs since it was made. Evidence is needed either way, so too few runs prove nothing."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Final, Literal, NamedTuple

import numpy as np

from whobroke.debug.incident import Breach
from whobroke.measure.table import Floats, Ints, Mask
from whobroke.model.clock import next_hour
from whobroke.model.component import Component
from whobroke.monitor import effect_size
from whobroke.monitor.baseline import Segment
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.summaries import RESIDUAL, VALUE, N
from whobroke.monitor.threshold_methods import MIN_WINDOW_RUNS
from whobroke.monitor.transients import without_transients
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric
from whobroke.stats.shift import Comparison, z_score

# The z that each claim needs. They allow for a look every hour; benchmarks/fixes.py measures what comes of them.
_GONE: Final = 3.0
_WITHIN: Final = 1.45
_ABOUT: Final = 0.7
_NO_SERIOUS_HARM: Final = 2.3
_STILL_THERE: Final = 3.3
_WORSE: Final = 3.0
_SURELY_WORSE: Final = 4.5
_FEWEST_RUNS: Final = 100
_SHORTEST: Final = 6
_SHORTEST_TO_FAIL: Final = 12
_ROLLOUTS: Final = (24, 6, 2)
"""Hours after a fix that are left out if the fault clearly went on through them, and no further."""
_BEFORE: Final = 168
_PATIENCE: Final = 1000
"""After so many runs, what is only probably worse no longer holds a verdict up."""
_LATE_SCORES: Final = 72
_HORIZON: Final = np.unique(np.geomspace(1, 180 * 24, 90).astype(np.int64))


class Standing(NamedTuple):
    metric: Metric
    segment: Segment
    state: Literal["back", "not back", "unclear"]
    gone: bool
    """Half or more of the fault is surely gone."""
    improved: bool


class _Line(NamedTuple):
    """One or many, each with the level that it is held against."""

    at: Ints
    offset: Floats
    n: Floats
    hours: Floats


class Proof:
    def __init__(self, detector: ShiftDetector, breaches: Sequence[Breach], since: int, now: int) -> None:
        """`since` is a time, and `now` an hour. The breaches are those that the fix is meant to end."""
        self._detector, self._rollup, self._watch, self._now = detector, detector.rollup, detector.watch, now
        timeline = self._watch.timeline
        self._fixed = min(max(0, timeline.hour(since)), now)
        self.start = min(max(0, timeline.hour(next_hour(since))), now)
        self.runs = int(self._watch.runs(self.start, now).sum())
        self._onset = max(0, min([self._fixed, *(timeline.hour(each.diagnosis.onset) for each in breaches)]))
        first = {each.finding.metric: each for each in reversed(breaches)}
        known = (each for each in reversed(first.values()) if each.finding[:2] in self._rollup.index)
        meant = (each for each in known if each.opened <= since or self._fault(each) > self._bound(each))
        self.breaches = list(map(self._widened, meant))
        self.start += self._rollout()

    @property
    def hours(self) -> int:
        return self._now - self.start

    def standings(self) -> list[Standing]:
        return list(map(self._standing, self.breaches))

    def lasted(self, standings: Sequence[Standing]) -> bool:
        """A day, or less if the fault had shown at those very hours. It may come only with the daily peak."""
        if self.runs < _FEWEST_RUNS or self.hours < _SHORTEST:
            return False
        if self.hours >= 24:
            return True
        for breach in (each for each, standing in zip(self.breaches, standings, strict=True) if standing.gone):
            line, hours = self._line(breach), np.arange(self._onset, self._fixed)
            alike = (hours - self.start) % 24 < self.hours
            sums = self._hourly(line, self._onset, self._fixed)[:, alike].sum(axis=1)
            if self._over(line, sums, int(alike.sum()), self._fault(breach) / 3) > _WITHIN:
                return True
        return False

    def worse(self, references: Mapping[Metric, Reference]) -> list[Metric]:
        """Than normal, and than just before the fix. Or else what the fix was for, and still harmed in a segment."""
        detector, start = self._detector, max(self._onset, self._fixed - _BEFORE)
        since = self._rollup.since(np.array([start, self._fixed, self.start]), self._now)
        before, after = since[:, 0] - since[:, 1], since[:, 2]
        lines, bar = self._all_lines(references), _WORSE if self.runs < _PATIENCE else _SURELY_WORSE
        harm, least = self._harm(lines, after), detector.least
        found = np.flatnonzero((after[N] >= MIN_WINDOW_RUNS) & (harm > least))
        meant, metrics = {each.finding.metric for each in self.breaches}, dict[Metric, None]()
        for index in found[self._over(_picked(lines, found), after[:, found], self.hours, 0) > bar]:
            line, metric = _picked(lines, index), self._rollup.lines[index][0]
            sums = self._steady(line, metric)
            earlier = self._harm(line, before[:, index]) * (before[N, index] >= MIN_WINDOW_RUNS)
            new = metric in meant or self._harm(line, sums) - earlier > max(least[index], earlier) / 2
            margin = max(least[index] / 2, 0 if metric in meant else earlier)
            if new and self._over(line, sums, self.hours, margin) > bar - 1:
                metrics[metric] = None
        return list(metrics)

    def was_well(self, breach: Breach) -> bool:
        """Whether the metric was in plain view, and normal, just before the fix. A masked fault is not."""
        if breach.finding[:2] not in self._rollup.index:
            return True
        line, start = self._line(breach), max(self._onset, self._fixed - _BEFORE)
        before = self._hourly(line, start, self._fixed).sum(axis=1)
        usual = self._share(line) * self._watch.runs(start, self._fixed).sum()
        return bool(before[N] >= 0.6 * usual and self._harm(line, before) < abs(breach.finding.shift) / 3)

    def unguarded(self, component: Component, references: Mapping[Metric, Reference]) -> list[Metric]:
        """What users get, and the component's own metrics, where a serious harm is not yet ruled out."""
        lines, serious = self._guards(component, references)
        sums = self._rollup.since(np.array([self.start]), self._now)[:, 0, lines.at]
        lacking = self._over(lines, self._as_if_well(lines, sums, 0), self.hours, serious) > -_NO_SERIOUS_HARM
        return [self._rollup.lines[index][0] for index in lines.at[lacking]]

    def runs_needed(self, component: Component, references: Mapping[Metric, Reference]) -> int | None:
        """If the runs to come are as in the baseline. None if half a year of them would not do."""
        pace = self._watch.baseline.runs / max(self._watch.baseline.hours, 1)
        hours, more = self.hours + _HORIZON, pace * _HORIZON.astype(np.float64)
        enough: Mask = (hours >= 24) & (self.runs + more >= _FEWEST_RUNS)
        gone = np.zeros(len(hours), np.bool_)
        for breach in self.breaches:
            line = self._line(breach)
            sums = self._extended(line, self._steady(line, breach.finding.metric), more)
            back, surely = self._is_back(breach, line, sums, hours)
            enough, gone = enough & back, gone | surely
        lines, serious = self._guards(component, references)
        after = self._rollup.since(np.array([self.start]), self._now)[:, 0]
        for number, index in enumerate(lines.at):
            line = _picked(lines, number)
            enough &= (
                self._over(line, self._as_if_well(line, after[:, index], more), hours, serious[number])
                <= -_NO_SERIOUS_HARM
            )
        return ceil(more[(enough & gone).argmax()]) if (enough & gone).any() else None

    def _widened(self, breach: Breach) -> Breach:
        """A general fault often shows in some segment first. All runs then prove a fix sooner than that segment's."""
        whole = breach._replace(finding=breach.finding._replace(segment=None))
        if breach.finding.segment is None or whole.finding[:2] not in self._rollup.index:
            return breach
        lines, start = (self._line(breach), self._line(whole)), max(self._onset, self._fixed - _BEFORE)
        inside, everywhere = (self._hourly(line, start, self._fixed).sum(axis=1) for line in lines)
        outside = everywhere - inside
        alike = outside[N] >= MIN_WINDOW_RUNS and self._harm(lines[1], outside) >= self._harm(lines[0], inside) / 2 > 0
        return whole if alike else breach

    def _standing(self, breach: Breach) -> Standing:
        line, bound, fault = self._line(breach), self._bound(breach), self._fault(breach)
        sums = self._steady(line, breach.finding.metric)
        back, gone = self._is_back(breach, line, sums, self.hours)
        late = self._hourly(line, self._now - self.hours // 2, self._now).sum(axis=1)
        still = (
            self.hours >= _SHORTEST_TO_FAIL
            and sums[N] >= MIN_WINDOW_RUNS
            and min(self._harm(line, sums), self._harm(line, late)) > max(bound, fault / 5)
            and self._over(line, sums, self.hours, bound / 2) > _STILL_THERE
        )
        improved = self._over(line, sums, self.hours, 0.8 * fault) < -2
        state: Literal["back", "not back", "unclear"] = "back" if back else "not back" if still else "unclear"
        return Standing(*breach.finding[:2], state, bool(gone and back), bool(improved))

    def _is_back(self, breach: Breach, line: _Line, sums: Floats, hours: Ints | int) -> tuple[Mask, Mask]:
        """About within its bound, and unlikely to be far out. And whether half the fault is surely gone."""
        bound, fault = self._bound(breach), self._fault(breach)
        within = (sums[N] >= MIN_WINDOW_RUNS) & (self._over(line, sums, hours, bound) < _ABOUT)
        within &= self._over(line, sums, hours, max(2 * bound, fault / 3)) < -_WITHIN
        return within, self._over(line, sums, hours, max(bound, (fault + bound) / 2)) < -_GONE

    def _rollout(self) -> int:
        for hours in (each for each in _ROLLOUTS if self.hours >= 1.5 * each):
            for breach in self.breaches[:3]:
                line, fault = self._line(breach), self._fault(breach)
                last = self._hourly(line, self.start + hours // 4, self.start + hours).sum(axis=1)
                rest = self._hourly(line, self.start + hours, self._now).sum(axis=1)
                went_on = self._over(line, last, hours, self._bound(breach)) > _WORSE
                if went_on and self._over(line, rest, self.hours - hours, fault / 2) < -_WORSE:
                    return hours
        return 0

    def _fault(self, breach: Breach) -> float:
        """The harm before the fix. The shift that breached overstates a mild fault, so it counts for little."""
        line, finding = self._line(breach), breach.finding
        onset = min(max(0, self._watch.timeline.hour(breach.diagnosis.onset)), self._fixed)
        sums = self._hourly(line, max(onset, self._fixed - _BEFORE), self._fixed).sum(axis=1)
        weight = MIN_WINDOW_RUNS * (self._watch.timeline.hour(breach.opened) <= self.start)
        return float((self._harm(line, sums) * sums[N] + abs(finding.shift) * weight) / max(sums[N] + weight, 1))

    def _bound(self, breach: Breach) -> float:
        norm = self._watch.norms[breach.finding.metric]
        return norm.least if norm.limit is None else max(1e-9, norm.worse * (norm.limit - norm.mean[0]))

    def _guards(self, component: Component, references: Mapping[Metric, Reference]) -> tuple[_Line, Floats]:
        """A metric that few runs have would hold every verdict up, so it is left to Monitor."""
        lines, runs = self._all_lines(references), self._watch.baseline.runs
        recent = self._rollup.since(np.array([max(0, self._fixed - _BEFORE)]), self._now)[N, 0]
        chosen = [
            index
            for index, (metric, segment) in enumerate(self._rollup.lines)
            if segment is None
            and metric.component in (None, component)
            and metric.family != "shape"
            and not metric.later
            if self.runs < _PATIENCE or self.hours < _LATE_SCORES
            if self._rollup.baseline_n[index] >= 0.1 * runs and recent[index] >= MIN_WINDOW_RUNS
        ]
        serious = [effect_size.serious(self._rollup.lines[index][0], self._detector.least[index]) for index in chosen]
        return _picked(lines, np.array(chosen, np.int64)), np.array(serious)

    def _all_lines(self, references: Mapping[Metric, Reference]) -> _Line:
        levels = self._detector.levels(references, self._now)
        return _Line(np.arange(len(levels.offset)), levels.offset, levels.n, levels.hours)

    def _line(self, breach: Breach) -> _Line:
        lines = self._all_lines({breach.finding.metric: breach.reference} if breach.reference.end else {})
        return _picked(lines, self._rollup.index[breach.finding.metric, breach.finding.segment])

    def _extended(self, line: _Line, sums: Floats, runs: Floats | int) -> Floats:
        """The sums after so many more runs at the normal level."""
        n = self._share(line) * runs
        level = self._rollup.baseline_mean[line.at] + line.offset
        return np.array([sums[N] + n, sums[RESIDUAL] + n * line.offset, sums[VALUE] + n * level])

    def _as_if_well(self, line: _Line, sums: Floats, runs: Floats | int) -> Floats:
        """Only the count matters here. What has got worse is found by `worse`."""
        return self._extended(line, np.zeros(3), sums[N] / self._share(line) + runs)

    def _share(self, line: _Line) -> Floats:
        """Of the runs, those that have a value on this line."""
        pace = self._watch.baseline.runs / max(self._watch.baseline.hours, 1)
        share: Floats = (
            np.maximum(self._rollup.baseline_n[line.at], 1) / np.maximum(self._rollup.baseline_hours[line.at], 1) / pace
        )
        return share

    def _hourly(self, line: _Line, start: int, stop: int) -> Floats:
        return self._rollup.hourly(int(line.at), start, stop, self._now)

    def _steady(self, line: _Line, metric: Metric) -> Floats:
        """The sums since the fix, less a provider's hiccup."""
        hourly = self._hourly(line, self.start, self._now)
        if self.hours >= 2 * _SHORTEST and metric.family in ("failure", *EXPENSE):
            worse, noise = self._detector.worse[line.at], self._rollup.noise.pick(line.at)
            kept = without_transients(hourly, float(worse), noise, False)
            hourly = hourly[:, kept] if np.count_nonzero(~kept) <= 2 + self.hours // 48 else hourly
        sums: Floats = hourly.sum(axis=1)
        return sums

    def _harm(self, line: _Line, sums: Floats) -> Floats:
        shift = (sums[RESIDUAL] / np.maximum(sums[N], 1e-9) - line.offset) * (sums[N] > 0.5)
        harm: Floats = self._detector.worse[line.at] * shift
        return harm

    def _over(self, line: _Line, sums: Floats, hours: Ints | int, margin: Floats | float) -> Floats:
        """How surely the harm is more than `margin`. Negative if it is less."""
        worse, n = self._detector.worse[line.at], np.maximum(sums[N], 1e-9)
        edge = line.offset + worse * margin
        seen = Comparison(
            (sums[VALUE] - sums[RESIDUAL]) / n + edge,
            sums[RESIDUAL] / n - edge,
            np.round(sums[N]),
            hours,
            line.n,
            line.hours,
            self._watch.cluster_size(self._now),
        )
        z: Floats = worse * z_score(self._rollup.noise.pick(line.at), seen)
        return z


def _picked(lines: _Line, at: Ints | int) -> _Line:
    return _Line._make(part[at] for part in lines)
