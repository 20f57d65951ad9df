"""Design questions: the least quantity at which an observable has a value, and the quantities at which it is best."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from saddlemix.analysis.of_model import ModelSubject
from saddlemix.analysis.subjects import Changes, Range, Subject
from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.numerics.descent import Height, descended
from saddlemix.results.results import Results
from saddlemix.solve.backends import solver_for
from saddlemix.solve.limits import Solver
from saddlemix.studies.objectives import Objective
from saddlemix.studies.optimum import optimal_solution
from saddlemix.studies.scouts import Scouts
from saddlemix.studies.sweeps import distinct_problems
from saddlemix.studies.trials import LEAST_GAIN

GREATEST_IS_BEST = ("auc", "true_positive_rate")
_REACH = np.log(1e9)  # of a scale, either way from its usual value
_SCAN = 0.25  # the step of a search for a value
_STRETCH = 32  # of such steps, in one solve
_GRIDS = {1: 25, 2: 15, 3: 5, 4: 4}  # starts along each axis, by the number of quantities
_ROUNDS, _LATER_ROUNDS = 30, 12  # of a descent from the grid, and from the optimum of another row
_SAME_VALLEY = 1.0  # the most that its bottom moves from one scout to the next


@dataclass(frozen=True)
class Scale:
    """A quantity as a function of a number from −_REACH to _REACH: its logarithm, its logit, or the like."""

    allowed: Range

    def __call__(self, place: Array) -> Array:
        lowest, highest, _, usual = self.allowed
        if highest < inf:
            return np.asarray(lowest + (highest - lowest) * expit(place) if lowest > -inf else highest - np.exp(-place))
        return lowest + usual * np.exp(place) if lowest > -inf else usual + (abs(usual) or 1) * np.sinh(place / 4)

    def end(self, side: int) -> float | None:
        """On that side, if it has a solution."""
        end = self.allowed.lowest if side < 0 else self.allowed.highest
        return end if end in self.allowed.ends else None


def solve_for(subject: Subject, quantity: str, observable: str, target: Array, *, strict: bool) -> tuple[Array, Mask]:
    """The least value of the quantity at each row, and where there is one."""
    from scipy.optimize.elementwise import find_root

    scale, left = Scale(subject.range(quantity)), subject.rows

    def excess(places: Array, rows: Array) -> Array:
        chosen = rows.astype(np.intp).ravel()
        found = _observed(subject, observable, chosen, {quantity: scale(places.ravel())}).values
        return (found - target[chosen]).reshape(places.shape)

    grid = np.arange(-_REACH if quantity != "alpha" else -_REACH / 2, 1.4 * _REACH, _SCAN)
    grid = grid if scale.allowed.highest == inf else grid[grid < _REACH]
    table = np.full((len(grid), len(left)), np.nan)
    brackets = np.full((2, len(left)), np.nan)
    for first in range(0, len(grid), _STRETCH):
        places, rows = np.broadcast_arrays(grid[first : first + _STRETCH, None], left)
        table[first : first + _STRETCH, left] = excess(places, rows)
        for row in left:
            brackets[:, row] = _first_crossing(grid, table[:, row])
        if not (left := left[np.isnan(brackets[0, left])]).size:
            break
    values, rows = np.full(len(target), np.nan), np.flatnonzero(np.isfinite(brackets[0]))
    if rows.size:
        roots = find_root(
            excess, tuple(brackets[:, rows]), args=(rows * 1.0,), tolerances={"xatol": 1e-11, "fatol": 1e-13}
        )
        # A jump changes the sign too.
        reached = np.abs(roots.f_x) < 1e-3 * np.abs(target[rows]).clip(1e-3)
        values[rows] = np.where(reached, scale(np.asarray(roots.x)), np.nan)
    if strict and np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        seen = table[:, row] + target[row]
        span = (
            f"It lies between {np.nanmin(seen):.6g} and {np.nanmax(seen):.6g}"
            if np.isfinite(seen).any()
            else "It has no value"
        )
        raise InputError(
            f"No {quantity} gives {observable}={target[row]:g}. {span} for {quantity} from {scale(grid[0]):.1g} to "
            f"{scale(grid[-1]):.1g}."
        )
    return np.where(np.isnan(values), scale(np.zeros(1)), values), np.isfinite(values)


def _first_crossing(grid: Array, excess: Array) -> Array:
    known = np.flatnonzero(np.isfinite(excess))
    crossings = np.flatnonzero(excess[known[:-1]] * excess[known[1:]] <= 0)
    return grid[known[crossings[0] : crossings[0] + 2]] if crossings.size else np.full(2, np.nan)


def best_lam(subject: ModelSubject, observable: str, allowed: Range) -> Results:
    """The flat solution at the best λ of each row, or NaN. Rows that differ only in α are searched together."""

    def values(found: Results) -> Array:
        return _sign(observable) * subject.column(subject.kind.of(found, found.alpha.shape), observable)

    def searched(solver: Solver, alpha: Array) -> Results:
        objective = Objective.named(solver.problem, observable, values)
        return optimal_solution(solver, alpha, objective, (allowed.lowest, allowed.highest))

    if subject.point.keys() == {"alpha"}:
        return searched(subject.solver, subject.point["alpha"])
    best = subject.solve(subject.rows, {"lam": np.ones(len(subject.rows))})  # it refuses values that are not allowed
    for rows, problem in distinct_problems(subject.problem, best.swept, subject.rows):
        best.absorb(rows, found := searched(solver_for(problem), best.alpha[rows]))
        best.lam[rows] = found.lam
    return best


def _sign(observable: str) -> int:
    return -1 if observable in GREATEST_IS_BEST else 1


def optimise(subject: Subject, observable: str, ranges: Mapping[str, Range]) -> tuple[dict[str, Array], Mask]:
    """The best values of the quantities at each row, and where the observable has a best value."""
    search = _Search(subject, observable, {name: Scale(one) for name, one in ranges.items()})
    search.from_grid()
    search.from_neighbours()
    return search.with_ends()


class _Search:
    """Along a dense curve, only the scouts start from a grid. Every row then descends from the optima beside it."""

    def __init__(self, subject: Subject, observable: str, scales: Mapping[str, Scale]) -> None:
        self.subject, self.observable, self.scales, count = subject, observable, scales, len(subject.rows)
        varying = [values for values in subject.point.values() if (values != values[0]).any()]
        is_curve = len(varying) == 1 and ((varying[0] > 0) & (varying[0] < inf)).all()
        self.scouts = Scouts.among(varying[0]) if is_curve else Scouts.everywhere(count)
        self.places, self.least = np.zeros((count, len(scales))), np.full(count, inf)
        self.noise = max(subject.accuracy(subject.solve(subject.rows[:1], self._at(self.places[:1]))) / 30, 1e-13)

    def from_grid(self) -> None:
        rows, size = self.scouts.points, len(self.scales)
        axis = np.sinh(np.linspace(-2, 2, _GRIDS[size])) / np.sinh(2)  # narrow optima lie near the usual values
        spans = [9 if name == "lam" else 6 if size == 1 else 3 for name in self.scales]
        grid = np.array([*product(axis, repeat=size)]) * spans
        heights = self._height(rows.repeat(len(grid)), np.tile(grid, (len(rows), 1)))
        starts = _best_dips(heights.reshape(len(rows), *[len(axis)] * size))
        self._descend(rows[np.nonzero(starts >= 0)[0]], grid[starts[starts >= 0]], _ROUNDS)

    def from_neighbours(self) -> None:
        scouts, rows = self.scouts, np.flatnonzero(self.scouts.follows)
        if not rows.size:
            return
        # An optimum that one scout's grid has missed spreads from the next.
        pairs = np.array([scouts.points[1:], scouts.points[:-1]])
        takers, givers = np.hstack([pairs, pairs[::-1]])
        untried = np.ones(len(takers), dtype=bool)
        while untried.any():
            before = self.least.copy()
            is_lower = self._height(takers, self.places[givers]) < before[takers] - LEAST_GAIN
            if not (new := untried & (is_lower | self._differ(takers, givers))).any():
                break
            self._descend(takers[new], self.places[givers[new]], _LATER_ROUNDS)
            untried = self.least[givers] < before[givers] - LEAST_GAIN
        below, above = scouts.points[scouts.sides[:, rows]]
        differ, shares = self._differ(below, above), scouts.shares[rows, None]
        between = self.places[below] + ~differ[:, None] * shares * (self.places[above] - self.places[below])
        self._descend(np.append(rows, rows[differ]), np.vstack([between, self.places[above[differ]]]), _LATER_ROUNDS)

    def with_ends(self) -> tuple[dict[str, Array], Mask]:
        """An end of a range is taken where it is as good. Without one, the observable must have stopped falling."""
        values, least, tie = self._at(self.places), self.least, max(30 * self.noise, 1e-11)
        has_best, is_far = np.isfinite(least), np.zeros(len(least), dtype=bool)
        for (column, (name, scale)), side in product(enumerate(self.scales.items()), (-1, 1)):
            if (end := scale.end(side)) is not None:
                there = self._at_end(values | {name: np.full(len(least), end)}, least)
                values[name], least = np.where(there <= least + tie, end, values[name]), np.fmin(least, there)
            is_far |= (side * self.places[:, column] > _REACH - 1) & (values[name] != end)
        if (far := np.flatnonzero(is_far)).size:  # a smaller box must then hold as good a place
            back = self.places[far] * (_REACH - 2) / np.abs(self.places[far]).max(axis=1, keepdims=True)
            _, within = descended(self._followed(far), back, _REACH - 1, self.noise, 3)
            has_best[far] &= within - least[far] < 1e3 * tie
        return values, has_best

    def _at_end(self, values: Changes, least: Array) -> Array:
        """A limit costs a solve for each problem, so followers leave out one that their scouts find clearly worse."""
        there, scouts = np.full(len(least), np.nan), self.scouts

        def solve(rows: Indices) -> None:
            changes = {name: column[rows] for name, column in values.items()}
            there[rows] = _sign(self.observable) * _observed(self.subject, self.observable, rows, changes).values

        solve(scouts.points)
        with np.errstate(invalid="ignore"):  # where there is no value
            solve(np.flatnonzero(scouts.follows & ~scouts.keeps((there - least)[scouts.points])))
        return there

    def _descend(self, rows: Indices, starts: Array, rounds: int) -> None:
        """Keep what is better. A row may have several starts."""
        places, least = descended(self._followed(rows), starts, _REACH, self.noise, rounds)
        np.minimum.at(self.least, rows, least)
        best = least == self.least[rows]
        self.places[rows[best]] = places[best]

    def _followed(self, rows: Indices) -> Height:
        """For a descent at each of these rows. A model starts each solve from the lowest solution of the last."""
        near = None
        if isinstance(self.subject, ModelSubject) and self.subject.problem.outputs == 1:
            near = Results.blank(self.subject.problem, np.ones(len(rows)), np.ones(len(rows)))

        def height(chosen: Indices, places: Array) -> Array:
            start = near.taken(chosen) if near and near.converged.any() else None
            values, valid, found = _observed(self.subject, self.observable, rows[chosen], self._at(places), start)
            heights = np.nan_to_num(_sign(self.observable) * values, nan=inf, posinf=inf)
            if near and valid.size:
                order = np.argsort(heights[valid])
                own, lowest = np.unique(chosen[valid][order], return_index=True)
                near.absorb(own, found.taken(order[lowest]))
            return heights

        return height

    def _differ(self, rows: Indices, others: Indices) -> Mask:
        """Whether their optima may lie in different valleys."""
        return np.asarray(np.abs(self.places[rows] - self.places[others]).max(axis=1) > _SAME_VALLEY)

    def _at(self, places: Array) -> dict[str, Array]:
        return {name: scale(column) for (name, scale), column in zip(self.scales.items(), places.T, strict=True)}

    def _height(self, rows: Indices, places: Array) -> Array:
        return self._followed(rows)(np.arange(len(rows)), places)


def _best_dips(heights: Array) -> Indices:
    """For each row, the places on its grid of the two lowest local minima. The second is −1 if there is none."""
    from scipy.ndimage import minimum_filter

    flat = heights.reshape(len(heights), -1)
    is_dip = heights <= minimum_filter(heights, (1, *[3] * (heights.ndim - 1)), mode="nearest")
    dips = np.where(is_dip.reshape(flat.shape), flat, inf)
    first = dips.argmin(axis=1)
    others = np.where(dips > dips.min(axis=1, keepdims=True) + 1e-9, dips, inf)
    return np.column_stack([first, np.where(np.isfinite(others).any(axis=1), others.argmin(axis=1), -1)])


class _Observed(NamedTuple):
    values: Array  # NaN where the subject refuses the changes, as it does those that leave a function not convex
    valid: Indices  # the other places
    found: Any  # the results there


def _observed(subject: Subject, observable: str, rows: Indices, changes: Changes, near: Any = None) -> _Observed:
    values, valid, found = np.full(len(rows), np.nan), np.flatnonzero(subject.allows(rows, changes)), None
    if valid.size:
        kept = {name: column[valid] for name, column in changes.items()}
        found = subject.solve(rows[valid], kept, near and near.taken(valid))
        values[valid] = subject.column(found, observable)
    return _Observed(values, valid, found)
