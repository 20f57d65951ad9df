"""Many classes: reference values, agreement between the paths, convergence, accuracy and refusals."""

import subprocess
import sys

import numpy as np
import pytest
from cases import assert_meets, each, load, model_of
from claims import OBSERVABLES

import saddlemix as sm

FIELDS = (*OBSERVABLES, "m", "Q", "V", "bias", "class_errors")
GRAM = [[1.5, 0.4, -0.2], [0.4, 1.0, 0.3], [-0.2, 0.3, 0.7]]
UNEQUAL = sm.Mixture.isotropic(GRAM, [0.3, 0.6, 1.0], weights=[0.5, 0.3, 0.2])
ALPHA, LAM = np.array([0.5, 3.0]), np.array([0.3, 0.05])
CASES = [c for c in load("cases") if c["mixture"]["kind"] == "isotropic" and len(c["mixture"]["gram"]) == 3]


def assert_alike(found, expected, tolerance, names=FIELDS):
    assert found.converged.all()
    for name in names:
        np.testing.assert_allclose(
            getattr(found, name), getattr(expected, name), rtol=tolerance, atol=tolerance, err_msg=name
        )


def nudged(mixture, *functions, **options):
    """The model with a tiny change in one class's weight, which rules out the closed form and exchangeability."""
    model = sm.Model(mixture, *functions, class_weight={1: 1 + 1e-11}, **options)
    assert not has_closed_form(model)
    assert len(mixture.classes) == 2 or not is_exchangeable(model)
    return model


def has_closed_form(model):
    """Whether its equations, or the solution beside them, are those of m, Q, V and b alone, with no conjugate."""
    shown = model.equations()
    return len((shown.solved or shown).equations) <= 4


def is_exchangeable(model):
    """Whether the unknowns of its equations are numbers, not matrices."""
    return all(equation.lhs.is_commutative for equation in model.equations())


@each(CASES)
def test_reference_values(case):
    assert_meets(model_of(case).solve(case["alpha"], case["lam"]), case)


def test_every_reference_case_with_three_classes_is_covered():
    assert len(CASES) == 5


@pytest.mark.parametrize("mixture", [sm.Mixture.opposite(0.5), sm.Mixture.opposite([2, 0.2], weights=[0.3, 0.7])])
@pytest.mark.parametrize(("penalty", "factor"), [("ridge", 0.5), ("lasso", 1.0)])
def test_cross_entropy_with_two_classes_is_the_logistic_loss(mixture, penalty, factor):
    found = sm.Model(mixture, "cross_entropy", penalty).solve(ALPHA, LAM)
    assert_alike(found, sm.Model(mixture, "logistic", penalty).solve(ALPHA, factor * LAM), 1e-4, OBSERVABLES[:4])


@pytest.mark.parametrize("fit_bias", [True, False])
def test_the_solved_equations_serve_two_classes(fit_bias):
    mixture = sm.Mixture.isotropic(GRAM, 0.7, weights=[0.5, 0.3, 0.2], labels=[1, -1, 1])
    mixture = mixture.with_label_noise(0.1).with_scale([2.0])
    model, grid = sm.Model(mixture, "square", fit_bias=fit_bias), np.meshgrid([0.1, 1.0, 30.0], [1e-5, 1.0, 100.0])
    assert has_closed_form(model)
    assert_alike(model.solve(*grid), nudged(mixture, "square", fit_bias=fit_bias).solve(*grid), 1e-8)


@pytest.mark.parametrize("fit_bias", [True, False])
@pytest.mark.parametrize(
    "mixture",
    [
        sm.Mixture.orthogonal(4, 0.5),
        sm.Mixture.isotropic(GRAM, 0.7, weights=[0.5, 0.3, 0.2]).with_label_noise(0.2),
        sm.Mixture.diagonal(np.random.default_rng(0).normal(size=(5, 4)) / 2, 0.4, labels=[0, 1, 2, 0, 1]),
    ],
)
def test_the_solved_equations_need_no_iteration(mixture, fit_bias):
    model = sm.Model(mixture, "square", fit_bias=fit_bias)
    assert has_closed_form(model)
    found = model.solve(ALPHA, LAM)
    assert_alike(found, nudged(mixture, "square", fit_bias=fit_bias).solve(ALPHA, LAM), 1e-8)
    assert not found.accuracy.any()


@pytest.mark.parametrize(
    ("size", "loss", "penalty", "tolerance"),
    [
        (5, "square", "ridge", 1e-8),
        (3, "cross_entropy", "ridge", 1e-4),
        (3, "cross_entropy", "elastic_net", 2e-3),
        (5, "cross_entropy", "ridge", 2e-3),
    ],
)
def test_exchangeable_classes_agree_with_full_matrices(size, loss, penalty, tolerance):
    blocks = [sm.Block(0.4, 0.3, 2 * np.eye(size) + 0.5), sm.Block(0.6, 1.0, np.zeros((size, size)))]
    mixture = sm.Mixture.blocks(blocks, labels=np.roll(np.arange(size), 1))
    if tolerance < 1e-3:
        mixture = mixture.with_label_noise(0.1).with_scale([0.5, 2.0])
    model = sm.Model(mixture, loss, penalty)
    assert is_exchangeable(model)
    names = [name for name in FIELDS if name != "nonzero_fraction"]
    assert_alike(model.solve(ALPHA, LAM), nudged(mixture, loss, penalty).solve(ALPHA, LAM), tolerance, names)


def test_noisy_labels_with_sorted_nodes_agree_with_full_matrices():
    model = sm.Model(sm.Mixture.orthogonal(5, 0.5).with_label_noise(0.3), "cross_entropy")
    expected = nudged(model.mixture, "cross_entropy").solve([2.0], 1.0)
    assert_alike(model.solve([2.0], 1.0), expected, 2e-4, OBSERVABLES)


@pytest.mark.parametrize("loss", ["square", "cross_entropy"])
def test_a_typed_quadratic_penalty_is_ridge(loss):
    assert_alike(sm.Model(UNEQUAL, loss, "w**2").solve(ALPHA, LAM), sm.Model(UNEQUAL, loss).solve(ALPHA, 2 * LAM), 1e-4)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("square", "lasso"), ("cross_entropy", "elastic_net"), ("square", "Abs(w) + log(cosh(w))")],
)
def test_other_penalties_agree_with_the_general_solver(loss, penalty):
    model = sm.Model(UNEQUAL, loss, penalty)
    assert_alike(model.solve(2, 0.2), model.solve(2, 0.2, solver="general"), 5e-4, OBSERVABLES[:4])


ENTRIES = sm.Mixture.blocks([sm.Block(1, 0.5, entries=np.sqrt(3) * np.eye(3))])
SHIFTED = sm.Mixture.blocks([sm.Block(1, 0.5, 0.5 * np.eye(3), entries=[[1, 0, -1]])])
EQUAL = sm.Mixture.orthogonal(3, 0.5)


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty", "class_weight"),
    [
        (SHIFTED, "square", "ridge", None),
        (SHIFTED, "square", "lasso", None),
        (ENTRIES, "square", "Piecewise((w**2/2, w >= 0), (oo, True))", None),
        (EQUAL, "square", "Piecewise((Abs(w), Abs(w) <= 0.5), (oo, True))", None),
        (EQUAL.with_test_weights([0.7, 0.2, 0.1]).with_label_noise(0.1).with_scale([0.3, 2]), "square", "ridge", None),
        (SHIFTED.with_test_weights([0.7, 0.2, 0.1]), "cross_entropy", "ridge", {0: 3}),
    ],
)
def test_extensions_agree_with_the_general_solver(mixture, loss, penalty, class_weight):
    model = sm.Model(mixture, loss, penalty, class_weight=class_weight)
    found, expected = model.solve(2, 0.2), model.solve(2, 0.2, solver="general")
    assert_alike(found, expected, 2e-4, OBSERVABLES[:4])  # each solver is good to 1e-4


def test_only_a_ridge_finds_listed_entries_exchangeable():
    ridge, lasso = (sm.Model(ENTRIES, "cross_entropy", penalty) for penalty in ("ridge", "lasso"))
    assert is_exchangeable(ridge)
    assert not is_exchangeable(lasso)
    assert_alike(ridge.solve(ALPHA, LAM), sm.Model(EQUAL, "cross_entropy").solve(ALPHA, LAM), 1e-9)


@pytest.mark.parametrize(("loss", "penalty"), [("cross_entropy", "lasso"), ("square", "elastic_net")])
def test_the_share_of_weights_is_good_to_a_thousandth(loss, penalty):
    model = sm.Model(sm.Mixture.orthogonal(3, 0.5), loss, penalty)
    usual, tight = model.solve(2, 0.1), model.solve(2, 0.1, accuracy=5e-5)
    assert_alike(usual, tight, 5e-4, OBSERVABLES)


@pytest.mark.parametrize("variance", [1e-2, 10])
def test_two_classes_are_solved_in_closed_form_to_ten_digits(variance):
    model = sm.Model(sm.Mixture.opposite(variance, weights=[0.7, 0.3]), "square")
    alpha, lam = [1e-2, 1, 1e3], [1e4, 1e-8, 1e-8]
    exact = model.solve(alpha, lam, digits=16)
    assert has_closed_form(model)
    found = model.solve(alpha, lam)
    for name in FIELDS:
        assert getattr(found, name) == pytest.approx(np.asarray(getattr(exact, name), float), rel=1e-10, abs=1e-15), (
            name
        )


def test_two_classes_show_the_solution_beside_the_equations():
    shown = sm.Model(sm.Mixture.opposite(0.5), "square").equations()
    assert "V_hat" in {str(equation.lhs) for equation in shown}
    assert str(shown.solved) in str(shown)
    assert shown.solved.latex() in shown.latex()
    assert sm.Model(sm.Mixture.opposite([0.5, 1]), "square").equations().solved is None


def test_a_lasso_that_removes_every_weight_leaves_the_majority_classifier():
    found = sm.Model(UNEQUAL, "cross_entropy", "lasso").solve(0.5, 30)
    assert found.test_error == pytest.approx(0.5, abs=1e-6)
    assert found.train_loss == pytest.approx(-UNEQUAL.weights @ np.log(UNEQUAL.weights), abs=1e-6)


@pytest.mark.parametrize("size", range(2, 11))
def test_cross_entropy_converges_from_a_cold_start(size):
    alpha = np.array([0.1, 1.0, 3.5, 4.5, 5.5, 7.0, 20.0])[:, None]
    found = sm.Model(sm.Mixture.orthogonal(size, 0.5), "cross_entropy").solve(alpha, [1e-4, 0.1, 1e3])
    assert (np.diff(found.train_loss, axis=1) > 0).all()
    assert found.train_error[0, 0] < 1e-6 < found.train_error[-1, 0]  # both sides of the cusp


def test_unequal_classes_converge_across_the_cusp():
    found = sm.Model(UNEQUAL, "cross_entropy").solve(np.geomspace(0.1, 20, 8)[:, None], [1e-4, 1e3])
    assert found.train_error[0, 0] < 1e-6 < found.train_error[-1, 0]


@pytest.mark.parametrize("size", [3, 5])
def test_the_stated_accuracy_holds_and_can_be_raised(size):
    model = sm.Model(sm.Mixture.orthogonal(size, 0.6), "cross_entropy")
    usual, tight = model.solve([1.0, 3.0], 0.01), model.solve([1.0, 3.0], 0.01, accuracy=2e-5 if size > 3 else 1e-8)
    assert (tight.accuracy < (2e-5 if size > 3 else 1e-8)).all()
    assert (np.abs(usual.test_error - tight.test_error) < 1e-4).all()
    for name in OBSERVABLES:
        assert (np.abs(getattr(usual, name) - getattr(tight, name)) <= 3 * usual.accuracy + tight.accuracy).all()


def test_a_point_is_the_same_alone_and_every_time():
    model = sm.Model(sm.Mixture.orthogonal(6, 0.5), "cross_entropy")
    curve = model.solve([1.0, 2.0], 0.1)
    assert (model.solve([1.0, 2.0], 0.1).test_error == curve.test_error).all()
    assert model.solve(2.0, 0.1).test_error == pytest.approx(curve.test_error[1], abs=1e-8)


def test_a_hundred_classes_approach_the_bayes_error():
    mixture = sm.Mixture.orthogonal(100, 0.1)
    found = sm.Model(mixture, "cross_entropy").solve(50, 1e5)
    assert found.test_error == pytest.approx(sm.bayes_error(mixture, 50), abs=1e-4)


@pytest.mark.parametrize("loss", ["square", "cross_entropy"])
@pytest.mark.parametrize("variance", [0.5, [0.3, 0.6, 1.0]])
def test_rounding_in_equal_biases_never_picks_the_class(loss, variance):
    model = sm.Model(sm.Mixture.isotropic(GRAM, variance), loss)
    assert not model.solve(1, 1e20, on_failure="nan").converged
    assert model.solve(1, np.inf).test_error == pytest.approx(model.solve(1, 1e6).test_error, abs=1e-5)


@pytest.mark.parametrize("accuracy", [0, -1, float("nan"), "high"])
def test_a_bad_accuracy_is_refused(accuracy):
    with pytest.raises(sm.InputError, match="accuracy"):
        sm.Model(UNEQUAL, "cross_entropy").solve(1, 1, accuracy=accuracy)


def test_too_many_unequal_classes_are_refused():
    with pytest.raises(sm.InputError, match="too large"):
        sm.Model(sm.Mixture.orthogonal(60, np.linspace(0.5, 1, 60)), "cross_entropy").solve(1, 1)


def test_solving_imports_no_sympy():
    code = (
        "import sys, saddlemix as sm\n"
        "sm.Model(sm.Mixture.orthogonal(3, 0.5), 'cross_entropy', 'lasso').solve(1, 0.1)\n"
        "assert not {'sympy', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
