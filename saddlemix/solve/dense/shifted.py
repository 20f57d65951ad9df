"""The weights that a vanishing penalty shifts to 0, on a sample of the field: see `many_class.shift`."""

from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense import many_outputs
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.dense.operations import as_sites
from saddlemix.solve.dense.penalties import ENTRIES, Sampled
from saddlemix.solve.lookup import weight_function
from saddlemix.solve.many_class.saddle import new_values
from saddlemix.solve.many_class.setups import output_basis
from saddlemix.solve.many_class.shift import shifted_zeros, without_idle_constraint


def sampled_zeros(problem: Problem, found: Results) -> Array:
    """Their share at each point of a solution under the penalty's constraint alone."""
    assert isinstance(problem.mixture.moments, DenseMoments)
    reduction, shares = dense_reduction(problem.mixture.moments), []
    free = without_idle_constraint(replace(problem, penalty=replace(problem.penalty, variant="free")))
    setup, sample = (
        many_outputs.setup_of(free, reduction),
        Sampled(reduction, free.penalty, output_basis(free), 8 * ENTRIES, 0),
    )
    for point in map(found.taken, np.arange(len(found.alpha))[:, None]):
        given = {"alpha": point.alpha.reshape(1, 1, 1, 1), "lam": np.ones((1, 1, 1, 1)), **setup.unknowns(point)}
        with np.errstate(all="ignore"):  # each piece of a function is evaluated everywhere
            forces = new_values(setup.loss.equations(given, max(int(point.level[0]), 1)))
            is_found = np.isfinite(sample.equations(given | forces | {"m_hat": as_sites(forces["m_hat"])})["Q"]).all()
            zeros = shifted_zeros(weight_function(problem.penalty), sample.by_feature(sample.own))
        shares.append(zeros.mean() / problem.outputs if is_found else np.nan)
    return np.array(shares)
