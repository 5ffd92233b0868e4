"""A real S3 server, and a real Dask scheduler with two worker processes."""

import os
from concurrent.futures import ThreadPoolExecutor

import distributed
import pyarrow.parquet
import pytest

from benchmarks import peers
from tests.servers import eventually
from tests.tangled import write_tangled

URL = "s3://traces/otel"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_tangled(tmp_path_factory.mktemp("tangled"), runs_per_day=600)


@pytest.fixture(scope="module")
def env(tmp_path_factory, data):
    with peers.seaweed(tmp_path_factory.mktemp("s3")) as variables:
        files = (each for each in (data / "bucket").rglob("*") if each.is_file())
        peers.s3(variables).pipe({f"{URL}/{each.relative_to(data / 'bucket')}": each.read_bytes() for each in files})
        yield variables


@pytest.fixture
def dask(tmp_path, env):
    with peers.dask(tmp_path, 2, env) as started:
        yield started


@pytest.fixture
def alone(whobroke, data):
    report = whobroke("check", data / "whole.jsonl.gz", "--json", env={"WHOBROKE_CORES": "1"}).json
    assert [each["causes"][0]["component"] for each in report["incidents"]] == ["finder"]
    return report


def test_the_cluster_gives_the_results_of_one_process(whobroke, data, env, dask, alone):
    cluster = "--cluster", dask.address
    assert whobroke("check", URL, "--json", env=env).json == alone
    assert whobroke("check", URL, "--json", *cluster, "--parquet", "s3://traces/out", env=env).json == alone
    assert pyarrow.parquet.read_table("traces/out/runs", filesystem=peers.s3(env)).num_rows == alone["runs"]
    for command in ("baseline", "review"):
        expected = whobroke(command, data / "whole.jsonl.gz", "--json").json
        assert whobroke(command, URL, "--json", *cluster, env=env).json == expected


@pytest.mark.parametrize("stage", ["read", "shuffle", "measure", "batched"])
def test_and_also_when_a_worker_is_killed_midway(whobroke, env, dask, alone, stage):
    with distributed.Client(dask.address) as client, ThreadPoolExecutor() as pool:
        client.wait_for_workers(2)
        pids = client.run(os.getpid)
        parquet = f"s3://traces/{stage}"
        checking = pool.submit(
            whobroke, "check", URL, "--json", "--cluster", dask.address, "--parquet", parquet, env=env
        )

        def busy():
            return [worker for worker, keys in client.processing().items() if any(stage in str(key) for key in keys)]

        victim = pids[eventually(busy, pause=0.005)[0]]
        next(each for each in dask.workers if each.pid == victim).kill()
        assert not checking.done()
        assert checking.result().json == alone
        assert len(client.nthreads()) == 1
    assert pyarrow.parquet.read_table(f"traces/{stage}/runs", filesystem=peers.s3(env)).num_rows == alone["runs"]


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_service_follows_the_bucket_to_the_same_incident(serve, env, dask, alone, on_cluster):
    s3 = peers.s3(env)
    late = sorted(s3.find(URL))[5]
    s3.mv(late, "traces/aside")
    cluster = f'cluster = "{dask.address}"\n' * on_cluster
    service = serve(settings=f'{cluster}[sources.lake]\ntool = "{URL}"\nevery = 1\n', env=env)
    eventually(lambda: "spans and" in service.log)
    before = service.get("stats")["spans"]
    s3.mv("traces/aside", late)
    eventually(lambda: service.get("stats")["spans"] > before)
    service.measured()
    verdict = service.judged()
    assert verdict["runs"] == alone["runs"]
    assert [each["causes"] for each in verdict["incidents"]] == [each["causes"] for each in alone["incidents"]]
    assert service.http.get(f"/incidents/{verdict['incidents'][0]['id']}").status_code == 200


def test_a_wrong_key_and_a_wrong_bucket_are_named(whobroke, env):
    wrong = whobroke("check", URL, env=env | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert (wrong.returncode, "credentials" in wrong.stderr) == (2, True)
    assert "no such bucket" in whobroke("check", "s3://nope/otel", env=env).stderr
