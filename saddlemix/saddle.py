"""Join the two generated halves into one system for Newton's method.

The loss half gives the conjugates, and the penalty half gives the order parameters back. This module knows no
equation: it chains the halves' Jacobians, and chooses the variables in which the steps are taken.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.balance import imbalance
from saddlemix.halves import Given, HalfModule, Linearised
from saddlemix.numerics.newton import Linearisation
from saddlemix.numerics.quadrature import FINEST_LEVEL

# A floor under Q, V and V̂ is a convex problem too: noise on the margins, a smoothed loss, and a ridge. A floor
# of 1 makes the problem easy. The least one changes no digit, but keeps logarithms finite where W vanishes.
LEAST_FLOOR = 1e-60
# A spread below this share of the bias could not be told from rounding in it.
RESOLUTION = 3e-12
PARAMETER = "parameter "  # before its name, in the data, for one that varies by point
_NUDGE = 1e-7
_EASY = {"alpha": 0.5, "lam": 1.0}


class Side(NamedTuple):
    module: HalfModule
    params: Given

    def values(self, given: Given) -> Given:
        """The parameters, with those that vary by point taken from `given`."""
        return {name: given.get(PARAMETER + name, value) for name, value in self.params.items()}


@dataclass(frozen=True)
class Layout:
    """Where each named array lies in a stack of them. One without an index takes a single row."""

    rows: Mapping[str, slice | int]
    size: int

    @classmethod
    def of(cls, sizes: Mapping[str, int | None]) -> "Layout":
        rows: dict[str, slice | int] = {}
        end = 0
        for name, size in sizes.items():
            rows[name] = end if size is None else slice(end, end + size)
            end += 1 if size is None else size
        return cls(rows, end)

    def split(self, stack: Array) -> dict[str, Array]:
        return {name: stack[rows] for name, rows in self.rows.items()}

    def marking(self, names: tuple[str, ...]) -> Indices:
        numbers = np.arange(self.size)
        return np.hstack([numbers[self.rows[name]] for name in names] or [numbers[:0]])


class Saddle:
    """The saddle-point equations at many points.

    `sizes` names the unknowns, in the loss half's order: each conjugate has the size of its partner, and each
    unknown beyond them has a condition. `data` holds all other inputs. The first positive unknown is a variance,
    and sets the scale of the signed ones.
    """

    def __init__(self, loss: Side, penalty: Side, sizes: Mapping[str, int | None], data: Given) -> None:
        self.loss, self.penalty, self.data = loss, penalty, data
        self.finest_level = 0 if loss.module.EXACT and penalty.module.EXACT else FINEST_LEVEL
        self.unknowns = Layout.of(sizes)
        self.conjugates = Layout.of(dict(zip(penalty.module.VARIABLES, sizes.values(), strict=False)))
        self.positive = self.unknowns.marking(loss.module.POSITIVE)
        self.variance = self.unknowns.marking(loss.module.POSITIVE[:1])
        self.curvature = self.unknowns.marking(loss.module.POSITIVE[1:])
        self.paired = self.conjugates.size
        self.identity = np.diag(np.arange(self.unknowns.size) < self.paired)[..., None] * 1.0

    def start(self, points: Indices) -> Array:
        unknowns = np.zeros((len(points), self.unknowns.size))
        unknowns[:, self.positive] = 1
        return unknowns

    def linearise(self, unknowns: Array, points: Indices, progress: Array | None, level: int) -> Linearisation:
        old, paired, positive = np.ascontiguousarray(unknowns.T), self.paired, self.positive
        given, floor = self._problem(points, progress)
        forces, matrix = self._loss_half(old, given, floor, level)
        new, response = self._penalty_half(given, level)
        force = self._force(given)
        resolution = self._resolution(old, forces, force)
        new[self.variance] += floor + resolution**2
        new[self.curvature] += floor

        # A positive unknown moves in logarithms. A signed one's unit is the move that changes the conjugates.
        spread = np.sqrt(old[self.variance].sum(axis=0))
        unit = spread + np.abs(old)
        unit[paired:] += 1 - 0.7 * np.abs(old[paired:])
        sensitivity = np.abs(matrix[positive] / forces[positive, None]).max(axis=0)
        for row in range(paired, len(old)):
            sensitivity[row] += matrix[row, row] / force
        unit = 1 / (1 / unit + sensitivity)
        unit[positive] = old[positive]

        matrix[:paired] = np.einsum("abn,bcn->acn", response, matrix[:paired])
        matrix *= unit
        if paired < len(old):
            self._balance_tails(given, old, unit, forces[paired], matrix[paired])
        scale, residual = unit.copy(), np.empty_like(old)
        scale[positive] = new[positive]
        residual[:paired] = new - old[:paired]
        for row in range(paired, len(old)):
            scale[row] = -(matrix[row, row] + np.abs(forces[row]) + 1e-300)
            residual[row] = forces[row]
        residual /= scale
        residual[positive] = np.log(new[positive] / old[positive])
        matrix = self.identity - matrix / scale[:, None]
        noise = 4e-15 * np.einsum("abn,bn->an", np.abs(matrix), np.abs(old) / unit).max(axis=0)
        noise += 2e-15 / RESOLUTION * resolution / spread

        def moved(step: Array) -> Array:
            grown = old[positive] * np.exp(step.T[positive])
            # Signed unknowns move in proportion to the spread, which is exact when everything only rescales.
            growth = np.minimum(0.5 * np.log(grown[: len(self.variance)].sum(axis=0) / spread**2), 4) + 1e-300
            result = old + step.T * unit * (np.expm1(growth) / growth)
            result[positive] = grown
            return np.transpose(result)

        return Linearisation(residual.T, matrix.transpose(2, 0, 1), noise, moved)

    def observe(self, unknowns: Array, points: Indices, level: int) -> dict[str, Any]:
        """The order parameters, their conjugates and the observables, at a root.

        Also `floored`, where the variance is close to its floor, `force`, the size of the terms in a condition,
        and `doubt`, how far rounding in those terms could move the first unknown that has a condition. It is NaN where
        the root is the floors' doing.
        """
        old = unknowns.T.copy()
        given, floor = self._problem(points, None)
        given.update(self.unknowns.split(old))
        of_loss = self.loss.module.observables(given, self.loss.values(given), level)
        forces = np.empty((self.paired, len(points)))
        for name, rows in self.conjugates.rows.items():
            forces[rows] = of_loss[name]
        self._adopt(forces, given, floor)
        least_variance, force = old[self.variance].min(axis=0), self._force(given)
        share = (floor + self._resolution(old, forces, force) ** 2) / least_variance
        doubt = 4e-16 * force / forces[self.curvature].sum(axis=0) * (self.paired < len(old))
        if ((share > 1e-12) | (doubt > 1e-11 * np.sqrt(least_variance))).any():
            _, matrix = self._loss_half(old, given, floor, level)
            new, _ = self._penalty_half(given, level)  # one fixed-point step takes the floor out again
            new[self.positive] += LEAST_FLOOR**2
            old[: self.paired] = np.where(share > 1e-12, new, old[: self.paired])
            if self.paired < len(old):
                doubt = self._sharpen(old, given, matrix[self.paired])
            of_loss = self.loss.module.observables(given, self.loss.values(given), level)
        of_penalty = self.penalty.module.observables(given, self.penalty.values(given), level)
        # Where the risk has no minimum, V runs away until the floor under its conjugate stops it.
        doubt = np.where(LEAST_FLOOR * old[self.curvature].sum(axis=0) > 1e-12, np.nan, doubt)
        extras = {"floored": share > 1e-6, "force": force, "doubt": doubt}
        return {
            **of_loss,
            **of_penalty,
            **given,
            **extras,
            "free_energy": of_loss["free_energy"] + of_penalty["free_energy"],
        }

    def _sharpen(self, old: Array, given: Given, gradient: Array) -> Array:
        """Return the doubt in the first unknown with a condition, after removing it where that can be done."""
        paired = self.paired
        doubt: Array = 4e-16 * self._force(given) / gradient[paired]
        blurred = doubt > 1e-9 * np.sqrt(old[self.variance].min(axis=0))
        if blurred.any():
            # Where everything is tiny, the condition is linear, and its constant term is 0 rather than rounding.
            linear = -np.einsum("an,an->n", gradient[:paired], old[:paired]) / gradient[paired]
            tiny = blurred & (np.abs(old).max(axis=0) < 1e-8) & (np.abs(old[paired] - linear) < 1e-13) & (doubt < 1e-12)
            old[paired, tiny], doubt[tiny] = linear[tiny], 0
            if tails := self.loss.module.tails:
                doubt[np.isfinite(imbalance(tails(given, self.loss.values(given), 0)))] = 4e-16
        return doubt

    def _resolution(self, old: Array, forces: Array, force: Array) -> Array | float:
        """The least spread that rounding in the bias allows. It counts only where that sits on a kink."""
        if self.paired == len(old):
            return 0.0
        size = np.abs(old[self.paired])
        stiffness = size * forces[self.curvature].sum(axis=0)  # on a kink, this grows as 1/spread
        least: Array = RESOLUTION * size * (stiffness / (stiffness + 1e3 * force)) ** 4
        return least

    def _force(self, given: Given) -> Array:
        """A bound on the terms of a condition, from their mean square, which is a conjugate."""
        force: Array = np.sqrt(given.get("alpha", 1) * given[self.penalty.module.VARIABLES[1]].sum(axis=0))
        return force

    def _problem(self, points: Indices, progress: Array | None) -> tuple[dict[str, Any], Array | float]:
        given = _at(self.data, points)
        if progress is None:
            return given, LEAST_FLOOR
        # First travel with the floor high, so that the path crosses no sharp transition. Then lower the floor.
        travelled, lowered = np.minimum(4 * progress, 1), np.maximum(4 * progress - 1, 0) / 3
        for name in _EASY.keys() & given.keys():
            given[name] = _EASY[name] ** (1 - travelled) * given[name] ** travelled
        return given, LEAST_FLOOR**lowered

    def _loss_half(self, old: Array, given: dict[str, Any], floor: Array | float, level: int) -> tuple[Array, Array]:
        """The conjugates and conditions, with their Jacobian. Adds the unknowns and conjugates to `given`."""
        given.update(self.unknowns.split(old))
        equations = self.loss.module.equations(given, self.loss.values(given), level)
        forces, jacobian = stacked(equations, self.unknowns, old.shape[1])
        self._adopt(forces, given, floor)
        return forces, jacobian

    def _adopt(self, forces: Array, given: dict[str, Any], floor: Array | float) -> None:
        forces[self.variance] += LEAST_FLOOR**2
        forces[self.curvature] += floor
        given.update(self.conjugates.split(forces))

    def _balance_tails(self, given: Given, old: Array, unit: Array, value: Array, gradient: Array) -> None:
        """Where the first condition is flat, overwrite its value and gradient with those of `imbalance`."""
        tails = self.loss.module.tails
        if tails is None:
            return
        # A cheap sieve: in a flat condition the forces are far larger than their change over a unit step.
        points = np.flatnonzero(np.abs(value) + np.abs(gradient[self.paired]) < 0.1 * self._force(given))
        if not points.size:
            return
        nudges = _NUDGE * np.eye(len(old), len(old) + 1, k=1)[..., None] * unit[:, None, points]
        nudged = (old[:, None, points] + nudges).reshape(len(old), -1)
        inputs = _at(given, np.tile(points, len(old) + 1)) | self.unknowns.split(nudged)
        balance = imbalance(tails(inputs, self.loss.values(inputs), 0)).reshape(-1, len(points))
        flat = np.isfinite(balance).all(axis=0)
        value[points[flat]] = balance[0, flat]
        gradient[:, points[flat]] = (balance[1:, flat] - balance[0, flat]) / _NUDGE

    def _penalty_half(self, given: Given, level: int) -> tuple[Array, Array]:
        equations = self.penalty.module.equations(given, self.penalty.values(given), level)
        return stacked(equations, self.conjugates, given[self.penalty.module.VARIABLES[0]].shape[-1])


def _at(given: Given, points: Indices) -> dict[str, Any]:
    return {name: value if value.shape[-1] == 1 else value[..., points] for name, value in given.items()}


def stacked(equations: Linearised, layout: Layout, count: int, kind: type = float) -> tuple[Array, Array]:
    """Blocks beyond the layout are left out: they belong to a variable that is held fixed."""
    values: Array = np.empty((layout.size, count), kind)
    jacobian: Array = np.empty((layout.size, layout.size, count), kind)
    places = layout.rows.values()
    for rows, value, blocks in zip(places, equations.values, equations.jacobian, strict=False):
        values[rows] = value
        for columns, block in zip(places, blocks, strict=False):
            jacobian[rows, columns] = block
    return values, jacobian
