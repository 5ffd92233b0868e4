"""Reads files, folders, buckets and standard input into runs."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from whobroke.ingest.assemble import Detail, assemble, assemble_anyway
from whobroke.ingest.chunks import Chunk
from whobroke.ingest.entries import decoded_size, entries_in, fetched, opened
from whobroke.ingest.formats.reader import decode, read_stream
from whobroke.ingest.formats.source import NotTracesError, Source
from whobroke.ingest.grouping import Grouper
from whobroke.ingest.privacy import cleaned
from whobroke.model.errors import InputError, Skipped
from whobroke.model.places import Entry, Place
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Telemetry

_MOST_IDLE = 1000
Progress = Callable[[str, int, int], None]
"""Told what is being done, how much of it is done, and how much there is (0 if that is unknown)."""


@dataclass
class Reading:
    """What came to light while reading. It is complete once all runs have been taken."""

    skipped: Skipped = field(default_factory=Skipped)
    formats: set[str] = field(default_factory=set)
    files: int = 0
    setup_traces: int = 0
    stray_remarks: int = 0

    def merge(self, later: "Reading") -> None:
        self.skipped.merge(later.skipped)
        self.formats |= later.formats
        self.files += later.files


def count_turn(run: Run, turns: Counter[str]) -> None:
    """Number a run within its conversation, unless its spans have. Runs must come in order of their start."""
    if run.conversation:
        turns[run.conversation] += 1
    run.conversation_turn = run.conversation_turn or turns[run.conversation or ""] or 1


def read_runs(
    places: Sequence[Place],
    settings: Settings,
    reading: Reading,
    progress: Progress = lambda *_: None,
    detail: Detail = "all",
    in_full: int | None = None,
    entries: Sequence[Entry] | None = None,
) -> Iterator[Run]:
    """Yield the runs in `places` in order of their start, whatever the order of the input.

    With `in_full`, runs long before the last so many come in outline. Traces that are no runs may lie between them.
    `entries` are those in `places`, if they have been listed already.
    """
    entries = entries_in(places) if entries is None else entries
    with Grouper(sum(map(decoded_size, entries))) as grouper:
        for items, size in read_entries(entries, reading, progress):
            grouper.add(items, size)
        if not (groups := grouper.groups()):
            raise no_spans(places, reading)
        turns: Counter[str] = Counter()
        left_out = reading.setup_traces
        idle: list[list[Telemetry]] = []  # Kept only while no trace has been a run.
        for done, group in enumerate(groups):
            if not done % 256:
                progress("Rebuilding runs", done, len(groups))
            early = in_full is not None and len(groups) - done > 10 * in_full + 100
            items = cleaned(grouper.take(group), settings.privacy)
            if (run := assemble(items, settings, "outline" if early else detail)) is None:
                reading.setup_traces += 1
                if len(idle) == done < _MOST_IDLE:
                    idle.append(items)
                continue
            count_turn(run, turns)
            yield run
        if reading.setup_traces - left_out == len(groups):  # The app is probably not instrumented. Show what it sent.
            for run in filter(None, (assemble_anyway(items, settings) for items in idle)):
                reading.setup_traces -= 1
                count_turn(run, turns)
                yield run
        reading.stray_remarks += grouper.stray_remarks()


def no_spans(places: Sequence[Place], reading: Reading) -> InputError:
    where = ", ".join(map(str, places[:3]))
    if not reading.files:
        remedy = "Name a file by itself to see why it is not read. In a bucket, days before --since are left out."
        return InputError(where, "no file of traces is in this folder", remedy)
    remedy = "Give the files with the spans as well: log records and scores only add to those."
    return InputError(where, "no spans found", remedy)


def read_telemetry(
    places: Sequence[Place], reading: Reading, progress: Progress
) -> Iterator[tuple[list[Telemetry], int]]:
    yield from read_entries(entries_in(places), reading, progress)
    if not reading.files:
        raise no_spans(places, reading)


def read_entries(
    entries: Sequence[Entry], reading: Reading, progress: Progress = lambda *_: None
) -> Iterator[tuple[list[Telemetry], int]]:
    """Each document's telemetry, and how many bytes it came from."""
    total, done = sum(each.size for each in entries), 0
    for entry, data in fetched(entries):
        source = Source(entry.name)
        try:
            with opened(entry, data) as raw:
                counted = 0
                for items in read_stream(raw, source):
                    yield items, source.size - counted
                    counted = source.size
                    progress("Reading", done + (raw.tell() if raw.seekable() else counted * (not total)), total)
        except NotTracesError as error:
            if entry.named:
                raise
            reading.skipped.add(error.place, error.cause)
            continue
        except OSError as error:
            cause = f"cannot be read: {error.strerror}"
            raise InputError(entry.place, cause, "Check the path and its rights.") from None
        done += entry.size
        reading.merge(Reading(source.skipped, source.formats, 1))


def read_chunk(piece: Chunk, reading: Reading) -> Iterator[tuple[list[Telemetry], int]]:
    for items in decode(io.BufferedReader(io.BytesIO(piece.data), 2**16), piece.source):
        yield items, 0
    reading.merge(Reading(piece.source.skipped, piece.source.formats))
