"""Draws random samples of the measured runs that one agent took part in. A period includes only its high end."""

from typing import Final

import msgspec

from whobroke.measure.facets import term
from whobroke.measure.record import LOTS, RunBrief
from whobroke.model.clock import DAY, MINUTE
from whobroke.store.database import Store

_CHOSEN: Final = """FROM runs INDEXED BY runs_by_workflow WHERE workflow = ?1 AND end > ?2 AND end <= ?3 AND lot < ?4"""
# The index of facets goes by a run's start, which is at most a day before its end for all but a few.
_WITH_AGENT: Final = f"""AND +number IN (SELECT rowid & {2**35 - 1} FROM facets(?5)
    WHERE rowid BETWEEN (?2 - {DAY}) / {MINUTE} << 35 AND (?3 / {MINUTE} + 1) << 35)"""


def _chosen(workflow: str, agent: str, low: int, high: int, lots: int) -> tuple[str, tuple[object, ...]]:
    values = (workflow.encode(errors="replace").decode(), low, high, lots)
    return (f"{_CHOSEN} {_WITH_AGENT}", (*values, term("agent", agent))) if agent else (_CHOSEN, values)


def times(store: Store, workflow: str, agent: str, low: int, high: int) -> list[int]:
    chosen, values = _chosen(workflow, agent, low, high, LOTS)
    return sorted(msgspec.json.decode(store.value(f"SELECT json_group_array(end) {chosen}", *values)))


def draw(store: Store, workflow: str, agent: str, low: int, high: int, most: int, lots: int = LOTS) -> list[str]:
    """The ids of the runs with the lowest lots, in that order. Those whose root span is missing are left out."""
    chosen, values = _chosen(workflow, agent, low, high, lots)
    asked = f"SELECT pulse FROM runs WHERE number IN (SELECT number {chosen} ORDER BY lot LIMIT {most}) ORDER BY lot"
    briefs = (msgspec.msgpack.decode(data, type=RunBrief) for (data,) in store.rows(asked, *values))
    return [brief.id for brief in briefs if brief.whole]
