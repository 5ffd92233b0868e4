"""Gives a tick its detectors, and the runs for a diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

import numpy as np
from cachetools import LRUCache

from whobroke.debug.blame import Debugger, Diagnosis
from whobroke.debug.incident import Incident
from whobroke.engine.history import COMPARED, History, sample_each
from whobroke.measure.table import Table
from whobroke.model.change import Change, Decisions
from whobroke.model.clock import DAY, HOUR, LATEST, MINUTE, next_hour
from whobroke.model.component import Component
from whobroke.model.settings import Settings
from whobroke.model.text import short_id
from whobroke.monitor.detectors.deploys import DeployDetector, DeployWatch
from whobroke.monitor.detectors.interface import Reference, Shift
from whobroke.monitor.detectors.judged import JudgedDetector
from whobroke.monitor.detectors.sequential import SequentialDetector
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.minutes import WHOLE, Minutes, groups_in
from whobroke.monitor.timeline import IGNORED, Timeline
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric

YOUNG: Final = 12 * HOUR
"""Until a sudden fault is this old, hours are too coarse to diagnose it."""
_BUCKETS: Final = 48
_LEAD: Final = 3 * DAY
_RUNS_A_SIDE: Final = 1000


@dataclass
class TickData:
    """A tick sees only what was known before its `now`."""

    watch: Watch
    minutes: Minutes
    history: History
    settings: Settings
    changes: Sequence[Change]
    decisions: Decisions
    deploys: list[DeployWatch] = field(default_factory=list)
    paused_at: int = LATEST
    """The end of the last run's minute, if no more runs are coming for now."""
    _samples: LRUCache[tuple[int, int], Table] = field(default_factory=lambda: LRUCache(2))
    _debuggers: LRUCache[tuple[int, ...], Debugger] = field(default_factory=lambda: LRUCache(3))

    @cached_property
    def detector(self) -> ShiftDetector:
        return ShiftDetector(self.watch, self.settings.monitor.false_alarms_per_month)

    @cached_property
    def judged(self) -> JudgedDetector:
        return JudgedDetector(self.watch, self.decisions.judged)

    @cached_property
    def sequential(self) -> SequentialDetector:
        return SequentialDetector(self.watch.baseline, self.minutes, self.settings)

    @cached_property
    def deploy_detector(self) -> DeployDetector:
        return DeployDetector(self.watch, self.minutes, self.deploys)

    @cached_property
    def debugger(self) -> Debugger:
        return Debugger(self.watch, self.changes)

    def hour(self, now: int) -> int:
        return 1 if self.watch.timeline.batch_hours else self.watch.timeline.hour(now)

    def incident_id(self, metric: Metric, now: int) -> str:
        return short_id(self.watch.baseline.workflow, metric.name, now)

    def diagnose(
        self, finding: Shift, reference: Reference, opened: int, now: int, known: Mapping[Component, Diagnosis]
    ) -> Diagnosis:
        now, step = max(now, opened), finding.step
        if step and not self.watch.timeline.batch_hours and (step.group or self._needs_minutes(step.began, now)):
            debugger = self._by_minutes(step.began, now, step.group)
            finding = finding._replace(hours=_BUCKETS)
            return debugger.diagnose(finding, reference, _BUCKETS, _BUCKETS, known)
        return self.debugger.diagnose(finding, reference, max(1, self.hour(next_hour(opened))), self.hour(now), known)

    def debugger_of(self, incident: Incident, now: int) -> Debugger:
        """The one whose buckets suit the time that the incident has lasted."""
        began, end = incident.began.earliest, max(incident.closed or now, incident.began.latest + MINUTE)
        if incident.step and not self.watch.timeline.batch_hours and self._needs_minutes(began, end):
            return self._by_minutes(began, min(now, end + (end - began) // 4), WHOLE)
        return self.debugger

    def _needs_minutes(self, began: int, now: int) -> bool:
        """Hours before the baseline's end have no summaries."""
        return now - began < YOUNG or began < self.watch.timeline.origin or not self.watch.baseline.runs

    def _by_minutes(self, began: int, now: int, group: int) -> Debugger:
        """Its buckets go back at least twice as far as `began`. Since then, it sees only the runs of the `group`."""
        now = -(-now // MINUTE) * MINUTE
        width = MINUTE << max(0, (2 * (now - began) - 1) // (_BUCKETS * MINUTE)).bit_length()
        if (key := (width, now, group, began * bool(group))) not in self._debuggers:
            origin = now - _BUCKETS * width
            if (period := (origin // HOUR * HOUR, next_hour(now))) not in self._samples:
                earlier = self.history.times(low := max(COMPARED, period[0] - _LEAD), period[0])[-_RUNS_A_SIDE:]
                edges = int(earlier[0]) - 1 if len(earlier) else low, *period
                self._samples[period] = sample_each(self.history, edges, _RUNS_A_SIDE, self.watch.baseline)
            table = self._samples[period]
            ignored = table.end > now
            if group:
                ignored |= (table.end > began) & ~np.any([each == group for _, each in groups_in(table)], axis=0)
            bucket = np.where(ignored, IGNORED, np.maximum((table.end - 1 - origin) // width, 0))
            lead_hours = max(1.0, (origin - int(table.end.min(initial=origin))) / HOUR)
            watch = Watch.of_table(
                table, self.watch.baseline, Timeline(origin, _BUCKETS, None, width, lead_hours), bucket
            )
            self._debuggers[key] = Debugger(watch, self.changes)
        found: Debugger = self._debuggers[key]
        return found
