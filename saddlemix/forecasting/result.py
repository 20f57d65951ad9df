"""What a forecast returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pandas import DataFrame

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.mixture import Mixture

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The test error at each number of training samples, from a mixture of `rows` samples in `d` dimensions.

    `mixture_error` is the theory's for `mixture`, to which `test_error` adds a term for small sizes.
    `fit_error` is that of real fits at the same λ, on rows that were held out, and NaN where too few are left.
    """

    samples: Indices
    lam: Array
    test_error: Array
    mixture_error: Array
    fit_error: Array
    fit_stderr: Array
    mixture: Mixture
    rows: int
    d: int

    @property
    def C(self) -> Array:
        """The inverse of the `alpha` of scikit-learn's `LogisticRegression` that is the same as `lam`."""
        return 1 / (self.lam * self.d)

    @property
    def extrapolated(self) -> Mask:
        return self.samples > self.rows

    def to_frame(self) -> DataFrame:
        """A table with a row for each size."""
        names = ("samples", "test_error", "fit_error", "fit_stderr", "lam", "C", "extrapolated")
        return DataFrame({name: getattr(self, name) for name in names})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the forecast and the real fits, and shade the sizes beyond the data. Returns the axes."""
        from saddlemix.results.plots import pyplot_axes

        axes = pyplot_axes() if ax is None else ax
        within = np.count_nonzero(~self.extrapolated)
        (line,) = axes.plot(self.samples[:within], self.test_error[:within], ".-", label="forecast" if within else None)
        if self.extrapolated.any():
            beyond = slice(max(within - 1, 0), None)
            axes.plot(self.samples[beyond], self.test_error[beyond], ".--", color=line.get_color())
            axes.axvspan(self.rows, self.samples[-1], color="0.93", zorder=0, label="extrapolated")
        if np.isfinite(self.fit_error).any():
            axes.errorbar(self.samples, self.fit_error, self.fit_stderr, fmt="ko", markersize=4, label="real fits")
        axes.set(xscale="log", xlabel="training samples", ylabel="test error", ylim=(0, None))
        axes.legend(frameon=False)
        return axes

    def __repr__(self) -> str:
        return self.to_frame().to_string(index=False, float_format="{:.4g}".format, na_rep="-")
