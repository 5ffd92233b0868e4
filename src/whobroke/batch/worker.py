"""Turns packed spans into batches of measured runs, in whichever process has been given them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from whobroke.ingest.assemble import assemble
from whobroke.ingest.filters import FilterCounts, RunFilter
from whobroke.ingest.packed_traces import Unpacker
from whobroke.ingest.privacy import cleaned
from whobroke.measure.batch import Batch, BatchWriter
from whobroke.measure.record import record_of
from whobroke.model.ahead import in_bursts
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Remark


@dataclass
class BatchJob:
    settings: Settings
    run_filter: RunFilter
    comparing: bool = False
    by_response: Mapping[str, Sequence[Remark]] = field(default_factory=dict)


def digest(job: BatchJob, groups: Iterable[list[bytes]]) -> tuple[Batch, FilterCounts]:
    """Each group is the parcels of one run, and they come in order of time."""
    writer, counts_seen = BatchWriter(job.settings, comparing=job.comparing), FilterCounts()
    unpacker = Unpacker(job.by_response)
    runs = filter(
        None, (assemble(cleaned(unpacker.items(parcels), job.settings.privacy), job.settings) for parcels in groups)
    )
    sorted_out = ((run, job.run_filter.sift(run, counts_seen)) for run in in_bursts(runs))
    measured = ((run, kind, None if kind is None else record_of(run, job.settings)) for run, kind in sorted_out)
    for run, reference, record in in_bursts(measured):
        writer.add(record, bool(reference)) if record else writer.pass_over(run.conversation)
    return writer.finish(), counts_seen
