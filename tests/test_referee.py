"""`verify`, and the many digits that it rests on."""

from math import inf

import mpmath as mp
import numpy as np
import pytest
import sympy as sp

import saddlemix as sm

SQUARE = sm.Model(sm.Mixture.opposite(0.5), "square")
RESPONSE = "(sqrt((lam + {0} - Delta)**2 + 4*lam*Delta) - lam - {0} + Delta)/(2*lam)"


@pytest.mark.parametrize(
    ("observable", "formula", "printed", "mended"),
    [
        ("V", RESPONSE, "alpha", "alpha*Delta"),
        ("m_hat", "{0}*alpha*(1 - m)/(1 + V)", "-1", "1"),
        ("m", "m_hat/(lam + {0}*alpha*Delta/(1 + V))", "Delta", "1"),
        ("Q", "Delta*({0}*((1 - m)**2 + Q)/(1 + V)**2 + m_hat**2)/(lam + Delta*V_hat)**2", "alpha", "alpha*Delta"),
    ],
    ids=["before (190)", "the sign in (191)", "the denominator of (191)", "(189)"],
)
def test_misprints_of_the_paper_fail_and_their_mended_forms_pass(observable, formula, printed, mended):
    wrong, right = (SQUARE.verify(observable, formula.format(part)) for part in (printed, mended))
    assert not wrong.passed
    assert wrong.worst.difference > 0.1
    assert "FAILED" in str(wrong)
    assert right.passed
    assert right.worst.difference < 1e-28
    assert not right.skipped
    assert {trial.point["lam"] for trial in right.trials} > {0, inf}


def test_an_error_in_the_twentieth_digit_is_found():
    assert not SQUARE.verify("V_hat", "alpha/(1 + V)*(1 + 10**-20)").passed


def test_closed_forms_are_proved():
    verdict = SQUARE.verify("V", RESPONSE.format("alpha*Delta"))
    assert verdict.proved
    assert "proved symbolically" in str(verdict)


def test_a_formula_for_a_limit_is_tried_there_alone():
    model, (alpha, Delta) = sm.Model(sm.Mixture.opposite(0.5), "logistic"), sp.symbols("alpha Delta")
    formula = sp.erfc(sp.sqrt(alpha / (2 * Delta * (alpha + Delta)))) / 2
    assert model.verify("test_error", formula, lam=inf).passed
    assert not SQUARE.verify("test_error", formula, lam=5).passed


def test_a_theory_and_many_classes_have_a_referee_too():
    formula = RESPONSE.format("alpha*Delta")
    assert sm.Model(sm.Mixture.orthogonal(3, 0.5), "square").verify("V", formula).passed
    assert SQUARE.theory.verify("V_hat", "alpha/(1 + V)").passed


@pytest.mark.parametrize("formula", ["__import__('os').getcwd()", "alpha +", "gamma_ray*alpha"])
def test_a_formula_is_only_read(formula):
    with pytest.raises(sm.InputError):
        SQUARE.verify("V", formula)


@pytest.mark.parametrize(
    ("loss", "alpha", "lam", "exact"),
    [
        ("logistic", 2, inf, lambda: mp.ncdf(-mp.sqrt(mp.mpf(8) / 5))),  # the difference of the class means
        ("hinge", inf, 1, lambda: mp.ncdf(-mp.sqrt(2))),  # the Bayes error
        ("square", 2, 0, lambda: mp.ncdf(-mp.sqrt(mp.mpf(4) / 5))),
    ],
)
def test_digits_reach_the_limits(loss, alpha, lam, exact):
    found = sm.Model(sm.Mixture.opposite(0.5), loss).solve(alpha, lam, digits=30).test_error
    with mp.workdps(40):
        assert abs(found - exact()) < 1e-29


def test_digits_of_a_curved_function_with_a_parameter():
    typed = sm.Model(SQUARE.mixture, "exp(t - z) + Max(0, 1 - z)", params={"t": 0.5})
    assert float(typed.solve(2, 0.25, digits=16).test_error) == pytest.approx(typed.solve(2, 0.25).test_error, 1e-10)


def test_digits_reach_diagonal_mixtures():
    """Ridge regression sees the means only through their norm."""
    means = np.array([[0.25, 0.5, 0.75, 1.5]])
    diagonal = sm.Model(sm.Mixture.diagonal(np.vstack([means, -means]), 0.5), "square")
    norm = float((means**2).sum())
    isotropic = sm.Model(sm.Mixture.isotropic([[norm, -norm], [-norm, norm]], 0.5), "square")
    assert abs(diagonal.solve(2, 0.5, digits=30).test_error - isotropic.solve(2, 0.5, digits=30).test_error) < 1e-28


@pytest.mark.parametrize(("alpha", "lam"), [(2, 0.25), (0.5, 0), (2, inf), (inf, 1)])
def test_digits_reach_many_classes_in_closed_form(alpha, lam):
    model = sm.Model(sm.Mixture.orthogonal(3, 0.5), "square")
    rough, fine = (model.solve(alpha, lam, digits=digits).test_error for digits in (25, 35))
    assert abs(rough - fine) < 1e-24
    assert float(fine) == pytest.approx(model.solve(alpha, lam).test_error, abs=1e-9)
