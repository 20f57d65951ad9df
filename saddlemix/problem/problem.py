"""What every solver is given: a mixture, a loss, a penalty, and whether there is a bias."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from saddlemix.arrays import Array, Indices, real_number
from saddlemix.errors import InputError
from saddlemix.problem.formula import Formula, Variant
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import Moments
from saddlemix.problem.samples import Samples, sample_kinds

ClassWeight = Mapping[Any, float] | Literal["balanced"] | None


@dataclass(frozen=True, eq=False)
class Problem:
    mixture: GaussianMixture
    loss: Formula
    penalty: Formula
    fit_bias: bool
    class_weights: Array | None = None  # on the loss, for each of the mixture's classes
    positive_loss: Formula | None = None  # where the class y = +1 has a loss of its own; `loss` is then that of −1
    balanced: bool = False  # whether `class_weights` follow the classes' shares
    unscaled: GaussianMixture | None = None  # in the units that the penalty sees, where `mixture` has been standardised

    @property
    def losses(self) -> tuple[Formula, ...]:
        """The one loss, or one for each of two classes."""
        return (self.loss,) if self.positive_loss is None else (self.loss, self.positive_loss)

    def with_formulas(self, loss: Callable[[Formula], Formula], penalty: Callable[[Formula], Formula]) -> Problem:
        positive = None if self.positive_loss is None else loss(self.positive_loss)
        return replace(self, loss=loss(self.loss), positive_loss=positive, penalty=penalty(self.penalty))

    def with_mixture(self, mixture: GaussianMixture) -> Problem:
        weights = class_weights(mixture, "balanced") if self.balanced else self.class_weights
        return replace(self, mixture=mixture, class_weights=weights)

    def on(self, moments: Moments) -> Problem:
        """The same clusters in other coordinates."""
        return replace(self, mixture=replace(self.mixture, moments=moments), unscaled=None)

    def in_own_units(self) -> Problem:
        """Those that the penalty sees, where the mixture has been standardised."""
        return replace(self, mixture=self.unscaled or self.mixture, unscaled=None)

    def varied(self, loss: Variant | None, penalty: Variant | None) -> Problem:
        return self.with_formulas(partial(replace, variant=loss), partial(replace, variant=penalty))

    @property
    def params(self) -> dict[str, float]:
        return {name: value for formula in (*self.losses, self.penalty) for name, value in formula.params.items()}

    @property
    def is_fitted(self) -> bool:
        return self.loss.variant == "fitted"

    @cached_property
    def outputs(self) -> int:
        """L: one for a margin loss on two classes, and otherwise the number of classes."""
        classes = len(self.mixture.classes)
        return 1 if classes == 2 and self.loss.size == 1 else classes

    @cached_property
    def targets(self) -> Array:
        """Each cluster's label, K × L: ±1 with one output, and one-hot with more."""
        return self.encoded(self.mixture.class_index)

    def encoded(self, class_index: Indices) -> Array:
        """Classes as the rows that the loss sees."""
        return 2.0 * class_index[:, None] - 1 if self.outputs == 1 else np.eye(self.outputs)[class_index]

    @cached_property
    def training(self) -> Samples:
        """The kinds of training samples, over which the loss term is averaged."""
        weights = np.ones(len(self.mixture.classes)) if self.class_weights is None else self.class_weights
        return sample_kinds(self.mixture.label_shares, self.mixture.scales, weights)

    @property
    def pull(self) -> float:
        """With one output, the weight of the class y = +1 in the risk, less that of the other."""
        samples = self.training
        return round(float(samples.share * samples.weight @ (2 * samples.class_index - 1)), 12)

    def test_errors(self, by_scale: Array, given: Mapping[str, Array] | None = None) -> tuple[Array, Array]:
        """The test error (n,) and class errors (n, classes), from each cluster's error at each scale (K, S, n).

        `given` stands in for `test_shares`, where those vary by point or are beyond double precision.
        """
        shares = self.test_shares if given is None else given
        by_cluster = (by_scale * shares["scale_shares"]).sum(axis=1)
        members = (self.mixture.class_index == np.arange(len(self.mixture.classes))[:, None]).astype(int)
        within = shares["class_shares"]
        return (by_cluster * shares["test_shares"]).sum(axis=0), (
            members @ (by_cluster * within) / (members @ within)
        ).T

    @cached_property
    def test_shares(self) -> dict[str, Array]:
        """As columns. A class's error mixes its clusters by their test weights, or by their own if it has none."""
        mixture = self.mixture
        tested = np.bincount(mixture.class_index, mixture.test_weights)[mixture.class_index] > 0
        return {
            "scale_shares": mixture.scales.weights[:, None],
            "test_shares": mixture.test_weights[:, None],
            "class_shares": np.where(tested, mixture.test_weights, mixture.weights)[:, None],
        }


def class_weights(mixture: GaussianMixture, class_weight: ClassWeight) -> Array | None:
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
