"""What every solver is given: a mixture, a loss, a penalty, and whether there is a bias."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.formula import Formula
from saddlemix.mixture import Mixture


@dataclass(frozen=True, eq=False)
class Problem:
    mixture: Mixture
    loss: Formula
    penalty: Formula
    fit_bias: bool

    @property
    def outputs(self) -> int:
        """L: one for a margin loss on two classes, and otherwise the number of classes."""
        classes = len(self.mixture.classes)
        return 1 if classes == 2 and self.loss.name != "cross_entropy" else classes

    @property
    def targets(self) -> Array:
        """Each cluster's label, K × L: ±1 with one output, and one-hot with more."""
        index = self.mixture.class_index
        return 2.0 * index[:, None] - 1 if self.outputs == 1 else np.eye(self.outputs)[index]
