"""Defines the tasks of a cluster's workers. No task changes what it is given, since Dask may run any of them again."""

import pickle
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import msgspec

from whobroke.batch.histories import join
from whobroke.batch.worker import BatchJob
from whobroke.batch.workers import Frame, frame_of, insist_on, rows_in
from whobroke.ingest.assemble import assemble
from whobroke.ingest.files import Reading, read_entries
from whobroke.ingest.filters import FilterCounts
from whobroke.ingest.packed_traces import PackedTraces, Ties, Unpacker, pack_traces
from whobroke.ingest.privacy import cleaned
from whobroke.measure.batch import BatchWriter
from whobroke.measure.record import Record, record_of
from whobroke.model.compression import compress, decompress
from whobroke.model.live_settings import PrivacySettings
from whobroke.model.packing import pack
from whobroke.model.places import Url
from whobroke.model.run import Run
from whobroke.model.text import listing, share_of_name
from whobroke.model.verdict import Notice
from whobroke.report.parquet import Export
from whobroke.review.result import WorkflowReview
from whobroke.review.reviewing import review
from whobroke.review.sample import Glance, Sampler, glance_at

_record: Final = msgspec.msgpack.Decoder(Record).decode


class ClusterJob(NamedTuple):
    job: BatchJob
    leaders: dict[str, str]
    method: str


class RunRow(NamedTuple):
    start: int
    first: str
    """The run's first trace."""
    workflow: str
    conversation: str | None
    reference: bool | None
    """None if the run was not asked for."""
    made: Any


@dataclass
class Counts:
    counts_seen: FilterCounts = field(default_factory=FilterCounts)
    workflows: Counter[str] = field(default_factory=Counter)
    references: int = 0

    def merge(self, other: "Counts") -> None:
        self.counts_seen.merge(other.counts_seen)
        self.workflows += other.workflows
        self.references += other.references


class Side(NamedTuple):
    batches: list[Any]
    counts: Counts
    shares: dict[str, float]


def _rows(frame: Frame) -> list[RunRow]:
    return sorted(rows_in(frame), key=lambda row: row[:2])


def read(entries: bytes) -> tuple[PackedTraces, Reading]:
    reading = Reading()
    parcels = pack_traces(read_entries(pickle.loads(entries), reading))
    parcels.link_twins()
    return parcels, reading


def notes_on(found: tuple[PackedTraces, Reading]) -> tuple[Reading, int]:
    return found[1], len(found[0].starts)


def ties_in(found: tuple[PackedTraces, Reading]) -> Ties:
    return found[0].ties


def order_of(pickled_job: bytes, method: str, parts: list[Ties]) -> ClusterJob:
    job, ties = pickle.loads(pickled_job), Ties()
    for each in parts:
        ties.merge(each)
    job.by_response = dict(ties.by_response)
    return ClusterJob(job, ties.leaders(), method)


def by_run(found: tuple[PackedTraces, Reading], order: ClusterJob) -> Frame:
    parcels, rows = found[0], []
    for trace, parcel in parcels.packed.items():
        leader = order.leaders.get(trace, trace)
        rows.append((zlib.crc32(ascii(leader).encode()), (leader, trace, parcels.starts.get(trace), parcel)))
    return frame_of(rows)


def _runs(
    frame: Frame, order: ClusterJob, wanted: Mapping[str, object] | None = None
) -> Iterator[tuple[int, str, Run]]:
    """Each with the start and the id of its first trace."""
    insist_on(order.job.settings, order.method)
    groups: defaultdict[str, list[tuple[str, int | None, bytes]]] = defaultdict(list)
    for leader, *part in rows_in(frame):
        groups[leader].append(tuple(part))
    unpacker = Unpacker(order.job.by_response)
    for parts in groups.values():
        begun = sorted((start, trace) for trace, start, _ in parts if start is not None)
        if begun and (wanted is None or begun[0][1] in wanted):
            places = {trace: place for place, (_, trace) in reversed(list(enumerate(begun)))}
            parcels = sorted((places[trace], parcel) for trace, _, parcel in parts if trace in places)
            items = cleaned(unpacker.items([parcel for _, parcel in parcels]), order.job.settings.privacy)
            if run := assemble(items, order.job.settings):
                yield *begun[0], run


def measure(frame: Frame, order: ClusterJob, parquet: Url | None, number: int) -> tuple[list[RunRow], Counts]:
    job, counts, rows = order.job, Counts(), []
    export = Export((job.settings.privacy or PrivacySettings()).content)
    for start, first, run in _runs(frame, order):
        name, packed = run.workflow if job.comparing else run.workflow_key, None
        if (reference := job.run_filter.sift(run, counts.counts_seen)) is not None:
            record = record_of(run, job.settings)
            if parquet:
                export.add(record)
            run.drop_payloads()
            packed = compress(pack(record))
            counts.workflows[name] += 1
            counts.references += reference
        if packed or run.conversation:
            rows.append(RunRow(start, first, name, run.conversation, reference, packed))
    if parquet:
        export.write(parquet, f"part-{number:05}")
    return rows, counts


def shares_of(workflows: Mapping[str, int], most: int) -> dict[str, float]:
    """What to keep of the busiest workflows, so that they come to the same size and all together to `most` runs."""
    shares, left = {}, float(most)
    for place, (name, runs) in enumerate(sorted(workflows.items(), key=lambda each: each[1])):
        left -= (kept := min(runs, left / (len(workflows) - place)))
        if kept < runs:
            shares[name] = kept / runs
    return shares


def thinned(made: tuple[list[RunRow], Counts], shares: Mapping[str, float]) -> Frame:
    """Conversations are kept or left whole."""
    kept = (row for row in made[0] if share_of_name(row.conversation or row.first) < shares.get(row.workflow, 1))
    return frame_of((row.start, row) for row in kept)


def batched(frame: Frame, order: ClusterJob) -> bytes:
    writer = BatchWriter(order.job.settings, comparing=order.job.comparing)
    for row in _rows(frame):
        if row.reference is None:
            writer.pass_over(row.conversation)
        else:
            writer.add(_record(decompress(row.made)), row.reference)
    return compress(pickle.dumps(writer.finish(), 5))


def conclude(pickled: bytes, batches: list[list[bytes]]) -> Any:
    conclusion, sides = pickle.loads(pickled)
    ended = (each for side in batches for each in (*side, None))
    histories = join(each and pickle.loads(decompress(each)) for each in ended)  # type: ignore[misc]
    histories.runs = sum(side.counts.counts_seen.kept - side.counts.references for side in sides)
    if shares := {name: share for side in sides for name, share in side.shares.items()}:
        thin = listing([f"{share:.1%} of {name}" for name, share in shares.items()])
        text = f"There are more runs than [monitor] cluster_runs, so the verdict is on a sample: {thin}. "
        text += "To judge every run, pull them into a store, as docs/cluster.md shows."
        histories.notices.append(Notice("", "sampled", text))
    return conclusion(histories)


def glance(frame: Frame, order: ClusterJob) -> tuple[list[RunRow], Counts]:
    job, counts, rows = order.job, Counts(), []
    for start, first, run in _runs(frame, order):
        reference = job.run_filter.sift(run, counts.counts_seen)
        seen = None if reference is None else glance_at(run, job.settings, as_one=job.comparing)
        rows.append(RunRow(start, first, "", run.conversation, reference, (seen, run.conversation_turn)))
    return rows, counts


@dataclass
class Sampling:
    sampler: Sampler[tuple[str, int]]
    turns: Counter[str] = field(default_factory=Counter)


def sample_more(before: Sampling, frame: Frame) -> Sampling:
    sampling: Sampling = pickle.loads(pickle.dumps(before, 5))
    for row in _rows(frame):
        seen: Glance | None = row.made[0]
        if row.conversation:
            sampling.turns[row.conversation] += 1
        if seen:
            turn = row.made[1] or sampling.turns[row.conversation or ""] or 1
            sampling.sampler.add(seen, turn, (row.first, turn))
    return sampling


def wanted_by(sampling: Sampling) -> dict[str, int]:
    return dict(sampling.sampler.held())


def pick(frame: Frame, order: ClusterJob, turns: dict[str, int]) -> dict[str, Run]:
    found = {first: run for _, first, run in _runs(frame, order, turns)}
    for first, run in found.items():
        order.job.run_filter.sift(run, FilterCounts())
        run.conversation_turn = turns[first]
    return found


def review_all(sampling: Sampling, picked: list[dict[str, Run]], order: ClusterJob) -> list[WorkflowReview]:
    runs = deepcopy({first: run for part in picked for first, run in part.items()})
    return [review(each, order.job.settings) for each in sampling.sampler.samples(lambda held: runs[held[0]])]
