"""The α up to which the data can be fitted, from the equations of the fitted branch.

As in `saddlemix.critical`, the size of V is held at 1 while λ vanishes, and α is the unknown in its place.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given
from saddlemix.many_class.saddle import Half, MatrixSaddle
from saddlemix.many_class.setups import setup_of, simplest_moments
from saddlemix.numerics.newton import find_roots
from saddlemix.numerics.stacks import trace
from saddlemix.problem import Problem

_WEAK = 1e-4  # a ridge, in units of the least variance
_GOAL, _ENOUGH = 1e-5, 2e-4  # relative changes between levels: while nodes are cheap, and after
_CHEAP = 100_000
_REACH = 0.05  # the relative distance from the threshold over which `aligned` fades


class Threshold:
    """Each quadrature has a threshold of its own. They are found as they are needed."""

    def __init__(self, problem: Problem) -> None:
        setup, variances = setup_of(problem), simplest_moments(problem).variances.max(axis=0)
        # α is smooth in λ, so a few weak ridges extrapolate to λ = 0.
        sampled = setup.loss.finest_level or setup.penalty.finest_level
        self._weights = np.array([2, -1] if sampled else [4, -6, 4, -1])
        steps = np.arange(1.0, len(self._weights) + 1)
        lam = _WEAK * variances[variances > 1e-12 * variances.max()].min() * steps
        halves = _LossForAlpha(setup.loss), _PenaltyForAlpha(setup.penalty)
        easy = {"alpha": steps, "lam": np.full(len(steps), variances.max())}
        self._system = MatrixSaddle(*halves, setup.layout, steps, lam, easy)
        self._by_level: list[float] = []
        self._unknowns: Array | None = None

    @cached_property
    def value(self) -> float:
        """NaN if it was not found."""
        system, last_change = self._system, np.inf
        if not system.levels:
            return self.at(0)
        for level in range(1, system.levels + 1):
            change = abs(self.at(level) / self.at(level - 1) - 1)
            cheap = level < system.levels and system.cost(level + 1) <= _CHEAP
            # Two levels can agree by luck, so the change before theirs counts too.
            if max(change, last_change / 8) < (_GOAL if cheap else _ENOUGH):
                return self.at(level)
            last_change = np.nan_to_num(change, nan=np.inf)
        return np.nan

    def at(self, level: int) -> float:
        points = np.arange(len(self._weights))
        while len(self._by_level) <= min(level, self._system.levels):
            system = replace(self._system, base=len(self._by_level))
            if self._unknowns is None and system.base > 2:
                return np.nan
            with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
                roots = find_roots(system, points, self._unknowns)
                if roots.converged.all() and system.cost(system.base) <= _CHEAP:  # one more step, for the last digits
                    roots = find_roots(system, points, roots.unknowns)
            self._unknowns = roots.unknowns if roots.converged.all() else None
            alphas = _size(system.layout.split(roots.unknowns)["V"]).ravel()
            self._by_level.append(float(alphas @ self._weights) if roots.converged.all() else np.nan)
        return self._by_level[min(level, self._system.levels)]

    def aligned(self, alpha: Array, level: int) -> Array:
        """The α that is as far from this level's threshold as `alpha` is from the true one.

        Beside the threshold everything hangs on that distance, and a coarse level would put it on the wrong side.
        """
        share = np.maximum(1 - (np.log(alpha / self.value) / _REACH) ** 2, 0) ** 2
        if not (share > 0).any():
            return alpha
        return np.asarray(alpha * np.nan_to_num(self.at(level) / self.value, nan=1) ** share)


@dataclass(frozen=True)
class _Wrapped:
    half: Half

    @property
    def sites(self) -> int:
        return self.half.sites

    @property
    def finest_level(self) -> int:
        return self.half.finest_level

    def cost(self, level: int) -> int:
        return self.half.cost(level)


class _LossForAlpha(_Wrapped):
    """It reads the size of V as α, and passes that on."""

    def equations(self, given: Given, level: int) -> Given:
        alpha = _size(given["V"])
        return {**self.half.equations({**given, "alpha": alpha, "V": given["V"] / alpha}, level), "new_alpha": alpha}

    def linearised(self, given: Given, level: int) -> Given:
        alpha = _size(given["V"])
        growth, V = _size(given["dV"]) / alpha, given["V"] / alpha
        found = self.half.linearised({**given, "alpha": alpha, "V": V, "dV": given["dV"] / alpha - V * growth}, level)
        # Every force is proportional to α.
        changes = {f"d{name}": found[f"d{name}"] + found[name] * growth for name in found if f"d{name}" in found}
        return {**found, **changes, "alpha": alpha, "growth": growth}


class _PenaltyForAlpha(_Wrapped):
    """It gives V back in the unit in which its size is α."""

    def equations(self, given: Given, level: int) -> Given:
        found = self.half.equations(given, level)
        return {**found, "new_V": given["alpha"] * found["new_V"]}

    def linearised(self, given: Given, level: int) -> Given:
        found, alpha = self.half.linearised(given, level), given["alpha"]
        return {**found, "V": alpha * found["V"], "dV": alpha * (found["dV"] + found["V"] * given["growth"])}


def _size(V: Array) -> Array:
    return np.asarray(trace(V).mean(axis=-3, keepdims=True) / V.shape[-1])
