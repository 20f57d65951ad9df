"""The ways in which a mixture holds the means and covariances of its K clusters."""

from dataclasses import dataclass

from saddlemix.arrays import Array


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
