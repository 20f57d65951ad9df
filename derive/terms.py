"""The parts from which a free energy is written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import sympy as sp

from saddlemix.derive.indices import Index, total

Rewrite = Callable[[sp.Expr], sp.Expr]


class Dot(sp.Function):
    """Dot(a, b) = aᵀb."""


class Trace(sp.Function):
    """Trace(A, B) = tr AB."""


class Form(sp.Function):
    """Form(A, x) = xᵀAx."""


class Inverse(sp.Function):
    """The inverse of a matrix."""


class Kron(sp.Function):
    """Kron(A, B) = A ⊗ B, with A over outputs and B over coordinates."""


class Convex(sp.Function):
    """The convex function in an envelope: the loss or the penalty, whichever is put in later."""


class Mean(sp.Function):
    """The mean of an expression of an envelope's optimiser and field."""


class Wrong(sp.Function):
    """The chance that an envelope's optimiser or field picks the wrong class. A tie counts half."""


class NonZero(sp.Function):
    """The chance that an entry of an envelope's optimiser is not 0."""


@dataclass(frozen=True)
class Envelope:
    """E opt_x objective(x, field), for a Gaussian field.

    The objective is a multiple of Convex(x), plus a quadratic in x and the field. It is convex or concave
    in x, and `opt` is the minimum or maximum accordingly.
    """

    objective: sp.Expr
    optimiser: sp.Symbol
    field: sp.Symbol
    mean: sp.Expr
    variance: sp.Symbol


@dataclass(frozen=True)
class Term:
    """Σ_site weight·envelope, where `arguments` ties the envelope's symbols to the order parameters.

    An observable is an expression of `Mean`, `Wrong` and `NonZero`, at one site or summed over them.
    """

    name: str
    weight: sp.Expr
    site: Index | None
    envelope: Envelope
    arguments: Mapping[sp.Symbol, sp.Expr]
    observables: Mapping[str, sp.Expr] = field(default_factory=dict)

    def rewritten(self, rule: Rewrite) -> Self:
        return replace(
            self,
            weight=rule(self.weight),
            envelope=replace(self.envelope, objective=rule(self.envelope.objective)),
            arguments={symbol: rule(value) for symbol, value in self.arguments.items()},
            observables={name: rule(value) for name, value in self.observables.items()},
        )

    def summed(self, value: sp.Expr) -> sp.Expr:
        return total(self.weight * value, self.site)


@dataclass(frozen=True)
class FreeEnergy:
    """f = extr [coupling + loss + penalty].

    The coupling is bilinear in the order parameters and their conjugates. The loss term depends on order
    parameters only, and the penalty term on conjugates only. An order parameter that is missing from the
    coupling, such as the bias, gives a condition. Those declared `positive` are solved for in logarithms.
    """

    order_parameters: tuple[sp.Expr, ...]
    conjugates: tuple[sp.Expr, ...]
    positive: frozenset[str]
    coupling: sp.Expr
    loss: Term
    penalty: Term

    def rewritten(self, rule: Rewrite) -> Self:
        return replace(
            self, coupling=rule(self.coupling), loss=self.loss.rewritten(rule), penalty=self.penalty.rewritten(rule)
        )
