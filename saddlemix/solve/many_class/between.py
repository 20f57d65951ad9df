"""λ = 0 between two thresholds, where only some of the classes can be separated. The penalty picks how."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError
from saddlemix.numerics.newton import find_roots
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.constants import at_mean_loss
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.groups import FAR, partly_separated
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.solve.many_class.saddle import MatrixSaddle
from saddlemix.solve.many_class.setups import Setup
from saddlemix.solve.many_class.solver import solve_setup
from saddlemix.solve.regimes import fitted, margins_diverge
from saddlemix.solve.units import least_variance

if TYPE_CHECKING:
    from saddlemix.solve.many_class.backend import Setups

_WEAK = (3e-4, 3e-3)  # penalties, in units of the least variance. Under weaker ones, nodes lose the small forces.
_SETTLING = ("test_error", "train_error", "train_loss")


def deciding_penalty(problem: Problem) -> Formula:
    """Weights that diverge see only how it grows."""
    is_far = margins_diverge(problem) and "far" in shape(problem.penalty).variants
    return simplest_penalty(replace(problem.penalty, variant="far" if is_far else None))


@dataclass(frozen=True)
class Between:
    setups: Setups
    problem: Problem  # with no penalty
    before: float
    after: float
    groups: Indices  # see `partly_separated`
    accuracy: float | None

    def solve(self, alpha: Array, lam: Array, apart: Results | None = None) -> Results:
        """Against the rest, weights that diverge need `apart`: each output's own root, under a unit ridge."""
        problem = self.problem
        own = problem.in_own_units().varied(None, None)
        if isinstance(own.mixture.moments, DenseMoments) and deciding_penalty(own).name != "ridge":
            raise InputError(
                f"From alpha={self.before:.4g} to {self.after:.4g}, only some of the classes can be "
                "separated. On dense covariances, lam=0 then needs the ridge. Use a small positive lam."
            )
        if margins_diverge(own):
            far = replace(fitted(own), penalty=deciding_penalty(own))
            found = self._diverging(far, alpha) if apart is None else self._from_outputs(far, apart)
        else:
            found = self._weakly_penalised(own, alpha).with_roots()
        grows = np.diag(self.groups > 0) if problem.loss.form == "each" else np.abs(found.V) > 0
        V = np.where(grows, np.copysign(np.inf, found.V), found.V)
        return replace(found, problem=problem, lam=lam, V=V, free_energy=at_mean_loss(found)["free_energy"])

    def _diverging(self, far: Problem, alpha: Array) -> Results:
        # In these units the root hardly moves with α, so that of the middle is a start for all.
        middle = np.array([np.sqrt(self.before * np.fmin(self.after, 4 * self.before))])
        setup, lam = self._setup(far, middle)
        found, easy = Results.blank(far, alpha, 0 * alpha), {"alpha": middle, "lam": lam}
        with np.errstate(all="ignore"):
            system = MatrixSaddle(setup.loss, setup.penalty, setup.layout, middle, lam, easy, base=1)
            origin = find_roots(system, np.arange(1)).unknowns
        for point in np.arange(len(alpha))[:, None]:
            setup, lam = self._setup(far, alpha[point])
            found.absorb(point, solve_setup(far, setup, alpha[point], lam, self.accuracy, None, (easy, origin)))
        return found

    def _from_outputs(self, far: Problem, apart: Results) -> Results:
        setup = partly_separated(self.setups, far, self.groups, 1)
        # At that size of the weights, the penalty is so many times softer than the ridge.
        squares = np.einsum("nkaa,a->n", apart.Q, self.groups) / (apart.Q.shape[1] * far.mixture.typical_variance)
        softness = np.where(self.groups, squares[:, None, None, None] ** (1 - shape(far.penalty).degree_at_zero / 2), 1)
        units = np.where(self.groups, 1 / FAR, 1)
        scaled = replace(
            apart, m=apart.m * units, bias=apart.bias * units, Q=apart.Q * units**2, V=apart.V * softness * units**2
        )
        start = {"alpha": apart.alpha, "lam": apart.lam}, setup.layout.joined(setup.unknowns(scaled))
        return solve_setup(far, setup, apart.alpha, apart.lam, self.accuracy, None, start)

    def _setup(self, far: Problem, alpha: Array) -> tuple[Setup, Array]:
        """At one point, with its λ. A ridge's half holds its own."""
        unit = np.fmin(1 - alpha / self.after, 1)
        setup = partly_separated(self.setups, far, self.groups, unit.item())
        return setup, np.ones(1) if far.penalty.name == "ridge" else unit

    def _weakly_penalised(self, problem: Problem, alpha: Array) -> Results:
        """A loss that attains its minimum keeps W finite, and the limit is then neared in proportion to λ."""
        unit = least_variance(problem.mixture.moments) ** (shape(problem.penalty).degree_at_zero / 2)
        found, rough = (self.setups.solve(problem, alpha, lam * unit + 0 * alpha, None, self.accuracy) for lam in _WEAK)
        changes = np.abs([getattr(found, name) - getattr(rough, name) for name in _SETTLING]).max(axis=0)
        found.accuracy[:] += changes / (np.sqrt(_WEAK[1] / _WEAK[0]) - 1)  # beside a threshold they go as √λ
        found.blank_out(np.flatnonzero(~rough.converged))
        return found
