"""Convex functions of one number that can only be evaluated, as tables of their slopes."""

from collections.abc import Callable

import numpy as np

from saddlemix.arrays import Array
from saddlemix.witnesses.printed.algebra import feature_norms

_ZERO = 1e-10  # a distance from a kink at 0
_BESIDE = 1e-7  # a joint, relative to it


class Tables:
    """A function for each entry of an array or, given the number of `features`, one of each feature's norm.

    `function` maps a list of places to their heights, with the array's axes after the list's.
    """

    def __init__(self, function: Callable[[Array], Array], joints: Array, features: int | None = None) -> None:
        half = np.geomspace(_ZERO / 100, 1e6, 12_000)
        joints = np.unique(np.abs(joints[np.isfinite(joints) & (joints != 0)]))
        half = half[(np.abs(half[:, None] - joints) > 2 * _BESIDE * joints).all(axis=1)]
        half = np.union1d(half, np.outer(joints, [1 - _BESIDE, 1, 1 + _BESIDE]))
        grid = np.concatenate([-half[::-1], [0], half])
        heights = function(grid)
        columns = heights.reshape(len(grid), -1).T
        keys = [column.tobytes() for column in columns]
        owners = np.reshape([keys.index(key) for key in keys], heights.shape[1:])
        self.tables = [(owners == n, *_slopes(grid, columns[n], joints)) for n in np.unique(owners)]
        self.features = features

    def proximal(self, field: Array, step_size: float) -> Array:
        """Where step_size·x²/2 − field·x + function(x) is least."""
        at = self.norms(field) if self.features else field
        found = np.zeros_like(at)
        for entries, places, slopes in self.tables:
            found = np.where(entries, np.interp(at, step_size * places + slopes, places), found)
        found[np.abs(found) < _ZERO] = 0
        return self.with_norms(field, found) if self.features else found

    def norms(self, vector: Array) -> Array:
        return feature_norms(vector, self.features or 1)

    def with_norms(self, vector: Array, norms: Array) -> Array:
        factors = norms / (self.norms(vector) + 1e-300)
        return np.asarray(vector * np.tile(factors, (vector.shape[-2] // factors.shape[-2], 1)))


def _slopes(grid: Array, heights: Array, joints: Array) -> tuple[Array, Array]:
    """Places on every scale where the function is finite, and its slope at each. A joint comes twice."""
    grid, heights = grid[np.isfinite(heights)], heights[np.isfinite(heights)]
    if len(grid) == 1:
        return grid, np.zeros(1)
    # Beside 0, the rise over one cell can be lost in the rounding of the height. The rise since 0 is not.
    noisy = np.abs(np.diff(heights)) < 1e-9 * np.abs(heights[1:])
    kept = np.append(True, ~noisy) | (np.arange(len(grid)) % 3000 == 0) | (np.abs(grid) > 1e-3)
    grid, heights = grid[kept], heights[kept]
    places, slopes = (grid[1:] + grid[:-1]) / 2, np.maximum.accumulate(np.diff(heights) / np.diff(grid))
    inner = 1 + np.flatnonzero(np.isin(np.abs(grid[1:-1]), joints))
    places[inner - 1] = places[inner] = grid[inner]
    # A straight stretch needs only its ends, and a short table is quicker to search.
    bends = np.concatenate([[True], slopes[2:] > slopes[:-2], [True]])[: len(slopes)]
    return places[bends], slopes[bends]
