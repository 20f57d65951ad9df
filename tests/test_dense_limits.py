"""λ = 0 and α = ∞ on dense covariances: with many outputs, under constraints, and as printed equations."""

import numpy as np
import pytest
from numpy import inf
from test_dense import assert_same, mixture, moments
from test_printed import DENSE, DENSE_THREE, FITTED, POPULATION, STRONG, UNFITTED, assert_holds

import saddlemix as sm
from saddlemix.problem.moments import DenseMoments
from saddlemix.solve.backends import solver_for
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.dense.matrix_half import DenseMatrixHalf
from saddlemix.solve.dense.penalties import Differentiable, Ridge

NON_NEGATIVE = "Piecewise((w**2/2, w >= 0), (oo, True))"
MARGINS = "Sum((1 - y)*Max(0, 1 + h - Sum(y*h))**2)"
ERRORS = ("test_error", "train_error", "train_loss", "nonzero_fraction")
THREE = mixture(3, 8, classes=3)


def barely_dense(classes, **options):
    """A diagonal mixture, and one beside it whose covariances do not commute."""
    means, covariances = moments(classes, 6)
    means[-1] *= 2.5
    variances = np.einsum("kii->ki", covariances)
    dense = sm.Mixture.dense(means, np.eye(6) * variances[:, None] + 1e-4 * covariances, **options)
    return sm.Mixture.diagonal(means, 1.0001 * variances, **options), dense


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "group_lasso"])
def test_the_differentials_are_those_of_the_equations(penalty):
    reduction, rng = dense_reduction(DenseMoments(*moments(3, 4))), np.random.default_rng(0)
    formula = sm.Model(THREE, "square", penalty).problem.penalty
    own = Ridge(reduction, 1.0) if penalty == "ridge" else Differentiable(reduction, formula, np.eye(3), 600, 0)
    half, (Q, V, dQ, dV) = DenseMatrixHalf(own), (roots @ roots.mT for roots in rng.normal(size=(4, 1, 3, 3, 6)) / 3)
    at = {"m_hat": rng.normal(size=(1, 1, 3, 3)), "Q_hat": Q, "V_hat": V}
    moves = {"m_hat": rng.normal(size=(1, 1, 3, 3)), "Q_hat": dQ, "V_hat": dV}

    def linearised(step):
        given = {name: at[name] + step * moves[name] for name in at} | {f"d{name}": moves[name][None] for name in at}
        return half.linearised(given | {"lam": np.full((1, 1, 1, 1), 0.5)}, 0)

    above, below, here = linearised(1e-5), linearised(-1e-5), linearised(0)
    for name in "mQV":
        assert here[f"d{name}"][0] == pytest.approx((above[name] - below[name]) / 2e-5, abs=1e-6), name


@pytest.mark.parametrize(("loss", "tolerance"), [("square", 1e-5), ("hinge", 1e-5), (MARGINS, 1e-3)])
def test_the_limits_of_many_outputs_are_approached(loss, tolerance):
    model = sm.Model(THREE, loss)
    limits, close = model.solve([0.5, 10, inf], 0), model.solve([0.5, 10, 1e7], 1e-7)
    assert_same(limits, close, tolerance, (*ERRORS, "m", "Q"))


def test_a_barely_dense_mixture_has_the_thresholds_and_branches_of_the_diagonal_one():
    mixtures = barely_dense(3, weights=[0.45, 0.45, 0.1])
    expected, threshold = map(sm.separability_threshold, mixtures)
    assert threshold == pytest.approx(expected, rel=1e-4)
    alpha = threshold * np.array([0.5, 0.98, 1.5, 6, inf])
    plain, dense = (sm.Model(each, "cross_entropy").solve(alpha, 0) for each in mixtures)
    assert np.isinf(dense.Q).any(axis=(1, 2, 3)).tolist() == [True, True, True, False, False]
    assert (dense.train_loss > 0).tolist() == [False, False, True, True, True]
    assert_same(dense, plain, 5e-4, (*ERRORS, "confusion", "auc"))
    assert 1 - np.einsum("naa->na", dense.confusion) == pytest.approx(dense.class_errors, abs=1e-6)


def test_two_outputs_have_the_limits_of_one():
    dense = mixture(4, 6, decades=3)
    two, one = (sm.Model(dense, loss) for loss in ("cross_entropy", "logistic"))
    threshold = sm.separability_threshold(dense)
    assert solver_for(two.problem).threshold == pytest.approx(threshold, rel=1e-4)
    assert_same(*(model.solve(threshold * np.array([0.7, 1.5, inf]), 0) for model in (two, one)), 3e-4, ERRORS)


def test_constant_directions_are_no_dimensions_for_many_outputs():
    means, covariances = moments(3, 8)
    wide = sm.Mixture.dense(np.pad(means, ((0, 0), (0, 2))), np.pad(covariances, ((0, 0), (0, 2), (0, 2))))
    alpha = np.array([0.6, 6, inf])
    found, expected = sm.Model(wide, "square").solve(0.8 * alpha, 0), sm.Model(THREE, "square").solve(alpha, 0)
    assert_same(found, expected, 1e-8, ("test_error", "train_loss", "Q", "m"))
    assert found.nonzero_fraction == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("square", NON_NEGATIVE), ("logistic", NON_NEGATIVE), ("hinge", "Piecewise((w**2/2, Abs(w) <= 1), (oo, True))")],
)
def test_a_constraint_has_the_threshold_and_branches_of_the_diagonal_mixture(loss, penalty):
    models = [sm.Model(each, loss, penalty) for each in barely_dense(2)]
    expected, threshold = (solver_for(model.problem).threshold for model in models)
    assert threshold == pytest.approx(expected, rel=0.01)
    plain, dense = (model.solve(expected * np.array([0.7, 1.5]), 0) for model in models)
    assert_same(dense, plain, 2 * dense.accuracy.max(), ERRORS)


def test_outputs_under_a_constraint_stop_fitting_one_by_one():
    limit, close = (sm.Model(THREE, "hinge", NON_NEGATIVE).solve(1.5, lam) for lam in (0, 1e-4))
    assert np.isinf(np.diagonal(limit.V[0])).tolist() == [False, False, True]
    assert_same(limit, close, 2 * close.accuracy, ERRORS)


def test_a_shift_meets_a_bound_on_one_side():
    bound, free = (sm.Model(THREE, "cross_entropy", penalty).solve(10, 0) for penalty in (NON_NEGATIVE, "ridge"))
    assert_same(bound, free, 1e-9, ERRORS[:3])


@pytest.mark.parametrize("penalty", ["lasso", "group_lasso"])
def test_a_sampled_penalty_on_many_samples_agrees_with_the_diagonal_solver(penalty):
    plain, dense = (sm.Model(each, "square", penalty).solve([3e3, 3e4], 0.1) for each in barely_dense(3))
    assert_same(dense, plain, 1e-4, ERRORS[:3])


@pytest.mark.filterwarnings(r"ignore::RuntimeWarning:saddlemix\.witnesses\.printed")
@pytest.mark.parametrize("point", [FITTED, UNFITTED, STRONG, POPULATION])
@pytest.mark.parametrize(("data", "loss"), [(DENSE, "logistic"), (DENSE_THREE, "square")], ids=["one", "three"])
def test_the_printed_equations_of_a_limit_hold_at_its_root(data, loss, point):
    """With balanced classes, the direction of a vanishing W counts."""
    assert_holds(sm.Model(data, loss, class_weight="balanced"), point)


@pytest.mark.parametrize(
    ("classes", "loss", "penalty"), [(2, "logistic", "(w - 1)**2"), (3, "square", "Max(0, w) + w**2")]
)
def test_infinite_lam_is_approached_by_held_and_one_sided_weights(classes, loss, penalty):
    close, limit = sm.Model(mixture(classes, 6, classes=classes), loss, penalty).solve(2, [1e6, inf]).test_error
    assert limit == pytest.approx(close, abs=1e-5)


def test_directions_without_noise_separate_many_classes_at_every_alpha():
    assert sm.separability_threshold(mixture(3, 12, classes=3, rank=3)) == inf


def test_a_copied_feature_changes_no_error_of_one_class_against_the_rest():
    (means, covariances), widened = moments(3, 8), np.eye(8)[:, [*range(8), 0]]
    wide = sm.Mixture.dense(means @ widened, widened.T @ covariances @ widened)
    found, expected = sm.Model(wide, "logistic").solve([8, inf], 0), sm.Model(THREE, "logistic").solve([9, inf], 0)
    assert_same(found, expected, 1e-6, ERRORS[:3])
