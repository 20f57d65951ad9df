"""Widen a mixture until it is as hard to learn as the data that it came from.

Few rows lie near the boundary between classes, and the mixture knows just those. So a classifier finds a boundary
in it that new rows would cross, however well the moments are estimated on the whole. The task that measures this is
logistic regression, between the two closest classes.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
from scipy.special import ndtri

from saddlemix.arrays import Array, Indices
from saddlemix.data.corrections import Corrections
from saddlemix.data.dataset import Dataset
from saddlemix.data.held_out import MOST_PROBED, held_out_error, probing_ridges
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import DenseMoments
from saddlemix.solve.backends import solver_for
from saddlemix.solve.limits import Solver
from saddlemix.solve.naming import problem_of

_FOLDS = 5
_SLACK = 1.02  # the rise in its error that a strong ridge always allows
_MOST_OVERLAP = 0.3
_MOST_BLUR = 6.0
_FEW_CLASSES = 3
_SWELLING = 4.0  # so that the largest overlap about doubles the covariances


def widening(
    mixture: GaussianMixture, moments: DenseMoments, data: Dataset, chance: Corrections
) -> tuple[float, float]:
    """The multiples of `overlapping` and of the blur to add, for forecasts to meet fits.

    The first costs every classifier. It goes as far as a weak ridge asks and a strong one
    allows. The blur lies along the axes of little variance, which only a weak ridge uses, and makes up the rest.
    """
    pair, mixture, moments = _two_classes(data, mixture, moments, chance.closest)
    (rows, d), gap = pair.features.shape, chance.gaps[chance.closest[0]]
    if not moments.covariances.any():
        return 0.0, 0.0
    size, fits = min(rows - max(rows // _FOLDS, 1), MOST_PROBED), _FOLDS * int(np.clip(4000 // rows, 1, 6))
    strong, weak = probing_ridges(pair)

    @lru_cache(maxsize=2)
    def solver(overlap: float, blur: float) -> Solver:
        wider = DenseMoments(
            moments.means,
            moments.covariances
            + (overlap * overlapping(moments.covariances, gap, len(data.classes)) + blur * chance.blur),
        )
        return solver_for(problem_of(replace(mixture, moments=wider), "logistic"))

    @cache
    def error(C: float, overlap: float, blur: float = 0.0) -> float:
        return float(solver(overlap, blur).solve(np.array([size / d]), np.array([1 / (C * d)])).test_error[0])

    weak_target, _ = held_out_error(pair, size, weak, fits)
    asked = _amount(partial(error, weak), weak_target, _MOST_OVERLAP)
    if not asked:
        return 0.0, 0.0
    # A strong ridge hardly follows the sample's accidents, so there the mixture gets some benefit of the doubt.
    strong_target, stderr = held_out_error(pair, size, strong, fits)
    allowed = _amount(
        partial(error, strong), max(strong_target - stderr / 2, _SLACK * error(strong, 0.0)), _MOST_OVERLAP
    )
    if asked <= allowed and asked < _MOST_OVERLAP:
        return asked, 0.0
    return allowed, _amount(partial(error, weak, allowed), weak_target, _MOST_BLUR)


def overlapping(covariances: Array, gap: Array, classes: int) -> Array:
    """The noise that makes classes overlap: along the gap to the closest rival, or all round if there are many."""
    return np.outer(gap, gap) if classes <= _FEW_CLASSES else _SWELLING * covariances


def _two_classes(
    data: Dataset, mixture: GaussianMixture, moments: DenseMoments, classes: Indices
) -> tuple[Dataset, GaussianMixture, DenseMoments]:
    """The rows and the clusters of these two classes, centred."""
    rows, clusters, sides = np.isin(data.class_index, classes), np.isin(mixture.class_index, classes), np.arange(2)
    centre, weights = data.features[rows].mean(axis=0), mixture.weights[clusters] / mixture.weights[clusters].sum()
    own = DenseMoments(moments.means[clusters] - centre, moments.covariances[clusters])
    return (
        Dataset(data.features[rows] - centre, sides, np.searchsorted(classes, data.class_index[rows])),
        GaussianMixture(own, weights, sides, np.searchsorted(classes, mixture.class_index[clusters]), weights),
        own,
    )


def _amount(error_at: Callable[[float], float], target: float, most: float) -> float:
    """How much noise, up to `most`, raises the error to the target. It is 0 where noise makes no difference."""

    def spread(error: float) -> float:
        """An error is roughly a normal tail, whose variance grows in proportion to the noise."""
        return float(ndtri(np.clip(error, 1e-12, 0.49)) ** -2)

    if not (plain := error_at(0.0)) < target:
        return 0.0
    slope = (spread(error_at(most / 3)) - spread(plain)) / (most / 3)
    return min((spread(target) - spread(plain)) / slope, most) if slope > 1e-3 * spread(plain) else 0.0
