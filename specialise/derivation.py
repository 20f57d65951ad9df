"""The one path from a formula to its module, for built-in functions and users' expressions alike."""

import re
from collections.abc import Sequence
from functools import lru_cache
from textwrap import indent
from types import ModuleType
from typing import cast

from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.pieces import Graph
from saddlemix.derive.stationarity import loss_half, penalty_half
from saddlemix.derive.terms import FreeEnergy
from saddlemix.halves import HalfModule
from saddlemix.problem.formula import VARIABLES, Formula, Role
from saddlemix.specialise.modules import BANNER, module_source
from saddlemix.specialise.printer import python
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import STRUCTURES


def source(formula: Formula, structure: str, energy: FreeEnergy = FREE_ENERGY) -> str:
    """The module for a loss, or for a penalty on a structure. With no structure, `energy` is taken as it is."""
    what = f"the {formula.name} {formula.role}" if formula.name else f"a {formula.role}"
    what += f", in its {formula.variant} form," if formula.variant else ""
    where = f" on a mixture of kind {structure}" if formula.role == "penalty" and structure else ""
    graph = read(formula).graph
    pieces = [
        f"    {python(s.value)}  for x from {python(s.lower)} to {python(s.upper)}"
        for s in graph.segments
        if not s.is_kink or len(graph.segments) == 1
    ]
    title = "\n".join(
        [f"The equations of {(what + where).rstrip(',')}. With x for {VARIABLES[formula.role]}, it is\n", *pieces, ""]
    )
    return module_for(formula.role, graph, STRUCTURES[structure](energy) if structure else energy, title)


def joined_source(formulas: Sequence[Formula], structure: str, energy: FreeEnergy = FREE_ENERGY) -> str:
    """The modules of a model as one, in which every name that they define starts with loss or penalty."""
    imports: list[str] = []
    bodies = []
    prefixes = ["loss", "penalty"] if len(formulas) == 2 else ["negative_loss", "positive_loss", "penalty"]
    for prefix, formula in zip(prefixes, formulas, strict=True):
        code = source(formula, structure, energy)
        _, title, rest = code.split('"""', 2)
        header, body = rest.split("\nVARIABLES", 1)
        imports += [line for line in header.splitlines() if line and line not in imports]
        body = re.sub(r"(?m)^(def |)(?=\w+( =|\())(?!return)", rf"\g<1>{prefix}_", "VARIABLES" + body)
        bodies.append(indent(title.strip(), "# ", lambda _: True).replace("# \n", "#\n") + "\n\n" + body)
    return "\n".join([BANNER, *imports, "", "", "\n\n".join(bodies)])


def derived_module(formula: Formula, structure: str) -> HalfModule:
    """The module for a user's expression. One derivation serves all parameter values that keep its shape."""
    return _derived_module(formula.role, read(formula).graph, structure)


def load(code: str, name: str) -> HalfModule:
    """Run printed code. It holds nothing that a user typed, except parameters' names as string literals."""
    module = ModuleType(name)
    exec(compile(code, f"<saddlemix {name}>", "exec"), vars(module))
    return cast(HalfModule, module)


@lru_cache(maxsize=256)
def _derived_module(role: Role, graph: Graph, structure: str) -> HalfModule:
    return load(module_for(role, graph, STRUCTURES[structure](FREE_ENERGY)), role)


def module_for(role: Role, graph: Graph, energy: FreeEnergy, title: str = "Derived at run time.") -> str:
    """The module for one term of a specialised free energy."""
    return module_source(loss_half(energy) if role == "loss" else penalty_half(energy), graph, energy.positive, title)
