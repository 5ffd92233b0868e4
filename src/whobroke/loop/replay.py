"""Chooses a workflow's baseline, and runs the tick over its recorded hours as a live monitor would have."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

import numpy as np

from whobroke.debug.incident import Incident
from whobroke.loop.memory import Recall
from whobroke.loop.state import Data, Effect, State
from whobroke.loop.tick import tick
from whobroke.measure.table import Mask, Table
from whobroke.model.change import Change, Decisions
from whobroke.model.clock import DAY, HOUR, LATEST, next_hour
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import FULL_DAYS, MIN_RUNS, Baseline
from whobroke.monitor.harms import with_directions
from whobroke.monitor.learn import learn
from whobroke.monitor.rules import apply_rules
from whobroke.monitor.series import IGNORED, REFERENCE, Clock, Watch

MAX_DAYS: Final = 400
"""Of one history. Earlier runs, which are usually ones with a broken clock, are left out and reported."""
MIN_HOURS: Final = 6
"""With runs in fewer hours than this, a lasting shift cannot be told from a hiccup."""
_STAGES: Final = (2, 4, 8, FULL_DAYS)
_LONG_BATCH: Final = 3 * DAY
_LONG_PAUSE: Final = 4 * DAY


@dataclass
class Replay:
    """One workflow's history. `data` stays None while there is no baseline, or nothing to judge against it."""

    table: Table
    settings: Settings
    now: int
    changes: list[Change] = field(default_factory=list)
    decisions: Decisions = field(default_factory=Decisions)
    """Those about this workflow."""
    last_tick: int = LATEST
    """Hours after this one are still going on."""
    state: State = field(default_factory=State)
    effects: list[Effect] = field(default_factory=list)
    baseline: Baseline | None = None
    data: Data | None = None
    baseline_runs: int = 0
    """How many runs there were to learn from, enough or not."""

    judged: Mask | None = None
    """The runs that were held against a baseline, a provisional one included."""
    trimmed: bool = False
    """Retention takes the oldest runs, so hours are counted from a midnight and not from the first of them."""
    recall: Recall | None = None
    _opened_on: dict[str, Data] = field(default_factory=dict)

    def data_of(self, incident: Incident) -> Data:
        """An incident is explained against the baseline that it was found with, if that was provisional."""
        assert self.data is not None
        return self._opened_on.get(incident.id, self.data)

    @property
    def usable(self) -> Mask:
        return (self.table.end > self.now - MAX_DAYS * DAY) & (self.table.end <= self.now)

    @cached_property
    def steady(self) -> Mask:
        """The usable runs, from the first day with more than a few. Stray early ones would shorten the baseline."""
        ends = np.sort(self.table.end[self.usable])
        in_a_day = np.searchsorted(ends, ends + DAY) - np.arange(len(ends))
        busy = ends[in_a_day >= min(10, np.median(in_a_day) / 10)] if len(ends) else [0]
        return self.usable & (self.table.end >= busy[0])

    def after_days(self, days: int) -> int:
        """The hour by which there had been so many days of traffic. A pause longer than a weekend does not count."""
        ends = np.sort(self.table.end[self.steady])
        stop = next_hour(int(ends[0]) if len(ends) else self.now) + days * DAY
        for at in np.flatnonzero(np.diff(ends) > _LONG_PAUSE):
            stop += next_hour(int(ends[at + 1] - ends[at])) if ends[at] < stop else 0
        return stop

    def learn(self, chosen: Mask, *, in_time_order: bool = True) -> Baseline | None:
        self.baseline_runs = int(chosen.sum())
        if self.baseline_runs < MIN_RUNS:
            return None

        def anew() -> Baseline:
            baseline = learn(self.table, chosen, self.settings, in_time_order=in_time_order)
            apply_rules(baseline, self.table, chosen, self.settings)
            return baseline

        self.baseline = self.recall.baseline(chosen, anew) if self.recall else anew()
        return self.baseline

    def until(self, time: int) -> None:
        """The baseline is the runs that ended before `time`."""
        chosen = self.usable & (self.table.end <= time)
        if baseline := self.learn(chosen):
            self.against(baseline, time)

    def against(self, baseline: Baseline, since: int) -> None:
        """A burst of runs, as from a test suite, is judged as a batch, unless it continues a longer history."""
        self.baseline, self.baseline_runs = with_directions(baseline, self.settings), baseline.runs
        reference, judged = self.usable & (self.table.end <= since), self.usable & (self.table.end > since)
        if 0 < self.hours_of(judged) < MIN_HOURS and (baseline.hours < 48 or not reference.any()):
            self._judge_batch(reference, judged)
        else:
            self._follow(reference, judged, self.now)

    def hours_of(self, runs: Mask) -> int:
        """In how many different hours the runs ended."""
        return len(np.unique(self.table.end[runs] // HOUR))

    def by_default(self) -> None:
        """The first 14 days, provisional after two. Hours with an incident open are never learnt from."""
        end, usable = self.table.end, self.usable
        if not usable.any():
            return
        usable = self.steady
        self.baseline_runs = int(usable.sum())
        stages = [self.after_days(days) for days in _STAGES]
        enough = next_hour(int(np.sort(end[usable])[min(MIN_RUNS, usable.sum()) - 1]))
        stages = sorted({max(stage, enough) for stage in stages})
        reached = stages[0]
        while reached < self.now:
            learnt = min(reached, stages[-1])
            quiet = not (self.state.open or self.state.waiting)
            if quiet and not self._learn_stage(usable & (end <= learnt), learnt < stages[-1]):
                return
            pinned = quiet and reached >= stages[-1]
            stop = self.now if pinned else min([self.now, *(s for s in (*stages, reached + 7 * DAY) if s > reached)])
            if quiet:
                self._follow(usable & (end <= learnt), usable & (end > learnt), stop, after=reached)
            else:
                self._run(reached, stop)
            reached = stop

    def _learn_stage(self, chosen: Mask, provisional: bool) -> bool:
        for incident in self.state.incidents:
            if incident.accepted:
                chosen = chosen & (self.table.end > incident.timed.latest)
            else:
                chosen = chosen & (
                    (self.table.end < incident.timed.earliest) | (self.table.end > (incident.closed or 0))
                )
        if baseline := self.learn(chosen):
            baseline.provisional = provisional
            kept = {metric: each for metric, each in self.state.references.items() if each.start > baseline.end}
            self.state = self.state._replace(references=kept)
        return self.baseline is not None

    def compare(self, before: Mask) -> None:
        """Judge the other runs against a batch, whatever its dates."""
        if not self.learn(before, in_time_order=False) or before.all():
            return
        if _LONG_BATCH <= np.ptp(self.table.end[~before]) <= MAX_DAYS * DAY:  # The fault may have begun inside it.
            self._follow(before, ~before & self.usable, self.now)
            if self.state.incidents or self.state.waiting:
                return
        self._judge_batch(before, ~before)

    def _judge_batch(self, reference: Mask, judged: Mask) -> None:
        assert self.baseline is not None
        start, end = int(self.table.start[judged].min()), int(self.table.end[judged].max())
        hour = np.where(judged, 0, np.where(reference, REFERENCE, IGNORED))
        data = self._watch(Watch(self.table, self.baseline, Clock(start, 1, max(1.0, (end - start) / HOUR)), hour))
        self.state, self.effects = tick(State(), data, self.now)

    def _follow(self, reference: Mask, judged: Mask, stop: int, after: int = 0) -> None:
        if not judged.any():
            return
        assert self.baseline is not None
        end = self.table.end
        step = DAY if self.trimmed else HOUR
        origin = (int(end[judged].min()) - 1) // step * step
        if self.recall:
            self.recall.hold_against(self.baseline, reference, origin)
        hour = np.where(judged, (end - 1 - origin) // HOUR, np.where(reference, REFERENCE, IGNORED))
        last = max(self.now, next_hour(int(end[judged].max())))
        self._watch(Watch(self.table, self.baseline, Clock(origin, (last - origin) // HOUR), hour))
        self._run(max(origin, after), stop)

    def _watch(self, watch: Watch) -> Data:
        if self.data:
            self.data.set_aside()
        self.data = Data(watch, self.settings, self.changes, self.decisions)
        self.judged = (watch.hour >= 0) | (False if self.judged is None else self.judged)
        return self.data

    def _run(self, start: int, stop: int) -> None:
        if not self.data:
            return
        first, last = max(start, self.data.watch.clock.origin) + HOUR, min(stop, self.last_tick)
        recall, done, known = self.recall, first - HOUR, len(self.effects)
        if recall and (found := recall.latest(first, last)):
            done, (_, self.state, effects_so_far) = found
            self.effects = list(effects_so_far)
        for now in range(done + HOUR, last + 1, HOUR):
            self.state, effects = tick(self.state, self.data, now)
            self.effects += effects
            if recall:
                recall.note(now, last, self.state, self.effects)
        if recall:
            recall.tidy(first, last)
        self._opened_on |= {effect.incident: self.data for effect in self.effects[known:] if effect.incident}
