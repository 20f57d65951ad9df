"""Integrals whose integrand has a Gaussian factor, which may be narrow and far away."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from saddlemix.arrays import Array

Function = Callable[[Array], Array]
NODES = 49 * 16
_PANELS = 16
_DEPTH = 150  # how far the logarithm of the Gaussian factor falls before the rest is nothing
_STEP = 0.2


def integral(integrand: Function, log_factor: Function, lower: Array, upper: Array, phases: Array, axis: int) -> Array:
    """The tanh-sinh rule on panels. Nodes lie along `axis`, and `phases` in [0, 1) shift them, to show its error."""

    def along(values: Array) -> Array:
        return values.reshape(-1, *[1] * (-axis - 1))

    def grid(start: Array, end: Array, shares: Array) -> Array:
        inner = np.sinh(np.arcsinh(start) * (1 - shares) + np.arcsinh(end) * shares)
        return np.where(shares == 0, start, np.where(shares == 1, end, inner))

    start, end = np.maximum(lower, -1e12), np.minimum(upper, 1e12)
    shares = along(np.linspace(0, 1, 33))
    for _ in range(12):
        logs = np.nan_to_num(log_factor(grid(start, end, shares)), nan=-np.inf)
        matters = logs >= logs.max(axis, keepdims=True) - _DEPTH
        first = np.where(matters, shares, 1).min(axis, keepdims=True)
        last = np.where(matters, shares, 0).max(axis, keepdims=True)
        start, end = (grid(start, end, share.clip(0, 1)) for share in (first - 1 / 32, last + 1 / 32))

    panel, place = map(along, np.divmod(np.arange(float(NODES)), NODES // _PANELS))
    left, right = grid(start, end, panel / _PANELS), grid(start, end, (panel + 1) / _PANELS)
    t = (place + phases - NODES // _PANELS / 2) * _STEP
    from_left, from_right = expit(np.pi * np.sinh(t)), expit(-np.pi * np.sinh(t))
    x = np.where(t < 0, left + (right - left) * from_left, right - (right - left) * from_right)
    weights = (right - left) * _STEP * np.pi * np.cosh(t) * from_left * from_right
    # A node may round onto an end, where the integrand can be singular, or lie where the Gaussian factor is 0.
    counts = (x > lower) & (x < upper) & (log_factor(x) > -700)
    return np.asarray(np.where(counts, weights * integrand(x), 0).sum(axis, keepdims=True))
