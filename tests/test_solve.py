"""Model.solve and Solution, for two classes."""

import pickle
from itertools import product

import convergence
import numpy as np
import pytest
import two_classes
from scipy.optimize import brentq
from scipy.stats import norm

import saddlemix as sm
from saddlemix.generated import CATALOGUE
from saddlemix.specialise import on_mixture

PAIRS = list(product(CATALOGUE["loss"], CATALOGUE["penalty"]))
MODEL = sm.Model(sm.Mixture.opposite([0.5, 1], weights=[0.7, 0.3]), "logistic", "lasso")
NAMES = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")


def test_shapes_follow_the_broadcast():
    grid = MODEL.solve(np.array([1, 2, 3])[:, None], [0.1, 0.2])
    assert grid.alpha.shape == grid.test_error.shape == grid.converged.shape == (3, 2)
    assert (grid.m.shape, grid.Q.shape, grid.bias.shape) == ((3, 2, 2, 1), (3, 2, 2, 1, 1), (3, 2, 1))
    assert grid.class_errors @ [0.3, 0.7] == pytest.approx(grid.test_error)
    assert isinstance(MODEL.solve(2, 0.1).test_error, float)
    assert grid.to_frame()["test_error"].tolist() == grid.test_error.ravel().tolist()


def test_the_same_call_gives_the_same_numbers_even_after_pickling():
    first = MODEL.solve([1, 2], [0.1, 0])
    assert np.array_equal(pickle.loads(pickle.dumps(MODEL)).solve([1, 2], [0.1, 0]).test_error, first.test_error)
    assert np.array_equal(pickle.loads(pickle.dumps(first)).auc, first.auc)


@pytest.mark.parametrize("pair", list(product(["square", "hinge", "logistic"], ["ridge", "lasso"])))
def test_agrees_with_the_hand_written_solver(pair):
    points = np.linspace(0.3, 6, 20), np.array([0.3])
    assert two_classes.ours(*pair, *points) == pytest.approx(two_classes.theirs(*pair, *points), abs=1e-8)


TYPED = [
    *zip(convergence.LOSSES[5:9], convergence.PENALTIES[1:], strict=True),
    *convergence.CURVED,
    *product(convergence.LOSSES[9:], ["lasso"]),
]


@pytest.mark.parametrize(("seed", "pair"), list(enumerate(PAIRS + TYPED)))
def test_a_sample_of_the_whole_range_converges_alone_as_in_a_grid(seed, pair):
    for number in range(2):
        mixture, alpha, lam = convergence.sample(1000 * number + seed, 60)
        model = sm.Model(mixture, *pair)
        grid = model.solve(alpha, lam)
        for point in (0, 1):
            alone = model.solve(alpha[point], lam[point])
            for name in NAMES:
                assert getattr(alone, name) == pytest.approx(getattr(grid, name)[point], rel=1e-9, abs=1e-9)


def test_a_large_grid_started_from_neighbours_equals_its_rows():
    alpha, lam = np.linspace(0.1, 6, 150), np.geomspace(1e-3, 3, 12)
    grid = MODEL.solve(alpha, lam[:, None])
    assert grid.free_energy[[0, -1]] == pytest.approx(MODEL.solve(alpha, lam[[0, -1], None]).free_energy, rel=1e-10)


def test_a_very_strong_lasso_leaves_the_best_constant():
    solution = MODEL.solve(1, [3, 30, 1e4])
    assert solution.test_error == pytest.approx(0.3)
    assert solution.bias[-1] == pytest.approx(np.log(0.7 / 0.3))
    assert 0 < solution.nonzero_fraction[0] < 1e-5
    tied = sm.Model(sm.Mixture.opposite([0.5, 1], weights=[0.7, 0.3]), "logistic", "lasso", class_weight="balanced")
    assert tied.solve(1, [10, 1e4]).class_errors == pytest.approx(0.5)


def test_unbalanced_hinge_has_exactly_no_weights():
    solution = sm.Model(sm.Mixture.opposite(3, weights=[0.9, 0.1]), "hinge").solve([[10], [20]], [1e-6, 1, 1e3])
    assert (solution.Q[0] > 0).all()
    assert not solution.Q[1].any()
    assert not solution.nonzero_fraction[1].any()
    assert (solution.test_error[1], solution.train_error[1]) == (pytest.approx(0.1), pytest.approx(0.1))
    assert (solution.bias[1], solution.train_loss[1]) == (pytest.approx(1), pytest.approx(0.2))


def test_the_perceptron_loss_is_least_with_no_classifier_at_all():
    for mixture in (MODEL.mixture, sm.Mixture.opposite(1)):
        solution = sm.Model(mixture, "Max(0, -z)").solve([0.5, 20], [[0], [0.3]])
        assert not solution.Q.any()
        assert solution.test_error == pytest.approx(0.5)


def test_a_flat_bias_balances_the_tails():
    model = sm.Model(sm.Mixture.opposite([0.25, 1]), "hinge")
    # Far out, the two tails are equal where each kink is as many deviations away: (1 − b)/1 = (1 + b)/2.
    assert model.solve(2, 1e4).bias == pytest.approx(1 / 3, abs=1e-4)
    assert model.solve(2, 20).bias == pytest.approx(float(model.solve(2, 20, digits=20).bias[0]), abs=1e-10)


HUBER, SMOOTHED_HINGE = convergence.LOSSES[9:]


@pytest.mark.parametrize("loss", [HUBER, "Piecewise((1 - z, z < 1/2), (1/(4*z), True))"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_the_end_of_a_flat_stretch_is_not_taken_for_the_bias(loss, penalty):
    # Both losses are linear up to ½, and their slope has no jump there. Tails balance at (½ − b)/1 = (½ + b)/2.
    solution = sm.Model(sm.Mixture.opposite([0.25, 1]), loss, penalty).solve([[0.02], [1]], [20, 1e2, 1e4])
    assert solution.bias[:, 2, 0] == pytest.approx(1 / 6, abs=1e-4)
    assert solution.bias == pytest.approx(1 / 6, abs=0.02)


@pytest.mark.parametrize("loss", [SMOOTHED_HINGE, "Piecewise((exp(-z), z > 0), (1 - z, True))"])
def test_a_knot_at_zero_holds_the_bias_in_scale_with_a_vanishing_w(loss):
    def beyond_knot(mean, deviation):
        return mean * norm.cdf(mean / deviation) + deviation * norm.pdf(mean / deviation)

    bias = brentq(lambda b: beyond_knot(b, 1) - beyond_knot(-b, 2), 0, 1)
    model = sm.Model(sm.Mixture.opposite([0.25, 1]), loss, "lasso")
    assert not model.solve(1, 20, solver="general", on_failure="nan").converged  # it cannot resolve that bias
    solution = model.solve(1, [12, 14, 16, 20, 100])
    assert solution.test_error == pytest.approx((norm.cdf(-bias) + norm.cdf(bias / 2)) / 2, abs=1e-8)


@pytest.mark.parametrize(
    ("loss", "penalty", "alpha", "lam"),
    [("square", "Abs(w)**1.1", 56, 0.01), ("Abs(1 - z)**1.5", "ridge", 2, 0.1), ("hinge", "Abs(w) + w**4", 3, 5)],
)
def test_a_response_with_a_spike_at_the_end_of_its_piece_agrees_with_the_general_solver(loss, penalty, alpha, lam):
    model = sm.Model(sm.Mixture.opposite([0.35, 10]), loss, penalty)
    assert model.solve(alpha, lam).m == pytest.approx(model.solve(alpha, lam, solver="general").m, abs=1e-9)


@pytest.mark.parametrize("lam", [1e12, 1e20, 1e40, np.inf])
def test_a_flat_bias_between_equal_spreads_keeps_its_digits_as_w_vanishes(lam):
    model = sm.Model(sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], 1.5), "hinge")
    nearby = model.solve(2, [1e5, 2e5]).class_errors
    assert model.solve(2, lam).class_errors == pytest.approx(2 * nearby[1] - nearby[0], abs=1e-7)


def test_a_point_without_a_solution_raises_or_is_nan():
    separable = sm.Model(sm.Mixture.opposite(0.5), "exponential", "Piecewise((0, w >= 0), (oo, True))")
    with pytest.raises(sm.ConvergenceError, match=r"alpha=0.5, lam=1"):
        separable.solve([30, 0.5], 1)
    solution = separable.solve([30, 0.5], 1, on_failure="nan")
    assert solution.converged.tolist() == [True, False]
    assert np.isnan(solution.test_error).tolist() == [False, True]


@pytest.mark.parametrize(
    ("mixture", "means", "covariances"),
    [
        (sm.Mixture.opposite([0.5, 2]), 1, 1),
        (
            sm.Mixture.isotropic([[2, 0, 0, -2], [0, 2, -2, 0], [0, -2, 2, 0], [-2, 0, 0, 2]], 1, labels=[0, 0, 1, 1]),
            2,
            1,
        ),
        (sm.Mixture.sparse(0.1, [0.5, 2]), 1, 2),
        (sm.Mixture.diagonal([[1, 0, 2], [-2, 0, -4]], [[1, 2, 3], [2, 4, 6]]), 1, 1),
    ],
)
def test_symmetries_reduce_the_unknowns(mixture, means, covariances):
    _, inputs = on_mixture(mixture)
    assert (inputs["U"].shape[1], inputs["C"].shape[1]) == (means, covariances)


def test_the_larger_label_is_the_positive_class():
    swapped = sm.Model(sm.Mixture.opposite([0.5, 1], weights=[0.7, 0.3], labels=["a", "b"]), "logistic", "lasso")
    assert swapped.solve(2, 0.1).bias == pytest.approx(-MODEL.solve(2, 0.1).bias)
    assert swapped.solve(2, 0.1).classes == ("a", "b")


def test_plots_draw_a_line_for_each_row():
    axes = MODEL.solve([1, 2, 3], [[0.1], [0.2]]).plot("test_error")
    assert axes.lines[1].get_ydata() == pytest.approx(MODEL.solve([1, 2, 3], 0.2).test_error)
    assert MODEL.solve(2, np.geomspace(1e-3, 1, 9)).plot().get_xscale() == "log"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sm.Mixture.opposite(-1), "variance must not be negative"),
        (lambda: sm.Mixture.opposite(np.nan), "variance holds NaN"),
        (lambda: sm.Mixture.opposite("1"), "variance must be a real number"),
        (lambda: sm.Mixture.opposite(0), "Every variance is 0"),
        (lambda: sm.Mixture.opposite([1, 2, 3]), "one for each of the 2 clusters"),
        (lambda: sm.Mixture.opposite(1, weights=[0.5, 0.6]), "weights must sum to 1"),
        (lambda: sm.Mixture.opposite(1, weights=[1, 0]), "class -1 empty"),
        (lambda: sm.Mixture.opposite(1, labels=[1, 1]), "one class only"),
        (lambda: sm.Mixture.isotropic([[1, 2], [2, 1]], 1), "positive semi-definite"),
        (lambda: sm.Mixture.isotropic([[1, 0.5], [0, 1]], 1), "symmetric"),
        (lambda: sm.Mixture.isotropic([[1, 0], [0]], 1), "rectangular"),
        (lambda: sm.Mixture.orthogonal(10**9, 1), "from 2 to 1000 clusters"),
        (lambda: sm.Mixture.blocks([sm.Block(0.5, 1, np.eye(2))]), "fractions must sum to 1"),
        (lambda: sm.Mixture.blocks([sm.Block(0.5, 1, np.eye(2)), sm.Block(0.5, 1, np.eye(3))]), "same size"),
        (lambda: sm.Mixture.diagonal([[1, 2], [3, 4]], [[1, 2, 3]] * 2), "shape of means"),
        (lambda: sm.Model(sm.Mixture.orthogonal(3, 1), {0: "hinge", 1: "square"}), "needs two classes"),
        (lambda: sm.Model(MODEL.mixture, "square", "laso"), "Did you mean 'lasso'"),
        (lambda: MODEL.solve(1, -0.1), "lam must not be negative"),
        (lambda: MODEL.solve([1, np.nan], 0.1), "alpha holds NaN"),
        (lambda: MODEL.solve(0, 0.1), "alpha must be positive"),
        (lambda: MODEL.solve([], 0.1), "alpha is empty"),
        (lambda: MODEL.solve([1, 2, 3], [1, 2]), "do not broadcast"),
        (lambda: MODEL.solve(np.ones((10**5, 1)), np.ones(10**5)), "The limit is"),
        (lambda: MODEL.solve(1, 1, solver="genral"), "Did you mean 'general'"),
        (lambda: MODEL.solve(1, 1).weight_cdf([]), "values are empty"),
        (lambda: MODEL.solve(1, 1).plot(), "at least two values"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(sm.InputError, match=cause):
        call()
