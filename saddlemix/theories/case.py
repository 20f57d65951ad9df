"""A free energy with a convex function for each of its terms."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from saddlemix.arrays import Array, Indices
from saddlemix.derive.pieces import Graph
from saddlemix.derive.rescaling import Scaling
from saddlemix.derive.terms import FreeEnergy
from saddlemix.problem.formula import Formula, Role
from saddlemix.solve.naming import groups_of_one_shape, named_formulas, on_outputs
from saddlemix.specialise.objectives import prepared
from saddlemix.specialise.reading import read


@dataclass(frozen=True, eq=False)
class Case:
    given: FreeEnergy  # as the user wrote it
    functions: Mapping[str, Formula]  # by term, without what the objectives add to them
    limit: Scaling | None = None  # under which `given` was taken from the theory's own
    derived: dict[Any, Any] = field(default_factory=dict)  # what every case of one theory shares

    @cached_property
    def energy(self) -> FreeEnergy:
        """In the form that the calculus takes."""
        return self.cached("prepared", lambda: prepared(self.given))

    def cached[T](self, key: Hashable, derive: Callable[[], T]) -> T:
        """What follows from the free energy and this key."""
        if (self.limit, key) not in self.derived:
            self.derived[self.limit, key] = derive()
        found: T = self.derived[self.limit, key]
        return found

    @property
    def formulas(self) -> dict[str, Formula]:
        return {
            name: replace(self.functions[name], added=term.envelope.added) for name, term in self.energy.named.items()
        }

    @property
    def params(self) -> dict[str, float]:
        return {name: value for formula in self.functions.values() for name, value in formula.params.items()}

    def graphs(self, role: Role) -> dict[str, Graph]:
        return {name: read(formula).graph for name, formula in self.formulas.items() if formula.role == role}

    def at(self, params: Mapping[str, float], size: int = 0) -> Case:
        """At these parameters, and on `size` outputs if that is given."""
        named = {name: (formula.role, formula.given) for name, formula in self.functions.items()}
        functions, size = named_formulas(named, params), size or self.functions["loss"].size
        return replace(self, functions={name: on_outputs(formula, size) for name, formula in functions.items()})

    def with_functions(self, **functions: Formula) -> Case:
        return replace(self, functions={**self.functions, **functions})

    def groups(self, values: Mapping[str, Array], count: int) -> Iterator[tuple[Indices, Case]]:
        """Sets of points that one derivation serves, each with the case at the parameters of its first."""
        for points, params in groups_of_one_shape(lambda params: self.at(params).formulas.values(), values, count):
            yield points, self.at(params)
