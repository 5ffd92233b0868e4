"""Child processes that never outlive the service."""

import os
import pickle
import subprocess
import sys
import threading
from typing import IO, Any

from whobroke.server.log import start_log


def start_child(module: str, job: object, stdout: int | IO[str]) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-m", module]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, process_group=0)
    assert child.stdin
    pickle.dump(job, child.stdin)
    child.stdin.flush()
    return child


def job_of_child() -> Any:
    job = pickle.load(sys.stdin.buffer)  # From our own parent.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    start_log()
    return job


def _die_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
