"""Users' expressions: what is read, what is refused, and how it is shown."""

import shutil
import subprocess

import numpy as np
import pytest
import sympy as sp

import saddlemix as sm

MIXTURE = sm.Mixture.opposite([0.5, 1.2], weights=[0.6, 0.4])


def error(loss="logistic", penalty="ridge", lam=0.2, **params):
    return sm.Model(MIXTURE, loss, penalty, params=params).solve([0.5, 3], lam).test_error


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("(1 - z)^2/2", "square"),
        ("0.5*(z - 1.0)**2.0", "square"),
        ("1/2 - z + z^2/2", "square"),
        ("max(0, 1 - z)", "hinge"),
        ("1 - Min(1, z)", "hinge"),
        ("(abs(1 - z) + 1 - z)/2", "hinge"),
        ("(sqrt((1 - z)**2) + 1 - z)/2", "hinge"),
        ("(sqrt(z**2 - 2*z + 1) + 1 - z)/2", "hinge"),
        ("1 - z if z < 1 else 0", "hinge"),
        ("Piecewise((0, z >= 1), (1 - z, z < 1))", "hinge"),
        ("Piecewise((1 - z, (z < 0) | (0 <= z < 1)), (0, True))", "hinge"),
        ("Piecewise((0, not z < 1 and z > 0),\n  ((1 - z)^2, True))", "squared_hinge"),
        ("log1p(E**-z)", "logistic"),
        ("log(exp(z) + 1) - z", "logistic"),
        ("log(2*cosh(z/2)) - z/2", "logistic"),
        ("cosh(z) - sinh(z) + 0*pi", "exponential"),
    ],
)
def test_spellings_of_a_built_in_loss(text, name):
    assert error(text) == pytest.approx(error(name), abs=1e-9)


def test_typed_logistic_holds_at_large_margins():
    assert error("log(1 + exp(-z))", lam=1e-8) == pytest.approx(error("logistic", lam=1e-8), abs=1e-12)


@pytest.mark.parametrize(
    "name", ["lambda", "gamma", "beta", "S", "N", "Q", "E", "I", "e", "pi", "V", "x", "sd", "δ", "w"]
)
def test_any_name_serves_for_a_parameter(name):
    assert error(f"Max(0, {name} - z)", **{name: 1}) == pytest.approx(error("hinge"), abs=1e-12)


def test_sympy_expressions_are_read_by_their_symbols_names():
    z, w, odd = sp.Symbol("z"), sp.Symbol("w", positive=False), sp.Symbol('"""\n\\input{x}$')
    model = sm.Model(MIXTURE, sp.Max(0, odd - z), w**2.0 / 2, params={odd.name: 1})
    assert model.solve([0.5, 3], 0.2).test_error == pytest.approx(error("hinge"), abs=1e-12)
    compile(model.equations().source(), "source", "exec")
    assert "\\input" not in model.equations().latex()


def test_a_parameter_under_a_root_may_set_the_width_of_a_bend():
    assert error(penalty="sqrt(s + w**2)", s=0.7) == pytest.approx(error(penalty="sqrt(0.7 + w**2)"), abs=1e-12)


def test_a_parameter_may_be_swept_in_one_side_of_a_joined_condition():
    penalty = "Piecewise((w**2, (0 <= w) & (w <= 1)), (2*w - 1, (1 < w) & (w <= s)), (oo, True))"
    swept = sm.Model(MIXTURE, "square", penalty, params={"s": 2}).sweep({"s": [1.5, 3]}, 2, 0.1)
    alone = [sm.Model(MIXTURE, "square", penalty, params={"s": s}).solve(2, 0.1).test_error for s in (1.5, 3)]
    assert swept.test_error == pytest.approx(alone, abs=1e-12)


def test_an_exponent_may_be_a_parameter():
    assert error(penalty="Abs(w)**p/p", p=2) == pytest.approx(error(), abs=1e-12)
    assert "Integral" not in str(sm.Model(MIXTURE, "square", "Abs(w)**p", params={"p": 1}).equations())


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("Max(0, 1 - z)**1.5", "Abs(w)**1.2"),
        ("Max(exp(-z), 1 - 2*z)", "Abs(w) + w**4"),
        ("log(1 + exp(20*(1 - z)))/20", "sqrt(0.01 + w**2)"),
        ("Piecewise((1 - z, z < 0.5), (1/(4*z), True))", "Piecewise((-log(1 - w**2), Abs(w) < 1), (oo, True))"),
        ("(z - 0.68)**2", "9*w**2/5 + Max(0, -w)**2"),
    ],
)
def test_curved_and_constrained_functions_agree_with_the_general_solver(loss, penalty):
    model = sm.Model(MIXTURE, loss, penalty)
    ours, theirs = model.solve(1.5, 0.2), model.solve(1.5, 0.2, solver="general")
    assert (ours.test_error, ours.free_energy) == pytest.approx((theirs.test_error, theirs.free_energy), abs=1e-7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hnge", "Did you mean 'hinge'"),
        ("Squared-Hinge", "Did you mean 'squared_hinge'"),
        ("Max(0, t - z)", "no value for its parameter 't'"),
        ("Max(0, 1 - w)", "function of z"),
        ("z**2 + sqrt(-1)", "not real"),
        ("z**2 + 1j", "not real"),
        ("z**2 + sqrt(z)", "not real"),
        ("z**2/0", "not real"),
        ("z**3", "not convex"),
        ("1/(1 + exp(z))", "not convex"),
        ("Min(z**2, 1)", "not convex"),
        ("1/z**2", "not convex"),
        ("Piecewise((1, z < 0), (0, True))", "not convex"),
        ("z**2 + exp(-1e6*(z - 3.3)**2)", "not convex"),
        ("Piecewise((oo, Abs(z) < 1), (z**2, True))", "not convex"),
        ("-z", "unbounded below"),
        ("exp(-z) - 1e-9*z", "unbounded below"),
        ("Piecewise((-log(z), z > 0), (oo, True))", "unbounded below"),
        ("Piecewise((-z, z < 0))", "undefined"),
        ("3", "does not depend"),
        ("2z", "not mathematics"),
        ("sin(z)", "not mathematics"),
        ("z.real", "not arithmetic"),
        ("[z][0]", "not arithmetic"),
        ("z < 1", "not arithmetic"),
        ("9**9**9*z**2", "limit"),
        ("exp(9**9*log(9))*z**2", "limit"),
        ("((9*z)**64)**64", "limit"),
        ("exp(exp(exp(9)))*z**2", "limit"),
        ("1e400*z**2", "limit"),
        ("z**2" + " + z**2" * 500, "limit"),
        ("Abs(" * 60 + "z" + ")" * 60, "limit"),
        (" + ".join(f"Abs(z - {knot})" for knot in range(20)), "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_expressions_are_refused_with_the_cause(text, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.Model(MIXTURE, text)


def test_text_is_never_run(tmp_path):
    with pytest.raises(sm.InputError):
        sm.Model(MIXTURE, f"open({str(tmp_path / 'ran')!r}, 'w').write('z')")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("penalty", "params", "cause"),
    [
        ("Abs(w) + g*w**2", {"g": -1}, "not convex"),
        ("Abs(w) + g*w**2", {"g": np.nan}, "NaN"),
        ("9**g*w**2", {"g": 1e9}, "limit"),
        ("elastic_net", {"l1_ratio": 2}, "between 0 and 1"),
        ("elastic_net", {"l1ratio": 0.3}, "Did you mean 'l1_ratio'"),
        (abs, {}, "a name, a string or a SymPy expression"),
    ],
)
def test_bad_parameters_are_refused(penalty, params, cause):
    with pytest.raises(sm.InputError, match=cause):
        sm.Model(MIXTURE, "square", penalty, params=params)


@pytest.mark.parametrize("loss", ["hinge", "Max(0, 1 - z)**2"])
def test_closed_forms_are_shown_in_erfc(loss):
    equations = sm.Model(MIXTURE, loss, "elastic_net").equations()
    assert "erfc" in equations.latex()
    assert "\\int" not in equations.latex()
    assert all(isinstance(equation, sp.Eq) for equation in (*equations, *equations.definitions))


@pytest.mark.parametrize(
    ("mixture", "unknowns"),
    [
        (sm.Mixture.opposite(0.5, weights=[0.3, 0.7]), "m Q V"),
        (sm.Mixture.orthogonal(2, 0.5), "m[k] Q V"),
        (sm.Mixture.sparse(0.1, [0.5, 2]), "m Q[k] V[k]"),
    ],
)
def test_symmetries_are_found(mixture, unknowns):
    assert " ".join(str(equation.lhs) for equation in sm.Model(mixture, "hinge").equations().equations[-3:]) == unknowns


def test_a_parameter_is_not_shown_under_one_of_our_names():
    assert "V_0 = 2.0" in str(sm.Model(MIXTURE, "Max(0, V - z)", params={"V": 2}).equations())


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    typed = sm.Model(MIXTURE, {1: "Max(0, δ - z)**2", -1: "logistic"}, "Abs(w) + my_g*w**2", params={"δ": 1, "my_g": 2})
    logistic = sm.Model(sm.Mixture.sparse(0.1, 0.5), "logistic")
    shown = [
        typed.equations(),
        logistic.equations(lam=0),
        logistic.equations(lam=np.inf),
        typed.equations(alpha=np.inf),
        sm.Model(sm.Mixture.opposite([0.5, 1]), "hinge").equations(lam=np.inf),
        sm.Model(MIXTURE, "hinge", "lasso").equations(lam=np.inf),
        sm.Model(sm.Mixture.orthogonal(3, [1, 2, 3]), "cross_entropy", "elastic_net").equations(lam=0),
        sm.Model(sm.Mixture.dense(np.eye(3, 2), [np.eye(2) + 1] * 3), "cross_entropy", "lasso").equations(),
    ]
    body = "\n".join(equations.latex() for equations in shown)
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    )
    run = subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-1000:]
