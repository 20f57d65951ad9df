"""A series in closed form. Algebra solves the leading equations, and the same steps then give the other terms."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf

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
    found = Closed({}, {}, {})
    if len(numeric.unknowns) <= MOST_UNKNOWNS and numeric.instance.sites <= MOST_SITES:
        with suppress(NotClosed, NoSeries, FinerPowers), np.errstate(all="ignore"):
            for longer in _Closing(numeric).terms(observable, last):
                found = longer
    return found


class _Closing:
    def __init__(self, numeric: Expansion) -> None:
        self.numeric, self.ring, point = numeric, ClosedForms(numeric.ring.reach), numeric.instance.point
        self.given: dict[sp.Symbol, float] = {}
        self.shown: dict[sp.Expr, sp.Expr] = {}  # the user's symbol for each of the ring's
        symbols = {}
        for number, (name, shown) in enumerate(numeric.instance.symbols.items()):
            if name not in numeric.path and 0 < abs(point[name]) < inf:
                symbol = sp.Symbol(shown, **{"positive" if name in ("alpha", "lam", "variance") else "real": True})
                own = self.ring.symbol(point[name] * (1 + _NUDGE * (number + 2) ** 0.3))
                symbols[name] = self.ring.converted(own)
                self.given[symbol], self.shown[abs(own)] = point[name], symbol * sp.sign(own)
        self.expansion = replace(numeric, ring=self.ring, symbols=symbols)

    def terms(self, observable: str, last: int) -> Iterator[Closed]:
        """With one more term each time. Each is checked against the numbers, since the user's point may be special."""
        numeric, expected, current, terms = self.numeric, self.numeric.observed(observable), self._leading(), {}
        cuts, powers = (
            [numeric.cut(depth + 1) for depth in range(numeric.depth)],
            range(min(expected.lead(last) or 0, 0), last + 1),
        )
        size = max(abs(expected.at(n) or 0) for n in powers)
        for n in powers:
            depth = next(cut.depth for cut in cuts if cut.agrees(numeric, lambda one: [one.observed(observable)], n))
            while current.depth < depth:
                current = current.stepped(min(2 * current.depth, depth), known=current.depth)
            term = current.observed(observable).at(n)
            terms[n] = self._written(term) if term and self.ring.size(term) else sp.S.Zero
            if sp.count_ops(terms[n]) > _LONGEST:
                return
            closed = self._for_users(terms)
            value = substituted(closed.terms[n], {s: sp.Float(v) for s, v in closed.values.items()}).evalf()
            if not (value.is_Number and abs(value - (expected.at(n) or 0)) <= 1e-8 * size):
                return
            yield closed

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

    def _leading(self) -> Expansion:
        """Solve for the first term of each unknown, one at a time where that can be done."""
        ring = self.ring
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
