"""Directions in which no cluster varies. They may fit any number of samples."""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.problem.moments import DenseMoments, DiagonalMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import has_margins, shape
from saddlemix.solve.many_class.setups import output_basis, targets_of


def fitted_without_noise(problem: Problem, moments: DenseMoments | DiagonalMoments) -> bool:
    """Whether those among these whitened axes can give every sample the outputs at which its loss is least."""
    variances = moments.variances if isinstance(moments, DiagonalMoments) else moments.covariances.diagonal(0, 1, 2)
    means, samples = moments.means[:, variances.max(axis=0) < 1e-12], problem.training
    if not means.size:
        return False
    from scipy.optimize import Bounds, LinearConstraint, milp

    inputs = np.column_stack([means / np.abs(means).max(), np.full(len(means), problem.fit_bias)])[samples.cluster]
    forms, lower, upper = (part[samples.class_index] for part in _conditions(problem))
    rows = np.einsum("kca,ki->kcai", forms, inputs).reshape(lower.size, -1)
    met = LinearConstraint(rows, lower.ravel(), upper.ravel())
    return bool(milp(np.zeros(rows.shape[1]), constraints=met, bounds=Bounds()).success)


def _conditions(problem: Problem) -> tuple[Array, Array, Array]:
    """For each label, linear forms of the outputs, and the range in which each must lie."""
    if problem.outputs == 1:
        ranges = np.resize([shape(loss).minimisers or (1, np.inf) for loss in problem.losses], (2, 2, 1))
        return problem.encoded(np.arange(2))[..., None], ranges[:, 0], ranges[:, 1]
    identity, basis = np.eye(problem.outputs), output_basis(problem)
    if has_margins(problem.loss):
        return identity[:, None] - identity, 1 - identity, np.inf + identity
    targets = targets_of(problem) @ basis
    return np.tile(basis.T, (problem.outputs, 1, 1)), targets, targets
