"""The λ with the least test error, at every α of a curve at once.

The search runs in log λ. Where W vanishes at a finite λ, it runs in the logit of λ over that value, which spreads out
the sharp changes just before it.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from saddlemix import two_class
from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.limits import Solver
from saddlemix.lookup import shape
from saddlemix.solution import Solution
from saddlemix.trials import ROUNDING, Trials

# In logarithms of λ over the typical variance, for the scans down (−1) and up (+1):
_START = np.log(0.1)
_FURTHEST = {-1: np.log(1e-40), 1: np.log(1e8)}
_ALWAYS = {-1: np.log(5e-3), 1: np.log(10)}  # the scan goes this far, in case there are two minima
_HOPELESS = 1.2  # unless the error has grown by this factor
_STRIDE = np.log(5)
_SHORT_STRIDE = np.log(2)  # where W is about to vanish, and the error is soon that of a constant
_CLOSEST = 1e-6  # relative, to the λ at which W vanishes
_REFINEMENTS = 100


def optimal_solution(solver: Solver, alpha: Array) -> Solution:
    """Scan λ in both directions, refine the best value, and compare it with the two limits."""
    search = _Search(solver, alpha)
    search.scan(-1)
    search.scan(1)
    falling = search.refine()
    # Past a rise, the error can still end below the best one: at that of a constant classifier.
    search.take_limit(1, np.flatnonzero(falling[1] | (search.best.test_error >= search.constant_error - search.tie)))
    search.take_limit(-1, np.flatnonzero(falling[0]))
    unbounded = [still & ~limit.converged for still, limit in zip(falling, search.limits.values(), strict=True)]
    search.failed |= np.any(unbounded, axis=0) & ~falling.all(axis=0)
    for limit in search.limits.values():
        better = np.flatnonzero(limit.test_error <= search.best.test_error + search.tie)
        _copy(limit.taken(better), search.best, better)
    search.best.blank_out(np.flatnonzero(search.failed))
    return search.best


def _closing(gaps: Array, distances: Array, logarithmic: Mask, tie: Array) -> Mask:
    """Whether the last two gaps to the limit, at these sizes of log λ, will close without changing sign."""
    # Most close in proportion to λ or 1/λ, or to its square where the limit is Bayes-optimal.
    decay = np.exp(distances[0] - distances[1])
    ratios = gaps[1] / np.where(gaps[0] > 0, gaps[0] * [decay, decay**2], np.nan)
    as_a_power = (gaps[1] < 1e-4) & (np.abs(ratios - 1.1) < [[0.4], [0.15]]).any(axis=0)
    # Diverging margins close as a series in 1/log λ, and may cross on the way.
    scaled = gaps * distances
    leading = np.diff(scaled * distances, axis=0)[0] / np.diff(distances, axis=0)[0]
    steady = np.where(logarithmic, (distances[1] > 7) & (leading > 0.3 * scaled[1]), as_a_power)
    closing: Mask = (np.abs(gaps[1]) <= tie) | ((gaps[1] > 0) & steady)
    return closing


def _copy(found: Solution, into: Solution, points: Indices) -> None:
    into.absorb(points, found)
    into.lam[points] = found.lam


class _Search:
    def __init__(self, solver: Solver, alpha: Array) -> None:
        mixture = solver.problem.mixture
        self.solver, self.alpha, self.scale = solver, alpha, mixture.typical_variance
        self.shares = np.bincount(mixture.class_index, mixture.test_weights).astype(float)
        self.constant_error = 1 - self.shares.max()
        self.best = Solution.blank(solver.problem, alpha, np.full(len(alpha), np.nan))
        self.failed = np.zeros(len(alpha), dtype=bool)
        self.is_kinked = shape(solver.problem.penalty).degree_at_zero == 1
        collapses = self.is_kinked and solver.backend is two_class
        self.ceiling = two_class.collapse(solver.problem, alpha) if collapses else np.full(len(alpha), np.inf)
        self.best_logs = np.full(len(alpha), np.nan)
        ends = {-1: 0.0, 1: np.inf}
        self.limits = {
            side: Solution.blank(solver.problem, alpha, np.full(len(alpha), lam)) for side, lam in ends.items()
        }
        self.trials: list[Array] = []  # log λ, the error and the class errors, NaN at points that were not tried
        self.first = self.attempt(np.arange(len(alpha)), np.full(len(alpha), _START), None)
        # Errors this close are equal, and a limit is then preferred. A sampled test error is good to 1e-4 at worst.
        self.tie = 1e-11 + 0.1 * np.fmin(self.first.accuracy, 1e-4)

    def take_limit(self, direction: int, points: Indices) -> None:
        """Solve for a limit at these points. It stays NaN at the others, and if this loss or penalty has none."""
        limit = self.limits[direction]
        if (points := points[~limit.converged[points]]).size:
            with suppress(InputError):
                limit.absorb(points, self.solver.solve(self.alpha[points], limit.lam[points]))
                self.failed[points] |= ~limit.converged[points]

    def attempt(self, points: Indices, logs: Array, near: Solution | None) -> Solution:
        found = self._solved(points, logs, near)
        self._record(points, logs, found)
        return found

    def _solved(self, points: Indices, logs: Array, near: Solution | None) -> Solution:
        lam = 1 / (np.exp(-logs) / self.scale + 1 / self.ceiling[points])
        if near is not None:  # on fitted data V goes as 1/λ, which is most of what a long stride changes
            fitted = (near.V[:, 0, 0, 0] > 30) & (near.V[:, 0, 0, 0] * near.lam > 1e-3 * self.scale)
            near = replace(near, V=near.V * np.where(fitted, near.lam / lam, 1)[:, None, None, None])
        return self.solver.solve(self.alpha[points], lam, near)

    def _record(self, points: Indices, logs: Array, found: Solution) -> None:
        self.failed[points] |= ~found.converged
        self.trials.append(np.full((2 + len(self.shares), len(self.alpha)), np.nan))
        self.trials[-1][:, points] = logs, found.test_error, *found.class_errors.T
        # Of equal errors, the one with the highest λ is kept: a dip can only follow a level stretch.
        margin = np.where(found.lam > self.best.lam[points], ROUNDING, -ROUNDING)
        better = np.flatnonzero(found.converged & ~(found.test_error > self.best.test_error[points] + margin))
        _copy(found.taken(better), self.best, points[better])
        self.best_logs[points[better]] = logs[better]

    def scan(self, direction: int) -> None:
        """Step away from the start while the error falls, unless it is plainly on its way to the limit."""
        points, last, limit = np.arange(len(self.alpha)), self.first, self.limits[direction]
        logs, (earlier, earlier_logs) = np.full(len(points), _START), np.full((2, len(points)), np.nan)
        while True:
            errors, least, tie = last.test_error, self.best.test_error[points], self.tie[points]
            top = np.minimum(_FURTHEST[1], np.log(self.ceiling[points] / self.scale / _CLOSEST))
            capped = (top < _FURTHEST[1]) & (direction > 0)
            # A kinked penalty ends in a constant classifier, which is costly to solve for: approach it with care.
            vanishing = (last.nonzero_fraction < 0.9) & self.is_kinked & (direction > 0) & ~capped
            far_out = (direction * (logs - _ALWAYS[direction]) > 0) & ~capped
            going = errors <= np.fmax(least, earlier) + tie
            self.take_limit(direction, points[going & far_out & ~vanishing])
            spent = (vanishing | capped) & (least < self.constant_error) & (errors > (least + self.constant_error) / 2)
            going |= ~far_out & ~spent & (errors < _HOPELESS * least)
            gaps = np.array([earlier, errors]) - limit.test_error[points]
            going &= ~_closing(gaps, np.abs([earlier_logs, logs]), np.isinf(limit.Q[points, 0, 0, 0]), tie)
            going &= logs > _FURTHEST[-1] if direction < 0 else logs < top
            if direction > 0:
                going &= (np.ptp(last.class_errors, axis=1) < 1 - 1e-7) & (last.nonzero_fraction > 1e-9)
            if not going.any():
                return
            stride = np.where(vanishing, _SHORT_STRIDE, np.maximum(_STRIDE, 0.4 * direction * logs))
            points, earlier, earlier_logs = points[going], errors[going], logs[going]
            logs = np.clip(logs + direction * stride, _FURTHEST[-1], top)[going]
            last = self.attempt(points, logs, last.taken(np.flatnonzero(going)))

    def refine(self) -> Mask:
        """Close in on each minimum. Returns where the error does not rise below it, and above it."""
        everywhere = points = np.arange(len(self.alpha))
        for _ in range(_REFINEMENTS):
            logs = self._trials(points).next_logs(np.array([end.test_error[points] for end in self.limits.values()]))
            wanted = np.isfinite(logs) & ~self.failed[points]
            rows, columns = np.nonzero(wanted)
            tried, points = points[columns], points[wanted.any(axis=0)]
            if not points.size:
                break
            near = self.best.taken(tried)
            if self.solver.problem.outputs == 1:
                # Unless λ is tiny, a cold start is surer than a distant one.
                distant = (np.abs(logs[wanted] - self.best_logs[tried]) > 1.2) & (logs[wanted] > _ALWAYS[-1])
                near.blank_out(np.flatnonzero(distant))
            found = self._solved(tried, logs[wanted], near)
            for part in (np.flatnonzero(rows == row) for row in set(rows.tolist())):
                self._record(tried[part], logs[wanted][part], found.taken(part))
        self.failed[points] = True
        return self._trials(everywhere).still_falling()

    def _trials(self, points: Indices) -> Trials:
        table = np.stack([*self.trials, *[np.full_like(self.trials[0], np.nan)] * 3], axis=1)[..., points]
        table = table[:, np.argsort(table[0], axis=0), np.arange(len(points))]
        best = self.best_logs[points], self.best.test_error[points]
        return Trials(table[0], table[2:], table[1], self.shares, *best, self.tie[points])
