"""Find each root with a coarse quadrature, then follow it through finer ones until its observables stay put."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.numerics.newton import ADJACENT, find_roots
from saddlemix.results.results import OBSERVABLES
from saddlemix.solve.many_class.saddle import MatrixSaddle

DEFAULT_ACCURACY = 1e-4
_CHEAP = 30_000  # the cost of a level up to which every observable is held to the default, not just the test error
_ROUGH = 2e-3  # the change allowed in the others after that. The error that is left is a third of it or less.
_AT_WORST = 1e-2  # and at the finest level
MOST_DRIFT = 6e-3  # at α = ∞, where the risk of distant classes hardly depends on the size of W
_MOST_JACOBIANS = 6
# A quadrature can be too coarse to have a root at all. So many levels are tried as a start, and more up to this cost.
_BASES, _DEAREST_BASE = 3, 300_000


class Refined(NamedTuple):
    """A row for each point. Those that failed are NaN."""

    unknowns: Array
    observables: Array  # the test error, and those that were named
    accuracy: Array
    level: Array  # of the quadrature


def refined_roots(
    system: MatrixSaddle,
    points: Indices,
    test_error: Callable[[Array], Array],
    accuracy: float | None,
    names: Sequence[str] = OBSERVABLES[1:],
) -> Refined:
    shapes = (system.layout.size,), (1 + len(names),), (), ()
    result = Refined(*(np.full((len(points), *shape), np.nan) for shape in shapes))
    rows = np.arange(len(points))
    for base in range(max(system.levels - 1, 1)):
        if not rows.size or (base >= _BASES and system.cost(base) > _DEAREST_BASE):
            break
        roots = find_roots(coarse := replace(system, base=base), points[rows])
        for form, suited in coarse.forms(roots.unknowns):
            if (found := suited & roots.converged).any():
                parts = _refined(form, points[rows[found]], roots.unknowns[found], test_error, accuracy, names)
                for whole, part in zip(result, parts, strict=True):
                    whole[rows[found]] = part
        rows = rows[np.isnan(result.observables[rows, 1 + names.index("free_energy")])]
    return result


def adjacent_roots(
    system: MatrixSaddle, points: Indices, start: Array, levels: Indices, test_error: Callable[[Array], Array]
) -> Refined:
    """From the roots of equations that differ very little, each on a quadrature of its own."""
    unknowns, values = start.copy(), np.full((len(points), len(OBSERVABLES)), np.nan)
    for (form, suited), level in product(system.forms(start), set(levels.tolist())):
        if (rows := np.flatnonzero(suited & (levels == level))).size:
            if not form.penalty.finest_level:  # a derivative needs fewer digits, but a kink's is rougher than its mean
                level = max(level - 1, min(level, 1))
            correct = form.corrector(unknowns[rows], points[rows], min(level, 1))
            for _ in range(2 if level else 3):  # the observables are read before a step
                step, unknowns[rows], found = correct(unknowns[rows], np.arange(len(rows)), level)
            columns = [np.ravel(found[name]) + np.zeros(len(rows)) for name in OBSERVABLES[1:]]
            values[rows] = np.column_stack([test_error(unknowns[rows]), *columns])
            values[rows[~(np.abs(step).max(axis=1) < ADJACENT**2)]] = np.nan
    return Refined(unknowns, values, 0 * values.sum(axis=1), levels.astype(float))


def _refined(
    system: MatrixSaddle,
    points: Indices,
    unknowns: Array,
    test_error: Callable[[Array], Array],
    accuracy: float | None,
    names: Sequence[str],
) -> Refined:
    if not system.levels:
        unknowns, values = _polished(system, points, unknowns, 0, np.inf, test_error, names)
        return Refined(unknowns, values, 0 * values.sum(axis=1), np.zeros(len(points)))
    target, of_energy, levels = accuracy or DEFAULT_ACCURACY, 1 + names.index("free_energy"), np.zeros(len(points))
    values, errors = np.full((len(points), 1 + len(names)), np.nan), np.full(len(points), np.nan)
    values[:, 0] = test_error(unknowns)
    last_change, rows = np.zeros(len(points)), np.arange(len(points))
    for level in range(system.base + 1, system.levels + 1):
        before, spread = values[rows], system.spread(unknowns[rows])
        costly = level == system.levels or system.cost(level + 1) > _CHEAP
        # The test error is read after the last step, and only the other observables before it.
        tolerance = _ROUGH / 4 if costly and accuracy is None else target
        unknowns[rows], values[rows] = _polished(
            system, points[rows], unknowns[rows], level, tolerance, test_error, names
        )
        changes = np.abs(values[rows] - before)
        changes[:, of_energy] *= system.reports_energy
        energy = np.abs(values[rows, of_energy])
        settled = (changes[:, of_energy] <= _ROUGH * energy) | (accuracy is not None)
        changes[:, of_energy] /= np.maximum(energy, 1)
        # Two levels can agree by luck, so the change before theirs counts too, at the rate at which errors fall.
        last_change[rows], changes[:, 0] = changes[:, 0], np.maximum(changes[:, 0], last_change[rows] / 8)
        worst = changes.max(axis=1)
        settled &= worst < (_ROUGH if costly and accuracy is None else target)
        if level == system.levels and accuracy is None:
            settled = worst < _AT_WORST
        drift = np.abs(system.spread(unknowns[rows]) / spread - 1)
        done = settled & (changes[:, 0] < target) & ~(drift > system.most_drift)
        errors[rows[done]], levels[rows] = worst[done], level
        lost = np.isnan(values[rows, 1]) & np.isnan(before[:, 1]) & (level > system.base + 1)
        rows = rows[~done & ~lost & np.isfinite(unknowns[rows]).all(axis=1)]
        if not rows.size:
            break
    return Refined(unknowns, values, errors, levels)


def _polished(
    system: MatrixSaddle,
    points: Indices,
    start: Array,
    level: int,
    tolerance: float,
    test_error: Callable[[Array], Array],
    names: Sequence[str],
) -> tuple[Array, Array]:
    """The root at this level and its observables. The Jacobian comes from a cheaper level while that serves."""
    unknowns, values = start.copy(), np.full((len(points), 1 + len(names)), np.nan)
    rows = np.arange(len(points))
    for coarser, steps in [(max(min(level - 1, 2), 0), 4), *[(level, 2)] * _MOST_JACOBIANS]:
        correct, own = system.corrector(unknowns[rows], points[rows], coarser), np.arange(len(rows))
        for _ in range(steps):
            step, unknowns[rows], found = correct(unknowns[rows], own, level)
            settled = np.abs(step).max(axis=1) < tolerance
            for column, name in enumerate(names, start=1):
                values[rows[settled], column] = np.broadcast_to(np.ravel(found[name]), len(rows))[settled]
            going = ~settled & np.isfinite(step).all(axis=1)
            rows, own = rows[going], own[going]
            if not rows.size:
                break
        if not rows.size:
            break
    values[:, 0] = test_error(unknowns)
    return unknowns, values
