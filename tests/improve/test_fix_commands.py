"""The real commands and service, on a store and on files."""

import json
import re
import sys
from pathlib import Path

import pytest

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.servers import eventually
from tests.worlds import at, system
from whobroke.model.clock import iso

DATA = Path(__file__).parents[1] / "data"
HOSTILE = "$(touch x); <b>@all</b> | \x1b[2J"


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """`finder` breaks on day 3. It is still broken from day 5 to day 7, and well from then on."""
    folder, fault = tmp_path_factory.mktemp("weeks"), Fault("drops", "finder", 3, 1, lasts_days=4)
    for name, start, end in (("broken", 0, 5), ("still", 5, 7), ("well", 7, 9)):
        write_history(folder / name, play(system(fault, days=end, runs_per_day=80), float(start)))
    return folder


def states(whobroke, *words):
    return [(each["component"], each["state"]) for each in whobroke("fix", "status", *words, "--json").json["fixes"]]


def hook_settings(code):
    return f"[fixes]\nrollback = {json.dumps([sys.executable, '-c', code])}\nrollback_seconds = 20\n"


def test_the_service_alerts_on_each_verdict_and_runs_the_hook_once(serve, whobroke, hook, weeks, tmp_path):
    undo = (
        "import os; print(os.environ['WHOBROKE_COMPONENT'], os.environ['WHOBROKE_FIX_NOTE'], file=open('undone', 'a'))"
    )
    whobroke("import", weeks / "broken")
    service = serve(settings=hook_settings(undo), env={"WHOBROKE_WEBHOOK_URL": hook.url})
    name = service.judged()["incidents"][0]["id"]
    refused = whobroke("fix", "start", name, "--component", "checker", "--kind", "model")
    assert (refused.returncode, "in what finder hands on" in " ".join(refused.stdout.split())) == (1, True)
    forced = ["--component", "checker", "--kind", "model", "--override", "the boss says so", "--note", HOSTILE]
    assert whobroke("fix", "start", name, *forced).returncode == 0
    assert whobroke("fix", "start", name, "--component", "finder", "--kind", "code").returncode == 1
    assert service.judged()["incidents"][0]["state"] == "fixing"

    whobroke("import", weeks / "still")
    eventually(lambda: [each["state"] for each in service.judged()["fixes"]] == ["rolled_back"])
    assert whobroke("fix", "start", name, "--component", "finder", "--kind", "code", "--at", iso(at(7))).returncode == 0
    whobroke("import", weeks / "well")
    eventually(lambda: len(hook.taken()) == 5)
    assert [(each["event"], each["page"]) for each in hook.taken()] == [
        ("opened", True),
        ("fix_failed", True),
        ("rollback_hook", False),
        ("fix_validated", False),
        ("resolved", False),
    ]
    assert (tmp_path / "undone").read_text().splitlines() == ["checker " + HOSTILE.replace("\x1b", "\ufffd")]
    assert not (tmp_path / "x").exists()
    assert states(whobroke) == [("checker", "rolled_back"), ("finder", "validated")]
    assert "validated" in service.http.get(f"/incidents/{name}").text
    assert "<b>@all" not in service.http.get(f"/incidents/{name}").text

    text = whobroke("incident", "postmortem", name).stdout
    for part in ("Time to detect", "Time to diagnose", "Time to fix**: 9", "the boss says so", "hook has undone it"):
        assert part in text
    assert not any(part in text for part in ("<b>", "@all", "\x1b"))
    service.stop()
    assert whobroke("store", "prune", "--days", 1e-3).returncode == 0
    assert states(whobroke) == [("checker", "rolled_back"), ("finder", "validated")]


def test_a_hook_that_fails_is_reported_and_not_tried_again(whobroke, hook, weeks, tmp_path):
    (tmp_path / "whobroke.toml").write_text(hook_settings("open('tried', 'a').write('x'); exit('no such release')"))
    whobroke("import", weeks / "broken")
    name = whobroke("check", "--json").json["incidents"][0]["id"]
    whobroke("fix", "start", name, "--component", "finder", "--kind", "code")
    whobroke("import", weeks / "still")
    for _ in range(2):
        assert whobroke("check", env={"WHOBROKE_WEBHOOK_URL": hook.url}).returncode == 1
    assert (tmp_path / "tried").read_text() == "x"
    assert "status 1: no such release" in next(a for a in hook.taken() if a["event"] == "rollback_hook")["evidence"][0]
    assert (whobroke("fix", "rollback").returncode, states(whobroke)) == (1, [("finder", "failed")])
    assert (whobroke("fix", "rollback", name, "--no-hook").returncode, states(whobroke)) == (
        0,
        [("finder", "rolled_back")],
    )
    assert "is there to undo" in whobroke("fix", "rollback").stderr


def test_on_files_a_fix_is_kept_in_the_decisions_file(whobroke, weeks, tmp_path):
    files = [weeks / "broken", weeks / "still", weeks / "well"]
    name = whobroke("check", *files, "--json").json["incidents"][0]["id"]
    start = ["fix", "start", name, *files, "--component", "Finder", "--kind", "PROMPT"]
    assert whobroke(*start, "--at", iso(at(7)), "--dry-run").returncode == 0
    assert not list(tmp_path.iterdir())
    assert whobroke(*start, "--at", iso(at(7)), "--json").json["started"]
    assert states(whobroke, *files) == [("finder", "validated")]
    assert whobroke("fix", "status", *files[:2], "--require-evidence").returncode == 1
    assert whobroke("fix", "rollback", *files[:2], "--json").json["fixes"][0]["state"] == "rolled_back"
    assert whobroke("import", *files, "whobroke-decisions.toml", "--json").json["decisions"] == 2
    assert states(whobroke) == [("finder", "rolled_back")]


def test_fixes_of_format_version_1_still_open(whobroke, weeks):
    words = [*(weeks / name for name in ("broken", "still", "well")), "--decisions", DATA / "version-1/fixes.toml"]
    (incident,) = whobroke("check", *words, "--json").json["incidents"]
    found = [(each["component"], each["state"], each["override"]) for each in incident["fixes"]]
    assert found == [("checker", "rolled_back", "worth a try"), ("finder", "validated", None)]
    assert [each["summary"] for each in incident["replays"]] == ["The old sender gains the most."]
    assert [each["state"] for each in incident["hypotheses"]] == ["accepted"]
    timeline = whobroke("incident", "postmortem", incident["id"], *words).stdout
    assert re.search(
        r"d24bbe34 has failed.*d24bbe34 is rolled back: no use.*fix 62e60272 to finder", timeline, re.DOTALL
    )
