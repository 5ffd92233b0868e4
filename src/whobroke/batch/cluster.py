"""Has Dask's workers read the objects, gather the spans by run, and sort the measured runs by time.

The process that was started only lists the objects, and is sent counts and the result.
"""

import pickle
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from whobroke.batch import cluster_tasks as tasks
from whobroke.batch.worker import BatchJob
from whobroke.batch.workers import Workers
from whobroke.engine.history import Histories
from whobroke.ingest import buckets
from whobroke.ingest.files import no_spans
from whobroke.ingest.filters import RunFilter
from whobroke.ingest.selection import Selection
from whobroke.model.errors import InputError
from whobroke.model.places import Place, Url
from whobroke.review.result import WorkflowReview
from whobroke.review.sample import Sampler

T = TypeVar("T")


class _Grouped(NamedTuple):
    """Futures: of partitions that each hold whole runs, and of what is needed to rebuild those."""

    parts: list[Any]
    order: Any


class Cluster:
    def __init__(self, workers: Workers, selection: Selection) -> None:
        self._workers, self._selection, self._submit = workers, selection, workers.submit

    def conclude(
        self,
        conclusion: Callable[[Histories], T],
        before: Sequence[Place] = (),
        also: Sequence[tuple[str, str]] = (),
        parquet: Url | None = None,
    ) -> T:
        """`conclusion` runs on a worker. The runs in `before`, or those that match `also`, are to compare with."""
        selection, comparing, sides = self._selection, bool(before or also), []
        if parquet:
            _insist_on_empty(parquet)
        for places, run_filter in selection.sides(before, also):
            grouped = self._by_run(places, run_filter, comparing)
            target = None if run_filter.earlier else parquet
            measured = [
                self._submit(tasks.measure, part, grouped.order, target, number)
                for number, part in enumerate(grouped.parts)
            ]
            counts = self._counts(measured, run_filter, places)
            shares = tasks.shares_of(counts.workflows, selection.settings.monitor.cluster_runs)
            frames = self._workers.sorted([self._submit(tasks.thinned, each, shares) for each in measured])
            batches = [self._submit(tasks.batched, frame, grouped.order) for frame in frames]
            self._workers.wait("Sorting", batches)
            sides.append(tasks.Side(batches, counts, shares))
        last = self._submit(
            tasks.conclude,
            pickle.dumps((conclusion, [side._replace(batches=[]) for side in sides])),
            [side.batches for side in sides],
        )
        self._workers.wait("Checking", [last])
        concluded: T = last.result()
        return concluded

    def reviews(self, before: Sequence[Place]) -> dict[bool, list[WorkflowReview]]:
        """By whether they are of the earlier design. Every run is glanced at, and only the sample is rebuilt again."""
        found = {}
        for places, run_filter in self._selection.sides(before, ()):
            grouped = self._by_run(places, run_filter, bool(before))
            glanced = [self._submit(tasks.glance, part, grouped.order) for part in grouped.parts]
            self._counts(glanced, run_filter, places)
            sampling = self._submit(tasks.Sampling, self._submit(Sampler))
            for frame in self._workers.sorted([self._submit(tasks.thinned, each, {}) for each in glanced]):
                sampling = self._submit(tasks.sample_more, sampling, frame)
            wanted = self._submit(tasks.wanted_by, sampling)
            picked = [self._submit(tasks.pick, part, grouped.order, wanted) for part in grouped.parts]
            self._workers.wait("Reviewing", [last := self._submit(tasks.review_all, sampling, picked, grouped.order)])
            found[run_filter.earlier] = last.result()
        return found

    def _by_run(self, places: Sequence[Place], run_filter: RunFilter, comparing: bool) -> _Grouped:
        selection = self._selection
        entries = selection.entries(places, earlier=run_filter.earlier)
        if any(str(each.place) == "-" for each in entries):
            raise InputError("standard input", "workers cannot read it", "Give a URL, or a path that they all share.")
        entries = [e._replace(place=e.place.absolute()) if isinstance(e.place, Path) else e for e in entries]
        read = [self._submit(tasks.read, pickle.dumps(part)) for part in self._workers.parts_of(entries)]
        notes = self._workers.results("Reading", [self._submit(tasks.notes_on, each) for each in read])
        for reading, _ in notes:
            selection.reading.merge(reading)
        if not any(traces for _, traces in notes):
            raise no_spans(places, selection.reading)
        ties = [self._submit(tasks.ties_in, each) for each in read]
        order = self._submit(
            tasks.order_of,
            pickle.dumps(BatchJob(selection.settings, run_filter, comparing)),
            self._workers.method,
            ties,
        )
        return _Grouped(self._workers.shuffled([self._submit(tasks.by_run, each, order) for each in read]), order)

    def _counts(self, made: list[Any], run_filter: RunFilter, places: Sequence[Place]) -> tasks.Counts:
        counts = tasks.Counts()
        for each in self._workers.results("Rebuilding runs", [self._submit(itemgetter(1), each) for each in made]):
            counts.merge(each)
        run_filter.finish(counts.counts_seen, places[0])
        return counts


def _insist_on_empty(target: Url) -> None:
    """Parts of an earlier export would be read as part of this one, and they are not ours to delete."""
    with buckets.reaching(target) as (system, path):
        if system.exists(path) and system.find(path):
            raise InputError(target, "is not empty", "Give --parquet a new folder each time.")
