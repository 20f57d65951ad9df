"""The witnesses on losses of the scores, on one class against the rest, and on penalties of a feature's norm."""

import cvxpy as cp
import numpy as np
import pytest
from claims import OBSERVABLES, assert_same
from hypothesis import given
from sklearn.svm import LinearSVC
from strategies import (
    Typed,
    examples,
    generators,
    log_uniform,
    pick,
    random_norm_penalty,
    random_rest_loss,
    random_score_loss,
)

import saddlemix as sm
from saddlemix.checks.printed import line_by_line
from saddlemix.checks.report import Comparison
from saddlemix.witnesses.fits.population import Population
from saddlemix.witnesses.fits.risk import Risk
from saddlemix.witnesses.fits.solvers import minimise
from saddlemix.witnesses.general.vectors import FeaturePenalty

GRAM = [[1.5, 0.4, -0.2], [0.4, 1.0, 0.3], [-0.2, 0.3, 0.7]]
UNEQUAL = sm.Mixture.isotropic(GRAM, variance=[0.3, 0.6, 1.0], weights=[0.5, 0.3, 0.2])
TWO_TIED = sm.Mixture.isotropic(GRAM, variance=[0.3, 0.6, 1.0], weights=[0.4, 0.4, 0.2])
EXCHANGEABLE = sm.Mixture.orthogonal(3, 0.5)
DENSE = sm.Mixture.dense([[1, 0], [0, 1], [-0.5, -0.5]], np.multiply.outer([1, 2, 0.5], [[1, 0.3], [0.3, 1]]))

SMOOTHED = "log(Sum(exp(h))) - Sum((0.8*y + 0.2/3)*h)"
WESTON_WATKINS = "Sum((1 - y)*Max(0, 1 + h - Sum(y*h))**2)"
DISTANCE = "sqrt(1 + Sum((h - y)**2))"
TWO_SIDED = "Sum(y*Max(0, 1 - h) + (1 - y)*Max(0, h + 0.5)**2)"
SPARSE_GROUP = "sqrt(Sum(w**2)) + Sum(Abs(w))/2"
RIDGE = Typed("ridge")

# The same functions for CVXPY, which shares neither the parser nor the split into parts.
PROGRAMS = {
    SMOOTHED: lambda h, y: cp.sum(cp.log_sum_exp(h, axis=1)) - cp.sum(cp.multiply(0.8 * y + 0.2 / 3, h)),
    WESTON_WATKINS: lambda h, y: cp.sum_squares(
        cp.pos(cp.multiply(1 - y, 1 + h - cp.multiply(y, h) @ np.ones((3, 3))))
    ),
    DISTANCE: lambda h, y: cp.sum(cp.norm(cp.hstack([np.ones((len(y), 1)), h - y]), axis=1)),
    TWO_SIDED: lambda h, y: cp.sum(cp.multiply(y, cp.pos(1 - h)) + cp.multiply(1 - y, cp.pos(h + 0.5) ** 2)),
    "hinge": lambda h, y: cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, h))),
    "ridge": lambda w: cp.sum_squares(w) / 2,
    "lasso": lambda w: cp.sum(cp.abs(w)),
    "group_lasso": lambda w: cp.sum(cp.norm(w, axis=1)),
    SPARSE_GROUP: lambda w: cp.sum(cp.norm(w, axis=1)) + cp.sum(cp.abs(w)) / 2,
}


def small_risk(loss, penalty, lam=0.3, **options):
    problem, rng, counts = sm.Model(UNEQUAL, loss, penalty, **options).problem, np.random.default_rng(0), [30, 18, 12]
    x = Population.draw(UNEQUAL.moments, 25, rng).sample(np.array(counts), rng)
    return Risk(problem, x, problem.targets.repeat(counts, 0), lam)


def solvers_agree(model, alpha, lam):
    """Within the tolerance of `check`: ten times what the two solvers say of their errors."""
    found, general = model.solve(alpha, lam), model.solve(alpha, lam, solver="general")
    assert_same(found, general, (*OBSERVABLES, "class_errors"), 10 * (found.accuracy + general.accuracy))
    return found


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [
        (EXCHANGEABLE, WESTON_WATKINS, "group_lasso"),
        (UNEQUAL, "hinge", "group_lasso"),
        (DENSE, "square", "group_lasso"),
    ],
)
def test_the_solvers_agree(mixture, loss, penalty):
    solvers_agree(sm.Model(mixture, loss, penalty), 2, 0.3)


@pytest.mark.parametrize("loss", ["hinge", TWO_SIDED])
def test_one_against_the_rest_with_ridge_needs_no_sampling(loss):
    model = sm.Model(UNEQUAL.with_label_noise(0.1), loss, class_weight="balanced")
    names = "test_error", "train_loss", "free_energy", "m", "Q", "V", "bias"
    assert_same(model.solve(2, 0.3), model.solve(2, 0.3, solver="general"), names, 1e-7)


def random_case_holds(rng, loss, penalty):
    means, weights = rng.normal(size=(3, 3)) / np.sqrt(3), rng.dirichlet(np.full(3, 8))
    mixture = sm.Mixture.isotropic(means @ means.T, rng.uniform(0.3, 1.5), weights=weights)
    options = {"fit_bias": bool(rng.random() < 0.7), "class_weight": pick(rng, [None, "balanced"])}
    model = sm.Model(mixture, loss.text, penalty.text, params=loss.params | penalty.params, **options)
    alpha, lam = log_uniform(rng, 0.7, 5), log_uniform(rng, 0.05, 0.5)
    found = solvers_agree(model, alpha, lam)
    assert found.test_error >= sm.bayes_error(mixture, alpha) - 1e-7 - found.accuracy


@examples(0.08)
@given(generators)
def test_random_losses_of_the_scores(rng):
    random_case_holds(rng, random_score_loss(rng), RIDGE)


@examples(0.16)
@given(generators)
def test_random_losses_against_the_rest(rng):
    random_case_holds(rng, random_rest_loss(rng), RIDGE)


@examples(0.08)
@given(generators)
def test_random_penalties_of_the_norm(rng):
    random_case_holds(rng, Typed(pick(rng, ["square", "cross_entropy"])), random_norm_penalty(rng))


@examples(0.5)
@given(generators)
def test_the_proximal_of_a_norm_is_least_and_has_its_response(rng):
    typed = random_norm_penalty(rng)
    penalty = FeaturePenalty.of(sm.Model(UNEQUAL, "square", typed.text, params=typed.params).problem)
    field, move = rng.normal(size=(50, 3)) * log_uniform(rng, 0.1, 10, (50, 1)), 1e-7 * rng.normal(size=(50, 3))
    found = penalty.prox(field, 1.3, 0.7)

    def objective(w):
        return (1.3 * w**2 / 2 - field * w).sum(1) + 0.7 * penalty.evaluate(w)

    assert all((objective(found.x) <= objective(found.x + step * move)).all() for step in (1e3, -1e3, 1e6))
    change = penalty.prox(field + move, 1.3, 0.7).x - found.x
    np.testing.assert_allclose(change, np.einsum("nab,nb->na", found.response(), move), atol=1e-11)


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "group_lasso", SPARSE_GROUP])
@pytest.mark.parametrize("loss", [SMOOTHED, WESTON_WATKINS, DISTANCE, TWO_SIDED, "hinge"])
def test_a_fit_is_the_minimum_of_the_risk_as_written(loss, penalty):
    risk = small_risk(loss, penalty)
    w, b = cp.Variable((25, 3)), cp.Variable((1, 3))
    cost = PROGRAMS[loss](risk.x @ w + np.ones((len(risk.x), 1)) @ b, risk.y) + risk.lam * PROGRAMS[penalty](w)
    least = cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, canon_backend=cp.SCIPY_CANON_BACKEND)
    assert minimise(risk).risk == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_fit_against_the_rest_is_that_of_scikit_learn(loss):
    """LinearSVC penalises its intercept, so there is none."""
    risk = small_risk(loss, "ridge", fit_bias=False)
    machine = LinearSVC(loss=loss, C=1 / risk.lam, fit_intercept=False, tol=1e-10, max_iter=10**6, random_state=0)
    np.testing.assert_allclose(minimise(risk).weights, machine.fit(risk.x, risk.y.argmax(1)).coef_.T, atol=1e-5)


@pytest.mark.parametrize(("loss", "is_centred"), [(WESTON_WATKINS, True), (DISTANCE, False), ("logistic", False)])
def test_fits_are_centred_exactly_when_the_loss_ignores_a_shift(loss, is_centred):
    fits = sm.Model(UNEQUAL, loss, "lasso").simulate(2, 0.1, d=40, seeds=2)
    for values in (fits.m, fits.Q, fits.bias):
        assert np.allclose(values.sum(-1), 0, atol=1e-10) == is_centred


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty", "point"),
    [
        (EXCHANGEABLE, TWO_SIDED, SPARSE_GROUP, (2, 0.3)),
        (UNEQUAL, "hinge", "ridge", (0.5, 0)),
        (EXCHANGEABLE, DISTANCE, "ridge", (2, np.inf)),
        (TWO_TIED, SMOOTHED, "ridge", (2, np.inf)),
        (TWO_TIED, "square", "ridge", (2, np.inf)),
        (TWO_TIED, "hinge", "ridge", (2, np.inf)),
        (UNEQUAL, "hinge", "ridge", (2, np.inf)),
        (DENSE, "square", "group_lasso", (2, 0.3)),
    ],
)
def test_printed_equations_give_the_root_back(mixture, loss, penalty, point):
    for findings in line_by_line(sm.Model(mixture, loss, penalty), *point).values():
        assert len(findings) > 5
        assert all(isinstance(finding, Comparison) and finding.passed for finding in findings), findings


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [(UNEQUAL, WESTON_WATKINS, "ridge"), (EXCHANGEABLE, "squared_hinge", "ridge"), (UNEQUAL, "square", "group_lasso")],
)
def test_a_right_model_passes_its_check(mixture, loss, penalty):
    report = sm.Model(mixture, loss, penalty).check(d=80, seeds=6)
    assert report.passed, report
    compared = {name for name, finding in report.findings if isinstance(finding, Comparison)}
    assert compared >= {"general solver", "real fits", "printed equations", "rescaled data"}
