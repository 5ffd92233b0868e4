"""Defines breaches, and the incidents that explain them."""

from typing import Literal, NamedTuple

from whobroke.debug.blame import Diagnosis, Suspect
from whobroke.debug.confidence import GATE, confidences, doubted, pooled
from whobroke.model.clock import DAY
from whobroke.model.component import TRAFFIC, Component
from whobroke.monitor.detectors.interface import Reference, Shift
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric


class Breach(NamedTuple):
    finding: Shift
    reference: Reference
    """What it was judged against."""
    opened: int
    diagnosis: Diagnosis
    recovered: int | None = None
    in_doubt: bool = False
    """It may be only new wording, and waits for more runs."""

    @property
    def key(self) -> tuple[Metric, int]:
        return self.finding.metric, self.opened


class Incident(NamedTuple):
    id: str
    detected: int
    breaches: tuple[Breach, ...]
    closed: int | None = None
    accepted: str | None = None
    """The reason, if it was closed by taking the new level as normal."""
    diagnosed: tuple[Component, int] | None = None
    """Who was last named with a confidence at the gate, and since when."""
    tried: tuple[Component, ...] = ()
    """Once for each fix of theirs that changed nothing."""
    first_timed: Diagnosis | None = None
    """`timed`, as it was on detection."""

    @classmethod
    def opening(cls, name: str, now: int, breaches: tuple[Breach, ...]) -> "Incident":
        return cls(name, now, breaches, first_timed=cls(name, now, breaches).timed)

    @property
    def suspects(self) -> tuple[Suspect, ...]:
        ranked = pooled([breach.diagnosis for breach in self.breaches])
        return doubted(ranked, self.tried) if self.tried else ranked

    @property
    def culprit(self) -> Component:
        return self.suspects[0].component

    @property
    def confidence(self) -> float:
        return confidences([suspect.share for suspect in self.suspects])[0]

    def is_called(self, name: str, culprit: str, since: int) -> bool:
        """Whether a decision means this incident. Late data can change an id, and move an onset a little."""
        near = any(each.earliest - DAY <= since <= each.latest + DAY for each in (self.timed, self.began))
        return self.id == name or (self.culprit.name == culprit and near)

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
    def step(self) -> Breach | None:
        """Of the breaches that minutes were enough to show, the largest."""
        found = [
            (step.share - step.level, -n, each) for n, each in enumerate(self.breaches) if (step := each.finding.step)
        ]
        return max(found)[2] if found else None

    @property
    def timed(self) -> Diagnosis:
        """The diagnosis that dates the fault best. A later worsening of the same metric does not date it."""
        first = {breach.finding.metric: breach.diagnosis for breach in reversed(self.breaches)}
        return min(reversed(first.values()), key=lambda each: (each.borrowed, each.latest + each.width - each.earliest))

    @property
    def began(self) -> Diagnosis:
        """The dating to report. A fault that keeps growing may make its clearest step after it was detected."""
        timed = self.timed if self.timed.onset < self.detected else self.first_timed or self.timed
        return timed._replace(latest=max(timed.onset, min(timed.latest, self.detected - timed.width)))
