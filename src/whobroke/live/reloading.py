"""Follows edits to the settings for signals and judges, so that those need no restart."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from whobroke.live.judging import refuse_unusable
from whobroke.live.measuring import Measurer
from whobroke.model.errors import InputError
from whobroke.model.problem import Problem
from whobroke.model.settings import Settings, load_settings
from whobroke.model.text import printable
from whobroke.signals.own import install
from whobroke.store.database import Store

_FOLLOWED: Final = ("signals", "judge", "second_opinion", "evals", "findings", "rules", "scores", "prices", "code")


class CurrentSettings:
    def __init__(self, store: Store, settings: Settings, on_change: Callable[[Settings], object]) -> None:
        self._on_change = on_change
        self._store, self.settings, self.measurer = store, settings, Measurer(store, settings)
        self._files = [settings.file or "", *settings.code]
        self._applied = self._seen = self._stamp()
        self.problem: Problem | None = None
        """Why the last edit is not in force."""

    def _stamp(self) -> list[object]:
        return [path.is_file() and (path.stat().st_mtime_ns, path.stat().st_size) for path in map(Path, self._files)]

    def follow(self, now: int) -> None:
        """An edit is taken in when it is seen for the second time, by when the file has been written whole."""
        earlier, self._seen = self._seen, self._stamp()
        if self._seen != earlier or self._seen == self._applied or not self._seen[0]:
            return
        log, self.problem = logging.getLogger("whobroke"), None
        try:
            edited = load_settings(Path(self._files[0]))
            self._files[1:] = edited.code
            settings = replace(self.settings, **{name: getattr(edited, name) for name in _FOLLOWED})
            refuse_unusable(settings)
            measurer = Measurer(self._store, settings)
        except InputError as error:
            install(self.settings)
            why = f"{error.place}: {error.cause}. {error.remedy}"
            log.error("the settings from before still apply: %s", printable(why))
            title = "An edit to the settings cannot be used, so the earlier ones still apply"
            self.problem = Problem(kind="broken_settings", key="settings", title=title, evidence=[why])
        else:
            if settings != self.settings:
                measurer.adopt(now)
                self.settings, self.measurer = settings, measurer
                self._on_change(settings)
                log.info("the signals, judges and rules in %s apply from now on", settings.file)
        self._applied = self._seen = self._stamp() if len(self._files) != len(earlier) else earlier
