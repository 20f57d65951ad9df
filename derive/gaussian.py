"""Gaussian means over the graph of a convex function, as steps of a computation.

On a straight segment the optimiser is linear in ξ, and the mean is a closed form in the moments of a
truncated normal. On a curved one a quadrature is left.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

import sympy as sp

from saddlemix.derive.envelope import Optimum, g, g_response, height, on_segment, x_response, xi
from saddlemix.derive.functions import normal_tail
from saddlemix.derive.means import Average
from saddlemix.derive.pieces import Graph, Segment, bends, coefficients, slope, x
from saddlemix.derive.terms import Below, Mean, NonZero, Wrong

# Calls to the functions of these names in saddlemix.numerics.
above, between, log_mass = sp.symbols("above between log_mass", cls=sp.Function)
maximum, minimum = sp.symbols("maximum minimum", cls=sp.Function)
average, line_nodes, interval_nodes = sp.symbols("average line_nodes interval_nodes", cls=sp.Function)
heaviest, interval_slope = sp.symbols("heaviest interval_slope", cls=sp.Function)
level, _SPREAD = sp.symbols("level spread")
Averager = Callable[[sp.Expr], sp.Expr]


class Slopes(sp.Function):
    """The function that maps x to a slope and a curvature."""


@dataclass
class Scratch:
    """What the means of one graph share. Each value is computed once, under the names that it first got."""

    names: dict[sp.Expr, tuple[sp.Symbol, ...]] = field(default_factory=dict)

    def unpack(self, names: str, value: sp.Expr) -> tuple[sp.Symbol, ...]:
        return self.names.setdefault(value, sp.symbols(names, real=True, seq=True))

    def let(self, name: str, value: sp.Expr) -> sp.Expr:
        if (-value) in self.names:
            return -self.names[-value][0]
        return value if value.is_Atom or (-value).is_Atom else self.unpack(name, value)[0]


@dataclass(frozen=True)
class Line:
    """A straight segment, extended: x and g at ξ = 0, and their responses to the field."""

    x: sp.Expr
    g: sp.Expr
    x_response: sp.Expr
    g_response: sp.Expr


def line(best: Optimum, segment: Segment) -> Line:
    centre = best.envelope.mean - best.offset
    if segment.is_kink:
        return Line(
            segment.lower, (centre - best.x_weight * segment.lower) / best.g_weight, sp.S.Zero, 1 / best.g_weight
        )
    _, rate, curvature = coefficients(segment.value)
    response = 1 / (best.x_weight + best.g_weight * curvature)
    at_centre = (centre - best.g_weight * rate) * response
    return Line(at_centre, (curvature * centre + best.x_weight * rate) * response, response, curvature * response)


def edges(best: Optimum, segment: Segment) -> tuple[sp.Expr, sp.Expr]:
    return best.edge(segment.lower, segment.lower_slope), best.edge(segment.upper, segment.upper_slope)


def _edges_from_knots(best: Optimum, segment: Segment, steps: Scratch, number: int) -> list[sp.Expr]:
    """`edges`, with the distance from the field's mean to each knot taken first.

    The rest may be far smaller than either. Added to one of them, it would round differently at each edge, and the
    segments' chances would not sum to 1.
    """
    ends = (segment.lower, segment.lower_slope), (segment.upper, segment.upper_slope)
    found = list(edges(best, segment))
    for side, (knot, rate) in enumerate(ends):
        gap = best.field_at(knot, sp.S.Zero) - best.envelope.mean
        if not found[side].is_infinite and gap.is_Add:
            found[side] = (steps.let(f"gap_{number + side - 1}", gap) + best.g_weight * rate) / best.deviation
    return found


def averager(best: Optimum, graph: Graph, steps: Scratch) -> Averager:
    """The function from an integrand to its mean. What the means share is added to `steps`."""
    return _over(best, dict(enumerate(graph.segments, start=1)), steps, None)


def faint_averager(best: Optimum, segments: Mapping[int, Segment], steps: Scratch) -> tuple[sp.Expr, Averager]:
    """The logarithm of the greatest chance of these numbered segments, and means over them in that unit."""
    unit = steps.let("log_unit", heaviest(*(_log_mass(best, segment, steps, n) for n, segment in segments.items())))
    return unit, _over(best, segments, steps, unit)


def jump(best: Optimum, segment: Segment, integrand: sp.Expr) -> sp.Expr:
    """Where the optimiser is the field, a kink has no chance, but a response's mean there is this times the density."""
    rate = integrand.diff(g_response).xreplace({x: segment.lower, xi: best.edge(segment.lower, sp.S.Zero)})
    return rate * (segment.upper_slope - segment.lower_slope) / best.deviation if rate != 0 else rate


def _over(best: Optimum, segments: Mapping[int, Segment], steps: Scratch, unit: sp.Expr | None) -> Averager:
    parts = {
        segment: (_closed_form if segment.is_straight else _quadrature)(best, segment, steps, number, unit)
        for number, segment in segments.items()
    }
    return lambda integrand: sp.Add(*(part(on_segment(integrand, best, segment)) for segment, part in parts.items()))


def _log_mass(best: Optimum, segment: Segment, steps: Scratch, number: int) -> sp.Expr:
    edges = _edges_from_knots(best, segment, steps, number)
    return steps.let(f"log_mass_{number}", log_mass(*edges, _width(best, segment)))


def segment_slopes(best: Optimum, graph: Graph, steps: Scratch) -> list[tuple[sp.Expr, sp.Expr, bool]]:
    """For each segment: the log of its chance, the mean slope on it, and whether that is constant."""

    def mean_slope(segment: Segment, number: int) -> sp.Expr:
        if not segment.is_straight:
            return interval_slope(*_rule_arguments(best, segment, steps, number))
        return _closed_form(best, segment, steps, number)(g) / _truncated(best, segment, steps, number)[0]

    return [
        (
            _log_mass(best, segment, steps, number),
            mean_slope(segment, number),
            segment.is_straight and line(best, segment).g_response == 0,
        )
        for number, segment in enumerate(graph.segments, start=1)
        if not (segment.is_kink and best.g_weight == 0)
    ]


def taken(observable: sp.Expr, best: Optimum, graph: Graph, mean: Averager) -> sp.Expr:
    """The value of a step of `graph_means`. A chance is a tail: the optimiser rises with the field."""
    subject, *place = observable.args
    if isinstance(observable, Average):
        return mean(subject)
    if isinstance(observable, Below):
        return normal_tail(-best.edge(*place))
    if isinstance(observable, Mean):
        return mean(best.on_graph(subject))
    if subject == best.envelope.field:
        lower = upper = -best.envelope.mean / best.deviation
    else:
        lower, upper = (best.edge(sp.S.Zero, side) for side in graph.slopes_at_zero)
    if isinstance(observable, Wrong):
        return (normal_tail(-lower) + normal_tail(-upper)) / 2
    assert isinstance(observable, NonZero)
    return sp.S.One if lower == upper else normal_tail(-lower) + normal_tail(upper)


def _truncated(best: Optimum, segment: Segment, steps: Scratch, number: int) -> tuple[sp.Expr, ...]:
    """The chance of the segment, and the mean, shift and variance of ξ on it."""
    lower, upper = _edges_from_knots(best, segment, steps, number)
    names = f"mass_{number} xi_{number} shift_{number} spread_{number}"
    if lower.is_infinite and upper.is_infinite:
        return sp.S.One, sp.S.Zero, sp.S.Zero, sp.S.One
    lower, upper = (
        edge if edge.is_infinite else steps.let(f"edge_{number + side}", edge)
        for side, edge in enumerate((lower, upper), start=-1)
    )
    if upper.is_infinite:
        return steps.unpack(names, above(lower))
    if lower.is_infinite:
        mass, mean, shift, spread = steps.unpack(names, above(-upper))
        return mass, -mean, -shift, spread
    return steps.unpack(names, between(lower, upper, _width(best, segment)))


def _width(best: Optimum, segment: Segment) -> sp.Expr:
    if any(edge.is_infinite for edge in edges(best, segment)):
        return sp.oo
    extent = best.field_at(segment.upper - segment.lower, segment.upper_slope - segment.lower_slope) - best.offset
    return extent / best.deviation


def _closed_form(best: Optimum, segment: Segment, steps: Scratch, number: int, unit: sp.Expr | None = None) -> Averager:
    if segment.is_kink and best.g_weight == 0:
        edge = best.edge(segment.lower, sp.S.Zero)
        density = steps.let(f"density_{number}", sp.exp(-(edge**2) / 2) / sp.sqrt(2 * sp.pi))
        return lambda integrand: density * jump(best, segment, integrand)
    mass, mean, shift, spread = _truncated(best, segment, steps, number)
    if unit is not None:
        mass = steps.let(f"share_{number}", sp.exp(_log_mass(best, segment, steps, number) - unit))
    straight = line(best, segment)
    responses = {
        x_response: steps.let(f"dx_{number}", straight.x_response),
        g_response: steps.let(f"dg_{number}", straight.g_response),
    }

    def conditional_mean(name: str, centre: sp.Expr, ends: tuple[sp.Expr, sp.Expr], response: sp.Expr) -> sp.Expr:
        # Start from the segment's point nearest to ξ = 0, so that nothing cancels in a tail.
        nearest = centre if response == 0 else _clipped(centre, *ends)
        return steps.let(f"{name}_{number}", nearest + best.deviation * response * shift)

    x_mean = conditional_mean("x", straight.x, (segment.lower, segment.upper), responses[x_response])
    g_mean = conditional_mean("g", straight.g, (segment.lower_slope, segment.upper_slope), responses[g_response])
    at_mean = {x: x_mean, g: g_mean, xi: mean, height: segment.value.xreplace({x: x_mean}), _SPREAD: spread}

    def part(integrand: sp.Expr) -> sp.Expr:
        return mass * _conditional_mean(integrand, best.deviation).xreplace(at_mean | responses)

    return part


@cache
def _conditional_mean(integrand: sp.Expr, deviation: sp.Expr) -> sp.Expr:
    """On a straight segment an integrand is quadratic in ξ: its value at the means, plus a term in the variance."""

    def along(expr: sp.Expr) -> sp.Expr:
        moving = (expr.diff(x) + g * expr.diff(height)) * x_response + expr.diff(g) * g_response
        return sp.expand(deviation * moving + expr.diff(xi))

    curvature = along(along(integrand))
    assert along(curvature) == 0
    return sp.factor_terms(integrand + _SPREAD * curvature / 2)


def _clipped(value: sp.Expr, lower: sp.Expr, upper: sp.Expr) -> sp.Expr:
    for end, side, bound in ((lower, 1, maximum), (upper, -1, minimum)):
        if end.is_infinite or (side * (value - end)).is_nonnegative:
            continue
        if (side * (value - end)).is_nonpositive:
            return end
        value = bound(value, end)
    return value


def _rule_arguments(best: Optimum, segment: Segment, steps: Scratch, number: int) -> tuple[sp.Basic, ...]:
    rate = slope(segment.value)
    (slopes,) = steps.unpack(f"slopes_{number}", Slopes(rate, slope(rate)))
    setting = slopes, best.x_weight, best.g_weight, best.envelope.mean - best.offset, best.deviation
    ends = sp.Tuple(segment.lower, segment.upper), sp.Tuple(*_edges_from_knots(best, segment, steps, number))
    span = ends * (not _is_whole(segment))
    return *setting, *span, sp.Tuple(*(sp.Tuple(*bend) for bend in bends(segment.value))), level


def _is_whole(segment: Segment) -> bool:
    return bool(segment.lower.is_infinite and segment.upper.is_infinite)


def _quadrature(best: Optimum, segment: Segment, steps: Scratch, number: int, unit: sp.Expr | None) -> Averager:
    arguments = _rule_arguments(best, segment, steps, number) + (() if unit is None else (unit,))
    rule = (line_nodes if _is_whole(segment) else interval_nodes)(*arguments)
    names = " ".join(f"{name}_{number}" for name in ("weight", "xi", "x", "g", "dx", "dg", "trust"))
    weight, *nodes, trust = steps.unpack(names, rule)
    at_nodes = dict(zip((xi, x, g, x_response, g_response), nodes, strict=True))

    def part(integrand: sp.Expr) -> sp.Expr:
        varying = sp.factor_terms(integrand).xreplace({height: segment.value}).xreplace(at_nodes)
        constant, varying = varying.as_independent(*nodes, as_Add=False)
        is_slope_of_response = integrand.has(xi) and not (integrand / xi).has(x, g, xi)
        return constant * average(weight, varying) * (trust if is_slope_of_response else 1)

    return part
