"""The check that a series leaves a remainder of a higher order than its own."""

from collections.abc import Iterator
from math import inf

import numpy as np

from saddlemix.arrays import Array
from saddlemix.checks.case import Case, tolerance
from saddlemix.checks.report import Comparison, Finding, Skipped
from saddlemix.errors import ConvergenceError, InputError
from saddlemix.problem.moments import DenseMoments

_SOLVED = 1e-10  # the error of an error that rests on no sampling
_MOST_KINDS = 1000  # of samples or of coordinates
_NEARER = np.array([1, 0.5, 0.01])


def series(case: Case) -> Iterator[Finding]:
    """About the point itself, and about infinitely many samples."""
    problem, moments = case.problem, case.problem.mixture.moments
    order = 2 if problem.outputs == 1 and not isinstance(moments, DenseMoments) else 1
    if order == 2 and max(len(problem.training.share), len(moments.features.shares)) > _MOST_KINDS:
        raise InputError(f"A series is slow with over {_MOST_KINDS:,} kinds of samples or of coordinates.")
    yield _remainder(case, case.alpha, case.alpha * (1 + 0.05 * _NEARER), order)
    if case.solution.accuracy > 0:
        return
    yield _remainder(case, inf, 1e5 * max(1, case.lam) / _NEARER, 1)


def _remainder(case: Case, at: float, path: Array, order: int) -> Finding:
    """From the first points to the last, a wrong term would shrink by no more than its own power."""
    quantity = f"test_error at alpha={path[-1]:.5g}, about {at:g}"
    try:
        summed = case.model.series("test_error", "alpha", at, order, lam=case.lam)(path)
        solution = case.varied(alpha=path)
    except (InputError, ConvergenceError) as refusal:
        return Skipped(str(refusal), f"about alpha={at:g}")
    *earlier, _ = np.abs(summed - solution.test_error)
    allowed = 0.3 * _NEARER[-1] ** order * max(earlier) + tolerance(0, solution, exact=_SOLVED)
    return Comparison(quantity, float(summed[-1]), float(solution.test_error[-1]), float(allowed))
