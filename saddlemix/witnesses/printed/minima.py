"""Minimise a quadratic plus a convex function that can only be evaluated. Vectors are columns, in stacks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.witnesses.printed.tables import Tables

Function = Callable[[Array], Array]
_MOST_STEPS = 3000
_NUDGE = 1e-4
_SETTLED = 1e-7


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
    return np.asarray(x * np.nan)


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
    return np.asarray(free * np.nan)


def split_minimum(on_entries: Tables | None, on_norms: Tables | None, quadratic: Quadratic, start: Array) -> Array:
    """For functions of each entry and of each feature's norm, which may have kinks and walls.

    ADMM gives each of the two a copy of x, and makes the copies agree.
    """
    size, parts = quadratic.slope.shape[-2], [part for part in (on_entries, on_norms) if part]
    step_size = float(np.einsum("...aa->...", quadratic.hessian).mean()) / size / 2 or 1.0
    solver = np.linalg.inv(quadratic.hessian + len(parts) * step_size * np.eye(size))
    x = start + np.zeros_like(quadratic.slope)
    copies = [x] * len(parts)
    forces = [-(quadratic.hessian @ x + quadratic.slope) * start.any() / len(parts)] * len(parts)
    for _ in range(_MOST_STEPS):
        free, moved = solver @ (step_size * sum(copies) - sum(forces) - quadratic.slope), 0.0
        for number, part in enumerate(parts):
            field = step_size * (1.6 * free - 0.6 * copies[number]) + forces[number]
            x = part.proximal(field, step_size)
            moved = np.max([moved, np.abs(x - copies[number]).mean(), np.abs(x - free).mean()])
            copies[number], forces[number] = x, field - step_size * x
        if not moved > _SETTLED * np.abs(x).mean() + 1e-20:
            # No longer than the second copy, the first has the zeros of both, and is inside the walls of both.
            return (
                on_norms.with_norms(copies[0], np.minimum(*map(on_norms.norms, copies)))
                if on_norms and on_entries
                else x
            )
    return np.asarray(x * np.nan)


def _damped(hessian: Array) -> Array:
    """A direction that changes nothing, such as a shift of all scores, gets no step."""
    return np.asarray(hessian + 1e-4 * np.abs(hessian).max(axis=(-2, -1), keepdims=True) * np.eye(hessian.shape[-1]))
