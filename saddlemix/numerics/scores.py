"""A smooth function of the scores, and its proximal at many nodes: arrays are (case, entry, node)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given
from saddlemix.numerics.stacks import solve_at_nodes

_MOST_STEPS = 300
_TOLERANCE = 1e-6  # on the last Newton step, which is still taken


class Derivatives(NamedTuple):
    """The Hessian is diag(`diagonal`) + Σ left·rightᵀ over the `pairs`."""

    height: Any
    slope: Any
    diagonal: Any
    pairs: tuple[tuple[Any, Any], ...]


class ScoresModule(Protocol):
    IS_ANALYTIC: bool  # otherwise its Hessian may jump

    def derivatives(self, h: Any, y: Any, size: int, params: Given) -> Derivatives: ...


class Jet(NamedTuple):
    height: Array
    slope: Array
    hessian: Array  # (case, row, column, node)


def summed(vectors: Array) -> Array:
    total: Array = vectors.sum(axis=-2, keepdims=True)
    return total


def largest(vectors: Array) -> Array:
    top: Array = vectors.max(axis=-2, keepdims=True)
    return top


@dataclass(frozen=True)
class Smooth:
    module: ScoresModule
    params: Given

    def at(self, h: Array, y: Array) -> Derivatives:
        return self.module.derivatives(h, y, h.shape[-2], self.params)

    def along(self, basis: Array, y: Array, x: Array) -> Jet:
        """Of the scores basis·x."""
        found, (cases, size, nodes) = self.at(basis @ x, y), x.shape
        squares = (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)

        def seen(rows: Array, part: Any, *axes: int) -> Array:
            """A part that is the same at every node is multiplied once."""
            product = rows.T @ np.broadcast_to(part, (cases, len(basis), (1, *np.shape(part))[-1]))
            return np.asarray(product).reshape(cases, *axes, -1)

        hessian = np.zeros((cases, size, size, nodes)) + seen(squares, found.diagonal, size, size)
        for left, right in found.pairs:
            hessian += seen(basis, left, size, 1) * seen(basis, right, 1, size)
        zeros = np.zeros((cases, 1, nodes))
        return Jet(found.height + zeros, seen(basis, found.slope, size) + zeros, hessian)


def proximal(function: Callable[[Array], Jet], field: Array, precision: Array) -> Array:
    """Where the function plus ½ (x − field)ᵀ·precision·(x − field) is least, by Newton steps that must descend."""

    def assessed(x: Array, centre: Array) -> tuple[Array, Array]:
        jet, pull = function(x), precision @ (x - centre)
        step = solve_at_nodes(jet.hessian + precision[..., None], (jet.slope + pull)[:, :, None])[:, :, 0]
        height = jet.height + summed(pull * (x - centre)) / 2
        return np.where(np.isfinite(summed(step) + height), height, np.inf), -step

    # A steep loss can overflow at the field, and Newton's method would crawl down from there.
    (height, step), result, active = assessed(field, field), np.full_like(field, np.nan), np.arange(field.shape[2])
    is_lower = height <= function(0 * field[..., :1]).height + summed(field * (precision @ field)) / 2
    x, moved = field * is_lower, np.flatnonzero(~is_lower.all(axis=(0, 1)))
    if moved.size:
        height[..., moved], step[..., moved] = assessed(x[..., moved], field[..., moved])
    share = np.ones_like(height)  # of the step, that is tried next
    for _ in range(_MOST_STEPS):
        settled = (np.abs(step) <= _TOLERANCE * (1 + np.abs(x) / 1e6)).all(axis=1, keepdims=True)
        going = np.flatnonzero(~(settled | np.isinf(height)).all(axis=(0, 1)))
        if 3 * len(going) < 2 * len(active):
            result[..., active] = np.where(settled, x + step, np.nan)
            active = active[going]
            x, field, height, step, share = (part[..., going] for part in (x, field, height, step, share))
        if not len(going):
            break
        new_height, new_step = assessed(trial := x + share * step, field)
        better = new_height <= height + 1e-12 * (1 + np.abs(height))
        # The next step is no more than thrice as long as one that has just served.
        room = 3 * share * largest(np.abs(step)) / (largest(np.abs(new_step)) + 1e-300)
        share = np.where(better, np.minimum(np.where(share < 1, room, 1), 1), share / 4)
        x, height, step = (np.where(better, *pair) for pair in ((trial, x), (new_height, height), (new_step, step)))
    return result
