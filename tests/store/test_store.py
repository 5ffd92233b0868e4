import contextlib
import gzip
import json
import random
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from tests.servers import everything_in, records, small_run
from tests.spans import T0, chat, line, pairs, span
from whobroke.ingest.files import Reading, read_runs, read_telemetry
from whobroke.live.measuring import Measurer
from whobroke.live.selection import StoredSelection
from whobroke.model.settings import Settings
from whobroke.signals.metric import current_name
from whobroke.store import database, receiving, upkeep
from whobroke.store.database import Store

DATA = Path(__file__).parents[1] / "data"


def awkward_file(folder):
    """Linked traces days apart, a span in halves, and scores that name a span, a response, or nothing that came."""

    def score(**about):
        attributes = {"gen_ai.evaluation.name": "right", "gen_ai.evaluation.score.value": 1.0} | about.pop("more", {})
        return {"eventName": "gen_ai.evaluation.result", "attributes": pairs(attributes), **about}

    spans = [each for n in (1, 2, 3) for each in small_run(n, n * 10, root={"session.id": "s"})]
    spans += [span(1, 0, "resumed", 3e5, 3e5 + 1, trace=f"{4:032x}", links=[{"traceId": f"{1:032x}"}])]
    spans += [span(9, 1, "half", 19.5, 20, half, trace=f"{2:032x}") for half in ({"a": 1}, {"b": 2, "c": 3})]
    spans += [chat(8, 4, 29.5, 30, {"gen_ai.response.id": "resp-1"}, trace=f"{3:032x}")]
    logs = [score(traceId=f"{2:032x}"), score(more={"gen_ai.response.id": "resp-1"}), score(traceId="ee" * 16)]
    (path := folder / "awkward.jsonl").write_text(
        line(spans) + json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]})
    )
    return path


@settings(max_examples=40)
@given(st.integers(), st.integers(1, 8))
def test_any_order_batching_and_resending_gives_the_files_runs(tmp_path_factory, seed, size):
    folder, rng = tmp_path_factory.mktemp("store"), random.Random(seed)
    path, store = awkward_file(folder), Store(folder / "store.db", create=True)
    items = [item for _ in range(2) for part, _ in read_telemetry([path], Reading(), lambda *_: None) for item in part]
    rng.shuffle(items)
    measurer = Measurer(store, Settings())
    for at in range(0, len(items), size):
        receiving.add(store, items[at : at + size], 1)
        if rng.random() < 0.5:
            measurer.finish(1)
    measurer.finish(1)
    expected = list(read_runs([path], Settings(), Reading()))
    assert list(StoredSelection((), Settings(), store=store).source()) == expected
    assert [(r.run.trace_ids, r.run.spans, r.run.scores) for r in records(store)] == [
        (run.trace_ids, run.spans, run.scores) for run in expected
    ]
    assert (store.fact("spans"), store.fact("runs"), [len(run.scores) for run in expected]) == (18, 3, [0, 1, 1])


def test_import_export_backup_and_rebuild_all_keep_the_runs(whobroke, tmp_path):
    files = [awkward_file(tmp_path), *(DATA / "frameworks").glob("*/*.otlp.json.gz")]
    expected = whobroke("runs", *files, "--json").json["runs"]
    first, again = (whobroke("import", *files, "--json").json for _ in range(2))
    assert first["spans"] >= sum(run["spans"] for run in expected) > 500
    assert (again["spans"], again["records"]) == (0, 0)
    for words in (["export", "all.jsonl.gz"], ["backup", "copy.db"], ["rebuild"]):
        assert whobroke("store", *words).returncode == 0
    for source in ([], ["all.jsonl.gz"], ["--store", "copy.db"]):
        assert whobroke("runs", *source, "--json").json["runs"] == expected, source
    assert whobroke("runs", "--limit", 2, "--json").json["runs"] == expected[-2:]
    assert whobroke("runs", "--id", f"{4:032x}", "--json").json["runs"][0]["id"] == f"{1:032x}"
    assert whobroke("runs", "--limit", 2).stdout == whobroke("runs", *files, "--limit", 2).stdout
    assert Store(tmp_path / "copy.db").rows("SELECT * FROM pragma_journal_mode, pragma_auto_vacuum") == [("wal", 2)]
    assert "already exists" in whobroke("store", "backup", "copy.db").stderr


def test_scores_and_decisions_are_imported_once(whobroke, tmp_path):
    (tmp_path / "t.jsonl").write_text(line(small_run(1, 0, root={"app.order": "A-1"})))
    (tmp_path / "s.CSV").write_text("Order;Agent;Stars\nA-1;writer;4,5\nA-1;writer;4,5\n")
    whobroke("change", "moved the index", "--at", T0, "--decisions", "d.toml")
    first, again = (whobroke("import", "s.CSV", "d.toml", "t.jsonl", "--json").json for _ in range(2))
    assert [(each["spans"], each["records"], each["decisions"]) for each in (first, again)] == [(5, 2, 1), (0, 0, 0)]
    assert whobroke("runs", "--json").json == whobroke("runs", "t.jsonl", "--scores", "s.CSV", "--json").json


def test_a_cut_off_file_keeps_what_was_whole(whobroke, tmp_path):
    (tmp_path / "t.jsonl").write_text(line(small_run(1, 0)) + line(small_run(2, 0))[:-50])
    done = whobroke("import", "t.jsonl")
    assert (done.returncode, "t.jsonl:2" in done.stderr, len(whobroke("runs", "--json").json["runs"])) == (2, True, 1)


def test_a_deleted_run_leaves_no_trace(whobroke, tmp_path):
    spans = [
        each for n in (1, 2, 3) for each in small_run(n, n, gave={"who": f"person-{n}"}, root={"app.tier": f"t{n}"})
    ]
    (tmp_path / "t.jsonl").write_text(line(spans))
    whobroke("import", "t.jsonl")
    assert whobroke("store", "delete", "--where", "tier=t2", "--json").json == {
        "schema_version": 1,
        "matched": 1,
        "deleted": 0,
    }
    assert whobroke("store", "delete").returncode == whobroke("store", "delete", "000").returncode == 2
    whobroke("store", "delete", "--where", "tier=t2", "--yes")
    whobroke("store", "delete", f"{1:032x}")
    held = everything_in(tmp_path / ".whobroke/store.db")
    assert [f"person-{n}".encode() in held for n in (1, 2, 3)] == [False, False, True]
    assert whobroke("store", "info", "--json").json.items() >= {"spans": 5, "runs": 1}.items()


@pytest.mark.parametrize("reader", ["runs", "measuring"])
def test_a_run_that_is_deleted_while_it_is_being_read_is_passed_over(tmp_path, reader):
    store = Store(tmp_path / "store.db", create=True)
    for part, _ in read_telemetry([awkward_file(tmp_path)], Reading(), lambda *_: None):
        receiving.add(store, part, 1)

    class Racing(Store):
        def reading(self):  # By now the traces have been listed.
            upkeep.delete(store, [f"{2:032x}"])
            return super().reading()

    if reader == "runs":
        found = list(StoredSelection((), Settings(), store=Racing(store.path)).source())
    else:
        Measurer(Racing(store.path), Settings()).finish(1)
        found = [record.run for record in records(store)]
    assert [run.id for run in found] == [f"{1:032x}", f"{3:032x}"]
    assert not store.fact("unreadable")


def test_imports_are_redacted_and_privacy_is_not_forgotten(whobroke, tmp_path):
    (tmp_path / "t.jsonl").write_text(line(small_run(1, 0, gave={"password": "hunter2", "note": "has asthma"})))
    (tmp_path / "private.toml").write_text("[privacy]\ncontent = false")
    whobroke("import", "t.jsonl", "--store", "usual.db")
    whobroke("import", "t.jsonl", "--store", "shapes.db", "--config", "private.toml")
    assert "was filled under [privacy]" in whobroke("import", "t.jsonl", "--store", "shapes.db").stderr
    held = [everything_in(tmp_path / name) for name in ("usual.db", "shapes.db")]
    assert [(b"hunter2" in each, b"asthma" in each) for each in held] == [(False, True), (False, False)]


@pytest.mark.parametrize(
    ("sql", "said"),
    [("PRAGMA user_version = 99", "has format version 99"), ("PRAGMA application_id = 7", "not a whobroke store")],
)
def test_a_newer_or_foreign_database_is_refused_untouched(whobroke, tmp_path, sql, said):
    Store(path := tmp_path / "store.db", create=True).close()
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute(sql)
    before = path.read_bytes()
    for words in (["check"], ["serve", "--port", 0], ["store", "rebuild"]):
        done = whobroke(*words, "--store", path)
        assert (done.returncode, said in done.stderr, path.read_bytes() == before) == (2, True, True)


def test_a_file_of_traces_is_not_taken_for_a_store(whobroke, tmp_path):
    (tmp_path / "t.jsonl").write_text(line(small_run(1, 0)))
    assert "go to `whobroke import`" in whobroke("check", "--store", "t.jsonl").stderr
    assert "there is no store here" in whobroke("runs", "--store", "missing.db").stderr


def fixture_store(folder):
    (path := folder / "store.db").write_bytes(gzip.decompress((DATA / "version-1/store.db.gz").read_bytes()))
    return path


def test_a_migration_is_all_or_nothing(tmp_path, monkeypatch):
    path, known = fixture_store(tmp_path), database.MIGRATIONS
    monkeypatch.setattr(database, "MIGRATIONS", (*known, "CREATE TABLE later (a); SELECT * FROM missing"))
    with pytest.raises(sqlite3.OperationalError):
        Store(path)
    monkeypatch.setattr(database, "MIGRATIONS", (*known, "CREATE TABLE later (a)"))
    store = Store(path, patience=1)
    assert (store.value("PRAGMA user_version"), store.rows("SELECT * FROM later")) == (len(known) + 1, [])


KILLED = """
import os, signal, sys
from whobroke.cli import main
from whobroke.live import measuring
from whobroke.store import migrations

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

if sys.argv.pop() == "migrating":
    migrations.STEPS[5] = die
else:
    measuring.traces.link_twins = die  # It follows the first batch of runs.
main()
"""


@pytest.mark.parametrize("kills", [[], ["migrating", "measuring"]], ids=["at once", "after kills"])
def test_the_store_of_format_1_opens_whole(whobroke, tmp_path, kills):
    store, expected = ["--store", fixture_store(tmp_path)], json.loads((DATA / "version-1/store.json").read_text())
    for moment in kills:
        assert subprocess.run([sys.executable, "-c", KILLED, "check", *store, moment], cwd=tmp_path).returncode == -9
    found = whobroke("runs", *store, "--json").json["runs"]
    assert [len(found), sum(run["spans"] for run in found), sum(len(run["scores"]) for run in found)] == expected[
        "runs"
    ]
    (incident,) = whobroke("incident", "list", *store, "--json").json["incidents"]
    assert incident.items() >= expected["incident"].items()
    assert whobroke("store", "info", *store, "--json").json["alerts"] == {"waiting": 2, "sent": 0, "failed": 0}
    report = whobroke("check", *store, "--json").json
    assert report["workflows"][0]["baseline"]["runs"] == expected["baseline_runs"]
    assert [change["summary"] for change in report["workflows"][0]["changes"]] == ["new index"]
    assert "gauge" in [notice["kind"] for notice in report["notices"]]
    assert [each["id"] for each in report["incidents"]] == [incident["id"]]


def test_wording_that_was_stored_as_identity_is_migrated(tmp_path):
    with contextlib.closing(sqlite3.connect(path := fixture_store(tmp_path))) as connection, connection:
        case = {"seen": {"key": "shop/answer No run of the last three days has the score correct."}}
        connection.execute("INSERT INTO cases VALUES (99, 'x', 'scores_stopped', 1, ?, NULL)", [msgpack.encode(case)])
    body = Store(path).value("SELECT body FROM cases WHERE number = 99")
    assert msgpack.decode(body)["seen"]["key"] == "shop/answer correct"
    assert current_name("tool:search@finder/no_result:wrapped") == "tool:search@finder/no_result"
