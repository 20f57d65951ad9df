"""The derivative of an observable by a quantity, from the implicit function theorem.

The root moves by −J⁻¹·∂F/∂θ, where J is the derived Jacobian of the equations F. That is one step of Newton's method
after a small change in θ. The observable is read after such a step to each side.
"""

from math import inf
from typing import Any

import numpy as np

from saddlemix.analysis.subjects import Subject
from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.results.results import TRAINING, AdjacentScores, Results

_STEP = 3e-5  # relative
_SAMPLED_STEP = 1e-2


def gradient(subject: Subject, found: Any, observable: str, quantity: str) -> Array:
    """At flat results. It is NaN where the quantity is at an infinite limit, or at λ = 0."""
    allowed, here, value = subject.range(quantity), subject.current(quantity), subject.values(found, observable)
    at_limit = np.isinf(here) | ((here == 0) & (quantity == "lam"))
    if at_limit.all():
        raise InputError(f"{quantity} is at a limit, where there need be no derivative. Use series.")
    rows = np.flatnonzero(~at_limit & found.converged)
    result, here = np.full(value.shape, np.nan), here[rows]
    if not rows.size:
        return result
    room = np.minimum(here - allowed.lowest, allowed.highest - here)
    size = np.where((room > 0) & (room < inf), room, np.maximum(np.abs(here), 0.1))
    step = size * (_SAMPLED_STEP if subject.accuracy(found) else _STEP)
    # At an end of its range, both steps lead inwards.
    inwards = np.where(room > 0, 0, np.where(here == allowed.lowest, 1, -1))
    offsets = np.where(inwards, inwards * np.array([[1], [2]]), [[1], [-1]]) * step
    twice = np.tile(rows, 2)
    if isinstance(found, Results) and observable not in TRAINING:
        found = AdjacentScores.of(found, found.alpha.shape)
    moved = subject.adjacent(twice, {quantity: (here + offsets).ravel()}, found.taken(twice))
    first, second = subject.values(moved, observable).reshape(2, len(rows), -1).transpose(0, 2, 1)
    with np.errstate(invalid="ignore"):  # what is infinite has no derivative
        centre = value[rows].reshape(len(rows), -1).T
        change = np.where(inwards, inwards * (4 * first - second - 3 * centre), first - second)
    result[rows] = (change / (2 * step)).T.reshape(value[rows].shape)
    return result
