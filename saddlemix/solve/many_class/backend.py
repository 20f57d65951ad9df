"""Ordinary points and the branches of the limits, for many outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.errors import Failure
from saddlemix.problem.formula import Variant
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.module_names import half_name
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.lookup import generated, has_margins, shape
from saddlemix.solve.many_class.averages import Sampler
from saddlemix.solve.many_class.between import Between
from saddlemix.solve.many_class.critical import Threshold
from saddlemix.solve.many_class.modules import NO_PENALTY, simplest_penalty
from saddlemix.solve.many_class.saddle import GeneratedHalf, MatrixHalf
from saddlemix.solve.many_class.setups import Setup, coordinate_data, general_setup, reduction_of, setup_of
from saddlemix.solve.many_class.shift import without_idle_constraint
from saddlemix.solve.many_class.solver import modules, solve, solve_setup, values_per_point
from saddlemix.solve.regimes import margins_diverge
from saddlemix.solve.units import least_variance, standardised

_UNIQUE_FIT, _UNEVEN = 2e-3, 1e-2  # relative distances from the threshold

Aligned = Callable[[Array, int], Array]  # the α that a level of the quadrature is to use


class Setups:
    """All that the branches need to know of the covariances, for blocks and diagonals. Dense ones have a subclass."""

    def solve(
        self, problem: Problem, alpha: Array, lam: Array, near: Results | None, accuracy: float | None
    ) -> Results:
        return solve(problem, alpha, lam, near, accuracy=accuracy)

    def branch(
        self, problem: Problem, alpha: Array, lam: Array, accuracy: float | None, aligned: Aligned | None
    ) -> Results:
        """One side of a threshold."""
        return solve_setup(problem, self.setup(problem), alpha, lam, accuracy, aligned)

    def setup(self, problem: Problem) -> Setup:
        return setup_of(problem)

    def on_outputs(self, problem: Problem, outputs: Array, sampler: Sampler) -> Setup:
        """For a loss that sees these directions of the outputs."""
        return general_setup(problem, reduction_of(problem), outputs, sampler)

    def ridge_along(self, problem: Problem, strengths: Array) -> MatrixHalf:
        """With a strength for each of those directions."""
        data = coordinate_data(reduction_of(problem)) | {"Lambda": np.diag(strengths)}
        return GeneratedHalf(self.along_module(problem), data, len(data["p"]))

    def along_module(self, problem: Problem) -> Any:
        structure = reduction_of(replace(problem, penalty=NO_PENALTY)).structure
        return generated(half_name("penalty", "ridge_along", structure))

    def modules(self, problem: Problem) -> dict[str, Any]:
        return modules(problem)

    def is_sampled(self, setup: Setup) -> bool:
        return bool(setup.loss.finest_level or setup.penalty.finest_level)

    def least_variance(self, problem: Problem) -> float:
        """The unit of a weak ridge."""
        profiles = reduction_of(replace(problem, penalty=simplest_penalty(problem.penalty))).coordinates["Delta"]
        return float(min(least_variance(problem.mixture.moments), profiles.max(axis=0).min()))


@dataclass(frozen=True, eq=False)
class ManyClassBackend:
    """For `saddlemix.solve.limits.Solver`. It serves one problem and its variants."""

    accuracy: float | None = None
    setups: Setups = field(default_factory=Setups)
    _thresholds: dict[GaussianMixture, Threshold] = field(default_factory=dict)

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Results | None = None) -> Results:
        given, problem = problem, without_idle_constraint(problem)
        ridge: Variant = "ridge_on_cone" if margins_diverge(problem) else "ridge_on_domain"
        at_zero = problem.is_fitted or (problem.loss.variant, problem.penalty.variant) == (None, "free")
        if not at_zero or problem.loss.form == "each" or ridge not in shape(problem.penalty).variants:
            return self.setups.solve(problem, alpha, lam, near, self.accuracy)
        threshold = self._threshold(critical := problem.varied("fitted", ridge))
        if problem.is_fitted and has_margins(problem.loss) and threshold.far_above(alpha.max()):
            return self.setups.branch(problem, alpha, lam, self.accuracy, None)
        solution, rest = Results.blank(problem, alpha, lam), np.ones(len(alpha), dtype=bool)
        if problem.is_fitted:  # further on only directions without noise fit the data, and Q and V have no logarithm
            rest = ~(alpha > (1 + _UNIQUE_FIT) * threshold.value)
            solution.reason[~rest] = Failure.PRECISION

        def take(chosen: Mask, method: Callable[[Array, Array], Results]) -> None:
            if (points := np.flatnonzero(chosen & rest)).size:
                solution.absorb(points, method(alpha[points], lam[points]))
                rest[points] = False

        if problem.is_fitted and not has_margins(problem.loss) and problem.penalty.name != "ridge":
            # At the threshold only one W interpolates. So near it, the penalty's part is below its nodes' noise.
            gap = np.abs(alpha / threshold.value - 1)
            take(beside := gap < min(_UNIQUE_FIT, self.accuracy or 1), partial(self._solved, critical, threshold))
            solution.accuracy[beside] += gap[beside]
        if problem.is_fitted and (close := alpha > (1 - _UNEVEN) * threshold.value).any() and threshold.next:
            take(close, partial(self._extrapolated, problem, threshold))
        while not problem.is_fitted and rest.any() and (after := threshold.next) is not None:
            assert after.groups is not None
            between = Between(self.setups, given, threshold.value, after.value, after.groups, self.accuracy)
            take(~(alpha >= after.value), between.solve)
            threshold = after
        take(rest, partial(self._solved, problem, threshold))
        return solution

    def _solved(self, problem: Problem, threshold: Threshold, alpha: Array, lam: Array) -> Results:
        aligned = threshold.aligned if threshold.groups is None else None  # groups have nodes of their own
        return self.setups.branch(problem, alpha, lam, self.accuracy, aligned)

    def _extrapolated(self, problem: Problem, threshold: Threshold, alpha: Array, lam: Array) -> Results:
        """Where only some classes near their threshold, nodes lose the others' forces. The errors are smooth in α."""
        steps, solution = np.arange(1.0, 4), Results.blank(problem, alpha, lam)
        known = self._solved(problem, threshold, threshold.value * (1 - _UNEVEN * steps), np.ones(3))
        weights = np.vander((1 - alpha / threshold.value) / _UNEVEN, 3) @ np.linalg.inv(np.vander(steps))
        if known.converged.all():
            solution.absorb(np.arange(len(alpha)), known.taken(np.zeros(len(alpha), dtype=np.intp)))
            for name in ("test_error", "class_errors", "nonzero_fraction"):
                getattr(solution, name)[...] = weights @ getattr(known, name)
            solution.accuracy[...] = np.abs(weights) @ known.accuracy
        return solution

    def modules(self, problem: Problem) -> dict[str, Any]:
        found = self.setups.modules(problem := without_idle_constraint(problem))
        variants = problem.loss.variant, problem.penalty.variant
        if problem.is_fitted and problem.loss.form != "each":
            return found | {"chart": generated("threshold")}
        if problem.loss.form == "scores" and margins_diverge(problem) and variants == (None, "free"):
            return found | {"mixed_penalty": self.setups.along_module(problem)}  # between two thresholds
        return found

    def threshold(self, problem: Problem, most: float = np.inf) -> float:
        found = self._threshold(problem)
        return found.far_above(most) or found.value

    def _threshold(self, problem: Problem) -> Threshold:
        if (mixture := problem.unscaled or problem.mixture) not in self._thresholds:
            values_per_point(problem := standardised(problem), self.setups.setup(problem))
            self._thresholds[mixture] = Threshold(self.setups, problem)
        return self._thresholds[mixture]
