"""Has a cluster index and measure the runs of a bucket for a store. Their spans never come to this process.

No task writes anything, so Dask may run any of them again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from whobroke.batch.workers import Frame, Workers, frame_of, insist_on, rows_in
from whobroke.ingest.entries import fetched
from whobroke.ingest.formats.source import Source
from whobroke.ingest.objects import in_share, read_object, storable, traces_in
from whobroke.ingest.packed_traces import PackedTraces, pack_items, sort_into, unpack_items
from whobroke.ingest.privacy import cleaned
from whobroke.live.run_measuring import measure_runs
from whobroke.measure.readings import Reader
from whobroke.model.errors import Skipped
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.places import Entry
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Telemetry
from whobroke.store import bucket_index, runs, traces
from whobroke.store.bucket_index import Part, StoredRun
from whobroke.store.database import Store


class Indexed(NamedTuple):
    objects: list[tuple[Entry, list[Part]]]
    links: list[tuple[str, str]]
    loose: list[Telemetry]
    """Scores that name no trace. The store keeps these itself."""
    skipped: Skipped


class _Job(NamedTuple):
    settings: Settings
    method: str
    privacy: PrivacySettings | None
    salt: bytes
    now: int


def indexed(workers: Workers, entries: list[Entry], share: float) -> Iterator[Indexed]:
    return workers.in_order(_index, workers.parts_of(entries), share)


def _index(entries: list[Entry], share: float) -> Indexed:
    found, parcels, everything = Indexed([], [], [], Skipped()), PackedTraces(), list[Telemetry]()
    for entry, data in fetched(entries):
        source, held = Source(entry.name, found.skipped), defaultdict[str, list[Telemetry]](list)
        for items in (storable(each, source) for each in read_object(entry, data, source)):
            found.loose.extend(item for item in items if not item.trace_id)
            kept = [item for item in in_share(items, share) if item.trace_id]
            sort_into(held, parcels, kept)
            everything += kept
        found.objects.append((entry, [bucket_index.part_of(*each) for each in held.items()]))
    parcels.ties.link_twins(everything)
    return found._replace(links=parcels.ties.links)


def measured(
    workers: Workers, store: Store, due: list[traces.Trace], settings: Settings, now: int
) -> Iterator[tuple[list[runs.Measured], int]]:
    """In batches, each with how many runs could not be measured. A run that has lost one of its objects is left out."""
    stored, objects = bucket_index.stored_runs(store, due)
    job = workers.share(_Job(settings, workers.method, *traces.privacy_of(store), now))
    places = {trace.id: place for place, run in enumerate(stored) for trace in run.traces}
    frames = [workers.submit(frame_of, workers.share(list(enumerate(stored))))]
    for entries in workers.parts_of(list(objects)):
        wanted = {entry: objects[entry] for entry in entries}
        own = {trace: places[trace] for ids in wanted.values() for trace in ids}
        frames.append(workers.submit(_read, workers.share(wanted), workers.share(own)))
    for future in workers.finished("", [workers.submit(_measure, each, job) for each in workers.shuffled(frames)]):
        yield future.result()


def _read(wanted: Mapping[Entry, set[str]], places: Mapping[str, int]) -> Frame:
    return frame_of((places[trace], (trace, items and pack_items(items))) for trace, items in traces_in(wanted))


def _measure(frame: Frame, job: _Job) -> tuple[list[runs.Measured], int]:
    insist_on(job.settings, job.method)
    stored, parts = list[StoredRun](), defaultdict[str, list[bytes | None]](list)
    for row in rows_in(frame):
        stored.append(row) if isinstance(row, StoredRun) else parts[row[0]].append(row[1])

    def groups() -> Iterator[traces.Group]:
        for run in stored:
            own = [part for trace in run.traces for part in parts[trace.id]]
            if own and None not in own:
                items = [item for part in sorted(filter(None, own)) for item in unpack_items(part)]
                yield traces.group_of(run.traces, cleaned(items, job.privacy, job.salt) + run.items, run.scores)

    return measure_runs(groups(), job.settings, Reader(job.settings.rules), job.now)
