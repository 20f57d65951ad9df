"""Checks that the finite solver approaches each derived limit."""

from collections.abc import Iterator

import numpy as np

from saddlemix.arrays import Array
from saddlemix.checks.case import Case, tolerance
from saddlemix.checks.report import Comparison, Finding
from saddlemix.solve.lookup import shape


def vanishing_lam(case: Case) -> Iterator[Finding]:
    scale = case.problem.mixture.typical_variance
    if shape(case.problem.loss).minimisers is not None or not np.isinf(case.varied(lam=0).V).any():
        # At the threshold itself the gap closes only as the fourth root of λ, and a sampled solver cannot go far.
        last, shrinks = (1e-8, 0.2) if case.solution.accuracy > 0 else (1e-13, 0.03)
        yield _approach(case, "lam", scale * np.array([1e-2, 1e-3, last]), 0, shrinks)
    # A loss with an exponential tail reaches the max-margin classifier only as 1/log λ.
    elif case.problem.outputs > 1:
        yield _approach(case, "lam", scale * np.array([1e-2, 1e-4, 1e-10]), 0, shrinks=0.7)
    else:
        logs = np.array([40.0, 60.0, 80.0, 100.0])
        *errors, limit = case.varied(lam=np.append(scale * np.exp(-logs), 0)).test_error.tolist()
        rough, fine = (float(np.polyfit(1 / logs, errors, degree)[-1]) for degree in (2, 3))
        yield Comparison("test_error, extrapolated in 1/log lam", limit, fine, 2e-5 + 3 * abs(fine - rough))


def growing_penalty(case: Case) -> Iterator[Finding]:
    scale = case.problem.mixture.typical_variance * max(1, case.alpha)
    yield _approach(case, "lam", scale * np.array([1e1, 1e2, 1e7]), np.inf, shrinks=0.1)


def growing_alpha(case: Case) -> Iterator[Finding]:
    yield _approach(case, "alpha", max(1, case.lam) * np.array([1e2, 1e3, 1e8]), np.inf, shrinks=0.03)


def _approach(case: Case, name: str, path: Array, end: float, shrinks: float) -> Comparison:
    """At the last point of a path, the gap to the limit must be a small share of what it was at the others."""
    solution = case.varied(**{name: np.append(path, end)})
    *earlier, last, limit = solution.test_error.tolist()
    allowed = shrinks * max(abs(error - limit) for error in earlier) + tolerance(limit, solution)
    return Comparison(f"test_error, at {name}={end:g} and {path[-1]:.0e}", limit, last, allowed)
