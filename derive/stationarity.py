"""Stationarity of the free energy: the saddle-point equations, their Jacobians, and the observables.

The equations fall into two halves. Varying the order parameters gives the conjugates from the loss term, and
varying the conjugates gives the order parameters from the penalty term. Both are written in the derivatives
of the term's envelope, so neither depends on which convex function is in it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import sympy as sp

from saddlemix.derive.indices import Rules, derivative, entry, indices_of, name_of
from saddlemix.derive.terms import Below, FreeEnergy, Mean, NonZero, Term, Wrong

# Copies 0 and 1 of an index are for sums, and these for the rows and columns of a Jacobian.
ROW, COLUMN = 2, 3


@dataclass(frozen=True)
class Equation:
    """result = value, which is `factor` times the term's derivative by `variable`. With no result, 0 = value."""

    variable: sp.Expr
    result: sp.Expr | None
    value: sp.Expr
    factor: sp.Expr

    @property
    def name(self) -> str:
        return f"{name_of(self.variable)}_condition" if self.result is None else name_of(self.result)


@dataclass(frozen=True)
class Half:
    term: Term
    variables: tuple[sp.Expr, ...]
    equations: tuple[Equation, ...]
    derivatives: Mapping[sp.Expr, tuple[sp.Symbol, ...]]  # symbol → the arguments it is the derivative by
    observables: Mapping[str, sp.Expr]
    measured: Mapping[sp.Expr, sp.Expr]  # symbol in `observables` → the Mean, Wrong or NonZero that it is

    def slopes(self, argument: sp.Symbol) -> list[sp.Expr]:
        """An argument's derivative by each variable."""
        return [derivative(self.term.arguments[argument], renumbered(variable, COLUMN)) for variable in self.variables]

    def direct(self) -> dict[tuple[int, ...], sp.Expr]:
        """What the term's derivatives by one or two variables hold besides the chain rule through `slopes`.

        That is the work of curved arguments, and of a weight that moves. The keys are the variables' numbers.
        """
        contribution, rule = self.term.summed(envelope_symbol(self.term)), _chain_rule(self.term)
        parts: dict[tuple[int, ...], sp.Expr] = {}
        for row, variable in enumerate(renumbered(variable, ROW) for variable in self.variables):
            parts[row,] = derivative(contribution, variable)
            force = derivative(contribution, variable, rule)
            for column, other in enumerate(self.variables):
                parts[row, column] = derivative(force, renumbered(other, COLUMN), rule)
        return {numbers: part for numbers, part in parts.items() if part != 0}


def loss_half(energy: FreeEnergy) -> Half:
    return _half(energy, energy.loss, energy.order_parameters, energy.conjugates, sp.S.Zero)


def penalty_half(energy: FreeEnergy) -> Half:
    return _half(energy, energy.penalty, energy.conjugates, energy.order_parameters, energy.coupling)


def renumbered(symbol: sp.Expr, number: int) -> sp.Expr:
    return symbol.xreplace({index: index.copy_number(number) for index in indices_of(symbol)})


def envelope_symbol(term: Term, by: Sequence[sp.Symbol] = ()) -> sp.Expr:
    """Ψ of this term at one site, or its derivative by some of its arguments."""
    ordered = sorted(by, key=list(term.arguments).index)
    return _at_site(term, "_".join(["Psi", term.name, *(symbol.name for symbol in ordered)]))


def _at_site(term: Term, name: str) -> sp.Expr:
    return entry(name, *([] if term.site is None else [term.site]))


def _up_to_second_order(term: Term) -> list[tuple[sp.Symbol, ...]]:
    return [by for order in range(3) for by in combinations_with_replacement(term.arguments, order)]


def _chain_rule(term: Term) -> Rules:
    pairs = [(envelope_symbol(term, [symbol]), value) for symbol, value in term.arguments.items()]
    return {envelope_symbol(term): pairs}


def _half(
    energy: FreeEnergy, term: Term, variables: Sequence[sp.Expr], results: Sequence[sp.Expr], share: sp.Expr
) -> Half:
    contribution = term.summed(envelope_symbol(term))
    equations = []
    for variable in (renumbered(variable, ROW) for variable in variables):
        force = derivative(contribution, variable, _chain_rule(term))
        partner = derivative(energy.coupling, variable)
        if partner == 0:
            equations.append(Equation(variable, None, force, sp.S.One))
        else:
            scale, result = partner.as_independent(*(renumbered(r, ROW) for r in results), as_Add=False)
            equations.append(Equation(variable, result, sp.expand_mul(-force / scale, deep=False), -1 / scale))
    names = [name_of(result) for result in results]
    equations.sort(key=lambda equation: names.index(equation.name) if equation.name in names else len(names))

    nodes = sorted(
        {n for value in term.observables.values() for n in value.atoms(Mean, Wrong, NonZero, Below)}, key=str
    )
    labels = _distinct([_label(node, term) for node in nodes])
    symbols = {node: _at_site(term, label) for node, label in zip(nodes, labels, strict=True)}
    observables = {name: value.xreplace(symbols) for name, value in term.observables.items()}
    return Half(
        term,
        tuple(variables),
        tuple(equations),
        {envelope_symbol(term, by): by for by in _up_to_second_order(term)},
        observables | {"free_energy": share + contribution},
        {symbol: node for node, symbol in symbols.items()},
    )


def _label(node: sp.Expr, term: Term) -> str:
    subject = str(node.args[0]).replace("Convex", term.name)
    return "_".join([type(node).__name__.lower(), *"".join(c if c.isalnum() else " " for c in subject).split()])


def _distinct(labels: Sequence[str]) -> list[str]:
    """A label keeps no signs, so h + omega and h - omega share one."""
    return [label + "_again" * labels[:place].count(label) for place, label in enumerate(labels)]
