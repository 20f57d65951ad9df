"""A model as a `Subject`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from saddlemix.analysis.subjects import LIMITS, Changes, Range, Subject
from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError
from saddlemix.problem.formula import Formula
from saddlemix.problem.knobs import knob
from saddlemix.problem.moments import DenseMoments, as_diagonal
from saddlemix.problem.problem import Problem
from saddlemix.results.columns import ORDER_PARAMETERS, columns_of
from saddlemix.results.results import Adjacent, Results
from saddlemix.solve.backends import solver_for
from saddlemix.solve.limits import Solver
from saddlemix.studies.sweeps import checked_formulas, sweep, turned

if TYPE_CHECKING:
    from saddlemix.analysis.instances import Instance
    from saddlemix.analysis.matrices.equations import MatrixEquations

_VANISHED = 1e-20  # a Q below this may be the solver's floor, from which no step leads on


@dataclass(frozen=True)
class ModelSubject(Subject):
    problem: Problem
    point: Mapping[str, Array]
    shape: tuple[int, ...]
    kind: type[Results]  # of the results, which has their further observables

    @cached_property
    def solver(self) -> Solver:
        return solver_for(self.problem)

    def range(self, quantity: str) -> Range:
        if quantity in LIMITS:
            return LIMITS[quantity]._replace(usual=self.problem.mixture.typical_variance if quantity == "lam" else 1.0)
        one = knob(self.problem, quantity)
        if one.is_parameter:
            return self.parameter_range(quantity)
        ends = tuple(end for end in (one.lowest, one.highest) if one.closed and np.isfinite(end))
        return Range(one.lowest, one.highest, ends)

    def current(self, quantity: str) -> Array:
        if quantity in self.point:
            return self.point[quantity]
        if np.isnan(value := knob(self.problem, quantity).value):
            raise InputError(f"The clusters differ in their {quantity}. Name variance[k], or variance_factor.")
        return np.full(len(self.rows), value)

    def solve(self, rows: Indices, changes: Changes, near: Results | None = None) -> Results:
        swept = {name: values[rows] for name, values in self.point.items()} | dict(changes)
        if missing := sorted(LIMITS.keys() - swept.keys()):
            raise InputError(f"{missing[0]} needs a value. Give one, as in {missing[0]}=2.")
        alpha, lam = swept.pop("alpha"), swept.pop("lam")
        found = sweep(self.problem, swept, alpha, lam, near) if swept else self.solver.solve(alpha, lam, near)
        return self.kind.of(found, alpha.shape)

    def adjacent(self, rows: Indices, changes: Changes, near: Results) -> Results:
        sizes = np.abs(near.Q).max(axis=(1, 2, 3))
        is_regular = np.isfinite(near.alpha + near.lam) & (near.lam > 0) & (sizes > _VANISHED)
        if is_regular.all() and (found := self.solve(rows, changes, Adjacent.of(near, rows.shape))).converged.all():
            return found
        if is_regular.all() or not is_regular.any():
            return self.solve(rows, changes)
        swept = {name: values[rows] for name, values in self.point.items()} | dict(changes)
        found = replace(self.kind.blank(self.problem, swept.pop("alpha"), swept.pop("lam")), swept=swept)
        for places in map(np.flatnonzero, (is_regular, ~is_regular)):
            part = self.adjacent(rows[places], {name: v[places] for name, v in changes.items()}, near.taken(places))
            found.absorb(places, part)
        return found

    def moved(self, changes: Changes) -> ModelSubject:
        return replace(self, point={**self.point, **changes})

    def formulas(self, params: Mapping[str, float]) -> list[Formula]:
        return checked_formulas(self.problem, params)

    def free_numbers(self) -> dict[str, float]:
        from saddlemix.analysis.mixtures import shared_variance

        has_variance = not any("variance" in name for name in self.point) and shared_variance(self.problem)
        usual = {"alpha": 2.0, "lam": 0.3, **({"variance": 0.5} if has_variance else {}), **self.problem.params}
        return {name: value for name, value in usual.items() if name not in self.point}

    def to_digits(self, observable: str, changes: Mapping[str, float], digits: int) -> Any:
        from saddlemix.analysis.precise_points import check_has_digits, precise_solution

        point = {name: float(values[0]) for name, values in self.point.items()} | dict(changes)
        check_has_digits(problem := turned(self.problem, {n: v for n, v in point.items() if n not in LIMITS}))
        rough = solver_for(problem).solve(np.array([point["alpha"]]), np.array([point["lam"]]))
        found = self.kind.of(precise_solution(problem, rough, digits, "raise"), (1,))
        if observable in ("Q", "V"):  # the multiple of the identity, on the outputs that sum to zero
            return getattr(found, observable)[0, 0, 0, :2] @ [1, -1]
        self.column(self.kind.of(rough, (1,)), observable)  # it must be one number
        return columns_of(found, observable)[observable][0]

    def values(self, found: Results, observable: str) -> Array:
        if observable in (*ORDER_PARAMETERS, "class_errors", "confusion"):
            return np.asarray(getattr(found, observable), dtype=float)
        return np.asarray(columns_of(found, observable)[observable], dtype=float)

    def accuracy(self, found: Results) -> float:
        return float(np.nanmax(found.accuracy, initial=0))

    def instance(self, changes: Mapping[str, float], row: int = 0) -> Instance | None:
        from saddlemix.analysis.mixtures import mixture_instance

        problem, point = self._held(changes, row)
        is_plain = problem.outputs == 1 and not isinstance(problem.mixture.moments, DenseMoments)
        return mixture_instance(problem, point | dict(changes)) if is_plain else None

    def series_instance(self, changes: Mapping[str, float]) -> Instance | None:
        from saddlemix.analysis.matrices.dense import dense_instance
        from saddlemix.solve.dense.penalties import ridge_strength

        problem, point = self._held(changes, 0)
        if problem.outputs > 1 or not isinstance(problem.mixture.moments, DenseMoments):
            return self.instance(changes)
        if ridge_strength(problem.penalty) is None or changes.keys() & problem.penalty.params:
            return None

        def solve(values: Changes) -> Results:
            count = max(map(len, values.values()), default=1)
            return self.solve(
                self.rows.repeat(count), {n: np.full(count, v) for n, v in changes.items()} | dict(values)
            )

        return dense_instance(problem, point | dict(changes), solve)

    def matrix_equations(self, quantity: str) -> MatrixEquations | None:
        from saddlemix.analysis.matrices.equations import OfModel

        def solve(value: float) -> Results:
            return self.solve(self.rows, {quantity: np.array([value])})

        equations = OfModel(*self._held([quantity], 0), quantity, solve)
        return equations if self.problem.outputs > 1 and equations.is_exact else None

    def array_name(self, observable: str) -> str:
        return "class_errors" if observable.startswith(("class_error", "balanced_")) else super().array_name(observable)

    def holding(self, found: Results, name: str, array: Array) -> Results:
        return replace(found, **{name: array})  # type: ignore[arg-type]

    def _held(self, varied: Collection[str], row: int) -> tuple[Problem, dict[str, float]]:
        """The problem at one point, and those of α and λ that do not vary."""
        point = {name: float(values[row]) for name, values in self.point.items() if name not in varied}
        problem = turned(self.problem, {name: value for name, value in point.items() if name not in LIMITS})
        if isinstance(moments := problem.mixture.moments, DenseMoments):
            problem = problem.on(as_diagonal(moments))
        return problem, {name: value for name, value in point.items() if name in LIMITS}
