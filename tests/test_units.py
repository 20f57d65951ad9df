"""Offsets and units of the features: what must not change, what must, and what is refused."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from scipy.special import ndtr, ndtri
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from strategies import examples, generators, log_uniform, pick

import saddlemix as sm
from saddlemix.results.results import OBSERVABLES, Results

INF = np.inf
UNMOVED = (*OBSERVABLES, "class_errors", "Q", "V", "auc")
EXPLICIT = ["diagonal", "dense", "singular"]
LOSSES = ["logistic", "square", "squared_hinge"]


@dataclass(frozen=True)
class Data:
    """Moments whose means are multiples of 1/1024, so that adding an offset rounds nothing."""

    structure: str
    means: np.ndarray  # (K, d)
    roots: np.ndarray  # (K, d, 2d), of the covariances
    factors: np.ndarray  # (d, K, K), of the blocks' Gram matrices
    labels: np.ndarray
    weights: np.ndarray

    def shifted(self, offset):
        return replace(self, means=self.means + offset)

    def scaled(self, feature, factor):
        units = np.where(np.arange(self.means.shape[1]) == feature, factor, 1)[:, None]
        return replace(
            self, means=self.means * units.T, roots=self.roots * units, factors=self.factors * units[:, None]
        )

    def mixture(self):
        shared, d = {"labels": self.labels, "weights": self.weights}, self.means.shape[1]
        variances, grams = (self.roots**2).sum(axis=2), self.factors @ self.factors.mT
        if self.structure == "diagonal":
            return sm.Mixture.diagonal(self.means, variances, **shared)
        if self.structure in EXPLICIT:
            return sm.Mixture.dense(self.means, self.roots @ self.roots.mT, **shared)
        entries = self.means.T[:, None] if self.structure == "entries" else [None] * d
        return sm.Mixture.blocks(
            [sm.Block(1 / d, *each) for each in zip(variances.T, grams, entries, strict=True)], **shared
        )


def draw(rng, structure, classes=2):
    count, d = classes + rng.integers(2), 1 if structure == "isotropic" else 4
    means, roots = rng.integers(-700, 700, (count, d)) / 1024, rng.normal(size=(count, d, 2 * d)) / np.sqrt(2 * d)
    roots[:, np.arange(d), np.arange(d)] += 1
    if structure == "singular":
        means[:, 3], roots[:, 3] = means[:, 0] + means[:, 1], roots[:, 0] + roots[:, 1]
    factors = rng.integers(-8, 9, (d, count, count)) / 16
    return Data(structure, means, roots, factors, np.arange(count) % classes, rng.dirichlet(np.full(count, 8)))


def draw_offset(rng, d):
    return np.round(log_uniform(rng, 10, 1e9) * rng.uniform(-1, 1, d))


def assert_same(found, expected, tolerance, names=UNMOVED):
    for name in names:
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=tolerance, abs=tolerance), name


def outputs(solution):
    return solution.m + solution.bias[..., None, :]


def threshold_of(mixture, loss, fit_bias=True):
    return 1 if loss == "square" else sm.separability_threshold(mixture, fit_bias=fit_bias)


def for_outputs(structures):
    """Run a property on each structure. One output costs a few milliseconds, and many cost 20 times that."""

    def decorated(check):
        @pytest.mark.parametrize(("classes", "share"), [(2, 2), (3, 0.2)])
        @pytest.mark.parametrize("structure", structures)
        def test(structure, classes, share):
            @examples(share)
            @given(generators)
            def run(rng):
                check(structure, classes, rng)

            run()

        return test

    return decorated


@for_outputs(["entries", *EXPLICIT])
def test_an_offset_changes_only_m_and_the_bias(structure, classes, rng):
    data, loss = draw(rng, structure, classes), "square" if classes > 2 else pick(rng, LOSSES)
    penalty = pick(rng, ["ridge", "lasso"]) if classes == 2 and structure in ("entries", "diagonal") else "ridge"
    offset, point = draw_offset(rng, 4), (log_uniform(rng, 0.5, 8), log_uniform(rng, 0.02, 0.5))
    found, expected = (sm.Model(each.mixture(), loss, penalty).solve(*point) for each in (data.shifted(offset), data))
    assert_same(found, expected, 1e-7, UNMOVED[:-1] if classes > 2 else UNMOVED)
    assert outputs(found) == pytest.approx(outputs(expected), abs=1e-6)


@pytest.mark.parametrize("structure", ["entries", *EXPLICIT])
@examples(0.2)
@given(rng=generators)
def test_an_offset_changes_no_limit_optimum_or_sweep(structure, rng):
    data, loss, z = draw(rng, structure), pick(rng, LOSSES), [-0.5, 1]
    plain, shifted = (sm.Model(each.mixture(), loss) for each in (data, data.shifted(draw_offset(rng, 4))))
    points = [0.3, 40, 2, INF], [0, 0, INF, 1]
    assert_same(shifted.solve(*points), plain.solve(*points), 1e-6)
    assert shifted.optimal_lam(3).test_error == pytest.approx(plain.optimal_lam(3).test_error, abs=1e-7)
    assert threshold_of(shifted.mixture, "hinge") == pytest.approx(threshold_of(plain.mixture, "hinge"), rel=1e-8)
    found, expected = (model.sweep({"variance_factor": [0.5, 2]}, 2, [[0.1], [INF]]) for model in (shifted, plain))
    assert_same(found, expected, 1e-7)
    assert found.margin_cdf(z)[0] == pytest.approx(expected.margin_cdf(z)[0], abs=1e-8)
    if structure in ("entries", "diagonal"):
        assert found.weight_cdf(z) == pytest.approx(expected.weight_cdf(z), abs=1e-8)
        assert found.margin_cdf(z, train=True)[0] == pytest.approx(expected.margin_cdf(z, train=True)[0], abs=1e-8)


@for_outputs(["isotropic", "blocks"])
def test_a_common_part_of_a_gram_matrix_changes_only_m_and_the_bias(structure, classes, rng):
    data, loss = draw(rng, structure, classes), "square" if classes > 2 else pick(rng, LOSSES)
    common = np.round(log_uniform(rng, 3, 1e4) * rng.uniform(-1, 1, data.factors[:, :1].shape))
    found, expected = (
        sm.Model(each.mixture(), loss).solve(2, 0.1) for each in (replace(data, factors=data.factors + common), data)
    )
    assert_same(found, expected, 1e-7, UNMOVED[:-1])
    assert outputs(found) == pytest.approx(outputs(expected), abs=1e-7)


@pytest.mark.parametrize("structure", ["diagonal", "dense", "singular"])
@examples(2)
@given(rng=generators)
def test_least_squares_on_the_population_has_its_closed_form(structure, rng):
    """Where the covariance is singular, a vanishing ridge picks the shortest weights."""
    data, offset = draw(rng, structure), draw_offset(rng, 4)
    covariances = data.roots @ data.roots.mT * (np.eye(4) if structure == "diagonal" else 1)
    centred, y = data.means - data.weights @ data.means, 2 * data.labels - 1
    total = np.tensordot(data.weights, covariances, 1) + centred.T * data.weights @ centred
    w = np.linalg.pinv(total, 1e-10) @ (data.weights * y @ centred)
    found = sm.Model(data.shifted(offset).mixture(), "square").solve(INF, 0)
    rounding = 1e-9 * np.abs(offset).max()
    assert found.m[:, 0] == pytest.approx((data.means + offset) @ w, abs=rounding)
    assert found.bias[0] == pytest.approx(data.weights @ (y - (data.means + offset) @ w), abs=rounding)
    errors = ndtr(-y * (centred @ w + data.weights @ y) / np.sqrt(covariances @ w @ w))
    assert found.test_error == pytest.approx(data.weights @ errors, abs=1e-9)


@pytest.mark.parametrize("structure", ["isotropic", "blocks", "entries", *EXPLICIT])
@examples(0.4)
@given(rng=generators)
def test_a_unit_changes_nothing_where_the_penalty_plays_no_part(structure, rng):
    data, loss, fit_bias = draw(rng, structure), pick(rng, LOSSES), bool(rng.integers(2))
    scaled = data.scaled(rng.integers(data.means.shape[1]), pick(rng, [1e10, 1e-10]))
    penalty = "ridge" if structure in ("dense", "singular") else pick(rng, ["ridge", "lasso"])
    thresholds = [threshold_of(each.mixture(), "hinge", fit_bias) for each in (scaled, data)]
    assert thresholds[0] == pytest.approx(thresholds[1], rel=1e-8)
    found, expected = (
        sm.Model(each.mixture(), loss, penalty, fit_bias=fit_bias).solve([2 * thresholds[1], INF], 0)
        for each in (scaled, data)
    )
    assert_same(found, expected, 1e-7)
    assert outputs(found) == pytest.approx(outputs(expected), abs=1e-6)


@pytest.mark.parametrize("structure", ["isotropic", "blocks", "entries", "diagonal"])
@examples(0.12)
@given(rng=generators)
def test_a_unit_changes_nothing_for_many_outputs_without_a_penalty(structure, rng):
    data, fit_bias = draw(rng, structure, 3), bool(rng.integers(2))
    scaled = data.scaled(rng.integers(data.means.shape[1]), pick(rng, [1e10, 1e-10]))
    models = (sm.Model(each.mixture(), "square", fit_bias=fit_bias) for each in (scaled, data))
    assert_same(*(model.solve([3, INF], 0) for model in models), 1e-7, (*UNMOVED, "m", "bias"))


@for_outputs(["blocks", "entries", *EXPLICIT])
def test_an_extreme_unit_is_the_limit_of_moderate_ones(structure, classes, rng):
    """A ridge feels a unit f as 1/f² or f², so at 1e±3 it is a millionth from that limit."""
    data, loss = draw(rng, structure, classes), "square" if classes > 2 else pick(rng, LOSSES)
    feature, sign, fit_bias = rng.integers(4), pick(rng, [1, -1]), bool(rng.integers(2))
    found, expected = (
        sm.Model(data.scaled(feature, 10.0 ** (sign * power)).mixture(), loss, fit_bias=fit_bias).solve(3, 0.3)
        for power in (10, 3)
    )
    assert_same(found, expected, 1e-4, (*OBSERVABLES, "m", "bias", "Q", "V"))


@pytest.mark.parametrize("factor", [1e10, 1e-10])
def test_extreme_units_in_sweeps_optima_and_the_laws_of_weights(factor):
    data = draw(np.random.default_rng(0), "entries")
    model = sm.Model(data.scaled(1, factor).mixture(), "logistic")
    swept = model.sweep({"variance_factor": [1, 2]}, 2, 0.1)
    assert swept.test_error[0] == pytest.approx(model.solve(2, 0.1, solver="general").test_error, abs=1e-7)
    scan = model.solve(3, np.geomspace(1e-24, 1e24, 400)).test_error.min()
    assert scan - 1e-3 < model.optimal_lam(3).test_error <= scan + 1e-8
    # The population's least squares put the weight √d·μ/(σ² + μ²) on a single feature.
    single = sm.Model(sm.Mixture.diagonal([[factor], [-factor]], factor**2), "square").solve(INF, 0)
    assert single.weight_cdf(np.array([0.49, 0.51]) / factor) == pytest.approx([0, 1], abs=1e-9)


def test_a_sampled_lasso_takes_an_offset_and_a_large_feature():
    data = draw(np.random.default_rng(0), "dense")
    data = replace(data, means=data.means[:, :2], roots=data.roots[:, :2], factors=data.factors[:2])
    found = sm.Model(data.shifted(1e9).scaled(1, 1e10).mixture(), "square", "lasso")
    expected = sm.Model(data.scaled(1, 1e3).mixture(), "square", "lasso").solve(2, 0.3, solver="general")
    for solution in (found.solve(2, 0.3), found.solve(2, 0.3, solver="general")):
        assert_same(solution, expected, 2 * solution.accuracy, OBSERVABLES)


def test_the_cross_entropy_takes_an_offset_and_a_large_feature():
    data = draw(np.random.default_rng(1), "diagonal", 3)
    models = (sm.Model(each.mixture(), "cross_entropy") for each in (data.shifted(1e9).scaled(1, 1e10), data))
    assert_same(*(model.solve(INF, 0) for model in models), 1e-5, ("test_error", "train_loss", "confusion"))


def test_units_count_where_only_some_classes_are_separated():
    """The ridge then picks the direction in which W diverges."""
    means, variances = np.array([[0.3, 0, 0], [0, 0.3, 0], [1, 1, 2.5]]), np.array([[1, 4, 1]] * 3)
    mixtures = sm.Mixture.diagonal(means + 1e6, variances), sm.Mixture.dense(means, np.eye(3) * variances[:, None])
    standardised = sm.Mixture.diagonal(means / np.sqrt(variances), 1)
    shifted, dense, other = (sm.Model(each, "cross_entropy").solve(5, 0) for each in (*mixtures, standardised))
    assert np.isinf(dense.Q).any()
    assert_same(dense, shifted, 5e-5, ("test_error", "confusion"))
    assert 1 - dense.confusion.diagonal() == pytest.approx(dense.class_errors, abs=1e-9)
    assert abs(other.test_error - dense.test_error) > 5e-4


@pytest.mark.parametrize("clusters", ["auto", 1, 2])
@examples(0.12)
@given(rng=generators)
def test_a_mixture_from_data_follows_their_origin_and_units(clusters, rng):
    labels = np.arange(120) % 2
    features = np.round(1024 * (rng.normal(size=(120, 3)) @ rng.normal(size=(3, 3)) + rng.normal(size=(120, 3))))
    features = (features + 512 * labels[:, None]) / 1024
    units = [1, pick(rng, [1e10, 1e-10]), 1]
    plain, shifted, scaled = (
        sm.Model(sm.Mixture.from_data(rows, labels, clusters), "logistic")
        for rows in (features, features + draw_offset(rng, 3), features * units)
    )
    assert_same(shifted.solve(4, 0.1), plain.solve(4, 0.1), 1e-5)
    assert_same(scaled.solve([40, INF], 0), plain.solve([40, INF], 0), 1e-5)


@pytest.mark.parametrize("f", [1e-10, 1, 1e8, 1e10])
def test_the_population_error_of_two_features_in_any_unit(f):
    mixture = sm.Mixture.diagonal([[1.1 * f, 1], [0.9 * f, -1]], [[f * f, 1]] * 2)
    assert sm.Model(mixture, "logistic").solve(INF, 0.1).test_error == pytest.approx(ndtr(-np.hypot(0.1, 1)), abs=1e-9)


@pytest.mark.parametrize("c", [100, 1e8, 1e15])
@pytest.mark.parametrize("loss", ["square", "logistic", "hinge"])
@pytest.mark.parametrize("solver", ["generated", "general"])
def test_a_feature_that_is_only_an_offset(c, loss, solver):
    found = sm.Model(sm.Mixture.diagonal([[c, 1], [c, -1]], 1), loss).solve(2, 0.1, solver=solver)
    assert_same(found, sm.Model(sm.Mixture.opposite(1), loss).solve(2, 0.1), 1e-6)


@pytest.mark.parametrize(("loss", "penalty"), [("square", "ridge"), ("hinge", "lasso")])
def test_an_offset_changes_no_digit(loss, penalty):
    found, expected = (
        sm.Model(sm.Mixture.blocks([sm.Block(1, [1, 2], entries=[row])]), loss, penalty).solve(2, 0.1, digits=30)
        for row in ([1000000001.1, 999999999.7], [1.1, -0.3])
    )
    assert abs(found.test_error - expected.test_error) < 1e-29
    assert abs(outputs(found) - outputs(expected)).max() < 1e-20


@pytest.mark.parametrize("factor", [1, 1e5, 1e10])
@pytest.mark.parametrize(("block", "cause"), [([[1, 2], [2, 1]], "eigenvalue -1"), ([[1, 0.5], [0, 1]], "symmetric")])
def test_a_huge_feature_does_not_excuse_a_wrong_covariance(factor, block, cause):
    covariance = np.pad(np.array(block, float), (0, 1)) + np.diag([0, 0, factor**2])
    with pytest.raises(sm.InputError, match=cause):
        sm.Mixture.dense(np.eye(2, 3), [covariance, covariance])


def test_a_time_stamp_among_real_features_agrees_with_fits():
    X, y = load_breast_cancer(return_X_y=True)
    rng, X = np.random.default_rng(0), (X - X.mean(axis=0)) / X.std(axis=0)
    noise = rng.normal(size=len(X))
    found = sm.Model(sm.Mixture.from_data(np.column_stack([X, 1.7e9 + 3e7 * noise]), y), "logistic").solve(10, 0.1)
    # For the fits, 100 deviations are as free of the ridge as 3e7.
    rows, fit = np.column_stack([X, 100 * noise]), LogisticRegression(alpha=3.1, solver="newton-cholesky").fit
    orders = (np.split(rng.permutation(len(y)), [310]) for _ in range(60))
    errors = [1 - fit(rows[train], y[train]).score(rows[test], y[test]) for train, test in orders]
    assert found.test_error == pytest.approx(np.mean(errors), rel=0.2)


@pytest.mark.parametrize("dense", [False, True])
def test_the_variance_that_rounding_gives_a_constant_is_no_dimension(dense):
    means, variances = [[1, 0.1], [-1, np.nextafter(0.1, 1)]], np.array([[1, 1e-33], [1, 2e-33]])
    mixture = (
        sm.Mixture.dense(means, np.eye(2) * variances[:, None]) if dense else sm.Mixture.diagonal(means, variances)
    )
    expected = sm.Model(sm.Mixture.opposite(1), "square").solve(3, 0)
    assert sm.Model(mixture, "square").solve(1.5, 0).test_error == pytest.approx(expected.test_error, abs=1e-9)


@pytest.mark.parametrize(
    ("mixture", "fit_bias", "cause"),
    [
        (sm.Mixture.isotropic(np.eye(2) + 1e14, 1), True, "common part of gram"),
        (sm.Mixture.diagonal([[1e8 + 1, 1e8 - 1], [1e8 - 1, 1e8 + 1]], 1), False, "Centre the features"),
        (sm.Mixture.diagonal([[1e9, 1], [1e9, -1]], [[0, 1]] * 2), False, "Centre the features"),
        (sm.Mixture.diagonal([[0, 1], [1, 0], [1e8, 1e8]], 1, labels=[0, 1, 1]), True, "distant clusters"),
    ],
)
def test_what_doubles_cannot_hold_is_refused(mixture, fit_bias, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.Model(mixture, "square", fit_bias=fit_bias).solve(2, 0.1)


def test_measures_at_a_limit_solve_nothing(monkeypatch):
    three, two = sm.Mixture.orthogonal(3, [0.5, 1, 2]), sm.Mixture.diagonal([[50, 1], [50, -1]], 0.5)
    model, points = sm.Model(two, "logistic"), ([0.5, 2, INF], [0, INF, 1])
    solutions = [
        model.solve(*points),
        model.sweep({"variance_factor": [[1], [2]]}, *points),
        model.optimal_lam([0.5, 2]),
        sm.Model(three, "square").solve(*points),
    ]
    solutions += [pickle.loads(pickle.dumps(each.reshaped((each.alpha.size, 1)))) for each in solutions]
    assert np.isinf(solutions[2].lam).all()
    calls = []
    blank = Results.blank  # every solver starts from one
    monkeypatch.setattr(Results, "blank", lambda *arguments: calls.append(arguments) or blank(*arguments))
    for solution in solutions:
        wrong = 1 - solution.confusion.diagonal(0, -2, -1)
        assert wrong == pytest.approx(solution.class_errors, abs=1e-9)
        if len(solution.classes) == 2:  # mirrored classes: two samples lie √2 times as many deviations apart
            assert solution.auc == pytest.approx(ndtr(-np.sqrt(2) * ndtri(solution.test_error)), abs=1e-9)
    with pytest.raises(sm.InputError, match="diverge"):
        solutions[0].margin_cdf(0)
    with pytest.raises(sm.InputError, match="two classes"):
        solutions[3].calibration(0.5)
    assert not calls
    model.solve(2, INF)
    assert calls
