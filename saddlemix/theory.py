"""A free energy with its convex functions: its equations, its modules and its solver."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from saddlemix.analysed import Analysed
from saddlemix.analysis.gradients import gradient
from saddlemix.analysis.of_theory import TheorySubject
from saddlemix.analysis.subjects import Changes, Subject
from saddlemix.arrays import Array, Indices, Mask
from saddlemix.derive.terms import FreeEnergy
from saddlemix.errors import InputError, OnFailure, check_choice
from saddlemix.numerics.digits import checked_digits
from saddlemix.problem.formula import VARIABLES
from saddlemix.results.named import NamedResults
from saddlemix.solve.naming import named_formulas
from saddlemix.solve.own import Part, Points
from saddlemix.solve.stored import Function, Needs, footer
from saddlemix.specialise.appendix import Derivation
from saddlemix.specialise.display import finished, with_parameters
from saddlemix.specialise.equations import Equations, asked_limit
from saddlemix.specialise.objectives import algebra_of, check_functions, input_names
from saddlemix.specialise.reading import aliased_text, read
from saddlemix.specialise.statements import joined
from saddlemix.system.files import replacing
from saddlemix.theories import limits, matrices, matrix_limits, numbers, whole
from saddlemix.theories.case import Case
from saddlemix.theories.derivation import theory_derivation

if TYPE_CHECKING:
    from saddlemix.checks.report import Report


class Theory(Analysed[NamedResults]):
    """`energy` with its convex functions, named or typed as for `Model`.

    `functions` has that of each further term, by the term's name. `inputs` are values that `solve` need not be given.
    """

    def __init__(
        self,
        energy: FreeEnergy,
        loss: str | sp.Expr,
        penalty: str | sp.Expr,
        *,
        params: Mapping[str, float] | None = None,
        functions: Mapping[str, str | sp.Expr] | None = None,
        inputs: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self._algebra, definitions = algebra_of(energy), {**(functions or {}), "loss": loss, "penalty": penalty}
        if odd := sorted(definitions.keys() ^ energy.named.keys()):
            raise InputError(f"Each further term needs its function in functions=, and no other name: see {odd[0]!r}.")
        named = {name: (energy.role_of(term), definitions[name]) for name, term in energy.named.items()}
        self._case, self.inputs = Case(energy, named_formulas(named, params)), dict(inputs or {})
        check_functions(self._algebra, self._case.functions)
        # Until the targets are given, the equations of many outputs are shown for three.
        is_many = self._algebra == "matrices" or self._case.functions["loss"].form == "scores"
        size = np.shape(self.inputs.get("y", ()))[1:2] if self._algebra != "numbers" else ()
        self._case = self._case.at(self.params, size[0] if size else 3 if is_many else 1)
        for formula in (formula for formula in self._case.formulas.values() if formula.form != "scores"):
            read(formula)  # with what the objective adds to it, it may not be convex

    @property
    def energy(self) -> FreeEnergy:
        return self._case.given

    @property
    def params(self) -> dict[str, float]:
        return self._case.params

    def equations(self, *, alpha: float | None = None, lam: float | None = None) -> Equations:
        """They hold for all inputs. `lam=0`, `lam=inf` or `alpha=inf` gives those of that limit instead."""
        if (asked := asked_limit(alpha, lam)) is None:
            return self._equations(self._case, "Derived equations")
        if self._algebra == "whole":
            raise InputError("A limit's equations need a structure. Start from on_mixture.")
        first, *others = (
            self._equations(branch.solved, f"Derived equations, {branch.title}", branch.notes)
            for branch in limits.shown(self._case, *asked)
        )
        return replace(first, otherwise=others[0]) if others else first

    def derivation(self, *, alpha: float | None = None, lam: float | None = None) -> Derivation:
        """How those equations follow from the free energy, step by step. As LaTeX it is a whole document."""
        shown, asked = self.equations(alpha=alpha, lam=lam), asked_limit(alpha, lam)
        branches = limits.shown(self._case, *asked) if asked else []
        return theory_derivation(self._case, branches, [shown, *filter(None, [shown.otherwise])])

    def solve(
        self, /, *, on_failure: OnFailure = "raise", digits: int | None = None, **inputs: ArrayLike
    ) -> NamedResults:
        """The order parameters, conjugates and observables, by name. See `saddlemix.solve_modules`.

        The parameters of the functions are inputs too, and may take any values that leave those convex.
        `lam=0`, `lam=inf` and `alpha=inf` are the limits. With `digits`, the results are mpmath numbers.
        """
        check_choice("on_failure", on_failure, ("raise", "nan"))
        subject = self._subject(inputs)
        if digits is None:
            return self._solved_at(subject, {}, subject.rows >= 0, on_failure)
        from saddlemix.analysis.precise_points import precise_results

        self._require_numbers("digits")
        digits, flat = checked_digits(digits), self._gathered(subject.at(subject.rows, {}), on_failure)
        return precise_results(subject, flat, digits, on_failure).reshaped(subject.shape)

    def check(self, /, **inputs: ArrayLike) -> Report:
        """At one point, test the root against the free energy, the Jacobians and the printed equations."""
        from saddlemix.checks.theories import check_theory

        points = self._points(inputs)
        if points.shape:
            raise InputError(f"A check takes one point, but the inputs make an array of the shape {points.shape}.")
        if self._algebra == "whole":
            raise InputError("A check needs a structure. Start from on_mixture, or use Model.check.")
        ((_, case),) = self._case.groups(points.params, 1)
        return check_theory(
            case, points, {**self.inputs, **inputs}, self.solve, self._equations(case, "Derived equations")
        )

    def write(self, folder: str | Path, name: str) -> list[Path]:
        """Write the modules `<name>_loss.py` and `<name>_penalty.py`, which `saddlemix.solve_modules` runs."""
        if not name.isidentifier():
            raise InputError(f"name must be a Python identifier, not {name!r}.")
        self._require_numbers("write")
        case, paths = self._case, [Path(folder) / f"{name}_{role}.py" for role in VARIABLES]
        with replacing(paths[0]) as loss, replacing(paths[1]) as penalty:
            for draft, role in zip((loss, penalty), VARIABLES, strict=True):
                functions = [Function(aliased_text(f), f.params) for f in case.functions.values() if f.role == role]
                needs = Needs(input_names(case.energy), functions)
                draft.write_text(numbers.source(case, role) + footer(needs), encoding="utf-8")
        return paths

    def _subject(self, point: Mapping[str, ArrayLike], shape: tuple[int, ...] = ()) -> TheorySubject:
        names, solved = input_names(self._case.energy), partial(self._gathered, on_failure="nan")
        return TheorySubject(self._case, self._points(point, shape), names, solved, frozenset({*point, *self.inputs}))

    def _gathered(self, points: Points, on_failure: OnFailure) -> NamedResults:
        case = self._case if self._algebra == "numbers" else self._case.at(self.params, points.sizes.get("O", 0))
        groups = [*case.groups(points.params, points.count)]  # so that a bad value is refused before any work
        return points.gathered(
            (part for chosen, case in groups for part in self._parts(case, points, chosen)), on_failure
        )

    def _solved_at(self, subject: Subject, changes: Changes, kept: Mask, on_failure: OnFailure) -> NamedResults:
        assert isinstance(subject, TheorySubject)
        flat = self._gathered(subject.at(subject.rows, changes), on_failure)
        flat.converged &= kept
        for array in (*flat.values(), *(flat.quantities[name] for name in changes)):
            array[~kept] = np.nan

        def differentiate(observable: str, quantity: str) -> Array:
            slopes = gradient(subject.moved(changes), flat, observable, quantity)
            return slopes.reshape(subject.shape + slopes.shape[1:])[()]

        found = flat.reshaped(subject.shape)
        found.differentiate = differentiate
        return found

    def _points(self, inputs: Mapping[str, ArrayLike], shape: tuple[int, ...] = ()) -> Points:
        case, names = self._case, input_names(self._case.energy)
        if self._algebra == "numbers":
            axes = numbers.axes(case)
        else:
            axes, names = whole.AXES if self._algebra == "whole" else matrices.axes(case), names | {"y"}
        return Points.of(names, axes, {**self.inputs, **inputs}, self.params, infinite=("alpha", "lam"), shape=shape)

    def _parts(self, case: Case, points: Points, chosen: Indices) -> Iterator[Part]:
        if self._algebra == "whole":
            yield from whole.solve(case, points, chosen)
            return
        alpha, lam = (points.at(chosen).get(name, 1) + np.zeros(len(chosen)) for name in ("alpha", "lam"))
        if (np.isinf(alpha) & np.isinf(lam)).any():
            raise InputError("alpha=inf and lam=inf cannot be taken together: the result depends on their order.")
        regimes = {("alpha", inf): alpha == inf, ("lam", inf): lam == inf, ("lam", 0.0): (lam == 0) & (alpha < inf)}
        for (parameter, value), here in regimes.items():
            if here.any():
                yield from (limits if self._algebra == "numbers" else matrix_limits).solve(
                    case, points, chosen[here], parameter, value
                )
        if (ordinary := chosen[~np.any([*regimes.values()], axis=0)]).size:
            yield from (numbers if self._algebra == "numbers" else matrices).solve(case, points, ordinary)

    def _equations(self, case: Case, title: str, notes: tuple[str, ...] = ()) -> Equations:
        if self._algebra == "numbers":
            result, python = (
                numbers.shown(case),
                lambda: joined({r: s.module for r, s in zip(VARIABLES, numbers.sides(case), strict=True)}),
            )
        else:
            result, more = matrices.shown(whole.lifted(case) if self._algebra == "whole" else case)
            notes, python = (
                (*notes, *more),
                lambda: joined((whole if self._algebra == "whole" else matrices).modules(case)),
            )
        result, values = with_parameters(result, case.params)
        return Equations(title, *finished(result), python=python, notes=notes, values=values)

    def _require_numbers(self, what: str) -> None:
        if self._algebra != "numbers":
            raise InputError(f"{what} needs a theory whose order parameters are numbers.")
