"""The proximal of F(‖x‖) + Σ r(x_i), at many nodes: arrays are (case, entry, node).

At the minimum, the norm's term acts as a ridge of the strength λF′(‖x‖)/‖x‖. So the search is in that one number.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saddlemix.arrays import Array
from saddlemix.numerics.proximal import Local, Segment, Separable, flat
from saddlemix.numerics.scores import summed
from saddlemix.numerics.stacks import eigen, solve_at_nodes

_MOST_STEPS = 100
_TOLERANCE = 1e-9
_LEAST = 1e-10  # ridge, relative to the matrix, which may be singular


@dataclass(frozen=True)
class Grouped(Separable):
    """The segments are those of r, and `norm` is F, as an even function."""

    norm: Separable

    @cached_property
    def singles(self) -> Separable:
        return Separable(self.segments)

    @property
    def has_singles(self) -> bool:
        return self.segments != flat()

    def value(self, x: Array) -> Array:
        size = np.minimum(length_of(x), self.norm.segments[-1].upper)  # rounding must not leave a ball
        return self.singles.value(x) + self.norm.value(size)

    def slope(self, x: Array, side: int) -> Array:
        size = length_of(x) + 1e-300
        return np.asarray(self.singles.slope(x, side) + self.norm.slope(size, -1) * x / size)

    def scalar(self, field: Array, a: Array, lam: Array) -> Array:
        """`coupled`, for a multiple of the identity."""
        if self.has_singles:
            return self.solved(field, a * np.eye(field.shape[1]), lam)[0]
        size = length_of(field) + 1e-300
        return field / size * self.norm.scalar(size, a, lam)

    def stiffness(self, x: Array, a: Array, lam: Array) -> Array:
        return np.where(length_of(x) > 0, self.singles.stiffness(x, a, lam), 1.0)

    def solved(self, field: Array, matrix: Array, lam: Array) -> tuple[Array, Array]:
        """The x that minimises xᵀ·matrix·x/2 − fieldᵀx + λ times this function, and that ridge.

        1/‖x‖ is nearly linear in the ridge. Each step takes it as linear, and solves the problem in ‖x‖ that is left.
        """
        values, axes = eigen(matrix)
        least, zeros = _LEAST * values[..., -1:], np.zeros_like(field[:, :1])
        # Under an infinite ridge, x vanishes along the part of the field that r's kink does not hold.
        origin = np.clip(zeros[..., :1], self.segments[0].lower, self.segments[-1].upper)
        free = field - np.clip(field, *(lam * self.singles.slope(origin, side) for side in (-1, 1)))
        reach = length_of(free) + 1e-300
        ridge, size = self._ridge_for(reach, summed(free * (matrix @ free)) / reach**2 + least, lam)
        x, low, high, going = 0 * field, zeros, zeros + np.inf, size > 0
        ridge, result = np.where(going, np.maximum(ridge, least), 1), np.zeros_like(field)
        for _ in range(_MOST_STEPS):
            if not (nodes := np.flatnonzero(going.any(axis=(0, 1)))).size:
                break
            own, here = ridge[..., nodes], field[..., nodes]
            if self.has_singles:
                found = self.singles.coupled(here, matrix, lam, own, x[..., nodes])
                moved = self.singles.response(_stiffened(self.near(found), own / lam), matrix, lam, found[:, :, None])
                softness = summed(found * moved[:, :, 0])
            else:
                turned = axes.mT @ here / (values.mT + own)
                found, softness = axes @ turned, summed(turned**2 / (values.mT + own))
            length = length_of(found)
            stiffness = np.minimum(length**2 / (softness + 1e-300), 1e12 * (own + least))
            wanted, size = self._ridge_for(length * stiffness, np.maximum(stiffness - own, least), lam)
            wanted = np.maximum(wanted, least)
            is_done = (np.abs(size - length) <= _TOLERANCE * length) | (np.abs(wanted - own) <= _TOLERANCE * own)
            below = low[..., nodes] = np.where(wanted > own, own, low[..., nodes])
            above = high[..., nodes] = np.where(wanted > own, high[..., nodes], own)
            middle = np.where(np.isinf(above), 4 * own, np.sqrt(np.maximum(below, least) * above))
            is_done |= above <= below * (1 + _TOLERANCE)
            kept = going[..., nodes]
            x[..., nodes], result[..., nodes] = found, np.where(kept, found, result[..., nodes])
            going[..., nodes] = kept & ~is_done & np.isfinite(length)
            proposal = np.where((below < wanted) & (wanted < above), wanted, middle)
            ridge[..., nodes] = np.where(going[..., nodes], proposal, own)
        return np.where(going, np.nan, result), ridge

    def moves(self, x: Array, ridge: Array, matrix: Array, lam: Array, pushes: Array) -> Array:
        """As `response`, at a result of `solved`."""
        size, local = length_of(x), self.near(x)
        free, unit = local.free & (size > 0), x / (size + 1e-300)
        knots = [end for segment in self.norm.segments for end in segment[:2] if 0 < end < np.inf]
        is_held = np.any([np.abs(size - knot) < 10 * _TOLERANCE * knot for knot in knots], axis=0)
        radial = np.where(
            is_held, 1e8 * (ridge + matrix.max(axis=(1, 2), keepdims=True)), lam * self.norm.near(size).curvature
        )
        hessian = matrix[..., None] + ((radial - ridge) * unit)[:, :, None] * unit[:, None]
        hessian *= free[:, :, None] & free[:, None]
        floor = _LEAST * np.einsum("caa->ca", matrix)[..., None]
        np.einsum("caan->can", hessian)[...] += np.where(free, lam * local.curvature + ridge + floor, 1)
        return solve_at_nodes(hessian, pushes * free[:, :, None])

    def yielding(self, x: Array, ridge: Array, matrix: Array, lam: Array) -> Array:
        """For each entry as it leaves 0, the curvature that it loses because the others give way."""
        losses = []
        for column, kept in zip(matrix.swapaxes(0, 1), 1 - np.eye(x.shape[1]), strict=True):
            others = x * kept[:, None]
            others *= length_of(x) / (length_of(others) + 1e-300)  # so as to stay on a kink of the norm
            push = (column * kept)[:, :, None]
            losses.append(summed(push * self.moves(others, ridge, matrix, lam, push[..., None])[:, :, 0]))
        return np.concatenate(losses, axis=1)

    def _ridge_for(self, reach: Array, curvature: Array, lam: Array) -> tuple[Array, Array]:
        """The ridge and the norm at the minimum, if ‖x‖ = reach/(curvature + ridge)."""
        size = self.norm.scalar(reach, curvature, lam)
        left, right = (lam * self.norm.slope(size, side) for side in (-1, 1))
        return np.where(size > 0, np.clip(reach - curvature * size, left, right) / (size + 1e-300), np.inf), size


def grouped(norm: Separable, singles: tuple[Segment, ...] | None) -> Grouped:
    return Grouped(singles or flat(), norm)


def _stiffened(local: Local, more: Array) -> Local:
    return local._replace(curvature=local.curvature + more)


def length_of(vectors: Array) -> Array:
    return np.sqrt(summed(vectors**2))
