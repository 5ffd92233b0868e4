import json
from pathlib import Path

import pytest

from whobroke.ingest.files import Reading, read_runs
from whobroke.model.settings import Settings
from whobroke.signals.cost import totals

DATA = Path(__file__).parents[1] / "data"
SCENARIOS = [
    pytest.param(path.parent, name, expected, id=f"{path.parent.name}/{name}")
    for path in sorted(DATA.rglob("expected.json"))
    for name, expected in json.loads(path.read_text())["scenarios"].items()
]


def recorded(folder, name):
    (run,) = read_runs(sorted(folder.glob(f"{name}.*")), Settings(), Reading())
    return run


@pytest.mark.parametrize(("folder", "name", "expected"), SCENARIOS)
def test_a_recording_gives_what_really_happened(folder, name, expected):
    run = recorded(folder, name)
    calls = [call for call in run.calls if call.kind == "tool" and call.name != "final_answer"]
    seen = totals(run, {})._asdict() | {
        "agents": run.agents,
        "status": run.status,
        "tool_calls": [{"agent": run.agent_of(c), "tool": c.name, "error": c.error is not None} for c in calls],
    }
    wanted = {"status": "ok"} | {key: expected[key] for key in seen if key in expected}
    wanted |= dict.fromkeys(expected.get("recoverable", {}))
    assert {key: seen[key] for key in wanted} == wanted


@pytest.mark.parametrize("folder", sorted((DATA / "frameworks").iterdir()), ids=lambda folder: folder.name)
def test_every_framework_gives_the_payload_the_retry_and_the_prompt(folder):
    run = recorded(folder, "tool_retry")
    to_billing = next(each for each in run.handoffs if run.turns[each.receiver].agent == "billing")
    assert run.turns[to_billing.sender].agent == "triage"
    assert "asks about a $49 charge" in to_billing.payload
    assert [call.retry for call in run.calls if call.name == "lookup_invoice"] == [False, True]
    assert "triage agent" in run.turns[0].setup.prompt
