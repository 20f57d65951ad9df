"""The number of samples per dimension up to which a mixture is linearly separable."""

from math import isnan

from saddlemix.backends import solver_for
from saddlemix.errors import ConvergenceError
from saddlemix.mixture import Mixture
from saddlemix.model import Model


def separability_threshold(mixture: Mixture, *, fit_bias: bool = True) -> float:
    """The α below which a linear classifier can label every training sample correctly."""
    many = isinstance(mixture, Mixture) and len(mixture.classes) > 2
    threshold = solver_for(Model(mixture, "cross_entropy" if many else "hinge", fit_bias=fit_bias).problem).threshold
    if isnan(threshold):
        raise ConvergenceError("No separability threshold was found. The classes may be separable at every alpha.")
    return threshold
