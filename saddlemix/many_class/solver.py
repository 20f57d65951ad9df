"""From a problem with many outputs to its solution."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.many_class.outright import is_outright, solve_outright
from saddlemix.many_class.refinement import refined_roots
from saddlemix.many_class.saddle import MatrixSaddle
from saddlemix.many_class.setups import Setup, outweighs_rounding, setup_of
from saddlemix.problem import Problem
from saddlemix.solution import OBSERVABLES, Solution

MOST_VALUES = 20_000_000  # in one point's differentials, of which a dozen are alive at once
_CHUNK_VALUES = 500_000
_NO_LIMITS = "This limit of lam or alpha needs one output. With many, use positive, finite values."


@dataclass(frozen=True)
class Backend:
    """For `saddlemix.limits.Solver`. The limits' own losses and penalties have no modules for many outputs."""

    accuracy: float | None = None

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Solution | None = None) -> Solution:
        if problem.loss.variant or problem.penalty.variant:
            raise InputError(_NO_LIMITS)
        return solve(problem, alpha, lam, accuracy=self.accuracy)

    def threshold(self, problem: Problem) -> float:
        raise InputError(_NO_LIMITS)


def solve(problem: Problem, alpha: Array, lam: Array, *, accuracy: float | None = None) -> Solution:
    """The solution at flat arrays of points, with NaN at any that failed or missed `accuracy`."""
    if is_outright(problem):
        solution = solve_outright(problem, alpha, lam)
        _check_reach(accuracy, solution.accuracy.max())
        return solution
    return solve_setup(problem, setup_of(problem), alpha, lam, accuracy)


def solve_setup(problem: Problem, setup: Setup, alpha: Array, lam: Array, accuracy: float | None) -> Solution:
    """The same, for any two halves."""
    _check_reach(accuracy, setup.least_error)
    layout = setup.layout
    unknowns = int(layout.ends[-1])
    values = unknowns * max(unknowns, (setup.loss.sites + setup.penalty.sites) * layout.outputs**2)
    if values > MOST_VALUES:
        raise InputError(
            f"The mixture is too large: {problem.outputs} unequal classes make {unknowns:,} unknowns, "
            f"whose Jacobian takes {values:,} numbers. The limit is {MOST_VALUES:,}. "
            "Use fewer classes, or fewer distinct variances."
        )
    system, solution = MatrixSaddle(setup.loss, setup.penalty, layout, alpha, lam), Solution.blank(problem, alpha, lam)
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
                extras = {
                    "accuracy": np.maximum(found.accuracy[known], setup.least_error),
                    "class_errors": setup.errors(at)[1],
                }
                solution.fill(points[known], {**numbers, **setup.overlaps(at), **extras})
    return solution


def _check_reach(accuracy: float | None, least: float) -> None:
    if accuracy is not None and accuracy < least:
        raise InputError(f"accuracy cannot be below {least:g} for this many unequal classes. Ask for less.")
