"""A quick check of the light install's dependencies. `tests/peers/test_installs.py` installs it for real."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_recording_guards_and_contracts_need_only_the_light_installs_packages():
    full, light = (tomllib.loads((ROOT / name).read_text()) for name in ("pyproject.toml", "light/pyproject.toml"))
    left_out = {Requirement(line).name for line in full["project"]["dependencies"]}
    left_out -= {*light["tool"]["hatch"]["metadata"]["hooks"]["custom"]["needs"], "httpx2"}  # genai-prices brings it.
    modules = [
        name for name, owners in packages_distributions().items() if {*map(canonicalize_name, owners)} <= left_out
    ]
    assert {"numpy", "scipy", "uvicorn"} <= set(modules)
    absent = [*modules, "opentelemetry.sdk", "opentelemetry.proto"]
    code = f"import runpy, sys; sys.modules |= dict.fromkeys({absent}); "
    code += "runpy.run_module('tests.light_app', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, "Traceback" in done.stderr) == ("done\n", False), done.stderr
