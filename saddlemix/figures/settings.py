"""What a user may choose for every figure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import whole_number
from saddlemix.errors import InputError
from saddlemix.figures.images import Images
from saddlemix.model import Model
from saddlemix.witnesses.fits import Simulation

MAX_POINTS = 10_000


@dataclass(frozen=True)
class Settings:
    images: Sequence[Images] = ()
    points: int = 100  # on a curve
    fits: int = 0  # at each dot
    d: int = 400  # of the fits on synthetic mixtures

    def __post_init__(self) -> None:
        whole_number("d", self.d, 20)
        if whole_number("points", self.points, 5) > MAX_POINTS:
            raise InputError(f"points is at most {MAX_POINTS:,}, not {self.points:,}.")
        if whole_number("fits", self.fits, 0) == 1:
            raise InputError("fits is 0 for none, or at least 2 for a standard error.")

    def simulate(self, model: Model, alpha: ArrayLike, lam: ArrayLike, d: int | None = None) -> Simulation:
        """Fits with α rounded to equally large clusters: under a strong penalty, one odd sample decides the bias."""
        d, clusters = d or self.d, len(model.mixture.weights)
        each = np.rint(np.asarray(alpha) * (d / clusters)).clip(1)
        return model.simulate(each * clusters / d, lam, d=d, seeds=self.fits)
