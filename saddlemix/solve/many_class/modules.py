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
from saddlemix.solve.lookup import has_usual_shape, pieces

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
        return "linear"
    return "_".join(filter(None, [formula.name, formula.variant])) if formula.name in ("square", "ridge") else None


def simplest_penalty(formula: Formula) -> Formula:
    """A variant as the built-in penalty that it equals, if there is one. The only variant left then is a free ridge."""
    if formula.variant is None:
        return formula
    known = [Formula("penalty", name, entry.definition, entry.defaults) for name, entry in CATALOGUE["penalty"].items()]
    ridge = next(other for other in known if other.name == "ridge")
    if formula.name is not None and has_usual_shape(formula):
        own = module_name(formula, "blocks")
        return next(other for other in (*known, NO_PENALTY) if module_name(other, "blocks") == SHARED.get(own, own))
    typed = replace(formula, name=None)
    first = pieces(typed).segments[0]
    if (first.lower, first.upper, first.straight) != (-inf, inf, True):
        return typed
    return ridge if first.slopes(0.0)[1] else NO_PENALTY
