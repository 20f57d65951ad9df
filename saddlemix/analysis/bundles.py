"""Many sites at once. Sites that take the same branches form a bundle, which has one series with arrays as its terms.

A term is a number, an array over a bundle's sites, or an array (node, site). A bundle is split where a sign that
decides a branch is not the same at all its sites.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from saddlemix.analysis.rings import CUT_FROM, Floats, Rising, cut_around
from saddlemix.arrays import Array, Indices, Mask
from saddlemix.halves import Given
from saddlemix.numerics import quadrature
from saddlemix.numerics.chain import chained
from saddlemix.numerics.laurent import Laurent
from saddlemix.solve.scalar.polish import Precise

FEWEST_SITES = 7  # that are worth bundling

Partition = Mapping[str, Sequence[Indices]]  # the bundles of each index


class Split(ArithmeticError):
    """Its argument marks the sites of a bundle that differ from the others."""


def refined(partition: Partition, marked: Mask) -> Partition:
    """Any partition is right, so every bundle of that size is split."""
    return {
        letter: [
            part for own in bundles for part in ((own[marked], own[~marked]) if len(own) == len(marked) else [own])
        ]
        for letter, bundles in partition.items()
    }


class Bundles(Floats):
    levels: Sequence[int] = (2, 3, 4, 5, 6, 7, 8)

    def __init__(self, reach: int, partition: Partition) -> None:
        super().__init__(reach)
        self.partition = partition

    def total(self, terms: Sequence[Any]) -> Any:
        at_nodes, at_sites = ([term for term in terms if (np.ndim(term) == 2) == kind] for kind in (True, False))
        if at_sites and (whole := self._kept(sum(at_sites), sum(map(abs, at_sites)))) is not None:
            at_nodes.append(whole)
        return reduce(add, at_nodes) if at_nodes else None

    def size(self, coefficient: Any) -> float:
        if np.ndim(coefficient) != 1:
            return super().size(coefficient)
        for side in (coefficient > 0, coefficient < 0):
            _agreed(side)
        return float(coefficient.mean())

    def rough(self, coefficient: Any) -> Any:
        return coefficient

    def mean(self, weighted: Any) -> Any:
        return self._kept(weighted.sum(axis=0), np.abs(weighted).sum(axis=0))

    def normal(self, level: int) -> Any:
        return tuple(part[:, None] for part in super().normal(level))

    def root(self, function: Rising) -> Any:
        field, target = quadrature.Field(partial(_at_nodes, function), 0.0, 1.0), np.zeros((1, 1))
        target = 0 * field.at(target + 1)
        return field.invert(target, -np.inf, np.inf, 1.0, target)[0]

    def rule(self, score: Rising, ends: Sequence[float], edges: Sequence[Any], cuts: Sequence[Any], level: int) -> Any:
        score = partial(_at_nodes, score)
        cuts = [cut for cut in cuts if _agreed((ends[0] < cut) & (cut < ends[1]))]
        cuts = [*cuts, *cut_around(cuts)] if level >= CUT_FROM else cuts
        each = np.zeros(np.broadcast(*score(np.array([0.5])), *edges).shape)
        bounds = edges[0] + each, edges[1] + each
        nodes, weights = quadrature.score_nodes(score, (ends[0], ends[1]), bounds, cuts, level)
        kept = self.usable(score, ends, nodes, weights)
        heaviest = np.take_along_axis(nodes, np.where(kept, weights, 0).argmax(axis=0)[None], axis=0)
        return np.where(kept, nodes, heaviest)[kept.any(axis=1)], np.where(kept, weights, 0)[kept.any(axis=1)]

    def _kept(self, whole: Any, size: Any) -> Any:
        """Without what is only rounding."""
        if not np.ndim(whole):
            return None if abs(whole) <= self.rounding * size else whole
        if (lost := np.abs(whole) <= self.rounding * size).all():
            return None
        return np.where(lost, 0, whole) if len(whole) > 1 else whole[0]

    def summed(self, series: Any, count: int) -> Any:
        """Over the sites of a bundle."""

        def over_sites(term: Any) -> Any:
            return self._kept(term.sum(), np.abs(term).sum()) if np.ndim(term) else count * term

        return series.mapped(over_sites) if isinstance(series, Laurent) else count * series

    def library(self, letter: str) -> dict[str, Any]:
        """The sums of a module whose sites have this index."""
        counts = np.array([*map(len, self.partition[letter])], dtype=object)[:, None]
        each = np.frompyfunc(self.summed, 2, 1)

        def einsum(signature: str, *operands: Any) -> Any:
            inputs, _, output = signature.partition("->")
            if letter not in inputs or letter in output:
                return np.einsum(signature, *operands)
            return each(np.einsum(f"{inputs}->{output[:-1]}{letter}n", *operands), counts).sum(axis=-2)

        def over_sites(inner: Any, pushed: Any) -> Any:
            return einsum(f"AB{letter}n,CB{letter}n->ACn", inner, pushed)

        return {"einsum": einsum, "chained": partial(chained, over_sites=over_sites)}

    def packed(self, array: Any, axis: int, letter: str) -> Any:
        rows, bundles = np.moveaxis(array, axis, -1), self.partition[letter]
        joined = np.empty((*rows.shape[:-1], len(bundles)), dtype=object)
        for *place, number in np.ndindex(joined.shape):
            joined[*place, number] = self._joined(rows[*place][bundles[number]])
        return np.moveaxis(joined, -1, axis)

    def unpacked(self, array: Any, letter: str) -> Any:
        """An array (bundle, point) as one (site, point)."""
        bundles = self.partition[letter]
        sites = np.empty((sum(map(len, bundles)), 1), dtype=object)
        for series, own in zip(np.broadcast_to(array, (len(bundles), 1))[:, 0], bundles, strict=True):
            is_series = isinstance(series, Laurent)
            sites[own, 0] = [series.mapped(partial(_entry, n)) if is_series else series for n in range(len(own))]
        return sites

    def _joined(self, members: Sequence[Laurent]) -> Laurent:
        def rule(n: int) -> Any:
            terms = np.array([member.at(n) or 0.0 for member in members])
            return terms if np.ptp(terms) else terms[0] or None

        return Laurent(self, min(member.low for member in members), rule, max(member.high for member in members))


def bundled(equations: Precise, ring: Bundles, letters: Sequence[str]) -> Precise:
    """On bundles. `letters` are those of each half's sites, at all of which it still gives its observables."""
    data = dict(equations.data)
    for side, letter in zip((equations.loss, equations.penalty), letters, strict=True):
        if letter in ring.partition:
            own = {name: axes for name, axes in side.module.AXES.items() if letter in axes}
            data |= {name: ring.packed(equations.data[name], axes.index(letter), letter) for name, axes in own.items()}
            at_sites = partial(_at_sites, side.module.site_observables, partial(ring.unpacked, letter=letter))
            vars(side.module).update(ring.library(letter), site_observables=at_sites)
    return replace(equations, data=data)


def _at_sites(observe: Callable[..., Given], unpacked: Callable[[Any], Any], *inputs: Any) -> Given:
    return {name: unpacked(array) for name, array in observe(*inputs).items()}


def _agreed(marked: Any) -> bool:
    if np.any(marked) != np.all(marked):
        raise Split(marked)
    return bool(np.all(marked))


def _entry(place: int, term: Any) -> Any:
    return (term[place] if np.ndim(term) else term) or None


def _at_nodes(function: Rising, places: Array) -> tuple[Any, Any]:
    """A term with one axis would count as one over sites."""
    parts = (0 * places if part is None else part for part in function(np.atleast_2d(places)))
    value, slope = (part + 0 * places if np.ndim(places) > 1 else np.ravel(part) for part in parts)
    return value, slope
