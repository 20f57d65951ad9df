"""The number of samples per dimension up to which a mixture is linearly separable."""

from math import isnan

from saddlemix.errors import ConvergenceError
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.solve.backends import solver_for
from saddlemix.solve.naming import problem_of


def separability_threshold(mixture: GaussianMixture, *, fit_bias: bool = True) -> float:
    """The α below which a linear classifier can label every training sample correctly."""
    many = isinstance(mixture, GaussianMixture) and len(mixture.classes) > 2
    threshold = solver_for(problem_of(mixture, "cross_entropy" if many else "hinge", fit_bias=fit_bias)).threshold
    if isnan(threshold):
        raise ConvergenceError("No separability threshold was found. The classes may be separable at every alpha.")
    return threshold
