"""Read single-precision matrices as the singular ones that they were rounded from.

Rounding turns an eigenvalue of 0 into noise of either sign, which double precision would take for a dimension.
"""

import numpy as np

from saddlemix.arrays import Array


def without_rounding(matrix: Array, precision: float) -> Array:
    """A positive semi-definite matrix, with 0 for each eigenvalue that rounding could have made."""
    units = _units(matrix)
    eigenvalues, vectors, noise = _spectrum(matrix / np.outer(units, units), precision)
    if eigenvalues[0] > noise:
        return (matrix + matrix.T) / 2
    root: Array = (vectors * np.sqrt(np.where(eigenvalues > noise, eigenvalues, 0))) * units[:, None]
    root[matrix.diagonal() <= 0] = 0
    return np.asarray(root @ root.T)


def moments_without_rounding(means: Array, covariances: Array, precision: float) -> tuple[Array, Array]:
    """The same for a mixture, whose clusters must agree exactly on the directions in which none of them varies.

    Otherwise rounding in the means would separate the classes perfectly there.
    """
    pooled = covariances.mean(axis=0)
    varying = np.flatnonzero(pooled.diagonal() > 0)
    block, means, covariances = np.ix_(varying, varying), means.copy(), covariances.copy()
    if varying.size:
        units = _units(pooled[block])
        eigenvalues, vectors, noise = _spectrum(pooled[block] / np.outer(units, units), precision)
        null = vectors[:, eigenvalues <= noise]
        reading, writing = null / units[:, None], null.T * units  # a row's components there, and back
        for covariance in covariances:
            part = covariance[block] - covariance[block] @ reading @ writing
            covariance[block] = part - writing.T @ (reading.T @ part)
        components = means[:, varying] @ reading
        for part in (components.mean(axis=0, keepdims=True), components - components.mean(axis=0)):
            if np.abs(part).max(initial=0) ** 2 < noise:  # less than a deviation that rounding would hide
                means[:, varying] -= part @ writing
    return means, np.array([without_rounding(covariance, precision) for covariance in covariances])


def _units(matrix: Array) -> Array:
    """Rounding is relative, so each feature is judged in units of its own deviation."""
    variances = matrix.diagonal()
    return np.sqrt(np.where(variances > 0, variances, variances.max() if variances.max() > 0 else 1))


def _spectrum(correlations: Array, precision: float) -> tuple[Array, Array, float]:
    """Eigenvalues and eigenvectors, and the size of the noise in the former."""
    eigenvalues, vectors = np.linalg.eigh((correlations + correlations.T) / 2)
    stored = precision * np.linalg.norm(correlations, axis=1).max()
    # Sums in single precision add more noise, which the negative eigenvalues show.
    summed = min(-2 * eigenvalues[0], 4 * precision * len(eigenvalues))
    return eigenvalues, vectors, float(max(stored, summed))
