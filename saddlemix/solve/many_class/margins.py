"""The constraint that the label's output lead every other by 1, which the cross-entropy becomes as λ → 0."""

from collections.abc import Callable

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.numerics.stacks import solve_at_nodes
from saddlemix.solve.many_class.averages import Deflated, Field, Nodes
from saddlemix.solve.many_class.samplers import CrossEntropy, ExchangeableCrossEntropy, widening

_BLOCK_PIVOTS = 6  # they are quick, but could cycle
_MOST_PIVOTS = 200


class MaxMargin(CrossEntropy):
    def __init__(self, labels: Indices, basis: Array, margin: float = 1.0) -> None:
        super().__init__(labels, basis)
        self.margin = margin

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        to_leads = self.to_leads[sites]
        spread = to_leads @ weights.g_weight @ to_leads.mT
        p, binding = _multipliers(to_leads @ field + self.margin, spread)

        def response() -> Array:
            moves = _on_binding(spread, binding, to_leads[..., None])
            return np.asarray((to_leads.mT @ moves.reshape(len(p), self.dimension, -1)).reshape(moves.shape))

        return {"g": to_leads.mT @ p, "g_response": response} | _met(p)

    def stretch(self, field: Field, sites: Indices) -> Array:
        to_leads = self.to_leads[sites]
        deviations = np.linalg.norm(to_leads @ field.root, axis=-1, keepdims=True)
        return widening(
            (-(to_leads @ field.mean + self.margin) / deviations).min(axis=1, keepdims=True), self.dimension
        )

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        return {}


class ExchangeableMaxMargin(ExchangeableCrossEntropy):
    def __init__(self, labels: Indices, size: int, margin: float = 1.0) -> None:
        super().__init__(labels, size)
        self.margin = margin

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        # The label's output, less the margin, and the rivals above it meet at their mean.
        v, own = weights.g_weight, self.targets[sites] > 0
        heights = field - self.margin * own
        level = (heights * own).sum(axis=1, keepdims=True)
        level = np.maximum(level, (level + heights.max(axis=1, keepdims=True)) / 2)
        for _ in range(self.dimension + 1):
            pool, before = own | (heights > level), level
            level = (heights * pool).sum(axis=1, keepdims=True) / pool.sum(axis=1, keepdims=True)
            if not (level > before).any():
                break
        g = (heights - level) * pool / v
        return {"e": self.vertex, "g": g, "g_response": lambda: Deflated(pool / v)} | _met(g)

    def stretch(self, field: Field, sites: Indices) -> Array:
        return widening((self._margin(field, sites) - self.margin) / (np.sqrt(2) * field.root), self.dimension)

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        return {}


def _met(like: Array) -> Nodes:
    """A constraint that is met costs nothing, and leaves no error."""
    return dict.fromkeys(["height", "wrong"], np.zeros_like(like[:, :1]))


def _multipliers(excess: Array, spread: Array) -> tuple[Array, Mask]:
    """The p ≥ 0 with spread·p ≥ excess and equality wherever p > 0, and those places, by principal pivoting."""
    result, found = np.full_like(excess, np.nan), np.zeros(excess.shape, dtype=bool)
    binding = excess > np.maximum(excess.max(axis=1, keepdims=True) / 2, 0)
    active, slack = np.arange(excess.shape[2]), 1e-12 * np.abs(excess).max(axis=(1, 2), keepdims=True)
    for turn in range(_MOST_PIVOTS):
        p = _on_binding(spread, binding, excess[:, :, None])[:, :, 0]
        flips = np.where(binding, p < 0, excess - spread @ p > slack)
        result[..., active], found[..., active] = np.where(flips, np.nan, p), binding
        going = np.flatnonzero(flips.any(axis=(0, 1)))
        if not len(going):
            break
        if turn >= _BLOCK_PIVOTS:  # Murty's rule, which always ends
            flips &= flips.cumsum(axis=1) == 1
        active, excess, binding = active[going], excess[..., going], (binding ^ flips)[..., going]
    return result, found


def _on_binding(spread: Array, binding: Mask, right: Array) -> Array:
    """Solve the rows and columns of `spread` that bind. The other entries are 0."""
    matrix = spread[..., None] * (binding[:, :, None] & binding[:, None])
    np.einsum("caan->can", matrix)[...] += ~binding
    return solve_at_nodes(matrix, right * binding[:, :, None])
