"""What a solver returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlemix.arrays import Array, Indices, Mask

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from saddlemix.problem import Problem

OBSERVABLES = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")
SCALARS = (
    *OBSERVABLES,
    "balanced_error",
    "auc",
    "calibration_error",
    "true_positive_rate",
    "false_positive_rate",
    "lam",
)
_RESULTS = (*OBSERVABLES, "converged", "m", "Q", "V", "bias", "class_errors", "accuracy", "roots")
_NO_ROOTS = np.empty(0, dtype=object)


@dataclass(frozen=True, eq=False)
class Root:
    """A point of a flat, finite solution."""

    solution: "Solution"
    point: int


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
    swept: Mapping[str, Array] = field(default_factory=dict)  # the values of what a sweep varied, by name
    problem: "Problem | None" = None
    # The `Root` of each point that was solved as another problem: a limit's finite stand-in, or on centred means.
    roots: NDArray[np.object_] = field(default_factory=lambda: _NO_ROOTS)

    def __post_init__(self) -> None:
        if not self.accuracy.size:
            object.__setattr__(self, "accuracy", np.zeros(np.shape(self.alpha)))
        if self.roots is _NO_ROOTS:
            object.__setattr__(self, "roots", np.empty(np.shape(self.alpha), dtype=object))

    @classmethod
    def blank(cls, problem: "Problem", alpha: Array, lam: Array) -> Self:
        """Flat arrays in which no point has converged yet, for a solver to `fill`."""
        count, (clusters, outputs), classes = len(alpha), problem.targets.shape, problem.mixture.classes
        axes: dict[str, tuple[int, ...]] = dict.fromkeys(OBSERVABLES, ())
        axes |= {"m": (clusters, outputs), "bias": (outputs,), "class_errors": (len(classes),)}
        axes |= dict.fromkeys("QV", (clusters, outputs, outputs))
        arrays: dict[str, Any] = {name: np.empty((count, *shape)) for name, shape in axes.items()}
        for array in arrays.values():
            array.fill(np.nan)  # twice as quick as `full`, which a single point notices
        return cls(
            alpha,
            lam,
            converged=np.zeros(count, dtype=bool),
            classes=tuple(classes.tolist()),
            problem=problem,
            **arrays,
        )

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
            getattr(self, name)[points] = {"converged": False, "roots": None}.get(name, np.nan)

    def taken(self, points: Indices) -> Self:
        """Some of the points of a flat solution."""
        arrays = {name: getattr(self, name)[points] for name in ("alpha", "lam", *_RESULTS)}
        return replace(self, swept={name: values[points] for name, values in self.swept.items()}, **arrays)

    def with_roots(self) -> Self:
        """A flat solution that keeps a copy of itself, for the measures, before it is changed into the user's."""
        kept = self.taken(np.arange(len(self.alpha)))
        roots = [root or Root(kept, point) for point, root in enumerate(self.roots)]
        return replace(self, roots=np.array(roots, dtype=object))

    def reshaped(self, shape: tuple[int, ...]) -> Self:
        """The same points, arranged in `shape`."""
        arrays: dict[str, Any] = {name: np.asarray(getattr(self, name)) for name in ("alpha", "lam", *_RESULTS)}
        arrays = {name: array.reshape(shape + array.shape[self.alpha.ndim :])[()] for name, array in arrays.items()}
        return replace(self, swept={name: np.reshape(value, shape)[()] for name, value in self.swept.items()}, **arrays)

    def to_frame(self) -> "DataFrame":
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

    def plot(self, *observables: str, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw observables (test and training error by default) against α, or against λ if only it varies.

        `style` goes to Matplotlib's `plot`. Returns the axes.
        """
        from saddlemix.plots import plot_solution

        return plot_solution(self, observables, ax, style)

    def phase_diagram(self, observable: str = "test_error", *, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw an observable in colour over a grid of two quantities. `style` goes to Matplotlib's `pcolormesh`."""
        from saddlemix.plots import plot_phase_diagram

        return plot_phase_diagram(self, observable, ax, style)

    @property
    def balanced_error(self) -> Array:
        """The mean of the classes' test errors."""
        mean: Array = self.class_errors.mean(axis=-1)
        return mean

    @cached_property
    def confusion(self) -> Array:
        """The chance that a test sample of one class (row) is put in another (column), in the order of `classes`."""
        from saddlemix.measures import confusion

        return confusion(self)

    @cached_property
    def auc(self) -> Array:
        """The area under the ROC curve. With more classes, its mean over pairs, scored by their outputs' difference."""
        from saddlemix.measures import auc

        return auc(self)

    def calibration(self, probability: ArrayLike) -> Array:
        """The true chance of y = +1 among test samples to which the sigmoid of the output gives this probability."""
        from saddlemix.measures import calibration

        return calibration(self, probability)

    @cached_property
    def calibration_error(self) -> Array:
        """The mean absolute difference between that true chance and the predicted one, over test samples."""
        from saddlemix.measures import calibration_error

        return calibration_error(self)

    def margin_cdf(self, z: ArrayLike, *, train: bool = False) -> Array:
        """The share of test samples, or training samples, with a margin of at most `z`, whose axes come last."""
        from saddlemix.measures import margin_cdf

        return margin_cdf(self, z, train)

    def weight_cdf(self, w: ArrayLike) -> Array:
        """The share of weights that are at most `w`, whose axes come last."""
        from saddlemix.measures import weight_cdf

        return weight_cdf(self, w)

    @cached_property
    def true_positive_rate(self) -> Array:
        """The share of non-zero weights on the coordinates in which the clusters' means differ."""
        from saddlemix.measures import support_rate

        return support_rate(self, True)

    @cached_property
    def false_positive_rate(self) -> Array:
        """The share of non-zero weights on the other coordinates."""
        from saddlemix.measures import support_rate

        return support_rate(self, False)

    def __repr__(self) -> str:
        errors = np.array2string(np.asarray(self.test_error), precision=5, threshold=6, edgeitems=2)
        return f"<Solution of shape {self.alpha.shape}, test_error={errors}>"
