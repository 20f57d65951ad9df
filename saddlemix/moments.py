"""The ways in which a mixture holds the means and covariances of its K clusters."""

from dataclasses import dataclass

from saddlemix.arrays import Array


@dataclass(frozen=True, eq=False)
class BlockMoments:
    """J blocks of coordinates. In block j, √d·(μ_1i … μ_Ki) is drawn from N(0, grams[j])."""

    fractions: Array  # (J,), all positive
    variances: Array  # (K, J)
    grams: Array  # (J, K, K)


@dataclass(frozen=True, eq=False)
class DiagonalMoments:
    """Explicit means, with ‖μ_k‖ = O(1), and diagonal covariances."""

    means: Array  # (K, d)
    variances: Array  # (K, d)


@dataclass(frozen=True, eq=False)
class DenseMoments:
    """Explicit means, with ‖μ_k‖ = O(1), and full covariances."""

    means: Array  # (K, d)
    covariances: Array  # (K, d, d)


Moments = BlockMoments | DiagonalMoments | DenseMoments
