"""Write a mixture in the fewest order parameters: a basis for its means, and one for its covariances."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.problem.moments import BlockMoments, DiagonalMoments, Moments
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import shape

LEAST_VARIANCE = 1e-24  # of a feature's size. It stands in for 0, which the equations divide by.


@dataclass(frozen=True, eq=False)
class Reduction:
    """μ_k = Σ_i U[k, i]·(mean i), and Σ_k = Σ_g C[k, g]·(covariance g).

    `coordinates` describes those shared means and covariances, under the names that the equations use.
    """

    structure: str
    U: Array
    C: Array
    coordinates: dict[str, Array]

    @cached_property
    def sharing(self) -> Array:
        """Takes a row of the clusters' Q or V to that of the shared covariances."""
        return np.asarray(np.linalg.pinv(self.C).T, dtype=float)


def reduced(moments: BlockMoments | DiagonalMoments, U: Array | None = None, units: Array | None = None) -> Reduction:
    """A sweep passes the basis `U` of the means, and may ask for a covariance for each block, of these `units`."""
    C, profiles = _covariance_basis(positive_variances(moments), units)
    U = mean_basis(moments) if U is None else U
    if isinstance(moments, DiagonalMoments):
        d = len(profiles)
        entries = np.sqrt(d) * moments.means.T @ U
        return Reduction("diagonal", U, C, {"p": np.full(d, 1 / d), "Delta": profiles, "mu": entries})
    coordinates = {"p": moments.fractions, "Delta": profiles, "Theta": U.T @ moments.grams @ U}
    if moments.offsets is None:
        return Reduction("blocks", U, C, coordinates)
    return Reduction("shifted", U, C, coordinates | {"mu": moments.offsets @ U})


def without_idle(reduction: Reduction, moments: BlockMoments | DiagonalMoments, problem: Problem) -> Reduction:
    """Give no share to coordinates that are the same in every sample, such as a constant pixel.

    Their weights stay at 0. With the stand-in for their variance, they would count as dimensions at λ = 0.
    """
    idle = ~moments.variances.any(axis=0)
    if not np.count_nonzero(idle):
        return reduction
    means = (
        moments.means.T if isinstance(moments, DiagonalMoments) else moments.second_moments.reshape(np.size(idle), -1)
    )
    idle &= (np.ptp(means, axis=1) if problem.fit_bias else np.abs(means).max(axis=1)) == 0
    penalty = shape(replace(problem.penalty, variant=None))
    if penalty.minimisers != (0, 0) or penalty.least != 0:  # then they do add to the free energy
        return reduction
    return replace(reduction, coordinates={**reduction.coordinates, "p": reduction.coordinates["p"] * ~idle})


def positive_variances(moments: BlockMoments | DiagonalMoments) -> Array:
    """With the stand-in for 0."""
    floors: Array = LEAST_VARIANCE * np.minimum(moments.features.sizes, moments.features.noise.max())
    return np.maximum(moments.variances, floors)


def mean_basis(moments: Moments) -> Array:
    """Orthonormal loadings that span the means. Each feature counts in its own size, so that none hides another."""
    sizes = moments.features.sizes
    if isinstance(moments, BlockMoments):
        gram = np.einsum("j,jkl->kl", moments.fractions / sizes, moments.second_moments)
    else:
        gram = moments.means / sizes @ moments.means.T
    eigenvalues, vectors = np.linalg.eigh(gram)
    rank = max(1, int(np.count_nonzero(eigenvalues > 1e-14 * eigenvalues[-1])))
    return vectors[:, -rank:]


def _covariance_basis(variances: Array, units: Array | None) -> tuple[Array, Array]:
    """Loadings (K, G) and profiles (J, G), none negative, so that every Q and V stays positive."""
    if units is not None:
        return variances / units, np.diag(units)
    sizes = variances.sum(axis=1)
    shapes = variances / sizes[:, None]
    leaders: list[int] = []
    loadings = np.zeros((len(shapes), len(shapes)))
    left = np.argsort(-sizes, kind="stable")  # the widest leads, so that Q is of the usual size
    while left.size:
        others: Array = shapes[left]
        gaps: Array = np.abs(others - others[0])
        alike: Mask = (gaps <= 1e-13 * others).all(axis=1)
        loadings[left[alike], len(leaders)] = sizes[left[alike]] / sizes[left[0]]
        leaders.append(left[0])
        left = left[~alike]
    if len(leaders) > variances.shape[1]:  # fewer blocks than shapes: each block is a profile
        return _covariance_basis(variances, variances.max(axis=0))
    return loadings[:, : len(leaders)], variances[leaders].T
