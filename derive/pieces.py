"""Split a function of one variable at its kinks and joins, and trace the graph of its slope.

Parameters stay symbols. Their values only settle which knot comes first and which branch holds, so the
result serves every set of values that settles those the same way.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from math import isclose, isfinite
from typing import Any

import numpy as np
import sympy as sp
from scipy.optimize import brentq
from sympy.core.relational import Relational

from saddlemix.arrays import Array
from saddlemix.derive.functions import Stable, evaluate, stable, textbook
from saddlemix.errors import InputError

MAX_PIECES = 16
x = sp.Symbol("x", real=True)
Values = Mapping[sp.Symbol, float]


@dataclass(frozen=True)
class Piece:
    """An interval on which a function is one analytic expression of `x`."""

    lower: sp.Expr
    upper: sp.Expr
    value: sp.Expr


@dataclass(frozen=True)
class Segment(Piece):
    """A part of the graph of a convex function's slope. At a kink it is vertical: lower equals upper."""

    lower_slope: sp.Expr
    upper_slope: sp.Expr

    @property
    def is_kink(self) -> bool:
        return bool(self.lower == self.upper)

    @property
    def is_straight(self) -> bool:
        """Whether the function is at most quadratic here, so that Gaussian means have closed forms."""
        return degree(self.value) <= 2


@dataclass(frozen=True)
class Graph:
    """The subdifferential of a convex function, from left to right."""

    segments: tuple[Segment, ...]
    slopes_at_zero: tuple[sp.Expr, sp.Expr]  # from the left and from the right


def degree(expr: sp.Expr) -> float:
    """The degree in `x` as written, or infinity. Expanding a user's expression could take for ever."""
    if not expr.has(x):
        return 0
    if expr.is_Add or expr.is_Mul:
        degrees = [degree(argument) for argument in expr.args]
        return max(degrees) if expr.is_Add else sum(degrees)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return degree(expr.base) * int(expr.exp)
    return 1 if expr == x else np.inf


class _Power(sp.Function):
    def fdiff(self, argindex: int = 1) -> sp.Expr:
        base, power = self.args
        return power * _Power(base, power - 1)


def slope(expr: sp.Expr) -> sp.Expr:
    """The derivative in `x`. SymPy's own has (-x)**(3/2)/x, which is 0/0 at the knot."""
    held = expr.replace(lambda n: n.is_Pow and n.exp.is_Number and not n.exp.is_Integer, lambda n: _Power(*n.args))
    return held.diff(x).replace(_Power, sp.Pow)


def coefficients(quadratic: sp.Expr) -> list[sp.Expr]:
    """The value, slope and curvature at 0."""
    return [quadratic.diff(x, order).xreplace({x: sp.S.Zero}) for order in range(3)]


def bends(expr: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
    """The centre and width of each place where a part of `expr` turns."""
    found = []
    for node in sp.preorder_traversal(expr):
        if isinstance(node, Stable | sp.exp | sp.cosh | sp.log) or (node.is_Pow and degree(node) > 2):
            inner = node.args[0]
            if 1 <= degree(inner) <= 2:
                value, rate, curvature = coefficients(inner)
                if curvature == 0:
                    found.append((-value / rate, 1 / rate))
                else:
                    centre = -rate / curvature
                    height = 1 if isinstance(node, sp.Function) and node.func != sp.log else inner.subs(x, centre)
                    found.append((centre, ((height / curvature) ** 2) ** sp.Rational(1, 4)))
    return sorted(set(found), key=sp.default_sort_key)


def probe_points(piece: Piece, values: Values) -> Array:
    """Points inside a piece, dense on every scale around its ends and bends."""
    lower, upper = evaluate(piece.lower, values), evaluate(piece.upper, values)
    centres = [0, lower, upper, *(evaluate(centre, values) for centre, _ in bends(piece.value))]
    offsets = np.geomspace(1e-9, 1e31, 4001)
    points = np.concatenate([c + side * offsets for c in set(centres) if isfinite(c) for side in (-1, 1)])
    if isfinite(upper - lower):
        points = np.append(points, np.linspace(lower, upper, 1001)[1:-1])
    return np.unique(points[(points > lower) & (points < upper)])


def split(expr: sp.Expr, values: Values, lower: sp.Expr = -sp.oo, upper: sp.Expr = sp.oo) -> list[Piece]:
    """`expr` as analytic pieces that cover the real line, or a part of it. A forbidden piece has the value `oo`."""
    pieces = _split(Piece(lower, upper, expr), values)
    return [replace(piece, value=stable(piece.value, values)) for piece in pieces]


def graph(pieces: Sequence[Piece], values: Values) -> Graph:
    """The graph of the slope of a convex function. A constraint is a kink with an infinite slope."""
    arcs = [
        Segment(p.lower, p.upper, p.value, *end_values(replace(p, value=slope(p.value)), values))
        for p in pieces
        if p.value != sp.oo
    ]
    segments: list[Segment] = []
    arriving = -sp.oo
    for arc in arcs:
        segments += [*_kink(arc.lower, arc.value, arriving, arc.lower_slope), arc]
        arriving = arc.upper_slope
    segments += _kink(arcs[-1].upper, arcs[-1].value, arriving, sp.oo)
    return Graph(tuple(segments), slopes_at_zero(segments, values))


def end_values(piece: Piece, values: Values) -> tuple[sp.Expr, sp.Expr]:
    """The limits of a piece at its two ends. At an infinite end, that end stands for the limit."""

    def limit(end: sp.Expr, side: str) -> sp.Expr:
        if end.is_infinite:
            return end
        direct = piece.value.xreplace({x: end})
        if isfinite(evaluate(direct, values)):
            return direct
        return exact_limit(piece.value, end, values, side)

    return limit(piece.lower, "+"), limit(piece.upper, "-")


def exact_limit(expr: sp.Expr, at: sp.Expr, values: Values, side: str = "+") -> sp.Expr:
    exact = {symbol: sp.Rational(repr(value)) for symbol, value in values.items()}
    return sp.limit(textbook(expr).xreplace(exact), x, at.xreplace(exact), side)


def _kink(at: sp.Expr, value: sp.Expr, arriving: sp.Expr, leaving: sp.Expr) -> list[Segment]:
    smooth = at.is_infinite or arriving == leaving or sp.expand_mul(leaving - arriving) == 0
    return [] if smooth else [Segment(at, at, value.xreplace({x: at}), arriving, leaving)]


def slopes_at_zero(segments: Sequence[Segment], values: Values) -> tuple[sp.Expr, sp.Expr]:
    slopes = []
    for segment in segments:
        lower, upper = evaluate(segment.lower, values), evaluate(segment.upper, values)
        if lower < 0 < upper:
            slopes.append(slope(segment.value).xreplace({x: sp.S.Zero}))
        slopes += [segment.lower_slope] if lower == 0 else []
        slopes += [segment.upper_slope] if upper == 0 else []
    if not slopes:
        slopes = [-sp.oo if evaluate(segments[0].lower, values) > 0 else sp.oo]
    return slopes[0], slopes[-1]


def _split(piece: Piece, values: Values) -> list[Piece]:
    expr = piece.value
    if not expr.args:
        return [piece]
    if isinstance(expr, sp.Piecewise):
        parts = _split_branches(piece, expr.args, values)
    else:
        cells: list[tuple[Piece, tuple[sp.Expr, ...]]] = [(piece, ())]
        for argument in expr.args:
            cells = [
                (part, (*chosen, part.value))
                for cell, chosen in cells
                for part in _split(replace(cell, value=argument), values)
            ]
            _check_count(len(cells) // 2)
        parts = [part for cell, chosen in cells for part in _resolve(cell, expr, chosen, values)]
    merged = [parts[0]]
    for part in parts[1:]:
        pole = part.value.has(x) and any(_vanishes(base, part.lower, values) for base in _bases(part.value))
        if part.value == merged[-1].value and not pole:
            part = replace(part, lower=merged.pop().lower)
        merged.append(part)
    _check_count(len(merged))
    return merged


def _check_count(count: int) -> None:
    if count > MAX_PIECES:
        raise InputError(f"has more than {MAX_PIECES} pieces, which is the limit.")


def _split_branches(piece: Piece, branches: Sequence[sp.Tuple], values: Values) -> list[Piece]:
    if not branches:
        raise InputError("is undefined where no condition holds. End Piecewise with a pair (value, True).")
    (value, condition), *others = branches
    return [
        part
        for cell in _split(replace(piece, value=condition), values)
        for part in (
            _split(replace(cell, value=value), values) if cell.value else _split_branches(cell, others, values)
        )
    ]


def _resolve(cell: Piece, node: sp.Expr, arguments: Sequence[sp.Expr], values: Values) -> Iterator[Piece]:
    """Apply one operation to analytic arguments, cutting the cell wherever the outcome changes form."""
    if isinstance(node, sp.Max | sp.Min | Relational):
        switches = [first - second for first, second in combinations(arguments, 2)]
    else:
        switches = list(arguments[:1]) if isinstance(node, sp.Abs) or _is_singular(node) else []
    for lower, upper in pairwise([cell.lower, *_knots(cell, switches, values), cell.upper]):
        inside = {**values, x: _inside(evaluate(lower, values), evaluate(upper, values))}
        if isinstance(node, Relational):
            value = node.func(float(np.sign(np.nan_to_num(evaluate(switches[0], inside)))), 0)
        elif isinstance(node, sp.Max | sp.Min):
            pick = np.argmax if isinstance(node, sp.Max) else np.argmin
            value = arguments[int(pick([evaluate(argument, inside) for argument in arguments]))]
        elif isinstance(node, sp.Abs):
            value = -arguments[0] if evaluate(arguments[0], inside) < 0 else arguments[0]
        else:
            value = node.func(*arguments)
        if isinstance(value, sp.Expr):
            if value.has(sp.Abs):  # SymPy writes sqrt(x**2) so
                yield from _split(Piece(lower, upper, value), values)
                continue
            if value.has(sp.oo, -sp.oo):
                value = sp.sympify(evaluate(value, inside))
        yield Piece(lower, upper, value)


def _is_singular(node: sp.Expr) -> bool:
    """Whether the operation is singular where its first argument vanishes."""
    return isinstance(node, sp.log) or bool(node.is_Pow and not (node.exp.is_Integer and node.exp > 0))


def _bases(expr: sp.Expr) -> list[sp.Expr]:
    return [node.args[0] for node in sp.preorder_traversal(expr) if _is_singular(node)]


def _vanishes(expr: sp.Expr, at: sp.Expr, values: Values) -> bool:
    return bool(abs(evaluate(expr, {**values, x: evaluate(at, values)})) < 1e-12)


def _inside(lower: float, upper: float) -> float:
    # Off centre, because two branches often touch at the middle without crossing.
    if isfinite(lower) and isfinite(upper):
        return lower + 0.382 * (upper - lower)
    if isfinite(lower) or isfinite(upper):
        return lower + 0.382 * (1 + abs(lower)) if isfinite(lower) else upper - 0.382 * (1 + abs(upper))
    return 0.382


def _knots(cell: Piece, switches: Sequence[sp.Expr], values: Values) -> list[sp.Expr]:
    lower, upper = evaluate(cell.lower, values), evaluate(cell.upper, values)
    knots: dict[float, sp.Expr] = {}
    for switch in switches:
        for root in roots(replace(cell, value=switch), values):
            at = evaluate(root, values)
            if lower < at < upper and not any(
                isclose(at, old, abs_tol=1e-14, rel_tol=1e-12) for old in (lower, upper, *knots)
            ):
                knots[at] = root
    return [knots[at] for at in sorted(knots)]


def roots(piece: Piece, values: Values) -> list[sp.Expr]:
    if not piece.value.has(x) or piece.value.has(sp.oo, -sp.oo):
        return []
    if degree(piece.value) > 2:
        return _numerical_roots(piece, values)
    value, rate, curvature = coefficients(piece.value)
    if evaluate(curvature, values) == 0:
        return [-value / rate] if evaluate(rate, values) != 0 else []
    discriminant = rate**2 - 2 * value * curvature
    size = evaluate(discriminant, values)
    if abs(size) <= 1e-14 * evaluate(rate**2, values):
        return [-rate / curvature]
    return [(side * sp.sqrt(discriminant) - rate) / curvature for side in (-1, 1)] if size > 0 else []


def _numerical_roots(piece: Piece, values: Values) -> list[sp.Expr]:
    def function(at: Array | float) -> Any:
        return evaluate(piece.value, {**values, x: at})

    points = probe_points(piece, values)
    heights = function(points)
    terms = sum(abs(evaluate(term, {**values, x: points})) for term in sp.Add.make_args(piece.value))
    clear = np.abs(heights) > 1e-13 * terms  # rounding noise changes sign too
    points, signs = points[clear], np.sign(heights[clear])
    crossings = np.flatnonzero(signs[1:] != signs[:-1])
    _check_count(len(crossings))
    found = [brentq(function, points[i], points[i + 1], xtol=1e-17, maxiter=500) for i in crossings]
    return [
        sp.Rational(repr(short)) if function(short := round(root, 4)) == 0 else sp.Float(root, 17) for root in found
    ]
