"""What the generated modules for many outputs offer, and where to find them.

Their arrays are the stacks of `saddlemix.numerics.stacks`. Two of their inputs are functions: `average` takes
Gaussian means that have no closed form, and `wrong(mean, covariance)` is the chance of picking a wrong class.
"""

from importlib import import_module
from typing import Any, Protocol

from saddlemix.formula import Formula, Role
from saddlemix.halves import Given
from saddlemix.numerics.proximal import Segment


class MatrixModule(Protocol):
    """Half of the saddle-point equations: those of the loss term, or those of the penalty term."""

    def equations(self, given: Given) -> Given:
        """Each result X as `new_X`, and the observables."""

    def linearised(self, given: Given) -> Given:
        """Each result X and its differential `dX`, from the variables and theirs, with directions in front."""

    def site_observables(self, given: Given) -> Given:
        """The `error` of each kind of sample. Only a loss has it."""


class OutrightModule(Protocol):
    def solution(self, given: Given) -> Given: ...

    def site_observables(self, given: Given) -> Given: ...


class GraphModule(Protocol):
    def segments(self, params: Given) -> tuple[Segment, ...]: ...


def quadratic_name(formula: Formula) -> str | None:
    """The name of a function whose Gaussian means have closed forms."""
    return formula.name if formula.name in ("square", "ridge") else None


def half_name(role: Role, function: str | None, structure: str) -> str:
    """`function` names a quadratic, or is None for any convex function."""
    if structure == "exchangeable":
        return f"exchangeable_{role}_{function or 'convex'}"
    return f"matrix_{role}_{function or 'convex'}" + (f"_{structure}" if role == "penalty" else "")


def outright_name(fit_bias: bool) -> str:
    return "outright_with_bias" if fit_bias else "outright_without_bias"


def graph_name(penalty: str) -> str:
    return f"graph_{penalty}"


def generated(name: str) -> Any:
    return import_module(f"saddlemix.generated.{name}")


def graph_module(formula: Formula) -> GraphModule:
    if formula.name is not None:
        module: GraphModule = generated(graph_name(formula.name))
        return module
    from saddlemix.specialise.matrix_modules import derived_graph

    return derived_graph(formula)
