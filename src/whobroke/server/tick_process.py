"""Runs one tick in a short-lived child process.

There it cannot hold up senders, and its memory goes back to the system.
"""

import gc
import subprocess
import sys
from pathlib import Path

from whobroke.model.errors import InputError
from whobroke.model.settings import Settings
from whobroke.server.children import job_of_child, start_child


class Tick:
    def __init__(self, store: Path, settings: Settings, decisions: Path) -> None:
        self._child = start_child(__name__, (store, settings, decisions), subprocess.PIPE)

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def end(self) -> str | None:
        """Stops it if need be, and returns why it failed, if it did."""
        self._child.kill()
        said = self._child.communicate()[0].decode(errors="replace").strip()
        code = self._child.returncode
        return (
            (said or f"its process ended with status {code}; it may have run out of memory or time") if code else None
        )


def _main() -> None:
    from whobroke.ingest.privacy import use
    from whobroke.live.tick import tick, tracker_of
    from whobroke.server.log import log_fault
    from whobroke.store.database import Store

    path, settings, decisions = job_of_child()
    use(settings)
    gc.set_threshold(2_000_000)
    try:
        tick(tracker_of(Store(path), settings), settings, decisions)
    except InputError as error:
        print(f"{error.place}: {error.cause}. {error.remedy}"[:1000])
        sys.exit(2)
    except Exception as error:
        log_fault("judging", error)
        print(f"a fault in whobroke ({type(error).__name__}); the service's log says where")
        sys.exit(3)


if __name__ == "__main__":
    _main()
