"""What the solver needs to know of a smooth loss of the scores. All of it is read off the loss's derivatives.

Any such loss treats the outputs alike, so the label is the first.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from math import inf
from typing import Literal

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.errors import InputError
from saddlemix.numerics.cubature import sum_zero_basis
from saddlemix.numerics.scores import Smooth, largest, proximal, summed
from saddlemix.problem.formula import Formula, Shape, subject_of

_SCALES = (0.1, 0.5, 1.0, 3.0, 10.0)  # of the scores at which a loss is probed
_ROUNDING = 1e-9
_FAR = 1e4  # a shift of all scores
# Where a loss is least: at one point, wherever the label leads every rival by a margin, or as those leads grow.
Floor = Literal["point", "margin", "tail"]


@dataclass(frozen=True)
class ScoreLoss:
    function: Smooth
    size: int
    formula: Formula = field(compare=False)

    @cached_property
    def ignores_shift(self) -> bool:
        with np.errstate(all="ignore"):
            slopes = self._slope(self._probes(1)[..., :3])
        return bool((np.abs(summed(slopes)) <= _ROUNDING * summed(np.abs(slopes))).all())

    @cached_property
    def basis(self) -> Array:
        """The directions of the outputs that the loss can see."""
        return sum_zero_basis(self.size) if self.ignores_shift else np.eye(self.size)

    @cached_property
    def shape(self) -> Shape:
        ends = {"point": (1.0, 1.0), "margin": (self.margin, inf)}.get(str(self.floor))
        least = float(self._height(self._descent[..., -1:]).item())
        return Shape(
            ends, least * (abs(least) > 1e-9), 1.0, ("fitted", "population") if self.floor else ("population",)
        )

    @cached_property
    def floor(self) -> Floor | None:
        """None if it is none of those."""
        with np.errstate(all="ignore"):
            path, probes = self._descent, self._probes(40)
            probes[:, 0] = 0
            leads = -largest(probes[:, 1:])
            if np.abs(path[..., -1] - path[..., -2]).max() > 1e-2:  # it runs away
                ahead = probes[..., (leads[0, 0] > 0.5) & (leads[0, 0] < 1e3)]
                ahead = np.concatenate([ahead, self._label - 1 - np.abs(probes[..., :8]) * (1 - self._label)], axis=2)
                ahead /= -largest(ahead[:, 1:])
                far, near = (np.log(largest(np.abs(self._slope(reach * ahead))[:, 1:])) for reach in (24, 20))
                is_even = np.ptp(near - far) < 0.15 * np.mean(near - far)
                return "tail" if self.ignores_shift and is_even and np.mean(near - far) > 0.9 else None
            if self._is_strict():
                return "point" if path[0, 0, -1] > path[0, 1, -1] + _ROUNDING else None
            tried = np.concatenate([probes, (probes / 20 + self._label * self.margin)], axis=2)
            leads, is_level = tried[:, :1] - largest(tried[:, 1:]), ~self._slope(tried).any(axis=1, keepdims=True)
            agrees = (is_level == (leads > self.margin)) | (np.abs(leads - self.margin) < 1e-3)
            return "margin" if self.ignores_shift and self.margin > 1e-3 and agrees.all() else None

    @cached_property
    def margin(self) -> float:
        """The least lead at which the slope vanishes, or 1 under a tail."""
        low, high = 0.0, 64.0
        with np.errstate(all="ignore"):
            if self._slope(high * self._label)[:, 1:].any():
                return 1.0
            for _ in range(60):
                middle = (low + high) / 2
                low, high = (middle, high) if self._slope(middle * self._label)[:, 1:].any() else (low, middle)
        return high

    @property
    def minimisers(self) -> Array:
        """A row for each label, where the floor is a point."""
        own, other = self._descent[0, :2, -1]
        return np.asarray(other + (own - other) * np.eye(self.size))

    def equals(self, other: ScoreLoss) -> bool:
        probes = self._probes(4)
        return bool(np.allclose(self._height(probes), other._height(probes), rtol=1e-12, atol=1e-12))

    def check(self) -> None:
        with np.errstate(all="ignore"):
            if fault := self._fault():
                raise InputError(f"{subject_of(self.formula)} {fault}")

    def _fault(self) -> str | None:
        probes = self._probes(max(2000 // self.size**2, 2))
        jet = self.function.along(np.eye(self.size), self._label, probes)
        is_known, is_small = np.isfinite(jet.hessian).all(axis=(0, 1, 2)), np.abs(probes[0]).max(axis=0) < 1.5
        if (unknown := ~(is_known & np.isfinite(jet.height[0, 0])) & is_small).any():
            return f"is not real and finite at h = {_shown(probes, unknown)}. It must be, for all h."
        values = np.linalg.eigvalsh(jet.hessian[0][..., is_known].T)
        rounding = 1e-9 * (np.abs(values).max(axis=1) + np.abs(jet.slope[0]).max(axis=0)[is_known] + 1e-3)
        if (curved := values[:, 0] < -rounding).any():
            return f"is not convex: it curves down at h = {_shown(probes[..., is_known], curved)}, for the first label."
        if (places := self._jumps(probes)).size:
            return (
                f"has a jump or a kink near h = {_shown(places, np.ones(places.shape[2], dtype=bool))}. Only a Sum "
                "over single outputs, with no other Sum in it, may have kinks."
            )
        before, after = summed(self._slope(np.ones((1, self.size, 1)) * [-_FAR, _FAR])).ravel()
        if not self.ignores_shift and -_ROUNDING < max(before, -after) < _ROUNDING:
            return "levels off as all scores move together, so the bias has no best value."
        heights = self._height(self._descent)[0, 0]
        if not heights[-1] >= heights[-2] - 1e-2 * (1 + abs(heights[0])):
            return f"is unbounded below on {self.size} classes."
        return None

    def _jumps(self, probes: Array) -> Array:
        """Each segment is halved towards the side on which the slope is less straight. A kink stays within it."""
        starts = np.concatenate([probes, self._label + probes[..., :4], probes[..., :4]], axis=2)
        ends = np.concatenate([np.roll(probes, 1, axis=2), self._label - probes[..., :4], -probes[..., :4]], axis=2)

        def both(at: Array) -> Array:
            return np.concatenate([self._slope(at), self._height(at)], axis=1)

        for _ in range(45):
            middle = 0.47 * starts + 0.53 * ends
            first, second = (
                largest(np.abs(both(a) + both(b) - 2 * both((a + b) / 2)))
                for a, b in ((starts, middle), (middle, ends))
            )
            starts, ends = np.where(first > second, starts, middle), np.where(first > second, middle, ends)
        jumps = largest(np.abs(both(starts) - both(ends))) > 1e-3 * (1 + largest(np.abs(both(starts))))
        return np.asarray(starts[..., jumps[0, 0]])

    def _is_strict(self) -> bool:
        """Whether the slope is not 0 anywhere around the minimiser."""
        moves = self.basis @ (self.basis.T @ np.concatenate([self._label, self._probes(8)], axis=2))
        return bool(self._slope(self._descent[..., -1:] + 0.05 * moves / largest(np.abs(moves))).any(axis=1).all())

    @cached_property
    def _descent(self) -> Array:
        """The proximal of 0, for ever longer steps."""
        identity, along = np.eye(self.basis.shape[1]), partial(self.function.along, self.basis, self._label)
        with np.errstate(all="ignore"):
            found = [proximal(along, 0 * identity[None, :, :1], identity[None] / step) for step in (1.0, 1e8, 1e11)]
        return np.asarray(self.basis @ np.concatenate(found, axis=2))

    @property
    def _label(self) -> Array:
        return np.eye(self.size, 1)[None]

    def _probes(self, count: int) -> Array:
        scales: Array = np.tile(_SCALES, count)
        return np.random.default_rng(0).normal(size=(1, self.size, len(scales))) * scales

    def _height(self, h: Array) -> Array:
        return np.asarray(self.function.at(h, self._label).height + 0 * h[:, :1])

    def _slope(self, h: Array) -> Array:
        return np.asarray(self.function.at(h, self._label).slope + 0 * h)


def _shown(places: Array, marked: Mask) -> str:
    nearest = min(places[0].T[marked], key=lambda place: np.abs(place).max())
    return "(" + ", ".join([*(f"{value:.2g}" for value in nearest[:4]), *["…"] * (len(nearest) > 4)]) + ")"
