"""`saddlemix.numerics.stacks` on series whose terms are stacks."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np

from saddlemix.analysis.jets import Jets
from saddlemix.analysis.rings import Floats
from saddlemix.arrays import Array
from saddlemix.numerics import stacks
from saddlemix.numerics.laurent import Laurent, NoSeries
from saddlemix.specialise.derivation import load
from saddlemix.specialise.statements import source_of

_SINGULAR = 1e13  # a condition number
_LEAST_PIVOT = 1e-10


class Stacks(Floats):
    """A term is a number or an array. One that cancels keeps its shape."""

    def exact(self, number: Any) -> Any:
        return np.asarray(number, dtype=float) if np.ndim(number) else super().exact(number)

    def total(self, terms: Sequence[Any]) -> Any:
        whole = sum(terms[1:], terms[0])
        if not np.ndim(whole):
            return super().total(terms)
        return whole if whole.ndim > 4 else np.where(abs(whole) <= self.rounding * sum(map(abs, terms)), 0, whole)

    def product(self, left: Any, right: Any) -> Any:
        return left * right

    def size(self, coefficient: Any) -> float:
        return float(np.ravel(coefficient)[np.abs(coefficient).argmax()])


def on_series(module: Any, jets: Jets, **operations: Any) -> Any:
    """A copy of a generated module that runs on series."""
    copy = load(source_of(module), "series")
    linear = {name: partial(_linear, getattr(stacks, name)) for name in ("total", "trace", "symmetric")}
    others = {"mixed": bilinear(stacks.mixed), "shifted": shifted, "inverse": inverse, "square_root": square_root}
    vars(copy).update(jets.library() | linear | others | operations)
    return copy


def bilinear(product: Callable[[Array, Array], Array]) -> Callable[[Laurent, Laurent], Laurent]:
    return lambda left, right: left.paired(right, product)


def _linear(operation: Callable[[Array], Array], series: Laurent) -> Laurent:
    return series.mapped(operation)


def shape_of(series: Laurent) -> tuple[int, ...]:
    return tuple(next(np.shape(term) for n in count(series.low) if (term := series.at(n)) is not None))


def shifted(stack: Laurent, number: Any) -> Laurent:
    *_, size = shape = shape_of(stack)
    return stack + stack.like(np.broadcast_to(np.eye(size), shape)) * stack.like(number)


def inverse(stack: Laurent) -> Laurent:
    """Each term follows from the earlier ones, since the product with the stack has none."""
    if (lead := stack.lead()) is None:
        raise NoSeries("a matrix that the equations invert is smaller than any power")
    leading = stack.at(lead)
    first = stacks.inverse(leading)
    if not (np.abs(first).max(axis=(-2, -1)) * np.abs(leading).max(axis=(-2, -1)) < _SINGULAR).all():
        raise NoSeries("a matrix that the equations invert becomes singular, as it does along features without noise")
    found = Laurent(stack.ring, -lead, lambda n: first if n == -lead else _negated(first, rest.at(n + lead)))
    rest = stack.from_power(lead + 1) @ found
    return found


def _negated(factor: Array, term: Array | None) -> Array | None:
    return None if term is None else -(factor @ term)


def square_root(stack: Laurent) -> Laurent:
    """Cholesky's, which serves a Gaussian mean as well. Its entries may start at different powers."""
    lead, rest = stack.lead() or 0, entries(stack.mapped(stacks.symmetric))
    scale = np.abs(stack.at(lead)).max()
    root = np.full(rest.shape, stack.like(0))
    for site in np.ndindex(rest.shape[:-2]):
        for column in range(rest.shape[-1]):
            pivot = _without_rounding(rest[site][column, column], lead, _LEAST_PIVOT * scale)
            if pivot.sign() > 0:
                root[site][column:, column] = below = rest[site][column:, column] * pivot**-0.5
                rest[site][column:, column:] -= np.outer(below, below)
    return joined(root)


def _without_rounding(pivot: Laurent, lead: int, least: float) -> Laurent:
    """A pivot is a square. So a term that is only rounding brings with it a next one that is the root of that."""
    for n in range(lead, lead + pivot.ring.reach):
        before, here, after = (abs(pivot.at(k) or 0) for k in (n - 1, n, n + 1))
        if here > least and not (n > lead and here**2 < 8 * before * after):
            return pivot.from_power(n)
    return pivot.like(0)


def entries(stack: Laurent) -> Any:
    """As an array of series of numbers."""
    found = np.empty(shape_of(stack), dtype=object)
    for place in np.ndindex(found.shape):
        found[place] = entry(stack, place)
    return found


def entry(stack: Laurent, place: tuple[int, ...]) -> Laurent:
    return stack.mapped(lambda term: term[place] or None)


def joined(array: Any) -> Laurent:
    """The inverse of `entries`."""
    members = [*array.flat]
    alive = [member for member in members if not member.is_zero] or members

    @cache
    def rule(n: int) -> Array:
        return np.reshape([member.at(n) or 0.0 for member in members], array.shape)

    low = min(member.low for member in alive)
    return Laurent(members[0].ring, low, rule, max(low, *(member.high for member in alive)))
