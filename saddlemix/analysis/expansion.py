"""The root as a series, by Newton's method on series. Each step doubles the number of terms that are right."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from saddlemix.analysis.bundles import FEWEST_SITES, Bundles, Partition, Split, bundled, refined
from saddlemix.analysis.instances import Instance, Named, looked_up, meant
from saddlemix.analysis.jets import Jets
from saddlemix.analysis.leading import Approach, Start
from saddlemix.analysis.rings import Digits, Floats, Ring
from saddlemix.errors import ConvergenceError
from saddlemix.numerics.laurent import FinerPowers, Laurent, NoSeries
from saddlemix.solve.scalar.polish import Precise
from saddlemix.specialise.printer import for_series

Terms = Mapping[int, Any]  # an unknown's coefficients by the power of t, from its first on. None stands for 0.
Wanted = Callable[["Expansion"], Sequence[Laurent]]

_MOST_STEPS = 40
_MOST_DEPTHS = 4
_FINEST = 24  # root of ε
_ROUGH = 1e-3  # a relative step, after which more terms are taken on


@dataclass(frozen=True)
class Expansion:
    """In powers of t, where ε = t**denominator."""

    instance: Instance
    path: Mapping[str, Approach]
    denominator: int
    ring: Ring
    unknowns: Sequence[Terms]
    level: int
    symbols: Mapping[str, Any] | None = None  # coefficients, in the place of the point's numbers

    @cached_property
    def jets(self) -> Jets:
        return Jets(self.ring)

    @cached_property
    def library(self) -> dict[str, Any]:
        return self.jets.library()

    @cached_property
    def values(self) -> dict[str, Laurent]:
        """Of the named numbers."""
        jets = self.jets
        values = {name: jets.lifted(meant(value)) for name, value in self.instance.point.items() if value < inf}
        for name, approach in self.path.items():
            values[name] = approach.series(jets.monomial(approach.power * self.denominator))
        return values | {name: jets.monomial(0, symbol) for name, symbol in (self.symbols or {}).items()}

    @cached_property
    def at_every_site(self) -> Precise:
        return self.instance.precise(self.values, np.frompyfunc(self.jets.lifted, 1, 1), self.library, for_series)

    @cached_property
    def equations(self) -> Precise:
        if isinstance(self.ring, Bundles):
            return bundled(self.at_every_site, self.ring, self.instance.site_letters)
        return self.at_every_site

    @property
    def depth(self) -> int:
        return max(map(len, self.unknowns))

    @cached_property
    def root(self) -> Any:
        return np.array([Laurent.of(self.ring, terms) for terms in self.unknowns], dtype=object)

    @cached_property
    def observables(self) -> Named:
        found = self.equations.observed(self.root, self.level)
        return self.instance.observables(found, self.at_every_site, self.library)

    def observed(self, observable: str) -> Laurent:
        found: Laurent = self.jets.lifted(looked_up(self.observables, observable))
        return found

    def with_root(self, unknowns: Sequence[Terms], level: int | None = None) -> Expansion:
        moved = replace(self, unknowns=unknowns, level=self.level if level is None else level)
        vars(moved).update({n: getattr(self, n) for n in ("jets", "library", "values", "at_every_site", "equations")})
        return moved

    def cut(self, depth: int) -> Expansion:
        return self.with_root([{n: t.get(n) for n in range(min(t), min(t) + depth)} for t in self.unknowns])

    def stepped(self, depth: int, known: int = 0) -> Expansion:
        """After one step for the first `depth` terms of each unknown, of which the first `known` are right already."""
        moved = []
        for terms, unknown, step in zip(self.unknowns, self.root, self._steps(), strict=True):
            low = min(terms)
            moved.append({n: (unknown + step.from_power(low + known)).at(n) for n in range(low, low + depth)})
        return self.with_root(moved)

    def with_earlier_terms(self) -> Expansion | None:
        """If the equations ask for any. A first term can be too small to have shown in the roots on the way."""
        unknowns = []
        for terms, step in zip(self.unknowns, self._steps(), strict=True):
            earlier = [n for n in range(step.low, min(terms)) if abs(step.at(n) or 0) > self.ring.tolerance]
            unknowns.append({earlier[0]: step.at(earlier[0])} if earlier else terms)
        return None if unknowns == self.unknowns else self.with_root(unknowns)

    def _steps(self) -> list[Laurent]:
        _, residual, matrix = self.equations.linearised(self.root, self.level)
        return _solved(np.frompyfunc(self.jets.lifted, 1, 1)(np.column_stack([matrix, -residual])), self.root)

    def converged(self, depth: int) -> Expansion:
        """Rounding grows from term to term, so the last may stay rough. `refined` tells whether that matters."""
        current, change = self, inf
        for _ in range(_MOST_STEPS):
            current, change, before = (new := current.stepped(current.depth)), new._distance(current), change
            if current.depth >= depth and (change <= self.ring.tolerance or before / 10 < change < _ROUGH):
                return current
            if change < _ROUGH and current.depth < depth:
                current, change = current.stepped(min(2 * current.depth, depth)), inf
            elif not change < inf:
                break
        raise ConvergenceError("The terms of the series did not settle.")

    def in_ring(self, ring: Ring) -> Expansion:
        unknowns = [{n: term and ring.exact(term) for n, term in terms.items()} for terms in self.unknowns]
        return replace(self, ring=ring, unknowns=unknowns, level=ring.levels[0])

    def refined(self, wanted: Wanted, last: int) -> Expansion:
        """With finer quadratures, until these observables stay put up to the power `last` of t."""
        current = self.converged(self.depth)
        if self.equations.is_exact:
            return current
        for level in self.ring.levels[1:]:
            current, before = current.with_root(current.unknowns, level).converged(current.depth), current
            if current.agrees(before, wanted, last):
                return current
        raise ConvergenceError("The series did not settle: a term may hold a logarithm. Ask for a lower order.")

    def agrees(self, other: Expansion, wanted: Wanted, last: int) -> bool:
        pairs = zip(wanted(self), wanted(other), strict=True)
        return all(
            _difference([(a.at(n), b.at(n)) for n in range(min(a.low, b.low), last + 1)]) <= self.ring.tolerance
            for a, b in pairs
        )

    def _distance(self, other: Expansion) -> float:
        """Terms are compared with the greatest of their rank, each in the unit of its unknown's first."""
        units = [abs(next(iter(terms.values())) or 1) for terms in self.unknowns]
        rows = [
            [
                ((a.get(min(a) + n) or 0) / unit, (b.get(min(a) + n) or 0) / unit)
                for a, b, unit in zip(self.unknowns, other.unknowns, units, strict=True)
            ]
            for n in range(self.depth)
        ]
        return max(_difference(row, least=1) for row in rows)


def expanded(instance: Instance, start: Start, wanted: Wanted, order: int) -> Expansion:
    """In floats, with as few terms of the unknowns as give these observables up to the power `order` of ε."""
    denominator, speed = start.denominator, max((approach.power for approach in start.path.values()), default=1)
    sizes = {letter: instance.sizes[letter] for letter in instance.site_letters if letter}
    partition: Partition = {letter: [np.arange(size)] for letter, size in sizes.items() if size >= FEWEST_SITES}
    while denominator <= _FINEST:
        reach = (order + 3 + 2 * speed) * denominator
        ring = Bundles(reach, partition) if partition else Floats(reach)
        unknowns = [
            {int(power * denominator): term or None for power, term in terms.items()} for terms in start.unknowns
        ]
        rough = Expansion(instance, start.path, denominator, ring, unknowns, ring.levels[0])
        try:
            with np.errstate(all="ignore"):
                return _deepened(rough.cut(max(max(t) - min(t) + 1 for t in unknowns)), wanted, order * denominator)
        except FinerPowers as needed:
            denominator *= needed.args[0] or (3 if denominator % 2 == 0 else 2)
        except Split as differing:
            partition = refined(partition, differing.args[0])
    raise NoSeries("its powers are no simple fractions")


def _deepened(rough: Expansion, wanted: Wanted, last: int) -> Expansion:
    """Terms are added until the observables no longer feel the last ones."""
    spare, current = 2 * rough.denominator, rough
    for _ in range(_MOST_DEPTHS):
        current = current.converged(max(last + 1, current.depth) + spare)
        if (longer := current.with_earlier_terms()) is not None:
            current = longer.cut(rough.depth)
            continue
        for depth in range(rough.depth, current.depth - spare + 1):
            if current.cut(depth).agrees(current, wanted, last):
                return _to_enough_digits(current.cut(depth), wanted, last)
        spare *= 2
    raise ConvergenceError("The terms of the series did not settle.")


def _to_enough_digits(rough: Expansion, wanted: Wanted, last: int) -> Expansion:
    """A high term of a steep power is a small difference of large means, which doubles cannot hold."""
    try:
        return rough.refined(wanted, last)
    except ConvergenceError:
        if not rough.instance.has_digits:
            raise
        return rough.in_ring(Digits(rough.ring.reach, 16)).refined(wanted, last)


def _difference(pairs: Sequence[tuple[Any, Any]], least: float = 0.0) -> float:
    """The greatest, relative to the greatest term."""
    size = max((abs(term) for pair in pairs for term in pair if term is not None), default=0) + least
    return (
        max((abs((a or 0) - (b or 0)) / size for a, b in pairs if size), default=0) if np.isfinite(float(size)) else inf
    )


def _solved(rows: Any, units: Any) -> list[Laurent]:
    """The linear system whose right side is the last column."""
    size = len(rows)
    scales = [
        max(abs(float(entry)) * (abs(float(unit)) or 1) for entry, unit in zip(row, units, strict=False))
        for row in rows
    ]
    order: list[int] = []
    for column in range(size):
        left = [row for row in range(size) if row not in order and scales[row]]
        best = max(left, key=lambda row: abs(float(rows[row, column])) / scales[row], default=None)
        if best is None or rows[best, column].lead() is None:
            raise NoSeries("only Gaussian tails fix the bias, and they are smaller than any power")
        rows[best, column + 1 :] *= 1 / rows[best, column]
        for row in set(left) - {best}:
            rows[row, column + 1 :] -= rows[best, column + 1 :] * rows[row, column]
        order.append(best)
    solution: list[Laurent] = []
    for column in reversed(range(size)):
        row = rows[order[column]]
        solution.insert(0, row[-1] - sum(a * b for a, b in zip(row[column + 1 : -1], solution, strict=True)))
    return solution
