"""Runs whobroke's commands without the cost of starting Python and importing NumPy each time.

Each command is a fork of one process that has the modules loaded. So it still has its own folder, environment and
global state, and its exit status is real.
"""

import atexit
import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.forks import Forks

_forks = Forks(
    *("tests.commands", "whobroke.cli.check", "whobroke.live.tick", "whobroke.batch.load"),
    *("whobroke.report.check_text", "whobroke.report.html", "whobroke.evals.api", "genai_prices.data"),
)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Done(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


def run_command(words, folder, env, stdin=b""):
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("in", "out", "err")]
        streams[0].write_bytes(stdin)
        status = _forks.run(_command, words, folder, env, streams)
        return Done(words, status, *(each.read_bytes().decode() for each in streams[1:]))


def _command(words, folder, env, streams):
    from whobroke.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = open(0, closefd=False), ["whobroke", *words]  # noqa: SIM115
    sys.path.insert(0, str(folder))  # As `python -m whobroke` does.
    try:
        main()
    except SystemExit as ended:
        status = ended.code
    atexit._run_exitfuncs()
    gc.collect()  # Which closes the stores, as the end of a process does.
    sys.exit(status)
