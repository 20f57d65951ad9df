"""What every solver is given: a mixture, a loss, a penalty, and whether there is a bias."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from saddlemix.arrays import Array, Indices, real_number
from saddlemix.errors import InputError
from saddlemix.formula import Formula
from saddlemix.mixture import Mixture
from saddlemix.samples import Samples, sample_kinds

ClassWeight = Mapping[Any, float] | Literal["balanced"] | None


@dataclass(frozen=True, eq=False)
class Problem:
    mixture: Mixture
    loss: Formula
    penalty: Formula
    fit_bias: bool
    class_weights: Array | None = None  # on the loss, for each of the mixture's classes

    @property
    def outputs(self) -> int:
        """L: one for a margin loss on two classes, and otherwise the number of classes."""
        classes = len(self.mixture.classes)
        return 1 if classes == 2 and self.loss.name != "cross_entropy" else classes

    @property
    def targets(self) -> Array:
        """Each cluster's label, K × L: ±1 with one output, and one-hot with more."""
        return self.encoded(self.mixture.class_index)

    def encoded(self, class_index: Indices) -> Array:
        """Classes as the rows that the loss sees."""
        return 2.0 * class_index[:, None] - 1 if self.outputs == 1 else np.eye(self.outputs)[class_index]

    @property
    def training(self) -> Samples:
        """The kinds of training samples, over which the loss term is averaged."""
        weights = np.ones(len(self.mixture.classes)) if self.class_weights is None else self.class_weights
        return sample_kinds(self.mixture.label_shares, self.mixture.scales, weights)

    def test_errors(self, by_scale: Array, number: Callable[[Array], Array] = np.asarray) -> tuple[Array, Array]:
        """The test error (n,) and class errors (n, classes), from each cluster's error at each scale (K, S, n).

        A class's error mixes its clusters by their test weights, or by their own if it has none in the test set.
        `number` converts the weights, for sums beyond double precision.
        """
        mixture = self.mixture
        by_cluster = (number(mixture.scales.weights) @ by_scale).T
        members = mixture.class_index[:, None] == np.arange(len(mixture.classes))
        tested = members * mixture.test_weights[:, None]
        within = number(np.where(tested.any(axis=0), tested, members * mixture.weights[:, None]))
        return by_cluster @ number(mixture.test_weights), by_cluster @ (within / within.sum(axis=0))


def class_weights(mixture: Mixture, class_weight: ClassWeight) -> Array | None:
    """The weight of each class's loss. As in scikit-learn, it goes by the label that a sample carries."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        balanced: Array = 1 / (len(mixture.classes) * mixture.label_shares.sum(axis=0))
        return balanced
    if not isinstance(class_weight, Mapping):
        raise InputError('class_weight must be None, "balanced", or a weight by label, as in {1: 0.5, -1: 4}.')
    weights = np.ones(len(mixture.classes))
    for label, weight in class_weight.items():
        weights[mixture.class_number(label, "class_weight")] = real_number(f"class_weight[{label!r}]", weight)
    if (weights <= 0).any():
        raise InputError("class_weight must be positive for every class.")
    return weights
