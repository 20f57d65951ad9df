"""A Gaussian mixture from data."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from saddlemix.arrays import Array, Indices, whole_number
from saddlemix.data.calibration import overlapping, widening
from saddlemix.data.corrections import corrections
from saddlemix.data.dataset import Dataset
from saddlemix.data.pooling import gaussian_classes, pool_scatter, score_axes
from saddlemix.errors import InputError
from saddlemix.problem.mixture import MAX_CLUSTERS, GaussianMixture
from saddlemix.problem.moments import DenseMoments
from saddlemix.system.memory import require_memory

_ROWS_PER_CLUSTER = 15
MOST_CLUSTERS = 32


def estimated(data: Dataset, clusters: Any) -> GaussianMixture:
    """Clusters and corrections are decided on standardised features, so they do not depend on origins or units."""
    origin = np.median(data.features, axis=0)
    units = _units(data.features - origin)
    standard = replace(data, features=(data.features - origin) / units)
    if not (isinstance(clusters, str) and clusters == "auto"):
        return _sample_mixture(data, _cluster_index(standard, clusters))[0]
    mixture, moments = _corrected(standard)
    moments.covariances[...] *= np.outer(units, units)
    return replace(mixture, moments=replace(moments, means=origin + units * moments.means))


def _units(centred: Array) -> Array:
    """Each feature's deviation, over the rows in which it leaves its median.

    A pixel that is nearly always blank thus keeps the unit of the others, and its few marks do not become outliers.
    """
    shares = np.count_nonzero(centred, axis=0) / len(centred)
    squares: Array = np.divide(centred.var(axis=0), shares, where=shares > 0, out=np.ones(len(shares)))
    return np.sqrt(squares)


def _corrected(data: Dataset) -> tuple[GaussianMixture, DenseMoments]:
    sizes = np.bincount(data.class_index)
    counts = np.clip(sizes // _ROWS_PER_CLUSTER, 1, max(MOST_CLUSTERS // len(sizes), 1))
    _check_size(int(counts.sum()), data)
    axes = score_axes(data, counts)
    gaussian = gaussian_classes(data, axes)
    scored = replace(data, features=np.hstack([data.features, data.features @ axes]))
    mixture, moments = _sample_mixture(data, _k_means(scored, np.where(gaussian, 1, counts)))
    if axes.size:
        pool_scatter(mixture, moments, axes)
    chance = corrections(data)
    moments.covariances[...] += chance.missing
    moments.means[...] += chance.shifts[mixture.class_index]
    if gaussian.all():
        return mixture, moments  # its errors are surer than those that fits could count
    overlap, blur = widening(mixture, moments, data, chance)
    for covariance, gap in zip(moments.covariances, chance.gaps[mixture.class_index], strict=True):
        covariance += overlap * overlapping(covariance, gap, len(data.classes)) + blur * chance.blur
    return mixture, moments


def _sample_mixture(data: Dataset, index: Indices) -> tuple[GaussianMixture, DenseMoments]:
    weights, class_index = np.bincount(index) / len(index), data.class_index[np.unique(index, return_index=True)[1]]
    moments = _sample_moments(data.features, index)
    if not moments.covariances.any():
        raise InputError("The features do not vary within any cluster. Give some that do, or use fewer clusters.")
    return GaussianMixture(moments, weights, data.classes, class_index, weights), moments


def _cluster_index(data: Dataset, clusters: Any) -> Indices:
    """Each row's cluster, numbered from 0, with each cluster inside one class."""
    sizes = np.bincount(data.class_index)
    if np.ndim(clusters) == 0:
        count = whole_number('clusters, unless it is "auto" or an id for each row,', clusters, 1)
        if count > sizes.min():
            label = data.classes.tolist()[sizes.argmin()]
            raise InputError(f"clusters is {count}, but class {label!r} has only {sizes.min()} samples.")
        _check_size(count * len(sizes), data)
        return _k_means(data, np.full(len(sizes), count))
    if np.shape(clusters) != data.class_index.shape or pd.isna(clusters).any():
        raise InputError(f"clusters must hold one id for each of the {len(data.features)} rows, and none missing.")
    index = _within_classes(data, pd.factorize(np.asarray(clusters), sort=True)[0])
    _check_size(int(index.max()) + 1, data)
    return index


def _k_means(data: Dataset, counts: Indices) -> Indices:
    ids = np.zeros(len(data.features), dtype=np.intp)
    # One thread gives the same clusters everywhere. Repeated rows may make fewer than were asked for.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for number in np.flatnonzero(counts > 1):
            rows = data.class_index == number
            ids[rows] = KMeans(counts[number], random_state=0).fit_predict(data.features[rows])
    return _within_classes(data, ids)


def _within_classes(data: Dataset, ids: Indices) -> Indices:
    return np.unique(data.class_index * (ids.max() + 1) + ids, return_inverse=True)[1]


def _check_size(count: int, data: Dataset) -> None:
    d = data.features.shape[1]
    if count > MAX_CLUSTERS:
        raise InputError(f"clusters makes {count:,} clusters, and the limit is {MAX_CLUSTERS:,}.")
    cure = "Use fewer features, for instance the leading principal components, or fewer clusters."
    require_memory(8 * (4 * count + 12) * d**2, f"The covariances of {count} clusters in {d:,} dimensions", cure)


def _sample_moments(features: Array, index: Indices) -> DenseMoments:
    count, d = index.max() + 1, features.shape[1]
    means, covariances = np.empty((count, d)), np.empty((count, d, d))
    for k in range(count):
        rows = features[index == k]
        means[k] = rows[0] + (rows - rows[0]).mean(axis=0)  # exact for a constant feature
        rows -= means[k]
        covariances[k] = rows.T @ rows / len(rows)
    return DenseMoments(means, covariances)
