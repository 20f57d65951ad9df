"""Coefficients in closed form: polynomials times powers of the factors that the equations have divided by.

Dividing by those few factors keeps a fraction in its lowest terms, far quicker than a greatest common divisor would.
The value of a function is one more symbol. Each symbol has a number too, a little off the user's point, which decides
signs.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce
from math import gcd, lcm
from typing import Any, NamedTuple

import mpmath
import sympy as sp

from saddlemix.analysis.rings import Rising, rough_root
from saddlemix.derive.functions import normal_tail, sigmoid, textbook
from saddlemix.derive.pieces import x

_MOST_SYMBOLS = 28
_MOST_WORK = 300_000  # products of two terms, after which a closed form would be too long to read
_MOST_TERMS = 60  # of a divisor


class NotClosed(ArithmeticError):
    """The coefficients have no closed form, or none that is short."""


class Product(NamedTuple):
    """number·polynomial·Π factor**power. A factor is an irreducible polynomial with a positive value, or a prime."""

    number: Fraction
    polynomial: Any
    powers: dict[Any, Fraction]


Coefficient = tuple[Product, ...]  # a sum, whose terms differ in their roots


class ClosedForms:
    levels: Sequence[int] = (0,)
    tolerance = 0.0

    def __init__(self, reach: int) -> None:
        self.reach, self.mp, self._work = reach, mpmath.mp.clone(), 0
        self.mp.dps = 50
        self.polynomials = sp.ring(sp.symbols(f"s:{_MOST_SYMBOLS}", positive=True), sp.ZZ)[0]
        self.values: dict[sp.Expr, Any] = {}
        self.meanings: dict[sp.Expr, sp.Expr] = {}  # of each symbol that stands for an expression
        self.roots: dict[sp.Expr, sp.Expr] = {}  # what vanishes at each symbol that stands for a root
        self.unknown: set[sp.Expr] = set()  # symbols whose values are only rough
        self._names: dict[sp.Expr, sp.Expr] = {}
        self._factors: dict[Any, int] = {}  # each with its `_fingerprint`
        self._normal = self.symbol(self.mp.euler)

    def symbol(self, value: Any, meaning: sp.Expr | None = None) -> sp.Expr:
        """A new symbol, with the sign of its value in front."""
        if len(self.values) == _MOST_SYMBOLS:
            raise NotClosed
        symbol, sign = self.polynomials.symbols[len(self.values)], -1 if value < 0 else 1
        self.values[symbol] = abs(self.mp.mpf(value))
        if meaning is not None:
            self.meanings[symbol] = sign * meaning
        return sign * symbol

    def named(self, expr: sp.Expr) -> sp.Expr:
        if expr not in self._names:
            value = (
                textbook(self.restored(expr)).xreplace({s: sp.Float(v, 50) for s, v in self.values.items()}).evalf(50)
            )
            if not value.is_Float:
                raise NotClosed
            self._names[expr] = self.symbol(self.mp.mpf(value._mpf_), expr)
        return self._names[expr]

    def expression(self, coefficient: Coefficient | None) -> sp.Expr:
        """In the ring's own symbols."""
        return sp.Add(
            *(
                sp.Mul(number, polynomial.as_expr(), *(f.as_expr() ** sp.S(p) for f, p in powers.items()))
                for number, polynomial, powers in coefficient or ()
            )
        )

    def restored(self, expr: sp.Expr) -> sp.Expr:
        """With the meaning of each symbol that has one."""
        while known := expr.free_symbols & self.meanings.keys():
            expr = expr.xreplace({symbol: self.meanings[symbol] for symbol in known})
        return expr

    def converted(self, expr: sp.Expr) -> Coefficient | None:
        """Any expression of the symbols."""
        if expr.is_Rational:
            return self.exact(Fraction(expr.p, expr.q))
        if expr.is_Symbol:
            return (Product(Fraction(1), self.polynomials.one, {self.polynomials(expr): Fraction(1)}),)
        if expr.is_Add:
            return self.total([part for part in map(self.converted, expr.args) if part])
        if expr.is_Mul:
            parts = [*map(self.converted, expr.args)]
            return None if None in parts else reduce(self.product, parts)
        if expr.is_Pow and expr.exp.is_Rational:
            return (base := self.converted(expr.base)) and self.power(base, Fraction(expr.exp.p, expr.exp.q))
        if isinstance(expr, sp.exp) and expr.args[0].could_extract_minus_sign():
            return self.converted(1 / self.named(1 / expr))
        return self.converted(self.named(expr))

    def exact(self, number: Any) -> Coefficient | None:
        return (Product(Fraction(number), self.polynomials.one, {}),) if number else None

    def total(self, terms: Sequence[Any]) -> Coefficient | None:
        groups: dict[frozenset[Any], list[Product]] = {}
        for product in (product for term in terms for product in term):
            groups.setdefault(frozenset((f, p % 1) for f, p in product.powers.items() if p % 1), []).append(product)
        sums = (self._added(group) if group[1:] else group[0] for group in groups.values())
        return tuple(product for product in sums if product) or None

    def product(self, left: Any, right: Any) -> Any:
        products = [
            (Product(a.number * b.number, self._times(a.polynomial, b.polynomial), _joined([a.powers, b.powers])),)
            for a in left
            for b in right
        ]
        return self.total(products) if products[1:] else products[0]

    def power(self, base: Any, exponent: Fraction) -> Any:
        if self.expression(base).has(self._normal):
            raise NotClosed
        if len(base) == 2 and exponent == -1 and all(p.denominator <= 2 for part in base for p in part.powers.values()):
            conjugate = base[0], base[1]._replace(number=-base[1].number)
            return self.product(conjugate, self.power(self.product(base, conjugate), exponent))
        if base[1:]:
            base = self.converted(self.named(self.expression(base)))
        ((number, polynomial, powers),) = base
        if len(polynomial) > _MOST_TERMS:
            raise NotClosed
        content, factors = (polynomial.LC, []) if polynomial.is_ground else _factored(polynomial)
        number, powers = number * int(content), dict(powers)
        for factor, count in factors:
            sign = -1 if self._number(factor) < 0 else 1
            self._factors[sign * factor] = _fingerprint(sign * factor)
            number, powers = number * sign**count, _joined([powers, {sign * factor: Fraction(count)}])
        if exponent.denominator > 1:
            if number < 0:
                raise NotClosed
            primes = sp.factorrat(sp.S(number)).items()
            number, powers = Fraction(1), _joined([powers, {self.polynomials(p): Fraction(n) for p, n in primes}])
        return (
            Product(number**exponent.numerator, self.polynomials.one, {f: p * exponent for f, p in powers.items()}),
        )

    def size(self, coefficient: Any) -> float:
        mp, terms = self.mp, []
        for number, polynomial, powers in coefficient:
            factors = (self._number(f) ** (mp.mpf(p.numerator) / p.denominator) for f, p in powers.items())
            terms.append(self._number(polynomial) * mp.fprod(factors) * number.numerator / number.denominator)
        return float(self._sum(terms))

    def value(self, function: sp.Expr, at: Any) -> Any:
        place = self.expression(at)
        if place.has(self._normal) or (function.has(normal_tail) and self.restored(place).has(*self.unknown)):
            raise NotClosed
        if not place.has(*self.roots):
            return self.converted(textbook(function).xreplace({x: place}))
        # No more is known of a root than its equation, so the shortest form is in the function itself.
        found = function.xreplace({x: place})
        flipped = {s: 1 - sigmoid(-s.args[0]) for s in found.atoms(sigmoid) if not s.args[0].could_extract_minus_sign()}
        return self.converted(found.xreplace(flipped))

    def root(self, function: Rising) -> Any:
        variable = self._spare()
        height = self.restored(self.expression(function(self.converted(variable))[0]))
        if height.is_polynomial(variable) and sp.degree(height, variable) == 1:
            return self.converted(-height.xreplace({variable: sp.S.Zero}) / height.diff(variable))
        others = {s: sp.Float(self.values[s], 50) for s in height.free_symbols - {variable}}
        rising = sp.lambdify(variable, height.xreplace(others), "mpmath")
        if height not in self._names:
            with mpmath.workdps(50):
                root = self.symbol(mpmath.findroot(rising, rough_root(lambda at: float(rising(at)))))
            self._names[height], self.roots[abs(root)] = root, height.xreplace({variable: root})
            self.unknown |= {abs(root)} if height.has(*self.unknown) else set()
        return self.converted(self._names[height])

    def rough(self, coefficient: Any) -> float:
        return self.size(coefficient)

    def rule(
        self, score: Rising, ends: Sequence[float], edges: Sequence[float], cuts: Sequence[float], level: int
    ) -> Any:
        raise NotClosed

    def normal(self, level: int) -> Any:
        """The one node is a standard normal symbol."""
        return self.converted(self._normal), self.exact(1)

    def mean(self, weighted: Any) -> Any:
        normal, means = self.polynomials(self._normal), []
        for number, polynomial, powers in weighted:
            mean, degree = self.polynomials.zero, int(powers.get(normal, 0))
            for (power, *others), term in polynomial.items():
                if (power + degree) % 2 == 0:
                    mean += self.polynomials({(0, *others): term * int(sp.factorial2(power + degree - 1))})
            if mean:
                means.append((self._lowest(number, mean, {f: p for f, p in powers.items() if f != normal}),))
        return self.total(means)

    def _spare(self) -> sp.Expr:
        """The variable of a root's equation."""
        if x not in self._names:
            self._names[x] = self.symbol(self.mp.catalan)
        return self._names[x]

    def _added(self, products: Sequence[Product]) -> Product | None:
        factors = dict.fromkeys(factor for product in products for factor in product.powers)
        common = {factor: min(product.powers.get(factor, Fraction(0)) for product in products) for factor in factors}
        scale, whole = lcm(*(product.number.denominator for product in products)), self.polynomials.zero
        for number, polynomial, powers in products:
            rests = (factor ** int(powers.get(factor, 0) - power) for factor, power in common.items())
            whole += reduce(self._times, rests, polynomial) * int(number * scale)
        return self._lowest(Fraction(1, scale), whole, common) if whole else None

    def _lowest(self, number: Fraction, polynomial: Any, powers: dict[Any, Fraction]) -> Product:
        """With every symbol and every known factor taken out of the polynomial."""
        content, least = gcd(*polynomial.values()), [*map(min, zip(*polynomial, strict=True))]
        polynomial = polynomial.quo_term((tuple(least), content))
        found = [powers, {symbol: Fraction(n) for symbol, n in zip(self.polynomials.gens, least, strict=True) if n}]
        fingerprint = _fingerprint(polynomial)
        for factor, divisor in self._factors.items():
            while len(factor) > 1 and fingerprint % divisor == 0 and not (parts := divmod(polynomial, factor))[1]:
                polynomial, fingerprint = parts[0], fingerprint // divisor
                found.append({factor: Fraction(1)})
        return Product(number * content, polynomial, _joined(found))

    def _times(self, left: Any, right: Any) -> Any:
        self._work += len(left) * len(right) + 3
        if self._work > _MOST_WORK:
            raise NotClosed
        return left if right.is_one else right if left.is_one else left * right

    def _number(self, polynomial: Any) -> Any:
        values = [*self.values.values()]
        return self._sum(
            [c * self.mp.fprod(v**n for v, n in zip(values, m, strict=False) if n) for m, c in polynomial.items()]
        )

    def _sum(self, terms: Sequence[Any]) -> Any:
        """0 where the symbols' meanings make them cancel."""
        return whole if abs(whole := self.mp.fsum(terms)) > 1e-35 * self.mp.fsum(terms, absolute=True) else self.mp.zero


def _joined(powers: Iterable[dict[Any, Fraction]]) -> dict[Any, Fraction]:
    joined: dict[Any, Fraction] = {}
    for factor, power in (item for some in powers for item in some.items()):
        joined[factor] = joined[factor] + power if factor in joined else power
    return {factor: power for factor, power in joined.items() if power}


def _fingerprint(polynomial: Any) -> int:
    """Its value at some large whole numbers. That of a factor divides it."""
    total = 0
    for powers, term in polynomial.items():
        for number, power in enumerate(powers):
            term *= (1009 + 37 * number**2) ** power if power else 1
        total += term
    return total


def _factored(polynomial: Any) -> tuple[int, list[tuple[Any, int]]]:
    """SymPy is far quicker without the symbols that are not used."""
    content, factors = sp.factor_list(polynomial.as_expr())
    return int(content), [(polynomial.ring(factor), int(count)) for factor, count in factors]
