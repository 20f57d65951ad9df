"""What the generated modules for many outputs offer, and where to find them.

Their arrays are the stacks of `saddlemix.numerics.stacks`. Two of their inputs are functions: `average` takes
Gaussian means that have no closed form, and `wrong(mean, covariance)` is the chance of picking a wrong class.
"""

from dataclasses import replace
from math import inf
from typing import Protocol

from saddlemix.generated import CATALOGUE, SHARED
from saddlemix.halves import Given
from saddlemix.problem.formula import Formula
from saddlemix.problem.module_names import module_name
from saddlemix.solve.lookup import has_margins, has_usual_shape, pieces
from saddlemix.solve.many_class.constant import EVEN

NO_PENALTY = Formula("penalty", "ridge", CATALOGUE["penalty"]["ridge"].definition, {}, "free")


class MatrixModule(Protocol):
    """Half of the saddle-point equations: those of the loss term, or those of the penalty term."""

    def equations(self, given: Given) -> Given:
        """Each result X as `new_X`, and the observables."""

    def linearised(self, given: Given) -> Given:
        """Each result X and its differential `dX`, from the variables and theirs, with directions in front."""

    def site_observables(self, given: Given) -> Given:
        """The `error` of each kind of sample. Only a loss has it."""


class ClosedFormModule(Protocol):
    def solution(self, given: Given) -> Given: ...

    def site_observables(self, given: Given) -> Given: ...


def quadratic_name(formula: Formula) -> str | None:
    """The name of a function whose Gaussian means have closed forms, with its variant."""
    if formula.variant == "tangent":
        return "linear" if formula.name in EVEN else "bent"
    if formula.variant == "fitted" and formula.form == "scores" and not has_margins(formula):
        return "square_fitted"  # the scores must be the minimiser, which is then the target
    return "_".join(filter(None, [formula.name, formula.variant])) if formula.name in ("square", "ridge") else None


def simplest_penalty(formula: Formula) -> Formula:
    """A variant as the built-in penalty that it equals, if there is one. The only variant left then is a free ridge."""
    if formula.variant is None:
        return formula
    if formula.parts:
        from saddlemix.specialise.vectors import varied_penalty

        varied = varied_penalty(formula)
        return varied if varied.form == "norm" else _as_built_in(varied) if varied.definition else NO_PENALTY
    found = _of_one_weight(formula)
    return found if found.name == "ridge" else replace(found, form=formula.form)


def _of_one_weight(formula: Formula) -> Formula:
    entries = {name: entry for name, entry in CATALOGUE["penalty"].items() if not entry.is_of_vector}
    known = [Formula("penalty", name, entry.definition, entry.defaults) for name, entry in entries.items()]
    if formula.name is not None and has_usual_shape(formula):
        own = module_name(formula, "blocks")
        return next(other for other in (*known, NO_PENALTY) if module_name(other, "blocks") == SHARED.get(own, own))
    return _as_built_in(replace(formula, name=None))


def _as_built_in(typed: Formula) -> Formula:
    first = pieces(typed).segments[0]
    if (first.lower, first.upper, first.straight) != (-inf, inf, True):
        return typed
    return replace(NO_PENALTY, variant=None) if first.slopes(0.0)[1] else NO_PENALTY
