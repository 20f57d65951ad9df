"""From a loss or penalty as the user gave it to the graph that the derivation needs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy as sp

from saddlemix.arrays import Array, Mask
from saddlemix.derive.functions import Parameter, evaluate
from saddlemix.derive.limits import bend, confined
from saddlemix.derive.pieces import Graph, Values, graph, split, x
from saddlemix.derive.vectors import h, is_vector, y
from saddlemix.errors import InputError
from saddlemix.problem.formula import VARIABLES, Formula, Role, Shape, Variant, alias, subject_of
from saddlemix.specialise.convexity import convex_graph, is_graph_of
from saddlemix.specialise.limit_cases import shape_of, variant_graph
from saddlemix.specialise.parser import exact, parse, parse_vector


@dataclass(frozen=True, eq=False)
class Reading:
    expression: sp.Expr  # of `pieces.x`, with symbolic parameters
    graph: Graph
    values: Values  # of the parameters' symbols
    used: frozenset[str]  # the names of its parameters


def read(formula: Formula) -> Reading:
    """Parse a formula, and check it at the values of its parameters."""
    with blaming(formula):
        if not isinstance(formula.definition, str | sp.Expr):
            kind = type(formula.definition).__name__
            raise InputError(f"must be a name, a string or a SymPy expression, not a {kind}.")
        params = tuple(sorted(formula.params.items()))
        if formula.variant is None:
            return _read(formula.role, formula.definition, params, formula.added)
        return _varied(_read(formula.role, formula.definition, params, ()), formula.variant, formula.added)


@lru_cache(maxsize=256)
def _varied(reading: Reading, variant: Variant, added: tuple[tuple[sp.Expr, sp.Expr], ...]) -> Reading:
    """What an objective adds has a weight of its own, so it stays as it is."""
    function = variant_graph(reading.graph, variant, reading.values)
    assert function is not None
    if not added:
        return replace(reading, graph=function)
    values = {**reading.values, **{weight: 1.0 for weight, _ in added}}
    more, (first, *others) = sp.Add(*(weight * addition for weight, addition in added)), function.segments
    if first.is_kink and not others:
        return replace(reading, graph=confined(first.value + more, first.lower, first.upper, values), values=values)
    arcs = [arc for arc in function.segments if not arc.is_kink]
    pieces = [piece for arc in arcs for piece in split(arc.value + more, values, arc.lower, arc.upper)]
    return replace(reading, graph=graph(pieces, values), values=values)


@lru_cache(maxsize=256)
def shape(reading: Reading, role: Role) -> Shape:
    return shape_of(reading.graph, role, reading.values)


def holds_for(formula: Formula, varying: Mapping[str, Array]) -> Mask:
    """At which of these values of its parameters the formula has the graph that it has at its own."""
    reading = read(formula)
    values = {
        s: varying.get(s.name, value) if isinstance(s, Parameter) else value for s, value in reading.values.items()
    }
    return is_graph_of(reading.expression, reading.graph, reading.values, values)


def aliased_text(formula: Formula) -> str:
    """The formula as text that holds nothing that a user typed, with each parameter under its alias."""
    reading = read(replace(formula, added=()))
    names = {x: VARIABLES[formula.role]} | {symbol: alias(symbol.name) for symbol in reading.values}
    with sp.evaluate(False):
        return str(reading.expression.xreplace({old: sp.Symbol(new, real=True) for old, new in names.items()}))


def numeric_expression(formula: Formula) -> sp.Expr:
    """The function of the real symbol z (a loss) or w (a penalty), with the parameters put in."""
    variable = VARIABLES[formula.role]
    meanings = {variable: sp.Symbol(variable, real=True), **_exact(formula.params)}
    with blaming(formula):
        return parse(formula.definition, meanings)[0]


def vector_expression(formula: Formula, *, with_numbers: bool = False) -> tuple[sp.Expr, set[str]]:
    """As it was typed, with the names of its parameters. A penalty's weights are `h` too."""
    variables = {"h": h, "y": y} if formula.role == "loss" else {"w": h}
    numbers = _exact(formula.params)
    with blaming(formula):
        if clash := sorted(variables.keys() & numbers.keys()):
            raise InputError(f"holds Sum, so {clash[0]} is a vector. Give the parameter {clash[0]} another name.")
        found, used = parse_vector(formula.typed, variables | numbers)
        if not with_numbers:
            found, _ = parse_vector(formula.typed, variables | {name: Parameter(name, real=True) for name in numbers})
        if is_vector(found):
            raise InputError(
                f"is a vector. Put each of {' and '.join(variables)} inside Sum(...), to make it a number."
            )
        if not found.has(h):
            raise InputError(f"does not depend on {next(iter(variables))}.")
        return found, used - variables.keys()


@lru_cache(maxsize=256)
def _read(
    role: Role,
    definition: str | sp.Expr,
    params: tuple[tuple[str, float], ...],
    added: tuple[tuple[sp.Expr, sp.Expr], ...],
) -> Reading:
    variable = {VARIABLES[role]: x}
    symbols = {name: Parameter(name, real=True) for name, _ in params}
    numbers = _exact(dict(params))
    parse(definition, variable | numbers)  # the limits of size hold for the parameters' values too
    expression, used = parse(definition, variable | symbols)
    symbolic = expression
    # An exponent decides what kind of function this is, so it cannot stay a symbol.
    exponents = {s.name for p in expression.atoms(sp.Pow) if p.base.has(x) for s in p.exp.atoms(Parameter)}
    if exponents:
        expression, _ = parse(definition, variable | symbols | {name: numbers[name] for name in exponents})
    # Every positive weight gives the same pieces.
    values = {symbols[name]: value for name, value in params} | {weight: 1.0 for weight, _ in added}
    more = sp.Add(*(weight * function for weight, function in added))
    function = convex_graph(split(expression + more, values), values, VARIABLES[role])
    return Reading(symbolic + more, function, values, frozenset(used - set(variable)))


def _exact(params: Mapping[str, float]) -> dict[str, sp.Expr]:
    return {name: exact(value) for name, value in params.items()}


@contextmanager
def blaming(formula: Formula) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject_of(formula)} {error}") from None


def bend_at_zero(formula: Formula) -> tuple[float, float, float]:
    """`saddlemix.derive.limits.bend` in numbers, for a function that has one."""
    reading = read(formula)
    degree, left, right = (float(evaluate(part, reading.values)) for part in bend(reading.graph, reading.values) or ())
    return degree, left, right
