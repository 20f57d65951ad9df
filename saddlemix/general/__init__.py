"""The general solver: a check on the generated ones that shares no equation with them.

theorem.py holds the equations, losses.py and penalties.py their two averages, and search.py the iteration.
"""

from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.general.search import fixed_point
from saddlemix.general.theorem import Theorem
from saddlemix.problem import Problem
from saddlemix.solution import OBSERVABLES, Solution


def solve(problem: Problem, alpha: Array, lam: Array) -> Solution:
    """Solve each point of the flat, positive, finite `alpha` and `lam`. A point that fails is NaN."""
    classes = tuple(problem.mixture.classes.tolist())
    m = (len(problem.mixture.weights), problem.outputs)
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(OBSERVABLES, ())
    shapes |= {"m": m, "Q": (*m, m[1]), "V": (*m, m[1]), "bias": m[1:], "class_errors": (len(classes),)}
    columns: dict[str, Any] = {name: np.full((len(alpha), *shape), np.nan) for name, shape in shapes.items()}
    converged = np.zeros(len(alpha), bool)

    with np.errstate(all="ignore"):  # trial steps may overflow; only a finite fixed point is kept
        for i, point in enumerate(zip(alpha, lam, strict=True)):
            theorem = Theorem(problem)  # afresh, so that no point depends on the one before
            if (found := fixed_point(theorem, *point)) is None:
                continue
            values = theorem.observables(*found, *point)
            if all(np.isfinite(value).all() for value in values.values()):
                converged[i] = True
                for name, value in values.items():
                    columns[name][i] = value
    return Solution(alpha=alpha, lam=lam, converged=converged, classes=classes, **columns)
