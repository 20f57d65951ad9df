"""Equations as LaTeX and as plain text."""

import re
import unicodedata
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from saddlemix.derive.functions import Parameter
from saddlemix.derive.indices import Index, name_of

_ROW_WIDTH = 46  # in visible characters, which fits an article's page
_NAMES = {
    "lam": r"\lambda",
    "loss": r"\ell",
    "penalty": "r",
    "free_energy": "f",
    "test_error": r"\epsilon_{\mathrm{test}}",
    "train_error": r"\epsilon_{\mathrm{train}}",
    "train_loss": r"\epsilon_{\ell}",
    "nonzero_fraction": r"\epsilon_{\neq 0}",
    "mean_loss_h": r"\bar{\ell}",
    "mean_loss_omega": r"\bar{\ell}",
}
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθκλμνξπρστφχψω"
}


class _Root(sp.Function):
    """A square root that SymPy leaves in one piece."""


def text(equation: sp.Eq) -> str:
    return " = ".join(_Text().doprint(_roots_joined(side)) for side in equation.args)


def latex_rows(equation: sp.Eq) -> list[str]:
    """Rows of an `align`, broken between terms where the equation is too wide."""
    printer = _Latex()
    if isinstance(equation.rhs, sp.Piecewise):
        return [
            row
            for value, condition in equation.rhs.args
            for row in (
                rf"& \text{{If }} {printer.doprint(condition)},",
                *latex_rows(sp.Eq(equation.lhs, value, evaluate=False)),
            )
        ]
    rows = [f"{printer.doprint(equation.lhs)} &="]
    width = 0.0
    terms = _in_order(equation.rhs)
    for number, term in enumerate(terms):
        code = printer.doprint(_roots_joined(term))
        size = _width(code)
        if number and width + size > _ROW_WIDTH:
            rows.append(r"&\quad")
            width = 0
        rows[-1] += f" {code}" if code.startswith("-") or not number else f" + {code}"
        width += size
    return rows


def latex_note(note: str) -> str:
    parts = [_latex_name(part) if n % 2 else rf"\text{{{_escaped(part)}}}" for n, part in enumerate(note.split("$"))]
    return "& " + " ".join(parts)


def _in_order(expr: sp.Expr) -> list[sp.Expr]:
    """The terms of a sum: envelopes last, and no minus sign in front if it can be helped."""
    terms = expr.as_ordered_terms() if expr.is_Add else [expr]
    terms.sort(key=lambda term: any(str(symbol).startswith("Psi") for symbol in term.free_symbols))
    first = next((term for term in terms if not term.could_extract_minus_sign()), terms[0])
    return [first, *(term for term in terms if term is not first)]


class _Common:
    def _as_ordered_terms(self, expr: sp.Expr, order: Any = None) -> list[sp.Expr]:
        return _in_order(expr)


def _width(code: str) -> float:
    """Roughly how many characters wide a formula is set. A fraction is narrower than its two halves."""
    visible = re.sub(r"\\(,|left|right|frac|operatorname|mathrm|limits|hat)|[{}^_ ]", "", code)
    return len(re.sub(r"\\[a-zA-Z]+", "x", visible)) * (0.8 if r"\frac" in code else 1.1) + 2


def _roots_joined(expr: sp.Expr) -> sp.Expr:
    """Write √2·x/(2√π√q) as x/√(2πq)."""

    def join(product: sp.Mul) -> sp.Expr:
        roots = [factor for factor in product.args if factor.is_Pow and abs(factor.exp) == sp.S.Half]
        if len(roots) < 2:
            return product
        parts = [factor.as_content_primitive(clear=True) for factor in product.args if factor not in roots]
        scale, rest = sp.Mul(*(content for content, _ in parts)), [primitive for _, primitive in parts]
        square = sp.Mul(*(root**2 for root in roots))
        if square.as_coeff_Mul()[0] == 2 and sp.fraction(scale)[1] % 2 == 0:
            scale, square = 2 * scale, square / 4
        return sp.Mul(scale, *rest, 1 / _Root(1 / square) if sp.fraction(square)[0] == 1 else _Root(square))

    def walk(node: sp.Expr) -> sp.Expr:
        if node.is_Atom or isinstance(node, sp.Indexed | sp.MatrixExpr) or not node.has(sp.Pow):
            return node
        parts = [walk(argument) for argument in node.args]
        rebuilt = node.func(*parts, evaluate=False) if isinstance(node, sp.Function) else node.func(*parts)
        return join(rebuilt) if rebuilt.is_Mul else rebuilt

    return walk(expr)


def _escaped(words: str) -> str:
    """Text that LaTeX cannot mistake for a command. Anything unusual becomes its code point."""
    return re.sub(r"[^A-Za-z0-9_ .,:;()/=+'-]", lambda match: f"U+{ord(match[0]):04X}", words).replace("_", r"\_")


def _latex_name(name: str) -> str:
    if name in _NAMES:
        return _NAMES[name]
    if name.endswith("_hat") and not name.startswith("Psi_"):
        return rf"\hat{{{_latex_name(name.removesuffix('_hat'))}}}"
    if name.startswith("Psi_"):
        _, term, *by = re.split("_(?!hat)", name)
        return "".join(rf"\partial_{{{_latex_name(symbol)}}}" for symbol in by) + rf"\Psi^{{{_latex_name(term)}}}"
    if re.fullmatch(r"[A-Za-z]", name):
        return name
    letter = sp.latex(sp.Symbol(name)) if name.lower() in greek_letters_set else ""
    if letter.startswith("\\"):
        return letter
    if match := re.fullmatch(r"([A-Za-z]+)_?(\d+)", name):
        return f"{_latex_name(match[1])}_{{{match[2]}}}"
    return rf"\,\mathrm{{{_escaped(name).replace(' ', '~')}}}\,"


def _rank(factor: sp.Expr) -> int:
    """How late in a product a factor stands, or 0 if it is part of the coefficient."""
    if isinstance(factor, sp.Symbol | sp.Indexed):
        return int(not isinstance(factor, Parameter) and name_of(factor).startswith(("Psi", "mean_")))
    kinds = (_Root, sp.exp, sp.erfc, AppliedUndef, sp.Sum, sp.Integral)
    return next((rank for rank, kind in enumerate(kinds, start=2) if isinstance(factor, kind)), 0)


def _primed(index: Index) -> str:
    return str(index.name[0] + "'" * int(index.name[1:] or 0))


class _Latex(_Common, LatexPrinter):
    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        return _primed(symbol) if isinstance(symbol, Index) else _latex_name(symbol.name)

    def _print_Parameter(self, parameter: Parameter) -> str:
        name = _GREEK.get(str(parameter.name), str(parameter.name))
        return f"{{{_latex_name(name)}}}"

    def _print_Indexed(self, entry: sp.Indexed) -> str:
        return f"{_latex_name(name_of(entry))}_{{{' '.join(map(self._print, entry.indices))}}}"

    def _print_Pow(self, power: sp.Pow) -> str:
        code = str(super()._print_Pow(power))
        return (
            f"{{{self._print(power.base)}}}^{{{power.exp}}}"
            if code.startswith(r"\Psi") and power.exp.is_Integer
            else code
        )

    def _print_Sum(self, node: sp.Sum) -> str:
        body = self._print(node.function)
        indices = ", ".join(self._print(index) for index in reversed(node.variables))
        return rf"\sum_{{{indices}}} " + (rf"\left({body}\right)" if node.function.is_Add else body)

    def _print_Mul(self, product: sp.Mul) -> str:
        """Sums, integrals and special functions follow their coefficient, rather than sit on top of it."""
        tall = sorted((f for f in product.args if _rank(f)), key=lambda f: (_rank(f), sp.default_sort_key(f)))
        if not tall:
            return str(super()._print_Mul(product))
        scale = sp.Mul(*(factor for factor in product.args if factor not in tall), evaluate=False)
        front = {1: "", -1: "-"}.get(scale, self.parenthesize(scale, PRECEDENCE["Add"]) if scale.is_Add else None)
        factors = [self._print(f) for f in tall]
        if sum(isinstance(factor, sp.Sum) for factor in tall) > 1:
            factors = [rf"\left({code}\right)" for code in factors]
        return " ".join([self._print(scale) if front is None else front, *factors]).strip()

    def _print_AppliedUndef(self, call: sp.Expr) -> str:
        argument, *indices = map(self._print, call.args)
        return f"{{{_latex_name(call.name)}}}_{{{' '.join(indices)}}}({argument})"

    def _print__Root(self, root: _Root) -> str:
        return rf"\sqrt{{{self._print(root.args[0])}}}"

    def _print_exp(self, node: sp.exp, exp: Any = None) -> str:
        short = sp.count_ops(node.args[0]) <= 2
        code = str(super()._print_ExpBase(node)) if short else rf"\exp\left({self._print(node.args[0])}\right)"
        return code if exp is None else rf"\left({code}\right)^{{{exp}}}"


class _Text(_Common, StrPrinter):
    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        return _primed(symbol) if isinstance(symbol, Index) else str(symbol.name)

    def _print_Parameter(self, parameter: Parameter) -> str:
        return str(parameter.name) if parameter.name.isidentifier() else repr(parameter.name)

    def _print_Sum(self, node: sp.Sum) -> str:
        return f"sum_{'_'.join(map(self._print, reversed(node.variables)))}({self._print(node.function)})"

    def _print__Root(self, root: _Root) -> str:
        return f"sqrt({self._print(root.args[0])})"
