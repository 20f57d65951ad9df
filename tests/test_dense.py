"""Dense covariances."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from cases import assert_meets, each, load, model_of
from scipy.linalg import block_diag

import saddlemix as sm
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.problem.moments import DenseMoments
from saddlemix.results.results import OBSERVABLES
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.dense.half import DenseHalf
from saddlemix.solve.dense.operations import congruent, single_congruent
from saddlemix.solve.dense.penalties import Ridge
from saddlemix.specialise.dense_modules import dense_files

DENSE = [case for case in load("cases") if case["mixture"]["kind"] == "dense"]


def rotation(d, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(d, d)))[0]


def moments(clusters, d, rank=None, decades=0):
    rng, rank = np.random.default_rng(d), rank or 2 * d
    colour = rotation(d) * np.logspace(0, -decades / 2, d)
    roots = colour @ rng.normal(size=(clusters, d, rank)) / np.sqrt(rank)
    return 1.5 * rng.normal(size=(clusters, d)) @ colour.T / np.sqrt(d), roots @ roots.mT


def mixture(clusters, d, classes=2, **shape):
    return sm.Mixture.dense(*moments(clusters, d, **shape), labels=np.arange(clusters) % classes)


def assert_same(found, expected, tolerance, names=OBSERVABLES):
    for name in names:
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=tolerance, abs=tolerance), name


@each(DENSE)
def test_reference_case(case):
    assert_meets(model_of(case).solve(case["alpha"], case["lam"]), case)


def test_the_jacobian_is_the_derivative_of_the_equations():
    penalty = Ridge(dense_reduction(DenseMoments(*moments(3, 5))), 1.0)
    conjugates, lam = np.random.default_rng(0).uniform(0.5, 1.5, (9, 1)), np.array([0.1])

    def at(values):
        given = dict(zip(DenseHalf.VARIABLES, np.split(values, 3), strict=True))
        return DenseHalf(penalty).equations(given | {"lam": lam}, {}, 0)

    nudges = 1e-5 * np.eye(9)
    slopes = (at(conjugates + nudges).values - at(conjugates - nudges).values) / 2e-5
    assert at(conjugates).jacobian[..., 0] == pytest.approx(slopes, abs=1e-8)


def test_a_constrained_penalty_reaches_infinite_alpha():
    model = sm.Model(sm.Mixture.dense(*moments(2, 6)), "square", "Piecewise((oo, w < 0), (w**2/2, True))")
    limit, close = model.solve([np.inf, 1e9], 1).test_error
    assert limit == pytest.approx(close, abs=1e-3)


def test_the_equations_follow_the_free_energy():
    penalty = FREE_ENERGY.penalty
    changed = dense_files(replace(FREE_ENERGY, penalty=replace(penalty, weight=3 * penalty.weight)))
    assert all(changed[name] != text for name, text in dense_files().items())


@pytest.mark.parametrize("loss", ["logistic", "hinge", "square"])
def test_noise_scales_and_weights_agree_with_the_general_solver(loss):
    varied = mixture(3, 5).with_label_noise(0.1).with_scale([0.5, 2]).with_test_weights([0.2, 0.3, 0.5])
    model = sm.Model(varied, loss, class_weight={0: 1, 1: 3}, fit_bias=loss != "square")
    assert_same(model.solve(1.5, 0.2), model.solve(1.5, 0.2, solver="general"), 1e-6, (*OBSERVABLES, "m", "Q", "V"))


@pytest.mark.parametrize("shape", [{"rank": 4}, {"decades": 12}, {"rank": 4, "decades": 6}])
def test_large_mixtures_agree_with_the_tile_that_they_repeat(shape):
    """The tile is solved in one batch with the exact Jacobian, and its copies point by point with a sketch."""
    (means, covariances), labels, turn = moments(4, 8, **shape), [0, 1, 0, 1], rotation(96)
    tiled = [turn.T @ block_diag(*[covariance] * 12) @ turn for covariance in covariances]
    large = sm.Mixture.dense(np.tile(means, 12) @ turn / np.sqrt(12), tiled, labels=labels)
    points = np.geomspace(0.2, 10, 8), np.array([[1e-4], [1]])
    for loss in ("logistic", "square"):
        small = sm.Model(sm.Mixture.dense(means, covariances, labels=labels), loss).solve(*points)
        assert_same(sm.Model(large, loss).solve(*points), small, 1e-7)
        assert (small.Q > 0).all()
        assert (small.train_loss[0] < small.train_loss[1]).all()


def test_a_weak_ridge_on_singular_covariances_agrees_with_fits():
    model = sm.Model(mixture(4, 12, rank=5, decades=4), "logistic")
    fits = model.simulate(1.5, 1e-4, d=240, seeds=8)
    assert model.solve(1.5, 1e-4).test_error == pytest.approx(fits.test_error, abs=4 * fits.stderr.test_error)


def test_commuting_covariances_are_diagonal_for_a_ridge_alone():
    means, variances, turn = moments(2, 4)[0], np.array([[1, 1, 0.1, 2], [0.5, 3, 3, 0.2]]), rotation(4)
    turned = sm.Mixture.dense(means @ turn, turn.T * variances[:, None] @ turn)
    plain = sm.Mixture.diagonal(means, variances)
    three, spreads = moments(3, 4)[0], np.vstack([variances, np.ones(4)])
    pair = sm.Mixture.dense(three @ turn, turn.T * spreads[:, None] @ turn), sm.Mixture.diagonal(three, spreads)
    assert_same(*(sm.Model(each, "square").solve([0.5, 3], 0) for each in pair), 1e-8)
    for penalty in ("ridge", "3*w**2"):
        assert_same(*(sm.Model(each, "hinge", penalty).solve(2, 0.1) for each in (turned, plain)), 1e-9)

    lasso = sm.Model(turned, "logistic", "lasso")
    found, unturned = lasso.solve(2, 0.5), sm.Model(plain, "logistic", "lasso").solve(2, 0.5)
    assert_same(found, lasso.solve(2, 0.5, solver="general"), 2 * found.accuracy)
    assert abs(found.free_energy - unturned.free_energy) > 2 * found.accuracy
    explicit = sm.Mixture.dense(means, np.eye(4) * variances[:, None])
    assert_same(sm.Model(explicit, "logistic", "lasso").solve(2, 0.5), unturned, 1e-12)


def test_proportional_covariances_share_their_unknowns():
    means, (first, second) = moments(4, 5)[0], moments(2, 5)[1]
    shared = sm.Mixture.dense(means, [first, 2 * second, 0.5 * first, second], labels=[0, 0, 1, 1])
    assert dense_reduction(shared.moments).C.shape == (4, 2)
    model = sm.Model(shared, "logistic")
    assert_same(model.solve(2, 0.1), model.solve(2, 0.1, solver="general"), 1e-6)


def test_constant_directions_are_no_dimensions():
    (means, covariances), labels, turn = moments(3, 6), [0, 1, 1], rotation(9)
    padded = np.pad(covariances, ((0, 0), (0, 3), (0, 3)))
    wide = sm.Mixture.dense(
        np.pad(means, ((0, 0), (0, 3)), constant_values=2) @ turn, turn.T @ padded @ turn, labels=labels
    )
    narrow = sm.Mixture.dense(means, covariances, labels=labels)
    assert sm.separability_threshold(wide) == pytest.approx(sm.separability_threshold(narrow) * 6 / 9, rel=1e-8)
    alpha, lam = np.array([0.6, 6]), np.array([[0], [0.3]])
    found, expected = (
        sm.Model(wide, "square").solve(alpha * 6 / 9, lam * 6 / 9),
        sm.Model(narrow, "square").solve(alpha, lam),
    )
    assert_same(found, expected, 1e-8, ("test_error", "train_loss", "Q", "m"))
    assert found.free_energy == pytest.approx(expected.free_energy * 6 / 9, abs=1e-8)


@pytest.mark.parametrize("clusters", [2, 3])
def test_limits_are_approached(clusters):
    dense = mixture(clusters, 6, decades=2)
    if clusters == 3:
        dense = sm.Mixture.dense(
            dense.moments.means, dense.moments.covariances, labels=[0, 1, 0], weights=[0.2, 0.5, 0.3]
        )
    threshold, model = sm.separability_threshold(dense), sm.Model(dense, "squared_hinge")
    alpha = threshold * np.array([0.9, 1.1])
    limit, weak = model.solve(alpha, 0), model.solve(alpha, 1e-9)
    assert weak.train_loss[0] < 1e-6 < 1e-3 < weak.train_loss[1]
    for exact, close in [
        (limit, weak),
        (model.solve(2, np.inf), model.solve(2, 1e7)),
        (model.solve(np.inf, 1), model.solve(1e8, 1)),
    ]:
        assert exact.test_error == pytest.approx(close.test_error, abs=1e-5)
    best = model.optimal_lam(2)
    assert best.test_error <= model.solve(2, np.geomspace(1e-4, 1e2, 25)).test_error.min() + 1e-9


def test_a_direction_without_noise_separates_at_every_alpha():
    noiseless = mixture(2, 12, rank=4)
    assert sm.separability_threshold(noiseless) == np.inf
    errors = sm.Model(noiseless, "logistic").solve([0.2, 5], 0).test_error
    assert errors[0] > 0.1
    assert errors[1] < 1e-9


@pytest.mark.parametrize("penalty", ["lasso", "Piecewise((oo, w < 0), (w**2/2, True))"])
def test_sampled_penalties_are_as_accurate_as_they_state(penalty):
    model = sm.Model(mixture(2, 4), "logistic", penalty)
    found = model.solve(2, 0.2)
    assert 0 < found.accuracy < 0.01
    assert_same(found, model.solve(2, 0.2, solver="general"), 2 * found.accuracy)
    assert found.test_error == sm.Model(model.mixture, "logistic", penalty).solve(2, 0.2).test_error


def test_more_accuracy_can_be_asked_of_a_sample():
    model = sm.Model(mixture(2, 4), "square", "elastic_net")
    wanted = model.solve(2, 0.2).accuracy * 0.8
    assert model.solve(2, 0.2, accuracy=wanted).accuracy <= wanted


def test_the_lasso_agrees_with_fits():
    model = sm.Model(mixture(3, 30, decades=2), "logistic", "lasso")
    found, fits = model.solve(1.5, 0.05), model.simulate(1.5, 0.05, d=210, seeds=8)
    for name in ("test_error", "nonzero_fraction"):
        allowed = 4 * getattr(fits.stderr, name) + found.accuracy
        assert getattr(found, name) == pytest.approx(getattr(fits, name), abs=allowed)


def test_a_lasso_that_leaves_no_weight_gives_the_majority_or_chance():
    found = sm.Model(mixture(3, 5), "logistic", "lasso").solve(0.5, 50)
    assert (found.test_error, found.bias[0]) == pytest.approx((1 / 3, -np.log(2)), abs=1e-4)
    balanced = sm.Model(mixture(2, 5), "logistic", "lasso").solve(0.5, [50, np.inf])
    assert balanced.test_error == pytest.approx(0.5, abs=1e-12)
    assert balanced.train_loss == pytest.approx(np.log(2), abs=1e-12)


@pytest.mark.parametrize(("clusters", "error"), [(3, 2 / 3), (4, 1 / 2)])
def test_a_lasso_on_many_classes_reaches_infinite_lam(clusters, error):
    found = sm.Model(mixture(clusters, 4, classes=3), "cross_entropy", "lasso").solve(2, np.inf)
    assert found.test_error == pytest.approx(error, abs=1e-6)
    assert not found.Q.any()


def test_the_diagonals_stand_in_for_rare_weights_as_well_as_they_state(monkeypatch):
    model = sm.Model(mixture(2, 5), "logistic", "lasso")
    sampled = model.solve(2, 3.8, accuracy=5e-3)
    monkeypatch.setattr(
        "saddlemix.solve.dense.one_output.solve_sampled",
        lambda problem, _, __, alpha, lam, near: sm.Solution.blank(problem, alpha, lam),
    )
    found = model.solve(2, 3.8)
    assert found.test_error != sampled.test_error
    assert found.accuracy < 0.5 - found.test_error
    assert_same(found, sampled, min(found.accuracy, 2 * sampled.accuracy))


@pytest.mark.parametrize(("penalty", "tolerance"), [("ridge", 1e-6), ("Max(0, w) + w**2", 1e-3)])
def test_a_rough_bias_does_not_pick_the_class_where_w_is_tiny(penalty, tolerance):
    """With two outputs, a penalty that forbids positive weights still allows any difference."""
    found = sm.Model(mixture(2, 4), "cross_entropy", penalty).solve(2, [1e6, np.inf])
    expected = sm.Model(mixture(2, 4), "logistic").solve(2, np.inf)
    assert found.test_error == pytest.approx(expected.test_error, abs=tolerance)


def test_a_sampled_penalty_on_one_output_approaches_infinite_lam():
    close, limit = sm.Model(mixture(2, 4), "square", "Max(0, w) + w**2").solve(2, [100, np.inf]).test_error
    assert limit == pytest.approx(close, abs=1e-3)


def test_the_optimal_lam_of_a_sampled_lasso_on_balanced_classes():
    model = sm.Model(mixture(2, 5), "logistic", "lasso")
    best = model.optimal_lam(2)
    assert best.test_error < model.solve(2, best.lam * np.array([0.3, 3])).test_error.min()


@pytest.mark.parametrize(("loss", "tolerance"), [("square", 1e-6), ("cross_entropy", 1e-3)])
def test_many_classes_agree_with_the_general_solver(loss, tolerance):
    model = sm.Model(mixture(4, 4, classes=3, rank=3).with_label_noise(0.05), loss, class_weight="balanced")
    assert_same(model.solve(2, 0.2), model.solve(2, 0.2, solver="general"), tolerance, (*OBSERVABLES, "m", "Q"))


def test_cross_entropy_on_two_classes_is_the_logistic_loss_down_to_a_weak_ridge():
    dense, alpha = mixture(4, 8, rank=5, decades=6), np.array([0.3, 2, 6])
    found = sm.Model(dense, "cross_entropy").solve(alpha, 2e-4)
    assert_same(found, sm.Model(dense, "logistic").solve(alpha, 1e-4), 3e-4)


def test_many_classes_converge_at_a_weak_ridge():
    found = sm.Model(mixture(3, 8, classes=3, decades=12), "cross_entropy").solve([0.3, 2, 6], [[1e-4], [1e-2]])
    assert (np.linalg.eigvalsh(found.Q) > -1e-9).all()
    assert (found.train_loss[0] < found.train_loss[1]).all()


def test_the_stand_in_for_a_large_ridge_finds_the_exact_root():
    """From 600 features, three classes take a stand-in. The tile that they repeat does not."""
    (means, covariances), labels = moments(4, 8, rank=5, decades=4), [0, 1, 2, 0]
    tiled = np.tile(means, 75) / np.sqrt(75), [block_diag(*[covariance] * 75) for covariance in covariances]
    found, exact = (
        sm.Model(sm.Mixture.dense(*each, labels=labels), "cross_entropy").solve([0.5, 3], 1e-3)
        for each in (tiled, (means, covariances))
    )
    assert (np.abs(found.test_error - exact.test_error) > 1e-10).all()
    assert_same(found, exact, 2e-4)
    assert_same(found, exact, 3e-3, ("m", "Q", "V"))


def test_single_precision_is_used_only_where_it_is_enough():
    middle = moments(1, 20)[1][None]
    for decades, single in [(0, True), (12, False)]:
        outer = np.linalg.inv(ill := moments(1, 20, decades=decades)[1][None])
        found = single_congruent(outer := (outer + outer.mT) / 2, inner := ill @ middle @ ill, 1e-5)
        assert np.array_equal(found, congruent(outer, inner)) != single
        assert not single or found == pytest.approx(middle, abs=1e-4)


def test_the_lasso_on_many_classes_agrees_with_fits():
    model = sm.Model(mixture(3, 4, classes=3), "cross_entropy", "lasso")
    found, fits = model.solve(2, 0.2), model.simulate(2, 0.2, d=200, seeds=32)
    for name in OBSERVABLES:
        allowed = 3 * getattr(fits.stderr, name) + found.accuracy
        assert getattr(found, name) == pytest.approx(getattr(fits, name), abs=allowed), name


def test_a_sampled_penalty_on_many_classes_agrees_with_the_diagonal_solver():
    means, variances = moments(3, 4)[0], np.array([[1], [2], [0.5]]) * [1, 0.3, 2, 1]
    barely_dense = sm.Mixture.dense(means, np.eye(4) * variances[:, None] + 1e-9)
    plain = sm.Mixture.diagonal(means, variances)
    found, expected = (sm.Model(each, "cross_entropy", "lasso").solve(2, 0.2) for each in (barely_dense, plain))
    assert 0 < found.accuracy < 0.01
    assert_same(found, expected, 2 * found.accuracy + expected.accuracy)


def test_a_problem_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    model = sm.Model(mixture(3, 1000, classes=3), "cross_entropy")
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 2e8)
    with pytest.raises(sm.InputError, match=r"need 0\.4\d* GB.*has 0\.2 GB.*fewer features"):
        model.solve(1, 1)


def test_a_covariance_with_a_negative_eigenvalue_is_refused():
    with pytest.raises(sm.InputError, match=r"covariances\[1\].*eigenvalue -1"):
        sm.Mixture.dense(np.eye(2), [np.zeros((2, 2)), [[1, 2], [2, 1]]])


def test_dense_covariances_need_no_symbolic_or_table_library():
    code = (
        "import sys, saddlemix as sm\n"
        "mixture = sm.Mixture.dense([[1, 0], [0, 1]], [[[1, 0], [0, 2]], [[2, 1], [1, 2]]])\n"
        "sm.Model(mixture, 'logistic').solve([1, 9], [[0], [1]])\n"
        "sm.Model(mixture, 'logistic', 'lasso').solve(9, 0)\n"
        "assert not {'sympy', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
