"""What a solver returns."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from saddlemix.arrays import Array, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

OBSERVABLES = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The observables at each (α, λ), as arrays in the shape to which `alpha` and `lam` broadcast.

    With K clusters and L outputs, further axes follow for `m` (K, L), `Q` and `V` (K, L, L), `bias` (L)
    and `class_errors` (one for each of `classes`). Where `converged` is false, every observable is NaN.
    """

    alpha: Array
    lam: Array
    test_error: Array
    train_error: Array
    train_loss: Array
    free_energy: Array
    nonzero_fraction: Array
    converged: Mask
    m: Array
    Q: Array
    V: Array
    bias: Array
    class_errors: Array
    classes: tuple[Any, ...]

    def reshaped(self, shape: tuple[int, ...]) -> Self:
        """The same points, arranged in `shape`."""
        arrays: dict[str, Any] = {
            field.name: value.reshape(shape + value.shape[self.alpha.ndim :])[()]
            for field in fields(self)
            if isinstance(value := getattr(self, field.name), np.ndarray | np.generic)
        }
        return replace(self, **arrays)

    def to_frame(self) -> "DataFrame":
        """A table with a row for each point."""
        from pandas import DataFrame

        flat = self.reshaped((self.alpha.size,))
        columns = {name: getattr(flat, name) for name in ("alpha", "lam", *OBSERVABLES)}
        for label, errors in zip(self.classes, flat.class_errors.T, strict=True):
            columns[f"class_error[{label}]"] = errors
        for output, bias in enumerate(flat.bias.T):
            columns["bias" if flat.bias.shape[1] == 1 else f"bias[{self.classes[output]}]"] = bias
        return DataFrame({**columns, "converged": flat.converged})

    def plot(self, *observables: str, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw observables (test and training error by default) against α, or against λ if only it varies.

        `style` goes to Matplotlib's `plot`. Returns the axes.
        """
        from saddlemix.plots import plot_solution

        return plot_solution(self, observables, ax, style)

    def __repr__(self) -> str:
        errors = np.array2string(np.asarray(self.test_error), precision=5, threshold=6, edgeitems=2)
        return f"<Solution of shape {self.alpha.shape}, test_error={errors}>"
