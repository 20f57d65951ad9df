"""Solve the saddle-point equations in closed form, where both functions are quadratic and all covariances are ΔI.

The equations for V and V̂ then close on multiples of the identity, and leave a quadratic. Given V, those of the
bias and the means are linear, and given these, so is that of Q.
"""

from collections.abc import Collection

import sympy as sp

from saddlemix.derive.calculus import solved
from saddlemix.derive.indices import Total, entry, indices_of, name_of
from saddlemix.derive.matrices import Matrix, expanded, replaced, substituted, total, transposed
from saddlemix.derive.means import Steps
from saddlemix.derive.stationarity import Half


class positive_root(sp.Function):
    """The positive root of a·x² + b·x + c, for a > 0 > c."""

    def textbook(self) -> sp.Expr:
        a, b, c = self.args
        return (sp.sqrt(b**2 - 4 * a * c) - b) / (2 * a)


def closed_root(loss: Half, penalty: Half, shares: sp.Expr) -> tuple[Steps, Steps]:
    """The solution for the loss half's variables, and every other step. `shares` is a sum that equals 1."""
    mean, variance, curvature, *conditioned = loss.variables
    free_energy = entry("free_energy")
    given = loss.steps | penalty.steps | {free_energy: loss.steps[free_energy] + penalty.steps[free_energy]}

    # Whatever follows from V alone is a number too.
    numbers = {curvature: entry(name_of(curvature))}
    for symbol, value in given.items():
        if isinstance(symbol, Matrix) and (number := replaced(value, numbers)).is_commutative and number != 0:
            numbers[symbol] = entry(name_of(symbol), *indices_of(symbol))
    steps = {replaced(symbol, numbers): replaced(value, numbers) for symbol, value in given.items()}
    curvature = numbers[curvature]
    # Nor does it differ between sites, once the shares are summed.
    uniform: Steps = {}
    for symbol, value in steps.items():
        if symbol in numbers.values() and not indices_of(replaced(value, uniform)):
            uniform[symbol] = entry(name_of(symbol))
    steps = {uniform.get(s, s): replaced(replaced(value, uniform), {shares: sp.S.One}) for s, value in steps.items()}

    def inlined(expr: sp.Expr, kept: Collection[sp.Expr]) -> sp.Expr:
        def rule(node: sp.Expr) -> sp.Expr | None:
            if isinstance(node, Total):
                return replaced(total(expanded(inlined(node.body, kept)), node.index), {shares: sp.S.One})
            return inlined(steps[node], kept) if node in steps and node not in kept else None

        return substituted(expr, rule)

    polynomial = sp.Poly(sp.numer(sp.cancel(curvature - inlined(steps[curvature], [curvature]))), curvature)
    a, b, c = polynomial.all_coeffs()
    sign = -1 if a.could_extract_minus_sign() else 1
    solution = {curvature: positive_root(*(sp.collect(sign * part, entry("Delta")) for part in (a, b, c)))}

    kept = [*uniform.values(), mean, variance]
    offsets = {s: solved(inlined(steps[Matrix(f"{name_of(s)}_condition")], kept), s) for s in conditioned}
    offsets = {symbol: expanded(value) for symbol, value in offsets.items()}
    solution[mean] = solved(mean - replaced(inlined(steps[mean], kept), offsets), mean)
    solution |= offsets

    known = [*kept, *(symbol for symbol in steps if not inlined(symbol, kept).has(variance))]
    solution[variance] = solved(variance - inlined(steps[variance], known), variance)
    moments: Steps = {}

    def named(node: sp.Expr) -> sp.Expr | None:
        """The sums that hold only the mixture's own data."""
        if not isinstance(node, Total) or node.has(*steps):
            return None
        if transposed(node) in moments and node not in moments:
            return transposed(moments[transposed(node)])
        return moments.setdefault(node, Matrix(f"T_{len(moments) + 1}"))

    solution = {symbol: substituted(value, named) for symbol, value in solution.items()}
    others = {symbol: value for symbol, value in steps.items() if symbol not in solution}
    return solution, {name: node for node, name in moments.items()} | others
