"""Runs each judge and suite in a child process, so that the user's code cannot slow or crash the service."""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Final

from whobroke.ingest.privacy import use, without_secrets
from whobroke.live import judging
from whobroke.live.reloading import CurrentSettings
from whobroke.live.tracker import Tracker
from whobroke.model.clock import MINUTE, SECOND
from whobroke.model.errors import InputError
from whobroke.model.problem import Problem
from whobroke.model.settings import Settings
from whobroke.model.text import plural, printable
from whobroke.server.children import job_of_child, start_child
from whobroke.server.log import log, log_fault
from whobroke.store.database import Store

_AGAIN_AFTER: Final = MINUTE
_ROUNDS: Final = 5 * SECOND, MINUTE
"""The least and the most time between a judge's rounds. The least holds when the monitor has news."""


class Scorers:
    """A child that ends is started again a minute after it was last started, and all are when the settings change."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._children = tracker, dict[str, tuple[subprocess.Popen[bytes], int]]()
        self._settings: Settings | None = None
        self._told: list[Problem] | None = None

    def keep_up(self, current: CurrentSettings, now: int) -> None:
        """A broken judge is an alert. It is no ill health of the service's, for which that would be restarted."""
        store, settings = self._tracker.store, current.settings
        if settings is not self._settings:
            self.end()
            self._settings = settings
        for name in judging.judges_in(settings):
            child, started = self._children.get(name, (None, 0))
            if child and child.poll() is None:
                continue
            if child and not judging.state_of(store, name).broken:
                why = f"Its process ended with status {child.returncode}. The service's log may say why."
                judging.note_broken(store, name, why)
            if now - started >= _AGAIN_AFTER:
                _ = child and child.communicate()
                self._children[name] = start_child(__name__, (store.path, settings, name), sys.stderr), now
        if (seen := [*judging.troubles(store, settings, now), *filter(None, [current.problem])]) != self._told:
            with store.writing():
                self._tracker.reconcile([*judging.KINDS, "broken_settings"], seen, now)
            self._told = seen

    def end(self) -> None:
        for child, _ in self._children.values():
            child.kill()
            child.communicate()
        self._children.clear()


def _work(store: Store, settings: Settings, name: str) -> None:
    judge = judging.Judging(store, settings, name, time.time_ns)
    unscored, told, judged_at, ended, took = Counter[str](), 0, None, 0, 0
    while True:
        trials = judge.check_latest()
        for work in (each for trial in trials or () for each in (trial, *trial.steps)):
            unscored.update(f"{v.check}: {v.reason}" for v in work.verdicts if v.passed is None and not v.material)
        if unscored and time.time_ns() - told > 10 * MINUTE:
            reason = printable(unscored.most_common(1)[0][0])
            log.warning("%s: %s not scored, most often %s", name, plural(unscored.total(), "check"), reason)
            unscored, told = Counter(), time.time_ns()
        if time.time_ns() - ended > max(_ROUNDS[judged_at == store.fact("judged_at")], 10 * took):
            judged_at, started = store.fact("judged_at"), time.process_time_ns()
            judge.round()
            ended, took = time.time_ns() * bool(judged_at), min(time.process_time_ns() - started, 30 * SECOND)
        if trials is None:
            time.sleep(1)


def _main() -> None:
    job: tuple[Path, Settings, str] = job_of_child()
    store, settings, name = Store(job[0]), use(job[1]), job[2]
    os.environ["OTEL_SDK_DISABLED"] = "true"  # The suite may import an app that exports to this very service.
    with judging.lock_of(store, name):
        try:
            _work(store, settings, name)
        except InputError as error:
            why = without_secrets(f"{error.place}: {error.cause}. {error.remedy}")
            log.error("[%s] cannot score: %s", name, printable(why))
            judging.note_broken(store, name, why)
        except Exception as error:
            log_fault(f"scoring with {name}", error)
            sys.exit(3)


if __name__ == "__main__":
    _main()
