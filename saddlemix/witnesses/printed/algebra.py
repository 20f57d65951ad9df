"""Operations on arrays whose last two axes are a row and a column. A number is 1 × 1, and a vector is a column."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.special import erfc

from saddlemix.arrays import Array
from saddlemix.numerics.orthant import pick_probability
from saddlemix.witnesses.printed.tree import Unreadable

_SINGULAR = 1e-13  # of the largest singular value: a direction that the matrix does not live on


def is_number(value: Array) -> bool:
    return value.shape[-2:] == (1, 1)


def _is_square(value: Array) -> bool:
    return bool(value.shape[-1] == value.shape[-2] > 1)


def add(left: Array, right: Array) -> Array:
    """A number stands for that multiple of the identity beside a square matrix, and for each entry beside a vector."""
    if is_number(right) and not is_number(left):
        left, right = right, left
    if is_number(left):
        return (left * np.eye(right.shape[-1]) if _is_square(right) else left) + right
    if left.shape[-2:] != right.shape[-2:]:
        raise Unreadable(f"matrices of the shapes {left.shape[-2:]} and {right.shape[-2:]} are added")
    return left + right


def multiply(left: Array, right: Array) -> Array:
    if is_number(left) or is_number(right) or left.shape[-1] == right.shape[-2] == 1:
        return left * right
    if left.shape[-1] == right.shape[-1] == 1 and left.shape[-2] == right.shape[-2]:
        raise Unreadable("two vectors are multiplied")
    if left.shape[-1] != right.shape[-2]:
        raise Unreadable(f"matrices of the shapes {left.shape[-2:]} and {right.shape[-2:]} are multiplied")
    return np.asarray(left @ right)


def _divide(left: Array, right: Array) -> Array:
    if not is_number(right):
        raise Unreadable("a matrix is a denominator")
    return left / right


def _on_entries(of_vectors: Callable[..., Array], otherwise: Callable[..., Array], left: Array, right: Array) -> Array:
    return (of_vectors if left.shape[-1] == right.shape[-1] == 1 else otherwise)(left, right)


def _power(base: Array, exponent: Array) -> Array:
    if not _is_square(base):
        return base**exponent
    if not np.isfinite(base).all():
        return base * np.nan
    if (power := exponent.item()) % 1:
        values, vectors = np.linalg.eigh(base)
        return np.asarray((vectors * values.clip(0)[..., None, :] ** power) @ vectors.mT)
    whole = base if power > 0 else np.linalg.pinv(base, _SINGULAR)
    return np.asarray(np.linalg.matrix_power(whole, abs(int(power))), dtype=float)


def _trace(matrix: Array) -> Array:
    if matrix.shape[-1] != matrix.shape[-2]:
        raise Unreadable("the trace of a matrix that is not square is taken")
    return np.asarray(np.einsum("...aa->...", matrix))[..., None, None]


def partial_trace(matrix: Array, d: int) -> Array:
    """Over the second factor of a Kronecker product, which has `d` rows."""
    blocks = matrix.reshape(*matrix.shape[:-2], matrix.shape[-2] // d, d, -1, d)
    return np.asarray(np.einsum("...apbp->...ab", blocks))


def feature_norms(vector: Array, d: int) -> Array:
    """Of a vector that joins rows of `d` entries: the norm of each column. A number stands for a norm."""
    if is_number(vector):
        return np.abs(vector)
    return np.asarray(np.linalg.norm(vector.reshape(*vector.shape[:-2], -1, d), axis=-2))[..., None]


def _kron(left: Array, right: Array) -> Array:
    blocks = left[..., :, None, :, None] * right[..., None, :, None, :]
    return blocks.reshape(*blocks.shape[:-4], left.shape[-2] * right.shape[-2], -1)


def _wrong(mean: Array, covariance: Array, target: Array) -> Array:
    """The chance that Gaussian scores miss the class of `target`. One output has the scores −h and h."""
    if is_number(target):
        signs = np.array([[-1.0], [1.0]])
        mean, covariance, target = signs * mean, signs * covariance * signs.T, signs * target
    mean = mean + 0 * target
    if covariance.any():
        spread = add(covariance, np.zeros((target.shape[-2],) * 2))
        return 1 - pick_probability(mean[..., 0], spread, target[..., 0].argmax(axis=-1))[..., None, None]
    best = mean >= mean.max(axis=-2, keepdims=True) - 1e-9 * np.abs(mean).max(axis=-2, keepdims=True)
    own = target == target.max(axis=-2, keepdims=True)
    return np.asarray(1 - (best & own).sum(axis=-2, keepdims=True) / best.sum(axis=-2, keepdims=True))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": add,
    "-": lambda left, right: add(left, -right),
    "*": multiply,
    "/": _divide,
    "**": _power,
    "sqrt": lambda base: _power(base, np.array(0.5)),
    "negative": np.negative,
    "transpose": np.matrix_transpose,
    "tr": _trace,
    "kron": _kron,
    "wrong": _wrong,
    "Max": lambda *values: reduce(np.maximum, values),
    "Min": lambda *values: reduce(np.minimum, values),
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "!=": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
    "Abs": np.abs,
    "Heaviside": lambda value: np.heaviside(value, 0.5),
    "erfc": erfc,
    **{name: getattr(np, name) for name in ("exp", "log", "cosh", "sinh", "tanh")},
}
# Inside a sum over a vector's entries.
ON_ENTRIES = OPERATIONS | {
    "*": partial(_on_entries, np.multiply, multiply),
    "/": partial(_on_entries, np.divide, _divide),
}
