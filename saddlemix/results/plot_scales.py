"""Axes with room for the limits: 0 on a logarithmic scale, and ±∞ on any."""

from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.lines import Line2D
from matplotlib.transforms import IdentityTransform, Transform

from saddlemix.arrays import Array

_LINEAR = IdentityTransform()
_GAP = 0.15  # from the last finite value to ∞, as a share of the finite values' span
# A line's points before ∞ got a place, since a later curve on the same axes can move that place.
_POINTS: WeakKeyDictionary[Line2D, Array] = WeakKeyDictionary()


def set_scale(axes: Axes, name: str, values: Array, logarithmic: bool | None = None) -> None:
    """Give the axis "x" or "y" a scale that shows these values. By default it is logarithmic if they are spaced so."""
    positive = np.unique(values[np.isfinite(values) & (values > 0)])
    if logarithmic is None:
        spread = len(positive) > 2 and positive[-1] > 20 * positive[0] and np.median(positive) < 0.2 * positive[-1]
        logarithmic = bool(spread and not (values < 0).any())
    choose = axes.set_xscale if name == "x" else axes.set_yscale
    if logarithmic and positive.size and (values == 0).any():
        decades = np.log10(positive[-1] / positive[0])
        choose("symlog", linthresh=10 ** np.floor(np.log10(positive[0])), linscale=max(0.1 * decades, 0.5))
    else:
        choose("log" if logarithmic else "linear")


def with_finite_ends(values: Array, scale: Transform = _LINEAR) -> Array:
    """`values`, with ±∞ a little beyond all the others on this scale."""
    below, *_, above = _places(values, scale)
    return np.nan_to_num(values, nan=np.nan, posinf=above, neginf=below)


def place_infinity(axis: Axis, values: Array) -> Array:
    """The same on an axis, which gets a tick for each."""
    if not np.isinf(values).any():
        return values
    below, lower_break, low, high, upper_break, above = _places(values, axis.get_transform())
    any_finite, dots = np.isfinite(values).any(), "⋯" if isinstance(axis, XAxis) else "⋮"
    ticks = _ticks_between(axis, low, high) if any_finite else {}
    for end, place, pause, label in ((-np.inf, below, lower_break, "−∞"), (np.inf, above, upper_break, "∞")):
        if end in values:
            ticks |= {place: label, pause: dots} if any_finite else {place: label}
    axis.set_ticks(sorted(ticks), [ticks[tick] for tick in sorted(ticks)])
    axis.set_ticks([], minor=True)
    return with_finite_ends(values, axis.get_transform())


def show_limits(axes: Axes, *, choose_scale: bool = False) -> None:
    """Make room for every point of every curve. The x-axis stays linear or logarithmic, unless `choose_scale`."""
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    parts = [_POINTS.get(line, np.asarray(line.get_xydata())) for line in lines]
    points = np.concatenate([np.empty((0, 2)), *parts])
    for name, axis, values in zip("xy", (axes.xaxis, axes.yaxis), points.T, strict=True):
        logarithmic = axis.get_scale() in ("log", "symlog")
        if choose_scale and name == "x":
            set_scale(axes, name, values)
        elif np.isinf(values).any() or (logarithmic and name == "x" and (values == 0).any()):
            set_scale(axes, name, values, logarithmic)
        values[:] = place_infinity(axis, values)
    start = 0
    for line, part in zip(lines, parts, strict=True):
        if (infinite := np.isinf(part).any(axis=1)).any():
            _POINTS[line] = part
            line.set_data(*points[start : start + len(part)].T)
            if line.get_marker() == "None":
                line.set(marker="o", markersize=3.5, markevery=np.flatnonzero(infinite).tolist())
        start += len(part)
    axes.update_datalim(points)
    axes.autoscale_view()


def _places(values: Array, scale: Transform) -> list[float]:
    """Those of −∞, the break after it, the least and greatest finite values, the next break, and ∞."""
    finite = values[np.isfinite(values)]
    ends = [float(finite.min()), float(finite.max())] if finite.size else [1.0, 1.0]
    low, high = scale.transform(np.array(ends))
    gap = _GAP * (high - low or abs(high) or 1)
    outer = scale.inverted().transform(np.array([low - gap, low - gap / 2, high + gap / 2, high + gap])).tolist()
    return [*outer[:2], *ends, *outer[2:]]


def _ticks_between(axis: Axis, low: float, high: float) -> dict[float, str]:
    usual = axis.get_major_locator().tick_values(low, high) if low < high else []
    inside = [tick for tick in usual if low - 1e-12 * abs(low) <= tick <= high + 1e-12 * abs(high)]
    if len(inside) < 2 or axis.get_scale() == "linear":  # the linear formatter would set an offset apart
        return {tick: f"{tick:.8g}" for tick in (inside if len(inside) > 1 else [low, high])}
    return dict(zip(inside, axis.get_major_formatter().format_ticks(inside), strict=True))
