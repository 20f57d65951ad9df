"""Series, against known values and against extrapolation of many digits."""

from math import inf

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from scipy.stats import invgamma
from strategies import examples, generators, log_uniform, losses, penalties

import saddlemix as sm

OPPOSITE = sm.Mixture.opposite(0.5)
GRAM = [[1.5, 0.4, -0.2], [0.4, 1.0, 0.3], [-0.2, 0.3, 0.7]]
LOGISTIC, SQUARE = sm.Model(OPPOSITE, "logistic"), sm.Model(OPPOSITE, "square")


def extrapolated(model, quantity, places, unit, observable="test_error", **point):
    """The polynomial through the many-digit solutions at these exact places, in powers of `unit` of them."""
    values = getattr(model.solve(**{quantity: places}, **point, digits=26), observable)
    with mp.workdps(50):
        steps = [unit(mp.mpf(repr(place))) for place in places]
        return np.array(mp.lu_solve([[step**n for n in range(len(steps))] for step in steps], list(values)), float)


@pytest.mark.parametrize(
    ("quantity", "point", "expected"),
    [
        ("alpha", {"lam": 0.1}, [0.078649603525, 0.22460755149, -1.4526391014]),
        ("lam", {"alpha": 2}, [0.10295160537, 0, 0.0035428641327]),
    ],
)
def test_the_known_series_of_logistic_regression(quantity, point, expected):
    for subject in (LOGISTIC, LOGISTIC.theory):
        series = subject.series("test_error", quantity, inf, **point)
        assert series.powers.tolist() == [0, -1, -2]
        assert series.coefficients == pytest.approx(expected, rel=1e-9, abs=1e-13)


# Many digits of a curved function take seconds a point, so only a longer profile draws those.
IS_LONG = settings.default.max_examples > 25


@given(losses(curved=IS_LONG), penalties(curved=IS_LONG), generators)
@examples(0.25)
def test_random_convex_functions_about_an_ordinary_point(loss, penalty, rng):
    mixture = sm.Mixture.opposite(np.round(log_uniform(rng, 0.4, 2, 2), 2), weights=[0.6, 0.4])
    model = sm.Model(mixture, loss.text, penalty.text, params=loss.params | penalty.params)
    places = [2 + n / 2**13 for n in range(-2, 3)]
    expected = extrapolated(model, "alpha", places, lambda alpha: alpha - 2, lam=0.25)[:3]
    assert model.series("test_error", "alpha", 2, lam=0.25).coefficients == pytest.approx(expected, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize(
    ("loss", "penalty", "quantity", "at", "point"),
    [
        ("hinge", "ridge", "alpha", inf, {"lam": 0.25}),
        ("squared_hinge", "w**2 + w**4", "lam", inf, {"alpha": 2}),
        ("log(cosh(1 - z))", "ridge", "lam", 0, {"alpha": 3}),
        ("square", "lasso", "alpha", inf, {"lam": 0.5}),
    ],
)
def test_limits_against_extrapolation(loss, penalty, quantity, at, point):
    model = sm.Model(OPPOSITE, loss, penalty)
    places = [n * (1e7 if at else 2.0**-24) for n in range(1, 6)]
    expected = extrapolated(model, quantity, places, (lambda x: 1 / x) if at else (lambda x: x), **point)[:3]
    found = model.series("test_error", quantity, at, **point)
    assert np.abs(found.powers).tolist() == [0, 1, 2]
    assert found.coefficients == pytest.approx(expected, rel=1e-8, abs=1e-12)


def test_a_curved_penalty_with_bounds_on_a_field_without_a_mean():
    model = sm.Model(OPPOSITE, "hinge", "Piecewise((w**4, Abs(w) <= 3/2), (oo, True))")
    places = np.array([1.999, 2.001])
    summed = model.series("test_error", "alpha", 2, lam=0.25)(places)
    assert summed == pytest.approx(model.solve(places, 0.25).test_error, abs=1e-10)


def test_few_samples_give_half_powers():
    model = sm.Model(OPPOSITE, "squared_hinge")
    series = model.series("test_error", "alpha", 0, 1, lam=0.1)
    expected = extrapolated(model, "alpha", [n**2 * 2.0**-40 for n in range(1, 6)], mp.sqrt, lam=0.1)[:3]
    assert series.powers.tolist() == [0, 0.5, 1]
    assert series.coefficients == pytest.approx(expected, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize(
    ("loss", "quantity", "place", "other"), [("square", "alpha", 1e4, "lam"), ("logistic", "lam", 1e4, "alpha")]
)
def test_a_closed_form_holds_at_other_parameters(loss, quantity, place, other):
    expr = sm.Model(OPPOSITE, loss).series("test_error", quantity, inf, **{other: 2}).expr
    values = {quantity: place, other: 0.7, "Delta": 1.3}
    assert not expr.atoms(sp.Float)
    solved = sm.Model(sm.Mixture.opposite(1.3), loss).solve(values["alpha"], values["lam"]).test_error
    assert float(expr.subs({symbol: values[symbol.name] for symbol in expr.free_symbols})) == pytest.approx(
        solved, 1e-10
    )


def test_a_series_in_a_parameter_and_in_label_noise():
    model = sm.Model(OPPOSITE, "Max(0, t - z)**2", "lasso", params={"t": 1.5})
    for quantity, at in (("t", 1.5), ("label_noise", 0)):
        series, places = model.series("train_loss", quantity, at, 3, alpha=2, lam=0.3), at + np.array([1e-3, 5e-4])
        assert series(places) == pytest.approx(model.sweep({quantity: places}, 2, 0.3).train_loss, rel=1e-7)


@pytest.mark.parametrize(("quantity", "point"), [("alpha", {"lam": 0.25}), ("lam", {"alpha": 2})])
@pytest.mark.parametrize("observable", ["test_error", "train_loss"])
def test_many_outputs_against_extrapolation(observable, quantity, point):
    model = sm.Model(sm.Mixture.isotropic(GRAM, 0.5).with_label_noise(0.1), "square")
    expected = extrapolated(model, quantity, [n * 1e7 for n in range(1, 6)], lambda x: 1 / x, observable, **point)[:3]
    for subject in (model, model.theory):
        assert subject.series(observable, quantity, inf, **point).coefficients == pytest.approx(expected, 1e-8, 1e-12)


@pytest.mark.parametrize("gram", [np.eye(2), GRAM])
@pytest.mark.parametrize(
    ("quantity", "at"),
    [("variance_factor", 1.2), ("signal", 0.7), ("label_noise", 0.2), ("weights[0]", 0.3), ("class_weight[1]", 2)],
)
def test_every_kind_of_quantity_follows_its_sweep(gram, quantity, at):
    mixture = sm.Mixture.isotropic(gram, [0.3, 0.6, 1][: len(gram)]).with_label_noise(0.1).with_scale([0.5, 2])
    model, places = sm.Model(mixture, "square", class_weight="balanced"), at * np.array([0.999, 1.001])
    summed = model.series("balanced_error", quantity, at, alpha=2, lam=0.3)(places)
    assert summed == pytest.approx(model.sweep({quantity: places}, 2, 0.3).balanced_error, abs=1e-9)


def test_many_outputs_in_closed_form():
    expr = sm.Model(sm.Mixture.orthogonal(3, 0.5), "square").series("Q[0][0][1]", "alpha", inf, lam=2).expr
    values = {"alpha": 1e4, "lam": 0.7, "Delta": 1.3}
    assert not expr.atoms(sp.Float)
    solved = sm.Model(sm.Mixture.orthogonal(3, 1.3), "square").solve(1e4, 0.7).Q[0, 0, 1]
    assert float(expr.subs({symbol: values[symbol.name] for symbol in expr.free_symbols})) == pytest.approx(
        solved, 1e-10
    )


def test_the_cross_entropy_of_two_classes_has_the_logistic_series():
    series = sm.Model(OPPOSITE, "cross_entropy").series("test_error", "alpha", inf, lam=0.2)
    assert series.coefficients == pytest.approx([0.078649603525, 0.22460755149, -1.4526391014], rel=1e-8)


@pytest.mark.parametrize(
    ("gram", "at", "places"),
    [(np.eye(3), 0, [1e-4]), (np.eye(3), 2, [2.003]), (np.outer([-1, 0.2, 1.3], [-1, 0.2, 1.3]), inf, [2e3])],
)
def test_the_cross_entropy_of_three_classes(gram, at, places):
    model = sm.Model(sm.Mixture.isotropic(gram, 0.5), "cross_entropy")
    solved = model.solve(places, 0.1, accuracy=1e-6).test_error
    assert model.series("test_error", "alpha", at, lam=0.1)(places) == pytest.approx(solved, abs=2e-8)


def test_a_sampled_series_has_its_first_term():
    ridge, typed = (
        sm.Model(sm.Mixture.orthogonal(3, 0.5), "cross_entropy", p) for p in ("ridge", "w**2/2 + w**4/10**6")
    )
    exact, sampled = (model.series("test_error", "alpha", inf, 1, lam=0.1) for model in (ridge, typed))
    assert sampled.coefficients == pytest.approx(exact.coefficients, rel=2e-3)


@pytest.mark.parametrize(("loss", "penalty"), [("logistic", "ridge"), ("square", "lasso")])
def test_a_first_term_at_a_limit_with_a_problem_for_each_output(loss, penalty):
    model = sm.Model(sm.Mixture.isotropic(GRAM, [0.3, 0.6, 1], weights=[0.5, 0.3, 0.2]), loss, penalty)
    distances = np.linspace(1e-3, 2e-2, 12)
    fit = np.polynomial.Polynomial.fit(distances, model.solve(1 / distances, 0.3).test_error, 7)
    series = model.series("test_error", "alpha", inf, 1, lam=0.3)
    assert series.coefficients == pytest.approx([fit(0), fit.deriv()(0)], abs=1e-8)


def test_scores_that_keep_their_sum_make_q_singular():
    """The two scores are (1 ± z)/2, so this is a loss of the margin z, with half the ridge."""
    mixture = sm.Mixture.isotropic(np.eye(2), [0.3, 0.6], weights=[0.6, 0.4])
    scores = sm.Model(mixture, "sqrt(1 + Sum((h - y)**2))").series("test_error", "alpha", 2, 1, lam=0.3)
    margin = sm.Model(mixture, "sqrt(1 + (1 - z)**2/2)").series("test_error", "alpha", 2, 1, lam=0.15)
    assert scores.coefficients == pytest.approx(margin.coefficients, abs=1e-8)


def dense_mixture(classes, seed=0):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(classes, 8, 13)) / np.sqrt(13)
    return sm.Mixture.dense(rng.normal(size=(classes, 8)) / np.sqrt(8), roots @ roots.mT)


@pytest.mark.parametrize(("classes", "loss"), [(2, "hinge"), (3, "square")])
def test_dense_covariances(classes, loss):
    model, places = sm.Model(dense_mixture(classes), loss), np.array([5e3, 1e4])
    summed = model.series("test_error", "alpha", inf, lam=0.1)(places)
    assert summed == pytest.approx(model.solve(places, 0.1).test_error, abs=1e-9)


def test_a_gradient_on_dense_covariances_with_many_outputs():
    model = sm.Model(dense_mixture(3), "cross_entropy")
    slope = model.series("test_error", "alpha", 2, 1, lam=0.1).coefficients[1]
    assert model.solve(2, 0.1).gradient("test_error", "alpha") == pytest.approx(slope, rel=2e-4)


def test_a_first_term_that_is_too_small_to_show_on_the_way():
    """Variances that nearly agree leave a small bias, which outweighs the spread as α → 0."""
    model = sm.Model(sm.Mixture.opposite([0.92, 0.9204]), "logistic")
    assert model.series("bias", "alpha", 0, 0, lam=0.1).coefficients == pytest.approx(
        model.solve(1e-13, 0.1).bias, 1e-6
    )


@pytest.mark.parametrize(("loss", "penalty"), [("hinge", "lasso"), ("square", "w**2 + Abs(w)")])
def test_many_sites_against_extrapolation(loss, penalty):
    rng = np.random.default_rng(1)
    mixture = sm.Mixture.diagonal(rng.normal(size=(2, 8)).round(1) / 2, rng.uniform(0.3, 2, (2, 8)).round(1))
    model = sm.Model(mixture.with_scale([0.25, 0.5, 1, 2]), loss, penalty)
    expected = extrapolated(model, "alpha", [2 + n / 2**13 for n in range(-2, 3)], lambda a: a - 2, lam=0.25)[:3]
    assert model.series("test_error", "alpha", 2, lam=0.25).coefficients == pytest.approx(expected, rel=1e-8)


def test_student_clusters():
    model, places = sm.Model(OPPOSITE.with_scale(invgamma(3, scale=2)), "logistic"), np.array([2e4, 5e4])
    summed = model.series("test_error", "alpha", inf, lam=0.1)(places)
    assert summed == pytest.approx(model.solve(places, 0.1).test_error, abs=1e-10)


@pytest.mark.parametrize(
    ("model", "arguments", "point", "cause"),
    [
        (LOGISTIC, ("test_error", "lam", 0), {"alpha": 1}, "no power series.*log"),
        (LOGISTIC, ("test_error", "alpha", inf), {}, "lam needs a value"),
        (LOGISTIC, ("test_error", "alpha", inf), {"alpha": 1, "lam": 1}, "alpha is what varies"),
        (LOGISTIC, ("test_eror", "alpha", inf), {"lam": 1}, "test_error"),
        (LOGISTIC, ("test_error", "alpha", -1), {"lam": 1}, "at must be"),
        (LOGISTIC, ("test_error", "alpha", 1, 50), {"lam": 1}, "order is at most"),
        (sm.Model(sm.Mixture.orthogonal(3, 1), "square", "lasso"), ("test_error", "alpha", inf), {"lam": 1}, "order=1"),
    ],
)
def test_what_has_no_series_says_why(model, arguments, point, cause):
    with pytest.raises(sm.InputError, match=cause):
        model.series(*arguments, **point)


def test_check_finds_a_wrong_term(monkeypatch):
    from saddlemix.checks import Case, series
    from saddlemix.specialise.series import Series

    case, summed = Case.of(LOGISTIC, 2, 0.1, d=10, seeds=0), Series.__call__
    assert [finding.passed for finding in series.series(case)] == [True, True]
    monkeypatch.setattr(Series, "__call__", lambda self, x: 1.01 * summed(self, x) - 0.01 * self.coefficients[0])
    assert [finding.passed for finding in series.series(case)] == [False, False]
