"""Gaussian means over the graph of a convex function, written as a paper would write them.

Straight segments give terms in erfc and exp, one of each for an edge. A curved one leaves an integral over the
optimiser.
"""

from itertools import pairwise

import sympy as sp

from saddlemix.derive.envelope import Optimum, g, g_response, height, on_segment, x_response, xi
from saddlemix.derive.functions import normal_tail, textbook
from saddlemix.derive.gaussian import edges, jump, line
from saddlemix.derive.pieces import Graph, Segment, slope, x


def closed_mean(best: Optimum, graph: Graph, integrand: sp.Expr) -> sp.Expr:
    """The mean of an integrand from `envelope`."""
    polynomials = [_polynomial(best, segment, integrand) for segment in graph.segments]
    means = [c0 + c2 for c0, _, c2 in polynomials]
    # Tails point away from the simplest segment, which leaves no constant for them to cancel.
    home = min(range(len(means)), key=lambda number: sp.count_ops(tidy(means[number])))
    terms = [tidy(means[home])]
    densities: dict[sp.Expr, sp.Expr] = {}
    tails: dict[sp.Expr, sp.Expr] = {}
    for number, (left, right) in enumerate(pairwise(polynomials)):
        edge = edges(best, graph.segments[number])[1]
        _, step_1, step_2 = (after - before for before, after in zip(left, right, strict=True))
        side = 1 if number >= home else -1
        tail, density = _tail(side * edge), _density(edge)
        tails[tail] = tails.get(tail, 0) + side * (means[number + 1] - means[number])
        densities[density] = densities.get(density, 0) + step_1 + step_2 * edge
    for kink in (segment for segment in graph.segments if segment.is_kink and best.g_weight == 0):
        density = _density(best.edge(kink.lower, sp.S.Zero))
        densities[density] = densities.get(density, 0) + jump(best, kink, integrand)
    terms += [tidy(factor / 2) * tail for tail, factor in tails.items()]
    terms += [tidy(factor / sp.sqrt(2 * sp.pi)) * density for density, factor in densities.items()]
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
