"""The service for half an hour, under four senders, two readers and retention. Exits 1 if a run is lost.

Senders split each run over two batches and repeat some. Half a minute after a run was acknowledged, it must be in the
store whole, and measured. It needs Linux.
"""

import argparse
import gzip
import json
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from threading import Event

import httpx2
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from benchmarks.history import protobuf_of, write_history
from benchmarks.side_by_side import Server, whobroke
from benchmarks.simulation.traffic import play
from benchmarks.speed import system

SENDERS = 4
RUNS_IN_A_BATCH = 32
PAGES = ("/", "/runs", "/api/v1/runs", "/api/v1/stats", "/metrics", "/runs?status=error")


def templates(folder: Path) -> list[bytes]:
    """Batches of whole runs."""
    runs, found = play(system(10, 2000)), []
    for _ in range(50):
        write_history(path := folder / "h.gz", islice(runs, RUNS_IN_A_BATCH))
        found.append(protobuf_of(json.loads(gzip.decompress(path.read_bytes()).splitlines()[0])))
    return found


def as_of(now: int, template: bytes, rng: random.Random) -> tuple[list[bytes], Counter[str]]:
    """Two bodies, and how many spans each trace has in them."""
    data, fresh = TracesData.FromString(template), {}
    spans = data.resource_spans[0].scope_spans[0].spans
    for span in reversed(spans):  # A run's root is its last span.
        span.trace_id, end = fresh.setdefault(span.trace_id, (rng.randbytes(16), span.end_time_unix_nano))
        span.start_time_unix_nano = now - (end - span.start_time_unix_nano) // 10  # None outlasts the retention.
        span.end_time_unix_nano = now - (end - span.end_time_unix_nano) // 10
        for event in span.events:
            event.time_unix_nano = span.end_time_unix_nano
    counts, other = Counter(span.trace_id.hex() for span in spans), TracesData.FromString(data.SerializeToString())
    del spans[::2], other.resource_spans[0].scope_spans[0].spans[1::2]
    return [data.SerializeToString(), other.SerializeToString()], counts


class Soak:
    def __init__(self, url: str, folder: Path, rate: float) -> None:
        self.url, self.folder, self.rate, self.over = url, folder, rate, Event()
        self.acknowledged: deque[tuple[float, Counter[str]]] = deque()
        self.tally: Counter[str] = Counter()
        self.replies: list[float] = []
        self.pages: list[float] = []

    def send(self, number: int, batches: list[bytes]) -> None:
        rng, due = random.Random(number), time.monotonic()
        with httpx2.Client(headers={"content-type": "application/x-protobuf"}, timeout=60, trust_env=False) as http:
            while not self.over.wait(max(0, due - time.monotonic())):
                bodies, counts = as_of(time.time_ns(), rng.choice(batches), rng)
                for body in bodies + bodies[:1] * (rng.random() < 0.1):
                    while (answer := http.post(f"{self.url}/v1/traces", content=body)).status_code == 503:
                        self.tally["refused for now"] += 1
                        time.sleep(1)
                    self.replies.append(answer.raise_for_status().elapsed.total_seconds())
                self.acknowledged.append((time.monotonic(), counts))
                due += SENDERS * counts.total() / self.rate

    def read(self) -> None:
        with httpx2.Client(base_url=self.url, timeout=60, trust_env=False) as http:
            for page in cycle(PAGES):
                if self.over.wait(1):
                    return
                run = [f"/runs/{next(iter(self.acknowledged[-1][1]))}"] if page == "/" and self.acknowledged else []
                self.pages += [http.get(each).raise_for_status().elapsed.total_seconds() for each in (page, *run)]

    def audit(self) -> None:
        asked = """SELECT id, (SELECT count(*) FROM copies WHERE trace = traces.number) FROM traces
            WHERE id IN (SELECT value FROM json_each(?)) AND due IS NULL AND run IN (SELECT number FROM runs)"""
        with closing(sqlite3.connect(self.folder / "store.db")) as store:
            while self.acknowledged and self.acknowledged[0][0] < time.monotonic() - 30:
                counts = self.acknowledged.popleft()[1]
                found = dict(store.execute(asked, [json.dumps(list(counts))]))
                lost = sum(found.get(trace) != spans for trace, spans in counts.items())
                self.tally.update(runs=len(counts), spans=counts.total(), lost=lost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=1500, help="spans a second")
    parser.add_argument("--keep", type=float, default=4, help="minutes of retention")
    options = parser.parse_args()
    if options.keep < 2:
        parser.error("with under 2 minutes of retention, runs are deleted before they are looked for")
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(SENDERS + 2) as pool:
        batches = templates(folder := Path(name))
        (folder / "whobroke.toml").write_text(f"[retention]\ndays = {options.keep / 1440}\n")
        with whobroke(folder) as running:
            server, soak = Server(running), Soak(running.url, folder, options.rate)
            jobs = [pool.submit(soak.send, number, batches) for number in range(SENDERS)]
            jobs += [pool.submit(soak.read) for _ in range(2)]
            print("peaks until minute   service MB   with a tick MB   disk MB   runs held")
            began, peaks, step = time.monotonic(), [0.0] * 4, options.minutes / 12
            try:
                for part in range(1, 13):
                    while time.monotonic() - began < 60 * step * part and not any(job.done() for job in jobs):
                        time.sleep(0.5)
                        soak.audit()
                        disk = sum(each.stat().st_size for each in folder.glob("store.db*")) / 1e6
                        now = server.process.memory_info().rss / 1e6, server.megabytes(), disk, server.stats()["runs"]
                        peaks = list(map(max, peaks, now))
                    print(f"{step * part:18.1f}" + "".join(f"{each:14,.0f}" for each in peaks), flush=True)
                    peaks = [0.0] * 4
                soak.over.set()
                for job in jobs:
                    job.result()
                time.sleep(30)
                soak.audit()
            finally:
                soak.over.set()
                print((folder / "python.log").read_text(), end="")
    print(dict(soak.tally))
    for title, times in (("replies", sorted(soak.replies)), ("pages", sorted(soak.pages))):
        shown = (f"{1000 * times[int(share * (len(times) - 1))]:,.0f}" for share in (0.5, 0.99, 1))
        print(f"{len(times):,} {title}; median, p99 and worst in ms: {', '.join(shown)}")
    sys.exit(bool(soak.tally["lost"]))


if __name__ == "__main__":
    main()
