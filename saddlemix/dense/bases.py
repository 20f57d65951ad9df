"""The coordinates and the order parameters in which a dense mixture is cheapest to solve."""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.moments import DenseMoments, DiagonalMoments
from saddlemix.reduction import LEAST_VARIANCE, Reduction, mean_basis

_ROUNDING = 1e-14  # of the largest variance: what `eigh` leaves of an eigenvalue that is 0
_COMMUTING = 1e-10  # the largest correlation between two directions that counts as none


def as_diagonal(moments: DenseMoments) -> DenseMoments | DiagonalMoments:
    """The same coordinates, held as diagonal moments if that is what they are."""
    variances = np.einsum("kii->ki", moments.covariances)
    return diagonal_part(moments) if np.count_nonzero(variances) == np.count_nonzero(moments.covariances) else moments


def diagonal_part(moments: DenseMoments) -> DiagonalMoments:
    return DiagonalMoments(moments.means, np.maximum(np.einsum("kii->ki", moments.covariances), 0))


def principal(
    moments: DenseMoments, fit_bias: bool, whiten: bool, always: bool = False
) -> DenseMoments | DiagonalMoments:
    """Moments along the principal axes, less those in which no cluster varies or differs. They may be diagonal.

    A ridge does not notice the rotation. Without a penalty, and at the threshold, nothing notices `whiten` either.
    The moments are left as they are where the rotation would gain nothing, unless it is `always` wanted.
    """
    count = len(moments.means)
    # With generic weights, covariances that commute are diagonal in the axes of their sum, even if they have ties.
    shares = np.random.default_rng(0).uniform(1, 2, count)
    variances, axes = np.linalg.eigh(np.tensordot(shares / shares.sum(), moments.covariances, 1))
    silent = np.count_nonzero(variances <= _ROUNDING * variances[-1])
    noiseless = _differing(moments.means - fit_bias * moments.means.mean(axis=0), axes[:, :silent])
    variances, axes = variances[silent:], axes[:, silent:]
    rounding = _ROUNDING * variances[-1] / variances
    if whiten:
        axes = axes / np.sqrt(variances)
        axes = axes @ np.linalg.eigh(axes.T @ moments.covariances[0] @ axes)[1]  # any two now commute
        noiseless = noiseless / np.sqrt(variances[-1])
        variances, rounding = np.ones(len(variances)), np.full(len(variances), _ROUNDING * len(variances))

    rank, means = len(variances), moments.means @ np.hstack([axes, noiseless])
    covariances, diagonal = np.zeros((count, means.shape[1], means.shape[1])), True
    negligible = np.sqrt(variances * (_COMMUTING + rounding))
    for covariance, original in zip(covariances, moments.covariances, strict=True):
        covariance[:rank, :rank] = axes.T @ original @ axes
        coupled = np.abs(covariance[:rank, :rank]) > np.outer(negligible, negligible)
        diagonal &= np.count_nonzero(coupled) == np.count_nonzero(coupled.diagonal())
        if not (diagonal or silent or whiten or always):
            return moments
    if diagonal or (whiten and count == 2):
        return diagonal_part(DenseMoments(means, covariances))
    np.einsum("kii->ki", covariances)[:, rank:] = LEAST_VARIANCE * variances[-1]
    return DenseMoments(means, covariances)


def _differing(means: Array, axes: Array) -> Array:
    """The directions in the span of `axes` that these means reach."""
    directions, sizes, _ = np.linalg.svd((means @ axes).T, full_matrices=False)
    return np.asarray(axes @ directions[:, sizes > 1e-7 * np.linalg.norm(means)])


def used_share(moments: DenseMoments, fit_bias: bool) -> float:
    """The share of coordinates that are not constant: a ridge gives the others no weight."""
    means = moments.means - fit_bias * moments.means[0]
    return float(np.mean(np.einsum("kii->ki", moments.covariances).any(axis=0) | means.any(axis=0)))


def dense_reduction(moments: DenseMoments) -> Reduction:
    """One covariance for each set that are proportional. The coordinates are stacks, as the dense modules take them."""
    means, covariances = moments.means, moments.covariances
    sizes = np.einsum("kii->k", covariances)
    probe = np.random.default_rng(0).normal(size=means.shape[1])
    leaders, loadings = [int(sizes.argmax())], np.zeros((len(sizes), len(sizes)))
    images = covariances @ probe
    for k, size in enumerate(sizes):
        ratios = size / sizes[leaders]
        alike = (np.abs(ratios[:, None] * images[leaders] - images[k]) <= 1e-12 * np.abs(images[k])).all(axis=1)
        if not alike.any():
            leaders.append(k)
        group = int(alike.argmax()) if alike.any() else len(leaders) - 1
        loadings[k, group] = max(size / sizes[leaders[group]], LEAST_VARIANCE)
    order, U = np.argsort(leaders), mean_basis(means @ means.T)
    shared = covariances if len(leaders) == len(sizes) else covariances[sorted(leaders)]
    return Reduction("dense", U, loadings[:, order], {"mu": (U.T @ means)[..., None], "Sigma": shared})
