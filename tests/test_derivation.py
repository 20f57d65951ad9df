"""The derivation as an appendix: it compiles within its width, and its steps hold."""

import shutil
import subprocess
from math import inf

import numpy as np
import pytest
import sympy as sp
from scipy.optimize import minimize_scalar
from scipy.optimize import root as find_root
from test_printed import ALIKE, DENSE, OPPOSITE, UNEQUAL, UNEVEN
from typer.testing import CliRunner

import saddlemix as sm
from saddlemix.cli import app
from saddlemix.describe.equations import threshold_equations
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.text import read_text

CASES = {
    "hinge with lasso": (sm.Model(sm.Mixture.sparse(0.1, 0.1), "hinge", "lasso"), {}),
    "logistic at lam=0": (sm.Model(OPPOSITE, "logistic"), {"lam": 0}),
    "three classes": (sm.Model(ALIKE, "cross_entropy"), {}),
    "unequal classes": (sm.Model(UNEQUAL, "square", "lasso"), {"lam": 0}),
    "dense": (sm.Model(DENSE, "square"), {}),
    "typed, at lam=inf": (sm.Model(UNEVEN, "Max(0, t - z)**2", params={"t": 2}, class_weight="balanced"), {"lam": inf}),
    "at alpha=inf": (sm.Model(UNEVEN, "exponential"), {"alpha": inf}),
    "a theory": (sm.Model(OPPOSITE, "logistic", "lasso").theory, {}),
    "a theory's limit": (sm.Model(OPPOSITE, "hinge").theory, {"lam": 0}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_fits_its_page_and_its_columns(name, tmp_path):
    subject, limit = CASES[name]
    derivation = subject.derivation(**limit)
    for text in (str(derivation), str(subject.equations(**limit))):
        assert max(map(len, text.splitlines())) <= 100
    latex = derivation.latex()
    assert "\\text{" not in latex
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not installed")
    (tmp_path / "appendix.tex").write_text(latex, encoding="utf-8")
    run = subprocess.run(["pdflatex", "-halt-on-error", "appendix"], cwd=tmp_path, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout.decode()[-1500:]
    assert b"Overfull" not in run.stdout


@pytest.mark.parametrize(
    ("loss", "penalty", "heights"),
    [
        ("hinge", "lasso", (lambda h: max(0, 1 - h), abs)),
        ("square", "ridge", (lambda h: (1 - h) ** 2 / 2, lambda w: w**2 / 2)),
    ],
)
@pytest.mark.parametrize("mixture", [OPPOSITE, sm.Mixture.diagonal([[1, 0.3], [-1, 0]], 1)])
def test_the_proximal_by_cases_is_the_optimiser(mixture, loss, penalty, heights):
    (section,) = (s for s in sm.Model(mixture, loss, penalty).derivation().sections if s.heading == "The proximal")
    (of_loss,), (of_penalty,) = (block for block in section.blocks if not isinstance(block, str))
    for field in (-1.5, 0.1, 0.6, 2):
        values = {"omega": field, "B": field, "v": 0.7, "a": 1.3, "lam": 0.4}
        objectives = (
            lambda h, field=field: heights[0](h) + (h - field) ** 2 / 1.4,
            lambda w, field=field: 0.4 * heights[1](w) + 0.65 * w**2 - field * w,
        )
        for line, objective in zip((of_loss, of_penalty), objectives, strict=True):
            shown = line.rhs.subs({symbol: values[symbol.name] for symbol in line.rhs.atoms(sp.Symbol)})
            assert float(shown) == pytest.approx(minimize_scalar(objective).x, abs=1e-6)


def test_the_equations_of_a_threshold_give_it():
    equations = threshold_equations(sm.Model(OPPOSITE, "logistic").problem)
    (lines,) = read_text(str(equations))

    def residuals(unknowns):
        scope = Scope(lines, {**equations.values, "Q": 1, "V": 1, "m": unknowns[0], "alpha": unknowns[1]}, {})
        return np.array([(scope.value(line.right) - scope.value(line.left)).mean() for line in scope.claims])

    found = find_root(lambda unknowns: residuals(unknowns)[:2], [1, 6]).x
    assert found[1] == pytest.approx(sm.separability_threshold(OPPOSITE), rel=1e-7)
    assert residuals(found) == pytest.approx(0, abs=1e-7)


def test_the_command_prints_the_same_document():
    printed = CliRunner().invoke(app, ["derive", "--steps", "--format", "latex", "--variance", "0.5"]).stdout
    assert printed.strip() == sm.Model(OPPOSITE, "logistic").derivation().latex()
