"""The λ with the least test error, at every α of a curve at once."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.optimize.elementwise import find_minimum

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.limits import Solver
from saddlemix.solution import Solution

_STRIDE = np.log(5)  # of the scan in log λ
_ALWAYS = (-4, 2)  # strides that the scan takes in any case, down and up from the variance
_FURTHEST = (-16, 12)
_TIE = 1e-11  # errors this close are equal, and a limit is then preferred


def optimal_solution(solver: Solver, alpha: Array) -> Solution:
    """Scan λ in both directions, refine the best value, and compare it with the two limits."""
    search = _Search(solver, alpha, Solution.blank(solver.problem, alpha, np.full(len(alpha), np.nan)))
    limits = [search.limit(lam) for lam in (0.0, np.inf)]
    strides = np.arange(_FURTHEST[0], _FURTHEST[1] + 1)
    logs = np.log(solver.problem.mixture.typical_variance) + _STRIDE * strides
    errors = np.full((len(logs), len(alpha)), np.nan)
    everywhere, middle = np.arange(len(alpha)), -_FURTHEST[0]
    first = search.attempt(everywhere, np.full(len(alpha), logs[middle]), None)
    errors[middle] = first.test_error
    for direction, always, limit in zip((-1, 1), _ALWAYS, limits, strict=True):
        points, last = everywhere, first
        for row in count(middle + direction, direction):
            # Go on while the error falls, unless it is plainly on its way to the limit.
            going = last.test_error <= search.best.test_error[points]
            if limit is not None:
                going &= ~_approaching(errors[:, points], row, direction, limit.test_error[points])
            going |= (direction * strides[row - direction] < abs(always)) & ~_has_vanished(last, direction)
            points, last = points[going], last.taken(np.flatnonzero(going))
            if not points.size or not 0 <= row < len(logs):
                break
            last = search.attempt(points, np.full(len(points), logs[row]), last)
            errors[row, points] = last.test_error
    unbracketed = search.refine(logs, errors)

    for limit in limits:
        if limit is not None:
            better = np.flatnonzero(limit.test_error <= search.best.test_error + _TIE)
            search.adopt(better, limit.taken(better))
            unbracketed[:, better] = False
    search.best.blank_out(np.flatnonzero(unbracketed.any(axis=0) | search.failed))
    return search.best


def _has_vanished(solution: Solution, direction: int) -> Mask:
    """Whether a stronger penalty can change nothing more."""
    vanished: Mask = (direction > 0) & (solution.nonzero_fraction < 1e-3)
    return vanished


def _approaching(errors: Array, row: int, direction: int, limit: Array) -> Mask:
    """Whether the last two errors close in on the limit from above, as fast as a power of λ would."""
    if not 0 <= row - 2 * direction < len(errors):
        return np.zeros(len(limit), dtype=bool)
    gap, before = errors[row - direction] - limit, errors[row - 2 * direction] - limit
    closing: Mask = (np.abs(gap) <= _TIE) | ((gap < 1e-4) & (gap > 0.15 * before) & (gap < 0.5 * before))
    return closing


@dataclass
class _Search:
    solver: Solver
    alpha: Array
    best: Solution

    def __post_init__(self) -> None:
        self.failed = np.zeros(len(self.alpha), dtype=bool)

    def limit(self, lam: float) -> Solution | None:
        try:
            return self.solver.solve(self.alpha, np.full(len(self.alpha), lam))
        except InputError:  # this loss or penalty has no such limit
            return None

    def attempt(self, points: Indices, logs: Array, near: Solution | None) -> Solution:
        found = self.solver.solve(self.alpha[points], np.exp(logs), near)
        self.failed[points] |= ~found.converged
        better = np.flatnonzero(found.converged & ~(found.test_error >= self.best.test_error[points]))
        self.adopt(points[better], found.taken(better))
        return found

    def adopt(self, points: Indices, found: Solution) -> None:
        self.best.absorb(points, found)
        self.best.lam[points] = found.lam

    def refine(self, logs: Array, errors: Array) -> Mask:
        """Find the minimum in each bracket. Returns where the scan was still falling, at its low and high end."""
        padded = np.vstack([errors[:1] * np.nan, errors, errors[:1] * np.nan])
        rows, columns = np.nan_to_num(errors, nan=np.inf).argmin(axis=0), np.arange(len(self.alpha))
        below, least, above = (padded[rows + shift, columns] for shift in range(3))
        points = np.flatnonzero(np.minimum(below, above) >= least)
        points = points[np.maximum(below, above)[points] > least[points] + _TIE]

        def error(at: Array, numbers: Array) -> Array:
            chosen = numbers.astype(int)
            row = np.rint((at - logs[0]) / _STRIDE).astype(int)
            values: Array = np.where(at == logs[row], errors[row, chosen], np.nan)
            if (new := np.isnan(values)).any():
                values[new] = self.attempt(chosen[new], at[new], self.best.taken(chosen[new])).test_error
            return values

        if points.size:
            bracket = logs[rows[points] - 1], logs[rows[points]], logs[rows[points] + 1]
            find_minimum(error, bracket, args=(points,), tolerances={"xatol": 1e-4, "fatol": 1e-13})
        return np.array([np.isnan(end) & (other > least + _TIE) for end, other in ((below, above), (above, below))])
