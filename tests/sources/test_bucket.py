"""Following a bucket, here a folder behind a file:// URL. `make test-cluster` does so against an S3 server."""

import gzip
import json
import os
import time
from datetime import UTC, datetime, timedelta

from tests.servers import eventually, small_run
from tests.spans import request
from whobroke.ingest.buckets import objects
from whobroke.model.clock import parse_time
from whobroke.model.places import Url


def put(folder, name, spans, days_ago=0):
    written = datetime.now(UTC) - timedelta(days_ago)
    path = folder / f"{written:year=%Y/month=%m/day=%d/hour=00/minute=00}/traces_{name}.json.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(request(spans)).encode()))
    return path


def test_each_object_is_read_once_and_a_damaged_one_holds_up_nothing(whobroke, tmp_path):
    bucket, run = tmp_path / "bucket", small_run(1)
    first = put(bucket, "a", run[:2])
    damaged = put(bucket, "b", run[2:])
    whole, _ = damaged.read_bytes(), damaged.write_bytes(damaged.read_bytes()[:-20])
    put(bucket, "c", small_run(2))
    put(bucket, "old", small_run(3), days_ago=40)

    def pull(*words):
        done = whobroke("pull", bucket.as_uri(), "--json", *words).json
        return done["spans"], done["already_there"], done["skipped"]["count"]

    assert pull() == (7, 0, 1)
    about = first.stat()
    first.write_bytes(b"x" * about.st_size)  # To read it again would show.
    os.utime(first, ns=(about.st_atime_ns, about.st_mtime_ns))
    assert pull() == (0, 0, 0)
    damaged.write_bytes(whole)
    put(bucket, "late", small_run(4), days_ago=9)
    put(bucket, "again", run[:2])
    assert pull() == (8, 2, 0)
    assert pull("--since", "60d") == (5, 0, 0)
    assert [each["spans"] for each in whobroke("runs", "--json").json["runs"]] == [5] * 4


def test_the_service_follows_a_share_of_a_bucket_and_keeps_runs_whole(serve, tmp_path):
    runs = [small_run(number, time.time() - 1_900_000_000) for number in range(1, 201)]
    put(tmp_path / "bucket", "a", [span for run in runs for span in run[:2]])
    service = serve(settings=f'[sources.lake]\ntool = "{(tmp_path / "bucket").as_uri()}"\nevery = 1\nshare = 0.25\n')
    kept = eventually(lambda: service.get("stats")["spans"]) // 2
    assert 30 < kept < 70
    put(tmp_path / "bucket", "b", [span for run in runs for span in run[2:]], days_ago=3)
    eventually(lambda: [service.get("stats")[name] for name in ("spans", "runs")] == [5 * kept, kept])


def test_days_before_the_start_are_left_out_with_room_for_time_zones(tmp_path):
    for name in ("year=2029/month=11/day=30", "year=2029/month=12/day=30", "year=2029/month=12/day=31", "other"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "traces_1.json").write_text("{}")
    found = objects(Url(tmp_path.as_uri()), parse_time("2030-01-01T06:00:00Z"))
    assert [each.name.split("/")[-2] for each in found] == ["other", "day=31"]


def test_a_url_that_leads_nowhere_is_named_without_its_password(whobroke, tmp_path):
    done = whobroke("check", "nope://me:secret@bucket/traces")
    assert (done.returncode, "nope://bucket/traces" in done.stderr, "secret" in done.stderr) == (2, True, False)
    assert "no such bucket" in whobroke("runs", (tmp_path / "missing").as_uri()).stderr
