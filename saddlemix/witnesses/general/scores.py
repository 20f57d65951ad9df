"""A smooth loss of the scores, written out in its components and differentiated by SymPy."""

from collections.abc import Callable
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from saddlemix.arrays import Array, Indices
from saddlemix.derive.vectors import Sum, h, size, y
from saddlemix.problem.formula import Formula
from saddlemix.specialise.reading import vector_expression

FAR = 30.0  # a score at which an exponential tail is faint, and has not underflowed


class Choice(sympy.Function):  # type: ignore[misc]
    """Choice(condition, a, b). The loss has a gradient everywhere, so each case is differentiated alone."""

    is_real = True

    def _eval_derivative(self, symbol: Expr) -> Expr:
        condition, first, second = self.args
        return _choice(condition, first.diff(symbol), second.diff(symbol))


class ScoreFunction:
    """Its methods take a row for each sample. The formula treats outputs alike, so the label is moved to the front."""

    def __init__(self, expression: Expr, outputs: int) -> None:
        self.scores = sympy.symbols(f"h:{outputs}", real=True)
        self.tops: list[tuple[Expr, Expr]] = []
        written = _written_out(_by_choices(expression.xreplace({size: sympy.Integer(outputs)})), self.scores)
        self.has_joints = bool(written.has(Choice))
        self.expression = written.replace(sympy.log, self._shifted_log)
        self.gradient = [self.expression.diff(score) for score in self.scores]

    def evaluate(self, labels: Indices, scores: Array) -> tuple[Array, Array]:
        """The loss (N,) and its gradient (N, L)."""
        value, *gradient = self._first_order(label_first(labels, scores).T)
        return value, label_first(labels, np.array(gradient).T)

    def second_order(self, scores: Array) -> tuple[Array, Array, Array]:
        """With the Hessian (N, L, L), for the first label."""
        found, outputs = self._second_order(scores.T), len(self.scores)
        return found[0], found[1 : 1 + outputs].T, found[1 + outputs :].T.reshape(-1, outputs, outputs)

    @cached_property
    def ignores_shift(self) -> bool:
        probes = np.random.default_rng(0).normal(size=(60, len(self.scores))) * np.geomspace(0.03, 30, 60)[:, None]
        gradient = self.evaluate(np.zeros(len(probes), np.intp), probes)[1]
        return not (np.abs(gradient.sum(1)) > 1e-10 * (1 + np.abs(gradient).sum(1))).any()

    @cached_property
    def has_tail(self) -> bool:
        """Whether it still falls where the label is far ahead."""
        signs = 2 * np.eye(1, len(self.scores)) - 1
        return bool((signs * self.evaluate(np.zeros(1, np.intp), FAR * signs)[1]).sum() < 0)

    @cached_property
    def _first_order(self) -> Callable[[Array], Array]:
        return self._compiled([self.expression, *self.gradient])

    @cached_property
    def _second_order(self) -> Callable[[Array], Array]:
        outputs = range(len(self.scores))
        hessian = [self.gradient[min(a, b)].diff(self.scores[max(a, b)]) for a in outputs for b in outputs]
        return self._compiled([self.expression, *self.gradient, *hessian])

    def _compiled(self, formulas: list[Expr]) -> Callable[[Array], Array]:
        def steps(expressions: list[Expr]) -> tuple[list[Any], list[Expr]]:
            common, results = sympy.cse(expressions, order="none")
            return self.tops + common, results

        names = {"Choice": np.where, "top": lambda *values: reduce(np.maximum, values)}
        compiled = sympy.lambdify(self.scores, formulas, [names, "numpy"], cse=steps, docstring_limit=0)

        def evaluate(columns: Array) -> Array:
            found = np.empty((len(formulas), columns.shape[1]))
            with np.errstate(all="ignore"):  # a case that does not hold may be undefined
                for row, values in zip(found, compiled(*np.ascontiguousarray(columns)), strict=True):
                    row[:] = values
            return found

        return evaluate

    def _shifted_log(self, argument: Expr) -> Expr:
        """log Σ c·e^u = t + log Σ c·e^(u − t) for any t, and the largest u keeps it from overflowing."""
        terms = sympy.Add.make_args(sympy.expand_mul(argument.rewrite(sympy.cosh, sympy.exp), deep=False))
        pairs = [sympy.powsimp(term, deep=False).as_independent(*self.scores, as_Add=False) for term in terms]
        if len(pairs) < 2 or not all(rest == 1 or isinstance(rest, sympy.exp) for _, rest in pairs):
            return sympy.log(argument)
        exponents = [sympy.S.Zero if rest == 1 else rest.args[0] for _, rest in pairs]
        top = sympy.Symbol(f"top{len(self.tops)}", real=True)
        self.tops.append((top, sympy.Function("top")(*exponents)))
        shifted = (factor * sympy.exp(u - top) for (factor, _), u in zip(pairs, exponents, strict=True))
        return top + sympy.log(sympy.Add(*shifted))


score_function = lru_cache(maxsize=16)(ScoreFunction)


def score_function_of(loss: Formula) -> ScoreFunction:
    return score_function(vector_expression(loss, with_numbers=True)[0], loss.size)


def label_first(labels: Indices, rows: Array) -> Array:
    """Each row with its label's entry and its first one exchanged."""
    swapped, every = rows.copy(), np.arange(len(rows))
    swapped[:, 0], swapped[every, labels] = rows[every, labels], rows[:, 0]
    return swapped


def _written_out(expression: Expr, scores: tuple[Expr, ...]) -> Expr:
    def added(terms: Expr) -> Expr:
        return sympy.Add(*(terms.xreplace({h: score, y: sympy.S(int(n == 0))}) for n, score in enumerate(scores)))

    if isinstance(expression, Sum):
        return added(_written_out(expression.args[0], scores))
    return expression.func(*(_written_out(part, scores) for part in expression.args)) if expression.args else expression


def _choice(condition: Expr, first: Expr, second: Expr) -> Expr:
    return first if first == second else Choice(condition, first, second)


def _by_choices(node: Expr) -> Expr:
    if isinstance(node, sympy.Piecewise):
        result = sympy.oo
        for value, condition in reversed(node.args):
            case = _by_choices(value)
            result = case if condition == sympy.true else _choice(_by_choices(condition), case, result)
        return result
    parts = [_by_choices(part) for part in node.args]
    if isinstance(node, sympy.Abs):
        return _choice(parts[0] > 0, parts[0], -parts[0])
    if isinstance(node, sympy.Max | sympy.Min):
        return reduce(lambda a, b: _choice(a > b if isinstance(node, sympy.Max) else a < b, a, b), parts)
    if node.is_Pow and isinstance(parts[0], Choice):  # or the curvature of Max(0, u)**1.5 would be 0/0
        condition, first, second = parts[0].args
        return _choice(condition, first ** parts[1], second ** parts[1])
    return node.func(*parts) if parts else node
