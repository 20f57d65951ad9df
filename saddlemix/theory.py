"""A free energy of the user's own, with a loss and a penalty: its equations, its modules and its solver."""

from collections.abc import Iterator, Mapping
from functools import partial
from keyword import iskeyword
from pathlib import Path

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, Indices
from saddlemix.derive.indices import Index, name_of
from saddlemix.derive.pieces import Graph
from saddlemix.derive.stationarity import loss_half
from saddlemix.derive.terms import FreeEnergy
from saddlemix.errors import InputError
from saddlemix.halves import HalfModule
from saddlemix.problem.formula import Formula, Role
from saddlemix.solve.naming import formulas
from saddlemix.solve.own import solve_cases
from saddlemix.solve.stored import Needs, footer
from saddlemix.specialise.derivation import joined_source, load, source
from saddlemix.specialise.display import finished, with_parameters, written
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.modules import is_reserved
from saddlemix.specialise.reading import aliased_text, holds_for, read
from saddlemix.system.files import replacing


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
        _check(energy)
        self.energy, self.formulas = energy, formulas([loss], penalty, params)
        self.params = {name: value for formula in self.formulas for name, value in formula.params.items()}
        self._modules: dict[tuple[Role, Graph], HalfModule] = {}

    def equations(self) -> Equations:
        result = written(self.energy, *(read(formula).graph for formula in self.formulas))
        result, values = with_parameters(result, self.params)
        python = partial(joined_source, self.formulas, "", self.energy)
        return Equations("Derived equations", *finished(result), python=python, values=values)

    def write(self, folder: str | Path, name: str) -> list[Path]:
        """Write the modules `<name>_loss.py` and `<name>_penalty.py`, which `saddlemix.solve_modules` runs."""
        if not name.isidentifier():
            raise InputError(f"name must be a Python identifier, not {name!r}.")
        paths = [Path(folder) / f"{name}_{formula.role}.py" for formula in self.formulas]
        with replacing(paths[0]) as loss, replacing(paths[1]) as penalty:
            for draft, formula in zip((loss, penalty), self.formulas, strict=True):
                needs = Needs(_input_names(self.energy), aliased_text(formula), formula.params)
                draft.write_text(source(formula, "", self.energy) + footer(needs), encoding="utf-8")
        return paths

    def solve(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        """The order parameters, conjugates and observables, by name. See `saddlemix.solve_modules`.

        The parameters of the loss and the penalty are inputs too, and may take any values that leave those convex.
        """
        axes = {name: letters for formula in self.formulas for name, letters in self._module(formula).AXES.items()}
        return solve_cases(self._cases, axes, _input_names(self.energy), inputs, self.params)

    def _cases(self, values: Mapping[str, Array], count: int) -> list[tuple[Indices, HalfModule, HalfModule]]:
        groups = list(self._groups(values, count))  # so that a bad value is refused before any work
        return [(points, self._module(loss), self._module(penalty)) for points, (loss, penalty) in groups]

    def _groups(self, values: Mapping[str, Array], count: int) -> Iterator[tuple[Indices, list[Formula]]]:
        """Sets of points that one derivation serves, each with the formulas at the first of them."""
        left, (loss, penalty) = np.arange(count), (one.name or one.definition for one in self.formulas)
        while left.size:
            first = formulas([loss], penalty, {name: column[left[0]] for name, column in values.items()})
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


def _input_names(energy: FreeEnergy) -> frozenset[str]:
    """The symbols to which the free energy itself gives no value."""
    parts, bound = [energy.coupling], [*energy.order_parameters, *energy.conjugates]
    for term in (energy.loss, energy.penalty):
        envelope = term.envelope
        parts += [term.weight, envelope.objective, envelope.mean, envelope.variance]
        parts += [*term.arguments.values(), *term.observables.values()]
        bound += [envelope.optimiser, envelope.field, *term.arguments]
    symbols = sp.Tuple(*parts).atoms(sp.Symbol, sp.Indexed)
    return frozenset({name_of(s) for s in symbols if not isinstance(s, Index)} - {*map(name_of, bound)})


def _check(energy: FreeEnergy) -> None:
    if not isinstance(energy, FreeEnergy):
        raise InputError("energy must be a saddlemix.derive.FreeEnergy.")
    names = [name_of(symbol) for symbol in (*energy.order_parameters, *energy.conjugates)]
    for term, foreign in ((energy.loss, energy.conjugates), (energy.penalty, energy.order_parameters)):
        for value in (term.weight, *term.arguments.values()):
            used = {name_of(symbol) for symbol in value.atoms(sp.Symbol, sp.Indexed)}
            if misplaced := sorted(used & {name_of(symbol) for symbol in foreign}):
                raise InputError(f"{misplaced[0]} belongs in the other term, not in the {term.name} term.")
            names += sorted(name_of(s) for s in value.atoms(sp.Symbol, sp.Indexed) if not isinstance(s, Index))
        names += [*term.observables, *(symbol.name for symbol in term.arguments)]
        names += [s.name for s in sp.Tuple(*term.observables.values()).atoms(sp.Symbol) if not isinstance(s, Index)]
    for name in names:
        if not (name.isascii() and name.isidentifier()) or iskeyword(name):
            raise InputError(f"The symbol {name!r} must be named like a Python variable, such as P_hat.")
        if is_reserved(name):
            raise InputError(f"Generated code uses the name {name!r} itself. Give that symbol another one.")
    if (energy.loss.name, energy.penalty.name) != ("loss", "penalty"):
        raise InputError('The two terms must be named "loss" and "penalty".')
    if not energy.positive:
        raise InputError("At least one order parameter, a variance, must be declared positive.")
    results = {equation.name for equation in loss_half(energy).equations}
    if uncoupled := [name_of(symbol) for symbol in energy.conjugates if name_of(symbol) not in results]:
        raise InputError(f"The coupling must join {uncoupled[0]} to one order parameter, bilinearly.")
