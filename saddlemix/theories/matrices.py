"""A theory whose order parameters are matrices, on the solver of `saddlemix.solve.many_class`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.arrays import Array, Indices
from saddlemix.derive.free_energy import POPULATION
from saddlemix.derive.indices import indices_of, name_of
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, split
from saddlemix.derive.stationarity import Half
from saddlemix.describe.functions import shown_functions
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.numerics.cubature import sum_zero_basis
from saddlemix.problem.formula import VARIABLES, Formula
from saddlemix.solve.lookup import graph_module, ignores_shift, score_loss
from saddlemix.solve.many_class import samplers
from saddlemix.solve.many_class.constant import Scores
from saddlemix.solve.many_class.modules import quadratic_name, simplest_penalty
from saddlemix.solve.many_class.refinement import MOST_DRIFT, refined_roots
from saddlemix.solve.many_class.saddle import GeneratedHalf, MatrixSaddle, SummedHalf, new_values
from saddlemix.solve.many_class.setups import loss_name, loss_sampler, with_penalty
from saddlemix.solve.many_class.solver import easy_start
from saddlemix.solve.many_class.stacking import Stack, Stacking
from saddlemix.solve.own import Part, Points
from saddlemix.specialise.derivation import load
from saddlemix.specialise.display import Written
from saddlemix.specialise.matrix_display import IDENTITY_NOTE, SUM_ZERO_NOTE, WRONG_NOTE, numbered, written_matrices
from saddlemix.specialise.matrix_modules import half_source, matrix_half
from saddlemix.specialise.objectives import input_names, symbols_of
from saddlemix.theories.case import Case

REST = "loss_at_rest"  # an input where W vanishes: each site's loss at the best constant
_OF_MEANS = ("U", "mu", "Theta")  # matrices that act on the basis of the means, and not on the outputs


def _function(case: Case, name: str) -> Formula:
    formula = case.functions[name]
    return simplest_penalty(formula) if formula.role == "penalty" else formula


def _derived_for(case: Case, name: str) -> str | None:
    """The function for which a term's steps are derived. At α = ∞ the free energy is the limit's already."""
    formula = _function(case, name)
    return loss_name(formula) if formula.role == "loss" else quadratic_name(formula)


def halves(case: Case) -> list[Half]:
    keys = [(name, _derived_for(case, name)) for name in case.energy.named]
    return [case.cached(key, partial(matrix_half, case.energy, *key)) for key in keys]


def modules(case: Case) -> dict[str, Any]:
    def module(name: str) -> Any:
        key = name, _derived_for(case, name)
        return case.cached((*key, "module"), lambda: load(half_source(case.energy, *key, "own"), name))

    graph = {} if _derived_for(case, "penalty") else {"graph": graph_module(_function(case, "penalty").split()[0])}
    return {name: module(name) for name in case.energy.named} | graph


def shown(case: Case) -> tuple[Written, list[str]]:
    loss, result = case.functions["loss"], Written(sp.S.Zero, [], [], [])
    notes = [IDENTITY_NOTE, *[SUM_ZERO_NOTE] * ignores_shift(loss)]
    taken = {*input_names(case.energy), *map(name_of, case.energy.unknowns)}
    taken |= {index.name for unknown in case.energy.unknowns for index in indices_of(unknown)}
    for number, half in enumerate(halves(case)):
        functions = shown_functions(loss, case.functions["penalty"])
        part, more = written_matrices(half, functions, taken, case.energy.role_of(half.term))
        result, notes = result + (part if number < 2 else numbered(part, number)), [*notes, *more]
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
    scores: Scores | None = None  # where W vanishes, the best constant

    @cached_property
    def basis(self) -> Array:
        """The directions of the outputs that the loss can see."""
        size = self.points.sizes["O"]
        return sum_zero_basis(size) if ignores_shift(self.case.functions["loss"]) else np.eye(size)

    @cached_property
    def labels(self) -> Indices:
        targets = self._input("y")
        if not np.array_equal(targets, np.eye(len(self.basis))[labels := targets.argmax(axis=1)]):
            raise InputError("y must hold a one-hot target for each kind of sample.")
        return np.asarray(labels)

    @cached_property
    def loss(self) -> Formula:
        loss = self.case.functions["loss"]
        return replace(loss, variant="population") if self.case.limit == POPULATION else loss

    @cached_property
    def sides(self) -> list[SummedHalf]:
        return [SummedHalf([self._term(n) for n, f in self.case.functions.items() if f.role == r]) for r in VARIABLES]

    @cached_property
    def saddle(self) -> MatrixSaddle:
        ones = np.ones(len(self.chosen))
        numbers = {name: value for name, value in self.points.at(self.chosen).items() if value.ndim == 1}
        numbers = {"alpha": ones, "lam": ones} | numbers
        if self.case.limit:
            numbers |= dict.fromkeys(["lam", self.case.limit.parameter], ones)
        alpha, lam, loss = numbers.pop("alpha"), numbers.pop("lam"), self.loss.variant
        return MatrixSaddle(
            self.sides[0],
            self.sides[1],
            Stacking(tuple(map(self._stack, self.case.energy.order_parameters))),
            alpha,
            lam,
            easy_start(loss, self.case.functions["penalty"].variant, alpha, lam),
            reports_energy=loss in (None, "population"),
            most_drift=MOST_DRIFT if loss == "population" else np.inf,
            others=numbers,
        )

    def _term(self, name: str) -> GeneratedHalf:
        code, formula, picked = modules(self.case), _function(self.case, name), self.scores and self.scores.picked
        wrong = samplers.wrong_pick(self.labels, self.basis, picked=picked)
        data = {**self._stacks, "R": self.basis.shape[1], "wrong": wrong}
        if self.scores:  # a linear loss has minus its slope as its y
            data["y"] = (self.scores.forces[self.labels] @ self.basis)[..., None]
            data[REST] = self.scores.heights[self.labels, None, None]
        elif formula.form == "scores" and quadratic_name(formula):  # the scores must be the minimiser
            data["y"] = (score_loss(formula).minimisers[self.labels] @ self.basis)[..., None]
        if formula.role == "loss":
            return GeneratedHalf(code[name], data, len(self.labels), loss_sampler(self.loss, self.labels, self.basis))
        half = GeneratedHalf(code[name], data, self.points.sizes.get(str(self.case.energy.penalty.site), 1))
        return with_penalty(half, formula, self.basis)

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
        saddle = self.saddle
        of_loss, of_penalty = (half.equations(given, level) for half in (saddle.loss, saddle.penalty))
        found = {**of_loss, **of_penalty, **given, "free_energy": of_loss["free_energy"] + of_penalty["free_energy"]}
        for half in self.sides:
            found |= half.site_observables(given, level)
        return {name: self.unstacked(name, found[name]) for name in self._kinds} | {"accuracy": given["accuracy"]}

    @cached_property
    def _kinds(self) -> dict[str, tuple[sp.Expr, sp.Expr]]:
        """Each result's symbol, and an expression that has its shape."""
        kinds = {s: value for half in halves(self.case) for s, value in half.observables.items()}
        return {name_of(s): (s, kind) for s, kind in (kinds | {s: s for s in self.case.energy.unknowns}).items()}

    def unstacked(self, name: str, stack: Any) -> Array:
        (symbol, kind), array = self._kinds[name], (stack + np.zeros((1, 1, 1, 1)))[0]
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
