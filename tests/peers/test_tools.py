"""A history is sent to a real server and pulled back. `HISTORY` may name another file of OTLP JSON Lines."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import httpx2
import pytest

from benchmarks.history import protobuf_of, write_history
from benchmarks.peers import PEERS
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.servers import eventually, small_run
from tests.spans import request
from tests.worlds import system

SINCE = ("--since", "2020-01-01")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    if "HISTORY" in os.environ:
        return Path(os.environ["HISTORY"]).resolve()
    folder = tmp_path_factory.mktemp("history")
    write_history(folder / "h.gz", play(system(Fault("drops", "finder", 3, 0.9), days=5, runs_per_day=40)))
    documents = gzip.decompress((folder / "h.gz").read_bytes()).decode()
    (folder / "past.gz").write_bytes(gzip.compress(documents.replace('UnixNano":"18', 'UnixNano":"17').encode()))
    return folder / "past.gz"


def send(url, documents, headers):
    headers = {"content-type": "application/x-protobuf"} | headers
    for body in map(protobuf_of, documents):
        eventually(
            lambda body=body: httpx2.post(f"{url}/v1/traces", content=body, headers=headers, timeout=99).is_success, 600
        )


def to_phoenix(url, documents, project):
    """It acknowledges long before it has stored."""
    parts = [part for document in documents for part in document["resourceSpans"]]
    count = sum(len(scope["spans"]) for part in parts for scope in part["scopeSpans"])
    send(url, documents, {"x-project-name": project})

    def stored():
        answer = httpx2.post(
            f"{url}/graphql", json={"query": "{projects {edges {node {name recordCount}}}}"}, timeout=99
        )
        return {"node": {"name": project, "recordCount": count}} in answer.json()["data"]["projects"]["edges"]

    eventually(stored, 400, pause=1)
    return {"PHOENIX_ENDPOINT": url, "PHOENIX_PROJECT_NAME": project}


def to_mlflow(url, documents, project):
    made = httpx2.post(f"{url}/api/2.0/mlflow/experiments/create", json={"name": project}).json()
    send(url, documents, {"x-mlflow-experiment-id": made["experiment_id"]})
    return {"MLFLOW_TRACKING_URI": url, "MLFLOW_EXPERIMENT_NAME": project}


@pytest.mark.parametrize(("tool", "to"), [("mlflow", to_mlflow), ("phoenix", to_phoenix)])
def test_a_pulled_history_gives_the_incidents_of_the_file(whobroke, history, tool, to, request):
    url = request.getfixturevalue(tool)
    env = to(url, [json.loads(line) for line in gzip.decompress(history.read_bytes()).splitlines()], "history")
    assert whobroke("pull", tool, *SINCE, "--json", env=env).json["skipped"]["count"] == 0

    def summary(report):
        return report["runs"], [(each["causes"], each["onset"], each["detected_at"]) for each in report["incidents"]]

    report = whobroke("check", "--json").json
    assert summary(report) == summary(whobroke("check", history, "--json").json)
    links = report["incidents"][0]["example_links"]
    assert links
    assert all(link.startswith(url) and run in link for run, link in links.items())
    assert httpx2.get(next(iter(links.values())), follow_redirects=True).status_code == 200
    assert whobroke("pull", tool, *SINCE, "--json", env=env).json["spans"] == 0
    assert whobroke("import", history, "--json").json["spans"] == 0
    assert summary(whobroke("check", "--json").json) == summary(report)


def scores(whobroke, *words):
    return [
        [(each["name"], each["value"]) for each in run["scores"]]
        for run in whobroke("runs", "--json", *words).json["runs"]
    ]


def test_a_late_and_then_edited_phoenix_annotation_is_picked_up(whobroke, phoenix):
    env = to_phoenix(phoenix, [request(small_run(901))], "late")
    whobroke("pull", "phoenix", env=env)
    assert scores(whobroke) == [[]]
    for value in (0.25, 0.75):
        given = {"trace_id": f"{901:032x}", "name": "useful", "annotator_kind": "CODE", "result": {"score": value}}
        httpx2.post(f"{phoenix}/v1/trace_annotations?sync=true", json={"data": [given]}).raise_for_status()
        whobroke("pull", "phoenix", env=env)
        assert scores(whobroke) == [[("useful", value)]]


def test_late_mlflow_feedback_is_picked_up(whobroke, mlflow):
    env = to_mlflow(mlflow, [request(small_run(902))], "late")
    whobroke("pull", "mlflow", env=env)
    assert scores(whobroke) == [[]]
    code = f"import mlflow; mlflow.log_feedback(trace_id='tr-{902:032x}', name='useful', value=0.25)"
    subprocess.run([PEERS / "mlflow/bin/python", "-c", code], env=os.environ | env, check=True)
    whobroke("pull", "mlflow", env=env)
    assert scores(whobroke) == [[("useful", 0.25)]]


def test_phoenixs_own_parquet_gives_the_run_that_was_sent(whobroke, phoenix, tmp_path):
    spans = small_run(903, error="Timeout")
    for span in spans:  # Phoenix takes a span's id to be unique across traces.
        span |= {key: f"9{span[key][1:]}" for key in ("spanId", "parentSpanId") if span.get(key)}
    (tmp_path / "sent.json").write_text(json.dumps(request(spans)))
    env = to_phoenix(phoenix, [request(spans)], "parquet")
    code = (
        "from phoenix.client import Client; Client().spans.get_spans_dataframe(project_name='parquet').to_parquet('p')"
    )
    subprocess.run([PEERS / "phoenix/bin/python", "-c", code], env=os.environ | env, cwd=tmp_path, check=True)
    (read,), (sent,) = (whobroke("runs", name, "--json").json["runs"] for name in ("p", "sent.json"))
    kept = ("id", "status", "agents", "handoffs", "spans", "input_tokens", "tool_calls")
    assert {key: read[key] for key in kept} == {key: sent[key] for key in kept}


@pytest.mark.parametrize("tool", ["mlflow", "phoenix"])
def test_an_unknown_project_is_named(whobroke, tool, request):
    url = request.getfixturevalue(tool)
    done = whobroke("pull", tool, "--project", "nope", env={"MLFLOW_TRACKING_URI": url, "PHOENIX_ENDPOINT": url})
    assert (done.returncode, "'nope'" in done.stderr) == (2, True)
