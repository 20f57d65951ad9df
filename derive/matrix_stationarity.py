"""Stationarity with matrix order parameters: each half of the equations, as steps of a computation."""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from saddlemix.derive.indices import entry, indices_of, name_of
from saddlemix.derive.matrices import expanded, gradient, inner, renamed, summed
from saddlemix.derive.matrix_envelope import (
    Means,
    Steps,
    changes,
    derivative_symbol,
    quadratic_means,
    replaced,
    sampled_means,
)
from saddlemix.derive.stationarity import ROW, renumbered
from saddlemix.derive.terms import FreeEnergy, Term


@dataclass(frozen=True)
class MatrixHalf:
    """`equations` gives the other half's variables, and conditions such as `b_condition`, which must vanish."""

    term: Term
    variables: tuple[sp.Expr, ...]
    means: Means
    equations: Steps
    observables: Steps

    @property
    def steps(self) -> Steps:
        """Everything, from the variables to the observables."""
        return {**self.term.arguments, **self.means.steps, **self.equations, **self.observables}

    @property
    def linearised(self) -> Steps:
        """The equations and their differentials."""
        arguments = dict(self.term.arguments)
        moved = changes(arguments, map(name_of, self.variables))
        varying = map(name_of, [*self.variables, *self.means.linearised])
        return arguments | moved | self.means.linearised | self.equations | changes(self.equations, varying)


def loss_half(energy: FreeEnergy, quadratic: sp.Expr | None, order: int = 0) -> MatrixHalf:
    """In closed form for a `quadratic` function of the vector x, and for any convex loss otherwise.

    `order` is the power of ε that a limit leaves on the function.
    """
    means = _means(energy.loss, quadratic, order)
    return _half(energy, energy.loss, means, energy.order_parameters, energy.conjugates, sp.S.Zero)


def penalty_half(energy: FreeEnergy, quadratic: sp.Expr | None, order: int = 0) -> MatrixHalf:
    means = _means(energy.penalty, quadratic, order)
    return _half(energy, energy.penalty, means, energy.conjugates, energy.order_parameters, energy.coupling)


def _means(term: Term, quadratic: sp.Expr | None, order: int) -> Means:
    return sampled_means(term) if quadratic is None else quadratic_means(term, quadratic, order)


def _half(
    energy: FreeEnergy,
    term: Term,
    means: Means,
    variables: Sequence[sp.Expr],
    results: Sequence[sp.Expr],
    share: sp.Expr,
) -> MatrixHalf:
    # With its gradients held fixed, this has the same first derivatives as the term.
    tangent = sp.Add(
        *(
            summed(
                term.weight * (sp.Mul if symbol.is_commutative else inner)(derivative_symbol(term, symbol), value),
                term.site,
            )
            for symbol, value in term.arguments.items()
        )
    )
    equations = {}
    for variable in (renumbered(variable, ROW) for variable in variables):
        force, partner = gradient(tangent, variable), gradient(energy.coupling, variable)
        if partner == 0:
            equations[renamed(variable, f"{name_of(variable)}_condition")] = force
        else:
            (result,) = (row for row in (renumbered(result, ROW) for result in results) if partner.has(row))
            equations[result] = expanded(-force / replaced(partner, {result: sp.S.One}))
    values = {name: replaced(value, means.measured) for name, value in term.observables.items()}
    values["free_energy"] = share + summed(term.weight * derivative_symbol(term), term.site)
    observables = {entry(name, *indices_of(value)): value for name, value in values.items()}
    return MatrixHalf(term, tuple(variables), means, {_plain(s): _plain(v) for s, v in equations.items()}, observables)


def _plain(expr: sp.Expr) -> sp.Expr:
    """An equation's row index as the plain letter."""
    return expr.xreplace({index: index.copy_number(0) for index in indices_of(expr)})
