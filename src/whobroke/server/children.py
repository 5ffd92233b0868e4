"""Starts child processes that never outlive the service."""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import IO, Any, TypeVar

from whobroke.model.errors import InputError
from whobroke.server.log import log_fault, start_log

T = TypeVar("T")


def start_child(module: str, job: object, stdout: int | IO[str]) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-m", module]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, process_group=0)
    assert child.stdin
    pickle.dump(job, child.stdin)
    child.stdin.flush()
    return child


def in_child(work: Callable[..., T], *arguments: object) -> T:
    """Calls a module's function in a short-lived child, whose memory and declared signals go when it ends."""
    with start_child(__name__, (work, arguments), subprocess.PIPE) as child:
        assert child.stdout
        said = child.stdout.read()
        if child.wait():
            raise InputError("the service", "could not work this out", "Its log says why. It may lack memory.")
    result: T
    refusal, result = pickle.loads(said)  # From our own child.
    if refusal:
        raise InputError(*refusal)
    return result


def job_of_child() -> Any:
    job = pickle.load(sys.stdin.buffer)  # From our own parent.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    start_log()
    return job


def _die_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _main() -> None:
    work, arguments = job_of_child()
    gc.set_threshold(2_000_000)
    try:
        with redirect_stdout(sys.stderr):
            answer: object = None, work(*arguments)
    except InputError as error:
        answer = (str(error.place), error.cause, error.remedy), None
    except Exception as error:
        log_fault(f"working on {work.__name__}", error)
        sys.exit(3)
    sys.stdout.buffer.write(pickle.dumps(answer))


if __name__ == "__main__":
    _main()
