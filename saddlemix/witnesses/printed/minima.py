"""Minimise a quadratic plus a convex function that can only be evaluated. Vectors are columns, in stacks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array

Function = Callable[[Array], Array]
_MOST_STEPS = 3000
_NUDGE = 1e-4
_ZERO = 1e-10  # a distance from a kink at 0


@dataclass(frozen=True)
class Quadratic:
    """xᵀ·hessian·x/2 + slopeᵀx, up to a constant."""

    hessian: Array
    slope: Array

    def __call__(self, x: Array) -> Array:
        return np.asarray((x * (self.hessian @ x / 2 + self.slope)).sum(axis=-2, keepdims=True))


def derivatives(function: Function, x: Array, step: float) -> tuple[Array, Array]:
    """The Hessian and the gradient, by central differences. `function` must take a further axis in front."""
    size = x.shape[-2]
    rows, columns = np.triu_indices(size, 1)
    moves = np.vstack([np.eye(size), np.eye(size)[rows] + np.eye(size)[columns]])
    moves = step * moves.reshape(-1, *[1] * (x.ndim - 2), size, 1)
    ahead, behind = (np.moveaxis(function(x + side * moves)[..., 0, 0], 0, -1) for side in (1, -1))
    bends = (ahead + behind - 2 * function(x)[..., 0]) / step**2
    hessian = bends[..., :size, None] * np.eye(size)
    mixed = (bends[..., size:] - bends[..., rows] - bends[..., columns]) / 2
    hessian[..., rows, columns] = hessian[..., columns, rows] = mixed
    return hessian, (ahead - behind)[..., :size, None] / (2 * step)


def smooth_minimum(function: Function, quadratic: Quadratic, start: Array) -> Array:
    """Newton's method, with steps that are halved until they descend."""
    x = start + np.zeros_like(quadratic.slope)
    for _ in range(60):
        hessian, gradient = derivatives(function, x, _NUDGE)
        step = -np.linalg.solve(
            _damped(hessian + quadratic.hessian), gradient + quadratic.hessian @ x + quadratic.slope
        )
        if not np.abs(step).max() > 1e-4:
            return np.asarray(x + step)
        height = function(x) + quadratic(x)
        for _ in range(30):
            if not (worse := ~(function(x + step) + quadratic(x + step) <= height + 1e-9 * (1 + abs(height)))).any():
                break
            step = np.where(worse, step / 2, step)
        x = x + step
    return x * np.nan


def proximal(function: Function, step: Array, at: Array) -> Array:
    """Of a smooth function of one number, by bisection on its slope, which five values give."""
    low, high = np.full((2, *np.broadcast_shapes(step.shape, at.shape)), np.reshape([-25.0, 25.0], (2, *[1] * at.ndim)))
    for _ in range(56):
        x = np.sinh(middle := (low + high) / 2)
        nudge = 1e-3 * np.maximum(np.abs(x), 1e-2).clip(0, 1)
        near, far = (function(x + reach * nudge) - function(x - reach * nudge) for reach in (1, 2))
        slope = np.nan_to_num((8 * near - far) / (12 * nudge), nan=0) + np.where(
            np.isnan(near - far), np.sign(x) * 1e300, 0
        )
        is_past = x + step * slope > at
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    return np.asarray(x)


def constrained_minimum(rows: Array, bounds: Array, quadratic: Quadratic) -> Array:
    """Under rows·x ≤ bounds, by Hildreth's ascent in the multipliers."""
    inverse = np.linalg.pinv(quadratic.hessian, 1e-10)
    free, pushes = -inverse @ quadratic.slope, inverse @ rows.mT
    coupling, excess = rows @ pushes, rows @ free - bounds
    multipliers = np.zeros_like(excess)
    for _ in range(_MOST_STEPS):
        before = multipliers.copy()
        for row in (slice(number, number + 1) for number in range(rows.shape[-2])):
            left = excess[..., row, :] - coupling[..., row, :] @ multipliers
            moved = multipliers[..., row, :] + left / np.maximum(coupling[..., row, row], 1e-9 * coupling.max())
            multipliers[..., row, :] = np.maximum(moved, 0)
        if not np.abs(multipliers - before).max() > 1e-9 * multipliers.max():
            return np.asarray(free - pushes @ multipliers)
    return free * np.nan


def separable_minimum(function: Function, quadratic: Quadratic, start: Array) -> Array:
    """For the same `function` of each entry, which may have kinks and walls: ADMM, with a table as its proximal."""
    places, slopes = _slope_table(function)
    size = quadratic.slope.shape[-2]
    step_size = float(np.einsum("...aa->...", quadratic.hessian).mean()) / size / 2 or 1.0
    solver, fields = np.linalg.inv(quadratic.hessian + step_size * np.eye(size)), step_size * places + slopes
    x = start + np.zeros_like(quadratic.slope)
    force = -(quadratic.hessian @ x + quadratic.slope) * start.any()
    for _ in range(_MOST_STEPS):
        free, before = solver @ (step_size * x - force - quadratic.slope), x
        field = step_size * (1.6 * free - 0.6 * x) + force
        x = np.interp(field, fields, places)
        force = field - step_size * x
        if not max(np.abs(x - before).mean(), np.abs(x - free).mean()) > 1e-7 * np.abs(x).mean() + _ZERO**2:
            return np.where(np.abs(x) < _ZERO, 0, x)
    return x * np.nan


def _slope_table(function: Function) -> tuple[Array, Array]:
    """Places on every scale where the function is finite, and its slope at each."""
    half = np.geomspace(_ZERO / 100, 1e6, 12_000)
    grid = np.concatenate([-half[::-1], [0], half])
    heights = function(grid)
    grid, heights = grid[np.isfinite(heights)], heights[np.isfinite(heights)]
    # Beside 0, the rise over one cell can be lost in the rounding of the height. The rise since 0 is not.
    noisy = np.abs(np.diff(heights)) < 1e-9 * np.abs(heights[1:])
    kept = np.append(True, ~noisy) | (np.arange(len(grid)) % 3000 == 0) | (np.abs(grid) > 1e-3)
    grid, heights = grid[kept], heights[kept]
    middles, slopes = (grid[1:] + grid[:-1]) / 2, np.maximum.accumulate(np.diff(heights) / np.diff(grid))
    return middles, slopes


def _damped(hessian: Array) -> Array:
    """A direction that changes nothing, such as a shift of all scores, gets no step."""
    return np.asarray(hessian + 1e-4 * np.abs(hessian).max(axis=(-2, -1), keepdims=True) * np.eye(hessian.shape[-1]))
