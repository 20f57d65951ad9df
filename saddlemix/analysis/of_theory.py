"""A theory as a `Subject`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import sympy as sp

from saddlemix.analysis.instances import Instance, theory_instance
from saddlemix.analysis.matrices.equations import OfTheory
from saddlemix.analysis.subjects import LIMITS, Changes, Range, Subject
from saddlemix.arrays import Array, Indices
from saddlemix.errors import unknown_name
from saddlemix.problem.formula import Formula
from saddlemix.results.named import NamedResults
from saddlemix.solve.own import Points
from saddlemix.solve.scalar.saddle import PARAMETER
from saddlemix.specialise.objectives import algebra_of, whole_of
from saddlemix.theories import numbers
from saddlemix.theories.case import Case
from saddlemix.theories.matrices import System


@dataclass(frozen=True)
class TheorySubject(Subject):
    case: Case
    points: Points
    inputs: frozenset[str]  # the free energy's own, which go before a parameter of the same name
    solved: Callable[[Points], NamedResults]
    given: frozenset[str]  # the names that the user gave values

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.points.shape

    @property
    def point(self) -> dict[str, Array]:  # type: ignore[override]
        numbers = {name: array for name, array in reversed([*self.points.data.items()]) if array.ndim == 1}
        return {name.removeprefix(PARAMETER): array for name, array in numbers.items()}

    def range(self, quantity: str) -> Range:
        if quantity not in self.inputs:
            if quantity not in self.case.params:
                raise unknown_name("quantity", quantity, sorted({*self.inputs, *self.case.params}))
            return self.parameter_range(quantity)
        symbols = [symbol for symbol in whole_of(self.case.energy).atoms(sp.Symbol) if symbol.name == quantity]
        return LIMITS.get(quantity) or (Range(0, inf, (0,)) if any(s.is_nonnegative for s in symbols) else Range())

    def current(self, quantity: str) -> Array:
        if quantity not in self.point:
            raise unknown_name("quantity, which must be one number:", quantity, self.point)
        return self.point[quantity]

    def at(self, rows: Indices, changes: Changes) -> Points:
        changed = {name if name in self.inputs else PARAMETER + name: value for name, value in changes.items()}
        varying = tuple(dict.fromkeys([*self.points.varying, *changed]))
        data = {n: a + np.zeros(len(rows)) if a.ndim == 1 else a for n, a in self.points.at(rows).items()} | changed
        return replace(self.points, data=data, shape=rows.shape, varying=varying, reasons=np.zeros_like(rows))

    def solve(self, rows: Indices, changes: Changes, near: NamedResults | None = None) -> NamedResults:
        return self.solved(self.at(rows, changes))

    def adjacent(self, rows: Indices, changes: Changes, near: NamedResults) -> NamedResults:
        points = self.at(rows, changes)
        ends = (np.isin(points.data[name], limit.ends).any() for name, limit in LIMITS.items() if name in points.data)
        groups = [*self.case.groups(points.params, points.count)]
        if algebra_of(self.case.given) == "numbers" and len(groups) == 1 and not any(ends):
            found = points.gathered(numbers.adjacent(groups[0][1], points, near), "nan")
            if found.converged.all():
                return found
        return self.solve(rows, changes)

    def moved(self, changes: Changes) -> TheorySubject:
        return replace(self, points=replace(self.at(self.rows, changes), shape=self.shape))

    def formulas(self, params: Mapping[str, float]) -> Iterable[Formula]:
        return self.case.at({**self.case.params, **params}).formulas.values()

    def free_numbers(self) -> dict[str, float]:
        usual = dict.fromkeys(self.inputs - self.points.data.keys(), 1.0) | self.case.params
        return {name: usual[name] for name in sorted(usual) if name not in self.given}

    def values(self, found: NamedResults, observable: str) -> Array:
        whole = observable.partition("[")[0]
        if whole not in found:
            raise unknown_name("observable", observable, found)
        entries = {whole: found[whole], **found.columns(whole, found[whole])}
        if observable not in entries:
            raise unknown_name("entry", observable, [*entries][:20])
        return np.asarray(entries[observable], dtype=float)

    def accuracy(self, found: NamedResults) -> float:
        return float(np.nanmax(found.get("accuracy", 0), initial=0))

    def instance(self, changes: Mapping[str, float], row: int = 0) -> Instance | None:
        if algebra_of(self.case.given) != "numbers":
            return None
        points = self.at(np.array([row]), {name: np.array([value]) for name, value in changes.items()})
        return theory_instance(self.case, points).at()

    def matrix_equations(self, quantity: str) -> OfTheory | None:
        if algebra_of(self.case.given) != "matrices" or quantity not in self.inputs:
            return None
        equations = OfTheory(System(self.case, self.at(self.rows, {quantity: np.ones(1)}), self.rows), quantity)
        return equations if equations.is_exact else None

    def holding(self, found: NamedResults, name: str, array: Array) -> NamedResults:
        return NamedResults({name: array}, found.converged, found.reason, found.quantities)
