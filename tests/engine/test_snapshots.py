"""Whole reports on simulated systems. After a change that is meant to alter them, read the diff that this writes:

UPDATE_SNAPSHOTS=1 .venv/bin/pytest tests/engine/test_snapshots.py && git diff tests/data/snapshots
"""

import json
import os
from pathlib import Path

import pytest

from benchmarks.simulation.systems import add_faults, draw_system
from tests.worlds import check
from whobroke.report.jsonout import report_json

FOLDER = Path(__file__).parents[1] / "data/snapshots"


def rounded(value):
    """Another processor may differ in the last digits."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{round(value, 9):.3g}") + 0.0 if isinstance(value, float) else value


def lines_of(value, path=""):
    """One line for each small part, so that a diff shows what moved."""
    if len(text := json.dumps(value, ensure_ascii=False)) < 330 or not isinstance(value, dict | list):
        return [f"{path}: {text}"]
    if isinstance(value, list):
        return [line for item in value for line in lines_of(item, f"{path}[]")]
    return [line for key, item in value.items() for line in lines_of(item, f"{path}.{key}")]


@pytest.mark.parametrize("seed", range(20, 30))
def test_the_report_is_as_it_was(seed):
    system = draw_system(seed, 21, 35)
    if seed % 5:
        add_faults(system, large=True)
    report = json.loads(report_json(check(system, until=14 if seed % 4 else None)))
    for workflow in report["workflows"]:
        metrics = sorted(workflow["metrics"], key=lambda each: each["metric"])
        workflow["metrics"] = [[m["metric"], m["state"], m["normal"], m["threshold"]] for m in metrics]
    text, path = "\n".join(lines_of(rounded(report))) + "\n", FOLDER / f"{seed}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")
