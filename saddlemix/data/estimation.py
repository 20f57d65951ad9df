"""A Gaussian mixture from data."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from saddlemix.arrays import Array, Indices, whole_number
from saddlemix.data.calibration import widening
from saddlemix.data.corrections import corrections
from saddlemix.data.dataset import Dataset
from saddlemix.errors import InputError
from saddlemix.memory import require_memory
from saddlemix.mixture import MAX_CLUSTERS, Mixture
from saddlemix.moments import DenseMoments

_ROWS_PER_CLUSTER = 30
_MOST_CLUSTERS = 32


def estimated(data: Dataset, clusters: Any) -> Mixture:
    index = _cluster_index(data, clusters)
    weights, class_index = np.bincount(index) / len(index), data.class_index[np.unique(index, return_index=True)[1]]
    moments = _sample_moments(data.features, index)
    mixture = Mixture(moments, weights, data.classes, class_index, weights)
    if not moments.covariances.any():
        raise InputError("The features do not vary within any cluster. Give some that do, or use fewer clusters.")
    if isinstance(clusters, str):
        chance = corrections(data)
        moments.covariances[...] += chance.missing
        moments.means[...] += chance.shifts[class_index]
        factor, amount = widening(mixture, moments, data, chance)
        moments.covariances[...] *= factor
        moments.covariances[...] += amount * chance.blur
    return mixture


def _cluster_index(data: Dataset, clusters: Any) -> Indices:
    """Each row's cluster, numbered from 0, with each cluster inside one class."""
    sizes = np.bincount(data.class_index)
    if isinstance(clusters, str) and clusters == "auto":
        counts = np.clip(sizes // _ROWS_PER_CLUSTER, 1, max(_MOST_CLUSTERS // len(sizes), 1))
    elif np.ndim(clusters) == 0:
        counts = np.full(len(sizes), whole_number('clusters, unless it is "auto" or an id for each row,', clusters, 1))
        if counts[0] > sizes.min():
            label = data.classes.tolist()[sizes.argmin()]
            raise InputError(f"clusters is {counts[0]}, but class {label!r} has only {sizes.min()} samples.")
    else:
        if np.shape(clusters) != data.class_index.shape or pd.isna(clusters).any():
            raise InputError(f"clusters must hold one id for each of the {len(data.features)} rows, and none missing.")
        index = _within_classes(data, pd.factorize(np.asarray(clusters), sort=True)[0])
        _check_size(int(index.max()) + 1, data)
        return index
    _check_size(int(counts.sum()), data)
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
