"""The CPU time of a check on simulated runs of 150 KB, with the content signals and without them."""

import argparse
import os
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.calibration import table
from benchmarks.content import system_with
from benchmarks.history import write_history
from benchmarks.simulation.languages import LANGUAGES, word
from benchmarks.simulation.traffic import START, play
from whobroke.batch.histories import gather
from whobroke.engine.baselines import Plan
from whobroke.ingest.selection import Selection
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.signals.builtin import carrying
from whobroke.signals.builtin.traffic import Requests
from whobroke.signals.content.learner import Content
from whobroke.verdict.check import judge


def with_documents(runs: Iterator[Run], kilobytes: int) -> Iterator[Run]:
    """The tools of each run also return so much prose, in which one word in twenty is a figure."""
    rng = random.Random(0)
    drawn = (word(LANGUAGES[0], f"free {int(5000 ** rng.random())}", rng) for _ in range(200_000))
    prose = " ".join(each if rng.random() < 0.95 else str(rng.randrange(10**5)) for each in drawn)
    for run in runs:
        for call in (calls := [call for call in run.calls if call.result is not None and kilobytes]):
            at = rng.randrange(len(prose) - kilobytes * 1000)
            call.result = {"found": call.result, "document": prose[at : at + kilobytes * 1000 // len(calls)]}
        yield run


def seconds_to_check(path: Path, until: int, *, content: bool) -> float:
    with ExitStack() as stack:
        for owner, name in () if content else ((Content, "note"), (Requests, "note"), (carrying, "_share_kept")):
            stack.enter_context(patch.object(owner, name, lambda *_: None))
        began = time.process_time()
        judge(gather(Selection([path], Settings()).runs(), Settings()), Settings(), Plan(until))
        return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=2)
    options, rows = parser.parse_args(), []
    for name, in_results in (("All in the models' prompts", 0), ("A third in the tools' results", 50)):
        runs = list(islice(play(system_with("stuck", 100)), options.runs))
        until = START + (runs[-1].end - START) * 2 // 3
        with tempfile.TemporaryDirectory() as folder:
            write_history(
                path := Path(folder, "runs.jsonl.gz"), with_documents(iter(runs), in_results), 150 - in_results
            )
            runs.clear()
            rounds = [[seconds_to_check(path, until, content=c) for c in (False, True)] for _ in range(options.rounds)]
        without, with_them = map(min, zip(*rounds, strict=True))
        rows.append((name, f"{without:.1f} s", f"{with_them:.1f} s", f"{with_them / without:.2f}"))
    table(["Where the text is", "Without content signals", "With them", "Ratio"], rows)


if __name__ == "__main__":
    main()
