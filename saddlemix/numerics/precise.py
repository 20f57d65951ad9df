"""What generated modules call, in mpmath, on arrays of objects. Extra digits stand in for careful formulas."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

Slopes = Callable[[Any], tuple[Any, Any]]


def library(mp: Any) -> dict[str, Any]:
    """The names that a generated module imports, at the precision of the mpmath context `mp`."""

    def each(function: Callable[..., Any], inputs: int = 1, outputs: int = 1) -> Any:
        return np.frompyfunc(function, inputs, outputs)

    def truncated(lower: Any, upper: Any, width: Any) -> tuple[Any, Any, Any, Any]:
        if upper != mp.inf and lower + upper < 0:
            mass, mean, shift, variance = truncated(-upper, -lower, width)
            return mass, -mean, -shift, variance
        if width <= 0:
            return mp.zero, lower, mp.zero, mp.zero
        with mp.extraprec(4 * int(mp.log(2 + abs(lower), 2) + mp.log(2 + 1 / width, 2))):
            upper = lower + width
            mass = mp.ncdf(-lower) - mp.ncdf(-upper)
            far = (0, 0) if width == mp.inf else (mp.npdf(upper), upper * mp.npdf(upper))
            mean = (mp.npdf(lower) - far[0]) / mass
            return mass, mean, mean - max(lower, 0), 1 + (lower * mp.npdf(lower) - far[1]) / mass - mean**2

    def nodes(slopes: Slopes, setting: Sequence[Any], ends: Sequence[Any], level: int) -> tuple[Any, ...]:
        rules = [rule(mp, slopes, one, ends, level) for one in np.broadcast(*setting)]
        shape = np.broadcast(*setting).shape
        return *(np.stack(part, axis=1).reshape(-1, *shape) for part in zip(*rules, strict=True)), 1

    def line_nodes(slopes: Slopes, *arguments: Any) -> tuple[Any, ...]:
        *setting, bends, level = arguments
        return interval_nodes(slopes, *setting, (-mp.inf, mp.inf), None, bends, level)

    def interval_nodes(slopes: Slopes, *arguments: Any) -> tuple[Any, ...]:
        *setting, (lower, upper), _, bends, level = arguments
        lower, upper, *places = (_number(mp, end) for end in (lower, upper, *(bend for bend, _ in bends)))
        return nodes(slopes, setting, [lower, *sorted({bend for bend in places if lower < bend < upper}), upper], level)

    return {
        **{name: each(getattr(mp, name)) for name in ("cosh", "exp", "log", "sinh", "sqrt", "tanh")},
        **{"einsum": np.einsum, "maximum": np.maximum, "minimum": np.minimum, "inf": mp.inf, "pi": +mp.pi},
        **{"mpf": mp.mpf, "mpmath": mp, "entrywise": lambda function, *arrays: each(function, len(arrays))(*arrays)},
        "sigmoid": each(lambda x: 1 / (1 + mp.exp(-x))),
        "softplus": each(lambda x: max(x, 0) + mp.log1p(mp.exp(-abs(x)))),
        "log_cosh": each(lambda x: mp.log1p(2 * mp.sinh(x / 2) ** 2)),
        "normal_tail": each(lambda edge: mp.ncdf(-edge)),
        "above": each(lambda edge: truncated(edge, mp.inf, mp.inf), 1, 4),
        "between": each(truncated, 3, 4),
        "average": lambda weight, values: (weight * values).sum(axis=0),
        "line_nodes": line_nodes,
        "interval_nodes": interval_nodes,
    }


def _number(mp: Any, value: Any) -> Any:
    """A parameter comes with an axis for the points, of which there is one."""
    return mp.convert(np.asarray(value, dtype=object).item())


def rule(mp: Any, slopes: Slopes, setting: Sequence[Any], ends: Sequence[Any], level: int) -> tuple[Any, ...]:
    """The tanh-sinh rule over the optimiser, on each stretch between `ends` that the Gaussian reaches."""
    x_weight, g_weight, centre, deviation = setting

    def score(x: Any) -> Any:
        return (x_weight * x + g_weight * _number(mp, slopes(x)[0]) - centre) / deviation

    def where(target: Any) -> Any:
        """Bisection in asinh(x/deviation), which spans all scales. A window need not be exact."""
        low, high = (mp.asinh(max(min(end, 1e30), -1e30) / deviation) for end in (ends[0], ends[-1]))
        for _ in range(400):
            middle = (low + high) / 2
            x = deviation * mp.sinh(middle)
            miss = score(x) - target
            if abs(miss) < 0.1:
                return x
            low, high = (middle, high) if miss < 0 else (low, middle)
        return min(ends, key=lambda end: abs(end - x))

    reach = mp.sqrt(5 * mp.dps) * 1.1**level
    nearest = score(inner) if (inner := where(0)) not in ends else _score_beside(mp, score, inner, ends)
    reach = mp.hypot(reach, nearest)
    first, last = where(-reach), where(reach)
    cuts = [min(max(end, first), last) for end in ends]
    count = (3 * mp.dps) << level
    t = np.array(mp.linspace(-1, 1, count), dtype=object) * mp.asinh(0.8 * mp.dps)
    growth = np.array([mp.exp(mp.pi * mp.sinh(one)) for one in t], dtype=object)
    density = np.array([mp.cosh(one) for one in t], dtype=object) * growth / (1 + growth) ** 2 * mp.pi * (t[1] - t[0])
    x = np.concatenate([(growth * b + a) / (1 + growth) for a, b in pairwise(cuts)])
    spacing = np.concatenate([density * (b - a) for a, b in pairwise(cuts)])
    # A node that rounds onto an end weighs nothing, but the slope may be singular there.
    on_end = np.array([one in (ends[0], ends[-1]) for one in x])
    x, spacing = (
        np.where(on_end, (first + last) / 2 if first < last else _inside(ends), x),
        np.where(on_end, 0, spacing),
    )
    g, curvature = slopes(x)
    stiffness, xi = curvature * g_weight + x_weight, (x * x_weight + g * g_weight - centre) / deviation
    weight = spacing * stiffness * np.array([mp.npdf(one) for one in xi], dtype=object) / deviation
    if ends[0] < first and last < ends[-1]:  # the mean of ξ is 0. Its error would be divided by the deviation.
        xi = xi - (weight * xi).sum() / weight.sum()
    return weight, xi, x, g, 1 / stiffness, curvature / stiffness


def _inside(ends: Sequence[Any]) -> Any:
    lower, upper = ends[0], ends[-1]
    return (max(lower, min(upper, 0) - 1) + min(upper, max(lower, 0) + 1)) / 2


def _score_beside(mp: Any, score: Callable[[Any], Any], end: Any, ends: Sequence[Any]) -> Any:
    return score(end + (_inside(ends) - end) * mp.mpf(10) ** (-mp.dps // 2))
