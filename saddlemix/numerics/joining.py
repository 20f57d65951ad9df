"""Join the generated parts of one half: several terms, and a coupling that is not bilinear."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given, Linearised
from saddlemix.numerics.layout import Layout

_MOST_STEPS = 200
_SETTLED = 1e-8  # a relative step, after which the next ones are taken only while they shrink

Function = Callable[[Given, Given, int], Any]


def summed(shares: Sequence[Given]) -> Given:
    names = dict.fromkeys(name for share in shares for name in share)
    return {name: sum(share[name] for share in shares if name in share) for name in names}


def added(*functions: Function) -> Function:
    """The sum of the terms' equations, or of their observables of each name."""

    def function(given: Given, params: Given, level: int) -> Any:
        parts = [each(given, params, level) for each in functions]
        if isinstance(parts[0], Linearised):
            return Linearised(*(reduce(np.add, arrays) for arrays in zip(*parts, strict=True)))
        return summed(parts)

    return function


@dataclass(frozen=True)
class Coupled:
    """The `results` at which the gradients of the terms and of the coupling cancel, by Newton's method."""

    forces: Function  # the terms' gradient by the variables, with its Jacobian
    observed: Function
    coupling: Callable[[Given], Array]  # likewise, with columns for the results too
    variables: Sequence[str]
    results: Sequence[str]
    positive: tuple[str, ...]
    is_linear: bool  # in the results

    def equations(self, given: Given, params: Given, level: int) -> Linearised:
        forces, stiffness = self.forces(given, params, level)
        layout, size = self._layout(given), len(forces)
        paired, positive = layout.size, layout.marking(self.positive)
        found, last = 0 * forces[:paired] + (not self.is_linear), np.inf
        for _ in range(_MOST_STEPS):
            stack = self.coupling({**given, **layout.split(found)})[:size]
            rows = stack[:, : 1 + size] + np.concatenate([forces[:, None], stiffness], axis=1)
            change = -_solved(stack[:paired, 1 + size :], rows[:paired])
            least, found = found[positive] / 10, found + change[:, 0]
            if self.is_linear:
                break
            found[positive] = np.maximum(found[positive], least)
            step = np.nanmax((np.abs(change[:, 0]) / (np.abs(found) + 1e-100)).astype(float), initial=0)
            if last < _SETTLED and not 0 < step < last / 2:
                break
            last = step
        if self.is_linear:  # the coupling's own curvature may hold the results
            stack = self.coupling({**given, **layout.split(found)})[:size]
            change[:, 1:] = -_solved(stack[:paired, 1 + size :], (stack[:, 1 : 1 + size] + stiffness)[:paired])
        return Linearised(np.concatenate([found, rows[paired:, 0]]), np.concatenate([change, rows[paired:]])[:, 1:])

    def observables(self, given: Given, params: Given, level: int) -> Given:
        results = self._layout(given).split(self.equations(given, params, level).values)
        return {**results, **self.observed(given, params, level)}

    def _layout(self, given: Given) -> Layout:
        shapes = (np.shape(given[name])[:-1] for name in self.variables)
        return Layout.of({name: shape[0] if shape else None for name, shape in zip(self.results, shapes, strict=False)})


def _solved(matrix: Array, right: Array) -> Array:
    """Gauss–Jordan elimination at each point. Unlike LAPACK, it takes mpmath's numbers too."""
    rows, points = np.concatenate([matrix, right], axis=1), np.arange(right.shape[-1])
    for i in range(len(rows)):
        best = i + np.abs(rows[i:, i]).argmax(axis=0)
        rows[best, :, points], rows[i] = rows[i].T.copy(), rows[best, :, points].T
        pivot = rows[i] / rows[i, i]
        rows -= rows[:, i, None] * pivot
        rows[i] = pivot
    return rows[:, len(rows) :]
