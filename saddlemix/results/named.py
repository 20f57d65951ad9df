"""What the solver of a user's own free energy returns."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError, unknown_name
from saddlemix.results.results import failure_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


class NamedResults(dict[str, Array]):
    """Order parameters, conjugates and observables by name. Where `converged` is false, they are NaN,
    and `failure` says why.

    `quantities` holds the inputs that vary from point to point. All arrays start with the axes of the points.
    """

    def __init__(
        self, arrays: Mapping[str, Array], converged: Mask, reason: Indices, quantities: Mapping[str, Array]
    ) -> None:
        super().__init__(arrays)
        self.converged, self.reason, self.quantities = converged, reason, quantities
        self.differentiate: Callable[[str, str], Array] | None = None  # a theory's, which no pickle keeps

    @property
    def failure(self) -> NDArray[np.str_]:
        return failure_names(self.converged, self.reason)

    def gradient(self, observable: str, quantity: str) -> Array:
        """The derivative of a result by an input that is one number, at each point."""
        if self.differentiate is None:
            raise InputError("gradient needs the results of Theory.solve, without digits and not from a pickle.")
        return self.differentiate(observable, quantity)

    def taken(self, places: Indices) -> NamedResults:
        """Some of flat results."""
        return self._mapped(lambda array: array[places])

    def reshaped(self, shape: tuple[int, ...]) -> NamedResults:
        return self._mapped(lambda array: np.reshape(array, shape + np.shape(array)[self.converged.ndim :])[()])

    def _mapped(self, rule: Callable[[Any], Any]) -> NamedResults:
        arrays, quantities = ({name: rule(array) for name, array in some.items()} for some in (self, self.quantities))
        return NamedResults(arrays, np.asarray(rule(self.converged)), np.asarray(rule(self.reason)), quantities)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"differentiate": None}

    def to_frame(self) -> DataFrame:
        """A table with a row for each point, and a column for each entry of an array with indices."""
        from pandas import DataFrame

        arrays = {**self.quantities, **self, "converged": self.converged}
        return DataFrame({entry: column for item in arrays.items() for entry, column in self.columns(*item).items()})

    def plot(self, *names: str, ax: Axes | None = None, **style: Any) -> Axes:
        """Draw these results against the input that varies most. `style` goes to Matplotlib's `plot`."""
        from saddlemix.results.plots import plot_columns

        if not names:
            raise InputError(f"Name what to draw: any of {', '.join(self)}.")
        for name in names:
            if name not in self:
                raise unknown_name("result", name, self)
        columns = {entry: column for name in names for entry, column in self.columns(name, self[name]).items()}
        quantities = {e: column for item in self.quantities.items() for e, column in self.columns(*item).items()}
        return plot_columns(quantities, columns, names[0] if len(names) == 1 else "", ax, style)

    def columns(self, name: str, array: Any) -> dict[str, Array]:
        by_point = np.reshape(array, (self.converged.size, *np.shape(array)[self.converged.ndim :]))
        places = np.ndindex(by_point.shape[1:])
        return {name + "".join(f"[{number}]" for number in place): by_point[:, *place] for place in places}
