"""Defines a fix, which is one change to one component."""

from typing import NamedTuple

from whobroke.debug.incident import Incident
from whobroke.improve.proof import Standing
from whobroke.model.change import FixRecord, Rollback
from whobroke.model.component import Component
from whobroke.model.verdict import FixState
from whobroke.signals.metric import Metric


class Fix(NamedTuple):
    id: str
    component: Component
    kind: str
    note: str
    at: int
    since: int
    """The runs from here on are evidence. It is later than `at` if the traces show that the change came later."""
    anchor: tuple[Metric, int]
    """One breach of its incident, and when that opened. Ids do not survive the merging of incidents."""
    record: FixRecord | None = None
    """None for a change that no one recorded as a fix."""
    state: FixState = "watching"
    decided: int | None = None
    verdict: FixState | None = None
    reason: str = ""
    standings: tuple[Standing, ...] = ()
    worse: tuple[Metric, ...] = ()
    expected: tuple[Metric, ...] = ()
    """Worse too, as was announced."""
    rechecked: tuple[str, ...] = ()
    rollback: Rollback | None = None

    def belongs_to(self, incident: Incident) -> bool:
        return any(breach.key == self.anchor for breach in incident.breaches)
