"""Pictures of solutions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.results.columns import columns_of
from saddlemix.results.plot_scales import place_infinity, set_scale, show_limits, with_finite_ends
from saddlemix.results.results import Results

AXIS_LABELS = {"alpha": r"$\alpha = n/d$", "lam": r"$\lambda$"}
_SYMBOLS = {"alpha": r"$\alpha$", "lam": r"$\lambda$"}
_LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_MOST_LABELLED = 5  # curves that the legend names. More get a colour bar.
Quantity = tuple[str, Array]


def plot_solution(solution: Results, observables: Sequence[str], ax: Axes | None, style: Mapping[str, Any]) -> Axes:
    names = list(observables) or ["test_error", "train_error"]
    columns = {entry: column for name in names for entry, column in columns_of(solution, name).items()}
    label = "error" if not observables else names[0] if len(names) == 1 else ""
    return plot_columns(solution.quantities, columns, label, ax, style)


def plot_columns(
    quantities: Mapping[str, Array], columns: Mapping[str, Array], label: str, ax: Axes | None, style: Mapping[str, Any]
) -> Axes:
    """One line for each column, and for each value of the other quantity if the points make a grid."""
    (along, x), (across, other) = curve_axes(quantities)
    levels = np.unique(other)

    axes = pyplot_axes() if ax is None else ax
    symbol, colours = _SYMBOLS.get(across, _label(across)), colormaps["viridis"](np.linspace(0, 0.85, len(levels)))
    in_legend, alone = len(levels) <= _MOST_LABELLED, len(levels) == len(columns) == 1
    for number, level in enumerate(levels):
        order = np.flatnonzero(other == level)[np.argsort(x[other == level])]
        for place, (name, column) in enumerate(columns.items()):
            look: dict[str, Any] = {"label": name.replace("_", " "), "linestyle": _LINE_STYLES[place % 5]}
            if len(levels) > 1:
                words = [look["label"]] * (len(columns) > 1 or not in_legend) + [
                    f"{symbol} = {_number(level)}"
                ] * in_legend
                shown = number == 0 or (place == 0 and in_legend)
                look |= {"color": colours[number], "label": ", ".join(words) if shown else None}
            else:
                look["gid"] = f"{name}-{len(axes.lines)}"  # for `curve_colour`
            axes.plot(x[order], column[order], **styled(look, style, alone))
    if not in_legend:
        bar = axes.figure.colorbar(
            ScalarMappable(Normalize(0, len(levels)), ListedColormap(colours)), ax=axes, label=symbol
        )
        marks = np.linspace(0, len(levels) - 1, _MOST_LABELLED).round().astype(int)
        bar.set_ticks((marks + 0.5).tolist(), labels=[_number(level) for level in levels[marks]])
    show_limits(axes, choose_scale=True)
    axes.set_xlabel(_label(along))
    axes.set_ylabel(label.replace("_", " "))
    axes.legend(frameon=False)
    return axes


def plot_phase_diagram(solution: Results, observable: str, ax: Axes | None, style: Mapping[str, Any]) -> Axes:
    values = single_column(solution, observable)
    (across, x), (upward, y) = grid_axes(solution.quantities)
    (xs, columns), (ys, rows) = (np.unique(column, return_inverse=True) for column in (x, y))
    grid = np.empty((len(ys), len(xs)))
    grid[rows, columns] = values
    axes = pyplot_axes() if ax is None else ax
    axes.set(xlabel=_label(across), ylabel=_label(upward))
    set_scale(axes, "x", xs)
    set_scale(axes, "y", ys)
    xs, ys, finite = place_infinity(axes.xaxis, xs), place_infinity(axes.yaxis, ys), np.ma.masked_invalid(grid)
    mesh = axes.pcolormesh(xs, ys, with_finite_ends(grid), **{"shading": "gouraud", "rasterized": True, **style})
    if finite.count() and finite.min() < finite.max():
        axes.contour(xs, ys, finite, colors="white", linewidths=0.5)
    bar = axes.figure.colorbar(mesh, ax=axes, label=observable.replace("_", " "))
    place_infinity(bar.long_axis, grid)
    return axes


def single_column(solution: Results, observable: str) -> Array:
    (first, values), *others = columns_of(solution, observable).items()
    if others:
        raise InputError(f"A phase diagram shows one number, and {observable} has several. Name one, such as {first}.")
    return values


def curve_axes(quantities: Mapping[str, Array]) -> tuple[Quantity, Quantity]:
    """The quantity along the curves, and the one that tells the curves apart."""
    (along, x), *others = _varying(quantities)
    # A quantity that changes with every point, as the optimal λ does, does not make more curves.
    others = [(name, values) for name, values in others if len(x) >= _distinct(x) * _distinct(values)]
    if len(others) > 1:
        raise InputError("A plot takes at most two quantities that vary. Give each of the others one value.")
    return (along, x), others[0] if others else ("", np.zeros(len(x)))


def grid_axes(quantities: Mapping[str, Array]) -> list[Quantity]:
    """The quantities across and up a phase diagram."""
    varying = _varying(quantities)
    if len(varying) != 2 or _distinct(varying[0][1]) * _distinct(varying[1][1]) != len(varying[0][1]):
        raise InputError("A phase diagram needs a full grid of exactly two quantities, as from alpha[:, None] and lam.")
    return sorted(varying, key=lambda pair: pair[0] != "alpha")


def styled(look: Mapping[str, Any], style: Mapping[str, Any], alone: bool) -> dict[str, Any]:
    """A line's look under a user's style. Unless it is the only line, the user's label goes before its own."""
    merged = {**look, **normalize_kwargs(dict(style), Line2D)}
    if style.get("label") and not alone:
        merged["label"] = look["label"] and f"{style['label']}, {look['label']}"
    return merged


def curve_colour(axes: Axes, observable: str) -> Any:
    """That of the latest single curve of this observable, or None."""
    curves = [line for line in axes.lines if str(line.get_gid()).startswith(f"{observable}-")]
    return curves[-1].get_color() if curves else None


def _varying(quantities: Mapping[str, Array]) -> list[Quantity]:
    """The quantities that vary, the one with the most values first."""
    varying = [(name, np.ravel(values)) for name, values in quantities.items() if _distinct(values) > 1]
    varying.sort(key=lambda pair: -_distinct(pair[1]))
    if not varying:
        raise InputError("A plot needs at least two values of alpha or of lam.")
    return varying


def _label(name: str) -> str:
    return AXIS_LABELS.get(name, name.replace("$", r"\$"))


def pyplot_axes() -> Axes:
    from matplotlib import pyplot  # slow to load, and the command does without it

    return pyplot.subplots(layout="constrained")[1]


def _distinct(values: Array) -> int:
    return len(np.unique(values))


def _number(value: float) -> str:
    return f"{value:.3g}".replace("inf", "∞")
