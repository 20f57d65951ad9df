"""A theory whose order parameters are matrices, on the solver of `saddlemix.solve.many_class`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.arrays import Array, Indices
from saddlemix.derive.indices import indices_of, name_of
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, split
from saddlemix.derive.stationarity import Half
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.numerics.cubature import sum_zero_basis
from saddlemix.problem.formula import VARIABLES, Role
from saddlemix.solve.lookup import graph_module, pieces
from saddlemix.solve.many_class import samplers
from saddlemix.solve.many_class.modules import quadratic_name
from saddlemix.solve.many_class.refinement import refined_roots
from saddlemix.solve.many_class.saddle import GeneratedHalf, MatrixSaddle, new_values
from saddlemix.solve.many_class.stacking import Stack, Stacking
from saddlemix.solve.own import Part, Points
from saddlemix.specialise.derivation import load
from saddlemix.specialise.display import Written
from saddlemix.specialise.matrix_display import IDENTITY_NOTE, SUM_ZERO_NOTE, WRONG_NOTE, written_matrices
from saddlemix.specialise.matrix_modules import half_source, matrix_half
from saddlemix.specialise.objectives import input_names, symbols_of
from saddlemix.specialise.reading import read
from saddlemix.theories.case import Case

_OF_MEANS = ("U", "mu", "Theta")  # matrices that act on the basis of the means, and not on the outputs
_EASY = {"alpha": 0.5, "lam": 0.3}


def halves(case: Case) -> list[Half]:
    names = {role: quadratic_name(case.functions[role]) for role in VARIABLES}
    return [case.cached((role, name), partial(matrix_half, case.energy, role, name)) for role, name in names.items()]


def modules(case: Case) -> dict[str, Any]:
    def module(role: Role) -> Any:
        name = quadratic_name(case.functions[role])
        return case.cached((role, name, "module"), lambda: load(half_source(case.energy, role, name, "own"), role))

    penalty = case.functions["penalty"]
    return {role: module(role) for role in VARIABLES} | (
        {} if quadratic_name(penalty) else {"graph": graph_module(penalty)}
    )


def shown(case: Case) -> tuple[Written, list[str]]:
    loss, result = case.functions["loss"], Written(sp.S.Zero, [], [], [])
    notes = [IDENTITY_NOTE, *[SUM_ZERO_NOTE] * (loss.name == "cross_entropy")]
    taken = {*input_names(case.energy), *map(name_of, case.energy.unknowns)}
    taken |= {index.name for unknown in case.energy.unknowns for index in indices_of(unknown)}
    for half in halves(case):
        part, more = written_matrices(half, loss, read(case.functions["penalty"]).graph, taken)
        result, notes = result + part, [*notes, *more]
    return result, [*dict.fromkeys([*notes, WRONG_NOTE])]


def axes(case: Case) -> dict[str, str]:
    """An input has an axis for each index, and then one if it is a vector, or two if it is a symmetric matrix."""

    def letters(symbol: sp.Expr) -> str:
        own = "m" if name_of(symbol) in _OF_MEANS else "o"
        size = 2 if isinstance(symbol, SymmetricMatrix) else int(isinstance(symbol, Matrix))
        return "".join(index.name[0] for index in symbol.args[1:]) + own.upper() * size

    return {"y": "kO"} | {name_of(symbol): letters(symbol) for symbol in symbols_of(case.energy) if letters(symbol)}


@dataclass(frozen=True)
class System:
    """The equations at one set of values of the arrays. The numbers may differ from point to point."""

    case: Case
    points: Points
    chosen: Indices

    @cached_property
    def basis(self) -> Array:
        """The directions of the outputs that the loss can see."""
        size = self.points.sizes["O"]
        return sum_zero_basis(size) if self.case.functions["loss"].name == "cross_entropy" else np.eye(size)

    @cached_property
    def saddle(self) -> MatrixSaddle:
        targets, (loss, penalty), code = self._input("y"), self.case.functions.values(), modules(self.case)
        if not np.array_equal(targets, np.eye(len(self.basis))[labels := targets.argmax(axis=1)]):
            raise InputError("y must hold a one-hot target for each kind of sample.")
        of_loss = None if quadratic_name(loss) else samplers.CrossEntropy(labels, self.basis)
        of_penalty = None if quadratic_name(penalty) else samplers.Penalty(pieces(penalty), self.basis)
        data = {**self._stacks, "R": self.basis.shape[1], "wrong": samplers.wrong_pick(labels, self.basis)}
        sites = self.points.sizes.get(str(self.case.energy.penalty.site), 1)
        floor = samplers.VANISHING if of_penalty and of_penalty.threshold else 0
        numbers = {name: value for name, value in self.points.at(self.chosen).items() if value.ndim == 1}
        numbers = dict.fromkeys(_EASY, np.ones(len(self.chosen))) | numbers
        return MatrixSaddle(
            GeneratedHalf(code["loss"], data, len(labels), of_loss),
            GeneratedHalf(code["penalty"], data, sites, of_penalty, floor, code.get("graph")),
            Stacking(tuple(map(self._stack, self.case.energy.order_parameters))),
            numbers.pop("alpha"),
            numbers.pop("lam"),
            {name: np.full(len(self.chosen), value) for name, value in _EASY.items()},
            others=numbers,
        )

    def roots(self) -> Iterator[tuple[Indices, Given, int]]:
        """Each point that converges, with its inputs, unknowns and conjugates as stacks, and its quadrature's level."""
        saddle, rows = self.saddle, np.arange(len(self.chosen))
        names = [
            name_of(s)
            for half in halves(self.case)
            for s, v in half.observables.items()
            if not indices_of(s) and v.is_commutative
        ]
        found = refined_roots(saddle, rows, lambda unknowns: 0 * unknowns[:, 0], None, [*dict.fromkeys(names)])
        for row in np.flatnonzero(np.isfinite(found.accuracy))[:, None]:
            level = int(found.level[row[0]])
            given = saddle.problem_at(row, None, level) | saddle.layout.split(found.unknowns[row])
            yield (
                row,
                {**given, **new_values(saddle.loss.equations(given, level)), "accuracy": found.accuracy[row]},
                level,
            )

    def observed(self, given: Given, level: int) -> dict[str, Array]:
        """In the layout of the inputs, on all outputs."""
        saddle, energy = self.saddle, self.case.energy
        of_loss, of_penalty = (half.equations(given, level) for half in (saddle.loss, saddle.penalty))
        found = {**of_loss, **of_penalty, **given, "free_energy": of_loss["free_energy"] + of_penalty["free_energy"]}
        for half in (saddle.loss, saddle.penalty):
            assert isinstance(half, GeneratedHalf)
            found |= half.site_observables(given, level)
        kinds = {s: value for half in halves(self.case) for s, value in half.observables.items()} | {
            s: s for s in energy.unknowns
        }
        values = {name_of(s): self._unstacked(found[name_of(s)], s, kind) for s, kind in kinds.items()}
        return values | {"accuracy": given["accuracy"]}

    def _unstacked(self, stack: Any, symbol: sp.Expr, kind: sp.Expr) -> Array:
        array = (stack + np.zeros((1, 1, 1, 1)))[0]
        if kind.is_commutative:
            array = array[:, 0, 0]
        else:
            array = self.basis @ array
            array = (
                array @ self.basis.T
                if isinstance(kind, SymmetricMatrix)
                else array[..., 0]
                if self._columns(symbol) is None
                else array
            )
        return np.asarray(array if indices_of(symbol) else array[0])[..., None]

    def _input(self, name: str) -> Array:
        if name not in self.points.data:
            raise InputError(f"The equations need {name!r}, and it is not among the inputs.")
        if self.points.data[name].shape[-1] > 1:
            raise InputError(f"With matrices, only numbers can differ from point to point, and {name} is an array.")
        return self.points.data[name][..., 0]

    @cached_property
    def _stacks(self) -> dict[str, Array]:
        """The arrays as `saddlemix.numerics.stacks` holds them. A loading keeps its two axes."""
        stacks = {}
        for name, letters in axes(self.case).items():
            if name in self.points.data:
                array = self._input(name)
                array = (
                    self.basis.T @ array @ self.basis
                    if letters.endswith("OO")
                    else array @ self.basis
                    if "O" in letters
                    else array
                )
                own = sum(map(str.isupper, letters))
                stacks[name] = (
                    array
                    if len(letters) - own == 2
                    else array.reshape(-1, *array.shape[array.ndim - own :], *[1] * (2 - own))
                )
        return stacks

    def _stack(self, variable: sp.Expr) -> Stack:
        energy, name, size = self.case.energy, name_of(variable), self.basis.shape[1]
        sites = [self.points.sizes[index.name[0]] for index in indices_of(variable)] or [1]
        rows = 1 if variable.is_commutative else size
        columns = rows if isinstance(variable, SymmetricMatrix) else self._columns(variable) or 1
        has_conjugate = variable in energy.order_parameters[: len(energy.conjugates)]
        return Stack(
            name,
            (sites[0], rows, columns),
            "positive" if name in energy.positive else "signed" if has_conjugate else "bias",
        )

    def _columns(self, variable: sp.Expr) -> int | None:
        """A matrix that is not symmetric has a column for each mean, unless it is a vector."""
        energy = self.case.energy
        values = sp.Tuple(*energy.loss.arguments.values(), *energy.penalty.arguments.values())
        for _, chain in map(split, values.atoms(sp.Mul)):
            if any(
                left == variable and isinstance(right, Matrix) and right.name in _OF_MEANS
                for left, right in pairwise(chain)
            ):
                return self.points.sizes["M"]
        return None


def solve(case: Case, points: Points, chosen: Indices) -> Iterator[Part]:
    system = System(case, points, chosen)
    for row, given, level in system.roots():
        yield chosen[row], system.observed(given, level)
