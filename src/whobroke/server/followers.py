"""Runs a thread for each source that the service pulls from."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from whobroke.live.following import Followed, follow_once
from whobroke.live.sources import open_source, source_named
from whobroke.model.live_settings import SourceSettings
from whobroke.model.settings import Settings
from whobroke.model.text import printable
from whobroke.server.log import log, log_fault
from whobroke.sources.client import StoppedError, Waiting
from whobroke.store.database import Store, StoreUnavailableError


class Followers:
    def __init__(self, names: Sequence[str], settings: Settings) -> None:
        """What is wrong with a source's name or environment is raised here."""
        self._stopping, self._threads = threading.Event(), list[threading.Thread]()
        self._sources = []
        for name in dict.fromkeys(names):
            chosen, waiting = source_named(name, settings), Waiting(self._stopping, _warn)
            self._sources.append((chosen, open_source(chosen, settings, waiting)))

    def start(self, store: Store) -> None:
        for chosen, start in self._sources:
            self._threads.append(threading.Thread(target=self._follow, args=(chosen, start(store, True)), daemon=True))
            self._threads[-1].start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join(2)

    def _follow(self, chosen: SourceSettings, source: Followed) -> None:
        since, pause = chosen.start, 0.0
        while not self._stopping.wait(pause):
            pause = chosen.every
            try:
                follow_once(source, since)
            except (StoppedError, StoreUnavailableError):
                continue
            except Exception as error:
                log_fault("pulling", error)
        with suppress(StoreUnavailableError):
            source.leave()


def _warn(text: str) -> None:
    log.warning("%s", printable(text))
