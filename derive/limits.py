"""Limits of the free energy, by rescaling.

A `Scaling` says how each quantity goes with a small ε. `limit` puts that into the free energy and keeps the
leading order. A convex function that is left with a power of ε turns into a constraint, and one whose argument
is turns into its leading power there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import sympy as sp

from saddlemix.derive.functions import evaluate
from saddlemix.derive.indices import Total, name_of, total
from saddlemix.derive.pieces import (
    Graph,
    Piece,
    Segment,
    Values,
    coefficients,
    exact_limit,
    graph,
    roots,
    slope,
    slopes_at_zero,
    x,
)
from saddlemix.derive.terms import Convex, FreeEnergy, Term

epsilon = sp.Symbol("epsilon", positive=True)


@dataclass(frozen=True, eq=False)
class Scaling:
    """The free energy goes as ε**order, `parameter` is ε**power, and each named quantity has its own order."""

    parameter: str
    power: int
    order: int
    orders: Mapping[str, int]


# λ → 0 where the data can be fitted: the forces vanish with λ, and V grows as 1/λ.
FITTED = Scaling("lam", 1, 1, {"V": -1, "m_hat": 1, "Q_hat": 2, "V_hat": 1})
# λ → 0 where they cannot: nothing else moves.
UNREGULARISED = Scaling("lam", 1, 0, {})
# λ → ∞, where the penalty is least away from 0 too: nothing else moves.
STIFF = Scaling("lam", -1, 0, {})
# λ → ∞, where it is least at one point other than 0: the weights are held there, and no longer respond.
PINNED = Scaling("lam", -1, 0, {"V": 1})
# α → ∞: the forces add up, and one sample no longer moves the weights.
POPULATION = Scaling("alpha", -1, -1, {"V": 1, "m_hat": -1, "Q_hat": -1, "V_hat": -1})


@dataclass(frozen=True)
class Limit:
    energy: FreeEnergy
    function_orders: Mapping[str, int]  # by term: the power of ε that is left on its convex function


def limit(energy: FreeEnergy, scaling: Scaling) -> Limit:
    """The leading order of the free energy. Order parameters that drop out of the coupling are removed."""

    def scaled(expr: sp.Expr) -> sp.Expr:
        changes = {}
        for symbol in expr.atoms(sp.Indexed, sp.Symbol):
            if name_of(symbol) == scaling.parameter:
                changes[symbol] = epsilon**scaling.power
            elif name_of(symbol) in scaling.orders:
                changes[symbol] = epsilon ** scaling.orders[name_of(symbol)] * symbol
        return expr.xreplace(changes).replace(
            lambda n: isinstance(n, Total) and n.has(epsilon), lambda n: total(*n.args)
        )

    coupling = _at_order(scaled(energy.coupling), scaling.order)
    (loss, on_loss), (penalty, on_penalty) = (
        _term_limit(term.rewritten(scaled), term, scaling.order) for term in (energy.loss, energy.penalty)
    )
    unknowns = (*energy.order_parameters, *energy.conjugates)
    dropped = [symbol for symbol in unknowns if energy.coupling.has(symbol) and not coupling.has(symbol)]
    rescaled = replace(
        energy,
        order_parameters=tuple(s for s in energy.order_parameters if s not in dropped),
        conjugates=tuple(s for s in energy.conjugates if s not in dropped),
        coupling=coupling,
        loss=loss,
        penalty=penalty,
    )
    return Limit(rescaled, {loss.name: on_loss, penalty.name: on_penalty})


def _order(expr: sp.Expr) -> int:
    return int(min(term.as_coeff_exponent(epsilon)[1] for term in sp.Add.make_args(expr)))


def _at_order(expr: sp.Expr, order: int) -> sp.Expr:
    if _order(expr) < order:
        raise ValueError(f"This scaling does not balance: {expr} outgrows ε**{order}.")
    return sp.Add(*(term / epsilon**order for term in sp.Add.make_args(expr) if _order(term) == order))


def _term_limit(term: Term, unscaled: Term, order: int) -> tuple[Term, int]:
    """The term at leading order, for scalings that leave its optimiser finite."""
    envelope = term.envelope
    orders = {symbol: _order(value) for symbol, value in term.arguments.items()}
    wanted = order - _order(term.weight)  # of the envelope
    # The field is as large as the part of the objective that it drives, or as the optimiser that it attracts.
    drives = envelope.objective.diff(envelope.field, 2) == 0
    field = wanted if drives else 0
    orders |= (
        {envelope.mean: field, envelope.variance: 2 * field} if envelope.mean != 0 else {envelope.variance: 2 * field}
    )
    arguments = {symbol: _at_order(value, orders[symbol]) for symbol, value in term.arguments.items()}

    stretch = {symbol: epsilon**power * symbol for symbol, power in {**orders, envelope.field: field}.items()}
    parts = [sp.factor_terms(part.xreplace(stretch)) / epsilon**wanted for part in sp.Add.make_args(envelope.objective)]
    (function,) = (part for part in parts if part.has(Convex))
    quadratic = sp.Add(*(part for part in parts if part is not function))
    if _order(quadratic) < 0:  # an infinitely stiff spring holds the optimiser at the field
        envelope = replace(envelope, objective=Convex(envelope.field), optimiser=envelope.field)
        arguments = {s: value for s, value in arguments.items() if s in (envelope.mean, envelope.variance)}
        unscaled = unscaled.rewritten(lambda expr: expr.xreplace({term.envelope.optimiser: envelope.field}))
    else:
        envelope = replace(envelope, objective=function.xreplace({epsilon: 1}) + _at_order(quadratic, 0))
    weight = _at_order(term.weight, _order(term.weight))
    return replace(unscaled, weight=weight, envelope=envelope, arguments=arguments), _order(function)


def weighted_limit(function: Graph, order: int, values: Values) -> Graph | None:
    """The limit of ε**order·(the function less its least value): a constraint, unless the order is 0."""
    if order == 0:
        return function
    ends = domain(function) if order > 0 else minimisers(function, values)
    return None if ends is None else confined(sp.S.Zero, *ends, values)


def domain(function: Graph) -> tuple[sp.Expr, sp.Expr]:
    return function.segments[0].lower, function.segments[-1].upper


def minimisers(function: Graph, values: Values) -> tuple[sp.Expr, sp.Expr] | None:
    """The ends of the interval on which the function is least, or None if it only tends to that value."""
    found = [at for segment in function.segments for at in _level_places(segment, values)]
    if not found:
        return None
    return (found[0], found[-1]) if evaluate(found[0], values) < evaluate(found[-1], values) else (found[0], found[0])


def _level_places(segment: Segment, values: Values) -> list[sp.Expr]:
    """The first and last places on a segment where the slope is 0."""
    lower, upper = (evaluate(end, values) for end in (segment.lower_slope, segment.upper_slope))
    if segment.is_kink:
        return [segment.lower] if lower <= 0 <= upper else []
    if segment.is_straight and not any(evaluate(c, values) for c in coefficients(segment.value)[1:]):
        return [segment.lower, segment.upper]
    if lower == 0 or upper == 0:
        return [segment.lower if lower == 0 else segment.upper]
    bounds = evaluate(segment.lower, values), evaluate(segment.upper, values)
    level = roots(Piece(segment.lower, segment.upper, slope(segment.value)), values)
    return [at for at in level if bounds[0] < evaluate(at, values) < bounds[1]]


def confined(value: sp.Expr, lower: sp.Expr, upper: sp.Expr, values: Values) -> Graph:
    """The graph of a function that is `value` between two ends, and forbids everything else."""
    if lower != upper:
        return graph([Piece(lower, upper, value)], values)
    point = (Segment(lower, upper, value.xreplace({x: lower}), -sp.oo, sp.oo),)
    return Graph(point, slopes_at_zero(point, values))


def value_at(function: Graph, at: sp.Expr, values: Values) -> sp.Expr:
    """The function's value at a point of its domain, or its limit at an end."""
    place = evaluate(at, values)
    segment = next(s for s in function.segments if evaluate(s.lower, values) <= place <= evaluate(s.upper, values))
    direct = segment.value.xreplace({x: at})
    return direct if at.is_finite and evaluate(direct, values) < sp.oo else exact_limit(segment.value, at, values)


def has_exponential_tail(function: Graph, values: Values) -> bool:
    """Whether the function falls for ever to the right, at an exponential rate or faster."""
    last = function.segments[-1]
    if last.upper != sp.oo or last.is_straight:
        return False
    rate = slope(last.value)
    return bool(exact_limit(-slope(rate) / rate, sp.oo, values).is_extended_positive)


@dataclass(frozen=True)
class Power:
    """coefficient·|x|**degree on one side of 0. A side that is forbidden has no `Power`."""

    coefficient: sp.Expr
    degree: sp.Expr


def leading_powers(function: Graph, at: sp.Expr, values: Values) -> list[Power | None]:
    """How the function leaves its value at 0, or how it grows, on the left and the right. `at` is 0 or oo."""
    arcs = [segment for segment in function.segments if not segment.is_kink]
    powers: list[Power | None] = []
    for side in (-1, 1):
        probe = side * (1e-300 if at == 0 else 1e300)
        arc = next((s for s in arcs if evaluate(s.lower, values) < probe < evaluate(s.upper, values)), None)
        if arc is None:
            powers.append(None)
            continue
        rise = arc.value.xreplace({x: side * x}) - (value_at(function, at, values) if at == 0 else 0)
        degree = exact_limit(x * slope(rise) / rise, at, values) if rise.has(x) else sp.S.Zero
        finite = degree.is_positive and degree.is_finite
        powers.append(Power(exact_limit(rise / x**degree, at, values) if finite else sp.S.Zero, degree))
    return powers


def homogeneous(powers: list[Power | None], values: Values) -> Graph | None:
    """The function with these sides, scaled like |x|**p/p, or None unless both grow as one power."""
    sides = [power for power in powers if power is not None]
    if len({power.degree for power in sides}) != 1 or not all(power.coefficient.is_positive for power in sides):
        return None
    degree, unit = sides[0].degree, sides[0].coefficient
    left, right = (sp.oo if power is None else power.coefficient / (unit * degree) for power in powers)
    if left == right and degree.is_even:
        return graph([Piece(-sp.oo, sp.oo, right * x**degree)], values)
    pieces = [Piece(-sp.oo, sp.S.Zero, left * (-x) ** degree), Piece(sp.S.Zero, sp.oo, right * x**degree)]
    return graph([piece for piece, power in zip(pieces, powers, strict=True) if power], values)
