import numpy as np
import pytest
from cases import load, mixture_of
from scipy.special import ndtr

from saddlemix import InputError, Mixture, bayes_error


@pytest.mark.parametrize("case", load("bayes"))
def test_reference_values(case):
    mixture = mixture_of(case["mixture"])
    assert bayes_error(mixture, case["alpha"]) == pytest.approx(case["bayes_error"], abs=1e-6)


def test_opposite_means_have_a_closed_form():
    alpha = np.array([[1e-9, 0.5, 2], [30, 1e12, np.inf]])
    expected = ndtr(-1 / np.sqrt(0.7 + 0.7**2 / alpha))
    np.testing.assert_allclose(bayes_error(Mixture.opposite(0.7), alpha), expected, atol=1e-12)


@pytest.mark.parametrize("weights", [[0.5, 0.5], [0.2, 0.5, 0.3], [0.4, 0.4, 0.1, 0.1], [0.01] * 100])
def test_without_data_or_signal_the_largest_class_is_picked(weights):
    size, expected = len(weights), pytest.approx(1 - max(weights), abs=1e-12)
    assert bayes_error(Mixture.orthogonal(size, 1, weights=weights), 0) == expected
    assert bayes_error(Mixture.isotropic(np.zeros((size, size)), 1, weights=weights), 3) == expected
    assert bayes_error(Mixture.isotropic(np.ones((size, size)), 1, weights=weights), 3) == expected


def test_known_means_on_a_line():
    centres = np.arange(5.0)
    mixture = Mixture.isotropic(np.outer(centres, centres), 0.25)
    assert bayes_error(mixture, np.inf) == pytest.approx(8 / 5 * ndtr(-1), abs=1e-8)


def test_the_exchangeable_shortcut_is_continuous():
    weights = np.full(100, 0.01) + np.r_[1e-10, -1e-10, np.zeros(98)]
    nearly = bayes_error(Mixture.orthogonal(100, 0.1, weights=weights), 20)
    assert bayes_error(Mixture.orthogonal(100, 0.1), 20) == pytest.approx(nearly, abs=1e-9)


def test_agrees_with_the_posterior_rule_at_finite_size():
    rng, d, alpha, variance = np.random.default_rng(0), 200_000, 1.5, 0.6
    factor, rho = rng.normal(size=(5, 3)) / 2, np.array([0.3, 0.3, 0.2, 0.1, 0.1])
    gram, noise = factor @ factor.T, variance / (alpha * rho)
    means = factor @ rng.normal(size=(3, d)) / np.sqrt(d)
    sample_means = means + np.sqrt(noise / d)[:, None] * rng.normal(size=(5, d))
    guess = gram @ np.linalg.solve(gram + np.diag(noise), sample_means)
    k = rng.choice(5, 400_000, p=rho)
    fields = (means @ guess.T)[k] + rng.multivariate_normal(np.zeros(5), variance * guess @ guess.T, len(k))
    picks = (np.log(rho) + (fields - (guess**2).sum(1) / 2) / variance).argmax(1)
    mixture = Mixture.isotropic(gram, variance, weights=rho)
    assert bayes_error(mixture, alpha) == pytest.approx((picks != k).mean(), abs=4e-3)


@pytest.mark.parametrize(
    ("mixture", "alpha", "message"),
    [
        (Mixture.opposite([1, 2]), 1, "unequal variances"),
        (Mixture.sparse(0.3, 1), 1, "different Gram"),
        (Mixture.orthogonal(3, 1, labels=[0, 0, 1]), 1, "several clusters"),
        (Mixture.diagonal([[1], [-1]], 1), 1, "explicit means"),
        (Mixture.opposite(1).with_label_noise(0.1), 1, "label noise"),
        (Mixture.opposite(1).with_scale([1, 2]), 1, "random scales"),
        (Mixture.opposite(1).with_test_weights([0.9, 0.1]), 1, "test weights"),
        ("opposite", 1, "must be a Mixture"),
        (Mixture.opposite(1), -1, "alpha"),
        (Mixture.opposite(1), np.nan, "alpha"),
    ],
)
def test_refusals(mixture, alpha, message):
    with pytest.raises(InputError, match=message):
        bayes_error(mixture, alpha)


def test_one_scale_is_a_larger_variance():
    assert bayes_error(Mixture.opposite(0.5).with_scale(3), 2) == pytest.approx(bayes_error(Mixture.opposite(1.5), 2))
