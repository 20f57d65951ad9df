"""Observables on a threshold, in the rarer branches of λ = 0, and where they have no meaning."""

from dataclasses import replace

import numpy as np
import pytest
from direct import THREE, TWO, observed, ridge_regression
from numpy import inf
from scipy.optimize import minimize_scalar

import saddlemix as sm


def test_a_large_overlap_stays_finite_at_the_interpolation_threshold():
    """Least squares on opposite means has m = target/(1 + Δ) at every α from 1 on."""
    found = sm.Model(sm.Mixture.opposite(0.5), "(1000 - z)**2").solve(1, 0)
    assert found.m[:, 0] == pytest.approx(np.array([1000, -1000]) / 1.5, rel=1e-6)
    assert np.isinf(found.Q).all()


def test_a_separated_training_set_has_the_least_value_of_a_tail():
    found = TWO.model("exp(-z) + 1/4").solve(0.5, 0)
    least = TWO.kinds.share @ TWO.kinds.weight / 4
    assert (found.train_loss, found.free_energy) == pytest.approx((least, 0.5 * least))


def test_a_tail_feels_only_how_a_lopsided_penalty_grows_far_out():
    found = TWO.model("logistic", "Max(Abs(w)/2, w - 1, -2*w - 1)").solve(0.8, 0)
    hard_margin = TWO.model("hinge", "Max(w, -2*w)").solve(0.8, 1e-10)
    for name in ("class_errors", "auc", "nonzero_fraction", "true_positive_rate"):
        assert observed(found, name) == pytest.approx(observed(hard_margin, name), abs=1e-7), name


def test_a_constant_that_suits_the_loss_of_each_class_fits_any_data():
    """The output 1 is the margin −1 for one class, and 1 for the other."""
    found = TWO.model({0: "(1 + z)**2", 1: "hinge"}).solve([0.5, 20], 0)
    assert found.bias == pytest.approx(np.ones((2, 1)))
    assert found.train_loss == pytest.approx(0, abs=1e-12)
    assert found.class_errors == pytest.approx(np.array([[1, 0], [1, 0]]))
    assert not found.Q.any()


def test_targets_that_no_constant_suits_are_least_squares_past_the_threshold():
    """The targets −1 and 0 are (y − 1)/2, so the fit is that of the square loss, halved and moved."""
    found, square = TWO.model({0: "square", 1: "z**2/2"}).solve(2.5, 0), ridge_regression(TWO, 2.5, 1e-10)
    assert found.train_loss == pytest.approx(square["train_loss"] / 4)
    assert found.bias == pytest.approx((square["bias"] - 1) / 2)


def test_without_a_bias_no_constant_but_0_fits():
    model = replace(TWO, fit_bias=False).model({0: "(1 + z)**2", 1: "hinge"})
    limit, near = model.solve(20, [0, 1e-10]).train_loss
    assert limit == pytest.approx(near)


def test_a_negative_population_risk_gives_an_endlessly_negative_free_energy():
    assert TWO.model("(1 - z)**2 - 5").solve(inf, 0.3).free_energy == -inf


def test_tied_classes_have_a_bias_of_exactly_0_under_an_endless_ridge():
    assert TWO.balanced().model("logistic").solve(1.7, inf).bias.tolist() == [0]


@pytest.mark.parametrize("lam", [1e-6, 0])
def test_of_two_non_negative_outputs_one_weight_is_zero(lam):
    """The loss sees only their difference, so any ridge lowers both until one of them is 0."""
    model = sm.Model(sm.Mixture.opposite(2), "cross_entropy", "Piecewise((w**2/2, w >= 0), (oo, True))")
    assert model.solve(8, lam).nonzero_fraction == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("point", [(20, 0), (inf, 0.1)])
@pytest.mark.parametrize(
    "mixture",
    [
        sm.Mixture.orthogonal(3, 1),
        sm.Mixture.orthogonal(4, 1),
        sm.Mixture.dense([[1, 0.3], [-0.4, 1], [0, -1]], [[[2, 1], [1, 1]]] * 3),
    ],
    ids=repr,
)
def test_a_vanishing_lasso_shifts_a_median_weight_to_zero(mixture, point):
    found = sm.Model(mixture, "cross_entropy", "lasso").solve(*point)
    assert found.nonzero_fraction == pytest.approx(1 - 1 / len(mixture.classes), abs=1e-6)


def test_a_vanishing_elastic_net_leaves_the_zeros_of_the_best_shift():
    """On endless samples the weights are the means over the variance, up to a shift. Here that is found by search."""
    means = np.random.default_rng(0).normal(size=(3, 40)) / np.sqrt(40)
    found = sm.Model(sm.Mixture.diagonal(means, 0.7), "cross_entropy", "elastic_net").solve(inf, 0.1)
    zeros = 0
    for w in np.sqrt(40) * means.T / 0.7:
        shift = minimize_scalar(lambda s, w=w: np.sum(np.abs(w + s) + (w + s) ** 2 / 2), tol=1e-12).x
        zeros += np.sum(np.abs(w + shift) < 1e-7)
    assert 0 < zeros < 40
    assert found.nonzero_fraction == pytest.approx(1 - zeros / 120, abs=1e-4)


@pytest.mark.parametrize("allowed", ["w >= 0", "(w >= 0) & (w <= 1)"])
def test_the_zeros_of_a_constraint_on_endless_samples_are_those_on_many(allowed):
    mixture = sm.Mixture.diagonal([[1, 0.3, 0], [-0.4, 1, 0], [0, -1, 0]], [[1, 3, 0]] * 3)
    found = sm.Model(mixture, "cross_entropy", f"Piecewise((w**2/2, {allowed}), (oo, True))").solve([1e7, inf], 0.1)
    assert found.nonzero_fraction[1] == pytest.approx(found.nonzero_fraction[0], abs=1e-4)
    assert found.test_error[1] == pytest.approx(found.test_error[0], abs=1e-4)


def test_five_classes_past_their_threshold_are_the_limit_of_a_small_lam():
    limit, near = sm.Model(sm.Mixture.orthogonal(5, 0.5), "cross_entropy").solve(10, [0, 1e-8]).train_loss
    assert limit == pytest.approx(near, abs=1e-3)


def test_the_accuracy_on_the_separability_threshold_covers_the_error_and_little_more():
    """Two outputs of cross-entropy are the logistic loss, whose threshold has no sampling error."""
    mixture = sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3])
    alpha = sm.separability_threshold(mixture)
    found, exact = (sm.Model(mixture, loss).solve(alpha, 0) for loss in ("cross_entropy", "logistic"))
    assert found.test_error == pytest.approx(exact.test_error, abs=1e-3)
    assert found.accuracy < 1e-3


def test_no_bias_stays_zero_where_only_one_class_is_separated():
    means = np.array([[0.5, 1], [-0.5, 1], [0, -1]])
    found = sm.Model(sm.Mixture.isotropic(means @ means.T, 0.5), "cross_entropy", fit_bias=False).solve(6, 0)
    assert found.train_loss > 0
    assert np.isinf(found.Q).any()
    assert found.bias.tolist() == [0, 0, 0]


@pytest.mark.parametrize("name", ["calibration", "calibration_error", "margin_cdf", "train_margin_cdf", "weight_cdf"])
def test_what_needs_the_size_of_the_weights_is_refused_where_they_diverge(name):
    with pytest.raises(sm.InputError, match="diverge"):
        observed(TWO.model("logistic").solve(1, 0), name)


@pytest.mark.parametrize("name", ["calibration", "calibration_error"])
def test_calibration_is_refused_for_three_classes(name):
    with pytest.raises(sm.InputError, match="two classes"):
        observed(THREE.model("square").solve(2, 0.3), name)


@pytest.mark.parametrize("probability", [0, 1, -0.5, 1.5, inf])
def test_only_a_chance_between_0_and_1_has_a_calibration(probability):
    with pytest.raises(sm.InputError, match="probability"):
        TWO.model("square").solve(2, 0.3).calibration([0.5, probability])
