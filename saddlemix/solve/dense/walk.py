"""Visit costly points one at a time, so that each starts from those before it."""

from collections.abc import Iterator

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.system.progress import progress

_MOST_TERMS = 5


class Walk:
    def __init__(self, alpha: Array, lam: Array) -> None:
        places = np.log([alpha, lam])
        # Along the variable that takes more values, and from the easy end: few samples, or a strong penalty.
        places[1] *= -1
        self.along, self.across = places[:: 1 if len(set(alpha)) >= len(set(lam)) else -1]
        self.order: Indices = np.lexsort((self.along, self.across))
        self.roots: dict[int, Array] = {}

    def __iter__(self) -> Iterator[int]:
        return progress(self.order.tolist(), "Solving")

    def nearest(self, point: int) -> Array | None:
        known = list(self.roots)
        gaps = np.hypot(self.along[known] - self.along[point], self.across[known] - self.across[point])
        return self.roots[known[gaps.argmin()]] if known else None

    def guess(self, point: int) -> Array | None:
        """Newton's series through the last points of this curve, for as long as its terms fall.

        The roots must be in variables that are smooth in log α and log λ, and that may take any sign.
        """
        row = np.array([other for other in self.roots if self.across[other] == self.across[point]])
        if not row.size:
            return self.nearest(point)
        nodes, firsts = np.unique(self.along[row], return_index=True)
        nodes, table = (
            nodes[::-1][:_MOST_TERMS],
            np.array([self.roots[int(n)] for n in row[firsts][::-1][:_MOST_TERMS]]),
        )
        guess, factor, limit = table[0], 1.0, 3.0
        for order in range(1, len(nodes)):
            table = (table[1:] - table[:-1]) / (nodes[order:] - nodes[:-order])[:, None]
            factor *= self.along[point] - nodes[order - 1]
            size = np.abs(factor * table[0] / (1 + np.abs(guess))).max()
            if not size < limit:
                break
            guess, limit = guess + factor * table[0], size
        return np.asarray(guess)
