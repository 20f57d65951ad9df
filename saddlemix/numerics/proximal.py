"""The proximal of a penalty on several coupled weights, at many nodes: arrays are (case, entry, node)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.halves import Given
from saddlemix.numerics.quadrature import Field
from saddlemix.numerics.stacks import solve_at_nodes

_MOST_STEPS = 200
_TOLERANCE = 1e-9
_RIDGE = 1e-10  # a shift of all weights together may cost nothing


class Segment(NamedTuple):
    """An interval on which a convex function is smooth."""

    lower: float
    upper: float
    lower_slope: float
    upper_slope: float
    value: Callable[[Any], Any]
    slopes: Callable[[Any], tuple[Any, Any]]  # the slope and the curvature
    straight: bool  # whether it is at most quadratic


@cache
def flat(lower: float = -np.inf, upper: float = np.inf) -> tuple[Segment, ...]:
    """A constraint alone."""
    wall = np.inf if lower == upper else 0  # from one end of a point, the next thing is the other's wall
    return (Segment(lower, upper, wall, -wall, np.zeros_like, lambda _: (0.0, 0.0), True),)


def kinked(left: float, right: float) -> tuple[Segment, ...]:
    """Two slopes that meet at 0."""
    sides = (-np.inf, 0.0, left), (0.0, np.inf, right)
    return tuple(Segment(a, b, g, g, partial(np.multiply, g), partial(_level, g), True) for a, b, g in sides)


def _level(slope: float, _: Any) -> tuple[float, float]:
    return slope, 0.0


class Local(NamedTuple):
    """The function near some weights. One that is not `free` sits on a knot, and has no slope or curvature."""

    free: Mask
    slope: Array
    curvature: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class Separable:
    """Σ r(x_i), for the convex r with these segments."""

    segments: tuple[Segment, ...]

    def value(self, x: Array) -> Array:
        result = np.zeros_like(x)
        for segment in self.segments:
            result = np.where(x >= segment.lower, segment.value(x), result)
        return np.asarray(result.sum(axis=1, keepdims=True))

    def near(self, x: Array) -> Local:
        local = Local(np.zeros(x.shape, dtype=bool), np.zeros_like(x), np.zeros_like(x), x.copy(), x.copy())
        for segment in self.segments:
            inside = (x > segment.lower) & (x < segment.upper)
            for array, value in zip(local, (True, *segment.slopes(x), segment.lower, segment.upper), strict=True):
                np.copyto(array, value, where=inside)
        return local

    def slope(self, x: Array, side: int) -> Array:
        """From the left (−1) or the right (+1) of each entry. Outside the domain it is infinite."""
        lowest = self.segments[0].lower
        result = np.where(x < lowest if side > 0 else x <= lowest, -np.inf, np.inf)
        for lower, upper, lower_slope, upper_slope, _, slopes, _ in self.segments:
            result = np.where((x > lower) & (x < upper), slopes(x)[0], result)
            result = (
                np.where(x == lower, lower_slope, result) if side > 0 else np.where(x == upper, upper_slope, result)
            )
        return result

    def scalar(self, field: Array, a: Array, lam: Array) -> Array:
        """The x that minimises a·x²/2 − field·x + λ·r(x), entry by entry."""
        result = np.full_like(field, self.segments[0].lower)
        for lower, upper, lower_slope, upper_slope, _, slopes, straight in self.segments:
            if straight:
                rate, curvature = slopes(0.0)
                x = np.clip((field - lam * rate) / (a + lam * curvature), lower, upper)
            else:
                below, above = field <= a * lower + lam * lower_slope, field >= a * upper + lam * upper_slope
                start = float(np.clip(0, lower + 1, upper - 1) if upper - lower > 2 else (lower + upper) / 2)
                # A large λ leaves a tiny x. It can be found to all its digits only if the slope tells such x apart.
                beside = slopes(np.array([1e-17, 2e-17] if upper > 0 else [-2e-17, -1e-17]))[0]
                size = np.abs(field) + (0 if beside[0] < beside[1] else lam)
                tolerance = np.where(below | above, np.inf, 1e-13 * size)
                x = Field(slopes, a, lam).invert(field, lower, upper, start, tolerance)
                x = np.where(below, lower, np.where(above, upper, x))
            result = np.where(x <= lower, result, x)
        return result

    def of_entry(self, entry: int) -> Separable:
        return self

    @property
    def is_straight(self) -> bool:
        return all(segment.straight for segment in self.segments)

    @property
    def has_kink(self) -> bool:
        ends = np.array([end for segment in self.segments for end in segment[:2] if np.isfinite(end)])
        return bool((self.slope(ends, -1) < self.slope(ends, 1)).any())

    @property
    def is_analytic(self) -> bool:
        return self.segments[0][:2] == (-np.inf, np.inf)

    def coupled(
        self, field: Array, matrix: Array, lam: Array, ridge: Array | None = None, start: Array | None = None
    ) -> Array:
        """The x that minimises xᵀ·matrix·x/2 − fieldᵀx + λ·Σ r(x_i). Each node may add a `ridge` to the matrix.

        A sweep of exact coordinate steps picks the segments, and a Newton step moves within them.
        """
        result = np.zeros_like(field)
        x, active = (result if start is None else start).copy(), np.arange(field.shape[2])
        diagonal = np.einsum("caa->ca", matrix)[..., None]
        if x.shape[1] == 1:  # a lone entry can be next to 0, where no relative change settles
            return self.of_entry(0).scalar(field, diagonal + (0 if ridge is None else ridge), lam)
        for _ in range(_MOST_STEPS):
            before = x.copy()
            for i in range(x.shape[1]):
                own = slice(i, i + 1)
                pull = field[:, own] - matrix[:, own] @ x + diagonal[:, own] * x[:, own]
                x[:, own] = self.of_entry(i).scalar(pull, diagonal[:, own] + (0 if ridge is None else ridge), lam)
            unsettled = np.abs(x - before) > _TOLERANCE * np.abs(x).max(axis=1, keepdims=True)
            result[..., active] = np.where(unsettled, np.nan, x)
            going = np.flatnonzero(unsettled.any(axis=(0, 1)))
            if not len(going):
                break
            active, field, ridge = active[going], field[..., going], None if ridge is None else ridge[..., going]
            x = self._descended(x[..., going], field, matrix, lam, 0.0 if ridge is None else ridge)
        return result

    def centred(self, field: Array, a: Array, lam: Array) -> Array:
        """`coupled` for the matrix a·(I − 11ᵀ/size), at a cost of O(size): one shift makes the slopes sum to 0."""
        scale = np.abs(field).max(axis=1, keepdims=True)
        shift, low, high = np.zeros_like(scale), np.full_like(scale, -np.inf), np.full_like(scale, np.inf)
        for turn in range(_MOST_STEPS):
            x = self.scalar(field + shift, a, lam)
            excess = shift - a * x.mean(axis=1, keepdims=True)
            unsettled = np.abs(excess) > 1e-13 * (scale + np.abs(shift))
            if not unsettled.any():
                break
            low, high = np.where(excess < 0, shift, low), np.where(excess < 0, high, shift)
            proposal = shift - excess / self.stiffness(x, a, lam).mean(axis=1, keepdims=True)
            bisected = np.where(np.isfinite(high - low), (low + high) / 2, shift - np.sign(excess) * scale * 2.0**turn)
            shift = np.where(unsettled, np.where((low < proposal) & (proposal < high), proposal, bisected), shift)
        return np.where(unsettled, np.nan, x)

    def stiffness(self, x: Array, a: Array, lam: Array) -> Array:
        """The share of a change in the field that `scalar` puts into λ·slope, rather than into a·x."""
        local = self.near(x)
        return np.where(local.free, lam * local.curvature / (a + lam * local.curvature), 1.0)

    def response(self, local: Local, matrix: Array, lam: Array, pushes: Array) -> Array:
        """How the free weights move under `pushes` (case, entry, push, node) on the field."""
        free = local.free
        hessian = matrix[..., None] * (free[:, :, None] & free[:, None])
        ridge = _RIDGE * np.einsum("caa->ca", matrix)[..., None]
        np.einsum("caan->can", hessian)[...] += np.where(free, lam * local.curvature + ridge, 1)
        return solve_at_nodes(hessian, pushes * free[:, :, None])

    def _descended(self, x: Array, field: Array, matrix: Array, lam: Array, ridge: Array | float) -> Array:
        local, force = self.near(x), field - matrix @ x - ridge * x
        step = self.response(
            local._replace(curvature=local.curvature + ridge / lam),
            matrix,
            lam,
            (force - lam * local.slope)[:, :, None],
        )[:, :, 0]
        room = np.where(step > 0, local.upper, local.lower) - x
        step *= np.divide(room, step, out=np.ones_like(x), where=step != 0).min(axis=1, keepdims=True, initial=1)
        if not self.is_straight:
            height = self.value(x)
            for _ in range(30):
                rise = (step * ((matrix @ step + ridge * step) / 2 - force)).sum(axis=1, keepdims=True)
                rise += lam * (self.value(np.clip(x + step, local.lower, local.upper)) - height)
                worse = ~(rise <= 1e-13 * lam * (1 + np.abs(height)))
                if not worse.any():
                    break
                step = np.where(worse, step / 4, step)
        return np.clip(x + step, local.lower, local.upper)


@dataclass(frozen=True)
class FirstApart(Separable):
    """The first entry has a function of its own."""

    first: Separable

    def of_entry(self, entry: int) -> Separable:
        return Separable(self.segments) if entry else self.first

    @property
    def is_straight(self) -> bool:
        return super().is_straight and self.first.is_straight

    def value(self, x: Array) -> Array:
        return self.first.value(x[:, :1]) + super().value(x[:, 1:])

    def near(self, x: Array) -> Local:
        pairs = zip(self.first.near(x[:, :1]), super().near(x[:, 1:]), strict=True)
        return Local(*(np.concatenate(pair, axis=1) for pair in pairs))


class GraphModule(Protocol):
    """A generated module that gives a function's pieces."""

    def segments(self, params: Given) -> tuple[Segment, ...]: ...
