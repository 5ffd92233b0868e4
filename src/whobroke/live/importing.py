"""Imports files of traces, scores and decisions into a store."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from whobroke.batch.decisions import read_decisions
from whobroke.ingest.entries import entries_in
from whobroke.ingest.files import Progress, Reading, read_telemetry
from whobroke.ingest.formats.logs import evaluation
from whobroke.ingest.formats.reader import is_export
from whobroke.ingest.formats.source import Source
from whobroke.ingest.scorefile import ScoreFile
from whobroke.live.intake import Intake
from whobroke.live.measuring import measure_all
from whobroke.live.selection import StoredSelection
from whobroke.model.errors import InputError, Skipped
from whobroke.model.live_settings import Retention
from whobroke.model.settings import Settings
from whobroke.model.telemetry import Telemetry
from whobroke.store.database import Store

_BATCH_BYTES: Final = 2**20
_TABLES: Final = (".csv", ".tsv")


class Imported(Struct, kw_only=True):
    schema_version: int = 1
    spans: int = 0
    records: int = 0
    """Scores and log records."""
    decisions: int = 0
    already_there: int = 0
    skipped: Skipped
    refused_files: int = 0
    """Files in a folder that are not empty, and hold no traces that can be read."""


def import_files(
    store: Store,
    files: Sequence[Path],
    scores: Sequence[Path],
    settings: Settings,
    reading: Reading,
    progress: Progress,
) -> Imported:
    """Traces go first, so that scores find their runs. After an error, what was read stays, and may be sent again."""
    intake, done = Intake(store, settings.privacy), Imported(skipped=reading.skipped)
    sheets = [path for path in files if path.suffix.lower() in _TABLES and not is_export(path)]
    tables = [ScoreFile(path) for path in (*scores, *sheets)]
    lists = [path for path in files if path.suffix.lower() == ".toml"]
    if missing := [path for path in lists if not path.exists()]:
        raise InputError(missing[0], "cannot be read: No such file or directory", "Check the path.")
    decided = list(map(read_decisions, lists))

    def take(items: list[Telemetry]) -> None:
        added = intake.take(items, Source("import", reading.skipped), time.time_ns())
        done.spans, done.records = done.spans + added.spans, done.records + added.remarks
        done.already_there += added.repeated
        if added.unplaced:
            reading.skipped.add("import", "log records name neither a trace nor a model response")
            reading.skipped.count += added.unplaced - 1

    if traces := [path for path in files if path not in (*sheets, *lists)]:
        for batch in _batches(read_telemetry(traces, reading, progress)):
            take(batch)
        done.refused_files = max(0, sum(entry.size > 0 for entry in entries_in(traces)) - reading.files)
    if tables:
        for batch in _batches(
            _scores(StoredSelection((), settings, progress=progress, detail="outline", store=store), tables)
        ):
            take(batch)
        for table in tables:
            table.finish(reading.skipped)
    for each in decided:
        done.decisions += (new := intake.decide(each))
        done.already_there += len(list(each)) - new
    measure_all(store, settings, progress)
    return done


@contextmanager
def temporary_store(
    files: Sequence[Path],
    scores: Sequence[Path],
    settings: Settings,
    baseline_until: int | None,
    reading: Reading,
    progress: Progress,
) -> Iterator[Store]:
    with (
        TemporaryDirectory(prefix="whobroke-") as folder,
        closing(Store(Path(folder, "store.db"), create=True)) as store,
    ):
        import_files(store, files, scores, settings, reading, progress)
        with store.writing():
            store.note("baseline_until", baseline_until)
        yield store


def without_effects(settings: Settings) -> Settings:
    """For a temporary store, on which nothing may run that acts on the live system."""
    return replace(settings, retention=Retention(), fixes=replace(settings.fixes, rollback=None))


def _batches(parts: Iterator[tuple[list[Telemetry], int]]) -> Iterator[list[Telemetry]]:
    """Each batch costs a write to disk, and a file may hold one span to a line."""
    batch: list[Telemetry] = []
    held = 0
    try:
        for items, size in parts:
            batch += items
            if (held := held + size) >= _BATCH_BYTES:
                yield batch
                batch, held = [], 0
    except InputError:
        yield batch
        raise
    yield batch


def _scores(selection: StoredSelection, tables: list[ScoreFile]) -> Iterator[tuple[list[Telemetry], int]]:
    for run in selection.source():
        run.scores = []
        for table in tables:
            table.attach(run)
        # Equal scores of one run are separate votes, and would otherwise be stored once.
        votes = [(score, run.scores[:index].count(score)) for index, score in enumerate(run.scores)]
        found: list[Telemetry] = [
            evaluation(run.id, f"vote {n}" if n else "", s.name, s.value, s.time, s.label, s.agent) for s, n in votes
        ]
        yield found, 200 * len(found)
