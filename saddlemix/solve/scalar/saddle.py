"""Join the two generated halves into one system for Newton's method.

The loss half gives the conjugates, and the penalty half gives the order parameters back. This module knows no
equation: it chains the halves' Jacobians, and chooses the variables in which the steps are taken.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import exprel

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Given, HalfModule, Linearised, at_points
from saddlemix.numerics.chain import product
from saddlemix.numerics.layout import Layout
from saddlemix.numerics.newton import Linearisation
from saddlemix.numerics.quadrature import FINEST_LEVEL
from saddlemix.solve.scalar.condition import ROUNDING, Condition

# A floor under Q, V and V̂ is a convex problem too: noise on the margins, a smoothed loss, and a ridge. A floor
# of 1 makes the problem easy. The least one changes no digit, but keeps logarithms finite where W vanishes.
LEAST_FLOOR = 1e-60
# A spread below this share of the bias could not be told from rounding in it.
RESOLUTION = 3e-12
_NARROW = 1e-3  # a spread above this share is not changed by that in any digit
PARAMETER = "parameter "  # before its name, in the data, for one that varies by point
DIAGNOSTICS = ("floored", "unbounded", "curvature", "force", "bias_rounding", "level")  # see `Saddle.observe`
_EASY = {"alpha": 0.5, "lam": 1.0}


class Side(NamedTuple):
    module: HalfModule
    params: Given

    def values(self, given: Given) -> Given:
        """The parameters, with those that vary by point taken from `given`."""
        return {name: given.get(PARAMETER + name, value) for name, value in self.params.items()}


class Saddle:
    """The saddle-point equations at many points.

    `sizes` names the unknowns, in the loss half's order: each conjugate has the size of its partner, and each
    unknown beyond them has a condition. `data` holds all other inputs. The first positive unknown is a variance,
    and sets the scale of the signed ones.
    """

    def __init__(self, loss: Side, penalty: Side, sizes: Mapping[str, int | None], data: Given) -> None:
        self.loss, self.penalty, self.sizes, self.data = loss, penalty, sizes, data
        self.kink: Callable[[], float | None] = lambda: None  # asked only where a cold start has failed
        self.finest_level = 0 if loss.module.EXACT and penalty.module.EXACT else FINEST_LEVEL
        self.unknowns = Layout.of(sizes)
        self.conjugates = Layout.of(dict(zip(penalty.module.VARIABLES, sizes.values(), strict=False)))
        self.positive = self.unknowns.marking(loss.module.POSITIVE)
        self.variance = self.unknowns.marking(loss.module.POSITIVE[:1])
        self.curvature = self.unknowns.marking(loss.module.POSITIVE[1:])
        self.paired, self.variances = self.conjugates.size, sizes[loss.module.POSITIVE[0]] or 1
        self.identity = np.eye(self.unknowns.size)[..., None]
        self.identity[self.paired :] = 0

    def start(self, points: Indices) -> Array:
        return self.start_at(points, 1, 3)

    def rest(self, points: Indices) -> Array | None:
        """W = 0, with the bias on a kink of the loss."""
        if (bias := self.kink()) is None:
            return None
        return self.start_at(points, RESOLUTION * bias or LEAST_FLOOR**0.5, 1e-15 if bias else LEAST_FLOOR**0.5, bias)

    def start_at(self, points: Indices, spread: Array | float, V: Array | float, bias: float = 0.0) -> Array:
        """Unknowns with no signal, and these values for all the others of each kind."""
        unknowns = np.zeros((len(points), self.unknowns.size))
        unknowns[:, self.variance], unknowns[:, self.curvature], unknowns[:, self.paired :] = spread**2, V, bias
        return unknowns

    def after_one_pass(self, points: Indices, start: Array | None = None) -> Array:
        """A fixed-point step, by default from the cold start."""
        unknowns, given = (self.start(points) if start is None else start).T.copy(), self.data_at(points)
        self.loss_half(unknowns, given, LEAST_FLOOR, 0)
        unknowns[: self.paired] = self.penalty_half(given, 0)[0]
        unknowns[self.positive] += LEAST_FLOOR
        return unknowns.T

    def linearise(self, unknowns: Array, points: Indices, progress: Array | None, level: int) -> Linearisation:
        old, positive = np.ascontiguousarray(unknowns.T), self.positive
        given, floor = self.problem_at(points, progress)
        if progress is None:
            found = self.run(Saddle.equations, given, level, old=old, floor=floor)
        else:
            forces, matrix = self.loss_half(old, given, floor, level)
            stiff = matrix[positive] / forces[positive, None]
            found = self.run(Saddle.joined, given, level, old=old, floor=floor, forces=forces, matrix=matrix)
        unit, spread = found["unit"], found["spread"]

        def moved(step: Array) -> Array:
            grown = old[positive] * np.exp(step.T[positive])
            # Signed unknowns move in proportion to the spread, which is exact when everything only rescales.
            widened = _spread(grown[: self.variances]) / spread
            result: Array = old + step.T * unit * exprel(np.minimum(np.log(widened), 4.0))
            result[positive] = grown
            return result.T

        matrix = found["matrix"].transpose(2, 0, 1)
        here = Linearisation(found["residual"].T, matrix, found["noise"], moved, positive, self.variance)
        if progress is None:
            return here
        widest, units = spread + np.abs(old), unit / spread
        widest[positive], units[positive] = old[positive], 1
        effects = np.vstack([stiff * unit, found["matrix"][self.paired :], self.identity * unit / widest])
        return here._replace(effects=effects.transpose(2, 0, 1), units=units.T)

    def observe(self, unknowns: Array, points: Indices, level: int, shift: Array | None = None) -> dict[str, Any]:
        """The inputs, the order parameters, their conjugates plus any `shift`, and the observables, at a root.

        Also `floored`, where the variance is close to its floor, `unbounded`, where only the floor under V̂ stops V
        from growing, `curvature`, the sum of V̂, `force`, the size of the terms in a condition, and `bias_rounding`,
        how far rounding in those terms could move the first unknown that has a condition.
        """
        given, _ = self.problem_at(points, None)
        if shift is not None:
            return {**given, **self.observables(given, level, unknowns.T.copy(), shift)}
        return {**given, **self.run(Saddle.observables, given, level, old=unknowns.T.copy())}

    def data_at(self, points: Indices) -> dict[str, Any]:
        return at_points(self.data, points)

    def run(self, stage: Callable[..., Given], given: dict[str, Any], level: int, **arrays: Any) -> Given:
        """Run one of the next three methods. `SinglePointSaddle` unrolls them, which limits how they may branch."""
        return stage(self, given, level, **arrays)

    def equations(self, given: dict[str, Any], level: int, old: Array, floor: Array | float) -> Given:
        forces, matrix = self.loss_half(old, given, floor, level)
        return self.run(Saddle.joined, given, level, old=old, floor=floor, forces=forces, matrix=matrix)

    def joined(
        self, given: dict[str, Any], level: int, old: Array, floor: Array | float, forces: Array, matrix: Array
    ) -> Given:
        """Pass the loss half's results through the penalty half, and scale the equations for Newton's method."""
        paired, positive = self.paired, self.positive
        new, response = self.penalty_half(given, level)
        new[positive] += floor
        size, spread, force = np.abs(old), _spread(old[self.variance]), self.force(given)
        resolution: Array | float = 0.0
        if paired < len(old) and np.count_nonzero(spread < _NARROW * size[paired]):
            resolution = self._resolution(old, forces, force)
            new[self.variance] += resolution**2

        # A positive unknown moves in logarithms. A signed one's unit is the move that changes the conjugates.
        widest = spread + size
        sensitivity = np.maximum.reduce(np.abs(matrix[positive] / forces[positive, None]))
        for row in range(paired, len(old)):
            widest[row] = spread + 0.3 * size[row] + 1.0
            sensitivity[row] += matrix[row, row] / force
        unit = np.reciprocal(np.reciprocal(widest) + sensitivity)
        unit[positive] = old[positive]

        matrix[:paired] = product(response, matrix[:paired])
        if paired < len(old):
            Condition(self, given, level, old, force).mend(forces[paired], matrix, unit, new)
        matrix *= unit
        scale, residual = unit.copy(), forces.copy()
        # Where the spread is about to grow fast, the signed unknowns must not use up the whole step.
        scale[:paired] *= np.maximum(1.0, 0.1 * _spread(new[self.variance]) / spread)
        scale[positive] = new[positive]
        residual[:paired] = new - old[:paired]
        for row in range(paired, len(old)):
            scale[row] = -1e-300 - matrix[row, row] - np.abs(forces[row])
        residual /= scale
        residual[positive] = np.log(new[positive] / old[positive])
        matrix = self.identity - matrix / scale[:, None]
        noise = 4e-15 * np.maximum.reduce(np.einsum("abn,bn->an", np.abs(matrix), size / unit))
        noise += 2e-15 / RESOLUTION * resolution / spread

        return {"residual": residual, "matrix": matrix, "noise": noise, "unit": unit, "scale": scale, "spread": spread}

    def observables(self, given: dict[str, Any], level: int, old: Array, shift: Array | float = 0.0) -> Given:
        floor = LEAST_FLOOR
        given.update(self.unknowns.split(old))
        of_loss = self.loss.module.observables(given, self.loss.values(given), level)
        forces = self.conjugates_of(of_loss, given, level, old) + shift
        self._adopt(forces, given, floor)
        least_variance, force = old[self.variance].min(axis=0), self.force(given)
        share = (floor + self._resolution(old, forces, force) ** 2) / least_variance
        curvature = forces[self.curvature].sum(axis=0)
        bias_rounding = ROUNDING * force / curvature * (self.paired < len(old))
        if np.count_nonzero((share > 1e-12) | (bias_rounding > 1e-11 * np.sqrt(least_variance))):
            forces, matrix = self.loss_half(old, given, floor, level)
            new, _ = self.penalty_half(given, level)  # one fixed-point step takes the floor out again
            new[self.positive] += LEAST_FLOOR**2
            old[: self.paired] = np.where(share > 1e-12, new, old[: self.paired])
            if self.paired < len(old):
                condition = Condition(self, given, level, old, self.force(given))
                bias_rounding = condition.sharpen(matrix[self.paired, self.paired])
            of_loss = self.loss.module.observables(given, self.loss.values(given), level)
        of_penalty = self.penalty.module.observables(given, self.penalty.values(given), level)
        extras = {"floored": share > 1e-6, "force": force, "bias_rounding": bias_rounding, "curvature": curvature}
        extras["unbounded"] = LEAST_FLOOR * old[self.curvature].sum(axis=0) > 1e-12
        return {
            **of_loss,
            **of_penalty,
            **self.unknowns.split(old),
            **self.conjugates.split(forces),
            **extras,
            "free_energy": of_loss["free_energy"] + of_penalty["free_energy"],
        }

    def _resolution(self, old: Array, forces: Array, force: Array) -> Array | float:
        """The least spread that rounding in the bias allows. It counts only where that sits on a kink."""
        if self.paired == len(old):
            return 0.0
        size = np.abs(old[self.paired])
        stiffness = size * forces[self.curvature].sum(axis=0)  # on a kink, this grows as 1/spread
        least: Array = RESOLUTION * size * (stiffness / (stiffness + 1e3 * force)) ** 4
        return least

    def force(self, given: Given) -> Array:
        """A bound on the terms of a condition, from their mean square, which is a conjugate."""
        force: Array = np.sqrt(given.get("alpha", 1) * np.add.reduce(given[self.penalty.module.VARIABLES[1]]))
        return force

    def problem_at(self, points: Indices, progress: Array | None) -> tuple[dict[str, Any], Array | float]:
        given = self.data_at(points)
        if progress is None:
            return given, LEAST_FLOOR
        # First travel with the floor high, so that the path crosses no sharp transition. Then lower the floor.
        travelled, lowered = np.minimum(4 * progress, 1), np.maximum(4 * progress - 1, 0) / 3
        for name in _EASY.keys() & given.keys():
            given[name] = _EASY[name] ** (1 - travelled) * given[name] ** travelled
        floor = LEAST_FLOOR**lowered
        if "C" in given:  # each kind of sample feels the floor in full, however small its own variance
            given["C"] = given["C"] * np.maximum(1, floor / given["C"].sum(axis=1, keepdims=True))
        return given, floor

    def loss_half(self, old: Array, given: dict[str, Any], floor: Array | float, level: int) -> tuple[Array, Array]:
        """The conjugates and conditions, with their Jacobian. Adds the unknowns and conjugates to `given`."""
        given.update(self.unknowns.split(old))
        forces, jacobian = self.loss_equations(given, level)
        self._adopt(forces, given, floor)
        return forces, jacobian

    def loss_equations(self, given: dict[str, Any], level: int) -> Linearised:
        forces, jacobian = self.loss.module.equations(given, self.loss.values(given), level)
        size = self.unknowns.size  # a variable beyond the unknowns is held fixed
        return Linearised(forces[:size], jacobian[:size, :size])

    def conjugates_of(self, observables: Given, given: dict[str, Any], level: int, old: Array) -> Array:
        forces = np.empty_like(old[: self.paired])
        for name, rows in self.conjugates.rows.items():
            forces[rows] = observables[name]
        return forces

    def _adopt(self, forces: Array, given: dict[str, Any], floor: Array | float) -> None:
        forces[self.variance] += LEAST_FLOOR**2
        forces[self.curvature] += floor
        given.update(self.conjugates.split(forces))

    def penalty_half(self, given: Given, level: int) -> tuple[Array, Array]:
        return self.penalty.module.equations(given, self.penalty.values(given), level)


def _spread(variances: Array) -> Array:
    total: Array = np.add.reduce(variances)
    return np.sqrt(total)
