"""Gaussian means over a curved part of a convex function's graph.

The field x_weight·x + g_weight·slope(x) is normal, with the given centre and deviation. Each `level` has more
nodes and reaches further into the tails, so comparing two levels measures both errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from saddlemix.arrays import Array
from saddlemix.numerics.special import log_mass

FINEST_LEVEL = 8
_GROWTH = 1.6  # of the number of nodes, from one level to the next
_NODES_PER_UNIT = 9
_RESOLVED = 1e-7
_UNDERFLOW = 39  # deviations
_MOST_NODES = 8192
_MOST_VALUES = 500_000
_STEEPEST = 1e140  # a curvature, at a node that rounds onto an end where it is infinite

Slopes = Callable[[Array], tuple[Array, Array]]
Number = Array | float
Pair = tuple[Number, Number]


class Nodes(NamedTuple):
    """Along the first axis: the weights, ξ, the optimiser, its slope, and their responses to the field.

    A response's slope is its mean with ξ, over the deviation. Where the nodes are too close to measure that slope,
    the mean is rounding, and `trust` scales it down.
    """

    weight: Array
    xi: Array
    x: Array
    g: Array
    x_response: Array
    g_response: Array
    trust: Number = 1.0


def average(weight: Array, values: Array) -> Array:
    mean: Array = np.einsum("i...,i...->...", weight, values)
    return mean


def line_nodes(
    slopes: Slopes,
    x_weight: Number,
    g_weight: Number,
    centre: Number,
    deviation: Array,
    bends: Sequence[Pair],
    level: int,
) -> Nodes:
    """Nodes for a function that is smooth everywhere, and has `bends` of these centres and widths.

    The rule runs over the optimiser, so no node needs a root. It is the trapezoid rule in a variable that is
    linear at the sharpest bend and logarithmic far from it, so its cost grows as the log of the deviation.
    """
    field = Field(slopes, x_weight, g_weight)
    bend, width = min(bends, key=lambda bend: np.abs(bend[1]).max(), default=(0.0, 1.0))
    # A narrower Gaussian would fall between neighbouring floats. This one differs from it by 1e-12.
    asked, deviation = deviation, np.maximum(deviation, 1e-6 * np.abs(centre))
    reach = _reach(level) * deviation
    window = np.array([centre - reach, centre + reach])
    if not np.count_nonzero(g_weight):  # a slope that falls exponentially then moves the integrand towards the bend
        tilt = np.minimum(deviation / np.abs(width), _UNDERFLOW) * deviation
        window = np.sort([*window, *(window + np.clip(bend - centre, -tilt, tilt))], axis=0)[::3]
    ends = field.invert(window, -np.inf, np.inf, bend, 0.1 * deviation)
    origin, scale = np.clip(bend, *ends), 2 * np.abs(width)
    first, last = np.arcsinh((ends - origin) / scale)
    span = last - first
    # Each mean has its own number of nodes, so that its error does not depend on what it is computed with.
    counts = np.floor(np.fmin(np.fmax(span, 3.0), 40.0) * (_NODES_PER_UNIT * _GROWTH**level))
    while True:
        numbers, step = np.arange(counts.max()).reshape(-1, *[1] * span.ndim), span / (counts - 1.0)
        used = numbers < counts
        t = numbers * used * step + first
        rise = np.expm1(t, out=t)  # sinh and cosh from one exponential
        fall = rise / (rise + 1)
        x = (rise + fall) * (0.5 * scale) + origin
        g, curvature = slopes(x)
        stiffness = curvature * g_weight + x_weight
        xi = g * (g_weight / deviation) + x * (x_weight / deviation) - centre / deviation
        weight = np.exp(xi * xi * -0.5) * stiffness * (rise - fall + 2) * used
        total = weight.sum(0)
        mass = total * step * scale / (deviation * np.sqrt(8 * np.pi))
        unresolved = np.abs(mass - 1) > 1e-4
        if len(x) >= _MOST_NODES or x.size > _MOST_VALUES or not np.count_nonzero(unresolved):
            weight *= np.where(unresolved, np.nan, 1 / total)
            response = np.reciprocal(stiffness, out=stiffness)
            trust = span > _RESOLVED
            if np.count_nonzero(trust) < trust.size:  # a power's curvature varies on every scale
                trust |= np.ptp(curvature + 0 * x, axis=0) > _RESOLVED * np.max(curvature + 0 * x, axis=0)
            return Nodes(weight, xi, x, g, response, curvature * response, asked / deviation * trust)
        counts += counts // 2 * unresolved


def interval_nodes(
    slopes: Slopes,
    x_weight: Number,
    g_weight: Number,
    centre: Number,
    deviation: Array,
    ends: Pair,
    edges: Pair,
    bends: Sequence[Pair],
    level: int,
    log_unit: Number = 0.0,
) -> Nodes:
    """Nodes for a piece between `ends`, which are at the values `edges` of ξ. The weights are in a unit."""
    weight, xi, x, g, dx, dg = _cut(Field(slopes, x_weight, g_weight), centre, deviation, ends, edges, bends, level)
    weight *= np.exp(log_mass(*edges, edges[1] - edges[0]) - log_unit)
    densities = [np.exp(-0.5 * edge * edge - log_unit) / np.sqrt(2 * np.pi) for edge in edges]
    by_parts = _by_parts(weight, xi, centre, deviation, densities)
    dx, dg = by_parts(x, ends, dx), by_parts(g, [slopes(np.array(end))[0] for end in ends], dg)
    near_an_end = np.minimum(np.abs(edges[0]), np.abs(edges[1])) < 40
    return Nodes(weight, xi, x, g, dx, dg, 1.0 * (near_an_end | (np.ptp(x, axis=0) > _RESOLVED)))


def interval_slope(
    slopes: Slopes,
    x_weight: Number,
    g_weight: Number,
    centre: Number,
    deviation: Array,
    ends: Pair,
    edges: Pair,
    bends: Sequence[Pair],
    level: int,
) -> Array:
    """The mean slope on such a piece, long after its chance has underflowed."""
    field = Field(slopes, x_weight, g_weight)
    weight, _, _, g, _, _ = _cut(field, centre, deviation, ends, edges, bends, level)
    return np.where(weight.any(axis=0), average(weight, g), np.nan)


def score_nodes(
    score: Slopes, ends: Pair, edges: tuple[Array, Array], cuts: Sequence[Number], level: int
) -> tuple[Array, Array]:
    """Nodes and weights between `ends`, for variables whose rising `score` is standard normal and has these edges."""
    bends, deviation = [(cut, 1.0) for cut in cuts], np.ones_like(edges[0])
    weight, _, nodes, *_ = _cut(Field(score, 0.0, 1.0), 0.0, deviation, ends, edges, bends, level)
    return nodes, weight * np.exp(log_mass(*edges, edges[1] - edges[0]))


def _cut(
    field: Field,
    centre: Number,
    deviation: Array,
    ends: Pair,
    edges: Pair,
    bends: Sequence[Pair],
    level: int,
) -> list[Array]:
    """The rule resolves sharp features only at its ends, so a piece is cut at the centres of its `bends`.

    The weights sum to 1.
    """
    inside = [np.clip(bend, *ends) for bend, _ in bends if np.any((ends[0] < bend) & (bend < ends[1]))]
    cuts: list[Array] = list(np.sort(np.broadcast_arrays(*inside), axis=0)) if inside else []
    scores = [(field.at(np.array(cut)) - centre) / deviation for cut in cuts]
    # Where the function is nearly a wall, the optimiser turns sharply as the field passes 0.
    turn, peak, parts = -centre / deviation, np.clip(0, *edges), []
    for span, (low, high) in zip(
        pairwise([ends[0], *cuts, ends[1]]), pairwise([edges[0], *scores, edges[1]]), strict=True
    ):
        # A point that needs no such cut gets an empty part, so that its rule does not depend on the others.
        within = (low < turn) & (turn < high) & (np.abs(turn) < _reach(level))
        marks = [low, np.where(within, turn, np.clip(-1e3, low, high)), high] if within.any() else [low, high]
        parts += [_tanh_sinh(field, centre, deviation, span, pair, level, peak) for pair in pairwise(marks)]
    weight, *nodes = map(np.concatenate, zip(*(np.broadcast_arrays(*part[:6]) for part in parts), strict=True))
    return [weight / (weight.sum(0) + 1e-300), *nodes]


def _by_parts(
    weight: Array, xi: Array, centre: Number, deviation: Array, densities: Sequence[Number]
) -> Callable[[Array, Sequence[Number], Array], Array]:
    """The function that scales the response of some values to have the mean that integration by parts gives.

    A response can have a spike at an end that is narrower than the field's rounding. The values have none.
    """
    mass, leverage = weight.sum(0), weight * (1 + np.abs(xi))
    blur = average(leverage, 1e-13 * (np.abs(centre) / deviation + 1 + np.abs(xi)))  # of the ξ at which values lie

    def scaled(values: Array, ends: Sequence[Number], response: Array) -> Array:
        middle = average(weight, values) / mass
        exact, direct = average(weight, xi * (values - middle)), deviation * average(weight, response)
        for side, density, end in zip((-1, 1), densities, ends, strict=True):
            exact += side * np.where(density > 0, density * (end - middle), 0)
        rounding = 1e-14 * average(leverage, np.abs(values)) + direct * blur / mass
        return response * np.where((np.abs(exact - direct) > rounding) & (direct > 1e-280), exact / direct, 1)

    return scaled


def _tanh_sinh(
    field: Field,
    centre: Number,
    deviation: Array,
    ends: Pair,
    edges: Pair,
    level: int,
    peak: Number,
) -> Nodes:
    """The curvature may be infinite at an end, so the rule runs over ξ, in which integrands are bounded."""
    lower, upper, _ = np.broadcast_arrays(*edges, deviation)
    nearest = np.clip(0, lower, upper)
    reach = np.hypot(nearest, _reach(level))
    lower, upper = np.maximum(lower, -reach), np.minimum(upper, reach)
    depth = min(3 + 0.4 * level, 5)  # the response of a steep power is all but infinite at 0
    t, step = np.linspace(-depth, depth, 2 * int(32 * _GROWTH**level), retstep=True)
    share = expit(np.pi * np.sinh(t))
    inset = np.multiply.outer(share[: len(t) // 2], upper - lower)
    xi = np.concatenate([lower + inset, upper - inset[::-1]])
    width = upper - lower + 1e-100 * (edges[0] < edges[1])  # far out in a tail, the whole mass rounds onto the near end
    spacing = np.multiply.outer(np.pi * step * np.cosh(t) * share * share[::-1], width)
    weight = spacing * np.exp(-0.5 * (xi - peak) * (xi + peak))  # relative to the highest density, which may underflow

    target = centre + deviation * xi
    inside = np.where(np.isinf(ends[1] - ends[0]), np.clip(0, *ends), (ends[0] + ends[1]) / 2)
    x = field.invert(target, *ends, inside, 1e-14 * (deviation + np.abs(target)))
    # A steep power needs a field near 0 to many digits. That can be met only where its terms vanish, not cancel.
    if np.any(((ends[0] == 0) | (ends[1] == 0)) & (field.slopes(np.zeros(1))[0] == 0)):
        finer = field.invert(target, *ends, x, 1e-14 * (np.abs(centre) + np.abs(target)))
        x = np.where(np.isnan(finer), x, finer)
    (g, curvature), x_weight, g_weight = field.slopes(x), field.x_weight, field.g_weight
    # Where nothing bounds the response, a node on such an end would outweigh all others.
    curvature = np.where(np.abs(curvature) < _STEEPEST, curvature, _STEEPEST * np.not_equal(g_weight, 0))
    # Where the slope is steep, the field tells it more accurately than x does.
    g = np.where(g_weight * curvature > x_weight, (target - x_weight * x) / g_weight, g)
    return Nodes(weight, xi, x, g, 1 / (x_weight + g_weight * curvature), 1 / (x_weight / curvature + g_weight))


def _reach(level: int) -> float:
    return 6.5 * 1.2**level


@dataclass(frozen=True)
class Field:
    slopes: Slopes
    x_weight: Number
    g_weight: Number

    def at(self, x: Array) -> Array:
        return self.x_weight * x + self.g_weight * self.slopes(x)[0]

    def invert(self, target: Array, lower: Number, upper: Number, start: Number, tolerance: Array) -> Array:
        """Where the field reaches `target`: Newton's method, or bisection of the exponent where it is slow."""
        if not np.count_nonzero(self.g_weight):  # at α = ∞ the optimiser is the field
            return np.clip(target / self.x_weight, lower, upper)
        x = np.zeros(target.shape) + start
        low: Number = lower
        high: Number = upper
        allowed: Number = np.inf
        for turn in range(200):
            g, curvature = self.slopes(x)
            excess = self.x_weight * x + self.g_weight * g - target
            unsettled = (np.abs(excess) > tolerance) & (allowed > 5e-16 * np.abs(x) + 1e-290)
            if not np.count_nonzero(unsettled):
                return np.where(np.isnan(excess), np.nan, x)
            # The field rises at least as fast as x_weight·x, which bounds the root on its far side too.
            bound = x - excess / self.x_weight
            low, high = np.fmax(low, np.fmin(x, bound)), np.fmin(high, np.fmax(x, bound))
            step = excess / (self.x_weight + self.g_weight * curvature)
            proposal, size = x - step, np.abs(step)
            slow = ~((size < allowed) & (size > 0) & (proposal >= low) & (proposal <= high)) & unsettled
            allowed = (0.8 if turn < 10 else 0.3) * size  # towards the root of a power, the steps only halve
            if np.count_nonzero(slow):
                middle = np.sqrt(np.abs(low).clip(1e-300, 1e300)) * np.sqrt(np.abs(high).clip(1e-300, 1e300))
                proposal = np.where(slow, np.clip(middle * np.sign(np.sign(low) + np.sign(high)), low, high), proposal)
                allowed = np.where(slow, high - low, allowed)
            x = np.where(unsettled, proposal, x)
            allowed = np.where(unsettled, allowed, 0)
        return np.where(unsettled, np.nan, x)
