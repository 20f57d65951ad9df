"""Every observable against real fits, at finite points and in each limit that has samples to fit."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import real_fits as fits
from direct import THREE, TWO, observed
from numpy import inf

SQUARE, LOGISTIC, SOFTMAX = (
    partial(fits.smooth_fit, loss) for loss in (fits.square, fits.logistic, fits.cross_entropy)
)
NON_NEGATIVE = "Piecewise((w**2/2, w >= 0), (oo, True))"
STRONG = 1e7  # a λ for real fits

# The task, loss, penalty, α and λ; then the fit, its dimension, and the number of data sets.
CASES = {
    "square, finite": (TWO, "square", "ridge", 1.7, 0.3, SQUARE, 300, 20),
    "square, three outputs, finite": (THREE, "square", "ridge", 1.7, 0.3, SQUARE, 150, 20),
    "logistic, finite": (TWO, "logistic", "ridge", 1.7, 0.3, LOGISTIC, 300, 20),
    "logistic, lam=0, not separable": (TWO, "logistic", "ridge", 10, 0, LOGISTIC, 150, 20),
    "logistic, lam=inf": (TWO, "logistic", "ridge", 1.7, inf, LOGISTIC, 300, 20),
    "logistic, lam=inf, no bias": (replace(TWO, fit_bias=False), "logistic", "ridge", 1.7, inf, LOGISTIC, 300, 20),
    "hinge, lam=0, separable": (TWO, "hinge", "ridge", 1, 0, fits.max_margin, 300, 20),
    "lasso, finite": (TWO, "square", "lasso", 1.7, 0.6, fits.lasso_fit, 450, 20),
    "lasso, lam=0, fitted": (TWO, "square", "lasso", 0.4, 0, fits.basis_pursuit, 240, 20),
    "constraint, lam=0, not fitted": (TWO, "square", NON_NEGATIVE, 2.5, 0, fits.non_negative_fit, 300, 20),
    "cross-entropy, finite": (THREE, "cross_entropy", "ridge", 1.7, 0.3, SOFTMAX, 150, 20),
    "cross-entropy, lam=0, not separable": (THREE.plain(), "cross_entropy", "ridge", 15, 0, SOFTMAX, 120, 12),
    "cross-entropy, lam=inf": (THREE, "cross_entropy", "ridge", 1.7, inf, SOFTMAX, 150, 20),
}


def assert_fits_agree(solution, task, fit, d, seeds, names=None):
    """Within four standard errors, and the bias of order 1/d that a finite dimension leaves."""
    rng, lam = np.random.default_rng(0), min(solution.lam, STRONG)
    runs = [fit(task, fits.sample(task, solution.alpha, d, rng), lam) for _ in range(seeds)]
    for name in names or runs[0]:
        values = np.array([run[name] for run in runs])
        mean, error = values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(seeds)
        allowed = 4 * error + (1 + np.abs(mean).max()) / d
        assert np.all(np.abs(observed(solution, name) - mean) <= allowed), (name, observed(solution, name), mean, error)


@pytest.mark.parametrize("case", CASES)
def test_real_fits_have_the_same_observables(case):
    task, loss, penalty, alpha, lam, *fitting = CASES[case]
    assert_fits_agree(task.model(loss, penalty).solve(alpha, lam), task, *fitting)


@pytest.mark.parametrize(
    ("task", "loss", "d"), [(TWO, "logistic", 300), (THREE.plain(), "cross_entropy", 150)], ids=["one", "three"]
)
def test_an_exponential_tail_on_separable_data_decides_as_the_maximum_margin(task, loss, d):
    solution = task.model(loss).solve(1, 0)
    names = ["test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction"]
    names += ["class_errors", "confusion", "balanced_error", "auc"]
    names += ["true_positive_rate", "false_positive_rate"] * (task.outputs == 1)
    assert_fits_agree(solution, task, fits.max_margin, d, 20, names)

    # The weights diverge along that direction, so each order parameter has the sign that real fits give it.
    rng = np.random.default_rng(1)
    runs = [fits.max_margin(task, fits.sample(task, 1, d, rng), 0) for _ in range(10)]
    for name in ("m", "Q", "bias"):
        values = np.array([run[name] for run in runs])
        clear = np.abs(values.mean(axis=0)) > values.std(axis=0)
        assert clear.any()
        assert (getattr(solution, name) == inf * values.mean(axis=0))[clear].all(), name
    assert (np.einsum("kaa->ka", solution.V) == inf).all()
