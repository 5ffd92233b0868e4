"""Loads the histories that a command was asked about, in one process, on every core or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from whobroke.batch import parallel
from whobroke.batch.histories import gather, join
from whobroke.batch.worker import BatchJob
from whobroke.batch.workers import connected
from whobroke.engine.history import Histories
from whobroke.ingest.selection import Selection
from whobroke.measure.batch import Batch
from whobroke.model.errors import InputError
from whobroke.model.places import Place, Url
from whobroke.signals.own import install

if TYPE_CHECKING:
    from whobroke.batch.cluster import Cluster

T = TypeVar("T")


@contextmanager
def on_cluster(address: str, selection: Selection) -> Iterator["Cluster"]:
    if not selection.files:
        remedy = "Give a URL, or a path that all workers share. For a store, set `cluster` in the settings."
        raise InputError("--cluster", "is for files and buckets", remedy)
    with connected(address, selection.settings, selection.progress) as workers:
        from whobroke.batch.cluster import Cluster

        yield Cluster(workers, selection)


def concluded(
    conclusion: Callable[[Histories], T],
    selection: Selection,
    before: Sequence[Place] = (),
    also: Sequence[tuple[str, str]] = (),
    cluster: str | None = None,
    parquet: Url | None = None,
) -> T:
    """On a cluster, `conclusion` is pickled and runs on a worker."""
    if not cluster:
        return conclusion(histories_of(selection, before, also))
    with on_cluster(cluster, selection) as workers:
        return workers.conclude(conclusion, before, also, parquet)


def histories_of(selection: Selection, before: Sequence[Place] = (), also: Sequence[tuple[str, str]] = ()) -> Histories:
    """The runs in `before`, or those that match `also`, are to compare the others with."""
    comparing, settings = bool(before or also), selection.settings
    install(settings)
    entries = [*selection.entries(before, earlier=True), *selection.entries(selection.files)]
    if not selection.files or (count := parallel.cores_for(entries)) == 1:
        return gather(selection.runs(before=before, also=also), settings, comparing=comparing)

    def batches() -> Iterator[Batch | None]:
        for places, run_filter in selection.sides(before, also):
            job, found = (
                BatchJob(settings, run_filter, comparing),
                selection.entries(places, earlier=run_filter.earlier),
            )
            yield from parallel.batches(selection, places, found, job, count)
            yield None

    return join(batches())
