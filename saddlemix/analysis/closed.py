"""A series in closed form. Algebra solves the leading equations, and the same steps then give the other terms."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.analysis.closed_ring import ClosedForms, Coefficient, NotClosed
from saddlemix.analysis.expansion import Expansion
from saddlemix.derive.functions import Stable, textbook
from saddlemix.numerics.laurent import FinerPowers, NoSeries
from saddlemix.specialise.display import substituted

MOST_UNKNOWNS, MOST_SITES = 8, 6
_LONGEST = 600  # operations
_NUDGE = 1e-5  # off the user's point, where a factor could vanish by chance


@dataclass(frozen=True)
class Closed:
    terms: Mapping[int, sp.Expr]  # by the power of t, as far as they are short
    values: Mapping[sp.Symbol, float]  # of the symbols in them, at the user's point
    roots: Mapping[sp.Symbol, sp.Expr]  # what vanishes at each symbol that has no formula


def closed_form(numeric: Expansion, observable: str, last: int) -> Closed:
    """The terms of `numeric` up to t**last, in the symbols of its instance. There may be none."""
    if len(numeric.unknowns) > MOST_UNKNOWNS or numeric.instance.sites > MOST_SITES or not numeric.instance.symbols:
        return Closed({}, {}, {})
    series, closing = numeric.observed(observable), _Closing(numeric, observable)
    expected = {n: series.at(n) or 0 for n in range(min(series.lead(last) or 0, 0), last + 1)}
    return closing.writer.closed(closing.term, expected)


class Writer:
    """Coefficients in the user's symbols. `point` has the value of each number, and `names` its symbol's name."""

    def __init__(self, reach: int, point: Mapping[str, float], names: Mapping[str, str]) -> None:
        self.ring = ClosedForms(reach)
        self.given: dict[sp.Symbol, float] = {}
        self.shown: dict[sp.Expr, sp.Expr] = {}  # the user's symbol for each of the ring's
        self.symbols = {}
        for number, (name, shown) in enumerate(names.items()):
            if 0 < abs(point.get(name, 0)) < inf:
                symbol = sp.Symbol(shown, **{"positive" if name in ("alpha", "lam", "variance") else "real": True})
                own = self.ring.symbol(point[name] * (1 + _NUDGE * (number + 2) ** 0.3))
                self.symbols[name] = self.ring.converted(own)
                self.given[symbol], self.shown[abs(own)] = point[name], symbol * sp.sign(own)

    def closed(self, exact: Callable[[int], Coefficient | None], expected: Mapping[int, float]) -> Closed:
        """As many terms as are short. Each is checked against the numbers, since the user's point may be special."""
        found, terms, size = Closed({}, {}, {}), {}, max(map(abs, expected.values()))
        with suppress(NotClosed, NoSeries, FinerPowers), np.errstate(all="ignore"):
            for n, number in expected.items():
                terms[n] = self._written(term) if (term := exact(n)) and self.ring.size(term) else sp.S.Zero
                if sp.count_ops(terms[n]) > _LONGEST:
                    break
                closed = self._for_users(terms)
                value = substituted(closed.terms[n], {s: sp.Float(v) for s, v in closed.values.items()}).evalf()
                if not (value.is_Number and abs(value - number) <= 1e-8 * size):
                    break
                found = closed
        return found

    def _written(self, coefficient: Coefficient) -> sp.Expr:
        """A sum over the special functions in it, each with a factored coefficient."""
        ring, expr = self.ring, self.ring.expression(coefficient)
        if sp.count_ops(expr) > _LONGEST:
            raise NotClosed
        special = [
            symbol for symbol, meaning in ring.meanings.items() if meaning.has(sp.erfc, sp.exp) and expr.has(symbol)
        ]
        parts = []
        for product in coefficient:
            outer = ring.expression((product._replace(polynomial=ring.polynomials.one),))
            groups = sp.collect(product.polynomial.as_expr(), special, evaluate=False)
            whole = sp.factor(product.polynomial.as_expr())
            split = [outer * key * sp.factor(value) for key, value in groups.items()]
            parts += split if len(special) > 1 and any(map(whole.has, special)) and not ring.roots else [outer * whole]
        return sp.Add(*(_restored(ring, part) for part in parts))

    def _for_users(self, terms: Mapping[int, sp.Expr]) -> Closed:
        used = [root for root in self.ring.roots if any(term.has(root) for term in terms.values())]
        names = {root: sp.Symbol(f"h{number}", positive=True) for number, root in enumerate(used, start=1)}
        roots = {name: self.ring.roots[root].xreplace(self.shown | names) for root, name in names.items()}
        values = dict(self.given)
        for root, name in names.items():
            values[name] = float(sp.nsolve(roots[name].xreplace(values), name, float(self.ring.values[root])))
        short = {n: substituted(term, self.shown | names) for n, term in terms.items()}
        return Closed(short, values, roots)


class _Closing:
    def __init__(self, numeric: Expansion, observable: str) -> None:
        point = {name: value for name, value in numeric.instance.point.items() if name not in numeric.path}
        self.numeric, self.observable = numeric, observable
        self.writer = Writer(numeric.ring.reach, point, numeric.instance.symbols)
        self.expansion = replace(numeric, ring=self.writer.ring, symbols=self.writer.symbols)
        self.cuts = [numeric.cut(depth + 1) for depth in range(numeric.depth)]
        self.current: Expansion | None = None

    def term(self, n: int) -> Any:
        enough = (cut for cut in self.cuts if cut.agrees(self.numeric, lambda one: [one.observed(self.observable)], n))
        depth, self.current = next(enough).depth, self.current or self._leading()
        while (known := self.current.depth) < depth:
            self.current = self.current.stepped(min(2 * known, depth), known=known)
        return self.current.observed(self.observable).at(n)

    def _leading(self) -> Expansion:
        """Solve for the first term of each unknown, one at a time where that can be done."""
        ring = self.writer.ring
        firsts = [next(((n, term) for n, term in terms.items() if term), None) for terms in self.numeric.unknowns]
        terms = [first and ring.symbol(first[1] * (1 + _NUDGE / (row + 1.7))) for row, first in enumerate(firsts)]
        lows = [first[0] if first else min(old) for first, old in zip(firsts, self.numeric.unknowns, strict=True)]
        ring.unknown = (left := {abs(term) for term in terms if term}).copy()
        while True:
            current = self.expansion.with_root(
                [{n: ring.converted(term) if term else None} for n, term in zip(lows, terms, strict=True)]
            )
            if not left:
                return current
            residuals = current.equations.linearised(current.root, 0)[1]
            pending = [r for r, term in zip(residuals, terms, strict=True) if term and term.has(*left)]
            equations = [
                _opened(ring, ring.expression(r.at(n)))
                for r in map(current.jets.lifted, pending)
                if (n := r.lead()) is not None
            ]
            solved = _solved(ring, equations, left)
            terms = [term and term.xreplace(solved) for term in terms]
            left -= solved.keys()


def _solved(ring: ClosedForms, equations: list[sp.Expr], unknown: set[sp.Expr]) -> dict[sp.Expr, sp.Expr]:
    """Some of the unknowns, in what is left: one that an equation holds alone, or else one in which it is linear."""
    numerators = [sp.numer(sp.together(e)) for e in equations if not e.has(*ring.unknown & ring.roots.keys())]
    factors = [_vanishing_factor(ring, numerator) for numerator in numerators]
    for factor in sorted(factors, key=lambda factor: (len(factor.free_symbols & unknown), sp.count_ops(factor))):
        for symbol in sorted(held := factor.free_symbols & unknown, key=str):
            inner = next((node for node in factor.atoms(sp.exp) if node.args[0] in (symbol, -symbol)), symbol)
            plain = factor.xreplace({inner: (blank := sp.Dummy())})
            if (
                not plain.has(symbol)
                and plain.is_polynomial(blank)
                and 0 < sp.degree(plain, blank) <= 1 + (len(held) == 1)
            ):
                roots = [r if inner == symbol else inner.args[0] / symbol * sp.log(r) for r in _roots(plain, blank)]
                return {symbol: min(roots, key=lambda root: abs(_rough(ring, root - symbol)))}
    raise NotClosed


def _roots(polynomial: sp.Expr, variable: sp.Expr) -> list[sp.Expr]:
    """Of a line or a parabola. SymPy's own would spend seconds on simplifying them."""
    *first, b, c = sp.Poly(polynomial, variable).all_coeffs()
    if not first:
        return [sp.factor(-c / b)]
    return [(side * sp.sqrt(sp.factor(b**2 - 4 * first[0] * c)) - b) / (2 * first[0]) for side in (1, -1)]


def _opened(ring: ClosedForms, expr: sp.Expr) -> sp.Expr:
    """With the meaning of each symbol that hides an unknown."""
    hiding = {s: whole for s in expr.free_symbols if (whole := ring.restored(s)).has(*ring.unknown)}
    return expr.xreplace(hiding)


def _restored(ring: ClosedForms, expr: sp.Expr) -> sp.Expr:
    """With the meanings of the symbols, and tidy arguments in the special functions."""

    def tidied(node: sp.Expr) -> sp.Expr:
        return node.func(sp.factor(node.args[0]), evaluate=False) if isinstance(node, sp.erfc | sp.exp) else node

    while known := expr.free_symbols & ring.meanings.keys():
        expr = substituted(expr, {symbol: tidied(ring.meanings[symbol]) for symbol in known})
    return textbook(expr) if expr.has(Stable) else expr


def _vanishing_factor(ring: ClosedForms, expr: sp.Expr) -> sp.Expr:
    factors = [factor.as_base_exp()[0] for factor in sp.Mul.make_args(sp.factor(expr))]
    return min(factors, key=lambda f: abs(_rough(ring, f)) / sum(abs(_rough(ring, t)) for t in sp.Add.make_args(f)))


def _rough(ring: ClosedForms, expr: sp.Expr) -> complex:
    return complex(expr.xreplace({symbol: sp.Float(float(ring.values[symbol])) for symbol in expr.free_symbols}))
