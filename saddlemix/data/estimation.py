"""A Gaussian mixture from data.

A sample's own moments flatter it: its class means differ by noise too, and it varies too little along its least
principal axes, or not at all. A classifier would exploit both, so the default takes them out.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from saddlemix.arrays import Array, Indices, whole_number
from saddlemix.data.calibration import widening
from saddlemix.data.dataset import Dataset
from saddlemix.errors import InputError
from saddlemix.memory import require_memory
from saddlemix.mixture import MAX_CLUSTERS, Mixture
from saddlemix.moments import DenseMoments

_ROWS_PER_CLUSTER = 30
_MOST_CLUSTERS = 32
_FOLDS = 5
_BANDS = 8


def estimated(data: Dataset, clusters: Any) -> Mixture:
    index = _cluster_index(data, clusters)
    weights, class_index = np.bincount(index) / len(index), data.class_index[np.unique(index, return_index=True)[1]]
    moments = _sample_moments(data.features, index)
    mixture, automatic = Mixture(moments, weights, data.classes, class_index, weights), isinstance(clusters, str)
    if automatic and (data.features != data.features[0]).any():
        missing, shifts = _corrections(data)
        moments.covariances[...] += missing
        moments.means[...] += shifts[class_index]
    if not moments.covariances.any():
        raise InputError("The features do not vary within any cluster. Give some that do, or use fewer clusters.")
    if automatic:
        moments.covariances[...] *= widening(mixture, data)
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
    require_memory(8 * (count + 8) * d**2, f"The covariances of {count} clusters in {d:,} dimensions", cure)


def _sample_moments(features: Array, index: Indices) -> DenseMoments:
    count, d = index.max() + 1, features.shape[1]
    means, covariances = np.empty((count, d)), np.empty((count, d, d))
    for k in range(count):
        rows = features[index == k]
        means[k] = rows[0] + (rows - rows[0]).mean(axis=0)  # exact for a constant feature
        rows -= means[k]
        covariances[k] = rows.T @ rows / len(rows)
    return DenseMoments(means, covariances)


def _corrections(data: Dataset) -> tuple[Array, Array]:
    """The covariance that the sample lacks, and the shift of each class's mean that takes out its noise."""
    used, sizes, d = (
        np.flatnonzero(np.ptp(data.features, axis=0)),
        np.bincount(data.class_index),
        data.features.shape[1],
    )
    centres = (np.eye(len(sizes))[data.class_index].T @ data.features / sizes[:, None])[:, used]
    residuals = data.features[:, used] - centres[data.class_index]
    seen, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    variances = np.maximum(_held_out_variances(residuals) * len(residuals) / (len(residuals) - len(sizes)), seen)
    hidden = axes * np.sqrt((variances - np.maximum(seen, 0)).clip(0))
    missing, shifts = np.zeros((d, d)), np.zeros((len(sizes), d))
    missing[np.ix_(used, used)] = hidden @ hidden.T

    contrasts = (centres - sizes @ centres / sizes.sum()) @ axes
    shifts[:, used] = (contrasts * (_signal_shares(contrasts, sizes, variances) ** 0.5 - 1)) @ axes.T
    return missing, shifts


def _held_out_variances(residuals: Array) -> Array:
    """The variance of new rows along a sample's principal axes, from the least to the largest."""
    folds = np.random.default_rng(0).permutation(len(residuals)) % _FOLDS
    scatter, squares = residuals.T @ residuals, np.zeros(residuals.shape[1])
    for fold in range(_FOLDS):
        held_out = residuals[folds == fold]
        squares += ((held_out @ np.linalg.eigh(scatter - held_out.T @ held_out)[1]) ** 2).sum(axis=0)
    return isotonic_regression(squares / len(residuals)).x


def _signal_shares(contrasts: Array, sizes: Indices, variances: Array) -> Array:
    """For each axis, the share of the class means' scatter that is not noise, estimated over its band of axes."""
    noisy = variances > 1e-14 * variances.max()
    power, shares = sizes @ contrasts**2 / np.where(noisy, variances, 1), np.ones(len(variances))
    for band in np.array_split(np.flatnonzero(noisy), min(_BANDS, 1 + len(variances) // 8)):
        if power[band].any():
            shares[band] = max(1 - (len(sizes) - 1) / power[band].mean(), 0)
    return shares
