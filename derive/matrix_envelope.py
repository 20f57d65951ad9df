"""The envelope theorem with vectors and matrices: an envelope's first derivatives, and their differentials.

As in `envelope`, the field is linear in the optimiser x and the slope g there, so each derivative is the mean
of a product of x, g, their responses to the field, and the standardised field ξ. For a quadratic function
those means have closed forms. For any other they are left as `Expect` nodes, for a quadrature.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from saddlemix.derive.indices import entry, indices_of, name_of
from saddlemix.derive.matrices import (
    Matrix,
    MatrixNode,
    SymmetricMatrix,
    Tr,
    differential,
    expanded,
    gradient,
    inner,
    is_symbol,
    renamed,
    solved,
    split,
    substituted,
    tr,
    transposed,
)
from saddlemix.derive.stationarity import envelope_symbol
from saddlemix.derive.terms import Mean, NonZero, Term, Wrong

Steps = dict[sp.Expr, sp.Expr]  # assignments, in order

# What differs from one node of a quadrature to the next. The direction e of an isotropic envelope's mean
# does not, but counts too, so that every mean there is a number.
RANDOM = ("x", "g", "xi", "x_response", "g_response", "height", "e")

# Calls to the functions of these names in saddlemix.numerics.stacks.
square_root, root_change = sp.symbols("square_root root_change", cls=sp.Function)


class wrong(sp.Function):
    """The chance that Gaussian scores of this mean and covariance miss the label."""

    is_commutative = True


class _Bracketed(sp.Expr):
    def _sympystr(self, printer: Any) -> str:
        return f"E[{printer._print(self.args[0])}]"

    def _latex(self, printer: Any) -> str:
        return rf"\operatorname{{E}}[{printer._print(self.args[0])}]"


class Expect(_Bracketed, MatrixNode):
    """The mean of a product of matrices."""

    def flipped(self) -> sp.Expr:
        return Expect(transposed(self.args[0]))


class Average(_Bracketed):
    """The mean of a number."""

    is_commutative = True


def mentions(expr: sp.Expr, names: Collection[str]) -> bool:
    return name_of(expr) in names if is_symbol(expr) else any(mentions(part, names) for part in expr.args)


def replaced(expr: sp.Expr, values: Mapping[sp.Expr, sp.Expr]) -> sp.Expr:
    return substituted(expr, values.get)


def expect(expr: sp.Expr, random: Collection[str] = RANDOM) -> sp.Expr:
    """The mean, term by term, with constants outside wherever the order of a product allows."""

    def of_number(number: sp.Expr) -> sp.Expr:
        if not mentions(number, random):
            return number
        chain = split(number.args[0])[1] if isinstance(number, Tr) else []
        fixed = [n for n, factor in enumerate(chain) if not mentions(factor, random)]
        return tr(expect(sp.Mul(*chain[fixed[0] :], *chain[: fixed[0]]), random)) if fixed else Average(number)

    terms = []
    for number, chain in map(split, sp.Add.make_args(expanded(expr))):
        if places := [n for n, factor in enumerate(chain) if mentions(factor, random)]:
            chain[places[0] : places[-1] + 1] = [Expect(sp.Mul(*chain[places[0] : places[-1] + 1]))]
        terms.append(sp.Mul(*map(of_number, sp.Mul.make_args(number)), *chain))
    return sp.Add(*terms)


def changed(symbol: sp.Expr) -> sp.Expr:
    return renamed(symbol, f"d{name_of(symbol)}")


def changes(steps: Steps, varying: Iterable[str]) -> Steps:
    """The differential of each step, when the symbols of these names vary."""
    names = {*varying, *map(name_of, steps)}
    return {
        changed(symbol): -symbol * differential(value.base, names) * symbol
        if value.is_Pow and value.exp == -1
        else differential(value, names)
        for symbol, value in steps.items()
    }


class Optimum:
    """Where a term's objective is stationary: field = x_weight·x + g_weight·g."""

    def __init__(self, term: Term) -> None:
        self.term, self.envelope = term, term.envelope
        self.sites = [] if term.site is None else [term.site]
        self.x, self.g, self.xi = (Matrix(name, *self.sites) for name in ("x", "g", "xi"))
        # Of the two responses only the envelope's own curvature is ever used, and that is symmetric.
        self.responses = {node: SymmetricMatrix(f"{node.name}_response", *self.sites) for node in (self.x, self.g)}
        self.height = entry("height", *self.sites)
        optimiser = self.envelope.optimiser
        tangent = replaced(self.envelope.objective, {self.height: inner(self.g, optimiser)})
        self.field = replaced(solved(gradient(tangent, optimiser), self.envelope.field), {optimiser: self.x})
        self.x_weight, self.g_weight = (self._weight(node) for node in (self.x, self.g))

    def on_graph(self, expr: sp.Expr) -> sp.Expr:
        return expanded(replaced(expr, {self.envelope.optimiser: self.x, self.envelope.field: self.field}))

    def slope(self, symbol: sp.Expr) -> sp.Expr:
        """The objective's gradient at a fixed optimiser, whose own movement drops out."""
        return self.on_graph(gradient(self.envelope.objective, symbol))

    def integrands(self) -> Steps:
        """What to average for the envelope, and for its gradient by each of its arguments."""
        envelope, force = self.envelope, self.slope(self.envelope.field)
        result = {derivative_symbol(self.term): self.on_graph(envelope.objective)}
        for symbol in self.term.arguments:
            if symbol == envelope.variance:
                value = _shaped(replaced(force, self.responses), symbol) / 2
            elif envelope.mean.has(symbol):
                value = force if symbol == envelope.mean else inner(envelope.mean / symbol, force)
            else:
                value = self.slope(symbol)
            result[derivative_symbol(self.term, symbol)] = value
        return result

    def _weight(self, node: sp.Expr) -> sp.Expr:
        return replaced(self.field, {self.x: sp.S.Zero, self.g: sp.S.Zero} | {node: sp.S.One})


def derivative_symbol(term: Term, by: sp.Expr | None = None) -> sp.Expr:
    """Ψ of this term at one site, or its gradient by one argument."""
    value = envelope_symbol(term)
    return value if by is None else renamed(by, f"{name_of(value)}_{name_of(by)}")


@dataclass(frozen=True)
class Means:
    """An envelope's value, gradients and observables, as steps."""

    steps: Steps
    linearised: Steps  # the gradients again, and their differentials
    measured: Mapping[sp.Expr, sp.Expr]  # the value of each Mean, Wrong and NonZero
    setting: tuple[sp.Expr, ...]  # what a quadrature needs: the field's mean and root, x_weight and g_weight


def quadratic_means(term: Term, function: sp.Expr, order: int = 0) -> Means:
    """Closed forms for a `function` of the vector x whose curvature is a multiple of the identity.

    A limit may leave ε**order on it. It then holds x at its minimum if the order is negative, and vanishes if positive.
    """
    best, envelope = Optimum(term), term.envelope
    x, zero = Matrix("x"), {Matrix("x"): sp.S.Zero}
    rate = replaced(gradient(function, x), zero)
    curvature = replaced(gradient(function, x) - rate, {x: sp.S.One})
    lowest = expanded(replaced(function, zero) - inner(rate, rate) / (2 * curvature)) if curvature else None
    rate = substituted(rate, lambda node: Matrix(node.name, *best.sites) if isinstance(node, Matrix) else None)
    steps: Steps = {}
    give = int(order >= 0)  # the slope g and the optimiser x obey give·g = curvature·x + rate
    if order > 0:
        curvature = rate = sp.S.Zero

    def named(kind: type[Matrix], name: str, value: sp.Expr) -> sp.Expr:
        if value == 0:
            return value
        symbol = (entry if value.is_commutative else kind)(f"{term.name}_{name}", *best.sites)
        steps[symbol] = value
        return symbol

    response = named(SymmetricMatrix, "response", (give * best.x_weight + curvature * best.g_weight) ** -1)
    # The slope has its own formula, since curvature·x + rate would cancel where the response is small.
    x_mean = named(Matrix, "optimum", response * (envelope.mean - best.g_weight * rate) if give else -rate / curvature)
    g_mean = named(Matrix, "slope", response * (curvature * envelope.mean + best.x_weight * rate))
    noise = Matrix("noise", *best.sites)
    linear = {best.x: x_mean + give * response * noise, best.g: g_mean + curvature * response * noise}
    linear |= {best.responses[best.x]: give * response, best.responses[best.g]: curvature * response}
    if curvature and not order:
        linear[best.height] = inner(linear[best.g], linear[best.g]) / (2 * curvature) + lowest
    else:
        linear[best.height] = inner(rate, linear[best.x]) if give else sp.S.Zero
    moments = {Expect(noise): sp.S.Zero, Expect(transposed(noise)): sp.S.Zero}
    moments |= {
        Expect(noise * transposed(noise)): envelope.variance,
        Average(inner(noise, noise)): tr(envelope.variance),
    }

    def mean(integrand: sp.Expr) -> sp.Expr:
        return replaced(expect(replaced(integrand, linear), ["noise"]), moments)

    def measure(node: sp.Expr) -> sp.Expr:
        if isinstance(node, Mean):
            return mean(best.on_graph(node.args[0]))
        if isinstance(node, NonZero):
            return sp.S.One
        return wrong(x_mean, response * envelope.variance * response) if give else sp.S.Zero

    steps |= {symbol: mean(integrand) for symbol, integrand in best.integrands().items()}
    gradients = {symbol: value for symbol, value in steps.items() if symbol != derivative_symbol(term)}
    linearised = gradients | changes(gradients, map(name_of, term.arguments))
    return Means(steps, linearised, _measured(term, measure), ())


def sampled_means(term: Term) -> Means:
    """Means for any convex function, which a quadrature is to take.

    The gradient by the variance is a mean response. That form is the stable one, but a response jumps at a kink
    and has no differential. So the Jacobian goes through the variance's square root instead.
    """
    best, envelope = Optimum(term), term.envelope
    root, by_variance = renamed(envelope.variance, "root"), derivative_symbol(term, envelope.variance)
    integrands = best.integrands()
    steps = {root: square_root(envelope.variance)} | {symbol: expect(value) for symbol, value in integrands.items()}

    by_root = derivative_symbol(term, root)
    del integrands[derivative_symbol(term)], integrands[by_variance]
    integrands[by_root] = _shaped(best.slope(envelope.field) * transposed(best.xi), root)
    varying = {*map(name_of, term.arguments), name_of(root)}
    shift = differential(envelope.mean + root * best.xi - best.field, varying)
    rules = {node: response * shift for node, response in best.responses.items()}
    # `root_change(root, Y)` is the X with root·X + X·root = Y.
    turned = differential(root * by_variance + by_variance * root, [name_of(root)])
    linearised = {
        root: steps[root],
        changed(root): root_change(root, changed(envelope.variance)),
        by_variance: root_change(root, by_root),
        changed(by_variance): root_change(root, changed(by_root) - turned),
        **{symbol: expect(value) for symbol, value in integrands.items()},
        **{changed(s): expect(differential(value, varying, rules=rules)) for s, value in integrands.items()},
    }

    def measure(node: sp.Expr) -> sp.Expr:
        if isinstance(node, Mean):
            return expect(best.on_graph(node.args[0]))
        return Average(entry(type(node).__name__.lower(), *best.sites))

    return Means(steps, linearised, _measured(term, measure), (envelope.mean, root, best.x_weight, best.g_weight))


def _measured(term: Term, measure: Callable[[sp.Expr], sp.Expr]) -> Steps:
    envelope = term.envelope
    nodes = sorted({n for value in term.observables.values() for n in value.atoms(Mean, Wrong, NonZero)}, key=str)
    of_field = Wrong(entry(name_of(envelope.field), *indices_of(envelope.field)))
    return {node: wrong(envelope.mean, envelope.variance) if node == of_field else measure(node) for node in nodes}


def _shaped(matrix: sp.Expr, symbol: sp.Expr) -> sp.Expr:
    """The gradient by `symbol` from that by a matrix, of which it may be the multiple of the identity."""
    return tr(matrix) if symbol.is_commutative else matrix
