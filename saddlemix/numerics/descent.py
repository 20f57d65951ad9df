"""Local minima of many functions at once, within a box. Each round is one call for all of them."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from saddlemix.arrays import Array, Indices

_MOST_ROUNDS = 80
_LENGTHS = np.array([2, 1, 0.4, 0.1, 0.01])  # of a step
_LONGEST = 1.5
_PATIENCE = 4  # rounds without a gain


def descended(
    height: Callable[[Indices, Array], Array], start: Array, reach: float, noise: float
) -> tuple[Array, Array]:
    """Newton's method on differences. `height(functions, places)` is inf where it has no value, and good to `noise`.

    The differences are taken along the Hessian's axes, each at its own scale, since a valley can be very narrow. A full
    step may climb its side, as the next one comes down further along.
    """
    count, size = start.shape
    pairs = [*combinations(range(size), 2)]
    axes = np.eye(size)
    stencil = np.array([*axes, *(axes[i] + axes[j] for i, j in pairs)])
    stencil = np.vstack([stencil, -stencil])
    active, places = np.arange(count), start.copy()
    heights = height(active, places)
    best, least, idle = places.copy(), heights.copy(), np.zeros(count)
    widest, rise = min(0.3, 30 * noise ** (1 / 3)), 1e-2 * noise**0.5 + 30 * noise
    frames = np.tile(widest * axes, (count, 1, 1))  # a row for each axis

    def around(offsets: Array) -> tuple[Array, Array]:
        trials = np.clip(places[active, None] + offsets, -reach - 1, reach + 1)
        return trials, height(active.repeat(offsets.shape[1]), trials.reshape(-1, size)).reshape(len(active), -1)

    for _ in range(_MOST_ROUNDS):
        if not (active := active[(idle[active] < _PATIENCE) & np.isfinite(heights[active])]).size:
            break
        frame = frames[active]
        ahead, behind = np.split(around(stencil @ frame)[1] - heights[active, None], 2, axis=1)
        is_known = np.asarray(np.isfinite(ahead + behind).all(axis=1))
        bends, slopes = (np.where(is_known[:, None], part, 0) for part in (ahead + behind, (ahead - behind) / 2))
        hessian = bends[:, :size, None] * axes
        for number, (i, j) in enumerate(pairs, start=size):
            hessian[:, i, j] = hessian[:, j, i] = (bends[:, number] - bends[:, i] - bends[:, j]) / 2
        inverse = np.linalg.inv(frame)
        curvatures, vectors = np.linalg.eigh(inverse @ hessian @ inverse.mT)
        along = (vectors.mT @ inverse @ slopes[:, :size, None])[..., 0]
        moves = -along / (np.abs(curvatures) + np.abs(along) / _LONGEST + 1e-300)
        step = np.clip(places[active] + (vectors @ moves[..., None])[..., 0], -reach, reach) - places[active]
        widths = np.minimum(widest, np.sqrt(rise / (np.abs(curvatures) + 1e-300)))
        frames[active] = np.where(is_known[:, None, None], widths[..., None] * vectors.mT, frame / 10)
        trials, found = around(
            np.clip(places[active, None] + _LENGTHS[:, None] * step[:, None], -reach, reach) - places[active, None]
        )
        each, lowest = np.arange(len(active)), found.argmin(axis=1)
        gain = least[active] - found[each, lowest]
        better = gain > 0
        best[active[better]], least[active[better]] = trials[each, lowest][better], found[each, lowest][better]
        promised = -(along * moves).sum(axis=1)
        idle[active] = np.where(
            gain > 100 * noise, 0, idle[active] + 1 + _PATIENCE * (is_known & (promised < 30 * noise))
        )
        bold = (
            (size > 1)
            & (idle[active] < 2)
            & (lowest > 1)
            & (found[:, 1] < least[active] + 1e-3 * np.abs(least[active]))
        )
        places[active] = np.where(
            bold[:, None], trials[:, 1], np.where((idle[active] > 2)[:, None], best[active], trials[each, lowest])
        )
        heights[active] = np.where(bold, found[:, 1], np.where(idle[active] > 2, least[active], found[each, lowest]))
    return best, least
