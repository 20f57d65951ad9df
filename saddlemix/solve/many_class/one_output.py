"""Two classes, from the solved equations wherever they serve."""

from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.many_class.closed_form import closed_form_module, has_closed_form, solve_in_closed_form
from saddlemix.solve.scalar import two_class

# Past these, sums cancel in the closed form that the iterated equations keep apart.
_RANGE = 1e10  # of α and of λ/Δ, either way from 1
_LEAST_NOISE = 1e-4  # a variance, relative to the squared means
_LEAST_Q = 1e-18

threshold = two_class.threshold


def modules(problem: Problem) -> dict[str, Any]:
    solved = {"closed_form": closed_form_module(problem)} if has_closed_form(problem) else {}
    return two_class.modules(problem) | solved


def solve(problem: Problem, alpha: Array, lam: Array, near: Results | None = None) -> Results:
    """With `threshold`, this makes the module a `saddlemix.solve.limits.Backend`."""
    if not has_closed_form(problem):
        return two_class.solve(problem, alpha, lam, near)
    solution, variance = solve_in_closed_form(problem, alpha, lam), problem.mixture.moments.features.noise[0]
    with np.errstate(all="ignore"):
        safe = np.maximum(np.abs(np.log(alpha)), np.abs(np.log(lam / variance))) < np.log(_RANGE)
        Q = solution.Q[:, 0, 0, 0] * problem.mixture.scales.values[0]
        safe &= np.maximum(_LEAST_NOISE * (solution.m**2).max(axis=(1, 2)), _LEAST_Q) < Q
    if not safe.all():
        rest = np.flatnonzero(~safe)
        solution.absorb(rest, two_class.solve(problem, alpha[rest], lam[rest]))
    return solution
