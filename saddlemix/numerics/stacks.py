"""Stacks of small matrices, as the modules for many outputs hold everything.

The last three axes are the site, the row and the column. A vector is a column, a number is 1 × 1, and what has
no site has that axis of length 1. Axes for directions and points come first.
"""

from collections.abc import Callable

import numpy as np

from saddlemix.arrays import Array

_LEAST_EIGENVALUE = 1e-12  # of the largest, so that a square root has an inverse


def total(stack: Array) -> Array:
    summed: Array = stack.sum(axis=-3, keepdims=True)
    return summed


def mixed(loadings: Array, stack: Array) -> Array:
    """Σ_g loadings[k, g]·stack[g], at each site k."""
    product = loadings @ stack.reshape(*stack.shape[:-2], -1)
    return np.asarray(product.reshape(*product.shape[:-1], *stack.shape[-2:]))


def trace(stack: Array) -> Array:
    traces: Array = np.einsum("...aa->...", stack)[..., None, None]
    return traces


def shifted(stack: Array, number: Array | float) -> Array:
    return stack + number * np.eye(stack.shape[-1])


def symmetric(stack: Array) -> Array:
    return (stack + stack.mT) / 2


def inverse(stack: Array) -> Array:
    """NaN where there is none: one singular point must not sink the others."""
    if stack.shape[-1] == 1:
        return 1 / stack
    try:
        return np.asarray(np.linalg.inv(stack), dtype=float)
    except np.linalg.LinAlgError:
        return inverse(np.where(np.linalg.slogdet(stack).sign[..., None, None] == 0, np.nan, stack))


def sandwich(moment: Array, middle: Array) -> Array:
    """E[A·middle·B], from the mean of the outer product of A and B."""
    *_, rows, inner_rows, inner_columns, columns = moment.shape
    table = np.moveaxis(moment, -1, -3).reshape(*moment.shape[:-4], rows * columns, inner_rows * inner_columns)
    # The directions, which come first in `middle`, become the columns of one product.
    product = np.moveaxis(table @ np.moveaxis(middle.reshape(*middle.shape[:-2], -1), 0, -1), -1, 0)
    return np.asarray(product.reshape(*product.shape[:-1], rows, columns))


def eigen(stack: Array) -> tuple[Array, Array]:
    """The eigenvalues, as rows, and eigenvectors of symmetric matrices. NaN gives NaN."""
    if stack.shape[-1] == 1:
        return stack, np.ones_like(stack)
    known = np.isfinite(stack).all(axis=(-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(known, stack, 0))
    return np.where(known, values[..., None, :], np.nan), vectors


def spectral(function: Callable[[Array], Array], stack: Array) -> Array:
    """A function of symmetric matrices."""
    values, vectors = eigen(stack)
    return np.asarray((vectors * function(values)) @ vectors.mT)


def square_root(stack: Array) -> Array:
    return spectral(lambda values: np.sqrt(np.maximum(values, _LEAST_EIGENVALUE * values[..., -1:])), stack)


def root_change(root: Array, change: Array) -> Array:
    """The change in a symmetric square root, from that in its square."""
    values, vectors = eigen(root)
    moved: Array = vectors @ ((vectors.mT @ change @ vectors) / (values + values.mT)) @ vectors.mT
    return moved


def positive_root(a: Array, b: Array, c: Array) -> Array:
    """The positive root of a·x² + b·x + c, for a > 0 > c, free of cancellation."""
    half_sum = (np.abs(b) + np.hypot(b, 2 * np.sqrt(a) * np.sqrt(-c))) / 2
    return np.asarray(np.where(b > 0, -c / half_sum, half_sum / a))


def solve_at_nodes(matrix: Array, right: Array) -> Array:
    """Positive definite systems (case, row, column, node). Elimination over whole rows of nodes beats LAPACK."""
    size = matrix.shape[1]
    rows = np.concatenate([matrix, right], axis=2)
    for i in range(size):
        column = rows[:, i, i + 1 : size].copy()
        rows[:, i, i + 1 :] /= rows[:, i, i, None]
        for j in range(i + 1, size):  # the lower triangle is never needed
            rows[:, j, j:] -= column[:, j - i - 1, None] * rows[:, i, j:]
    solution = rows[:, :, size:]
    for i in range(size - 1, 0, -1):
        solution[:, :i] -= rows[:, :i, i, None] * solution[:, None, i]
    return solution
