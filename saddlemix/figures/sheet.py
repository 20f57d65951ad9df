"""A picture that keeps a table of everything drawn on it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from saddlemix.errors import InputError
from saddlemix.results.plot_scales import show_limits
from saddlemix.results.plots import AXIS_LABELS
from saddlemix.system.files import replacing
from saddlemix.witnesses.fits import Simulation

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")  # Okabe and Ito's, for colour-blind readers
CLASS_NAMES = {1: "y = +1", -1: "y = −1"}
# How each source of numbers is drawn.
LOOKS: dict[str, dict[str, Any]] = {
    "theory": {"linewidth": 1.5},
    "Bayes error": {"linewidth": 1, "linestyle": "-."},
    "separability threshold": {"linewidth": 1, "linestyle": ":"},
    "fits on the mixture": {"linestyle": "", "marker": "o", "markersize": 4.5, "markerfacecolor": "white"},
    "fits on the images": {"linestyle": "", "marker": "s", "markersize": 4},
    "samples": {"linestyle": "", "marker": ".", "markersize": 3, "markeredgewidth": 0},
}
_LABELS = AXIS_LABELS | {
    "train_error": "training error",
    "train_loss": "training loss",
    "nonzero_fraction": "share of non-zero weights",
    "optimal_lam": r"optimal $\lambda$",
    "threshold": r"separability threshold $\alpha^\star$",
    "classes": "classes $K$",
    "x1": "$x_1$",
    "x2": "$x_2$",
}


@dataclass(frozen=True)
class Panel:
    """Axes that show the quantity `y` against `x`."""

    axes: Axes
    title: str
    x: str
    y: str
    tables: list[pd.DataFrame] = field(default_factory=list)

    def plot(
        self,
        series: str,
        colour: str,
        x: ArrayLike,
        y: ArrayLike,
        source: str = "theory",
        stderr: ArrayLike | None = None,
        **style: Any,
    ) -> None:
        """Draw in the look of `source`, which `style` overrides. The first thing drawn of a series is its key."""
        xs, ys = (np.ravel(values) for values in np.broadcast_arrays(x, y))
        names = {"panel": self.title, "series": series, "source": source, "x_name": self.x, "y_name": self.y}
        label = None if series in self.axes.get_legend_handles_labels()[1] else series
        self.tables.append(pd.DataFrame(names | {"x": xs, "y": ys, "stderr": np.nan if stderr is None else stderr}))
        if stderr is not None:
            self.axes.errorbar(xs, ys, stderr, fmt="none", color=colour, linewidth=1)
        self.axes.plot(xs, ys, color=colour, label=label, **(LOOKS[source] | style))

    def plot_fits(self, series: str, colour: str, fits: Simulation, **style: Any) -> None:
        x, y, stderr = getattr(fits, self.x), getattr(fits, self.y), getattr(fits.stderr, self.y)
        self.plot(series, colour, x, y, "fits on the mixture", stderr, **style)

    def legend(self, **style: Any) -> None:
        self.axes.legend(frameon=False, fontsize=9, **style)


class Sheet:
    def __init__(self, title: str, rows: int, columns: int) -> None:
        if not columns:
            raise InputError("This figure has a column for each data set. Give Settings some images.")
        self.figure = Figure(figsize=(max(3.9 * columns, 5.5), 2.7 * rows + 0.8), layout="constrained")
        self.figure.suptitle(title, fontsize=11, wrap=True)
        self.grid = self.figure.add_gridspec(rows, columns)
        self.panels: list[Panel] = []

    def panel(self, row: int | slice, column: int, x: str, y: str, title: str = "", **properties: Any) -> Panel:
        """Add a panel. `properties` go to Matplotlib's `Axes`. A title that the panel above has is not shown again."""
        labels = {f"{axis}label": _LABELS.get(name, name.replace("_", " ")) for axis, name in (("x", x), ("y", y))}
        axes = self.figure.add_subplot(self.grid[row, column], **(labels | properties))
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        axes.tick_params(which="minor", labelleft=False)
        if title not in (panel.title for panel in self.panels):
            axes.set_title(title, fontsize=9.5, parse_math=False)
        self.panels.append(Panel(axes, title or y, x, y))
        return self.panels[-1]

    def to_frame(self) -> pd.DataFrame:
        """A row for each point drawn."""
        return pd.concat([table for panel in self.panels for table in panel.tables], ignore_index=True)

    def save(self, picture: Path | str) -> None:
        """Write the picture, and its table beside it as CSV."""
        table, path = self.to_frame(), Path(picture)
        with replacing(path.with_suffix(".csv")) as listed:  # first, so that a failed picture does not lose it
            table.to_csv(listed, index=False)
        for panel in self.panels:
            show_limits(panel.axes)
        keys = [Line2D([], [], color="0.25", label=source, **LOOKS[source]) for source in table["source"].unique()]
        if len(keys) > 1 and not self.figure.legends:
            self.figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=9)
        with replacing(path) as drawn:
            self.figure.savefig(drawn, dpi=150)
