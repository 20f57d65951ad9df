"""Gaussian means over the graph of a convex function, written as a paper would write them.

Straight segments give terms in erfc and exp, one of each for an edge. A curved one leaves an integral over the
optimiser.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise

import sympy as sp

from saddlemix.derive.envelope import Optimum, g, g_response, height, on_segment, x_response, xi
from saddlemix.derive.functions import normal_tail, textbook
from saddlemix.derive.gaussian import edges, jump, line
from saddlemix.derive.pieces import Graph, Segment, slope, x

# From an edge, and the coefficients of the normal tail beyond it and of the density there, to those two terms.
Grouping = Callable[[sp.Expr, sp.Expr, sp.Expr], sp.Expr]


def in_erfc(edge: sp.Expr, of_tail: sp.Expr, of_density: sp.Expr) -> sp.Expr:
    return tidy(of_tail / 2) * _tail(edge) + tidy(of_density / sp.sqrt(2 * sp.pi)) * _density(edge)


def closed_mean(best: Optimum, graph: Graph, integrand: sp.Expr, grouped: Grouping = in_erfc) -> sp.Expr:
    """The mean of an integrand from `envelope`."""
    polynomials = [_polynomial(best, segment, integrand) for segment in graph.segments]
    means = [c0 + c2 for c0, _, c2 in polynomials]
    # Tails point away from the simplest segment, which leaves no constant for them to cancel.
    home = min(range(len(means)), key=lambda number: sp.count_ops(tidy(means[number])))
    by_edge: dict[sp.Expr, sp.Matrix] = defaultdict(lambda: sp.zeros(1, 2))
    for number, (left, right) in enumerate(pairwise(polynomials)):
        segment, side = graph.segments[number], 1 if number >= home else -1
        edge = edges(best, segment)[1]
        _, step_1, step_2 = (after - before for before, after in zip(left, right, strict=True))
        by_edge[side * edge] += sp.Matrix([[side * (means[number + 1] - means[number]), step_1 + step_2 * edge]])
    for kink in (segment for segment in graph.segments if segment.is_kink and best.g_weight == 0):
        edge = best.edge(kink.lower, sp.S.Zero)
        by_edge[-edge if -edge in by_edge else edge] += sp.Matrix([[0, jump(best, kink, integrand)]])
    terms = [tidy(means[home]), *(grouped(edge, *parts) for edge, parts in by_edge.items() if any(parts))]
    terms += [_integral(best, segment, integrand) for segment in graph.segments if not segment.is_straight]
    return sp.Add(*terms)


def readable(expr: sp.Expr) -> sp.Expr:
    """`expr` with its normal tails as erfc, and its stable functions in their textbook forms."""
    return textbook(expr.replace(normal_tail, lambda edge: _tail(edge) / 2))


def tidy(expr: sp.Expr) -> sp.Expr:
    """The shorter of two forms. Factoring a long expression of a user's could take minutes, so it stays."""
    expr = textbook(sp.S(expr))
    if sp.count_ops(expr) > 150 or any(abs(power.exp) > 8 for power in expr.atoms(sp.Pow) if power.exp.is_Number):
        return expr
    numerator, denominator = sp.fraction(sp.together(expr))
    forms = [sp.factor(expr), sp.factor_terms(numerator) / sp.factor(denominator)]
    return min(forms, key=sp.count_ops)


def _tail(edge: sp.Expr) -> sp.Expr:
    # Left to itself, SymPy would turn erfc(-x) into 2 - erfc(x).
    scale, rest = sp.factor_terms(sp.together(textbook(edge))).as_coeff_Mul()
    sums = [factor for factor in sp.Mul.make_args(rest) if factor.is_Add]
    if scale < 0 and sums:
        scale, rest = -scale, rest / sums[0] * sp.Add(*(-term for term in sums[0].args))
    return sp.erfc(rest * (scale / sp.sqrt(2)), evaluate=False)


def _density(edge: sp.Expr) -> sp.Expr:
    return sp.exp(-sp.factor(textbook(edge) ** 2) / 2)


def _polynomial(best: Optimum, segment: Segment, integrand: sp.Expr) -> list[sp.Expr]:
    """The integrand's coefficients as a quadratic in ξ, or zeros if the segment is curved or has no mass."""
    if not segment.is_straight or (segment.is_kink and best.g_weight == 0):
        return [sp.S.Zero] * 3
    straight = line(best, segment)
    along = {
        x: straight.x + best.deviation * straight.x_response * xi,
        g: straight.g + best.deviation * straight.g_response * xi,
        x_response: straight.x_response,
        g_response: straight.g_response,
    }
    quadratic = on_segment(integrand, best, segment).xreplace({height: segment.value}).xreplace(along)
    return [quadratic.diff(xi, order).xreplace({xi: sp.S.Zero}) / sp.factorial(order) for order in range(3)]


def _optimiser_density(best: Optimum, segment: Segment) -> sp.Expr:
    """The density of the optimiser on a curved segment, less the factor dfield/dx."""
    variance = best.envelope.variance
    distance = textbook(best.field_at(x, slope(segment.value)) - best.envelope.mean)
    return sp.exp(-(distance**2) / (2 * variance)) / sp.sqrt(2 * sp.pi * variance)


def _integral(best: Optimum, segment: Segment, integrand: sp.Expr) -> sp.Expr:
    integrand, rate = on_segment(integrand, best, segment), slope(segment.value)
    curvature = slope(rate)
    stiffness = best.x_weight + best.g_weight * curvature
    if integrand.has(x_response, g_response):  # a response is a ratio to the stiffness, which cancels
        weighted = integrand.xreplace({x_response: sp.S.One, g_response: curvature})
    else:
        weighted = integrand * stiffness
    body = textbook(weighted.xreplace({height: segment.value, g: rate, xi: best.edge(x, rate)})) * _optimiser_density(
        best, segment
    )
    constant, body = body.as_independent(x, as_Add=False)
    optimiser = best.envelope.optimiser
    integral = sp.Integral(body.xreplace({x: optimiser}), (optimiser, segment.lower, segment.upper))
    return constant * integral if constant != 0 else constant
