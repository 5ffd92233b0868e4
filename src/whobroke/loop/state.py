"""What the loop remembers about one workflow between ticks. All of it is immutable, and times are absolute."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from whobroke.debug.blame import Suspect
from whobroke.debug.incident import Breach, Incident
from whobroke.model.metric import Metric
from whobroke.monitor.scan import Reference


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

    @property
    def open(self) -> list[Incident]:
        return [incident for incident in self.incidents if incident.closed is None]

    def replacing(self, old: Incident, new: Incident | None) -> "State":
        kept = (new if each is old else each for each in self.incidents)
        return self._replace(incidents=tuple(filter(None, kept)))
