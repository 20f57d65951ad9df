"""What generated modules call, on series. The modules then give the equations order by order.

A Gaussian mean over a curved piece runs over the optimiser, on nodes that stay put. Only their weights depend on t, and
they do so smoothly, whatever kinks the function has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from math import factorial, inf
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.analysis.rings import Ring
from saddlemix.derive import functions
from saddlemix.derive.pieces import x
from saddlemix.numerics.laurent import FinerPowers, Laurent, NoSeries

Slopes = Callable[[Laurent], tuple[Any, Any]]

DENSITY = sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi)
_PLAIN = (sp.exp, sp.log, sp.cosh, sp.sinh, sp.tanh, *functions.Stable.__subclasses__())
# What a function is as its argument goes to −∞ and to +∞, but for a part that is smaller than any power.
_FAR: dict[sp.Expr, tuple[Any, Any]] = {
    DENSITY: (0, 0),
    sp.exp(x): (0, None),
    sp.tanh(x): (-1, 1),
    sp.erf(x): (-1, 1),
    sp.erfc(x): (2, 0),
    functions.sigmoid(x): (0, 1),
    functions.softplus(x): (0, x),
    functions.normal_tail(x): (1, 0),
}


class Jets:
    def __init__(self, ring: Ring) -> None:
        self.ring, self.one = ring, Laurent.of(ring, {0: ring.exact(1)})
        self.has_flat_terms = False  # whether any were left out

    def library(self) -> dict[str, Any]:
        """As `saddlemix.numerics.precise.library`."""

        def each(function: Callable[..., Any], inputs: int = 1, outputs: int = 1) -> Any:
            return np.frompyfunc(lambda *parts: function(*map(self.lifted, parts)), inputs, outputs)

        def entrywise(function: Callable[..., Any], *arrays: Any) -> Any:
            return each(function, len(arrays))(*arrays)

        return {
            **{node.__name__: each(partial(self.applied, node(x))) for node in _PLAIN},
            **{"einsum": np.einsum, "maximum": each(max, 2), "minimum": each(min, 2), "inf": inf, "mpf": Fraction},
            **{"pi": self.applied(sp.pi, self.one), "mpmath": _ByName(self), "entrywise": entrywise},
            "sqrt": each(lambda base: base**0.5),
            "above": each(lambda edge: self._truncated(edge, inf), 1, 4),
            "between": each(lambda lower, _, width: self._truncated(lower, lower + width), 3, 4),
            "average": np.frompyfunc(self._average, 2, 1),
            "line_nodes": lambda *parts: self._nodes(*parts[:5], (-inf, inf), (-inf, inf), *parts[5:]),
            "interval_nodes": self._nodes,
        }

    def lifted(self, number: Any) -> Any:
        return number if isinstance(number, float) and np.isinf(number) else self.one.like(number)

    def monomial(self, power: int, coefficient: Any = None) -> Laurent:
        return Laurent.of(self.ring, {power: self.ring.exact(1) if coefficient is None else coefficient})

    def applied(self, function: sp.Expr, argument: Any) -> Laurent:
        """A function of `x`."""
        if side := diverges(argument):
            if (far := _FAR.get(function, (None, None))[side > 0]) is None:
                raise NoSeries(f"the equations hold {function} of an x that grows without bound")
            self.has_flat_terms |= isinstance(argument, Laurent)
            return argument if far is x else self.one * far  # type: ignore[no-any-return]
        if function == sp.log(x) and argument.lead(1) is None:
            raise NoSeries("it holds a logarithm")
        return argument.composed(lambda n: self.ring.value(_taylor(function, n), argument.at(0)))  # type: ignore[no-any-return]

    def _average(self, weights: tuple[Laurent, Laurent], values: Any) -> Laurent:
        """`weights` are those of a plain value, and of a response."""
        parts = (values.plain, values.responding) if isinstance(values, _Linear) else (values, 0)
        weighted: Laurent = weights[0] * parts[0] + weights[1] * parts[1]
        return weighted.mapped(self.ring.mean)

    def _truncated(self, lower: Any, upper: Any) -> tuple[Any, ...]:
        """As `saddlemix.numerics.special.between`."""
        if isinstance(upper, Laurent) and lower + upper < 0:
            mass, mean, shift, variance = self._truncated(-upper, -lower)
            return mass, -mean, -shift, variance
        tails, densities = ([self.applied(f, e) for e in (lower, upper)] for f in (functions.normal_tail(x), DENSITY))
        if (mass := tails[0] - tails[1]).lead() is None:
            return (self.one * 0,) * 4
        mean = (densities[0] - densities[1]) / mass
        near, far = (0 if part.is_zero else part * e for part, e in zip(densities, (lower, upper), strict=True))
        return mass, mean, mean - max(lower, 0), 1 + (near - far) / mass - mean**2

    def _nodes(self, slopes: Slopes, *arguments: Any) -> tuple[Any, ...]:
        *setting, ends, edges, bends, level = arguments

        def at_site(*numbers: Any) -> tuple[Any, ...]:
            parts = [*map(self.lifted, numbers)]
            piece = _Piece(self, partial(_as_series, self, slopes), *parts[:4], parts[4:6], parts[6:8], parts[8:])
            return piece.nodes(level)

        inputs = [*setting, *ends, *edges, *(centre for centre, _ in bends)]
        return *np.frompyfunc(at_site, len(inputs), 6)(*inputs), 1


@dataclass(frozen=True)
class _Linear:
    """plain + responding·dx/dfield. That response cancels a factor of the weight, which may vanish at an end."""

    plain: Any
    responding: Any

    def __add__(self, other: Any) -> _Linear:
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = other if isinstance(other, _Linear) else _Linear(other, 0)
        return _Linear(self.plain + other.plain, self.responding + other.responding)

    def __mul__(self, other: Any) -> _Linear:
        return NotImplemented if isinstance(other, np.ndarray) else _Linear(self.plain * other, self.responding * other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> _Linear:
        return self * (Fraction(1, other) if isinstance(other, int) else 1 / other)

    def __neg__(self) -> _Linear:
        return self * -1

    def __sub__(self, other: Any) -> _Linear:
        return self + -other  # type: ignore[no-any-return]

    def __rsub__(self, other: Any) -> _Linear:
        return -self + other  # type: ignore[no-any-return]


class _Piece:
    """A curved piece at one site, on which the field x_weight·x + g_weight·slope(x) is normal."""

    def __init__(self, jets: Jets, slopes: Slopes, *parts: Any) -> None:
        self.jets, self.ring, self.slopes = jets, jets.ring, slopes
        self.x_weight, self.g_weight, self.centre, self.deviation, self.ends, self.edges, self.bends = parts

    def nodes(self, level: int) -> tuple[Any, ...]:
        """The weight, ξ, the optimiser, its slope, and their responses."""
        if diverges(self.edges[0]) > 0 or diverges(self.edges[1]) < 0:
            self.jets.has_flat_terms = True
            zero = self.jets.one * 0
            return (zero, zero), zero, self._inner_point(), zero, zero, zero
        origin, unit, ends = self._chart()

        def score(places: Any) -> tuple[Any, Any]:
            both = self._score(origin + unit * self.jets.monomial(0, places), unit)
            xi, rate = (0 * places if (first := series.at(0)) is None else first for series in both)
            return xi, rate

        edges = [diverges(edge) * inf if diverges(edge) else self._first(edge) for edge in self.edges]
        cuts = [self._first(place) for bend in self.bends if not diverges(place := (bend - origin) / unit)]
        is_narrow = ends == (-inf, inf) and unit.low > 0
        probes = [self._score(origin + unit * Fraction(n, 3), unit) for n in (1, -2) if is_narrow]
        if probes and (probes[0][1] - probes[1][1]).lead(1) is None:  # a normal law, under which all is a polynomial
            xi, rate = probes[0]
            normal, weights = self.ring.normal(level)
            places = ((self.jets.monomial(0, normal) - xi) / rate + Fraction(1, 3)).at(0)
        else:
            places, weights = self.ring.rule(score, ends, edges, cuts, level)
        optimiser = origin + unit * self.jets.monomial(0, places)
        (g, curvature), (xi, rate) = self.slopes(optimiser), (p.from_power(0) for p in self._score(optimiser, unit))
        density = self.jets.applied(sp.exp(x), (xi * xi).from_power(1) * Fraction(-1, 2))
        bare = self.jets.monomial(0, weights) * density / self.jets.monomial(0, rate.at(0))
        return (bare * rate, bare * unit / self.deviation), xi, optimiser, g, _Linear(0, 1), _Linear(0, curvature)

    def _first(self, number: Laurent) -> Any:
        return 0.0 if (term := number.at(0)) is None else self.ring.rough(term)

    def _inner_point(self) -> Laurent:
        """Any point of the piece, where the function can be evaluated."""
        lower, upper = self.ends
        origin, unit, ends = _between(lower, upper, 0 * self.jets.one, self.jets.one)
        return origin + unit * Fraction(1 if ends[1] else -1, 2)

    def _score(self, optimiser: Laurent, unit: Laurent) -> tuple[Laurent, Laurent]:
        """ξ, and its derivative by the optimiser in that unit."""
        g, curvature = self.slopes(optimiser)
        xi = (self.x_weight * optimiser + self.g_weight * g - self.centre) / self.deviation
        return xi, unit * (self.x_weight + self.g_weight * curvature) / self.deviation

    def _chart(self) -> tuple[Laurent, Laurent, tuple[float, float]]:
        """An origin and a unit in which the optimiser's law has a limit, and the piece's ends in them."""
        one, (lower, upper) = self.jets.one, self.ends
        wide = _between(lower, upper, 0 * one, one)
        if self._fits(*wide):
            return wide
        lower, upper = (
            side * inf if diverges(e) else end for side, end, e in zip((-1, 1), self.ends, self.edges, strict=True)
        )
        origin = self._centre() if lower == -inf and upper == inf else 0 * one
        for power in (*range(self.ring.reach), *range(-1, -self.ring.reach, -1)):
            if self._fits(*(chart := _between(lower, upper, origin, self.jets.monomial(power)))):
                return chart
        raise FinerPowers(0)

    def _fits(self, origin: Laurent, unit: Laurent, ends: tuple[float, float]) -> bool:
        probes = [Fraction(sign * 7, 11) for sign in (-1, 1) if ends[0] < sign * 7 / 11 < ends[1]]
        try:
            scores = [self._score(origin + unit * probe, unit) for probe in probes]
            return all(rate.lead(1) == 0 and not diverges(xi) for xi, rate in scores)
        except NoSeries, FinerPowers:
            return False

    def _centre(self) -> Laurent:
        """Where ξ is 0, as far as it takes to keep ξ finite there."""
        one = self.jets.one
        order = min(n for weight in (self.x_weight, self.g_weight) if (n := weight.lead()) is not None)
        if self.centre.lead(order) is not None:
            return 0 * one  # it grows without bound

        def field(at: Any) -> tuple[Any, Any]:
            xi, rate = self._score(Laurent.of(self.ring, {0: at}), one)
            return (xi * self.deviation).at(order), (rate * self.deviation).at(order)

        simple = (at for at in (None, *(bend.at(0) for bend in self.bends)) if _vanishes(self.ring, field(at)[0]))
        origin = Laurent.of(self.ring, {0: next(simple, False)})
        if origin.at(0) is False:
            origin = Laurent.of(self.ring, {0: self.ring.root(field)})
        for _ in range(self.ring.reach):
            xi, rate = self._score(origin, one)
            if not diverges(xi) or rate.lead() is None:
                break
            step = xi / rate
            origin -= self.jets.monomial(lead := step.lead() or 0, step.at(lead))
        return origin


class _ByName:
    """Stands for mpmath, in any further function of a free energy or a formula."""

    def __init__(self, jets: Jets) -> None:
        self._jets = jets

    def __getattr__(self, name: str) -> Any:
        jets = self._jets
        if name in ("pi", "e"):
            return jets.applied(sp.pi if name == "pi" else sp.E, jets.one)
        if name in ("mpf", "inf"):
            return Fraction if name == "mpf" else inf
        return lambda at: (
            jets.lifted(at) ** 0.5 if name == "sqrt" else jets.applied(getattr(sp, name)(x), jets.lifted(at))
        )


def _between(lower: Any, upper: Any, origin: Laurent, unit: Laurent) -> tuple[Laurent, Laurent, tuple[float, float]]:
    """A finite end is the origin, so that the nodes move with it."""
    if isinstance(lower, Laurent):
        return (lower, upper - lower, (0, 1)) if isinstance(upper, Laurent) else (lower, unit, (0, inf))
    return (upper, unit, (-inf, 0)) if isinstance(upper, Laurent) else (origin, unit, (-inf, inf))


def _as_series(jets: Jets, slopes: Slopes, at: Laurent) -> tuple[Any, Any]:
    g, curvature = (jets.lifted(np.ravel(part)[0]) for part in slopes(at))
    return g, curvature


def diverges(number: Any) -> int:
    """The sign with which it grows without bound, or 0."""
    if not isinstance(number, Laurent):
        return int(np.sign(number))
    return 0 if number.lead(0) is None else number.sign()


def _vanishes(ring: Ring, term: Any) -> bool:
    return term is None or not ring.size(term)


@cache
def _taylor(function: sp.Expr, order: int) -> sp.Expr:
    return _derivative(function, order) / factorial(order)


@cache
def _derivative(function: sp.Expr, order: int) -> sp.Expr:
    return sp.expand(_derivative(function, order - 1).diff(x)) if order else function
