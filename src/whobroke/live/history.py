"""Reads a workflow's measured runs from a store for the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from whobroke.engine.history import Stratum
from whobroke.measure.batch import RUNS, SheetWriter
from whobroke.measure.joining import TableBuilder
from whobroke.measure.observe import follow_up_values
from whobroke.measure.table import Ints, Table
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import Baseline
from whobroke.signals.declaration import LATER
from whobroke.store import judged_runs, runs
from whobroke.store.database import Store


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
        known = ([norm.metric for norm in baseline.norms], baseline.covariates.labels) if baseline else ()
        builder, writer = TableBuilder(self.workflow, *known), SheetWriter(self.workflow, self.settings)
        with self.store.reading():
            unready = set(runs.recomputing(self.store))
            for record, turn, previous in judged_runs.records(self.store, self.workflow, strata):
                record.run.conversation_turn = record.run.conversation_turn or turn
                if previous is not None and record.asked is not None:
                    record.values |= follow_up_values(previous, record.asked)
                for key in (
                    [k for k in record.values if {k[0].removesuffix(LATER), f"{k[0]}:{k[4]}"} & unready]
                    if unready
                    else ()
                ):
                    del record.values[key]
                record.asked = None  # The turn before it may not be among these runs.
                writer.add(record)
                if len(writer.sheet.ids) * self.width >= RUNS * 100:
                    builder.add(writer.finish())
                    writer = SheetWriter(self.workflow, self.settings)
        if writer.sheet.ids:
            builder.add(writer.finish())
        return builder.build()

    def overview(self, sample: Callable[[], Table]) -> Table:
        return sample()
