"""Named arrays, stacked into one vector of unknowns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array, Indices


@dataclass(frozen=True)
class Layout:
    """Where each named array lies in a stack of them. One without an index takes a single row."""

    rows: Mapping[str, slice | int]
    size: int

    @classmethod
    def of(cls, sizes: Mapping[str, int | None]) -> Layout:
        rows: dict[str, slice | int] = {}
        end = 0
        for name, size in sizes.items():
            rows[name] = end if size is None else slice(end, end + size)
            end += 1 if size is None else size
        return cls(rows, end)

    def split(self, stack: Array) -> dict[str, Array]:
        return {name: stack[rows] for name, rows in self.rows.items()}

    def marking(self, names: tuple[str, ...]) -> slice | Indices:
        """The rows of these arrays: a slice where they adjoin, since NumPy is quicker with one."""
        numbers = list(range(self.size))
        places = [self.rows[name] for name in names]
        rows = [row for place in places for row in (numbers[place] if isinstance(place, slice) else [place])]
        first = rows[0] if rows else 0
        adjoining = slice(first, first + len(rows))
        return adjoining if rows == numbers[adjoining] else np.array(rows)
