"""The properties bite: each planted error is caught by a property test's claim, or by `check`, or by both."""

from dataclasses import replace
from functools import cache

import claims
import numpy as np
import pytest
import sympy as sp
from planting import Planted, WithThePapersBias
from strategies import Typed
from written import evaluated

import saddlemix as sm
from saddlemix.derive import Total

POINT, WEIGHTS = (2.0, 0.3), [0.6, 0.4]
LOSS, PENALTY = Typed("Max(0, 1 - z)**2"), Typed("Abs(w) + w**2/4")
PROBLEM = sm.Mixture.opposite([2, 0.4], weights=WEIGHTS), LOSS.text, PENALTY.text
HONEST = cache(lambda: sm.Model(*PROBLEM).solve(*POINT, solver="general"))


def penalty_gradient(model, evaluate=evaluated):
    rng = np.random.default_rng(0)
    claims.penalty_half_is_stationarity(model.theory, model.inputs, PENALTY.expression(), rng, evaluate)


CLAIMS = {
    "general solver": lambda model: claims.solvers_agree(model, *POINT, HONEST()),
    "free energy": lambda model: claims.free_energy_is_the_risk(model, *POINT),
    "loss gradient": lambda model: claims.loss_half_is_stationarity(
        model.theory, model.inputs, LOSS.expression(), np.random.default_rng(0)
    ),
    "penalty gradient": penalty_gradient,
    "displayed": lambda model: claims.displayed_equations_hold(model, *POINT, model.solve(*POINT), WEIGHTS),
}


def wrong_sign(energy):
    bias = energy.order_parameters[-1]
    return energy.with_terms(loss=energy.loss.with_arguments(M=lambda margin: margin.subs(bias, -bias)))


def wrong_factor(energy):
    return energy.with_terms(penalty=energy.penalty.with_arguments(c=lambda variance: 2 * variance))


def wrong_observable(energy):
    train_loss = sp.Rational(101, 100) * energy.loss.observables["train_loss"]
    return energy.with_terms(loss=energy.loss.observing(train_loss=train_loss))


def wrong_coupling(energy):
    (term,) = (total for total in energy.coupling.atoms(Total) if total.has(energy.conjugates[1]))
    return replace(energy, coupling=energy.coupling + term / 4000)


# The error, the claims that must break, and the checks that must fail.
ERRORS = {
    "the sign of the bias in the free energy": (
        lambda: Planted(*PROBLEM, wrong_sign),
        ["general solver", "loss gradient", "displayed"],
        [],  # the model has the same errors with −b, so only the bias itself is wrong
    ),
    "a factor 2 on the field's variance in the free energy": (
        lambda: Planted(*PROBLEM, wrong_factor),
        ["general solver", "penalty gradient", "displayed"],
        ["general solver", "real fits"],
    ),
    "1% on the training loss": (
        lambda: Planted(*PROBLEM, wrong_observable),
        ["general solver", "free energy", "displayed"],
        ["general solver", "free energy"],
    ),
    "0.05% on the coupling of Q̂ and V": (
        lambda: Planted(*PROBLEM, wrong_coupling),
        ["general solver", "loss gradient", "displayed"],
        ["general solver"],
    ),
    "the paper's bias condition": (
        lambda: WithThePapersBias(*PROBLEM),
        ["general solver", "free energy", "displayed"],
        ["general solver", "real fits", "free energy"],
    ),
}


def test_the_claims_hold_when_nothing_is_planted():
    model = Planted(*PROBLEM)
    for claim in CLAIMS.values():
        claim(model)
    assert model.check(*POINT).passed


def test_one_percent_in_one_entry_of_a_jacobian_is_caught():
    """It would only slow Newton's method, and leave its root where it is."""

    def evaluate(*arguments):
        half = evaluated(*arguments)
        half.jacobian[0, 0] *= 1.01
        return half

    with pytest.raises(AssertionError, match="Jacobian"):
        penalty_gradient(Planted(*PROBLEM), evaluate)


@pytest.mark.parametrize("name", ERRORS)
def test_a_planted_error_is_caught(name):
    build, broken, failing = ERRORS[name]
    model = build()
    model.solve(*POINT)  # it is planted and converges, so what follows is a wrong number and no crash
    for claim in broken:
        with pytest.raises(AssertionError):
            CLAIMS[claim](model)
    if failing:
        report = model.check(*POINT, seeds=12 * ("real fits" in failing))
        assert not report.passed
        assert set(report.to_frame().query("verdict == 'FAIL'").check) >= set(failing)
