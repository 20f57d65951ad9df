"""Gaussian nodes, batched minimisation and a fixed-point search. Nothing here knows the theorem."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from saddlemix.arrays import Array, Indices

Drift = Callable[[Array], Array]
TOLERANCE = 1e-9
SOBOL_ACCURACY = 1e-4  # the typical error of an observable that rests on `sobol_rule`
SAMPLES = 2**13
STEP_SAMPLES = 2**16  # a step function needs many more nodes
ROUGH_SAMPLES = 2**10  # enough for a Jacobian
MAX_STEPS = 120
SOLVED = 1e-13  # the relative residual of a minimum


def matrix_function(function: Callable[[Array], Array], matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray((vectors * function(values)[..., None, :]) @ vectors.mT)


def square_root(matrices: Array) -> Array:
    return matrix_function(lambda values: np.sqrt(values.clip(0)), matrices)


def inverse_root(matrices: Array) -> Array:
    """On the directions that they do not take to 0."""
    return matrix_function(lambda values: np.where(values > 1e-12 * values[..., -1:], values**-0.5, 0), matrices)


@cache
def sobol_rule(dimension: int, count: int) -> tuple[Array, Array]:
    """Seeded nodes and weights for a standard normal, adjusted to its exact first three moments."""
    half = ndtri(qmc.Sobol(dimension, rng=0).random(count // 2) + 2.0**-31)
    nodes = np.vstack([half, -half])
    return nodes @ np.linalg.inv(square_root(nodes.T @ nodes / count)), np.full(count, 1 / count)


@cache
def smooth_rule(dimension: int, samples: int) -> tuple[Array, Array]:
    """Nodes and weights for smooth integrands: the trapezoid rule on a ball while that is affordable."""
    if dimension > 3 or samples < SAMPLES:
        return sobol_rule(dimension, samples)
    axis = np.linspace(-6.5, 6.5, (1001, 61, 27)[dimension - 1])
    nodes = np.stack(np.meshgrid(*[axis] * dimension), -1).reshape(-1, dimension)
    nodes = nodes[(nodes**2).sum(1) <= 6.5**2]
    density = np.exp(-(nodes**2).sum(1) / 2)
    return nodes, density / density.sum()


def minimise_rows(newton: Callable[[Array, Indices], tuple[Array, Array, Array]], start: Array) -> Array:
    """Minimise a convex function for each row, by Newton steps that are halved until they descend.

    `newton(x, rows)` gives the values, the steps, and the relative residuals. Failed rows are NaN.
    """
    x, rows = start.copy(), np.arange(len(start))
    value, step, residual = newton(x, rows)
    for _ in range(400):
        rows = rows[residual[rows] > SOLVED]
        if not len(rows):
            break
        trial = x[rows] + step[rows]
        new_value, new_step, new_residual = newton(trial, rows)
        better = new_value <= value[rows] + 1e-13 * (1 + np.abs(value[rows]))
        step[rows] /= 2
        moved = rows[better]
        x[moved], value[moved], step[moved] = trial[better], new_value[better], new_step[better]
        at_rounding = (residual[moved] < 1e-10) & (new_residual[better] >= residual[moved])
        residual[moved] = np.where(at_rounding, 0, new_residual[better])
    x[~(residual < 1e-10)] = np.nan
    return x


def steady_state(drift: Drift, x: Array, rough: Drift | None = None) -> Array | None:
    """Follow dx/dt = drift(x) to rest by implicit Euler steps, which lengthen into Newton's method.

    A cheaper, `rough` drift gives the Jacobian for as long as that predicts the steps well.
    """
    velocity, time_step = drift(x), 0.5
    for _ in range(MAX_STEPS):
        speed = np.linalg.norm(velocity)
        if not speed > TOLERANCE / 1e4:
            break
        if rough:
            basis, jacobian = _krylov(rough, x, rough(x), velocity, time_step)
        if not rough or not np.isfinite(jacobian).all():
            basis, jacobian = _krylov(drift, x, velocity, velocity, time_step)
        while time_step > 1e-6 and np.isfinite(jacobian).all():
            step = _implicit_step(jacobian, time_step)[0] @ basis * speed
            arrived = drift(x + step)
            surprise = np.linalg.norm(arrived - step / time_step) / speed
            if surprise < 0.8 or speed < TOLERANCE:
                break
            time_step /= 4
            if rough and (speed < 0.1 or time_step < 0.01):
                break
        else:
            break
        if rough and not surprise < (0.25 if speed < 0.1 else 0.8):
            rough = None
            continue
        if speed < TOLERANCE:  # that was a last step to polish the result
            return x + step if np.linalg.norm(arrived) < speed else x
        x, velocity = x + step, arrived
        time_step *= np.clip(0.5 / (surprise + 1e-9), 0.7, 30)
    return x if np.linalg.norm(velocity) < TOLERANCE else None


def _krylov(drift: Drift, x: Array, here: Array, velocity: Array, time_step: float) -> tuple[Array, Array]:
    """Arnoldi's basis and projected Jacobian, by finite differences, grown until they give a good step."""
    size, speed = min(len(x), 40), np.linalg.norm(velocity)
    basis, jacobian = np.zeros((size + 1, len(x))), np.zeros((size + 1, size))
    basis[0] = velocity / speed
    for k in range(1, size + 1):
        image = (drift(x + 1e-7 * basis[k - 1]) - here) / 1e-7
        for _ in range(2):
            overlaps = basis[:k] @ image
            image -= overlaps @ basis[:k]
            jacobian[:k, k - 1] += overlaps
        jacobian[k, k - 1] = length = np.linalg.norm(image)
        if not length > 1e-8 or _implicit_step(jacobian[: k + 1, :k], time_step)[1] < np.clip(speed, 1e-4, 0.01):
            break
        basis[k] = image / length
    return basis[:k], jacobian[: k + 1, :k]


def _implicit_step(jacobian: Array, time_step: float) -> tuple[Array, float]:
    """The least-squares solution of (1/time_step − jacobian)·step = e₁, and its misfit."""
    matrix, unit = np.eye(*jacobian.shape) / time_step - jacobian, np.eye(len(jacobian))[0]
    step = np.linalg.lstsq(matrix, unit)[0]
    return step, float(np.linalg.norm(matrix @ step - unit))
