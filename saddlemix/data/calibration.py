"""Widen a mixture until it is as hard to learn as the data that it came from.

Few rows lie near the boundary between classes, and the mixture knows just those. So a classifier finds a boundary
in it that new rows would cross, however well the moments are estimated on the whole. The task that measures this is
logistic regression, between the two closest classes.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from saddlemix.arrays import Array, Indices
from saddlemix.backends import solver_for
from saddlemix.data.corrections import Corrections
from saddlemix.data.dataset import Dataset
from saddlemix.data.held_out import held_out_error
from saddlemix.limits import Solver
from saddlemix.mixture import Mixture
from saddlemix.model import Model
from saddlemix.moments import DenseMoments

_TRAINED = 0.8  # of the rows
_MOST_TRAINED = 4000
_STRONG, _WEAK = 0.1, 30.0  # C times the total variance
_MOST_WIDENING = 2.0
_MOST_BLUR = 6.0


def widening(mixture: Mixture, moments: DenseMoments, data: Dataset, chance: Corrections) -> tuple[float, float]:
    """A factor on all covariances, and the multiple of the blur to add then, at which forecasts meet real fits.

    The factor goes as far as a strong and a weak ridge both ask. The blur lies along the axes of little variance, which
    only a weak ridge uses, and makes up what that one still lacks.
    """
    pair, mixture, moments = _two_classes(data, mixture, moments, chance.closest)
    (rows, d), total = pair.features.shape, pair.features.var(axis=0).sum()
    if not moments.covariances.any():
        return 1.0, 0.0
    size, fits = min(int(_TRAINED * rows), _MOST_TRAINED), int(np.clip(20_000 // rows, 4, 30))
    strong, weak = _STRONG / total, _WEAK / total
    weak_target, _ = held_out_error(pair, size, weak, fits)

    def solver_of(covariances: Array) -> Solver:
        return solver_for(Model(replace(mixture, moments=DenseMoments(moments.means, covariances)), "logistic").problem)

    def error(solver: Solver, C: float, factor: float) -> float:
        problem = replace(solver.problem, mixture=solver.problem.mixture.with_scale([factor]))
        return float(solver.backend.solve(problem, np.array([size / d]), np.array([1 / (C * d)])).test_error[0])

    plain = solver_of(moments.covariances)
    for_weak = _amount(lambda more: error(plain, weak, 1 + more), weak_target, _MOST_WIDENING)
    if not for_weak:
        return 1.0, 0.0
    # A strong ridge hardly follows the sample's accidents, so there the mixture gets some benefit of the doubt.
    strong_target, doubt = held_out_error(pair, size, strong, fits)
    factor = 1 + _amount(lambda more: error(plain, strong, 1 + more), strong_target - doubt / 2, for_weak)
    if factor >= 1 + for_weak and for_weak < _MOST_WIDENING:
        return factor, 0.0

    def blurred(more: float) -> float:
        return error(solver_of(moments.covariances + more / factor * chance.blur) if more else plain, weak, factor)

    return factor, _amount(blurred, weak_target, _MOST_BLUR)


def _two_classes(
    data: Dataset, mixture: Mixture, moments: DenseMoments, classes: Indices
) -> tuple[Dataset, Mixture, DenseMoments]:
    """The rows and the clusters of these two classes, centred."""
    rows, clusters, sides = np.isin(data.class_index, classes), np.isin(mixture.class_index, classes), np.arange(2)
    centre, weights = data.features[rows].mean(axis=0), mixture.weights[clusters] / mixture.weights[clusters].sum()
    own = DenseMoments(moments.means[clusters] - centre, moments.covariances[clusters])
    return (
        Dataset(data.features[rows] - centre, sides, np.searchsorted(classes, data.class_index[rows])),
        Mixture(own, weights, sides, np.searchsorted(classes, mixture.class_index[clusters]), weights),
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
