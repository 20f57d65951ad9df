"""Check a user's free energy against what the calculus covers, and put its objectives in the form that it takes.

That form is a multiple of one convex function, plus a quadratic in the optimiser and the field, in which only the
envelope's arguments vary.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from keyword import iskeyword
from typing import Literal

import sympy as sp
from sympy.core.function import AppliedUndef

from saddlemix.derive.calculus import gradient
from saddlemix.derive.indices import ROW, Index, indices_of, name_of, renumbered
from saddlemix.derive.matrices import SIZE, Matrix, SymmetricMatrix, mentions
from saddlemix.derive.pieces import degree, x
from saddlemix.derive.stationarity import partners_of, without_one_sided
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
from saddlemix.problem.formula import Formula
from saddlemix.specialise.statements import is_reserved

_ABSTRACT = (Dot, Form, Inverse, Kron, Trace)
_FOREIGN = (sp.MatrixExpr, sp.MatrixBase, sp.Determinant, sp.Trace)
_UNEVALUATED = (AppliedUndef, sp.Derivative, sp.Integral, sp.Limit, sp.Product, sp.Sum)
# What a free energy is written in. `FREE_ENERGY` itself is "whole": no rule has given it a structure yet.
Algebra = Literal["numbers", "matrices", "whole"]


def algebra_of(energy: FreeEnergy) -> Algebra:
    if not isinstance(energy, FreeEnergy):
        raise InputError("energy must be a saddlemix.derive.FreeEnergy.")
    if (energy.loss.name, energy.penalty.name) != ("loss", "penalty"):
        raise InputError('The first two terms must be named "loss" and "penalty".')
    return "whole" if whole_of(energy).has(*_ABSTRACT) else "matrices" if whole_of(energy).has(Matrix) else "numbers"


def check_functions(algebra: Algebra, functions: Mapping[str, Formula]) -> None:
    if algebra == "numbers" and any(formula.form == "scores" for formula in functions.values()):
        raise InputError('A loss of the scores needs many outputs, and this free energy has one. Use "logistic".')
    for name, formula in functions.items() if algebra == "matrices" else ():
        needed = functions["loss"].given if formula.role == "loss" else "ridge"
        if name != formula.role and formula.given != needed:
            raise InputError(f'With matrices, the function of the {name} term must be "{needed}".')


def prepared(energy: FreeEnergy) -> FreeEnergy:
    """Raises an `InputError` that names any part which is not supported."""
    if not energy.positive:
        raise InputError("At least one order parameter, a variance, must be declared positive.")
    _check_nodes(energy)
    if (algebra := algebra_of(energy)) == "whole":
        return energy
    exact = {number: sp.Rational(repr(float(number))) for number in whole_of(energy).atoms(sp.Float)}
    energy = energy.rewritten(lambda expr: expr.xreplace(exact))
    _check_coupling(energy)
    if algebra == "matrices":
        _check_matrices(energy)
        return energy
    spare = (sp.Symbol(f"tau{n}", positive=True) for n in count(1) if f"tau{n}" not in _names(whole_of(energy)))
    return energy.mapped(lambda term: _prepared_term(_apart(term, energy), energy, spare))


def input_names(energy: FreeEnergy) -> frozenset[str]:
    """The symbols to which the free energy itself gives no value."""
    bound = [*energy.unknowns, *whole_of(energy).atoms(AddedHeight), SIZE]
    for term in energy.terms:
        bound += [term.envelope.optimiser, term.envelope.field, *term.arguments]
    return frozenset(_names(whole_of(energy)) - {*map(name_of, bound), "height"})


def symbols_of(energy: FreeEnergy) -> list[sp.Expr]:
    """The inputs that are arrays or matrices."""
    names = input_names(energy)
    return sorted(
        (symbol for symbol in whole_of(energy).atoms(sp.Indexed, Matrix) if name_of(symbol) in names), key=str
    )


def whole_of(energy: FreeEnergy) -> sp.Tuple:
    parts = [energy.coupling, *energy.unknowns]
    for term in energy.terms:
        parts += [term.weight, term.envelope.objective, term.envelope.mean, term.envelope.variance]
        parts += [*term.arguments, *term.arguments.values(), *term.observables.values()]
    return sp.Tuple(*parts)


def _names(expr: sp.Basic) -> set[str]:
    return {name_of(symbol) for symbol in expr.atoms(sp.Symbol, sp.Indexed, Matrix) if not isinstance(symbol, Index)}


def _check_nodes(energy: FreeEnergy) -> None:
    for node in sp.preorder_traversal(whole_of(energy)):
        if isinstance(node, _FOREIGN):
            raise InputError(
                f"The free energy holds SymPy's {type(node).__name__}, whose derivatives cannot be trusted. "
                "Write matrices with Matrix, SymmetricMatrix, inner and tr from saddlemix.derive."
            )
        if isinstance(node, _UNEVALUATED):
            raise InputError(f"The free energy holds {node}, which has no value. A sum over an index is a Total.")
    for term in energy.further:
        if not (term.name.isascii() and term.name.isalpha()):
            raise InputError(f"A term's name is a word of plain letters, and {term.name!r} is not.")
    own = [symbol for term in energy.terms for symbol in (term.envelope.optimiser, term.envelope.field)]
    observables = {name for term in energy.terms for name in term.observables}
    for name in sorted({*_names(whole_of(energy)) - {*map(name_of, own)}, *observables}):
        if not (name.isascii() and name.isidentifier()) or iskeyword(name):
            raise InputError(f"The symbol {name!r} must be named like a Python variable, such as P_hat.")
        if is_reserved(name):
            raise InputError(f"Generated code uses the name {name!r} itself. Give that symbol another one.")


def _check_coupling(energy: FreeEnergy) -> None:
    paired = len(energy.conjugates)
    for place, unknown in enumerate(energy.unknowns):
        others = energy.conjugates if unknown in energy.order_parameters else energy.order_parameters
        is_joined = mentions(gradient(energy.coupling, renumbered(unknown, ROW)), [*map(name_of, others)])
        if is_joined == (paired <= place < len(energy.order_parameters)):
            raise InputError(
                f"The coupling must join each conjugate to the first {paired} order parameters, and to no other. "
                f"It {'joins' if is_joined else 'does not join'} {name_of(unknown)}."
            )


def _check_matrices(energy: FreeEnergy) -> None:
    if partners_of(without_one_sided(energy)[0]) is None:
        raise InputError("With matrices, the part of the coupling that joins the two halves must be bilinear.")
    if apart := [term.name for term in energy.further if term.site != energy.named[energy.role_of(term)].site]:
        raise InputError(f"With matrices, the {apart[0]} term must sum over the same index as the first of its half.")
    if len(biases := energy.order_parameters[len(energy.conjugates) :]) > 1 or any(map(indices_of, biases)):
        raise InputError("With matrices, one vector at most may be without a conjugate.")
    for variable in energy.order_parameters:
        if isinstance(variable, Matrix) and isinstance(variable, SymmetricMatrix) != (variable.name in energy.positive):
            raise InputError(f"The matrix {variable.name} must be both symmetric and declared positive, or neither.")
    for term in energy.terms:
        if moving := sorted(_names(sp.Tuple(term.weight, term.envelope.objective)) & {*map(name_of, energy.unknowns)}):
            raise InputError(f"With matrices, {moving[0]} may enter the {term.name} term only through its arguments.")


def _apart(term: Term, energy: FreeEnergy) -> Term:
    """A further term's arguments take its number, so that the printed equations tell them from another's."""
    if (number := list(energy.named).index(term.name)) < 2:
        return term
    names = {symbol: sp.Symbol(f"{symbol.name}{number}", **symbol.assumptions0) for symbol in term.arguments}
    term, envelope = term.rewritten(lambda expr: expr.xreplace(names)), term.envelope
    envelope = replace(term.envelope, mean=envelope.mean.xreplace(names), variance=envelope.variance.xreplace(names))
    return replace(
        term, envelope=envelope, arguments={names[symbol]: value for symbol, value in term.arguments.items()}
    )


def _prepared_term(term: Term, energy: FreeEnergy, spare: Iterator[sp.Symbol]) -> Term:
    envelope, sides = term.envelope, (energy.order_parameters, energy.conjugates)
    own, foreign = sides if energy.role_of(term) == "loss" else sides[::-1]
    used = _names(sp.Tuple(term.weight, envelope.objective, *term.arguments.values()))
    if misplaced := sorted(used & {*map(name_of, foreign)}):
        raise InputError(f"{misplaced[0]} belongs in the other half, not in the {term.name} term.")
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
    if optimiser != envelope.field and quadratic.diff(optimiser, envelope.field) == 0:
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
