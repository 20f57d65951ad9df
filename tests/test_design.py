"""`gradient`, `optimise` and `solve_for`, against differences, grids and SciPy on the plain solver."""

from math import inf

import numpy as np
import pytest
from scipy.optimize import brentq, minimize

import saddlemix as sm

ALPHAS = np.array([0.5, 2, 5])
UNEQUAL = sm.Mixture.opposite([1, 0.3], weights=[0.7, 0.3])
LOGISTIC = sm.Model(sm.Mixture.opposite(0.5), "logistic")
THREE = sm.Mixture.orthogonal(3, [0.4, 0.6, 0.8], weights=[0.5, 0.3, 0.2])
DENSE = sm.Mixture.dense(np.eye(2), [[[2, 1], [1, 1]], [[1, 0], [0, 3]]])


@pytest.mark.parametrize(
    ("model", "observable", "quantity", "value"),
    [
        (sm.Model(UNEQUAL, "logistic"), "test_error", "lam", 0.1),
        (sm.Model(UNEQUAL, "hinge"), "balanced_error", "class_weight[1]", 1),
        (sm.Model(UNEQUAL.with_label_noise(0.1), "square"), "auc", "label_noise", 0.1),
        (sm.Model(sm.Mixture.sparse(0.1, 0.1), "hinge", "lasso"), "train_loss", "variance_factor", 1),
        (sm.Model(UNEQUAL, "Max(0, t - z)**2", params={"t": 1.5}), "train_loss", "t", 1.5),
        (sm.Model(UNEQUAL, "logistic"), "train_loss", "signal", 1),
        (sm.Model(UNEQUAL, "log(cosh(t - z))", params={"t": 1.5}), "balanced_error", "t", 1.5),
        (sm.Model(UNEQUAL, {-1: "square", 1: "logistic"}, "lasso"), "auc", "weights[0]", 0.7),
        (sm.Model(THREE, "square"), "test_error", "lam", 0.1),
        (sm.Model(DENSE, "logistic"), "test_error", "lam", 0.1),
    ],
)
def test_gradients_match_differences(model, observable, quantity, value):
    def at(steps):
        place = value * (1 + 3e-3 * steps)
        return getattr(
            model.solve(ALPHAS, place) if quantity == "lam" else model.sweep({quantity: place}, ALPHAS, 0.1), observable
        )

    expected = (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * 3e-3 * value)
    assert model.solve(ALPHAS, 0.1).gradient(observable, quantity) == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_a_gradient_has_the_shape_of_a_grid_and_a_theory_has_one_too():
    grid = LOGISTIC.solve(ALPHAS, [[0.1], [1]]).gradient("test_error", "alpha")
    own = LOGISTIC.theory.solve(alpha=ALPHAS, lam=1).gradient("test_error", "alpha")
    assert grid.shape == (2, 3)
    assert own == pytest.approx(grid[1], rel=1e-7)


def test_a_gradient_at_the_end_of_a_range_looks_inwards():
    model, step = sm.Model(UNEQUAL, "logistic"), 1e-4
    errors = model.sweep({"label_noise": step * np.arange(5)[:, None]}, ALPHAS, 0.1).test_error
    expected = np.array([-25, 48, -36, 16, -3]) @ errors / (12 * step)
    assert model.solve(ALPHAS, 0.1).gradient("test_error", "label_noise") == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("loss", "penalty"), [("square", "lasso"), ("logistic", "ridge"), ("hinge", "lasso")])
def test_a_curve_over_two_quantities_has_the_optima_of_single_points_and_beats_a_grid(loss, penalty):
    model, alpha, quantities = sm.Model(UNEQUAL, loss, penalty), np.linspace(1, 3, 40), ["lam", "class_weight[1]"]
    curve, picks = model.optimise("balanced_error", quantities, alpha=alpha).balanced_error, [3, 22, 36]
    alone = model.optimise("balanced_error", quantities, alpha=alpha[picks]).balanced_error
    assert curve[picks] == pytest.approx(alone, abs=2e-8)
    weights, lam = np.geomspace(0.5, 8, 30)[:, None], np.geomspace(0.01, 5, 30)
    grid = model.sweep({"class_weight[1]": weights}, alpha[picks, None, None], lam, on_failure="nan")
    assert (curve[picks] < np.nanmin(grid.balanced_error, axis=(1, 2))).all()


def test_a_whole_curve_may_end_on_a_bound():
    model, bounds = sm.Model(UNEQUAL, "square"), {"lam": (0.01, 0.05), "class_weight[1]": None}
    assert (model.optimise("balanced_error", bounds, alpha=np.linspace(1, 3, 40)).lam == 0.05).all()


def test_no_search_beats_the_optimum_over_lam_and_a_class_weight():
    model = sm.Model(UNEQUAL, "logistic")
    best = model.optimise("balanced_error", ["lam", "class_weight[1]"], alpha=ALPHAS)
    for alpha, error in zip(ALPHAS, best.balanced_error, strict=True):

        def height(logs, alpha=alpha):
            return float(model.sweep({"class_weight[1]": np.exp(logs[1])}, alpha, np.exp(logs[0])).balanced_error)

        options = {"fatol": 1e-10, "initial_simplex": [[0, 0], [-1, 0], [0, -1]]}
        searched = minimize(height, [0, 0], method="Nelder-Mead", bounds=[(-8, 8)] * 2, options=options)
        assert error == pytest.approx(searched.fun, abs=1e-5)
        assert error < searched.fun + 1e-8


def test_an_optimum_may_lie_at_a_limit_or_on_a_bound():
    assert LOGISTIC.optimise("auc", "lam", alpha=2).lam == inf
    assert LOGISTIC.optimise("test_error", {"lam": (0.01, 3)}, alpha=2).lam == 3
    assert LOGISTIC.optimise("test_error", ["label_noise"], alpha=2, lam=1).swept["label_noise"] == 0


def test_the_general_search_finds_the_optimal_lam():
    model = sm.Model(UNEQUAL, "logistic")
    own, expected = model.theory.optimise("test_error", ["lam"], alpha=ALPHAS), model.optimal_lam(ALPHAS)
    assert own["test_error"] == pytest.approx(expected.test_error, abs=1e-8)  # where optimal_lam stops


def test_the_samples_that_reach_an_error():
    found = LOGISTIC.solve_for("alpha", "test_error", [0.1, 0.2], lam=0.1)
    expected = [brentq(lambda a, e=error: LOGISTIC.solve(a, 0.1).test_error - e, 0.01, 100) for error in (0.1, 0.2)]
    assert found.alpha == pytest.approx(expected, rel=1e-8)
    assert LOGISTIC.theory.solve_for("alpha", "test_error", 0.1, lam=0.1)["test_error"] == pytest.approx(0.1)


def test_the_least_answer_comes_before_the_interpolation_peak():
    model = sm.Model(sm.Mixture.opposite(0.5), "square")
    found = model.solve_for("alpha", "test_error", 0.3, lam=0)
    assert found.test_error == pytest.approx(0.3)
    assert (model.solve(np.linspace(0.01, 0.999, 50) * found.alpha, 0).test_error > 0.3).all()


def test_an_error_below_the_floor_is_out_of_reach():
    with pytest.raises(sm.InputError, match=r"0\.078"):
        LOGISTIC.solve_for("alpha", "test_error", 0.05, lam=0.1)
    found = LOGISTIC.solve_for("alpha", "test_error", [0.05, 0.1], lam=0.1, on_failure="nan")
    assert np.isnan(found.test_error).tolist() == [True, False]
