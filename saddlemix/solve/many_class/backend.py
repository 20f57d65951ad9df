"""Ordinary points and the branches of the limits, for many outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.errors import Failure, InputError
from saddlemix.numerics.newton import find_roots
from saddlemix.problem.formula import Variant
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.module_names import half_name
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.constants import at_mean_loss
from saddlemix.solve.lookup import generated, has_margins, shape
from saddlemix.solve.many_class.averages import Sampler
from saddlemix.solve.many_class.critical import Threshold
from saddlemix.solve.many_class.groups import partly_separated
from saddlemix.solve.many_class.modules import NO_PENALTY, simplest_penalty
from saddlemix.solve.many_class.saddle import GeneratedHalf, MatrixHalf, MatrixSaddle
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
            take(~(alpha >= after.value), partial(self._partly_separated, given, threshold, after))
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

    def _partly_separated(
        self, problem: Problem, before: Threshold, after: Threshold, alpha: Array, lam: Array
    ) -> Results:
        # The penalty picks the direction in which W diverges, so its units matter here.
        far = replace(problem, mixture=problem.unscaled or problem.mixture, unscaled=None).varied("fitted", "far")
        ridge = simplest_penalty(far.penalty) if "far" in shape(problem.penalty).variants else None
        is_known = problem.loss.name == "cross_entropy" and ridge is not None and ridge.name == "ridge"
        if ridge is None or not is_known:
            raise InputError(
                f"From alpha={before.value:.4g} to {after.value:.4g}, only some of the classes can be separated. "
                "lam=0 then needs the cross-entropy, and a penalty that grows as w**2. Use a small positive lam."
            )
        assert after.groups is not None
        found, far, groups = Results.blank(problem, alpha, lam), replace(far, penalty=ridge), after.groups

        def setup_at(here: float) -> Setup:
            return partly_separated(self.setups, far, groups, float(np.fmin(1 - here / after.value, 1)))

        # In these units the root hardly moves with α, so that of the middle is a start for all.
        middle = np.array([np.sqrt(before.value * np.fmin(after.value, 4 * before.value))])
        setup, easy = setup_at(middle[0]), {"alpha": middle, "lam": lam[:1]}
        with np.errstate(all="ignore"):
            system = MatrixSaddle(setup.loss, setup.penalty, setup.layout, middle, lam[:1], easy, base=1)
            origin = find_roots(system, np.arange(1)).unknowns
        for point in np.arange(len(alpha))[:, None]:
            at = alpha[point], lam[point]
            found.absorb(point, solve_setup(problem, setup_at(at[0][0]), *at, self.accuracy, None, (easy, origin)))
        found.V[...] = np.where(np.abs(found.V) > 0, np.copysign(np.inf, found.V), found.V)
        return replace(found, free_energy=at_mean_loss(found)["free_energy"])

    def modules(self, problem: Problem) -> dict[str, Any]:
        found = self.setups.modules(problem := without_idle_constraint(problem))
        if problem.is_fitted and problem.loss.form != "each":
            return found | {"chart": generated("threshold")}
        if (problem.loss.name, problem.loss.variant, problem.penalty.variant) == ("cross_entropy", None, "free"):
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
