"""Finds a large, sudden shift within minutes, by a cumulative sum (CUSUM) of the evidence in each minute's runs."""

from collections.abc import Mapping
from math import ceil, log
from typing import Final, NamedTuple

import numpy as np

from whobroke.measure.table import Floats, Ints, Mask
from whobroke.model.clock import LATEST, MINUTE
from whobroke.model.settings import Settings
from whobroke.monitor import effect_size
from whobroke.monitor.baseline import Baseline, Norm
from whobroke.monitor.detectors.interface import Reference, Shift, StepChange
from whobroke.monitor.minutes import (
    BAD,
    EXPECTED,
    FELT,
    KEPT,
    RESIDUAL,
    USUALLY_FAR_OUT,
    WHOLE,
    Minutes,
    N,
    Rows,
    is_unbounded,
    is_watched,
    joined,
    merged,
    number_of,
)
from whobroke.monitor.threshold_methods import SEQUENTIAL_SHARE, budget_share
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric


class SequentialTuning(NamedTuple):
    faults: tuple[float, ...] = (0.15, 0.4, 0.85)
    """The faults that are tested for, as the share of the good runs that each turns bad."""
    bad_days: float = 3.0
    """What is put up with is a day that is so many standard deviations worse than usual."""
    slack: float = 1.5
    """Taken off each bar, since most days are far better than that."""
    fewest_bad_runs: float = 5
    lost_minutes: float = 5
    """A fault must have done as much harm as so many minutes in which every run is bad. Less is a blip."""
    retried: float = 0.125
    """How much of that harm a failure does if a retry made it good."""
    least_felt: float = 2.5
    """The bad runs that it takes, counted in that way. In thin traffic, a few retries can span many minutes."""
    outage_share: float = 0.4
    outage_runs: float = 30
    outage_minutes: float = 1.2
    """If that share of the runs is bad, and so many are, these lost minutes will do."""
    expense_minutes: int = 60
    """A time, a cost or a count must stay high for so long, since providers are often slow for a while."""
    unknown_level: float = 0.03
    most_put_up_with: float = 0.25
    """The share of bad runs that a metric with no baseline is expected to have, and the most that it may."""
    recovery_evidence: float = 9.0


TUNING: Final = SequentialTuning()
_STILL_NEWS: Final = 10
"""An alarm holds for so many minutes, in case its runs came late."""
_APART: Final = 1e6
"""More evidence than a series can gather, to keep running minima and maxima from passing between series."""


class _Alarms(NamedTuple):
    """One for each minute in which a series is past its bar."""

    rows: Rows
    """With the sums since the series began to be bad."""
    began: Ints
    margin: Floats
    level: Floats
    """The share of bad runs that was put up with."""
    ripe: Mask
    """It has done enough harm to be no blip."""


class SequentialDetector:
    width: Final = MINUTE

    def __init__(self, baseline: Baseline, minutes: Minutes, settings: Settings) -> None:
        self._minutes, self._hours = minutes, baseline.hours
        norms = [norm for norm in baseline.norms if is_watched(norm)]
        total = max(1.0, sum(budget_share(norm, None) for norm in norms))
        self._budget = settings.monitor.false_alarms_per_month * SEQUENTIAL_SHARE / total
        # With no baseline at all, only failures are known to be bad.
        norms = [each for each in norms if (settings.alerts.outages if each.metric.is_presence else baseline.runs)]
        self._norms = {number_of(norm.metric): norm for norm in norms}
        self.look_at(0, 0, LATEST)

    def look_at(self, start: int, stop: int, paused_at: int) -> None:
        """Prepare for ticks between these times. `paused_at` is the last minute, if no more runs are coming."""
        self._paused_at = paused_at // MINUTE
        self._minutes.forget(start - KEPT)
        rows = self._minutes.between(start - KEPT, stop) if stop else joined([])
        self._rows, self._cache = rows, dict[object, _Alarms]()
        self._recoveries: dict[Shift, tuple[int, int] | None] = {}
        numbers, at = np.unique(rows.keys[0], return_inverse=True)
        enough = numbers[np.bincount(at, rows.sums[BAD] * (rows.keys[1] == WHOLE)) >= TUNING.fewest_bad_runs]
        self._series = {each: self._rows_of(each) for each in enough.tolist() if each in self._norms}

    def _rows_of(self, number: int) -> Rows:
        return merged(self._rows.where(self._rows.keys[0] == number))

    def _all_alarms(self, references: Mapping[Metric, Reference]) -> list[tuple[Norm, _Alarms]]:
        found = []
        for number, rows in self._series.items():
            reference = references.get((norm := self._norms[number]).metric, Reference())
            if reference.watch_from < LATEST:
                if (number, reference) not in self._cache:
                    self._cache[number, reference] = self._alarms(norm, rows, reference)
                if len((alarms := self._cache[number, reference]).began):
                    found.append((norm, alarms))
        return found

    def next_alarm(self, after: int, references: Mapping[Metric, Reference]) -> int:
        """The first time after that at which `scan` finds something, or `LATEST`."""
        times = (alarms.rows.keys[2, alarms.ripe] * MINUTE for _, alarms in self._all_alarms(references))
        return min((int(each[each > after].min(initial=LATEST)) for each in times), default=LATEST)

    def is_holding(self, now: int, references: Mapping[Metric, Reference]) -> bool:
        """Whether something is surely bad, and may yet be a blip."""
        return any((each.rows.keys[2] * MINUTE >= now).any() for _, each in self._all_alarms(references))

    def scan(self, now: int, references: Mapping[Metric, Reference]) -> list[Shift]:
        found = []
        for norm, alarms in self._all_alarms(references):
            age = now // MINUTE - alarms.rows.keys[2]
            if (current := alarms.ripe & (age >= 0) & (age < _STILL_NEWS)).any():
                best = int(np.where(current, alarms.margin, -np.inf).argmax())
                (_, group, minute), sums = alarms.rows.keys[:, best].tolist(), alarms.rows.sums[:, best]
                shift, began = float(sums[RESIDUAL] / sums[N]), int(alarms.began[best])
                step = StepChange((began - 1) * MINUTE, group, float(alarms.level[best]), float(sums[BAD] / sums[N]))
                shift = max(shift, step.share - step.level) if norm.metric.is_presence else shift
                critical = effect_size.is_critical(norm.metric, shift, norm.least)
                z = (2 * (alarms.margin[best] + self._bar(norm))) ** 0.5
                found.append(Shift(norm.metric, None, ceil((minute - began + 1) / 60), shift, float(z), critical, step))
        return found

    def _bar(self, norm: Norm) -> float:
        """Each bad run may begin a false alarm, which gathers this much evidence once in e ** bar times."""
        runs_a_month = 60_000 if norm.assumed else 720 * norm.n[0] / max(norm.hours or self._hours, 1)
        share = USUALLY_FAR_OUT if is_unbounded(norm.metric) else _share_bad(norm)
        chances = max(runs_a_month * max(share, 0.01), 50)
        return log(chances / (self._budget * budget_share(norm, None))) - TUNING.slack

    def _alarms(self, norm: Norm, rows: Rows, reference: Reference) -> _Alarms:
        rows = rows.where(rows.keys[2] * MINUTE > (reference.start if reference.end else 0))
        level, known = _levels(norm, rows, reference)
        watched = rows.keys[2] * MINUTE > max(reference.watch_from, norm.since * (not norm.metric.is_presence))
        (_, group, minute), sums = rows = rows.where(watched)
        level, known, first = level[watched], known[watched], _firsts(group)
        totals = np.pad(sums.cumsum(axis=1), ((0, 0), (1, 0)))
        evidence, start, peak = np.zeros(len(level)), first, np.zeros(len(level))
        for turned in TUNING.faults:
            fault = np.maximum(level + (1 - level) * turned, _with_odds(level, 4.0))
            sum_so_far, since, highest = _cusum(_evidence(sums, level, fault), first)
            more = sum_so_far > evidence
            evidence, start = np.where(more, sum_so_far, evidence), np.where(more, since, start)
            peak = np.where(more, highest, peak)
        # There are many groups, and so many more chances of a false alarm.
        margin = evidence - self._bar(norm) - np.where(group == WHOLE, 0, np.where(group % 2, log(2), log(10)))
        at = np.flatnonzero((margin > 0) & (evidence > peak - 2) & (sums[BAD] > 0))
        sums = totals[:, at + 1] - totals[:, start[at]]
        share = sums[BAD] / sums[N]
        sure = (sums[BAD] >= TUNING.fewest_bad_runs) & (known[at] | (share >= TUNING.outage_share))
        sure &= norm.metric.is_presence or norm.worse * sums[RESIDUAL] / sums[N] > norm.least
        at, sums = at[sure], sums[:, sure]
        ripe = self._is_ripe(norm, sums, minute[at] - minute[start[at]] + 1, minute[at])
        if norm.metric.family in EXPENSE:  # A stray slow run before or after a blip must not make it look long.
            quartiles = totals[BAD, start[at]] + np.array([[0.25], [0.75]]) * sums[BAD]
            early, late = minute[np.searchsorted(totals[BAD], quartiles) - 1]
            ripe &= late - early >= TUNING.expense_minutes / 2
        return _Alarms(Rows(rows.keys[:, at], sums), minute[start[at]], margin[at], level[at], ripe)

    def _is_ripe(self, norm: Norm, sums: Floats, minutes: Ints, last: Ints) -> Mask:
        if norm.metric.family in EXPENSE:
            return minutes >= TUNING.expense_minutes
        felt = sums[FELT] + TUNING.retried * (sums[BAD] - sums[FELT])
        lost, outage = felt / sums[N] * minutes, felt / sums[N] >= TUNING.outage_share
        many = (felt >= TUNING.outage_runs) & (lost >= TUNING.outage_minutes)
        ended_so = last >= self._paused_at - 1
        ripe: Mask = ((lost >= TUNING.lost_minutes) & (felt >= TUNING.least_felt)) | (outage & (many | ended_so))
        return ripe

    def recovery(self, finding: Shift, now: int) -> int | None:
        """The time since which the metric is shown to be back. A lack of runs shows nothing."""
        found = self.next_recovery(finding)
        return found[1] if found and found[0] <= now else None

    def next_recovery(self, finding: Shift) -> tuple[int, int] | None:
        """When the metric is shown to be back, and since when it has been."""
        if finding.step and finding not in self._recoveries:
            self._recoveries[finding] = self._recovery(self._rows_of(number_of(finding.metric)), finding.step)
        return self._recoveries.get(finding)

    def _recovery(self, rows: Rows, step: StepChange) -> tuple[int, int] | None:
        (began, group, _, share), level = step, max(step.level, 1e-3)
        rows = rows.where(rows.keys[2] * MINUTE > began)
        own, whole = (rows.where(rows.keys[1] == each) for each in (group, WHOLE))
        if not len(minute := own.keys[2]):
            return None
        against = -_evidence(
            own.sums, np.float64(level), np.float64(level + 0.4 * max(share - level, 0.1 * (1 - level)))
        )
        evidence, start, _ = _cusum(against, np.zeros(len(minute), np.int64))
        last_bad = np.where(start > 0, minute[start - 1], minute[0] - 1)
        # A fault that has lasted may come and go with the time of day.
        patience = np.clip((last_bad - began // MINUTE) * (0.1 if share >= 0.6 else 0.5), 2, 12 * 60)
        if share and (back := (evidence >= TUNING.recovery_evidence) & (minute - last_bad >= patience)).any():
            return int(minute[back.argmax()]) * MINUTE, int(last_bad[back.argmax()]) * MINUTE
        # A version that has been taken out of service does no more harm.
        since, usual = whole.keys[2] > minute[-1], whole.sums[N, whole.keys[2] <= minute[-1]].sum() / own.sums[N].sum()
        if group % 2 and (gone := (whole.sums[N] * since).cumsum() >= max(30, 20 * usual)).any():
            return int(whole.keys[2, gone.argmax()]) * MINUTE, int(minute[-1]) * MINUTE
        return None

    def is_bad_since(self, finding: Shift, since: int, now: int) -> bool:
        """Whether the runs of that time speak more for the fault than against it."""
        if not (step := finding.step):
            return False
        (_, group, minute), sums = self._rows_of(number_of(finding.metric))
        sums = sums[:, (group == step.group) & (minute * MINUTE > since) & (minute * MINUTE <= now)]
        return bool(sums[BAD].sum() > sums[N].sum() * (step.level + step.share) / 2)

    def is_minority(self, finding: Shift) -> bool:
        """Whether it was found in a group that has had runs in the last day, but not most of them."""
        (_, group, _), sums = self._rows_of(number_of(finding.metric))
        own = sums[N, group == finding.step.group].sum() if finding.step else 0
        return bool(0 < own < 0.8 * sums[N, group == WHOLE].sum())


def _share_bad(norm: Norm) -> float:
    share = (norm.mean[0] - norm.noise.low) / norm.noise.span
    return float(share if norm.worse > 0 else 1 - share)


def _levels(norm: Norm, rows: Rows, reference: Reference) -> tuple[Floats, Mask]:
    """For each row, the share of bad runs that is put up with, and whether enough runs stand behind it."""
    group, expected, known = rows.keys[1], rows.sums[EXPECTED] / rows.sums[N], np.ones(len(rows.keys[1]), np.bool_)
    day = 0.05 if is_unbounded(norm.metric) else min(float(norm.noise.day_variance), 0.25)
    margin = 0.0 if is_unbounded(norm.metric) else norm.least / norm.noise.span / 2 + 2 / max(norm.n[0], 1)
    n, bad = _earlier(rows, 60)
    if reference.end:  # Its level is no longer the baseline's, and its own runs must show what it is.
        expected = np.maximum(expected, (bad + 3) / (n + 3))
    elif norm.assumed and not norm.metric.is_presence:  # It is new, and is held to others of its kind.
        margin = 0.01
    elif norm.assumed:
        prior = max(TUNING.unknown_level, _share_bad(norm))
        expected, margin, known = np.minimum((bad + 30 * prior) / (n + 30), TUNING.most_put_up_with), 0.01, n >= 50
    elif norm.metric.is_presence and norm.mean[0] >= 0.9:  # It was down for the whole baseline.
        expected = np.minimum(expected, TUNING.most_put_up_with)
    if (attribute := (group != WHOLE) & (group % 2 == 0)).any():
        # Some customers always fail more, and an attribute such as `status` may only repeat the failure.
        n, bad = _earlier(rows, 6 * 60)
        expected = np.where(attribute, np.where(n >= 5, np.maximum(expected, (bad + 0.5) / (n + 2)), 1), expected)
    level = _with_odds(np.clip(expected, 1e-4, 0.999), np.exp(TUNING.bad_days * day**0.5)) + margin
    return np.clip(level, min(norm.limit or 0, 0.999), 0.999), known  # A user's own threshold is put up with too.


def _earlier(rows: Rows, minutes: int) -> tuple[Floats, Floats]:
    """For each row, the runs and the bad runs of its group until so many minutes before."""
    first, minute = _firsts(rows.keys[1]), rows.keys[2]
    place = first * 2**32 + minute
    stop, totals = np.searchsorted(place, place - minutes), np.pad(rows.sums[[N, BAD]].cumsum(axis=1), ((0, 0), (1, 0)))
    n, bad = totals[:, stop] - totals[:, first]
    return n, bad


def _firsts(group: Ints) -> Ints:
    """For each row, the first of its group."""
    return np.maximum.accumulate(np.arange(len(group)) * (np.diff(group, prepend=-1) != 0))


def _with_odds(share: Floats, factor: float) -> Floats:
    return share * factor / (1 + share * (factor - 1))


def _evidence(sums: Floats, level: Floats | np.float64, fault: Floats | np.float64) -> Floats:
    """The log likelihood ratio of each row, for this share of bad runs against the level."""
    found: Floats = sums[BAD] * np.log(fault / level) + (sums[N] - sums[BAD]) * np.log((1 - fault) / (1 - level))
    return found


def _cusum(evidence: Floats, first: Ints) -> tuple[Floats, Ints, Floats]:
    """The sum that never falls below 0; the row at which it last left 0; and its highest value since.

    It begins anew at each row that is its own `first`.
    """
    places = np.arange(len(evidence))
    running = evidence.cumsum()
    running -= (running - evidence)[first]
    apart = _APART * (first == places).cumsum()
    total = running - np.minimum(np.minimum.accumulate(running - apart) + apart, 0)
    start = np.minimum(np.maximum(np.maximum.accumulate(np.where(total < 1e-3, places + 1, 0)), first), places)
    apart = _APART * (start == places).cumsum()
    return total, start, np.maximum.accumulate(total + apart) - apart
