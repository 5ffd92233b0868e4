"""The light and the full install, in new environments, as a user would make them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Environment:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    def run(self, program, *words):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.folder / "bin" / program, *map(str, words)]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)

    def pip(self, *words):
        done = self.run("pip", "--disable-pip-version-check", *words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, what):
        self.pip("install", "--no-compile", "--constraint", ROOT / "constraints.txt", what)
        self.pip("check")
        return {each["name"].lower(): each["version"] for each in json.loads(self.pip("list", "--format", "json"))}

    def runs_the_app(self):
        done = self.run("python", ROOT / "tests/light_app.py")
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout == "done\n"

    def has_the_command(self):
        done = self.run("whobroke", "doctor", ROOT / "examples/support/recordings/two.jsonl.gz")
        return done.returncode == 0 and "Workflow" in done.stdout


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.mark.parametrize("source", [ROOT / "light", f"git+{ROOT.as_uri()}#subdirectory=light"], ids=["clone", "git"])
def test_the_light_install_records_and_guards_without_the_heavy_packages(environment, source):
    packages = environment.install(source)
    assert packages.keys().isdisjoint({"numpy", "scipy", "starlette", "uvicorn", "protobuf"})
    assert environment.runs_the_app()
    done = environment.run("whobroke", "check")
    assert (done.returncode, "pip install ." in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_either_install_replaces_the_other_and_leaves_nothing_behind(environment):
    environment.install(ROOT / "light")
    for source, is_light in [(ROOT, False), (ROOT / "light", True)]:
        assert environment.install(source)["whobroke"].endswith("+light") is is_light
        assert (environment.runs_the_app(), environment.has_the_command()) == (True, True)
    environment.pip("uninstall", "--yes", "whobroke")
    assert [path for path in environment.folder.rglob("whobroke*") if path.is_file()] == []
    assert not list(environment.folder.glob("lib/*/site-packages/whobroke/**/*.py"))
