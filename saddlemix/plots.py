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
from saddlemix.solution import Solution, observable_of

AXIS_LABELS = {"alpha": r"$\alpha = n/d$", "lam": r"$\lambda$"}
_SYMBOLS = {"alpha": r"$\alpha$", "lam": r"$\lambda$"}
_LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_MOST_LABELLED = 5  # curves that the legend names. More get a colour bar.


def plot_solution(solution: Solution, observables: Sequence[str], ax: Axes | None, style: Mapping[str, Any]) -> Axes:
    """One line for each observable, and for each value of the other variable if the points make a grid."""
    names = list(observables) or ["test_error", "train_error"]
    flat = solution.reshaped((solution.alpha.size,))
    columns = {name: observable_of(flat, name) for name in names}
    (along, x), *others = _varying(flat)
    # A quantity that changes with every point, as the optimal λ does, does not make more curves.
    others = [(name, values) for name, values in others if len(x) >= _distinct(x) * _distinct(values)]
    if len(others) > 1:
        raise InputError("A plot takes at most two quantities that vary. Give each of the others one value.")
    across, other = others[0] if others else ("", np.zeros(len(x)))
    levels = np.unique(other)

    axes = pyplot_axes() if ax is None else ax
    symbol, colours = _SYMBOLS.get(across, _label(across)), colormaps["viridis"](np.linspace(0, 0.85, len(levels)))
    in_legend, lone = len(levels) <= _MOST_LABELLED, len(levels) == len(names) == 1
    for number, level in enumerate(levels):
        order = np.flatnonzero(other == level)[np.argsort(x[other == level])]
        for place, (name, column) in enumerate(columns.items()):
            look: dict[str, Any] = {"label": name.replace("_", " "), "linestyle": _LINE_STYLES[place % 5]}
            if len(levels) > 1:
                words = [look["label"]] * (len(names) > 1 or not in_legend) + [f"{symbol} = {level:.3g}"] * in_legend
                shown = number == 0 or (place == 0 and in_legend)
                look |= {"color": colours[number], "label": ", ".join(words) if shown else None}
            else:
                look["gid"] = f"{name}-{len(axes.lines)}"  # for `curve_colour`
            axes.plot(x[order], column[order], **styled(look, style, lone))
    if not in_legend:
        bar = axes.figure.colorbar(
            ScalarMappable(Normalize(0, len(levels)), ListedColormap(colours)), ax=axes, label=symbol
        )
        marks = np.linspace(0, len(levels) - 1, _MOST_LABELLED).round().astype(int)
        bar.set_ticks((marks + 0.5).tolist(), labels=[f"{level:.3g}" for level in levels[marks]])
    axes.set(xlabel=_label(along), xscale=_scale(x))
    axes.set_ylabel(names[0].replace("_", " ") if len(names) == 1 else "error" if not observables else "")
    axes.legend(frameon=False)
    return axes


def plot_phase_diagram(solution: Solution, observable: str, ax: Axes | None, style: Mapping[str, Any]) -> Axes:
    flat = solution.reshaped((solution.alpha.size,))
    values, varying = observable_of(flat, observable), _varying(flat)
    if len(varying) != 2 or _distinct(varying[0][1]) * _distinct(varying[1][1]) != len(values):
        raise InputError("A phase diagram needs a full grid of exactly two quantities, as from alpha[:, None] and lam.")
    varying.sort(key=lambda pair: pair[0] != "alpha")
    (across, x), (upward, y) = varying
    (xs, columns), (ys, rows) = (np.unique(column, return_inverse=True) for column in (x, y))
    grid = np.empty((len(ys), len(xs)))
    grid[rows, columns] = values
    axes = pyplot_axes() if ax is None else ax
    axes.set(xlabel=_label(across), ylabel=_label(upward), xscale=_scale(x), yscale=_scale(y))
    grid, xs, ys = grid[np.isfinite(ys)][:, np.isfinite(xs)], xs[np.isfinite(xs)], ys[np.isfinite(ys)]
    mesh = axes.pcolormesh(xs, ys, grid, **{"shading": "gouraud", "rasterized": True, **style})
    if min(grid.shape) > 1 and np.nanmin(grid) < np.nanmax(grid):
        axes.contour(xs, ys, grid, colors="white", linewidths=0.5)
    axes.figure.colorbar(mesh, ax=axes, label=observable.replace("_", " "))
    return axes


def styled(look: Mapping[str, Any], style: Mapping[str, Any], lone: bool) -> dict[str, Any]:
    """A line's look under a user's style. Unless it is the only line, the user's label goes before its own."""
    merged = {**look, **normalize_kwargs(dict(style), Line2D)}
    if style.get("label") and not lone:
        merged["label"] = look["label"] and f"{style['label']}, {look['label']}"
    return merged


def curve_colour(axes: Axes, observable: str) -> Any:
    """That of the latest single curve of this observable, or None."""
    curves = [line for line in axes.lines if str(line.get_gid()).startswith(f"{observable}-")]
    return curves[-1].get_color() if curves else None


def _varying(flat: Solution) -> list[tuple[str, Array]]:
    """The quantities that vary, the one with the most values first."""
    quantities = [("alpha", flat.alpha), *flat.swept.items(), ("lam", flat.lam)]
    varying = sorted((pair for pair in quantities if _distinct(pair[1]) > 1), key=lambda pair: -_distinct(pair[1]))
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


def _scale(values: Array) -> str:
    x = np.unique(values[np.isfinite(values) & (values > 0)])
    geometric = len(x) > 2 and values.min() >= 0 and x[-1] > 20 * x[0] and np.median(x) < 0.2 * x[-1]
    return "log" if geometric else "linear"
