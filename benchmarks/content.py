"""Faults that show only in what is said, and harmless changes to it, on random simulated systems with no scores.

Without `--held-back` it uses the kinds that the signals were developed on. Give `--first-seed` for other systems.
"""

import argparse
import os
import random
from concurrent.futures import ProcessPoolExecutor
from statistics import median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.calibration import confidence, rate, table
from benchmarks.simulation import prose
from benchmarks.simulation.systems import BASELINE_DAYS, Deploy, Fault, System, add_change, content_faults, draw_system
from benchmarks.simulation.traffic import play
from benchmarks.simulation.trials import SETTINGS, Trial, table_of, trial_of
from whobroke.debug.confidence import GATE
from whobroke.measure.record import record_of

WATCHED_DAYS, RUNS_PER_DAY = 6, 150


def system_with(kind: str, seed: int) -> System:
    """The first drawn system that speaks prose and can have this fault or change."""
    rng, onset = random.Random(f"{kind}/{seed}"), BASELINE_DAYS + 1.4
    while True:
        system = draw_system(rng.randrange(10**9), BASELINE_DAYS + WATCHED_DAYS, RUNS_PER_DAY)
        if not (system.prose and system.scores == "none"):
            continue
        system.prose.changes, system.shifts = {}, {}
        if kind in prose.CHANGES + prose.HELD_BACK_CHANGES:
            add_change(system, kind, onset, rng)
            return system
        for _, components in content_faults(system, (kind,)):
            system.faults = [Fault(kind, component := rng.choice(components), onset, rng.uniform(0.6, 1))]
            system.deploys += [Deploy(onset, component)] * (component.startswith("agent") and rng.random() < 0.5)
            system.deploys.sort(key=lambda deploy: deploy.day)
            return system


def run(kind: str, seed: int) -> Trial:
    system = system_with(kind, seed)
    return trial_of(system, table_of(record_of(each, SETTINGS) for each in play(system)))


def is_right(trial: Trial) -> bool:
    return None not in trial.delays and all(each.true for each in trial.verdicts if each.when == "final")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-back", action="store_true")
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--systems", type=int, default=5, help="for each kind")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    faults, changes = (
        (prose.HELD_BACK_TOOL_FAULTS + prose.HELD_BACK_AGENT_FAULTS, prose.HELD_BACK_CHANGES)
        if options.held_back
        else (prose.TOOL_FAULTS + prose.AGENT_FAULTS, prose.CHANGES)
    )
    seeds = range(options.first_seed, options.first_seed + options.systems)
    with ProcessPoolExecutor(options.workers) as pool:
        trials = {kind: list(pool.map(run, [kind] * len(seeds), seeds)) for kind in faults + changes}
    rows = []
    for name, kinds in (*((kind, (kind,)) for kind in trials), ("All faults", faults), ("All changes", changes)):
        own = [trial for kind in kinds for trial in trials[kind]]
        delays = [delay for trial in own for delay in trial.delays if delay is not None]
        sure = [v.true for trial in own for v in trial.verdicts if v.when == "final" and confidence(v) >= GATE]
        rows.append((name, rate(list(map(is_right, own))), f"{median(delays):.0f} h" if delays else "", rate(sure)))
    table(["Fault or harmless change", "Named alone, or quiet", "Median delay", "True at 0.7 or more"], rows)


if __name__ == "__main__":
    main()
