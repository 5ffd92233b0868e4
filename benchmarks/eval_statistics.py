"""Seeded simulations of the eval statistics: coverage, false verdicts and power.

python -m benchmarks.eval_statistics [--repeats 2000]
"""

import argparse
from itertools import product

import numpy as np

from whobroke.evals.comparison import verdict_of
from whobroke.evals.topology import chain, vote
from whobroke.stats import agreement
from whobroke.stats.gap import gap_of
from whobroke.stats.paired import paired_interval
from whobroke.stats.power import TrialNoise, cases_for_change, visible_drop
from whobroke.stats.rates import bounds

SIZES = (5, 10, 20, 40, 100, 300, 1000)
RATES = (0.005, 0.02, 0.1, 0.3, 0.5, 0.8, 0.9, 0.98, 0.995)
KINDS = ("alike", "spread", "fixed", "few hard")


def chances(rng, kind, rate, cases):
    """Each case's own chance of passing. Their mean is `rate`."""
    if kind == "alike":
        return np.full(cases, rate)
    if kind == "spread":
        return rng.beta(2 * rate, 2 * (1 - rate), cases)
    if kind == "fixed":
        return (rng.random(cases) < rate) * 1.0
    hard = 0.6 * (1 - rate)  # A few cases always fail, and a small suite may hold none of them.
    return (rng.random(cases) >= hard) * rate / (1 - hard)


def changed(rng, before, rate, drop, whole):
    """A drop that breaks some cases altogether, or one that makes every case a little worse."""
    return before * (rng.random(len(before)) >= drop / rate) if whole else before * (1 - drop / rate)


def tried(rng, chance, trials):
    return rng.binomial(trials, chance) / trials


def remembered(function):
    """Small suites come out the same way again and again."""
    known = {}

    def call(values):
        key = np.sort(np.round(values, 9)).tobytes()
        if key not in known:
            known[key] = function(values.tolist())
        return known[key]

    return call


def coverage(rng, kind, rate, cases, trials, repeats):
    interval = remembered(bounds)
    found = [interval(tried(rng, chances(rng, kind, rate, cases), trials)) for _ in range(repeats)]
    return np.mean([low <= rate <= high for low, high in found])


def comparisons(rng, kind, rate, cases, trials, drop, whole, repeats):
    """How often the interval covers the change, and how often the verdict is worse, and better."""
    interval, found = remembered(paired_interval), []
    for _ in range(repeats):
        before = chances(rng, kind, rate, cases)
        found.append(interval(tried(rng, changed(rng, before, rate, drop, whole), trials) - tried(rng, before, trials)))
    verdicts = [verdict_of(each, None) for each in found]
    covered = np.mean([low <= -drop <= high for low, high in found])
    return covered, verdicts.count("worse") / repeats, verdicts.count("better") / repeats


def gap_coverage(rng, topology, rate, cases, repeats):
    truth = topology.reliability(dict.fromkeys(topology.agents, rate))
    covered = 0
    for _ in range(repeats):
        parts = {agent: tried(rng, np.full(cases, rate), 1).tolist() for agent in topology.agents}
        low, high = gap_of(topology.reliability, parts, tried(rng, np.full(cases, truth), 1).tolist()).interval
        covered += low <= 0 <= high
    return covered / repeats


def judge_coverage(rng, rate, hit, miss, labels, repeats):
    """Of kappa, and of the corrected rate of 200 other cases where one is given."""
    cells = np.array([[rate * hit, (1 - rate) * miss], [rate * (1 - hit), (1 - rate) * (1 - miss)]])
    kappa, kappas, rates = agreement.kappa((cells * 1e9).tolist())[0], [], []
    for _ in range(repeats):
        counts = rng.multinomial(labels, cells.ravel()).reshape(2, 2).tolist()
        low, high = agreement.kappa(counts)[1]
        kappas.append(low <= kappa <= high)
        found = agreement.corrected(counts, tried(rng, np.full(200, cells[0].sum()), 1).tolist())
        rates.append(found is None or found[1][0] <= rate <= found[1][1])
    return np.mean(kappas), np.mean(rates)


def show(title, results, pick):
    worst = pick(results, key=results.get)
    mean = np.mean(list(results.values()))
    print(f"{title}: worst {results[worst]:.1%} at {worst}; mean {mean:.1%} of {len(results)} settings", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000, help="of a rate; a quarter as many of the rest")
    repeats, rng = parser.parse_args().repeats, np.random.default_rng(1)
    fewer = repeats // 4
    grid = product(KINDS, RATES, SIZES, (1, 3, 10))
    show("A rate's interval covers", {each: coverage(rng, *each, repeats) for each in grid}, min)
    grid = product(("alike", "spread"), (0.5, 0.9, 0.98), (5, 40, 300, 1000), (1, 4))
    null = {each: sum(comparisons(rng, *each, 0, False, repeats)[1:]) for each in grid}
    show("An unchanged system is called better or worse", null, max)
    grid = product(("alike", "spread"), (0.5, 0.95), (5, 40, 1000), (1, 4), (0.03, 0.25), (False, True))
    show("A difference's interval covers", {each: comparisons(rng, *each, fewer)[0] for each in grid}, min)
    power, seen = {}, {}
    for kind, rate, trials, whole in product(KINDS[:3], (0.5, 0.8, 0.98), (1, 4), (False, True)):
        for alike, drop in ((None, 0.1), ({"alike": 0, "spread": 1 / 3, "fixed": 1}[kind], 0.25)):
            cases = cases_for_change(TrialNoise(rate, trials, alike), drop)
            power[kind, rate, cases, trials, drop, whole] = comparisons(
                rng, kind, rate, cases, trials, drop, whole, fewer
            )[1]
        if drop := visible_drop(TrialNoise(rate, trials), 40):
            seen[kind, rate, trials, round(drop, 2), whole] = comparisons(
                rng, kind, rate, 40, trials, drop, whole, fewer
            )[1]
    show("A drop is found at the planned size", power, min)
    show("The drop that 40 cases are said to see is found", seen, min)
    shapes = {"chain": chain("a", "b", "c"), "long chain": chain(*"abcdefgh"), "vote": vote("a", "b", "c")}
    grid = product(shapes, (0.7, 0.98), (5, 40, 1000))
    show("A gap's interval covers", {each: gap_coverage(rng, shapes[each[0]], *each[1:], fewer) for each in grid}, min)
    grid = product((0.5, 0.9), (0.8, 0.98), (0.02, 0.3), (10, 50, 300))
    judged = {each: judge_coverage(rng, *each, fewer) for each in grid}
    show("Kappa's interval covers", {each: found[0] for each, found in judged.items()}, min)
    show("A corrected rate's interval covers", {each: found[1] for each, found in judged.items()}, min)


if __name__ == "__main__":
    main()
