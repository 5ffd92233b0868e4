"""What ten times the spans cost: `check` on a file, on one core and on all, an hourly tick, and a cluster.

Memory is the peak of the whole tree of processes, sampled ten times a second. It needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import peers
from benchmarks.history import as_exported, write_history
from benchmarks.service import peak_megabytes
from benchmarks.simulation.traffic import START, play
from benchmarks.speed import PLAIN, system, wide
from whobroke.model.clock import DAY, HOUR
from whobroke.store.database import DEFAULT_STORE

WHOBROKE = [sys.executable, "-m", "whobroke"]


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:6.1f} s {self.cpu:6.1f} s of CPU {self.megabytes:6.0f} MB"


def cost(words: list, folder: Path, env: dict[str, str] | None = None) -> Cost:
    """What it prints goes to `out` in the folder."""
    began, peak = time.perf_counter(), 0.0
    with (folder / "out").open("w") as out:
        process = psutil.Popen(words, stdout=out, stderr=subprocess.DEVNULL, cwd=folder, env=os.environ | (env or {}))
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    if os.waitstatus_to_exitcode(ended[1]) not in (0, 1):
        sys.exit(f"{words} failed")
    return Cost(time.perf_counter() - began, ended[2].ru_utime + ended[2].ru_stime, peak / 1e6)


def on_files(folder: Path) -> None:
    for runs_per_day in (300, 3000):
        print(f"{write_history(folder / 'h.gz', play(system(28, runs_per_day))):,} simulated spans in a file")
        print(f"  plain parsing        {cost([sys.executable, '-c', PLAIN, 'h.gz'], folder)}")
        check = [*WHOBROKE, "check", "h.gz", "--json"]
        print(f"  check                {min(cost(check, folder) for _ in range(3 if runs_per_day < 1000 else 1))}")
        report = (folder / "out").read_text()
        print(f"  check on one core    {cost(check, folder, {'WHOBROKE_CORES': '1'})}", flush=True)
        if (folder / "out").read_text() != report:
            sys.exit("the reports differ")


def on_stores(folder: Path) -> None:
    """The stores differ in their days alone, so each new hour brings as much. The last hour has a new field."""
    for make, runs_per_day in ((system, 1250), (wide, 50)):
        worst = []
        for days in (16, 160):
            chosen = make(days, runs_per_day)
            chosen.faults[0].onset = days - 1.5
            runs, last, store = list(play(chosen)), START + days * DAY, ["--store", f"{make.__name__}-{days}.db"]
            for turn in (run.turns[0] for run in runs if run.end > last - HOUR):
                turn.output = turn.output | {"new_field": 1}
            ticks = []
            for low, high in ((0, last - 3 * HOUR), *((last - n * HOUR, last - (n - 1) * HOUR) for n in (3, 2, 1))):
                if write_history(folder / "h.gz", (run for run in runs if low < run.end <= high)):
                    cost([*WHOBROKE, "import", "h.gz", *store], folder)
                    ticks.append(cost([*WHOBROKE, "check", *store, "--json"], folder))
            print(f"{len(runs):,} simulated runs in a store: {len(chosen.agents)} agents, {days} days")
            print(f"  the first tick       {ticks[0]}")
            print("".join(f"  one more hour        {each}\n" for each in ticks[1:]), end="", flush=True)
            worst.append(Cost(*map(max, zip(*ticks[1:], strict=True))))
        short, long = worst
        print(f"Ten times the history: {long.cpu / short.cpu:.2f} times the CPU", end=", ")
        print(f"and {long.megabytes / short.megabytes:.2f} times the memory", flush=True)


def on_a_cluster(folder: Path) -> None:
    spans = write_history(folder / "h.gz", play(system(28, 3000)))
    for name, data in as_exported(folder / "h.gz"):
        (path := folder / "bucket" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    print(f"{spans:,} simulated spans in an exporter's objects, a tenth of them twice")
    print(f"  check, no cluster    {cost([*WHOBROKE, 'check', 'bucket', '--json'], folder)}")
    report = (folder / "out").read_text()
    with peers.dask(folder, 2) as dask:
        words = [*WHOBROKE, "check", "bucket", "--json", "--cluster", dask.address, "--parquet", "parquet"]
        print(f"  the command          {cost(words, folder)}")
        for worker in dask.workers:
            cpu = sum(psutil.Process(worker.pid).cpu_times()[:2])
            print(f"  a worker             {cpu:15.1f} s of CPU {peak_megabytes(worker.pid):6.0f} MB")
    sizes = (
        sum(each.stat().st_size for each in (folder / name).rglob("*.*")) / spans for name in ("bucket", "parquet")
    )
    print("  bytes a span: {:.0f} in the objects, {:.0f} in Parquet".format(*sizes))
    if (folder / "out").read_text() != report:
        sys.exit("the reports differ")


def day_by_day(folder: Path) -> None:
    """A cluster reads a bucket for a store. Each day's objects appear, are pulled, and are judged."""
    write_history(folder / "h.gz", play(system(5, 6000)))
    with peers.dask(folder, 2) as dask:
        (folder / "whobroke.toml").write_text(f'cluster = "{dask.address}"\n')
        workers = [psutil.Process(each.pid) for each in dask.workers]
        for day, objects in groupby(as_exported(folder / "h.gz"), lambda each: each[0].partition("/hour")[0]):
            for name, data in objects:
                (path := folder / "lake" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            before = sum(sum(each.cpu_times()[:2]) for each in workers)
            pull = cost([*WHOBROKE, "pull", (folder / "lake").as_uri()], folder)
            check = cost([*WHOBROKE, "check", "--json"], folder)
            theirs = sum(sum(each.cpu_times()[:2]) for each in workers) - before
            runs, size = json.loads((folder / "out").read_text())["runs"], (folder / DEFAULT_STORE).stat().st_size
            print(f"{day}: {runs:,} simulated runs in {size / 1e6:.0f} MB; the workers took {theirs:.1f} s of CPU")
            print(f"  pull                 {pull}\n  check                {check}", flush=True)


def to_start() -> None:
    def once(words: list[str]) -> float:
        began = time.perf_counter()
        subprocess.run(words, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    commands = [sys.executable, "-c", ""], [str(Path(sys.executable).with_name("whobroke")), "--help"]
    bare, ours = map(min, zip(*([once(words) for words in commands] for _ in range(30)), strict=True))
    print(f"whobroke --help {1000 * ours:.0f} ms, bare Python {1000 * bare:.0f} ms: {ours / bare:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["start", "files", "stores", "cluster", "days"])
    part = parser.parse_args().part
    with tempfile.TemporaryDirectory() as folder:
        for name, work in (
            ("start", lambda _: to_start()),
            ("files", on_files),
            ("stores", on_stores),
            ("cluster", on_a_cluster),
            ("days", day_by_day),
        ):
            if part in (None, name):
                work(Path(folder))


if __name__ == "__main__":
    main()
