"""Several cores, or a real Dask cluster, give what one process gives."""

import gzip
import json

import pyarrow.parquet
import pytest

from benchmarks import peers
from benchmarks.history import protobuf_of
from tests.servers import small_run
from tests.spans import request
from tests.tangled import write_tangled
from whobroke.batch import parallel
from whobroke.batch.cluster_tasks import shares_of
from whobroke.ingest import chunks
from whobroke.ingest.entries import opened
from whobroke.ingest.files import Reading, read_chunk, read_entries
from whobroke.model.places import Entry

TWO = {"WHOBROKE_CORES": "2"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tangled(tmp_path_factory.mktemp("tangled"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with peers.dask(tmp_path_factory.mktemp("dask"), 2) as started:
        yield "--cluster", started.address


def test_check_gives_one_report_whoever_does_the_work(whobroke, data, cluster, tmp_path):
    words = ("--json", "--scores", data / "scores.csv", "--where", "label0=v0", "--where", "label0=v1")
    alone = whobroke("check", data / "whole.jsonl.gz", *words).json
    assert [each["causes"][0]["component"] for each in alone["incidents"]] == ["finder"]
    assert {"polite", "liked"} <= {each["name"] for each in alone["workflows"][0]["scores"]}
    assert alone["skipped"]["count"] == 1
    assert whobroke("check", data / "whole.jsonl.gz", *words, env=TWO).json == alone
    assert whobroke("check", data / "bucket", *words, env=TWO).json == alone
    shared = whobroke("check", (data / "bucket").as_uri(), *words, *cluster, "--parquet", "out")
    assert (shared.json, shared.returncode) == (alone, 1)

    runs, metrics = (pyarrow.parquet.read_table(tmp_path / "out" / name).to_pylist() for name in ("runs", "metrics"))
    assert len(runs) == len({each["run_id"] for each in runs}) == alone["runs"]
    assert all(dict(each["labels"])["label0"] != "v2" for each in runs)
    seconds = {each["run_id"]: each["value"] for each in metrics if each["metric"] == "run/latency"}
    taken = {
        each["run_id"]: (each["end_time"] - each["start_time"]).total_seconds()
        for each in runs
        if each["status"] == "ok"
    }
    assert seconds == pytest.approx(taken, abs=1e-3)
    assert "is not empty" in whobroke("check", data / "bucket", *cluster, "--parquet", "out").stderr


@pytest.mark.parametrize("command", ["baseline", "review"])
def test_a_cluster_learns_and_reviews_as_one_process(whobroke, data, cluster, command):
    alone = whobroke(command, data / "whole.jsonl.gz", "--json")
    assert alone.json["workflows"]
    assert whobroke(command, data / "bucket", "--json", *cluster).json == alone.json


def test_a_batch_to_compare_with_is_shared_out_too(whobroke, data, cluster):
    days = sorted((data / "bucket").glob("*/*/day=*"))
    words = "check", *days[4:], "--json", *(word for day in days[:3] for word in ("--before", day))
    alone = whobroke(*words).json
    assert alone["incidents"]
    assert whobroke(*words, env=TWO).json == whobroke(*words, *cluster).json == alone


def test_a_verdict_on_a_sample_says_so(whobroke, data, cluster, tmp_path):
    (tmp_path / "whobroke.toml").write_text("[monitor]\ncluster_runs = 200\n")
    report = whobroke("check", data / "bucket", "--json", *cluster).json
    assert 150 < report["workflows"][0]["runs"] < 250 < report["runs"]
    assert "sampled" in [each["kind"] for each in report["notices"]]
    assert shares_of({"rare": 10, "busy": 450, "busier": 900}, 100) == {"busy": 0.1, "busier": 0.05}


def test_parquet_is_redacted_and_a_workers_complaint_arrives_whole(whobroke, cluster, tmp_path):
    spans = small_run(1, 0, root={"gen_ai.conversation.id": "sk-someone0123456789abcdef"})
    (tmp_path / "one.json").write_text(text := json.dumps(request(spans)))
    whobroke("check", "one.json", *cluster, "--parquet", "out")
    (run,) = pyarrow.parquet.read_table(tmp_path / "out/runs").to_pylist()
    assert run["conversation"]
    assert "someone" not in run["conversation"]
    (tmp_path / "cut.json").write_text(text[:500])
    done = whobroke("check", "cut.json", *cluster)
    assert (done.returncode, "cut.json:1: the file is cut off" in done.stderr) == (2, True)


def test_workers_that_lack_a_finding_of_the_users_are_refused(whobroke, data, cluster, tmp_path):
    (tmp_path / "whobroke.toml").write_text('[findings.own.odd]\nfunction = "own.py:odd"\n')
    (tmp_path / "own.py").write_text("import sys\nassert 'distributed.cli' not in sys.modules\nodd = len\n")
    done = whobroke("check", data / "bucket", *cluster)
    assert (done.returncode, "own.py" in done.stderr) == (2, True)


@pytest.mark.parametrize("form", ["lines", "protobuf", "indented"])
def test_pieces_hold_what_the_file_holds_with_its_line_numbers(tmp_path, monkeypatch, form):
    monkeypatch.setattr(chunks, "SIZE", 5000)
    documents = [request(small_run(number, number)) for number in range(1, 30)]
    lines = [json.dumps(each, indent=1 if form == "indented" else None) for each in documents]
    lines[20] = lines[20][:700]
    content = b"".join(map(protobuf_of, documents)) if form == "protobuf" else "\r\n".join(lines).encode()
    (path := tmp_path / "file.gz").write_bytes(gzip.compress(content))
    entry, whole, pieced = Entry(path, 1, True), Reading(), Reading(files=1)
    with opened(entry) as raw:
        found = list(chunks.chunks_of(raw, entry.name))
    if form == "indented":
        assert not found
        return
    assert len(found) > 3
    expected = [item for items, _ in read_entries([entry], whole) for item in items]
    assert [item for piece in found for items, _ in read_chunk(piece, pieced) for item in items] == expected
    assert (pieced, whole.skipped.count) == (whole, form == "lines")


def test_a_large_file_of_something_else_is_refused_as_by_one_process(whobroke, tmp_path):
    (tmp_path / "other.jsonl").write_text(f'{{"note": "{"x" * 1000}"}}\n' * 3000)
    alone, shared = (whobroke("check", "other.jsonl", env=env) for env in ({}, TWO))
    assert (shared.returncode, shared.stderr) == (2, alone.stderr)


def test_only_a_large_input_is_shared_out(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel.os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    assert [parallel.cores_for([Entry(tmp_path / "a.json", size)]) for size in (10**7, 10**9)] == [1, 3]
