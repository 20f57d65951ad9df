"""What a user's free energy may hold, and what its results offer."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import sympy as sp
from scipy import special

import saddlemix as sm
from saddlemix.derive import Convex, Index, Mean, Total, Wrong, entry, normal_tail
from saddlemix.specialise import Theory, on_mixture
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.latex import read_latex
from saddlemix.witnesses.printed.text import read_text
from saddlemix.witnesses.printed.tree import Name

SCRIPT = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "teacher_student.py")))
ENERGY, INPUTS = SCRIPT.energy, {"alpha": 1.5, "lam": 0.1, **SCRIPT.inputs}
m, Q, V, h, omega, q, v, w = (getattr(SCRIPT, name) for name in ("m", "Q", "V", "h", "omega", "q", "v", "w"))


def with_loss(**changes):
    return ENERGY.with_terms(loss=replace(ENERGY.loss, **changes))


def with_objective(objective):
    return with_loss(envelope=replace(ENERGY.loss.envelope, objective=objective))


def solved(energy, **inputs):
    return Theory(energy, "z**2/2", "lasso").solve(**INPUTS | inputs)


def attacked(loss, penalty):
    """Each feature may move by ε/√d, so a margin shrinks by ε·P, where P = ‖w‖₁/d."""
    energy, inputs = on_mixture(sm.Mixture.opposite(0.5, weights=[0.6, 0.4]))
    P, P_hat, eps = sp.symbols("P P_hat eps", positive=True)
    weight, j = energy.penalty.envelope.optimiser, Index("j")
    envelope = replace(energy.penalty.envelope, objective=energy.penalty.envelope.objective - P_hat * sp.Abs(weight))
    means = {name: Total(entry("p", j) * Mean(of), j) for name, of in (("size", sp.Abs(weight)), ("r", Convex(weight)))}
    energy = energy.with_pair(P, P_hat, -P_hat * P, positive=True).with_terms(
        loss=energy.loss.with_arguments(M=lambda margin: margin - eps * P),
        penalty=replace(energy.penalty, envelope=envelope).observing(**means),
    )
    return Theory(energy, loss, penalty), {"alpha": 2, "lam": 0.2, "eps": 0.3, **inputs}


def attacked_fit(seed, d=200):
    rng, y = np.random.default_rng(seed), np.where(np.arange(2 * d) < 1.2 * d, 1, -1)
    mean = special.ndtri((np.arange(d) + 0.5) / d) / np.sqrt(d)
    X = (y[:, None] * mean + np.sqrt(0.5) * rng.normal(size=(2 * d, d))) / np.sqrt(d)
    weights, b, P = cp.Variable(d), cp.Variable(), cp.Variable()
    loss = cp.sum_squares(cp.pos(1 - cp.multiply(y, X @ weights + b) + 0.3 * P))
    risk = cp.Problem(cp.Minimize(loss + 0.1 * cp.sum_squares(weights)), [cp.norm1(weights) / d <= P]).solve(
        cp.CLARABEL
    )
    return P.value, np.mean(np.abs(weights.value) > 1e-5), np.mean(weights.value**2) / 2, risk / d


def test_an_attack_in_the_infinity_norm_agrees_with_fits():
    theory, inputs = attacked("squared_hinge", "ridge")
    found, fits = theory.solve(**inputs), np.array([attacked_fit(seed) for seed in range(10)])
    predicted = [found[name] for name in ("P", "nonzero_fraction", "r", "free_energy")]
    assert (np.abs(fits.mean(axis=0) - predicted) < 4 * fits.std(axis=0, ddof=1) / np.sqrt(10)).all()
    assert found["nonzero_fraction"] < 0.95


@pytest.mark.parametrize("penalty", ["ridge", "Abs(w - 1/2) + w**2", "log(cosh(w))"])
def test_an_added_function_has_the_derivatives_of_the_free_energy(penalty, tmp_path):
    theory, inputs = attacked("square", penalty)
    found = theory.solve(**inputs)
    assert found["size"] == pytest.approx(found["P"], rel=1e-8)
    assert found["free_energy"] == pytest.approx(2 * found["train_loss"] + 0.2 * found["r"], rel=1e-8)

    module = SimpleNamespace(**runpy.run_path(str(theory.write(tmp_path, "attack")[1])))
    data = {name: np.array(value)[..., None] for name, value in inputs.items()}

    def half(point):
        return module.equations(data | dict(zip(module.VARIABLES, (*point[:3, None], point[3]), strict=True)), {}, 3)

    point, nudges = np.array([[0.4], [0.7], [1.2], [0.3]]), 1e-5 * np.eye(4)
    with np.errstate(all="ignore"):
        slopes = (half(point + nudges).values - half(point - nudges).values) / 2e-5
        assert half(point).jacobian[..., 0] == pytest.approx(slopes, abs=1e-7)


def test_the_printed_equations_of_a_theory_give_its_results():
    theory, inputs = attacked("Max(0, 1 - z)", "ridge")
    k, margin = Index("k"), theory.energy.loss.arguments[theory.energy.loss.envelope.mean]
    loss = theory.energy.loss.observing(beyond=Total(entry("rho", k) * normal_tail(margin), k))
    theory = Theory(theory.energy.with_terms(loss=loss), "Max(0, t - z)", "ridge", params={"t": 1.5})
    found, equations = theory.solve(**inputs), theory.equations()
    for (lines,) in (read_text(str(equations)), read_latex(equations.latex())):
        scope = Scope(lines, inputs | {name: found[name] for name in ("m", "Q", "V", "P", "b")}, {})
        assert len(scope.claims) == 5
        for line in scope.claims:
            assert scope.value(line.right).mean() == pytest.approx(scope.value(line.left).mean(), abs=1e-8)
        for name in ("train_loss", "train_error", "size", "r", "beyond"):
            assert scope.value(Name(name)).mean() == pytest.approx(found[name], abs=1e-8), name
        assert scope.value(Name("f")).mean() == pytest.approx(found["free_energy"], abs=1e-8)


def test_a_conjugate_may_stand_in_the_objective_itself():
    objective = ENERGY.penalty.envelope.objective.xreplace({SCRIPT.a: SCRIPT.V_hat})
    penalty = replace(ENERGY.penalty, envelope=replace(ENERGY.penalty.envelope, objective=objective))
    direct = ENERGY.with_terms(penalty=replace(penalty, arguments={SCRIPT.c: penalty.arguments[SCRIPT.c]}))
    assert solved(direct)["distance"] == pytest.approx(solved(ENERGY)["distance"], rel=1e-10)


def test_a_weight_may_be_a_plain_number():
    found = Theory(with_loss(weight=2), "z**2/2", "lasso").solve(lam=0.1, **SCRIPT.inputs)
    assert found["distance"] == pytest.approx(solved(ENERGY, alpha=2)["distance"], rel=1e-12)


def test_an_observable_may_hold_any_function():
    cosine = m / sp.sqrt(Q / 5)
    observables = {
        "angle": sp.acos(cosine) / sp.pi,
        "special": sp.erf(m) + sp.gamma(Q) + sp.Max(m, Q, V) + sp.Piecewise((normal_tail(m), m > 0), (0, True)),
        "difference": Mean(h + omega**2) - Mean(h - omega**2),
    }
    found = solved(ENERGY.with_terms(loss=ENERGY.loss.observing(**observables)), alpha=[1, 2])
    first, second, third = found["m"], found["Q"], found["V"]
    assert found["angle"] == pytest.approx(np.arccos(first / np.sqrt(second / 5)) / np.pi)
    largest = np.max([first, second, third], axis=0)
    assert found["special"] == pytest.approx(
        special.erf(first) + special.gamma(second) + largest + special.ndtr(-first)
    )
    assert found["difference"] == pytest.approx(2 * (found["distance"] + 0.05))


@pytest.mark.parametrize(
    "same",
    [
        lambda V: sp.tan(sp.atan(V) / 2, evaluate=False) * (1 + sp.sqrt(1 + V**2)),
        lambda V: sp.Max(V, V / 2 - 1, evaluate=False),
        lambda V: sp.Abs(V + 1, evaluate=False) - 1,
        lambda V: sp.Piecewise((V, V < 1e6), (2 * V - 1e6, True)),
    ],
    ids=["trigonometry", "Max", "Abs", "Piecewise"],
)
def test_an_argument_may_hold_any_function(same):
    found = solved(ENERGY.with_terms(loss=ENERGY.loss.with_arguments(v=same)))
    assert found["distance"] == pytest.approx(solved(ENERGY)["distance"], rel=1e-9)


SPRING = (h - omega) ** 2 / (2 * v)


@pytest.mark.parametrize(
    ("energy", "part"),
    [
        (lambda: with_objective(Convex(h - 1) + SPRING), r"Convex\(h - 1\)"),
        (lambda: with_objective(Convex(h) / (1 + sp.exp(-omega)) + SPRING), r"Convex\(h\)/\(1 \+ exp\(-omega\)\)"),
        (lambda: with_objective(Convex(h) + SPRING + h * omega**2), r"h\*omega\*\*2"),
        (lambda: with_objective(Convex(h) + SPRING - sp.Abs(h)), "opposite signs"),
        (lambda: with_objective(Convex(h) + SPRING + sp.sqrt(sp.Abs(h))), "not convex"),
        (lambda: with_objective(Convex(h) + h**2), "must couple"),
        (lambda: with_objective(Convex(h) + SPRING + q * h), "moment q"),
        (lambda: with_loss(observables={"fourth": Mean(h**4)}), r"Mean\(h\*\*4\)"),
        (lambda: with_loss(observables={"late": Wrong(h - 1)}), r"Wrong\(h - 1\)"),
        (lambda: with_loss(observables={"bare": h}), "is random"),
        (lambda: with_loss(observables={"mine": sp.Function("f")(m)}), r"f\(m\)"),
        (lambda: with_loss(observables={"jump": sp.DiracDelta(m)}), "DiracDelta"),
        (lambda: with_loss(weight="alpha"), "not 'alpha'"),
        (lambda: with_loss(weight=sp.log(sp.Determinant(sp.MatrixSymbol("M", 2, 2)))), "Determinant"),
        (lambda: replace(ENERGY, coupling=ENERGY.coupling - SCRIPT.m_hat * m), "does not join m"),
        (lambda: ENERGY.with_terms(second=ENERGY.loss), "functions="),
    ],
)
def test_what_is_not_supported_is_named(energy, part):
    with pytest.raises(sm.InputError, match=part):
        solved(energy())


def test_a_point_that_fails_costs_no_other():
    theory, inputs = Theory(ENERGY, "z**2/2", "lasso"), INPUTS | {"noise": [0.05, -10]}
    with pytest.raises(sm.ConvergenceError, match="noise=-10"):
        theory.solve(**inputs)
    found = theory.solve(**inputs, on_failure="nan")
    assert found.converged.tolist() == [True, False]
    assert found["distance"] == pytest.approx([solved(ENERGY)["distance"], np.nan], nan_ok=True)
    assert np.isnan(theory.solve(**INPUTS | {"noise": -10}, on_failure="nan")["distance"])


def test_results_make_a_table_and_a_plot():
    energy, inputs = on_mixture(mixture := sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], 1))
    alpha, t = np.array([1.0, 2, 4]), np.array([[1.0], [2]])
    found = Theory(energy, "(t - z)**2/2", "ridge", params={"t": 1}).solve(alpha=alpha, lam=0.1, t=t, **inputs)
    frame, expected = found.to_frame(), sm.Model(mixture, "square").solve(alpha, 0.1)
    assert frame[["alpha", "t"]].to_numpy().tolist() == [[a, size] for size in (1, 2) for a in alpha]
    assert frame["m[1]"].to_numpy() == pytest.approx((t * expected.m[:, 1, 0]).ravel())
    assert frame.converged.all()
    curves = np.array([line.get_xydata().T for line in found.plot("train_loss").lines])
    assert curves == pytest.approx(np.array([[alpha, size**2 * expected.train_loss] for size in (1, 2)]))
    with pytest.raises(sm.InputError, match="Did you mean 'train_loss'"):
        found.plot("trainloss")
