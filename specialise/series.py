"""A series, as people read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from math import inf
from typing import cast

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from saddlemix.arrays import Array
from saddlemix.derive.functions import Parameter
from saddlemix.derive.rescaling import epsilon
from saddlemix.specialise import typeset
from saddlemix.specialise.display import substituted

_DIGITS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """An observable in powers of the distance ε from a point, which is the quantity's inverse if that is infinite."""

    observable: str
    quantity: str
    at: float
    side: int  # from which the quantity approaches `at`
    terms: Mapping[Fraction, float]  # by the power of ε
    closed: Mapping[Fraction, sp.Expr] = field(default_factory=dict)  # those that have a closed form
    values: Mapping[sp.Symbol, float] = field(default_factory=dict)  # of the symbols in those
    roots: Mapping[sp.Symbol, sp.Expr] = field(default_factory=dict)  # what vanishes at each that is no input
    unknowns: Mapping[str, Mapping[Fraction, float]] = field(default_factory=dict)  # the series of each
    notes: tuple[str, ...] = ()

    @property
    def powers(self) -> Array:
        """Those of the quantity, less `at` if that is finite."""
        return np.array([float(-power if self.at == inf else power) for power in self.terms])

    @property
    def coefficients(self) -> Array:
        """About the upper end of a range, the quantity is subtracted from `at` in a fractional power."""
        return np.array(
            [
                term * (self.side if power.denominator == 1 else 1) ** power.numerator
                for power, term in self.terms.items()
            ]
        )

    @property
    def expr(self) -> sp.Expr:
        """In the quantity, and in the parameters wherever a coefficient is a formula of those alone."""
        closed = {power: term for power, term in self.closed.items() if not term.has(*self.roots)}
        return sp.Add(*(closed.get(p, sp.Float(term)) * self._distance ** sp.S(p) for p, term in self.terms.items()))

    def __call__(self, quantity: ArrayLike) -> Array:
        """Its value at the point's parameters."""
        given = np.asarray(quantity, dtype=float)
        distance = 1 / given if self.at == inf else self.side * (given - self.at)
        return cast(Array, np.asarray(sum(term * distance ** float(power) for power, term in self.terms.items()))[()])

    def latex(self) -> str:
        """An `align*` environment, which needs only amsmath."""
        first, *others = self._equations()
        return typeset.aligned(
            [typeset.latex_rows(first, r"\simeq"), [r for e in others for r in typeset.latex_rows(e)]]
        )

    def __str__(self) -> str:
        first, *others = self._equations()
        parts = [typeset.text(first, "~"), "\n  ".join(["where", *map(typeset.text, others)]) if others else ""]
        if len(self.closed) < len(self.terms) and self.unknowns:
            rows = (
                sp.Eq(sp.Symbol(name), _sum(terms, epsilon), evaluate=False) for name, terms in self.unknowns.items()
            )
            unit = typeset.text(sp.Eq(epsilon, self._distance, evaluate=False))
            parts.append(
                "\n  ".join([f"The numbers follow from the root. With {unit},", *(typeset.text(r, "~") for r in rows)])
            )
        notes = self.notes[bool(self.closed) and len(self.closed) == len(self.terms) :]
        return typeset.wrapped("\n\n".join(filter(None, [*parts, typeset.prose(notes)])))

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return self.latex()

    @property
    def _distance(self) -> sp.Expr:
        symbol = sp.Symbol(self.quantity, **{"positive" if self.quantity in ("alpha", "lam") else "real": True})
        return 1 / symbol if self.at == inf else self.side * (symbol - sp.nsimplify(self.at, rational=True))

    def _equations(self) -> list[sp.Eq]:
        """A coefficient that has a formula gets a name, and a line with its value."""
        names = {
            power: sp.Symbol(f"c{number}", real=True)
            for number, power in enumerate(self.terms)
            if power in self.closed and not self.closed[power].is_Number
        }
        shown = {power: names.get(power, self.closed.get(power, term)) for power, term in self.terms.items()}
        ours = {"alpha", "lam", "Delta", *map(str, self.roots)}
        typed = {s: Parameter(s.name, real=True) for s in self.values if s.name not in ours}
        pairs = [(sp.Symbol(self.observable), _sum(shown, self._distance))]
        pairs += [(name, substituted(self.closed[power], typed)) for power, name in names.items()]
        pairs += [(sp.S.Zero, substituted(height, typed)) for height in self.roots.values()]
        return [sp.Eq(left, right, evaluate=False) for left, right in pairs]


def _sum(terms: Mapping[Fraction, float | sp.Expr], distance: sp.Expr) -> sp.Expr:
    """In the order of the powers."""
    rounded = {
        power: sp.Float(term, _DIGITS) if isinstance(term, float) else term for power, term in terms.items() if term
    }
    parts = (
        sp.Mul(term, distance ** sp.S(power), evaluate=not distance.is_Add) if power else term
        for power, term in rounded.items()
    )
    return typeset.InOrder(*parts) if rounded else sp.S.Zero
