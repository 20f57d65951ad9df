"""Kinds of samples. Label noise, random scales and class weights all just make more kinds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError

MAX_SCALES = 1000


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
    """A quadrature for a frozen SciPy distribution: the trapezoid rule in the normal score of its quantiles."""
    lowest, highest = distribution.support()
    if not lowest >= 0:
        raise InputError(f"The scale's distribution must not reach below 0, but starts at {lowest:g}.")
    if hasattr(getattr(distribution, "dist", distribution), "pmf") and hasattr(distribution, "ppf"):
        values = np.arange(lowest, min(highest, distribution.isf(1e-13), lowest + MAX_SCALES) + 1.0)
        weights = distribution.pmf(values)
        if weights.sum() > 1 - 1e-10:
            return Scales(values, weights / weights.sum(), distribution)
    else:
        coarse = _normal_scores(distribution, 0.5)
        for step in (0.25, 0.125, 0.0625):
            fine = _normal_scores(distribution, step)
            # Halving the step squares the error, so the finer rule is good to about 1e-10.
            if np.abs(_probe(fine) - _probe(coarse)).max() < 1e-5:
                return fine
            coarse = fine
    raise InputError("The scale's distribution is too irregular to integrate. Give a list of values and weights.")


def quantile_functions(distribution: Any) -> tuple[Any, Any]:
    """From below and from above. SciPy's two families of distributions name them differently."""
    if hasattr(distribution, "ppf"):
        return distribution.ppf, distribution.isf
    return distribution.icdf, distribution.iccdf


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
