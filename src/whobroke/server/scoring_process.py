"""One suite's checks on live runs, in a child of its own. The user's code cannot slow or crash the service."""

import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Final

from whobroke.ingest.privacy import use
from whobroke.model.clock import MINUTE, SECOND
from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.model.text import plural, printable
from whobroke.server.children import job_of_child, start_child
from whobroke.server.log import log, log_fault

_AGAIN_AFTER: Final = MINUTE
_SETTLED: Final = 30 * SECOND


class Scorer:
    """It is started again, a minute after it was last started, for as long as it keeps ending."""

    def __init__(self, store: Path, settings: Settings, name: str) -> None:
        self.name, self._failing, self._job = name, False, (store, settings, name)
        self._child: subprocess.Popen[bytes] | None = None
        self._started = 0

    def keep_up(self, now: int) -> bool:
        """Whether it works."""
        if self._child and self._child.poll() is None:
            self._failing = self._failing and now - self._started < _SETTLED
            return not self._failing
        self._failing = self._child is not None
        if now - self._started >= _AGAIN_AFTER:
            self.end()
            self._child, self._started = start_child(__name__, self._job, sys.stderr), now
        return not self._failing

    def end(self) -> None:
        if self._child:
            self._child.kill()
            self._child.communicate()


def _score(path: Path, settings: Settings, name: str) -> None:
    from whobroke.evals.loading import load_suite
    from whobroke.evals.sessions import Session
    from whobroke.live.scoring import score_latest
    from whobroke.store.database import Store

    live, store = settings.evals[name], Store(path)
    session = Session(load_suite(live.suite), settings)
    log.info("the suite %s scores %g%% of the runs", name, live.share * 100)
    unscored: Counter[str] = Counter()
    told = 0
    while True:
        trials = score_latest(store, name, live, session, time.time_ns)
        for trial in trials or ():
            works = (trial, *trial.steps)
            unscored.update(f"{v.check}: {v.reason}" for work in works for v in work.verdicts if v.passed is None)
        if unscored and time.time_ns() - told > 10 * MINUTE:
            reason = printable(unscored.most_common(1)[0][0].partition("verdict: ")[0])
            log.warning("%s: %s not scored, most often %s", name, plural(unscored.total(), "check"), reason)
            unscored, told = Counter(), time.time_ns()
        if trials is None:
            time.sleep(1)


def _main() -> None:
    path, settings, name = job_of_child()
    use(settings)
    os.environ["OTEL_SDK_DISABLED"] = "true"  # The suite may import an app that exports to this very service.
    try:
        _score(path, settings, name)
    except InputError as error:
        log.error("the suite %s cannot score: %s", name, printable(f"{error.place}: {error.cause}. {error.remedy}"))
    except Exception as error:
        log_fault(f"scoring with {name}", error)


if __name__ == "__main__":
    _main()
