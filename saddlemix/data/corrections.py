"""What a sample's moments owe to chance.

Its class means differ by noise too, and it varies too little along its least principal axes, or not at all. A
classifier would exploit both.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from saddlemix.arrays import Array, Indices
from saddlemix.data.dataset import Dataset

_FOLDS = 5
_BANDS = 8
_FAINT = 3e-3  # of the mean variance. The fits that set the blur cannot see axes below it, so those get none.
_ROUNDING = 1e-14  # of the largest variance


class Corrections(NamedTuple):
    missing: Array  # the covariance that the sample lacks
    shifts: Array  # of each class's mean, which take out its noise
    blur: Array  # the covariance within classes, along its axes of less than the mean variance
    gaps: Array  # from each class's mean to that of its closest rival
    closest: Indices  # the two classes that are hardest to tell apart


def corrections(data: Dataset) -> Corrections:
    used, sizes, d = (
        np.flatnonzero(np.ptp(data.features, axis=0)),
        np.bincount(data.class_index),
        data.features.shape[1],
    )
    centres = (np.eye(len(sizes))[data.class_index].T @ data.features / sizes[:, None])[:, used]
    residuals = data.features[:, used] - centres[data.class_index]
    seen, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    variances = np.maximum(_held_out_variances(residuals) * len(residuals) / (len(residuals) - len(sizes)), seen)

    def along_axes(spectrum: Array) -> Array:
        root = np.zeros((d, len(used)))
        root[used] = axes * np.sqrt(spectrum.clip(0))
        return root @ root.T

    contrasts, shifts = (centres - sizes @ centres / sizes.sum()) @ axes, np.zeros((len(sizes), d))
    noisy = np.flatnonzero(variances > _ROUNDING * variances.max())
    whitened = contrasts[:, noisy] / np.sqrt(variances[noisy])
    shifts[:, used] = contrasts[:, noisy] * (np.sqrt(_signal_shares(whitened, sizes)) - 1) @ axes[:, noisy].T
    distances = ((whitened[:, None] - whitened) ** 2).sum(axis=2) + np.diag(np.full(len(sizes), np.inf))
    relative, means = variances / variances.mean(), shifts.copy()
    means[:, used] += centres
    return Corrections(
        along_axes(variances - seen),
        shifts,
        along_axes(variances * relative / (relative + _FAINT) / (1 + relative**2)),
        means[distances.argmin(axis=1)] - means,
        np.array(np.unravel_index(distances.argmin(), distances.shape)),
    )


def _held_out_variances(residuals: Array) -> Array:
    """The variance of new rows along a sample's principal axes, from the least to the largest."""
    folds = np.random.default_rng(0).permutation(len(residuals)) % _FOLDS
    scatter, squares = residuals.T @ residuals, np.zeros(residuals.shape[1])
    for fold in range(_FOLDS):
        held_out = residuals[folds == fold]
        squares += ((held_out @ np.linalg.eigh(scatter - held_out.T @ held_out)[1]) ** 2).sum(axis=0)
    return np.asarray(isotonic_regression(squares / len(residuals)).x)


def _signal_shares(whitened: Array, sizes: Indices) -> Array:
    """For each axis, the share of the class means' scatter that is not noise, estimated over its band of axes."""
    bands = np.array_split(sizes @ whitened**2, min(_BANDS, 1 + whitened.shape[1] // 8))
    power = np.concatenate([np.full(len(band), band.mean()) for band in bands])
    return np.asarray(1 - (len(sizes) - 1) / np.maximum(power, len(sizes) - 1))
