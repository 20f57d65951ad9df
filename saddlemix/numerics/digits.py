"""mpmath numbers that carry their own precision, and survive pickling."""

import copyreg
from functools import cache
from typing import Any

import numpy as np

from saddlemix.errors import InputError

MAX_DIGITS = 500


def checked_digits(digits: object) -> int:
    if not isinstance(digits, int | np.integer) or not 16 <= digits <= MAX_DIGITS:
        raise InputError(f"digits must be a whole number from 16 to {MAX_DIGITS}, not {digits!r}.")
    return int(digits)


@cache
def number_type(digits: int) -> Any:
    """An `mpf` that prints and computes with so many digits, whatever `mpmath.mp.dps` is."""
    import mpmath

    context = mpmath.mp.clone()
    context.dps = digits
    # Each context makes a class of its own, which pickle cannot find by name.
    copyreg.pickle(context.mpf, lambda number: (_restored, (digits, mpmath.mp.make_mpf(number._mpf_))))
    return context.mpf


def _restored(digits: int, number: Any) -> Any:
    return number_type(digits)(number)
