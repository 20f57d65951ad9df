"""The equations at α = ∞, from a loss's module for that limit. Its Q̂ is 0, and V feeds back into nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given, Linearised
from saddlemix.solve.scalar.saddle import Saddle, Side


class PopulationSaddle(Saddle):
    """The penalty is a mere constraint, so only the ratios of the conjugates count.

    Where classes hardly overlap, rare samples bear all the force. The conjugates are then taken in a unit of their own.
    """

    def __init__(self, loss: Side, penalty: Side, sizes: Mapping[str, int | None], data: Given) -> None:
        super().__init__(loss, penalty, sizes, data)
        points = np.arange(max(value.shape[-1] for value in data.values()))
        with np.errstate(all="ignore"):
            forces, _ = super().loss_equations(self.data_at(points) | self.unknowns.split(self.start(points).T), 0)
        self.data = {**data, "usual_force": 2 * np.abs(forces).sum(axis=0)}

    def loss_equations(self, given: dict[str, Any], level: int) -> Linearised:
        forces, jacobian = super().loss_equations(given, level)
        signs = np.sign(forces)
        size = (signs * forces).sum(axis=0) + 1e-300
        faint = size < 1e-3 * given["usual_force"]
        unit = np.where(faint, 1e3 * size / given["usual_force"], 1)
        growth = faint * np.einsum("an,abn->bn", signs, jacobian) / size
        return Linearised(forces / unit, (jacobian - forces[:, None] * growth) / unit)

    def conjugates_of(self, observables: Given, given: dict[str, Any], level: int, old: Array) -> Array:
        return self.loss_equations(given, level).values[: self.paired]

    def force(self, given: Given) -> Array:
        usual: Array = given["usual_force"]
        return usual
