"""A quick part of `benchmarks.eval_statistics`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import eval_statistics as simulated
from whobroke.evals.gate import gate
from whobroke.evals.topology import chain
from whobroke.stats.paired import paired_interval
from whobroke.stats.power import TrialNoise, cases_for_change, correlation_within, visible_drop
from whobroke.stats.rates import bounds, pass_hat, rate_of, standard_error

SHARES = st.lists(st.integers(0, 4).map(lambda passed: passed / 4), min_size=1, max_size=30)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_five_of_five_is_no_certainty_however_often_it_is_repeated():
    for trials in (1, 100):
        assert rate_of((case, True) for case in range(5) for _ in range(trials)).interval == pytest.approx(
            (0.025**0.2, 1)
        )
    assert standard_error([1.0] * 5) is None


def test_single_trials_give_the_exact_interval():
    assert bounds([1.0] * 8 + [0.0] * 2) == pytest.approx((0.4439, 0.9748), abs=1e-4)


@given(SHARES)
def test_an_interval_holds_its_estimate(values):
    low, high = bounds(values)
    assert 0 <= low <= np.mean(values) <= high <= 1
    hats = [pass_hat([(int(value * 4), 4) for value in values], k).value for k in (1, 2, 3, 4)]
    assert hats == sorted(hats, reverse=True)


@given(SHARES, st.randoms())
def test_swapping_the_sides_mirrors_a_difference(values, random):
    differences = [value * random.choice([-1, 1]) for value in values]
    low, high = paired_interval(differences)
    assert low <= np.mean(differences) + 1e-9
    assert np.mean(differences) <= high + 1e-9
    assert paired_interval([-each for each in differences]) == pytest.approx((-high, -low), abs=0.05)


@pytest.mark.parametrize("kind", simulated.KINDS)
@pytest.mark.parametrize(("cases", "trials"), [(5, 1), (10, 10), (40, 3), (1000, 1)])
def test_coverage(rng, kind, cases, trials):
    assert min(simulated.coverage(rng, kind, rate, cases, trials, 800) for rate in (0.01, 0.6, 0.9, 0.995)) >= 0.93


@pytest.mark.parametrize(("rate", "cases", "trials"), [(0.5, 40, 1), (0.9, 40, 3), (0.98, 300, 1)])
def test_an_unchanged_system_is_rarely_called_changed(rng, rate, cases, trials):
    assert sum(simulated.comparisons(rng, "spread", rate, cases, trials, 0, False, 500)[1:]) <= 0.05


@pytest.mark.parametrize(("kind", "trials", "whole"), [("alike", 1, False), ("fixed", 3, True)])
def test_what_is_planned_or_said_to_be_visible_is_found(rng, kind, trials, whole):
    noise = TrialNoise(0.85, trials)
    for cases, drop in ((cases_for_change(noise, 0.15), 0.15), (40, visible_drop(noise, 40))):
        assert simulated.comparisons(rng, kind, 0.85, cases, trials, drop, whole, 400)[1] >= 0.8


def test_a_gate_catches_the_rate_that_it_says(rng):
    caught = gate([(str(case), case < 37) for case in range(40)], 0.8, False).catches_rate
    assert np.mean(rng.binomial(40, caught, 20_000) < 32) == pytest.approx(0.8, abs=0.01)


def test_the_correlation_of_a_cases_trials(rng):
    passes = rng.binomial(4, simulated.chances(rng, "spread", 0.6, 4000))
    assert correlation_within([(passed, 4) for passed in passes]) == pytest.approx(1 / 3, abs=0.03)


def test_the_gap_kappa_and_the_correction_cover(rng):
    assert simulated.gap_coverage(rng, chain("a", "b", "c"), 0.9, 40, 150) >= 0.93
    assert min(simulated.judge_coverage(rng, 0.7, 0.9, 0.2, 60, 100)) >= 0.92
