"""Series, against known values and against extrapolation of many digits."""

from math import inf

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from strategies import examples, generators, log_uniform, losses, penalties

import saddlemix as sm

OPPOSITE = sm.Mixture.opposite(0.5)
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


@pytest.mark.parametrize("quantity", ["alpha", "lam"])
def test_many_outputs_to_first_order(quantity):
    model = sm.Model(sm.Mixture.orthogonal(3, 0.5), "square")
    point = {"lam": 0.25} if quantity == "alpha" else {"alpha": 2}
    expected = extrapolated(model, quantity, [n * 1e7 for n in range(1, 5)], lambda x: 1 / x, "train_loss", **point)
    assert model.series("train_loss", quantity, inf, 1, **point).coefficients == pytest.approx(expected[:2], rel=1e-6)


@pytest.mark.parametrize(
    ("model", "arguments", "point", "cause"),
    [
        (LOGISTIC, ("test_error", "lam", 0), {"alpha": 1}, "no power series.*log"),
        (LOGISTIC, ("test_error", "alpha", inf), {}, "lam needs a value"),
        (LOGISTIC, ("test_error", "alpha", inf), {"alpha": 1, "lam": 1}, "alpha is what varies"),
        (LOGISTIC, ("test_eror", "alpha", inf), {"lam": 1}, "test_error"),
        (LOGISTIC, ("test_error", "alpha", -1), {"lam": 1}, "at must be"),
        (LOGISTIC, ("test_error", "alpha", 1, 50), {"lam": 1}, "order is at most"),
        (sm.Model(sm.Mixture.orthogonal(3, 1), "square"), ("test_error", "alpha", inf), {"lam": 1}, "order=1"),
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
