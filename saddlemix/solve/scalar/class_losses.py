"""A different loss for each of two classes: the loss term is then the sum of two generated halves."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from saddlemix.halves import Faint, Given, Linearised, Tails
from saddlemix.solve.scalar.saddle import Side

_BY_SAMPLE = ("U", "C", "rho", "kappa", "y")


class ClassLosses:
    """A `HalfModule` that gives each kind of sample to the module of its label."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self.sides, first = sides, sides[0].module
        self.VARIABLES, self.RESULTS, self.POSITIVE = first.VARIABLES, first.RESULTS, first.POSITIVE
        self.AXES = first.AXES
        self.EXACT = all(side.module.EXACT for side in sides)

    def equations(self, given: Given, params: Given, level: int) -> Linearised:
        one, other = (side.module.equations(part, side.values(given), level) for side, part in self._parts(given))
        return Linearised(one.values + other.values, one.jacobian + other.jacobian)

    def observables(self, given: Given, params: Given, level: int) -> Given:
        one, other = (side.module.observables(part, side.values(given), level) for side, part in self._parts(given))
        return {name: one[name] + other[name] for name in one}

    def site_observables(self, given: Given, params: Given, level: int) -> Given:
        first = self.sides[0]  # no loss enters the error of a field
        return first.module.site_observables(given, first.values(given), level)

    @property
    def tails(self) -> Callable[[Given, Given, int], Tails] | None:
        return self._tails if all(side.module.tails for side in self.sides) else None

    @property
    def faint(self) -> Callable[[Given, Given, int], Faint] | None:
        return self._faint if all(side.module.faint for side in self.sides) else None

    def _faint(self, given: Given, params: Given, level: int) -> Faint:
        parts = [
            faint(part, side.values(given), level) for side, part in self._parts(given) if (faint := side.module.faint)
        ]
        unit = np.maximum(*(part.log_unit for part in parts))
        names = parts[0].results
        return Faint(unit, {n: sum(part.results[n] * np.exp(part.log_unit - unit) for part in parts) for n in names})

    def _tails(self, given: Given, params: Given, level: int) -> Tails:
        """Every site gets the segments of both losses, and those of the other loss have no mass there."""
        found = [side.module.tails(given, side.values(given), level) for side in self.sides if side.module.tails]
        log_masses = tuple(
            np.where(label * given["y"] > 0, log_mass, -np.inf)
            for label, tails in zip((-1, 1), found, strict=True)
            for log_mass in tails.log_masses
        )
        return Tails(found[0].weight, log_masses, found[0].slopes + found[1].slopes, found[0].linear + found[1].linear)

    def _parts(self, given: Given) -> Iterator[tuple[Side, Given]]:
        for label, side in zip((-1, 1), self.sides, strict=True):
            own = label * given["y"][:, 0] > 0
            yield side, {**given, **{name: given[name][own] for name in _BY_SAMPLE}}
