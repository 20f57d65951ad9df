"""Newton's method on many points at once, with nothing for the user to tune.

Each point first gets damped steps from a cold start, which is enough for nearly all. Any other is reached along
a path from an easy problem, in strides short enough for plain Newton steps to contract. The problem is convex,
so that path has no fork and no fold. Where there is a quadrature, it is then refined until the point stays put.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from saddlemix.arrays import Array, Indices, Mask

TOLERANCE = 1e-7  # on the last step, which is still taken: the error left is about its square
ADJACENT = 0.03  # a step after which no other is needed for a derivative
_CLOSE = 1e-5  # likewise, before a finer quadrature
_COLD_STEPS, _WARM_STEPS = 10, 7  # before a second start joins in
_LATER_STEPS, _EASY_STEPS = 20, 200
_PATH_STEPS = 1500
_POLISH_STEPS = 12
_AMPLE_LEVEL = 3  # of a quadrature, from which what still changes may be rounding
_LONGEST_STEP = 2.5
_NEAR = 0.05  # the step below which a point counts as on the path

Start = Callable[[Indices], Array | None]


class Linearisation(NamedTuple):
    """Equations near the current unknowns, with points along the first axis.

    Units are such that a step of 1 is a large one, and `residual` alone would be a fixed-point step.
    """

    residual: Array
    matrix: Array  # minus the residual's Jacobian
    noise: Array  # the residual that rounding alone could cause
    moved: Callable[[Array], Array]  # the unknowns after a step
    logarithms: slice | Indices = slice(None)  # the unknowns whose residual is the logarithm of a ratio
    variances: slice | Indices = slice(0)
    # On a path: a step's effects, each in its own unit. Large moves of two unknowns may cancel in all that is stiff.
    effects: Array | None = None
    units: Array | float = 1.0  # of the steps, in a measure in which those from different places add up


class System(Protocol):
    finest_level: int  # 0 if the equations are exact

    def start(self, points: Indices) -> Array: ...

    def rest(self, points: Indices) -> Array | None:
        """A start for roots that lie at a corner, if there can be any. No other start gets there quickly."""

    def linearise(self, unknowns: Array, points: Indices, progress: Array | None, level: int) -> Linearisation:
        """The equations of the problem itself, or of one at some `progress` from an easy one (0) to it (1)."""


class Roots(NamedTuple):
    """Where a point did not converge, its unknowns are the last ones on its path, at this `progress`."""

    unknowns: Array
    noise: Array  # in the residual at the root, or NaN if there is none
    level: Indices  # of the quadrature that each point needed
    progress: Array

    @property
    def converged(self) -> Mask:
        return ~np.isnan(self.noise)


def find_roots(system: System, points: Indices, guess: Array | None = None) -> Roots:
    """The roots at these points. A `guess` replaces the cold start: it can save time, and changes nothing else."""
    start = system.start(points) if guess is None else guess
    rough = TOLERANCE if system.finest_level == 0 else 1e-3
    spares = [system.rest] if guess is None else [system.rest, system.start]
    unknowns, noise = _raced(system, points, start, spares, rough, _COLD_STEPS if guess is None else _WARM_STEPS)
    levels, progress = np.zeros(len(points), dtype=np.intp), np.ones(len(points))
    if np.count_nonzero(hard := np.isnan(noise)):
        unknowns[hard], noise[hard], progress[hard] = _follow_path(system, points[hard], rough)
    moving = np.flatnonzero(~np.isnan(noise))
    for level in range(1, system.finest_level + 1):
        if not moving.size:
            break
        here = system.linearise(unknowns[moving], points[moving], None, level)
        step, size = newton_step(here, 0.0)
        unknowns[moving], levels[moving] = here.moved(step), level
        if level >= _AMPLE_LEVEL:
            size = _consequence(here, step, unknowns[moving])
        unsettled = ~_settled(here, _largest(here.residual), size, TOLERANCE)
        far, moving = moving[unsettled & ~(size < _CLOSE)], moving[unsettled]
        if level == system.finest_level:
            noise[moving] = np.nan
        if far.size:
            unknowns[far], _ = _iterate(system, unknowns[far], points[far], None, level, _CLOSE, _POLISH_STEPS)
    return Roots(unknowns, noise, levels, progress)


def adjacent_roots(levels: Indices, system: System, points: Indices, guess: Array | None) -> Roots:
    """One step from the roots of equations that differ very little. `levels` has a quadrature for every point."""
    assert guess is not None
    unknowns, noise = guess.copy(), np.empty(len(points))
    for level in set(levels[points].tolist()):
        own = levels[points] == level
        here = system.linearise(guess[own], points[own], None, level)
        step, size = newton_step(here, 0.0)
        unknowns[own], noise[own] = here.moved(step), np.where(size < ADJACENT, here.noise, np.nan)
    return Roots(unknowns, noise, levels[points], np.ones(len(points)))


def nearby_roots(system: System, points: Indices, *guesses: Array) -> tuple[Array, Mask]:
    """The roots that a few steps reach, and where they do, for a system that may have none.

    Each guess has a row for every point of the system.
    """
    spares = [guess.__getitem__ for guess in guesses[1:]]
    unknowns, noise = _raced(system, points, guesses[0][points], spares, TOLERANCE, _COLD_STEPS)
    return unknowns, ~np.isnan(noise)


def _raced(
    system: System, points: Indices, start: Array, spares: Sequence[Start], tolerance: float, steps: int
) -> tuple[Array, Array]:
    """After these steps from `start`, the spare starts join in. The root is unique, so any of them may find it."""
    unknowns, noise = _iterate(system, start, points, None, 0, tolerance, steps)
    if np.count_nonzero(slow := np.isnan(noise)):
        points = points[slow]
        starts = [unknowns[slow], *(other for spare in spares if (other := spare(points)) is not None)]
        found, left = _iterate(
            system, np.vstack(starts), np.tile(points, len(starts)), None, 0, tolerance, _LATER_STEPS
        )
        winners = np.isnan(left).reshape(len(starts), -1).argmin(axis=0) * len(points) + np.arange(len(points))
        unknowns[slow], noise[slow] = found[winners], left[winners]
    return unknowns, noise


def _iterate(
    system: System, start: Array, points: Indices, progress: float | None, level: int, tolerance: float, limit: int
) -> tuple[Array, Array]:
    """Pseudo-transient continuation: fixed-point steps far from the root, and Newton's near it. As in `Roots`."""
    unknowns, noise = np.empty_like(start), np.full(len(points), np.nan)
    current, active = start, np.arange(len(points))
    previous, radius = np.zeros(start.shape), np.full(len(points), _LONGEST_STEP)
    longest = np.full(len(points), np.inf)
    for _ in range(limit):
        here = system.linearise(current, points, None if progress is None else np.full(len(points), progress), level)
        distance = _largest(here.residual)
        damping = 0.3 * np.minimum(distance, 1.0) ** 2
        step, size = newton_step(here, damping)
        if np.count_nonzero(size > 0.02 * radius):
            # A step that undoes the last one has overshot.
            reversal = np.vecdot(step + step + previous, previous) < 0.0
            radius = np.minimum(radius * (1.5 - reversal), _LONGEST_STEP)
            if np.count_nonzero(reversal):
                halved = np.maximum(_largest(previous[:, here.logarithms]) / 2, _LONGEST_STEP)
                longest = np.where(reversal, np.minimum(longest, halved), longest)
            step = _limited(here, step, size, damping, radius, longest)
        current, previous = here.moved(step), step
        settled = _settled(here, distance, size, tolerance)
        going = ~settled & np.isfinite(size)
        if np.count_nonzero(going) < len(going):
            unknowns[active], noise[active] = current, np.where(settled, here.noise, np.nan)
            if np.count_nonzero(going):  # a point that is here twice needs to settle only once
                is_done = np.zeros(points.max() + 1, dtype=bool)
                is_done[points[settled]] = True
                going &= ~is_done[points]
            if not np.count_nonzero(going):
                return unknowns, noise
            active, points = active[going], points[going]
            current, previous, radius, longest = current[going], step[going], radius[going], longest[going]
    unknowns[active] = current
    return unknowns, noise


def _limited(here: Linearisation, step: Array, size: Array, damping: Array, radius: Array, longest: Array) -> Array:
    """A step within `radius`, or within `longest` where the residual is huge."""
    # The determinant is positive at the root. Where it is not, Newton's step points away from there.
    if np.count_nonzero(folded := size > 1.0):
        folded &= np.linalg.det(_damped(here, damping)) < 0.0
    if np.count_nonzero(folded):
        step, size = newton_step(here, np.where(folded, 2.0, damping))
    excess = np.maximum(1.0, _largest(here.residual[:, here.logarithms]) / 8.0)
    stretch = np.minimum(excess**2, longest / radius)[:, None]
    length = np.maximum(_largest(step[:, here.logarithms]), 0.25 * size)  # the others may be in units that are short
    step *= np.minimum(1.0, (radius / length)[:, None] * stretch)
    # A variance that falls too fast leaves the means stranded in a tail, where nothing responds.
    step[:, here.variances] = np.maximum(step[:, here.variances], -1.5 * stretch)
    return step


def _follow_path(system: System, points: Indices, tolerance: float) -> tuple[Array, Array, Array]:
    count = len(points)
    anchor, noise = _iterate(system, system.start(points), points, 0.0, 0, _NEAR, _EASY_STEPS)
    unknowns, converged = anchor.copy(), np.zeros(count, dtype=bool)
    reached, stride = np.zeros(count), np.full(count, 0.05)
    last_size, tries = np.full(count, np.inf), np.zeros(count)
    travel = np.zeros_like(anchor)  # the steps of the present stride, added up
    active = np.flatnonzero(~np.isnan(noise))
    for _ in range(_PATH_STEPS):
        if not active.size:
            break
        goal = reached[active] + stride[active]
        goal[goal > 1 - 1e-10] = 1  # strides add up only to rounding
        here = system.linearise(unknowns[active], points[active], goal, 0)
        step, size = newton_step(here, 0.0)
        distance = _largest(here.residual)
        if here.effects is not None:
            size = np.fmin(size, _largest((here.effects @ step[..., None])[..., 0]))
        converged[active] = (goal == 1) & _settled(here, distance, size, tolerance)
        noise[active] = here.noise
        # One short step can mislead where the equations are ill-conditioned. Two that shrink fast do not.
        near = np.where(tries[active] > 0, np.clip(0.2 * last_size[active], _NEAR / 20, _NEAR), _NEAR / 20)
        arrived = (goal < 1) & _settled(here, distance, size, near)
        lost = ~(arrived | converged[active] | (size < np.minimum(0.9 * last_size[active], 40)))
        tries[active] += 1
        last_size[active] = size
        travel[active] += step * here.units

        ahead, back = active[arrived], active[lost]
        if ahead.size:  # carry on in the direction of the last stride
            anchor[ahead], covered = here.moved(step)[arrived], goal[arrived] - reached[ahead]
            reached[ahead] = goal[arrived]
            stride[ahead] = np.minimum(covered * np.where(tries[ahead] <= 3, 2, 1), 1 - reached[ahead] + 1e-8)
            travel[ahead] *= (stride[ahead] / covered)[:, None]
            step[arrived] += (travel[active] / here.units)[arrived]
        unknowns[active] = here.moved(step)
        unknowns[back], stride[back], travel[back] = anchor[back], (goal[lost] - reached[back]) / 3, 0
        restarted = active[arrived | lost]
        last_size[restarted], tries[restarted] = np.inf, 0
        active = active[~converged[active] & (stride[active] > 1e-9)]
    return (
        np.where(converged[:, None], unknowns, anchor),
        np.where(converged, noise, np.nan),
        np.fmax(reached, converged),
    )


def newton_step(here: Linearisation, damping: Array | float) -> tuple[Array, Array]:
    """The step and its size, which is NaN where there is none."""
    matrix = _damped(here, damping)
    try:
        step: Any = np.linalg.solve(matrix, here.residual[..., None])[..., 0]
    except np.linalg.LinAlgError:  # one singular point must not sink the others
        matrix[np.linalg.slogdet(matrix).sign == 0] = np.nan
        step = np.linalg.solve(matrix, here.residual[..., None])[..., 0]
    return step, _largest(step)


def _damped(here: Linearisation, damping: Array | float) -> Array:
    return here.matrix + np.multiply.outer(damping, _identity(here.matrix.shape[-1]))


def _consequence(here: Linearisation, step: Array, unknowns: Array) -> Array:
    """The size of a step, in which a tiny V counts for less: the curvature beside a knot has few digits."""
    weights = np.ones_like(step)
    weights[:, here.logarithms] = np.clip(1e3 * unknowns[:, here.logarithms], 1e-4, 1)
    weights[:, here.variances] = 1
    return _largest(step * weights)


def _settled(here: Linearisation, distance: Array, size: Array, tolerance: Array | float) -> Mask:
    settled: Mask = (size < tolerance) | ((size < 0.5) & (distance < here.noise))
    return settled


def _largest(rows: Array) -> Array:
    largest: Array = np.maximum.reduce(np.abs(rows.T, order="C"))  # NumPy is slow along a short last axis
    return largest


@cache
def _identity(size: int) -> Array:
    return np.eye(size)
