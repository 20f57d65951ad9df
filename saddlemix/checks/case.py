"""A model at the point where it is checked, and the comparison of two of its solutions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import real_number, whole_number
from saddlemix.checks.report import Comparison, Finding, Skipped
from saddlemix.errors import InputError
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.lookup import ignores_shift

if TYPE_CHECKING:
    from saddlemix.model import Model

AGREEMENT = 1e-6
SAFETY = 10  # on a solution's own estimate of its error


@dataclass(frozen=True)
class Case:
    model: Model
    alpha: float
    lam: float
    d: int  # of real fits
    seeds: int
    solution: Results

    @classmethod
    def of(cls, model: Model, alpha: float, lam: float, *, d: int, seeds: int) -> Self:
        point = {"alpha": real_number("alpha", alpha), "lam": real_number("lam", lam)}
        for name, value in point.items():
            if not 0 < value < np.inf:
                raise InputError(f"{name} must be one positive, finite number to check at, not {value:g}.")
        d, seeds = whole_number("d", d, 1), whole_number("seeds", seeds, 0)
        if seeds == 1:
            raise InputError("seeds must be at least 2, for a standard error, or 0 to skip the fits.")
        return cls(model, point["alpha"], point["lam"], d, seeds, model.solve(point["alpha"], point["lam"]))

    @property
    def problem(self) -> Problem:
        return self.model.problem

    def varied(self, alpha: ArrayLike | None = None, lam: ArrayLike | None = None, **changes: Any) -> Results:
        """The solution at other points, or with `changes` to the fields of the problem."""
        model = self.model._with_problem(replace(self.problem, **changes))
        return model.solve(self.alpha if alpha is None else alpha, self.lam if lam is None else lam)

    def undetermined(self) -> dict[str, str]:
        """The observables that differ between minimisers of the risk, with the reason."""
        problem = self.problem
        is_tied = ignores_shift(problem.loss) and problem.outputs % 2 == 0 and problem.penalty.form != "norm"
        if is_tied and self.solution.nonzero_fraction < 1:
            return {"nonzero_fraction": "With a free shift of an even number of outputs, it need not be unique."}
        return {}

    def agreement(self, other: Results, names: tuple[str, ...] = OBSERVABLES) -> Iterator[Finding]:
        """Comparisons with a solution that should have the same observables."""
        undetermined = self.undetermined()
        for name in names:
            value = float(getattr(self.solution, name))
            if name in undetermined:
                yield Skipped(undetermined[name], name)
            else:
                yield Comparison(name, value, float(getattr(other, name)), tolerance(value, self.solution, other))


def tolerance(value: float, *solutions: Results, exact: float = AGREEMENT) -> float:
    """How far a number of the size of `value` may be off, if it comes from these solutions."""
    return (exact + SAFETY * sum(float(np.max(solution.accuracy)) for solution in solutions)) * max(1, abs(value))
