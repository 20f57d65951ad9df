"""Transitions, at which an order parameter vanishes. It is held, and α or λ takes its place among the unknowns."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.numerics.newton import Linearisation, find_roots, nearby_roots
from saddlemix.solve.scalar.saddle import Saddle

_NUDGE = 1e-7
_FEW_SAMPLES = 0.02
_WIDE_SPREAD = 100.0  # it grows as the ridge weakens
_SMALL_SPREAD = 1e-6  # of the bias
_SHAPES = (1, 0.3), (5, 0), (1, 1), (0.1, 2.5)  # starts for V and for the distance from the kink, in spreads


def critical_alpha(saddle_at: Callable[[Array, Array], Saddle], least_variance: float) -> float:
    """The threshold of the system that `saddle_at(alpha, lam)` builds, or NaN.

    A fitted classifier's V vanishes there. By the scaling of the equations, that is the same as holding V at 1 and
    letting λ vanish. At λ = 0 itself the size of W is free. But α is smooth in λ, so four weak ridges extrapolate.
    """
    saddle = saddle_at(np.ones(4), 1e-4 * least_variance * np.linspace(1.0, 4.0, 4))
    slot, points = _first(saddle, saddle.curvature), np.arange(4)
    start = saddle.start_at(points, _WIDE_SPREAD, 1)
    found, converged = nearby_roots(_Swapped(saddle, "alpha", slot, 1.0, start[0]), points, start)
    if not converged.all():
        # The path starts from the ordinary solution on few samples, rescaled so that its V is 1.
        anchor = find_roots(saddle_at(np.array([_FEW_SAMPLES]), np.array([least_variance])), points[:1]).unknowns[0]
        easy_lam = anchor[slot] * least_variance
        anchor[saddle.curvature] /= anchor[slot]
        anchor[slot] = _FEW_SAMPLES
        roots = find_roots(_Swapped(saddle, "alpha", slot, 1.0, anchor, easy_lam), points)
        found, converged = roots.unknowns, roots.converged
    return float(found[:, slot] @ [4, -6, 4, -1]) if converged.all() else np.nan


def critical_lam(saddle: Saddle, bias: float) -> Array:
    """The λ from which W is 0, with this `bias` on a kink of the loss, at each α. It is inf where none is found."""
    slot, points = _first(saddle, saddle.variance), np.arange(len(saddle.data["lam"]))
    spread = _SMALL_SPREAD * abs(bias)
    starts = [saddle.start_at(points, spread, V * spread, bias * (1 - inset * _SMALL_SPREAD)) for V, inset in _SHAPES]
    for start in starts:
        start[:, slot] = saddle.data["lam"]
    found, converged = nearby_roots(_Swapped(saddle, "lam", slot, spread**2, starts[0][0]), points, *starts)
    return np.where(converged, found[:, slot], np.inf)


def _first(saddle: Saddle, rows: slice | Indices) -> int:
    return int(np.arange(saddle.unknowns.size)[rows][0])


@dataclass
class _Swapped:
    """The system with the input `name` in the place of a positive unknown, which is `held`."""

    saddle: Saddle
    name: str
    slot: int
    held: float
    anchor: Array  # the cold start
    easy_lam: float = 1.0  # at which that is a root
    finest_level: int = 0

    def start(self, points: Indices) -> Array:
        return np.tile(self.anchor, (len(points), 1))

    def rest(self, points: Indices) -> None:
        return None

    def linearise(self, unknowns: Array, points: Indices, progress: Array | None, level: int) -> Linearisation:
        value, count = unknowns[:, self.slot], len(points)
        inputs = {name: self.saddle.data[name][points] for name in ("alpha", "lam")}
        if progress is not None:
            inputs["lam"] = self.easy_lam ** (1 - progress) * inputs["lam"] ** progress
        twice, saddle = np.tile(unknowns, (2, 1)), copy(self.saddle)
        twice[:, self.slot] = self.held
        saddle.data = {**saddle.data, **{name: np.tile(values, 2) for name, values in inputs.items()}}
        saddle.data |= {self.name: np.append(value, value * np.exp(_NUDGE))}
        both = saddle.linearise(twice, np.arange(2 * count), None, level)
        residual, matrix = both.residual[:count], both.matrix[:count]
        matrix[:, :, self.slot] = (residual - both.residual[count:]) / _NUDGE

        def moved(step: Array) -> Array:
            others = np.tile(step, (2, 1))
            others[:, self.slot] = 0
            result = both.moved(others)[:count]
            result[:, self.slot] = value * np.exp(step[:, self.slot])
            return result

        return both._replace(residual=residual, matrix=matrix, noise=both.noise[:count], moved=moved, units=1.0)
