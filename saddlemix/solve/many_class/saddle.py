"""Join a loss half and a penalty half with matrix order parameters into one system for Newton's method.

This module knows no equation. It passes a basis of changes through the halves' differentials, and takes its steps
in the logarithms of Q and V, which keeps them positive definite.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.halves import Given
from saddlemix.numerics import cubature
from saddlemix.numerics.joining import summed
from saddlemix.numerics.newton import Linearisation, newton_step
from saddlemix.numerics.proximal import GraphModule
from saddlemix.numerics.stacks import eigen, inverse, shifted, spectral, total, trace
from saddlemix.solve.many_class.averages import Average, Sampler
from saddlemix.solve.many_class.modules import MatrixModule
from saddlemix.solve.many_class.stacking import PADDING, Chart, Stacking, spread_of

_WIDE = 1.0  # the least eigenvalue of a Q that counts as large
_FAINT = 0.1  # a spread
_FAINTEST = 1e-22  # a share that changes no digit


class MatrixHalf(Protocol):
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
    graph: GraphModule | None = None  # of the function that the sampler has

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

    def site_observables(self, given: Given, level: int) -> Given:
        observe = getattr(self.module, "site_observables", None)
        return observe(self._inputs(given, level)) if observe else {}

    def _floored(self, results: Given, *names: str) -> Given:
        def raised(values: Array) -> Array:
            return np.maximum(values, 0) + self.floor  # a sample of a far tail need not be positive definite

        return {
            **results,
            **{name: spectral(raised, results[name]) for name in names if self.floor and name in results},
        }

    def _inputs(self, given: Given, level: int) -> Given:
        given = measurable(given) if {"Q_hat", "V_hat"} <= given.keys() else given
        return {"dalpha": 0, **self.data, **given, "average": self.sampler and Average(self.sampler, level)}


@dataclass(frozen=True)
class WrappedHalf:
    half: MatrixHalf

    @property
    def sites(self) -> int:
        return self.half.sites

    @property
    def finest_level(self) -> int:
        return self.half.finest_level

    def cost(self, level: int) -> int:
        return self.half.cost(level)


@dataclass(frozen=True)
class SummedHalf:
    """The terms of one half. Their shares of each result and observable add up."""

    terms: Sequence[GeneratedHalf]

    @property
    def sites(self) -> int:
        return sum(term.sites for term in self.terms)

    @property
    def finest_level(self) -> int:
        return min((term.finest_level for term in self.terms if term.finest_level), default=0)

    def cost(self, level: int) -> int:
        return sum(term.cost(level) for term in self.terms)

    def equations(self, given: Given, level: int) -> Given:
        return summed([term.equations(given, level) for term in self.terms])

    def linearised(self, given: Given, level: int) -> Given:
        return summed([term.linearised(given, level) for term in self.terms])

    def site_observables(self, given: Given, level: int) -> Given:
        return summed([term.site_observables(given, level) for term in self.terms])


class Evaluation(NamedTuple):
    step: Array  # Newton's
    unknowns: Array  # after it
    observables: Given  # before it


@dataclass
class MatrixSaddle:
    """The saddle-point equations at many points. `find_roots` sees the one quadrature of level `base`."""

    loss: MatrixHalf
    penalty: MatrixHalf
    layout: Stacking
    alpha: Array
    lam: Array
    easy: Given  # for each point, the alpha and lam from which a path to it starts
    # `easy` may also hold a floor under Q̂ and V̂, and a noise on the scores, which the path lowers.
    aligned: Callable[[Array, int], Array] | None = None  # the α that a level is to use
    sharp_loss: MatrixHalf | None = None  # the same equations, in a form that is quicker to integrate where Q is large
    origin: Array | None = None  # for each point, unknowns that replace the cold start
    reports_energy: bool = True  # that of a fitted branch is not, so the refinement need not wait for it
    most_drift: float = np.inf  # of the spread between two levels, relative, where no observable shows it
    others: Given = field(default_factory=dict)  # further numbers, for each point
    at_rest: Array | None = None  # for each point, unknowns near W = 0
    base: int = 0
    finest_level: int = 0

    @property
    def levels(self) -> int:
        """The finest level that both halves have, or 0 if they are exact."""
        return min((half.finest_level for half in (self.loss, self.penalty) if half.finest_level), default=0)

    def cost(self, level: int) -> int:
        return self.loss.cost(level) + self.penalty.cost(level)

    def spread(self, unknowns: Array) -> Array:
        return spread_of(self.layout.split(unknowns)[self.layout.variance]).ravel()

    def forms(self, unknowns: Array) -> Iterator[tuple[MatrixSaddle, Mask]]:
        """This system in each of its forms, with the rows of `unknowns` that it suits."""
        wide = eigen(self.layout.split(unknowns)[self.layout.variance])[0].min(axis=(1, 2, 3)) > _WIDE
        yield self, ~wide
        yield replace(self, loss=self.sharp_loss or self.loss), wide

    def start(self, points: Indices) -> Array:
        return self.layout.cold_start(len(points)) if self.origin is None else self.origin[points]

    def rest(self, points: Indices) -> Array | None:
        return None if self.at_rest is None else self.at_rest[points]

    def linearise(self, unknowns: Array, points: Indices, progress: Array | None, level: int) -> Linearisation:
        return self._linearised(unknowns, self.problem_at(points, progress, self.base + level), self.base + level)[0]

    def corrector(self, unknowns: Array, points: Indices, level: int) -> Callable[[Array, Indices, int], Evaluation]:
        """Newton steps at any level, for some of these points, with the Jacobian that they have now at this one."""
        here, compliance = self._linearised(unknowns, self.problem_at(points, None, level), level)

        def corrected(current: Array, rows: Indices, finer: int) -> Evaluation:
            chart = Chart(self.layout, current)
            given = self.problem_at(points[rows], None, finer) | chart.at
            forces = self.loss.equations(given, finer)
            answer = self.penalty.equations(given | new_values(forces), finer)
            residual = chart.towards(new_values(answer))[0]
            if bias := self.layout.bias:
                residual[bias] = -compliance[rows] @ forces[f"new_{bias}_condition"]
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
        if "floor" in problem:
            forces = {**forces, **{name: shifted(forces[name], problem["floor"]) for name in ("Q_hat", "V_hat")}}
        answer = self.penalty.linearised({**problem, **forces}, level)
        residual, change = chart.towards(answer)
        columns, compliance = change(answer), np.zeros(len(unknowns))
        if self.penalty.finest_level and "noise" not in self.easy:  # a kink feels any W
            # A strong lasso leaves so little of W that the loss hardly feels it. Sampling noise in the least
            # eigenvalues of Q and V then swamps the Jacobian, and fixed-point steps do better.
            coupled = spread_of(answer[layout.variance]) > _FAINT
            columns = {name: column * coupled for name, column in columns.items()}
        if bias := layout.bias:
            # The bias's own Newton step, kept within one unit, stands in for a fixed-point step.
            force, moved = forces[f"{bias}_condition"], forces[f"d{bias}_condition"]
            stiffness = np.moveaxis(moved[layout.places[bias], ..., 0], 0, -1)
            compliance = inverse(shifted(stiffness, np.abs(force).max(axis=-2, keepdims=True)))
            residual[bias] = -compliance @ force
            columns[bias] = layout.split(identity[:, None])[bias] - compliance @ moved
        matrix = identity - layout.joined(columns).transpose(1, 2, 0)
        # A coarse quadrature's root need not be found to more digits than it has.
        noise = np.full(len(unknowns), 1e-3 if self.levels else 1e-15 / PADDING)
        return Linearisation(layout.joined(residual), matrix, noise, chart.moved), compliance

    def problem_at(self, points: Indices, progress: Array | None, level: int) -> dict[str, Array]:
        values = {"alpha": self.alpha[points], "lam": self.lam[points]}
        if self.aligned is not None:
            values["alpha"] = self.aligned(values["alpha"], level)
        others = {name: value[points] for name, value in self.others.items()}
        if progress is not None:
            # With noise, first travel under it, so that the path crosses no sharp transition.
            gone = np.minimum(2 * progress, 1) if "noise" in self.easy else progress
            values = {name: self.easy[name][points] ** (1 - gone) * value**gone for name, value in values.items()}
            if "noise" in self.easy:
                others["noise"] *= (self.easy["noise"][points] / others["noise"]) ** (1 + gone - 2 * progress)
            if "floor" in self.easy:
                values["floor"] = self.easy["floor"][points] * (_FAINTEST**progress - _FAINTEST)
        return {name: value.reshape(-1, 1, 1, 1) for name, value in (values | others).items()}


def measurable(given: Given) -> Given:
    """Logarithms of Q and V, and sampled responses, need a noise and a curvature. A limit may have left neither."""
    Q_hat, V_hat = given["Q_hat"], given["V_hat"]
    noise, curvature = (total(trace(stack)) for stack in (Q_hat, V_hat))
    Q_hat = shifted(Q_hat, _FAINTEST * curvature**2 * (noise < 1e-100))
    return {**given, "Q_hat": Q_hat, "V_hat": shifted(V_hat, _FAINTEST * np.sqrt(noise) * (curvature < 1e-50))}


def new_values(results: Given) -> dict[str, Any]:
    return {name.removeprefix("new_"): value for name, value in results.items() if name.startswith("new_")}
