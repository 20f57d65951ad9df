"""The linear algebra that the generated dense modules are given.

Arrays are stacks (point, site, row, column). The means and covariances have no axis for points. A large vector
joins the rows of W, so a large matrix has a d × d block for each pair of outputs.
"""

import numpy as np
from scipy.linalg import lapack

from saddlemix.arrays import Array

_BLOCK = 128  # rows of a symmetric product that are formed together


def combined(small: Array, large: Array) -> Array:
    """Σ_g small[g] ⊗ large[g]."""
    (points, sites, rows, columns), (_, height, width) = small.shape, large.shape
    blocks = small.reshape(points, sites, -1).mT @ large.reshape(sites, -1)
    return blocks.reshape(points, rows, columns, height, width).swapaxes(2, 3).reshape(points, 1, rows * height, -1)


def contracted(matrix: Array, large: Array) -> Array:
    """The inner product of each block of `matrix` with large[g]."""
    points, (sites, height, width) = len(matrix), large.shape
    rows, columns = matrix.shape[-2] // height, matrix.shape[-1] // width
    blocks = matrix.reshape(points, rows, height, columns, width).swapaxes(2, 3).reshape(points, rows * columns, -1)
    return (large.reshape(sites, -1) @ blocks.mT).reshape(points, sites, rows, columns)


def resolvent(matrix: Array, shift: Array) -> Array:
    """(matrix + diag(shift))⁻¹, or NaN where that is not positive definite."""
    result = matrix.copy()
    np.einsum("...aa->...a", result)[...] += shift[..., 0]
    for each in result[:, 0]:  # its transpose is in Fortran's order, so LAPACK works in place
        if lapack.dpotrf(each.T, overwrite_a=True)[1] or lapack.dpotri(each.T, overwrite_c=True)[1]:
            each[...] = np.nan
    return _mirrored(result)


def congruent(outer: Array, middle: Array) -> Array:
    """outer·middle·outer, for symmetric matrices."""
    result = outer @ middle
    for start in range(0, result.shape[-1], _BLOCK):
        rows = slice(start, start + _BLOCK)
        result[..., rows, : rows.stop] = result[..., rows, :] @ outer[..., : rows.stop]
    return _mirrored(result)


def single_congruent(outer: Array, middle: Array, tolerance: float) -> Array:
    """The same at twice the speed, unless single precision misses this relative tolerance on a probe."""
    result = congruent(outer.astype(np.float32), middle.astype(np.float32)).astype(float)
    scales = np.sqrt(np.abs(np.einsum("...aa->...a", result)))[..., None]
    probe = np.random.default_rng(0).normal(size=scales.shape) / scales
    error = (result @ probe - outer @ (middle @ (outer @ probe))) / scales
    return result if np.sqrt(np.mean(error**2)) < tolerance else congruent(outer, middle)


def inner(left: Array, right: Array) -> Array:
    products: Array = np.vecdot(*(side.reshape(*side.shape[:-2], -1) for side in (left, right)))[..., None, None]
    return products


def dots(left: Array, right: Array) -> Array:
    """The inner product of every vector on the left with every vector on the right, as one matrix."""
    return (left[..., 0] @ right[..., 0].mT)[:, None]


def probed(covariances: Array, response: Array, probes: Array | None = None) -> Array:
    """(Σ_g Z)ᵀ for a factor ZZᵀ of the response. A few `probes` with a mean square of I make Z narrow."""
    factor: Array = np.array([lapack.dpotrf(each.T, lower=True)[0] for each in response[:, 0]])
    factor = factor if probes is None else factor @ probes
    return factor.mT[:, None] @ covariances


def pair_traces(images: Array, matrix: Array) -> Array:
    """tr(Σ_g ZZᵀ Σ_h matrix), from the result of `probed`."""
    points, sites, _, size = images.shape
    weighted = images.reshape(points, -1, size) @ matrix[:, 0]
    return (weighted.reshape(points, sites, -1) @ images.reshape(points, sites, -1).mT)[:, None]


def _mirrored(stack: Array) -> Array:
    """Copy the lower triangle to the upper one, in place."""
    for start in range(0, stack.shape[-1], _BLOCK):
        rows = slice(start, start + _BLOCK)
        lower = stack[..., rows, rows]
        stack[..., rows, rows] = np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.mT)
        stack[..., :start, rows] = stack[..., rows, :start].mT
    return stack


OPERATIONS = {
    operation.__name__: operation
    for operation in (combined, contracted, resolvent, congruent, inner, dots, probed, pair_traces)
}
