"""What a tick reads, and what it remembers about one workflow. State is immutable, and its times are absolute."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from whobroke.debug.blame import Debugger, Suspect
from whobroke.debug.incident import Breach, Incident
from whobroke.improve.fix import Fix
from whobroke.model.change import Change, Decisions
from whobroke.model.settings import Settings
from whobroke.model.text import short_id
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric


class Effect(NamedTuple):
    """Something that a tick did, and that someone may want to hear of."""

    kind: Literal["opened", "reopened", "resolved", "accepted", "improved", "passed"]
    time: int
    incident: str | None = None
    metric: Metric | None = None
    suspect: Suspect | None = None
    """For "opened": the first suspect at that time. The ranking may change later."""


class State(NamedTuple):
    waiting: tuple[Breach, ...] = ()
    """Breaches that await attribution."""
    incidents: tuple[Incident, ...] = ()
    references: Mapping[Metric, Reference] = {}
    """For metrics whose normal level is no longer the baseline's, or that have recovered."""
    fixes: tuple[Fix, ...] = ()
    passed_over: frozenset[Change] = frozenset()
    """Changes in a culprit that have been dealt with, as a fix or as part of one."""
    settled: frozenset[str] = frozenset()
    """The ids of the fixes that have left the state with their incidents."""

    @property
    def open(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.closed is None]

    def replacing(self, old: Incident, new: Incident | None) -> "State":
        kept = (new if each is old else each for each in self.incidents)
        return self._replace(incidents=tuple(filter(None, kept)))

    def rewatching(self, metric: Metric, now: int) -> "State":
        """Judge the metric afresh from `now`, against the level that it had before any incident."""
        reference = self.references.get(metric, Reference())._replace(watch_from=now)
        return self._replace(references={**self.references, metric: reference})


class TickData:
    """The runs as Monitor and Debug read them. A tick sees only what was known before its `now`."""

    def __init__(self, watch: Watch, settings: Settings, changes: Sequence[Change], decisions: Decisions) -> None:
        self.watch, self.changes, self.decisions = watch, changes, decisions
        self._false_alarms = settings.monitor.false_alarms_per_month

    @cached_property
    def detector(self) -> ShiftDetector:
        return ShiftDetector(self.watch, self._false_alarms)

    @cached_property
    def debugger(self) -> Debugger:
        return Debugger(self.watch, self.changes)

    def hour(self, now: int) -> int:
        return 1 if self.watch.timeline.batch_hours else self.watch.timeline.hour(now)

    def incident_id(self, metric: Metric, now: int) -> str:
        return short_id(self.watch.baseline.workflow, metric.name, now)
