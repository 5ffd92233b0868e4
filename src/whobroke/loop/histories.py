"""Sorts runs into workflows, and measures each."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

import numpy as np

from whobroke.measure.batch import FACTS, REFERENCE, TURN, Batch, batches_of
from whobroke.measure.joining import TableBuilder
from whobroke.measure.record import record_of
from whobroke.measure.survey import Survey
from whobroke.measure.table import Ints, Mask, Table
from whobroke.model.ahead import in_bursts
from whobroke.model.clock import DAY, MINUTE, next_hour
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import Notice
from whobroke.monitor.baseline import MIN_RUNS

MAX_WORKFLOWS: Final = 500
OVERFLOW: Final = "(all further workflows)"
_STRAY_GAP: Final = 90 * DAY
_SKEW: Final = 5 * MINUTE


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

    clock: int = field(default_factory=time.time_ns)
    """The real time, after which a run is dated in the future."""

    @cached_property
    def now(self) -> int | None:
        """The first whole hour at or after the last run's end. Runs with stray dates do not count."""
        ends = [_credible(each.table.end[~each.reference], self.clock) for each in self.workflows]
        present = [each for each in ends if len(each) and each[-1] <= self.clock + _SKEW]
        return _last_hour(np.sort(np.concatenate([np.empty(0, np.int64), *(present or ends)])))

    def now_for(self, history: History) -> int:
        """The same, but a workflow that is dated in the future as a whole goes on to its own end."""
        own = _last_hour(_credible(history.table.end[~history.reference], self.clock)) or 0
        return max(self.now or 0, own if own > next_hour(self.clock + _SKEW) else 0)


def _credible(ends: Ints, clock: int) -> Ints:
    """In order. Runs in the future are left out, unless the workflow has next to no others, as in a simulation."""
    past = ends[ends <= clock + _SKEW]
    return np.sort(past if len(past) >= min(MIN_RUNS, len(ends) / 2) else ends)


def _last_hour(ends: Ints) -> int | None:
    if not len(ends):
        return None
    jumps = np.flatnonzero(np.diff(ends) > _STRAY_GAP)
    return next_hour(int(ends[next((jump for jump in jumps if jump >= 0.97 * len(ends) - 1), -1)]))


def _within_limit(name: str, known: Collection[str]) -> str:
    return name if name in known or len(known) < MAX_WORKFLOWS else OVERFLOW


def gather(runs: Iterable[tuple[Run, bool]], settings: Settings, *, comparing: bool = False) -> Histories:
    records = ((record_of(run, settings), reference) for run, reference in in_bursts(runs))
    return join(batches_of(in_bursts(records), settings, comparing), settings)


def join(batches: Iterable[Batch | None], settings: Settings) -> Histories:
    """Batches must come in order of time. After a None, time starts anew and conversations are others."""
    return joined(batches, lambda name: TableBuilder(name, settings))[0]


def joined(
    batches: Iterable[Batch | None], builder_for: Callable[[str], TableBuilder]
) -> tuple[Histories, dict[str, TableBuilder]]:
    found, builders, turns = Histories(), dict[str, TableBuilder](), Counter[str]()
    for batch in batches:
        if batch is None:
            turns.clear()
            continue
        found.runs, found.idle = found.runs + batch.runs, found.idle + batch.idle
        for conversation, number, row in batch.talks:
            turns[conversation] += 1
            if number >= 0 and not (facts := batch.sheets[number].facts)[at := row * len(FACTS) + TURN]:
                facts[at] = turns[conversation]
        for sheet in batch.sheets:
            if (name := _within_limit(sheet.workflow, builders)) not in builders:
                builders[name] = builder_for(name)
            builders[name].add(sheet)
    for builder in sorted(builders.values(), key=len, reverse=True):
        found.workflows.append(History(builder.build(), builder.survey, builder.fact(REFERENCE) > 0))
    return found, builders


def survey_all(runs: Iterable[Run], settings: Settings) -> dict[str, Survey]:
    surveys: dict[str, Survey] = {}
    for run in runs:
        name = _within_limit(run.workflow_key, surveys)
        (surveys.get(name) or surveys.setdefault(name, Survey())).add(run, settings)
    return {name: survey.settle() for name, survey in surveys.items()}
