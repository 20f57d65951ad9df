"""The λ with the least test error, at every α of a curve at once.

The search runs in log λ. Where W vanishes at a finite λ, it runs in the logit of λ over that value, which spreads out
the sharp changes just before it.
"""

from collections.abc import Generator
from contextlib import suppress

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.results.results import Results
from saddlemix.solve.limits import Solver
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.closed_form import has_closed_form
from saddlemix.solve.scalar import two_class
from saddlemix.studies.guesses import guess, outline
from saddlemix.studies.trials import ROUNDING, Trials

# In logarithms of λ over the typical variance, for the scans down (−1) and up (+1):
_START = np.log(0.1)
_FURTHEST = {-1: np.log(1e-40), 1: np.log(1e8)}
_ALWAYS = {-1: np.log(5e-3), 1: np.log(10)}  # the scan goes this far, in case there are two minima
_HOPELESS = 1.2  # unless the error has grown by this factor
_STRIDE = np.log(5)
_SHORT_STRIDE = np.log(2)  # where W is about to vanish, and the error is soon that of a constant
_CLOSEST = 1e-6  # relative, to the λ at which W vanishes
_REFINEMENTS = 100


def optimal_solution(solver: Solver, alpha: Array) -> Results:
    """Scan λ in both directions, refine the best value, and compare it with the two limits."""
    search = _Search(solver, alpha)
    search.scan()
    trials = search.refine()
    falling = trials.still_falling()
    # Past a rise, the error can still end below the best one: at that of a constant classifier.
    search.take_limit(1, np.flatnonzero(falling[1] | (search.best.test_error >= search.constant_error - search.tie)))
    search.take_limit(-1, np.flatnonzero(falling[0]))
    unbounded = [still & ~limit.converged for still, limit in zip(falling, search.limits.values(), strict=True)]
    search.failed |= np.any(unbounded, axis=0) & ~trials.is_level()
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
    # A square can hide a small first-order term of the other sign, which would make a dip further on.
    as_a_power = ((gaps[1] < [[1e-4], [3e-7]]) & (np.abs(ratios - 1.1) < [[0.4], [0.15]])).any(axis=0)
    # Diverging margins close as a series in 1/log λ, and may cross on the way.
    scaled = gaps * distances
    leading = np.diff(scaled * distances, axis=0)[0] / np.diff(distances, axis=0)[0]
    steady = np.where(logarithmic, (distances[1] > 7) & (leading > 0.3 * scaled[1]), as_a_power)
    closing: Mask = (np.abs(gaps[1]) <= tie) | ((gaps[1] > 0) & steady)
    return closing


def _copy(found: Results, into: Results, points: Indices) -> None:
    into.absorb(points, found)
    into.lam[points] = found.lam


def _extended(table: Array, wanted: Mask, values: Array) -> Array:
    added = np.full((len(table), *wanted.shape), np.nan)
    added[:, wanted] = values
    return np.hstack([table, added])


class _Search:
    def __init__(self, solver: Solver, alpha: Array) -> None:
        problem, count = solver.problem, len(alpha)
        self.solver, self.alpha, self.scale = solver, alpha, problem.mixture.typical_variance
        centred = solver.centring.problem
        # Each feature comes into play at a λ of about its variance, so the error can fall again down to the least.
        self.last_feature = np.log(centred.mixture.moments.features.deviations.min() ** 2 / self.scale)
        self.shares = np.bincount(problem.mixture.class_index, problem.mixture.test_weights).astype(float)
        self.constant_error = float(1 - self.shares.max())
        self.is_kinked = shape(problem.penalty).degree_at_zero == 1
        self.is_cheap = problem.outputs == 1 and has_closed_form(problem)  # a solve then needs no guess
        self.ceiling = two_class.collapse(centred, alpha) if solver.backend is two_class else np.full(count, np.inf)
        self.best, self.best_logs = Results.blank(problem, alpha, np.full(count, np.nan)), np.full(count, np.nan)
        self.failed = np.zeros(count, dtype=bool)
        ends = {-1: 0.0, 1: np.inf}
        self.limits = {side: Results.blank(problem, alpha, np.full(count, lam)) for side, lam in ends.items()}
        # By trial and point: log λ, the error and the class errors. It is NaN where a point was not tried.
        self.table = np.full((2 + len(self.shares), 3, count), np.nan)
        self.outlines = np.full((len(outline(self.best)), 3, count), np.nan)
        self.first = self.attempt(np.full((1, count), _START))
        # Errors this close are equal, and a limit is then preferred. A sampled test error is good to 1e-4 at worst.
        self.tie = 1e-11 + 0.1 * np.fmin(self.first.accuracy, 1e-4)

    def take_limit(self, direction: int, points: Indices) -> None:
        """Solve for a limit at these points. It stays NaN at the others, and if this loss or penalty has none."""
        limit = self.limits[direction]
        if (points := points[~limit.converged[points]]).size:
            with suppress(InputError):
                limit.absorb(points, self.solver.solve(self.alpha[points], limit.lam[points]))
                self.failed[points] |= ~limit.converged[points]

    def attempt(self, logs: Array) -> Results:
        """Solve at rows of `logs`, which have a column for each point, and NaN where it is not to be tried."""
        wanted = np.isfinite(logs := logs[np.isfinite(logs).any(axis=1)])
        _, tried = np.nonzero(wanted)
        lam, near = 1 / (np.exp(-logs[wanted]) / self.scale + 1 / self.ceiling[tried]), None
        if self.best.converged.any() and not self.is_cheap:
            near = guess(self.best.taken(tried), logs[wanted], self.table[0][:, tried], self.outlines[..., tried])
            near = self.solver.centring.restored(near, self.solver.problem)
        found = self.solver.solve(self.alpha[tried], lam, near)
        self.failed[tried[~found.converged]] = True
        self.table = _extended(self.table, wanted, np.vstack([logs[wanted], found.test_error, found.class_errors.T]))
        if not self.is_cheap:
            self.outlines = _extended(self.outlines, wanted, outline(self.solver.centring.entered(found)))
        self._keep_best(found, logs)
        return found

    def _keep_best(self, found: Results, logs: Array) -> None:
        least, winners = self.best.test_error, np.full(len(self.alpha), -1)
        places = np.cumsum(np.isfinite(logs)).reshape(logs.shape) - 1
        for row, errors, place in zip(logs, self.table[1, -len(logs) :], places, strict=True):
            # Of equal errors, the one with the highest λ is kept: a dip can only follow a level stretch.
            better = np.isfinite(errors) & ~(errors > least + np.where(row > self.best_logs, ROUNDING, -ROUNDING))
            least, winners[better], self.best_logs[better] = np.where(better, errors, least), place[better], row[better]
        _copy(found.taken(winners[winners >= 0]), self.best, np.flatnonzero(winners >= 0))

    def scan(self) -> None:
        """Walk both ways at once, since a solve costs little more for twice the points."""
        walks = [self._walk(direction) for direction in self.limits]
        steps = np.array([next(walk) for walk in walks])
        while (wanted := np.isfinite(steps)).any():
            found, (rows, _) = self.attempt(steps), np.nonzero(wanted)
            for row in np.unique(rows):
                steps[row] = walks[row].send(found.taken(np.flatnonzero(rows == row)))

    def _walk(self, direction: int) -> Generator[Array, Results, None]:
        """Step away from the start while the error falls, unless it is plainly on its way to the limit.

        It yields each step's row of log λ, and is sent the solution there.
        """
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
            going |= (early := (direction < 0) & (logs > self.last_feature + _START))
            going &= logs > _FURTHEST[-1] if direction < 0 else logs < top
            if direction > 0:
                going &= (np.ptp(last.class_errors, axis=1) < 1 - 1e-7) & (last.nonzero_fraction > 1e-9)
            stride = np.where(vanishing, _SHORT_STRIDE, np.maximum(_STRIDE, 0.4 * direction * logs * ~early))
            points, earlier, earlier_logs = points[going], errors[going], logs[going]
            logs = np.clip(logs + direction * stride, _FURTHEST[-1], top)[going]
            step = np.full(len(self.alpha), np.nan)
            step[points] = logs
            last = yield step

    def refine(self) -> Trials:
        """Close in on each minimum, and return all trials."""
        everywhere = points = np.arange(len(self.alpha))
        for _ in range(_REFINEMENTS):
            limits = np.array([end.test_error[points] for end in self.limits.values()])
            logs, reach = self._trials(points).next_logs(limits)
            steps = np.full((6 if self.is_cheap else 2, len(self.alpha)), np.nan)
            steps[:, points] = np.vstack([logs, logs - reach, logs + reach]) if self.is_cheap else logs
            steps[:, self.failed] = np.nan
            if not (points := np.flatnonzero(np.isfinite(steps).any(axis=0))).size:
                break
            self.attempt(steps)
        self.failed[points] = True
        return self._trials(everywhere)

    def _trials(self, points: Indices) -> Trials:
        logs = self.table[0][:, points]
        table = self.table[:, np.argsort(logs, axis=0)[: 3 + np.isfinite(logs).sum(axis=0).max()], points]
        best = self.best_logs[points], self.best.test_error[points]
        return Trials(table[0], table[2:], table[1], self.shares, self.constant_error, *best, self.tie[points])
