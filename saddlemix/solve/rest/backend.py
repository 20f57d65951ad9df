"""One class against the rest. With a penalty on single weights, each output solves a problem of two classes.

So V is diagonal, and all that is left of the matrix equations are the entries of Q between outputs: see `pairs`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve import regimes
from saddlemix.solve.constants import at_mean_loss
from saddlemix.solve.limits import Backend, Solver
from saddlemix.solve.many_class.backend import Setups
from saddlemix.solve.many_class.between import Between, deciding_penalty
from saddlemix.solve.many_class.constant import best_scores
from saddlemix.solve.many_class.modules import NO_PENALTY, simplest_penalty
from saddlemix.solve.many_class.setups import is_exchangeable, simplest_moments
from saddlemix.solve.many_class.solver import check_reach
from saddlemix.solve.rest.binary import binary_problems, least_loss
from saddlemix.solve.rest.pairs import joined, pair_modules, side_by_side
from saddlemix.solve.units import Centring
from saddlemix.solve.vanishing import Vanishing

_FAR = 1e6  # the unit of scores that diverge, beside those that do not


@dataclass(frozen=True, eq=False)
class OneAgainstRest:
    """For `saddlemix.solve.limits.Solver`. `coupled` serves where the penalty ties the outputs together."""

    binary: Backend
    coupled: Backend
    accuracy: float | None = None
    _thresholds: dict[GaussianMixture, Array] = field(default_factory=dict)

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Results | None = None) -> Results:
        if not self._separates(problem):
            return self.coupled.solve(problem, alpha, lam, near)
        solution = Results.blank(problem, alpha, lam)
        for points, fitted in self._branches(problem, alpha):
            if fitted.any() and deciding_penalty(problem.varied(None, None)).form == "norm":
                solution.absorb(points, self._coupled_fit(problem, fitted, alpha[points], lam[points]))
                continue
            outputs, start = self._outputs(problem, fitted), near and near.taken(points)

            def solved(
                number: int, points: Indices = points, outputs: list[Problem] = outputs, start: Results | None = start
            ) -> Results:
                own = start and _of_output(start, number)
                return replace(
                    self.binary.solve(outputs[number], alpha[points], lam[points], own), problem=outputs[number]
                )

            found = [*_each(problem, solved, _of_clusters)]
            solution.absorb(points, _joined(problem, outputs, found, fitted))
        if not isinstance(problem.mixture.moments, DenseMoments):
            check_reach(self.accuracy, np.nanmax(solution.accuracy, initial=0))
        return solution

    def threshold(self, problem: Problem, most: float = np.inf) -> float:
        return float(self._all_thresholds(problem).min())

    def modules(self, problem: Problem) -> dict[str, Any]:
        if not self._separates(problem):
            return self.coupled.modules(problem)
        found = self.binary.modules(self._outputs(problem, np.zeros(problem.outputs, dtype=bool))[0])
        return found | pair_modules(problem)

    def _separates(self, problem: Problem) -> bool:
        is_coupled = simplest_penalty(problem.penalty).form == "norm"
        if is_coupled and problem.loss.variant == "tangent" and best_scores(problem).has_kink:
            raise InputError(
                "lam=inf with this penalty needs a loss with no kink at the best constant. Use a large lam."
            )
        return not is_coupled

    def _branches(self, problem: Problem, alpha: Array) -> Iterator[tuple[Indices, Any]]:
        """Sets of points, each with the outputs that still fit their data where the others no longer do."""
        fitted = np.zeros((len(alpha), problem.outputs), dtype=bool)
        if (problem.loss.variant, problem.penalty.variant) == (None, "free"):
            fitted = alpha[:, None] < self._all_thresholds(problem)
        patterns, place = np.unique(fitted, axis=0, return_inverse=True)
        return ((np.flatnonzero(place == number), pattern) for number, pattern in enumerate(patterns))

    def _coupled_fit(self, problem: Problem, fitted: Any, alpha: Array, lam: Array) -> Results:
        """The penalty ties together the outputs that still fit their data."""
        limits = self._all_thresholds(problem)
        between = Between(Setups(), problem, limits[~fitted].max(), limits[fitted].min(), 1 * fitted, self.accuracy)
        if not regimes.margins_diverge(problem):
            return between.solve(alpha, lam)
        outputs = self._outputs(replace(problem.in_own_units(), penalty=NO_PENALTY), fitted)
        found = between.solve(alpha, lam, side_by_side([self.binary.solve(own, alpha, lam) for own in outputs]))
        found.train_loss[:] += sum(map(least_loss, compress(outputs, fitted)))
        return replace(found, free_energy=at_mean_loss(found)["free_energy"])

    def _outputs(self, problem: Problem, fitted: Any) -> list[Problem]:
        if problem.loss.variant == "tangent":
            return [Vanishing(one).limit for one in binary_problems(problem.varied(None, None))]
        outputs = binary_problems(
            replace(
                problem,
                penalty=simplest_penalty(problem.penalty) if problem.penalty.form == "norm" else problem.penalty,
            )
        )
        if not fitted.any():
            return outputs
        constrained = regimes.fitted(problem.in_own_units().varied(None, None))
        others = self._outputs(constrained, ~np.ones_like(fitted))
        return [pair[int(is_fitted)] for *pair, is_fitted in zip(outputs, others, fitted, strict=True)]

    def _all_thresholds(self, problem: Problem) -> Array:
        plain = problem.in_own_units().varied(None, None)
        if plain.mixture not in self._thresholds:
            if plain.penalty.form == "norm" and simplest_penalty(replace(plain.penalty, variant="free")).form == "norm":
                raise InputError("lam=0 with one class against the rest needs no bound on the norm. Use a small lam.")
            outputs = binary_problems(plain)
            found = _each(
                plain, lambda n: Solver(outputs[n], Centring(outputs[n]), self.binary).threshold, lambda t, _: t
            )
            self._thresholds[plain.mixture] = np.array([*found])
        return self._thresholds[plain.mixture]


def _each(problem: Problem, solved: Callable[[int], Any], permuted: Callable[[Any, Indices], Any]) -> Iterator[Any]:
    """With exchangeable classes, the first output's result serves all, with its clusters in another order."""
    if isinstance(problem.mixture.moments, DenseMoments) or not is_exchangeable(problem, simplest_moments(problem)):
        return map(solved, range(problem.outputs))
    first, labels = solved(0), problem.mixture.class_index
    return (permuted(first, np.argsort(labels)[(labels != number).astype(int)]) for number in range(problem.outputs))


def _of_clusters(found: Results, clusters: Indices) -> Results:
    return replace(found, m=found.m[:, clusters], Q=found.Q[:, clusters], V=found.V[:, clusters])


def _of_output(found: Results, number: int) -> Results:
    own = slice(number, number + 1)
    return replace(
        found, m=found.m[..., own], bias=found.bias[:, own], Q=found.Q[..., own, own], V=found.V[..., own, own]
    )


def _joined(problem: Problem, outputs: list[Problem], found: list[Results], fitted: Any) -> Results:
    if not fitted.any():
        return joined(problem, outputs, found, np.ones(len(fitted)))
    gains = np.where(fitted & regimes.margins_diverge(problem), _FAR, 1.0)
    for own, output in ((found[n], outputs[n]) for n in np.flatnonzero(fitted)):
        own.train_loss[:] = least_loss(output)
    solution = joined(problem.in_own_units(), outputs, found, gains)
    np.einsum("nkaa->nka", solution.V)[..., fitted] = np.inf
    return replace(solution, free_energy=at_mean_loss(solution)["free_energy"])
