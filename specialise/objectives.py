"""Check a user's free energy against what the calculus covers, and put its objectives in the form that it takes.

That form is a multiple of one convex function, plus a quadratic in the optimiser and the field, in which only the
envelope's arguments vary.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from keyword import iskeyword

import sympy as sp
from sympy.core.function import AppliedUndef

from saddlemix.derive.indices import Index, derivative, name_of
from saddlemix.derive.pieces import degree, x
from saddlemix.derive.stationarity import COLUMN, ROW, renumbered
from saddlemix.derive.terms import (
    AddedHeight,
    Convex,
    Dot,
    Form,
    FreeEnergy,
    Inverse,
    Kron,
    Mean,
    NonZero,
    Term,
    Trace,
    Wrong,
)
from saddlemix.errors import InputError
from saddlemix.specialise.modules import is_reserved

_MATRICES = (Dot, Form, Inverse, Kron, Trace, sp.MatrixExpr, sp.MatrixBase, sp.Determinant, sp.Trace)
_UNEVALUATED = (AppliedUndef, sp.Derivative, sp.Integral, sp.Limit, sp.Product, sp.Sum)


def prepared(energy: FreeEnergy) -> FreeEnergy:
    """Raises an `InputError` that names any part which is not supported."""
    if not isinstance(energy, FreeEnergy):
        raise InputError("energy must be a saddlemix.derive.FreeEnergy.")
    if (energy.loss.name, energy.penalty.name) != ("loss", "penalty"):
        raise InputError('The two terms must be named "loss" and "penalty".')
    if not energy.positive:
        raise InputError("At least one order parameter, a variance, must be declared positive.")
    _check_nodes(energy)
    _check_coupling(energy)
    spare = (sp.Symbol(f"tau{n}", positive=True) for n in count(1) if f"tau{n}" not in _names(_whole(energy)))
    loss = _prepared_term(energy.loss, energy.order_parameters, energy.conjugates, spare)
    penalty = _prepared_term(energy.penalty, energy.conjugates, energy.order_parameters, spare)
    return energy.with_terms(loss=loss, penalty=penalty)


def input_names(energy: FreeEnergy) -> frozenset[str]:
    """The symbols to which the free energy itself gives no value."""
    bound = [*energy.order_parameters, *energy.conjugates, *_whole(energy).atoms(AddedHeight)]
    for term in (energy.loss, energy.penalty):
        bound += [term.envelope.optimiser, term.envelope.field, *term.arguments]
    return frozenset(_names(_whole(energy)) - {*map(name_of, bound)})


def _whole(energy: FreeEnergy) -> sp.Tuple:
    parts = [energy.coupling, *energy.order_parameters, *energy.conjugates]
    for term in (energy.loss, energy.penalty):
        parts += [term.weight, term.envelope.objective, term.envelope.mean, term.envelope.variance]
        parts += [*term.arguments, *term.arguments.values(), *term.observables.values()]
    return sp.Tuple(*parts)


def _names(expr: sp.Basic) -> set[str]:
    return {name_of(symbol) for symbol in expr.atoms(sp.Symbol, sp.Indexed) if not isinstance(symbol, Index)}


def _check_nodes(energy: FreeEnergy) -> None:
    for node in sp.preorder_traversal(_whole(energy)):
        if isinstance(node, _MATRICES):
            raise InputError(
                f"A Theory takes numbers, and {type(node).__name__} is a part of matrix algebra. "
                "For two classes, start from on_mixture. For more, use Model."
            )
        if isinstance(node, _UNEVALUATED):
            raise InputError(f"The free energy holds {node}, which has no value. A sum over an index is a Total.")
    own = [
        symbol for term in (energy.loss, energy.penalty) for symbol in (term.envelope.optimiser, term.envelope.field)
    ]
    for name in sorted(
        {*_names(_whole(energy)) - {*map(name_of, own)}, *energy.loss.observables, *energy.penalty.observables}
    ):
        if not (name.isascii() and name.isidentifier()) or iskeyword(name):
            raise InputError(f"The symbol {name!r} must be named like a Python variable, such as P_hat.")
        if is_reserved(name):
            raise InputError(f"Generated code uses the name {name!r} itself. Give that symbol another one.")


def _check_coupling(energy: FreeEnergy) -> None:
    unknowns = (*energy.order_parameters, *energy.conjugates)
    varying = {*map(name_of, unknowns)}
    for unknown in unknowns:
        slope = derivative(energy.coupling, renumbered(unknown, ROW))
        partners = [other for other in unknowns if name_of(other) in _names(slope)]
        if slope == 0 and unknown in energy.order_parameters:  # it gives a condition
            continue
        others = energy.conjugates if unknown in energy.order_parameters else energy.order_parameters
        is_linear = not any(_names(derivative(slope, renumbered(p, COLUMN))) & varying for p in partners)
        if len(partners) != 1 or partners[0] not in others or slope.is_Add or not is_linear:
            raise InputError(
                f"The coupling must join {name_of(unknown)} to one unknown of the other kind, bilinearly, "
                f"but its derivative by {name_of(unknown)} is {slope}."
            )


def _prepared_term(
    term: Term, own: tuple[sp.Expr, ...], foreign: tuple[sp.Expr, ...], spare: Iterator[sp.Symbol]
) -> Term:
    envelope = term.envelope
    used = _names(sp.Tuple(term.weight, envelope.objective, *term.arguments.values()))
    if misplaced := sorted(used & {*map(name_of, foreign)}):
        raise InputError(f"{misplaced[0]} belongs in the other term, not in the {term.name} term.")
    for place in (envelope.mean, envelope.variance):
        if place != 0 and (place not in term.arguments or envelope.objective.has(place)):
            raise InputError(
                f"The field of the {term.name} term has the moment {place}. That must be one of the term's arguments, "
                "and one that the objective does not hold."
            )
    term = _with_added_functions(term, spare)
    # The chain rule reaches the unknowns only through the arguments.
    objective, varying = term.envelope.objective, {*map(name_of, own)}
    inside = sorted((s for s in objective.atoms(sp.Symbol, sp.Indexed) if name_of(s) in varying), key=str, reverse=True)
    lifted = {unknown: next(spare) for unknown in inside if unknown in objective.free_symbols - set(term.arguments)}
    term = replace(
        term,
        envelope=replace(term.envelope, objective=objective.xreplace(lifted)),
        arguments={**term.arguments, **{symbol: unknown for unknown, symbol in lifted.items()}},
    )
    for name, observable in term.observables.items():
        _check_observable(name, observable, term)
    return term


def _with_added_functions(term: Term, spare: Iterator[sp.Symbol]) -> Term:
    """A further function of the optimiser, such as Abs(w), joins the convex one. Its weight is an argument."""
    envelope = term.envelope
    optimiser, convex = envelope.optimiser, Convex(envelope.optimiser)
    where = f"The objective of the {term.name} term"
    if (found := envelope.objective.atoms(Convex)) != {convex}:
        shown = ", ".join(sorted(map(str, found))) or "no Convex"
        raise InputError(f"{where} holds {shown}. It needs {convex}, of the bare optimiser: shift or scale the field.")
    strength, quadratic, weights = sp.S.Zero, sp.S.Zero, dict[sp.Expr, sp.Expr]()
    for part in sp.Add.make_args(sp.expand_mul(envelope.objective, deep=False)):
        factor, function = part.as_independent(optimiser, envelope.field, as_Add=False)
        if function == convex:
            strength += factor
        elif _degree(function, term) <= 2:
            quadratic += part
        elif function.free_symbols == {optimiser} and not function.has(Convex):
            weights[function] = weights.get(function, 0) + factor
        else:
            raise InputError(
                f"{where} holds {function}. It takes a multiple of {convex}, multiples of other convex functions of "
                f"{optimiser} alone, and a quadratic in {optimiser} and {envelope.field}."
            )
    if quadratic.diff(optimiser, envelope.field) == 0:
        raise InputError(f"{where} must couple {optimiser} to the field {envelope.field}.")
    if not weights:
        return term
    added = {next(spare): function for function in sorted(weights, key=sp.default_sort_key)}
    if negative := [function for function, weight in weights.items() if (weight / strength).is_negative]:
        raise InputError(f"{where} holds {negative[0]} and {convex} with opposite signs, so it is not convex.")
    heights: dict[sp.Expr, sp.Expr] = {function: AddedHeight(symbol.name) for symbol, function in added.items()}
    heights[convex] = convex - sum(symbol * heights[function] for symbol, function in added.items())
    return replace(
        term,
        envelope=replace(
            envelope,
            objective=strength * convex + quadratic,
            added=tuple((symbol, function.xreplace({optimiser: x})) for symbol, function in added.items()),
        ),
        arguments={**term.arguments, **{symbol: weights[function] / strength for symbol, function in added.items()}},
        observables={name: value.xreplace(heights) for name, value in term.observables.items()},
    )


def _degree(expr: sp.Expr, term: Term) -> float:
    """In the optimiser and the field together, where the convex functions count as squares."""
    envelope = term.envelope
    stand_ins = {symbol: x + sp.Dummy() for symbol in (envelope.optimiser, envelope.field)}
    stand_ins |= dict.fromkeys(expr.atoms(AddedHeight) | {Convex(envelope.optimiser)}, x**2 + sp.Dummy())
    return degree(expr.xreplace(stand_ins))


def _check_observable(name: str, observable: sp.Expr, term: Term) -> None:
    random = (term.envelope.optimiser, term.envelope.field)
    measures = observable.atoms(Mean, Wrong, NonZero)
    for measure in sorted(measures, key=str):
        subject = measure.args[0]
        if isinstance(measure, Mean) and _degree(subject, term) > 2:
            raise InputError(
                f"The observable {name} holds {measure}. Mean takes the objective's convex functions, and quadratics "
                f"in {random[0]} and {random[1]}."
            )
        if not isinstance(measure, Mean) and subject not in random:
            raise InputError(f"The observable {name} holds {measure}. That takes {random[0]} or {random[1]} alone.")
    if observable.xreplace({measure: sp.Dummy() for measure in measures}).has(*random, AddedHeight):
        raise InputError(f"The observable {name} is random. Put {random[0]} and {random[1]} inside a Mean.")
