"""The two halves of a model or a theory with many outputs, with one quantity as a series."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from saddlemix.analysis.instances import meant
from saddlemix.analysis.jets import Jets
from saddlemix.analysis.matrices import means
from saddlemix.analysis.matrices.dense import DenseRidge, dense_inputs
from saddlemix.analysis.matrices.stacks import joined, on_series
from saddlemix.analysis.mixtures import Inputs
from saddlemix.arrays import Array
from saddlemix.halves import Given
from saddlemix.numerics import stacks
from saddlemix.numerics.cubature import MOST_LATTICE_DIMENSIONS
from saddlemix.numerics.laurent import Laurent
from saddlemix.problem.formula import Formula
from saddlemix.problem.module_names import half_name
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.dense.penalties import ridge_strength
from saddlemix.solve.lookup import generated, score_loss
from saddlemix.solve.many_class.losses import SmoothLoss
from saddlemix.solve.many_class.samplers import CrossEntropy
from saddlemix.solve.many_class.setups import loss_name, loss_sampler, output_basis
from saddlemix.solve.many_class.stacking import Stacking
from saddlemix.theories.matrices import System

_SHAPES = {"U": "kin", "C": "kg", "rho": "knn", "kappa": "knn", "p": "jnn", "Delta": "jg", "Theta": "jii", "mu": "jin"}


@dataclass(frozen=True)
class Term:
    """A module that runs on series, with all its inputs but the unknowns."""

    module: Any
    data: Given
    average: Callable[[int], means.SmoothAverage] | None = None  # at each level

    def equations(self, given: Given, level: int) -> Given:
        found: Given = self.module.equations({**self.data, **given, "average": self.average and self.average(level)})
        return found

    def site_observables(self, given: Given, level: int) -> Given:
        observe = getattr(self.module, "site_observables", None)
        return observe({**self.data, **given, "average": self.average and self.average(level)}) if observe else {}


@dataclass(frozen=True)
class Halves:
    loss: Sequence[Term]
    penalty: Sequence[Term]
    # From all that the modules give, the array of `Results` that has this name. It is None if they give no such thing.
    observed: Callable[[Given, str], Laurent | None]


class MatrixEquations(Protocol):
    @property
    def layout(self) -> Stacking: ...

    @property
    def finest_level(self) -> int: ...

    def halves(self, jets: Jets, quantity: Laurent) -> Halves: ...

    def unknowns(self, value: float) -> Given:
        """The order parameters at this value of the quantity, as stacks. They are NaN if there is no root."""


def _average(jets: Jets, sampler: Any, loss: Formula) -> Callable[[int], means.SmoothAverage] | None:
    return partial(means.SmoothAverage, jets, sampler, score_loss(loss).function) if sampler else None


def _is_smooth(sampler: Any) -> bool:
    """Whether a quadrature reaches many digits."""
    is_analytic = type(sampler) is CrossEntropy or (
        isinstance(sampler, SmoothLoss)
        and isinstance(module := sampler.function.module, ModuleType)
        and module.IS_ANALYTIC
    )
    return sampler is None or (is_analytic and sampler.dimension <= MOST_LATTICE_DIMENSIONS)


@dataclass(frozen=True)
class OfModel:
    problem: Problem
    point: Mapping[str, float]  # α and λ, unless they vary
    quantity: str
    solve: Callable[[float], Results]

    @property
    def is_exact(self) -> bool:
        is_ridge = ridge_strength(self.problem.penalty) is not None and self.quantity not in self.problem.params
        return is_ridge and _is_smooth(self._sampler)

    @cached_property
    def layout(self) -> Stacking:
        sizes = len(self._inputs.means[0]), len(set(self._inputs.leaders))
        return Stacking.of_mixture(self._basis.shape[1], *sizes, self.problem.fit_bias)

    @property
    def finest_level(self) -> int:
        return means.finest_level(self._basis.shape[1]) if self._sampler else 0

    def halves(self, jets: Jets, quantity: Laurent) -> Halves:
        values = {name: jets.lifted(meant(value)) for name, value in self.point.items()} | {self.quantity: quantity}
        lift, kinds = np.frompyfunc(jets.lifted, 1, 1), self._inputs.kinds
        arrays = self._inputs.arrays({name: np.array([value]) for name, value in values.items()}, lift)
        data: dict[str, Any] = {
            n: joined(a.reshape(*a.shape[:-1], *[1] * _SHAPES[n].count("n"))) for n, a in arrays.items() if n in _SHAPES
        }
        data |= {"alpha": values["alpha"], "lam": (ridge_strength(self.problem.penalty) or 0) * values["lam"]}
        data["y"] = jets.lifted(self.problem.encoded(kinds.class_index)[..., None])
        data["wrong"] = means.wrong_pick(jets, kinds.class_index, self._basis)
        loss = on_series(generated(half_name("loss", loss_name(self.problem.loss), self._inputs.structure)), jets)
        if isinstance(self.problem.mixture.moments, DenseMoments):
            penalty = self._ridge.half(jets, values)
        else:
            penalty = on_series(generated(half_name("penalty", "ridge", self._inputs.structure)), jets)
        terms = [Term(loss, data, _average(jets, self._sampler, self.problem.loss))], [Term(penalty, data)]
        return Halves(*terms, partial(self._observed, arrays))

    def unknowns(self, value: float) -> Given:
        found, basis, (chosen, _) = self.solve(value), self._basis, self._inputs.means
        own = sorted(set(self._inputs.leaders))
        matrices = {name: basis.T @ getattr(found, name)[:, own] @ basis for name in "QV"}
        return matrices | {"m": (found.m[:, chosen] @ basis).mT[:, None], "b": (found.bias @ basis)[:, None, :, None]}

    def _observed(self, arrays: Given, found: Mapping[str, Laurent], name: str) -> Laurent | None:
        basis, kinds, like = self._basis, self._inputs.kinds, found["m"].like
        if name in ("Q", "V"):
            return joined(arrays["cluster_C"][..., 0]).paired(like(basis) @ found[name] @ like(basis.T), stacks.mixed)
        if name in ("m", "bias"):
            outputs = (like(basis) @ found[name[0]]).mapped(lambda term: term[:, 0].mT)
            return like(self._inputs.means[1]) @ outputs if name == "m" else outputs.mapped(lambda term: term[:, 0])
        errors = found["error"].mapped(lambda term: term[..., 0, 0])
        if name == "test_error":
            return (errors @ joined(arrays["tested"])).mapped(np.ravel)
        if name == "class_errors":
            shares = joined(arrays["within"]) * like(np.eye(len(basis))[kinds.class_index])
            return errors @ shares / shares.mapped(partial(np.sum, axis=0))
        return found[name].mapped(np.ravel) if name in OBSERVABLES else None

    @cached_property
    def _basis(self) -> Array:
        return output_basis(self.problem)

    @cached_property
    def _sampler(self) -> Any:
        return loss_sampler(self.problem.loss, self._inputs.kinds.class_index, self._basis)

    @cached_property
    def _inputs(self) -> Inputs:
        is_dense = isinstance(self.problem.mixture.moments, DenseMoments)
        plain, leaders = dense_inputs(self.problem) if is_dense else (self.problem, None)
        return Inputs(plain, [self.quantity] * (self.quantity not in ("alpha", "lam")), 1.0, leaders)

    @cached_property
    def _ridge(self) -> DenseRidge:
        return DenseRidge.of(self.problem, self._inputs)


@dataclass(frozen=True)
class OfTheory:
    system: System  # at one point
    quantity: str

    @property
    def is_exact(self) -> bool:
        samplers = [term.sampler for side in self.system.sides for term in side.terms]
        return all(map(_is_smooth, samplers))

    @property
    def layout(self) -> Stacking:
        return self.system.saddle.layout

    @property
    def finest_level(self) -> int:
        return means.finest_level(self.system.basis.shape[1]) if self.system.saddle.levels else 0

    def halves(self, jets: Jets, quantity: Laurent) -> Halves:
        system = self.system
        numbers = {name: jets.lifted(value) for name, value in system.saddle.problem_at(np.arange(1), None, 0).items()}
        numbers[self.quantity] = quantity * jets.lifted(np.ones((1, 1, 1, 1)))
        numbers["wrong"] = means.wrong_pick(jets, system.labels, system.basis)

        def on(term: Any) -> Term:
            data = {name: jets.lifted(value) for name, value in term.data.items() if name != "wrong"}
            return Term(on_series(term.module, jets), data | numbers, _average(jets, term.sampler, system.loss))

        loss, penalty = ([*map(on, side.terms)] for side in system.sides)
        return Halves(loss, penalty, self._observed)

    def unknowns(self, value: float) -> Given:
        points = self.system.points
        system = replace(self.system, points=replace(points, data={**points.data, self.quantity: np.array([value])}))
        with np.errstate(all="ignore"):
            failed = self.layout.split(np.full((1, self.layout.size), np.nan))
            return next((given for _, given, _ in system.roots()), failed)

    def _observed(self, found: Mapping[str, Laurent], name: str) -> Laurent | None:
        return found[name].mapped(lambda term: np.moveaxis(self.system.unstacked(name, term), -1, 0))
