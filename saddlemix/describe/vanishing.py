"""What is left of a penalty, and of a loss of the margin, as λ → ∞ takes W to 0 in the unit ε."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from saddlemix.derive import limits
from saddlemix.derive.closed_forms import closed_mean
from saddlemix.derive.envelope import g, optimum
from saddlemix.derive.free_energy import h, lam
from saddlemix.derive.functions import evaluate, textbook
from saddlemix.derive.indices import Total, entry
from saddlemix.derive.pieces import Graph, Piece, Segment, Values, exact_limit, graph, slope, x
from saddlemix.derive.terms import Convex, Envelope
from saddlemix.errors import InputError
from saddlemix.specialise.display import Pairs
from saddlemix.specialise.operators import Least
from saddlemix.specialise.reading import Reading
from saddlemix.specialise.structures import k, y

UNIT_NOTES = (
    "Here $m$, $b$, $V$ and the root of $Q$ are in the unit $epsilon$, which vanishes.",
    "So is $f$, the rise of the free energy over that of W = 0.",
)
LEAST_PENALTY_NOTE = "Here $f$ leaves out $lam$ times the least value of the penalty."


@dataclass(frozen=True)
class LeadingPenalty:
    graph: Graph
    unit: sp.Expr  # ε, in terms of λ
    counts_weights: bool  # False if a side that it forbids holds weights that are only smaller still, and not 0


def leading_penalty(penalty: Reading) -> LeadingPenalty:
    """For a penalty that is least at 0 alone. The side that rises as the higher power gets the larger weights."""
    powers = limits.leading_powers(penalty.graph, sp.S.Zero, penalty.values)
    degree = max(power.degree for power in powers if power)
    leading = [power if power and power.degree == degree else None for power in powers]
    if (function := limits.homogeneous(leading, penalty.values)) is None:
        raise InputError("The equations at lam=inf need a penalty that leaves 0 as a power of |w|. solve takes any.")
    strength = degree * next(power.coefficient for power in leading if power)
    unit = (strength * lam) ** (1 / (1 - degree))
    return LeadingPenalty(function, unit, all(power.degree in (1, degree) for power in powers if power))


def tangent(loss: Reading) -> Graph:
    """The loss to first order at 0, less its value there. It keeps a kink."""
    left, right = map(textbook, loss.graph.slopes_at_zero)
    if not has_kink(loss):
        return graph([Piece(-sp.oo, sp.oo, right * x)], loss.values)
    sides = Piece(-sp.oo, sp.S.Zero, left * x), Piece(sp.S.Zero, sp.oo, right * x)
    return graph([side for side, rate in zip(sides, (left, right), strict=True) if rate.is_finite], loss.values)


def has_kink(loss: Reading) -> bool:
    left, right = (evaluate(side, loss.values) for side in loss.graph.slopes_at_zero)
    return bool(left != right)


def next_order_condition(loss: Reading, weight: sp.Expr, margin: sp.Expr, variance: sp.Expr) -> tuple[sp.Expr, Pairs]:
    """Where the tangent's slopes balance for any bias: what must vanish instead, and the definitions that it needs.

    A training margin has the mean `margin` and this `variance`. `weight` is that of its kind in the risk.
    """
    arcs = [_beside_zero(loss.graph, side, loss.values) for side in (-1, 1)]
    powers = [_departure(arc, side, loss) for arc, side in zip(arcs, (-1, 1), strict=True)]
    if not any(powers):
        return _tail_balance(arcs[0].lower, arcs[1].upper, margin, variance)
    degree = min(power.degree for power in powers if power)
    left, right = (power.coefficient if power and power.degree == degree else sp.S.Zero for power in powers)
    left, right = (side / (degree * (right or left)) for side in (left, right))
    pieces = [Piece(-sp.oo, sp.S.Zero, left * (-x) ** degree), Piece(sp.S.Zero, sp.oo, right * x**degree)]
    bend = graph([Piece(-sp.oo, sp.oo, right * x**2)] if (left, degree) == (right, 2) else pieces, loss.values)
    mean, force = entry("z", k), entry("g", k)
    at_field = optimum(Envelope(Convex(h), h, field=h, mean=mean, variance=variance))
    return Total(weight * y * force, k), [(mean, margin), (force, closed_mean(at_field, bend, g))]


def _beside_zero(function: Graph, side: int, values: Values) -> Segment:
    spans = {arc: (evaluate(arc.lower, values), evaluate(arc.upper, values)) for arc in function.segments}
    return next(arc for arc, (lower, upper) in spans.items() if lower < side * 1e-300 < upper)


def _departure(arc: Segment, side: int, loss: Reading) -> limits.Power | None:
    """How one side of the loss leaves its tangent at 0, or None if it does not."""
    curvature = slope(slope(arc.value)).xreplace({x: side * x})
    if 0 < (at_zero := evaluate(curvature, {**loss.values, x: 0.0})) < np.inf:
        return limits.Power(textbook(curvature.xreplace({x: sp.S.Zero})) / 2, sp.Integer(2))
    if arc.is_straight and not at_zero:
        return None
    order = exact_limit(x * slope(curvature) / curvature, sp.S.Zero, loss.values)
    if not (order.is_Number and order.is_finite):
        raise InputError("The equations at lam=inf need a loss that leaves its tangent at 0 as a power of |z|.")
    size = exact_limit(curvature / x**order, sp.S.Zero, loss.values)
    return limits.Power(size / ((order + 1) * (order + 2)), order + 2)


def _tail_balance(lower: sp.Expr, upper: sp.Expr, margin: sp.Expr, variance: sp.Expr) -> tuple[sp.Expr, Pairs]:
    """Only the Gaussian tails that leave the linear piece push the bias. The nearest on each side must be as far."""
    mean, deviation = entry("z", k), sp.sqrt(variance)
    above, below = (
        side * (end / limits.epsilon - mean) / deviation if end.is_finite else sp.oo
        for side, end in ((1, upper), (-1, lower))
    )
    down, up = entry("down", k), entry("up", k)
    edges = [
        (name, sp.Piecewise((first, y > 0), (second, y < 0), evaluate=False))
        for name, first, second in ((down, above, below), (up, below, above))
    ]
    return Least(down, k) - Least(up, k), [(mean, margin), *edges]
