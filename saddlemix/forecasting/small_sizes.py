"""The error that the theory leaves out at small sizes.

It knows the classes' means and shares without noise. In a training set of n samples that noise raises the error by a
share that falls as 1/n, and real fits at one small size measure it.
"""

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.data.dataset import Dataset

PROBING_FITS = 200
_PER_CLASS, _IN_RAREST = 10, 4  # samples


def probing_size(data: Dataset) -> int:
    counts = np.bincount(data.class_index)
    wanted = max(_PER_CLASS * len(counts), _IN_RAREST * len(data.class_index) // int(counts.min()))
    return min(wanted, len(data.class_index) // 2)


def corrected(data: Dataset, sizes: Indices, errors: Array, probed: float, fitted: float) -> Array:
    """From the theory's `errors`, given its error and that of real fits at the probing size. None is lowered."""
    # The excess follows the error as it falls. Where that is next to nothing, their ratio says nothing.
    excess = max(fitted - probed, 0) * np.minimum((errors + 1e-12) / (probed + 1e-12), 1) * probing_size(data) / sizes
    guessing = 1 - 1 / len(data.classes)
    capped: Array = np.minimum(errors + excess, guessing)
    return np.asarray(np.maximum(capped, errors))
