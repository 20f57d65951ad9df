"""The results of a model as users get them."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.results.results import OBSERVABLES, Results

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class Solution(Results):
    """The observables at each (α, λ), as arrays in the shape to which `alpha` and `lam` broadcast.

    With K clusters and L outputs, further axes follow for `m` (K, L), `Q` and `V` (K, L, L), `bias` (L)
    and `class_errors` (one for each of `classes`). Where `converged` is false, every observable is NaN.
    """

    def to_frame(self) -> DataFrame:
        """A table with a row for each point."""
        from pandas import DataFrame

        flat = self.reshaped((self.alpha.size,))
        columns = {**flat.swept, **{name: getattr(flat, name) for name in ("alpha", "lam", *OBSERVABLES)}}
        for label, errors in zip(self.classes, flat.class_errors.T, strict=True):
            columns[f"class_error[{label}]"] = errors
        for output, bias in enumerate(flat.bias.T):
            columns["bias" if flat.bias.shape[1] == 1 else f"bias[{self.classes[output]}]"] = bias
        if np.any(flat.accuracy > 0):
            columns["accuracy"] = flat.accuracy
        return DataFrame({**columns, "converged": flat.converged})

    def plot(self, *observables: str, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw observables (test and training error by default) against α, or against λ if only it varies.

        `style` goes to Matplotlib's `plot`. Returns the axes.
        """
        from saddlemix.results.plots import plot_solution

        return plot_solution(self, observables, ax, style)

    def phase_diagram(self, observable: str = "test_error", *, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw an observable in colour over a grid of two quantities. `style` goes to Matplotlib's `pcolormesh`."""
        from saddlemix.results.plots import plot_phase_diagram

        return plot_phase_diagram(self, observable, ax, style)

    def gradient(self, observable: str, quantity: str) -> Array:
        """The derivative of an observable by `alpha`, `lam` or any quantity that a sweep takes, at each point."""
        from saddlemix.analysis.gradients import gradient
        from saddlemix.analysis.of_model import ModelSubject

        assert self.problem is not None
        flat = self.reshaped((self.alpha.size,))
        if flat.test_error.dtype == object:
            raise InputError("gradient needs a solution without digits.")
        found = gradient(
            ModelSubject(self.problem, flat.quantities, flat.alpha.shape, Solution), flat, observable, quantity
        )
        return found.reshape(self.alpha.shape + found.shape[1:])[()]

    @property
    def balanced_error(self) -> Array:
        """The mean of the classes' test errors."""
        mean: Array = self.class_errors.mean(axis=-1)
        return mean

    @cached_property
    def confusion(self) -> Array:
        """The chance that a test sample of one class (row) is put in another (column), in the order of `classes`."""
        from saddlemix.studies.measures import confusion

        return confusion(self)

    @cached_property
    def auc(self) -> Array:
        """The area under the ROC curve. With more classes, its mean over pairs, scored by their outputs' difference."""
        from saddlemix.studies.measures import auc

        return auc(self)

    def calibration(self, probability: ArrayLike) -> Array:
        """The true chance of y = +1 among test samples to which the sigmoid of the output gives this probability."""
        from saddlemix.studies.measures import calibration

        return calibration(self, probability)

    @cached_property
    def calibration_error(self) -> Array:
        """The mean absolute difference between that true chance and the predicted one, over test samples."""
        from saddlemix.studies.measures import calibration_error

        return calibration_error(self)

    def margin_cdf(self, z: ArrayLike, *, train: bool = False) -> Array:
        """The share of test samples, or training samples, with a margin of at most `z`, whose axes come last.

        With many outputs, a margin is the label's score less the best rival's.
        """
        from saddlemix.studies.measures import margin_cdf

        return margin_cdf(self, z, train)

    def weight_cdf(self, w: ArrayLike) -> Array:
        """The share of the entries of W that are at most `w`, whose axes come last."""
        from saddlemix.studies.measures import weight_cdf

        return weight_cdf(self, w)

    @cached_property
    def true_positive_rate(self) -> Array:
        """The share of non-zero weights on the coordinates in which the clusters' means differ."""
        from saddlemix.studies.measures import support_rate

        return support_rate(self, True)

    @cached_property
    def false_positive_rate(self) -> Array:
        """The share of non-zero weights on the other coordinates."""
        from saddlemix.studies.measures import support_rate

        return support_rate(self, False)

    def __repr__(self) -> str:
        errors = np.array2string(np.asarray(self.test_error), precision=5, threshold=6, edgeitems=2)
        return f"<Solution of shape {self.alpha.shape}, test_error={errors}>"
