"""Dense covariances in the limits of many outputs, where Newton's method finds the thresholds and their branches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.generated import dense_penalty_ridge
from saddlemix.problem.moments import DenseMoments, DiagonalMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense import many_outputs
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.dense.matrix_half import DenseMatrixHalf
from saddlemix.solve.dense.penalties import ENTRIES, Differentiable, Penalty, Ridge, ridge_strength
from saddlemix.solve.many_class.averages import Sampler
from saddlemix.solve.many_class.backend import Setups
from saddlemix.solve.many_class.saddle import MatrixHalf
from saddlemix.solve.many_class.setups import Setup, output_basis
from saddlemix.solve.reduction import Reduction, positive_variances
from saddlemix.solve.units import least_variance


@dataclass(frozen=True)
class DenseSetups(Setups):
    principal: Callable[[Problem, bool], tuple[DenseMoments | DiagonalMoments, float]]  # as the backend's

    def solve(
        self, problem: Problem, alpha: Array, lam: Array, near: Results | None, accuracy: float | None
    ) -> Results:
        return self.branch(problem, alpha, lam, accuracy, None)

    def setup(self, problem: Problem) -> Setup:
        return self.on_outputs(problem, None, None)

    def on_outputs(self, problem: Problem, outputs: Array | None, sampler: Sampler | None) -> Setup:
        reduction, penalty = self._reduced(problem, output_basis(problem) if outputs is None else outputs)
        return replace(many_outputs.setup_of(problem, reduction, outputs, sampler), penalty=DenseMatrixHalf(penalty))

    def ridge_along(self, problem: Problem, strengths: Array) -> MatrixHalf:
        return DenseMatrixHalf(self._reduced(problem, output_basis(problem))[1], strengths)

    def along_module(self, problem: Problem) -> Any:
        return dense_penalty_ridge

    def is_sampled(self, setup: Setup) -> bool:
        assert isinstance(setup.penalty, DenseMatrixHalf)
        return super().is_sampled(setup) or isinstance(setup.penalty.penalty, Differentiable)

    def least_variance(self, problem: Problem) -> float:
        """A threshold's moments are whitened, unless there is a constraint."""
        return 1.0 if ridge_strength(problem.penalty) else least_variance(problem.mixture.moments)

    def _reduced(self, problem: Problem, outputs: Array) -> tuple[Reduction, Penalty]:
        if (strength := ridge_strength(problem.penalty)) is None:
            return constrained(problem, outputs)
        moments, ratio = self.principal(problem, problem.unscaled is not None)
        d = moments.means.shape[1]
        if isinstance(moments, DiagonalMoments):
            moments = DenseMoments(moments.means, positive_variances(moments)[:, None] * np.eye(d))
        return (reduction := dense_reduction(moments)), Ridge(reduction, strength, round(ratio * d))


def constrained(problem: Problem, outputs: Array) -> tuple[Reduction, Penalty]:
    """The ridge under a constraint that has the threshold, on the sample of the first replicate."""
    assert isinstance(problem.mixture.moments, DenseMoments)
    reduction = dense_reduction(problem.mixture.moments)
    return reduction, Differentiable(reduction, problem.penalty, outputs, ENTRIES, 0)
