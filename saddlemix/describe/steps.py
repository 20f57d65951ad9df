"""The sections of a derivation that any free energy has. Each shows an object that the solver's modules came from."""

from collections.abc import Iterator, Mapping, Sequence

import sympy as sp

from saddlemix.derive.envelope import Optimum, g, g_response, height, x_response
from saddlemix.derive.functions import textbook
from saddlemix.derive.gaussian import line
from saddlemix.derive.indices import entry, name_of
from saddlemix.derive.matrices import Matrix, renamed, substituted
from saddlemix.derive.means import Average, derivative_symbol
from saddlemix.derive.pieces import Graph, slope, x
from saddlemix.derive.rescaling import Scaling, limit
from saddlemix.derive.stationarity import Half, is_condition
from saddlemix.derive.terms import Convex, FreeEnergy, Term
from saddlemix.specialise import operators, typeset
from saddlemix.specialise.appendix import Block, Section
from saddlemix.specialise.display import in_sums
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.shown_optima import by_pieces


def equal(left: sp.Expr, right: sp.Expr) -> sp.Eq:
    return sp.Eq(left, right, evaluate=False)


def energy_lines(energy: FreeEnergy) -> list[sp.Eq]:
    """The free energy, and each term's envelope, field and arguments."""
    whole = sp.Add(energy.coupling, *(term.summed(derivative_symbol(term)) for term in energy.terms))
    lines = [equal(entry("f"), in_sums(whole))]
    for term in energy.terms:
        envelope, sited = term.envelope, _at_sites(term)
        objective, is_least = _objective(term)
        if envelope.optimiser != envelope.field:
            objective = (operators.Lowest if is_least else operators.Highest)(objective, envelope.optimiser)
        lines.append(equal(derivative_symbol(term), operators.Over(objective.xreplace(sited), envelope.field)))
        law = operators.Normal(envelope.mean.xreplace(sited), envelope.variance.xreplace(sited))
        lines.append(equal(envelope.field, law))
        lines += [equal(symbol.xreplace(sited), in_sums(value)) for symbol, value in term.arguments.items()]
    return lines


def changed_lines(before: FreeEnergy, after: FreeEnergy) -> list[sp.Eq]:
    known = set(map(typeset.text, energy_lines(before)))
    return [one for one in energy_lines(after) if typeset.text(one) not in known]


def function_lines(graphs: Mapping[str, Graph]) -> list[sp.Eq]:
    return [equal(sp.Function(name, commutative=True)(x), by_pieces(graph)) for name, graph in graphs.items()]


def rescaling(energy: FreeEnergy, scaling: Scaling) -> list[Block]:
    found = limit(energy, scaling)
    orders = {name_of(unknown): found.orders[name_of(unknown)] for unknown in energy.unknowns} | {"f": scaling.order}
    by_order = {order: [f"${n}$" for n, own in orders.items() if own == order] for order in orders.values() if order}
    units = [f"{_listed(names)} in the unit $epsilon^{order}$" for order, names in by_order.items()]
    measured = f"Measure {'; '.join(units)}." if units else "Every unknown keeps its unit."
    return [
        f"Put ${scaling.parameter}$ = $epsilon^{scaling.power}$. {measured} As $epsilon$ vanishes, the leading order "
        f"is a free energy of the same form, in which ${scaling.parameter}$ is 1:",
        changed_lines(energy, found.energy),
    ]


def proximal(halves: Sequence[Half], graphs: Mapping[str, Graph]) -> Section:
    blocks: list[Block] = [
        "An envelope's optimiser and the function's slope there lie on the graph of its subdifferential, where the "
        "field is linear in both. On a kink the optimiser stands still while the slope moves."
    ]
    for half in halves:
        best, envelope = Optimum(half.term.envelope), half.term.envelope
        if envelope.optimiser == envelope.field:
            continue
        if not envelope.optimiser.is_commutative:
            objective, is_least = _objective(half.term)
            objective = objective.xreplace(_at_sites(half.term))
            found = (operators.argmin if is_least else operators.argmax)(objective, envelope.optimiser)
            blocks += [f"For the {half.term.name} term, the optimiser is", [equal(envelope.optimiser, found)]]
            continue
        segments, rate = graphs[half.term.name].segments, entry("g")
        if all(segment.is_straight for segment in segments):
            straight = [line(best, segment) for segment in segments]
            values = [own.x + own.x_response * (envelope.field - envelope.mean) for own in straight]
            ends = [best.field_at(segment.upper, segment.upper_slope) for segment in segments[:-1]]
            lines = [equal(envelope.optimiser, _cases(values, envelope.field, ends))]
        else:
            arcs = [segment for segment in segments if not segment.is_kink]
            slopes = [textbook(slope(arc.value)).xreplace({x: envelope.optimiser}) for arc in arcs]
            lines = [equal(envelope.field, best.field_at(envelope.optimiser, rate))]
            lines.append(equal(rate, _cases(slopes, envelope.optimiser, [arc.upper for arc in arcs[:-1]])))
        blocks += [f"For the {half.term.name} term, the optimiser {'is' if len(lines) == 1 else 'solves'}", lines]
    return Section("The proximal", blocks)


def gaussian_means(halves: Sequence[Half]) -> Section:
    blocks: list[Block] = [
        "By the envelope theorem, the optimiser's own movement drops out of each first derivative. So each is a "
        "Gaussian mean of the optimiser, the slope $g$ of the function there, and their responses to the field."
    ]
    for half in halves:
        term = half.term
        wanted = {name_of(derivative_symbol(term, symbol)) for symbol in term.arguments}
        lines = [
            equal(symbol, _in_plain_letters(value, term))
            for symbol, value in half.means.steps.items()
            if name_of(symbol) in wanted
        ]
        own = [
            equal(s, v)
            for s, v in half.means.steps.items()
            if any(line.rhs.has(_in_plain_letters(s, term)) for line in lines) and name_of(s) not in wanted
        ]
        blocks += [
            f"For the {term.name} term,",
            [*lines, *(equal(*(_in_plain_letters(side, term) for side in e.args)) for e in own)],
        ]
    return Section("The Gaussian means", blocks)


def stationarity(halves: Sequence[Half]) -> Section:
    lines = [
        equal(sp.S.Zero if is_condition(left) else left, in_sums(right))
        for half in halves
        for left, right in half.equations.items()
    ]
    text = (
        "The free energy is stationary in every unknown. Varying an order parameter gives a conjugate, or a "
        "condition if it has none, and varying a conjugate gives an order parameter. By the chain rule through the "
        "envelopes' arguments,"
    )
    return Section("Stationarity", [text, lines])


def final(equations: Equations, heading: str = "The equations") -> Section:
    own = equations.relevant_definitions()
    return Section(
        heading,
        [
            " ".join(equations.notes),
            "With the means worked out, the saddle point obeys",
            equations.equations,
            *(["where", own] if own else []),
            "Its observables are",
            equations.observables,
        ],
    )


def common_sections(
    halves: Sequence[Half], graphs: Mapping[str, Graph], equations: Equations, unit: str = ""
) -> Iterator[Section]:
    """`unit` names the parameter that a limit has made 1."""

    def in_units(line: sp.Eq) -> sp.Eq:
        ones = {symbol: sp.S.One for symbol in line.rhs.atoms(sp.Symbol) if symbol.name == unit}
        return equal(line.lhs, line.rhs.xreplace(ones))

    for section in (proximal(halves, graphs), gaussian_means(halves), stationarity(halves)):
        yield Section(section.heading, [b if isinstance(b, str) else [*map(in_units, b)] for b in section.blocks])
    yield final(equations)


def _objective(term: Term) -> tuple[sp.Expr, bool]:
    """With the function under its name, and whether the optimiser makes it least."""
    envelope = term.envelope
    function = sp.Function(term.name, commutative=True)(envelope.optimiser)
    objective = envelope.objective.xreplace(
        dict.fromkeys((Convex(envelope.optimiser), entry("height", *term.sites)), function)
    )
    return objective, not objective.coeff(function).could_extract_minus_sign()


def _at_sites(term: Term) -> dict[sp.Expr, sp.Expr]:
    return {symbol: entry(symbol.name, *term.sites) for symbol in term.arguments if symbol.is_Symbol}


def _in_plain_letters(expr: sp.Expr, term: Term) -> sp.Expr:
    envelope = term.envelope
    optimiser = envelope.optimiser

    def rule(node: sp.Expr) -> sp.Expr | None:
        if isinstance(node, Matrix) and node.name in ("x", "x_response", "g_response"):
            subject = renamed(
                node if node.name == "x" else optimiser, name_of(optimiser) if node.name[0] == "x" else "g"
            )
            return subject if node.name == "x" else operators.diff(subject, envelope.field)
        if isinstance(node, Matrix) and node.name.startswith(f"{term.name}_"):
            letters = {"response": "A", "optimum": name_of(optimiser), "slope": "g"}
            return renamed(node, letters[node.name.partition("_")[2]])
        if isinstance(node, sp.Indexed | sp.Symbol) and name_of(node) == f"{term.name}_response":
            return renamed(node, "A")
        return None

    scalars = {
        x: optimiser,
        x_response: operators.diff(optimiser, envelope.field),
        g_response: operators.diff(g, envelope.field),
    }
    scalars[height] = sp.Function(term.name, commutative=True)(optimiser)
    if isinstance(expr, Average) and optimiser.is_commutative:
        constant, random = sp.factor_terms(expr.args[0]).as_independent(g, *scalars, as_Add=False)
        return constant * Average(random.xreplace(scalars))
    return substituted(expr, rule)


def _cases(values: Sequence[sp.Expr], variable: sp.Expr, ends: Sequence[sp.Expr]) -> sp.Expr:
    conditions = [*(sp.Le(variable, textbook(end), evaluate=False) for end in ends), sp.true]
    pairs = [(sp.factor(textbook(value)), condition) for value, condition in zip(values, conditions, strict=True)]
    return sp.Piecewise(*pairs, evaluate=False) if ends else pairs[0][0]


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
