"""From packed spans to batches, in whichever process has been given them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from whobroke.ingest.assemble import assemble
from whobroke.ingest.parcels import Unpacker
from whobroke.ingest.sieve import Sieve, Sifted
from whobroke.measure.batch import Batch, BatchWriter
from whobroke.measure.record import record_of
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Remark


@dataclass
class Job:
    settings: Settings
    sieve: Sieve
    comparing: bool = False
    by_response: Mapping[str, Sequence[Remark]] = field(default_factory=dict)


def digest(job: Job, groups: Iterable[list[bytes]]) -> tuple[Batch, Sifted]:
    """Each group is the parcels of one run, and they come in order of time."""
    writer, sifted = BatchWriter(job.settings, comparing=job.comparing), Sifted()
    unpacker = Unpacker(job.by_response)
    for run in filter(None, (assemble(unpacker.items(parcels), job.settings) for parcels in groups)):
        if (reference := job.sieve.sift(run, sifted)) is None:
            writer.pass_over(run.conversation)
        else:
            writer.add(record_of(run, job.settings), reference)
    return writer.finish(), sifted
