"""The harness's own CPU time per trial of an empty target, beside that of pydantic-evals.

pip install pydantic-evals; python -m benchmarks.eval_overhead [--trials 10000]

Each side runs in a process of its own, checks for equality, and computes its averages. Imports are not counted.
whobroke also captures spans and writes its results file.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def plain(value):
    return value


async def awaited(value):
    return value


def ours(target, trials):
    import scipy.special  # noqa: F401

    import whobroke.evals.sessions
    import whobroke.evals.summary  # noqa: F401
    from whobroke.evals import Case, Suite, checks, run

    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        suite = Suite("empty", target=target, cases=[Case(n, n) for n in range(trials)], checks=[checks.exact()])
        assert run(suite, out=Path(folder, "results.jsonl")).report["passed"] == trials
        return time.process_time() - started


def theirs(target, trials):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    started = time.process_time()
    cases = [Case(inputs=n, expected_output=n) for n in range(trials)]
    dataset = Dataset(name="empty", cases=cases, evaluators=[EqualsExpected()])
    assert dataset.evaluate_sync(target, max_concurrency=4, progress=False).averages().assertions == 1
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(globals()[options.one[0]](globals()[options.one[1]], options.trials))
        return
    for target, title in (("plain", "sync"), ("awaited", "async")):
        command = [sys.executable, "-m", "benchmarks.eval_overhead", "--trials", str(options.trials), "--one"]
        rounds = [
            [float(subprocess.check_output([*command, side, target])) for side in ("ours", "theirs")] for _ in range(3)
        ]
        mine, other = (min(side) / options.trials * 1e6 for side in zip(*rounds, strict=True))
        print(f"{title} target: whobroke {mine:.0f} µs a trial, pydantic-evals {other:.0f} µs (best of 3)")


if __name__ == "__main__":
    main()
