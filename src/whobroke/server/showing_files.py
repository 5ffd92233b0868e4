"""Serves the pages for some files, from a temporary store."""

import dataclasses
from collections.abc import Callable

from whobroke.ingest.files import Progress, Reading
from whobroke.live.importing import temporary_store, without_effects
from whobroke.live.tick import tick
from whobroke.live.tracker import Tracker
from whobroke.model.errors import Skipped
from whobroke.model.settings import Settings
from whobroke.server.service import Options, serve


def show_files(
    options: Options,
    settings: Settings,
    baseline_until: int | None,
    progress: Progress,
    warn: Callable[[Skipped], None],
) -> None:
    settings, reading = without_effects(settings), Reading()
    with temporary_store(options.files, (), settings, baseline_until, reading, progress) as store:
        tick(Tracker(store, settings.alerts, {}), settings, options.decisions, progress)
        progress("", 0, 0)
        store.close()
        warn(reading.skipped)
        serve(dataclasses.replace(options, store=store.path), settings)
