"""`serve FILES`: the same pages, on a temporary store."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from whobroke.ingest.files import Progress, Reading
from whobroke.live.importing import import_files
from whobroke.live.tick import tick
from whobroke.live.tracker import Tracker
from whobroke.model.errors import Skipped
from whobroke.model.live_settings import Retention
from whobroke.model.settings import Settings
from whobroke.server.service import Options, serve
from whobroke.store.database import Store


def show_files(
    options: Options,
    settings: Settings,
    baseline_until: int | None,
    progress: Progress,
    warn: Callable[[Skipped], None],
) -> None:
    """Nothing that acts on a live system runs: no rollback hook, live eval or retention."""
    settings = replace(settings, retention=Retention(), evals={}, fixes=replace(settings.fixes, rollback=None))
    with TemporaryDirectory(prefix="whobroke-") as folder:
        store, reading = Store(Path(folder, "store.db"), create=True), Reading()
        import_files(store, options.files, (), settings, reading, progress)
        with store.writing():
            store.note("baseline_until", baseline_until)
        tick(Tracker(store, settings.alerts, {}), settings, options.decisions, progress)
        progress("", 0, 0)
        store.close()
        warn(reading.skipped)
        serve(dataclasses.replace(options, store=store.path), settings)
