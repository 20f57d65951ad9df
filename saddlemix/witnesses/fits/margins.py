"""A margin loss on all the samples, where each class may have its own."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.witnesses.general.convex import Convex, Proximal


@dataclass(frozen=True)
class MarginLosses:
    """Each function with the rows that it applies to. The methods are those of `Convex`."""

    groups: list[tuple[Convex, Indices]]

    @property
    def is_smooth(self) -> bool:
        return all(function.is_smooth for function, _ in self.groups)

    @property
    def is_piecewise_quadratic(self) -> bool:
        return all(function.is_piecewise_quadratic for function, _ in self.groups)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        value, slope = self._merged([function.evaluate(x[rows]) for function, rows in self.groups])
        return value, slope

    def prox(self, field: Array, a: float, c: Array | float) -> Proximal:
        steps = np.broadcast_to(c, field.shape)
        found = [function.prox(field[rows], a, steps[rows]) for function, rows in self.groups]
        return Proximal(*self._merged([tuple(vars(part).values()) for part in found]))

    def _merged(self, results: list[tuple[Array, ...]]) -> list[Array]:
        order = np.concatenate([rows for _, rows in self.groups]).argsort(kind="stable")
        return [np.concatenate(parts)[order] for parts in zip(*results, strict=True)]
