"""Polish a root to many digits, by Newton's method on the derived steps, printed for mpmath."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import ConvergenceError
from saddlemix.halves import Given
from saddlemix.solve.scalar.saddle import Saddle, Side

_MOST_GUARD_DIGITS = 1000
_FINEST_LEVEL = 6


@dataclass(frozen=True)
class Precise:
    """The equations at one point, on arrays of objects: mpmath's numbers, or series. `system` gives their layout."""

    system: Saddle
    loss: Side
    penalty: Side
    data: Given

    @property
    def is_exact(self) -> bool:
        return self.loss.module.EXACT and self.penalty.module.EXACT

    def linearised(self, unknowns: Any, level: int) -> tuple[Any, Any, Any]:
        """The loss half's results, what must vanish, and its Jacobian."""
        given, forces, matrix = self._forces(unknowns, level)
        new, response = self.penalty.module.equations(given, self.penalty.values(given), level)
        paired = self.system.paired
        matrix[:paired] = response[..., 0] @ matrix[:paired] - np.eye(paired, len(unknowns), dtype=int).astype(object)
        return forces, np.append(new[:, 0] - unknowns[:paired], forces[paired:]), matrix

    def observed(self, unknowns: Any, level: int) -> dict[str, Any]:
        """The inputs, the unknowns, their conjugates and the observables."""
        given, sides = self._forces(unknowns, level)[0], (self.loss, self.penalty)
        whole = [side.module.observables(given, side.values(given), level) for side in sides]
        at_sites = [side.module.site_observables(given, side.values(given), level) for side in sides]
        energy = {"free_energy": whole[0]["free_energy"] + whole[1]["free_energy"]}
        return {**whole[0], **whole[1], **at_sites[0], **at_sites[1], **energy, **given}

    def _forces(self, unknowns: Any, level: int) -> tuple[dict[str, Any], Any, Any]:
        given, size = {**self.data, **self.system.unknowns.split(unknowns[:, None])}, len(unknowns)
        forces, jacobian = self.loss.module.equations(given, self.loss.values(given), level)
        return given | self.system.conjugates.split(forces), forces[:size, 0], jacobian[:size, :size, 0]


class Polisher:
    """`build` gives the equations at the precision of an mpmath context. A failure's message is its cause."""

    def __init__(self, build: Callable[[Any], Precise], system: Saddle, digits: int) -> None:
        self.build, self.system, self.digits = build, system, digits
        self.mp, self.level = mpmath.mp.clone(), 0

    def observed(self, rough: Array) -> dict[str, Any]:
        """`Precise.observed` at the root near these unknowns."""
        root = self._root(rough)
        return self.equations.observed(root, self.level)

    def _root(self, rough: Array) -> Any:
        mp, positive = self.mp, self.system.positive
        variances = rough[self.system.variance]
        if variances.min() < 1e-100:
            raise ConvergenceError("W is 0 there, or too small for a starting point")
        unknowns = np.array([mp.mpf(value) for value in rough], dtype=object)
        self._prepare(guard=15 + max(0, int(-np.log10(variances.min()) / 2)))  # nodes must resolve a narrow Gaussian
        settled, is_exact = False, self.equations.is_exact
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
        self.mp.dps = self.digits + guard
        self.equations = self.build(self.mp)

    def _step(self, unknowns: Any) -> tuple[Any, Any, int]:
        """Newton's step, its relative size, and the digits that rounding would take from it."""
        mp, system, paired, positive = self.mp, self.system, self.system.paired, self.system.positive
        forces, residual, matrix = self.equations.linearised(unknowns, self.level)
        unit = np.abs(unknowns) + mp.sqrt(min(unknowns[system.variance]))
        unit[positive] = unknowns[positive]
        force = mp.sqrt(np.ravel(self.equations.data.get("alpha", 1))[0] * abs(forces[system.variance].sum()))
        rows = np.append(unit[:paired], [force] * (len(unknowns) - paired))
        scaled = matrix * unit / rows[:, None]
        lost = mp.log10((max(unknowns[system.variance]) + 1) / min(np.abs(scaled).max(axis=1)))
        if lost + 10 > mp.dps - self.digits:
            return None, None, int(lost) + 1
        step = np.array(list(mp.lu_solve(mp.matrix(scaled.tolist()), mp.matrix(list(-residual / rows)))), dtype=object)
        return step * unit, np.abs(step).max(), 0
