"""The coordinates and the order parameters in which a dense mixture is cheapest to solve."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrf

from saddlemix.arrays import Array
from saddlemix.problem.moments import DenseMoments, DiagonalMoments, diagonal_part
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import shape
from saddlemix.solve.reduction import LEAST_VARIANCE, Reduction, mean_basis, positive_variances

_ROUNDING = 1e-14  # of the largest standardised variance: what `eigh` leaves of an eigenvalue that is 0
_COMMUTING = 1e-10  # the largest correlation between two directions that counts as none


class _Spectrum(NamedTuple):
    """Of the standardised features' covariance. The axes are columns."""

    units: Array
    variances: Array  # along `axes`, rising
    axes: Array
    noiseless: Array  # the directions in which no cluster varies, and the means differ
    constant: Array  # and those in which they agree


def _pooled(moments: DenseMoments) -> Array:
    """With generic weights, covariances that commute are diagonal in the axes of their sum, even if they have ties."""
    shares = np.random.default_rng(0).uniform(1, 2, len(moments.means))
    return np.tensordot(shares / shares.sum(), moments.covariances, 1)


def _spectrum(moments: DenseMoments, fit_bias: bool) -> _Spectrum:
    units = moments.features.deviations
    variances, axes = np.linalg.eigh(_pooled(moments) / np.outer(units, units))
    silent = np.count_nonzero(variances <= _ROUNDING * variances[-1])
    means = (moments.means - fit_bias * moments.means.mean(axis=0)) / units
    directions, sizes, _ = np.linalg.svd((means @ axes[:, :silent]).T)
    reached = np.count_nonzero(sizes > 1e-7 * np.linalg.norm(means))
    return _Spectrum(units, variances[silent:], axes[:, silent:], *np.hsplit(axes[:, :silent] @ directions, [reached]))


def principal(moments: DenseMoments, fit_bias: bool, always: bool = False) -> DenseMoments | DiagonalMoments:
    """Moments along the principal axes, less those in which no cluster varies or differs. They may be diagonal.

    A ridge does not notice the rotation. The moments are left as they are where it would gain nothing, unless it is
    `always` wanted.
    """
    pooled, units = _pooled(moments), moments.features.deviations
    least = _ROUNDING * np.linalg.norm(pooled / units / units[:, None])  # of a standardised variance
    if dpotrf(pooled - np.diag(least * units**2))[1] == 0:  # full rank, at a tenth of the cost of a spectrum
        axes, rank = np.linalg.eigh(pooled)[1], len(pooled)
    else:
        spectrum = _spectrum(moments, fit_bias)
        rank = len(spectrum.variances)
        # Householder's method keeps the digits of small rows if the large ones come first.
        spanning, order = np.hstack([spectrum.axes, spectrum.noiseless]), np.argsort(-spectrum.units)
        spanning *= spectrum.units[:, None]
        axes = np.empty_like(spanning)
        axes[order, :rank] = qr(spanning[order, :rank], mode="economic", pivoting=True)[0]
        if spectrum.noiseless.size:
            axes[:, rank:] = spanning[:, rank:]
            axes[order] = np.linalg.qr(axes[order])[0]
        axes[:, :rank] = axes[:, :rank] @ np.linalg.eigh(axes[:, :rank].T @ pooled @ axes[:, :rank])[1]
    rounding = least * (units**2 @ axes[:, :rank] ** 2)
    turned = _along(axes, moments, rounding, needed=always or rank < len(pooled))
    return turned or moments


def whitened(moments: DenseMoments, fit_bias: bool, units: Array) -> DenseMoments | DiagonalMoments:
    """As `principal`, with a variance of about 1 along each axis. Only a penalty would notice.

    Of the weights that give the same outputs, a vanishing ridge picks the shortest in the user's `units`.
    """
    spectrum = _spectrum(moments, fit_bias)
    axes = spectrum.axes / np.sqrt(spectrum.variances) / spectrum.units[:, None]
    axes = axes @ np.linalg.eigh(axes.T @ moments.covariances[0] @ axes)[1]  # any two now commute
    rounding = np.full(rank := axes.shape[1], _ROUNDING * rank)
    axes = np.hstack([axes, spectrum.noiseless / spectrum.units[:, None]])
    # Those weights differ along the constant directions, which only the means' common part can tell.
    common, constant = fit_bias * moments.means.mean(axis=0), spectrum.constant / units[:, None]
    unseen = constant @ np.linalg.lstsq(constant, common / spectrum.units * units)[0] / units * spectrum.units
    turned = _along(axes, DenseMoments(moments.means - unseen, moments.covariances), rounding, needed=True)
    assert turned is not None
    return diagonal_part(turned) if isinstance(turned, DenseMoments) and len(moments.means) == 2 else turned


def _along(axes: Array, moments: DenseMoments, rounding: Array, needed: bool) -> DenseMoments | DiagonalMoments | None:
    """The first axes have noise, and `rounding` in its variance. None is for dense moments that are not `needed`."""
    rank, means = len(rounding), moments.means @ axes
    noisy, covariances = axes[:, :rank], np.zeros((len(means), axes.shape[1], axes.shape[1]))
    variances = np.abs(np.vecdot(noisy.T, noisy.T @ _pooled(moments)))
    negligible, diagonal = np.sqrt(_COMMUTING * variances + rounding), True
    for covariance, original in zip(covariances, moments.covariances, strict=True):
        covariance[:rank, :rank] = noisy.T @ original @ noisy
        coupled = np.abs(covariance[:rank, :rank]) > np.outer(negligible, negligible)
        diagonal &= np.count_nonzero(coupled) == np.count_nonzero(coupled.diagonal())
        if not (diagonal or needed):
            return None
    turned = DenseMoments(means, covariances)
    if diagonal:
        return diagonal_part(turned)
    np.einsum("kii->ki", covariances)[:, rank:] = positive_variances(diagonal_part(turned))[:, rank:]
    return turned


def along_held_weights(problem: Problem) -> Problem:
    """Where λ = ∞ holds every weight at one value, only the sum of the features counts. Other problems stay."""
    moments, ends = problem.mixture.moments, problem.penalty.variant == "stiff" and shape(problem.penalty).minimisers
    if not (isinstance(moments, DenseMoments) and ends and ends[0] == ends[1]):
        return problem
    d = moments.means.shape[1]
    variances = np.maximum(moments.covariances.sum(axis=(1, 2)), 0)[:, None] / d
    return problem.on(DiagonalMoments(moments.means.sum(axis=1, keepdims=True) / np.sqrt(d), variances))


def constant_directions(moments: DenseMoments, fit_bias: bool) -> Array:
    """Orthonormal columns along which no cluster varies or differs."""
    spectrum = _spectrum(moments, fit_bias)
    return np.asarray(np.linalg.qr(spectrum.constant / spectrum.units[:, None]).Q, dtype=float)


def where_noisy(reduction: Reduction) -> Reduction:
    """Without the directions in which no cluster varies. Under a ridge they add nothing to Q."""
    mu, Sigma = (reduction.coordinates[name] for name in ("mu", "Sigma"))
    silent = constant_directions(DenseMoments(np.zeros(Sigma.shape[:2]), Sigma), fit_bias=False)
    if not silent.size:
        return reduction
    axes = np.linalg.qr(silent, mode="complete").Q[:, silent.shape[1] :]
    return replace(reduction, coordinates={"mu": axes.T @ mu, "Sigma": axes.T @ Sigma @ axes})


def used_share(moments: DenseMoments, fit_bias: bool) -> float:
    """The share of coordinates that are not constant: a ridge gives the others no weight."""
    means = moments.means - fit_bias * moments.means[0]
    return float(np.mean(np.einsum("kii->ki", moments.covariances).any(axis=0) | means.any(axis=0)))


def dense_reduction(moments: DenseMoments) -> Reduction:
    """One covariance for each set that are proportional. The coordinates are stacks, as the dense modules take them."""
    means, covariances = moments.means, moments.covariances
    units = moments.features.deviations
    sizes = np.einsum("kii,i->k", covariances, units**-2)
    probe = np.random.default_rng(0).normal(size=means.shape[1]) / units
    leaders, loadings = [int(sizes.argmax())], np.zeros((len(sizes), len(sizes)))
    images = covariances @ probe
    for k, size in enumerate(sizes):
        ratios = size / sizes[leaders]
        alike = (np.abs(ratios[:, None] * images[leaders] - images[k]) <= 1e-12 * np.abs(images[k])).all(axis=1)
        if not alike.any():
            leaders.append(k)
        group = int(alike.argmax()) if alike.any() else len(leaders) - 1
        loadings[k, group] = max(size / sizes[leaders[group]], LEAST_VARIANCE)
    order, U = np.argsort(leaders), mean_basis(moments)
    shared = covariances if len(leaders) == len(sizes) else covariances[sorted(leaders)]
    return Reduction("dense", U, loadings[:, order], {"mu": (U.T @ means)[..., None], "Sigma": shared})
