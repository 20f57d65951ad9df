"""Points at which the weights, their share, a variance or the classes' overlap all but vanish."""

import mpmath as mp
import numpy as np
import pytest
from scipy import integrate, optimize
from scipy.stats import norm

import saddlemix as sm


def strong_lasso_error(variances, alpha, lam):
    """The hinge on balanced, opposite clusters, up to the square root of the share of non-zero weights.

    All but a far tail of the margins have the slope −1, which fixes the weights' field. The bias puts both kinks at
    one depth in that tail, and the depth is that at which as many samples sit on a kink as weights are not 0.
    """
    with mp.workdps(40):
        deviations = [mp.sqrt(variance) for variance in variances]
        field = alpha**2 + alpha * mp.fsum(variances) / 2
        edge = lam / mp.sqrt(field)
        excess = 2 * field * ((1 + edge**2) * mp.ncdf(-edge) - edge * mp.npdf(edge))  # E (|B| − λ)₊²
        depth = mp.sqrt(2 * mp.log(alpha * sum(deviations) / 2 / mp.sqrt(2 * mp.pi * excess)))
        bias, size = (deviations[1] - deviations[0]) / sum(deviations), 2 / (depth * sum(deviations))
        return float(mp.ncdf(-bias / (size * deviations[0])) + mp.ncdf(bias / (size * deviations[1]))) / 2


@pytest.mark.parametrize("lam", [30, 50, 53.5, 54, 80])
def test_the_hinge_under_a_strong_lasso_has_a_smooth_error(lam):
    found = sm.Model(sm.Mixture.opposite([0.5, 0.8]), "hinge", "lasso").solve(2, lam)
    assert found.test_error == pytest.approx(strong_lasso_error([0.5, 0.8], 2, lam), abs=1e-7)


RARE, ALPHA = 0.1033, 11.6


def test_a_linear_programme_leaves_no_weights_under_two_kinked_functions():
    """At the least λ of the next test. A larger one can only favour W = 0 more."""
    rng, d = np.random.default_rng(0), 60
    n = round(ALPHA * d)
    y = np.where(np.arange(n) < RARE * n, 1, -1)[:, None]
    x = (y * rng.normal(size=d) / np.sqrt(d) + np.sqrt(np.where(y > 0, 9, 9.35)) * rng.normal(size=(n, d))) / np.sqrt(d)
    margins, slack = y * np.hstack([x, -x, np.ones((n, 1))]), np.eye(n)
    found = optimize.linprog(
        np.concatenate([np.full(d, 0.5), np.full(d, 1.5), [0], np.ones(n)]),
        -np.block([[margins / 2, slack], [margins, slack]]),
        np.repeat([-0.5, 0], n),
        bounds=[(0, None)] * 2 * d + [(None, None)] + [(0, None)] * n,
    )
    assert found.x[: 2 * d + 1] == pytest.approx([0] * 2 * d + [-1], abs=1e-9)
    assert found.fun == pytest.approx(np.sum(y > 0))


def test_the_free_energy_of_no_weights_is_that_of_the_best_constant():
    mixture = sm.Mixture.opposite([9, 9.35], weights=[RARE, 1 - RARE])
    found = sm.Model(mixture, "Max(0, (1 - z)/2, -z)", "Max(w, -3*w)").solve(ALPHA, np.geomspace(0.5, 15, 6))
    assert found.free_energy == pytest.approx(RARE * ALPHA, abs=1e-9)
    assert found.Q.max() < 1e-18


def hinge_beside_a_point(alpha, lam):
    """A ridge, and balanced, opposite clusters of variances 0 and 1. The point sits on the kink, so that b = 1 − m."""

    def mean(function, m, Q, V):
        """Of a function of the force, on the cluster that has noise."""
        law = norm(2 * m - 1, np.sqrt(Q))
        kink = integrate.fixed_quad(lambda field: function((1 - field) / V) * law.pdf(field), 1 - V, 1, n=40)[0]
        return kink + function(1) * law.cdf(1 - V)

    def mapped(point):
        force, square, on_kink = (mean(f, *point) for f in (lambda f: f, lambda f: f**2, lambda f: 1.0 * (f < 1)))
        V = 1 / (lam + alpha * on_kink / (2 * point[2]))
        return np.array([alpha * force * V, ((alpha * force) ** 2 + alpha * square / 2) * V**2, V])

    root = optimize.root(lambda logs: np.log(mapped(np.exp(logs))) - logs, np.zeros(3), tol=1e-12)
    assert root.success
    m, Q, _ = np.exp(root.x)
    return {"m": [[m], [-m]], "bias": [1 - m], "test_error": norm.sf((2 * m - 1) / np.sqrt(Q)) / 2}


def test_the_hinge_nears_its_limit_as_the_root_of_a_small_variance():
    far, near = (sm.Model(sm.Mixture.opposite([variance, 1]), "hinge").solve(2, 0.1) for variance in (1e-6, 1e-8))
    for name, value in hinge_beside_a_point(2, 0.1).items():
        assert (10 * getattr(near, name) - getattr(far, name)) / 9 == pytest.approx(np.array(value), abs=1e-6), name


@pytest.mark.parametrize("variance", [1e-14, 0])
def test_the_hinge_on_a_cluster_without_variance_is_the_limit_of_small_ones(variance):
    found = sm.Model(sm.Mixture.opposite([variance, 1]), "hinge").solve(2, 0.1)
    for name, value in hinge_beside_a_point(2, 0.1).items():
        assert getattr(found, name) == pytest.approx(np.array(value), abs=1e-6), name


@pytest.mark.parametrize("variance", [0.01, 0.002])
@pytest.mark.parametrize(("loss", "factor"), [("logistic", 1), ("exponential", 0.5)])
def test_endless_samples_give_the_log_odds_of_classes_far_apart(loss, factor, variance):
    found = sm.Model(sm.Mixture.opposite(variance, weights=[0.7, 0.3]), loss).solve(np.inf, 0.1)
    m, bias = 2 / variance, np.log(0.7 / 0.3)
    assert (found.m[0, 0], found.bias[0]) == pytest.approx((factor * m, factor * bias), rel=1e-7)
    errors = norm.sf(np.array([m + bias, m - bias]) / (m * np.sqrt(variance)))
    assert found.test_error == pytest.approx([0.7, 0.3] @ errors, rel=1e-5, abs=0)


@pytest.mark.parametrize("lam", [300, 1e4])
def test_rare_weights_keep_their_variance_past_the_range_of_a_float(lam):
    """With variances this close, the error is still far from that of a constant at such depths."""
    variances = [0.5, 0.5 + 2 / lam]
    found = sm.Model(sm.Mixture.opposite(variances), "hinge", "lasso").solve(2, lam)
    assert found.class_errors.min() > 0.1
    assert found.test_error == pytest.approx(strong_lasso_error(variances, 2, lam), abs=1e-9)
    assert found.Q[0, 0, 0] == pytest.approx(2 * 5 / lam**2, rel=0.02)  # the kinks lie λ/√(2·field) deviations out


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty", "lam"),
    [
        (sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3]), "hinge", "Piecewise((w**2/2, w >= 0), (oo, True))", 1e6),
        (sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3]), {1: "hinge", -1: "Max(0, 1 - z)**2/2"}, "ridge", 1e6),
        (sm.Mixture.opposite([0.5, 0.8], weights=[0.75, 0.25]), "Max(0, 1 - z, 1 - 3*z)", "ridge", 1e6),
        (sm.Mixture.opposite([0.5, 0.8]), "Max(0, z)**3 - z", "w**4", 1e16),
        (sm.Mixture.opposite([0.5, 0.8]), "Max(0, z)**3 - z", "lasso", 18),
        (sm.Mixture.sparse(0.1, [0.2, 0.5], [1, 0.7]), "hinge", "lasso", 1e6),
        (sm.Mixture.opposite([0.5, 0.8]), "logistic", "Max(0, w)**4 + Max(0, -w)**2", 1e16),
    ],
)
def test_a_large_lam_approaches_the_limit(mixture, loss, penalty, lam):
    found = sm.Model(mixture, loss, penalty).solve(2, [lam, np.inf])
    for name in ("class_errors", "train_error", "train_loss", "nonzero_fraction", "bias", "auc"):
        near, limit = getattr(found, name)
        assert near == pytest.approx(limit, abs=1e-4), name


def test_infinite_lam_decides_between_the_classes_that_tie():
    mixture = sm.Mixture.orthogonal(3, [0.3, 0.6, 1], weights=[0.4, 0.4, 0.2])
    found = sm.Model(mixture, "square").solve(2, [1e6, np.inf])
    assert found.confusion[0] == pytest.approx(found.confusion[1], abs=1e-5)
    assert 0.2 < found.test_error[1] < 0.4


def test_a_lasso_on_a_cluster_without_variance_counts_its_weights():
    tiny, none = (sm.Model(sm.Mixture.opposite([v, 1]), "hinge", "lasso").solve(2, 0.1) for v in (1e-14, 0))
    assert none.nonzero_fraction == pytest.approx(tiny.nonzero_fraction, abs=1e-6)
