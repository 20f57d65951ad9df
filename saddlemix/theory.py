"""A free energy of the user's own, with a loss and a penalty: its equations, its modules and its solver."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, Indices, real_array
from saddlemix.derive.pieces import Graph
from saddlemix.derive.terms import FreeEnergy
from saddlemix.errors import InputError, OnFailure
from saddlemix.halves import HalfModule
from saddlemix.problem.formula import Formula, Role
from saddlemix.results.named import NamedResults
from saddlemix.solve.naming import formulas
from saddlemix.solve.own import single_point, solve_cases
from saddlemix.solve.stored import Needs, footer
from saddlemix.specialise.derivation import joined_source, load, source
from saddlemix.specialise.display import finished, with_parameters, written
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.objectives import input_names, prepared
from saddlemix.specialise.reading import aliased_text, holds_for, read
from saddlemix.system.files import replacing

if TYPE_CHECKING:
    from saddlemix.checks.report import Report


class Theory:
    """`energy`, in scalar order parameters, with its two convex functions named or typed as for `Model`."""

    def __init__(
        self,
        energy: FreeEnergy,
        loss: str | sp.Expr,
        penalty: str | sp.Expr,
        *,
        params: Mapping[str, float] | None = None,
    ) -> None:
        self.energy = prepared(energy)
        self.formulas = self._formulas(loss, penalty, params)
        if self.formulas[0].name == "cross_entropy":
            raise InputError(
                'A Theory takes a loss of one number, and cross_entropy has many. Use "logistic", or Model.'
            )
        for formula in self.formulas:
            read(formula)  # with what the objective adds to it, it may not be convex
        self.params = {name: value for formula in self.formulas for name, value in formula.params.items()}
        self._modules: dict[tuple[Role, Graph], HalfModule] = {}

    def equations(self) -> Equations:
        return self._equations(self.formulas, self.params)

    def write(self, folder: str | Path, name: str) -> list[Path]:
        """Write the modules `<name>_loss.py` and `<name>_penalty.py`, which `saddlemix.solve_modules` runs."""
        if not name.isidentifier():
            raise InputError(f"name must be a Python identifier, not {name!r}.")
        paths = [Path(folder) / f"{name}_{formula.role}.py" for formula in self.formulas]
        with replacing(paths[0]) as loss, replacing(paths[1]) as penalty:
            for draft, formula in zip((loss, penalty), self.formulas, strict=True):
                needs = Needs(input_names(self.energy), aliased_text(formula), formula.params)
                draft.write_text(source(formula, "", self.energy) + footer(needs), encoding="utf-8")
        return paths

    def solve(self, /, *, on_failure: OnFailure = "raise", **inputs: ArrayLike) -> NamedResults:
        """The order parameters, conjugates and observables, by name. See `saddlemix.solve_modules`.

        The parameters of the loss and the penalty are inputs too, and may take any values that leave those convex.
        """
        return solve_cases(self._cases, self._axes, input_names(self.energy), inputs, self.params, on_failure)

    def check(self, /, **inputs: ArrayLike) -> "Report":
        """At one point, test the root against the free energy, the Jacobians and the printed equations."""
        from saddlemix.checks.report import report
        from saddlemix.checks.theories import THEORY_CHECKS, TheoryCase

        names = input_names(self.energy)
        system = single_point(self._cases, self._axes, names, inputs, self.params)
        arrays = {name: real_array(name, value) for name, value in inputs.items()}
        params = self.params | {name: float(arrays[name]) for name in self.params.keys() & inputs.keys() - names}
        loss, penalty = (formula.name or formula.definition for formula in self.formulas)
        equations = self._equations(self._formulas(loss, penalty, params), params)
        case = TheoryCase(system, self.solve(on_failure="raise", **inputs), arrays, self.solve, equations)
        point = ", ".join(f"{name}={value:g}" for name, value in arrays.items() if not value.ndim)
        with np.errstate(all="ignore"):  # the far nodes of a quadrature overflow, and weigh 0
            return report(f"The theory at {point}", THEORY_CHECKS, case)

    @property
    def _axes(self) -> dict[str, str]:
        return {name: letters for formula in self.formulas for name, letters in self._module(formula).AXES.items()}

    def _equations(self, functions: list[Formula], params: Mapping[str, float]) -> Equations:
        result = written(self.energy, *(read(formula).graph for formula in functions))
        result, values = with_parameters(result, params)
        python = partial(joined_source, functions, "", self.energy)
        return Equations("Derived equations", *finished(result), python=python, values=values)

    def _formulas(
        self, loss: str | sp.Expr, penalty: str | sp.Expr, params: Mapping[str, float] | None
    ) -> list[Formula]:
        terms = zip(formulas([loss], penalty, params), (self.energy.loss, self.energy.penalty), strict=True)
        return [replace(formula, added=term.envelope.added) for formula, term in terms]

    def _cases(self, values: Mapping[str, Array], count: int) -> list[tuple[Indices, HalfModule, HalfModule]]:
        groups = list(self._groups(values, count))  # so that a bad value is refused before any work
        return [(points, self._module(loss), self._module(penalty)) for points, (loss, penalty) in groups]

    def _groups(self, values: Mapping[str, Array], count: int) -> Iterator[tuple[Indices, list[Formula]]]:
        """Sets of points that one derivation serves, each with the formulas at the first of them."""
        left, (loss, penalty) = np.arange(count), (one.name or one.definition for one in self.formulas)
        while left.size:
            first = self._formulas(loss, penalty, {name: column[left[0]] for name, column in values.items()})
            served = np.ones(len(left), dtype=bool)
            for formula in first:
                varying = {name: values[name][left] for name in formula.params}
                same = np.all([varying[name] == value for name, value in formula.params.items()], axis=0)
                served &= same if same.all() else same | holds_for(formula, varying)
            yield left[served], first
            left = left[~served]

    def _module(self, formula: Formula) -> HalfModule:
        if (key := (formula.role, read(formula).graph)) not in self._modules:
            self._modules[key] = load(source(formula, "", self.energy), formula.role)
        return self._modules[key]
