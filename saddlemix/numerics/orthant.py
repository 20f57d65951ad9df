"""The probability that a Gaussian vector of scores picks a given class.

That is the orthant probability P(X < limits) of the standardised leads of the other classes over it.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtr, ndtri, owens_t

from saddlemix.arrays import Array

ROUNDING = 1e-13
CERTAIN = 40.0  # standard deviations, past which a normal tail underflows
MAX_EXACT_RIVALS = 6
SOBOL_POINTS = 2**15


def pick_probability(
    mean: ArrayLike, covariance: ArrayLike, choice: ArrayLike, exact_rivals: int = MAX_EXACT_RIVALS
) -> Array:
    """P(score `choice` is the largest), for scores drawn from N(mean, covariance).

    `mean` (…, L), `covariance` (…, L, L) and the integers `choice` (…) broadcast over their leading axes.
    The covariance may be singular, and scores that are always equal share their wins. NaN gives NaN.

    The absolute error is under 1e-8 for L ≤ 7, and for any L if the scores are independent up to a common
    shift, as exchangeable ones are. Otherwise fixed Sobol points give 1e-5 to 1e-4.
    A lower `exact_rivals` turns to those sooner, which is much quicker at L = 6 and 7.
    """
    means, covariances = np.asarray(mean, dtype=float), np.asarray(covariance, dtype=float)
    size = means.shape[-1]
    shape = np.broadcast_shapes(means.shape[:-1], covariances.shape[:-2], np.shape(choice))
    batch = shape or (1,)
    means = np.broadcast_to(means, (*batch, size))
    covariances = np.broadcast_to(covariances, (*batch, size, size))
    choices = np.broadcast_to(np.asarray(choice), batch)

    result = np.full(batch, np.nan)
    known = np.flatnonzero(np.isfinite(means.sum(-1) + covariances.sum((-1, -2))))
    chunk = max(1, 2**20 // size**2)
    for start in range(0, len(known), chunk):
        at = np.unravel_index(known[start : start + chunk], batch)
        limits, correlation, ties = _standardised_leads(means[at], covariances[at], choices[at])
        if size <= 3:
            chances = _plackett(limits, correlation)
        else:
            chances = np.array([_orthant(*one, exact_rivals) for one in zip(limits, correlation, strict=True)])
        result[at] = chances / (1 + ties)
    return result.clip(0, 1).reshape(shape)


def _standardised_leads(mean: Array, covariance: Array, choice: Array) -> tuple[Array, Array, Array]:
    """The limits and correlations of the rivals' leads, and the number of rivals that always tie."""
    count, size = mean.shape
    row, own = np.arange(count)[:, None], choice.astype(int)[:, None]
    rivals = (own + np.arange(1, size)) % size
    gap = mean[row, own] - mean[row, rivals]
    shared = covariance[row, own, rivals]
    leads = covariance[row[..., None], rivals[:, :, None], rivals[:, None, :]]
    leads = leads - shared[:, :, None] - shared[:, None, :] + covariance[row, own, own][..., None]

    variance = np.diagonal(leads, axis1=1, axis2=2)
    fixed = variance <= ROUNDING * (covariance[row, own, own] + covariance[row, rivals, rivals])
    tied = fixed & (np.abs(gap) <= ROUNDING * np.abs(mean[row, own]))
    inverse = 1 / np.sqrt(np.where(fixed, np.inf, variance))
    limits = np.where(fixed, np.where(tied | (gap > 0), CERTAIN, -CERTAIN), gap * inverse)
    correlation = (leads * inverse[:, :, None] * inverse[:, None, :]).clip(-1, 1)
    correlation[:, np.arange(size - 1), np.arange(size - 1)] = 1
    return limits.clip(-CERTAIN, CERTAIN), correlation, tied.sum(1, dtype=float)


def below_all(limits: Array, correlation: Array) -> float:
    """P(X < limits), for standard normals with these correlations."""
    if len(limits) > 2:
        return _orthant(limits, correlation, MAX_EXACT_RIVALS)
    return float(_plackett(limits, correlation.clip(-1, 1)) if len(limits) == 2 else ndtr(limits[0]))


def _orthant(limits: Array, correlation: Array, exact_rivals: int) -> float:
    """One orthant of three or more dimensions, by the best method that applies."""
    # With one common factor, correlation[i, j] = loading[i]·loading[j].
    first, second, third = correlation[0, 1], correlation[0, 2], correlation[1, 2]
    if min(first, second, third) > 0:
        anchor = np.sqrt(first * second / third)
        loadings = np.append(anchor, correlation[0, 1:] / anchor)
        misfit = correlation - np.outer(loadings, loadings)
        np.fill_diagonal(misfit, 0)
        if np.abs(misfit).max() < 1e-9 and np.abs(loadings).max() < 0.9999:
            return _one_factor(limits, loadings)
    if len(limits) <= exact_rivals:
        return float(_plackett(limits, correlation, 160 if len(limits) <= 4 else 64))
    return _genz(limits, correlation)


def _one_factor(limits: Array, loadings: Array) -> float:
    """The variables are independent given the factor, which the trapezoid rule integrates."""
    rest = np.sqrt(1 - loadings**2)
    step = 0.2 * rest.min()
    factor = np.arange(-9, 9, step)
    inside = log_ndtr((limits - factor[:, None] * loadings) / rest).sum(1)
    return float(np.exp(inside - factor**2 / 2).sum() * step / np.sqrt(2 * np.pi))


def bivariate(h: Array, k: Array, r: Array) -> Array:
    """Owen's formula for P(X < h, Y < k) at correlation r."""
    h, k = np.where(np.abs(h) < 1e-100, 1e-100, h), np.where(np.abs(k) < 1e-100, 1e-100, k)
    root = np.sqrt(np.maximum((1 - r) * (1 + r), 1e-100))
    wedges = owens_t(h, (k - r * h) / (h * root)) + owens_t(k, (h - r * k) / (k * root))
    general = (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - wedges
    return np.select([r >= 1, r <= -1], [ndtr(np.minimum(h, k)), (ndtr(h) - ndtr(-k)).clip(0)], general)


@cache
def _path_rule(count: int) -> tuple[Array, Array]:
    """Nodes for 1 − t on (0, 1), crowded toward t = 1, where a singular matrix is reached."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    u = (nodes + 1) / 2
    return u**6, 3 * u**5 * weights


def _plackett(limits: Array, correlation: Array, nodes: int = 160) -> Array:
    """Batched orthants, by Plackett's identity along the path from independence, (1 − t)·I + t·correlation.

    The derivative in a correlation is that pair's density at its limits, times the orthant of the rest.
    """
    size = limits.shape[-1]
    if size == 2:
        return bivariate(limits[..., 0], limits[..., 1], correlation[..., 0, 1])
    total: Array = ndtr(limits).prod(-1)
    left, weights = _path_rule(nodes)
    for i, j in zip(*np.triu_indices(size, 1), strict=True):
        rest = np.delete(np.arange(size), [i, j])
        target, h, k = correlation[..., i, j, None], limits[..., i, None], limits[..., j, None]
        # The pair's sum and difference are independent, and their variances suffer no cancellation.
        density, shifted = target / np.pi, limits[..., None, rest]
        t = (1 - left)[:, None]
        others = correlation[..., None, rest[:, None], rest]
        covariance = t[..., None] * others + left[:, None, None] * np.eye(size - 2)
        for sign in (1, -1):
            variance = 2 * (1 + sign * target - sign * target * left)
            value = h + sign * k
            link = t * (correlation[..., None, i, rest] + sign * correlation[..., None, j, rest])
            density = density * np.exp(-(value**2) / (2 * variance)) / np.sqrt(variance)
            shifted = shifted - link * (value / variance)[..., None]
            covariance = covariance - link[..., :, None] * link[..., None, :] / variance[..., None, None]
        spread = np.sqrt(np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 1e-30))
        given = (covariance / spread[..., :, None] / spread[..., None, :]).clip(-1, 1)
        inner = _plackett((shifted / spread).clip(-CERTAIN, CERTAIN), given, nodes)
        total = total + (density * inner) @ weights
    return total


@cache
def _sobol(dimension: int) -> Array:
    from scipy.stats import qmc  # slow to import, and seldom needed

    return np.ascontiguousarray(qmc.Sobol(dimension, rng=0).random(SOBOL_POINTS).T)


def _genz(limits: Array, correlation: Array) -> float:
    """Genz's separation of variables, tightest limit first, with dependent variables as further bounds."""
    size = len(limits)
    uniform = _sobol(size)
    factor, draws = np.zeros((size, size)), np.zeros((size, SOBOL_POINTS))
    inside, typical = np.ones(SOBOL_POINTS), np.zeros(size)
    remaining, free = correlation.copy(), np.arange(size)
    for column in range(size):
        spread = np.sqrt(remaining[free, free])
        pivot = np.argmin((limits - factor @ typical)[free] / spread)
        factor[:, column] = remaining[:, free[pivot]] / spread[pivot]
        remaining -= np.outer(factor[:, column], factor[:, column])
        settled = remaining[free, free] < 1e-10
        rows, free = free[settled], free[~settled]

        slopes = factor[rows, column]
        bounds = (limits[rows, None] - factor[rows, :column] @ draws[:column]) / slopes[:, None]
        low = ndtr(bounds[slopes < 0].max(0, initial=-np.inf))
        mass = (ndtr(bounds[slopes > 0].min(0)) - low).clip(0)
        inside *= mass
        if not len(free):
            break
        draws[column] = ndtri((low + uniform[column] * mass).clip(1e-300, 1 - 1e-16))
        typical[column] = draws[column].mean()
    return float(inside.mean())
