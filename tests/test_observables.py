"""Every observable against closed forms and quadratures, at finite points and in each limit."""

from dataclasses import replace

import numpy as np
import pytest
import real_fits
from direct import MARGINS, THREE, TWO, WEIGHTS, observed, of_weights, on_new_samples, ridge_regression
from numpy import inf
from scipy.special import expit, ndtr

import saddlemix as sm

TASKS = {
    "one output": TWO,
    "one output, no bias": replace(TWO, fit_bias=False),
    "one output, tied classes": TWO.balanced(),
    "three outputs": THREE,
    "three outputs, no bias": replace(THREE, fit_bias=False),
    "three outputs, tied classes": THREE.balanced(),
}
POINTS = {
    "finite": (1.7, 0.3),
    "lam=0, fitted": (0.6, 0),
    "lam=0, not fitted": (2.5, 0),
    "lam=inf": (1.7, inf),
    "alpha=inf": (inf, 0.3),
}


def assert_observables(solution, expected, tolerance=1e-6, place=()):
    for name, value in expected.items():
        found = np.asarray(observed(solution, name), dtype=float)[place]
        allowed = max(tolerance, 1e-5 * (name == "calibration_error"))  # both rules step over the kinks of |…|
        np.testing.assert_allclose(found, np.asarray(value, dtype=float), allowed, allowed, err_msg=name, strict=True)


def ridge_limit(task, alpha, lam):
    """The closed form so near the limit that what stays finite is within 1e-7 of it, and the rest is huge."""
    near = ridge_regression(task, min(alpha, 1e10), np.clip(lam, 1e-10, 3e7))
    return {name: np.where(np.abs(value) > 1e6, inf, value) for name, value in near.items()}


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("task", TASKS)
def test_ridge_regression_has_its_closed_form(task, point):
    assert_observables(TASKS[task].model("square").solve(*POINTS[point]), ridge_limit(TASKS[task], *POINTS[point]))


@pytest.mark.parametrize("task", [TWO, THREE], ids=["one output", "three outputs"])
def test_limits_and_finite_points_keep_their_places_in_one_grid(task):
    alpha, lam = np.array([*POINTS.values(), (0.4, 0), (0.9, 2), (3, inf)]).T.reshape(2, 2, 4)
    solution = task.model("square").solve(alpha, lam)
    for place in np.ndindex(alpha.shape):
        assert_observables(solution, ridge_limit(task, alpha[place], lam[place]), place=place)


def test_a_long_curve_has_them_at_every_point():
    alpha = np.linspace(0.2, 5, 150)
    solution = TWO.model("square").solve(alpha, 0.3)
    for place in (0, 49, 50, 64, 149):
        assert_observables(solution, ridge_regression(TWO, alpha[place], 0.3), place=place)


@pytest.mark.parametrize("point", POINTS)
def test_a_typed_square_and_ridge_have_it_too(point):
    """Constants added to them move only the training loss and the free energy."""
    alpha, lam = POINTS[point]
    expected = ridge_limit(TWO, alpha, lam)
    lift = (TWO.kinds.share @ TWO.kinds.weight) / 4
    expected["train_loss"] += lift
    expected["free_energy"] += alpha * lift + (lam / 2 if alpha < inf else 0)
    assert_observables(TWO.model("(1 - z)**2/2 + 1/4", "w**2/2 + 1/2").solve(alpha, lam), expected)


def test_a_sweep_has_them_at_each_value():
    solution = TWO.model("square").sweep({"label_noise": [[0.05], [0.3]]}, 1.7, [0.3, inf])
    for place in np.ndindex(2, 2):
        task = replace(TWO, label_noise=[0.05, 0.3][place[0]])
        assert_observables(solution, ridge_limit(task, 1.7, [0.3, inf][place[1]]), place=place)


@pytest.mark.parametrize("task", [TWO, THREE], ids=["one output", "three outputs"])
def test_a_class_that_is_never_tested_mixes_its_clusters_as_in_training(task):
    split = task.labels == task.labels[np.argmax(task.weights)]
    untested = replace(task, test_weights=task.test_weights * ~split / task.test_weights[~split].sum())
    faint = replace(task, test_weights=untested.test_weights + 1e-9 * task.weights * split)
    expected = ridge_regression(faint, 1.7, 0.3)
    expected.pop("calibration", None)  # far in the tails, even a faint class decides it
    assert_observables(untested.model("square").solve(1.7, 0.3), expected)


@pytest.mark.parametrize(
    ("task", "loss", "tolerance"),
    [(TWO, "logistic", 1e-6), (replace(TWO, outputs=2), "cross_entropy", 1e-4), (THREE, "cross_entropy", 1e-4)],
    ids=["one output", "two outputs", "three outputs"],
)
def test_endless_samples_minimise_the_population_risk(task, loss, tolerance):
    expected = real_fits.population_fit(getattr(real_fits, loss), task)
    assert_observables(task.model(loss).solve(inf, 0.3), expected, tolerance)


@pytest.mark.parametrize(
    ("task", "loss", "least", "tolerance"),
    [(TWO, "logistic", np.log(2), 1e-6), (THREE, "cross_entropy", np.log(3), 1e-4)],
    ids=["one output", "three outputs"],
)
def test_an_endless_ridge_on_tied_classes_decides_as_the_square_loss_does(task, loss, least, tolerance):
    """To leading order both losses are quadratics about a tie, so their outputs differ by a factor."""
    square = ridge_limit(task.balanced(), 1.7, inf)
    expected = {name: square[name] for name in square if name not in ("bias", "calibration")}
    expected |= {"bias": np.zeros(task.outputs), "train_loss": least, "free_energy": 1.7 * least}
    assert_observables(task.balanced().model(loss).solve(1.7, inf), expected, tolerance)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize(("task", "loss"), [(TWO, "logistic"), (THREE, "cross_entropy")], ids=["one", "three"])
def test_an_endless_penalty_leaves_the_best_constant(task, loss, penalty):
    kinds = task.kinds
    mass = np.bincount(kinds.label, kinds.share * kinds.weight)
    logs, wrong = np.log(mass / mass.sum()), np.arange(task.classes) != mass.argmax()
    expected = {
        "bias": np.diff(logs) if task.outputs == 1 else logs - logs.mean(),
        "train_loss": -mass @ logs,
        "free_energy": -1.7 * mass @ logs,
        "train_error": kinds.share @ wrong[kinds.label],
        "test_error": task.test_weights @ wrong[task.labels],
        "class_errors": wrong,
        "confusion": np.tile(~wrong, (task.classes, 1)),
        "m": np.zeros((len(task.labels), task.outputs)),
        **dict.fromkeys("QV", np.zeros((len(task.labels), task.outputs, task.outputs))),
        **of_weights(task, np.tile(WEIGHTS > 0, (3, 1)), np.full(3, penalty == "ridge")),
    }
    if task.outputs == 1:
        below = np.outer([-1, 1], expected["bias"]) <= MARGINS
        expected["margin_cdf"] = task.test_weights @ below[task.labels]
        expected["train_margin_cdf"] = kinds.share @ below[kinds.label]
    assert_observables(task.model(loss, penalty).solve(1.7, inf), expected)


@pytest.mark.parametrize(
    ("task", "loss", "penalty"),
    [(TWO, "hinge", "lasso"), (replace(TWO, outputs=2), "cross_entropy", "ridge"), (THREE, "square", "elastic_net")],
    ids=["one output", "two outputs", "three outputs"],
)
def test_those_of_new_samples_follow_from_the_order_parameters(task, loss, penalty):
    solution = task.model(loss, penalty).solve(1.7, 0.3)
    assert_observables(solution, on_new_samples(task, solution.m, solution.Q, solution.bias))


def test_they_follow_from_order_parameters_of_many_digits():
    task = replace(TWO.plain(), means=np.eye(3), variances=np.outer([0.4, 1.5, 0.8], np.ones(3)))
    mixture = sm.Mixture.orthogonal(3, [0.4, 1.5, 0.8], weights=task.weights, labels=task.labels)
    model = sm.Model(mixture.with_test_weights(task.test_weights), "square", class_weight={0: 1.4, 1: 0.9})
    expected = ridge_regression(task, 1.7, 0.3)
    del expected["weight_cdf"], expected["true_positive_rate"], expected["false_positive_rate"]  # other coordinates
    assert_observables(model.solve(1.7, 0.3, digits=20), expected)


# The slope of each loss to the right of z.
SLOPES = {
    "logistic": lambda z: -expit(-z),
    "hinge": lambda z: -1.0 * (z < 1),
    "Max(0, 1 - z, 1 - 3*z)": lambda z: -1.0 * (z < 1) - 2 * (z < 0),
    "Piecewise(((1 - z)**2/2, (z >= -2) & (z <= 2)), (oo, True))": lambda z: np.select(
        [z < -2, z < 2], [-inf, z - 1], inf
    ),
}


@pytest.mark.parametrize("losses", [*zip(SLOPES, SLOPES, strict=True), ("logistic", "hinge")], ids=str)
def test_training_margins_are_the_proximal_of_new_ones(losses):
    """The proximal is at most z where the field is at most z + V·ℓ′(z). An atom on a kink counts as below it."""
    loss = losses[0] if losses[0] == losses[1] else dict(enumerate(losses))
    solution, kinds = TWO.model(loss).solve(1.7, 0.3), TWO.kinds
    z = np.array([-3, -2, -0.45, 0, 0.25, 1 - 1e-9, 1, 1.3, 2, 3])
    m, Q, V = (each[kinds.cluster].reshape(-1, 1) for each in (solution.m, solution.Q, solution.V))
    slopes, scale = np.array([SLOPES[losses[label]](z) for label in kinds.label]), kinds.scale[:, None]
    field = z + kinds.weight[:, None] * scale * V * slopes
    below = ndtr((field - TWO.targets(kinds.label) * (m + solution.bias)) / np.sqrt(scale * Q))
    assert solution.margin_cdf(z, train=True) == pytest.approx(kinds.share @ below, abs=1e-8)


def fields(solution):
    """The mean and deviation of the field on each kind of weight, and its curvature, for the square loss on TWO."""
    kinds = TWO.kinds
    m, Q, V = (each[kinds.cluster].ravel() for each in (solution.m, solution.Q, solution.V))
    gain, misfit = kinds.weight / (1 + kinds.weight * kinds.scale * V), 2 * kinds.label - 1 - m - solution.bias
    pull, variances = solution.alpha * kinds.share * gain, kinds.scale[:, None] * TWO.variances[kinds.cluster]
    noise = pull * gain * (misfit**2 + kinds.scale * Q) @ variances
    return pull * misfit @ TWO.entries[kinds.cluster], np.sqrt(noise), pull @ variances


@pytest.mark.parametrize(
    ("penalty", "left", "right", "lam"),
    [
        ("lasso", 1, 1, 0.3),
        ("Max(w, -2*w)", 2, 1, 0.3),
        ("Piecewise((w, w >= 0), (oo, True))", inf, 1, 0.3),
        ("Piecewise((w, w >= 0), (oo, True))", inf, 1, 0),
    ],
)
def test_weights_are_a_soft_threshold_of_their_field(penalty, left, right, lam):
    solution = TWO.model("square", penalty).solve(1.7, lam)
    mean, deviation, curvature = fields(solution)
    lower, upper = -inf if left == inf else -lam * left, lam * right

    def below(w):
        return ndtr((np.outer(w, curvature) + np.where(w < 0, lower, upper)[:, None] - mean) / deviation).T

    nonzero = ndtr((lower - mean) / deviation) + ndtr((mean - upper) / deviation)
    assert_observables(solution, of_weights(TWO, below(WEIGHTS), nonzero), 1e-8)
    assert solution.weight_cdf(0) == pytest.approx(below(np.zeros(1)).mean(), abs=1e-8)


def test_weights_that_are_exactly_zero_leave_every_margin_at_the_bias():
    model = sm.Model(sm.Mixture.sparse(0.3, [3, 2], weights=[0.9, 0.1]), "hinge", "lasso")
    solution = model.solve(30, 1)
    assert solution.weight_cdf([-1e-12, 0]).tolist() == [0, 1]
    assert (solution.true_positive_rate, solution.false_positive_rate) == (0, 0)
    for train in (False, True):
        assert solution.margin_cdf([-1.1, -0.9, 0.9, 1.1], train=train) == pytest.approx([0, 0.1, 0.1, 1])
    assert solution.margin_cdf([-1, 1] * solution.bias, train=True) == pytest.approx([0.1, 1])
    assert solution.auc == pytest.approx(0.5)
    assert solution.calibration_error == pytest.approx(0.9 - expit(1))
