"""Special functions, and the moments of a truncated normal, accurate far into the tails."""

from typing import NamedTuple

import numpy as np
from numpy import exp, log, pi, sinh, sqrt
from scipy.special import erfcx, expit, log_ndtr, ndtr

from saddlemix.arrays import Array

_FAR = 8.0  # beyond this edge, the variance of a tail would lose four digits to cancellation
_NARROW = 0.5  # likewise for an interval over which the log-density changes by less than this
_PEAK, _ROOT_HALF = (2 / pi) ** 0.5, 0.5**0.5
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


sigmoid = expit


def softplus(x: Array) -> Array:
    value: Array = np.maximum(x, 0) + np.log1p(exp(-np.abs(x)))
    return value


def log_cosh(x: Array) -> Array:
    size = np.abs(x)
    near_zero = np.log1p(2 * sinh(np.minimum(size, 1) / 2) ** 2)
    value: Array = np.where(size < 1, near_zero, size + softplus(-2 * size) - log(2))
    return value


def normal_tail(edge: Array) -> Array:
    tail: Array = ndtr(-edge)
    return tail


class Truncated(NamedTuple):
    """A standard normal on an interval: its chance, and its mean and variance given that it is there.

    `shift` is the mean less the interval's point nearest to 0, free of the cancellation in that difference.
    """

    mass: Array
    mean: Array
    shift: Array
    variance: Array


def above(edge: Array) -> Truncated:
    """The standard normal beyond `edge`."""
    edge = np.atleast_1d(edge)  # a constant, where the field is centred on a knot
    mean = _PEAK / erfcx(edge * _ROOT_HALF)
    shift = mean - np.maximum(edge, 0)
    variance = 1 - mean * (mean - edge)
    far = edge > _FAR
    if np.count_nonzero(far):
        # Laplace's continued fraction gives the ratios of successive moments about the edge.
        x, ratio = edge[far], np.zeros(1)
        for order in range(int(6 + 100 / x.min()), 1, -1):
            ratio = order / (x + ratio)
        shift[far] = first = 1 / (x + ratio)
        variance[far] = first * (ratio - first)
    return Truncated(ndtr(-edge), mean, shift, variance)


def between(lower: Array, upper: Array, width: Array) -> Truncated:
    """The standard normal on an interval, whose `width` is given because upper − lower may cancel."""
    side = np.where(lower + upper < 0, -1.0, 1.0)  # mirror it, so that the tail that is cut off is the small one
    near, far = np.maximum(lower, -upper), np.maximum(upper, -lower)
    width = np.maximum(width, 0 * near)
    anchor = np.maximum(near, 0)
    whole, cut = above(near), above(far)
    reach = np.minimum(width, far)  # from the anchor to the far edge
    # The cut tail's share, from the densities: both masses may have underflowed.
    straddling = cut.mass / np.maximum(whole.mass, 0.5)
    one_sided = exp(-reach * (anchor + far) / 2) * whole.mean / cut.mean
    share = np.where(near < 0, straddling, one_sided)
    narrow = width * (1 + far) < _NARROW
    kept = np.where(narrow, 1, 1 - share)
    gap = reach + cut.shift - whole.shift
    mass = whole.mass * kept
    shift = whole.shift - share * gap / kept
    variance = (whole.variance - share * (cut.variance + gap * gap / kept)) / kept
    if np.count_nonzero(narrow):
        mass[narrow], shift[narrow], variance[narrow] = _narrow(near[narrow], width[narrow])
    return Truncated(mass, side * (anchor + shift), side * shift, variance)


def log_mass(lower: Array | float, upper: Array | float, width: Array | float) -> Array:
    """The logarithm of the chance of an interval, long after that chance has underflowed."""
    near, far = np.maximum(lower, -upper), np.maximum(upper, -lower)
    whole: Array = log_ndtr(-near)
    if np.ndim(width) == 0 and width == np.inf:
        return whole
    # The log of the share that lies beyond the far edge is minus the integral of the hazard rate.
    thin = width < 1e-4 * np.maximum(near, 1)
    beyond = np.where(thin, -width * _PEAK / erfcx((near + far) / sqrt(8)), log_ndtr(-far) - whole)
    logarithm: Array = whole + log(-np.expm1(beyond))
    return logarithm


def heaviest(*log_masses: Array) -> Array:
    """The greatest at each point, over segments and sites."""
    stack = np.array(np.broadcast_arrays(*log_masses))
    greatest: Array = stack.reshape(-1, stack.shape[-1]).max(axis=0)
    return greatest


def _narrow(lower: Array, width: Array) -> tuple[Array, Array, Array]:
    offset = np.outer(_NODES, width / 2)
    middle = lower + width / 2
    density = _WEIGHTS[:, None] * exp(-offset * (middle + offset / 2))
    total = density.sum(0)
    drift = (density * offset).sum(0) / total
    variance = (density * (offset - drift) ** 2).sum(0) / total
    mass = exp(-middle * middle / 2) * total * width / sqrt(8 * pi)
    return mass, np.minimum(lower, 0) + width / 2 + drift, variance
