"""Limits of a free energy, by rescaling.

A `Scaling` says how the parameter, the free energy and the weights go with a small ε. The order of every unknown
follows from its role. `limit` puts those orders into the free energy, and keeps its leading part.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import sympy as sp

from saddlemix.derive.calculus import gradient
from saddlemix.derive.indices import ROW, Total, name_of, renumbered
from saddlemix.derive.matrices import Matrix, MatrixNode, Tr, is_symbol, mentions, rebuilt, renamed, substituted
from saddlemix.derive.terms import Convex, FreeEnergy, Mean, NonZero, Term, Wrong
from saddlemix.errors import InputError

epsilon = sp.Symbol("epsilon", positive=True)
Orders = Mapping[str, sp.Expr]
Powers = Mapping[str, tuple[sp.Expr, sp.Expr]]  # an order and a leading part, by name


class Unbalanced(InputError):
    """A free energy has no limit under a scaling."""


@dataclass(frozen=True)
class Scaling:
    """`parameter` is ε**power, the free energy goes as ε**order, and the weights as ε**size.

    Where the weights change their size, each convex function is replaced by its leading power there.
    """

    parameter: str
    power: sp.Expr | int
    order: int
    size: int = 0


@dataclass(frozen=True)
class Limit:
    energy: FreeEnergy
    orders: Orders  # of the unknowns and the parameter, by name
    function_orders: Orders  # by term: the power of ε that is left on its convex function
    observables: Mapping[str, Powers]  # by term


def limit(energy: FreeEnergy, scaling: Scaling) -> Limit:
    """The same unknowns, each in its own unit. One that a term no longer feels has the conjugate 0."""
    orders = _orders(energy, scaling)
    coupling = _part(energy.coupling, orders, scaling.order)
    if lost := [conjugate for conjugate in energy.conjugates if not coupling.has(conjugate)]:
        raise Unbalanced(f"{name_of(lost[0])} drops out of the coupling.")
    terms = {term.name: _term_limit(term, energy, scaling, orders) for term in energy.terms}
    rescaled = replace(energy, coupling=coupling).with_terms(**{name: term for name, (term, _, _) in terms.items()})

    def at_one(expr: sp.Expr) -> sp.Expr:
        return substituted(expr, lambda node: sp.S.One if is_symbol(node) and node.name == scaling.parameter else None)

    observables = {
        name: {label: (order, at_one(part)) for label, (order, part) in parts.items()}
        for name, (_, _, parts) in terms.items()
    }
    return Limit(rescaled.rewritten(at_one), orders, {name: found[1] for name, found in terms.items()}, observables)


def leading(expr: sp.Expr, orders: Orders) -> tuple[sp.Expr, sp.Expr]:
    """The least power of ε in `expr`, and what multiplies it."""
    if is_symbol(expr) or not expr.args:
        return sp.oo if expr == 0 else sp.S(orders.get(name_of(expr), 0) if is_symbol(expr) else 0), expr
    if isinstance(expr, Wrong | NonZero) or not mentions(expr, [name for name, order in orders.items() if order]):
        return sp.S.Zero, expr
    powers, parts = zip(*(leading(argument, orders) for argument in expr.args), strict=True)
    if expr.is_Add or isinstance(expr, sp.Max | sp.Min):
        kept = (part if power == min(powers) else sp.S.Zero for power, part in zip(powers, parts, strict=True))
        return min(powers), expr.func(*kept)
    if expr.is_Pow and expr.exp.is_number:
        return powers[0] * expr.exp, parts[0] ** expr.exp
    if expr.is_Mul or isinstance(expr, MatrixNode | Tr | Total | Mean | sp.Abs):
        return sum(powers), rebuilt(expr, *parts)
    if min(powers) == 0 == max(powers):
        return sp.S.Zero, expr.func(*parts)
    raise Unbalanced(f"{expr} goes as no power.")


def _part(expr: sp.Expr, orders: Orders, order: sp.Expr) -> sp.Expr:
    least, part = leading(expr, orders)
    if least < order:
        raise Unbalanced(f"{expr} outgrows the rest.")
    return part if least == order else sp.S.Zero


def _orders(energy: FreeEnergy, scaling: Scaling) -> Orders:
    """A response is what sets a loss's step size. A square of the weights is what has a curvature as its conjugate."""
    steps, curvatures = _in_quadratic(energy.loss, "field"), _in_quadratic(energy.penalty, "optimiser")
    orders = {name_of(variable): sp.S(scaling.size) for variable in energy.order_parameters}
    responses = [name for name in orders if mentions(steps, [name])]
    orders |= dict.fromkeys(responses, sp.S(2 * scaling.size - scaling.order))
    for conjugate in energy.conjugates:
        partner = gradient(energy.coupling, renumbered(conjugate, ROW))
        squares = [
            name
            for name in map(name_of, energy.order_parameters)
            if mentions(partner, [name]) and name not in responses
        ]
        if mentions(curvatures, [name_of(conjugate)]):
            orders |= {name: -2 * scaling.size / leading(partner, {name: sp.S.NegativeOne})[0] for name in squares}
        orders[name_of(conjugate)] = scaling.order - leading(partner, orders)[0]
    return orders | {scaling.parameter: sp.S(scaling.power)}


def _in_quadratic(term: Term, of: str) -> sp.Tuple:
    """The parts of an objective that are quadratic in its field, or its optimiser, with their arguments put in."""
    name = name_of(getattr(term.envelope, of))
    parts = [part for part in sp.Add.make_args(term.envelope.objective) if not _is_function(part)]
    squares = sp.Tuple(*(part for part in parts if leading(part, {name: sp.S.NegativeOne})[0] == -2))
    return sp.Tuple(squares, *(value for symbol, value in term.arguments.items() if squares.has(symbol)))


def _is_function(part: sp.Expr) -> bool:
    return bool(part.has(Convex)) or mentions(part, ["height"])


def _term_limit(term: Term, energy: FreeEnergy, scaling: Scaling, outer: Orders) -> tuple[Term, sp.Expr, Powers]:
    envelope = term.envelope
    weight_order, weight = leading(term.weight, outer)
    wanted = scaling.order - weight_order  # of the envelope
    # A loss's field is as large as the optimiser that it attracts, and a penalty's as the objective that it drives.
    field = scaling.size if energy.role_of(term) == "loss" else wanted - scaling.size
    orders = {name_of(envelope.optimiser): sp.S(scaling.size), name_of(envelope.field): sp.S(field)}
    for symbol, value in term.arguments.items():
        moment = 1 if envelope.mean.has(symbol) else 2 if symbol == envelope.variance else 0
        orders[name_of(symbol)] = sp.S(moment * field) if moment else leading(value, outer)[0]
    arguments = {symbol: _part(value, outer, orders[name_of(symbol)]) for symbol, value in term.arguments.items()}

    orders, parts = {**outer, **orders}, sp.Add.make_args(envelope.objective)
    function = sp.Add(*filter(_is_function, parts))
    strength = function.xreplace({Convex(envelope.optimiser): sp.S.One})
    function_order = sp.S.Zero if scaling.size else leading(strength, orders)[0] - wanted
    if function_order:  # it becomes a constraint, which has no strength
        function /= sp.Mul(*(factor for factor in sp.Mul.make_args(strength) if factor.is_positive))
    powers = {}
    for name, value in term.observables.items():
        with suppress(Unbalanced):
            powers[name] = leading(value, orders)
    observables = {  # only those that stay finite are kept
        name: part
        for name, (order, part) in powers.items()
        if order == 0 and not (_is_function(part) and (function_order or scaling.size))
    }
    term = replace(term, weight=weight, arguments=arguments, observables=observables)
    others = [part for part in parts if not _is_function(part)]
    is_stiff = energy.role_of(term) == "loss" and leading(sp.Add(*others), orders)[0] < wanted
    if is_stiff:
        others = [part for part in others if leading(part, orders)[0] >= wanted]
    term = replace(term, envelope=replace(envelope, objective=function + _part(sp.Add(*others), orders, wanted)))
    if not is_stiff:
        return term, function_order, powers
    moved = _at_field(replace(term, observables={name: part for name, (_, part) in powers.items()})).observables
    return _at_field(term), function_order, {name: (order, moved[name]) for name, (order, _) in powers.items()}


def _at_field(term: Term) -> Term:
    """An infinitely stiff spring holds the optimiser at the field."""
    envelope, names = term.envelope, (name_of(term.envelope.optimiser), name_of(term.envelope.field))

    def moved(expr: sp.Expr) -> sp.Expr:
        symbols = expr.atoms(sp.Symbol, sp.Indexed, Matrix)
        return expr.xreplace({symbol: renamed(symbol, names[1]) for symbol in symbols if name_of(symbol) == names[0]})

    used = sp.Tuple(envelope.objective, envelope.mean, envelope.variance)
    arguments = {symbol: value for symbol, value in term.arguments.items() if used.has(symbol)}
    return replace(term, envelope=replace(envelope, optimiser=envelope.field), arguments=arguments).rewritten(moved)
