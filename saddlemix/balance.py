"""A flat bias condition, balanced in logarithms.

When nearly all margins lie on linear pieces of the loss, the slopes' sum can cancel exactly. Only the Gaussian
tails that reach other pieces then fix the bias, and they are lost to rounding or underflow in that sum.
"""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Tails

_FLAT = np.log(1e-3)  # of the sum of the slopes' sizes


def imbalance(tails: Tails) -> Array:
    """A number of order 1 with the sign of the condition, where that is flat, and NaN elsewhere."""
    log_masses = np.array(np.broadcast_arrays(*tails.log_masses))
    slopes = np.array([np.broadcast_to(slope, log_masses.shape[1:]) for slope in tails.slopes])
    heaviest = log_masses.argmax(axis=0)
    usual = np.take_along_axis(slopes, heaviest[None], axis=0)[0]
    size = np.abs(tails.weight * usual).sum(axis=0)
    bulk = (tails.weight * usual).sum(axis=0) / size
    bulk[np.abs(bulk) < 1e-15] = 0  # weights such as 0.1 + 0.4 and 0.5 are meant to balance

    count = len(size)
    factors = np.vstack([bulk, (tails.weight * (slopes - usual) / size).reshape(-1, count)])
    logs = np.log(np.abs(factors)) + np.vstack([np.zeros(count), log_masses.reshape(-1, count)])
    up, down = (np.logaddexp.reduce(np.where(side * factors > 0, logs, -np.inf)) for side in (1, -1))
    flat = np.array(tails.linear)[heaviest].all(axis=0) & (np.maximum(up, down) < _FLAT)
    return np.where(flat, np.log(down / up), np.nan)
