"""Let clusters describe a classifier's scores, and covariances everything else.

Many clusters are needed for the shape of the scores' distribution. But in the theory a cluster's mean is known exactly,
and only its covariance adds noise to a training set. So they would also hide most of the noise that a small one has.
"""

import warnings

import numpy as np
from scipy.stats import normaltest

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.data.dataset import Dataset
from saddlemix.data.held_out import probing_ridges, real_weights
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import DenseMoments

_LEAST_TESTED = 400
_LEVEL = 1e-3


def score_axes(data: Dataset, counts: Indices) -> Array:
    """The weights of three real fits, as columns, scaled so that each fit's scores vary as much as all features.

    There are none if so many scores would fix the means of `counts` clusters a class.
    """
    centred = data.features - data.features.mean(axis=0)
    if counts.max() <= 1 + 3 * (len(counts) - 1) or not centred.any():
        return np.zeros((centred.shape[1], 0))
    fits = [real_weights(data, C).T for C in probing_ridges(data)]
    fits.append(centred.T @ np.eye(len(counts))[data.class_index, 1:])  # under the strongest ridge
    return np.hstack([fit * np.linalg.norm(centred) / (np.linalg.norm(centred @ fit) or 1) for fit in fits])


def gaussian_classes(data: Dataset, axes: Array) -> Mask:
    """Those whose scores pass for normal, on enough rows to tell. Clusters would only thin their tails."""
    classes = ((data.features @ axes)[data.class_index == number] for number in range(len(data.classes)))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # constant scores do not pass
        return np.array(
            [axes.size > 0 and len(own) >= _LEAST_TESTED and normaltest(own).pvalue.min() > _LEVEL for own in classes]
        )


def pool_scatter(mixture: GaussianMixture, moments: DenseMoments, axes: Array) -> None:
    """Turn the scatter between a class's clusters into covariance, in place, as far as their scores do not explain it.

    Each class keeps its mean and covariance, and each cluster its mean scores.
    """
    for number in range(len(mixture.classes)):
        own = np.flatnonzero(mixture.class_index == number)
        shares = mixture.weights[own] / mixture.weights[own].sum()
        offsets, roots = moments.means[own] - shares @ moments.means[own], np.sqrt(shares)[:, None]
        leads = offsets @ axes
        rest = offsets - leads @ np.linalg.lstsq(roots * leads, roots * offsets, rcond=1e-8)[0]
        moments.means[own] -= rest
        moments.covariances[own] += (roots * rest).T @ (roots * rest)
