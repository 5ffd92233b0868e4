"""Defines what a tick remembers about one workflow. State is immutable, and its times are absolute."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from whobroke.debug.blame import Suspect
from whobroke.debug.incident import Breach, Incident
from whobroke.improve.fix import Fix
from whobroke.model.change import Change
from whobroke.monitor.detectors.interface import Reference
from whobroke.signals.metric import Metric


class Effect(NamedTuple):
    """Something that a tick did, and that someone may want to hear of."""

    kind: Literal["opened", "reopened", "resolved", "accepted", "improved", "passed", "wording", "format", "trade"]
    time: int
    incident: str | None = None
    metric: Metric | None = None
    suspect: Suspect | None = None
    """For "opened": the first suspect at that time. The ranking may change later."""
    text: str = ""
    """For a harmless change, an example from before and after. Its `time` is when the change began."""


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
