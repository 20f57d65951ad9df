"""A SymPy expression of one variable, cut into smooth pieces at numerically located joints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, pairwise
from math import prod

import numpy as np
import sympy
from sympy import Expr
from sympy.codegen.numpy_nodes import logaddexp

from saddlemix.arrays import Array
from saddlemix.errors import InputError

Function = Callable[[Array], Array]
LEAST_DISTANCE = 1e-150  # a distance from zero whose square does not underflow


@dataclass(frozen=True)
class Piece:
    low: float
    high: float
    expression: Expr
    is_quadratic: bool
    value: Function
    slope: Function
    curvature: Function
    terms: list[tuple[Function, Function]]  # the slope and curvature of each summand that is not quadratic


def smooth_pieces(expression: Expr) -> list[Piece]:
    """The pieces on which the expression is finite, from left to right. Zero is always a joint."""
    (x,) = expression.free_symbols or {sympy.Symbol("x", real=True)}
    pieces = []
    for low, high in pairwise([-np.inf, *_joints(expression, x), np.inf]):
        start, end = max(low, min(high, 0) * 2 - 1), min(high, max(low, 0) * 2 + 1)
        branch = _branch(expression, x, start + (end - start) / np.e)
        if branch.has(sympy.oo):
            continue
        stable = branch.replace(sympy.log, _stable_log)
        curved = [
            _derivatives(term, x, low, high)[1:]
            for term in sympy.Add.make_args(sympy.expand_mul(stable))
            if not (term.is_polynomial(x) and sympy.degree(term, x) <= 2)
        ]
        pieces.append(Piece(low, high, branch, not curved, *_derivatives(stable, x, low, high), curved))
    if not pieces:
        raise InputError(f"{expression} is finite at one point at most. Allow an interval of values.")
    return pieces


def _derivatives(formula: Expr, x: Expr, low: float, high: float) -> tuple[Function, Function, Function]:
    value, slope, curvature = (_one_sided(_function(_by_products(formula.diff(x, n)), x), low, high) for n in range(3))
    return value, slope, _zero_for_nan(curvature)


def _by_products(formula: Expr) -> Expr:
    """NumPy takes a cube of a negative number many times slower than a product."""
    power = sympy.Function("whole_power")
    return formula.replace(lambda node: node.is_Pow and node.exp in (3, 4), lambda node: power(*node.args))


def _function(expression: Expr, x: Expr) -> Function:
    compiled = sympy.lambdify(x, expression, [{"whole_power": lambda base, n: prod([base] * n)}, "numpy"])

    def evaluate(points: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(compiled(points) + np.zeros_like(points))

    return evaluate


def _one_sided(function: Function, low: float, high: float) -> Function:
    """Where a formula is 0/0 or 0·∞ at an end of its piece, its value just inside."""
    inside = np.nextafter(low + LEAST_DISTANCE, high), np.nextafter(high - LEAST_DISTANCE, low)

    def evaluate(points: Array) -> Array:
        values = function(points)
        if (undefined := np.isnan(values)).any():
            values[undefined] = function(points[undefined].clip(*inside))
        return values

    return evaluate


def _zero_for_nan(function: Function) -> Function:
    """For the ∞/∞ of a curvature far out on a straight tail."""
    return lambda points: np.where(np.isnan(values := function(points)), 0, values)


def _stable_log(argument: Expr) -> Expr:
    """The logarithm of a sum of exponentials, in a form that does not overflow."""
    terms = sympy.Add.make_args(argument.rewrite(sympy.cosh, sympy.exp))
    if len(terms) < 2 or not argument.has(sympy.exp, sympy.cosh) or not all(t.is_positive for t in terms):
        return sympy.log(argument)
    return reduce(logaddexp, [sympy.expand_log(sympy.log(term)) for term in terms])


def _joints(expression: Expr, x: Expr) -> list[float]:
    """Where an Abs, Max, Min, condition or root switches: innermost first, so that nested ones are seen."""
    scan = np.sinh(np.linspace(0, 25, 5000)) / 100
    joints = [0.0]
    for node in dict.fromkeys(sympy.postorder_traversal(expression)):
        if isinstance(node, sympy.Max | sympy.Min | sympy.Rel):
            switches = [left - right for left, right in combinations(node.args, 2)]
        elif isinstance(node, sympy.Abs) or (node.is_Pow and not node.exp.is_integer):
            switches = [node.args[0]]
        else:
            continue
        for switch in switches:
            for root in _sign_changes(_function(switch, x), np.unique([*-scan, *scan, *joints])):
                if not np.isclose(root, joints, rtol=1e-12, atol=1e-14).any():
                    joints.append(float(root))
    return sorted(joints)


def _sign_changes(function: Function, grid: Array) -> Array:
    signs = np.sign(function(grid))
    at = np.flatnonzero(np.abs(np.diff(signs)) > 0)
    low, high = grid[at], grid[at + 1]
    for _ in range(60):
        middle = (low + high) / 2
        before = np.sign(function(middle)) == signs[at]
        low, high = np.where(before, middle, low), np.where(before, high, middle)
    return np.where(np.abs(function(low)) < np.abs(function(high)), low, high)


def _branch(expression: Expr, x: Expr, point: float) -> Expr:
    """The smooth formula that holds around a point."""
    if expression.is_Atom:
        return expression
    if isinstance(expression, sympy.Piecewise):
        holding = (formula for formula, condition in expression.args if condition.subs(x, point))
        return _branch(next(holding, sympy.oo), x, point)
    parts = [_branch(part, x, point) for part in expression.args]
    if isinstance(expression, sympy.Abs):
        return parts[0] if parts[0].subs(x, point) >= 0 else -parts[0]
    if isinstance(expression, sympy.Max | sympy.Min):
        pick = max if isinstance(expression, sympy.Max) else min
        return pick(parts, key=lambda part: float(part.subs(x, point)))
    return expression.func(*parts)
