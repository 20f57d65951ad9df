import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import multivariate_normal

from saddlemix.numerics.orthant import pick_probability


def random_scores(size, rank, seed=0):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(size, rank))
    return rng.normal(size=size) / 2, factor


@pytest.mark.parametrize("size", [2, 3, 4, 5, 6, 9])
def test_agrees_with_scipy(size):
    mean, factor = random_scores(size, size)
    leads = factor[1:] - factor[0]
    expected = multivariate_normal.cdf(mean[0] - mean[1:], cov=leads @ leads.T, abseps=3e-6, rng=0)
    assert pick_probability(mean, factor @ factor.T, 0) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(
    ("size", "rank"),
    [(3, 1), (3, 3), (4, 2), (4, 4), (5, 2), (5, 3), (5, 5), (6, 3), (6, 6), (7, 4), (10, 3)],
)
def test_probabilities_sum_to_one(size, rank):
    mean, factor = random_scores(size, rank, seed=size)
    total = pick_probability(mean, factor @ factor.T, np.arange(size)).sum()
    assert total == pytest.approx(1, abs=1e-8 if size <= 7 else 5e-5)


@pytest.mark.parametrize("size", [3, 4, 5, 6, 12])
def test_scores_on_a_line_pick_the_nearest_centre(size):
    centres = np.linspace(-1, 2, size)
    expected = np.diff(ndtr(np.r_[-np.inf, (centres[1:] + centres[:-1]) / 2, np.inf]))
    found = pick_probability(-(centres**2) / 2, np.outer(centres, centres), np.arange(size))
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("size", [2, 3, 4, 100])
def test_exchangeable_scores_share_evenly(size):
    assert pick_probability(np.zeros(size), 2 * np.eye(size) + 3, 1) == pytest.approx(1 / size, abs=1e-12)


def test_many_independent_scores_with_unequal_variances():
    rng = np.random.default_rng(0)
    found = pick_probability(rng.normal(size=40), np.diag(rng.uniform(0.01, 3, 40)), np.arange(40))
    assert found.sum() == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("noise", [1e-4, 1e-8, 1e-12])
def test_nearly_singular_scores(noise):
    mean, factor = random_scores(5, 1)
    found = pick_probability(mean * noise**0.5, factor @ factor.T + noise * np.eye(5), np.arange(5))
    assert found.sum() == pytest.approx(1, abs=1e-8)


def test_ties_are_shared():
    np.testing.assert_allclose(pick_probability([1, 1, 0, 1], np.zeros((4, 4)), range(4)), [1 / 3, 1 / 3, 0, 1 / 3])
    twins = [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(pick_probability(np.zeros(3), twins, range(3)), [0.25, 0.25, 0.5])


def test_broadcasts_and_passes_nan_on():
    means = np.array([[0.0, 1, 2, 0], [np.nan, 0, 0, 0], [1, 0, 0, 0]])
    found = pick_probability(means[:, None], np.eye(4), np.arange(4))
    assert found.shape == (3, 4)
    assert np.isnan(found[1]).all()
    assert found[2, 1] == pick_probability(means[2], np.eye(4), 1)
