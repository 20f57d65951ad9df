"""λ = 0, λ = ∞, α = ∞, thresholds, the optimal λ, and high precision, for two classes."""

import convergence
import mpmath
import numpy as np
import pytest
import sympy as sp
from cases import assert_meets, each, load, model_of
from scipy import optimize, special, stats

import saddlemix as sm

inf = np.inf
OPPOSITE = sm.Mixture.opposite(0.5)
UNEVEN = sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3])
POSITIVE = "Piecewise((w**2/2, w >= 0), (oo, True))"


@each(load("limits"))
def test_reference_limit(case):
    assert_meets(model_of(case).solve(case["alpha"], case["lam"]), case)


@pytest.mark.parametrize(
    "penalty", ["ridge", "lasso", "elastic_net", POSITIVE, "Piecewise((w**2, Abs(w) < 2), (oo, True))"]
)
@pytest.mark.parametrize("loss", ["square", "hinge", "Max(0, Abs(1 - z) - 0.3) + 1"])
def test_one_curve_crosses_the_threshold(loss, penalty):
    model, alpha = sm.Model(UNEVEN, loss, penalty), [0.1, 0.8, 1.7, 9]
    limit, close = model.solve(alpha, 0), model.solve(alpha, 1e-10)
    for name in ("test_error", "train_error", "train_loss", "free_energy", "m", "Q", "bias"):
        assert getattr(limit, name) == pytest.approx(getattr(close, name), rel=1e-5, abs=1e-6), name
    assert np.isinf(limit.V[0]).all()
    assert np.isfinite(limit.V[-1]).all()


@pytest.mark.parametrize(("penalty", "far"), [("ridge", "ridge"), ("lasso", "lasso"), ("elastic_net", "ridge")])
@pytest.mark.parametrize("loss", ["logistic", "exponential", "log(1 + exp(3 - 2*z))"])
def test_exponential_tails_give_the_max_margin_classifier(loss, penalty, far):
    model = sm.Model(UNEVEN, loss, penalty)
    limit = model.solve(1, 0)
    assert limit.test_error == pytest.approx(sm.Model(UNEVEN, "hinge", far).solve(1, 0).test_error, abs=1e-12)
    assert np.isinf([limit.m[0, 0], limit.Q[0, 0, 0], limit.bias[0]]).all()
    gaps = np.abs(model.solve(1, [1e-4, 1e-12, 1e-36]).test_error - limit.test_error)
    assert gaps[2] < 0.5 * gaps[1] < 0.3 * gaps[0]


@pytest.mark.parametrize(("clusters", "loss"), [(2, "square"), (2, "logistic"), (3, "square")])
def test_constant_coordinates_are_no_dimensions(clusters, loss):
    means, variances = np.eye(clusters, 3), np.arange(1, 3 * clusters + 1).reshape(clusters, 3) / 4
    padded = sm.Mixture.diagonal(
        np.hstack([means, np.tile([0, 0, 0.3], (clusters, 1))]), np.hstack([variances, 0 * variances])
    )
    alpha, lam = np.array([0.3, 0.7, 4]), np.array([[0], [1e-8], [0.1]])
    wide, narrow = (
        sm.Model(padded, loss).solve(alpha, lam),
        sm.Model(sm.Mixture.diagonal(means, variances), loss).solve(2 * alpha, 2 * lam),
    )
    assert wide.test_error == pytest.approx(narrow.test_error, abs=1e-8)
    assert wide.nonzero_fraction == pytest.approx(0.5)


def test_at_the_interpolation_threshold_the_error_is_a_half():
    solution = sm.Model(UNEVEN, "square").solve([1 - 1e-6, 1, 1 + 1e-6], 0)
    assert solution.test_error[1] == pytest.approx(0.5, abs=1e-9)
    assert np.isinf(solution.Q[:, 0, 0, 0]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sm.Model(OPPOSITE, "sqrt(1 + z**2) - z").solve(1, 0), "exponential tail"),
        (lambda: sm.Model(OPPOSITE, "logistic", "cosh(w)").solve(1, 0), "one power"),
        (lambda: sm.Model(OPPOSITE, "logistic", "exp(w)").solve(1, inf), "attains its minimum"),
        (lambda: sm.Model(OPPOSITE, "square").solve(inf, inf), "their order"),
        (lambda: sm.Model(OPPOSITE, "square").solve(1, 0, solver="general"), "takes no limit"),
        (lambda: sm.Model(OPPOSITE, "square").equations(lam=0.3), "every alpha and lam"),
        (lambda: sm.Model(OPPOSITE, "square").solve(1, 1, digits=5), "digits must be"),
    ],
)
def test_limits_that_do_not_exist_are_refused(call, cause):
    with pytest.raises(sm.InputError, match=cause):
        call()


@pytest.mark.parametrize("loss", ["square", "logistic", "hinge"])
def test_infinite_ridge_is_bayes_optimal_on_balanced_classes(loss):
    for mixture in (OPPOSITE, sm.Mixture.orthogonal(2, 0.7)):
        solution = sm.Model(mixture, loss).solve([0.1, 2, 30], inf)
        assert solution.test_error == pytest.approx(sm.bayes_error(mixture, [0.1, 2, 30]), abs=1e-8)
        assert not solution.Q.any()


@pytest.mark.parametrize("power", [1.1, 1.5, 3, 6])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_infinite_power_penalty_does_not_depend_on_the_scale_of_the_data(power, scale):
    alpha, r = np.array([1e-3, 1, 50]), 1 / (power - 1)
    mixture = sm.Mixture.isotropic(scale * np.array([[1, -1], [-1, 1]]), 0.5 * scale)
    # Each weight is the r-th power of its field, whose noise is α/2 beside a signal of α².
    first, second = (2 ** (k / 2) * special.gamma((k + 1) / 2) / np.sqrt(np.pi) for k in (r + 1, 2 * r))
    expected = special.ndtr(-first / np.sqrt(0.5 * second * (1 + 0.5 / alpha)))
    solution = sm.Model(mixture, "square", f"Abs(w)**{power}").solve(alpha, inf)
    assert solution.test_error == pytest.approx(expected, abs=1e-8)


def test_infinite_penalty_on_unbalanced_classes_is_the_majority():
    for loss, penalty in [("logistic", "ridge"), ("hinge", "ridge"), ("square", "lasso")]:
        assert sm.Model(UNEVEN, loss, penalty).solve(2, inf).class_errors.tolist() == [1, 0]


@pytest.mark.parametrize("penalty", ["ridge", "Abs(w)**1.5", POSITIVE, "Max(0, Abs(w) - 1)", "lasso"])
def test_the_finite_solver_approaches_infinite_lam_and_alpha(penalty):
    model = sm.Model(sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], [0.5, 2]), "logistic", penalty)
    errors = model.solve([2, 2, inf, 1e14], [inf, 1e8, 1, 1]).test_error
    assert errors[::2] == pytest.approx(errors[1::2], abs=1e-7)


def test_infinite_alpha_minimises_the_population_risk():
    xi, weights = special.roots_hermitenorm(80)

    def margins(point):
        return point[0] * (1 + np.sqrt([[0.5], [1.5]]) * xi) + np.array([[1], [-1]]) * point[1]

    best = optimize.minimize(
        lambda point: [0.7, 0.3] @ np.logaddexp(0, -margins(point)) @ weights / weights.sum(), [1, 0], tol=1e-12
    )
    solution = sm.Model(UNEVEN, "logistic", "lasso").solve(inf, 0.3)
    assert (solution.m[0, 0], solution.bias[0]) == pytest.approx(best.x, abs=1e-6)
    assert (solution.train_loss, solution.train_error) == pytest.approx((best.fun, solution.test_error), abs=1e-10)


@pytest.mark.parametrize(("loss", "factor"), [("logistic", 1), ("exponential", 0.5)])
@pytest.mark.parametrize("variance", [0.5, 0.02, 0.01])
def test_infinite_alpha_gives_the_log_odds_however_little_the_classes_overlap(loss, factor, variance):
    solution = sm.Model(sm.Mixture.opposite(variance, weights=[0.7, 0.3]), loss).solve([inf, inf], [0, 1])
    assert solution.m[:, 0, 0] == pytest.approx(factor * 2 / variance, rel=1e-9)
    assert solution.bias[:, 0] == pytest.approx(factor * np.log(0.7 / 0.3), rel=1e-8)


def solved_symbolically(equations):
    """The test error on two mirrored clusters, with Theta = 1, from equations that need no iteration."""
    definitions = {equation.lhs: equation.rhs for equation in equations.definitions}
    Delta = sp.Symbol("Delta", positive=True)

    def explicit(expr):
        (named, tail), values = equations.definitions[-1].args, {"Theta": 1, "Delta": Delta}
        expr = expr.xreplace(definitions).replace(named.func, sp.Lambda(named.args, tail))
        return expr.xreplace({s: values[str(s)] for s in expr.atoms(sp.Indexed, sp.Symbol) if str(s) in values})

    known = {}
    for equation in equations:
        if equation.lhs != 0:
            known[equation.lhs] = explicit(equation.rhs).xreplace(known)
    return explicit(equations.observables[0].rhs).xreplace(known), Delta


@pytest.mark.parametrize("loss", ["square", "logistic", "exponential"])
def test_infinite_ridge_equals_the_bayes_formula_symbolically(loss):
    error, Delta = solved_symbolically(sm.Model(OPPOSITE, loss).equations(lam=inf))
    (tail,), alpha = error.atoms(sp.erfc), sp.Symbol("alpha", positive=True)
    assert error == tail / 2
    assert sp.simplify(sp.sqrt(2) * tail.args[0] - 1 / sp.sqrt(Delta + Delta**2 / alpha)) == 0


def test_large_alpha_expansion_of_ridge_regression():
    model = sm.Model(OPPOSITE, "square")
    equations = model.equations(alpha=inf)
    series = equations.expansion.rhs
    for alpha in (1e3, 1e4):
        values = {**equations.values, "alpha": alpha}
        approximate = float(series.subs({symbol: float(values[symbol.name]) for symbol in series.free_symbols}))
        assert abs(model.solve(alpha, 0.3).test_error - approximate) < 1 / alpha**2


@pytest.mark.parametrize("variance", [0.02, 0.5, 3, 1e8])
def test_separability_threshold_of_opposite_means(variance):
    def capacity(r):
        shift = r / np.sqrt(variance)
        return (1 - r**2) / ((1 + shift**2) * stats.norm.sf(shift) - shift * stats.norm.pdf(shift))

    best = optimize.minimize_scalar(lambda r: -np.log(capacity(r)), bounds=(0, 1), options={"xatol": 1e-12})
    assert sm.separability_threshold(sm.Mixture.opposite(variance)) == pytest.approx(capacity(best.x), rel=1e-9)


def test_known_thresholds():
    assert sm.separability_threshold(sm.Mixture.orthogonal(2, 0.5)) == pytest.approx(3.7000, abs=5e-5)
    assert sm.separability_threshold(sm.Mixture.isotropic(np.zeros((2, 2)), 1)) == pytest.approx(2, abs=1e-10)


@pytest.mark.parametrize("mixture", [UNEVEN, sm.Mixture.sparse(0.2, [0.3, 2]), OPPOSITE.with_label_noise(0.1)])
def test_the_hinge_loss_leaves_zero_at_the_threshold(mixture):
    threshold = sm.separability_threshold(mixture)
    below, above = sm.Model(mixture, "hinge").solve(threshold * np.array([0.999, 1.001]), 1e-12).train_loss
    assert below < 1e-7 < 1e-4 < above


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [(UNEVEN, "logistic", "ridge"), (UNEVEN, "hinge", "lasso"), (sm.Mixture.sparse(0.1, 0.1), "hinge", "ridge")],
)
def test_no_lam_beats_the_optimal_one(mixture, loss, penalty):
    model, alpha = sm.Model(mixture, loss, penalty), np.array([0.1, 0.7, 2, 6])
    best = model.optimal_lam(alpha)
    scanned = model.solve(alpha[:, None], [0, *np.geomspace(1e-5, 1e3, 80), inf]).test_error
    assert (best.test_error <= scanned.min(axis=1) + 1e-10).all()
    assert best.test_error == pytest.approx(model.solve(alpha, best.lam).test_error, abs=1e-11)


@pytest.mark.parametrize(
    ("variance", "weight", "loss", "penalty", "alpha"),
    [
        pytest.param(2.34, 0.28, "hinge", "lasso", 2.2, id="just before W vanishes"),
        pytest.param(1.65, 0.26, "hinge", "ridge", 0.4, id="before the constant classifier"),
        pytest.param([0.29, 1.27], 0.39, "hinge", "ridge", 0.1, id="where the classes swap their errors"),
        pytest.param([2.5, 0.18], 0.5, "square", "lasso", 0.4, id="a second minimum"),
    ],
)
def test_a_narrow_dip_is_found(variance, weight, loss, penalty, alpha):
    model = sm.Model(sm.Mixture.opposite(variance, weights=[weight, 1 - weight]), loss, penalty)
    best, limits = model.optimal_lam(alpha), model.solve(alpha, [0, inf])
    assert best.test_error < limits.test_error.min() - 1e-3
    assert best.test_error < model.solve(alpha, np.geomspace(0.1, 10, 2000)).test_error.min() + 2e-8


def test_a_shallow_dip_on_the_way_to_an_infinite_lam_is_found():
    model = sm.Model(sm.Mixture.sparse(0.666, 0.23, 0.26), "logistic")
    scanned = model.solve([[3.06], [3.36]], np.geomspace(1, 1e3, 200)).test_error.min(axis=1)
    assert (model.optimal_lam([3.06, 3.36]).test_error < scanned + 2e-8).all()


@pytest.mark.parametrize("penalty", ["lasso", "elastic_net"])
def test_the_weights_vanish_at_the_critical_lam(penalty):
    model, alpha = sm.Model(UNEVEN, "hinge", penalty), np.array([0.2, 1, 5])
    low, high = np.full(3, 0.01), np.full(3, 100.0)
    while (high / low).max() > 1 + 1e-5:
        middle = np.sqrt(low * high)
        vanished = ~model.solve(alpha, middle).Q.any(axis=(1, 2, 3))
        low, high = np.where(vanished, low, middle), np.where(vanished, middle, high)
    below, above = (model.solve(alpha, lam) for lam in (low * (1 - 1e-5), high * (1 + 1e-5)))
    assert (below.Q > 1e-13).all()
    assert not above.Q.any()
    # The constant +1 costs 2 on each of the other 30% of the samples. Since λr ≤ f, f moves no faster than λ.
    assert above.free_energy == pytest.approx(0.6 * alpha, rel=1e-9)
    assert (below.free_energy < above.free_energy).all()
    assert below.free_energy == pytest.approx(0.6 * alpha, rel=3e-5)


def test_optima_at_the_limits():
    assert sm.Model(OPPOSITE, "logistic").optimal_lam([0.5, 5]).lam.tolist() == [inf, inf]
    pursuit, interior = sm.Model(sm.Mixture.sparse(0.1, 0.1), "square", "lasso").optimal_lam([0.1, 1]).lam
    assert pursuit == 0 < interior < inf


def test_fifty_digits_of_a_known_formula():
    # With no regularisation to speak of, V solves a quadratic: λV² + (λ + (α − 1)Δ)V = Δ.
    V = sm.Model(sm.Mixture.opposite(0.3), "square").solve(2, 0.1, digits=50).V[0, 0, 0]
    with mpmath.workdps(60):
        assert abs(V - (mpmath.sqrt(7) - 2)) < mpmath.mpf(10) ** -49


@pytest.mark.parametrize(("loss", "penalty"), [("logistic", "lasso"), ("Max(0, 1 - z/3)", "elastic_net")])
def test_more_digits_keep_the_earlier_ones(loss, penalty):
    model = sm.Model(UNEVEN, loss, penalty)
    few, many = (model.solve(2, 0.1, digits=digits).test_error for digits in (20, 30))
    assert abs(few - many) < 1e-20


def test_a_point_with_no_weights_to_polish_raises_or_is_nan():
    model = sm.Model(sm.Mixture.opposite(3, weights=[0.9, 0.1]), "hinge")
    with pytest.raises(sm.ConvergenceError, match="W is 0"):
        model.solve(20, 1, digits=20)
    assert model.solve([2, 20], 1, digits=20, on_failure="nan").converged.tolist() == [True, False]


def test_digits_of_a_nearly_vanished_classifier():
    model = sm.Model(UNEVEN, "logistic", "lasso")
    rough = model.solve(1, 9)
    assert 1e-100 < rough.Q.min() < 1e-40
    assert float(model.solve(1, 9, digits=16).nonzero_fraction) == pytest.approx(
        rough.nonzero_fraction, rel=1e-8, abs=0
    )


@pytest.mark.parametrize("seed", range(12))
def test_double_precision_is_good_to_eight_digits(seed):
    mixture, alpha, lam = convergence.sample(seed, 10)
    loss = ["square", "hinge", "squared_hinge"][seed % 3] if seed < 10 else ["logistic", "exponential"][seed % 2]
    model = sm.Model(mixture, loss, convergence.PENALTIES[seed % 4])
    rough = model.solve(alpha, lam)
    point = np.flatnonzero(rough.Q.min(axis=(1, 2, 3)) > 1e-12)[0]
    fine = model.solve(alpha[point], lam[point], digits=16)
    for name in ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction", "Q", "V"):
        exact = np.asarray(getattr(fine, name), dtype=float)
        assert getattr(rough, name)[point] == pytest.approx(exact, rel=1e-8, abs=1e-12), name
