"""A mixture made concrete in d dimensions: its samples, and the exact statistics of a classifier on it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from saddlemix.arrays import Array, Indices
from saddlemix.problem.moments import BlockMoments, DenseMoments, DiagonalMoments, Moments
from saddlemix.problem.samples import Scales, quantile_functions
from saddlemix.witnesses.general.numerics import square_root


def apportion(shares: Array, total: int) -> Indices:
    """Whole numbers near shares·total that sum to total, by largest remainder."""
    counts = np.floor(shares * total).astype(np.intp)
    counts[np.argsort(counts - shares * total, kind="stable")[: total - counts.sum()]] += 1
    return counts


def draw_scales(scales: Scales, count: int, rng: Generator) -> Array:
    """One draw from each of `count` equally likely strata, in random order."""
    levels = (rng.permutation(count) + rng.random(count)) / count
    if scales.distribution is not None:
        return np.asarray(quantile_functions(scales.distribution)[0](levels), dtype=float)
    return scales.values[np.searchsorted(scales.weights.cumsum()[:-1], levels)]


def tiled_dimension(moments: Moments, d: int) -> int:
    """d, rounded up to a whole number of copies of explicit moments."""
    tile = 1 if isinstance(moments, BlockMoments) else moments.means.shape[1]
    return -(-d // tile) * tile


@dataclass(frozen=True)
class Population:
    means: Array  # (K, d)
    roots: Array  # Σ^½: (K, d) if diagonal, or (K, p, p) for each run of p coordinates

    @classmethod
    def draw(cls, moments: Moments, d: int, rng: Generator) -> Population:
        if isinstance(moments, BlockMoments):
            sizes = apportion(moments.fractions, d)
            blocks = [_gaussian_means(gram, size, rng) for gram, size in zip(moments.grams, sizes, strict=True)]
            offsets = 0 if moments.offsets is None else moments.offsets.T.repeat(sizes, axis=1)
            return cls((np.hstack(blocks) + offsets) / np.sqrt(d), np.sqrt(moments.variances).repeat(sizes, axis=1))
        tiles = d // moments.means.shape[1]
        means = np.tile(moments.means, tiles) / np.sqrt(tiles)
        if isinstance(moments, DiagonalMoments):
            return cls(means, np.tile(np.sqrt(moments.variances), tiles))
        return cls(means, _dense_roots(moments))

    def sample(self, counts: Indices, rng: Generator, scales: Array | float = 1.0) -> Array:
        """x/√d for `counts` samples of each cluster in turn, each with its scale on the covariance."""
        d = self.means.shape[1]
        noise = np.vstack([self._colour(k, rng.normal(size=(n, d))) for k, n in enumerate(counts)])
        return np.asarray((self.means.repeat(counts, axis=0) + np.sqrt(scales).reshape(-1, 1) * noise) / np.sqrt(d))

    def overlaps(self, weights: Array) -> tuple[Array, Array]:
        """m_k = W μ_k/√d and Q_k = W Σ_k Wᵀ/d, for weights of shape (d, L)."""
        d = len(weights)
        coloured = np.array([self._colour(k, weights.T) for k in range(len(self.means))])
        return self.means @ weights / np.sqrt(d), coloured @ coloured.mT / d

    def _colour(self, cluster: int, rows: Array) -> Array:
        root = self.roots[cluster]
        return np.asarray(rows * root if root.ndim == 1 else (rows.reshape(-1, len(root)) @ root).reshape(rows.shape))


@lru_cache(maxsize=1)
def _dense_roots(moments: DenseMoments) -> Array:
    """Kept from one fit to the next, since they cost more than a fit."""
    return square_root(moments.covariances)


def _gaussian_means(gram: Array, size: int, rng: Generator) -> Array:
    """Given room, the draw is conditioned on its Gram matrix, which removes most of the scatter of fits."""
    entries = rng.normal(size=(len(gram), size))
    if size >= len(gram):
        entries = np.asarray(np.linalg.solve(square_root(entries @ entries.T / size), entries))
    return np.asarray(square_root(gram) @ entries)
