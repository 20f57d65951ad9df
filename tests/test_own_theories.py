"""The two worked examples, against fits, and the public API that they use."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special
from sklearn.linear_model import Lasso

import saddlemix as sm
from saddlemix.derive import FREE_ENERGY, Index, entry, total
from saddlemix.specialise import Theory, on_mixture, structures

OPPOSITE = sm.Mixture.opposite(0.5)
STORED = Path(__file__).parent / "stored"
EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def written(theory, folder):
    return [SimpleNamespace(**runpy.run_path(str(path))) for path in theory.write(folder, "mine")]


def released():
    """The modules of "Max(0, t - z)**2" and "Abs(w) + g*w**2" on a block mixture, as release 0.1.0 wrote them."""
    folder = STORED
    return [SimpleNamespace(**runpy.run_path(str(folder / f"released_{role}.py"))) for role in ("loss", "penalty")]


def assert_same_solution(result, solution):
    for name in ("train_loss", "train_error", "free_energy", "nonzero_fraction"):
        assert result[name] == pytest.approx(getattr(solution, name), abs=1e-9), name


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


@pytest.mark.parametrize("name", ["adversarial", "teacher_student"])
def test_modules_of_the_first_release_give_its_numbers(name):
    folder = STORED
    modules = [SimpleNamespace(**runpy.run_path(str(folder / f"{name}_{role}.py"))) for role in ("loss", "penalty")]
    case = json.loads((folder / "results.json").read_text(encoding="utf-8"))[name]
    found = sm.solve_modules(*modules, case["inputs"])
    assert found.keys() == case["results"].keys()
    for key, value in case["results"].items():
        assert found[key] == pytest.approx(np.array(value), abs=1e-10), key


def test_modules_of_a_later_format_are_refused(tmp_path):
    energy, inputs = on_mixture(OPPOSITE)
    loss, penalty = written(Theory(energy, "square", "ridge"), tmp_path)
    assert loss.FORMAT == penalty.FORMAT == 3
    penalty.FORMAT = 4
    with pytest.raises(sm.InputError, match="format 4"):
        sm.solve_modules(loss, penalty, {"alpha": 2, "lam": 0.1, **inputs})


def test_modules_of_format_2_keep_their_parameters():
    loss, penalty = (
        SimpleNamespace(**runpy.run_path(str(STORED / f"second_{role}.py"))) for role in ("loss", "penalty")
    )
    point = {"alpha": 2, "lam": 0.1, **on_mixture(OPPOSITE)[1]}
    for t, given in ((1.5, {}), (2, {"t": 2})):
        expected = sm.Model(OPPOSITE, "(t - z)**2", params={"t": t}).solve(2, 0.1).train_loss
        assert sm.solve_modules(loss, penalty, point | given)["train_loss"] == pytest.approx(expected, rel=1e-12)


def test_the_jacobian_follows_curved_arguments_and_a_weight_that_moves(tmp_path):
    script = runpy.run_path(str(EXAMPLES / "adversarial.py"))
    energy, P = script["energy"], script["P"]
    energy = energy.with_terms(loss=replace(energy.loss, weight=energy.loss.weight * (1 + P**2)))
    module = written(Theory(energy, "logistic", "ridge"), tmp_path)[0]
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


def test_a_parameter_is_an_input():
    energy, inputs = on_mixture(OPPOSITE)
    theory = Theory(energy, "Max(0, t - z)**2", "ridge", params={"t": 1})
    losses = theory.solve(alpha=2, lam=0.1, t=[1, 2, 3], **inputs)["train_loss"]
    # W grows in proportion to t.
    assert losses == pytest.approx(sm.Model(OPPOSITE, "squared_hinge").solve(2, 0.1).train_loss * np.array([1, 4, 9]))
    assert losses == pytest.approx([0.0287, 0.1149, 0.2585], abs=1e-4)


@pytest.mark.parametrize(
    ("loss", "penalty", "name", "values"),
    [
        ("Max(0, 1 - z, 1 - s*z)", "ridge", "s", [3, 0.5, 1, 2]),
        ("(s - z)**2", "ridge", "s", [1, -1, 2]),
        ("square", "Abs(w)**s", "s", [2, 1]),
        ("square", "elastic_net", "l1_ratio", [0, 0.5, 1]),
    ],
)
def test_parameters_may_change_the_pieces(loss, penalty, name, values):
    energy, inputs = on_mixture(OPPOSITE)
    theory = Theory(energy, loss, penalty, params={name: values[0]})
    grid = theory.solve(alpha=[[1.5], [3]], lam=0.3, **inputs, **{name: values})
    for column, value in enumerate(values):
        alone = sm.Model(OPPOSITE, loss, penalty, params={name: value}).solve([1.5, 3], 0.3)
        assert_same_solution({key: array[:, column] for key, array in grid.items()}, alone)


def test_an_input_of_the_free_energy_goes_before_a_parameter_of_its_name(tmp_path):
    energy, inputs = on_mixture(OPPOSITE)
    theory, point = Theory(energy, "square", "p*w**2", params={"p": 3}), {"alpha": 2, "lam": 0.1, **inputs}
    for result in (theory.solve(**point), sm.solve_modules(*written(theory, tmp_path), point)):
        assert_same_solution(result, sm.Model(OPPOSITE, "square").solve(2, 0.6))


@pytest.mark.parametrize("age", ["new", "released"])
def test_parameters_are_inputs_of_stored_modules(age, tmp_path):
    energy, inputs = on_mixture(OPPOSITE)
    functions, params = ("Max(0, t - z)**2", "Abs(w) + g*w**2"), {"t": 1, "g": 0.5}
    modules = released() if age == "released" else written(Theory(energy, *functions, params=params), tmp_path)
    point = {"alpha": 2, "lam": 0.1, **inputs}
    result = sm.solve_modules(*modules, point | {"t": [1, 2, 3]}, params={"t": 1, "g": 2})
    assert_same_solution(
        result, sm.Model(OPPOSITE, *functions, params=params | {"g": 2}).sweep({"t": [1, 2, 3]}, 2, 0.1)
    )
    for cause, extra in {
        "Unknown input 'lamb'. Did you mean 'lam'": {"lamb": 1},
        "Unknown input 'm'": {"m": [1]},
        "At t=-1 the loss has other pieces": {"t": [1, -1]},
        "At g=-1 the penalty has other pieces": {"g": -1},
    }.items():
        with pytest.raises(sm.InputError, match=cause):
            sm.solve_modules(*modules, point | params | extra)
    with pytest.raises(sm.InputError, match="Unknown parameter"):
        sm.solve_modules(*modules, point, params=params | {"s": 1})


@pytest.mark.parametrize(
    ("loss", "penalty", "own", "near", "far"),
    [
        ("Max(0, 1 - z, 1 - δ*z)", "ridge", 3, 2, 0.5),
        ("Max(0, 1 - z, δ - z/2)", "ridge", 0.2, -0.2, 0.8),
        ("square", "Abs(w)**δ", 2, 2, 1),
        ("log(δ + exp(-z))", "Piecewise((w**2, -δ <= w <= δ), (oo, True))", 1, 2, -1),
    ],
)
def test_stored_modules_keep_their_values_and_refuse_other_pieces(loss, penalty, own, near, far, tmp_path):
    energy, inputs = on_mixture(OPPOSITE)
    modules = written(Theory(energy, loss, penalty, params={"δ": own}), tmp_path)
    point = {"alpha": 2, "lam": 0.3, **inputs}
    for value, extra in ((own, {}), (near, {"δ": near})):
        expected = sm.Model(OPPOSITE, loss, penalty, params={"δ": value}).solve(2, 0.3)
        assert_same_solution(sm.solve_modules(*modules, point | extra), expected)
    with pytest.raises(sm.InputError, match="other pieces"):
        sm.solve_modules(*modules, point | {"δ": far})


@pytest.mark.parametrize(
    ("mixture", "clusters"),
    [
        (OPPOSITE, [0]),
        (sm.Mixture.opposite([0.5, 2], labels=[-1, 1]), [0]),
        (sm.Mixture.sparse(0.3, [0.5, 2]), [0]),
        (sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], 1), [0, 1]),
        (sm.Mixture.blocks([sm.Block(1, 1, np.eye(2), entries=[[1, -2]])]), [0, 1]),
        (sm.Mixture.diagonal([[0, 0], [1, 2], [2, 4], [1, -1]], 1, labels=[0, 1, 1, 0]), [1, 3]),
    ],
)
def test_on_a_mixture_m_is_the_overlap(mixture, clusters):
    energy, inputs = on_mixture(mixture)
    result = Theory(energy, "square", "ridge").solve(alpha=2, lam=0.1, **inputs)
    solution = sm.Model(mixture, "square").solve(2, 0.1)
    assert result["m"] == pytest.approx(solution.m[clusters, 0])
    assert inputs["U"] @ result["m"] == pytest.approx(solution.m[:, 0])
    for name in "QV":
        assert inputs["C"] @ result[name] == pytest.approx(getattr(solution, name)[:, 0, 0])


def test_mistakes_in_a_theory_are_named():
    energy, inputs = on_mixture(sm.Mixture.opposite(1))
    mistakes = {
        "Did you mean 'M'": lambda: energy.loss.with_arguments(m=abs),
        "other half": lambda: Theory(
            energy.with_terms(loss=energy.loss.with_arguments(M=lambda M: M + sp.Symbol("m_hat"))), "square", "ridge"
        ),
        "uses the name 'sd'": lambda: Theory(
            energy.with_terms(loss=energy.loss.with_arguments(M=lambda M: M + sp.Symbol("sd"))), "square", "ridge"
        ),
        "must join": lambda: Theory(replace(energy, coupling=sp.S.Zero), "square", "ridge"),
        "Unknown input 'eps'": lambda: Theory(energy, "square", "ridge").solve(alpha=1, lam=1, eps=1, **inputs),
        "Unknown input 'b'": lambda: Theory(energy, "square", "ridge").solve(alpha=1, lam=1, b=0, **inputs),
        "not convex": lambda: Theory(energy, "square", "g*w**2", params={"g": 1}).solve(
            alpha=1, lam=1, g=[1, -1], **inputs
        ),
        "is empty": lambda: Theory(energy, "square", "ridge").solve(alpha=[], lam=1, **inputs),
        "need 'lam'": lambda: Theory(energy, "square", "ridge").solve(alpha=1, **inputs),
        "index k has 3": lambda: Theory(energy, "square", "ridge").solve(
            alpha=1, lam=1, **(inputs | {"y": [1, 1, -1]})
        ),
    }
    for cause, call in mistakes.items():
        with pytest.raises(sm.InputError, match=cause):
            call()
