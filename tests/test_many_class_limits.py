"""Many classes at λ = 0, λ = ∞ and α = ∞, their thresholds, and their optimal λ."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
import sympy as sp
from scipy import optimize

import saddlemix as sm
from saddlemix.solve.many_class.margins import _multipliers

inf = np.inf
EQUAL = sm.Mixture.orthogonal(3, 0.5)
GRAM = [[1.5, 0.4, -0.2], [0.4, 1.0, 0.3], [-0.2, 0.3, 0.7]]
UNEQUAL = sm.Mixture.isotropic(GRAM, [0.3, 0.6, 1.0], weights=[0.5, 0.3, 0.2])
FINITE = ("test_error", "train_error", "train_loss", "m", "Q", "bias")


@pytest.mark.parametrize(
    ("size", "variance", "known"), [(3, 0.5, 4.221), (4, 0.5, 4.690), (5, 0.5, 5.124), (3, 1e8, 2.4)]
)
def test_known_thresholds(size, variance, known):
    assert sm.separability_threshold(sm.Mixture.orthogonal(size, variance)) == pytest.approx(known, abs=6e-4)


@pytest.mark.parametrize(("size", "variance"), [(3, 0.1), (10, 0.1)])
def test_the_threshold_meets_the_formula_for_orthonormal_means(size, variance):
    # The nearest point of the cone pools the label with the rivals above a level t, at which the label's
    # height is t − Σ(ξ_k − t)₊. Integrate over t in place of that height, whose slope is 1 + the number pooled.
    rivals = np.random.default_rng(0).normal(size=(size - 1, 20_000, 1))
    levels = np.linspace(-4, 7, 56)
    above = np.maximum(rivals - levels, 0)
    heights, squares = levels - above.sum(axis=0), (above.sum(axis=0) ** 2 + (above**2).sum(axis=0))
    weighted = squares * (1 + (above > 0).sum(axis=0)) * (levels[1] - levels[0]) / np.sqrt(2 * np.pi)

    def distances(r):
        return (weighted * np.exp(-((heights - r / np.sqrt(variance)) ** 2) / 2)).sum(axis=1)

    best = optimize.minimize_scalar(lambda r: distances(r).mean() / (1 - r**2), bounds=(0, 1), options={"xatol": 1e-3})
    noise = distances(best.x).std() / distances(best.x).mean() / np.sqrt(20_000)
    found = sm.separability_threshold(sm.Mixture.orthogonal(size, variance))
    assert found == pytest.approx((size - 1) / best.fun, rel=3 * noise)


def test_the_threshold_in_matrices_is_that_of_exchangeable_classes():
    nearly = sm.Mixture.orthogonal(3, [0.5, 0.5, 0.5 + 1e-9])
    assert sm.separability_threshold(nearly) == pytest.approx(sm.separability_threshold(EQUAL), rel=2e-5)


def test_pivoting_solves_the_margin_problem():
    rng = np.random.default_rng(0)
    root, excess = rng.normal(size=(3, 6, 6)), rng.normal(size=(3, 6, 500))
    spread = root @ root.mT
    p, binding = _multipliers(excess, spread)
    slack = spread @ p - excess
    assert min(p.min(), slack.min()) > -1e-8
    assert np.abs(np.where(binding, slack, p)).max() < 1e-8


@pytest.mark.parametrize("mixture", [EQUAL, UNEQUAL])
@pytest.mark.parametrize(("penalty", "tolerance"), [("ridge", 1e-5), ("lasso", 2e-3)])
def test_the_square_loss_crosses_its_threshold(mixture, penalty, tolerance):
    model, alpha = sm.Model(mixture, "square", penalty), [0.3, 0.8, 3]
    limit, close = model.solve(alpha, 0), model.solve(alpha, 1e-9)
    for name in FINITE:
        assert getattr(limit, name) == pytest.approx(getattr(close, name), abs=tolerance), name
    assert np.isinf(limit.V[:, 0, 0, 0]).tolist() == [True, True, False]
    if penalty == "lasso":  # basis pursuit keeps one weight for each sample
        assert limit.nonzero_fraction == pytest.approx([0.3, 0.8, 1], abs=1e-3)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_at_the_interpolation_threshold_the_error_is_that_of_chance(penalty):
    found = sm.Model(EQUAL, "square", penalty).solve(1, 0)
    assert found.test_error == pytest.approx(2 / 3, abs=1e-7)
    assert np.isinf(found.Q[0, 0, 0])


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_cross_entropy_with_two_classes_has_the_limits_of_the_logistic_loss(penalty):
    mixture, alpha = sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3]), [0.5, 2, 12, inf]
    found, expected = (sm.Model(mixture, loss, penalty).solve(alpha, 0) for loss in ("cross_entropy", "logistic"))
    for name in FINITE[:3]:
        assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=1e-4), name


@pytest.mark.parametrize("mixture", [EQUAL, UNEQUAL])
def test_cross_entropy_crosses_the_separability_threshold(mixture):
    model, threshold = sm.Model(mixture, "cross_entropy"), sm.separability_threshold(mixture)
    limit = model.solve(threshold * np.array([0.4, 0.99, 1.01, 2]), 0)
    assert np.isinf(limit.Q[:, 0, 0, 0]).tolist() == [True, True, False, False]
    assert (limit.train_loss > 0).tolist() == [False, False, True, True]
    assert limit.test_error[2:] == pytest.approx(model.solve(limit.alpha[2:], 1e-9).test_error, abs=1e-4)
    gaps = np.abs(model.solve(limit.alpha[0], [1e-2, 1e-5, 1e-10]).test_error - limit.test_error[0])
    assert gaps[2] < 0.6 * gaps[1] < 0.3 * gaps[0]


def test_a_rare_class_stays_separable_past_the_threshold():
    mixture = sm.Mixture.orthogonal(3, 0.5, weights=[0.6, 0.35, 0.05])
    model, threshold = sm.Model(mixture, "cross_entropy"), sm.separability_threshold(mixture)
    common = sm.Mixture.orthogonal(2, 0.5, weights=np.array([0.6, 0.35]) / 0.95)
    assert threshold == pytest.approx(sm.separability_threshold(common) / 0.95, rel=2e-5)
    found = model.solve(1.5 * threshold, [1e-3, 1e-6, 0])
    pair = sm.Model(common, "logistic").solve(0.95 * 1.5 * threshold, 0)
    assert found.train_loss[-1] == pytest.approx(0.95 * pair.train_loss, abs=1e-4)
    assert found.train_error[-1] == pytest.approx(0.95 * pair.train_error, abs=1e-4)
    assert np.isinf(found.Q[-1]).all()
    far, near = np.abs(found.test_error[:2] - found.test_error[-1])
    assert near < 0.6 * far


RARE = sm.Mixture.orthogonal(3, 0.5, weights=[0.6, 0.35, 0.05])


@pytest.mark.parametrize("penalty", ["lasso", "group_lasso"])
def test_any_penalty_picks_how_a_rare_class_is_separated(penalty):
    """The test error nears its limit as 1/log λ, so its gap about halves from the first penalty to the second."""
    found = sm.Model(RARE, "cross_entropy", penalty).solve(1.4 * sm.separability_threshold(RARE), [1e-3, 1e-6, 0])
    for name in ("train_loss", "nonzero_fraction"):
        assert getattr(found, name)[2] == pytest.approx(getattr(found, name)[1], abs=3e-3)
    far, near = found.test_error[2] - found.test_error[:2]
    assert 0.4 * far < near < 0.55 * far


def test_a_typed_tail_between_two_thresholds():
    """It is the cross-entropy of twice the scores, which has the same limit."""
    alpha, typed = 1.4 * sm.separability_threshold(RARE), "log(1 + Sum((1 - y)*exp(2*h - 2*Sum(y*h))))"
    found, expected = (sm.Model(RARE, loss).solve(alpha, 0) for loss in (typed, "cross_entropy"))
    assert [found.test_error, found.train_loss] == pytest.approx([expected.test_error, expected.train_loss], abs=2e-4)


def test_a_loss_with_a_margin_between_two_thresholds():
    """The rare class costs nothing, so the loss is that of the other two alone."""
    alpha = 1.4 * sm.separability_threshold(RARE)
    found = sm.Model(RARE, "Sum((1 - y)*Max(0, 1 + h - Sum(y*h))**2)").solve(alpha, 0)
    common = sm.Mixture.orthogonal(2, 0.5, weights=np.array([0.6, 0.35]) / 0.95)
    pair = sm.Model(common, "Max(0, 1 - z)**2").solve(0.95 * alpha, 0)
    assert found.train_loss == pytest.approx(0.95 * pair.train_loss, abs=3e-4)
    assert found.margin_cdf(0.5, train=True) == pytest.approx(0.95 * pair.margin_cdf(0.5, train=True), abs=2e-3)
    assert np.isinf(found.V).any()


def test_the_error_is_continuous_at_the_separability_threshold():
    alpha = sm.separability_threshold(EQUAL) * np.array([0.9997, 1, 1.0003])
    errors = sm.Model(EQUAL, "cross_entropy").solve(alpha, 0).test_error
    assert 0 < errors[0] - errors[1] < errors[1] - errors[2] < 1e-3


@pytest.mark.parametrize(("penalty", "norm"), [("ridge", cp.sum_squares), ("lasso", cp.norm1)])
def test_the_max_margin_classifier_agrees_with_real_fits(penalty, norm):
    d, alpha, variances, errors = 60, 2, np.array([0.3, 0.6, 1.0]), []
    labels, tested = np.arange(alpha * d) % 3, np.arange(9000) % 3
    for seed in range(12):
        rng = np.random.default_rng(seed)
        means = np.linalg.qr(rng.normal(size=(d, 3)))[0].T
        x, fresh = (means[y] + np.sqrt(variances)[y, None] * rng.normal(size=(len(y), d)) for y in (labels, tested))
        W, b, targets = cp.Variable((d, 3)), cp.Variable((1, 3)), np.eye(3)[labels]
        h = x @ W + np.ones((len(x), 1)) @ b
        leads = cp.multiply(h, targets) @ np.ones((3, 3)) - h
        cp.Problem(cp.Minimize(norm(W)), [leads >= 1 - targets]).solve(solver="CLARABEL")
        errors.append(np.mean((fresh @ W.value + b.value).argmax(axis=1) != tested))
    found = sm.Model(sm.Mixture.orthogonal(3, variances), "cross_entropy", penalty).solve(alpha, 0)
    assert abs(found.test_error - np.mean(errors)) < 3 * np.std(errors, ddof=1) / np.sqrt(len(errors))


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("square", "ridge"), ("cross_entropy", "lasso"), ("square", "elastic_net")],
)
def test_the_finite_solver_approaches_infinite_alpha(loss, penalty):
    found = sm.Model(UNEQUAL, loss, penalty).solve([inf, 1e7], 0.3)
    for name in FINITE:
        assert getattr(found, name)[0] == pytest.approx(getattr(found, name)[1], abs=2e-4), name
    assert not found.V[0].any()


@pytest.mark.parametrize(("size", "variance"), [(3, 0.012), (5, 0.025)])
def test_infinite_alpha_finds_the_bayes_weights_of_distant_classes(size, variance):
    found = sm.Model(sm.Mixture.orthogonal(size, variance), "cross_entropy").solve(inf, 1)
    assert found.m == pytest.approx((np.eye(size) - 1 / size) / variance, rel=1e-3)


def test_weights_that_no_quadrature_resolves_are_refused():
    with pytest.raises(sm.ConvergenceError):
        sm.Model(sm.Mixture.orthogonal(10, 0.011), "cross_entropy").solve(inf, 1)


@pytest.mark.parametrize("loss", ["square", "cross_entropy"])
@pytest.mark.parametrize(("mixture", "error"), [(EQUAL, 2 / 3), (UNEQUAL, 1 / 2)])
def test_an_infinite_lasso_leaves_the_best_constant(mixture, error, loss):
    found = sm.Model(mixture, loss, "lasso").solve(2, inf)
    assert found.test_error == pytest.approx(error, abs=1e-6)
    assert not found.Q.any()


@pytest.mark.parametrize(("penalty", "factor"), [("Abs(w)**1.5", 2**-0.5), ("Abs(w)**3", 1 / 4)])
def test_a_curved_penalty_on_two_outputs_follows_the_logistic_loss_to_infinite_lam(penalty, factor):
    mixture, lam = sm.Mixture.opposite([0.5, 1]), np.array([1e3, inf])
    expected = sm.Model(mixture, "logistic", penalty).solve(2, factor * lam)
    found = sm.Model(mixture, "cross_entropy", penalty).solve(2, lam)
    assert found.test_error == pytest.approx(expected.test_error, abs=1e-5)


def test_a_limit_that_pins_every_weight_is_refused():
    with pytest.raises(sm.InputError, match="one value"):
        sm.Model(EQUAL, "square", "(w - 1)**2").solve(2, inf)


def test_the_max_margin_under_a_lasso_on_positive_weights():
    mixture, positive = sm.Mixture.opposite([0.5, 1]), "Piecewise((w, w >= 0), (oo, True))"
    found, close = sm.Model(mixture, "logistic", positive).solve(0.5, 0), sm.Model(mixture, "hinge", positive)
    assert found.test_error == pytest.approx(close.solve(0.5, 1e-7).test_error, abs=1e-6)
    # The difference of two such outputs has either sign.
    expected = sm.Model(mixture, "logistic", "lasso").solve(0.5, 0)
    both = sm.Model(mixture, "cross_entropy", positive).solve(0.5, 0)
    assert both.test_error == pytest.approx(expected.test_error, abs=1e-4)


def test_typed_penalties_have_limits():
    typed, named = (sm.Model(EQUAL, "cross_entropy", penalty) for penalty in ("3*w**2 + Abs(w)", "ridge"))
    assert typed.solve([1, 9], 0).test_error == pytest.approx(named.solve([1, 9], 0).test_error, abs=1e-9)
    box = sm.Model(EQUAL, "cross_entropy", "Piecewise((w**2, Abs(w) <= 1), (oo, True))")
    limit, close = box.solve([1, 8], [[0], [1e-7]]).test_error
    assert limit == pytest.approx(close, abs=1e-4)


@pytest.mark.parametrize("limit", [{"lam": 0}, {"lam": inf}, {"alpha": inf}])
@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [(EQUAL, "cross_entropy", "ridge"), (UNEQUAL, "square", "lasso"), (EQUAL, "cross_entropy", "w**4")],
)
def test_limit_equations_are_free_of_their_parameter(mixture, loss, penalty, limit):
    shown = sm.Model(mixture, loss, penalty).equations(**limit)
    definitions = [eq for eq in shown.definitions if str(eq.lhs) != "epsilon"]  # the unit in which W vanishes
    symbols = set().union(*(eq.atoms(sp.Symbol) for eq in (shown.free_energy, *shown, *definitions)))
    assert not set(limit) & {symbol.name for symbol in symbols}
    assert {"m", "Q"} <= {str(equation.lhs) for equation in shown}
    compile(shown.source(), "source", "exec")


def test_check_covers_the_limits():
    report = sm.Model(EQUAL, "square").check(alpha=0.5, seeds=0)
    assert report.passed
    assert all(f"at {limit} and" in str(report) for limit in ("lam=0", "lam=inf", "alpha=inf"))


def test_the_optimal_lam_of_exchangeable_classes_is_infinite():
    best = sm.Model(EQUAL, "cross_entropy").optimal_lam([0.5, 3, 8])
    assert best.lam.tolist() == [inf] * 3
    assert best.test_error == pytest.approx(sm.bayes_error(EQUAL, best.alpha), abs=1e-6)


def test_unequal_variances_have_a_finite_optimal_lam():
    model = sm.Model(sm.Mixture.orthogonal(3, [2, 4, 8]), "cross_entropy")
    best = model.optimal_lam(3)
    *finite, limit = model.solve(3, [*np.geomspace(0.01, 1e3, 16), inf]).test_error
    assert best.test_error < min(min(finite) + 2e-5, limit - 2e-4)


def test_the_limits_import_no_sympy():
    code = (
        "import sys, saddlemix as sm\n"
        "sm.Model(sm.Mixture.orthogonal(3, 0.5), 'cross_entropy', 'elastic_net').solve([1, 9, float('inf')], 0)\n"
        "sm.Model(sm.Mixture.orthogonal(3, 0.5), 'square', 'lasso').solve([0.5, 9], 0)\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_strong_lasso_on_unequal_classes_leaves_the_best_constant():
    mixture = sm.Mixture.orthogonal(3, [0.3, 0.5, 1], weights=[0.2, 0.3, 0.5])
    solution = sm.Model(mixture, "square", "lasso").solve(2, 5)
    assert 0 < solution.nonzero_fraction < 1e-8
    assert solution.bias == pytest.approx(mixture.weights, abs=1e-6)
    assert solution.test_error == pytest.approx(0.5)
