"""Print indexed SymPy expressions as code for NumPy's floats, or for mpmath's numbers.

An array has an axis for each of its indices, and a last one for the points that are solved together.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import sympy as sp
from sympy.core.function import Application, AppliedUndef
from sympy.printing.numpy import SciPyPrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pycode import MpmathPrinter
from sympy.printing.str import StrPrinter

from saddlemix.derive.functions import Parameter, Stable, textbook
from saddlemix.derive.indices import Index, Kronecker, Total, entry, indices_of, name_of
from saddlemix.errors import InputError
from saddlemix.problem.formula import alias

_IMPORTED = (AppliedUndef, Stable, sp.Abs, sp.exp, sp.log, sp.cosh, sp.sinh, sp.tanh)  # by name, in generated modules


def parameter_name(parameter: Parameter) -> str:
    """A Python name that is unlike any of ours, whatever the user called the parameter."""
    return alias(str(parameter.name))


class Code(sp.Symbol):
    """Text that is already Python, and binds as tightly as a name."""


class _Parameters:
    def _print_Parameter(self, parameter: Parameter) -> str:
        return parameter_name(parameter)


class _LibraryPrinter(_Parameters, SciPyPrinter):
    """For any further function in a user's free energy."""


class ScalarPrinter(_Parameters, StrPrinter):
    def _print(self, expr: Any, **options: Any) -> str:
        if not isinstance(expr, Application) or isinstance(expr, _IMPORTED):
            return str(super()._print(expr, **options))
        own = {node.__name__: node.__name__ for node in Stable.__subclasses__()}
        try:
            return f"({_LibraryPrinter({'strict': True, 'user_functions': own}).doprint(expr)})"
        except NotImplementedError:
            raise InputError(
                f"NumPy and SciPy cannot evaluate {type(expr).__name__}, which the equations need."
            ) from None

    def _print_Infinity(self, _: sp.Expr) -> str:
        return "inf"

    def _print_NegativeInfinity(self, _: sp.Expr) -> str:
        return "-inf"

    def _print_Abs(self, node: sp.Abs) -> str:
        return f"abs({self._print(node.args[0])})"

    def _print_Exp1(self, _: sp.Expr) -> str:
        return "exp(1)"

    def _print_Float(self, number: sp.Float) -> str:
        return repr(float(number))

    def _print_Integer(self, number: sp.Integer) -> str:
        return str(number.p) if abs(number.p) < 2**53 else repr(float(number))  # NumPy has no long integers

    def _print_Pow(self, power: sp.Pow, rational: bool = False) -> str:
        if power.exp.is_Integer and power.exp < -1:  # NumPy is slow at x**-2
            return f"1/{self.parenthesize(1 / power, PRECEDENCE['Mul'])}"
        return str(super()._print_Pow(power, rational))


class _MpmathPrinter(_Parameters, MpmathPrinter):
    """Likewise, for one number at a time."""


class PrecisePrinter(ScalarPrinter):
    """For arrays of mpmath numbers, with the functions of `saddlemix.numerics.precise.library`."""

    def _print(self, expr: Any, **options: Any) -> str:
        if not isinstance(expr, Application) or isinstance(expr, _IMPORTED):
            return super()._print(expr, **options)
        arrays = sorted(expr.free_symbols, key=str)
        numbers = sp.symbols(f"s:{len(arrays)}", real=True)
        try:
            body = _MpmathPrinter({"strict": True}).doprint(
                textbook(expr).xreplace(dict(zip(arrays, numbers, strict=True)))
            )
        except NotImplementedError:
            raise InputError(f"digits needs {type(expr).__name__}, which mpmath cannot evaluate.") from None
        return f"entrywise(lambda {', '.join(map(str, numbers))}: {body}, {', '.join(map(self._print, arrays))})"

    def _print_Float(self, number: sp.Float) -> str:
        raise InputError(f"digits needs exact numbers, and {number:.6} is a knot that was found numerically.")

    def _print_Integer(self, number: sp.Integer) -> str:
        return str(number.p)

    def _print_Rational(self, number: sp.Rational) -> str:
        return f"mpf({number.p})/{number.q}"


class SeriesPrinter(PrecisePrinter):
    """For arrays of series, with the functions of `saddlemix.analysis.jets`."""

    _print_Float = ScalarPrinter._print_Float


Printer = Callable[[sp.Expr], str]


def python(expr: sp.Expr) -> str:
    return str(ScalarPrinter().doprint(expr))


def precise(expr: sp.Expr) -> str:
    return str(PrecisePrinter().doprint(expr))


def for_series(expr: sp.Expr) -> str:
    return str(SeriesPrinter().doprint(expr))


def quoted(name: str) -> str:
    """One of our own names as a string literal."""
    return f'"{name}"'


class ArrayPrinter:
    """Prints sums as `einsum`. Operands that need computing go to `lines`, each once."""

    def __init__(self, scalar: Printer, prefix: str = "factor") -> None:
        self.scalar, self.prefix, self.lines = scalar, prefix, list[str]()
        self._names: dict[str, str] = {}
        self._numbers = count(1)

    def array(self, expr: sp.Expr, axes: Sequence[Index]) -> str:
        """Code for `expr`, which broadcasts against these axes."""
        parts = {}
        expr = expr.replace(
            Kronecker, lambda row, column: entry(f"identity_{row.name[0]}", *sorted((row, column), key=str))
        )
        walk = sp.preorder_traversal(expr)
        for node in walk:
            if isinstance(node, Total | sp.Indexed):
                own = [axis for axis in axes if axis in indices_of(node)]
                parts[node] = Code(_aligned(self._part(node, own), own, axes))
                walk.skip()
        return self.scalar(expr.xreplace(parts))

    def assign(self, name: str, expr: sp.Expr, axes: Sequence[Index]) -> None:
        code = self.array(expr, axes)
        self.lines.append(f"{name} = {code}")

    def _part(self, node: sp.Expr, axes: Sequence[Index]) -> str:
        if isinstance(node, sp.Indexed) and list(node.indices) == axes:
            return name_of(node)
        groups: dict[tuple[Index, ...], sp.Expr] = {}
        for factor in sp.Mul.make_args(node.body if isinstance(node, Total) else node):
            own = indices_of(factor)
            groups[own] = groups.get(own, sp.S.One) * factor
        order = sorted(groups, key=lambda own: (len(own), str(own)))
        letters: dict[Index, str] = {}

        def subscripts(indices: Sequence[Index]) -> str:
            for index in indices:
                spare = (
                    letter for letter in f"{index.name[0]}{index.name[0].upper()}xyz" if letter not in letters.values()
                )
                letters.setdefault(index, next(spare))
            return "".join(letters[index] for index in indices) + "n"

        signature = ",".join(map(subscripts, order)) + "->" + subscripts(axes)
        operands = [self._named(self.array(groups[own], own)) for own in order]
        return f'einsum("{signature}", {", ".join(operands)})'

    def _named(self, code: str) -> str:
        if code.isidentifier():
            return code
        if code not in self._names:
            self._names[code] = f"{self.prefix}_{next(self._numbers)}"
            self.lines.append(f"{self._names[code]} = {code}")
        return self._names[code]


def _aligned(code: str, own: Sequence[Index], axes: Sequence[Index]) -> str:
    needed = list(axes[axes.index(own[0]) :]) if own else []
    if needed == list(own):
        return code
    return f"{code}[{', '.join(':' if axis in own else 'None' for axis in needed)}]"
