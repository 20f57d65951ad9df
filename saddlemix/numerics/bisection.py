"""The least float at which a rising test holds. It finds a knot exactly, which a root finder cannot."""

from collections.abc import Callable

import numpy as np

from saddlemix.arrays import Array, Mask

_BITS = 7  # that each round settles, of the 63 that a float's size has


def first_true(test: Callable[[Array], Mask], count: int) -> Array:
    """For `count` searches, each within ±1e100. `test` takes a column of trials for each."""
    negative = test(np.zeros((1, count)))[0]
    sign, ranks = np.where(negative, -1, 1), np.zeros(count, dtype=np.int64)  # sizes are in the order of their bits
    for place in range(63 - _BITS, -1, -_BITS):
        sizes = np.fmin((ranks + (np.arange(1, 2**_BITS)[:, None] << place)).view(np.float64), 1e100)
        ranks += np.count_nonzero(test(sign * sizes) == negative, axis=0) << place
    return np.asarray(sign * np.fmin((np.minimum(ranks, 2**63 - 2) + ~negative).view(np.float64), 1e100))
