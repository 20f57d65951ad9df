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
from saddlemix.solve.dense.penalties import Ridge, ridge_strength
from saddlemix.solve.many_class.averages import Sampler
from saddlemix.solve.many_class.backend import Setups
from saddlemix.solve.many_class.saddle import MatrixHalf
from saddlemix.solve.many_class.setups import Setup
from saddlemix.solve.reduction import Reduction, positive_variances


@dataclass(frozen=True)
class RidgeSetups(Setups):
    principal: Callable[[Problem, bool], tuple[DenseMoments | DiagonalMoments, float]]  # as the backend's

    def solve(
        self, problem: Problem, alpha: Array, lam: Array, near: Results | None, accuracy: float | None
    ) -> Results:
        return self.branch(problem, alpha, lam, accuracy, None)

    def setup(self, problem: Problem) -> Setup:
        return self.on_outputs(problem, None, None)

    def on_outputs(self, problem: Problem, outputs: Array | None, sampler: Sampler | None) -> Setup:
        reduction, ridge = self._reduced(problem)
        return replace(many_outputs.setup_of(problem, reduction, outputs, sampler), penalty=DenseMatrixHalf(ridge))

    def ridge_along(self, problem: Problem, strengths: Array) -> MatrixHalf:
        return DenseMatrixHalf(self._reduced(problem)[1], strengths)

    def along_module(self, problem: Problem) -> Any:
        return dense_penalty_ridge

    def least_variance(self, problem: Problem) -> float:
        return 1.0  # a threshold's moments are whitened

    def _reduced(self, problem: Problem) -> tuple[Reduction, Ridge]:
        strength = ridge_strength(problem.penalty)
        assert strength is not None
        moments, ratio = self.principal(problem, problem.unscaled is not None)
        d = moments.means.shape[1]
        if isinstance(moments, DiagonalMoments):
            moments = DenseMoments(moments.means, positive_variances(moments)[:, None] * np.eye(d))
        return (reduction := dense_reduction(moments)), Ridge(reduction, strength, round(ratio * d))
