"""Pictures of solutions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from saddlemix.arrays import Array
from saddlemix.errors import InputError, unknown_name
from saddlemix.solution import OBSERVABLES, Solution

AXIS_LABELS = {"alpha": r"$\alpha = n/d$", "lam": r"$\lambda$"}
_LINE_STYLES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_MOST_LABELLED = 8


def plot_solution(solution: Solution, observables: Sequence[str], ax: Axes | None, style: Mapping[str, Any]) -> Axes:
    """One line for each observable, and for each value of the other variable if the points make a grid."""
    names = list(observables) or ["test_error", "train_error"]
    for name in names:
        if name not in OBSERVABLES:
            raise unknown_name("observable", name, OBSERVABLES)
    flat = solution.reshaped((solution.alpha.size,))
    along, across = ("alpha", "lam") if _distinct(flat.alpha) >= _distinct(flat.lam) else ("lam", "alpha")
    x, other = getattr(flat, along), getattr(flat, across)
    if _distinct(x) < 2:
        raise InputError("A curve needs at least two values of alpha or of lam.")
    levels = np.unique(other)
    # Where the other variable changes with every point, as the optimal λ does, there is one curve.
    is_grid = len(x) == _distinct(x) * len(levels)
    groups = [other == level for level in levels] if is_grid else [np.ones(len(x), dtype=bool)]

    axes = pyplot_axes() if ax is None else ax
    labelled = set(np.linspace(0, len(groups) - 1, _MOST_LABELLED).round().astype(int))
    for number, group in enumerate(groups):
        order = np.flatnonzero(group)[np.argsort(x[group])]
        for place, name in enumerate(names):
            look: dict[str, Any] = {"label": name.replace("_", " "), "linestyle": _LINE_STYLES[place % 5]}
            if len(groups) > 1:
                look["color"] = colormaps["viridis"](0.85 * number / (len(groups) - 1))
                value = f"{AXIS_LABELS[across].split(' ')[0].rstrip('$')} = {levels[number]:.3g}$"
                shown = number in labelled and (number == 0 or place == 0)
                look["label"] = (f"{look['label']}, {value}" if len(names) > 1 else value) if shown else None
            axes.plot(x[order], getattr(flat, name)[order], **(look | dict(style)))
    axes.set_xlabel(AXIS_LABELS[along])
    axes.set_ylabel(names[0].replace("_", " ") if len(names) == 1 else "error" if not observables else "")
    if _is_geometric(np.unique(x[np.isfinite(x) & (x > 0)])):
        axes.set_xscale("log")
    axes.legend(frameon=False)
    return axes


def pyplot_axes() -> Axes:
    from matplotlib import pyplot  # slow to load, and the command does without it

    return pyplot.subplots(layout="constrained")[1]


def _distinct(values: Array) -> int:
    return len(np.unique(values))


def _is_geometric(x: Array) -> bool:
    return bool(len(x) > 2 and x[-1] > 20 * x[0] and np.median(x) < 0.2 * x[-1])
