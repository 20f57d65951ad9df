"""Write the modules for many outputs. Each serves every number of classes."""

import re
from collections.abc import Mapping
from functools import lru_cache
from textwrap import indent
from typing import cast

import sympy as sp

from saddlemix.derive import free_energy as spec
from saddlemix.derive import threshold
from saddlemix.derive.closed_root import closed_root
from saddlemix.derive.functions import Parameter
from saddlemix.derive.indices import Total, indices_of, name_of
from saddlemix.derive.matrices import renamed, replaced
from saddlemix.derive.means import Steps, changed, changes, derivative_symbol, quadratic_means, sampled_means
from saddlemix.derive.pieces import Graph, slope
from saddlemix.derive.stationarity import Half, half_with, without_one_sided
from saddlemix.derive.terms import FreeEnergy
from saddlemix.derive.vanishing import with_next_order
from saddlemix.errors import InputError
from saddlemix.numerics.proximal import GraphModule
from saddlemix.problem.formula import Formula, Role
from saddlemix.problem.module_names import closed_form_name, half_name
from saddlemix.specialise.derivation import load
from saddlemix.specialise.limit_cases import energy_for, function_order
from saddlemix.specialise.matrix_printer import HELPERS, function_source
from saddlemix.specialise.matrix_structures import MATRIX_STRUCTURES, QUADRATICS, along_some_outputs, isotropic
from saddlemix.specialise.printer import parameter_name, python
from saddlemix.specialise.reading import read
from saddlemix.specialise.statements import BANNER
from saddlemix.specialise.structures import without_bias

_IMPORTS = {
    "operator": "itemgetter",
    "typing": "Any",
    "numpy": "abs cosh exp inf log pi sinh sqrt tanh where zeros_like",
    "saddlemix.halves": "Given",
    "saddlemix.numerics.proximal": "Segment",
    "saddlemix.numerics.scores": "Derivatives largest summed",
    "saddlemix.numerics.special": "log_cosh normal_tail sigmoid softplus",
    "saddlemix.numerics.stacks": HELPERS,
}
_FUNCTIONS: dict[Role, tuple[str | None, ...]] = {
    "loss": (
        "square",
        "square_fitted",
        "square_population",
        None,
        "convex_population",
        "kinked",
        "kinked_population",
        "linear",
        "bent",
    ),
    "penalty": ("ridge", "ridge_free", "ridge_along", None),
}
zeros_like = sp.Function("zeros_like")
_NEVER_MIXED = half_name("penalty", "ridge_along", "exchangeable")  # such classes are all separable, or none are
_SCALINGS = {
    "along": spec.UNREGULARISED,
    "fitted": spec.FITTED,
    "free": spec.UNREGULARISED,
    "population": spec.POPULATION,
}


def matrix_files(energy: FreeEnergy = spec.FREE_ENERGY) -> dict[str, str]:
    """The text of each file, by name."""
    files = {closed_form_name(bias): closed_form_source(energy, bias) for bias in (True, False)}
    files["threshold"] = threshold_source()
    for structure, rule in MATRIX_STRUCTURES.items():
        specialised = rule(energy)
        for role, functions in _FUNCTIONS.items():
            for function in functions:
                # A ridge sees only the second moments of the means, which plain blocks hold.
                name = half_name(role, function, structure)
                if name not in files and not (function and "shifted" in name) and name != _NEVER_MIXED:
                    files[name] = half_source(specialised, role, function, structure)
    return {f"{name}.py": text for name, text in files.items()}


def matrix_half(energy: FreeEnergy, term_name: str, function: str | None) -> Half:
    """The half for the quadratic of this name, which a variant may follow, or for any convex function."""
    name, _, variant = (function or "").partition("_")
    order = function_order(_SCALINGS[variant], energy.role_of(energy.named[term_name])) if variant else 0
    energy = along_some_outputs(energy) if variant == "along" else energy
    energy, own = without_one_sided(energy_for(energy, "population" if variant == "population" else None))
    term, added = energy.named[term_name], own.get(term_name, sp.S.Zero)
    if name not in QUADRATICS:
        return half_with(energy, term, sampled_means(term), added)
    half = half_with(energy, term, quadratic_means(term, QUADRATICS[name], order), added)
    return with_next_order(half, is_even=name == "linear") if name in ("linear", "bent") else half


def half_source(energy: FreeEnergy, term_name: str, function: str | None, structure: str) -> str:
    """A module that meets `saddlemix.solve.many_class.modules.MatrixModule`."""
    half, role = matrix_half(energy, term_name, function), energy.role_of(energy.named[term_name])
    whole, at_sites = _by_site(half.observables)
    results, setting = list(half.equations), half.means.setting
    # The free energy is wanted at the order parameters that were given, not at those that come back.
    observed = {symbol: value for symbol, value in half.steps.items() if symbol not in half.equations}
    if role == "penalty" or (function or "").startswith(
        "kinked"
    ):  # at a kink, a mean response would jump from one step to the next
        observed |= half.means.linearised
    new = {renamed(symbol, f"new_{name_of(symbol)}"): value for symbol, value in half.equations.items()}
    twins, inputs = _twins(half), ["alpha"] * (function in ("kinked", "square_fitted"))  # a threshold is solved for α
    functions = [
        function_source("equations", _shaped(observed | new, twins), [*new, *whole], setting),
        function_source(
            "linearised", _shaped(half.linearised(*inputs), twins), [*results, *map(changed, results)], setting
        ),
        *([function_source("site_observables", observed, at_sites)] if at_sites else []),
    ]
    name, _, variant = (function or "convex").partition("_")
    what = f"{'the' if name in QUADRATICS else 'any'} {name} {role}" + f", in its {variant} form," * bool(variant)
    where = "exchangeable classes" if structure == "exchangeable" else "many outputs"
    kind = f", on a mixture of kind {structure}" if role == "penalty" and structure != "exchangeable" else ""
    return module_text(f"The equations of {what} for {where}{kind}. dX is the differential of X.", functions)


def solved_in_closed_form(energy: FreeEnergy, fit_bias: bool) -> tuple[Half, Half, Steps, Steps]:
    """The two halves for the square loss with ridge and Σ = ΔI, their solution, and the other steps."""
    specialised = isotropic(energy if fit_bias else without_bias(energy))
    loss, penalty = matrix_half(specialised, "loss", "square"), matrix_half(specialised, "penalty", "ridge")
    return loss, penalty, *closed_root(loss, penalty, Total(spec.rho, spec.k))


def closed_form_source(energy: FreeEnergy, fit_bias: bool) -> str:
    """A module that meets `saddlemix.solve.many_class.modules.ClosedFormModule`."""
    loss, penalty, solution, steps = solved_in_closed_form(energy, fit_bias)
    whole, at_sites = _by_site(loss.observables | penalty.observables)
    functions = [
        function_source("solution", solution | steps, [*solution, *whole]),
        function_source("site_observables", steps, at_sites),
    ]
    bias = "with" if fit_bias else "without"
    return module_text(f"The square loss with ridge and Σ = ΔI, {bias} a bias, solved in closed form.", functions)


def threshold_source() -> str:
    functions = []
    for name, steps, varying in (
        ("entering", threshold.ENTERING, ["V"]),
        ("leaving", threshold.LEAVING, ["alpha", "unit_V"]),
    ):
        moved = changes(steps, varying)
        functions += [function_source(name, steps, steps), function_source(f"{name}_changes", steps | moved, moved)]
    return module_text("From the unknown that carries α as its size to α and V, and back.", functions)


def graph_source(graph: Graph) -> str:
    """A module that meets `saddlemix.numerics.proximal.GraphModule`."""
    pieces = [segment for segment in graph.segments if not segment.is_kink]
    if not pieces:
        raise InputError(
            "lam=inf holds every weight at one value with this penalty. That needs one output. Use a large finite lam."
        )
    parts = [part for piece in pieces for part in (piece.lower, piece.upper, piece.value)]
    parameters = sorted(set().union(*(part.atoms(Parameter) for part in parts)), key=str)
    lines = [*(f"{parameter_name(symbol)} = params[{symbol.name!a}]" for symbol in parameters), "return ("]
    for piece in pieces:
        ends = ", ".join(map(python, (piece.lower, piece.upper, piece.lower_slope, piece.upper_slope)))
        rate = slope(piece.value)
        functions = f"lambda x: {python(piece.value)}, lambda x: ({python(rate)}, {python(slope(rate))})"
        lines.append(f"    Segment({ends}, {functions}, straight={piece.is_straight}),")
    body = "def segments(params: Given) -> tuple[Segment, ...]:\n" + indent("\n".join([*lines, ")"]), "    ")
    return module_text("A function's pieces, from left to right.", [body])


def derived_graph(formula: Formula) -> GraphModule:
    """The module for a user's penalty."""
    return _derived_graph(read(formula).graph)


@lru_cache(maxsize=256)
def _derived_graph(graph: Graph) -> GraphModule:
    return cast(GraphModule, load(graph_source(graph), "penalty"))


def _twins(half: Half) -> dict[str, sp.Expr]:
    """For each gradient and each result, and their differentials, an input of the same shape."""
    twins = {name_of(derivative_symbol(half.term, argument)): argument for argument in half.term.arguments}
    twins |= {name_of(result): source.variable for result, source in half.sources.items()}
    return (
        twins | {f"new_{n}": twin for n, twin in twins.items()} | {f"d{n}": changed(twin) for n, twin in twins.items()}
    )


def _shaped(steps: Steps, twins: Mapping[str, sp.Expr]) -> Steps:
    """A limit can leave a mere number where a stack is due."""

    def is_bare(symbol: sp.Expr, value: sp.Expr) -> bool:
        return name_of(symbol) in twins and bool(
            value.is_number or (value.is_commutative and not symbol.is_commutative)
        )

    numbers: Steps = {}
    while more := {s: v for s, v in steps.items() if v.is_number and name_of(s) not in twins and s not in numbers}:
        numbers |= more
        steps = {symbol: replaced(value, more) for symbol, value in steps.items()}
    return {s: value + zeros_like(twins[name_of(s)]) if is_bare(s, value) else value for s, value in steps.items()}


def _by_site(observables: Steps) -> tuple[list[sp.Expr], list[sp.Expr]]:
    return [s for s in observables if not indices_of(s)], [s for s in observables if indices_of(s)]


def module_text(title: str, functions: list[str]) -> str:
    body = "\n\n\n".join(functions)
    used = set(re.findall(r"\w+", re.sub(r"params\[.*\]", "", body)))
    groups: dict[str, list[str]] = {}
    for module, names in _IMPORTS.items():
        if wanted := sorted(used & set(names.split())):
            groups.setdefault(module.split(".")[0], []).append(f"from {module} import {', '.join(wanted)}")
    imports = "\n\n".join("\n".join(lines) for lines in groups.values())
    return f'{BANNER}\n"""{title}"""\n\n{imports}\n\n\n{body}\n'
