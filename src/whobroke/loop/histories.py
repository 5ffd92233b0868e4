"""Sorts runs into workflows, and measures each."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from whobroke.measure.record import Record, record_of
from whobroke.measure.survey import Survey
from whobroke.measure.table import Mask, Table, TableBuilder
from whobroke.model.clock import DAY, next_hour
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import Notice

MAX_WORKFLOWS: Final = 500
OVERFLOW: Final = "(all further workflows)"
_SURVEY_ALL: Final = 500
_SURVEY_EVERY: Final = 23
_STRAY_GAP: Final = 90 * DAY


@dataclass
class History:
    table: Table
    survey: Survey
    reference: Mask
    """The runs that were given to compare the others with."""


@dataclass
class Histories:
    workflows: list[History] = field(default_factory=list)
    runs: int = 0
    """Those to be judged, or used as a baseline in time; not a `--before` batch."""
    idle: int = 0
    """Runs with no agent, model or tool, such as health checks."""
    notices: list[Notice] = field(default_factory=list)

    @property
    def now(self) -> int | None:
        """The first whole hour at or after the last run's end. A few runs from a broken clock do not count."""
        ends = np.sort(np.concatenate([np.empty(0, np.int64), *(h.table.end[~h.reference] for h in self.workflows)]))
        if not len(ends):
            return None
        jumps = np.flatnonzero(np.diff(ends) > _STRAY_GAP)
        return next_hour(int(ends[next((jump for jump in jumps if jump >= 0.99 * len(ends) - 1), -1)]))


def _within_limit(name: str, known: Collection[str]) -> str:
    return name if name in known or len(known) < MAX_WORKFLOWS else OVERFLOW


def gather(runs: Iterable[tuple[Run, bool]], settings: Settings, *, comparing: bool = False) -> Histories:
    records = ((record_of(run, settings), reference) for run, reference in runs)
    return gather_records(records, settings, comparing=comparing)


def gather_records(records: Iterable[tuple[Record, bool]], settings: Settings, *, comparing: bool = False) -> Histories:
    """When comparing, environments are not kept apart, since the two sides may be two environments."""
    found = Histories()
    parts: dict[str, tuple[TableBuilder, Survey, list[bool]]] = {}
    for record, reference in records:
        run = record.run
        found.runs += not reference
        if not (run.turns or run.calls):
            found.idle += 1
            continue
        name = _within_limit(run.workflow if comparing else run.workflow_key, parts)
        builder, survey, flags = parts.get(name) or parts.setdefault(
            name, (TableBuilder(name, settings), Survey(settings), [])
        )
        if not reference and flags and flags[-1] and all(flags):
            builder.changes.forget_changes()  # Those inside the earlier batch explain no difference.
        builder.add(record)
        flags.append(reference)
        if len(flags) <= _SURVEY_ALL or not len(flags) % _SURVEY_EVERY:
            survey.add(run)
    for builder, survey, flags in sorted(parts.values(), key=lambda part: -len(part[2])):
        found.workflows.append(History(builder.build(), survey, np.array(flags)))
    return found


def survey_all(runs: Iterable[Run], settings: Settings) -> dict[str, Survey]:
    surveys: dict[str, Survey] = {}
    for run in runs:
        name = _within_limit(run.workflow_key, surveys)
        (surveys.get(name) or surveys.setdefault(name, Survey(settings))).add(run)
    return surveys
