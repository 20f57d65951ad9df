"""What a loss or penalty turns into in each limit, and which limits it has."""

from functools import cache

import sympy as sp

from saddlemix.derive import limits
from saddlemix.derive.free_energy import FITTED, FREE_ENERGY, POPULATION, STIFF, UNREGULARISED
from saddlemix.derive.functions import evaluate
from saddlemix.derive.pieces import Graph, Values, x
from saddlemix.derive.rescaling import Scaling, limit
from saddlemix.derive.terms import FreeEnergy
from saddlemix.problem.formula import Role, Shape, Variant
from saddlemix.specialise.structures import STRUCTURES

VARIANTS: dict[Role, tuple[Variant, ...]] = {
    "loss": ("fitted", "population"),
    "penalty": ("free", "far", "near", "stiff", "ridge_on_domain", "ridge_on_cone"),
}


def variant_graph(function: Graph, variant: Variant, values: Values) -> Graph | None:
    """The graph of a variant (see `saddlemix.problem.formula.Variant`), or None if the function has none."""
    lower, upper = limits.domain(function)
    match variant:
        case "fitted":
            constraint = limits.weighted_limit(function, function_order(FITTED, "loss"), values)
            if constraint is None and limits.has_exponential_tail(function, values):
                # The margins grow as log(1/λ). In that unit, the loss is a wall at 1.
                return limits.confined(sp.S.Zero, sp.S.One, sp.oo, values)
            return constraint
        case "population" | "tangent":
            return function
        case "near":
            if not _is_least_at_zero_alone(function, values):
                return None
            return limits.homogeneous(limits.leading_near_zero(function, values), values)
        case "free":
            return limits.weighted_limit(function, function_order(UNREGULARISED, "penalty"), values)
        case "far":
            return limits.homogeneous(limits.leading_powers(function, sp.oo, values), values)
        case "stiff":
            return limits.weighted_limit(function, function_order(STIFF, "penalty"), values)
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
    powers = []
    if role == "penalty" and _is_least_at_zero_alone(function, values):
        powers = [power for power in limits.leading_powers(function, sp.S.Zero, values) if power]
    steepest = max(powers, key=lambda power: power.degree, default=limits.Power(sp.S.One, sp.S.One))
    return Shape(
        minimisers=None if ends is None else (float(evaluate(ends[0], values)), float(evaluate(ends[1], values))),
        least=least,
        degree_at_zero=float(steepest.degree),
        variants=tuple(v for v in VARIANTS[role] if variant_graph(function, v, values) is not None),
        strength_at_zero=float(evaluate(steepest.degree * steepest.coefficient, values)),
        is_smooth_at_zero=sum(bool(power.degree > 1) for power in powers) == 2,
    )


def _is_least_at_zero_alone(function: Graph, values: Values) -> bool:
    ends = limits.minimisers(function, values)
    return ends is not None and not any(evaluate(end, values) for end in ends)


@cache
def function_order(scaling: Scaling, term: str) -> int:
    return int(limit(STRUCTURES["diagonal"](FREE_ENERGY), scaling).function_orders[term])


def energy_for(energy: FreeEnergy, variant: Variant | None) -> FreeEnergy:
    """The free energy from which a variant's module is derived. In every other limit it is the same, at λ = 1."""
    return limit(energy, POPULATION).energy if variant == "population" else energy
