"""The two worked examples, against fits, and the public API that they use."""

import runpy
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special
from sklearn.linear_model import Lasso

import saddlemix as sm
from saddlemix.derive import FREE_ENERGY, Index, entry, total
from saddlemix.specialise import Theory, on_mixture, structures
from saddlemix.specialise.derivation import load, source

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def assert_within_noise(theory, fits):
    fits = np.array(fits)
    assert (np.abs(fits.mean(axis=0) - theory) < 4 * fits.std(axis=0, ddof=1) / len(fits) ** 0.5).all()


def adversarial_fit(seed, d, alpha, lam, eps):
    random, first = np.random.default_rng(seed), np.arange(d) < d / 4
    mean = np.sqrt(np.where(first, 3, 0.4) / d) * random.choice([-1, 1], d)  # a ridge sees only the norms
    variance, y = np.where(first, 0.3, 1.5), np.where(np.arange(alpha * d) < 0.6 * alpha * d, 1, -1)
    X = (y[:, None] * mean + np.sqrt(variance) * random.standard_normal((len(y), d))) / d**0.5

    def risk(point):
        w, norm = point[:-1], np.linalg.norm(point[:-1])
        margins = y * (X @ w + point[-1]) - eps * norm / d**0.5
        force = special.expit(-margins)
        gradient = lam * w - X.T @ (y * force) + force.sum() * eps * w / (norm * d**0.5)
        return np.logaddexp(0, -margins).sum() + lam * w @ w / 2, np.append(gradient, -y @ force)

    *w, b = optimize.minimize(risk, np.append(mean, 0), jac=True, method="L-BFGS-B", tol=1e-12).x
    margins, spread, P = (
        mean @ w / d**0.5 + np.array([b, -b]),
        np.sqrt(variance @ np.square(w) / d),
        np.mean(np.square(w)),
    )
    return *([0.6, 0.4] @ special.ndtr(-(margins - shift) / spread) for shift in (0, eps * P**0.5)), P


def test_adversarial_training_agrees_with_fits():
    script = example("adversarial")
    result = script["theory"].solve(alpha=2, lam=0.1, eps=[0, 0.4], **script["inputs"])
    assert result["clean_error"][0] == pytest.approx(sm.Model(script["mixture"], "logistic").solve(2, 0.1).test_error)
    theory = [result[name][1] for name in ("clean_error", "robust_error", "P")]
    assert_within_noise(theory, [adversarial_fit(seed, 600, 2, 0.1, 0.4) for seed in range(12)])


def lasso_fit(seed, d, alpha, lam):
    random = np.random.default_rng(seed)
    teacher, X = (
        random.standard_normal(d) * (np.arange(d) < 0.2 * d),
        random.standard_normal((int(alpha * d), d)) / d**0.5,
    )
    y = X @ teacher + 0.05**0.5 * random.standard_normal(len(X))
    w = Lasso(alpha=lam / len(X), fit_intercept=False, tol=1e-7, max_iter=10_000).fit(X, y).coef_
    return np.mean((w - teacher) ** 2), np.mean(w != 0), np.mean((y - X @ w) ** 2) / 2


def test_teacher_student_lasso_agrees_with_fits():
    script = example("teacher_student")
    result = script["theory"].solve(alpha=0.75, lam=0.1, **script["inputs"])
    theory = [result[name] for name in ("distance", "nonzero_fraction", "train_loss")]
    assert_within_noise(theory, [lasso_fit(seed, 800, 0.75, 0.1) for seed in range(12)])


@pytest.mark.parametrize("name", ["adversarial", "teacher_student"])
def test_examples_are_short(name):
    assert len((EXAMPLES / f"{name}.py").read_text(encoding="utf-8").splitlines()) < 60


def test_written_modules_run_without_sympy(tmp_path):
    script = example("teacher_student")
    script["theory"].write(tmp_path, "mine")
    code = (
        "import sys, mine_loss, mine_penalty, saddlemix as sm\n"
        f"print(sm.solve_modules(mine_loss, mine_penalty, dict(alpha=1, lam=0.1, **{script['inputs']}))['distance'])\n"
        "assert 'sympy' not in sys.modules"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert float(printed) == script["theory"].solve(alpha=1, lam=0.1, **script["inputs"])["distance"]


def test_modules_that_were_stored_with_a_blockwise_jacobian_still_solve(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "stored")
    script = runpy.run_path(str(EXAMPLES / "adversarial.py"))
    inputs = {"alpha": [1, 3], "lam": 0.1, "eps": 0.2, **script["inputs"]}
    stored = sm.solve_modules(import_module("blockwise_loss"), import_module("blockwise_penalty"), inputs)
    fresh = Theory(script["energy"], "Max(0, 1 - z)**3", "lasso").solve(**inputs)
    assert stored.keys() == fresh.keys()
    for name, value in fresh.items():
        assert stored[name] == pytest.approx(value, abs=1e-10), name


def test_the_jacobian_follows_curved_arguments_and_a_weight_that_moves():
    script = runpy.run_path(str(EXAMPLES / "adversarial.py"))
    energy, P = script["energy"], script["P"]
    energy = energy.with_terms(loss=replace(energy.loss, weight=energy.loss.weight * (1 + P**2)))
    module = load(source(Theory(energy, "logistic", "ridge").formulas[0], "", energy), "loss")
    data = {name: np.array(value)[..., None] for name, value in (script["inputs"] | {"alpha": 2, "eps": 0.3}).items()}

    def term(point):
        given = data | dict(zip(module.VARIABLES, (*point[:3, None], *point[3:]), strict=True))
        return module.equations(given, {}, 3), module.observables(given, {}, 3)["free_energy"]

    point, nudges = np.array([[0.4], [0.7], [1.2], [0.9], [0.1]]), 1e-5 * np.eye(5)
    (here, _), (above, higher), (below, lower) = term(point), term(point + nudges), term(point - nudges)
    assert here.jacobian[..., 0] == pytest.approx((above.values - below.values) / 2e-5, abs=1e-8)
    assert here.values[3] == pytest.approx(2 * (higher - lower)[3] / 2e-5)  # P̂ = 2 ∂f/∂P


def test_order_parameters_may_carry_the_index_of_the_sites():
    energy = structures.gaussian_means(structures.diagonal(structures.one_output(FREE_ENERGY), None))
    gram, variances = [[1, 0.2], [0.2, 2]], [0.5, 2]
    inputs = {"rho": [0.5, 0.5], "kappa": [1, 1], "y": [1, -1], "Theta": gram, "Delta": variances}
    result = Theory(energy, "hinge", "lasso").solve(alpha=[1, 3], lam=0.2, **inputs)
    solution = sm.Model(sm.Mixture.isotropic(gram, variances), "hinge", "lasso").solve([1, 3], 0.2)
    assert result["Q"] == pytest.approx(solution.Q[..., 0, 0])
    assert result["error"].mean(axis=1) == pytest.approx(solution.test_error)


@pytest.mark.parametrize("name", ["chained", "linearised", "df_dm", "part_1", "weight"])
def test_a_symbol_may_share_its_name_with_a_step_of_the_generated_code(name):
    energy, inputs = on_mixture(sm.Mixture.opposite(1, weights=[0.6, 0.4]))
    symbol, g = sp.Symbol(name), Index("g")
    # The sum has an operand that needs a step of its own.
    loss = energy.loss.with_arguments(M=lambda M: M + symbol * total(sp.sqrt(entry("Q", g)), g))
    named = energy.with_terms(loss=loss)
    plain = named.rewritten(lambda expr: expr.xreplace({symbol: sp.Symbol("eps")}))
    found = Theory(named, "hinge", "ridge").solve(alpha=2, lam=30, **inputs, **{name: -0.2})
    expected = Theory(plain, "hinge", "ridge").solve(alpha=2, lam=30, **inputs, eps=-0.2)
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert found[key] == pytest.approx(value, abs=1e-12), key


def test_mistakes_in_a_theory_are_named():
    energy, inputs = on_mixture(sm.Mixture.opposite(1))
    mistakes = {
        "Did you mean 'M'": lambda: energy.loss.with_arguments(m=abs),
        "other term": lambda: Theory(
            energy.with_terms(loss=energy.loss.with_arguments(M=lambda M: M + sp.Symbol("m_hat"))), "square", "ridge"
        ),
        "uses the name 'sd'": lambda: Theory(
            energy.with_terms(loss=energy.loss.with_arguments(M=lambda M: M + sp.Symbol("sd"))), "square", "ridge"
        ),
        "must join": lambda: Theory(replace(energy, coupling=sp.S.Zero), "square", "ridge"),
        "need 'lam'": lambda: Theory(energy, "square", "ridge").solve(alpha=1, **inputs),
        "index k has 3": lambda: Theory(energy, "square", "ridge").solve(
            alpha=1, lam=1, **(inputs | {"y": [1, 1, -1]})
        ),
    }
    for cause, call in mistakes.items():
        with pytest.raises(sm.InputError, match=cause):
            call()
