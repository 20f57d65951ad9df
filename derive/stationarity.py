"""Stationarity of the free energy: the saddle-point equations and the observables, as one list of steps.

The equations fall into two halves. Varying the order parameters gives the conjugates from the loss term, and
varying the conjugates gives the order parameters from the penalty term. Both are written in the derivatives
of the term's envelope, so neither depends on which convex function is in it. Every printer reads these steps.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import sympy as sp

from saddlemix.derive.calculus import gradient
from saddlemix.derive.indices import COLUMN, ROW, entry, indices_of, name_of, renumbered
from saddlemix.derive.matrices import expanded, mentions, paired, renamed, replaced, total
from saddlemix.derive.means import Means, Steps, changes, derivative_symbol, graph_means
from saddlemix.derive.terms import FreeEnergy, Rewrite, Term

Parts = dict[tuple[int, ...], sp.Expr]  # first and second derivatives, by the numbers of the variables
ENERGY = entry("free_energy")  # among a half's observables, its share of it


class Source(NamedTuple):
    """A result is `factor` times the term's derivative by `variable`."""

    variable: sp.Expr
    factor: sp.Expr


@dataclass(frozen=True)
class Half:
    """One term's share of the other half's variables, and of conditions such as `b_condition`, which must vanish.

    Under a coupling that is not bilinear, every variable has a condition, to which the coupling adds its own part.
    """

    term: Term
    variables: tuple[sp.Expr, ...]
    means: Means
    equations: Steps
    sources: Mapping[sp.Expr, Source]  # of each equation
    observables: Steps

    @property
    def steps(self) -> Steps:
        """Everything, from the variables to the observables."""
        return {**self.term.arguments, **self.means.steps, **self.equations, **self.observables}

    def linearised(self, *inputs: str) -> Steps:
        """The equations and their differentials, which is how matrices take their Jacobian. `inputs` may move too."""
        arguments = dict(self.term.arguments)
        moved = changes(arguments, map(name_of, self.variables))
        varying = [*inputs, *map(name_of, [*self.variables, *self.means.linearised])]
        return arguments | moved | self.means.linearised | self.equations | changes(self.equations, varying)

    def without(self, names: Collection[str]) -> Half:
        """Without the equations and observables of these names."""
        equations, observables = (
            {s: v for s, v in steps.items() if name_of(s) not in names} for steps in (self.equations, self.observables)
        )
        return replace(self, equations=equations, observables=observables)

    def rewritten(self, rule: Rewrite) -> Half:
        """With a pass applied to every step. A term whose symbols lose their index loses its site."""

        def steps(old: Mapping[sp.Expr, sp.Expr]) -> Steps:
            return {rule(symbol): rule(value) for symbol, value in old.items()}

        term, envelope = self.term, self.term.envelope
        parts = {
            name: rule(getattr(envelope, name)) for name in ("objective", "optimiser", "field", "mean", "variance")
        }
        term = replace(
            term,
            weight=rule(term.weight),
            site=term.site if indices_of(rule(derivative_symbol(term))) else None,
            envelope=replace(envelope, **parts),
            arguments=steps(term.arguments),
            observables={
                name: value.xreplace({a: rule(a) for a in value.atoms(sp.Indexed)})
                for name, value in term.observables.items()
            },
        )
        means = Means(steps(self.means.steps), {}, {}, tuple(map(rule, self.means.setting)))
        return Half(term, tuple(map(rule, self.variables)), means, steps(self.equations), {}, steps(self.observables))

    def slopes(self, argument: sp.Expr) -> list[sp.Expr]:
        """An argument's derivative by each variable."""
        return [gradient(self.term.arguments[argument], renumbered(variable, COLUMN)) for variable in self.variables]

    @cached_property
    def direct(self) -> Parts:
        """What the term's derivatives by one or two numbers hold besides the chain rule through `slopes`.

        That is the work of curved arguments, and of a weight that moves.
        """
        term, parts = self.term, derivatives(self.term.summed(derivative_symbol(self.term)), self.variables)
        for row, variable in enumerate(renumbered(variable, ROW) for variable in self.variables):
            force, rate = _through_arguments(term, variable), gradient(term.weight, variable)
            for column, other in enumerate(renumbered(other, COLUMN) for other in self.variables):
                parts[row, column] += gradient(force, other) + _through_arguments(replace(term, weight=rate), other)
        return {numbers: part for numbers, part in parts.items() if part != 0}


@lru_cache(maxsize=64)
def half_of(energy: FreeEnergy, term: Term) -> Half:
    """For any convex function of one number."""
    return half_with(energy, term, graph_means(term))


def half_with(energy: FreeEnergy, term: Term, means: Means, added: sp.Expr = sp.S.Zero) -> Half:
    """A function of the term's variables may be `added` to it."""
    is_loss = energy.role_of(term) == "loss"
    variables = energy.order_parameters if is_loss else energy.conjugates
    results = energy.conjugates if is_loss else energy.order_parameters
    contribution = term.summed(derivative_symbol(term)) + added
    partners, equations, sources = partners_of(energy) or {}, {}, {}
    for variable in variables:
        result, scale = partners.get(variable, (renamed(variable, f"{name_of(variable)}_condition"), -sp.S.One))
        row = renumbered(variable, ROW)
        force = _through_arguments(term, row) + gradient(contribution, row)  # the weight may move too
        equations[result] = renumbered(expanded(-force / renumbered(scale, ROW)), 0)
        sources[result] = Source(variable, -1 / scale)
    ordered = sorted(equations, key=lambda symbol: results.index(symbol) if symbol in results else len(results))
    values = {name: replaced(value, means.measured) for name, value in term.observables.items()}
    values["free_energy"] = contribution + (energy.coupling if term.name == "penalty" else 0)
    observables = {entry(name, *indices_of(value)): value for name, value in values.items()}
    return Half(term, variables, means, {symbol: equations[symbol] for symbol in ordered}, sources, observables)


def is_condition(result: sp.Expr) -> bool:
    return name_of(result).endswith("_condition")


@lru_cache(maxsize=64)
def partners_of(energy: FreeEnergy) -> dict[sp.Expr, tuple[sp.Expr, sp.Expr]] | None:
    """For each unknown, its partner in the coupling, and their factor. None unless the coupling is just such pairs."""
    names, found = [*map(name_of, energy.unknowns)], {}
    for unknown in energy.unknowns:
        slope = renumbered(gradient(energy.coupling, renumbered(unknown, ROW)), 0)
        if slope == 0:
            continue
        others = energy.conjugates if unknown in energy.order_parameters else energy.order_parameters
        partner = next((other for other in others if slope.has(other)), unknown)
        scale = replaced(slope, {partner: sp.S.One})
        if partner == unknown or mentions(scale, names) or expanded(scale * partner) != slope:
            return None
        found[unknown] = partner, scale
    return found


def without_one_sided(energy: FreeEnergy) -> tuple[FreeEnergy, dict[str, sp.Expr]]:
    """Take out the coupling's parts that hold the variables of only one half. They are returned by that half's term."""
    parts, own = sp.Add.make_args(energy.coupling), {}
    for name, others in (("penalty", energy.order_parameters), ("loss", energy.conjugates)):
        own[name] = sp.Add(*(part for part in parts if not mentions(part, [*map(name_of, others)])))
        parts = [part for part in parts if mentions(part, [*map(name_of, others)])]
    return replace(energy, coupling=sp.Add(*parts)), own


def derivatives(expr: sp.Expr, variables: Sequence[sp.Expr]) -> Parts:
    parts: Parts = {}
    for row, variable in enumerate(variables):
        parts[row,] = slope = gradient(expr, renumbered(variable, ROW))
        parts |= {(row, column): gradient(slope, renumbered(other, COLUMN)) for column, other in enumerate(variables)}
    return parts


def _through_arguments(term: Term, variable: sp.Expr) -> sp.Expr:
    """The term's gradient at a fixed weight. With the envelope's own gradients held fixed, it is that of a tangent."""
    products = (paired(derivative_symbol(term, symbol), value) for symbol, value in term.arguments.items())
    return total(expanded(term.weight * gradient(sp.Add(*products), variable)), term.site)
