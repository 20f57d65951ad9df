"""The envelope theorem: the derivatives of an envelope, as Gaussian means over its optimiser.

The optimiser x and the slope g of the convex function there lie on that function's graph, where the field is
linear in both. So every derivative is the mean of a polynomial in x, g, their responses to the field, and the
standardised field ξ. That holds for numbers and vectors, and for any convex function: on a kink, x does not respond.
"""

from collections.abc import Sequence

import sympy as sp

from saddlemix.derive.calculus import differential, gradient, solved
from saddlemix.derive.indices import entry, indices_of
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, expanded, inner, paired, replaced, tr
from saddlemix.derive.pieces import Segment, slope, x
from saddlemix.derive.terms import AddedHeight, Convex, Envelope

height, g, xi = sp.symbols("height g xi", real=True)  # the function and its slope at x; the standard normal
x_response, g_response = sp.symbols("x_response g_response", real=True)  # dx/dfield and dg/dfield


class AddedSlope(sp.Symbol):
    """The slope that goes with the `AddedHeight` of this name. Nothing uses it on a kink, where x does not respond."""


class Optimum:
    """Where an envelope's objective is stationary: field = x_weight·x + g_weight·g + offset."""

    def __init__(self, envelope: Envelope) -> None:
        self.envelope, optimiser = envelope, envelope.optimiser
        self.sites = indices_of(optimiser)
        self.height = entry("height", *self.sites)
        self.x, self.g, self.xi = x, g, xi
        self.responses = {x: x_response, g: g_response}
        if not optimiser.is_commutative:
            self.x, self.g, self.xi = (Matrix(name, *self.sites) for name in ("x", "g", "xi"))
            # Of the two responses only the envelope's own curvature is ever used, and that is symmetric.
            self.responses = {n: SymmetricMatrix(f"{n.name}_response", *self.sites) for n in (self.x, self.g)}
        self.objective = envelope.objective.xreplace({Convex(optimiser): self.height})
        # Its first derivatives at the optimum are those of the objective.
        self._tangent = replaced(self.objective, {self.height: paired(self.g, optimiser)})
        field = optimiser if optimiser == envelope.field else solved(gradient(self._tangent, optimiser), envelope.field)
        self.field = replaced(field, {optimiser: self.x})
        self.offset = self.field_at(sp.S.Zero, sp.S.Zero)
        self.x_weight = self.field_at(sp.S.One, sp.S.Zero) - self.offset
        self.g_weight = self.field_at(sp.S.Zero, sp.S.One) - self.offset

    def field_at(self, at: sp.Expr, slope: sp.Expr) -> sp.Expr:
        return replaced(self.field, {self.x: at, self.g: slope})

    def edge(self, at: sp.Expr, slope: sp.Expr) -> sp.Expr:
        """The value of ξ at a point of the graph."""
        for coordinate in (at, slope):
            if coordinate.is_infinite:
                return coordinate
        return (self.field_at(at, slope) - self.envelope.mean) / self.deviation

    @property
    def deviation(self) -> sp.Expr:
        return sp.sqrt(self.envelope.variance)

    def on_graph(self, expr: sp.Expr) -> sp.Expr:
        """An expression of the optimiser and the field, in terms of x, g and the function's height."""
        optimiser = self.envelope.optimiser
        expr = replaced(expr, {Convex(optimiser): self.height, optimiser: self.x, self.envelope.field: self.field})
        return sp.expand(expr) if optimiser.is_commutative else expanded(expr)

    @property
    def force(self) -> sp.Expr:
        """The objective's gradient by the field."""
        return self.on_graph(gradient(self._tangent, self.envelope.field))

    def integrand(self, by: Sequence[sp.Expr] = ()) -> sp.Expr:
        """What to average for the envelope's derivative by these of its symbols. Only numbers may be two."""
        weights = dict(self.envelope.added)
        # The variance goes last: its derivative may jump at a kink, and a jump cannot be differentiated in place.
        # The weight of an added function goes first, so that no slope of the whole is differentiated by it.
        symbols = sorted(by, key=lambda symbol: (symbol == self.envelope.variance, symbol not in weights))
        if not symbols:
            return self.on_graph(self.objective)
        first = self._first(symbols[0])
        return self.on_graph(self._second(first, symbols[1]) if symbols[1:] else first)

    def _first(self, symbol: sp.Expr) -> sp.Expr:
        """The objective is stationary, so the optimiser's own movement drops out."""
        envelope = self.envelope
        if symbol == envelope.variance:
            return shaped(self._along_field(self.force), symbol) / 2
        if envelope.mean.has(symbol):
            return self.force if symbol == envelope.mean else inner(envelope.mean / symbol, self.force)
        if symbol in dict(envelope.added):
            return self.objective.diff(self.height) * AddedHeight(symbol.name)
        return self.on_graph(gradient(self.objective, symbol))

    def _second(self, first: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
        envelope, response = self.envelope, self._along_field(first)
        if symbol == envelope.mean:
            return response
        if symbol in dict(envelope.added):
            return -self.g_weight * AddedSlope(symbol.name) * response
        if symbol != envelope.variance:
            return gradient(first, symbol) - gradient(self.field, symbol) * response
        if first.has(x_response, g_response):
            return first * (xi**2 - 1) / (2 * symbol)  # differentiate the density instead
        return response * xi / (2 * self.deviation)

    def _along_field(self, expr: sp.Expr) -> sp.Expr:
        added = {height: AddedSlope(height.name) * x_response for height in expr.atoms(AddedHeight)}
        return differential(expr, (), rules=self.responses | added)


def on_segment(integrand: sp.Expr, best: Optimum, segment: Segment) -> sp.Expr:
    """An integrand with each added function written out, as it is on this segment."""
    heights = {weight.name: segment.value.diff(weight) for weight, _ in best.envelope.added}
    slopes = {AddedSlope(name): slope(value) for name, value in heights.items()}
    return integrand.xreplace({AddedHeight(name): value for name, value in heights.items()} | slopes)


def shaped(matrix: sp.Expr, symbol: sp.Expr) -> sp.Expr:
    """The gradient by `symbol` from that by a matrix, of which it may be the multiple of the identity."""
    return tr(matrix) if symbol.is_commutative and not matrix.is_commutative else matrix
