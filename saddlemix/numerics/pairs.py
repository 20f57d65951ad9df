"""Means for outputs that each have a proximal of their own, and Gaussian fields that are correlated.

Arrays have an axis for the points, one for the sites, and one for the nodes or the outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from scipy.special import ndtr, ndtri

from saddlemix.arrays import Array
from saddlemix.numerics.orthant import CERTAIN, bivariate
from saddlemix.numerics.proximal import Separable

_LEGENDRE = np.polynomial.legendre.leggauss(10)
_EDGES = np.array([-11, -8, -6, -4.5, -3, -2, -1, 0, 1, 2, 3, 4.5, 6, 8, 11.0])  # of the panels, in deviations
_BENDS = (-12.0, -6.0, -3.0, -1.2, 0.0, 1.2, 3.0, 6.0, 12.0)  # more, for a curved function, by its argument
_BESIDE = np.array([-0.2, -0.03, -0.004, 0, 0.004, 0.03, 0.2])  # and more, about a place that is nearly a kink
_MOST_DEGREE = 150
_SAMPLES = 2**11
# The chances that a random order puts each of two rivals before or after the first output.
_TIE_BREAKS = {(0, 0): 1 / 3, (0, 1): 1 / 6, (1, 0): 1 / 6, (1, 1): 1 / 3}
SAMPLED_ERROR = 5e-4  # of `chance_of_greatest`, unless there are three outputs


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

    @property
    def knots(self) -> Array:
        return np.unique([end for segment in self.function.segments for end in segment[:2] if np.isfinite(end)])

    def edges(self, marks: Array | None = None) -> Array:
        """Of panels in ξ. They end wherever the optimiser has a kink or turns, and where it is at any `marks`."""
        zeros = 0 * (self.mean + self.deviation + self.x_weight + self.g_weight)
        places = np.unique(
            [*self.knots, *(() if self.function.is_straight else _BENDS), *(() if marks is None else marks)]
        )
        left, right = self.scores(places + zeros)
        return np.concatenate([_EDGES + zeros, left, right[..., (left != right).any(axis=(0, 1))]], axis=-1)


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


def chance_of_greatest(
    outputs: Sequence[Proximal], correlation: Array, gains: Array, offsets: Array, seed: int
) -> Array:
    """That offset + gain·optimiser is greatest for the first output. Those that tie share the win evenly.

    Given its field, each rival's must be below a limit. `correlation` is that of the fields, times the gains' signs.
    """
    first, rivals = outputs[0], [*zip(outputs[1:], gains[1:], offsets[1:], strict=True)]
    factor = np.asarray(np.linalg.cholesky(_definite(correlation)), dtype=float)
    knots = [(offset - offsets[0] + gain * rival.knots) / gains[0] for rival, gain, offset in rivals]
    edges = first.edges(np.unique(np.concatenate(knots)))

    def gaps(xi: Array) -> Array:
        """From each rival's mean to its two limits. Between those it ties."""
        score = offsets[0] + gains[0] * first.at(xi)[0]
        ends = [np.sign(gain) * np.array(rival.scores((score - offset) / gain)) for rival, gain, offset in rivals]
        means = np.moveaxis(factor[..., 1:, :1], -2, 0) * xi
        return np.asarray(np.clip(ends, -CERTAIN, CERTAIN) - means[:, None])

    xi, rest = on_panels(edges)[0], factor[..., 1:, 1:]
    if len(rivals) != 2:  # the limits jump at knots, so nodes stand on both sides of those
        beside = np.nan_to_num(edges[..., len(_EDGES) :]).clip(_EDGES[0], _EDGES[-1])
        xi = np.sort(np.concatenate([xi, beside - 1e-9, beside + 1e-9], axis=-1))
        return _sampled(gaps(xi), ndtr(xi), rest, seed)
    spreads = np.moveaxis(np.linalg.norm(rest, axis=-1, keepdims=True), -2, 0)
    shared = rest[..., 1, :1] / spreads[1]
    # The scores nearly sum to a constant, so the integrand nearly has a kink where the two limits meet.
    low, high = gaps(xi).mean(axis=1) / spreads
    apart = low - np.sign(shared) * high
    crossings = np.abs(np.diff(np.sign(apart))) * np.exp(-(xi[..., 1:] ** 2))
    place = crossings.argmax(axis=-1, keepdims=True) + np.arange(2)
    (before, after), (left, right) = (np.split(np.take_along_axis(a, place, -1), 2, -1) for a in (apart, xi))
    meeting = left + (right - left) * before / (before - after)
    xi, weights = on_panels(np.concatenate([edges, meeting + _BESIDE], axis=-1))
    limits = (gaps(xi) / spreads[:, None]).clip(-CERTAIN, CERTAIN)
    orders = _TIE_BREAKS if (limits[:, 0] != limits[:, 1]).any() else {(0, 0): 1}
    chances = (share * bivariate(limits[0, i], limits[1, j], shared + 0 * xi) for (i, j), share in orders.items())
    return np.asarray(np.vecdot(weights, sum(chances)))


def _sampled(gaps: Array, below: Array, factor: Array, seed: int) -> Array:
    """The rivals are drawn, and for each draw the first field is integrated. `below` is its chance at the nodes."""
    chances, count, has_ties = np.empty(below.shape[:2]), len(gaps), (gaps[:, 0] != gaps[:, 1]).any()
    draws, ranks = np.split(_normal(2 * count + 1 if has_ties else count, seed), [count])
    # A random order breaks ties, and so tells which limit each rival has in each draw.
    sides = (ranks[1:] < ranks[0]).astype(int) if has_ties else np.zeros((count, 1), int)
    for case in np.ndindex(chances.shape):
        limits, fields = gaps[:, :, *case].astype(np.float32), (factor[case] @ draws).astype(np.float32)
        rivals = zip(limits, sides, fields, strict=True)
        lead = reduce(np.minimum, (gap.T[:, side] - draw for gap, side, draw in rivals))
        ahead, size = np.maximum(lead, 0), np.abs(lead) + 1e-30
        shares: Array = (ahead[1:] + ahead[:-1]) / (size[1:] + size[:-1])
        chances[case] = np.diff(below[case]) @ shares.mean(axis=1, dtype=float)
    return chances


def on_panels(edges: Array) -> tuple[Array, Array]:
    """Nodes for a standard normal, in rising order, and their weights."""
    edges = np.sort(np.nan_to_num(edges).clip(_EDGES[0], _EDGES[-1]))
    half = np.diff(edges)[..., None] / 2
    xi = (edges[..., :-1, None] + half * (1 + _LEGENDRE[0])).reshape(*half.shape[:-2], -1)
    return xi, (half * _LEGENDRE[1]).reshape(xi.shape) * np.exp(-(xi**2) / 2) / np.sqrt(2 * np.pi)


def _definite(correlation: Array) -> Array:
    least = np.linalg.eigvalsh(correlation := np.nan_to_num(correlation))[..., :1, None]
    return np.asarray(correlation + np.maximum(1e-12 - 2 * least, 0) * np.eye(correlation.shape[-1]))


@lru_cache(maxsize=64)
def _normal(dimension: int, seed: int) -> Array:
    from scipy.stats import qmc  # slow to import

    draws = ndtri(qmc.Sobol(dimension, rng=seed).random(_SAMPLES).T + 2.0**-31)
    return np.asarray(draws)
