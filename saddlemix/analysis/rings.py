"""Coefficients that are numbers, in double precision or to many digits. At a quadrature's nodes they are arrays."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, reduce
from operator import add
from typing import Any, Protocol

import mpmath
import numpy as np
import sympy as sp
from scipy.optimize import brentq

from saddlemix.arrays import Array
from saddlemix.derive.pieces import x
from saddlemix.numerics import precise, quadrature
from saddlemix.numerics.laurent import Coefficients, NoSeries
from saddlemix.specialise import printer
from saddlemix.specialise.derivation import function_of

CUT_FROM = 6  # the level of a quadrature
_HERMITE_NODES = 20

Rising = Callable[[Any], tuple[Any, Any]]  # a function, with its derivative


class Ring(Coefficients, Protocol):
    levels: Sequence[int]  # of the quadrature, in the order in which they are tried
    tolerance: float  # the relative change after which Newton's method, or the quadrature, is done

    def value(self, function: sp.Expr, at: Any) -> Any:
        """Of a function of `saddlemix.derive.pieces.x`."""

    def rough(self, coefficient: Any) -> Any:
        """In floats."""

    def root(self, function: Rising) -> Any: ...

    def rule(
        self, score: Rising, ends: Sequence[float], edges: Sequence[float], cuts: Sequence[float], level: int
    ) -> Any:
        """Nodes between the ends and their weights, for a `score` that is standard normal and has these edges."""

    def normal(self, level: int) -> Any:
        """Nodes and weights that are exact for polynomials in a standard normal."""

    def mean(self, weighted: Any) -> Any: ...


class Floats:
    levels: Sequence[int] = (4, 5, 6, 7, 8)
    tolerance, rounding = 5e-9, 1e-11

    def __init__(self, reach: int) -> None:
        self.reach = reach

    def exact(self, number: Any) -> Any:
        return float(number) or None

    def total(self, terms: Sequence[Any]) -> Any:
        """Numbers cancel before they meet the nodes, which may lie closer to them than rounding."""
        arrays, numbers = ([t for t in terms if isinstance(t, np.ndarray) == kind] for kind in (True, False))
        if not abs(whole := sum(numbers)) <= self.rounding * sum(map(abs, numbers)):
            arrays.append(whole)
        return reduce(add, arrays) if arrays else None

    def product(self, left: Any, right: Any) -> Any:
        return right * left if isinstance(right, np.ndarray) else left * right

    def power(self, base: Any, exponent: Fraction) -> Any:
        return np.power(base, float(exponent))

    def size(self, coefficient: Any) -> float:
        return 1.0 if isinstance(coefficient, np.ndarray) else float(coefficient)

    def rough(self, coefficient: Any) -> Any:
        return self.size(coefficient)

    def value(self, function: sp.Expr, at: Any) -> Any:
        return _in_floats(function)(0.0 if at is None else at)

    def root(self, function: Rising) -> Any:
        found = self.exact(rough_root(lambda at: self.size(function(self.exact(at))[0] or 0)))
        for _ in range(8):
            if (height := function(found)[0]) is not None:
                found = found - height / function(found)[1]
        return found

    def rule(
        self, score: Rising, ends: Sequence[float], edges: Sequence[float], cuts: Sequence[float], level: int
    ) -> Any:
        cuts = sorted({cut for cut in cuts if ends[0] < cut < ends[1]})
        cuts = sorted({*cuts, *cut_around(cuts)}) if level >= CUT_FROM else cuts
        bounds = np.array([edges[0]]), np.array([edges[1]])
        nodes, weights = (part[:, 0] for part in quadrature.score_nodes(score, (ends[0], ends[1]), bounds, cuts, level))
        kept = self.usable(score, ends, nodes, weights)
        return nodes[kept], weights[kept]

    def usable(self, score: Rising, ends: Sequence[float], nodes: Array, weights: Array) -> Any:
        xi, rate = score(nodes)
        inside = (ends[0] + 1e-100 < nodes) & (nodes < ends[1] - 1e-100)
        return (weights > 0) & np.isfinite(xi * rate) & (rate > 0) & inside

    def normal(self, level: int) -> Any:
        size = _HERMITE_NODES * (1 + level - self.levels[0])
        nodes = np.array([*map(self.exact, np.polynomial.hermite_e.hermegauss(size)[0])])
        for _ in range(6):  # Newton's method, for any digits beyond a double's
            lower, upper = 0 * nodes, 0 * nodes + 1
            for degree in range(size):
                lower, upper = upper, nodes * upper - degree * lower
            nodes = nodes - upper / (size * lower)
        return nodes, (lower**-2) / (lower**-2).sum()

    def mean(self, weighted: Any) -> Any:
        whole = np.sum(weighted)
        return whole if not abs(whole) <= self.rounding * np.sum(np.abs(weighted)) else None


class Digits(Floats):
    levels: Sequence[int] = (0, 1, 2, 3, 4)

    def __init__(self, reach: int, digits: int) -> None:
        self.reach, self.mp = reach, mpmath.mp.clone()
        self.mp.dps = digits + 15
        self.tolerance, self.rounding = self.mp.mpf(10) ** (-digits / 2 - 2), self.mp.mpf(10) ** (-digits - 5)
        self._library, self._functions = precise.library(self.mp), dict[sp.Expr, Any]()

    def exact(self, number: Any) -> Any:
        mpf = self.mp.mpf
        return (mpf(number.numerator) / number.denominator if isinstance(number, Fraction) else mpf(number)) or None

    def power(self, base: Any, exponent: Fraction) -> Any:
        return base ** (exponent.numerator if exponent.denominator == 1 else self.exact(exponent))

    def value(self, function: sp.Expr, at: Any) -> Any:
        if function not in self._functions:
            self._functions[function] = function_of(function, [x], printer.precise, self._library)
        return self._functions[function](self.mp.zero if at is None else at)

    def rule(
        self, score: Rising, ends: Sequence[float], edges: Sequence[float], cuts: Sequence[float], level: int
    ) -> Any:
        def slopes(nodes: Any) -> tuple[Any, ...]:
            parts = score(array := np.array(nodes, dtype=object, ndmin=1))
            return tuple((0 * array + part).reshape(np.shape(nodes))[()] for part in parts)

        marks = [*map(self.mp.mpf, (ends[0], *sorted({cut for cut in cuts if ends[0] < cut < ends[1]}), ends[1]))]
        weights, _, nodes, *_ = precise.rule(self.mp, slopes, (0, 1, 0, self.mp.one), marks, level)
        return nodes[weights != 0], weights[weights != 0]


def cut_around(cuts: Sequence[Any]) -> list[Any]:
    """Where a slope levels off, the optimiser runs through many scales at nearly one score."""
    return [centre + side * 5.0**n for centre in cuts or [0.0] for side in (-1, 1) for n in range(3)]


def rough_root(function: Callable[[float], float]) -> float:
    """Of a function that rises."""
    for reach in 1.1 * 10.0 ** np.arange(-1, 9):
        if function(-reach) < 0 < function(0.9 * reach):
            return float(brentq(function, -reach, 0.9 * reach, xtol=1e-300))
    raise NoSeries("the optimiser grows without bound")


@cache
def _in_floats(function: sp.Expr) -> Any:
    return function_of(function, [x], printer.python)
