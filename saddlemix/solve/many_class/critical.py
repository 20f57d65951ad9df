"""The α up to which the data can be fitted, from the equations of the fitted branch.

The size of V is held at 1 while λ vanishes, and α is the unknown in its place: see `saddlemix.derive.threshold`.
"""

from dataclasses import replace
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.generated import threshold
from saddlemix.halves import Given
from saddlemix.numerics.newton import find_roots
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import has_margins
from saddlemix.solve.many_class.groups import between_groups
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.solve.many_class.saddle import MatrixSaddle, WrappedHalf

if TYPE_CHECKING:
    from saddlemix.solve.many_class.backend import Setups

_WEAK, _EASY = 1e-4, 0.2  # ridges, in units of the least variance. At 1, no samples are needed to bring V down to 1.
# By level. If only some classes reach the threshold, the others' forces are of order λ, which must beat the noise.
_WEAK_ON_NODES = (2e-2, 6e-3, 1.8e-3, 5e-4, 1.4e-4)
# The relative change allowed between levels: while nodes are cheap, after that, and at the finest level.
_GOAL, _ENOUGH, _AT_WORST = 1e-5, 2e-4, 1e-2
_FAR_BELOW = {1: 0.75, 2: 0.9}  # by level, a share of its threshold that is surely below the true one
_CHEAP = 100_000
_REACH = 0.05  # the relative distance from the threshold over which `aligned` fades


class Threshold:
    """Each quadrature has a threshold of its own. They are found as they are needed."""

    def __init__(self, setups: Setups, problem: Problem, groups: Indices | None = None) -> None:
        """With `groups`, a number for each class, it is they that are to be separated."""
        self.setups, self.problem, self.groups = setups, problem, groups
        plain = replace(problem, penalty=simplest_penalty(problem.penalty))
        setup = self._setup = setups.setup(problem) if groups is None else between_groups(setups, plain, groups)
        least = setups.least_variance(problem)
        # α is smooth in λ, so a few weak ridges extrapolate to λ = 0.
        sampled = setups.is_sampled(setup)
        self._weights = np.array([3, -3, 1] if sampled else [4, -6, 4, -1])
        self._ridges = _WEAK_ON_NODES if sampled and setup.layout.outputs > 1 else (_WEAK,)
        steps = np.arange(1.0, len(self._weights) + 1)
        halves = _LossForAlpha(setup.loss), _PenaltyForAlpha(setup.penalty)
        easy = {"alpha": steps, "lam": np.full(len(steps), _EASY * least)}
        self._system = MatrixSaddle(*halves, setup.layout, steps, least * steps, easy)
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
            allowed = _GOAL if cheap else _ENOUGH if level < system.levels else _AT_WORST
            # Two levels can agree by luck, so the change before theirs counts too.
            if max(change, last_change / 8) < allowed:
                return self.at(level)
            last_change = np.nan_to_num(change, nan=np.inf)
        return np.nan

    def far_above(self, alpha: float) -> float | None:
        """A rough threshold, if a coarse quadrature shows that it is well above `alpha`. That costs far less."""
        levels = _FAR_BELOW.items() if alpha < inf else ()
        return next((self.at(level) for level, share in levels if alpha < share * self.at(level)), None)

    @cached_property
    def next(self) -> Threshold | None:
        """That of the groups of classes which can still be separated just past this one, if there are any."""
        if not has_margins(self.problem.loss) or np.isnan(self.value) or self._unknowns is None:
            return None
        from scipy.sparse.csgraph import connected_components  # slow to import

        V = self._setup.overlaps(self._setup.layout.split(self._unknowns))["V"].mean(axis=1)
        own = np.einsum("naa->na", V)
        pairs = own[:, None] + own[..., None] - 2 * V
        # Along the difference of two classes that stay separable, V grows as 1/λ.
        count, groups = connected_components(pairs[0] <= 1.7 * pairs[2] + 1e-9 * pairs.max())
        return (
            Threshold(self.setups, self.problem, groups.astype(np.intp))
            if 1 < count < len(groups if self.groups is None else set(self.groups))
            else None
        )

    def at(self, level: int) -> float:
        points = np.arange(len(self._weights))
        while len(self._by_level) <= min(level, self._system.levels):
            base = len(self._by_level)
            before, ridge = (self._ridges[min(each, len(self._ridges) - 1)] for each in (max(base - 1, 0), base))
            if self._unknowns is not None:  # W grows as 1/λ
                at, growth = self._system.layout.split(self._unknowns), before / ridge
                grown = {"m": growth * at["m"], "b": growth * at["b"], "Q": growth**2 * at["Q"]}
                self._unknowns = self._system.layout.joined(at | grown)
            system = replace(self._system, base=base, lam=ridge * self._system.lam)
            if self._unknowns is None and system.base > 2:
                return np.nan
            with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
                roots = find_roots(system, points, self._unknowns)
                if roots.converged.all() and system.cost(system.base) <= _CHEAP:  # one more step, for the last digits
                    roots = find_roots(system, points, roots.unknowns)
            self._unknowns = roots.unknowns if roots.converged.all() else None
            alphas = _entered(system.layout.split(roots.unknowns)["V"])["alpha"].ravel()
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


class _LossForAlpha(WrappedHalf):
    """It reads the size of V as α, and passes that on."""

    def equations(self, given: Given, level: int) -> Given:
        held = _entered(given["V"])
        return {**self.half.equations({**given, **held, "V": held["unit_V"]}, level), "new_alpha": held["alpha"]}

    def linearised(self, given: Given, level: int) -> Given:
        held = {**_entered(given["V"]), **threshold.entering_changes({**given, **_sizes(given["V"])})}
        return {**self.half.linearised({**given, **held, "V": held["unit_V"], "dV": held["dunit_V"]}, level), **held}


class _PenaltyForAlpha(WrappedHalf):
    """It gives V back in the unit in which its size is α."""

    def equations(self, given: Given, level: int) -> Given:
        found = self.half.equations(given, level)
        return {**found, "new_V": threshold.leaving({**given, "unit_V": found["new_V"]})["V"]}

    def linearised(self, given: Given, level: int) -> Given:
        found = self.half.linearised(given, level)
        held = {**given, "unit_V": found["V"], "dunit_V": found["dV"]}
        return {**found, **threshold.leaving(held), **threshold.leaving_changes(held)}


def _entered(V: Array) -> Given:
    return threshold.entering({"V": V, **_sizes(V)})


def _sizes(V: Array) -> Given:
    return {"G": V.shape[-3], "R": V.shape[-1]}
