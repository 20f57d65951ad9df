"""Users' numbers, checked at the door."""

import reprlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlemix.errors import InputError

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


def real_array(name: str, value: ArrayLike, *, allow_inf: bool = False) -> Array:
    """A read-only copy of `value` as floats, without NaN."""
    try:
        given = np.asarray(value)
        if value is None or given.dtype.kind not in "iufO":
            raise TypeError
        array = given.astype(np.float64)
    except TypeError, ValueError, OverflowError:
        raise InputError(
            f"{name} must be a real number or a rectangular array of them, not {reprlib.repr(value)}."
        ) from None
    if np.count_nonzero(np.isfinite(array)) < array.size:
        if np.isnan(array).any():
            raise InputError(f"{name} holds NaN. Give a number for every entry.")
        if not allow_inf:
            raise InputError(f"{name} must be finite.")
    array.flags.writeable = False
    return array


def real_number(name: str, value: ArrayLike) -> float:
    array = real_array(name, value)
    if array.ndim:
        raise InputError(f"{name} must be one number, not an array of shape {array.shape}.")
    return float(array)


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def check_workers(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of workers, or -1 for all cores, not {n_jobs!r}.")


def non_negative(name: str, value: ArrayLike, *, allow_inf: bool = False) -> Array:
    array = real_array(name, value, allow_inf=allow_inf)
    if np.count_nonzero(array < 0):
        raise InputError(f"{name} must not be negative, but holds {array.min():g}.")
    return array


def shares(name: str, value: ArrayLike, count: int) -> Array:
    """`count` non-negative numbers that sum to 1."""
    array = non_negative(name, value)
    if array.shape != (count,):
        raise InputError(f"{name} must be a list of {count} numbers, but has shape {array.shape}.")
    total = array.sum()
    if abs(total - 1) > 1e-6:
        raise InputError(f"{name} must sum to 1, not {total:.7g}. Divide them by their sum.")
    normalised: Array = array / total
    return normalised


def precision_of(value: ArrayLike) -> float:
    """The machine epsilon of an array that is coarser than double precision, and otherwise 0."""
    kind = np.asarray(value).dtype
    return float(np.finfo(kind).eps) if kind.kind == "f" and kind.itemsize < 8 else 0.0


def typical(squares: Array) -> float:
    """The lower median of those that are positive, which no single feature can raise."""
    positive = np.sort(squares[squares > 0])
    return float(positive[(len(positive) - 1) // 2]) if positive.size else 0.0


def positive_semidefinite(name: str, matrix: Array, precision: float) -> Array:
    """A symmetric matrix with no negative eigenvalue, up to rounding at the `precision_of` its source."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(f"{name} must be a square matrix, but has shape {matrix.shape}.")
    # Each row is judged in its own unit, or in the typical one if that is larger: a huge one must not excuse the rest.
    diagonal = matrix.diagonal()
    rounding = np.maximum(diagonal, typical(diagonal) or 1e-100) * (max(1e-10, 4 * precision) * len(matrix))
    units = np.sqrt(rounding)
    if np.count_nonzero(matrix - matrix.T > units * units[:, None]):
        raise InputError(f"{name} must be symmetric.")
    try:  # many times faster than the eigenvalues
        np.linalg.cholesky(matrix + np.diag(rounding))
    except np.linalg.LinAlgError:
        direction = np.linalg.eigh(matrix / units / units[:, None])[1][:, 0] / units
        lowest = direction @ matrix @ direction / (direction @ direction)
        raise InputError(
            f"{name} must be positive semi-definite, but has an eigenvalue {lowest:.3g} or less."
        ) from None
    symmetric: Array = (matrix + matrix.T) / 2
    return symmetric
