"""The search over λ, against fine scans. Along a dense curve, it must find what a full search at each α finds."""

import numpy as np
import pytest

import saddlemix as sm
from saddlemix.results.columns import columns_of
from saddlemix.solve.limits import Solver
from saddlemix.studies.scouts import Scouts

ALPHA = np.linspace(0.1, 6, 120)


def uneven(variance, weight):
    return sm.Mixture.opposite(variance, weights=[weight, 1 - weight])


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [
        pytest.param(sm.Mixture.sparse(0.1, 0.1), "square", "lasso", id="from lam = 0"),
        pytest.param(sm.Mixture.opposite(0.5), "logistic", "ridge", id="lam = inf"),
        pytest.param(sm.Mixture.sparse(0.666, 0.23, 0.26), "logistic", "ridge", id="a shallow dip"),
        pytest.param(uneven(2.34, 0.28), "hinge", "lasso", id="just before W vanishes"),
        pytest.param(uneven([0.29, 1.27], 0.39), "hinge", "ridge", id="level stretches"),
        pytest.param(uneven([2.5, 0.18], 0.5), "square", "lasso", id="two minima"),
        pytest.param(uneven(0.5, 0.7), "square", "ridge", id="a closed form"),
    ],
)
def test_a_curve_has_the_optima_of_full_searches(mixture, loss, penalty, monkeypatch):
    model = sm.Model(mixture, loss, penalty)
    curve = model.optimal_lam(ALPHA)
    assert curve.test_error == pytest.approx(model.solve(ALPHA, curve.lam).test_error, abs=1e-11)
    monkeypatch.setattr(Scouts, "among", lambda alpha: Scouts.everywhere(len(alpha)))
    assert curve.test_error == pytest.approx(model.optimal_lam(ALPHA).test_error, abs=2e-8)


@pytest.mark.parametrize("picks", [np.random.default_rng(0).integers(120, size=200), np.full(50, 30)])
def test_alphas_may_repeat_in_any_order(picks):
    model = sm.Model(uneven([0.5, 1.5], 0.7), "hinge")
    expected = model.optimal_lam(ALPHA).test_error[picks]
    assert model.optimal_lam(ALPHA[picks]).test_error == pytest.approx(expected, abs=2e-8)


def test_a_curve_takes_few_solves(monkeypatch):
    sizes, solve = [], Solver.solve
    monkeypatch.setattr(Solver, "solve", lambda self, *given: sizes.append(len(given[0])) or solve(self, *given))
    sm.Model(uneven([0.5, 1.5], 0.7), "square", "lasso").optimal_lam(np.linspace(0.1, 6, 200))
    assert len(sizes) <= 9
    assert sum(sizes) < 8 * 200


def test_a_minimum_within_the_last_stride_before_the_weights_vanish_is_found():
    model, alpha = sm.Model(uneven(2.34, 0.28), "hinge", "lasso"), ALPHA[11]
    best = model.optimal_lam(alpha)
    assert best.test_error < model.solve(alpha, best.lam * (1 - np.geomspace(1e-7, 1e-4, 40))).test_error.min() + 2e-8


OBSERVABLES = ["balanced_error", "auc", "class_error[1]", "train_loss", "train_error", "Q[0]", "bias"]


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("loss", ["square", "hinge", "logistic"])
def test_no_scan_beats_the_optimum_of_any_observable(loss, penalty):
    random = np.random.default_rng([len(loss), ord(penalty[0])])
    model = sm.Model(uneven(np.exp(random.uniform(-2, 1, 2)), random.uniform(0.1, 0.9)), loss, penalty)
    alpha, picks, lam = ALPHA[1::3], random.choice(40, 3), np.geomspace(1e-4, 1e2, 300)
    scan = model.solve(alpha[picks, None], lam, on_failure="nan")
    cases = [(name, (0, np.inf)) for name in OBSERVABLES] + [("test_error", (0.02, 0.7)), ("auc", (0.5, np.inf))]
    for name, (lowest, highest) in cases:
        best, sign = model.optimise(name, {"lam": (lowest, highest)}, alpha=alpha), -1 if name == "auc" else 1
        scanned = sign * columns_of(scan, name)[name].reshape(3, -1)[:, (lowest <= lam) & (lam <= highest)]
        assert (sign * columns_of(best, name)[name][picks] < np.nanmin(scanned, axis=1) + 2e-8).all(), name
        assert ((lowest <= best.lam) & (best.lam <= highest)).all()


def test_optimal_lam_is_a_case_of_optimise():
    model = sm.Model(uneven([0.5, 1.5], 0.7), "hinge", "lasso")
    assert (model.optimise("test_error", {"lam": (0, np.inf)}, alpha=ALPHA).lam == model.optimal_lam(ALPHA).lam).all()


def test_other_quantities_may_vary_from_point_to_point():
    variances, alpha = [0.3, 1.5], [0.5, 2, 4]
    grid = sm.Model(uneven(1, 0.7), "logistic").optimise("auc", "lam", alpha=alpha, variance=np.c_[variances])
    expected = [sm.Model(uneven(one, 0.7), "logistic").optimise("auc", "lam", alpha=alpha).auc for one in variances]
    assert grid.auc == pytest.approx(np.array(expected), abs=1e-12)


def test_an_observable_may_have_no_value_at_a_limit():
    model = sm.Model(uneven(0.5, 0.7), "logistic")  # its weights diverge at lam=0 for the first α
    best, lam = model.optimise("calibration_error", "lam", alpha=[1, 30]), np.geomspace(1e-2, 1e2, 60)
    assert (best.calibration_error < model.solve([[1], [30]], lam).calibration_error.min(axis=1) + 2e-8).all()


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_an_optimum_may_lie_on_the_interpolation_peak(penalty):
    model = sm.Model(uneven([2, 0.2], 0.3), "square", penalty)
    assert model.optimise("bias", "lam", alpha=1).bias == pytest.approx(model.solve(1, 0).bias, abs=1e-8)
