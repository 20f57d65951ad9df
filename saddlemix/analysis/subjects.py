"""A model or a theory at some points, as the tools of this package see it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from math import inf, prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.generated import CATALOGUE
from saddlemix.problem.formula import Entry, Formula
from saddlemix.solve.naming import convex_points

if TYPE_CHECKING:
    from saddlemix.analysis.instances import Instance
    from saddlemix.analysis.matrices.equations import MatrixEquations

Changes = Mapping[str, Array]  # the values of some quantities, with one for each row


class Range(NamedTuple):
    """The values of a quantity."""

    lowest: float = -inf
    highest: float = inf
    ends: tuple[float, ...] = ()  # those at which there is a solution
    usual: float = 1.0  # its scale, or a value that it may take

    def holds(self, value: Array | float) -> Any:
        return ((self.lowest < value) & (value < self.highest)) | np.isin(value, self.ends)


LIMITS = {"alpha": Range(0, inf, (inf,)), "lam": Range(0, inf, (0, inf))}


class Subject(ABC):
    """`point` has a flat array for each number that the user gave. A row is a place in those."""

    point: Mapping[str, Array]
    shape: tuple[int, ...]

    @property
    def rows(self) -> Indices:
        return np.arange(prod(self.shape))

    @abstractmethod
    def range(self, quantity: str) -> Range: ...

    @abstractmethod
    def current(self, quantity: str) -> Array: ...

    @abstractmethod
    def solve(self, rows: Indices, changes: Changes, near: Any = None) -> Any:
        """Flat results, which are NaN where there is none. Those `near` them may save time."""

    @abstractmethod
    def adjacent(self, rows: Indices, changes: Changes, near: Any) -> Any:
        """The same, so close to `near` that a step of Newton's method from there is as good."""

    @abstractmethod
    def moved(self, changes: Changes) -> Subject:
        """At other values of these quantities."""

    @abstractmethod
    def formulas(self, params: Mapping[str, float]) -> Iterable[Formula]:
        """Its functions at these values of their parameters. `InputError` is raised if one is not convex there."""

    @abstractmethod
    def free_numbers(self) -> dict[str, float]:
        """A usual value for each number of a formula that the user gave none."""

    def to_digits(self, observable: str, changes: Mapping[str, float], digits: int) -> Any:
        """Where there is no `instance`."""
        raise InputError("verify needs a theory whose order parameters are numbers.")

    def parameter_range(self, name: str) -> Range:
        """A built-in function has one. A typed one only has to stay convex."""
        formula = next(one for one in self.formulas({}) if name in one.params)
        if (setting := CATALOGUE[formula.role].get(str(formula.name), Entry("")).settings.get(name)) is None:
            return Range(usual=formula.params[name])
        return Range(setting.lowest, setting.highest, (setting.lowest, setting.highest))

    def allows(self, rows: Indices, changes: Changes) -> Mask:
        """Where the changes leave every function convex, and at a limit, where the functions have that limit."""
        allowed = np.ones(len(rows), dtype=bool)
        if params := {n: v for n, v in changes.items() if any(n in one.params for one in self.formulas({}))}:
            allowed = convex_points(self.formulas, params, len(rows))
        if any(np.isin(changes.get(name, 1), limit.ends).any() for name, limit in LIMITS.items()) and allowed.any():
            first = np.flatnonzero(allowed)[:1]
            try:
                self.solve(rows[first], {name: values[first] for name, values in changes.items()})
            except InputError:
                return ~np.ones_like(allowed)
        return allowed

    @abstractmethod
    def values(self, found: Any, observable: str) -> Array:
        """With the points along the first axis."""

    @abstractmethod
    def accuracy(self, found: Any) -> float:
        """The error that sampling has left."""

    @abstractmethod
    def instance(self, changes: Mapping[str, float], row: int = 0) -> Instance | None:
        """If the equations are in numbers."""

    def series_instance(self, changes: Mapping[str, float]) -> Instance | None:
        """The same, or one that takes only series in floats."""
        return self.instance(changes)

    @abstractmethod
    def matrix_equations(self, quantity: str) -> MatrixEquations | None:
        """If the equations are in matrices, and none of their means is sampled."""

    def array_name(self, observable: str) -> str:
        """The array of the results in which an observable is linear."""
        return observable.partition("[")[0]

    @abstractmethod
    def holding(self, found: Any, name: str, array: Array) -> Any:
        """Results with another such array."""

    def column(self, found: Any, observable: str) -> Array:
        """An observable that is one number."""
        values = self.values(found, observable)
        if (flat := values.reshape(len(values), -1)).shape[1] > 1:
            raise InputError(f"{observable} has several entries. Name one, such as {observable}[0].")
        return flat[:, 0]

    def check_one_point(self, tool: str) -> None:
        if self.shape:
            raise InputError(f"{tool} takes one point, but its inputs make an array of the shape {self.shape}.")
