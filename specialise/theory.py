"""A free energy of the user's own, with a loss and a penalty: its equations, its modules and its solver."""

from collections.abc import Mapping
from functools import cached_property
from keyword import iskeyword
from pathlib import Path

import sympy as sp
from numpy.typing import ArrayLike

from saddlemix.arrays import Array
from saddlemix.derive.indices import Index, name_of
from saddlemix.derive.stationarity import loss_half
from saddlemix.derive.terms import FreeEnergy
from saddlemix.errors import InputError
from saddlemix.files import replacing
from saddlemix.halves import HalfModule
from saddlemix.naming import formulas
from saddlemix.own import solve_modules
from saddlemix.specialise.derivation import joined_source, load, source
from saddlemix.specialise.display import distinct_parameters, finished, substituted, written
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.modules import is_reserved
from saddlemix.specialise.reading import read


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

    def equations(self) -> Equations:
        result = written(self.energy, *(read(formula).graph for formula in self.formulas))
        renamed = distinct_parameters(result)
        parts = finished(result.mapped(lambda expr: substituted(expr, renamed)))
        return Equations("Derived equations", *parts, python=lambda: joined_source(self.formulas, "", self.energy))

    def write(self, folder: str | Path, name: str) -> list[Path]:
        """Write the modules `<name>_loss.py` and `<name>_penalty.py`, which `saddlemix.solve_modules` runs."""
        if not name.isidentifier():
            raise InputError(f"name must be a Python identifier, not {name!r}.")
        paths = [Path(folder) / f"{name}_{formula.role}.py" for formula in self.formulas]
        with replacing(paths[0]) as loss, replacing(paths[1]) as penalty:
            for draft, code in zip((loss, penalty), self._sources, strict=True):
                draft.write_text(code, encoding="utf-8")
        return paths

    def solve(self, **inputs: ArrayLike) -> dict[str, Array]:
        """The order parameters, conjugates and observables, by name. See `saddlemix.solve_modules`."""
        return solve_modules(*self._modules, inputs, params=self.params)

    @cached_property
    def _sources(self) -> list[str]:
        return [source(formula, "", self.energy) for formula in self.formulas]

    @cached_property
    def _modules(self) -> tuple[HalfModule, HalfModule]:
        return load(self._sources[0], "loss"), load(self._sources[1], "penalty")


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
