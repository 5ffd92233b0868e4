"""What the end of a workflow's runs says about the present: an outage, or silence. Neither needs a baseline."""

from collections import defaultdict
from typing import Final

import numpy as np

from whobroke.loop.replay import Replay
from whobroke.measure.record import CallTally, Pulse
from whobroke.measure.table import Mask, Table
from whobroke.model.case import Sighting
from whobroke.model.clock import DAY, HOUR
from whobroke.monitor.outages import outages
from whobroke.monitor.silence import LOOK_BACK, RETIRED_AFTER, traffic_stopped

_LATEST_RUNS: Final = 2000
_NORMALLY_FAILING: Final = 0.35
_EXPORT_AGE: Final = 2 * HOUR
"""A file may be this old before its end counts as silence."""


def final_outages(replays: list[Replay], judged: list[Mask]) -> list[Sighting]:
    """Those that are going on where the runs end. `judged` leaves out the runs that are only to compare with."""
    pulses: list[Pulse] = []
    for replay, chosen in zip(replays, judged, strict=True):
        table, rows = replay.table, np.flatnonzero(chosen & replay.usable)
        rows = rows[np.argsort(table.end[rows], kind="stable")][-_LATEST_RUNS:]
        if len(rows) and replay.settings.alerts.outages and table.end[rows[-1]] > replay.now - DAY:
            pulses += _pulses(table, rows.tolist(), _expected_to_fail(replay))
    pulses.sort(key=lambda pulse: pulse.end)
    return outages(pulses, [], None)


def _expected_to_fail(replay: Replay) -> set[str]:
    """The components whose failures a person has accepted, or that failed often, but not always, in the baseline."""
    norms = replay.baseline.norms if replay.baseline else []
    usual = [norm.metric for norm in norms if _NORMALLY_FAILING <= norm.mean[0] < 0.9]
    accepted = [each.finding.metric for i in replay.state.incidents if i.accepted for each in i.breaches]
    return {each.owner for each in (*usual, *accepted) if each.kind in ("error", "call_error")}


def _pulses(table: Table, rows: list[int], ignored: set[str]) -> list[Pulse]:
    messages = {(each.row, each.component): each.message for each in table.failures}
    messages |= {(each.row, None): each.message for each in table.failures}
    tallies: defaultdict[int, dict[tuple[str, str], CallTally]] = defaultdict(dict)
    for metric, column in table.columns.items():
        if metric.kind == "call_error" or metric[:2] == ("error", "run"):
            chosen = np.isin(column.rows, rows)
            for row, failed in zip(column.rows[chosen].tolist(), column.values[chosen].tolist(), strict=True):
                failed = failed and metric.owner not in ignored
                errors = [messages.get((row, metric.component), "an error")] if failed else []
                if failed or (metric.owner_kind, metric.owner) not in tallies[row]:
                    tally = CallTally(metric.owner_kind, metric.owner, 1, errors, bool(failed))
                    tallies[row][metric.owner_kind, metric.owner] = tally
    return [
        Pulse(table.ids[row], table.workflow, int(table.end[row]), True, [*tallies[row].values()], {}) for row in rows
    ]


def silence(replay: Replay, clock: int) -> Sighting | None:
    """Up to the end of the other workflows' runs, or up to `clock` if the runs are recent."""
    ends = np.sort(replay.table.end[replay.usable])
    if not len(ends) or (replay.data and replay.data.watch.clock.batch_hours):
        return None
    recent = _EXPORT_AGE < clock - ends[-1] < RETIRED_AFTER
    until = min(clock if recent else replay.now - _EXPORT_AGE, int(ends[-1]) + RETIRED_AFTER)
    traffic = [(end, 1) for end in ends[ends > ends[-1] - LOOK_BACK].tolist()] if until > ends[-1] else []
    return traffic_stopped(replay.table.workflow, traffic, until)
