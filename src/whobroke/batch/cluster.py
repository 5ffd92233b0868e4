"""Has Dask's workers read the objects, gather the spans by run, and sort the measured runs by time.

The process that was started only lists the objects, and is sent counts and the result. Dask does all the scheduling,
and repeats the work of a worker that is lost.
"""

import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

import dask
import dask.dataframe
import distributed

from whobroke.batch import cluster_tasks as tasks
from whobroke.batch.worker import BatchJob
from whobroke.engine.history import Histories
from whobroke.ingest import buckets
from whobroke.ingest.entries import decoded_size, in_parts
from whobroke.ingest.files import no_spans
from whobroke.ingest.filters import RunFilter
from whobroke.ingest.selection import Selection
from whobroke.model.errors import InputError
from whobroke.model.places import Place, Url
from whobroke.review.result import WorkflowReview
from whobroke.review.sample import Sampler

T = TypeVar("T")
_PATIENCE: Final = 20
_SMALLEST_PART, _LARGEST_PART = 2**18, 64 * 2**20
_dask: Final[Any] = dask
_distributed: Final[Any] = distributed


class _Grouped(NamedTuple):
    """Futures: of partitions that each hold whole runs, and of what is needed to rebuild those."""

    parts: list[Any]
    order: Any


@contextmanager
def connected(address: str, selection: Selection) -> Iterator["Cluster"]:
    remedy = "Give the address that `dask scheduler` prints, and start workers with `dask worker ADDRESS`."
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with _dask.config.set({"dataframe.convert-string": False, "dataframe.shuffle.method": "p2p"}):
        try:
            client = _distributed.Client(address, timeout=_PATIENCE)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(address, f"no Dask scheduler answers here ({error!s:.200})", remedy) from None
        with client:
            try:
                client.wait_for_workers(1, _PATIENCE)
            except TimeoutError:
                raise InputError(address, "the scheduler has no workers", remedy) from None
            try:
                yield Cluster(client, selection)
            except _distributed.KilledWorker:
                cause = "every worker that took one part of the work died, perhaps for lack of memory"
                remedy = "Give each worker more, or lower [monitor] cluster_runs. Their logs say more."
                raise InputError(address, cause, remedy) from None
            except (CancelledError, _distributed.comm.CommClosedError):
                raise InputError(address, "the scheduler went away", "Start it, and try again.") from None


class Cluster:
    def __init__(self, client: Any, selection: Selection) -> None:
        self._client, self._selection = client, selection
        self._method = tasks.whole_method(selection.settings)
        try:
            client.submit(tasks.insist_on, selection.settings, self._method, pure=False).result()
        except (ImportError, AttributeError, RuntimeError):
            raise tasks.other_method() from None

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
            frames = self._by_time([self._submit(tasks.thinned, each, shares) for each in measured])
            batches = [self._submit(tasks.batched, frame, grouped.order) for frame in frames]
            self._wait("Sorting", batches)
            sides.append(tasks.Side(batches, counts, shares))
        last = self._submit(
            tasks.conclude,
            pickle.dumps((conclusion, [side._replace(batches=[]) for side in sides])),
            [side.batches for side in sides],
        )
        self._wait("Checking", [last])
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
            for frame in self._by_time([self._submit(tasks.thinned, each, {}) for each in glanced]):
                sampling = self._submit(tasks.sample_more, sampling, frame)
            wanted = self._submit(tasks.wanted_by, sampling)
            picked = [self._submit(tasks.pick, part, grouped.order, wanted) for part in grouped.parts]
            self._wait("Reviewing", [last := self._submit(tasks.review_all, sampling, picked, grouped.order)])
            found[run_filter.earlier] = last.result()
        return found

    def _by_run(self, places: Sequence[Place], run_filter: RunFilter, comparing: bool) -> _Grouped:
        selection = self._selection
        entries = selection.entries(places, earlier=run_filter.earlier)
        if any(str(each.place) == "-" for each in entries):
            raise InputError("standard input", "workers cannot read it", "Give a URL, or a path that they all share.")
        entries = [e._replace(place=e.place.absolute()) if isinstance(e.place, Path) else e for e in entries]
        size = sum(map(decoded_size, entries)) // (8 * max(1, sum(self._client.nthreads().values())))
        parts = in_parts(entries, min(max(size, _SMALLEST_PART), _LARGEST_PART))
        read = [self._submit(tasks.read, pickle.dumps(part)) for part in parts]
        notes = self._results("Reading", [self._submit(tasks.notes_on, each) for each in read])
        for reading, _ in notes:
            selection.reading.merge(reading)
        if not any(traces for _, traces in notes):
            raise no_spans(places, selection.reading)
        ties = [self._submit(tasks.ties_in, each) for each in read]
        order = self._submit(
            tasks.order_of, pickle.dumps(BatchJob(selection.settings, run_filter, comparing)), self._method, ties
        )
        frames = _table([self._submit(tasks.by_run, each, order) for each in read]).shuffle("key", ignore_index=True)
        return _Grouped(self._client.compute(frames.to_delayed()), order)

    def _by_time(self, frames: list[Any]) -> list[Any]:
        return list(self._client.compute(_table(frames).sort_values("key", ignore_index=True).to_delayed()))

    def _counts(self, made: list[Any], run_filter: RunFilter, places: Sequence[Place]) -> tasks.Counts:
        counts = tasks.Counts()
        for each in self._results("Rebuilding runs", [self._submit(itemgetter(1), each) for each in made]):
            counts.merge(each)
        run_filter.finish(counts.counts_seen, places[0])
        return counts

    def _submit(self, work: Callable[..., Any], *given: Any) -> Any:
        return self._client.submit(work, *given, pure=False)

    def _wait(self, what: str, futures: list[Any]) -> None:
        self._selection.progress(what, 0, len(futures))
        for done, future in enumerate(_distributed.as_completed(futures), 1):
            if future.status in ("error", "cancelled"):
                future.result()
            self._selection.progress(what, done, len(futures))

    def _results(self, what: str, futures: list[Any]) -> list[Any]:
        self._wait(what, futures)
        return list(self._client.gather(futures))


def _table(frames: list[Any]) -> Any:
    return _dask.dataframe.from_delayed(frames, meta=tasks.frame_of([]), verify_meta=False)


def _insist_on_empty(target: Url) -> None:
    """Parts of an earlier export would be read as part of this one, and they are not ours to delete."""
    with buckets.reaching(target) as (system, path):
        if system.exists(path) and system.find(path):
            raise InputError(target, "is not empty", "Give --parquet a new folder each time.")
