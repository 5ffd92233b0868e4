"""`check` on a store, standing in for the service."""

import gzip
import json
import time

import pytest

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.servers import small_run
from tests.spans import T0, line
from tests.worlds import at, system
from whobroke.batch.decisions import DECISIONS_FILE
from whobroke.live import evaluate
from whobroke.model.clock import DAY, HOUR, MINUTE, iso, parse_time
from whobroke.model.live_settings import Retention
from whobroke.model.settings import Settings
from whobroke.store import upkeep
from whobroke.store.database import Store


@pytest.fixture
def check(whobroke, hook):
    return lambda *words: whobroke("check", "--json", *words, env={"WHOBROKE_WEBHOOK_URL": hook.url}).json


def events(hook):
    return [(each["event"], each["incident"]) for each in hook.taken()]


def test_only_a_check_of_the_whole_store_writes_and_it_alerts_once(whobroke, check, hook, broken_store, broken_history):
    parts = ["--baseline-until", iso(at(10))], ["--until", iso(at(19))], ["--where", "tier=paid"]
    assert all(check(*words)["runs"] for words in parts)
    words = [word for part in parts for word in part]
    assert check(*words) == check(broken_history, *words)
    assert (hook.requests, whobroke("incident", "list", "--json").json["incidents"]) == ([], [])
    (incident,) = check()["incidents"]
    whobroke("store", "rebuild")
    assert check()["incidents"] == [incident]
    assert events(hook) == [("opened", incident["id"])]


def test_a_check_with_no_routes_does_not_swallow_the_alert(whobroke, check, hook, broken_store):
    assert whobroke("check").returncode == 1
    (incident,) = check()["incidents"]
    assert events(hook) == [("opened", incident["id"])]


def test_late_runs_keep_the_id_and_open_no_second_incident(whobroke, check, hook, broken_history, tmp_path):
    lines = gzip.decompress(broken_history.read_bytes()).splitlines(keepends=True)
    early = [
        each
        for each in lines
        if not at(15.5)
        < int(json.loads(each)["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["startTimeUnixNano"])
        < at(17)
    ]
    whobroke("import", "-", stdin=b"".join(early))
    (first,) = check()["incidents"]
    whobroke("import", broken_history)
    (second,) = check()["incidents"]
    assert first["id"] == second["id"]
    assert events(hook) == [("opened", first["id"])]


def test_an_incident_that_the_data_no_longer_shows_is_withdrawn_and_stays_on_record(
    whobroke, check, hook, broken_store
):
    (incident,) = check()["incidents"]
    whobroke("store", "delete", "--since", iso(at(15.5)), "--yes")
    assert check()["incidents"] == []
    assert events(hook) == [("opened", incident["id"]), ("withdrawn", incident["id"])]
    assert whobroke("incident", "list", "--all", "--json").json["incidents"][0]["evidence"] == incident["evidence"]


def test_a_recovery_resolves_it_and_old_history_alerts_no_one(whobroke, check, hook, tmp_path):
    write_history(
        path := tmp_path / "h.gz",
        play(system(Fault("drops", "finder", 16, 0.8, lasts_days=2), days=22, runs_per_day=40)),
    )
    whobroke("import", path, "--store", "late.db")
    assert ([each["state"] for each in check("--store", "late.db")["incidents"]], hook.requests) == (["resolved"], [])
    whobroke("store", "export", "early.jsonl", "--store", "late.db", "--until", iso(at(17.9)))
    for file in ("early.jsonl", path):
        whobroke("import", file)
        check()
    assert [event for event, _ in events(hook)] == ["opened", "resolved"]


@pytest.mark.parametrize("accepted", [False, True])
def test_retention_frees_the_disk_and_keeps_the_baseline_and_the_evidence(
    whobroke, check, hook, broken_store, tmp_path, accepted
):
    before = check()
    (incident,), path = before["incidents"], tmp_path / ".whobroke/store.db"
    if accepted:
        whobroke("incident", "accept", incident["id"])
    size, store = path.stat().st_size, Store(path)
    assert upkeep.prune(store, Retention(days=3), at(20)) > 0.8 * before["runs"]
    store.close()
    after = check()
    assert path.stat().st_size < size / 2
    assert after["workflows"][0]["baseline"] == before["workflows"][0]["baseline"]
    assert parse_time(after["workflows"][0]["start"]) >= at(20) - 3 * DAY
    assert (after["status"], len(after["incidents"])) == ("nominal" if accepted else before["status"], 1)
    (kept,) = whobroke("incident", "list", "--all", "--json").json["incidents"]
    assert (kept["id"], kept["evidence"]) == (incident["id"], incident["evidence"])
    assert whobroke("runs", "--id", incident["examples"]["before"][0]).returncode == 0
    assert [event for event, _ in events(hook)] == ["opened", "accepted"][: 1 + accepted]


def test_retention_by_size_learns_first_and_takes_the_oldest(whobroke, check, broken_store, tmp_path):
    (tmp_path / "whobroke.toml").write_text("[retention]\nmegabytes = 4")
    assert whobroke("store", "prune", "--json").json["bytes"] <= 4e6
    (workflow,) = check()["workflows"]
    assert parse_time(workflow["baseline"]["start"]) < at(1) < at(5) < parse_time(workflow["start"])
    assert parse_time(workflow["end"]) > at(19.5)


def test_the_hour_in_progress_is_judged_when_it_has_ended(whobroke, tmp_path):
    """A mild rise in cost is no sudden harm, so it is the hourly detector that finds it."""
    write_history(tmp_path / "h.gz", play(system(Fault("verbose", "finder", 3, 0.5), days=4.9, runs_per_day=100)))
    detected = parse_time(whobroke("check", "h.gz", "--json").json["incidents"][0]["detected_at"])
    assert detected % HOUR == 0
    whobroke("import", "h.gz")
    whobroke("store", "delete", "--since", iso(detected - MINUTE), "--yes")
    store = Store(tmp_path / ".whobroke/store.db")
    found = [
        evaluate.judge(store, Settings(), DECISIONS_FILE, detected + minutes * MINUTE)[0].report.incidents
        for minutes in (-1, 2)
    ]
    assert list(map(len, found)) == [0, 1]


def test_changed_settings_have_the_store_measured_again(whobroke, check, tmp_path):
    whobroke("import", "-", stdin=line(small_run(1)).encode())
    assert [each["agent"] for each in check()["workflows"][0]["agents"]] == ["intake", "writer"]
    (tmp_path / "whobroke.toml").write_text(
        '[agents]\nrename = { intake = "desk" }\n[thresholds."tool:later/*"]\nmethod = "off"'
    )
    report = check()
    assert ([each["agent"] for each in report["workflows"][0]["agents"]], report["notices"][0]["kind"]) == (
        ["desk", "writer"],
        "settings",
    )


def test_live_traffic_that_stops_is_reported_until_it_is_back(whobroke, check, hook):
    now = time.time() - T0
    whobroke(
        "import", "-", stdin=line([each for n in range(1, 200) for each in small_run(n, now - 2400 - 30 * n)]).encode()
    )
    assert [notice["kind"] for notice in check()["notices"]] == ["traffic_stopped"]
    whobroke("import", "-", stdin=line(small_run(500)).encode())
    assert check()["notices"] == []
    assert [event for event, _ in events(hook)] == ["opened", "resolved"]


def test_scores_that_stop_are_reported(whobroke, check, hook, tmp_path):
    runs = list(play(system(days=19, runs_per_day=40)))
    for run in runs:
        run.scores = [score for score in run.scores if score.agent != "writer" or run.start < at(15) + HOUR]
    write_history(tmp_path / "h.gz", runs)
    whobroke("import", "h.gz")
    check()
    assert [(each["kind"], each["page"]) for each in hook.taken()] == [("scores_stopped", False)]
