"""A cheap stand-in for a large ridge with many outputs, which is made exact at one place at a time."""

from dataclasses import replace
from functools import partial

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given
from saddlemix.numerics.stacks import spectral
from saddlemix.solve.dense.operations import single_congruent
from saddlemix.solve.dense.penalties import Penalty, Ridge
from saddlemix.solve.reduction import Reduction

_BLOCKS = 12
_LEADING = 2  # of them are merged, since the largest variances and the means lie there
_SUMMED = ("m", "Q", "V", "Psi_penalty")


class Anchored(Penalty):
    """It drops the covariances between blocks of principal axes, and makes up for that as the last anchor showed."""

    def __init__(self, reduction: Reduction, strength: float, accuracy: float) -> None:
        self.exact = Ridge(reduction, strength)
        self.exact.data = {**self.exact.data, "congruent": partial(single_congruent, tolerance=accuracy / 10)}
        self.data, self.blocks = self.exact.data, list[Ridge]()
        edges = np.linspace(0, self.data["d"], _BLOCKS + 1).astype(int)
        edges = np.delete(edges, np.s_[-_LEADING:-1])  # the axes rise in variance
        for axes in map(slice, edges[:-1], edges[1:], strict=True):
            moments = {"mu": self.data["mu"][:, axes], "Sigma": self.data["Sigma"][:, axes, axes].copy()}
            self.blocks.append(Ridge(replace(reduction, coordinates=moments), strength, self.data["d"]))
        self.offsets: Given = {}
        self.factors: Given = {}

    def anchor(self, given: Given | None) -> None:
        """Agree with the exact ridge at these conjugates, or drop the correction."""
        self.offsets, self.factors = {}, {}
        if given is not None:
            exact, rough = self.exact.equations(given), self.equations(given)
            self.offsets = {name: exact[name] - rough[name] for name in ("m", "Psi_penalty")}
            # Factors keep these matrices positive.
            self.factors = {n: spectral(np.sqrt, exact[n]) @ spectral(lambda x: x**-0.5, rough[n]) for n in "QV"}

    def equations(self, given: Given, before: Given | None = None) -> Given:
        earlier = before["parts"] if before else [None] * len(self.blocks)
        parts = [block.equations(given, part) for block, part in zip(self.blocks, earlier, strict=True)]
        found = {name: sum((part[name] for part in parts), self.offsets.get(name, 0)) for name in _SUMMED}
        found |= {name: factor @ found[name] @ factor.mT for name, factor in self.factors.items()}
        return found | {"parts": parts, "nonzero_fraction": 1}

    def mean_response(self, answer: Given, pushes: Array) -> Array:
        parts = zip(self.blocks, answer["parts"], strict=True)
        return np.asarray(sum(block.mean_response(part, pushes) for block, part in parts))
