"""A lasso so strong that a sample of the field holds too few weights.

Weights that are so rare seldom meet. Each then sees only its own variance, so the covariances' diagonals stand in.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from saddlemix.arrays import Array
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.lookup import shape

_OVERWHELMING = 100  # times a λ that leaves few weights, leaves none


def can_be_sparse(problem: Problem) -> bool:
    if problem.loss.variant or problem.penalty.variant:
        return False
    return shape(problem.penalty).is_sparse


def solve_sparse(moments: DenseMoments, diagonal: Callable[[Array], Results], lam: Array) -> Results:
    """`accuracy` includes all that W adds to an observable, times how much one weight feels the others."""
    found, constant = diagonal(lam), diagonal(_OVERWHELMING * lam)
    effect = np.max([np.abs(getattr(found, name) - getattr(constant, name)) for name in OBSERVABLES], axis=0)
    found.accuracy[...] += effect * _coupling(moments, found.nonzero_fraction)
    return found


def _coupling(moments: DenseMoments, nonzero: Array) -> Array:
    """Σ r·Φ(−z·√((1 − r)/(1 + r))) over a weight's correlations r with the others, up to 1.

    A weight that is not 0 has a field z deviations out, and Φ is then the chance that the other's is too.
    """
    d = moments.means.shape[1]
    correlations = np.zeros((d, d))
    for covariance in moments.covariances:  # those of the field are no larger
        deviations = np.sqrt(np.abs(covariance.diagonal())) + 1e-150
        correlations = np.maximum(correlations, np.abs(covariance) / np.outer(deviations, deviations))
    np.fill_diagonal(correlations, 0)
    slack = np.sqrt(np.maximum(1 - correlations, 0) / (1 + correlations))
    distances = -ndtri(np.clip(d * nonzero, 1e-300, 0.5))  # at worst, one coordinate holds them all
    return np.array([min(np.vecdot(correlations, ndtr(-z * slack)).max(), 1) for z in distances])
