"""The general solver: a check on the generated ones that shares no equation with them.

theorem.py holds the equations, losses.py and penalties.py their two averages, and search.py the iteration.
"""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.units import centring
from saddlemix.witnesses.general.search import fixed_point
from saddlemix.witnesses.general.theorem import Theorem


def solve(problem: Problem, alpha: Array, lam: Array) -> Results:
    """Solve each point of the flat, positive, finite `alpha` and `lam`. A point that fails is NaN."""
    centred = centring(problem)
    solution = Results.blank(centred.problem, alpha, lam)
    with np.errstate(all="ignore"):  # trial steps may overflow; only a finite fixed point is kept
        for i, point in enumerate(zip(alpha, lam, strict=True)):
            theorem = Theorem(centred.problem)  # afresh, so that no point depends on the one before
            if (found := fixed_point(theorem, *point)) is None:
                continue
            values = theorem.observables(*found, *point)
            if all(np.isfinite(value).all() for value in values.values()):
                solution.fill(np.array([i]), {name: np.asarray(value) for name, value in values.items()})
    return centred.restored(solution, problem)
