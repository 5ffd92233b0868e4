import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from whobroke.stats.intervals import of_mean, wilson
from whobroke.stats.shift import Comparison, Noise, smallest_shift, z_score
from whobroke.stats.variance import between_day_variance, within_cluster_correlation

RATE = Noise(True, 0.0, 1.0, 1.0, 0.0, 0.0)


def test_wilson_matches_the_published_interval_and_knows_nothing_of_no_runs():
    assert wilson(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 0) == (0, 1)


@pytest.mark.parametrize("n", [2, 3, 8, 100])
def test_the_interval_of_a_mean_covers_95_per_cent(n):
    samples = np.random.default_rng(n).normal(size=(4000, n))
    intervals = [of_mean(row.mean(), row.std(ddof=1), n) for row in samples]
    assert np.mean([low < 0 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(("p", "n"), [(0.01, 200), (0.1, 50), (0.5, 400)])
def test_z_is_no_heavier_than_normal_in_the_tail_even_for_rare_events(p, n):
    rng = np.random.default_rng(0)
    before, after = rng.binomial(3000, p, 200_000) / 3000, rng.binomial(n, p, 200_000) / n
    z = z_score(RATE, Comparison(before, after - before, n, 24, 3000, 336))
    assert 0.0005 < np.mean(z > 3) < 0.002


@given(st.floats(0.001, 0.5), st.floats(0.001, 0.4), st.integers(10, 10**5))
def test_more_noise_or_longer_conversations_never_add_certainty(p, shift, n):
    seen = Comparison(p, shift, n, 24, 1000, 336)
    plain = z_score(RATE, seen)
    assert 0 < z_score(RATE._replace(day_variance=0.01), seen) < plain
    assert z_score(RATE._replace(correlation=1.0), seen._replace(cluster=4)) == pytest.approx(plain / 2)


def test_the_smallest_shift_is_the_one_that_reaches_z():
    seen = Comparison(0.05, 0, 300, 24, 4000, 336)
    assert z_score(RATE, seen._replace(shift=smallest_shift(RATE, seen, 1, 4))) == pytest.approx(4, abs=0.1)
    assert smallest_shift(RATE, seen._replace(n=1), 1, 4) is None


def test_variance_is_split_between_days_and_conversations():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(2000), 5)
    residuals = rng.normal(0, 0.5, 2000)[group] + rng.normal(size=len(group))
    assert between_day_variance(residuals, group, 1.0)[0] == pytest.approx(0.25, abs=0.04)
    assert within_cluster_correlation(residuals, group) == pytest.approx((0.2, 5), abs=0.04)
