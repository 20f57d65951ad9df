"""Theories with any coupling, further terms or matrices, and the theory of a model."""

import pickle
import runpy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp
from test_own_energies import ENERGY, INPUTS, SCRIPT, solved

import saddlemix as sm
from saddlemix.derive import FREE_ENERGY, Convex, Envelope, Index, Matrix, Mean, SymmetricMatrix, Term, total, tr
from saddlemix.specialise import Theory, on_mixture

m, Q, V, m_hat, Q_hat, V_hat = (getattr(SCRIPT, name) for name in ("m", "Q", "V", "m_hat", "Q_hat", "V_hat"))
FIVE = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")
UNEVEN = sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], [0.5, 2], weights=[0.7, 0.3])
THREE = sm.Mixture.orthogonal(3, [0.3, 0.6, 1.0], weights=[0.5, 0.3, 0.2])
rng = np.random.default_rng(0)
ROOTS = rng.normal(size=(3, 6, 6))
DENSE = sm.Mixture.dense(rng.normal(size=(3, 6)) / 2, ROOTS @ ROOTS.mT / 6 + 0.3 * np.eye(6))


def passes(report):
    return set(report.to_frame().verdict) == {"pass"}


def stored(theory, folder):
    return [SimpleNamespace(**runpy.run_path(str(path))) for path in theory.write(folder, "own")]


def test_a_square_in_the_coupling_agrees_with_fits():
    """m²/2 in the free energy is that function of the overlap in the risk, which a ridge regression solves exactly."""
    theory = Theory(replace(ENERGY, coupling=ENERGY.coupling + 3 * m**2 / 2), "z**2/2", "ridge")
    found, d, overlaps = theory.solve(**INPUTS), 600, []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        teacher = np.where(np.arange(d) < 0.2 * d, rng.choice([-1, 1], d), 0)
        X = rng.normal(size=(900, d)) / np.sqrt(d)
        y = X @ teacher + np.sqrt(0.05) * rng.normal(size=len(X))
        overlaps.append(
            np.linalg.solve(X.T @ X + 0.1 * np.eye(d) + 3 * np.outer(teacher, teacher) / d, X.T @ y) @ teacher / d
        )
    assert found["m"] == pytest.approx(np.mean(overlaps), abs=4 * np.std(overlaps) / np.sqrt(7))
    assert found["m"] < 0.7 * Theory(ENERGY, "z**2/2", "ridge").solve(**INPUTS)["m"]
    assert passes(theory.check(**INPUTS))


# The same free energy in other variables, and those variables in terms of the usual ones.
CHANGES = {
    "the distance for Q": ({Q: Q + 2 * m - sp.Rational(1, 5)}, lambda old: {"Q": old["distance"]}),
    "the root of Q": ({Q: Q**2}, lambda old: {"Q": np.sqrt(old["Q"])}),
    "mixed conjugates": (
        {m_hat: m_hat + V_hat, Q_hat: Q_hat**2},
        lambda old: {"m_hat": 0, "Q_hat": np.sqrt(old["Q_hat"])},
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_variables_changes_no_observable(name, tmp_path):
    change, expected = CHANGES[name]
    theory = Theory(ENERGY.rewritten(lambda expr: expr.xreplace(change)), "z**2/2", "lasso")
    curve = {"alpha": [0.3, 1.5, 8], "lam": np.array([[1e-4], [0.1], [0.5]])}
    old = solved(ENERGY, **curve)
    for found in (theory.solve(**INPUTS | curve), sm.solve_modules(*stored(theory, tmp_path), INPUTS | curve)):
        for result, value in ({n: old[n] for n in ("distance", "free_energy", "V")} | expected(old)).items():
            assert found[result] == pytest.approx(value, rel=1e-7, abs=1e-10), result
    assert passes(theory.check(**INPUTS))
    assert float(theory.solve(**INPUTS, digits=25)["distance"]) == pytest.approx(old["distance"][1, 1], rel=1e-11)


def test_a_penalised_bias_lies_between_a_free_one_and_none():
    energy, inputs = on_mixture(UNEVEN)
    mu, bias = sp.Symbol("gamma", positive=True), energy.order_parameters[-1]
    theory = Theory(replace(energy, coupling=energy.coupling + mu * bias**2 / 2), "logistic", "ridge")
    found = theory.solve(alpha=2, lam=0.1, gamma=[1e-12, 1, 1e12], **inputs)
    ends = [sm.Model(UNEVEN, "logistic", fit_bias=free).solve(2, 0.1).free_energy for free in (True, False)]
    assert found["free_energy"][::2] == pytest.approx(ends, rel=1e-9)
    assert ends[0] < found["free_energy"][1] < ends[1]
    assert passes(theory.check(alpha=2, lam=0.1, gamma=1, **inputs))


def test_two_halves_of_the_samples_may_have_a_term_each(tmp_path):
    half = replace(ENERGY.loss, weight=SCRIPT.alpha / 2, observables={"train_loss": Mean(Convex(SCRIPT.h)) / 2})
    energy = ENERGY.with_terms(loss=half, second=half)
    theory = Theory(energy, "log(cosh(z))", "lasso", functions={"second": "log(cosh(t*z))"}, params={"t": 1})
    expected = Theory(ENERGY, "log(cosh(z))", "lasso").solve(**INPUTS)
    for found in (theory.solve(**INPUTS), sm.solve_modules(*stored(theory, tmp_path), INPUTS)):
        for name in ("m", "Q", "train_loss", "free_energy"):
            assert found[name] == pytest.approx(expected[name], rel=1e-9), name
    assert passes(theory.check(**INPUTS, t=2))


def test_each_block_may_have_a_penalty_of_its_own():
    """A ridge on the teacher's support, and a lasso so strong elsewhere that it leaves only that support."""
    c, a, w, B = SCRIPT.c, SCRIPT.a, SCRIPT.w, SCRIPT.B
    envelope = Envelope(B * w - a * w**2 / 2 - SCRIPT.lam * Convex(w), w, field=B, mean=0, variance=c)
    rest = Term("rest", -sp.Rational(4, 5), None, envelope, {c: Q_hat, a: V_hat})
    theory = Theory(ENERGY.with_terms(rest=rest), "z**2/2", "ridge", functions={"rest": "1000*Abs(w)"})
    inputs = INPUTS | {"p": [0.2], "Theta": [1]}
    expected = Theory(ENERGY, "z**2/2", "ridge").solve(**inputs)
    assert theory.solve(**inputs)["distance"] == pytest.approx(expected["distance"], rel=1e-10)
    weaker = Theory(ENERGY.with_terms(rest=rest), "z**2/2", "ridge", functions={"rest": "Abs(w)"})
    assert weaker.solve(**inputs)["distance"] > 1.1 * expected["distance"]
    assert passes(weaker.check(**inputs))


MODELS = {
    "typed": lambda: sm.Model(
        UNEVEN.with_label_noise(0.1), "Max(0, t - z)**2", "elastic_net", params={"t": 2}, class_weight="balanced"
    ),
    "no bias": lambda: sm.Model(
        sm.Mixture.sparse(0.2, [0.3, 0.5]).with_test_weights([0.9, 0.1]), "hinge", "lasso", fit_bias=False
    ),
    "a loss for each class": lambda: sm.Model(UNEVEN, {1: "logistic", -1: "hinge"}),
    "square, three classes": lambda: sm.Model(THREE.with_label_noise(0.1), "square", fit_bias=False),
    "cross-entropy": lambda: sm.Model(THREE, "cross_entropy", "lasso"),
    "cross-entropy, two classes": lambda: sm.Model(UNEVEN, "cross_entropy"),
    "dense": lambda: sm.Model(DENSE, "square"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_solves_its_theory(name):
    model = MODELS[name]()
    found, expected = model.theory.solve(alpha=[1, 3], lam=0.2), model.solve([1, 3], 0.2)
    tolerance = 1e-8 + 4 * expected.accuracy.max() + 4 * np.max(found.get("accuracy", 0))
    for observable in FIVE[name == "dense" :]:
        assert found[observable] == pytest.approx(getattr(expected, observable), abs=tolerance), observable
    assert pickle.loads(pickle.dumps(model)).solve(1, 0.2).test_error == pytest.approx(
        expected.test_error[0], abs=tolerance
    )


def test_a_models_theory_has_the_code_of_the_model():
    energy, _ = on_mixture(UNEVEN)

    def code(equations):
        return [line for line in equations.source().splitlines() if not line.startswith("#")]

    assert code(Theory(energy, "hinge", "lasso").equations()) == code(sm.Model(UNEVEN, "hinge", "lasso").equations())


@pytest.mark.parametrize("loss", ["square", "cross_entropy"])
def test_noise_on_the_features_is_a_new_matrix_order_parameter(loss):
    """It adds noise·WWᵀ/d to each score's covariance, which makes a mixture with larger variances."""
    energy, inputs = on_mixture(THREE)
    N, N_hat, R, R_hat = map(SymmetricMatrix, ("N", "N_hat", "T", "T_hat"))
    noise = sp.Symbol("noise", positive=True)
    energy = energy.with_pair(N, R_hat, tr(R_hat * R) / 2, positive=True).with_pair(
        R, N_hat, -tr(N_hat * N) / 2, positive=True
    )
    energy = energy.with_terms(
        loss=energy.loss.with_arguments(q=lambda q: q + noise * N, v=lambda v: v + noise * R),
        penalty=energy.penalty.with_arguments(c=lambda c: c + R_hat, a=lambda a: a + N_hat),
    )
    theory, noises = Theory(energy, loss, "ridge"), np.array([0.2, 1])
    found = theory.solve(alpha=2, lam=0.1, noise=noises, **inputs)
    for number, added in enumerate(noises):
        expected = sm.Model(
            sm.Mixture.orthogonal(3, added + np.array([0.3, 0.6, 1]), weights=THREE.weights), loss
        ).solve(2, 0.1)
        tolerance = 1e-8 + 20 * (expected.accuracy + found["accuracy"][number])
        assert found["error"][number] == pytest.approx(expected.class_errors, abs=tolerance)
        assert found["N"][number] * (1 + added) == pytest.approx(expected.Q[2], abs=tolerance)
        assert pytest.approx(expected.m, abs=tolerance) == found["m"][number].T
    assert passes(theory.check(alpha=2, lam=0.1, noise=0.2, **inputs))


def test_a_number_may_join_the_matrices():
    """An attack that lowers the true class's score by ε‖W‖/√d raises the square loss's target by as much."""
    energy, inputs = on_mixture(THREE)
    P, P_hat, eps = sp.symbols("P P_hat eps", positive=True)
    energy = energy.with_pair(P, P_hat, -P_hat * P / 2, positive=True).with_terms(
        loss=energy.loss.with_arguments(M=lambda mean: mean - eps * sp.sqrt(P) * Matrix("y", Index("k"))),
        penalty=energy.penalty.with_arguments(a=lambda curvature: curvature + P_hat),
    )
    theory = Theory(energy, "square", "ridge")
    found = theory.solve(alpha=2, lam=0.1, eps=0.3, **inputs)
    growth, plain = 1 + 0.3 * np.sqrt(found["P"]), sm.Model(THREE, "square").solve(2, 0.1 + found["P_hat"])
    assert pytest.approx(growth * plain.m, abs=1e-8) == found["m"].T
    assert found["P"] == pytest.approx(growth**2 * np.trace(plain.Q[2]), rel=1e-8)
    assert passes(theory.check(alpha=2, lam=0.1, eps=0.3, **inputs))


@pytest.mark.parametrize(("alpha", "lam"), [(0.5, 0), (8, 0), (2, np.inf), (np.inf, 0.1)])
@pytest.mark.parametrize(("loss", "penalty"), [("square", "Abs(w)**1.5"), ("cross_entropy", "ridge")])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_matrices_have_the_limits(class_weight, loss, penalty, alpha, lam):
    model = sm.Model(THREE, loss, penalty, class_weight=class_weight)
    found, expected = model.theory.solve(alpha=alpha, lam=lam), model.solve(alpha, lam)
    for observable in FIVE:
        assert found[observable] == pytest.approx(getattr(expected, observable), abs=1e-3), observable
    assert found["b"] == pytest.approx(expected.bias, abs=1e-3)
    assert "unit of each" in str(model.theory.equations(**{"lam": lam} if alpha < np.inf else {"alpha": alpha}))


@pytest.mark.parametrize("loss", ["square", "cross_entropy"])
def test_matrices_take_further_terms(loss):
    """A second copy of the loss adds samples, and one of the penalty splits the coordinates."""
    energy, inputs = on_mixture(THREE)
    loss_term, half = replace(energy.loss, observables={}), replace(energy.penalty, weight=energy.penalty.weight / 2)
    energy = energy.with_terms(penalty=half, more=loss_term, rest=replace(half, observables={}))
    theory = Theory(energy, loss, "ridge", functions={"more": loss, "rest": "ridge"})
    found, expected = theory.solve(alpha=1, lam=0.1, **inputs), sm.Model(THREE, loss).solve(2, 0.1)
    assert found["error"] == pytest.approx(expected.class_errors, abs=1e-8 + 20 * expected.accuracy)
    assert found["free_energy"] == pytest.approx(expected.free_energy, abs=1e-8 + 20 * expected.accuracy)
    assert passes(theory.check(alpha=1, lam=0.1, **inputs))


def test_a_coupling_of_matrices_may_hold_one_half_alone():
    """A penalty on the outputs' variance in the widest cluster is a ridge, since all covariances are isotropic."""
    energy, inputs = on_mixture(THREE)
    Q, extra = energy.order_parameters[1], sp.Symbol("extra", positive=True)
    theory = Theory(replace(energy, coupling=energy.coupling + extra * total(tr(Q), Index("g")) / 2), "square", "ridge")
    found, expected = theory.solve(alpha=2, lam=0.1, extra=0.4, **inputs), sm.Model(THREE, "square").solve(2, 0.5)
    assert found["error"] == pytest.approx(expected.class_errors, abs=1e-8)
    assert found["free_energy"] == pytest.approx(expected.free_energy, abs=1e-8)
    assert passes(theory.check(alpha=2, lam=0.1, extra=0.4, **inputs))


def test_the_whole_free_energy_prints_and_solves():
    theory, model = Theory(FREE_ENERGY, "cross_entropy", "lasso"), sm.Model(DENSE, "cross_entropy", "lasso")
    assert {"m[k]", "Q[k]", "V[k]"} <= {str(equation.lhs) for equation in theory.equations()}
    assert "argmax" in str(theory.equations())
    compile(theory.equations().source(), "source", "exec")
    moments = DENSE.moments
    found = theory.solve(alpha=2, lam=0.1, rho=DENSE.weights, y=np.eye(3), mu=moments.means, Sigma=moments.covariances)
    assert found["m"] == pytest.approx(model.solve(2, 0.1).m)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda energy, inputs: Theory(energy, "Sum(-(h**2))", "ridge"), "not convex"),
        (lambda energy, inputs: Theory(energy, "square", "lasso").solve(alpha=2, lam=np.inf, **inputs), "weights free"),
        (
            lambda energy, inputs: Theory(energy, "square", "ridge").solve(
                alpha=2, lam=1, **inputs | {"y": 2 * inputs["y"]}
            ),
            "one-hot",
        ),
        (
            lambda energy, inputs: Theory(energy, "square", "ridge").solve(
                alpha=2, lam=1, **inputs | {"p": [[1], [1]]}
            ),
            "p is an array",
        ),
        (
            lambda energy, inputs: Theory(
                replace(energy, coupling=energy.coupling**2),
                "square",
                "ridge",
            ),
            "bilinear",
        ),
    ],
)
def test_what_matrices_do_not_support_is_named(call, cause):
    with pytest.raises(sm.InputError, match=cause):
        call(*on_mixture(THREE))
