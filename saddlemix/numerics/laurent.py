"""Series in a small t that may start at any whole power. A coefficient is worked out when it is first needed.

So no order is fixed in advance, and what cancels in one step is made up for by asking the steps before it for more.
"""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from math import inf
from numbers import Real
from typing import Any, Protocol

import numpy as np

_LONGEST_SUM = 64  # longer ones nest, and shorter ones are flat so that a sum over many sites does not recurse


class NoSeries(ArithmeticError):
    """The message says what happens instead."""


class FinerPowers(ArithmeticError):
    """The series needs a root of t, of the degree that is its argument."""


class Coefficients(Protocol):
    """The arithmetic of the coefficients. A coefficient of 0 is None."""

    reach: int  # a series that starts with so many zeros is 0

    def exact(self, number: Any) -> Any: ...

    def total(self, terms: Sequence[Any]) -> Any:
        """None where only rounding is left."""

    def product(self, left: Any, right: Any) -> Any: ...

    def power(self, base: Any, exponent: Fraction) -> Any: ...

    def size(self, coefficient: Any) -> float:
        """Its value, roughly."""


class Laurent:
    """Σ_n rule(n)·tⁿ, for n from `low` to `high`."""

    __slots__ = ("_known", "_parts", "_rule", "high", "low", "ring")

    def __init__(self, ring: Coefficients, low: int, rule: Callable[[int], Any], high: float = inf) -> None:
        self.ring, self.low, self.high, self._rule = ring, low, high, rule
        self._known: dict[int, Any] = {}
        self._parts: tuple[Laurent, ...] = ()

    @classmethod
    def of(cls, ring: Coefficients, terms: Mapping[int, Any]) -> Laurent:
        terms = {n: term for n, term in terms.items() if term is not None}
        return cls(ring, min(terms, default=0), terms.get, max(terms, default=-1))

    def like(self, value: Any) -> Laurent:
        """A number, as a series of this kind."""
        return value if isinstance(value, Laurent) else Laurent.of(self.ring, {0: self.ring.exact(value)})

    def at(self, n: int) -> Any:
        if not self.low <= n <= self.high:
            return None
        if n not in self._known:
            self._known[n] = self._rule(n)
        return self._known[n]

    def lead(self, below: float = inf) -> int | None:
        """The first power that has a coefficient, if it lies below this one."""
        for n in range(self.low, int(min(self.high + 1, self.low + self.ring.reach, below))):
            if (term := self.at(n)) is not None and self.ring.size(term):
                return n
            self.low = n + 1
        return None

    def sign(self) -> int:
        return 0 if (n := self.lead()) is None else int(np.sign(self.ring.size(self.at(n))))

    def from_power(self, low: int) -> Laurent:
        return Laurent(self.ring, max(low, self.low), self.at, self.high)

    def mapped(self, rule: Callable[[Any], Any]) -> Laurent:
        return Laurent(self.ring, self.low, lambda n: None if (term := self.at(n)) is None else rule(term), self.high)

    def composed(self, taylor: Callable[[int], Any]) -> Laurent:
        """Σ_k taylor(k)·(this, less its constant)ᵏ."""
        rest, powers, factors = self.from_power(1), [self.like(1)], list[Any]()

        def rule(n: int) -> Any:
            while len(powers) * rest.low <= n:
                powers.append(powers[-1] * rest)
            factors.extend(map(taylor, range(len(factors), len(powers))))
            return self._dot((factor, power.at(n)) for factor, power in zip(factors, powers, strict=True))

        return Laurent(self.ring, 0, rule, 0 if rest.is_zero else inf)

    @property
    def is_zero(self) -> bool:
        """As far as is known without working anything out."""
        return self.high < self.low

    def _dot(self, pairs: Any, product: Callable[[Any, Any], Any] | None = None) -> Any:
        products = [(product or self.ring.product)(a, b) for a, b in pairs if a is not None and b is not None]
        return self.ring.total(products) if products[1:] else next(iter(products), None)

    def __add__(self, other: Any) -> Laurent:
        if not isinstance(other, Laurent | Real):
            return NotImplemented
        if (other := self.like(other)).is_zero or self.is_zero:
            return self if other.is_zero else other
        parts = (*(self._parts if 0 < len(self._parts) < _LONGEST_SUM else [self]), other)

        def rule(n: int) -> Any:
            terms = [term for part in parts if (term := part.at(n)) is not None]
            return self.ring.total(terms) if terms[1:] else next(iter(terms), None)

        found = Laurent(self.ring, min(self.low, other.low), rule, max(self.high, other.high))
        found._parts = parts
        return found

    def __mul__(self, other: Any) -> Laurent:
        if not isinstance(other, Laurent | Real):
            return NotImplemented
        if isinstance(other, int) and other == 1:
            return self
        if (other := self.like(other)).is_zero or self.is_zero:
            return self.like(0)
        return self.paired(other, self.ring.product)

    def paired(self, other: Laurent, product: Callable[[Any, Any], Any]) -> Laurent:
        """Any product that is linear in both its factors."""

        def rule(n: int) -> Any:
            places = range(int(max(self.low, n - other.high)), int(min(self.high, n - other.low)) + 1)
            return self._dot(((term, other.at(n - k)) for k in places if (term := self.at(k)) is not None), product)

        return Laurent(self.ring, self.low + other.low, rule, self.high + other.high)

    def __matmul__(self, other: Laurent) -> Laurent:
        return self.paired(other, np.matmul)

    @property
    def mT(self) -> Laurent:
        return self.mapped(np.matrix_transpose)

    T = mT

    def derivative(self) -> Laurent:
        return Laurent(self.ring, self.low - 1, lambda n: self._dot([(self.at(n + 1), n + 1 or None)]), self.high - 1)

    def __pow__(self, exponent: Any) -> Laurent:
        if isinstance(exponent, Laurent):
            return NotImplemented
        if (p := Fraction(exponent)).denominator == 1 and p >= 0:
            half = self ** (p // 2) if p > 1 else None
            return (self if p else self.like(1)) if half is None else half * half * (self if p % 2 else 1)
        if (lead := self.lead()) is None:
            if p < 0:
                raise NoSeries("a quantity that the equations divide by is smaller than any power")
            return self.like(0)
        if (lead * p).denominator > 1:
            raise FinerPowers((lead * p).denominator)
        ring, first, low = self.ring, self.at(lead), int(lead * p)
        inverse = ring.power(first, Fraction(-1))
        ratio = Laurent(ring, 0, lambda n: self._dot([(self.at(lead + n), inverse)]), self.high - lead)

        def rule(n: int) -> Any:
            """From u·(uᵖ)′ = p·u′·uᵖ."""
            if (n := n - low) == 0:
                return ring.power(first, p)
            steps = range(int(min(n, ratio.high)), 0, -1)
            weighted = ((j, self._dot([(ratio.at(j), ring.exact((p * j - n + j) / n))])) for j in steps)
            return self._dot((term, found.at(low + n - j)) for j, term in weighted if term is not None)

        found = Laurent(ring, low, rule, low if self.high == lead else inf)
        return found

    def __truediv__(self, other: Any) -> Laurent:
        return NotImplemented if not isinstance(other, Laurent | Real) else self * self.like(other) ** -1

    def __rtruediv__(self, other: Any) -> Laurent:
        return self.like(other) * self**-1

    def __neg__(self) -> Laurent:
        """Term by term, so that 1 − (1 + tiny) is one sum."""
        return sum((part * -1 for part in self._parts), self.like(0)) if self._parts else self * -1

    def __sub__(self, other: Any) -> Laurent:
        return NotImplemented if not isinstance(other, Laurent | Real) else self + -other

    def __rsub__(self, other: Any) -> Laurent:
        return -self + self.like(other)

    def __abs__(self) -> Laurent:
        return self * self.sign()

    def __lt__(self, other: Any) -> bool:
        return bool(other > 0) if isinstance(other, float) and np.isinf(other) else (self - other).sign() < 0

    def __gt__(self, other: Any) -> bool:
        return bool(other < 0) if isinstance(other, float) and np.isinf(other) else (self - other).sign() > 0

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __float__(self) -> float:
        """Its first term where t is a thousandth, to compare sizes by."""
        return 0.0 if (n := self.lead()) is None else self.ring.size(self.at(n)) * 1e-3 ** max(min(n, 50), -50)

    __radd__, __rmul__ = __add__, __mul__
