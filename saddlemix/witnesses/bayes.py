"""The least test error that any estimator can reach from αd samples."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, non_negative
from saddlemix.errors import InputError
from saddlemix.numerics.orthant import pick_probability
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import BlockMoments


def bayes_error(mixture: GaussianMixture, alpha: ArrayLike) -> Array:
    """The Bayes-optimal test error, in the shape of `alpha`, which may hold 0 and inf.

    It needs one cluster a class, one variance Δ, and Gaussian means with a Gram matrix Θ. With
    G = Θ (Θ + diag(Δ/αρ))⁻¹ Θ, a point of cluster k gives class κ the score
    ln ρ_κ + (G_kκ − G_κκ/2)/Δ + z_κ, where z ~ N(0, G/Δ), and the highest score wins.
    """
    signal, rho = _signal_and_weights(mixture)
    alphas = non_negative("alpha", alpha, allow_inf=True)

    # G/Δ = Σ learnt·mode·modeᵀ over the modes of ρ^½ Θ ρ^½/Δ: no inverse, so Θ may be singular.
    root = np.sqrt(rho)
    strengths, vectors = np.linalg.eigh(signal * np.outer(root, root))
    strengths[strengths < 1e-14 * strengths[-1]] = 0
    modes = (vectors * np.sqrt(strengths) / root[:, None])[:, strengths > 0]
    strengths = strengths[strengths > 0]

    tested, shares = (np.arange(1), np.ones(1)) if _exchangeable(signal, rho) else (np.arange(len(rho)), rho)
    errors = np.empty(alphas.shape)
    for at, value in np.ndenumerate(alphas):
        evidence = min(value, 1e100) * strengths
        overlap = (modes * (evidence / (1 + evidence))) @ modes.T
        scores = np.log(rho / rho.max()) + overlap[tested] - np.diag(overlap) / 2
        errors[at] = shares @ (1 - pick_probability(scores, overlap, tested))
    return cast(Array, errors[()])


def _signal_and_weights(mixture: GaussianMixture) -> tuple[Array, Array]:
    """Θ/Δ and ρ of the clusters that occur, if the formula covers the mixture."""
    if not isinstance(mixture, GaussianMixture):
        raise InputError(f"mixture must be a Mixture, not a {type(mixture).__name__}.")
    moments, used = mixture.moments, mixture.weights > 0
    if not isinstance(moments, BlockMoments):
        raise _not_covered("has explicit means, which come with no prior")
    if moments.offsets is not None:
        raise _not_covered("has mean entries that are not centred Gaussians")
    if used.sum() > len(mixture.classes):
        raise _not_covered("has several clusters in a class")
    if not _constant(moments.variances[used]):
        raise _not_covered("has unequal variances")
    if not np.allclose(moments.grams, moments.grams[0], rtol=1e-12, atol=0):
        raise _not_covered("has blocks with different Gram matrices")
    if mixture.label_noise:
        raise _not_covered("has label noise")
    scales = mixture.scales.values[mixture.scales.weights > 0]
    if not _constant(scales):
        raise _not_covered("has random scales")
    if not np.allclose(mixture.test_weights, mixture.weights, rtol=0, atol=1e-12):
        raise _not_covered("has test weights of its own")
    variance = moments.variances[used][0, 0] * scales[0]
    if variance == 0:
        raise _not_covered("has no noise")
    return moments.grams[0][np.ix_(used, used)] / variance, mixture.weights[used]


def _not_covered(reason: str) -> InputError:
    return InputError(
        f"The Bayes error is not known for this mixture: it {reason}. "
        "Use a plain Mixture.isotropic with one positive variance and one cluster a class."
    )


def _constant(values: Array) -> bool:
    return bool(np.ptp(values) <= 1e-12 * np.abs(values).max())


def _exchangeable(signal: Array, rho: Array) -> bool:
    return _constant(rho) and _constant(np.diag(signal)) and _constant(signal[np.triu_indices(len(rho), 1)])
