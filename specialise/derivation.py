"""The one path from a formula to its module, for built-in functions and users' expressions alike."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import ModuleType
from typing import Any

import sympy as sp

from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.indices import name_of
from saddlemix.derive.pieces import Graph
from saddlemix.derive.terms import FreeEnergy
from saddlemix.derive.vanishing import NEXT_ORDER, at_constant, with_sites
from saddlemix.halves import HalfModule
from saddlemix.problem.formula import BEND, TANGENT, VARIABLES, Formula, Role, Variant
from saddlemix.specialise.display import substituted
from saddlemix.specialise.limit_cases import energy_for
from saddlemix.specialise.modules import module_source
from saddlemix.specialise.printer import ArrayPrinter, Printer, python, quoted
from saddlemix.specialise.reading import read
from saddlemix.specialise.statements import BANNER, NUMERICAL, body, imports
from saddlemix.specialise.structures import STRUCTURES


def source(formula: Formula, structure: str, energy: FreeEnergy = FREE_ENERGY, printer: Printer = python) -> str:
    """The module for a loss, or for a penalty on a structure."""
    energy, graph = energy_of(formula, structure, energy), read(formula).graph
    title = title_of(formula.role, formula.name, formula.variant, structure, graph)
    return module_source(energy, formula.role, {formula.role: graph}, title, printer)


def energy_of(formula: Formula, structure: str, energy: FreeEnergy = FREE_ENERGY) -> FreeEnergy:
    """The free energy from which the formula's steps are derived, for its module and for its display."""
    if formula.name == BEND.name:
        return NEXT_ORDER
    energy = STRUCTURES[structure](energy)
    return with_sites(energy) if formula.name == TANGENT.name else energy_for(energy, formula.variant)


def title_of(role: Role, name: str | None, variant: Variant | None, structure: str, graph: Graph) -> str:
    what = f"the {name} {role}" if name else f"a {role}"
    what += f", in its {variant} form," if variant else ""
    where = f" on a mixture of kind {structure}" if role == "penalty" and structure else ""
    pieces = [
        f"    {python(s.value)}  for x from {python(s.lower)} to {python(s.upper)}"
        for s in graph.segments
        if not s.is_kink or len(graph.segments) == 1
    ]
    return "\n".join(
        [f"The equations of {(what + where).rstrip(',')}. With x for {VARIABLES[role]}, it is\n", *pieces, ""]
    )


def constant_source() -> str:
    energy, printer = STRUCTURES["diagonal"](FREE_ENERGY), ArrayPrinter(python)
    steps = at_constant(*energy.terms)
    for symbol, value in steps.items():
        printer.assign(name_of(symbol), value, ())
    returned = ", ".join(f"{quoted(name)}: {name}" for name in map(name_of, steps))
    code = "def observables(given: Given) -> Given:\n" + body(
        [("Observables", printer.lines)], [f"return {{{returned}}}"], {}, str
    )
    title = "The observables that follow from the values of the loss and the penalty alone."
    return f'{BANNER}\n"""{title}"""\n\n{imports(code, str, NUMERICAL)}\n\n\n{code}\n'


def derived_module(formula: Formula, structure: str) -> HalfModule:
    """The module for a user's expression. One derivation serves all parameter values that keep its shape."""
    return _loaded(derived_source(formula, structure, python), formula.role)


def derived_source(formula: Formula, structure: str, printer: Printer) -> str:
    variant = formula.variant if formula.variant == "population" else None  # any other is all in the graph
    return _derived(
        formula.role, read(formula).graph, variant, None if formula.name == BEND.name else structure, printer
    )


def load(code: str, name: str, library: Mapping[str, Any] | None = None) -> Any:
    """Run printed code. It holds nothing that a user typed, except parameters' names as string literals."""
    module = ModuleType(name)
    vars(module).update(library or {}, __source__=code)
    exec(compile(code, f"<saddlemix {name}>", "exec"), vars(module))
    return module


def function_of(
    expr: sp.Expr, symbols: Sequence[sp.Symbol], printer: Printer, library: Mapping[str, Any] | None = None
) -> Any:
    """An expression as a function of these symbols, on the numbers of a `library` or else on floats."""
    names = {symbol: sp.Symbol(f"argument_{number}", real=True) for number, symbol in enumerate(symbols)}
    code = f"def function({', '.join(map(str, names.values()))}):\n    return {printer(substituted(expr, names))}"
    return load(f"{imports(code, str, {} if library else NUMERICAL)}\n{code}", "function", library).function


@lru_cache(maxsize=256)
def _derived(role: Role, graph: Graph, variant: Variant | None, structure: str | None, printer: Printer) -> str:
    energy = NEXT_ORDER if structure is None else energy_for(STRUCTURES[structure](FREE_ENERGY), variant)
    title = title_of(role, None, variant, structure or "", graph)
    return module_source(energy, role, {role: graph}, title, printer)


@lru_cache(maxsize=256)
def _loaded(code: str, role: Role) -> HalfModule:
    module: HalfModule = load(code, role)
    return module
