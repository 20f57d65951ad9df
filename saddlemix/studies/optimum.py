"""The λ with the least error, or the best of any other observable, with the limits as candidates."""

from operator import attrgetter

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.results.results import Results
from saddlemix.solve.limits import Solver
from saddlemix.studies.objectives import Objective
from saddlemix.studies.search import Search, copy_points


def optimal_solution(
    solver: Solver, alpha: Array, objective: Objective | None = None, bounds: tuple[float, float] = (0.0, np.inf)
) -> Results:
    """Scan λ in both directions, refine the best value, and compare it with the two bounds, which may be limits.

    The objective is the test error by default.
    """
    if np.isinf(alpha).any():
        raise InputError("At alpha=inf every finite lam gives the same classifier. Use solve(inf, 0).")
    objective = objective or Objective.named(solver.problem, "test_error", attrgetter("test_error"))
    search, everywhere = Search(solver, alpha, objective, bounds), np.arange(len(alpha))
    trials = search.run()
    best, least, falling = search.best_at(everywhere), trials.least, trials.still_falling()
    # Past a rise, the error can still end below the best one: at that of a constant classifier.
    needed = falling[0], falling[1] | (least >= objective.constant_error - search.tie)
    for (side, limit), still, points in zip(search.limits.items(), falling, needed, strict=True):
        if not objective.is_steady or 0 < limit.lam[0] < np.inf:
            search.solve_limit(side, everywhere)
        search.take_limit(side, np.flatnonzero(points))
        errors = np.where(limit.converged, search.limit_errors[side], np.nan)
        if (unbounded := still & np.isnan(errors)).any():
            search.failed |= unbounded & ~trials.is_level()
        if (better := np.flatnonzero(errors <= least + search.tie)).size:
            copy_points(limit.taken(better), best, better)
            least[better] = errors[better]
    best.blank_out(np.flatnonzero(search.failed))
    return best
