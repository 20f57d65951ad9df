"""Put a free energy and two convex functions together as `Equations`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef

from saddlemix.arrays import Array
from saddlemix.derive.closed_forms import readable, tidy
from saddlemix.derive.functions import Parameter, normal_tail
from saddlemix.derive.indices import Index, Total, entry, indices_of, name_of
from saddlemix.derive.matrices import Matrix, is_symbol, total
from saddlemix.derive.means import Average, derivative_symbol
from saddlemix.derive.pieces import Graph
from saddlemix.derive.stationarity import ENERGY, Half, is_condition
from saddlemix.derive.terms import Mean, Term
from saddlemix.specialise.equations import needed
from saddlemix.specialise.shown_means import ShownMeans
from saddlemix.specialise.typeset import appearance

Pairs = list[tuple[sp.Expr, sp.Expr]]
_SHORT = 7  # operations, in a mean that is written in place
_RESERVED = ("f", "e", "E", "I", "oo", "pi", "True", "alpha", "lam", "lambda", "m", "Q", "V", "b", "d", "xi", "eta")


@dataclass(frozen=True)
class Written:
    """Equations as (left, right) pairs, before they are final."""

    free_energy: sp.Expr
    equations: Pairs
    observables: Pairs
    definitions: Pairs

    def __add__(self, other: Written) -> Written:
        """Terms' shares of one equation, or of one observable, add up."""

        def added(pairs: Pairs) -> Pairs:
            places = dict.fromkeys((left, place * (left == 0)) for place, (left, _) in enumerate(pairs, start=1))
            return [
                pairs[place - 1] if place else (left, sp.Add(*(v for s, v in pairs if s == left)))
                for left, place in places
            ]

        equations, observables = added(self.equations + other.equations), added(self.observables + other.observables)
        return Written(
            self.free_energy + other.free_energy,
            equations,
            observables,
            [*dict.fromkeys(self.definitions + other.definitions)],
        )

    def mapped(self, rule: Callable[[sp.Expr], sp.Expr]) -> Written:
        def both(pairs: Pairs) -> Pairs:
            return [(rule(left), rule(right)) for left, right in pairs]

        return Written(rule(self.free_energy), both(self.equations), both(self.observables), both(self.definitions))

    def parts(self) -> list[sp.Expr]:
        pairs = [*self.equations, *self.observables, *self.definitions]
        return [self.free_energy, *(side for pair in pairs for side in pair)]


def written(halves: Sequence[tuple[Half, Sequence[Graph]]], coupling: Pairs | None = None) -> Written:
    """Halves in numbers, in closed form. Each has its function, or those of the labels y = −1 and +1.

    `coupling` is that one's share of each condition.
    """
    result = Written(sp.S.Zero, coupling or [], [], [])
    parts = sp.Tuple(*(part for half, _ in halves for step in half.steps.items() for part in step))
    names = {name_of(symbol) for symbol in parts.atoms(sp.Symbol, sp.Indexed)} - {"g", "x", "xi"}
    names |= {index.name for index in parts.atoms(Index)}
    for half, functions in halves:
        role = "penalty" if half.term.name == "penalty" else "loss"
        inline, definitions = _means(half, functions, ShownMeans(half.term, role, names))
        equations, observables = (
            [(left, substituted(right, inline)) for left, right in steps.items() if left != ENERGY]
            for steps in (half.equations, half.observables)
        )
        own = Written(half.observables[ENERGY], equations, observables, definitions)
        result += own.mapped(partial(_in_shown_arguments, term=half.term))
    conditions = [(sp.S.Zero, _without_common_factor(v)) if is_condition(s) else (s, v) for s, v in result.equations]
    return _with_short_definitions_in_place(replace(result, equations=conditions))


def _with_short_definitions_in_place(result: Written) -> Written:
    """A curvature such as Delta*V_hat needs no name, unless a derivative is named after it."""
    names = {name_of(symbol) for part in result.parts() for symbol in part.atoms(sp.Symbol, sp.Indexed)}
    short = {
        left: right
        for left, right in result.definitions
        if is_symbol(left) and name_of(left) == "a" and sp.count_ops(right) <= 1 and "Psi_penalty_a" not in names
    }
    rest = replace(result, definitions=[pair for pair in result.definitions if pair[0] not in short])
    return rest.mapped(lambda expr: substituted(expr, short))


def finished(result: Written) -> tuple[sp.Eq, tuple[sp.Eq, ...], tuple[sp.Eq, ...], tuple[sp.Eq, ...]]:
    """The free energy, equations, definitions and observables in SymPy's own nodes."""
    summed = result.mapped(in_sums)

    def equalities(pairs: Iterable[tuple[sp.Expr, sp.Expr]]) -> tuple[sp.Eq, ...]:
        return tuple(sp.Eq(left, right, evaluate=False) for left, right in pairs)

    (energy,) = equalities([(entry("f"), summed.free_energy)])
    functions_last = equalities(sorted(summed.definitions, key=lambda pair: isinstance(pair[0], AppliedUndef)))
    equations, observables = equalities(summed.equations), equalities(summed.observables)
    return energy, equations, tuple(needed(functions_last, [energy, *equations, *observables])), observables


def general_equations(half: Half) -> list[sp.Eq]:
    """One half's equations and the envelope's arguments, for any convex function."""
    pairs = [(sp.S.Zero if is_condition(left) else left, value) for left, value in half.equations.items()]
    pairs += [(entry(symbol.name, *half.term.sites), value) for symbol, value in half.term.arguments.items()]
    return [sp.Eq(left, in_sums(right), evaluate=False) for left, right in pairs]


def distinct_parameters(result: Written) -> dict[Parameter, Parameter]:
    """A name for each of the user's parameters that looks like none of our symbols, and like no other parameter."""
    whole = sp.Tuple(*result.parts())
    parameters = sorted(whole.atoms(Parameter), key=str)
    ours = (node.name for node in whole.atoms(sp.Symbol, Matrix, AppliedUndef) if not isinstance(node, Parameter))
    taken = {*map(appearance, (*ours, *_RESERVED))}
    renamed = {}
    for parameter in parameters:
        candidates = chain([parameter.name], (f"{parameter.name}_{number}" for number in count()))
        name = next(name for name in candidates if appearance(name) not in taken)
        taken.add(appearance(name))
        renamed[parameter] = Parameter(name, real=True)
    return renamed


def with_parameters(result: Written, params: Mapping[str, float]) -> tuple[Written, dict[str, Array]]:
    """The equations with a definition for each parameter that they hold, and those values by their shown names."""
    renamed = distinct_parameters(result)
    shown = result.mapped(lambda expr: substituted(expr, renamed))
    shown.definitions.extend((new, sp.Float(repr(params[old.name]), "")) for old, new in renamed.items())
    return shown, {new.name: np.array(params[old.name]) for old, new in renamed.items()}


def with_test_error(result: Written, values: Mapping[str, Array]) -> Written:
    """The test error in place of each kind of sample's own, which is the first observable."""
    ((own, error), *others) = result.observables
    if sites := indices_of(own):
        error = Total(entry("rho_test" if "rho_test" in values else "rho", *sites) * error, *sites)
    return replace(result, observables=[(entry("test_error"), error), *others])


def substituted(expr: sp.Expr, values: Mapping[sp.Expr, sp.Expr]) -> sp.Expr:
    """As `xreplace`, but erfc(−x) is not rewritten as 2 − erfc(x)."""
    held = sp.Function("held")
    replaced = expr.replace(sp.erfc, held).xreplace(dict(values))
    return _restored(replaced, held)


def _restored(expr: sp.Expr, held: type) -> sp.Expr:
    return expr.xreplace({node: sp.erfc(node.args[0], evaluate=False) for node in expr.atoms(held)})


def _means(half: Half, graphs: Sequence[Graph], shown: ShownMeans) -> tuple[dict[sp.Expr, sp.Expr], Pairs]:
    """The Gaussian means that are short enough to write in place, and the definitions of all else."""
    term, best, uses = half.term, shown.best, [*half.equations.values(), *half.observables.values()]
    sites, simple = term.sites, _simple_arguments(term)
    named = {s: entry(s.name, *(i for i in sites if i in indices_of(v))) for s, v in term.arguments.items()} | simple

    def used(symbol: sp.Expr) -> bool:
        return any(name_of(other) == name_of(symbol) for use in uses for other in use.atoms(sp.Indexed, sp.Symbol))

    def means_for(graph: Graph) -> dict[sp.Expr, sp.Expr]:
        steps = {symbol: step for symbol, step in half.means.steps.items() if used(symbol)}
        return {s: substituted(shown.of(step, graph, graphs[1:]), named) for s, step in steps.items()}

    means = means_for(graphs[0])
    for symbol, value in means_for(graphs[1]).items() if len(graphs) > 1 else ():
        if value != means[symbol]:
            label = entry("y", *sites)
            means[symbol] = sp.Piecewise((value, label > 0), (means[symbol], label < 0), evaluate=False)
    inline = {
        symbol: value
        for symbol, value in means.items()
        if symbol != derivative_symbol(term)
        and not isinstance(value, sp.Piecewise)
        and not value.has(sp.Integral)
        and (
            sp.count_ops(value) <= _SHORT
            or not value.has(AppliedUndef)
            or not isinstance(half.means.steps[symbol], Average | Mean)
        )
    }
    definitions = [(named[symbol], value) for symbol, value in term.arguments.items() if symbol not in simple]
    densities = _densities(means.values(), term, named[best.envelope.variance])
    definitions += [(s, substituted(value, densities)) for s, value in means.items() if s not in inline]
    definitions += [(name, density) for density, name in densities.items()]
    return inline, definitions + [(left, substituted(right, named)) for left, right in shown.definitions]


def _simple_arguments(term: Term) -> dict[sp.Symbol, sp.Expr]:
    """The envelope's arguments that are one symbol, and so need no name of their own."""
    return {s: v for s, v in term.arguments.items() if v.is_Symbol or isinstance(v, sp.Indexed)}


def _in_shown_arguments(expr: sp.Expr, term: Term) -> sp.Expr:
    """Psi_loss_q becomes Psi_loss_Q where q is just Q."""
    names = {
        name_of(derivative_symbol(term, symbol)): f"{name_of(derivative_symbol(term))}_{name_of(value)}"
        for symbol, value in _simple_arguments(term).items()
    }
    found = [s for s in expr.atoms(sp.Indexed, sp.Symbol) if name_of(s) in names]
    return substituted(expr, {s: entry(names[name_of(s)], *indices_of(s)) for s in found})


def _densities(means: Iterable[sp.Expr], term: Term, variance: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    """A name for the Gaussian factor that the integrals over one curved segment share."""
    factors = {
        factor
        for mean in means
        for integral in mean.atoms(sp.Integral)
        for factor in integral.atoms(sp.exp)
        if factor.has(variance)
    }
    letter = {"loss": "G", "penalty": "K"}.get(term.name, f"G{term.name}")
    return {
        factor: sp.Function(f"{letter}{number}" if len(factors) > 1 else letter)(term.envelope.optimiser, *term.sites)
        for number, factor in enumerate(sorted(factors, key=sp.default_sort_key), start=1)
    }


def _without_common_factor(condition: sp.Expr) -> sp.Expr:
    return sp.Mul(*(factor for factor in sp.Mul.make_args(condition) if not factor.is_positive))


def in_sums(expr: sp.Expr) -> sp.Expr:
    def as_sum(body: sp.Expr, index: Index) -> sp.Expr:
        if body.has(sp.Sum, sp.erfc, sp.exp, Matrix, AppliedUndef, Average) or body.is_Add:
            scale, body = body.as_coeff_Mul()
            return scale * Total(body, index).as_sum()
        return total(tidy(body), index).replace(Total, lambda *parts: Total(*parts).as_sum())

    return (readable(expr) if expr.has(normal_tail) else expr).replace(
        lambda node: isinstance(node, Total) and node.is_commutative, lambda node: as_sum(*node.args)
    )
