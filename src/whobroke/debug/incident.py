"""Breaches, and the incidents that explain them."""

from typing import Literal, NamedTuple

from whobroke.debug.blame import Diagnosis, Suspect
from whobroke.debug.confidence import GATE, confidences, pooled
from whobroke.model.metric import EXPENSE, TRAFFIC, Component
from whobroke.monitor.scan import Finding, Reference


class Breach(NamedTuple):
    finding: Finding
    reference: Reference
    """What it was judged against."""
    opened: int
    diagnosis: Diagnosis
    recovered: int | None = None


class Incident(NamedTuple):
    id: str
    detected: int
    breaches: tuple[Breach, ...]
    closed: int | None = None
    accepted: str | None = None
    """The reason, if it was closed by taking the new level as normal."""

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        return pooled([breach.diagnosis for breach in self.breaches])

    @property
    def culprit(self) -> Component:
        return self.suspects[0].component

    @property
    def confidence(self) -> float:
        return confidences([suspect.share for suspect in self.suspects])[0]

    @property
    def excuse(self) -> Literal["traffic", "new agent"] | None:
        """Why this is only worth a notice: runs merely take more, because the requests or the team have changed."""
        if any(breach.finding.metric.family not in EXPENSE for breach in self.breaches):
            return None
        if self.culprit == TRAFFIC and self.confidence >= GATE:
            return "traffic"
        modest = all(breach.diagnosis.new_agent and not breach.finding.critical for breach in self.breaches)
        return "new agent" if modest else None

    @property
    def timed(self) -> Diagnosis:
        """The diagnosis that dates the fault best. A later worsening of the same metric does not date it."""
        first = {breach.finding.metric: breach.diagnosis for breach in reversed(self.breaches)}
        return min(reversed(first.values()), key=lambda each: (each.borrowed, each.latest - each.earliest))
