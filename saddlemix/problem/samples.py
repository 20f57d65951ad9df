"""Kinds of samples. Label noise, random scales and class weights all just make more kinds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError

MAX_SCALES = 1000
_NEGLIGIBLE = 1e-13  # a chance
_BINS = 400  # for a discrete law with more values than MAX_SCALES


@dataclass(frozen=True, eq=False)
class Samples:
    """T kinds of samples. One of kind t is N(μ_k, scale_t·Σ_k) for k = cluster_t, and costs weight_t·ℓ."""

    cluster: Indices
    class_index: Indices  # of the label that it carries
    share: Array  # of all samples; positive, and summing to 1
    scale: Array
    weight: Array


@dataclass(frozen=True, eq=False)
class Scales:
    """The law of the factor on each sample's covariance, as a finite list."""

    values: Array
    weights: Array
    distribution: Any = None  # the SciPy distribution for which the list is a quadrature, if there is one


def sample_kinds(shares: Array, scales: Scales, class_weights: Array) -> Samples:
    """The kinds that occur, given the share of each (cluster, label), in the order of the clusters."""
    joint = shares[:, :, None] * scales.weights
    cluster, label, scale = np.nonzero(joint)
    return Samples(cluster, label, joint[cluster, label, scale], scales.values[scale], class_weights[label])


def discretised(distribution: Any) -> Scales:
    """A quadrature for a frozen SciPy distribution."""
    lowest = distribution.support()[0]
    if np.ndim(lowest):
        raise InputError("The scale's distribution has arrays as parameters. Give one number for each.")
    if np.isnan(lowest):
        raise InputError("The scale's distribution has parameters outside their range.")
    if lowest < 0:
        raise InputError(f"The scale's distribution must not reach below 0, but starts at {lowest:g}.")
    found = _discrete_rule(distribution) if _is_discrete(distribution) else _continuous_rule(distribution)
    if found is None:
        raise InputError("The scale's distribution is too irregular to integrate. Give a list of values and weights.")
    return found


def quantile_functions(distribution: Any) -> tuple[Any, Any]:
    """From below and from above. SciPy's two families of distributions name them differently."""
    if hasattr(distribution, "ppf"):
        return distribution.ppf, distribution.isf
    return distribution.icdf, distribution.iccdf


def _is_discrete(distribution: Any) -> bool:
    """In SciPy's newer family, a continuous law has a `pmf` too, which is 0."""
    if hasattr(distribution, "ppf"):
        return hasattr(distribution, "pmf")
    return hasattr(distribution, "pmf") and bool(distribution.pmf(distribution.median()) > 0)


def _discrete_rule(distribution: Any) -> Scales | None:
    law = _unshifted(distribution)
    listed = getattr(law, "dist", law)
    values, weights = (listed.xk, listed.pk) if hasattr(listed, "xk") else _whole_values(law)
    if not abs(weights.sum() - 1) < 1e-8:
        return None
    kept = (weights > 0) & (weights[::-1].cumsum()[::-1] > _NEGLIGIBLE)
    values, weights = values[kept] + float(distribution.support()[0] - law.support()[0]), weights[kept]
    if len(values) > MAX_SCALES:
        values, weights = _binned(values, weights)
    return Scales(values, weights / weights.sum(), distribution)


def _unshifted(distribution: Any) -> Any:
    """The law without its `loc`. SciPy subtracts that in floats, and so can miss the whole numbers."""
    if not hasattr(distribution, "dist"):
        return distribution
    named = {name: value for name, value in distribution.kwds.items() if name != "loc"}
    return distribution.dist(*distribution.args[: distribution.dist.numargs], **named)


def _whole_values(law: Any) -> tuple[Array, Array]:
    """Whole numbers and their chances. Far out in a tail, one stands for its neighbours, by the trapezoid rule."""
    first, last = quantile_functions(law)[0](_NEGLIGIBLE), law.support()[1]
    steps = np.append(np.arange(1e5), np.geomspace(1e5, 1e15, 200_000).round())
    values = np.unique(np.minimum(first + steps, last))
    widths = np.gradient(np.concatenate([values[:1] - 1, values, values[-1:] + 1]))[1:-1]
    with np.errstate(all="ignore"):
        return values, np.nan_to_num(law.pmf(values)) * widths


def _binned(values: Array, weights: Array) -> tuple[Array, Array]:
    """Gauss's two-point rule in each of some bins of equal ratio. It keeps a bin's first three moments."""
    edges = np.geomspace(values[values > 0].min(), values.max(), _BINS, endpoint=False)
    _, first, bins = np.unique(edges.searchsorted(values, "right"), return_index=True, return_inverse=True)
    mass, offsets = np.bincount(bins, weights), values - values[first][bins]
    mean = np.bincount(bins, weights * offsets) / mass
    variance, third = (np.bincount(bins, weights * (offsets - mean[bins]) ** power) / mass for power in (2, 3))
    wide = variance > 0  # any other bin holds one value
    skew = third[wide] / (2 * variance[wide])
    gap, centre = np.sqrt(skew**2 + variance[wide]), values[first] + mean
    nodes = [centre[~wide], *(centre[wide] + skew + side * gap for side in (-1, 1))]
    shares = [mass[~wide], *(mass[wide] * (1 - side * skew / gap) / 2 for side in (-1, 1))]
    return np.concatenate(nodes), np.concatenate(shares)


def _continuous_rule(distribution: Any) -> Scales | None:
    """The trapezoid rule in the normal score of the quantiles."""
    coarse = _normal_scores(distribution, 0.5)
    for step in (0.25, 0.125, 0.0625):
        fine = _normal_scores(distribution, step)
        # Halving the step squares the error, so the finer rule is good to about 1e-10.
        if np.abs(_probe(fine) - _probe(coarse)).max() < 1e-5:
            return fine
        coarse = fine
    return None


def _normal_scores(distribution: Any, step: float) -> Scales:
    scores = np.arange(-6.5, 6.5 + step / 2, step)
    lower, upper = quantile_functions(distribution)
    values = np.where(scores < 0, lower(ndtr(scores)), upper(ndtr(-scores)))
    weights = np.exp(-(scores**2) / 2)
    return Scales(values, weights / weights.sum(), distribution)


def _probe(scales: Scales) -> Array:
    """Means of functions that turn at many scales, as the equations' integrands do."""
    turns = np.median(scales.values) * np.geomspace(1e-3, 1e3, 13)
    means: Array = scales.weights @ ndtr(-np.sqrt(turns / np.maximum(scales.values, 1e-300)[:, None]))
    return means
