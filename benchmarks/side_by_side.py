"""whobroke and MLflow take the same protobuf batches, one after the other, round after round. It needs Linux.

CPU time runs from the first batch until every span is stored, and for whobroke until every run is also assembled and
measured. A second row adds its ticks, until the verdict is current. Memory is the peak of the whole tree of processes.
"""

import argparse
import gzip
import http.client
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from statistics import median

import psutil

from benchmarks import peers
from benchmarks.conversations import write_conversations
from benchmarks.history import protobuf_of, write_history
from benchmarks.simulation.traffic import play
from benchmarks.speed import system

WARM_UP = 2
"""Batches that each server gets before the clock starts."""


def batches(count: int, kilobytes_per_run: int, recordings: Path | None = None) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "h.gz")
        if recordings:
            write_conversations(path, recordings, 512 // 3 * (count + 1))  # A run has three spans or more.
        else:
            write_history(path, islice(play(system(60, 2000)), 44 * count), kilobytes_per_run)
        with gzip.open(path) as lines:
            return [protobuf_of(json.loads(line)) for line in islice(lines, count)]


def whobroke(folder: Path):
    words = [sys.executable, "-m", "whobroke", "serve", "--port", port := peers.free_port(), "--store", "store.db"]
    return peers.answering(words, folder, port, "/healthz")


class Server:
    def __init__(self, running: peers.Running) -> None:
        self.process, self.url = psutil.Process(running.process.pid), running.url

    def request(self, path: str, body: bytes | None = None) -> bytes:
        headers = {"content-type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=300)) as connection:
            connection.request("POST" if body else "GET", path, body, headers)
            if (answer := connection.getresponse()).status != 200:
                sys.exit(f"{path} was answered with {answer.status}")
            return answer.read()

    def stats(self) -> dict:
        return json.loads(self.request("/api/v1/stats"))

    def children(self) -> list[psutil.Process]:
        return self.process.children(recursive=True)

    def _total(self, of) -> float:
        total = 0.0
        for each in (self.process, *self.children()):
            with suppress(psutil.Error):
                total += of(each)
        return total

    def cpu(self) -> float:
        return self._total(lambda each: sum(each.cpu_times()[:4]))

    def megabytes(self) -> float:
        return self._total(lambda each: each.memory_info().rss / 1e6)


def one_round(start, bodies: list[bytes]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        with start(folder := Path(name)) as running:
            server, ours, memory = Server(running), start is whobroke, 0.0

            def send(some: list[bytes]) -> None:
                nonlocal memory
                for body in some:
                    server.request("/v1/traces", body)
                    memory = max(memory, server.megabytes())

            def settle(*, tick: bool) -> None:
                nonlocal memory
                while ours and (
                    server.stats()["traces_waiting"] or (tick and not server.stats()["verdict_is_current"])
                ):
                    memory = max(memory, server.megabytes())
                    time.sleep(0.25)
                while ours and tick and server.children():
                    time.sleep(0.1)

            send(bodies[:WARM_UP])
            settle(tick=True)
            before, began, spans = server.cpu(), time.perf_counter(), 512 * (len(bodies) - WARM_UP)
            own = sum(server.process.cpu_times()[:2])
            send(bodies[WARM_UP:])
            acknowledged = time.perf_counter() - began
            settle(tick=False)
            cpu = sum(server.process.cpu_times()[:2]) - own if ours else server.cpu() - before
            settle(tick=True)
            with_tick = server.cpu() - before
        with closing(sqlite3.connect(next(folder.glob("*.db")))) as database:
            stored = database.execute(f"SELECT count(*) FROM {'copies' if ours else 'spans'}").fetchone()[0]
        if stored != 512 * len(bodies):
            sys.exit(f"{stored} spans were stored, of {512 * len(bodies)}")
        disk = sum(each.stat().st_size for each in folder.rglob("*") if each.is_file() and each.suffix != ".log")
    return {
        "spans per CPU-second": spans / cpu,
        "  with the ticks": spans / with_tick,
        "spans a second, one sender": spans / acknowledged,
        "peak memory, MB": memory,
        "disk, bytes a span": disk / stored,
        "start, seconds": running.seconds_to_start,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--recordings", type=Path, help="real runs to make conversations of: see conversations.py")
    options = parser.parse_args()
    cases = [("small spans", 60, 0, None), ("prompts that do not repeat", 20, 150, None)]
    cases += [("conversations of real text", 20, 0, options.recordings)] if options.recordings else []
    for title, count, kilobytes, recordings in cases:
        bodies = batches(WARM_UP + count, kilobytes, recordings)
        print(f"{title}: {512 * count:,} simulated spans of {sum(map(len, bodies)) / len(bodies) / 512:,.0f} bytes")
        rounds = [[one_round(start, bodies) for start in (whobroke, peers.mlflow)] for _ in range(options.rounds)]
        print(f"  {'median':28}{'whobroke':>10}{'MLflow':>10}  ratio")
        for name in rounds[0][0]:
            ours, theirs = (median(each[side][name] for each in rounds) for side in (0, 1))
            ratios = sorted(one[name] / other[name] for one, other in rounds)
            spread = f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"  {name:28}{ours:10,.1f}{theirs:10,.1f}  {spread}", flush=True)


if __name__ == "__main__":
    main()
