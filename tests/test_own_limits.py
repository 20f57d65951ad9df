"""The limits and the digits of a user's theory."""

import runpy
from math import inf
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats
from test_own_energies import attacked

import saddlemix as sm
from saddlemix.derive import Convex, Index, Mean, Total, entry
from saddlemix.specialise import Theory, on_mixture
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.text import read_text
from saddlemix.witnesses.printed.tree import Name

EXAMPLES = Path(__file__).parents[1] / "examples"
TEACHER, ATTACK = (runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in ("teacher_student", "adversarial"))
BALANCED, UNEVEN = (
    sm.Mixture.opposite([0.5, 0.8]),
    sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], [0.5, 2], weights=[0.7, 0.3]),
)


def teacher(**inputs):
    return TEACHER["theory"].solve(**TEACHER["inputs"] | inputs)


def noiseless_lasso(alpha, share):
    """The squared distance over λ², and the share of non-zero weights, as λ → 0 past exact recovery.

    Each weight is its teacher's plus noise, softly thresholded at t deviations, and as much noise comes back.
    """

    def risk(t):
        return share * (1 + t**2) + 2 * (1 - share) * ((1 + t**2) * stats.norm.sf(t) - t * stats.norm.pdf(t))

    t = optimize.brentq(lambda t: risk(t) - alpha, optimize.minimize_scalar(risk, bounds=(0, 5)).x, 10, xtol=1e-14)
    nonzero = share + 2 * (1 - share) * stats.norm.sf(t)
    return alpha / (t * (alpha - nonzero)) ** 2, nonzero


def test_the_noiseless_lasso_recovers_its_teacher():
    lam = np.array([2e-4, 1e-4])
    found, (distance, nonzero) = teacher(alpha=0.6, lam=lam, noise=0), noiseless_lasso(0.6, 0.2)
    assert found["distance"] / lam**2 @ [-1, 2] == pytest.approx(distance, rel=1e-4)
    assert found["nonzero_fraction"] @ [-1, 2] == pytest.approx(nonzero, rel=1e-5)


def test_a_distance_that_rounding_hides_is_refused():
    with pytest.raises(sm.ConvergenceError, match=r"lam=1e-08.*beyond double precision"):
        teacher(alpha=0.6, lam=1e-8, noise=0)


def test_the_teacher_without_a_penalty_is_least_squares_or_basis_pursuit():
    found, weak = (teacher(alpha=[0.6, 2, 3], lam=lam) for lam in (0, 1e-9))
    assert found["distance"][1:] == pytest.approx([0.05, 0.025], rel=1e-9)  # noise/(α − 1)
    assert found["V"] == pytest.approx([inf, 1, 0.5])
    assert found["nonzero_fraction"] == pytest.approx([0.6, 1, 1])
    for name in ("distance", "m", "Q", "train_loss", "free_energy", "m_hat"):
        assert found[name] == pytest.approx(weak[name], abs=1e-7), name


def test_the_teacher_has_no_weights_at_infinite_lam_and_its_own_at_infinite_alpha():
    found = teacher(alpha=[2, inf], lam=[inf, 0.1])
    assert found["distance"] == pytest.approx([0.2, 0], abs=1e-12)
    assert found["train_loss"] == pytest.approx([0.125, 0.025])
    assert found["free_energy"] == pytest.approx([0.25, inf])
    assert not found["V"].any()


def test_adversarial_training_without_a_penalty_has_both_branches():
    solve = ATTACK["theory"].solve
    found = solve(alpha=[0.5, 12], lam=0, eps=0.3, **ATTACK["inputs"])
    assert found["P"][0] == inf
    assert found["train_loss"][0] == found["free_energy"][0] == 0
    logs = np.array([40.0, 60, 80, 100])  # separable data approach their limit as 1/log λ
    errors = solve(alpha=0.5, lam=np.exp(-logs), eps=0.3, **ATTACK["inputs"])["robust_error"]
    assert found["robust_error"][0] == pytest.approx(np.polyfit(1 / logs, errors, 3)[-1], abs=1e-4)
    weak = solve(alpha=12, lam=1e-10, eps=0.3, **ATTACK["inputs"])
    for name in weak:
        assert found[name][1] == pytest.approx(weak[name], rel=1e-7), name


@pytest.mark.parametrize(
    ("limit", "near"),
    [((0.4, 0), (0.4, 1e-10)), ((9, 0), (9, 1e-10)), ((inf, 0.2), (1e11, 0.2)), ((2, inf), (2, 1e8))],
    ids=["fitted", "unregularised", "population", "penalised"],
)
def test_the_limits_of_an_added_function(limit, near):
    theory, inputs = attacked("squared_hinge", "ridge")
    found, expected = (theory.solve(**inputs | {"alpha": alpha, "lam": lam}) for alpha, lam in (limit, near))
    for name in ("m", "Q", "P", "b", "size", "r", "error", "train_error", "train_loss", "nonzero_fraction"):
        assert found[name] == pytest.approx(expected[name], abs=2e-5), name


@pytest.mark.parametrize("penalty", ["ridge", "lasso", "(w - 1)**2"])
@pytest.mark.parametrize(("mixture", "loss"), [(BALANCED, "logistic"), (BALANCED, "hinge"), (UNEVEN, "square")])
def test_a_models_theory_has_its_limits(mixture, loss, penalty):
    model = sm.Model(mixture, loss, penalty)
    alpha, lam = [0.5, 9, 2, inf, 2], [0, 0, inf, 0.1, 0.1]
    found, expected = model.theory.solve(alpha=alpha, lam=lam), model.solve(alpha, lam)
    for name in ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction"):
        assert found[name] == pytest.approx(getattr(expected, name), abs=1e-8), name
    assert found["b"] == pytest.approx(expected.bias[:, 0], abs=1e-8)


def test_an_observable_of_a_vanished_penalty_keeps_that_function():
    energy, inputs = on_mixture(UNEVEN)
    j = Index("j")
    size = Total(entry("p", j) * Mean(Convex(energy.penalty.envelope.optimiser)), j)
    theory = Theory(energy.with_terms(penalty=energy.penalty.observing(size=size)), "square", "lasso")
    limit, weak = theory.solve(alpha=3, lam=[0, 1e-10], **inputs)["size"]
    assert limit == pytest.approx(weak, rel=1e-8)


def test_the_printed_limits_hold_at_the_root():
    equations = TEACHER["theory"].equations(lam=0)
    fitted, regular = read_text(str(equations))
    for lines, alpha, unit in ((fitted, 0.6, 1e-9), (regular, 2, 1)):
        weak = teacher(alpha=alpha, lam=1e-9)
        root = {"m": weak["m"], "Q": weak["Q"], "V": unit * weak["V"], "alpha": alpha, **TEACHER["inputs"]}
        scope = Scope(lines, {name: np.asarray(value, dtype=float) for name, value in root.items()}, {})
        assert len(scope.claims) == 3
        for line in scope.claims:
            assert scope.value(line.right).mean() == pytest.approx(scope.value(line.left).mean(), rel=1e-6)
        assert scope.value(Name("distance")).mean() == pytest.approx(weak["distance"])


@pytest.mark.parametrize("limit", [{"lam": 0}, {"lam": inf}, {"alpha": inf}])
@pytest.mark.parametrize("example", [TEACHER, ATTACK], ids=["teacher", "attack"])
def test_the_equations_of_a_limit_are_free_of_its_parameter(example, limit):
    shown = example["theory"].equations(**limit)
    symbols = set().union(*(eq.atoms(sp.Symbol) for eq in (shown.free_energy, *shown, *shown.definitions)))
    assert not set(limit) & {symbol.name for symbol in symbols}
    assert shown.source() != example["theory"].equations().source()
    assert shown.latex().startswith(r"\begin{align*}")


def test_a_limit_that_the_free_energy_lacks_is_refused():
    energy, inputs = on_mixture(BALANCED)
    shifted = energy.with_terms(loss=energy.loss.with_arguments(M=lambda margin: margin + 1))
    with pytest.raises(sm.InputError, match="no limit at lam=inf"):
        Theory(shifted, "logistic", "ridge").solve(alpha=2, lam=inf, **inputs)


def test_digits_of_ridge_regression_on_a_teacher():
    energy = TEACHER["energy"]
    angle = sp.acos(TEACHER["m"] / sp.sqrt(TEACHER["Q"] / 5)) / sp.pi
    theory = Theory(energy.with_terms(loss=energy.loss.observing(angle=angle)), "z**2/2", "t*w**2/2", params={"t": 2})
    found = theory.solve(alpha=[1.5, 2], lam=0.1, t=1 / 3, digits=40, **TEACHER["inputs"])
    with mp.workdps(50):
        alpha, lam, size, noise = 2, mp.mpf(1) / 30, mp.mpf(1) / 5, mp.mpf(1) / 20
        V = (mp.sqrt((alpha + lam - 1) ** 2 + 4 * lam) - (alpha + lam - 1)) / (2 * lam)
        gain = alpha * (V / (1 + V)) ** 2
        distance, m = ((lam * V) ** 2 * size + gain * noise) / (1 - gain), (1 - lam * V) * size
        assert abs(found["distance"][1] - distance) < 1e-39
        assert abs(found["angle"][1] - mp.acos(m / mp.sqrt((distance + 2 * m - size) * size)) / mp.pi) < 1e-39


def test_a_models_theory_has_its_digits():
    model = sm.Model(BALANCED, "hinge", "lasso")
    found, expected = model.theory.solve(alpha=2, lam=0.1, digits=30), model.solve(2, 0.1, digits=30)
    assert abs(found["test_error"] - expected.test_error) < 1e-29
