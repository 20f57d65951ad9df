"""The envelope theorem: the derivatives of an envelope, as Gaussian means over its optimiser.

The optimiser x and the slope g of the convex function there lie on that function's graph, where the field is
linear in both. So every derivative is the mean of a polynomial in x, g, their responses to the field, and the
standardised field ξ. That holds for any convex function, kinks included: there, x does not respond.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from saddlemix.derive.pieces import Segment, slope, x
from saddlemix.derive.terms import AddedHeight, Convex, Envelope

height, g, xi = sp.symbols("height g xi", real=True)  # the function and its slope at x; the standard normal
x_response, g_response = sp.symbols("x_response g_response", real=True)  # dx/dfield and dg/dfield


class AddedSlope(sp.Symbol):
    """The slope that goes with the `AddedHeight` of this name. Nothing uses it on a kink, where x does not respond."""


@dataclass(frozen=True)
class Optimum:
    """Where an envelope's objective is stationary: field = x_weight·x + g_weight·g + offset."""

    envelope: Envelope
    x_weight: sp.Expr
    g_weight: sp.Expr
    offset: sp.Expr

    def field(self, at: sp.Expr, slope: sp.Expr) -> sp.Expr:
        return self.x_weight * at + self.g_weight * slope + self.offset

    def edge(self, at: sp.Expr, slope: sp.Expr) -> sp.Expr:
        """The value of ξ at a point of the graph."""
        for coordinate in (at, slope):
            if coordinate.is_infinite:
                return coordinate
        return (self.field(at, slope) - self.envelope.mean) / self.deviation

    @property
    def deviation(self) -> sp.Expr:
        return sp.sqrt(self.envelope.variance)

    def on_graph(self, expr: sp.Expr) -> sp.Expr:
        """An expression of the optimiser and the field, in terms of x, g and the function's height."""
        optimiser = self.envelope.optimiser
        return sp.expand(
            expr.xreplace({Convex(optimiser): height, optimiser: x, self.envelope.field: self.field(x, g)})
        )


def optimum(envelope: Envelope) -> Optimum:
    optimiser = envelope.optimiser
    if optimiser == envelope.field:
        return Optimum(envelope, sp.S.One, sp.S.Zero, sp.S.Zero)
    tangent = envelope.objective.xreplace({Convex(optimiser): g * optimiser})
    stationary = sp.expand(tangent.diff(optimiser).xreplace({optimiser: x}))
    field = sp.expand(envelope.field - stationary / stationary.diff(envelope.field))
    return Optimum(envelope, field.diff(x), field.diff(g), field.xreplace({x: 0, g: 0}))


def integrand(best: Optimum, by: Sequence[sp.Symbol]) -> sp.Expr:
    """What to average for the envelope's derivative by up to two of its symbols."""
    envelope = best.envelope
    # The variance goes last: its derivative may jump at a kink, and a jump cannot be differentiated in place.
    # The weight of an added function goes first, so that no slope of the whole is differentiated by it.
    weights = dict(envelope.added)
    symbols = sorted(by, key=lambda symbol: (symbol == envelope.variance, symbol not in weights))
    if not symbols:
        return best.on_graph(envelope.objective)
    first, *rest = symbols
    if envelope.optimiser == envelope.field and not rest:  # nothing is optimised: Stein's lemma serves for kinks too
        return g if first == envelope.mean else g * xi / (2 * best.deviation)
    # The objective is stationary, so the optimiser's own movement drops out of the first derivative.
    if first == envelope.variance:
        result = _along_field(best.on_graph(envelope.objective.diff(envelope.field))) / 2
    elif first in weights:
        result = best.on_graph(envelope.objective).diff(height) * AddedHeight(first.name)
    else:
        result = best.on_graph(envelope.objective.diff(envelope.field if first == envelope.mean else first))
    for symbol in rest:
        result = _second(best, result, symbol)
    return sp.expand(result)


def on_segment(integrand: sp.Expr, best: Optimum, segment: Segment) -> sp.Expr:
    """An integrand with each added function written out, as it is on this segment."""
    heights = {weight.name: segment.value.diff(weight) for weight, _ in best.envelope.added}
    slopes = {AddedSlope(name): slope(value) for name, value in heights.items()}
    return integrand.xreplace({AddedHeight(name): value for name, value in heights.items()} | slopes)


def _along_field(expr: sp.Expr) -> sp.Expr:
    along_x = expr.diff(x) + sum(expr.diff(added) * AddedSlope(added.name) for added in expr.atoms(AddedHeight))
    return along_x * x_response + expr.diff(g) * g_response


def _second(best: Optimum, first: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    envelope = best.envelope
    if symbol == envelope.mean:
        return _along_field(first)
    if symbol in dict(envelope.added):
        return -best.g_weight * AddedSlope(symbol.name) * _along_field(first)
    if symbol != envelope.variance:
        return first.diff(symbol) - best.field(x, g).diff(symbol) * _along_field(first)
    if first.has(x_response, g_response):
        return first * (xi**2 - 1) / (2 * symbol)  # differentiate the density instead
    return _along_field(first) * xi / (2 * best.deviation)
