"""Turns the telemetry of stored runs into their measurements. It needs no store, so a cluster's worker can do it."""

import logging
from collections.abc import Callable, Iterable
from typing import Final, TypeVar

from whobroke.ingest.assemble import assemble
from whobroke.measure.readings import Reader
from whobroke.measure.record import Record, RuleReading, RunBrief, record_of
from whobroke.model.ahead import in_bursts
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.store import runs
from whobroke.store.traces import Group

T = TypeVar("T")
R = TypeVar("R")
_log: Final = logging.getLogger("whobroke")


def measure_runs(
    groups: Iterable[Group], settings: Settings, rules: Reader, now: int
) -> tuple[list[runs.Measured], int]:
    """Also how many could not be measured. One run must never hold up all those behind it."""
    failed = 0

    def guarded(group: Group, work: Callable[[T], R], given: T) -> R | None:
        nonlocal failed
        try:
            return work(given)
        except Exception as error:
            _log.error("cannot measure the trace %s (%s); its spans are kept", group.traces[0].id, type(error).__name__)
            failed += 1
            return None

    def rebuild(group: Group) -> Run | None:
        return assemble(group.items, settings) if group.traces[0].spans else None

    def read(run: Run) -> tuple[Record, dict[str, RuleReading]]:
        record = record_of(run, settings)
        return record, rules.read(run, record.values)

    rebuilt = in_bursts((group, guarded(group, rebuild, group)) for group in groups)
    found = in_bursts((group, guarded(group, read, run) if run else None) for group, run in rebuilt)
    measured = [_measured(group, each, now) for group, each in found]
    return measured, failed


def _measured(group: Group, found: tuple[Record, dict[str, RuleReading]] | None, now: int) -> runs.Measured:
    if found is None:
        return runs.Measured(group.traces, [])
    record, readings = found
    run, whole = record.run, any(trace.rooted for trace in group.traces)
    brief = RunBrief(run.id, run.workflow_key, run.end, whole, readings)
    return runs.measured(group, record, brief, now)
