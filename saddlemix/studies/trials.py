"""Where to try log λ next, in the search for the least error. Arrays have a row for each trial, in order of λ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.studies.objectives import Objective

LEAST_GAIN = 1e-8  # in the error, that is worth another solve
ROUNDING = 1e-12
_NARROWEST, _NARROW = 1e-3, 0.1  # intervals that are searched for a dip
_SWING = 0.2  # of a class's error, across which nothing can be interpolated
_CONTENDING = 0.05  # an excess, relative to the least error, that could be gone at a nearby α
_UNKNOWN_SKEW = 3  # of a valley with only three trials
_SIDES = np.array([[-3], [-2], [-1], [1], [2], [3]])
_ADJACENT = slice(2, 4)


@dataclass(frozen=True)
class Trials:
    """Each point has a column. It ends with three rows of NaN or more, which thus lie beyond both ends."""

    logs: Array
    class_errors: Array  # the first axis is for the classes
    errors: Array
    objective: Objective
    best: Array  # log λ
    least: Array  # the error there
    tie: Array
    limits: Array  # the errors at λ = 0 and ∞, where they are known
    top: Array  # the highest log λ that may be tried

    def next_logs(self) -> Array:
        """A row for dips and one for minima, NaN where nothing is to gain, and how far to each side to try too."""
        widths, columns = np.diff(self.logs, axis=0), np.arange(len(self.best))
        suspect = self._suspect(widths)
        first = suspect.argmax(axis=0), columns
        middle, width = self.logs[first] + widths[first] / 2, widths[first]
        logs, reach, _ = self._towards_minimum(self._best_rows)
        # A second minimum may look worse only because no trial is near its bottom.
        inner = self.errors[1:-1]
        others = (inner < np.minimum(self.errors[:-2], self.errors[2:])) & (inner > self.least + ROUNDING)
        if (idle := np.isnan(logs) & others.any(axis=0)).any():
            logs[idle], reach[idle] = self._towards_minimum(1 + np.where(others, inner, np.inf).argmin(axis=0))[
                :2, idle
            ]
        dips = np.where(suspect.any(axis=0) & ~(np.abs(middle - logs) < 0.3 * width), middle, np.nan)
        return np.array([[dips, logs], [width / 4, reach]])

    def valley(self) -> tuple[Array, Array, Array]:
        """The bottom of the best valley, how far off that may be, and its lead over the end of any other descent.

        The bottom is NaN if the best λ is in no valley. The lead is NaN until a second valley or a dip is ruled out.
        """
        rows, (minima, doubtful) = self._best_rows, self._hollows
        others = minima & (np.arange(len(minima))[:, None] != rows)
        rivals = np.vstack([np.where(others, self.errors, np.nan), self.limits])
        _, reach, vertex = self._towards_minimum(rows)
        bottom = np.where((self._around(rows)[1][_ADJACENT] > self.tie).all(axis=0), vertex, np.nan)
        return bottom, reach, np.where(doubtful.any(axis=0), np.nan, np.fmin.reduce(rivals - self.least, initial=1.0))

    def contenders(self) -> Mask:
        """The trials at and beside any place where a nearby α could have its optimum."""
        minima, doubtful = self._hollows
        live = minima & (self.errors <= self.least + _CONTENDING * np.abs(self.least) + self.tie)
        return (live | np.roll(live, 1, axis=0) | np.roll(live, -1, axis=0) | doubtful) & np.isfinite(self.logs)

    def still_falling(self) -> Mask:
        """Where the error rises nowhere below the best λ, and nowhere above it."""
        higher = self.errors > self.least + self.tie
        return np.array([~(higher & side).any(axis=0) for side in (self.logs < self.best, self.logs > self.best)])

    def is_level(self) -> Mask:
        """Where the error does not rise on either side of the best λ."""
        return np.asarray(~(self._around(self._best_rows)[1][_ADJACENT] > self.tie).any(axis=0))

    @property
    def _best_rows(self) -> Indices:
        rows: Indices = np.count_nonzero(self.logs < self.best - 1e-13, axis=0)
        return rows

    @cached_property
    def _hollows(self) -> tuple[Mask, Mask]:
        """The trials with no lower neighbour, and those that bracket a second valley or a suspected dip."""
        beside = np.array([np.roll(self.errors, shift, axis=0) for shift in (1, -1)])
        minima = np.isfinite(self.errors) & ~(beside < self.errors - self.tie).any(axis=0)
        second = (beside > self.errors + self.tie).all(axis=0) & (self.logs != self.best)
        starts = np.roll(second, -1, axis=0) | second
        starts[:-1] |= self._suspect(np.diff(self.logs, axis=0))
        return minima, starts | np.roll(starts, 1, axis=0)

    def _suspect(self, widths: Array) -> Mask:
        suspect = self._beside_level(widths)
        if self.objective.shares is not None:
            suspect |= self._abrupt(widths, self.objective.shares)
        # No trial lies above the top, so a minimum just below it has no bracket.
        if (ending := (self.best >= self.top) & ~(self.least >= self.objective.constant_error - LEAST_GAIN)).any():
            suspect |= ending & (self.logs[1:] >= self.top) & (widths > _NARROW)
        return suspect

    def _abrupt(self, widths: Array, shares: Array) -> Mask:
        """The classes' errors change too much to interpolate, and the better of each would beat the best."""
        before, after = self.class_errors[:, :-1], self.class_errors[:, 1:]
        hopeful = np.einsum("c,ctn->tn", shares, np.minimum(before, after)) < self.least - self.tie - LEAST_GAIN
        # On its way to that of a constant classifier, the error mostly dips below it, as the last few of a small
        # class are lost. Under a lasso, they can be lost all at once.
        majority = shares.argmax()
        excess = self.errors - self.objective.constant_error
        rescued = shares[majority] * self.class_errors[majority] - excess
        crosses = (excess[:-1] > ROUNDING) & (excess[1:] <= ROUNDING)
        fades = (rescued[1:] < 0.3 * rescued[:-1]) & (crosses | (widths > 3 * _NARROW))
        abrupt: Mask = hopeful & (fades | (np.abs(after - before).max(axis=0) > _SWING)) & (widths > _NARROWEST)
        return abrupt

    def _beside_level(self, widths: Array) -> Mask:
        """A loss with a straight piece has stretches on which λ changes nothing. A dip may begin where one ends."""
        limits, wide = self.limits, np.ones((len(widths) + 2, widths.shape[1]), dtype=bool)
        errors = np.vstack([limits[:1], np.where(np.isnan(self.logs), limits[1], self.errors), limits[1:]])
        rises, wide[1:-1] = np.diff(errors, axis=0), ~(widths < _NARROW)
        heights, ascending = np.abs(rises[1:-1]), rises[1:-1] > 0
        changes = np.where(wide, np.abs(rises), np.inf)
        level = np.where(ascending, changes[:-2], changes[2:]) < 0.01 * heights
        low = np.minimum(self.errors[:-1], self.errors[1:]) - self.least < 0.2 * heights
        beside: Mask = level & low & (widths > _NARROW) & (heights > 5 * (self.tie + LEAST_GAIN))
        return beside

    def _towards_minimum(self, rows: Indices) -> Array:
        """From these trials to a cubic's minimum, or half way to a neighbour. Then the reach, and the aim.

        The first row is the aim, or NaN where nothing is to gain.
        """
        here, (offsets, rises) = (rows, np.arange(len(rows))), self._around(rows)
        enough = self.tie + LEAST_GAIN + (self.errors[here] - self.least) / 4
        left, right = np.abs(offsets[_ADJACENT])
        # W can vanish all at once just past the minimum. That plateau bounds the move, and shapes no parabola.
        plateau = (offsets > 0) & (np.abs(self.errors[here] + rises - self.objective.constant_error) < ROUNDING)
        shaping = np.where(plateau, np.nan, offsets)
        nearest = np.argsort(np.abs(shaping), axis=0)[:3], np.arange(len(left))
        places, heights = shaping[nearest], rises[nearest]
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = heights / places
            curvature, further = (slopes[1:] - slopes[0]) / (places[1:] - places[0])
            move = (places[0] - slopes[0] / curvature) / 2
            signed_skew = (further / curvature - 1) / (places[2] - places[1])
            skew = np.abs(signed_skew)
            skew[np.isnan(offsets).sum(axis=0) > 3] = _UNKNOWN_SKEW
            cubic_shift = np.abs(places[0] * places[1]) * np.maximum(skew, 0.3)  # how far a cubic term could shift it
            trusted = (curvature > 0) & (-0.9 * left < move) & (move < 0.9 * right)
            settled = trusted & (curvature * (np.abs(move) + cubic_shift) ** 2 < enough)
            # A Newton step on the cubic. A long one is the sign of a kink.
            lean = 3 * move - places[0] - places[1]
            shift = (move * (2 * lean - 3 * move) + places[0] * places[1]) / (-2 * (lean + 1 / signed_skew))
            move += np.where(trusted & (np.abs(shift) < 0.3 * np.minimum(right - move, left + move)), shift, 0)
        onwards = (right > left) | (plateau[_ADJACENT][1] & (right > 1e-3 * left))
        move = np.where(trusted, move, np.where(onwards, right, -left) / 2)
        shortest = np.minimum(1e-4, np.where(move > 0, right, left) / 2)
        rising = (rises[_ADJACENT].min(axis=0) > ROUNDING) & (rises[_ADJACENT].sum(axis=0) > enough - LEAST_GAIN)
        going = rising & ~settled & (left + right > 1e-10)
        move = np.copysign(np.maximum(np.abs(move), shortest), move)
        doubt = np.where(trusted, np.fmax(np.abs(move), cubic_shift / 2), np.abs(move))
        reach = np.minimum(doubt, np.minimum(right - move, left + move)) / 2
        return np.array([np.where(going, self.logs[here] + move, np.nan), reach, self.logs[here] + move])

    def _around(self, rows: Indices) -> tuple[Array, Array]:
        """The offsets and the rises in error of the three trials on each side of these, or NaN."""
        columns = np.arange(len(rows))
        sides = (rows + _SIDES) % len(self.logs), columns
        return self.logs[sides] - self.logs[rows, columns], self.errors[sides] - self.errors[rows, columns]
