"""Reads files, folders and standard input into runs."""

import io
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from whobroke.ingest.assemble import Detail, assemble
from whobroke.ingest.formats.reader import read_stream
from whobroke.ingest.formats.source import NotTracesError, Source
from whobroke.ingest.grouping import Grouper
from whobroke.model.errors import InputError, Skipped
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Telemetry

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


def count_turn(run: Run, turns: Counter[str]) -> None:
    """Number a run within its conversation, unless its spans have. Runs must come in order of their start."""
    if run.conversation:
        turns[run.conversation] += 1
    run.conversation_turn = run.conversation_turn or turns[run.conversation or ""] or 1


def read_runs(
    paths: Sequence[Path],
    settings: Settings,
    reading: Reading,
    progress: Progress = lambda *_: None,
    detail: Detail = "all",
    in_full: int | None = None,
) -> Iterator[Run]:
    """Yield the runs in `paths` in order of their start, whatever the order of the input.

    With `in_full`, runs long before the last so many come in outline. Traces that are no runs may lie between them.
    """
    with Grouper() as grouper:
        for items, size in read_telemetry(paths, reading, progress):
            grouper.add(items, size)
        groups = grouper.groups()
        if not groups:
            remedy = "Give the files with the spans as well: log records and scores only add to those."
            raise InputError(", ".join(map(str, paths[:3])), "no spans found", remedy)
        turns: Counter[str] = Counter()
        for done, group in enumerate(groups):
            if not done % 256:
                progress("Rebuilding runs", done, len(groups))
            early = in_full is not None and len(groups) - done > 10 * in_full + 100
            run = assemble(grouper.take(group), settings, "outline" if early else detail)
            if run is None:
                reading.setup_traces += 1
                continue
            count_turn(run, turns)
            yield run
        reading.stray_remarks += grouper.stray_remarks()


def read_telemetry(
    paths: Sequence[Path], reading: Reading, progress: Progress
) -> Iterator[tuple[list[Telemetry], int]]:
    """Each document's telemetry, and how many bytes it came from."""
    files = {file: file == path for path in paths for file in _files(path)}
    total, done = sum(file.stat().st_size for file in files if file.is_file()), 0
    for file, named in files.items():
        source = Source("standard input" if str(file) == "-" else str(file))
        try:
            with _open(file) as raw:
                counted = 0
                for items in read_stream(raw, source):
                    yield items, source.size - counted
                    counted = source.size
                    progress("Reading", done + (raw.tell() if total and raw.seekable() else counted), total)
        except NotTracesError as error:
            if named:
                raise
            reading.skipped.add(error.place, error.cause)
            continue
        except OSError as error:
            raise InputError(file, f"cannot be read: {error.strerror}", "Check the path and its rights.") from None
        done += file.stat().st_size if file.is_file() else 0
        reading.files += 1
        reading.formats |= source.formats
        reading.skipped.count += source.skipped.count
        reading.skipped.examples = (reading.skipped.examples + source.skipped.examples)[:10]
    if not reading.files:
        remedy = "Name a file by itself to see why it is not read."
        raise InputError(", ".join(map(str, paths[:3])), "no file of traces is in this folder", remedy)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    inside = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in inside if not any(p.startswith(".") for p in file.relative_to(path).parts))


def _open(file: Path) -> io.BufferedReader:
    if str(file) == "-":
        raw = io.FileIO(sys.stdin.fileno(), closefd=False)
        if raw.seekable() and raw.tell() == os.fstat(raw.fileno()).st_size:
            raw.seek(0)  # It has been read once.
        return io.BufferedReader(raw, 2**20)
    return io.BufferedReader(io.FileIO(file), 2**20)
