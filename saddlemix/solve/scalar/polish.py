"""Polish a root to many digits, by Newton's method on the derived steps, printed for mpmath."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np

from saddlemix.errors import ConvergenceError, InputError
from saddlemix.halves import Given
from saddlemix.solve.scalar.saddle import Saddle, Side

MAX_DIGITS = 500
_MOST_GUARD_DIGITS = 1000
_FINEST_LEVEL = 6

# From an mpmath context to the two halves and their inputs, at its precision.
Builder = Callable[[Any], tuple[Side, Side, dict[str, Any]]]


def checked_digits(digits: object) -> int:
    if not isinstance(digits, int | np.integer) or not 16 <= digits <= MAX_DIGITS:
        raise InputError(f"digits must be a whole number from 16 to {MAX_DIGITS}, not {digits!r}.")
    return int(digits)


def exact(mp: Any, values: Any) -> Any:
    """Floats as the numbers that were meant: 0.1 is 1/10, and 1/3 is a third."""

    def meant(value: float) -> Any:
        simple = Fraction(value).limit_denominator(10**6)
        # A large decimal has fractions that are closer to its double than it is.
        is_fraction = abs(simple - value) <= 5e-16 * abs(value) and float(f"{value:.14g}") != value
        ratio = simple if is_fraction else Fraction(repr(float(value)))
        return mp.mpf(ratio.numerator) / ratio.denominator

    return np.frompyfunc(meant, 1, 1)(values)


class Polisher:
    """For one point of a `system`, of which only the layout is used. A failure's message is its cause."""

    def __init__(self, build: Builder, system: Saddle, digits: int, spare_digits: int = 0) -> None:
        self.build, self.system, self.digits, self.spare_digits = build, system, digits, spare_digits
        self.mp, self.level = mpmath.mp.clone(), 0

    def observed(self, start: Given) -> dict[str, Any]:
        """The inputs, the unknowns, their conjugates and the observables, at the root near the unknowns in `start`."""
        given, _, _ = self._forces(self._root(start))
        sides = (self.loss, self.penalty)
        whole = [side.module.observables(given, side.values(given), self.level) for side in sides]
        at_sites = [side.module.site_observables(given, side.values(given), self.level) for side in sides]
        energy = {"free_energy": whole[0]["free_energy"] + whole[1]["free_energy"]}
        return {**whole[0], **whole[1], **at_sites[0], **at_sites[1], **energy, **given}

    def _root(self, start: Given) -> Any:
        mp, positive = self.mp, self.system.positive
        rough = np.hstack([np.ravel(start[name]) for name in self.system.unknowns.rows])
        variances = rough[self.system.variance]
        if variances.min() < 1e-100:
            raise ConvergenceError("W is 0 there, or too small for a starting point")
        unknowns = np.array([mp.mpf(value) for value in rough], dtype=object)
        self._prepare(guard=15 + max(0, int(-np.log10(variances.min()) / 2)))  # nodes must resolve a narrow Gaussian
        settled, is_exact = False, self.loss.module.EXACT and self.penalty.module.EXACT
        for _ in range(40):
            step, size, lost = self._step(unknowns)
            if lost + 10 > mp.dps - self.digits:
                self._prepare(guard=lost + 15)
                continue
            if size > 1e-4 and not is_exact:  # the start is better than that, so the quadrature is too coarse
                self.level += 1
            elif size > 0.1:
                break
            else:
                grown = [mp.exp(one) for one in step[positive] / unknowns[positive]] * unknowns[positive]
                unknowns = unknowns + step
                unknowns[positive] = grown
                # Newton's method and the quadrature both double the digits, so half of them are enough before a step.
                small = size < mp.mpf(10) ** (-(self.digits + 5) / 2)
                if small and (settled or is_exact):
                    return unknowns
                settled = small or size < 1e-9
                self.level += settled and not is_exact
            if self.level > _FINEST_LEVEL:
                break
        raise ConvergenceError("the digits did not settle")

    def _prepare(self, guard: int) -> None:
        if guard > _MOST_GUARD_DIGITS:
            raise ConvergenceError("its bias is too flat")
        self.mp.dps = self.digits + guard + self.spare_digits
        self.loss, self.penalty, self.data = self.build(self.mp)

    def _forces(self, unknowns: Any) -> tuple[dict[str, Any], Any, Any]:
        given, size = self.data | self.system.unknowns.split(unknowns[:, None]), len(unknowns)
        forces, jacobian = self.loss.module.equations(given, self.loss.values(given), self.level)
        return given | self.system.conjugates.split(forces), forces[:size, 0], jacobian[:size, :size, 0]

    def _step(self, unknowns: Any) -> tuple[Any, Any, int]:
        """Newton's step, its relative size, and the digits that rounding would take from it."""
        mp, system, paired, positive = self.mp, self.system, self.system.paired, self.system.positive
        given, forces, matrix = self._forces(unknowns)
        new, response = self.penalty.module.equations(given, self.penalty.values(given), self.level)
        matrix[:paired] = response[..., 0] @ matrix[:paired] - np.eye(paired, len(unknowns), dtype=int)
        residual = np.append(new[:, 0] - unknowns[:paired], forces[paired:])
        unit = np.abs(unknowns) + mp.sqrt(min(unknowns[system.variance]))
        unit[positive] = unknowns[positive]
        force = mp.sqrt(np.ravel(given.get("alpha", 1))[0] * abs(forces[system.variance].sum()))
        rows = np.append(unit[:paired], [force] * (len(unknowns) - paired))
        scaled = matrix * unit / rows[:, None]
        lost = mp.log10((max(unknowns[system.variance]) + 1) / min(np.abs(scaled).max(axis=1)))
        if lost + 10 > mp.dps - self.digits:
            return None, None, int(lost) + 1
        step = np.array(list(mp.lu_solve(mp.matrix(scaled.tolist()), mp.matrix(list(-residual / rows)))), dtype=object)
        return step * unit, np.abs(step).max(), 0
