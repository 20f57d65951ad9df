"""An envelope's value, derivatives and observables, as steps that take Gaussian means.

For a function of one number, the printers take each `Average` over its graph. For a quadratic of a vector the means
have closed forms. For any other they are left as `Expect` and `Average` nodes, for a quadrature.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import sympy as sp

from saddlemix.derive.calculus import differential, gradient
from saddlemix.derive.envelope import Optimum, shaped
from saddlemix.derive.indices import entry, indices_of, name_of
from saddlemix.derive.matrices import (
    Matrix,
    MatrixNode,
    SymmetricMatrix,
    Tr,
    expanded,
    inner,
    mentions,
    renamed,
    replaced,
    split,
    substituted,
    tr,
    transposed,
)
from saddlemix.derive.terms import MEASURES, Mean, NonZero, Term, Wrong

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
        code = printer._print(self.args[0])
        return rf"\operatorname{{E}}\left[{code}\right]" if r"\frac" in code else rf"\operatorname{{E}}[{code}]"


class Expect(_Bracketed, MatrixNode):
    """The mean of a product of matrices."""

    def flipped(self) -> sp.Expr:
        return Expect(transposed(self.args[0]))


class Average(_Bracketed):
    """The mean of a number."""

    is_commutative = True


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


def derivative_symbol(term: Term, *by: sp.Expr) -> sp.Expr:
    """Ψ of this term at one site, or its derivative by some of its arguments."""
    ordered = sorted(by, key=list(term.arguments).index) if by[1:] else by
    name = "_".join(["Psi", term.name, *map(name_of, ordered)])
    return entry(name, *term.sites) if all(symbol.is_commutative for symbol in by) else renamed(by[0], name)


@dataclass(frozen=True)
class Means:
    steps: Steps  # the value and the first derivatives
    linearised: Steps  # for numbers the second derivatives, and for matrices the gradients with their differentials
    measured: Mapping[sp.Expr, sp.Expr]  # the value of each Mean, Wrong and NonZero
    setting: tuple[sp.Expr, ...] = ()  # what a cubature needs: the field's mean and root, x_weight and g_weight


def graph_means(term: Term) -> Means:
    """For any convex function of one number. An observable's step keeps its own node."""
    best, labels = Optimum(term.envelope), list[str]()

    def named(node: sp.Expr) -> sp.Expr:
        subject = str(node.args[0]).replace("Convex", term.name)
        label = "_".join([type(node).__name__.lower(), *"".join(c if c.isalnum() else " " for c in subject).split()])
        label += "" if term.name in ("loss", "penalty", label.split("_")[1]) else f"_{term.name}"
        labels.append(label)  # a label keeps no signs, so h + omega and h - omega share one
        return entry(label + "_again" * (labels.count(label) - 1), *term.sites)

    measured = {node: named(node) for node in _measures(term)}
    steps = {symbol: Average(value) for symbol, value in _integrands(term, best).items()}
    pairs = combinations_with_replacement(term.arguments, 2)
    second = {derivative_symbol(term, *by): Average(best.integrand(by)) for by in pairs}
    return Means(steps | {symbol: node for node, symbol in measured.items()}, second, measured)


def quadratic_means(term: Term, function: sp.Expr, order: int = 0) -> Means:
    """Closed forms for a `function` of the vector x whose curvature is a multiple of the identity.

    A limit may leave ε**order on it. It then holds x at its minimum if the order is negative, and vanishes if positive.
    """
    best, envelope = Optimum(term.envelope), term.envelope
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

    steps |= {symbol: mean(integrand) for symbol, integrand in _integrands(term, best).items()}
    gradients = {symbol: value for symbol, value in steps.items() if symbol != derivative_symbol(term)}
    linearised = gradients | changes(gradients, map(name_of, term.arguments))
    return Means(steps, linearised, _measured(term, measure))


def sampled_means(term: Term) -> Means:
    """Means for any convex function, which a quadrature is to take.

    The gradient by the variance is a mean response. That form is the stable one, but a response jumps at a kink
    and has no differential. So the Jacobian goes through the variance's square root instead.
    """
    best, envelope = Optimum(term.envelope), term.envelope
    root, by_variance = renamed(envelope.variance, "root"), derivative_symbol(term, envelope.variance)
    integrands = _integrands(term, best)
    steps = {root: square_root(envelope.variance)} | {symbol: expect(value) for symbol, value in integrands.items()}

    by_root = derivative_symbol(term, root)
    del integrands[derivative_symbol(term)], integrands[by_variance]
    integrands[by_root] = shaped(best.force * transposed(best.xi), root)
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


def _integrands(term: Term, best: Optimum) -> Steps:
    return {derivative_symbol(term, *by): best.integrand(by) for by in [(), *zip(term.arguments)]}


def _measures(term: Term) -> list[sp.Expr]:
    return sorted({node for value in term.observables.values() for node in value.atoms(*MEASURES)}, key=str)


def _measured(term: Term, measure: Callable[[sp.Expr], sp.Expr]) -> Steps:
    envelope = term.envelope
    of_field = Wrong(entry(name_of(envelope.field), *indices_of(envelope.field)))
    return {n: wrong(envelope.mean, envelope.variance) if n == of_field else measure(n) for n in _measures(term)}
