"""What a convex function turns into in a limit.

One that is left with a power of ε turns into a constraint, and one whose argument is turns into its leading power
there.
"""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from saddlemix.derive.functions import evaluate, textbook
from saddlemix.derive.pieces import (
    Graph,
    Piece,
    Segment,
    Values,
    coefficients,
    exact_limit,
    graph,
    roots,
    slope,
    slopes_at_zero,
    x,
)
from saddlemix.errors import InputError


def weighted_limit(function: Graph, order: int, values: Values) -> Graph | None:
    """The limit of ε**order·(the function less its least value): a constraint, unless the order is 0."""
    if order == 0:
        return function
    ends = domain(function) if order > 0 else minimisers(function, values)
    return None if ends is None else confined(sp.S.Zero, *ends, values)


def domain(function: Graph) -> tuple[sp.Expr, sp.Expr]:
    return function.segments[0].lower, function.segments[-1].upper


def minimisers(function: Graph, values: Values) -> tuple[sp.Expr, sp.Expr] | None:
    """The ends of the interval on which the function is least, or None if it only tends to that value."""
    found = [at for segment in function.segments for at in _level_places(segment, values)]
    if not found:
        return None
    return (found[0], found[-1]) if evaluate(found[0], values) < evaluate(found[-1], values) else (found[0], found[0])


def _level_places(segment: Segment, values: Values) -> list[sp.Expr]:
    """The first and last places on a segment where the slope is 0."""
    lower, upper = (evaluate(end, values) for end in (segment.lower_slope, segment.upper_slope))
    if segment.is_kink:
        return [segment.lower] if lower <= 0 <= upper else []
    if segment.is_straight and not any(evaluate(c, values) for c in coefficients(segment.value)[1:]):
        return [segment.lower, segment.upper]
    if lower == 0 or upper == 0:
        return [segment.lower if lower == 0 else segment.upper]
    bounds = evaluate(segment.lower, values), evaluate(segment.upper, values)
    level = roots(Piece(segment.lower, segment.upper, slope(segment.value)), values)
    return [at for at in level if bounds[0] < evaluate(at, values) < bounds[1]]


def confined(value: sp.Expr, lower: sp.Expr, upper: sp.Expr, values: Values) -> Graph:
    """The graph of a function that is `value` between two ends, and forbids everything else."""
    if lower != upper:
        return graph([Piece(lower, upper, value)], values)
    point = (Segment(lower, upper, value.xreplace({x: lower}), -sp.oo, sp.oo),)
    return Graph(point, slopes_at_zero(point, values))


def value_at(function: Graph, at: sp.Expr, values: Values) -> sp.Expr:
    """The function's value at a point of its domain, or its limit at an end."""
    place = evaluate(at, values)
    segment = next(s for s in function.segments if evaluate(s.lower, values) <= place <= evaluate(s.upper, values))
    direct = segment.value.xreplace({x: at})
    return direct if at.is_finite and evaluate(direct, values) < sp.oo else exact_limit(segment.value, at, values)


def has_exponential_tail(function: Graph, values: Values) -> bool:
    """Whether the function falls for ever to the right, at an exponential rate or faster."""
    last = function.segments[-1]
    if last.upper != sp.oo or last.is_straight:
        return False
    rate = slope(last.value)
    return bool(exact_limit(-slope(rate) / rate, sp.oo, values).is_extended_positive)


@dataclass(frozen=True)
class Power:
    """coefficient·|x|**degree on one side of 0. A side that is forbidden has no `Power`."""

    coefficient: sp.Expr
    degree: sp.Expr


def leading_powers(function: Graph, at: sp.Expr, values: Values) -> list[Power | None]:
    """How the function leaves its value at 0, or how it grows, on the left and the right. `at` is 0 or oo."""
    arcs = [segment for segment in function.segments if not segment.is_kink]
    powers: list[Power | None] = []
    for side in (-1, 1):
        probe = side * (1e-300 if at == 0 else 1e300)
        arc = next((s for s in arcs if evaluate(s.lower, values) < probe < evaluate(s.upper, values)), None)
        if arc is None:
            powers.append(None)
            continue
        rise = arc.value.xreplace({x: side * x}) - (value_at(function, at, values) if at == 0 else 0)
        degree = exact_limit(x * slope(rise) / rise, at, values) if rise.has(x) else sp.S.Zero
        finite = degree.is_positive and degree.is_finite
        powers.append(Power(exact_limit(rise / x**degree, at, values) if finite else sp.S.Zero, degree))
    return powers


def homogeneous(powers: list[Power | None], values: Values) -> Graph | None:
    """The function with these sides, scaled like |x|**p/p, or None unless both grow as one power."""
    sides = [power for power in powers if power is not None]
    if len({power.degree for power in sides}) != 1 or not all(power.coefficient.is_positive for power in sides):
        return None
    degree, unit = sides[0].degree, sides[0].coefficient
    left, right = (sp.oo if power is None else power.coefficient / (unit * degree) for power in powers)
    if left == right and degree.is_even:
        return graph([Piece(-sp.oo, sp.oo, right * x**degree)], values)
    pieces = [Piece(-sp.oo, sp.S.Zero, left * (-x) ** degree), Piece(sp.S.Zero, sp.oo, right * x**degree)]
    return graph([piece for piece, power in zip(pieces, powers, strict=True) if power], values)


def leading_near_zero(function: Graph, values: Values) -> list[Power | None]:
    """For one that is least at 0 alone. The side that rises as the higher power gets the larger weights."""
    powers = leading_powers(function, sp.S.Zero, values)
    degree = max((power.degree for power in powers if power), default=None)
    return [power if power and power.degree == degree else None for power in powers]


def beside_zero(function: Graph, side: int, values: Values) -> Segment:
    spans = {arc: (evaluate(arc.lower, values), evaluate(arc.upper, values)) for arc in function.segments}
    return next(arc for arc, (lower, upper) in spans.items() if lower < side * 1e-300 < upper)


def bend(function: Graph, values: Values) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
    """How a function leaves its tangent at 0: the leading degree, and its coefficients on the left and the right."""
    powers = [_departure(beside_zero(function, side, values), side, values) for side in (-1, 1)]
    if not any(powers):
        return None
    degree = min(power.degree for power in powers if power)
    left, right = (power.coefficient if power and power.degree == degree else sp.S.Zero for power in powers)
    return degree, left, right


def _departure(arc: Segment, side: int, values: Values) -> Power | None:
    curvature = slope(slope(arc.value)).xreplace({x: side * x})
    if 0 < (at_zero := evaluate(curvature, {**values, x: 0.0})) < np.inf:
        return Power(textbook(curvature.xreplace({x: sp.S.Zero})) / 2, sp.Integer(2))
    if arc.is_straight and not at_zero:
        return None
    order = exact_limit(x * slope(curvature) / curvature, sp.S.Zero, values)
    if not (order.is_Number and order.is_finite):
        raise InputError("lam=inf needs a loss that leaves its tangent at 0 as a power of |z|. Use a large finite lam.")
    size = exact_limit(curvature / x**order, sp.S.Zero, values)
    return Power(size / ((order + 1) * (order + 2)), order + 2)
