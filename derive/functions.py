"""Special functions that stay accurate where their textbook forms overflow or cancel.

Each has a NumPy twin of the same name in `saddlemix.numerics.special`.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import erf, erfc

from saddlemix.numerics import special


class Parameter(sp.Symbol):
    """A user's symbol. It never equals one of ours, whatever its name."""


class Stable(sp.Function):
    def textbook(self) -> sp.Expr:
        raise NotImplementedError

    def _eval_is_real(self) -> bool:
        return True


class sigmoid(Stable):
    def textbook(self) -> sp.Expr:
        return 1 / (1 + sp.exp(-self.args[0]))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * sigmoid(-self.args[0])


class softplus(Stable):
    def textbook(self) -> sp.Expr:
        return sp.log(1 + sp.exp(self.args[0]))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sigmoid(self.args[0])


class log_cosh(Stable):
    def textbook(self) -> sp.Expr:
        return sp.log(sp.cosh(self.args[0]))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.tanh(self.args[0])


class normal_tail(Stable):
    """The chance that a standard normal exceeds the argument."""

    @classmethod
    def eval(cls, edge: sp.Expr) -> sp.Expr | None:
        return {sp.oo: sp.S.Zero, -sp.oo: sp.S.One}.get(edge)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)

    def textbook(self) -> sp.Expr:
        # Left to itself, SymPy would turn erfc(-x) into 2 - erfc(x).
        return sp.erfc(self.args[0] / sp.sqrt(2), evaluate=False) / 2


def textbook(expr: sp.Expr) -> sp.Expr:
    """`expr` in the functions that a paper would use."""
    return expr.replace(lambda node: isinstance(node, Stable), lambda node: node.textbook())


def stable(expr: sp.Expr, values: Mapping[sp.Symbol, float]) -> sp.Expr:
    """`expr` with the logarithms of cosh and of sums of exponentials rewritten so that they cannot overflow."""

    def exponent(term: sp.Expr) -> sp.Expr | None:
        scale, growth = term.as_independent(*(expr.free_symbols - set(values)), as_Add=False)
        powers = [factor.as_base_exp() for factor in sp.Mul.make_args(growth) if factor != 1]
        bases = [scale, *(base for base, _ in powers)]
        if any(base.free_symbols - set(values) or not evaluate(base, values) > 0 for base in bases):
            return None
        return sp.log(scale) + sum(power * sp.log(base) for base, power in powers)

    def logarithm(argument: sp.Expr) -> sp.Expr:
        if isinstance(argument, sp.cosh):
            return log_cosh(argument.args[0])
        terms = sp.Add.make_args(argument.rewrite(sp.cosh, sp.exp))
        exponents = [exponent(term) for term in sorted(terms, key=sp.default_sort_key)]
        if len(terms) < 2 or None in exponents or not argument.free_symbols - set(values):
            return sp.log(argument)
        return reduce(_log_add_exp, exponents)

    return expr.replace(sp.log, logarithm)


def _log_add_exp(first: sp.Expr, second: sp.Expr) -> sp.Expr:
    return first + softplus(second - first)


_NUMERIC: dict[type, Callable[..., Any]] = {
    sp.Add: lambda *terms: reduce(np.add, terms),
    sp.Mul: lambda *factors: reduce(np.multiply, factors),
    sp.Pow: np.power,
    sp.Abs: np.abs,
    sp.sign: np.sign,
    **{
        sp.erf: erf,
        sp.erfc: erfc,
        sp.acos: np.acos,
        sp.asin: np.asin,
        sp.atan: np.atan,
        sp.cos: np.cos,
        sp.sin: np.sin,
    },
    **{getattr(sp, name): getattr(np, name) for name in ("exp", "log", "cosh", "sinh", "tanh")},
    **{node: getattr(special, node.__name__) for node in Stable.__subclasses__()},
}


def evaluate(expr: sp.Expr, values: Mapping[sp.Symbol, Any]) -> Any:
    """`expr` in double precision, NaN where it is not real. Unlike `evalf`, this cannot hang."""

    def walk(node: sp.Expr) -> Any:
        if node.is_Symbol:
            return values[node]
        if node.is_Atom:
            return np.float64(node if node.is_extended_real else np.nan)
        return _NUMERIC[node.func](*map(walk, node.args))

    with np.errstate(all="ignore"):
        return walk(expr)
