"""Solve many points in batches that fit the cache, starting most of them from their neighbours."""

from collections.abc import Callable, Iterator

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Given
from saddlemix.numerics.newton import Roots, find_roots
from saddlemix.solve.scalar.roots import diagnosis, observed
from saddlemix.solve.scalar.saddle import Saddle
from saddlemix.system.memory import keep_freed_memory

_BATCH_VALUES = 120_000  # in the largest arrays of one batch
_SPACING = 6  # of the points that start cold, once there is enough work for a second pass to pay
_SECOND_PASS_VALUES = 40_000


Finder = Callable[[Saddle, Indices, Array | None], Roots]


def batch_size(cost: int) -> int:
    return max(1, _BATCH_VALUES // cost)


def solved(
    system: Saddle, reasons: Indices, cost: int, guess: Array | None = None, finder: Finder = find_roots
) -> Iterator[tuple[Indices, Given]]:
    """Groups of the points that converged, with what `observed` finds there. A point takes `cost` numbers.

    `reasons` has an entry for each point, which gets the `Failure` of any other.
    """
    batch, count = batch_size(cost), len(reasons)
    keep_freed_memory()
    stretch = _SPACING * (max(batch, 4) - 1) + 1
    for first in range(0, count, stretch):
        points = np.arange(first, min(first + stretch, count))
        if guess is not None:
            roots = in_batches(system, points, batch, guess[points], finder)
        elif len(points) > _SPACING and len(points) * cost > _SECOND_PASS_VALUES:
            roots = _from_neighbours(system, points, batch)
        else:
            roots = in_batches(system, points, batch, None)
        converged = roots.converged
        if np.count_nonzero(converged) < len(points):
            lost = ~converged
            reasons[points[lost]] = diagnosis(system, roots.unknowns[lost], points[lost], roots.progress[lost])
        for level in set(roots.level[converged].tolist()):
            (found,) = (converged & (roots.level == level)).nonzero()
            size = max(1, batch >> level)
            for chosen in (found[start : start + size] for start in range(0, len(found), size)):
                yield (
                    points[chosen],
                    observed(system, roots.unknowns[chosen], points[chosen], level, roots.noise[chosen]),
                )


def in_batches(system: Saddle, points: Indices, batch: int, guess: Array | None, finder: Finder = find_roots) -> Roots:
    parts = [slice(first, first + batch) for first in range(0, len(points), batch)]
    found = [finder(system, points[part], None if guess is None else guess[part]) for part in parts]
    return found[0] if len(found) == 1 else Roots(*map(np.concatenate, zip(*found, strict=True)))


def _from_neighbours(system: Saddle, points: Indices, batch: int) -> Roots:
    """Points next to each other in a curve or grid mostly have roots next to each other."""
    cold = np.zeros(len(points), dtype=bool)
    cold[::_SPACING] = cold[-1] = True
    first = in_batches(system, points[cold], batch, None)
    guess, known = system.start(points[~cold]), first.unknowns[first.converged]
    if len(known):
        known[:, system.positive] = np.log(known[:, system.positive])
        guess = np.column_stack([np.interp(points[~cold], points[cold][first.converged], row) for row in known.T])
        guess[:, system.positive] = np.exp(guess[:, system.positive])
    second = in_batches(system, points[~cold], batch, guess)
    order = np.argsort(np.concatenate([points[cold], points[~cold]]))
    return Roots(*(np.concatenate(pair)[order] for pair in zip(first, second, strict=True)))
