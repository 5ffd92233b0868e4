"""Reads a workflow's measured runs from a store for the engine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from whobroke.batch.workers import connected, insist_on
from whobroke.engine.history import Stratum
from whobroke.measure.batch import RUNS, SheetWriter
from whobroke.measure.joining import TableBuilder
from whobroke.measure.observe import follow_up_values
from whobroke.measure.table import Ints, Table
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import Baseline
from whobroke.monitor.models import learnt_columns
from whobroke.signals.declaration import LATER
from whobroke.store import judged_runs, runs
from whobroke.store.database import Store


class _TableJob(NamedTuple):
    workflow: str
    settings: Settings
    baseline: Baseline | None
    width: int
    unready: set[str]
    """The signals that are left out, since only some runs have been measured for them."""


@dataclass
class StoredHistory:
    store: Store
    workflow: str
    settings: Settings

    @cached_property
    def width(self) -> int:
        latest = judged_runs.latest(self.store, self.workflow, 20)
        return sum(len(record.values) for record in latest) // max(1, len(latest))

    def count(self, low: int, high: int) -> int:
        return judged_runs.count(self.store, self.workflow, low, high)

    def bounds(self, low: int, high: int) -> tuple[int, int] | None:
        return judged_runs.bounds(self.store, self.workflow, low, high)

    def times(self, low: int, high: int) -> Ints:
        return np.array(judged_runs.times(self.store, self.workflow, low, high), np.int64)

    def runs(self, strata: Sequence[Stratum], baseline: Baseline | None) -> Table:
        with self.store.reading():
            return _table(judged_runs.rows(self.store, self.workflow, strata), self._job(baseline))

    def tables(self, strata: Sequence[Stratum], baseline: Baseline | None) -> Iterator[Table]:
        """If there are several, a cluster's workers make them."""
        if not self.settings.cluster or len(strata) < 2:
            yield from (self.runs([each], baseline) for each in strata)
            return
        with self.store.reading(), connected(self.settings.cluster, self.settings) as workers:
            parts = (list(judged_runs.rows(self.store, self.workflow, [each])) for each in strata)
            yield from workers.in_order(_table_on_a_worker, parts, (self._job(baseline), workers.method))

    def overview(self, sample: Callable[[], Table]) -> Table:
        return sample()

    def _job(self, baseline: Baseline | None) -> _TableJob:
        return _TableJob(self.workflow, self.settings, baseline, self.width, set(runs.recomputing(self.store)))


def _table(rows: Iterable[judged_runs.Row], job: _TableJob) -> Table:
    workflow, settings, baseline, width, unready = job
    known = ([norm.metric for norm in baseline.norms], baseline.covariates.labels) if baseline else ()
    builder, writer = TableBuilder(workflow, *known), SheetWriter(workflow, settings)
    for record, turn, previous in map(judged_runs.unpacked, rows):
        record.run.conversation_turn = record.run.conversation_turn or turn
        if previous is not None and record.asked is not None:
            record.values |= follow_up_values(previous, record.asked)
        if unready:
            names = {key: {key[0].removesuffix(LATER), f"{key[0]}:{key[4]}"} for key in record.values}
            record.values = {key: value for key, value in record.values.items() if unready.isdisjoint(names[key])}
        record.asked = None  # The turn before it may not be among these runs.
        writer.add(record)
        if len(writer.sheet.ids) * width >= RUNS * 100:
            builder.add(writer.finish())
            writer = SheetWriter(workflow, settings)
    if writer.sheet.ids:
        builder.add(writer.finish())
    return builder.build()


def _table_on_a_worker(rows: list[judged_runs.Row], order: tuple[_TableJob, str]) -> Table:
    """It comes with the values of the signals that learn, which are most of the work that is left."""
    job, method = order
    insist_on(job.settings, method)
    table = _table(rows, job)
    if job.baseline:
        learnt_columns(table, job.baseline)
    return table
