"""Verdicts on fixes, on the random simulated systems of `benchmarks.calibration`.

`--fit` uses systems that the method was developed on. Without it, the report uses other seeds.
"""

import argparse
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median, quantiles
from typing import NamedTuple

from benchmarks.simulation.trials import engine_for

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.calibration import REPORT_SEEDS, rate, table
from benchmarks.simulation.mending import KINDS, Story
from whobroke.model.change import Decisions, FixRecord
from whobroke.model.clock import HOUR, to_datetime

FIT_SEEDS = range(120)
WITHIN = 2000
EVER = (WITHIN, 8000, 20_000)
"""A useless fix is followed until it has a verdict, or for the last of these runs or a year."""


class Outcome(NamedTuple):
    seed: int
    kind: str
    state: str
    runs: int
    hours: float
    reason: str


def follow(story: Story, kind: str, runs: int) -> Outcome:
    incident, culprit, onset, at = story.diagnosed
    measured = story.table(kind, runs)
    record = FixRecord("fix", incident, "simulated", culprit, to_datetime(onset), culprit, "code", to_datetime(at))
    (engine := engine_for(measured, decisions=Decisions(fix=[record]))).run()
    (fix,) = (each for each in engine.state.fixes if each.record)
    end = fix.decided or engine.now
    seen = int(((measured.start >= at) & (measured.end <= end)).sum())
    return Outcome(story.seed, kind, fix.state, seen, (end - at) / HOUR, fix.reason)


def outcomes(seed: int, cache: Path | None) -> list[Outcome]:
    story, found = Story(seed, cache), []
    for kind in KINDS if story.diagnosed else ():
        for runs in EVER if kind == "useless" else [WITHIN]:
            if (outcome := follow(story, kind, runs)).state != "watching":
                break
        found.append(outcome)
    return found


def delay(decided: Sequence[Outcome]) -> str:
    if len(decided) < 2:
        return ""
    runs, hours = [each.runs for each in decided], [each.hours for each in decided]
    return "; ".join(
        f"{pick(runs):,.0f} runs, {pick(hours):.0f} h" for pick in (median, lambda values: quantiles(values, n=10)[-1])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--cache", type=Path, help="an existing folder in which to keep the measured histories")
    options = parser.parse_args()
    seeds = FIT_SEEDS if options.fit else REPORT_SEEDS[0][:160]
    with ProcessPoolExecutor() as pool:
        found = [each for own in pool.map(outcomes, seeds, [options.cache] * len(seeds)) for each in own]
    rows = []
    for kind in KINDS:
        own = [each for each in found if each.kind == kind]
        right = [each for each in own if each.state == ("validated" if kind == "real" else "failed")]
        shares = (rate([each.state == state for each in own]) for state in ("validated", "failed", "watching"))
        rows.append((kind, *shares, delay(right)))
    table(["Fix", "Validated", "Failed", "Still watched", "Right verdict after (median; nine in ten)"], rows)
    for each in found if options.fit else ():
        if (each.state == "validated") != (each.kind == "real"):
            print(*each)


if __name__ == "__main__":
    main()
