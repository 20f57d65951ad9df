"""The λ with the least test error, at every α of a curve at once. The search runs in log λ."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.limits import Solver
from saddlemix.lookup import shape
from saddlemix.solution import Solution

# In logarithms of λ over the typical variance, for the scans down (−1) and up (+1):
_START = np.log(0.1)
_FURTHEST = {-1: np.log(1e-40), 1: np.log(1e8)}
_ALWAYS = {-1: np.log(5e-3), 1: np.log(10)}  # the scan goes this far, in case there are two minima
_HOPELESS = 1.2  # unless the error has grown by this factor
_STRIDE = np.log(5)
_SHORT_STRIDE = np.log(2)  # where W is about to vanish, and the error is soon that of a constant
_REFINEMENTS = 12
_LEAST_GAIN = 2e-9  # in the test error, that is worth another solve
_ROUNDING = 1e-12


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
        search.adopt(better, limit.taken(better))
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


class _Search:
    def __init__(self, solver: Solver, alpha: Array) -> None:
        mixture = solver.problem.mixture
        self.solver, self.alpha, self.scale = solver, alpha, mixture.typical_variance
        self.constant_error = 1 - np.bincount(mixture.class_index, mixture.test_weights).max()
        self.best = Solution.blank(solver.problem, alpha, np.full(len(alpha), np.nan))
        self.failed = np.zeros(len(alpha), dtype=bool)
        self.is_kinked = shape(solver.problem.penalty).degree_at_zero == 1
        ends = {-1: 0.0, 1: np.inf}
        self.limits = {
            side: Solution.blank(solver.problem, alpha, np.full(len(alpha), lam)) for side, lam in ends.items()
        }
        self.trials: list[Array] = []  # log λ and the error at each point, NaN where it was not tried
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
        lam = self.scale * np.exp(logs)
        if near is not None:  # on fitted data V goes as 1/λ, which is most of what a long stride changes
            fitted = (near.V[:, 0, 0, 0] > 30) & (near.V[:, 0, 0, 0] * near.lam > 1e-3 * self.scale)
            near = replace(near, V=near.V * np.where(fitted, near.lam / lam, 1)[:, None, None, None])
        found = self.solver.solve(self.alpha[points], lam, near)
        self.failed[points] |= ~found.converged
        self.trials.append(np.full((2, len(self.alpha)), np.nan))
        self.trials[-1][:, points] = logs, found.test_error
        # Of equal errors, the one with the highest λ is kept: a dip can only follow a level stretch.
        margin = np.where(found.lam > self.best.lam[points], _ROUNDING, -_ROUNDING)
        better = np.flatnonzero(found.converged & ~(found.test_error > self.best.test_error[points] + margin))
        self.adopt(points[better], found.taken(better))
        return found

    def adopt(self, points: Indices, found: Solution) -> None:
        self.best.absorb(points, found)
        self.best.lam[points] = found.lam

    def scan(self, direction: int) -> None:
        """Step away from the start while the error falls, unless it is plainly on its way to the limit."""
        points, last, limit = np.arange(len(self.alpha)), self.first, self.limits[direction]
        earlier, earlier_logs = np.full((2, len(points)), np.nan)
        while True:
            logs, errors, tie = np.log(last.lam / self.scale), last.test_error, self.tie[points]
            # A kinked penalty ends in a constant classifier, which is costly to solve for: approach it with care.
            vanishing = (last.nonzero_fraction < 0.9) & self.is_kinked & (direction > 0)
            far_out = direction * (logs - _ALWAYS[direction]) > 0
            going = errors <= np.fmax(self.best.test_error[points], earlier) + tie
            self.take_limit(direction, points[going & far_out & ~vanishing])
            going |= ~far_out & ~vanishing & (errors < _HOPELESS * self.best.test_error[points])
            gaps = np.array([earlier, errors]) - limit.test_error[points]
            going &= ~_closing(gaps, np.abs([earlier_logs, logs]), np.isinf(limit.Q[points, 0, 0, 0]), tie)
            going &= direction * (_FURTHEST[direction] - logs) > 1e-9
            if direction > 0:
                going &= (np.ptp(last.class_errors, axis=1) < 1 - 1e-7) & (last.nonzero_fraction > 1e-9)
            if not going.any():
                return
            stride = np.where(vanishing, _SHORT_STRIDE, np.maximum(_STRIDE, 0.4 * direction * logs))
            ahead = np.clip(logs + direction * stride, _FURTHEST[-1], _FURTHEST[1])
            points, earlier, earlier_logs = points[going], errors[going], logs[going]
            last = self.attempt(points, ahead[going], last.taken(np.flatnonzero(going)))

    def refine(self) -> Mask:
        """Close in on each minimum by parabolas. Returns where the error does not rise below it, and above it."""
        for _ in range(_REFINEMENTS):
            logs, offsets, rises = self._around_best()
            (left, right), (left_rise, right_rise) = np.abs(offsets[1:3]), rises[1:3]
            nearest = np.argsort(np.abs(offsets), axis=0)[:2]
            (one, other), heights = (np.take_along_axis(values, nearest, axis=0) for values in (offsets, rises))
            with np.errstate(invalid="ignore", divide="ignore"):
                curvature = (heights[1] / other - heights[0] / one) / (other - one)
                move = (one - heights[0] / (one * curvature)) / 2
            trusted = (curvature > 0) & (-0.9 * left < move) & (move < 0.9 * right)
            # A level side may hide a dip before the rise on the other.
            level = (left_rise < 1e-3 * right_rise * (left / right) ** 2) & (right > 0.02)
            settled = trusted & ~level & (curvature * move**2 < self.tie + _LEAST_GAIN) & (np.abs(other) < 0.3)
            move = np.where(trusted & ~level, move, np.where(level | (right > left), right, -left) / 2)
            points = np.flatnonzero(~settled & (left_rise + right_rise > 2 * self.tie))
            if not points.size:
                break
            move = np.copysign(np.maximum(np.abs(move), 1e-5), move)
            self.attempt(points, (logs + move)[points], self.best.taken(points))
        return np.array([np.isnan(left) | (left_rise <= self.tie), np.isnan(right) | (right_rise <= self.tie)])

    def _around_best(self) -> tuple[Array, Array, Array]:
        """The best log λ, and the offsets and rises in error of the two trials on each side of it, or NaN."""
        missing = np.full_like(self.trials[0], np.nan)
        logs, errors = np.stack([*self.trials, missing, missing], axis=1)
        order, columns = np.argsort(logs, axis=0), np.arange(len(self.alpha))  # NaN last, so it lies beyond both ends
        logs, errors = logs[order, columns], errors[order, columns]
        best = np.log(self.best.lam / self.scale)
        rows = np.nan_to_num(np.abs(logs - best), nan=np.inf).argmin(axis=0)
        sides = (rows + np.array([[-2], [-1], [1], [2]])) % len(errors)
        return best, logs[sides, columns] - best, errors[sides, columns] - self.best.test_error
