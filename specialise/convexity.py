"""Check that a function is real, convex and bounded below.

Polynomial pieces up to degree two and the knots are checked exactly. Other pieces are probed at thousands of
points, on every scale around their ends and bends.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import isclose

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
