"""The engine of one workflow. It goes on from its stored progress, and reads only the hours that are new or changed."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
from msgspec import Struct, field

from whobroke.debug.incident import Incident
from whobroke.engine import baselines
from whobroke.engine.baselines import MAX_DAYS, Plan
from whobroke.engine.history import COMPARED, History, recent_edges, sample, slices
from whobroke.engine.state import Effect, State, TickData
from whobroke.engine.tick import rerank_all, tick
from whobroke.measure.changes import ChangeWatch
from whobroke.measure.table import Ints, Table
from whobroke.model.change import Change, Decisions, reported_changes
from whobroke.model.clock import DAY, HOUR, LATEST, next_hour
from whobroke.model.settings import Settings
from whobroke.monitor import covariates
from whobroke.monitor.baseline import Baseline
from whobroke.monitor.effect_size import with_directions
from whobroke.monitor.newcomers import Learning, with_newcomers
from whobroke.monitor.series import series_in
from whobroke.monitor.summaries import Summaries
from whobroke.monitor.threshold_methods import WINDOWS
from whobroke.monitor.timeline import IGNORED, REFERENCE, Timeline
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric

MIN_HOURS: Final = 6
"""With runs in fewer hours than this, a lasting shift cannot be told from a hiccup."""
_LONG_BATCH: Final = 3 * DAY
_DIAGNOSIS_RUNS: Final = 12_000
_BATCH_RUNS: Final = 80_000
_SAMPLE_LASTS: Final = 3 * DAY
"""When many hours are judged in one go, one sample serves so many."""
_REMEMBERED: Final = 45 * DAY
"""A closed incident can be reopened, or have its fix judged, for this long."""
_RETRY_LEARNING: Final = 7 * DAY


class EngineState(Struct):
    """All that the engine remembers of a workflow, apart from its baseline and its summaries."""

    version: int = 1
    judged: int = 0
    """The time of the last tick."""
    boundary: int = 0
    """The runs that had ended by then are the baseline's."""
    origin: int = 0
    """The start of the first hour after that with a run, or 0 until there is one."""
    first_boundary: int = 0
    tried_learning: int = 0
    state: State = field(default_factory=State)
    effects: list[Effect] = []
    learning: dict[Metric, Learning] = {}
    changes: ChangeWatch = field(default_factory=ChangeWatch)
    strange_labels: dict[str, covariates.Strangeness] = {}
    unfamiliar: int = 0
    """How many runs were not judged, for a label value that the baseline lacks."""
    decided: int = 0
    """How many decisions there were at the last tick."""
    described: dict[str, str] = {}
    """For each closed incident, a digest of it as it was last put into words."""
    batch: bool = False
    """The runs were judged as one batch, which cannot be continued."""


class OnRecord(NamedTuple):
    """An incident that people have been told of. If history is judged anew, the same fault keeps its id."""

    id: str
    culprit: str
    metrics: Collection[str]
    since: int
    ended: int | None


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
    ) -> None:
        """`now` is the first whole hour at or after the last run. With no `progress`, it starts from the beginning."""
        self.history, self.workflow, self.settings, self.plan, self.now = history, history.workflow, settings, plan, now
        self.progress, self.baseline, self.summaries = progress or EngineState(), baseline, summaries or Summaries()
        self.decisions = Decisions.of(d for d in plan.decisions if getattr(d, "workflow", "") in ("", self.workflow))
        self.low = max(COMPARED, now - MAX_DAYS * DAY)
        self.data: TickData | None = None
        """None while there is no baseline, or nothing to judge against it."""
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
            self._learn(self.low, plan.until)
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
            kept = {metric: each for metric, each in self.state.references.items() if each.start > baseline.end}
            self.baseline, progress.learning, progress.state = baseline, learning, self.state._replace(references=kept)
            progress.boundary, progress.first_boundary, progress.origin = high, progress.first_boundary or high, 0
            self.data, self.summaries, self.summaries_replaced, progress.strange_labels = None, Summaries(), True, {}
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
        baseline = self._meet(table, judged)
        hour = self._hours(table, timeline := Timeline(start, 1, max(1.0, (end - start) / HOUR)))
        self.data = TickData(
            Watch.of_table(table, baseline, timeline, hour), self.settings, self.changes, self.decisions
        )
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
        progress.judged = max(progress.judged, progress.origin if self.baseline else min(stages, default=LATEST))
        # With no new runs nothing happens, but that a waiting breach becomes an incident.
        while progress.judged < (until := min(self.last_tick, last + DAY * bool(self.state.waiting))):
            tried = progress.tried_learning
            due = (
                [each for each in (*stages, tried + _RETRY_LEARNING if tried else 0) if each > tried] if stages else []
            )
            if due and min(due) <= progress.judged:
                yield
                stages = stages if self._learn_stage(low, stages) else []
                continue
            if not self._watch():
                progress.judged = min(due, default=LATEST)
                continue
            start = max(progress.judged, progress.origin)
            stop = min(until, start + DAY - (start - progress.origin) % DAY, *(each for each in due if each > start))
            self._judge(start, stop)
            yield
        progress.judged *= bool(self.data)

    def _learn_stage(self, low: int, stages: Sequence[int]) -> bool:
        """Whether the baseline is still to be learnt again. It is not while anything is in breach or being fixed."""
        progress, state = self.progress, self.state
        progress.tried_learning, high = progress.judged, min(progress.judged, stages[-1])
        fixing = any(fix.state == "watching" and progress.judged - fix.at < _RETRY_LEARNING for fix in state.fixes)
        if state.open or state.waiting or fixing or not self._learn(low, high):
            return True
        assert self.baseline
        self.baseline.provisional = high < stages[-1]
        if self._watch():
            since = max(progress.origin, progress.judged - max(WINDOWS) * HOUR)
            self._summarise(range(since, progress.judged, HOUR), new=True)
        return self.baseline.provisional

    def _catch_up(self, changed: Sequence[int]) -> None:
        """Late data and decisions are taken in at the hour of the last tick."""
        progress, decided = self.progress, len(list(self.decisions))
        if progress.judged > progress.origin and (changed or decided != progress.decided):
            assert self.data
            self._summarise(changed, new=False)
            self._look_for_changes(progress.judged)
            if decided != progress.decided:
                progress.state = rerank_all(self.state, self.data, progress.judged)
            self._tick(progress.judged)
        progress.decided = decided

    def _judge(self, start: int, stop: int) -> None:
        progress = self.progress
        assert self.baseline
        if not (start - progress.origin) % DAY:
            self._forget_old(start)
            self._use(
                baselines.learn_due(self.history, self.baseline, progress.learning, self.state, self.settings, start)
            )
        self._look_for_changes(start)
        self._summarise(range(start, stop, HOUR), new=True)
        self._look_for_changes(stop)
        if not stop <= self._sampled_until <= stop + _SAMPLE_LASTS:
            self._sample_up_to(min(self.now, stop + _SAMPLE_LASTS))
        for now in range(start + HOUR, stop + 1, HOUR):
            self._tick(now)
        progress.judged = max(start, stop)

    def _tick(self, now: int) -> None:
        assert self.data
        progress = self.progress
        state, effects = tick(self.state, self.data, now)
        for opened in [each for each in state.incidents if each.detected == now] if self.on_record else ():
            if known := next((each for each in self.on_record if _is_same_fault(opened, each)), None):
                self.on_record.remove(known)
                state = state.replacing(opened, opened._replace(id=known.id))
        progress.state, progress.effects = state, [*progress.effects, *effects][-200:]

    def _forget_old(self, now: int) -> None:
        state = self.state
        if old := [each for each in state.incidents if (each.closed or now) < now - _REMEMBERED]:
            self.forgotten += old
            fixes = tuple(fix for fix in state.fixes if not any(map(fix.belongs_to, old)))
            done = state.settled | {fix.id for fix in state.fixes if fix not in fixes}
            incidents = tuple(each for each in state.incidents if each not in old)
            self.progress.state = state._replace(incidents=incidents, fixes=fixes, settled=done)

    def _watch(self) -> bool:
        """Whether there is a baseline, and a run to hold against it."""
        progress = self.progress
        if (
            self.baseline
            and not progress.origin
            and (found := self.history.bounds(max(progress.boundary, self.low), self.now))
        ):
            progress.origin = next_hour(found[0]) - HOUR
        if self.baseline and progress.origin:
            self._use(self.baseline)
        return self.data is not None

    def _use(self, baseline: Baseline) -> None:
        if self.data is None or self.data.watch.baseline is not baseline:
            origin, self.baseline = self.progress.origin, baseline
            timeline = Timeline(origin, max(1, (max(self.now, self.progress.judged) - origin) // HOUR))
            watch = Watch(baseline, timeline, self.summaries, lambda: self._sample(timeline))
            watch.last_hour = timeline.hour(self.last_tick)
            self.data = TickData(watch, self.settings, self.changes, self.decisions)

    def _sample_up_to(self, time: int) -> None:
        if time != self._sampled_until and self.data and not self.progress.batch:
            self.data.watch.resample()
        self._sampled_until = time

    def _sample(self, timeline: Timeline) -> tuple[Table, Ints]:
        low = 0 if self.plan.comparing else min(self.low, self.baseline.start if self.baseline else LATEST)
        high = (self.history.bounds(low, self._sampled_until) or (0, low))[1]
        table = sample(self.history, recent_edges(low, self.progress.boundary, high), self._sample_size, self.baseline)
        return table, self._hours(table, timeline)

    def _hours(self, table: Table, timeline: Timeline) -> Ints:
        assert self.baseline
        hour = np.zeros(len(table), np.int64) if timeline.batch_hours else (table.end - 1 - timeline.origin) // HOUR
        strange = covariates.unfamiliar(table, self.baseline.covariates, self.progress.strange_labels)
        earlier = table.reference | (table.end <= self.progress.boundary)
        return np.where(earlier, REFERENCE, np.where(strange | (hour < 0), IGNORED, hour))

    def _meet(self, table: Table, judged: np.ndarray) -> Baseline:
        """Take note of what is new in runs that are seen for the first time."""
        progress = self.progress
        assert self.baseline
        progress.unfamiliar += covariates.note_strangers(
            table, judged, self.baseline.covariates, progress.strange_labels
        )
        self.baseline = with_newcomers(self.baseline, progress.learning, table, judged)
        return self.baseline

    def _summarise(self, hours: Collection[int], *, new: bool) -> None:
        """`hours` are their starts. A late score may be a metric's first value, so newcomers are always looked for."""
        progress, days = self.progress, dict[int, list[int]]()
        for start in sorted(hours):
            days.setdefault((start - progress.origin) // DAY, []).append(start)
        for day, starts in days.items():
            clear = [(start - progress.origin) // HOUR for start in starts]
            for table in self._runs_in(starts):
                assert self.baseline
                judged = table.end > progress.boundary
                if new:
                    self._use(self._meet(table, judged))
                    self._feed(table)
                else:
                    self._use(with_newcomers(self.baseline, progress.learning, table, judged))
                assert self.data
                hour = self._hours(table, timeline := self.data.watch.timeline)
                self.summaries.add(day, table, hour, series_in(table, self.baseline, timeline, hour).values(), clear)
                clear = []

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


def _is_same_fault(opened: Incident, known: OnRecord) -> bool:
    alike = opened.culprit.name == known.culprit or any(b.finding.metric.name in known.metrics for b in opened.breaches)
    return opened.id == known.id or (
        alike and known.since - DAY <= opened.detected <= (known.ended or LATEST - DAY) + DAY
    )
