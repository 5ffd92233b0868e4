"""The service is sent 15 days of runs as fast as it measures them, and then one more hour. It needs Linux.

The runs are 1,600 simulated ones, repeated under fresh ids. Each 200,000 need 1 GB of disk.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from benchmarks.side_by_side import Server, whobroke
from benchmarks.soak import RUNS_IN_A_BATCH, as_of, templates
from whobroke.model.clock import DAY, HOUR, last_whole_hour

HISTORY = 15 * DAY


class Filling:
    def __init__(self, server: Server, batches: list[bytes], runs: int) -> None:
        self.server, self.batches, self.step = server, batches, HISTORY * RUNS_IN_A_BATCH // runs
        self.rng, self.peak = random.Random(0), 0.0

    def wait(self, done) -> None:
        while True:
            self.peak = max(self.peak, self.server.megabytes())
            if done(self.server.stats()):
                return
            time.sleep(0.25)

    def send(self, since: int, until: int) -> None:
        """Returns when all of it is measured."""
        for number, now in enumerate(range(since, until, self.step)):
            for body in as_of(now, self.rng.choice(self.batches), self.rng)[0]:
                self.server.request("/v1/traces", body)
            if not number % 20:
                self.wait(lambda stats: stats["traces_waiting"] < 5000)
        self.wait(lambda stats: not stats["traces_waiting"])

    def ticks(self) -> float:
        """The CPU seconds of all of them so far, once the verdict is current."""
        self.wait(lambda stats: stats["verdict_is_current"] and not self.server.children())
        return sum(self.server.process.cpu_times()[2:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200_000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name, whobroke(folder := Path(name)) as running:
        server = Server(running)
        filling, last = Filling(server, templates(folder), runs), last_whole_hour(time.time_ns()) - HOUR
        began = time.perf_counter()
        filling.send(last - HISTORY, last)
        seconds, before, stats = time.perf_counter() - began, filling.ticks(), server.stats()
        print(f"{stats['runs']:,} simulated runs of {stats['spans']:,} spans, over 15 days")
        print(f"  stored and measured   {stats['spans'] / seconds:,.0f} spans a second, for {seconds:,.0f} s")
        print(f"  disk                  {stats['bytes'] / 1e6:,.0f} MB, {stats['bytes'] / stats['spans']:,.0f} a span")
        print(f"  ticks meanwhile       {before:,.0f} s of CPU, {filling.peak:,.0f} MB with the service", flush=True)
        filling.peak = 0
        filling.send(last, last + HOUR)
        print(f"  after one more hour   {filling.ticks() - before:,.0f} s of CPU, {filling.peak:,.0f} MB")
        print(f"  the service alone     {server.process.memory_info().rss / 1e6:,.0f} MB")
        for page in ("/", "/runs", "/runs?status=error", "/api/v1/verdict"):
            began = time.perf_counter()
            server.request(page)
            print(f"  {page:22}{1000 * (time.perf_counter() - began):,.0f} ms")


if __name__ == "__main__":
    main()
