"""The trials of λ that close in on an optimum, at every α of a curve at once.

The search runs in log λ. Where W vanishes at a finite λ, it runs in the logit of λ over that value, which spreads out
the sharp changes just before it. It does the same between bounds.

Along a dense curve, only some α are searched in full: see `scouts`. With two classes, a solve costs about as much for
a hundred points as for one, so each round also tries what the next rounds would be likely to.
"""

from contextlib import suppress

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.results.results import Results
from saddlemix.solve.limits import Solver
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class import one_output
from saddlemix.solve.many_class.closed_form import has_closed_form
from saddlemix.solve.scalar import two_class
from saddlemix.studies.guesses import guess, interpolated, outline, rough_outlines
from saddlemix.studies.objectives import ENDLESS, Objective
from saddlemix.studies.scouts import Scouts
from saddlemix.studies.trials import LEAST_GAIN, ROUNDING, Trials

# In logarithms of λ over the typical variance, for the scans down (−1) and up (+1):
_START = np.log(0.1)
_FURTHEST = {-1: np.log(1e-40), 1: np.log(1e8)}
_ALWAYS = {-1: np.log(5e-3), 1: np.log(10)}  # the scan goes this far, in case there are two minima
_HOPELESS = 1.2  # unless a steady error has grown by this factor
_STRIDE = np.log(5)
_SHORT_STRIDE = np.log(2)  # where W is about to vanish, and the error is soon that of a constant
_CLOSEST = 1e-6  # relative, to the λ at which W vanishes
_NO_LOSS = 1e-14  # a training loss that counts as 0
_TIE = 1e-11  # errors this close are equal, and a limit is then preferred
# Of the trials about a dip and about a minimum, in their reach. Those of a dip are what further halving would try.
_SPREAD = np.array([[0, -1, 1, -1.5, 1.5], [0, -2 / 3, 2 / 3, -4 / 3, 4 / 3]]).T[..., None]
_ROUNDS = 200
_HEAD_START = 2  # rounds, in which the scouts close in on their minima
_SPARE_POINTS = 250  # that together cost a solve no more than its overhead
_FEW_BLOCKS = 8  # of features, beyond which no point is that cheap
_AHEAD = {-1: (-6, -11), 1: (4.5, 6)}  # how far a scan tries steps early: in its first solve, and in the others
_MOST_STEPS = 8  # of a scan, in one solve
_GROWTH = 3  # of a follower's strides, since its optimum is mostly close by
_RARE = 3  # a λ, in √(αΔ), past which few weights are left under a kink, and a solve is slow
_LOG, _ERROR, _NONZERO, _LOSS, _CLASS_ERRORS = 0, 1, 2, 3, slice(4, None)


def _closing(gaps: Array, distances: Array, logarithmic: Mask, tie: Array) -> Mask:
    """Whether the last two gaps to the limit, at these sizes of log λ, will close without changing sign."""
    # Most close in proportion to λ or 1/λ, or to its square where the limit is Bayes-optimal.
    decay = np.exp(distances[0] - distances[1])
    ratios = gaps[1] / np.where(gaps[0] > 0, gaps[0] * [decay, decay**2], np.nan)
    # A square can hide a small first-order term of the other sign, which would make a dip further on.
    as_a_power = ((gaps[1] < [[[1e-4]], [[3e-7]]]) & (np.abs(ratios - 1.1) < [[[0.4]], [[0.15]]])).any(axis=0)
    # Diverging margins close as a series in 1/log λ, and may cross on the way.
    scaled = gaps * distances
    leading = np.diff(scaled * distances, axis=0)[0] / np.diff(distances, axis=0)[0]
    steady = np.where(logarithmic, (distances[1] > 7) & (leading > 0.3 * scaled[1]), as_a_power)
    closing: Mask = (np.abs(gaps[1]) <= tie) | ((gaps[1] > 0) & steady)
    return closing


def copy_points(found: Results, into: Results, points: Indices) -> None:
    into.absorb(points, found)
    into.lam[points] = found.lam


def _reached(going: Mask) -> Mask:
    """The steps of a scan before which it has not stopped."""
    reached = np.ones_like(going)
    reached[1:] = np.logical_and.accumulate(going[:-1])
    return reached


class Search:
    """Each trial has a slot in `records`, and slot 0 stands for none. Arrays of slots have a column for each point."""

    def __init__(self, solver: Solver, alpha: Array, objective: Objective, bounds: tuple[float, float]) -> None:
        problem, count, (lowest, highest) = solver.problem, len(alpha), bounds
        self.solver, self.alpha, self.objective, self.lowest = solver, alpha, objective, lowest
        self.scale = min(max(problem.mixture.typical_variance, lowest), highest - lowest)
        centred = solver.centring.problem
        deviations = centred.mixture.moments.features.deviations
        # Each feature comes into play at a λ of about its variance, so the error can fall again down to the least.
        self.last_feature = np.log(deviations.min() ** 2 / self.scale)
        self.is_kinked = shape(problem.penalty).degree_at_zero == 1
        self.can_fit = all(shape(loss).least == 0 and shape(loss).minimisers for loss in problem.losses)
        self.is_cheap = problem.outputs == 1 and has_closed_form(problem)  # a solve then needs no guess
        self.is_scalar = is_scalar = solver.backend in (two_class, one_output)
        self.spare = _SPARE_POINTS * (10 if self.is_cheap else is_scalar and len(deviations) <= _FEW_BLOCKS)
        self.scouts = Scouts.among(alpha) if is_scalar else Scouts.everywhere(count)
        collapse = two_class.collapse(centred, alpha) if solver.backend is two_class else np.full(count, np.inf)
        room = np.where((lowest < collapse) & (collapse < highest), collapse - lowest, np.inf)
        self.top = np.minimum(_FURTHEST[1], np.log(room / self.scale / _CLOSEST))
        self.room = np.minimum(room, highest - lowest)
        self.solves: list[Results] = []
        self.best_slots = np.zeros(count, dtype=np.intp)
        self.failed, self.tie = np.zeros(count, dtype=bool), np.full(count, _TIE)
        self.explores = ~self.scouts.follows  # where a scan goes on past a rise
        self.scanning = {side: np.zeros(count, dtype=bool) for side in _FURTHEST}
        ends = {-1: lowest, 1: highest}
        self.limits = {side: Results.blank(problem, alpha, np.full(count, lam)) for side, lam in ends.items()}
        self.limit_errors = {side: np.full(count, np.nan) for side in ends}  # some are known without a solve
        self.asked = {side: np.zeros(count, dtype=bool) for side in ends}
        self.records = np.full((_CLASS_ERRORS.start + len(problem.mixture.classes), 1), np.nan)
        self.outlines = np.full((len(outline(self.limits[1])), 1), np.nan)
        # In order of λ, and then three empty rows or more.
        self.slots, self.counts = np.zeros((3, count), dtype=np.intp), np.zeros(count, dtype=np.intp)

    def run(self) -> Trials:
        """Search at every point, and return all trials."""
        everywhere = points = np.arange(len(self.alpha))
        self._begin(scouts := self.scouts.points)
        if len(scouts) < len(points):
            for _ in range(_HEAD_START):
                self._round(scouts)
            while (self.scouts.with_followers(np.flatnonzero(self._is_scanning)) & self.scouts.follows).any():
                self._round(scouts)
            self._follow()
        for _ in range(_ROUNDS):
            if not (points := self._round(points)).size:
                break
        self.failed[points] = True
        return self._trials(everywhere)

    def best_at(self, points: Indices) -> Results:
        """The best trials' solutions."""
        best = Results.blank(self.solver.problem, self.alpha[points], np.full(len(points), np.nan))
        places = self.best_slots[points] - 1
        for found in self.solves:
            if (own := np.flatnonzero((places >= 0) & (places < len(found.alpha)))).size:
                copy_points(found.taken(places[own]), best, own)
            places -= len(found.alpha)
        return best

    def take_limit(self, direction: int, points: Indices) -> None:
        """As `solve_limit`, at points that have no result if the solver fails there."""
        self.solve_limit(direction, points)
        self.failed[points] |= (self.asked[direction] & ~self.limits[direction].converged)[points]

    def solve_limit(self, direction: int, points: Indices) -> None:
        """Solve for a limit at these points. It stays NaN at the others, and if this loss or penalty has none."""
        limit, asked = self.limits[direction], self.asked[direction]
        with suppress(InputError):
            if (new := points[~asked[points]]).size:
                new = np.flatnonzero(self.scouts.with_followers(new) & ~asked)  # they will mostly need it too
                limit.absorb(new, found := self.solver.solve(self.alpha[new], limit.lam[new]))
                asked[new], self.limit_errors[direction][new] = True, self.objective.limit_errors(found)

    def _begin(self, points: Indices) -> None:
        start, unknown = np.full((1, len(points)), _START), np.full(len(points), np.nan)
        paths = {direction: self._path(direction, points, start[0], unknown, unknown) for direction in self.scanning}
        first, *ahead = self._solve([(points, logs) for logs in (start, *paths.values())])
        # A sampled error is no worse than 1e-4.
        self.tie[points] += 0.1 * np.fmin(self.solves[0].accuracy[: len(points)], 1e-4)
        chains = [np.vstack([np.zeros_like(first), first, slots]) for slots in ahead]
        down, up = (self._judge(direction, points, chain) for direction, chain in zip(paths, chains, strict=True))
        self._keep([(points, down), (points, up[1:])])

    def _follow(self) -> None:
        """Start the other points from what the scouts have found."""
        scouts, points = self.scouts, np.flatnonzero(self.scouts.follows)
        self.explores |= scouts.with_followers(np.flatnonzero(self.failed))
        logs = scouts.first_logs(self._trials(scouts.points), self.failed[scouts.points], _START)
        logs = np.minimum(logs, self.top[points])
        logs[1:][logs[1:] == logs[:-1]] = np.nan
        self._round(scouts.points, (points, logs))
        for direction in self.scanning:
            self._judge(direction, points, np.array([self._end(direction, points, inset) for inset in (1, 0)]))

    def _round(self, points: Indices, *given: tuple[Indices, Array]) -> Indices:
        """Scan on or refine at these points, and try any `given` rows of log λ, in one solve. Returns those tried."""
        points, scans = points[~self.failed[points]], {}
        for direction, scanning in self.scanning.items():
            if (own := points[scanning[points]]).size:
                logs, _, nonzero = self.records[:_LOSS, self._end(direction, own)]
                last = np.abs(logs - self.records[_LOG, self._end(direction, own, 1)])
                longest = np.where(self.explores[own], np.nan, _GROWTH * last)
                scans[direction] = own, self._path(direction, own, logs, nonzero, longest)
        refining = points if self.spare else points[~self._is_scanning[points]]
        wanted = [*scans.values(), *self._refinements(refining), *given]
        if not wanted:
            return points[:0]
        slots = self._solve(wanted)
        for number, (direction, (own, _)) in enumerate(scans.items()):
            slots[number] = self._judge(direction, own, np.vstack([self._end(direction, own), slots[number]]))
        return self._keep([(own, new) for (own, _), new in zip(wanted, slots, strict=True)])

    def _refinements(self, points: Indices) -> list[tuple[Indices, Array]]:
        if not points.size:
            return []
        logs, reach = self._trials(points).next_logs()
        if not (count := np.count_nonzero(going := np.isfinite(logs).any(axis=0))):
            return []
        spread = _SPREAD[: 5 if 5 * count <= self.spare else 3 if 2 * count <= self.spare else 1]
        return [(points[going], (logs[:, going] + spread * reach[:, going]).reshape(-1, count))]

    @property
    def _is_scanning(self) -> Mask:
        return (self.scanning[-1] | self.scanning[1]) & ~self.failed

    def _end(self, direction: int, points: Indices, inset: int = 0) -> Indices:
        """The slot of the outermost trial, or of one further in."""
        slots: Indices = self.slots[inset if direction < 0 else self.counts[points] - 1 - inset, points]
        return slots

    def _is_vanishing(self, direction: int, points: Indices, nonzero: Array) -> Mask:
        """A kinked penalty ends in a constant classifier, which is costly to solve for: approach it with care."""
        return np.asarray(~(nonzero >= 0.9) & (self.top[points] == _FURTHEST[1]) & (self.is_kinked and direction > 0))

    def _is_early(self, direction: int, logs: Array) -> Mask:
        return np.asarray((logs > self.last_feature + _START) & (direction < 0))

    def _path(self, direction: int, points: Indices, logs: Array, nonzero: Array, longest: Array) -> Array:
        """The next steps of a scan from `logs`, where that share of the weights is not 0. NaN stands for none.

        Before the first solve, `nonzero` is NaN. `longest` bounds the first stride, unless it is NaN.
        """
        certain, top = int(self.counts.any()), self.top[points]  # that many steps are needed, and the rest may be
        vanishing = self._is_vanishing(direction, points, nonzero)
        furthest = np.full(len(points), _AHEAD[direction][certain])
        if direction < 0:  # margins that diverge take a scan very far
            furthest = np.minimum(furthest, 2 * logs)
        elif self.is_kinked:
            rare = np.log(_RARE * np.sqrt(self.alpha[points] / self.scale))
            furthest = np.where(top < _FURTHEST[1], furthest, rare)
        path = []
        for number in range(max(min(self.spare // len(points), _MOST_STEPS), certain)):
            stride = np.maximum(_STRIDE, 0.4 * direction * logs * ~self._is_early(direction, logs))
            stride = np.fmin(np.where(vanishing, _SHORT_STRIDE, stride), longest * _GROWTH**number)
            ahead = np.clip(logs + direction * stride, _FURTHEST[-1], top)
            going = direction * (ahead - logs) > 0
            if number >= certain:
                going &= (direction * (ahead - furthest) < 0) & ~(longest * _GROWTH**number > 1)
            if not going.any():
                break
            path.append(logs := np.where(going, ahead, np.nan))
            vanishing = self._is_vanishing(direction, points, 0 * logs)
        return np.reshape(path, (len(path), len(points)))

    def _judge(self, direction: int, points: Indices, chain: Indices) -> Indices:
        """A scan goes on while the error falls, unless it is plainly on its way to the limit.

        `chain` has the slots of its steps, after that of the one before. Returns them up to the one where it stops.
        """
        records, limit, tie, top = self.records[:, chain], self.limits[direction], self.tie[points], self.top[points]
        (logs, errors, nonzero), earlier = records[:_LOSS, 1:], records[_ERROR, :-1]
        least = np.fmin(np.fmin.accumulate(errors), self.records[_ERROR, self.best_slots[points]])
        capped, vanishing = (top < _FURTHEST[1]) & (direction > 0), self._is_vanishing(direction, points, nonzero)
        far_out = (direction * (logs - _ALWAYS[direction]) > 0) & ~capped
        falling = errors <= np.fmax(least, earlier) + tie
        constant = self.objective.constant_error
        spent = (vanishing | capped) & (least < constant) & (errors > (least + constant) / 2)
        hopeful = (errors < _HOPELESS * least) | (not self.objective.is_steady)
        early = self._is_early(direction, logs) & self.explores[points]
        going = falling | early | (~far_out & ~spent & hopeful & self.explores[points])
        going &= np.isfinite(errors) & (logs > _FURTHEST[-1] if direction < 0 else logs < top)
        if direction > 0:
            going &= nonzero > 1e-9
            if self.objective.shares is not None:
                going &= np.ptp(records[_CLASS_ERRORS, 1:], axis=0) < 1 - 1e-7
        nearing = falling & far_out & ~vanishing & _reached(going)
        if direction < 0 and self.can_fit:
            # Weights with no loss left are the minimum at every smaller λ too, so their error is the limit's.
            fitted = nearing & (records[_LOSS, 1:] < _NO_LOSS) & (np.abs(errors - earlier) <= tie)
            known = fitted.any(axis=0) & ~self.asked[direction][points]
            self.limit_errors[direction][points[known]] = errors[fitted.argmax(axis=0)[known], known]
            nearing &= ~known
        if nearing.any():
            self.take_limit(direction, points[nearing.any(axis=0)])
        if far_out.any() and np.isfinite(ends := self.limit_errors[direction][points]).any():
            # Trials that are close together say nothing of how a gap closes.
            before = np.where(np.abs(logs - records[_LOG, :-1]) > _SHORT_STRIDE / 2, earlier, np.nan)
            gaps, distances = np.array([before, errors]) - ends, np.abs([records[_LOG, :-1], logs])
            closing = _closing(gaps, distances, np.isinf(limit.Q[points, 0, 0, 0]), tie)
            if not self.objective.is_steady:  # it may be least on an interpolation peak, whose limit has fewer digits
                closing |= np.abs(gaps[1]) < LEAST_GAIN
            going &= early | ~(far_out & closing)
            going &= ends != -ENDLESS
        self.scanning[direction][points] = (going | (chain[1:] == 0)).all(axis=0) & (chain[1] > 0)
        return np.where(_reached(going), chain[1:], 0)

    def _solve(self, wanted: list[tuple[Indices, Array]]) -> list[Indices]:
        """Solve at some points' rows of log λ, which are NaN where there is nothing to try, and give each a slot."""
        tried, logs, slots, taken = [], [], [], self.records.shape[1]
        for points, rows in wanted:
            chosen = np.isfinite(rows)
            tried.append(points[chosen.nonzero()[1]])
            logs.append(rows[chosen])
            slots.append(np.zeros(rows.shape, dtype=np.intp))
            slots[-1][chosen] = np.arange(taken, taken := taken + len(logs[-1]))
        self._record(np.concatenate(tried), np.concatenate(logs))
        return slots

    def _record(self, points: Indices, logs: Array) -> None:
        problem, alpha, near = self.solver.problem, self.alpha[points], None
        lam = self.lowest + 1 / (np.exp(-logs) / self.scale + 1 / self.room[points])
        if self.best_slots.any() and not self.is_cheap:
            # With one output, an outline is a whole guess.
            like = self.best_at(points) if problem.outputs > 1 else Results.blank(problem, alpha, lam)
            near = self.solver.centring.restored(guess(like, self._expected(points, logs)), problem)
        elif self.is_scalar and not self.is_cheap:
            strength = lam / problem.mixture.typical_variance
            outlines = rough_outlines(alpha, strength, len(problem.targets), is_kinked=self.is_kinked)
            near = guess(Results.blank(problem, alpha, lam), outlines)
        found = self.solver.solve(alpha, lam, near)
        self.solves.append(found)
        errors = self.objective.errors(found)
        records = np.vstack([logs, errors, found.nonzero_fraction, found.train_loss, found.class_errors.T])
        self.records = np.hstack([self.records, records])
        if not self.is_cheap:
            self.outlines = np.hstack([self.outlines, outline(self.solver.centring.entered(found))])

    def _expected(self, points: Indices, logs: Array) -> Array:
        """Outlines from each point's own trials, or from those of its two scouts if these are its first."""

        def at(sources: Indices, logs: Array) -> Array:
            slots = self.slots[: self.counts[sources].max() + 1, sources]
            return interpolated(logs, self.records[_LOG], slots, self.outlines, len(self.solver.problem.targets))

        if not (new := self.counts[points] == 0).any():
            return at(points, logs)
        below, above = self.scouts.points[self.scouts.sides[:, points]]
        outlines = at(np.where(new, below, points), logs)
        # A scout says nothing about a λ far below all that it tried.
        lowest = self.records[_LOG, self.slots[0]]
        unknown = [logs[new] < lowest[side[new]] - _STRIDE for side in (below, above)]
        shares = np.select(unknown, [1, 0], self.scouts.shares[points[new]])
        with np.errstate(invalid="ignore"):  # where W vanishes
            outlines[:, new] += shares * (at(above[new], logs[new]) - outlines[:, new])
        return outlines

    def _keep(self, kept: list[tuple[Indices, Indices]]) -> Indices:
        """Add some points' slots to their trials, and return those points."""
        new, row = np.zeros((sum(len(slots) for _, slots in kept), len(self.alpha)), dtype=np.intp), 0
        for points, slots in kept:
            new[row : (row := row + len(slots)), points] = slots
        new = new[:, points := np.flatnonzero(new.any(axis=0))]
        candidates, columns = np.vstack([self.best_slots[points], new]), np.arange(len(points))
        logs, errors = self.records[:_NONZERO, candidates]
        self.failed[points] |= (np.isnan(errors) & (candidates > 0)).any(axis=0)
        # Of equal errors, the one with the highest λ is kept: a dip can only follow a level stretch.
        rows = np.where(errors <= np.fmin.reduce(errors) + ROUNDING, logs, -np.inf).argmax(axis=0)
        self.best_slots[points] = candidates[rows, columns]

        slots = np.vstack([self.slots[: self.counts[points].max(), points], new])
        self.counts[points] = np.count_nonzero(slots, axis=0)
        depth = self.counts[points].max()
        if (missing := depth + 3 - len(self.slots)) > 0:
            self.slots = np.vstack([self.slots, np.zeros((missing, len(self.alpha)), dtype=np.intp)])
        self.slots[:depth, points] = slots[np.argsort(self.records[_LOG, slots], axis=0)[:depth], columns]
        return points

    def _trials(self, points: Indices) -> Trials:
        table = self.records.take(self.slots[: 3 + self.counts[points].max(), points], axis=1)
        best, least = self.records[:_NONZERO, self.best_slots[points]]
        limits = np.array([errors[points] for errors in self.limit_errors.values()])
        known = self.objective, best, least, self.tie[points], limits, self.top[points]
        return Trials(table[_LOG], table[_CLASS_ERRORS], table[_ERROR], *known)
