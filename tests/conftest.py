import json
import subprocess
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


class Done(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def whobroke(tmp_path):
    """Runs the real command in an empty folder. No command may ever print a traceback."""

    def run(*words, stdin=b""):
        command = [sys.executable, "-m", "whobroke", *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, check=False)
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        return Done(command, done.returncode, done.stdout.decode(), done.stderr.decode())

    return run
