"""What the end of a workflow's runs says about the present: an outage, or silence. Neither needs a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final

import numpy as np

from whobroke.engine.workflow import Engine
from whobroke.measure.record import CallTally, RunBrief
from whobroke.measure.table import Table
from whobroke.model.clock import DAY, HOUR
from whobroke.model.problem import Problem
from whobroke.monitor.detectors.outage import outages
from whobroke.monitor.detectors.silence import LOOK_BACK, RETIRED_AFTER, traffic_stopped

_LATEST_RUNS: Final = 2000
_NORMALLY_FAILING: Final = 0.35
_EXPORT_AGE: Final = 2 * HOUR
"""A file may be this old before its end counts as silence."""


def final_outages(engines: Sequence[Engine]) -> list[Problem]:
    """Those that are going on where the runs end."""
    briefs: list[RunBrief] = []
    for engine in (each for each in engines if each.settings.alerts.outages):
        table = engine.table
        rows = np.flatnonzero(~table.reference & (table.end > engine.low) & (table.end <= engine.now))
        rows = rows[np.argsort(table.end[rows], kind="stable")][-_LATEST_RUNS:]
        if len(rows) and table.end[rows[-1]] > engine.now - DAY:
            briefs += _briefs(table, rows.tolist(), _expected_to_fail(engine))
    briefs.sort(key=lambda brief: brief.end)
    return outages(briefs, [], None)


def _expected_to_fail(engine: Engine) -> set[str]:
    """The components whose failures a person has accepted, or that failed often, but not always, in the baseline."""
    norms = engine.baseline.norms if engine.baseline else []
    usual = [norm.metric for norm in norms if _NORMALLY_FAILING <= norm.mean[0] < 0.9]
    accepted = [each.finding.metric for i in engine.state.incidents if i.accepted for each in i.breaches]
    return {each.owner for each in (*usual, *accepted) if each.is_presence}


def _briefs(table: Table, rows: list[int], ignored: set[str]) -> list[RunBrief]:
    messages = {(each.row, each.component): each.message for each in table.failures}
    messages |= {(each.row, None): each.message for each in table.failures}
    tallies: defaultdict[int, dict[tuple[str, str], CallTally]] = defaultdict(dict)
    for metric, column in table.columns.items():
        if metric.is_presence and metric.owner_kind != "agent":
            chosen = np.isin(column.rows, rows)
            for row, failed in zip(column.rows[chosen].tolist(), column.values[chosen].tolist(), strict=True):
                failed = failed and metric.owner not in ignored
                errors = [messages.get((row, metric.component), "an error")] if failed else []
                if failed or (metric.owner_kind, metric.owner) not in tallies[row]:
                    tally = CallTally(metric.owner_kind, metric.owner, 1, errors, bool(failed))
                    tallies[row][metric.owner_kind, metric.owner] = tally
    return [
        RunBrief(table.ids[row], table.workflow, int(table.end[row]), True, [*tallies[row].values()], {})
        for row in rows
    ]


def silence(engine: Engine, clock: int) -> Problem | None:
    """Up to the end of the other workflows' runs, or up to `clock` if the runs are recent."""
    if engine.plan.comparing or engine.progress.batch or not (found := engine.history.bounds(engine.low, engine.now)):
        return None
    recent = _EXPORT_AGE < clock - (last := found[1]) < RETIRED_AFTER
    until = min(clock if recent else engine.now - _EXPORT_AGE, last + RETIRED_AFTER)
    ends = engine.history.times(last - LOOK_BACK, last).tolist() if until > last else []
    return traffic_stopped(engine.workflow, [(end, 1) for end in ends], until)
