"""The gradient and the Hessian of a function of a vector, for any number of entries.

Arithmetic acts on each entry of the scores `h` and the target `y`, and `Sum` adds over the entries. Each sum is an
unknown of its own, which a multiplier ties to its terms. So the Hessian is a diagonal plus a few outer products.
"""

from dataclasses import dataclass
from itertools import count

import sympy as sp

h, y = sp.symbols("h y", real=True)
size = sp.Symbol("size", positive=True)


def is_vector(expr: sp.Expr) -> bool:
    return expr in (h, y) or (not isinstance(expr, Reduction) and any(map(is_vector, expr.args)))


class Reduction(sp.Function):
    is_real = True


class Sum(Reduction):
    @classmethod
    def eval(cls, terms: sp.Expr) -> sp.Expr | None:
        return None if is_vector(terms) else size * terms


class Largest(Reduction):
    """Any number would do in its place, so it has no derivative."""


@dataclass(frozen=True)
class Derivatives:
    """The Hessian is diag(`diagonal`) + Σ left·rightᵀ over the `pairs`."""

    steps: dict[sp.Symbol, sp.Expr]
    height: sp.Expr
    slope: sp.Expr
    diagonal: sp.Expr
    pairs: list[tuple[sp.Expr, sp.Expr]]


def derivatives(function: sp.Expr) -> Derivatives:
    steps: dict[sp.Symbol, sp.Expr] = {}
    terms: dict[sp.Symbol, sp.Expr] = {}  # of each sum, from the innermost on
    numbers = count(1)

    def named(value: sp.Expr, stem: str) -> sp.Expr:
        if value.is_Atom:
            return value
        symbol = next((known for known in steps if steps[known] == value), None)
        steps[symbol := symbol or sp.Symbol(f"{stem}_{next(numbers)}", real=True)] = value
        return symbol

    def opened(node: Reduction) -> sp.Expr:
        symbol = named(node, "total" if isinstance(node, Sum) else "top")
        terms.update({symbol: node.args[0]} if isinstance(node, Sum) else {})
        return symbol

    height = _by_cases(_without_overflow(function)).replace(lambda node: isinstance(node, Reduction), opened)
    multipliers: dict[sp.Symbol, sp.Expr] = {}
    for total in reversed(terms):
        later = (multipliers[outer] * Sum(terms[outer].diff(total)) for outer in multipliers)
        multipliers[total] = named(sp.Add(height.diff(total), *later), "multiplier")
    # The multipliers are held fixed from here on, so one that is a sum's own symbol needs another name.
    held = {total: sp.Symbol(f"held_{total}", real=True) if m in terms else m for total, m in multipliers.items()}
    steps |= {symbol: multipliers[total] for total, symbol in held.items() if symbol != multipliers[total]}
    weighted = sp.Add(*(held[total] * term for total, term in terms.items()))
    gradients: dict[sp.Symbol, sp.Expr] = {}
    for total, term in terms.items():
        inner = (Sum(term.diff(other)) * gradient for other, gradient in gradients.items())
        gradients[total] = named(sp.Add(term.diff(h), *inner), "gradient")
    pairs = []
    for total, gradient in gradients.items():
        crossed = named(weighted.diff(h, total), "crossed")
        bends = ((height.diff(total, other) + Sum(weighted.diff(total, other))) * gradients[other] for other in terms)
        pairs += [(gradient, sp.Add(crossed, *bends)), (crossed, gradient)]
    return Derivatives(steps, height, weighted.diff(h), weighted.diff(h, 2), [pair for pair in pairs if 0 not in pair])


def _by_cases(function: sp.Expr) -> sp.Expr:
    """SymPy differentiates each case of a `Piecewise`, where it would give `Max` a delta function."""

    def extreme(node: sp.Max | sp.Min) -> sp.Expr:
        first, *others = node.args
        rest = extreme(node.func(*others, evaluate=False)) if others[1:] else others[0]
        return _either(first, (sp.Gt if isinstance(node, sp.Max) else sp.Lt)(first, rest, evaluate=False), rest)

    function = function.replace(lambda node: isinstance(node, sp.Max | sp.Min), extreme)
    return function.replace(sp.Abs, lambda at: _either(at, sp.Gt(at, 0, evaluate=False), -at))


def _either(first: sp.Expr, condition: sp.Basic, second: sp.Expr) -> sp.Expr:
    return sp.Piecewise((first, condition), (second, True), evaluate=False)


def _without_overflow(function: sp.Expr) -> sp.Expr:
    """Take the largest exponent out of the logarithm of a sum of exponentials, to which a constant may be added."""

    def logarithm(argument: sp.Expr) -> sp.Expr:
        constant, varying = argument.as_independent(h, as_Add=True)
        scale, total = varying.as_independent(h, as_Add=False)
        if isinstance(total, Sum):
            weight, growth = total.args[0].as_independent(h, as_Add=False)
            if isinstance(growth := sp.powsimp(growth), sp.exp):
                top = Largest(sp.Max(0, growth.args[0], evaluate=False) if constant else growth.args[0])
                return top + sp.log(constant * sp.exp(-top) + scale * Sum(weight * sp.exp(growth.args[0] - top)))
        return sp.log(argument)

    return function.replace(sp.log, logarithm)
