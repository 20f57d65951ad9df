"""The properties bite: each planted error is caught by a property test's claim, or by `check`, or by both."""

from dataclasses import replace
from functools import cache

import claims
import numpy as np
import pytest
import sympy as sp
from planting import plant, with_the_papers_bias

import saddlemix as sm
from saddlemix.derive import free_energy as spec

POINT = (2.0, 0.3)
MODEL = sm.Model(sm.Mixture.opposite([2, 0.4], weights=[0.6, 0.4]), "Max(0, 1 - z)**2", "Abs(w) + w**2/4")
HONEST = cache(lambda: MODEL.solve(*POINT, solver="general"))

CLAIMS = {
    "general solver": lambda: claims.solvers_agree(MODEL, *POINT, HONEST()),
    "free energy": lambda: claims.free_energy_is_the_risk(MODEL, *POINT),
    "loss gradient": lambda: claims.loss_half_is_stationarity(MODEL.problem, np.random.default_rng(0)),
    "penalty gradient": lambda: claims.penalty_half_is_stationarity(MODEL.problem, np.random.default_rng(0)),
    "displayed": lambda: claims.displayed_equations_hold(MODEL, *POINT, MODEL.solve(*POINT)),
}


def with_term(role, **changes):
    return replace(spec.FREE_ENERGY, **{role: replace(getattr(spec.FREE_ENERGY, role), **changes)})


WRONG_SIGN = with_term("loss", arguments={**spec.LOSS.arguments, spec.M: spec.m - spec.b})
WRONG_FACTOR = with_term("penalty", arguments={**spec.PENALTY.arguments, spec.c: spec.PENALTY.arguments[spec.c] * 2})
WRONG_OBSERVABLE = with_term(
    "loss",
    observables={**spec.LOSS.observables, "train_loss": sp.Rational(101, 100) * spec.LOSS.observables["train_loss"]},
)

# The error, the claims that must break, and the checks that must fail.
ERRORS = {
    "the sign of the bias in the free energy": (
        {"role": "loss", "energy": WRONG_SIGN},
        ["general solver", "loss gradient", "displayed"],
        [],  # the model has the same errors with −b, so only the bias itself is wrong
    ),
    "a factor 2 on the field's variance in the free energy": (
        {"role": "penalty", "energy": WRONG_FACTOR},
        ["general solver", "penalty gradient", "displayed"],
        ["general solver", "real fits"],
    ),
    "1% on the training loss": (
        {"role": "loss", "energy": WRONG_OBSERVABLE},
        ["general solver", "free energy", "displayed"],
        ["general solver", "free energy"],
    ),
    "a factor in a printed equation": (
        {"role": "loss", "edit": ("    Q_hat = -2*", "    Q_hat = -2.001*")},
        ["general solver", "loss gradient", "displayed"],
        ["general solver"],
    ),
    "1% in a printed Jacobian": (
        {"role": "penalty", "edit": ("            (Psi_penalty_c_c,", "            (1.01*Psi_penalty_c_c,")},
        ["penalty gradient"],
        [],  # Newton's method is slower, and its root is the same
    ),
    "the paper's bias condition": (
        {"role": "loss", "wrap": with_the_papers_bias},
        ["general solver", "free energy", "loss gradient", "displayed"],
        ["general solver", "real fits", "free energy"],
    ),
}


@pytest.mark.parametrize("claim", CLAIMS)
def test_the_claims_hold_when_nothing_is_planted(monkeypatch, claim):
    plant(monkeypatch, "loss")
    CLAIMS[claim]()


@pytest.mark.parametrize("name", ERRORS)
def test_a_planted_error_is_caught(monkeypatch, name):
    error, broken, failing = ERRORS[name]
    plant(monkeypatch, **error)
    MODEL.solve(*POINT)  # it is planted and converges, so what follows is a wrong number and no crash
    for claim in broken:
        with pytest.raises(AssertionError):
            CLAIMS[claim]()
    if failing:
        report = MODEL.check(*POINT, seeds=12 * ("real fits" in failing))
        assert not report.passed
        assert set(report.to_frame().query("verdict == 'FAIL'").check) >= set(failing)
