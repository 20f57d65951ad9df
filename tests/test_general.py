from dataclasses import replace

import numpy as np
import pytest
import sympy
from cases import assert_meets, each, load, model_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.stats import norm
from strategies import examples

import saddlemix as sm
from saddlemix.results.results import OBSERVABLES
from saddlemix.witnesses.general.convex import Convex

UNEVEN = sm.Mixture.opposite([1, 0.5], weights=[0.6, 0.4])
W = sympy.Symbol("w", real=True)


def solve(mixture, loss, penalty="ridge", alpha=2.0, lam=0.2, **options):
    return sm.Model(mixture, loss, penalty, **options).solve(alpha, lam, solver="general")


def assert_same(one, other, tolerance, names=OBSERVABLES):
    for name in names:
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), 0, tolerance, err_msg=name)


@each(load("cases") + load("extensions"))
def test_reference_case(case):
    assert_meets(model_of(case).solve(case["alpha"], case["lam"], solver="general"), case)


@pytest.mark.parametrize(
    "expression",
    [
        abs(W) ** 1.5,
        abs(abs(W - 1) + W / 3) + sympy.Max(0, W - 0.3) ** 2,
        sympy.Max(sympy.exp(-W), 1 - 2 * W),
        3 * W**2 + abs(W) ** 1.5 / 3,
        sympy.log(sympy.cosh(W - 1)),
        sympy.log(1 + sympy.exp(40 * (2 - W))) / 40,
        sympy.Piecewise((W**4, abs(W - 0.5) <= 1), (sympy.oo, True)),
    ],
    ids=str,
)
def test_gaussian_mean_of_the_envelope(expression):
    function = sympy.lambdify(W, expression, "mpmath")
    bounds = (-0.5, 1.5) if expression.has(sympy.oo) else (-25, 25)

    def envelope(field):
        def cost(x):
            return (x - field) ** 2 / 2 + 0.7 * float(function(x))

        rough = minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-9}).x
        near = np.clip([-1e-6, 1e-6], bounds[0] - rough, bounds[1] - rough)
        return minimize_scalar(lambda step: cost(rough + step), bounds=near, options={"xatol": 1e-11}).fun

    expected = quad(lambda b: envelope(b) * norm.pdf(b, 0.4, 2), -16, 16, epsabs=1e-8, limit=200)[0]
    with np.errstate(all="ignore"):
        _, weight, found = Convex(expression).gaussian_prox(*np.array([[0.4], [4.0], [1.0], [0.7]]))
    assert weight @ ((0.7 * found.slope) ** 2 / 2 + 0.7 * found.value) == pytest.approx(expected, abs=1e-7)


def piecewise(variable, shapes, places):
    term = st.builds(
        lambda shape, size, place: f"{size}/4*" + shape.format(f"({place}/4 - {variable})"),
        st.sampled_from(shapes),
        st.integers(1, 8),
        places,
    )
    return st.lists(term, min_size=1, max_size=2).map(" + ".join)


@examples(0.8)
@given(
    loss=piecewise("z", ["Max(0, {})", "Max(0, {})**2", "Abs({})"], st.integers(1, 6)),
    penalty=piecewise("w", ["Abs({})", "{}**2", "Abs({})**2"], st.integers(-2, 2)),
    variances=st.lists(st.floats(0.1, 3), min_size=2, max_size=2),
    alpha=st.floats(0.3, 10),
    lam=st.floats(1e-3, 0.3),
)
def test_the_slope_of_the_free_energy_is_the_penalty(loss, penalty, variances, alpha, lam):
    """By the envelope theorem λ·∂f/∂λ = f − α·loss, which holds only at the true saddle point."""
    mixture = sm.Mixture.opposite(variances, weights=[0.55, 0.45])
    found = solve(mixture, loss, penalty, alpha, lam * (1 + 1e-4 * np.array([-1, 0, 1])))
    slope = (found.free_energy[2] - found.free_energy[0]) / 2e-4
    assert slope == pytest.approx(found.free_energy[1] - alpha * found.train_loss[1], rel=1e-6, abs=1e-7)


def test_hard_margin_is_the_limit_of_the_hinge():
    hard = solve(sm.Mixture.opposite(1), "Piecewise((0, z >= 1), (oo, True))")
    assert hard.test_error == pytest.approx(load("limits")[0]["expected"]["test_error"], abs=1e-8)


def test_a_margin_of_zero_is_half_an_error():
    errors = [solve(UNEVEN, f"Abs(z - {kink}) + (z - 1)**2").train_error for kink in (-1e-8, 0, 1e-8)]
    assert errors[0] - errors[2] > 0.01
    assert errors[1] == pytest.approx((errors[0] + errors[2]) / 2, abs=1e-7)


def test_only_a_kink_makes_zeros():
    assert solve(UNEVEN, "logistic", "Abs(w)**1.1").nonzero_fraction == pytest.approx(1, abs=1e-9)
    positive = solve(sm.Mixture.opposite(1), "square", "Piecewise((w**2, w >= 0), (oo, True))")
    assert positive.nonzero_fraction == pytest.approx(0.5, abs=1e-9)


def test_a_strong_lasso_leaves_the_majority_classifier():
    found = solve(sm.Mixture.opposite(1, weights=[0.7, 0.3]), "logistic", "lasso", 0.05, 10)
    assert found.bias == pytest.approx(np.log(7 / 3))
    np.testing.assert_allclose(found.class_errors, [1, 0])
    assert found.classes == (-1, 1)


def test_weights_pinned_away_from_zero_leave_v_faint():
    found = solve(UNEVEN, "Abs(z - 1)", "Abs(w - 1)", 0.2, 8)
    assert 0 < found.V.max() < 1e-20
    np.testing.assert_allclose(found.Q.ravel(), [1, 0.5])


def test_faint_tails_set_a_flat_bias():
    whole = solve(sm.Mixture.opposite([1, 2]), "hinge", alpha=1, lam=40)
    gram = np.outer([1, 1, -1], [1, 1, -1])
    split = sm.Mixture.isotropic(gram, [1, 1, 2], weights=[0.1, 0.4, 0.5], labels=[1, 1, -1])
    assert_same(solve(split, "hinge", alpha=1, lam=40), whole, 1e-9, [*OBSERVABLES, "bias"])
    # The two classes reach the kink, which starts at ω = 1 − V, about equally often.
    margins = np.array([1, -1]) * (whole.m[:, 0] + whole.bias)
    distances = (1 - whole.V.ravel() - margins) / np.sqrt(whole.Q.ravel())
    assert distances.min() > 10
    assert distances[0] == pytest.approx(distances[1], rel=0.01)


def test_two_class_cross_entropy_is_the_logistic_loss():
    two, one = solve(UNEVEN, "cross_entropy", lam=0.2), solve(UNEVEN, "logistic", lam=0.1)
    assert_same(two, one, 1e-8, ["test_error", "train_loss", "free_energy", "class_errors"])
    assert two.train_error == pytest.approx(one.train_error, abs=1e-4)
    np.testing.assert_allclose(two.bias, one.bias * [-0.5, 0.5], atol=1e-8)


def test_singular_dense_covariances_agree_with_diagonal_ones():
    rng = np.random.default_rng(0)
    means, variances = rng.normal(size=(2, 4)) / 2, np.array([[1, 0.5, 0, 2], [0.3, 0, 0, 1]])
    means[:, 2] = 0
    covariances, turn = variances[:, None] * np.eye(4), np.linalg.qr(rng.normal(size=(4, 4)))[0]
    diagonal = sm.Mixture.diagonal(means, variances)
    turned = sm.Mixture.dense(means @ turn, turn.T @ covariances @ turn)
    assert_same(solve(turned, "hinge"), solve(diagonal, "hinge"), 1e-8, OBSERVABLES[:4])
    sampled = solve(sm.Mixture.dense(means, covariances), "logistic", "lasso")
    assert_same(sampled, solve(diagonal, "logistic", "lasso"), 1e-3)


def test_many_classes_with_the_lasso_separate_under_the_square_loss():
    """Each output is a regression on 0 and 1: a two-class problem, scaled by a half."""
    gram, variances, weights = np.eye(3) + 0.2, [0.3, 0.6, 1], [0.5, 0.3, 0.2]
    joint = solve(sm.Mixture.isotropic(gram, variances, weights=weights), "square", "lasso", lam=0.1)
    alone = [
        solve(sm.Mixture.isotropic(gram, variances, weights=weights, labels=labels), "square", "lasso")
        for labels in np.eye(3)
    ]
    assert joint.free_energy == pytest.approx(sum(part.free_energy for part in alone) / 4, abs=2e-4)
    assert joint.nonzero_fraction == pytest.approx(np.mean([part.nonzero_fraction for part in alone]), abs=2e-3)


def test_a_risk_without_a_minimum_gives_nan_at_that_point_only():
    model = sm.Model(UNEVEN, "logistic", "Piecewise((0, w >= 0), (oo, True))")
    found = model.solve([0.3, 20], 1, solver="general", on_failure="nan")
    assert found.converged.tolist() == [False, True]
    assert np.isnan(found.Q[0]).all()
    assert np.isnan(found.test_error).tolist() == [True, False]


def test_too_many_coupled_weights_are_refused():
    mixture = sm.Mixture.dense(np.eye(2, 60), [np.eye(60)] * 2)
    with pytest.raises(sm.InputError, match="too large"):
        solve(mixture, "square", "lasso")


@pytest.mark.parametrize("name", ["training", "test_shares"])
def test_an_error_in_the_kinds_of_samples_or_the_test_set_is_not_shared(monkeypatch, name):
    def model():
        mixture = (
            sm.Mixture.opposite([0.5, 1], weights=[0.7, 0.3]).with_label_noise(0.1).with_scale([0.5, 2], [0.8, 0.2])
        )
        return sm.Model(mixture, "hinge")

    right = model().solve(2, 0.3).test_error
    slipped = replace(model().problem, mixture=model().mixture.with_scale([0.5, 2], [0.2, 0.8]))
    monkeypatch.setattr(type(slipped), name, getattr(slipped, name))
    assert abs(model().solve(2, 0.3).test_error - right) > 1e-3
    assert model().solve(2, 0.3, solver="general").test_error == pytest.approx(right, abs=1e-9)
