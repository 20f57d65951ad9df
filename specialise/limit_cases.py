"""What a loss or penalty turns into in each limit, and which limits it has."""

from functools import cache

import sympy as sp

from saddlemix.derive import limits
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.functions import evaluate
from saddlemix.derive.pieces import Graph, Values, x
from saddlemix.problem.formula import Role, Shape, Variant
from saddlemix.specialise.structures import STRUCTURES

VARIANTS: dict[Role, tuple[Variant, ...]] = {
    "loss": ("fitted",),
    "penalty": ("free", "far", "stiff", "ridge_on_domain", "ridge_on_cone"),
}


def variant_graph(function: Graph, variant: Variant, values: Values) -> Graph | None:
    """The graph of a variant (see `saddlemix.problem.formula.Variant`), or None if the function has none."""
    lower, upper = limits.domain(function)
    match variant:
        case "fitted":
            constraint = limits.weighted_limit(function, function_order(limits.FITTED, "loss"), values)
            if constraint is None and limits.has_exponential_tail(function, values):
                # The margins grow as log(1/λ). In that unit, the loss is a wall at 1.
                return limits.confined(sp.S.Zero, sp.S.One, sp.oo, values)
            return constraint
        case "free":
            return limits.weighted_limit(function, function_order(limits.UNREGULARISED, "penalty"), values)
        case "far":
            return limits.homogeneous(limits.leading_powers(function, sp.oo, values), values)
        case "stiff":
            if _is_least_at_zero_alone(function, values):
                return None
            return limits.weighted_limit(function, function_order(limits.STIFF, "penalty"), values)
        case "ridge_on_domain":
            return limits.confined(x**2 / 2, lower, upper, values)
        case "ridge_on_cone":
            ends = [end if end.is_infinite else sp.S.Zero for end in (lower, upper)]
            return None if ends[0] == ends[1] else limits.confined(x**2 / 2, ends[0], ends[1], values)


def shape_of(function: Graph, role: Role, values: Values) -> Shape:
    ends = limits.minimisers(function, values)
    falls = ends is None and role == "loss" and limits.has_exponential_tail(function, values)
    place = sp.oo if ends is None else next((end for end in ends if end.is_finite), sp.S.Zero)
    least = float(evaluate(limits.value_at(function, place, values), values)) if ends or falls else 0.0
    degrees = [1]
    if role == "penalty" and _is_least_at_zero_alone(function, values):
        degrees = [power.degree for power in limits.leading_powers(function, sp.S.Zero, values) if power]
    return Shape(
        minimisers=None if ends is None else (float(evaluate(ends[0], values)), float(evaluate(ends[1], values))),
        least=least,
        degree_at_zero=float(max(degrees)),
        variants=tuple(v for v in VARIANTS[role] if variant_graph(function, v, values) is not None),
    )


def _is_least_at_zero_alone(function: Graph, values: Values) -> bool:
    ends = limits.minimisers(function, values)
    return ends is not None and not any(evaluate(end, values) for end in ends)


@cache
def function_order(scaling: limits.Scaling, term: str) -> int:
    return limits.limit(STRUCTURES["diagonal"](FREE_ENERGY), scaling).function_orders[term]
