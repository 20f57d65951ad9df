"""The ways in which a mixture holds the means and covariances of its K clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saddlemix.arrays import Array

NOISELESS = 1e-12  # a variance, as a share of the feature's mean square


@dataclass(frozen=True, eq=False)
class Features:
    """How large each coordinate or block is, in squares. The means' entries are √d·μ."""

    shares: Array
    noise: Array  # the largest variance of a cluster
    scatter: Array  # of the clusters' entries about their average
    common: Array  # that average

    @cached_property
    def sizes(self) -> Array:
        """Mean squares, with 1 for a feature that is always 0."""
        squares = self.noise + self.scatter + self.common
        return np.where(squares > 0, squares, 1)

    @property
    def deviations(self) -> Array:
        """The unit of each feature: that of its noise, or of its means if it has next to none."""
        return np.sqrt(np.where(self.noise > NOISELESS * self.sizes, self.noise, self.sizes))


def _explicit(means: Array, variances: Array) -> Features:
    d = means.shape[1]
    return Features(np.full(d, 1 / d), variances.max(axis=0), *(d * part for part in _scatter_and_common(means)))


def _scatter_and_common(means: Array) -> tuple[Array, Array]:
    differences = means - means[0]  # exact under a large offset
    average = differences.sum(axis=0) / len(means)
    return ((differences - average) ** 2).sum(axis=0) / len(means), (means[0] + average) ** 2


@dataclass(frozen=True, eq=False)
class BlockMoments:
    """J blocks of coordinates. In block j, √d·(μ_1i … μ_Ki) is drawn from N(offsets[j], grams[j])."""

    fractions: Array  # (J,), all positive
    variances: Array  # (K, J)
    grams: Array  # (J, K, K)
    offsets: Array | None = None  # (J, K), or None if all are 0

    @property
    def second_moments(self) -> Array:
        """Each block's Gram matrix, with its offset: all that a ridge sees of the means."""
        return self.grams if self.offsets is None else self.grams + self.offsets[:, :, None] * self.offsets[:, None]

    @cached_property
    def features(self) -> Features:
        count = len(self.variances)
        common = self.grams.sum(axis=(1, 2)) / count**2
        scatter = np.abs(self.grams.trace(axis1=1, axis2=2) / count - common)
        if self.offsets is not None:
            scatter, common = np.add([scatter, common], _scatter_and_common(self.offsets.T))
        return Features(self.fractions, self.variances.max(axis=0), scatter, common)


@dataclass(frozen=True, eq=False)
class DiagonalMoments:
    """Explicit means, with ‖μ_k‖ = O(1), and diagonal covariances."""

    means: Array  # (K, d)
    variances: Array  # (K, d)

    @cached_property
    def features(self) -> Features:
        return _explicit(self.means, self.variances)


@dataclass(frozen=True, eq=False)
class DenseMoments:
    """Explicit means, with ‖μ_k‖ = O(1), and full covariances."""

    means: Array  # (K, d)
    covariances: Array  # (K, d, d)

    @cached_property
    def features(self) -> Features:
        return _explicit(self.means, np.abs(self.covariances.diagonal(0, 1, 2)))


Moments = BlockMoments | DiagonalMoments | DenseMoments


def as_diagonal(moments: DenseMoments) -> DenseMoments | DiagonalMoments:
    """The same coordinates, held as diagonal moments if that is what they are."""
    variances = np.einsum("kii->ki", moments.covariances)
    return diagonal_part(moments) if np.count_nonzero(variances) == np.count_nonzero(moments.covariances) else moments


def diagonal_part(moments: DenseMoments) -> DiagonalMoments:
    return DiagonalMoments(moments.means, np.maximum(np.einsum("kii->ki", moments.covariances), 0))
