"""Solve the saddle-point equations for α, with V held at 1.

A fitted classifier's V vanishes at the threshold. By the scaling of the equations, that is the same as holding V
and letting λ vanish, and there α is a regular unknown.
"""

from collections.abc import Callable
from copy import copy

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.numerics.newton import Linearisation, find_roots
from saddlemix.saddle import Saddle

_NUDGE = 1e-7
_FEW_SAMPLES = 0.02


def critical_alpha(saddle_at: Callable[[Array, Array], Saddle], least_variance: float) -> float:
    """The threshold of the system that `saddle_at(alpha, lam)` builds, or NaN.

    At λ = 0 itself the size of W is free. But α is smooth in λ, so four weak ridges extrapolate to it.
    """
    weak = 1e-4 * least_variance * np.linspace(1.0, 4.0, 4)
    system = _ForAlpha(saddle_at(np.ones(4), weak), saddle_at(np.array([_FEW_SAMPLES]), np.array([least_variance])))
    roots = find_roots(system, np.arange(4))
    return float(roots.unknowns[:, system.slot] @ [4, -6, 4, -1]) if roots.converged.all() else np.nan


class _ForAlpha:
    """The system with α in the place of the first V."""

    finest_level = 0

    def __init__(self, saddle: Saddle, few_samples: Saddle) -> None:
        """The path starts from the ordinary solution on `few_samples`, rescaled so that its V is 1."""
        self.saddle, self.slot = saddle, np.arange(saddle.unknowns.size)[saddle.curvature][0]
        self.anchor = find_roots(few_samples, np.arange(1)).unknowns[0]
        self.easy_lam = self.anchor[self.slot] * few_samples.data["lam"][0]
        self.anchor[saddle.curvature] /= self.anchor[self.slot]
        self.anchor[self.slot] = few_samples.data["alpha"][0]

    def start(self, points: Indices) -> Array:
        return np.tile(self.anchor, (len(points), 1))

    def rest(self, points: Indices) -> None:
        return None

    def linearise(self, unknowns: Array, points: Indices, progress: Array | None, level: int) -> Linearisation:
        alpha, lam, count = unknowns[:, self.slot], self.saddle.data["lam"][points], len(points)
        if progress is not None:
            lam = self.easy_lam ** (1 - progress) * lam**progress
        held = np.tile(unknowns, (2, 1))
        held[:, self.slot] = 1
        saddle = copy(self.saddle)
        saddle.data = {**saddle.data, "alpha": np.append(alpha, alpha * np.exp(_NUDGE)), "lam": np.tile(lam, 2)}
        both = saddle.linearise(held, np.arange(2 * count), None, level)
        residual, matrix = both.residual[:count], both.matrix[:count]
        matrix[:, :, self.slot] = (residual - both.residual[count:]) / _NUDGE

        def moved(step: Array) -> Array:
            result = both.moved(np.tile(step, (2, 1)))[:count]
            result[:, self.slot] *= alpha
            return result

        return both._replace(residual=residual, matrix=matrix, noise=both.noise[:count], moved=moved)
