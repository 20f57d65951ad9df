"""Means for outputs that each have a proximal of their own, and Gaussian fields that are correlated.

Arrays have an axis for the points, one for the sites, and one for the nodes or the outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from saddlemix.arrays import Array
from saddlemix.numerics.orthant import CERTAIN, bivariate
from saddlemix.numerics.proximal import Separable

_LEGENDRE = np.polynomial.legendre.leggauss(10)
_EDGES = np.array([-11, -8, -6, -4.5, -3, -2, -1, 0, 1, 2, 3, 4.5, 6, 8, 11.0])  # of the panels, in deviations
_BENDS = (-12.0, -6.0, -3.0, -1.2, 0.0, 1.2, 3.0, 6.0, 12.0)  # more, for a curved function, by its argument
_MOST_DEGREE = 150
_SAMPLES = 2**11
SAMPLED_ERROR = 2e-4  # of `chance_of_greatest`, with over three outputs


@dataclass(frozen=True)
class Proximal:
    """The x at which x_weight·x + g_weight·slope(x) is a normal field. The arrays end with an axis of length 1."""

    function: Separable
    mean: Array
    deviation: Array
    x_weight: Array
    g_weight: Array

    def at(self, xi: Array) -> tuple[Array, Array]:
        """The optimiser and the slope."""
        field = self.mean + self.deviation * xi
        x = self.function.scalar(field, self.x_weight, self.g_weight)
        return x, np.clip((field - self.x_weight * x) / self.g_weight, *self.slopes(x))

    def slopes(self, x: Array) -> list[Array]:
        return [self.function.slope(x, side) for side in (-1, 1)]

    def scores(self, x: Array) -> list[Array]:
        """The least and the greatest ξ that give this optimiser."""
        return [(self.x_weight * x + self.g_weight * g - self.mean) / self.deviation for g in self.slopes(x)]

    @cached_property
    def marks(self) -> Array:
        """The optimisers at which it has a kink, or turns."""
        knots = {end for segment in self.function.segments for end in segment[:2] if np.isfinite(end)}
        return np.array(sorted(knots.union(() if self.function.is_straight else _BENDS)))

    def rule(self, marks: Array | None = None) -> tuple[Array, Array]:
        """Nodes in ξ and their weights, on panels that end at those places and at any further `marks`."""
        zeros = 0 * (self.mean + self.deviation + self.x_weight + self.g_weight)
        sides = (self.scores(places + zeros) for places in (self.marks, np.zeros(0) if marks is None else marks))
        kinks = [end for left, right in sides for end in (left, right[..., (left != right).any(axis=(0, 1))])]
        edges = np.concatenate([_EDGES + zeros, *kinks], axis=-1)
        edges = np.sort(np.nan_to_num(edges).clip(_EDGES[0], _EDGES[-1]))
        half = np.diff(edges)[..., None] / 2
        xi = (edges[..., :-1, None] + half * (1 + _LEGENDRE[0])).reshape(*half.shape[:-2], -1)
        return xi, (half * _LEGENDRE[1]).reshape(xi.shape) * np.exp(-(xi**2) / 2) / np.sqrt(2 * np.pi)


class Hermite:
    """Functions of a standard normal each. By Mehler's formula, a pair's mean is a series in the correlation."""

    def __init__(self, rules: Sequence[tuple[Array, Array]], values: Sequence[Array]) -> None:
        self.rules, self.weighted = rules, [weight * value for (_, weight), value in zip(rules, values, strict=True)]
        self.squares = np.stack([np.vecdot(*pair) for pair in zip(self.weighted, values, strict=True)], axis=-1)
        self.terms: list[Array] = []  # the mean with each orthonormal polynomial
        self.polynomials = [(0 * xi, 1 + 0 * xi) for xi, _ in rules]

    def term(self, degree: int) -> Array:
        while (n := len(self.terms)) <= degree:
            pairs = zip(self.weighted, self.polynomials, strict=True)
            self.terms.append(np.stack([np.vecdot(weighted, last) for weighted, (_, last) in pairs], axis=-1))
            self.polynomials = [
                (last, (xi * last - np.sqrt(n) * before) / np.sqrt(n + 1))
                for (xi, _), (before, last) in zip(self.rules, self.polynomials, strict=True)
            ]
        return self.terms[degree]

    def products(self, correlation: Array) -> Array:
        off = correlation * (1 - (identity := np.eye(correlation.shape[-1])))
        products, power, left = np.zeros(()), 1 - identity, self.squares
        for degree in range(_MOST_DEGREE):
            term = self.term(degree)
            products, power, left = products + power * term[..., None] * term[..., None, :], power * off, left - term**2
            if not np.nanmax(np.abs(power).max(axis=-1) * left / (self.squares + 1e-300), initial=0) > 1e-10:
                break
        return np.asarray(products + identity * self.squares[..., None])


def chance_of_greatest(outputs: Sequence[Proximal], correlation: Array, gains: Array, offsets: Array) -> Array:
    """That offset + gain·optimiser is greatest for the first output. Any that tie with it win half the time.

    Given its field, each rival's must be below a limit. `correlation` is that of the fields, times the gains' signs.
    """
    first, *rivals = outputs
    if len(rivals) > 2:
        xi = np.broadcast_to(ndtri(_uniform(len(outputs))[0]), (*correlation.shape[:-2], _SAMPLES))
        weights = np.array(1 / _SAMPLES)
    else:
        knots = [
            offset + gain * one.marks
            for one, gain, offset in zip(rivals, gains[1:], offsets[1:], strict=True)
            if one.function.is_straight or len(one.function.segments) > 1
        ]
        xi, weights = first.rule((np.concatenate([[0.0], *knots]) - offsets[0]) / gains[0])
    score = offsets[0] + gains[0] * first.at(xi)[0]
    reached = (
        rival.scores((score - offset) / gain)
        for rival, gain, offset in zip(rivals, gains[1:], offsets[1:], strict=True)
    )
    limits = [
        np.sign(gain) * (low.clip(-CERTAIN, CERTAIN) + high.clip(-CERTAIN, CERTAIN)) / 2
        for gain, (low, high) in zip(gains[1:], reached, strict=True)
    ]
    factor = np.linalg.cholesky(_definite(correlation))[..., None]
    gaps = [limit - factor[..., row, 0, :] * xi for row, limit in enumerate(limits, start=1)]
    if len(rivals) == 2:
        spread = np.hypot(factor[..., 2, 1, :], factor[..., 2, 2, :])
        low, high = (
            (gap / size).clip(-CERTAIN, CERTAIN) for gap, size in zip(gaps, (factor[..., 1, 1, :], spread), strict=True)
        )
        return np.asarray(np.vecdot(weights, bivariate(low, high, factor[..., 2, 1, :] / spread + 0 * xi)))
    for row in range(1, len(outputs)):  # Genz's separation of variables
        weights = weights * (inside := ndtr(gaps[row - 1] / factor[..., row, row, :]))
        if row < len(rivals):
            draw = ndtri((inside * _uniform(len(outputs))[row]).clip(1e-300, 1 - 1e-16))
            gaps[row:] = [
                gap - factor[..., later, row, :] * draw for later, gap in enumerate(gaps[row:], start=row + 1)
            ]
    return np.asarray(weights.sum(axis=-1))


def _definite(correlation: Array) -> Array:
    least = np.linalg.eigvalsh(correlation := np.nan_to_num(correlation))[..., :1, None]
    return np.asarray(correlation + np.maximum(1e-12 - 2 * least, 0) * np.eye(correlation.shape[-1]))


@cache
def _uniform(dimension: int) -> Array:
    from scipy.stats import qmc  # slow to import

    return np.ascontiguousarray(qmc.Sobol(dimension, rng=0).random(_SAMPLES).T) + 2.0**-31
