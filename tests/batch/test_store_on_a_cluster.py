"""A real Dask cluster reads and measures a bucket for a store, which then concludes what it would have alone."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import distributed
import pytest

from benchmarks import peers
from tests.servers import eventually, everything_in, small_run
from tests.sources.test_bucket import put
from tests.spans import T0
from tests.tangled import write_tangled
from whobroke.engine.history import Stratum
from whobroke.live.evaluate import pinned_baselines
from whobroke.live.history import StoredHistory
from whobroke.model.clock import DAY, LATEST
from whobroke.model.settings import Settings
from whobroke.monitor.models import learnt_columns
from whobroke.store import engines
from whobroke.store.database import DEFAULT_STORE, Store

SECRET = "sk-someone0123456789abcdef"


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with peers.dask(tmp_path_factory.mktemp("dask"), 2) as started:
        yield started


@pytest.fixture
def settings(dask, tmp_path):
    (tmp_path / "whobroke.toml").write_text(text := f'cluster = "{dask.address}"\n')
    return text


def test_each_pull_reads_only_what_is_new_and_a_killed_worker_changes_nothing(whobroke, dask, settings, tmp_path):
    (alone := tmp_path / "alone").mkdir()
    bucket = write_tangled(tmp_path) / "bucket"
    later = [*sorted(bucket.glob("*/*/day=*"))[3:], bucket / "late"]
    for number, day in enumerate(later):
        day.rename(tmp_path / f"aside-{number}")
    words = "pull", bucket.as_uri(), "--json"
    first = whobroke(*words).json
    assert first == whobroke(*words, cwd=alone).json
    assert first["already_there"]

    for number, day in enumerate(later):
        (tmp_path / f"aside-{number}").rename(day)
    with distributed.Client(dask.address) as client, ThreadPoolExecutor() as pool:
        pids, pulling = client.run(os.getpid), pool.submit(whobroke, *words)

        def measuring():
            return [worker for worker, keys in client.processing().items() if any("measure" in str(k) for k in keys)]

        victim = pids[eventually(measuring, pause=0.005)[0]]
        next(each for each in dask.workers if each.pid == victim).kill()
        assert pulling.result().json == whobroke(*words, cwd=alone).json

    report = whobroke("check", "--json").json
    assert report == whobroke("check", "--json", cwd=alone).json
    assert [each["causes"][0]["component"] for each in report["incidents"]] == ["finder"]
    assert "polite" in {each["name"] for each in report["workflows"][0]["scores"]}

    store, name = Store(tmp_path / DEFAULT_STORE), report["workflows"][0]["name"]
    engines.pin_older(store, LATEST)
    baseline = pinned_baselines(store)[name]
    strata = [Stratum(*each) for each in pairwise(range(baseline.start, baseline.start + 4 * DAY, DAY))]
    here, there = (
        list(StoredHistory(store, name, Settings(cluster=cluster)).tables(strata, baseline))
        for cluster in (None, dask.address)
    )
    assert all(table.learnt for table in there)

    def values(table):
        columns = table.columns | learnt_columns(table, baseline)
        return {metric: (each.rows.tolist(), each.values.tolist()) for metric, each in columns.items()}

    assert list(map(values, there)) == list(map(values, here))


def test_spans_stay_in_the_bucket_and_are_redacted_when_they_are_fetched(whobroke, settings, tmp_path):
    runs = [small_run(number, root={"app.note": f"{'x' * 500} unheard {SECRET}"}) for number in (1, 2)]
    objects = [put(tmp_path / "bucket", name, run) for name, run in zip("ab", runs, strict=True)]
    assert whobroke("pull", (tmp_path / "bucket").as_uri(), "--json").json["spans"] == 10
    assert b"unheard" not in everything_in(tmp_path / DEFAULT_STORE)
    whobroke("store", "export", "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text().count("unheard [redacted]") == 2

    whobroke("store", "delete", f"{1:032x}")
    assert [each["id"] for each in whobroke("runs", "--json").json["runs"]] == [f"{2:032x}"]
    assert f"{1:032x}".encode() not in everything_in(tmp_path / DEFAULT_STORE)

    # A run that has lost an object is never measured from what is left.
    objects[1].unlink()
    put(tmp_path / "bucket", "c", runs[1][:1])
    whobroke("pull", (tmp_path / "bucket").as_uri())
    assert whobroke("check", "--json").json["runs"] == 1
    assert "left out 1 trace that the bucket no longer holds" in whobroke("runs").stderr
    assert Store(tmp_path / DEFAULT_STORE).value("SELECT count(*) FROM traces WHERE due IS NOT NULL") == 0

    refused = whobroke("pull", "file://me:word@host/traces")
    assert (refused.returncode, "in the environment" in refused.stderr) == (2, True)


def test_the_service_alerts_on_an_outage_and_shows_a_run_from_the_bucket(serve, settings, hook, tmp_path):
    now = time.time() - T0
    runs = [small_run(n, now - 400 + 3 * n, error="HTTP 503" if n > 60 else None) for n in range(1, 131)]
    put(tmp_path / "bucket", "a", [span for run in runs for span in run[:2]])
    put(tmp_path / "bucket", "b", [span for run in runs for span in run[2:]])
    lake = f'[sources.lake]\ntool = "{(tmp_path / "bucket").as_uri()}"\nevery = 1\n'
    service = serve(settings=f'{settings}{lake}[alerts.routes.team]\nto = "webhook"\nurl = "{hook.url}"\n')
    assert "search" in str(eventually(hook.taken)[0])
    assert "HTTP 503" in service.http.get(f"/runs/{130:032x}").text
