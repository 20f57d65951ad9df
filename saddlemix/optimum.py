"""The λ with the least test error, at every α of a curve at once."""

from contextlib import suppress

import numpy as np
from scipy.optimize.elementwise import find_minimum

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.limits import Solver
from saddlemix.lookup import shape
from saddlemix.solution import Solution

# λ is tried on a ladder of rungs, evenly spaced in its logarithm, around the typical variance.
_RUNG = np.log(5) / 3
_STRIDE = 3  # rungs between the steps of the scan
_LOWEST, _START, _HIGHEST = -48, -6, 36
_ALWAYS = {-1: -12, 1: 6}  # the scan reaches these, down and up, in case there are two minima
_HOPELESS = 1.3  # unless the error has grown by this factor
_TIE = 1e-11  # errors this close are equal, and a limit is then preferred


def optimal_solution(solver: Solver, alpha: Array) -> Solution:
    """Scan λ in both directions, refine the best value, and compare it with the two limits."""
    search = _Search(solver, alpha)
    everywhere = np.arange(len(alpha))
    first = search.on_rungs(everywhere, np.full(len(alpha), _START), None)
    limits = [search.limit(everywhere, 0.0)]
    search.scan(first, -1, limits[0])
    # A kinked penalty ends in a constant classifier, which is costly to solve for and can seldom win.
    penalty, mixture = shape(solver.problem.penalty), solver.problem.mixture
    ends_constant = penalty.degree_at_zero == 1 and "stiff" not in penalty.variants
    if not ends_constant:
        limits.append(search.limit(everywhere, np.inf))
    search.scan(first, 1, None if ends_constant else limits[-1])
    falling = search.refine()
    if ends_constant:
        least = 1 - np.bincount(mixture.class_index, mixture.test_weights).max()
        limits.append(search.limit(np.flatnonzero(falling | (search.best.test_error >= least - _TIE)), np.inf))

    for limit in limits:
        better = np.flatnonzero(limit.test_error <= search.best.test_error + _TIE)
        search.adopt(better, limit.taken(better))
        falling[better] = False
    search.best.blank_out(np.flatnonzero(falling | search.failed))
    return search.best


class _Search:
    def __init__(self, solver: Solver, alpha: Array) -> None:
        self.solver, self.alpha = solver, alpha
        self.best = Solution.blank(solver.problem, alpha, np.full(len(alpha), np.nan))
        self.failed = np.zeros(len(alpha), dtype=bool)
        self.origin = np.log(solver.problem.mixture.typical_variance)
        self.errors = np.full((_HIGHEST - _LOWEST + 1, len(alpha)), np.nan)  # by rung

    def limit(self, points: Indices, lam: float) -> Solution:
        """The limit at these points. It is NaN at the others, and if this loss or penalty has none."""
        found = Solution.blank(self.solver.problem, self.alpha, np.full(len(self.alpha), lam))
        with suppress(InputError):
            found.absorb(points, self.solver.solve(self.alpha[points], found.lam[points]))
            self.failed[points] |= ~found.converged[points]
        return found

    def attempt(self, points: Indices, rungs: Array | Indices, near: Solution | None) -> Solution:
        found = self.solver.solve(self.alpha[points], np.exp(self.origin + _RUNG * rungs), near)
        self.failed[points[~found.converged]] = True
        better = np.flatnonzero(found.converged & ~(found.test_error >= self.best.test_error[points]))
        better = better[np.argsort(-found.test_error[better])]  # of several at one point, the last is kept
        self.adopt(points[better], found.taken(better))
        return found

    def on_rungs(self, points: Indices, rungs: Indices, near: Solution | None) -> Solution:
        found = self.attempt(points, rungs, near)
        self.errors[rungs - _LOWEST, points] = found.test_error
        return found

    def adopt(self, points: Indices, found: Solution) -> None:
        self.best.absorb(points, found)
        self.best.lam[points] = found.lam

    def scan(self, last: Solution, direction: int, limit: Solution | None) -> None:
        """Step away from the start while the error falls, unless it is plainly on its way to the limit."""
        points, step = np.arange(len(self.alpha)), direction * _STRIDE
        for rung in range(_START, _HIGHEST if direction > 0 else _LOWEST, step):
            best = self.best.test_error[points]
            going = last.test_error <= best + _TIE
            if limit is not None:
                gap, before = self.errors[[rung - _LOWEST, rung - step - _LOWEST]][:, points] - limit.test_error[points]
                going &= ~((np.abs(gap) <= _TIE) | ((gap < 1e-4) & (gap > 0.15 * before) & (gap < 0.5 * before)))
            going |= (direction * rung < direction * _ALWAYS[direction]) & (last.test_error < _HOPELESS * best)
            going &= (direction < 0) | (last.nonzero_fraction > 1e-9)
            if not going.any():
                return
            points = points[going]
            last = self.on_rungs(points, np.full(len(points), rung + step), last.taken(np.flatnonzero(going)))

    def refine(self) -> Mask:
        """Find the minimum beside each best rung. Returns where the error still fell at the end of the scan."""
        columns = np.arange(len(self.alpha))
        rows, (below, least, above) = self._bracket(_STRIDE)
        falling: Mask = (np.isnan(below) & (above > least + _TIE)) | (np.isnan(above) & (below > least + _TIE))
        inside = columns[np.maximum(below, above) > least + _TIE]
        if not inside.size:
            return falling
        # The error may be level on one side, with a narrow dip before it rises.
        between = np.delete(np.arange(1 - _STRIDE, _STRIDE), _STRIDE - 1)
        points = inside.repeat(len(between))
        self.on_rungs(points, (rows[inside, None] + between).ravel() + _LOWEST, self.best.taken(points))
        rows, (below, least, above) = self._bracket(1)
        inside = columns[np.minimum(below, above) > least + _TIE]

        def error(rungs: Array, numbers: Array) -> Array:
            chosen, nearest = numbers.astype(int), np.rint(rungs).astype(int)
            values = np.where(rungs == nearest, self.errors[nearest - _LOWEST, chosen], np.nan)
            if (new := np.isnan(values)).any():
                values[new] = self.attempt(chosen[new], rungs[new], self.best.taken(chosen[new])).test_error
            return values

        if inside.size:
            middle = rows[inside] + float(_LOWEST)
            find_minimum(
                error,
                (middle - 1, middle, middle + 1),
                args=(inside,),
                tolerances={"xatol": 1e-3, "fatol": _TIE, "frtol": 0},
            )
        return falling

    def _bracket(self, spacing: int) -> tuple[Indices, Array]:
        """The row of the least error, the highest of equal ones, and the errors below it, at it and above it."""
        errors = np.nan_to_num(self.errors, nan=np.inf)
        rows = len(errors) - 1 - (errors <= errors.min(axis=0) + _TIE)[::-1].argmax(axis=0)
        padded = np.pad(self.errors, ((spacing, spacing), (0, 0)), constant_values=np.nan)
        return rows, padded[rows + spacing * np.arange(3)[:, None], np.arange(len(rows))]
