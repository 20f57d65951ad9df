"""The `average` that generated modules call: Gaussian means of products of an envelope's optimum.

A request is a product of names, in which ' marks a transpose: "g g'". A bar asks for the outer product of its two
sides, and "tr" in front for a trace. Arrays at nodes are (case, entry, node), where a case is a point and a site.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from saddlemix.arrays import Array, Indices
from saddlemix.numerics import cubature

_CHUNK_VALUES = 20_000  # in the vectors at one batch of nodes, to stay in the cache
_STEP_WIDTH = 1.5  # in the least that the nodes resolve

Nodes = dict[str, Any]  # a value may be a function that gives it, and is then only worked out on request


class Field(NamedTuple):
    """At the optimum, x_weight·x + g_weight·g = mean + root·ξ."""

    mean: Array
    root: Array
    x_weight: Array
    g_weight: Array


class Deflated(NamedTuple):
    """identity·I + factor·(diag(d) − d dᵀ/Σd), on vectors that sum to zero: a response that costs O(size)."""

    d: Array
    identity: Array | float = 0.0
    factor: Array | float = 1.0

    def times(self, vector: Array) -> Array:
        centre = _summed(self.d * vector) / (_summed(self.d) + 1e-300)
        return self.identity * vector + self.factor * self.d * (vector - centre)

    def trace(self) -> Array:
        total = _summed(self.d)
        deflated: Array = total - _summed(self.d**2) / (total + 1e-300)
        return np.asarray(self.identity * (self.d.shape[1] - 1) + self.factor * deflated)


class Sampler(ABC):
    """A convex function, and a quadrature for it at each level."""

    dimension: int

    @abstractmethod
    def rule(self, level: int) -> cubature.Rule: ...

    @abstractmethod
    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        """x or g, a response, and the observables, where the field has these values.

        `blur` is the least width, in standard deviations, that the nodes resolve.
        """

    def turns(self, sites: int, level: int) -> Array | None:
        """A rotation of the rule for each site, if the rule allows one."""
        return None

    def stretch(self, field: Field, sites: Indices) -> Array | None:
        """How much wider than the Gaussian to spread the nodes, if only its tails matter."""
        return None

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        """The exact mean of whatever `optimum` subtracts from an observable, to make its samples vary less."""
        return {}

    def corrections(self, field: Field, level: int) -> dict[str, Callable[[], Array]]:
        """What this level's rule misses of some means, as a like function whose means are known shows it."""
        return {}


@dataclass(frozen=True)
class Average:
    sampler: Sampler
    level: int

    def __call__(self, mean: Any, root: Array, x_weight: Any, g_weight: Any, requests: Sequence[str]) -> list[Array]:
        rule, (points, sites) = self.sampler.rule(self.level), root.shape[:2]
        size, count = rule.nodes.shape
        parts = [np.atleast_2d(part) + np.zeros((points, sites, 1, 1)) for part in (mean, root, x_weight, g_weight)]
        cases = Field(*(part.reshape(points * sites, *part.shape[2:]) for part in parts))
        site, turns = np.tile(np.arange(sites), points), self.sampler.turns(sites, self.level)
        stretch = self.sampler.stretch(cases, site)
        wanted = {name.rstrip("'") for request in requests for name in request.split()}
        width = max(min(count, _CHUNK_VALUES // size), 1)
        height = max(_CHUNK_VALUES // (size * width), 1)

        def batch(rows: slice, columns: slice) -> list[Array]:
            here, xi = Field(*(part[rows] for part in cases)), rule.nodes[None, :, columns]
            weights = rule.weights[None, None, columns]
            if stretch is not None:
                wider = stretch[rows]
                weights = weights * np.exp(self.sampler.dimension * np.log(wider) - (wider**2 - 1) * _summed(xi**2) / 2)
                xi = xi * wider
            if turns is not None:
                xi = turns[site[rows]] @ xi
            field = here.mean + (here.root * xi if here.root.shape[-1] == 1 else here.root @ xi)
            nodes = self.sampler.optimum(field, here, site[rows], 1.2 * count ** (-1 / 3)) | {"xi": xi}
            nodes = {name: value() if callable(value) else value for name, value in nodes.items() if name in wanted}
            return [_mean(request, nodes, weights, len(field)) for request in requests]

        def whole(rows: slice) -> list[Array]:
            batches = (batch(rows, slice(start, start + width)) for start in range(0, count, width))
            return reduce(lambda sums, more: list(map(np.add, sums, more, strict=True)), batches)

        found = zip(*(whole(slice(start, start + height)) for start in range(0, points * sites, height)), strict=True)
        means = [np.concatenate(pieces).reshape(points, sites, *pieces[0].shape[1:]) for pieces in found]
        known = self.sampler.known_parts(Field(*parts)) | self.sampler.corrections(Field(*parts), self.level)
        return [mean + known[name]() if name in known else mean for name, mean in zip(requests, means, strict=True)]


def smoothed_step(excess: Array, width: Array) -> Array:
    """Nodes see where a step lies only if it is smooth. This one's mean is off by the fourth power of its width."""
    ratio = (excess / (_STEP_WIDTH * width)).clip(-40, 40)
    return np.asarray(ndtr(ratio) + ratio * np.exp(-(ratio**2) / 2) / np.sqrt(8 * np.pi))


def _mean(request: str, nodes: Nodes, weights: Array, cases: int) -> Array:
    names = request.split()
    if names[0] == "tr":
        return _weighted(_trace([nodes[name.rstrip("'")] for name in names[1:]]), weights, cases)
    if "|" in names:
        left, right = (_product(side.split(), nodes) for side in request.split("|"))
        outer = (
            left.reshape(len(left), -1, left.shape[-1]) @ (right.reshape(len(right), -1, right.shape[-1]) * weights).mT
        )
        return np.asarray(outer.reshape(cases, *left.shape[1:3], *right.shape[1:3]))
    if len(names) == 2:
        product: Array = nodes[names[0]] @ (nodes[names[1].rstrip("'")] * weights).mT
        return product
    return _weighted(nodes[request], weights, cases)


def _weighted(values: Array, weights: Array, cases: int) -> Array:
    sums = values.reshape(len(values), -1, values.shape[-1]) @ weights.mT
    return np.broadcast_to(sums, (cases, *sums.shape[1:])).reshape(cases, values.shape[1], -1)


def _product(names: Sequence[str], nodes: Nodes) -> Array:
    """A matrix, a column, a row, or a column times a row, as (case, row, column, node)."""
    arrays = [nodes[name.rstrip("'")] for name in names]
    shaped = [
        a if a.ndim == 4 else a[:, None] if "'" in n else a[:, :, None] for n, a in zip(names, arrays, strict=True)
    ]
    product: Array = reduce(np.multiply, shaped)
    return product


def _trace(factors: Sequence[Any]) -> Array:
    if isinstance(factors[0], Deflated):
        return factors[0].trace()
    if len(factors) == 1:
        return np.asarray(np.einsum("caan->cn", factors[0])[:, None])
    left, *response, right = factors
    if response:
        right = response[0].times(right) if isinstance(response[0], Deflated) else (response[0] * right[:, None]).sum(2)
    return _summed(left * right)


def _summed(vectors: Array) -> Array:
    total: Array = vectors.sum(axis=1, keepdims=True)
    return total
