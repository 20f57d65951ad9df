"""Join a loss half and a penalty half with matrix order parameters into one system for Newton's method.

This module knows no equation. It passes a basis of changes through the halves' differentials, and takes its steps
in the logarithms of Q and V, which keeps them positive definite.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.halves import Given
from saddlemix.numerics import cubature
from saddlemix.numerics.newton import Linearisation, newton_step
from saddlemix.numerics.stacks import eigen, inverse, shifted, spectral, total, trace
from saddlemix.solve.many_class.averages import Average, Sampler
from saddlemix.solve.many_class.modules import MatrixModule

# Q may be singular, so the logarithm is that of Q plus this share of its trace. No root moves.
_PADDING = 1e-6
_WIDE = 1.0  # the least eigenvalue of a Q that counts as large
_FAINT = 0.1  # a spread
_LEAST_RATIO = 1e-12  # of a new Q or V to the old one


class Half(Protocol):
    """Either half of the equations. `MatrixModule` says what goes in and out."""

    @property
    def sites(self) -> int:
        """How many kinds of samples, or of coordinates, it sums over."""

    @property
    def finest_level(self) -> int:
        """0 if it is exact."""

    def cost(self, level: int) -> int:
        """Roughly how many numbers one point handles."""

    def equations(self, given: Given, level: int) -> Given: ...

    def linearised(self, given: Given, level: int) -> Given: ...


@dataclass(frozen=True)
class GeneratedHalf:
    module: MatrixModule
    data: Given  # all inputs but the variables, alpha and lam
    sites: int
    sampler: Sampler | None = None
    floor: float = 0.0  # under the Q and V that it gives, which keeps their logarithms finite where W vanishes

    @property
    def finest_level(self) -> int:
        return 0 if self.sampler is None else cubature.finest_level(self.sampler.dimension)

    def cost(self, level: int) -> int:
        if self.sampler is None:
            return self.sites
        return self.sites * self.sampler.dimension * cubature.node_count(self.sampler.dimension, level)

    def equations(self, given: Given, level: int) -> Given:
        return self._floored(self.module.equations(self._inputs(given, level)), "new_Q", "new_V")

    def linearised(self, given: Given, level: int) -> Given:
        return self._floored(self.module.linearised(self._inputs(given, level)), "Q", "V")

    def _floored(self, results: Given, *names: str) -> Given:
        def raised(values: Array) -> Array:
            return np.maximum(values, 0) + self.floor  # a sample of a far tail need not be positive definite

        return {**results, **{name: spectral(raised, results[name]) for name in names if self.floor}}

    def _inputs(self, given: Given, level: int) -> Given:
        return {**self.data, **given, "average": self.sampler and Average(self.sampler, level)}


@dataclass(frozen=True)
class Layout:
    """m is outputs × means. There are `covariances` each of Q and V, which are stored as upper triangles."""

    outputs: int
    means: int
    covariances: int
    bias: bool

    @property
    def ends(self) -> Indices:
        triangles = self.covariances * self.outputs * (self.outputs + 1) // 2
        return np.cumsum([self.outputs * self.means, triangles, triangles, self.outputs * self.bias])

    def split(self, flat: Array) -> dict[str, Array]:
        m, *triangles, b = np.split(flat, self.ends[:-1], axis=-1)
        lead, places = flat.shape[:-1], np.zeros((self.outputs, self.outputs), dtype=np.intp)
        rows, columns = np.triu_indices(self.outputs)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        Q, V = (part.reshape(*lead, self.covariances, -1)[..., places] for part in triangles)
        b = b if self.bias else np.zeros((*lead, self.outputs))
        return {"m": m.reshape(*lead, 1, self.outputs, -1), "Q": Q, "V": V, "b": b[..., None, :, None]}

    def joined(self, parts: Given) -> Array:
        lead, upper = parts["m"].shape[:-3], np.triu_indices(self.outputs)
        pieces = [parts["m"], parts["Q"][..., *upper], parts["V"][..., *upper], *([parts["b"]] if self.bias else [])]
        return np.concatenate([piece.reshape(*lead, -1) for piece in pieces], axis=-1)

    def cold_start(self, count: int) -> Array:
        zeros = self.split(np.zeros((count, self.ends[-1])))
        return self.joined(zeros | {name: shifted(zeros[name], 1.0) for name in "QV"})


class Evaluation(NamedTuple):
    step: Array  # Newton's
    unknowns: Array  # after it
    observables: Given  # before it


class Chart:
    """Coordinates around the unknowns, in which a step of 1 is a large one."""

    def __init__(self, layout: Layout, unknowns: Array) -> None:
        self.layout, self.at = layout, layout.split(unknowns)
        self.roots = {name: spectral(np.sqrt, _padded(self.at[name])) for name in "QV"}
        self.spread = _spread(self.at["Q"])
        self.units = {"m": self.spread + np.abs(self.at["m"]).max(axis=(-2, -1), keepdims=True), "b": 1 + self.spread}

    def changes(self, steps: Array) -> Given:
        """The differentials of the unknowns."""
        parts = self.layout.split(steps)
        changes = {f"d{name}": unit * parts[name] for name, unit in self.units.items()}
        return changes | {f"d{name}": _unpadded(root @ parts[name] @ root) for name, root in self.roots.items()}

    def moved(self, step: Array) -> Array:
        parts = self.layout.split(step)
        new = {name: _unpadded(root @ spectral(np.exp, parts[name]) @ root) for name, root in self.roots.items()}
        # Signed unknowns move in proportion to the spread, which is exact when everything only rescales.
        growth = np.log(_spread(new["Q"]) / self.spread) + 1e-300
        new |= {
            name: self.at[name] + parts[name] * unit * np.expm1(growth) / growth for name, unit in self.units.items()
        }
        return self.layout.joined(new)

    def towards(self, new: Given) -> tuple[dict[str, Array], Callable[[Given], dict[str, Array]]]:
        """The step to new order parameters, and its differential, which is exact where the step is 0."""
        step, whiteners = {"m": (new["m"] - self.at["m"]) / self.units["m"]}, {}
        for name, root in self.roots.items():
            whitener = inverse(root)
            ratios, vectors = eigen(whitener @ _padded(new[name]) @ whitener)
            ratios = np.maximum(ratios, _LEAST_RATIO * np.maximum(ratios[..., -1:], 1e-250))
            step[name] = (vectors * np.log(ratios)) @ vectors.mT
            whiteners[name] = (vectors / np.sqrt(ratios)) @ vectors.mT @ whitener

        def change(moved: Given) -> dict[str, Array]:
            matrices = {name: side @ _padded(moved[f"d{name}"]) @ side.mT for name, side in whiteners.items()}
            return matrices | {"m": moved["dm"] / self.units["m"]}

        return step, change


@dataclass
class MatrixSaddle:
    """The saddle-point equations at many points. `find_roots` sees the one quadrature of level `base`."""

    loss: Half
    penalty: Half
    layout: Layout
    alpha: Array
    lam: Array
    easy: Given  # for each point, the alpha and lam from which a path to it starts
    aligned: Callable[[Array, int], Array] | None = None  # the α that a level is to use
    sharp_loss: Half | None = None  # the same equations, in a form that is quicker to integrate where Q is large
    origin: Array | None = None  # for each point, unknowns that replace the cold start
    reports_energy: bool = True  # that of a fitted branch is not, so the refinement need not wait for it
    base: int = 0
    finest_level: int = 0

    @property
    def levels(self) -> int:
        """The finest level that both halves have, or 0 if they are exact."""
        return min((half.finest_level for half in (self.loss, self.penalty) if half.finest_level), default=0)

    def cost(self, level: int) -> int:
        return self.loss.cost(level) + self.penalty.cost(level)

    def forms(self, unknowns: Array) -> Iterator[tuple["MatrixSaddle", Mask]]:
        """This system in each of its forms, with the rows of `unknowns` that it suits."""
        wide = eigen(self.layout.split(unknowns)["Q"])[0].min(axis=(1, 2, 3)) > _WIDE
        yield self, ~wide
        yield replace(self, loss=self.sharp_loss or self.loss), wide

    def start(self, points: Indices) -> Array:
        return self.layout.cold_start(len(points)) if self.origin is None else self.origin[points]

    def rest(self, points: Indices) -> None:
        return None

    def linearise(self, unknowns: Array, points: Indices, progress: Array | None, level: int) -> Linearisation:
        return self._linearised(unknowns, self._problem(points, progress, self.base + level), self.base + level)[0]

    def corrector(self, unknowns: Array, points: Indices, level: int) -> Callable[[Array, Indices, int], Evaluation]:
        """Newton steps at any level, for some of these points, with the Jacobian that they have now at this one."""
        here, compliance = self._linearised(unknowns, self._problem(points, None, level), level)

        def corrected(current: Array, rows: Indices, finer: int) -> Evaluation:
            chart = Chart(self.layout, current)
            given = self._problem(points[rows], None, finer) | chart.at
            forces = self.loss.equations(given, finer)
            answer = self.penalty.equations(given | new_values(forces), finer)
            residual = chart.towards(new_values(answer))[0]
            if self.layout.bias:
                residual["b"] = -compliance[rows] @ forces["new_b_condition"]
            # Beside a threshold the size of W is nearly free. Damping holds it until the rest has settled.
            flat = self.layout.joined(residual)
            system = here._replace(residual=flat, matrix=here.matrix[rows])
            step, size = newton_step(system, np.abs(flat).max(axis=1))
            step /= np.maximum(size, 1)[:, None]
            energy = forces["free_energy"] + answer["free_energy"]
            return Evaluation(step, chart.moved(step), {**forces, **answer, "free_energy": energy})

        return corrected

    def _linearised(self, unknowns: Array, problem: Given, level: int) -> tuple[Linearisation, Array]:
        layout, chart, size = self.layout, Chart(self.layout, unknowns), unknowns.shape[1]
        identity = np.eye(size)
        forces = self.loss.linearised({**problem, **chart.at, **chart.changes(identity[:, None])}, level)
        answer = self.penalty.linearised({**problem, **forces}, level)
        residual, change = chart.towards(answer)
        columns, compliance = change(answer), np.zeros(len(unknowns))
        if self.penalty.finest_level:
            # A strong lasso leaves so little of W that the loss hardly feels it. Sampling noise in the least
            # eigenvalues of Q and V then swamps the Jacobian, and fixed-point steps do better.
            coupled = _spread(answer["Q"]) > _FAINT
            columns = {name: column * coupled for name, column in columns.items()}
        if layout.bias:
            # The bias's own Newton step, kept within one unit, stands in for a fixed-point step.
            force, moved = forces["b_condition"], forces["db_condition"]
            stiffness = np.moveaxis(moved[-layout.outputs :, ..., 0], 0, -1)
            compliance = inverse(shifted(stiffness, np.abs(force).max(axis=-2, keepdims=True)))
            residual["b"] = -compliance @ force
            columns["b"] = layout.split(identity[:, None])["b"] - compliance @ moved
        matrix = identity - layout.joined(columns).transpose(1, 2, 0)
        # A coarse quadrature's root need not be found to more digits than it has.
        noise = np.full(len(unknowns), 1e-3 if self.levels else 1e-15 / _PADDING)
        return Linearisation(layout.joined(residual), matrix, noise, chart.moved), compliance

    def _problem(self, points: Indices, progress: Array | None, level: int) -> dict[str, Array]:
        values = {"alpha": self.alpha[points], "lam": self.lam[points]}
        if self.aligned is not None:
            values["alpha"] = self.aligned(values["alpha"], level)
        if progress is not None:
            values = {
                name: self.easy[name][points] ** (1 - progress) * value**progress for name, value in values.items()
            }
        return {name: value.reshape(-1, 1, 1, 1) for name, value in values.items()}


def new_values(results: Given) -> dict[str, Array]:
    return {name.removeprefix("new_"): value for name, value in results.items() if name.startswith("new_")}


def _spread(Q: Array) -> Array:
    return np.asarray(np.sqrt(total(trace(Q)) / Q.shape[-1]))


def _padded(stack: Array) -> Array:
    return shifted(stack, _PADDING * trace(stack))


def _unpadded(stack: Array) -> Array:
    return shifted(stack, -_PADDING * trace(stack) / (1 + _PADDING * stack.shape[-1]))
