"""How the root behaves along a path into a limit: the power that each unknown goes as, and a rough first term.

Solutions on the way there tell that much. They are only a start for `saddlemix.analysis.expansion`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import inf, lcm

import numpy as np

from saddlemix.analysis.instances import Instance, meant
from saddlemix.arrays import Array
from saddlemix.errors import ConvergenceError
from saddlemix.numerics.laurent import Laurent, NoSeries

Terms = dict[Fraction, float]  # by the power of ε

_RUNGS = np.logspace(-2, -22, 21)
_NEAR = 9  # of those, which mostly are enough
_INNER = 1e-7  # of a rung: a limit that is taken first
_CLEAR, _ROUGH = 1e-4, 1e-2  # how far a measured power may be from a fraction
_FLOORED = 1e-50
_NOISE = 1e-14


@dataclass(frozen=True)
class Approach:
    """A quantity that is `at` + side·ε**power, or ε**−power if that is infinite."""

    at: float
    side: int = 1
    power: int = 1

    def value(self, epsilon: Array) -> Array:
        return 1 / epsilon if self.at == inf else self.at + self.side * epsilon

    def series(self, epsilon: Laurent) -> Laurent:
        return 1 / epsilon if self.at == inf else meant(self.at) + self.side * epsilon


@dataclass(frozen=True)
class Start:
    path: Mapping[str, Approach]
    unknowns: list[Terms]

    @property
    def denominator(self) -> int:
        return lcm(*(power.denominator for terms in self.unknowns for power in terms))


def start_at(instance: Instance) -> Start:
    """At an ordinary point, from which nothing moves."""
    return Start({}, [{Fraction(0): float(value) * (abs(value) > _NOISE)} for value in instance.roots({})[:, 0]])


def start_of(instance: Instance, quantity: str, approach: Approach, order: int) -> Start:
    """Another input that is at its limit gets there so fast that no term up to `order` feels it."""
    limits = {"lam": (0, inf), "alpha": (inf,)}
    inner = {n: Approach(v) for n, v in instance.point.items() if n != quantity and v in limits.get(n, ())}
    if not inner:
        roots = instance.roots({quantity: approach.value(_RUNGS[:_NEAR])})
        if approach.at in (0, inf) and _clear_rung(roots[instance.layout.positive], _CLEAR) is None:
            alive = (roots[instance.layout.positive, -1] > _FLOORED).all()
            roots = np.hstack([roots, instance.roots({quantity: approach.value(_RUNGS[_NEAR:])})]) if alive else roots
        return Start({quantity: approach}, _terms(instance, roots))
    rungs = _RUNGS[:6]
    speeds = np.concatenate([rungs * _INNER, rungs * _INNER / 10])
    values = {quantity: approach.value(np.tile(rungs, 2))} | {name: a.value(speeds) for name, a in inner.items()}
    before, after = np.split(instance.roots(values), 2, axis=1)
    if (after[instance.layout.positive, 1] < _FLOORED).any():
        raise NoSeries(VANISHING)
    powers = [simple_power(_powers(np.array([a[1], b[1]]))[0], _ROUGH) for a, b in zip(before, after, strict=True)]
    if None in np.array(powers)[instance.layout.positive]:
        raise NoSeries(LOGARITHMS)
    scaled = [a * np.nan if q is None else a / speeds[:6] ** float(q) for a, q in zip(before, powers, strict=True)]
    speed = (order + 2) * lcm(*(power.denominator for power in powers if power))
    shifts = [speed * (power or Fraction(0)) for power in powers]
    path = {quantity: approach} | {name: Approach(a.at, power=speed) for name, a in inner.items()}
    return Start(path, _terms(instance, np.array(scaled), shifts))


UNREACHED = "No solution was found on the way to that point."
VANISHING = "W, or its response, is 0 there or smaller than any power. The results differ from their limits as little"
LOGARITHMS = (
    "the weights go as a logarithm. Under a loss with an exponential tail, on separable data, the margins grow as "
    "log(1/lam), and the errors approach their limits as 1/log(lam)"
)


def _terms(instance: Instance, roots: Array, shifts: list[Fraction] | None = None) -> list[Terms]:
    layout, shifts = instance.layout, shifts or [Fraction(0)] * len(roots)
    rung = _clearest_rung(roots[layout.positive])
    found = [_first_terms(row[rung : rung + 3], _RUNGS[rung + 2]) for row in roots]
    found = [{power + shift: term for power, term in terms.items()} for terms, shift in zip(found, shifts, strict=True)]
    if not all(np.array(found)[layout.variance]):
        raise NoSeries(VANISHING)
    # What has no power of its own is too small to be seen beside the spread.
    spread = min(min(terms) for terms in np.array(found)[layout.variance]) / 2
    return [terms or {spread: 0.0} for terms in found]


def _clear_rung(positive: Array, tolerance: float) -> int | None:
    """The first of three in a row over which every positive unknown goes as one power."""
    powers = _powers(np.where(positive > _FLOORED, positive, np.nan))
    for rung in range(powers.shape[1] - 1):
        pairs = [[simple_power(power, tolerance) for power in row[rung : rung + 2]] for row in powers]
        if all(first is not None and first == second for first, second in pairs):
            return rung
    return None


def _clearest_rung(positive: Array) -> int:
    for tolerance in (_CLEAR, _ROUGH):
        if (rung := _clear_rung(positive, tolerance)) is not None:
            return rung
    if (positive < _FLOORED).any():
        raise NoSeries(VANISHING)
    if np.isnan(positive[:, 2:]).all():
        raise ConvergenceError(UNREACHED)
    raise NoSeries(LOGARITHMS)


def _first_terms(values: Array, epsilon: float) -> Terms:
    """From three rungs, of which the last is at `epsilon`. A constant gets its next term too, for it may cancel."""
    first, second = (simple_power(power, _ROUGH) for power in _powers(values))
    if first is None or first != second or (first == 0 and abs(values[2]) < _NOISE):
        return {}
    rate = simple_power(_powers(changes := np.diff(values))[0], _ROUGH)
    if first or not rate or rate < 0 or abs(changes[1]) < _NOISE:
        return {first: values[2] / epsilon ** float(first)}
    rest = changes[1] / (1 - 10 ** float(rate))
    constant = values[2] - rest
    knot = round(constant, 6)  # a bias that rests on one must meet it exactly
    return {first: knot if abs(knot - constant) < 1e-3 * abs(rest) else constant, rate: rest / epsilon ** float(rate)}


def _powers(values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.log10(values[..., :-1] / values[..., 1:]))


def simple_power(power: float, tolerance: float, finest: int = 6) -> Fraction | None:
    if not np.isfinite(power):
        return None
    simple = Fraction(power).limit_denominator(finest)
    return simple if abs(simple - power) < tolerance else None
