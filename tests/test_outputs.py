"""Any loss and penalty on many outputs: what is derived, what is recognised, and the limits."""

import pickle
from math import inf

import numpy as np
import pytest
import sympy as sp
from cases import assert_meets, each, load, model_of
from hypothesis import given
from output_combinations import trial
from scipy.optimize import minimize
from scipy.special import ndtri
from scipy.stats import qmc
from strategies import generators

import saddlemix as sm
from saddlemix.numerics.scores import Smooth
from saddlemix.solve.lookup import score_loss, weight_function

GRAM = [[1.5, 0.4, -0.2], [0.4, 1.0, 0.3], [-0.2, 0.3, 0.7]]
UNEQUAL = sm.Mixture.isotropic(GRAM, variance=[0.3, 0.6, 1.0], weights=[0.4, 0.4, 0.2])
ALIKE = sm.Mixture.orthogonal(3, 0.5)
SMOOTHED = "log(Sum(exp(h))) - Sum((0.8*y + 0.2/Sum(1))*h)"
LEADS = "Sum((1 - y)*Max(0, 1 + h - Sum(y*h))**2)"
TAIL = "log(1 + Sum((1 - y)*exp(2*h - 2*Sum(y*h))))"
ROUNDED = "sqrt(1 + Sum((h - y)**2))"
UNEVEN = "Sum(y*Max(0, 1 - h) + (1 - y)*Max(0, h + 0.5)**2)"
SPARSE_GROUP = "sqrt(Sum(w**2)) + Sum(Abs(w))/2"
NON_NEGATIVE = "Piecewise((w**2/2, w >= 0), (oo, True))"
NAMES = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")


def assert_alike(first, second, tolerance, names=NAMES):
    for name in names:
        assert getattr(first, name) == pytest.approx(getattr(second, name), rel=tolerance, abs=tolerance), name


@each(load("outputs"))
def test_the_reference_values(case):
    assert_meets(model_of(case).solve(case["alpha"], case["lam"]), case)


@pytest.mark.parametrize("text", [SMOOTHED, LEADS, TAIL, ROUNDED, "Sum((h - Sum(h)/4 - y)**4) + Sum(y*h)**2"])
def test_derived_gradients_and_hessians_are_those_of_differences(text):
    function: Smooth = score_loss(sm.Model(sm.Mixture.orthogonal(4, 1), text).problem.loss).function
    h, y, identity = np.random.default_rng(0).normal(size=(1, 4, 20)), np.eye(4)[None, :, 1:2], np.eye(4)
    here = function.along(identity, y, h)
    for row, move in enumerate(1e-6 * identity[..., None]):
        ahead, behind = (function.along(identity, y, h + side * move) for side in (1, -1))
        assert (ahead.height - behind.height)[:, 0] / 2e-6 == pytest.approx(here.slope[:, row], rel=1e-6, abs=1e-7)
        assert (ahead.slope - behind.slope) / 2e-6 == pytest.approx(here.hessian[:, row], rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("mixture", [UNEQUAL, ALIKE, sm.Mixture.orthogonal(6, 0.5)])
def test_the_quick_cross_entropy_is_the_derived_one(mixture):
    derived = sm.Model(mixture, "log(Sum(exp(h))) - t*Sum(y*h)", params={"t": 1})
    assert derived.problem.loss.name is None
    points = [0.5, 2, inf, 2, 1], [0.01, 0.3, 1, inf, 0]
    found, quick = derived.solve(*points), sm.Model(mixture, "cross_entropy").solve(*points)
    assert_alike(found, quick, 2e-4, ["test_error", "train_loss"])
    assert_alike(found, quick, 2e-3, ["train_error"])


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("logsumexp(h) - sum(h*y)", "cross_entropy"),
        ("-log(Sum(y*exp(h))/Sum(exp(h)))", "cross_entropy"),
        ("Sum((y - h)**2)/2", "square"),
        (
            sp.log(sp.Function("Sum")(sp.exp(sp.Symbol("h")))) - sp.Function("Sum")(sp.prod(sp.symbols("h y"))),
            "cross_entropy",
        ),
    ],
)
def test_a_typed_loss_that_is_built_in_is_recognised(typed, name):
    assert sm.Model(UNEQUAL, typed).problem.loss.name == name


@pytest.mark.parametrize(
    ("loss", "penalty"), [("hinge", "ridge"), ("logistic", "lasso"), (UNEVEN, "ridge"), ("square", NON_NEGATIVE)]
)
def test_outputs_that_are_solved_apart_meet_the_equations_in_matrices(loss, penalty):
    model = sm.Model(UNEQUAL.with_label_noise(0.1), loss, penalty, class_weight={0: 2})
    apart, whole = model.solve(2, 0.3), model.theory.solve(alpha=2, lam=0.3)
    assert apart.accuracy == 0
    for name in NAMES:  # in matrices, the training error is the sampled mean of a step
        allowed = 3e-3 if name == "train_error" else 2 * whole["accuracy"]
        assert whole[name] == pytest.approx(getattr(apart, name), abs=allowed), name


def test_an_output_against_the_rest_is_a_classifier_of_two_classes():
    found = sm.Model(UNEQUAL, "hinge", "lasso").solve([0.5, 3], 0.2)
    binary = sm.Mixture.isotropic(GRAM, [0.3, 0.6, 1.0], weights=[0.4, 0.4, 0.2], labels=[-1, 1, -1])
    own = sm.Model(binary, "hinge", "lasso").solve([0.5, 3], 0.2)
    assert found.m[..., 1] == pytest.approx(own.m[..., 0])
    assert found.Q[..., 1, 1] == pytest.approx(own.Q[..., 0, 0])


@pytest.mark.parametrize("classes", [3, 5])
def test_the_square_loss_of_the_margin_has_the_errors_of_the_closed_form(classes):
    """Targets of ±1 and a ridge give scores that are affine in those of one-hot targets."""
    mixture = sm.Mixture.orthogonal(classes, 0.5)
    apart, closed = (sm.Model(mixture, loss).solve([0.7, 4], 0.3) for loss in ("(1 - z)**2/2", "square"))
    assert pytest.approx(4 * closed.Q, abs=1e-8) == apart.Q
    assert_alike(apart, closed, max(apart.accuracy.max(), 1e-7), ["test_error", "train_error"])


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        (SMOOTHED, "ridge"),
        (LEADS, "ridge"),
        (ROUNDED, "ridge"),
        ("hinge", "ridge"),
        ("hinge", "Abs(w)**1.5"),
        ("square", "Abs(w)**1.5"),
        ("square", NON_NEGATIVE),
        (UNEVEN, "ridge"),
        ("square", "group_lasso"),
        (SMOOTHED, "sqrt(1 + Sum(w**2)) + Sum(w**4)"),
    ],
)
def test_the_limits_are_approached(loss, penalty):
    model = sm.Model(UNEQUAL, loss, penalty)
    limits = model.solve([0.4, 40, 2, inf], [0, 0, inf, 0.3])
    near = model.solve([0.4, 40, 2, 1e6], [1e-7, 1e-7, 1e3 if "1.5" in penalty else 1e6, 0.3])
    assert_alike(limits, near, 3e-4, ["test_error", "train_loss"])


def test_outputs_have_thresholds_of_their_own():
    model, first = sm.Model(UNEQUAL, "hinge", "lasso"), sm.Model(UNEQUAL, "hinge")._solver.threshold
    limit, near = model.solve(1.1 * first, 0), model.solve(1.1 * first, 1e-9)
    assert 0 < np.isinf(limit.V[0].diagonal()).sum() < 3
    assert_alike(limit, near, 1e-5)


def test_weights_that_rounding_hides_beside_a_kink_give_no_number():
    assert (
        sm.Model(UNEQUAL, "hinge", "Abs(w)**1.5").solve(2, 1e4, on_failure="nan").failure == "beyond double precision"
    )


def test_outputs_without_weights_share_their_wins():
    found = sm.Model(ALIKE, "logistic", "lasso").solve(2, [1e3, inf])
    assert np.array([found.test_error, found.train_error]) == pytest.approx(2 / 3, abs=1e-6)


@pytest.mark.parametrize(
    "text", ["group_lasso", SPARSE_GROUP, "Max(0, sqrt(Sum(w**2)) - 0.5)**2 + Sum(w**4)", "Sum(w**2)**0.75"]
)
@given(rng=generators)
def test_the_proximal_of_a_norm_is_a_minimum(text, rng):
    function = weight_function(sm.Model(ALIKE, "square", text).problem.penalty)
    root, field = rng.normal(size=(3, 3)), rng.normal(size=(1, 3, 1))
    matrix = (root @ root.T + 0.01 * np.eye(3))[None]

    def height(x):
        x = x.reshape(1, 3, 1)
        return ((x * (matrix @ x / 2 - field)).sum() + 0.7 * function.value(x)).item()

    with np.errstate(all="ignore"):
        found = function.solved(field, matrix, np.full((1, 1, 1), 0.7))[0]
        assert height(found) <= minimize(height, found.ravel() + 0.01, method="Nelder-Mead").fun + 1e-10


@pytest.mark.parametrize(
    ("mixture", "typed", "plain"),
    [
        (sm.Mixture.opposite(0.5), "group_lasso", "lasso"),
        (sm.Mixture.opposite(0.5), SPARSE_GROUP, "3*Abs(w)/2"),
        (UNEQUAL, "Sum(Abs(w))", "lasso"),
        (UNEQUAL, "Sum(w**2)/2", "ridge"),
    ],
)
def test_a_penalty_that_needs_no_norm(mixture, typed, plain):
    assert_alike(*(sm.Model(mixture, "logistic", one).solve(2, 0.3) for one in (typed, plain)), 1e-8)


def test_a_norm_on_exchangeable_classes_agrees_with_the_equations_in_matrices():
    nearly = sm.Mixture.isotropic(np.eye(3), 0.5, weights=[1 / 3 + 1e-9, 1 / 3, 1 / 3 - 1e-9])
    alike, general = (sm.Model(mixture, SMOOTHED, SPARSE_GROUP).solve(2, 0.2) for mixture in (ALIKE, nearly))
    assert_alike(alike, general, 2e-4, ["test_error"])
    assert_alike(alike, general, 2e-3)  # what the default accuracy allows the others


def test_a_parameter_of_a_loss_of_the_scores_is_swept_and_optimised():
    model = sm.Model(ALIKE, "log(Sum(exp(h))) - Sum(((1 - s)*y + s/3)*h)", params={"s": 0.1})
    swept = pickle.loads(pickle.dumps(model)).sweep({"s": [0.2, 0.4]}, 2, 0.05)
    assert swept.test_error[0] == pytest.approx(sm.Model(ALIKE, SMOOTHED).solve(2, 0.05).test_error, abs=1e-9)
    assert model.optimise("test_error", {"s": (0, 0.4)}, alpha=2, lam=0.05).test_error <= swept.test_error.min() + 1e-6


def test_the_optimal_lam_of_one_against_the_rest():
    model = sm.Model(UNEQUAL, "squared_hinge")
    assert model.optimal_lam(2).test_error <= model.solve(2, np.geomspace(0.01, 100, 40)).test_error.min() + 1e-8


def test_a_series_of_a_typed_loss():
    model = sm.Model(UNEQUAL, SMOOTHED)
    assert model.series("test_error", "alpha", inf, lam=0.3)(2e3) == pytest.approx(
        model.solve(2e3, 0.3).test_error, abs=2e-8
    )


@pytest.mark.parametrize(
    ("loss", "penalty", "cause"),
    [
        ("Sum((exp(h)/Sum(exp(h)) - y)**2)", "ridge", "not convex"),
        ("Sum((1 - y)*Max(0, 1 + h - Sum(y*h)))", "ridge", "kink"),
        ("sqrt(Sum((h - y)**2))", "ridge", "kink"),
        ("log(Sum(exp(h))) - 2*Sum(y*h)", "ridge", "unbounded below"),
        ("log(1 + Sum(exp(h))) - Sum(y*h)", "ridge", "the bias has no best value"),
        ("Sum(h**2) - log(Sum(y*h))", "ridge", "not real"),
        ("Sum(-(h - y)**2)", "ridge", "not convex"),
        ("Sum(exp(h)) - y*h", "ridge", "is a vector"),
        ("(h - y)**2", "ridge", "Sum"),
        ("Sum(y)", "ridge", "does not depend on h"),
        ("Sum(t*h**2)", "ridge", "parameter 't'"),
        ("square", "Sum(Abs(w))**2", "not supported"),
        ("square", "log(1 + Sum(w**2))", "not convex"),
        ("square", "Sum(w**2) + Abs(w)", "is a vector"),
    ],
)
def test_what_is_not_convex_or_not_supported_says_why(loss, penalty, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.Model(UNEQUAL, loss, penalty)


def test_a_parameter_may_still_be_called_h():
    mixture = sm.Mixture.orthogonal(3, 0.5)
    found = sm.Model(mixture, "Max(0, h - z)", params={"h": 1}).solve(2, 0.3)
    assert_alike(found, sm.Model(mixture, "hinge").solve(2, 0.3), 1e-9)


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_a_random_combination_works(seed):
    _, words, fault = trial(seed)
    assert fault is None, words


@pytest.mark.parametrize("classes", [3, 4])
def test_scores_that_tie_on_a_kink_share_the_win(classes):
    """The label's loss and the rivals' both have a kink at 0. Their proximals are written out here."""
    loss = "Sum(y*(Max(0, 1 - h)**2/4 + Max(0, -h)) + (1 - y)*Max(0, h))"
    found = sm.Model(sm.Mixture.orthogonal(classes, 0.5), loss).solve(3, 0.3)
    normal = ndtri(qmc.Sobol(classes, rng=0).random(2**17))
    z, v = found.m[0] + found.bias + normal @ np.linalg.cholesky(found.Q[0]).T, found.V[0].diagonal()
    own = np.where(z > -v / 2, np.maximum(z, (z + v / 2) / (1 + v / 2)), np.minimum((z + 1.5 * v) / (1 + v / 2), 0))
    scores = np.where(np.arange(classes) == 0, own, z - z.clip(0, v))
    greatest = scores == scores.max(axis=1, keepdims=True)
    assert found.train_error == pytest.approx(1 - np.mean(greatest[:, 0] / greatest.sum(axis=1)), abs=5e-4)


def test_a_sparse_group_penalty_counts_its_zeros_as_the_law_of_the_weights_does():
    found = sm.Model(ALIKE, "cross_entropy", SPARSE_GROUP).solve(3, 0.05)
    assert found.nonzero_fraction == pytest.approx(1 - np.diff(found.weight_cdf([-1e-9, 1e-9]))[0], abs=1.5e-3)


def test_training_margins_where_an_output_has_no_weights():
    found = sm.Model(UNEQUAL, "hinge", "elastic_net").solve(0.5, 1.5)
    assert found.V[0].diagonal().min() < 1e-100
    wrong, wrong_or_tied = found.margin_cdf([-1e-3, 0], train=True)
    assert wrong < found.train_error < wrong_or_tied


OVERLAPPING = sm.Mixture.isotropic(0.4 * np.array(GRAM), variance=[0.3, 0.6, 1.0], weights=[0.45, 0.4, 0.15])


def test_the_hinge_gives_a_small_class_no_weights_under_a_group_penalty():
    """With so many samples the penalty counts for little, and under a ridge each output is solved alone."""
    coupled, apart = (sm.Model(OVERLAPPING, "hinge", penalty).solve(300, 0.1) for penalty in ("group_lasso", "ridge"))
    assert_alike(coupled, apart, 1e-3, ("test_error", "train_loss", "nonzero_fraction"))
    assert coupled.nonzero_fraction == pytest.approx(2 / 3, abs=1e-4)
    assert np.diff(coupled.weight_cdf([-1e-9, 1e-9])) == pytest.approx(1 / 3, abs=1e-4)


def test_a_strong_group_lasso_leaves_the_hinge_its_best_constant():
    """Every score is −1, so each sample loses 2 on its own output, and the three classes tie."""
    found = sm.Model(OVERLAPPING, "hinge", "group_lasso").solve(4, 10)
    values = [getattr(found, name) for name in NAMES]
    assert values == pytest.approx([2 / 3, 2 / 3, 2, 8, 0])


@pytest.mark.parametrize("seed", [15, 2210, 3251, 8294])
def test_dense_combinations_at_the_edge_of_their_range(seed):
    """A kink that holds W at 0, a training error next to 0, and the laws of weights that vanish."""
    assert trial(seed)[2] is None


def test_a_lasso_leaves_no_weights_on_uneven_variances():
    mixture = sm.Mixture.diagonal([[0.5, 0.2], [-0.3, 0.4]], [[0.4, 0.9], [0.8, 0.5]], weights=[0.6, 0.4])
    found = sm.Model(mixture, "log(cosh(1 - z))", "elastic_net", class_weight="balanced").solve(9, inf)
    assert found.weight_cdf([-0.1, 0]).tolist() == [0, 1]


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_a_group_penalty_where_only_some_outputs_fit_their_data(loss):
    """The others ignore the penalty, so they are as under a ridge. The test error needs the penalty itself."""
    mixture = sm.Mixture.orthogonal(3, 0.5, weights=[0.6, 0.3, 0.1])
    grouped, ridge = (sm.Model(mixture, loss, penalty).solve(4.8, 0) for penalty in ("group_lasso", "ridge"))
    assert_alike(grouped, ridge, 1e-3, ("train_loss", "train_error", "nonzero_fraction"))
    assert grouped.Q[:, :2, :2] == pytest.approx(ridge.Q[:, :2, :2], rel=5e-3)
    assert np.isinf(grouped.V[0].diagonal()).tolist() == [False, False, True]
    far, near = grouped.test_error - sm.Model(mixture, loss, "group_lasso").solve(4.8, [1e-2, 1e-3]).test_error
    assert 0 < near < 0.6 * far
