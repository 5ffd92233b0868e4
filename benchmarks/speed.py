"""CPU time and peak memory of `runs` and `check`, against plain parsing of the same file.

Each figure is a whole process, start-up included. The commands take turns, and the least time of each counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.conversations import write_conversations
from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault, System, draw_system
from benchmarks.simulation.traffic import START, play
from whobroke.model.clock import DAY, iso

PLAIN = "import gzip, json, sys\nfor line in gzip.open(sys.argv[1]):\n    json.loads(line)"


def system(days: int, runs_per_day: int) -> System:
    """The first drawn chain of four scored agents with two or more labels, in which a sender breaks."""
    drawn = (draw_system(seed, days, runs_per_day) for seed in range(10_000))
    wanted = ("chain", "fields", "agents", 4, 1, True)
    chosen = next(
        s for s in drawn if (s.topology, s.payloads, s.scores, len(s.agents), s.turns, len(s.labels) > 1) == wanted
    )
    chosen.shifts, chosen.faults = {}, [Fault("drops", chosen.agents[1].name, 0.65 * days, 0.8)]
    return chosen


def wide(days: int, runs_per_day: int) -> System:
    """The same chain with 50 agents and 20 labels."""
    chosen = system(days, runs_per_day)
    chosen.agents += [replace(chosen.agents[number % 4], name=f"more-{number}") for number in range(46)]
    chosen.labels = {f"label{number}": {f"v{value}": (1.0, 0.0) for value in range(4)} for number in range(20)}
    return chosen


def measure(words: list[str], folder: str) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"{' '.join(words)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def compare(path: Path, baseline_days: int, rounds: int) -> None:
    whobroke = [sys.executable, "-m", "whobroke"]
    commands = {
        "plain parsing": [sys.executable, "-c", PLAIN, str(path)],
        "runs": [*whobroke, "runs", str(path)],
        "runs --json": [*whobroke, "runs", str(path), "--json"],
        "check": [*whobroke, "check", str(path), "--baseline-until", iso(START + baseline_days * DAY), "--json"],
    }
    results = [[measure(words, str(path.parent)) for words in commands.values()] for _ in range(rounds)]
    best = [min(column) for column in zip(*results, strict=True)]
    for name, (seconds, megabytes) in zip(commands, best, strict=True):
        print(f"  {name:14} {seconds:6.2f} s  {seconds / best[0][0]:4.1f} times  {megabytes:5.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="runs of 150 KB, of which 28,000 need 3 GB of disk")
    parser.add_argument("--recordings", type=Path, help="real runs to make conversations of: see conversations.py")
    parser.add_argument("--runs", type=int, default=28_000, help="how many, with --large or --recordings")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "history.jsonl.gz")
        runs, large = options.runs, options.large or options.recordings
        if options.recordings:
            spans = write_conversations(path, options.recordings, runs, runs // 14)
        elif options.large:
            spans = write_history(path, islice(play(system(15, runs // 14)), runs), kilobytes_per_run=150)
        else:
            spans = write_history(path, play(system(28, 300)))
        print(f"{spans:,} simulated spans, {path.stat().st_size / 1e6:,.0f} MB gzipped")
        compare(path, 7 if large else 14, 1 if large else options.rounds)


if __name__ == "__main__":
    main()
