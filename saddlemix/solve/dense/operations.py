"""The linear algebra that the generated dense modules are given.

Arrays are stacks (point, site, row, column). The means and covariances have no axis for points. A large vector
joins the rows of W, so a large matrix has a d × d block for each pair of outputs.
"""

import numpy as np
from scipy.linalg import lapack

from saddlemix.arrays import Array
from saddlemix.numerics.stacks import total

_BLOCK = 128  # rows of a symmetric product that are formed together
_BRIDGE_VALUES = 2**22  # in one batch of rows


def combined(small: Array, large: Array) -> Array:
    """Σ_g small[g] ⊗ large[g]."""
    (*lead, sites, rows, columns), (_, height, width) = small.shape, large.shape
    blocks = small.reshape(*lead, sites, -1).mT @ large.reshape(sites, -1)
    return np.asarray(
        blocks.reshape(-1, rows, columns, height, width).swapaxes(2, 3).reshape(*lead, 1, rows * height, -1)
    )


def contracted(matrix: Array, large: Array) -> Array:
    """The inner product of each block of `matrix` with large[g]."""
    lead, (sites, height, width) = matrix.shape[:-3], large.shape
    rows, columns = matrix.shape[-2] // height, matrix.shape[-1] // width
    blocks = matrix.reshape(-1, rows, height, columns, width).swapaxes(2, 3).reshape(*lead, rows * columns, -1)
    return np.asarray((large.reshape(sites, -1) @ blocks.mT).reshape(*lead, sites, rows, columns))


def acting(small: Array, large: Array, vector: Array) -> Array:
    """combined(small, large) @ vector."""
    return total(small @ (_rows(vector, large) @ large)).reshape(*small.shape[:-3], 1, -1, 1)


def between(left: Array, right: Array, large: Array) -> Array:
    """contracted(left @ right.mT, large), for vectors of which one has no directions."""
    if left.ndim < right.ndim:
        return between(right, left, large).mT
    product: Array = _rows(left, large) @ (large @ _rows(right, large).mT)
    return product


def bridge(left: Array, right: Array, large: Array) -> Array:
    """The matrix that takes any X to contracted(left @ combined(X, large) @ right, large), for `across`.

    Its entries are tr(large[g]·left[a, c]·large[h]·right[e, b]), so it costs only a few products of large matrices.
    """
    points, (sites, d, _) = len(left), large.shape
    size = left.shape[-1] // d
    blocks = [side.reshape(points, 1, size, d, size, d).swapaxes(3, 4) for side in (left, right)]
    count = sites * size**2
    traces, step = np.zeros((points, count, count)), max(_BRIDGE_VALUES // (points * count * d), 1)
    for rows in (slice(start, start + step) for start in range(0, d, step)):
        first, second = large[:, None, None, rows] @ blocks[0], blocks[1][..., rows, :] @ large[:, None, None]
        traces += first.reshape(points, count, -1) @ second.reshape(points, count, -1).mT
    by_index = traces.reshape(points, *(sites, size, size) * 2)  # g, a, c, then h, b, e
    return by_index.transpose(0, 4, 3, 6, 1, 2, 5).reshape(points, count, count)


def across(matrix: Array, small: Array) -> Array:
    """The directions, which come first, become the rows of one product."""
    return np.asarray((small.reshape(*small.shape[:2], -1).swapaxes(0, 1) @ matrix).swapaxes(0, 1).reshape(small.shape))


def sample_mean(left: Array, right: Array | None = None) -> Array:
    """Of the columns, or of their outer products."""
    mean: Array = left.mean(axis=-1, keepdims=True) if right is None else left @ right.mT / left.shape[-1]
    return mean


def _rows(vector: Array, large: Array) -> Array:
    return vector.reshape(*vector.shape[:-2], -1, large.shape[-1])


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
    return np.asarray((left[..., 0] @ right[..., 0].mT)[:, None])


def probed(covariances: Array, response: Array, probes: Array | None = None) -> Array:
    """(Σ_g Z)ᵀ for a factor ZZᵀ of the response. A few `probes` with a mean square of I make Z narrow."""
    factor: Array = np.array([lapack.dpotrf(each.T, lower=True)[0] for each in response[:, 0]])
    factor = factor if probes is None else factor @ probes
    return np.asarray(factor.mT[:, None] @ covariances)


def pair_traces(images: Array, matrix: Array) -> Array:
    """tr(Σ_g ZZᵀ Σ_h matrix), from the result of `probed`."""
    points, sites, _, size = images.shape
    weighted = images.reshape(points, -1, size) @ matrix[:, 0]
    return np.asarray((weighted.reshape(points, sites, -1) @ images.reshape(points, sites, -1).mT)[:, None])


def _mirrored(stack: Array) -> Array:
    """Copy the lower triangle to the upper one, in place."""
    for start in range(0, stack.shape[-1], _BLOCK):
        rows = slice(start, start + _BLOCK)
        lower = stack[..., rows, rows]
        stack[..., rows, rows] = np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.mT)
        stack[..., :start, rows] = stack[..., rows, :start].mT
    return stack


_FOR_JACOBIANS = dots, probed, pair_traces, acting, between, bridge, across, sample_mean
OPERATIONS = {each.__name__: each for each in (combined, contracted, resolvent, congruent, inner, *_FOR_JACOBIANS)}


def as_sites(means: Array) -> Array:
    """A matrix with a column for each mean as a stack of those columns, or back."""
    return means.swapaxes(-3, -1)
