"""The first condition, that of the bias, where it is too flat or too small to be used as it is.

On linear pieces of the loss it has plateaus. If the slopes cancel there, only the Gaussian tails that reach other
pieces fix the bias, and they are lost to rounding or underflow in the sum. Where W vanishes, so are all its terms.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.halves import Given, Tails, at_points

if TYPE_CHECKING:
    from saddlemix.solve.scalar.saddle import Saddle

ROUNDING = 4e-16  # in a condition, relative to its terms
_FLAT = 1e-3  # likewise
_NUDGE = 1e-7
_PROBES, _SHARPENINGS = 12, 30
_SMALL = 1e-2  # unknowns, over which the condition's gradient is close to a polynomial of low degree
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


@dataclass
class Condition:
    """At the unknowns `old`. `force` bounds its terms."""

    saddle: Saddle
    given: Given
    level: int
    old: Array
    force: Array

    def mend(self, value: Array, matrix: Array, unit: Array, new: Array) -> None:
        """Overwrite its `value`, its row of the Jacobian and its unknown's unit, where they would mislead a step."""
        row = self.saddle.paired
        rounding = ROUNDING * self.force  # chasing that would unsettle the other unknowns, and so would a jump
        value -= np.maximum(np.minimum(value, rounding), -rounding)
        if self.saddle.loss.module.tails is None:
            return
        height, slope, size = np.abs(value), matrix[row, row], np.abs(self.old[row])
        spread, change = self._spread, slope * unit[row]
        faint = height + change < 10 * _FLAT * self.force
        # The end of a flat stretch passes for a root, if the spread is too narrow to reach past it.
        at_end = (spread < 1e-3 * size) & (height < 0.25 * slope * size) & (slope * spread < 0.01 * self.force)
        stranded = height > 3 * change + _FLAT * self.force
        if np.count_nonzero(faint | at_end):
            stranded[self._balance_tails(faint, at_end & ~faint, value, matrix, unit, new)] = False
        if np.count_nonzero(stranded):
            self._cross_plateau(np.flatnonzero(stranded), value, slope, unit[row])

    def sharpen(self, slope: Array) -> Array:
        """Return how far rounding could have moved its unknown, after undoing that where it can be done."""
        old, row = self.old, self.saddle.paired
        bias_rounding: Array = ROUNDING * self.force / slope
        blurred = bias_rounding > 1e-9 * np.sqrt(old[self.saddle.variance].min(axis=0))
        if (tiny := np.flatnonzero(blurred & (np.abs(old).max(axis=0) < _SMALL))).size:
            exact = self._root_near_origin(tiny)
            left = self._evaluated(tiny, exact)[0]
            agrees = np.abs(left) < 100 * ROUNDING * self.force[tiny]  # else its constant term is not 0
            old[row, tiny[agrees]], bias_rounding[tiny[agrees]] = exact[row, agrees], 0
        if blurred.any() and self.saddle.loss.module.tails:
            flat = np.flatnonzero(np.isfinite(self._imbalance(np.arange(len(bias_rounding)), old[:, None])[0]))
            bias_rounding[flat] = ROUNDING
            if (narrow := flat[self._spread[flat] < 1e-8]).size:
                old[row, narrow], bias_rounding[narrow] = self.flat_root(narrow)
        return bias_rounding

    def _balance_tails(self, here: Mask, beside: Mask, value: Array, matrix: Array, unit: Array, new: Array) -> Indices:
        """Put `imbalance` in its place, at points that prove flat `here` or `beside` it. Returns those."""
        row, positive = self.saddle.paired, self.saddle.positive
        sides, points = np.nonzero([beside, here, beside])
        sides, centres, nudges = sides - 1, self.old[:, points], _NUDGE * unit[:, points]
        beyond = 2 * np.abs(value[points]) / matrix[row, row, points] + 0.01 * np.abs(centres[row])
        shifts = np.where(sides, sides * beyond, 0)
        centres[row] += shifts
        nudges[row] = np.maximum(nudges[row], _NUDGE * self._spread[points])
        balance, gradient = self._linearised(points, centres, nudges)
        flat = np.isfinite(gradient).all(axis=0) & (sides * balance <= 0)
        chosen: Indices = points[flat]
        gradient = gradient[:, flat]
        matrix[row][:, chosen], value[chosen] = gradient, balance[flat] - shifts[flat] * gradient[row]
        # The tails' conjugates change on a tiny scale. That sets the unit only as far as they move anything else.
        sensitivity = np.abs(matrix[positive, row] / new[positive]).max(axis=0)[chosen]
        unit[row, chosen] = 1 / (1 + np.abs(gradient[row]) + sensitivity)
        return chosen

    def _cross_plateau(self, points: Indices, value: Array, slope: Array, unit: Array) -> None:
        """The condition rises with its unknown. So find where its sign changes, and take the secant's slope."""
        row, spread, sign = self.saddle.paired, self._spread[points], np.sign(value[points])
        first = np.maximum(0.5 * spread, 1e-13)
        ratio = ((3 + 3 * spread + 2 * np.abs(self.old[row, points])) / first) ** (1 / (_PROBES - 1))
        distances, probes = first * ratio ** np.arange(_PROBES)[:, None], np.tile(self.old[:, points], _PROBES)
        probes[row] -= (sign * distances).ravel()
        crossed = self._evaluated(np.tile(points, _PROBES), probes)[0].reshape(_PROBES, -1) * sign <= 0
        points, distance = points[crossed[-1]], (first * ratio ** (crossed.argmax(axis=0) - 0.5))[crossed[-1]]
        slope[points], unit[points] = np.abs(value[points]) / distance, 3 * distance

    def _root_near_origin(self, points: Indices) -> Array:
        """Solve it as its change since all unknowns were 0, in which nothing cancels.

        That change is the integral of its gradient along the way on which W and the bias grow in proportion.
        """
        row, spread, unknowns = self.saddle.paired, self._spread[points], self.old[:, points]
        unknowns[row] = np.clip(unknowns[row], -spread, spread)
        powers, shares = np.ones((len(unknowns), 1, 1)), np.append((_NODES + 1) / 2, 1)[:, None]
        powers[self.saddle.variance] = 2
        for _ in range(_SHARPENINGS):
            way = unknowns[:, None] * shares**powers
            gradient = self._evaluated(np.tile(points, len(shares)), way.reshape(len(way), -1))[1].reshape(way.shape)
            step = _WEIGHTS / 2 @ ((gradient * way * powers).sum(axis=0) / shares)[:-1] / gradient[row, -1]
            unknowns[row] -= step
            if not (np.abs(step) > 1e-9 * spread).any():
                break
        return unknowns

    def flat_root(self, points: Indices) -> tuple[Array, Array]:
        """The root of `imbalance` and its rounding, where W is so small that floors or rounding may have moved it."""
        row, unknowns = self.saddle.paired, self.old[:, points]
        nudges = np.full_like(unknowns, 0.1 * _NUDGE)
        nudges[self.saddle.variance] = 0  # only the ratios of the spreads count, and they stay
        for _ in range(_SHARPENINGS):
            value, gradient = self._linearised(points, unknowns, nudges)
            unknowns[row] -= (step := np.clip(value / gradient[row], -0.25, 0.25))
            if not (np.abs(step) > 1e-9).any():
                break
        moved = (np.abs(step) <= 1e-9) & (np.abs(unknowns[row] - self.old[row, points]) > 1e-9)
        root = np.where(moved, unknowns[row], self.old[row, points])
        # Equal spreads put the root next to 0, where `imbalance` is linear, and has no constant term.
        gradient[self.saddle.variance], unknowns[row] = 0, 0
        linear = -np.einsum("an,an->n", gradient, unknowns) / gradient[row]
        agrees = (np.abs(linear - root) < 1e-14) & (np.abs(linear) < 1e-7)
        return np.where(agrees, linear, root), np.where(agrees, 0, ROUNDING)

    def _linearised(self, points: Indices, unknowns: Array, nudges: Array) -> tuple[Array, Array]:
        """`imbalance` and its gradient, by finite differences."""
        directions = np.eye(len(unknowns), len(unknowns) + 1, k=1)[..., None]
        values = self._imbalance(points, unknowns[:, None] + directions * nudges[:, None])
        return values[0], (values[1:] - values[0]) / nudges

    def _evaluated(self, points: Indices, unknowns: Array) -> tuple[Array, Array]:
        """Its value and gradient at other unknowns."""
        values, jacobian = self.saddle.loss_half(unknowns, at_points(self.given, points), 0.0, self.level)
        return values[self.saddle.paired], jacobian[self.saddle.paired]

    @cached_property
    def _spread(self) -> Array:
        spread: Array = np.sqrt(np.add.reduce(self.old[self.saddle.variance]))
        return spread

    def _imbalance(self, points: Indices, unknowns: Array) -> Array:
        """At several values of the unknowns for each point, along their second axis."""
        loss, (size, copies, _) = self.saddle.loss, unknowns.shape
        inputs = at_points(self.given, np.tile(points, copies)) | self.saddle.unknowns.split(unknowns.reshape(size, -1))
        assert loss.module.tails is not None
        return imbalance(loss.module.tails(inputs, loss.values(inputs), 0)).reshape(copies, -1)


def imbalance(tails: Tails) -> Array:
    """Where the condition is flat, a number of its sign that is close to linear in the bias, and NaN elsewhere."""
    log_masses = np.array(np.broadcast_arrays(*tails.log_masses))
    slopes = np.array([np.broadcast_to(slope, log_masses.shape[1:]) for slope in tails.slopes])
    heaviest = log_masses.argmax(axis=0)
    usual = np.take_along_axis(slopes, heaviest[None], axis=0)[0]
    size = np.abs(tails.weight * usual).sum(axis=0)
    bulk = (tails.weight * usual).sum(axis=0) / size
    bulk[np.abs(bulk) < 1e-15] = 0  # weights such as 0.1 + 0.4 and 0.5 are meant to balance

    # Slopes rise from segment to segment, even where a thin tail has too little of that rise to outlast rounding.
    sides, count = np.sign(np.arange(len(slopes)) - heaviest.T[..., None]).T, len(size)
    rises = sides * np.fmax(sides * (slopes - usual), 1e-16 * np.abs(usual))
    factors = np.vstack([bulk, (tails.weight * rises / size).reshape(-1, count)])
    logs = np.log(np.abs(factors)) + np.vstack([np.zeros(count), log_masses.reshape(-1, count)])
    sided = np.where([factors > 0, factors < 0], logs, -np.inf)
    top = np.maximum(sided.max(axis=1), -1e300)
    # Each depth is about the distance to the tail on its side, in deviations.
    up, down = np.sqrt(-top - np.log(np.exp(np.maximum(sided - top[:, None], -50)).sum(axis=1)))
    flat = np.array(tails.linear)[heaviest].all(axis=0) & (np.minimum(up, down) > np.sqrt(-np.log(_FLAT)))
    return np.asarray(np.where(flat, (down - up) / (down + up), np.nan))
