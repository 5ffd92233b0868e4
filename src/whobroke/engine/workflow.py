"""Drives the ticks of one workflow.

It goes on from its stored progress, and reads only the hours that are new or changed.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Final

import numpy as np
from msgspec.structs import replace

from whobroke.debug.incident import Incident
from whobroke.engine import baselines
from whobroke.engine.baselines import MAX_DAYS, Plan
from whobroke.engine.data import TickData
from whobroke.engine.history import COMPARED, History, recent_edges, sample, slices
from whobroke.engine.progress import EngineState, OnRecord
from whobroke.engine.state import State
from whobroke.engine.tick import is_undecided, next_minute, rerank_all, tick
from whobroke.measure.table import Ints, Table
from whobroke.model.change import Change, Decisions, reported_changes
from whobroke.model.clock import DAY, HOUR, LATEST, MINUTE, SECOND, from_datetime, next_hour
from whobroke.model.settings import Settings
from whobroke.monitor import covariates
from whobroke.monitor.baseline import Baseline
from whobroke.monitor.detectors.judged import is_due
from whobroke.monitor.effect_size import with_directions
from whobroke.monitor.minutes import KEPT, Minutes, good_runs, rows_of
from whobroke.monitor.newcomers import Learning, with_newcomers
from whobroke.monitor.renames import inherit, under_new_name
from whobroke.monitor.series import series_in
from whobroke.monitor.summaries import Summaries
from whobroke.monitor.threshold_methods import WINDOWS
from whobroke.monitor.timeline import IGNORED, REFERENCE, Timeline
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, metric_for

MIN_HOURS: Final = 6
"""With runs in fewer hours than this, a lasting shift cannot be told from a hiccup."""
_LONG_BATCH: Final = 3 * DAY
_DIAGNOSIS_RUNS: Final = 10_000
_BATCH_RUNS: Final = 80_000
_SAMPLE_LASTS: Final = 3 * DAY
"""When many hours are judged in one go, one sample serves so many."""
_REMEMBERED: Final = 45 * DAY
"""A closed incident can be reopened, or have its fix judged, for this long."""
_RETRY_LEARNING: Final = 2 * DAY
_FIX_AWAITED: Final = 7 * DAY
_SHORTEST_PAUSE: Final = 5 * SECOND
_READ_AGAIN: Final = 1500


class Engine:
    def __init__(
        self,
        history: History,
        settings: Settings,
        plan: Plan,
        now: int,
        progress: EngineState | None = None,
        baseline: Baseline | None = None,
        summaries: Summaries | None = None,
        minutes: Minutes | None = None,
    ) -> None:
        """`now` is the first whole hour at or after the last run. With no `progress`, it starts from the beginning."""
        self.history, self.workflow, self.settings, self.plan, self.now = history, history.workflow, settings, plan, now
        self.progress, self.baseline, self.summaries = progress or EngineState(), baseline, summaries or Summaries()
        self.decisions = Decisions.of(d for d in plan.decisions if getattr(d, "workflow", "") in ("", self.workflow))
        self.low = max(COMPARED, now - MAX_DAYS * DAY)
        self.minutes = minutes or Minutes()
        self.current: TickData | None = None
        """None while there is nothing to judge. Until a baseline is learnt, it has an assumed one."""
        self.siblings: Sequence[History] = ()
        """The other workflows of the same service."""
        self.resumed = progress is not None
        self.baseline_runs = baseline.runs if baseline else 0
        """How many runs there were to learn from, enough or not."""
        self.summaries_replaced = summaries is None
        self.on_record: list[OnRecord] = []
        self.forgotten: list[Incident] = []
        """The closed incidents that have left the state since it was loaded."""
        self.changes: list[Change] = []
        self.quiet_sample = _DIAGNOSIS_RUNS
        """How many runs to describe the workflow by, if no diagnosis has needed more."""
        self._sample_size = _DIAGNOSIS_RUNS
        self._sampled_until = now

    @property
    def state(self) -> State:
        return self.progress.state

    @property
    def data(self) -> TickData | None:
        """None while there is no baseline, or nothing to judge against it."""
        return self.current if self.baseline else None

    @property
    def _held_to(self) -> Baseline:
        return self.baseline or self.progress.assumed or baselines.assumed_baseline(self.workflow)

    @cached_property
    def _last_minute(self) -> int:
        return -(-(self.history.bounds(self.low, self.now) or (0, 0))[1] // MINUTE) * MINUTE

    @cached_property
    def _paused_at(self) -> int:
        """The last run's minute, if it was followed by a pause that is long for the pace at which runs came."""
        ends = self.history.times(max(self.low, self._last_minute - HOUR), self.now)[-10:].tolist() or [0]
        waited = self.plan.clock - ends[-1] >= max(_SHORTEST_PAUSE, ends[-1] - ends[0])
        return self._last_minute if waited or self.now - 3 * HOUR > self.plan.last_tick else LATEST

    @property
    def is_undecided(self) -> bool:
        """Whether a tick in a few seconds might open an incident, even if no run comes."""
        data = self.current
        return bool(data and data.paused_at == LATEST and is_undecided(self.state, data, self.progress.watched))

    @property
    def last_tick(self) -> int:
        """A workflow that is dated in the future has no hour in progress."""
        return self.now if self.now - 3 * HOUR > self.plan.last_tick else min(self.now, self.plan.last_tick)

    @property
    def table(self) -> Table:
        """A bounded sample of the runs."""
        return self.data.watch.table if self.data else self._unjudged

    @property
    def overview(self) -> Table:
        return self.history.overview(lambda: self.table)

    @cached_property
    def _unjudged(self) -> Table:
        return sample(self.history, recent_edges(0, self.low, self.now), self._sample_size, None)

    def run(self, changed: Collection[int] = ()) -> None:
        for _ in self.steps(changed):
            pass

    def steps(self, changed: Collection[int] = ()) -> Iterator[None]:
        """Judge up to now. `changed` has the start of each hour whose runs or scores have changed since the last time.

        It yields after each day, and before the baseline is replaced, so that closed incidents can be described.
        """
        if self.plan.comparing:
            yield from self._compare()
        elif not self._begin():
            self._judge_batch()
        else:
            yield from self._follow(changed)
        self._look_for_changes(self.now)
        self._sample_up_to(self.now)
        if not (self.state.open or self.state.waiting or any(fix.state == "watching" for fix in self.state.fixes)):
            self._sample_size = self.quiet_sample

    def _begin(self) -> bool:
        """Take up a baseline that the user chose. False for a burst of runs, as from a test suite, against it."""
        plan, progress, committed = self.plan, self.progress, self.plan.committed.get(self.workflow)
        if self.baseline is None and plan.until is not None:
            if self._learn(self.low, plan.until):
                progress.judged = progress.watched = 0
        elif self.baseline is None and committed:
            self.baseline, self.baseline_runs = with_directions(committed, self.settings), committed.runs
            progress.boundary = progress.first_boundary = committed.end
        if progress.judged or not self.baseline or not 0 < self.hours_with_runs(progress.boundary) < MIN_HOURS:
            return True
        return self.baseline.hours >= 48 and bool(self.history.bounds(self.low, progress.boundary))

    def hours_with_runs(self, since: int) -> int:
        """Counted only up to `MIN_HOURS`."""
        hours = 0
        while hours < MIN_HOURS and (found := self.history.bounds(max(since, self.low), self.now)):
            hours, since = hours + 1, next_hour(found[0])
        return hours

    def _learn(self, low: int, high: int) -> bool:
        progress, in_order = self.progress, not self.plan.comparing
        found = baselines.learn_baseline(self.history, low, high, self.settings, self.state, in_time_order=in_order)
        baseline, learning, self.baseline_runs = found
        if baseline:
            # An accepted rate of failure stays on record, since a baseline alone does not excuse an outage.
            kept = {
                m: each
                for m, each in self.state.references.items()
                if each.start > baseline.end or (each.end and m.is_presence)
            }
            self.baseline, progress.learning, progress.state = baseline, learning, self.state._replace(references=kept)
            progress.boundary, progress.first_boundary, progress.origin = high, progress.first_boundary or high, 0
            self.current, self.summaries, self.summaries_replaced = None, Summaries(), True
            progress.strange_labels, progress.assumed = {}, None
        return baseline is not None

    def _compare(self) -> Iterator[None]:
        """Judge the runs against a batch, whatever its dates."""
        for table in slices(self.history, 0, COMPARED, None):
            self.progress.changes.see_all(table, self.settings.changes)
        self.progress.changes.forget()  # Those inside the earlier batch explain no difference.
        if self._learn(0, COMPARED) and (found := self.history.bounds(COMPARED, LATEST)):
            learnt = self.baseline
            if _LONG_BATCH <= found[1] - found[0] <= MAX_DAYS * DAY:  # The fault may have begun inside it.
                yield from self._follow(())
            if not (self.state.incidents or self.state.waiting):
                self.baseline, self.progress.state = learnt, State()
                self._judge_batch()

    def _judge_batch(self) -> None:
        progress, low = self.progress, 0 if self.plan.comparing else self.low
        assert self.baseline
        high = LATEST if self.plan.comparing else self.now
        table = sample(self.history, [low, progress.boundary, high], _BATCH_RUNS, self.baseline)
        judged = ~table.reference & (table.end > progress.boundary)
        start, end = int(table.start[judged].min()), int(table.end[judged].max())
        progress.batch, progress.strange_labels, progress.unfamiliar, progress.effects = True, {}, 0, []
        self._look_for_changes(high)
        # What was down for the whole baseline is held to what is usual, like something new.
        norms = (
            n for n in self.baseline.norms if not (n.metric.is_presence and n.metric.component and n.mean[0] >= 0.9)
        )
        self.baseline = replace(self.baseline, norms=list(norms))
        baseline = self.baseline = self._meet(table, judged)
        hour = self._hours(table, timeline := Timeline(start, 1, max(1.0, (end - start) / HOUR)))
        watch = Watch.of_table(table, baseline, timeline, hour)
        self.current = TickData(watch, self.minutes, self.history, self.settings, self.changes, self.decisions)
        self._tick(self.now)
        progress.judged = self.now

    def _follow(self, changed: Collection[int]) -> Iterator[None]:
        progress = self.progress
        by_default = self.baseline.provisional if self.baseline else self.plan.until is None
        low, stages = baselines.schedule(self.history, self.low, self.now) if by_default else (0, [])
        self.baseline_runs = self.baseline_runs or (self.history.count(low, self.now) if by_default else 0)
        last = next_hour((self.history.bounds(self.low, self.now) or (0, 0))[1])
        if self._watch():
            self._catch_up([hour for hour in changed if progress.origin <= hour < progress.judged])
        progress.judged = max(progress.judged, progress.origin or LATEST)
        # With no new runs nothing happens, but that a waiting breach becomes an incident.
        while progress.judged < (until := min(self.last_tick, last + DAY * bool(self.state.waiting))):
            tried = progress.tried_learning
            retry = tried + _RETRY_LEARNING if tried > progress.boundary else 0
            due = [each for each in (*stages, retry) if each > tried] if stages else []
            if due and min(due) <= progress.judged:
                yield
                stages = stages if self._learn_stage(low, stages) else []
                continue
            if not self._watch():
                progress.judged = min(due, default=LATEST)
                continue
            start = max(progress.judged, progress.origin)
            if not (self.state.open or self.state.waiting) and (found := self.history.bounds(start, self.now)):
                # Days with no run are passed over.
                start = progress.judged = max(start, min([found[0] - 1, until, *due]) // HOUR * HOUR - DAY)
            stop = min(until, start + DAY - (start - progress.origin) % DAY, *(each for each in due if each > start))
            self._judge(start, stop)
            yield
        progress.judged *= bool(self.current)
        if self.current and progress.judged < self._last_minute:
            self._judge_present()

    def _learn_stage(self, low: int, stages: Sequence[int]) -> bool:
        """Whether the baseline is still to be learnt again.

        It is not while anything is in breach, looks worse or is being fixed, or it would take that for normal.
        """
        progress, state = self.progress, self.state
        progress.tried_learning, high = progress.judged, min(progress.judged, stages[-1])
        fixing = any(fix.state == "watching" and progress.judged - fix.at < _FIX_AWAITED for fix in state.fixes)
        compared = any(
            from_datetime(s.since) < progress.judged <= from_datetime(s.until) + HOUR for s in self.decisions.judged
        )
        if (
            self.baseline and (state.open or state.waiting or fixing or compared or self._doubtful())
        ) or not self._learn(low, high):
            return True
        assert self.baseline
        self.baseline.provisional = high < stages[-1]
        if self._watch():
            since = max(progress.origin, progress.judged - max(WINDOWS) * HOUR)
            self._summarise(range(since, progress.judged, HOUR), new=True)
        return self.baseline.provisional

    def _doubtful(self) -> set[Metric]:
        data = self.data
        return data.detector.doubtful(max(1, data.hour(self.progress.judged)), self.state.references) if data else set()

    def _catch_up(self, changed: Sequence[int]) -> None:
        """Late data and decisions are taken in at the time of the last tick."""
        progress, decided = self.progress, len(list(self.decisions))
        if progress.watched and (changed or decided != progress.decided):
            assert self.current
            self._summarise(changed, new=False)
            self._learn_judged(progress.watched)
            self._look_for_changes(progress.watched)
            self._look_at(progress.judged, progress.watched)
            if decided != progress.decided:
                progress.state = rerank_all(self.state, self.current, progress.watched)
            for now in sorted({progress.judged, progress.watched} - {progress.origin}):
                self._tick(now)
        progress.decided = decided

    def _judge(self, start: int, stop: int) -> None:
        progress = self.progress
        if not (start - progress.origin) % DAY:
            self._forget_old(start)
            if self.baseline:
                self._follow_renames(start)
                due = baselines.learn_due(
                    self.history, self.baseline, progress.learning, self.state, self.settings, start, self._doubtful
                )
                self._use(due)
                progress.state = baselines.resumed(self.state, due, progress.learning)
        self._learn_judged(stop)
        self._look_for_changes(start)
        self._summarise(range(start, stop, HOUR), new=True)
        self._look_for_changes(stop)
        if not stop <= self._sampled_until <= stop + _SAMPLE_LASTS:
            self._sample_up_to(min(self.now, stop + _SAMPLE_LASTS))
        self._ticks(start, stop, range(start + HOUR, stop + 1, HOUR))
        progress.judged = max(start, stop)

    def _learn_judged(self, now: int) -> None:
        progress = self.progress
        for shift in (each for each in self.decisions.judged if is_due(each, now)):
            if (
                self.baseline
                and (learnt := baselines.learn_before(self.history, self.baseline, shift, self.settings))
                is not self.baseline
            ):
                self._use(learnt)
                first = max(progress.origin, next_hour(from_datetime(shift.since)) - HOUR)
                self._summarise(range(first, progress.judged, HOUR), new=False)
            if self.baseline and any(norm.metric == shift.metric for norm in self.baseline.norms):
                progress.learning.pop(Metric(*shift.metric), None)

    def _follow_renames(self, now: int) -> None:
        """A renamed agent keeps its baseline, its history and its incidents."""
        progress = self.progress
        for rename, first in baselines.renames_among(self.history, self._held_to, progress.learning, now):
            self._use(baseline := inherit(self._held_to, rename))
            for norm in (each for each in baseline.norms if each.first_name and not each.assumed):
                progress.learning.pop(norm.metric, None)
            progress.state = under_new_name(self.state, rename.old, rename.new)
            summary = f"renamed from {rename.old}"
            progress.changes.note(Change(first, rename.new, "agent", "name", summary, known_at=now))
            self._summarise(range(max(progress.origin, next_hour(first) - HOUR), now, HOUR), new=False)

    def _judge_present(self) -> None:
        """The hour that is going on is summed up by the minute only. If it has many runs, just its end is read."""
        progress, stop = self.progress, self._last_minute
        start = progress.judged
        if self.history.count(start, stop) > _READ_AGAIN:
            start = max(start, progress.watched - 3 * MINUTE)
        self.minutes.clear(start, stop)
        for table in slices(self.history, start, stop, self._held_to):
            if start <= progress.changes.until:
                self._feed(table)
            self._use(with_newcomers(self._held_to, self._learning, table, table.end > progress.watched - MINUTE))
            assert self.current
            hour = self._hours(table, timeline := self.current.watch.timeline)
            self.minutes.add(rows_of(table, series_in(table, self._held_to, timeline, hour).values()))
        self._add_siblings(start, stop)
        self._look_for_changes(stop)
        self._ticks(progress.judged, stop, [])

    def _look_at(self, start: int, stop: int) -> TickData:
        assert self.current
        self.current.paused_at = self._paused_at
        self.current.sequential.look_at(start, stop, self._paused_at)
        return self.current

    def _ticks(self, start: int, stop: int, hours: Sequence[int]) -> None:
        """At these hours, and at the minutes that need one. The last minute that had one may have gained runs."""
        progress, data, left = self.progress, self._look_at(start, max(stop, self.progress.watched)), list(hours)
        if start < (after := max(start, progress.watched)) <= stop and after not in left:
            self._tick(after)
        while (now := min([*left[:1], next_minute(self.state, data, after)])) <= stop:
            self._tick(now)
            after, left = max(after, now), [each for each in left if each > now]
        progress.watched = max(progress.watched, stop)
        data.deploy_detector.follow(self.changes, progress.watched)

    def _tick(self, now: int) -> None:
        assert self.current
        progress = self.progress
        if not progress.batch:
            self.current.deploy_detector.follow(self.changes, now)
        state, effects = tick(self.state, self.current, now)
        for opened in [each for each in state.incidents if each.detected == now] if self.on_record else ():
            if known := next((each for each in self.on_record if each.is_same_fault(opened)), None):
                self.on_record.remove(known)
                state = state.replacing(opened, opened._replace(id=known.id))
        progress.state, progress.effects = state, [*progress.effects, *effects][-200:]
        baselines.relearn(effects, self.current.watch.baseline, progress.learning)

    def _forget_old(self, now: int) -> None:
        state = self.state
        if old := [each for each in state.incidents if (each.closed or now) < now - _REMEMBERED]:
            self.forgotten += old
            fixes = tuple(fix for fix in state.fixes if not any(map(fix.belongs_to, old)))
            done = state.settled | {fix.id for fix in state.fixes if fix not in fixes}
            incidents = tuple(each for each in state.incidents if each not in old)
            self.progress.state = state._replace(incidents=incidents, fixes=fixes, settled=done)

    def _watch(self) -> bool:
        """Whether there is anything to judge."""
        progress = self.progress
        if not progress.origin and (found := self.history.bounds(max(progress.boundary, self.low), self.now)):
            progress.origin = next_hour(found[0]) - HOUR
        elif not progress.origin and (self.state.incidents or self.state.waiting):
            progress.origin = next_hour(progress.boundary)
        if progress.origin:
            self._use(self._held_to)
        return self.current is not None

    def _use(self, baseline: Baseline) -> None:
        if self.current is None or self.current.watch.baseline is not baseline:
            origin = self.progress.origin
            self.baseline, self.progress.assumed = (baseline, None) if baseline.runs else (None, baseline)
            timeline = Timeline(origin, max(1, (max(self.now, self.progress.judged) - origin) // HOUR))
            watch = Watch(baseline, timeline, self.summaries, lambda: self._sample(timeline))
            watch.last_hour = timeline.hour(self.last_tick)
            given = self.history, self.settings, self.changes, self.decisions, self.progress.deploys
            self.current = TickData(watch, self.minutes, *given)

    @property
    def _learning(self) -> dict[Metric, Learning]:
        """Before the first baseline, everything is being learnt, and nothing needs to be noted."""
        return self.progress.learning if self.baseline else {}

    def _sample_up_to(self, time: int) -> None:
        if time != self._sampled_until and self.current and not self.progress.batch:
            self.current.watch.resample()
        self._sampled_until = time

    def _sample(self, timeline: Timeline) -> tuple[Table, Ints]:
        low = 0 if self.plan.comparing else min(self.low, self.baseline.start if self.baseline else LATEST)
        high = (self.history.bounds(low, self._sampled_until) or (0, low))[1]
        table = sample(self.history, recent_edges(low, self.progress.boundary, high), self._sample_size, self.baseline)
        return table, self._hours(table, timeline)

    def _hours(self, table: Table, timeline: Timeline) -> Ints:
        hour = np.zeros(len(table), np.int64) if timeline.batch_hours else (table.end - 1 - timeline.origin) // HOUR
        strange = covariates.unfamiliar(table, self._held_to.covariates, self.progress.strange_labels)
        earlier = table.reference | (table.end <= self.progress.boundary)
        return np.where(earlier, REFERENCE, np.where(strange | (hour < 0), IGNORED, hour))

    def _meet(self, table: Table, judged: np.ndarray) -> Baseline:
        """Take note of what is new in runs that are seen for the first time."""
        progress, baseline = self.progress, self._held_to
        progress.unfamiliar += covariates.note_strangers(table, judged, baseline.covariates, progress.strange_labels)
        return with_newcomers(baseline, self._learning, table, judged)

    def _summarise(self, hours: Collection[int], *, new: bool) -> None:
        """`hours` are their starts. A late score may be a metric's first value, so newcomers are always looked for."""
        progress, days = self.progress, dict[int, list[int]]()
        for start in sorted(hours):
            days.setdefault((start - progress.origin) // DAY, []).append(start)
        for day, starts in days.items():
            clear = [(start - progress.origin) // HOUR for start in starts]
            for start in (recent := [each for each in starts if each >= progress.judged - KEPT]):
                self.minutes.clear(start, start + HOUR)
                self._add_siblings(start, start + HOUR)
            for table in self._runs_in(starts):
                judged = table.end > progress.boundary
                if new:
                    self._use(self._meet(table, judged))
                    self._feed(table)
                else:
                    self._use(with_newcomers(self._held_to, self._learning, table, judged))
                assert self.current
                hour = self._hours(table, timeline := self.current.watch.timeline)
                series = series_in(table, self._held_to, timeline, hour).values()
                self.summaries.add(day, table, hour, series, clear)
                if recent:
                    rows = rows_of(table, series)
                    self.minutes.add(rows.where(rows.keys[2] * MINUTE > recent[0]))
                clear = []

    def _add_siblings(self, start: int, stop: int) -> None:
        """A trace that does no work is a run only if it fails, so a health check that fails now and then would seem to
        fail always. A workflow that has only such runs is therefore credited with the other runs of its service.
        """
        if self.siblings and not self._does_work:
            ends = np.concatenate([each.times(start, stop) for each in self.siblings])
            self.minutes.add(good_runs(metric_for("presence"), ends))

    @cached_property
    def _does_work(self) -> bool:
        known = [norm.metric for norm in self._held_to.norms] or sample(
            self.history, [self.low, self.now], 200, None
        ).columns
        return any(metric.component for metric in known if metric.is_presence)

    def _runs_in(self, starts: Sequence[int]) -> Iterator[Table]:
        """At least one table, so that an hour that has lost all its runs is emptied."""
        periods: list[list[int]] = []
        for start in starts:
            if periods and periods[-1][1] == start:
                periods[-1][1] += HOUR
            else:
                periods.append([start, start + HOUR])
        empty = True
        for low, high in periods:
            for table in slices(self.history, low, high, self.baseline):
                empty = False
                yield table
        if empty and starts[0] < self.progress.judged:
            yield self.history.runs([], self.baseline)

    def _feed(self, table: Table) -> None:
        self.progress.changes.see_all(table, self.settings.changes)

    def _look_for_changes(self, until: int) -> None:
        """In the runs up to then that have not been read for them. The reported changes are added."""
        seen = self.progress.changes
        for table in slices(self.history, max(seen.until, self.low), until, self.baseline):
            self._feed(table)
        first = (self.history.bounds(self.low, LATEST) or (0, 0))[0] - HOUR
        reported = reported_changes(self.decisions, self.workflow, self._components) if any(self.decisions) else []
        found = [*seen.changes(self.settings.changes), *(each for each in reported if first <= each.time <= self.now)]
        self.changes[:] = sorted(found, key=lambda change: change.time)

    @property
    def _components(self) -> dict[str, str]:
        """The kind of each, by its name."""
        known = [norm.metric for norm in self.baseline.norms] if self.baseline else self._unjudged.columns
        return {metric.owner: metric.owner_kind for metric in (*known, *self.progress.learning)}
