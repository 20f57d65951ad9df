"""Any formula means the same after it is printed and read back."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, given
from strategies import examples, generators, pick

from saddlemix.derive import Index, entry
from saddlemix.specialise import Equations
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.latex import read_latex
from saddlemix.witnesses.printed.text import read_text
from saddlemix.witnesses.printed.tree import Name, Unreadable

k = Index("k")
VALUES = {"Q": 0.7, "V_hat": 1.3, "lam": 0.4, "Delta": 2.1, "Psi_1": 0.9, "rho": np.array([0.3, 1.1])}
SYMBOLS = [sp.Symbol(name, positive=True) for name in ("Q", "V_hat", "lam", "Delta")]
NUMBERS = [sp.Integer(2), sp.Integer(-3), sp.Rational(1, 2), sp.Rational(-5, 3), sp.Float(0.25), sp.Float(3e-7), sp.pi]
POWERS = [2, 3, -1, -2, sp.S.Half, -sp.S.Half, sp.Rational(3, 2), sp.Rational(-1, 3)]


def random_formula(rng, depth, leaves=(*SYMBOLS, *SYMBOLS, *NUMBERS)):
    def part(leaves=leaves):
        return random_formula(rng, depth - 1, leaves)

    forms = [
        lambda: part() + part(),
        lambda: part() - part(),
        lambda: part() * part(),
        lambda: part() * part() / part(),
        lambda: sp.sqrt(2) * part() / sp.sqrt(sp.pi * pick(rng, SYMBOLS)),
        lambda: part() ** pick(rng, POWERS),
        lambda: 3 ** pick(rng, SYMBOLS) * part(),
        lambda: pick(rng, [sp.exp, sp.log, sp.erfc, sp.cosh, sp.tanh, sp.Abs])(part()),
        lambda: sp.Sum(entry("rho", k) * part((*leaves, entry("rho", k))), (k, 1, 2)),
    ]
    return pick(rng, forms[: len(forms) - (len(leaves) > 15)])() if depth else pick(rng, leaves)


def printed(formula):
    return Equations("Title", sp.Eq(sp.Symbol("f"), formula, evaluate=False), (), (), (), python=str)


@examples(8)
@given(generators)
def test_a_formula_reads_back_to_its_value(rng):
    formula = random_formula(rng, 3)
    numbers = {symbol: VALUES[symbol.name] for symbol in SYMBOLS}
    numbers |= {entry("rho", k).subs(k, n): value for n, value in enumerate(VALUES["rho"], start=1)}
    explicit = formula.replace(sp.Sum, lambda body, *_: body.subs(k, 1) + body.subs(k, 2)).xreplace(numbers)
    parts = [sp.N(part) for part in sp.preorder_traversal(formula.xreplace(numbers)) if part.is_number]
    assume(all(part.is_real and abs(part) < 1e4 for part in [*parts, sp.N(explicit)]))
    assume(not formula.has(sp.re, sp.im, sp.arg, sp.Piecewise, sp.sinh, sp.sign))  # SymPy's own way to write Abs
    assume(all(node.function.has(k) for node in formula.atoms(sp.Sum)))
    for (lines,) in (read_text(str(printed(formula))), read_latex(printed(formula).latex())):
        value = Scope(lines, VALUES, {}).value(Name("f")).mean()
        assert value == pytest.approx(float(explicit), rel=1e-7, abs=1e-9), formula


@pytest.mark.parametrize(
    "rows",
    [
        r"f &= 2 3",
        r"f &= \frac{Q}",
        r"f &= \left(Q",
        r"f &= Z",
        r"f &= \rho_{k}",
        r"f &= f + 1",
        r"f &= Q \\" "\n" r"f &= 2",
        r"f &= \operatorname{sinc}(Q)",
    ],
)
def test_what_is_no_mathematics_is_refused(rows):
    with pytest.raises(Unreadable):
        Scope(read_latex(f"\\begin{{align*}}\n{rows}\n\\end{{align*}}")[0], VALUES, {}).value(Name("f"))
