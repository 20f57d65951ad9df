"""Fixed rules for means over a standard normal vector. Each level has four times the nodes, placed afresh.

Every rule is exact for quadratics. Up to three dimensions it is the trapezoid rule on a tilted lattice, which no
kink lines up with. Beyond, it is seeded quasi-Monte Carlo.
"""

from functools import lru_cache
from math import gamma, pi
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.special import ndtri, ndtri_exp

from saddlemix.arrays import Array
from saddlemix.numerics.stacks import spectral

MOST_LATTICE_DIMENSIONS = 3
_MOST_VALUES = 2**23  # in one rule
_EXTRA_VARIANCE = 2  # of Sobol points, over all dimensions


class Rule(NamedTuple):
    nodes: Array  # (dimension, node)
    weights: Array


def sum_zero_basis(size: int) -> Array:
    """Orthonormal columns that span the vectors whose entries sum to zero."""
    return np.asarray(helmert(size).T, dtype=float)


def node_count(dimension: int, level: int) -> int:
    return {1: 64, 2: 128, 3: 512}.get(dimension, 256) << 2 * level


def finest_level(dimension: int) -> int:
    return max(level for level in range(8) if (dimension + 1) * node_count(dimension, level) <= _MOST_VALUES)


@lru_cache(maxsize=12)
def normal_rule(dimension: int, level: int) -> Rule:
    if dimension <= MOST_LATTICE_DIMENSIONS:
        nodes = _lattice(dimension, level)
        weights = np.exp(-(nodes**2).sum(axis=0) / 2)
    else:
        scores = ndtri(_sobol(dimension, node_count(dimension, level), level))
        # Wider points have weights that vanish in the tails, where integrands grow and Sobol points do worst.
        nodes = scores * np.sqrt(1 + _EXTRA_VARIANCE / dimension)
        weights = np.exp((scores**2 - nodes**2).sum(axis=0) / 2)
    weights /= weights.sum()
    nodes -= (nodes @ weights)[:, None]
    return Rule(spectral(lambda values: values**-0.5, (nodes * weights) @ nodes.T) @ nodes, weights)


@lru_cache(maxsize=12)
def exchangeable_rule(size: int, special: int, level: int) -> Rule:
    """Vectors that sum to zero, for an integrand that is symmetric in all entries after the first `special`.

    Those are drawn in order, largest first. The few that matter then get the best Sobol coordinates.
    """
    if size - 1 <= MOST_LATTICE_DIMENSIONS:
        nodes, weights = normal_rule(size - 1, level)
        return Rule(sum_zero_basis(size) @ nodes, weights)
    count = node_count(size - 1, level)
    nodes = _sobol(size, count, level)
    nodes[:special] = ndtri(nodes[:special])
    nodes[special:] = ndtri_exp(np.cumsum(np.log(nodes[special:]) / np.arange(size - special, 0, -1)[:, None], axis=0))
    nodes[:special] -= nodes[:special].mean(axis=1, keepdims=True)
    nodes[special:] -= nodes[special:].mean()
    nodes -= nodes.mean(axis=0)
    nodes *= np.sqrt((size - 1) * count / np.vdot(nodes, nodes))
    return Rule(nodes, np.full(count, 1 / count))


def mirrored(rule: Rule) -> Rule:
    """With each node's image across the first axis, so that whatever is odd along that axis has the mean 0."""
    nodes = np.hstack([rule.nodes, rule.nodes])
    nodes[0, len(rule.weights) :] *= -1
    return Rule(nodes, np.tile(rule.weights / 2, 2))


def rotations(count: int, dimension: int, level: int, first: Array | None = None) -> Array:
    """Seeded orthogonal matrices, so that sites make independent errors. `first` gives their first columns."""
    draws = np.random.default_rng(level).normal(size=(count, dimension, dimension))
    if first is not None:
        draws[..., :1] = first
    return np.asarray(np.linalg.qr(draws).Q, dtype=float)


def _lattice(dimension: int, level: int) -> Array:
    radius = 4.5 + dimension / 4 + level / 3
    volume = pi ** (dimension / 2) * radius**dimension / gamma(dimension / 2 + 1)
    spacing = (volume / node_count(dimension, level)) ** (1 / dimension)
    reach = int(radius / spacing) + 1
    offset = np.random.default_rng(level).random((dimension, 1))
    nodes = spacing * (np.indices([2 * reach + 1] * dimension).reshape(dimension, -1) - reach - offset)
    inside: Array = rotations(1, dimension, level + 100)[0] @ nodes[:, (nodes**2).sum(axis=0) < radius**2]
    return inside


def _sobol(dimension: int, count: int, seed: int) -> Array:
    from scipy.stats import qmc  # slow to import, and not needed for few classes

    return np.ascontiguousarray(qmc.Sobol(dimension, rng=seed).random(count).T) + 2.0**-31  # never 0
