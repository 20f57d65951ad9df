"""The parts from which a free energy is written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import sympy as sp

from saddlemix.derive.indices import Index, name_of
from saddlemix.derive.matrices import mentions, total
from saddlemix.errors import InputError, unknown_name
from saddlemix.problem.formula import Role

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


class AddedHeight(sp.Symbol):
    """The value, at the optimiser, of the function in `Envelope.added` whose weight has this name."""


class Mean(sp.Function):
    """The mean of an expression of an envelope's optimiser and field."""


class Wrong(sp.Function):
    """The chance that an envelope's optimiser or field picks the wrong class. A tie counts half."""


class NonZero(sp.Function):
    """The chance that an entry of an envelope's optimiser is not 0."""


class Below(sp.Function):
    """Below(x, at, slope): the chance that the optimiser x is at most `at`, where the function has that right slope."""


MEASURES = (Mean, Wrong, NonZero, Below)


@dataclass(frozen=True)
class Envelope:
    """E opt_x objective(x, field), for a Gaussian field.

    The objective is a multiple of Convex(x), plus a quadratic in x and the field. It is convex or concave
    in x, and `opt` is the minimum or maximum accordingly. Convex(x) includes each function that is `added`, times
    its weight, which is one of the term's arguments.
    """

    objective: sp.Expr
    optimiser: sp.Symbol
    field: sp.Symbol
    mean: sp.Expr
    variance: sp.Symbol
    added: tuple[tuple[sp.Symbol, sp.Expr], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "mean", _expression(self.mean))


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

    def __post_init__(self) -> None:
        object.__setattr__(self, "weight", _expression(self.weight))
        for name in ("arguments", "observables"):
            object.__setattr__(self, name, {key: _expression(value) for key, value in getattr(self, name).items()})

    def __hash__(self) -> int:
        return hash((self.name, self.weight, self.envelope, *self.arguments.items(), *self.observables.items()))

    @property
    def sites(self) -> list[Index]:
        return [] if self.site is None else [self.site]

    def rewritten(self, rule: Rewrite) -> Self:
        return replace(
            self,
            weight=rule(self.weight),
            envelope=replace(self.envelope, objective=rule(self.envelope.objective)),
            arguments={symbol: rule(value) for symbol, value in self.arguments.items()},
            observables={name: rule(value) for name, value in self.observables.items()},
        )

    def with_arguments(self, **changes: Rewrite) -> Self:
        """The term with some arguments, by name, replaced by a function of what they were."""
        known = {symbol.name: symbol for symbol in self.arguments}
        for name in changes.keys() - known.keys():
            raise unknown_name(f"argument of the {self.name} term:", name, known)
        changed = {known[name]: change(self.arguments[known[name]]) for name, change in changes.items()}
        return replace(self, arguments={**self.arguments, **changed})

    def observing(self, **observables: sp.Expr) -> Self:
        return replace(self, observables={**self.observables, **observables})

    def summed(self, value: sp.Expr) -> sp.Expr:
        return total(self.weight * value, self.site)


@dataclass(frozen=True)
class FreeEnergy:
    """f = extr [coupling + loss + penalty + further terms].

    The coupling is any function of the order parameters and their conjugates. The loss term depends on order
    parameters only, the penalty term on conjugates only, and a further term on either. An order parameter
    without a conjugate, such as the bias, gives a condition; those come last.

    The first conjugates belong to the first order
    parameters, in the order m̂, Q̂, V̂ to m, Q, V. Order parameters declared `positive` are solved for in logarithms,
    and the first of them is a variance. The conjugates in their places must be positive too.
    """

    order_parameters: tuple[sp.Expr, ...]
    conjugates: tuple[sp.Expr, ...]
    positive: frozenset[str]
    coupling: sp.Expr
    loss: Term
    penalty: Term
    further: tuple[Term, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "coupling", _expression(self.coupling))

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.loss, self.penalty, *self.further

    @property
    def named(self) -> dict[str, Term]:
        return {term.name: term for term in self.terms}

    @property
    def unknowns(self) -> tuple[sp.Expr, ...]:
        return *self.order_parameters, *self.conjugates

    def role_of(self, term: Term) -> Role:
        """The half of the equations that a term belongs to."""
        if term.name in ("loss", "penalty"):
            return "loss" if term.name == "loss" else "penalty"
        parts = sp.Tuple(term.weight, term.envelope.objective, *term.arguments.values())
        return "penalty" if mentions(parts, [*map(name_of, self.conjugates)]) else "loss"

    def with_pair(self, parameter: sp.Expr, conjugate: sp.Expr, coupling: sp.Expr, *, positive: bool) -> Self:
        """The free energy with one more order parameter and its conjugate, and the term that couples them."""
        paired = len(self.conjugates)
        return replace(
            self,
            order_parameters=(*self.order_parameters[:paired], parameter, *self.order_parameters[paired:]),
            conjugates=(*self.conjugates, conjugate),
            positive=self.positive | {name_of(parameter)} if positive else self.positive,
            coupling=self.coupling + coupling,
        )

    def with_terms(self, **terms: Term) -> Self:
        """The free energy with these terms, each in the place of any that has its name."""
        named = self.named | {n: replace(term, name=n) for n, term in terms.items()}
        return replace(self, loss=named.pop("loss"), penalty=named.pop("penalty"), further=tuple(named.values()))

    def mapped(self, rule: Callable[[Term], Term]) -> Self:
        return self.with_terms(**{term.name: rule(term) for term in self.terms})

    def rewritten(self, rule: Rewrite) -> Self:
        return replace(self.mapped(lambda term: term.rewritten(rule)), coupling=rule(self.coupling))


def _expression(value: object) -> sp.Expr:
    """A number or a SymPy expression. Text is refused, since SymPy would run it."""
    try:
        return sp.sympify(value, strict=True)
    except sp.SympifyError:
        raise InputError(f"A part of a free energy is a number or a SymPy expression, not {value!r}.") from None
