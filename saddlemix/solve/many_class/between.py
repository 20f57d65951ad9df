"""λ = 0 between two thresholds, where only some of the classes can be separated. The penalty picks how."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.numerics.newton import find_roots
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.constants import at_mean_loss
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.critical import Threshold
from saddlemix.solve.many_class.groups import partly_separated
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.solve.many_class.saddle import MatrixSaddle
from saddlemix.solve.many_class.setups import Setup
from saddlemix.solve.many_class.solver import solve_setup
from saddlemix.solve.regimes import fitted, margins_diverge
from saddlemix.solve.units import least_variance

if TYPE_CHECKING:
    from saddlemix.solve.many_class.backend import Setups

_WEAK = (3e-4, 3e-3)  # penalties, in units of the least variance. Under weaker ones, nodes lose the small forces.


def deciding_penalty(problem: Problem) -> Formula:
    """Weights that diverge see only how it grows."""
    is_far = margins_diverge(problem) and "far" in shape(problem.penalty).variants
    return simplest_penalty(replace(problem.penalty, variant="far" if is_far else None))


@dataclass(frozen=True)
class Between:
    setups: Setups
    problem: Problem  # with no penalty
    before: Threshold
    after: Threshold
    accuracy: float | None

    def solve(self, alpha: Array, lam: Array) -> Results:
        problem = self.problem
        own = replace(problem, mixture=problem.unscaled or problem.mixture, unscaled=None).varied(None, None)
        if isinstance(own.mixture.moments, DenseMoments) and deciding_penalty(own).name != "ridge":
            raise InputError(
                f"From alpha={self.before.value:.4g} to {self.after.value:.4g}, only some of the classes can be "
                "separated. On dense covariances, lam=0 then needs the ridge. Use a small positive lam."
            )
        if margins_diverge(own):
            found = self._diverging(replace(fitted(own), penalty=deciding_penalty(own)), alpha)
        else:
            found = self._weakly_penalised(own, alpha).with_roots()
        V = np.where(np.abs(found.V) > 0, np.copysign(np.inf, found.V), found.V)
        return replace(found, problem=problem, lam=lam, V=V, free_energy=at_mean_loss(found)["free_energy"])

    def _diverging(self, far: Problem, alpha: Array) -> Results:
        # In these units the root hardly moves with α, so that of the middle is a start for all.
        middle = np.array([np.sqrt(self.before.value * np.fmin(self.after.value, 4 * self.before.value))])
        setup, lam = self._setup(far, middle)
        found, easy = Results.blank(far, alpha, 0 * alpha), {"alpha": middle, "lam": lam}
        with np.errstate(all="ignore"):
            system = MatrixSaddle(setup.loss, setup.penalty, setup.layout, middle, lam, easy, base=1)
            origin = find_roots(system, np.arange(1)).unknowns
        for point in np.arange(len(alpha))[:, None]:
            setup, lam = self._setup(far, alpha[point])
            found.absorb(point, solve_setup(far, setup, alpha[point], lam, self.accuracy, None, (easy, origin)))
        return found

    def _setup(self, far: Problem, alpha: Array) -> tuple[Setup, Array]:
        """At one point, with its λ. A ridge's half holds its own."""
        assert self.after.groups is not None
        unit = np.fmin(1 - alpha / self.after.value, 1)
        setup = partly_separated(self.setups, far, self.after.groups, unit.item())
        return setup, np.ones(1) if far.penalty.name == "ridge" else unit

    def _weakly_penalised(self, problem: Problem, alpha: Array) -> Results:
        """A loss that attains its minimum keeps W finite, and the limit is then neared in proportion to λ."""
        unit = least_variance(problem.mixture.moments) ** (shape(problem.penalty).degree_at_zero / 2)
        found, rough = (self.setups.solve(problem, alpha, lam * unit + 0 * alpha, None, self.accuracy) for lam in _WEAK)
        found.accuracy[:] += np.abs(found.test_error - rough.test_error) / (_WEAK[1] / _WEAK[0] - 1)
        found.blank_out(np.flatnonzero(~rough.converged))
        return found
