"""Defines what the engine keeps of a workflow from one tick to the next."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct, field

from whobroke.debug.incident import Incident
from whobroke.engine.state import Effect, State
from whobroke.measure.changes import ChangeWatch
from whobroke.model.clock import DAY, LATEST
from whobroke.monitor import covariates
from whobroke.monitor.baseline import Baseline
from whobroke.monitor.detectors.deploys import DeployWatch
from whobroke.monitor.newcomers import Learning
from whobroke.signals.metric import Metric


class EngineState(Struct):
    """All that the engine remembers of a workflow, apart from its baseline and its summaries."""

    version: int = 1
    judged: int = 0
    """The time of the last hourly tick."""
    watched: int = 0
    """The time of the last tick, which may be later in the hour."""
    assumed: Baseline | None = None
    """What failures are held to until a baseline is learnt."""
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
    deploys: list[DeployWatch] = []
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

    def is_same_fault(self, opened: Incident) -> bool:
        metrics = (breach.finding.metric.name for breach in opened.breaches)
        alike = opened.culprit.name == self.culprit or any(each in self.metrics for each in metrics)
        during = self.since - DAY <= opened.detected <= (self.ended or LATEST - DAY) + DAY
        return opened.id == self.id or (alike and during)
