"""Check that a function is real, convex and bounded below.

Polynomial pieces up to degree two and the knots are checked exactly. Other pieces are probed at thousands of
points, on every scale around their ends and bends.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import isclose
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.arrays import Array, Mask
from saddlemix.derive.functions import evaluate
from saddlemix.derive.pieces import Graph, Piece, Values, degree, end_values, graph, probe_points, slope, x
from saddlemix.errors import InputError


def convex_graph(pieces: Sequence[Piece], values: Values, variable: str) -> Graph:
    """The graph of the function's slope. Messages are predicates: the caller knows the subject."""
    allowed = [piece for piece in pieces if piece.value != sp.oo]
    if not allowed:
        raise InputError("is infinite everywhere.")
    if any(piece.value == -sp.oo for piece in allowed):
        raise InputError("is unbounded below.")
    for piece in allowed:
        _check_piece(piece, values, variable)
    for left, right in pairwise(allowed):
        place = f"{variable} = {evaluate(left.upper, values):g}"
        if left.upper != right.lower:
            raise InputError(f"is not convex: it forbids a gap that starts at {place}.")
        before = evaluate(end_values(left, values)[1], values)
        after = evaluate(end_values(right, values)[0], values)
        if np.isinf(before) or not isclose(before, after, rel_tol=1e-11, abs_tol=1e-11):
            raise InputError(f"is not convex: it jumps from {before:.12g} to {after:.12g} at {place}.")
    traced = graph(pieces, values)
    for segment in traced.segments:
        before, after = evaluate(segment.lower_slope, values), evaluate(segment.upper_slope, values)
        if segment.is_kink and not before <= after and not isclose(before, after, abs_tol=1e-11):
            place = f"{variable} = {evaluate(segment.lower, values):g}"
            raise InputError(f"is not convex: its slope falls from {before:g} to {after:g} at {place}.")
    _check_end(allowed[0], allowed[0].lower, values, variable)
    _check_end(allowed[-1], allowed[-1].upper, values, variable)
    if len(pieces) == 1 and not evaluate(pieces[0].value.diff(x), {**values, x: np.arange(-9.0, 9)}).any():
        raise InputError(f"does not depend on {variable}.")
    return traced


def is_graph_of(expression: sp.Expr, traced: Graph, own: Values, values: Mapping[sp.Symbol, Any]) -> Mask:
    """For arrays of parameter values, where `traced`, found at its `own` values, is still the convex `expression`."""
    compiled = sp.lambdify([x, *values], expression, "numpy", dummify=True)
    shares = np.array([1e-9, 1e-3, 0.1, 0.3, 0.5, 0.7, 0.9, 1 - 1e-3, 1 - 1e-9])[:, None]
    holds = np.ones(np.broadcast(0, *values.values()).shape, dtype=bool)

    def function(points: Any) -> Any:
        return compiled(*np.broadcast_arrays(points, *values.values()))  # conditions must have one shape

    def at(expr: sp.Expr, points: Any = 0.0) -> Any:
        return evaluate(expr, {**values, x: points})

    with np.errstate(all="ignore"):
        for before, segment in zip((None, *traced.segments), traced.segments, strict=False):
            lower, upper = at(segment.lower), at(segment.upper)
            for end in (segment.lower, segment.upper):  # the chance of an error depends on the side of 0
                holds &= np.sign(at(end)) == np.sign(evaluate(end, own))
            if before is not None:
                holds &= np.isclose(at(before.value, lower), at(segment.value, lower), rtol=1e-11, atol=1e-11)
            holds &= (lower <= upper) & (at(segment.lower_slope) <= at(segment.upper_slope) + 1e-11)
            if not segment.is_kink:
                left, right = np.arcsinh(np.maximum(lower, -1e6)), np.arcsinh(np.minimum(upper, 1e6))
                points = np.sinh(left + shares * (right - left))
                heights, true = at(segment.value, points), function(points)
                holds &= (
                    np.isclose(heights, true, rtol=1e-11, atol=1e-11) | ~np.isfinite(true) & (np.abs(points) > 30)
                ).all(axis=0)
                holds &= ~np.any(at(slope(slope(segment.value)), points) + 0 * points < 0, axis=0)
        for segment, end, side in ((traced.segments[0], "lower", -1), (traced.segments[-1], "upper", 1)):
            place = at(getattr(segment, end))
            if np.all(np.isinf(place)):  # it must not fall for ever
                holds &= ~(side * at(slope(segment.value), side * 1e30) < -1e-29)
            else:
                holds &= np.isinf(function(place + side * 1e-9 * (1 + np.abs(place))))
    return holds


def _check_piece(piece: Piece, values: Values, variable: str) -> None:
    points = probe_points(piece, values)

    def sampled(expr: sp.Expr) -> Array:
        return np.broadcast_to(evaluate(expr, {**values, x: points}), points.shape)

    def refuse(faulty: Mask, fault: str) -> None:
        if faulty.any():
            nearest = points[faulty][np.argmin(np.abs(np.abs(points[faulty]) - 1))]
            raise InputError(f"{fault} at {variable} = {nearest:.3g}.")

    undefined = np.isnan(sampled(piece.value))
    overflows = np.zeros_like(undefined)
    for node in piece.value.atoms(sp.exp, sp.cosh, sp.sinh, sp.Pow):
        overflows |= np.isinf(sampled(node))
    refuse(undefined & ~overflows, "is not real")
    curvature = slope(slope(piece.value))
    rounding = sum(np.abs(sampled(term)) for term in sp.Add.make_args(curvature))
    with np.errstate(invalid="ignore"):
        refuse(
            sampled(curvature) < -1e-12 * rounding - 1e-14 * (degree(curvature) > 0), "is not convex: it curves down"
        )


def _check_end(piece: Piece, end: sp.Expr, values: Values, variable: str) -> None:
    """A convex function that still falls measurably so far out falls without bound."""
    if not end.is_infinite:
        return
    far = np.array([1e70, 1e140]) * (1 if end > 0 else -1)
    near_value, far_value = np.broadcast_to(evaluate(piece.value, {**values, x: far}), 2).tolist()
    if far_value == -np.inf or far_value < near_value - 1e-9 * (1 + abs(near_value)):
        raise InputError(f"is unbounded below: it falls for ever as {variable} goes to {end}.")
