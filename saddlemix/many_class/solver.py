"""From a problem with many outputs to its solution."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.errors import InputError
from saddlemix.formula import Variant
from saddlemix.lookup import shape
from saddlemix.many_class.critical import Threshold
from saddlemix.many_class.groups import partly_separated
from saddlemix.many_class.modules import simplest_penalty
from saddlemix.many_class.outright import is_outright, solve_outright
from saddlemix.many_class.refinement import refined_roots
from saddlemix.many_class.saddle import MatrixSaddle
from saddlemix.many_class.setups import Setup, outweighs_rounding, setup_of
from saddlemix.mixture import Mixture
from saddlemix.problem import Problem
from saddlemix.solution import OBSERVABLES, Solution

MOST_VALUES = 20_000_000  # in one point's differentials, of which a dozen are alive at once
_CHUNK_VALUES = 500_000
_BEYOND_THRESHOLDS = 1e20  # an α
_UNIQUE_FIT, _UNEVEN = 2e-3, 1e-2  # relative distances from the threshold


@dataclass(frozen=True, eq=False)
class Backend:
    """For `saddlemix.limits.Solver`. It serves one problem and its variants."""

    accuracy: float | None = None
    _thresholds: dict[Mixture, Threshold] = field(default_factory=dict)

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Solution | None = None) -> Solution:
        ridge: Variant = "ridge_on_cone" if problem.loss.name == "cross_entropy" else "ridge_on_domain"
        if problem.penalty.variant == "free" and alpha.min() > _BEYOND_THRESHOLDS:
            # Beside so many samples a unit ridge is lost in rounding, and it gives Newton's method a path.
            problem = problem.varied(None, "ridge_on_domain")
        at_zero = problem.loss.variant or problem.penalty.variant == "free"
        if not at_zero or ridge not in shape(problem.penalty).variants:
            return solve(problem, alpha, lam, accuracy=self.accuracy)
        threshold = self._threshold(critical := problem.varied("fitted", ridge))
        solution, rest = Solution.blank(problem, alpha, lam), np.ones(len(alpha), dtype=bool)

        def take(chosen: Mask, method: Callable[[Array, Array], Solution]) -> None:
            if (points := np.flatnonzero(chosen & rest)).size:
                solution.absorb(points, method(alpha[points], lam[points]))
                rest[points] = False

        if problem.loss.variant and problem.loss.name == "square" and problem.penalty.name != "ridge":
            # At the threshold only one W interpolates. So near it, the penalty's part is below its nodes' noise.
            gap = np.abs(alpha / threshold.value - 1)
            take(beside := gap < min(_UNIQUE_FIT, self.accuracy or 1), partial(self._solved, critical, threshold))
            solution.accuracy[beside] += gap[beside]
        if problem.loss.variant and (close := alpha > (1 - _UNEVEN) * threshold.value).any() and threshold.next:
            take(close, partial(self._extrapolated, problem, threshold))
        while not problem.loss.variant and rest.any() and (after := threshold.next) is not None:
            take(~(alpha > after.value), partial(self._partly_separated, problem, threshold, after))
            threshold = after
        take(rest, partial(self._solved, problem, threshold))
        return solution

    def _solved(self, problem: Problem, threshold: Threshold, alpha: Array, lam: Array) -> Solution:
        aligned = threshold.aligned if threshold.groups is None else None  # groups have nodes of their own
        return solve_setup(problem, setup_of(problem), alpha, lam, self.accuracy, aligned)

    def _extrapolated(self, problem: Problem, threshold: Threshold, alpha: Array, lam: Array) -> Solution:
        """Where only some classes near their threshold, nodes lose the others' forces. The errors are smooth in α."""
        steps, solution = np.arange(1.0, 4), Solution.blank(problem, alpha, lam)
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
    ) -> Solution:
        far = problem.varied("fitted", "far")
        if "far" not in shape(problem.penalty).variants or (ridge := simplest_penalty(far.penalty)).name != "ridge":
            raise InputError(
                f"From alpha={before.value:.4g} to {after.value:.4g}, only some of the classes can be separated. "
                "lam=0 then needs a penalty that grows as w**2. Use a small positive lam."
            )
        assert after.groups is not None
        setup = partly_separated(replace(far, penalty=ridge), after.groups)
        middle = np.sqrt(before.value * np.fmin(after.value, 4 * before.value))
        found = solve_setup(problem, setup, alpha, lam, self.accuracy, easy_alpha=middle)
        for values in (found.m, found.Q, found.V, found.bias):
            values[...] = np.where(np.abs(values) > 0, np.copysign(np.inf, values), values)
        return replace(found, free_energy=alpha * found.train_loss)

    def threshold(self, problem: Problem) -> float:
        return self._threshold(problem).value

    def _threshold(self, problem: Problem) -> Threshold:
        if problem.mixture not in self._thresholds:
            _values_per_point(problem, setup_of(problem))
            self._thresholds[problem.mixture] = Threshold(problem)
        return self._thresholds[problem.mixture]


def solve(problem: Problem, alpha: Array, lam: Array, *, accuracy: float | None = None) -> Solution:
    """The solution at flat arrays of points, with NaN at any that failed or missed `accuracy`."""
    if is_outright(problem):
        solution = solve_outright(problem, alpha, lam)
        _check_reach(accuracy, solution.accuracy.max())
        return solution
    return solve_setup(problem, setup_of(problem), alpha, lam, accuracy)


def _values_per_point(problem: Problem, setup: Setup) -> int:
    layout = setup.layout
    unknowns = int(layout.ends[-1])
    values = unknowns * max(unknowns, (setup.loss.sites + setup.penalty.sites) * layout.outputs**2)
    if values > MOST_VALUES:
        raise InputError(
            f"The mixture is too large: {problem.outputs} unequal classes make {unknowns:,} unknowns, "
            f"whose Jacobian takes {values:,} numbers. The limit is {MOST_VALUES:,}. "
            "Use fewer classes, or fewer distinct variances."
        )
    return values


def _easy(problem: Problem, alpha: Array, lam: Array) -> dict[str, Array]:
    """Where a path to each point may start. A branch of λ = 0 exists only on its own side of the threshold."""
    if problem.loss.variant or problem.penalty.variant == "free":
        return {"alpha": alpha * (0.1 if problem.loss.variant else 10), "lam": lam}
    return {"alpha": np.full(len(alpha), 0.5), "lam": np.full(len(alpha), 0.3)}


def solve_setup(
    problem: Problem,
    setup: Setup,
    alpha: Array,
    lam: Array,
    accuracy: float | None,
    aligned: Callable[[Array, int], Array] | None = None,
    easy_alpha: float | None = None,
) -> Solution:
    """As `solve`, for any two halves."""
    _check_reach(accuracy, setup.least_error)
    layout, values, solution = setup.layout, _values_per_point(problem, setup), Solution.blank(problem, alpha, lam)
    easy = _easy(problem, alpha, lam) | ({} if easy_alpha is None else {"alpha": np.full(len(alpha), easy_alpha)})
    system = MatrixSaddle(setup.loss, setup.penalty, layout, alpha, lam, easy, aligned, setup.sharp_loss)
    count = min(len(alpha), 1 + len(alpha) * (values + problem.outputs**2) // _CHUNK_VALUES)
    with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
        for points in np.array_split(np.arange(len(alpha)), count):
            found = refined_roots(system, points, lambda flat: setup.errors(layout.split(flat))[0], accuracy)
            known = np.isfinite(found.accuracy)
            if layout.bias:
                known &= outweighs_rounding(setup.overlaps(layout.split(found.unknowns)))
            if known.any():
                at = layout.split(found.unknowns[known])
                numbers = dict(zip(OBSERVABLES, found.observables[known].T, strict=True))
                numbers["nonzero_fraction"] = numbers["nonzero_fraction"].clip(0, 1)
                extras = {
                    "accuracy": np.maximum(found.accuracy[known], setup.least_error),
                    "class_errors": setup.errors(at)[1],
                }
                solution.fill(points[known], {**numbers, **setup.overlaps(at), **extras})
    return solution


def _check_reach(accuracy: float | None, least: float) -> None:
    if accuracy is not None and accuracy < least:
        raise InputError(f"accuracy cannot be below {least:g} for this many unequal classes. Ask for less.")
