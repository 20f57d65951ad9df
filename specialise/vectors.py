"""Read a function of many outputs, and find the simplest form that it has."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from textwrap import indent
from typing import Any

import sympy as sp

from saddlemix.derive import limits, vectors
from saddlemix.derive.functions import Parameter, evaluate, stable
from saddlemix.derive.pieces import x
from saddlemix.derive.vectors import Largest, Sum, h, y
from saddlemix.errors import InputError
from saddlemix.problem.formula import Formula
from saddlemix.specialise.derivation import load
from saddlemix.specialise.limit_cases import variant_graph
from saddlemix.specialise.matrix_modules import module_text
from saddlemix.specialise.printer import ScalarPrinter, parameter_name
from saddlemix.specialise.reading import blaming, read, vector_expression
from saddlemix.specialise.shown_optima import by_pieces
from saddlemix.specialise.statements import names_in, pruned

z, w = sp.symbols("z w", real=True)


def penalty_form(formula: Formula) -> Formula:
    """A function of the norm, a sum over single weights, or the sum of the two."""
    singles, rest = _sums_apart(vector_expression(formula)[0])
    of_norm = rest.replace(Sum, _with_norm)
    with blaming(formula):
        if of_norm.has(h, vectors.size) or singles.has(vectors.size):
            raise InputError("is not supported. It must be a function of Sum(w**2), plus a Sum over single weights.")
    singles, square = singles.xreplace({h: w}), sp.expand_mul(singles).coeff(h, 2)
    if not of_norm.has(w):
        return _with_parts(formula, of_norm, singles) if of_norm else _checked(replace(formula, definition=singles))
    if sp.expand_mul(singles - square * w**2) == 0:  # a ridge is a function of the norm too
        return _checked(replace(formula, definition=of_norm + singles, form="norm"))
    return _with_parts(formula, of_norm, singles)


def _with_norm(terms: sp.Expr) -> sp.Expr:
    factor, power = terms.as_independent(h, as_Add=False)
    return factor * w**2 if power in (h**2, sp.Pow(sp.Abs(h), 2, evaluate=False)) else Sum(terms)


def _with_parts(formula: Formula, of_norm: sp.Expr, singles: sp.Expr) -> Formula:
    if not of_norm.has(w):
        with blaming(formula):
            raise InputError("adds a constant to its Sum. Put that inside, so that it counts for each weight.")
    return _checked(replace(formula, definition=of_norm + singles, form="norm", parts=(of_norm, singles)))


def _checked(formula: Formula) -> Formula:
    for part in formula.split():
        read(part)
    return formula


def loss_form(formula: Formula) -> Formula:
    """A sum over single outputs is a loss of each output's margin. It may differ between the label's and the others."""
    single, rest = _sums_apart(vector_expression(formula)[0].xreplace({vectors.size: formula.size}))
    if rest.has(h, y):
        return formula
    with sp.evaluate(False):
        sides = [single.xreplace({y: sp.Integer(label), h: z if label else -z}) for label in (0, 1)]
    negative, positive = (_worked_out(side) + rest / formula.size for side in sides)
    if (sp.expand(negative), sp.expand(positive)) == (z**2 / 2, sp.expand((1 - z) ** 2 / 2)):
        return replace(formula, name="square", definition=positive, form="number")
    parts = None if sp.expand(negative - positive) == 0 else (negative, positive)
    return _checked(replace(formula, definition=positive, form="each", parts=parts))


def _worked_out(expr: sp.Expr) -> sp.Expr:
    """But for the functions that choose a case, which SymPy is slow to simplify."""
    if expr.is_Atom:
        return expr
    is_held = isinstance(expr, sp.Max | sp.Min | sp.Abs | sp.Piecewise) and expr.has(z)
    return expr.func(*map(_worked_out, expr.args), **{"evaluate": False} if is_held else {})


def _sums_apart(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The terms of those sums that stand alone and hold no other, and the rest."""
    single, rest = [], []
    for term in sp.Add.make_args(sp.expand_mul(expr, deep=False)):
        factor, total = term.as_independent(h, y, as_Add=False)
        if isinstance(total, Sum) and not total.args[0].has(Sum):
            single.append(factor * total.args[0])
        else:
            rest.append(term)
    return sp.Add(*single), sp.Add(*rest)


def varied_penalty(formula: Formula) -> Formula:
    """A variant of a penalty with both parts, as a penalty of its own."""
    variant, whole = formula.variant, read(replace(formula, variant=None))
    readings = [read(replace(part, variant=None)) for part in formula.split()]
    ends = limits.minimisers(readings[1].graph, whole.values)
    if variant in ("near", "stiff") and not (
        ends and evaluate(ends[0], whole.values) <= 0 <= evaluate(ends[1], whole.values)
    ):
        raise InputError("lam=inf needs the terms in single weights to be least at 0. Use a large finite lam.")
    if variant in ("near", "far"):
        at = sp.S.Zero if variant == "near" else sp.oo
        own = (
            limits.leading_near_zero(whole.graph, whole.values)
            if at == 0
            else limits.leading_powers(whole.graph, at, whole.values)
        )
        unit = next(filter(None, own))
        of_norm, singles = (_leading(limits.leading_powers(one.graph, at, one.values), unit, at) for one in readings)
    else:
        assert variant is not None
        kinds = ["stiff" if variant == "stiff" else "free", variant]
        graphs = (variant_graph(one.graph, kind, one.values) for one, kind in zip(readings, kinds, strict=True))
        of_norm, singles = (by_pieces(graph).xreplace({x: w}) for graph in graphs if graph)
    plain = replace(formula, variant=None, written=None, parts=None)
    if not of_norm.has(w):
        return replace(plain, definition=singles, form="number")
    return replace(plain, definition=of_norm + singles, parts=(of_norm, singles) if singles.has(w) else None)


def _leading(powers: list[limits.Power | None], unit: limits.Power, at: sp.Expr) -> sp.Expr:
    """What is left of a part in the unit of the whole: a steeper side is forbidden, and a flatter one is free."""

    def side(power: limits.Power | None, distance: sp.Expr) -> sp.Expr:
        if power is not None and power.degree == unit.degree:
            return power.coefficient / (unit.coefficient * unit.degree) * distance**unit.degree
        is_flat = power is not None and (power.degree == 0 or (power.degree > unit.degree) == (at == 0))
        return sp.S.Zero if is_flat else sp.oo

    left, right = side(powers[0], -w), side(powers[1], w)
    return left if left == right else sp.Piecewise((left, w < 0), (right, True), evaluate=False)


class _Printer(ScalarPrinter):
    def _print(self, expr: Any, **options: Any) -> str:
        match expr:
            case Sum() | Largest():
                return f"{'summed' if isinstance(expr, Sum) else 'largest'}({self._print(expr.args[0])})"
            case sp.Piecewise():
                (value, condition), *others = expr.args
                if condition == sp.true:
                    return f"({self._print(value)})"
                rest = self._print(sp.Piecewise(*others, evaluate=False)) if others else "inf"
                return f"where({self._print(condition)}, {self._print(value)}, {rest})"
            case sp.And() | sp.Or():
                return "(" + f") {'&' if isinstance(expr, sp.And) else '|'} (".join(map(self._print, expr.args)) + ")"
            case sp.Not():
                return f"~({self._print(expr.args[0])})"
        return super()._print(expr, **options)


class _SharingPrinter(_Printer):
    """It adds a line for each call or comparison that these formulas repeat, and then prints that line's name."""

    def __init__(self, formulas: sp.Basic) -> None:
        super().__init__()
        counts = Counter(sp.preorder_traversal(formulas))
        self.repeated = {node for node in counts if counts[node] > 1 and isinstance(node, sp.Function | sp.Rel)}
        self.lines, self.names = list[str](), dict[sp.Basic, str]()

    def _print(self, expr: Any, **settings: Any) -> str:
        if not isinstance(expr, sp.Basic) or expr not in self.repeated:
            return str(super()._print(expr, **settings))
        if expr not in self.names:
            code = super()._print(expr, **settings)
            self.names[expr] = f"shared_{len(self.names) + 1}"
            self.lines.append(f"{self.names[expr]} = {code}")
        return self.names[expr]


def scores_source(function: sp.Expr, title: str = "a loss") -> str:
    """A module that meets `saddlemix.numerics.scores.ScoresModule`."""
    found = vectors.derivatives(function)
    printer = _SharingPrinter(sp.Tuple(*found.steps.values(), found.height, found.slope, found.diagonal, *found.pairs))
    lines, code = printer.lines, printer.doprint
    lines += [f"{parameter_name(s)} = params[{s.name!a}]" for s in sorted(function.atoms(Parameter), key=str)]
    for symbol, value in found.steps.items():
        lines.append(f"{symbol} = {code(value)}")
    pairs = "".join(f"({code(left)}, {code(right)}), " for left, right in found.pairs).rstrip()
    ending = f"return Derivatives({code(found.height)}, {code(found.slope)}, {code(found.diagonal)}, ({pairs}))"
    lines = [*(line for _, kept in pruned([("", lines)], names_in(ending)) for line in kept), ending]
    body = "def derivatives(h: Any, y: Any, size: int, params: Given) -> Derivatives:\n" + indent(
        "\n".join(lines), "    "
    )
    is_analytic = not function.has(sp.Max, sp.Min, sp.Abs, sp.Piecewise)
    return module_text(
        f"The gradient and the Hessian of {title} of the scores.", [body, f"IS_ANALYTIC = {is_analytic}"]
    )


def derived_scores(formula: Formula) -> Any:
    function = vector_expression(formula)[0]
    return _derived(stable(function, {s: formula.params[s.name] for s in function.atoms(Parameter)}))


@lru_cache(maxsize=64)
def _derived(function: sp.Expr) -> Any:
    return load(scores_source(function), "scores")
