"""Measures large inputs on every core. The cores first decode pieces of the files, and then measure periods."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Final

from whobroke.batch.worker import BatchJob, digest
from whobroke.ingest import chunks, grouping
from whobroke.ingest.entries import decoded_size, in_parts, opened
from whobroke.ingest.files import Reading, no_spans, read_chunk, read_entries
from whobroke.ingest.filters import FilterCounts
from whobroke.ingest.packed_traces import PackedTraces, Ties, pack_traces
from whobroke.ingest.selection import Selection
from whobroke.measure.batch import RUNS, Batch
from whobroke.model.ahead import in_order
from whobroke.model.errors import InputError
from whobroke.model.places import Entry, Place

VARIABLE: Final = "WHOBROKE_CORES"
_MOST_CORES: Final = 16
"""One process reads and joins for all the others, and cannot keep more of them busy."""
_job: list[BatchJob] = []


def cores_for(entries: Sequence[Entry]) -> int:
    """One, unless the input is too large to be held in memory: to hand spans on costs as much as to spill them."""
    if asked := os.environ.get(VARIABLE, "").strip():
        if not (asked.isdecimal() and 1 <= int(asked) <= 256):
            raise InputError(VARIABLE, f"{asked!r:.40} is no number of processes", "Give one from 1 to 256.")
        return int(asked)
    if sum(map(decoded_size, entries)) <= grouping.IN_MEMORY:
        return 1
    return min(_MOST_CORES, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def batches(
    selection: Selection, places: Sequence[Place], entries: Sequence[Entry], job: BatchJob, cores: int
) -> Iterator[Batch]:
    with grouping.Grouper() as grouper:
        _decode_all(selection, entries, grouper, cores)
        if not (groups := grouper.groups()):
            raise no_spans(places, selection.reading)
        job.by_response, counts_seen = grouper.ties.by_response, FilterCounts()
        with _pool(cores, job) as pool:
            for batch, more in in_order(pool, _digest, _stretches(grouper, groups), cores + 1):
                counts_seen.merge(more)
                selection.progress("Rebuilding runs", counts_seen.total, len(groups))
                yield batch
        job.run_filter.finish(counts_seen, places[0])


def _decode_all(selection: Selection, entries: Sequence[Entry], grouper: grouping.Grouper, cores: int) -> None:
    small = [each for each in entries if 0 < decoded_size(each) <= chunks.SIZE]
    others, total = sorted({*entries} - {*small}, key=lambda each: each.name), sum(each.size for each in entries)

    def tasks() -> Iterator[chunks.Chunk | list[Entry]]:
        done = 0
        for part in in_parts(small, chunks.SIZE):
            selection.progress("Reading", done := done + sum(each.size for each in part), total)
            yield part
        for entry in (each for each in others if each.size):
            with opened(entry) as raw:
                for piece in chunks.chunks_of(raw, entry.name):
                    selection.progress("Reading", done + (raw.tell() if raw.seekable() else 0), total)
                    yield piece
            done += entry.size

    readings, holding = defaultdict[str, Reading](Reading), {""}
    with _pool(cores) as pool:
        for parcels, reading, name in in_order(pool, _decode, tasks(), cores + 1):
            grouper.merge(parcels)
            readings[name].merge(reading)
            holding.update([name] if parcels.packed or parcels.ties != Ties() else [])
    for name in filter(holding.__contains__, readings):
        selection.reading.merge(readings[name])
        selection.reading.files += bool(name)
    whole = [each for each in others if each.name not in holding]  # They cannot be cut, or have an error to give.
    for items, size in read_entries(whole, selection.reading, selection.progress):
        grouper.add(items, size)
    grouper.spill()


def _stretches(grouper: grouping.Grouper, groups: list[list[str]]) -> Iterator[list[list[bytes]]]:
    stretch, size = [], 0
    for group in groups:
        stretch.append(parcels := grouper.take_packed(group))
        if (size := size + sum(map(len, parcels))) > 2 * chunks.SIZE or len(stretch) == RUNS:
            yield stretch
            stretch, size = [], 0
    yield stretch


@contextmanager
def _pool(cores: int, *job: BatchJob) -> Iterator[ProcessPoolExecutor]:
    try:
        with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _begin, job) as pool:
            yield pool
    except BrokenProcessPool:
        cause = "one of the processes that share the work was ended, perhaps for lack of memory"
        raise InputError("reading", cause, f"Set {VARIABLE}=1, or another number below {cores}.") from None


def _begin(*job: BatchJob) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    gc.set_threshold(2_000_000)
    _job[:] = job


def _decode(task: chunks.Chunk | list[Entry]) -> tuple[PackedTraces, Reading, str]:
    reading = Reading()
    if isinstance(task, list):
        return pack_traces(read_entries(task, reading)), reading, ""
    return pack_traces(read_chunk(task, reading)), reading, task.source.name


def _digest(stretch: list[list[bytes]]) -> tuple[Batch, FilterCounts]:
    return digest(_job[0], stretch)
