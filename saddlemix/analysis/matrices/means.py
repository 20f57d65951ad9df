"""The two kinds of means that modules for many outputs ask for, on series."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce
from itertools import combinations
from operator import matmul
from typing import Any

import numpy as np

from saddlemix.analysis.jets import DENSITY, Jets, diverges
from saddlemix.analysis.matrices.stacks import entry, inverse, joined, on_series, shape_of
from saddlemix.arrays import Array, Indices
from saddlemix.numerics import cubature
from saddlemix.numerics.laurent import Laurent, NoSeries
from saddlemix.numerics.orthant import MAX_EXACT_RIVALS, below_all
from saddlemix.numerics.scores import Smooth, largest, summed
from saddlemix.solve.many_class.averages import Field
from saddlemix.solve.many_class.losses import SmoothLoss
from saddlemix.solve.many_class.samplers import CrossEntropy

_MOST_NODES = 120_000
_TIE = 1e-10  # a gap between two scores, relative to them, that rounding has left


class FirstOrderOnly(ArithmeticError):
    """A mean is sampled, or the parts of one matrix go as different powers. The gradient still gives a first term."""


def _lattice(level: int) -> tuple[float, float]:
    """Its spacing and its radius. Both change, so two levels measure both errors."""
    return 0.8 / 1.3**level, 7 + 0.6 * level


def finest_level(dimension: int) -> int:
    return max(n for n in range(12) if (1.6 * _lattice(n)[1] / _lattice(n)[0]) ** dimension <= _MOST_NODES)


@cache
def _grid(dimension: int, level: int) -> cubature.Rule:
    """The trapezoid rule. It is even, so that no half power appears where there is none."""
    spacing, radius = _lattice(level)
    reach = int(radius / spacing)
    nodes = spacing * (np.indices([2 * reach + 1] * dimension, dtype=np.float64).reshape(dimension, -1) - reach)
    nodes = nodes[:, (nodes**2).sum(axis=0) < radius**2]
    weights = np.exp(-(nodes**2).sum(axis=0) / 2)
    return cubature.Rule(nodes, weights / weights.sum())


@dataclass(frozen=True)
class SmoothAverage:
    """As `saddlemix.solve.many_class.averages.Average`, for a loss. The nodes have an axis before the points'."""

    jets: Jets
    loss: CrossEntropy | SmoothLoss
    function: Smooth
    level: int

    def __call__(self, mean: Laurent, root: Laurent, _: int, v: Laurent, requests: Sequence[str]) -> list[Laurent]:
        nodes, weights = _grid(self.loss.dimension, self.level)
        xi = nodes.T[:, None, None, :, None]
        field = mean * mean.like(np.ones_like(xi)) + root @ mean.like(xi)
        if diverges(field) or diverges(v):
            raise NoSeries("the scores grow without bound")
        height, g, hessian = self._slopes(self._optimum(field, v))
        at_nodes = {"height": height, "g": g, "g'": g.mT, "g_response": self._softened(hessian @ v) @ hessian}
        at_nodes["wrong"] = Laurent(mean.ring, 0, _sampled)
        products = (reduce(matmul, map(at_nodes.__getitem__, request.split())) for request in requests)
        return [product.mapped(partial(np.tensordot, weights, axes=1)) for product in products]

    def _optimum(self, field: Laurent, v: Laurent) -> Laurent:
        """The h at which h + v·slope is the field. A step of Newton's method from its first terms gives the next."""
        terms = {0: np.zeros(shape_of(field)) if (first := field.at(0)) is None else first}
        if v.lead(1) is None:
            compliance = np.eye(self.loss.dimension)
        else:
            sites, by_case = np.arange(len(self.loss.labels)), terms[0][:, 0, ..., 0].transpose(1, 2, 0)
            slope = self.loss.optimum(by_case, Field(*[v.at(0)[0]] * 4), sites, 1)["g"]
            terms[0] = terms[0] - v.at(0) @ slope.transpose(2, 0, 1)[:, None, ..., None]
            compliance = self._softened(v @ self._slopes(field.like(terms[0]))[2]).at(0)

        def rule(n: int) -> Array | None:
            before = Laurent.of(field.ring, {k: found.at(k) for k in range(n)} if n else terms)
            left = (field - before - v @ self._slopes(before)[1]).at(n)
            return terms.get(n) if left is None else terms.get(n, 0) + compliance @ left

        found = Laurent(field.ring, 0, rule)
        return found

    def _softened(self, stiffness: Laurent) -> Laurent:
        return inverse(stiffness + stiffness.like(np.eye(self.loss.dimension)))

    def _slopes(self, h: Laurent) -> tuple[Laurent, Laurent, Laurent]:
        """The loss, its gradient and its Hessian."""
        basis, targets = h.like(self.loss.basis), h.like(np.eye(len(self.loss.basis))[self.loss.labels, :, None])
        scores = basis @ h
        height, slope, diagonal, pairs = self._module.derivatives(
            scores, targets, len(self.loss.basis), self.function.params
        )
        ones = h.like(np.ones(shape_of(scores)))

        def seen(vector: Laurent) -> Laurent:
            return basis.mT @ (ones * vector)

        hessian = sum((seen(left) @ seen(right).mT for left, right in pairs), basis.mT @ (ones * diagonal * basis))
        return height, seen(slope), hessian

    @cached_property
    def _module(self) -> Any:
        def top(series: Laurent) -> Laurent:
            """Any number serves."""
            return series.like(0 if (first := series.at(0)) is None else largest(first))

        return on_series(self.function.module, self.jets, summed=lambda series: series.mapped(summed), largest=top)


def _sampled(_: int) -> None:
    raise FirstOrderOnly


def wrong_pick(jets: Jets, labels: Indices, basis: Array) -> Callable[[Laurent, Laurent], Laurent]:
    """As `saddlemix.solve.many_class.samplers.wrong_pick`."""
    orthants = _Orthants(jets)

    def at_site(site: int, mean: Laurent, covariance: Laurent, last: int) -> float:
        leads = basis[labels[site]] - np.delete(basis, labels[site], axis=0)

        def gaps(term: Array) -> Array:
            found = leads @ term[0, site % term.shape[1]]
            return np.asarray(np.where(np.abs(found) < _TIE * np.abs(term).max(), 0, found))

        spread = covariance.mapped(lambda term: leads @ term[0, site % term.shape[1]] @ leads.T)
        return float((1 - orthants.below(mean.mapped(gaps), spread, last)).at(last) or 0)

    def wrong(mean: Laurent, covariance: Laurent) -> Laurent:
        def rule(n: int) -> Array:
            return np.array([at_site(site, mean, covariance, n) for site in range(len(labels))])[None, :, None, None]

        return Laurent(jets.ring, 0, rule)

    return wrong


class _Orthants:
    """By Plackett's identity, the derivative of an orthant's chance is a sum of such chances on its faces."""

    def __init__(self, jets: Jets) -> None:
        self.jets, self.known = jets, dict[bytes, Laurent]()  # with exchangeable classes, most faces are alike

    def below(self, limits: Laurent, covariance: Laurent, last: int) -> Laurent:
        """P(N(0, covariance) < limits), up to the power `last`."""
        jets, units = self.jets, dict[int, Laurent]()
        for row in range(shape_of(covariance)[0]):
            limit, variance = entry(limits, (row, 0)), entry(covariance, (row, row))
            side = diverges(limit * variance**-0.5) if variance.sign() > 0 else limit.sign() or 1
            jets.has_flat_terms |= bool(side and variance.sign())
            if side < 0:
                return jets.one * 0
            units |= {} if side else {row: variance**-0.5}
        if not (kept := [*units]):
            return jets.one
        unit = joined(np.array([*units.values()])[:, None])
        limits = (unit * _rows(limits, kept)).from_power(0) + jets.lifted(np.zeros((len(kept), 1)))
        correlation = (unit * _rows(_rows(covariance, kept).mT, kept) * unit.mT).from_power(0).mapped(_without_rounding)
        terms = (term for n in range(last + 1) for part in (limits, correlation) for term in (part.at(n), [np.inf]))
        key = (np.hstack([np.ravel(term) for term in terms if term is not None]).round(12) + 0.0).tobytes()
        if key not in self.known:
            self.known[key] = self._standard(limits, correlation, last)
        return self.known[key]

    def _standard(self, limits: Laurent, correlation: Laurent, last: int) -> Laurent:
        jets, size = self.jets, len(first := correlation.at(0))
        if size > MAX_EXACT_RIVALS and np.ptp(first[np.triu_indices(size, 1)]) > _TIE:
            raise FirstOrderOnly

        @cache
        def given(*rows: int) -> tuple[Laurent, Laurent, Laurent]:
            """The density at these rows' limits, and the limits and covariance of all rows there."""
            if not rows:
                return jets.one, limits, correlation
            (density, bounds, spread), row = given(*rows[:-1]), rows[-1]
            bound, variance, column = entry(bounds, (row, 0)), entry(spread, (row, row)), _rows(spread, [row]).mT
            if variance.sign() <= 0:
                return jets.one * 0, bounds, spread
            density = density * jets.applied(DENSITY, bound * variance**-0.5) * variance**-0.5
            return density, bounds - column * (bound / variance), spread - column * column.mT / variance

        speeds: dict[tuple[int, ...], Laurent] = {(row,): entry(limits, (row, 0)) for row in range(size)}
        speeds |= {rows: entry(correlation, rows) for rows in combinations(range(size), 2)}
        rate = jets.one * 0
        for rows, moving in speeds.items():
            if (lead := moving.derivative().lead(last)) is not None:
                (face, bounds, spread), rest = given(*rows), np.delete(np.arange(size), rows).tolist()
                if rest and not face.is_zero:
                    face *= self.below(_rows(bounds, rest), _rows(_rows(spread, rest).mT, rest), last - 1 - lead)
                rate += moving.derivative().from_power(lead) * face
        terms = {n: (rate.at(n - 1) or 0) / n or None for n in range(1, last + 1)}
        return Laurent.of(jets.ring, {0: below_all(limits.at(0)[:, 0], first), **terms})


def _rows(matrix: Laurent, rows: list[int]) -> Laurent:
    return matrix.mapped(lambda term: term[rows])


def _without_rounding(term: Array) -> Array:
    return np.where(np.abs(term) < _TIE, 0, term)
