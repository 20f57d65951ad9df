"""Anderson's steps find the bias in units of 1, but the errors see it in units of the outputs' spread."""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.numerics.anderson import Proposal

_NARROW = 0.1  # a spread


def with_sharp_bias(propose: Proposal, root: Array, bias: slice, spread: float, tolerance: float) -> Array:
    """The root after steps in the bias alone, down to rounding if need be. `propose` was last called at it."""
    last = np.inf
    while spread < _NARROW:
        step, moved = propose(root)
        own = np.zeros_like(step)
        own[:, bias] = step[:, bias]
        change = np.abs((further := moved(own)) - root)[:, bias].max(initial=0)
        if not tolerance * spread < change < 0.5 * last:
            break
        root, last = further, change
    return root
