"""The engine on a store goes on from where it was, and agrees with `check` on the same runs in a file."""

import random
import sqlite3

import pytest

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests import shop
from tests.worlds import at, system
from whobroke.batch.decisions import DECISIONS_FILE
from whobroke.live import evaluate
from whobroke.live.history import StoredHistory
from whobroke.model.clock import HOUR
from whobroke.model.settings import load_settings
from whobroke.store.database import Store


def gist(report):
    keys = ("id", "state", "severity", "onset", "detected_at", "closed_at", "victims")
    incidents = [(*map(each.get, keys), each["causes"][0]["component"]) for each in report["incidents"]]
    (workflow,) = report["workflows"]
    states = {each["metric"]: each["state"] for each in workflow["metrics"]}
    return report["status"], incidents, workflow["baseline"], workflow["runs_judged"], workflow["changes"], states


@pytest.mark.parametrize(
    ("fault", "traits"),
    [
        pytest.param(Fault("drops", "finder", 16, 0.8, lasts_days=3), {"turns": 3}, id="conversations and a recovery"),
        pytest.param(Fault("worse", "finder", 5, 1), {"score_delay_hours": 20}, id="late scores on a young baseline"),
    ],
)
def test_runs_that_come_in_order_give_the_verdict_of_the_file(whobroke, tmp_path, fault, traits):
    runs = sorted(play(system(fault, days=23, runs_per_day=40, **traits)), key=lambda run: run.end)
    for days in (1, 3, 9, 15, 16.5, 17, 20, 24):
        write_history(tmp_path / "part.gz", [run for run in runs if run.end <= at(days)])
        whobroke("import", "part.gz")
        stored = whobroke("check", "--json").json
    assert [each["causes"][0]["component"] for each in stored["incidents"]] == ["finder"]
    assert gist(stored) == gist(whobroke("check", "part.gz", "--json").json)


def test_a_tick_reads_only_the_new_hour_and_a_bounded_sample(whobroke, tmp_path, monkeypatch):
    runs = list(play(system(days=17, runs_per_day=60)))
    for run in runs[-2:]:
        run.turns[0].output = run.turns[0].output | {"brand_new": 1}
    for part in ([run for run in runs if run.end < runs[-1].end - 3 * HOUR], runs):
        whobroke("check")
        write_history(tmp_path / "part.gz", part)
        whobroke("import", "part.gz")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(evaluate, "_QUIET_SAMPLE", 0)
    read, original = [], StoredHistory.runs
    monkeypatch.setattr(StoredHistory, "runs", lambda *given: read.append(table := original(*given)) or table)
    judged, _ = evaluate.judge(Store(tmp_path / ".whobroke/store.db"), load_settings(None), DECISIONS_FILE, at(18))
    assert judged.engines[0].progress.judged >= runs[-1].end
    assert (sum(map(len, read[:-1])) < 40, len(read[-1]) < 560) == (True, True)


def scored_from(day, fall):
    """Twenty-four days, in which a score begins on one day and falls from 95% to 20% on another."""
    moments, chance = shop.times(24, 60), random.Random(4)
    ages = [(moment - moments[0]) / shop.DAY for moment in moments]
    scores = [{"correct": chance.random() < (0.95 if age < fall else 0.2)} if age > day else {} for age in ages]
    return [shop.run(moment, scores=each) for moment, each in zip(moments, scores, strict=True)]


def test_a_score_that_starts_later_is_learnt_and_then_watched(whobroke, tmp_path):
    runs, seen = scored_from(16, 21.5), []
    for days in (17, 20, 24):
        whobroke("import", shop.write(tmp_path / "h.jsonl", runs[: days * 60]))
        report = whobroke("check", "--json").json
        seen += [
            each["state"] for each in report["workflows"][0]["metrics"] if each["metric"].endswith("score:correct")
        ]
        assert ("learning" in [each["kind"] for each in report["notices"]]) == (days == 17)
    assert seen == ["learning", "nominal", "critical"]
    for each in (report, whobroke("check", "h.jsonl", "--json").json):
        assert [incident["causes"][0]["component"] for incident in each["incidents"]] == ["finder"]


SIGNAL = """
from whobroke import signal

@signal("shouting", on="turn", worse="higher", min_effect=0.05, label="answers in capitals")
def shouting(turn):
    return turn.output["note"].isupper() if "note" in turn.output else None

@signal("fragile", on="tool_call")
def fragile(call):
    raise KeyError
"""


def test_a_signal_added_in_one_file_is_learnt_breached_blamed_drawn_and_ruled_on(whobroke, tmp_path):
    runs = list(play(system(days=20, runs_per_day=60)))
    for run in runs:
        for turn in (turn for turn in run.turns if turn.agent == "checker" and turn.output):
            turn.output = turn.output | {
                "note": "ALL IS IN GOOD ORDER" if run.start > at(18) else "all is in good order"
            }
    write_history(tmp_path / "early.gz", [run for run in runs if run.end < at(16)])
    whobroke("import", "early.gz")
    assert whobroke("check").returncode == 0
    (tmp_path / "mine.py").write_text(SIGNAL)
    (tmp_path / "whobroke.toml").write_text(
        '[signals.mine]\nfile = "mine.py"\n[rules.loud]\nmetric = "agent:*/shouting"\nabove = 0.5\n'
    )
    write_history(tmp_path / "all.gz", runs)
    whobroke("import", "all.gz")
    report = whobroke("check", "--json", "--html", "report.html").json
    (incident,) = report["incidents"]
    assert (incident["causes"][0]["component"], incident["evidence"][0]["metric"]) == (
        "checker",
        "agent:checker/shouting",
    )
    assert "answers in capitals" in (tmp_path / "report.html").read_text().partition("<figure")[2]
    assert ["fragile" in each["text"] for each in report["notices"] if each["kind"] == "signal_crashed"] == [True]
    shift = int(shop.times(0.001, 1000)[-1] * 1e9) - runs[-1].end
    write_history(tmp_path / "now.gz", [moved(runs[-1], shift)])
    whobroke("import", "now.gz", "--store", "now.db")
    assert "Rule loud" in whobroke("check", "--store", "now.db").stdout


def moved(run, by):
    for part in (run, *run.turns, *run.calls):
        part.start, part.end = part.start + by, part.end + by
    return run


def test_an_empty_second_answer_is_seen(whobroke, tmp_path):
    runs = list(play(system(days=18, runs_per_day=60)))
    for run in runs:
        last = run.turns[-1]
        again = type(last)("checker", last.end, last.end + 10**9, output={} if run.start > at(16) else {"note": "fine"})
        run.turns.append(again)
        run.end = again.end
    write_history(tmp_path / "h.gz", runs)
    (incident,) = whobroke("check", "h.gz", "--json").json["incidents"]
    assert incident["causes"][0]["component"] == "checker"
    assert "agent:checker/empty+later" in [each["metric"] for each in incident["evidence"] if each["breached"]]


def test_older_history_is_a_backfill_that_keeps_the_incidents_id(whobroke, tmp_path, hook):
    env, runs = (
        {"WHOBROKE_WEBHOOK_URL": hook.url},
        list(play(system(Fault("drops", "finder", 16, 0.8), days=20, runs_per_day=40))),
    )
    reports = []
    for part in ([run for run in runs if run.end > at(11)], runs):
        write_history(tmp_path / "part.gz", part)
        whobroke("import", "part.gz")
        reports.append(whobroke("check", "--json", env=env).json)
    assert [each["workflows"][0]["baseline"]["start"][:10] for each in reports] == ["2030-01-18", "2030-01-07"]
    assert [(alert["event"], alert["incident"]) for alert in hook.taken()] == [
        ("opened", reports[1]["incidents"][0]["id"])
    ]
    with sqlite3.connect(tmp_path / ".whobroke/store.db") as connection:
        assert connection.execute("SELECT count(*) FROM changed_hours").fetchone() == (0,)
