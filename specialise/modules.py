"""Write one half of the equations, in numbers, as a Python module."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import sympy as sp

from saddlemix.derive.indices import name_of
from saddlemix.derive.matrices import mentions
from saddlemix.derive.pieces import Graph
from saddlemix.derive.stationarity import Half, derivatives, half_of, partners_of
from saddlemix.derive.terms import FreeEnergy
from saddlemix.problem.formula import Role
from saddlemix.specialise.printer import ArrayPrinter, Printer, python, quoted
from saddlemix.specialise.statements import BANNER, NUMERICAL, body, imports, listed
from saddlemix.specialise.term_printer import TermPrinter, parts_code

_RETURNS = {"equations": "Linearised", "observables": "Given", "site_observables": "Given"}
_OPTIONAL = {"tails": "Tails", "faint": "Faint"}


def module_source(
    energy: FreeEnergy, role: Role, graphs: Mapping[str, Graph], title: str, printer: Printer = python
) -> str:
    """A module that meets `saddlemix.halves.HalfModule`. `graphs` has the function of each of its terms, by name."""
    halves = [half_of(energy, term) for name, term in energy.named.items() if name in graphs]
    spare, is_loss, is_bilinear = _spare_names(halves), role == "loss", partners_of(energy) is not None
    variables, paired = [*map(name_of, halves[0].variables)], len(energy.conjugates)
    others = energy.conjugates if is_loss else energy.order_parameters[:paired]
    terms = [TermPrinter(half, graphs[half.term.name], printer, spare) for half in halves]
    results = [*map(name_of, others), *(f"{name}_condition" for name in variables[paired:])]
    lines = [
        f"VARIABLES = {listed(map(quoted, variables))}",
        f"RESULTS = {listed(map(quoted, results))}",
        f"POSITIVE = {listed(quoted(name) for name in variables if name in energy.positive)}",
        f"AXES = {_axes(halves)}",
        f"EXACT = {all(segment.is_straight for graph in graphs.values() for segment in graph.segments)}",
    ]
    is_plain = is_bilinear and len(terms) == 1
    for term in terms:
        bodies = term.equations(), term.observables(with_results=is_loss and is_bilinear), term.site_observables()
        for (name, kind), code in zip(_RETURNS.items(), bodies, strict=True):
            lines.append(_function(name if is_plain else f"{name}_of_{term.term.name}", kind, code))
    if not is_plain:
        lines += _joined(energy, halves, others, printer, spare)
    # Extra digits stand in for these.
    optional = (terms[0].tails(), terms[0].faint(is_loss=is_loss)) if is_plain and printer is python else (None, None)
    for (name, kind), present in zip(_OPTIONAL.items(), optional, strict=True):
        lines.append(f"\n\n{name} = None" if present is None else _function(name, kind, present))
    text = "\n".join(lines)
    return f'{BANNER}\n"""{title}"""\n\n{imports(text, spare, NUMERICAL if printer is python else {})}\n\n{text}\n'


def _function(name: str, kind: str, code: str) -> str:
    return f"\n\ndef {name}(given: Given, params: Given, level: int) -> {kind}:\n{code}"


def _joined(
    energy: FreeEnergy, halves: Sequence[Half], others: Sequence[sp.Expr], printer: Printer, spare: Callable[[str], str]
) -> Iterator[str]:
    """The terms' sum. A coupling that is not bilinear is then solved for the other half's variables."""
    sums = {name: f"{spare('added')}{listed(f'{name}_of_{half.term.name}' for half in halves)}" for name in _RETURNS}
    if partners_of(energy) is not None:
        yield "\n\n" + "\n".join(f"{name} = {code}" for name, code in sums.items())
        return
    own, arrays = halves[0].variables, ArrayPrinter(printer)
    parts = {at: part for at, part in derivatives(energy.coupling, [*own, *others]).items() if at[0] < len(own)}
    call = (
        f"{spare('assembled')}({listed(map(name_of, [*own, *others]))}, {parts_code(parts, [*own, *others], arrays)})"
    )
    code = body([("Its derivatives", arrays.lines)], [f"return {call}"], {}, spare)
    yield f"\n\ndef coupling(given: Given) -> Any:\n{code}"
    is_linear = not any(mentions(part, [*map(name_of, others)]) for at, part in parts.items() if at[-1] >= len(own))
    positive = (
        other
        for other, place in zip(others, energy.order_parameters, strict=False)
        if name_of(place) in energy.positive
    )
    arguments = [sums["equations"], sums["observables"], "coupling", "VARIABLES", f"RESULTS[:{len(others)}]"]
    arguments += [f"positive={listed(quoted(name_of(other)) for other in positive)}", f"is_linear={is_linear}"]
    yield f"\n\nhalf = {spare('Coupled')}({', '.join(arguments)})"
    yield f"equations, observables, site_observables = half.equations, half.observables, {sums['site_observables']}"


def _spare_names(halves: Sequence[Half]) -> Callable[[str], str]:
    parts = sp.Tuple(*(part for half in halves for step in half.steps.items() for part in step))
    taken = {*map(name_of, sp.Tuple(parts, *(half.term.envelope.objective for half in halves)).atoms(sp.Symbol))}

    def spare(stem: str) -> str:
        """`stem`, lengthened until none of the free energy's own names starts with it."""
        return spare(f"{stem}_") if any(name.startswith(stem) for name in taken) else stem

    return spare


def _axes(halves: Sequence[Half]) -> str:
    """The letters of the indices of each array that has any."""
    arrays = set()
    for half in halves:
        parts = sp.Tuple(*half.variables, *half.term.arguments.values(), half.term.weight, *half.observables.values())
        arrays |= parts.atoms(sp.Indexed) - set(half.means.steps)
    letters = {name_of(array): "".join(index.name[0] for index in array.indices) for array in arrays}
    return "{" + ", ".join(f"{quoted(name)}: {quoted(letters[name])}" for name in sorted(letters)) + "}"
