"""Along a dense curve, λ is scanned only at some α, the scouts. The others follow the two scouts beside them.

A follower starts wherever either scout leaves room for an optimum. From there it is searched like any other point, so
no result is interpolated.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.studies.trials import LEAST_GAIN, Trials

_SPACING = 0.2  # the most, in log α, between the scouts of a follower
_FEWEST_FOLLOWERS = 20  # that repay their own rounds
_SAME_VALLEY = 1.0  # the most that its bottom moves between two scouts, in log λ
_DISTINCT = 0.01  # in log λ
_NARROWEST = 0.008  # from a follower's first trial to those on each side, in log λ


@dataclass(frozen=True)
class Scouts:
    points: Indices  # in order of α
    logs: Array  # of their α
    sides: Indices  # for every point, which of these is below it and which above. A scout has itself for both.
    shares: Array  # how far each point is from the one to the other

    @classmethod
    def everywhere(cls, count: int) -> Self:
        points = np.arange(count)
        return cls(points, np.zeros(count), np.array([points, points]), np.zeros(count))

    @classmethod
    def among(cls, alpha: Array) -> Self:
        order, logs = np.argsort(alpha), np.log(alpha)
        furthest, ranks = np.searchsorted(logs[order], logs[order] + _SPACING, side="right") - 1, [0]
        while ranks[-1] < len(alpha) - 1:
            ranks.append(max(int(furthest[ranks[-1]]), ranks[-1] + 1))
        if len(alpha) - len(ranks) < _FEWEST_FOLLOWERS:
            return cls.everywhere(len(alpha))
        places = np.argsort(order)
        sides = np.array([np.searchsorted(ranks, places, side="right") - 1, np.searchsorted(ranks, places)])
        below, above = logs[order[ranks]][sides]
        return cls(order[ranks], logs[order[ranks]], sides, (logs - below) / np.where(above > below, above - below, 1))

    @property
    def follows(self) -> Mask:
        return np.asarray(self.sides[0] != self.sides[1])

    def with_followers(self, points: Indices) -> Mask:
        """These points, and the followers of the scouts among them."""
        chosen = np.zeros(len(self.shares), dtype=bool)
        chosen[points] = True
        return np.asarray(chosen | chosen[self.points][self.sides].any(axis=0))

    def keeps(self, leads: Array) -> Mask:
        """For every point. A lead that changes by less than its own size from one scout to the next is not lost."""
        both = leads[self.sides]
        return np.asarray(both.min(axis=0) > np.ptp(both, axis=0) + LEAST_GAIN)

    def first_logs(self, trials: Trials, failed: Mask, start: float) -> Array:
        """Rows of log λ to try, with a column for each follower, from the scouts' trials. NaN stands for none."""
        sides, shares = self.sides[:, self.follows], self.shares[self.follows]
        bottoms, doubts, leads = trials.valley()
        drift, lost = np.diff(bottoms[sides], axis=0)[0], failed[sides].any(axis=0)
        plain = (np.abs(drift) < _SAME_VALLEY) & self.keeps(leads)[self.follows] & ~lost
        bend = self._bend(bottoms, sides, shares)
        width = _NARROWEST + np.fmin(np.abs(bend) / 2, 0.15 * np.abs(drift)) + doubts[sides].max(axis=0) / 2
        around = bottoms[sides[0]] + shares * drift + np.nan_to_num(bend) + [[-1], [0], [1]] * width
        if plain.all():
            return np.asarray(around)
        # The others try that valley too, in place of what the scouts tried at its bottom.
        around[:, ~(np.abs(drift) < _SAME_VALLEY)] = np.nan
        copied = _copied(trials, sides[:, ~plain], shares[~plain] > 0.5)
        copied[np.abs(copied - around[1, ~plain]) < 2 * width[~plain]] = np.nan
        logs = np.vstack([around, np.full((len(copied), len(shares)), np.nan)])
        logs[len(around) :, ~plain] = copied
        logs.sort(axis=0)
        logs[:, lost], logs[0, lost] = np.nan, start
        return logs

    def _bend(self, values: Array, sides: Indices, shares: Array) -> Array:
        """How far the parabolas through three scouts' values leave the line between these two, or NaN."""
        curvatures = np.full(len(values), np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):  # an α may be given twice
            curvatures[1:-1] = np.diff(np.diff(values) / np.diff(self.logs)) / (self.logs[2:] - self.logs[:-2])
        both = np.where(np.isfinite(curvatures), curvatures, np.nan)[sides]
        curvature, gap = (np.fmin.reduce(both) + np.fmax.reduce(both)) / 2, np.diff(self.logs[sides], axis=0)[0]
        return np.asarray(curvature * shares * (shares - 1) * gap**2)


def _copied(trials: Trials, sides: Indices, nearer_above: Mask) -> Array:
    """The contenders of both scouts, and all that the nearer one tried between them."""
    contenders = np.where(trials.contenders(), trials.logs, np.nan)[:, sides].reshape(-1, sides.shape[1])
    nearer = trials.logs[:, np.where(nearer_above, sides[1], sides[0])]
    between = (np.fmin.reduce(contenders) < nearer) & (nearer < np.fmax.reduce(contenders))
    logs = np.sort(np.vstack([contenders, np.where(between, nearer, np.nan)]), axis=0)
    logs[1:][np.diff(logs, axis=0) < _DISTINCT] = np.nan
    return np.sort(logs, axis=0)[: np.isfinite(logs).sum(axis=0).max()]
