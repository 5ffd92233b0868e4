"""Lists how a sample of an incident's runs differs from a sample of earlier ones. It blames nothing."""

from typing import Final

import numpy as np
from msgspec import Struct

from whobroke.debug import figures
from whobroke.debug.agent_fault import Scene, periods
from whobroke.measure.table import Mask, Table
from whobroke.model.text import short_id
from whobroke.model.verdict import ChangeSeen, ErrorCount, Evidence, HypothesisSeen, IncidentReport

SAMPLE: Final = 200
_CLEAR: Final = 3.5
_MOST: Final = 30
_EXAMPLES: Final = 3


class Differences(Struct, kw_only=True):
    schema_version: int = 1
    incident: str
    workflow: str
    degraded_runs: int
    baseline_runs: int
    differences: list[Evidence]
    errors: list[ErrorCount]
    changes: list[ChangeSeen]
    degraded_examples: list[str]
    baseline_examples: list[str]
    hypotheses: list[HypothesisSeen]


def _sampled(table: Table, among: Mask) -> Mask:
    chosen = np.zeros(len(among), np.bool_)
    chosen[sorted(np.flatnonzero(among), key=lambda row: short_id(table.ids[row]))[:SAMPLE]] = True
    return chosen


def differences(scene: Scene, incident: IncidentReport) -> Differences:
    assert scene.debugger
    table, watch = scene.table, scene.debugger.watch
    segment = [watch.members(each) for each in (None, *(incident.causes[0].segment or {}).items())]
    before, since = (_sampled(table, each & np.logical_and.reduce(segment)) for each in periods(scene, incident))
    found = []
    for metric, series in watch.series.items():
        earlier, later = series.values[before[series.rows]], series.values[since[series.rows]]
        if min(len(earlier), len(later)) >= 5 and (spread := np.concatenate([earlier, later]).std()) > 1e-9:
            z = abs(later.mean() - earlier.mean()) / (spread * (1 / len(earlier) + 1 / len(later)) ** 0.5)
            found += [(z, metric)] * bool(z > _CLEAR)
    rows = (figures.evidence(watch, metric, before, since) for _, metric in sorted(found, reverse=True))
    distinct = {(row.where.partition(" →")[0], row.what): row for row in reversed(list(filter(None, rows)))}

    def examples(named: list[str], among: Mask) -> list[str]:
        return list(dict.fromkeys([*named, *(table.ids[row] for row in np.flatnonzero(among)[-_EXAMPLES:])]))[
            :_EXAMPLES
        ]

    return Differences(
        incident=incident.id,
        workflow=incident.workflow,
        degraded_runs=int(since.sum()),
        baseline_runs=int(before.sum()),
        differences=list(distinct.values())[::-1][:_MOST],
        errors=figures.commonest_errors(table, since, 5),
        changes=incident.changes,
        degraded_examples=examples(incident.examples["after"], since),
        baseline_examples=examples(incident.examples["before"], before),
        hypotheses=incident.hypotheses,
    )
