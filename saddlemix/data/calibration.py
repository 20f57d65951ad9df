"""Widen a mixture until it is as hard to learn as the data that it came from.

Few rows lie near the boundary between classes, and the mixture knows just those. So a classifier finds a boundary
in it that new rows would cross, however well the moments are estimated on the whole.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from saddlemix.backends import solver_for
from saddlemix.data.dataset import Dataset
from saddlemix.data.held_out import held_out_error
from saddlemix.mixture import Mixture
from saddlemix.model import Model

_TRAINED = 0.8  # of the rows
_MOST_TRAINED = 4000
_WEAK_RIDGE = 30  # C times the total variance: weak enough for a fit to follow the sample's accidents
_MOST_WIDENING = 3.0
_ROUNDS = 3


def widening(mixture: Mixture, data: Dataset) -> float:
    """The factor, at least 1, on all covariances at which one forecast meets real fits that are tested on new rows.

    The task is logistic regression, of every other class against the rest.
    """
    rows, d = data.features.shape
    size, C = min(int(_TRAINED * rows), _MOST_TRAINED), _WEAK_RIDGE / data.features.var(axis=0).sum()
    centre, sides = data.features.mean(axis=0), np.arange(2)
    halved = Dataset(data.features - centre, sides, data.class_index % 2)
    target, _ = held_out_error(halved, size, C, fits=int(np.clip(20_000 // rows, 4, 30)))

    moments = replace(mixture.moments, means=mixture.moments.means - centre)
    mixture = replace(mixture, moments=moments, classes=sides, class_index=mixture.class_index % 2)
    solver = solver_for(Model(mixture, "logistic").problem)
    factor, found = 1.0, None
    for _ in range(_ROUNDS):
        problem = replace(solver.problem, mixture=mixture.with_scale([factor]))
        found = solver.backend.solve(problem, np.array([size / d]), np.array([1 / (C * d)]), found)
        error = found.test_error[0]
        if not error < 0.5 or (factor == 1 and error > 0.99 * target):
            break
        # An error is roughly the normal tail beyond a margin, in units of the noise.
        ratio = ndtri(max(error, 1e-12)) / ndtri(min(target, 0.49))
        factor = float(np.clip(factor * ratio**2, 1, _MOST_WIDENING))
    return factor
