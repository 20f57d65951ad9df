"""What a module that `Theory.write` stored needs, and at which values of its parameters it is right."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saddlemix.errors import InputError
from saddlemix.halves import Given, HalfModule
from saddlemix.problem.formula import VARIABLES, Formula, Role, alias

# The first has no stamp, and lists neither its inputs nor its parameters. The second has one function in each module.
FORMAT = 3


class Function(NamedTuple):
    definition: str  # with each parameter under its `alias`
    params: Mapping[str, float | None]  # the values at which it was derived, where the module tells them


class Needs(NamedTuple):
    inputs: frozenset[str]
    functions: Sequence[Function]  # of its terms


def footer(needs: Needs) -> str:
    functions = [(function.definition, dict(function.params)) for function in needs.functions]
    lines = {"FORMAT": FORMAT, "INPUTS": sorted(needs.inputs), "FUNCTIONS": functions}
    return "\n\n" + "".join(f"{name} = {value!a}\n" for name, value in lines.items())


def needs_of(module: Any, role: Role) -> Needs:
    version = getattr(module, "FORMAT", 1)
    if version > FORMAT:
        raise InputError(
            f"The {role} module has format {version}, and this saddlemix reads up to {FORMAT}. Upgrade it."
        )
    if version > 1:
        functions = module.FUNCTIONS if version > 2 else [(module.DEFINITION, module.PARAMS)]
        return Needs(frozenset(module.INPUTS), [Function(*function) for function in functions])
    inputs, params = _names_read(module)
    pieces = re.findall(r"(?m)^ *(.+)  for x from (.+) to (.+)$", module.__doc__ or "")
    cases = "".join(f"(oo, x < {lower}), ({value}, x <= {upper}), " for value, lower, upper in pieces)
    definition = re.sub(r"\bx\b", VARIABLES[role], f"Piecewise({cases}(oo, True))")
    # Under a penalty that is only a constraint, the code has no use for lam.
    return Needs(frozenset({*inputs, *module.AXES, "lam"}), [Function(definition, dict.fromkeys(params))])


def check_parameters(function: Function, role: Role, values: Given) -> None:
    """Refuse values at which the function's pieces are not those that the module was derived for."""
    if all(np.all(values[name] == own) for name, own in function.params.items()):
        return
    from saddlemix.specialise.reading import holds_for

    varying = {alias(name): values[name] for name in function.params}
    own = {alias(name): float(values[name][0]) if own is None else own for name, own in function.params.items()}
    same = np.all([varying[name] == own[name] for name in own], axis=0)
    try:
        holds = same | holds_for(Formula(role, None, function.definition, own), varying)
    except InputError:  # the pieces do not even join into a convex function
        holds = np.zeros_like(same)
    if not holds.all():
        point = ", ".join(f"{name}={values[name][holds.argmin()]:g}" for name in function.params)
        raise InputError(
            f"At {point} the {role} has other pieces than its module was written for. "
            "Use Theory.solve, which derives each case, or write the modules at these values."
        )


def _names_read(module: HalfModule) -> tuple[set[str], set[str]]:
    """The inputs and the parameters of a module that does not list them, from a run on dummy values."""

    class Dummies(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            axes = 2 if name.startswith("identity_") else len(module.AXES.get(name, ""))
            return self.setdefault(name, np.ones((1,) * (axes + 1)))

    given, params = Dummies(), defaultdict[str, Any](lambda: np.ones(1))
    with np.errstate(all="ignore"):
        for function in (module.equations, module.observables, module.site_observables):
            function(given, params, 0)
    return {name for name in given if not name.startswith("identity_")}, set(params)
