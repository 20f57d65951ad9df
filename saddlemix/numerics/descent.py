"""Local minima of many functions at once, within a box. Each round is one call for all of them."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from saddlemix.arrays import Array, Indices

Height = Callable[[Indices, Array], Array]

_FLOOR_ROUNDS = 3
_LENGTHS = np.array([2, 1, 0.4, 0.1, 0.01])  # of a step
_LONGEST = 1.5
_PATIENCE = 3  # rounds without a gain
_LEAST_GAIN = 1e-9  # that is worth another round
_NARROW = 100  # the ratio of the curvatures across a valley and along it


def descended(height: Height, start: Array, reach: float, noise: float, rounds: int) -> tuple[Array, Array]:
    """Newton's method on differences. `height(functions, places)` is inf where it has no value, and good to `noise`.

    The differences are taken along the Hessian's axes, each at its own scale, since a valley can be very narrow. If it
    also bends, a full step climbs its side, and is taken back down to the floor before it is judged.
    """
    count, size = start.shape
    pairs = [*combinations(range(size), 2)]
    axes = np.eye(size)
    stencil = np.array([*axes, *(axes[i] + axes[j] for i, j in pairs)])
    stencil = np.vstack([stencil, -stencil])
    active, places, idle = np.arange(count), start.copy(), np.zeros(count)
    least, enough = height(active, places), max(30 * noise, _LEAST_GAIN)
    widest, rise = min(0.3, 30 * noise ** (1 / 3)), 1e-2 * noise**0.5 + 30 * noise
    frames = np.tile(widest * axes, (count, 1, 1))  # a row for each axis

    def at(trials: Array) -> Array:
        return height(active.repeat(trials.shape[1]), trials.reshape(-1, size)).reshape(len(active), -1)

    for _ in range(rounds):
        if not (active := active[(idle[active] < _PATIENCE) & np.isfinite(least[active])]).size:
            break
        frame = frames[active]
        ahead, behind = np.split(at(places[active, None] + stencil @ frame) - least[active, None], 2, axis=1)
        is_known = np.asarray(np.isfinite(ahead + behind).all(axis=1))
        ahead, behind = (np.where(is_known[:, None], part, 0) for part in (ahead, behind))
        bends, slopes = ahead + behind, (ahead - behind) / 2
        hessian = bends[:, :size, None] * axes
        for number, (i, j) in enumerate(pairs, start=size):
            hessian[:, i, j] = hessian[:, j, i] = (bends[:, number] - bends[:, i] - bends[:, j]) / 2
        inverse = np.linalg.inv(frame)
        curvatures, vectors = np.linalg.eigh(inverse @ hessian @ inverse.mT)
        along, sizes = (vectors.mT @ inverse @ slopes[:, :size, None])[..., 0], np.abs(curvatures) + 1e-300
        moves = -along / (sizes + np.abs(along) / _LONGEST)
        step = np.clip(places[active] + (vectors @ moves[..., None])[..., 0], -reach, reach) - places[active]
        widths = np.minimum(widest, np.sqrt(rise / sizes))
        frames[active] = np.where(is_known[:, None, None], widths[..., None] * vectors.mT, frame / 10)
        trials = np.clip(places[active, None] + _LENGTHS[:, None] * step[:, None], -reach, reach)
        found, promising = at(trials), -(along * moves).sum(axis=1) > enough

        climbs = promising & (found.argmin(axis=1) > 1) & (curvatures[:, -1] > _NARROW * sizes[:, 0])
        if rounds > _FLOOR_ROUNDS and climbs.any():  # a descent to the floor starts no other
            across = (np.sqrt(0.1 / np.maximum(sizes, 0.1))[..., None] * vectors.mT)[climbs, 1:]
            for_each = active[climbs], trials[climbs, :3], across
            trials[climbs, :3], found[climbs, :3] = _on_floor(height, *for_each, reach, noise)
        lowest = np.arange(len(active)), found.argmin(axis=1)
        gain = least[active] - found[lowest]
        better = gain > 0
        places[active[better]], least[active[better]] = trials[lowest][better], found[lowest][better]
        idle[active] = np.where(gain > enough, 0, idle[active] + np.where(is_known, 1 + _PATIENCE * ~promising, 0.75))
    return places, least


def _on_floor(
    height: Height, functions: Indices, trials: Array, across: Array, reach: float, noise: float
) -> tuple[Array, Array]:
    """Descend from each function's trials, only along its directions `across`."""
    starts, owners = trials.reshape(-1, trials.shape[-1]), np.arange(len(trials)).repeat(trials.shape[1])

    def moved(chosen: Indices, offsets: Array) -> Array:
        return np.asarray(np.clip(starts[chosen] + (offsets[:, None] @ across[owners[chosen]])[:, 0], -reach, reach))

    offsets, least = descended(
        lambda chosen, offsets: height(functions[owners[chosen]], moved(chosen, offsets)),
        np.zeros((len(starts), across.shape[1])),
        np.inf,
        noise,
        _FLOOR_ROUNDS,
    )
    return moved(np.arange(len(starts)), offsets).reshape(trials.shape), least.reshape(len(trials), -1)
