"""The service and cron when clocks, routes, disks and senders misbehave."""

import gzip
import json
import os
import resource
import sqlite3
import subprocess
import sys
import threading
import time
from base64 import b64encode

import psutil
import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from tests import shop
from tests.servers import eventually
from tests.shop import HOUR
from whobroke.ingest.formats import otlp_splitting
from whobroke.ingest.formats.otlp_request import read_body
from whobroke.ingest.formats.source import Source

FAILS = '[rules.fails]\nmetric = "run/error"\nabove = 0.5\n'


def heard(hook):
    return {(alert["kind"], alert["event"]) for alert in hook.taken()}


def test_with_clocks_hours_off_outages_and_rules_work_and_the_clock_is_named(serve, hook):
    service = serve(settings=FAILS, env={"WHOBROKE_WEBHOOK_URL": hook.url})
    for name, hours in (("behind", -3), ("ahead", 3)):
        runs = [shop.run(time.time() + hours * HOUR - n * 6, f"{name}: refused", tool_name=name) for n in range(40)]
        service.post("/v1/traces", shop.body(runs, name))
    eventually(lambda: len(hook.taken()) >= 5)
    assert {alert["title"] for alert in hook.taken()} == {
        "The clock of behind seems to be about 3 hours behind",
        "The clock of ahead seems to be about 3 hours ahead",
        "Outage: tool behind is failing with behind: refused",
        "Outage: tool ahead is failing with ahead: refused",
        "Rule fails: run/error is above 0.5",
    }


def test_a_refused_alert_is_sent_once_the_route_works(whobroke, tmp_path, hook):
    hook.usual, env = 404, {"WHOBROKE_WEBHOOK_URL": hook.url}
    whobroke("import", shop.write(tmp_path / "h.jsonl", shop.history(days=8, broken_days=2)))
    assert "undeliverable" in [each["kind"] for each in whobroke("check", "--json", env=env).json["notices"]]
    hook.usual = 200
    eventually(lambda: whobroke("check", env=env) and ("incident", "opened") in heard(hook))
    assert "undeliverable" not in [each["kind"] for each in whobroke("check", "--json", env=env).json["notices"]]


def test_a_route_that_hangs_delays_no_other(serve, hook, other_hook):
    hanging, released = other_hook, threading.Event()
    hanging.before_answering = released.wait
    routes = "".join(
        f'[alerts.routes.{n}]\nto = "webhook"\nurl = "{h.url}"\n' for n, h in (("a", hanging), ("b", hook))
    )
    service = serve(settings=FAILS + routes)
    service.post("/v1/traces", shop.body([shop.run(time.time() - 5 - n, "HTTP 500") for n in range(20)]))
    eventually(lambda: len(hook.taken()) == 2)
    assert "will retry" not in service.log  # The first request to the other route has not even timed out.
    released.set()


def test_a_check_from_another_folder_only_looks(whobroke, tmp_path, hook):
    env = {"WHOBROKE_WEBHOOK_URL": hook.url}
    (tmp_path / "whobroke.toml").write_text('[runs]\nworkflow = "support"\n' + FAILS + "minutes = 600\n")
    whobroke("import", shop.write(tmp_path / "h.jsonl", shop.history(days=8, broken_days=2)))
    whobroke("check", env=env)
    before, store = (hook.taken(), whobroke("incident", "list", "--json").json), tmp_path / ".whobroke/store.db"
    (elsewhere := tmp_path / "elsewhere").mkdir()
    for given in ({}, env):
        seen = whobroke("check", "--store", store, "--json", env=given, cwd=elsewhere)
        assert (seen.returncode, "kept_elsewhere" in [each["kind"] for each in seen.json["notices"]]) == (1, True)
    whobroke("store", "prune", "--days", "30", "--store", store, cwd=elsewhere)
    whobroke("check", env=env)
    assert (hook.taken(), len(before[0])) == (before[0], 2)
    assert [each["history"] for each in whobroke("incident", "list", "--json").json["incidents"]] == [
        each["history"] for each in before[1]["incidents"]
    ]


def test_a_first_look_by_hand_does_not_silence_cron(whobroke, tmp_path, hook):
    whobroke("import", shop.write(tmp_path / "h.jsonl", shop.history(days=8, broken_days=2)))
    whobroke("check")
    (cron := tmp_path / "cron").mkdir()
    (cron / "whobroke.toml").write_text("[monitor]\nfalse_alarms_per_month = 0.05\n")
    whobroke("check", "--store", "../.whobroke", env={"WHOBROKE_WEBHOOK_URL": hook.url}, cwd=cron)
    assert ("incident", "opened") in heard(hook)


def test_the_routes_hear_of_a_disk_that_is_nearly_full_and_then_full(serve, hook):
    service = serve(env={"WHOBROKE_WEBHOOK_URL": hook.url})
    runs = [shop.run(time.time() - 5, root={"pad": os.urandom(20_000).hex()}) for _ in range(100)]
    service.post("/v1/traces", shop.body(runs))
    service.judged()
    with sqlite3.connect(service.store, timeout=60) as connection:
        eventually(lambda: not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
    limit = int(service.store.stat().st_size * 1.05)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    service.post("/api/v1/gauges", {"name": "anything", "value": 1})
    eventually(lambda: ("disk_nearly_full", "opened") in heard(hook))

    def refused():
        runs = [shop.run(time.time() - 5, root={"pad": os.urandom(20_000).hex()}) for _ in range(50)]
        return service.http.post("/v1/traces", json=shop.body(runs)).status_code == 503

    eventually(refused)
    eventually(lambda: ("store_unwritable", "opened") in heard(hook))
    assert [alert["page"] for alert in hook.taken() if alert["kind"] == "store_unwritable"] == [True]


def test_a_store_whose_creation_was_killed_opens(whobroke, tmp_path):
    script = """
import os, sqlite3
connection = sqlite3.connect("s.db", isolation_level=None)
connection.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(500000))")
os._exit(9)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert (tmp_path / "s.db-journal").stat().st_size
    file = shop.write(tmp_path / "h.jsonl", shop.history(days=1, a_day=5))
    assert whobroke("import", file, "--store", "s.db", "--json").json["spans"] == 20


def test_a_full_disk_leaves_the_decisions_file_as_it_was(whobroke, tmp_path):
    whobroke("change", "first deploy")
    before = (path := tmp_path / "whobroke-decisions.toml").read_bytes()
    done = subprocess.run(
        [sys.executable, "-B", "-m", "whobroke", "change", "second deploy"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 30,) * 2),
        capture_output=True,
        check=False,
    )
    assert (done.returncode, b"whobroke-decisions.toml" in done.stderr) == (2, True)
    assert (path.read_bytes(), [each.name for each in tmp_path.iterdir()]) == (before, [path.name])


def test_tiny_values_in_a_small_body_cost_little_memory(serve):
    framed, service = otlp_splitting._framed, serve()
    peak = lambda: int(open(f"/proc/{service.process.pid}/status").read().split("VmHWM:")[1].split()[0])  # noqa: E731, SIM115
    before = psutil.Process(service.process.pid).memory_info().rss // 1024
    spans = b'{"resourceSpans":[{"scopeSpans":[{"spans":[%s]}]}]}'
    for kind, body, status in [
        ("x-protobuf", framed(1, framed(2, b"\x12\x00" * 3_000_000)), 413),
        ("x-protobuf", framed(1, framed(2, framed(2, b"\x5a\x00" * 3_000_000))), 413),
        ("x-protobuf", framed(1, framed(1, b"\x0a\x00" * 3_000_000)), 413),
        ("x-protobuf", framed(1, framed(2, b"\x12\x00" * 400_000)), 200),
        ("json", spans % (b"{}," * 3_000_000 + b"{}"), 413),
        ("json", spans % (b'{"events":[' + b"{},              " * 600_000 + b"{}]}"), 413),
    ]:
        headers = {"content-type": f"application/{kind}", "content-encoding": "gzip"}
        assert service.http.post("/v1/traces", content=gzip.compress(body, 1), headers=headers).status_code == status
    assert peak() - before < 150_000


@pytest.mark.parametrize("is_json", [False, True])
def test_a_request_that_is_split_gives_the_same_spans(monkeypatch, is_json):
    runs = [shop.run(at, root={"text": '{"a", [b\\' * (400 if at % 7 < 1 else 1)}) for at in range(10**9, 10**9 + 40)]
    document = {"resourceSpans": [*shop.body(runs[:30], "a")["resourceSpans"], *shop.body(runs[30:])["resourceSpans"]]}
    body = json.dumps(document).encode() if is_json else as_protobuf(document)
    whole = [item for items in read_body(body, "traces", Source(""), is_json=is_json) for item in items]
    for name, value in (("_PART", 2000), ("_WHOLE", 10), ("MAX_VALUES", 200)):
        monkeypatch.setattr(otlp_splitting, name, value)
    slices = list(read_body(body, "traces", Source(""), is_json=is_json))
    assert (len(whole), len(slices) > 10, [item for items in slices for item in items]) == (160, True, whole)


def as_protobuf(document):
    for span in (span for each in document["resourceSpans"] for span in each["scopeSpans"][0]["spans"]):
        span |= {key: b64encode(bytes.fromhex(span[key])).decode() for key in ("traceId", "spanId", "parentSpanId")}
    return ParseDict(document, TracesData()).SerializeToString()
