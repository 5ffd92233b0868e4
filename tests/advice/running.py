"""Runs an app as its user would, and asks `doctor` about what it sent."""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

from click.testing import CliRunner

import whobroke
from benchmarks.peers import PEERS
from tests.advice.backend import Backend
from tests.forks import Forks
from whobroke.cli import cli

# Loading these takes far longer than an app runs, so the main environment's apps are forked from one process.
FORKS = Forks(
    "agents", "anthropic", "langchain.agents", "langchain_openai", "openai.resources", "pydantic_ai.models.openai"
)
_NOT_INHERITED = ("OTEL_", "OPENAI_", "ANTHROPIC_", "LANG", "OPENINFERENCE_", "GOOGLE_", "GEMINI_")
_ONLY_LOOPBACK = """
import sys
def only_loopback(event, details):
    host = details[0] if event == "socket.getaddrinfo" else details[1][0] if event == "socket.connect" else None
    if host not in (None, "127.0.0.1", "localhost"):
        raise OSError(f"a test may not reach {host}")
sys.addaudithook(only_loopback)
"""
_AS_A_FORK = """
import atexit, os, runpy, sys
os.chdir(folder)
os.environ.clear()
os.environ.update(env)
os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
runpy.run_path("app.py", run_name="__main__")
atexit._run_exitfuncs()
"""


class Bench:
    def __init__(self, folder, mlflow=None):
        """`mlflow` gives the address of a real server, once one is needed."""
        self.folder, self.backend, self._mlflow, self._numbers = folder, Backend(), mlflow, count()
        self.shell_folder = folder / "shell"
        """Apart from the app's, where a library could find a git repository by itself."""
        self.shell_folder.mkdir()
        self.output = ""
        """What the last app wrote to standard error."""

    def run(self, app, recipe=()):
        """Returns the words that name what the app sent, for a command. The recipe's shell lines are run first."""
        url, name = self.backend.url, f"{self.folder.name}-{next(self._numbers)}"
        env = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
        env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_BASE": f"{url}/v1", "OPENAI_API_KEY": "key"}
        env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "key"}
        env |= {} if app.peer == "mlflow" else {"OTEL_EXPORTER_OTLP_ENDPOINT": url}
        env |= {"HOME": str(self.folder), "PYTHONPATH": str(Path(whobroke.__file__).parents[1])}
        env |= {key: value.format(url=url) for key, value in app.env.items()}
        pulled = {"MLFLOW_TRACKING_URI": self._mlflow(), "MLFLOW_EXPERIMENT_NAME": name} if app.peer == "mlflow" else {}
        self._start(app, self._exported(recipe, env | pulled), _packages(recipe))
        if pulled:
            pull = [sys.executable, "-m", "whobroke", "pull", "mlflow", "--store", self.folder / name]
            subprocess.run(pull, env=os.environ | pulled, check=True)
            return ["--store", str(self.folder / name)]
        self.backend.save(self.folder / name)
        return [str(self.folder / name)]

    def ask(self, *words):
        done = CliRunner().invoke(cli, [*words, "--json"], catch_exceptions=False)
        return json.loads(done.stdout)

    def _exported(self, recipe, env):
        if not (lines := [line for line in recipe if line.startswith("export ")]):
            return env
        script = "\n".join(["set -e", *lines, "env -0"])
        done = subprocess.run(["sh", "-c", script], env=env, cwd=self.shell_folder, capture_output=True, check=True)
        return dict(pair.split("=", 1) for pair in done.stdout.decode().split("\0") if pair)

    def _start(self, app, env, packages):
        installed = f"import importlib.metadata\nfor name in {packages}: importlib.metadata.version(name)\n"
        (self.folder / "app.py").write_text(_ONLY_LOOPBACK + installed + app.program)
        if app.peer is None:
            status = FORKS.run(exec, _AS_A_FORK, {"folder": str(self.folder), "env": env})
            self.output = (self.folder / "output").read_text()
        else:
            words, folder = [PEERS / app.peer / "bin/python", "app.py"], self.folder
            if app.language == "js":
                words, folder = ["node", "--input-type=module", "--eval", app.program], PEERS / app.peer
            done = subprocess.run(
                words, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180
            )
            status, self.output = done.returncode, done.stderr
        print(app.program, self.output, file=sys.stderr)
        assert status == 0, self.output


def _packages(recipe):
    names = [name for line in recipe if line.startswith("pip install ") for name in line.split("#")[0].split()[2:]]
    return ["whobroke" if name == "./light" else name for name in names]
