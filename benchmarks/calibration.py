"""False alarms, detection and the honesty of the confidence, on random simulated systems.

It also prints the constants for `whobroke.debug.confidence` that fit these systems best. Take them only from a run with
`--fit`, which uses the systems that the method was developed on. Without it, the report uses other seeds.
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from math import inf, log, sqrt
from pathlib import Path
from statistics import fmean, median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.simulation.systems import System, seeds_from
from benchmarks.simulation.trials import HEALTHY_DAYS, Trial, Verdict, compare_batches, run_trial
from whobroke.debug.confidence import GATE, confidences
from whobroke.stats.intervals import wilson

FIT_SEEDS = range(300), range(1000, 1050)
REPORT_SEEDS = range(10_000, 10_320), range(11_000, 11_070)
BUSY = ((12_000, True, 30_000), (12_001, False, 8_000))
BANDS = ((0, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1.01))
GROUPS: dict[str, Callable[[System], bool]] = {
    "All systems": lambda system: True,
    "Agents are scored": lambda system: system.scores == "agents",
    "Only runs are scored": lambda system: system.scores == "run",
    "Unscored, prose hand-offs": lambda system: system.scores == "none" and system.payloads == "prose",
    "Unscored, fields or shared state": lambda s: s.scores == "none" and s.payloads in ("fields", "state"),
    "Unscored, no payloads": lambda system: system.scores == "none" and system.payloads == "none",
}


def rate(flags: Sequence[bool]) -> str:
    if not flags:
        return "none"
    low, high = wilson(fmean(flags), len(flags))
    return f"{sum(flags)}/{len(flags)}, {fmean(flags):.0%} ({low:.0%} to {high:.0%})"


def per_20_months(count: int, systems: int) -> str:
    """With the score interval for a Poisson count."""
    months = systems * HEALTHY_DAYS / 30
    low, high = (20 * (count + 1.92 + side * 1.96 * sqrt(count + 0.96)) / max(months, 1) for side in (-1, 1))
    return f"{count} in {months:.0f} months: {20 * count / max(months, 1):.2f} ({max(low, 0):.2f} to {high:.2f})"


def confidence(verdict: Verdict) -> float:
    return round(confidences([verdict.share])[0], 2)


def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def report(faulty: list[Trial], healthy: list[Trial]) -> None:
    rows = []
    for name, belongs in GROUPS.items():
        broken, quiet = ([trial for trial in trials if belongs(trial.system)] for trials in (faulty, healthy))
        delays = [delay for trial in broken for delay in trial.delays]
        found = [delay for delay in delays if delay is not None]
        verdicts = [verdict for trial in broken + quiet for verdict in trial.verdicts if verdict.when == "final"]
        rows.append(
            (
                name,
                per_20_months(sum(trial.false_incidents for trial in quiet), len(quiet)),
                rate([delay is not None for delay in delays]),
                f"{median(found):.0f} h" if found else "none",
                rate([verdict.true for verdict in verdicts if confidence(verdict) >= GATE]),
            )
        )
    blamed = [trial.sigma_true for trial in faulty]
    alarms = per_20_months(sum(trial.sigma_alarms for trial in healthy), len(healthy))
    sure = rate([bool(each) for each in blamed if each is not None])
    rows.append(("All systems, by the two-sigma rule", alarms, rate(list(map(bool, blamed))), "", sure))
    table(["", "False incidents per 20 healthy months", "Faults named", "Median delay", "True at 0.7 or more"], rows)

    rows = []
    for when, (low, high) in product(("opened", "final"), BANDS):
        verdicts = [v for trial in faulty + healthy for v in trial.verdicts if v.when == when]
        band = [verdict for verdict in verdicts if low <= confidence(verdict) < high]
        stated = f"{fmean(map(confidence, band)):.2f}" if band else ""
        rows.append((when, f"{low:.1f} to {min(high, 1):.1f}", stated, rate([verdict.true for verdict in band])))
    table(["Verdict", "Confidence", "Stated, on average", "True"], rows)

    kinds = defaultdict(list)
    for trial in faulty:
        for fault, delay in zip(trial.system.faults, trial.delays, strict=True):
            kinds[f"{fault.component.partition('-')[0]}: {fault.kind}"].append(delay is not None)
    table(["Fault", "Named"], [(kind, rate(named)) for kind, named in sorted(kinds.items())])


def fit(trials: list[Trial]) -> None:
    verdicts = [verdict for trial in trials for verdict in trial.verdicts]

    def likelihood(pair: tuple[float, float]) -> float:
        stated = (confidences([verdict.share], *pair)[0] for verdict in verdicts)
        return sum(log(p if verdict.true else 1 - p) for p, verdict in zip(stated, verdicts, strict=True))

    slope, odds = max(
        product([step / 20 for step in range(10, 41)], [step / 20 for step in range(3, 41)]), key=likelihood
    )
    print(f"SLOPE = {slope}, ODDS = {odds}, from {len(verdicts)} verdicts")


def batches(pool: ProcessPoolExecutor, seeds: range) -> None:
    healthy, faulty = (
        list(pool.map(compare_batches, seeds, [each] * len(seeds), chunksize=8)) for each in (False, True)
    )
    visible = [(s, named) for s, named in faulty if s.scores == "agents" and s.payloads != "none"]
    rows = [
        ("Two healthy batches raise an alarm", rate([bool(named) for _, named in healthy])),
        ("A large fault raises an alarm", rate([bool(named) for _, named in faulty])),
        ("A large fault is named", rate([system.faults[0].component in named for system, named in faulty])),
        ("The same, with scored agents and payloads", rate([s.faults[0].component in named for s, named in visible])),
    ]
    table(["200 runs against 200", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--part", choices=["histories", "batches", "busy"], action="append")
    parser.add_argument("--cache", type=Path, help="an existing folder in which to keep the measured histories")
    parser.add_argument("--systems", type=int, nargs=2, metavar=("FAULTY", "HEALTHY"), help="for a shorter run")
    parser.add_argument("--most-runs", type=float, default=inf, help="leave out systems with more runs a day")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    parts = options.part or ["histories", "batches", "busy"]
    seeds = FIT_SEEDS if options.fit else REPORT_SEEDS
    with ProcessPoolExecutor(options.workers) as pool:
        if "histories" in parts:
            counts = options.systems or map(len, seeds)
            chosen = [seeds_from(each.start, n, options.most_runs) for each, n in zip(seeds, counts, strict=True)]
            faulty, healthy = (
                list(pool.map(run_trial, each, [not index] * len(each), [options.cache] * len(each)))
                for index, each in enumerate(chosen)
            )
            report(faulty, healthy)
            fit(faulty + healthy)
        if "batches" in parts:
            batches(pool, range(seeds[0].start + 5000, seeds[0].start + 5400))
        if "busy" in parts and not options.fit:
            trials = [pool.submit(run_trial, seed, faulty, options.cache, volume) for seed, faulty, volume in BUSY]
            rows = [
                (
                    f"{trial.system.runs_per_day:,}",
                    ", ".join(f"{fault.component.partition('-')[0]}: {fault.kind}" for fault in trial.system.faults)
                    or "none",
                    ", ".join("missed" if delay is None else f"{delay:.0f} h" for delay in trial.delays),
                    sum(not verdict.true for verdict in trial.verdicts if verdict.when == "final"),
                )
                for trial in (each.result() for each in trials)
            ]
            table(["Runs a day", "Faults", "Delay", "Wrong incidents"], rows)


if __name__ == "__main__":
    main()
