"""What `simulate` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import unknown_name
from saddlemix.results.results import OBSERVABLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class Measurements:
    """The observables of a `Solution` that a fit can measure, under the same names and in the same shapes."""

    test_error: Array
    train_error: Array
    train_loss: Array
    free_energy: Array
    nonzero_fraction: Array
    m: Array
    Q: Array
    bias: Array
    class_errors: Array


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Measurements):
    """Means over `seeds` fits in `d` dimensions at each (α, λ), with their standard errors in `stderr`."""

    stderr: Measurements
    alpha: Array
    lam: Array
    d: int
    seeds: int
    classes: tuple[Any, ...]

    def to_frame(self) -> DataFrame:
        """A table with a row for each point, and a `_stderr` column after each observable."""
        from pandas import DataFrame

        columns = {"alpha": np.ravel(self.alpha), "lam": np.ravel(self.lam)}
        errors = self._columns(self.stderr)
        for name, values in self._columns(self).items():
            columns |= {name: values, f"{name}_stderr": errors[name]}
        return DataFrame(columns)

    def _columns(self, source: Measurements) -> dict[str, Array]:
        columns = {name: np.ravel(getattr(source, name)) for name in OBSERVABLES}
        for output, label in enumerate(self.classes):
            columns[f"class_error[{label}]"] = source.class_errors[..., output].ravel()
        outputs = source.bias.shape[-1]
        for output, label in enumerate(self.classes[:outputs]):
            columns["bias" if outputs == 1 else f"bias[{label}]"] = source.bias[..., output].ravel()
        return columns

    def plot(self, *observables: str, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw error bars (test and training error by default) against α, or against λ if only it varies.

        Pass the axes of `Solution.plot` to draw over its curves, in their colours.
        `style` goes to Matplotlib's `errorbar`.
        """
        from saddlemix.results.plot_scales import show_limits
        from saddlemix.results.plots import AXIS_LABELS, curve_colour, pyplot_axes, styled

        names = observables or ("test_error", "train_error")
        for name in names:
            if name not in OBSERVABLES:
                raise unknown_name("observable", name, OBSERVABLES)
        against_lam = np.unique(self.alpha).size == 1 < np.unique(self.lam).size
        if ax is None:
            ax = pyplot_axes()
            ax.set(xlabel=AXIS_LABELS["lam" if against_lam else "alpha"], xscale="log" if against_lam else "linear")
        elif ax.get_xlabel() in AXIS_LABELS.values():
            against_lam = ax.get_xlabel() == AXIS_LABELS["lam"]
        for number, name in enumerate(names):
            colour = curve_colour(ax, name)
            look = {"fmt": "o", "markersize": 4, "capsize": 2, "color": f"C{number}" if colour is None else colour}
            look["label"] = f"{name.replace('_', ' ')}, fits at d = {self.d}"
            ax.errorbar(
                np.ravel(self.lam if against_lam else self.alpha),
                np.ravel(getattr(self, name)),
                np.ravel(getattr(self.stderr, name)),
                **styled(look, style, alone=len(names) == 1),
            )
        show_limits(ax)
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        errors = np.array2string(np.asarray(self.test_error), precision=4, threshold=6, edgeitems=2)
        return f"<Simulation of {self.seeds} fits a point at d={self.d}, test_error={errors}>"
