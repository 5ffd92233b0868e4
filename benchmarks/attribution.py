"""How often `explain` names the labelled agent and step, on folders of labelled transcripts.

A folder has `labels.csv` (file, subset, agent, step) and the transcripts that it names. Beside the weights that ship,
it fits them from zero on nine tenths of the tasks and scores the rest, and scores rules that read nothing.
"""

import argparse
import csv
import random
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.calibration import rate, table
from whobroke.debug.one_run.ranking import rank
from whobroke.debug.one_run.signs import WEIGHTS, read_signs
from whobroke.ingest.transcript import read_transcript
from whobroke.model.path import Path as Steps
from whobroke.model.settings import Settings
from whobroke.signals.findings import find, language

SETTINGS, FOLDS, RIDGE = Settings(), 10, 1.0


class Case(NamedTuple):
    group: str
    subset: str
    path: Steps
    agent: str
    step: int
    signs: np.ndarray
    of_agent: np.ndarray
    of_step: np.ndarray


def load(folder: Path) -> list[Case]:
    cases = []
    with (folder / "labels.csv").open(encoding="utf-8") as labels:
        for row in csv.DictReader(labels):
            with (folder / row["file"]).open("rb") as file:
                path = read_transcript(file, row["file"])
            path.run.findings, signs = find(path, SETTINGS), read_signs(path.steps, SETTINGS)
            values = np.array([[each.values.get(name, 0.0) for name in WEIGHTS] for each in signs])
            ours = np.array([each.step.agent == row["agent"] for each in signs])
            at = np.array([each.step.number == int(row["step"]) for each in signs])
            cases.append(
                Case(folder.name, row["subset"], path, row["agent"], int(row["step"]), values, ours, ours & at)
            )
    return cases


def tasks(cases: list[Case]) -> list[int]:
    """Runs of one task share a fold: those whose opening has nearly all the rarer words of a shorter one."""
    openings = [language.words(next(s for s in case.path.steps if s.kind != "system")) for case in cases]
    counts = Counter(word for opening in openings for word in opening)
    rare = [{word for word in opening if counts[word] <= len(cases) / 8} for opening in openings]
    found = list(range(len(cases)))
    for one, ours in enumerate(rare):
        for other, theirs in enumerate(rare[:one]):
            if len(ours & theirs) >= max(2, 0.8 * min(len(ours), len(theirs))):
                found = [found[other] if each == found[one] else each for each in found]
    return found


def fit(cases: list[Case]) -> dict[str, float]:
    """The likelihood of the labelled agent and of the labelled step, with a ridge towards zero."""
    weights = np.zeros(len(WEIGHTS))
    for _ in range(400):
        slope = -RIDGE * weights
        for case in cases:
            odds = np.exp(case.signs @ weights)
            for right in (each for each in (case.of_agent, case.of_step) if each.any()):
                slope += (odds * right / (odds @ right) - odds / odds.sum()) @ case.signs / 2
        weights += 0.5 * slope / len(cases)
    return dict(zip(WEIGHTS, weights.tolist(), strict=True))


def answer(case: Case, weights: dict[str, float]) -> tuple[str, int, float]:
    cause = rank([case.path], SETTINGS, None, weights)[0]
    return cause.component, cause.step, cause.confidence


def cross_validated(cases: list[Case]) -> list[tuple[str, int, float]]:
    task = tasks(cases)
    order = random.Random(0).sample(sorted(set(task)), len(set(task)))
    folds = [order.index(each) % FOLDS for each in task]
    fitted = {fold: fit([c for c, own in zip(cases, folds, strict=True) if own != fold]) for fold in set(folds)}
    return [answer(case, fitted[fold]) for case, fold in zip(cases, folds, strict=True)]


def most(case: Case, size) -> tuple[str, int, float]:
    said = Counter()
    for step in case.path.steps:
        said[step.agent] += size(step) * (step.kind in ("message", "request"))
    agent = said.most_common(1)[0][0]
    return agent, next(step.number for step in case.path.steps if step.agent == agent), 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    cases = [case for folder in parser.parse_args().folders for case in load(folder)]
    methods = {
        "As shipped": [answer(case, WEIGHTS) for case in cases],
        "Weights fitted, cross-validated": cross_validated(cases),
        "Most messages, at its first": [most(case, lambda _: 1) for case in cases],
        "Most characters, at its first": [most(case, lambda step: len(step.content or "")) for case in cases],
    }
    rows = []
    for name in dict.fromkeys(name for case in cases for name in (case.group, case.subset)):
        for method, answers in methods.items():
            own = [(c, a) for c, a in zip(cases, answers, strict=True) if name in (c.group, c.subset)]
            stated = f"{np.mean([a[2] for _, a in own]):.2f}" if own[0][1][2] else ""
            rows.append(
                (name, method, rate([a[0] == c.agent for c, a in own]), rate([a[1] == c.step for c, a in own]), stated)
            )
    table(["Set", "Method", "Agent", "Step", "Mean confidence"], rows)
    print(f"{len(set(tasks(cases)))} tasks. Fitted on all:", {name: round(w, 1) for name, w in fit(cases).items()})


if __name__ == "__main__":
    main()
