"""What a solver returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from saddlemix.arrays import Array, Indices, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from saddlemix.problem import Problem

OBSERVABLES = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")
_RESULTS = (*OBSERVABLES, "converged", "m", "Q", "V", "bias", "class_errors", "accuracy")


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
    # The estimated error from sampling or a coarse quadrature. It is 0 where that is below 1e-9.
    accuracy: Array = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        if not self.accuracy.size:
            object.__setattr__(self, "accuracy", np.zeros(np.shape(self.alpha)))

    @classmethod
    def blank(cls, problem: "Problem", alpha: Array, lam: Array) -> Self:
        """Flat arrays in which no point has converged yet, for a solver to `fill`."""
        count, (clusters, outputs), classes = len(alpha), problem.targets.shape, problem.mixture.classes
        axes: dict[str, tuple[int, ...]] = dict.fromkeys(OBSERVABLES, ())
        axes |= {"m": (clusters, outputs), "bias": (outputs,), "class_errors": (len(classes),)}
        axes |= dict.fromkeys("QV", (clusters, outputs, outputs))
        arrays = {name: np.full((count, *shape), np.nan) for name, shape in axes.items()}
        return cls(alpha, lam, converged=np.zeros(count, dtype=bool), classes=tuple(classes.tolist()), **arrays)

    def fill(self, points: Indices, values: Mapping[str, Array]) -> None:
        """Record the observables of points that converged."""
        self.converged[points] = True
        for name, value in values.items():
            getattr(self, name)[points] = value

    def absorb(self, points: Indices, other: "Solution") -> None:
        """Record another flat solution at these points, keeping this one's α and λ."""
        for name in _RESULTS:
            getattr(self, name)[points] = getattr(other, name)

    def blank_out(self, points: Indices) -> None:
        for name in _RESULTS:
            getattr(self, name)[points] = False if name == "converged" else np.nan

    def taken(self, points: Indices) -> Self:
        """Some of the points of a flat solution."""
        return replace(self, **{name: getattr(self, name)[points] for name in ("alpha", "lam", *_RESULTS)})

    def reshaped(self, shape: tuple[int, ...]) -> Self:
        """The same points, arranged in `shape`."""
        arrays: dict[str, Any] = {
            name: np.reshape(value, shape + value.shape[self.alpha.ndim :])[()]
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | np.generic)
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
