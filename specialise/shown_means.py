"""The Gaussian means of a term in numbers, as papers write them.

A smooth function's are means over its proximal. Straight pieces give normal tails and densities at their edges, and a
curved piece with an end leaves an integral.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import sympy as sp

from saddlemix.derive.closed_forms import closed_mean, readable, tidy
from saddlemix.derive.envelope import Optimum, g, g_response, height, x_response, xi
from saddlemix.derive.functions import normal_tail, textbook
from saddlemix.derive.gaussian import taken
from saddlemix.derive.indices import entry
from saddlemix.derive.means import Average
from saddlemix.derive.pieces import Graph, slope, x
from saddlemix.derive.terms import Term
from saddlemix.specialise import operators

Pairs = list[tuple[sp.Expr, sp.Expr]]

_LETTERS = {"loss": ("z", "xi", "g", "G"), "penalty": ("zeta", "eta", "s", "S")}  # edges, noise, slope and response


@dataclass
class ShownMeans:
    """`definitions` gains what each mean needs. It is in the envelope's own arguments, as they are."""

    term: Term
    role: str
    names: Collection[str]  # that the free energy has taken
    definitions: Pairs = field(default_factory=list)
    _edges: dict[sp.Expr, sp.Expr] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.best = Optimum(self.term.envelope)

    def of(self, step: sp.Expr, graph: Graph, others: Sequence[Graph]) -> sp.Expr:
        """A step of `graph_means`. `others` are the functions of other labels."""
        (first, *rest), best = graph.segments, self.best
        is_smooth = not (rest or others or first.is_straight or first.lower.is_finite or first.upper.is_finite)
        if is_smooth and best.x_weight != 0 and not best.envelope.added and self.term.name == self.role:
            found = taken(step, best, graph, lambda integrand: self._over_proximal(first.value, integrand))
        else:
            found = taken(step, best, graph, lambda integrand: closed_mean(best, graph, integrand, self._grouped))
        if self._is_certain:
            return readable(found.replace(normal_tail, _step))
        return readable(found.replace(normal_tail, lambda edge: self._tail(self._named_edge(edge))))

    @property
    def _is_certain(self) -> bool:
        """Whether a limit has left the field no variance, so that each tail is a step."""
        return bool(self.term.arguments.get(self.term.envelope.variance) == 0)

    def _free(self, name: str) -> str:
        return name + "0" * (name in self.names)

    def _define(self, left: sp.Expr, right: sp.Expr) -> sp.Expr:
        if all(left != known for known, _ in self.definitions):
            self.definitions.append((left, right))
        return left

    def _over_proximal(self, function: sp.Expr, integrand: sp.Expr) -> sp.Expr:
        best, envelope, sites = self.best, self.term.envelope, self.term.sites
        noise, rate, response = map(self._free, _LETTERS[self.role][1:])
        named, normal, bend = getattr(operators, self.role), entry(noise), slope(slope(function))
        self._define(named(x), textbook(function))
        at = self._define(entry(envelope.field.name, *sites), envelope.mean + best.deviation * normal)
        if best.g_weight != 0:
            moved = operators.prox(
                best.g_weight / best.x_weight, (at - best.offset) / best.x_weight, sp.Symbol(self.role)
            )
            at = self._define(entry(envelope.optimiser.name, *sites), moved)
        own, meanings = {x: at}, {x: at, xi: normal, height: named(at)}
        meanings[g] = self._define(entry(rate, *sites), textbook(slope(function)).xreplace(own))
        responses = {
            g_response: 1 / (best.g_weight + best.x_weight / textbook(bend)),
            x_response: 1 / (best.x_weight + best.g_weight * textbook(bend)),
        }
        for node in integrand.free_symbols & responses.keys():
            meanings[node] = self._define(entry(response, *sites), responses[node].xreplace(own))
        constant, random = sp.factor_terms(integrand).as_independent(*meanings, as_Add=False)
        return constant * Average(random.xreplace(meanings))

    def _tail(self, edge: sp.Expr) -> sp.Expr:
        tail = sp.Function(self._free("H"), commutative=True)
        self._define(tail(x), textbook(normal_tail(x)))
        return tail(edge)

    def _named_edge(self, edge: sp.Expr) -> sp.Expr:
        edge = _one_fraction(edge)
        return self._edges.get(edge) or -self._edges.get(_one_fraction(-edge), -edge)

    def _grouped(self, edge: sp.Expr, of_tail: sp.Expr, of_density: sp.Expr) -> sp.Expr:
        """The terms of one edge, with the edge in place of the field's mean wherever that is shorter."""
        edge, density = _one_fraction(edge), sp.Function(self._free("phi"), commutative=True)
        if edge == 0:
            return tidy(of_tail / 2 + of_density / sp.sqrt(2 * sp.pi))
        if self._is_certain:
            return tidy(of_tail).xreplace({self.term.envelope.variance: sp.S.Zero}) * _step(edge)
        if self._named_edge(edge) == edge:
            letter = self._free(_LETTERS[self.role][0]) + ("" if self.term.name == self.role else self.term.name)
            self._edges[edge] = self._define(entry(f"{letter}{len(self._edges) + 1}", *self.term.sites), edge)
        name, forms = self._named_edge(edge), [(of_tail, of_density)]
        for symbol in sorted(edge.free_symbols & {self.term.envelope.mean, sp.Symbol("lam", positive=True)}, key=str):
            if not (rate := edge.diff(symbol)).has(symbol):
                meaning = {symbol: sp.expand(symbol + (name - edge) / rate)}
                forms.append((of_tail.xreplace(meaning), of_density.xreplace(meaning)))
        self._define(density(x), sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi))
        bell = density(-name if name.could_extract_minus_sign() else name)
        sums = (sp.factor_terms(tidy(first) * self._tail(name) + tidy(second) * bell) for first, second in forms)
        return min(sums, key=sp.count_ops)


def _step(edge: sp.Expr) -> sp.Expr:
    return sp.Heaviside(-sp.numer(_one_fraction(edge)))


def _one_fraction(edge: sp.Expr) -> sp.Expr:
    """With any minus sign inside its numerator."""
    above, below = sp.fraction(sp.together(textbook(edge)))
    return sp.expand_mul(above) / below
