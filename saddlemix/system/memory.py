"""Refuse work that would not fit in memory before it starts, and reuse what is freed."""

import numpy as np

from saddlemix.errors import InputError

_ALWAYS_THERE = 1e8  # bytes. Python with NumPy and SciPy takes as much, so small work need not ask.


def memory_limit() -> int:
    """In bytes: the machine's memory, or a container's share of it."""
    from distributed import system  # slow to load

    return system.memory_limit()


def require_memory(needed: float, what: str, cure: str) -> None:
    """`needed` is in bytes."""
    if needed > _ALWAYS_THERE and needed > (memory := memory_limit()):
        raise InputError(f"{what} need {needed / 1e9:.3g} GB, and this machine has {memory / 1e9:.3g} GB. {cure}")


def keep_freed_memory() -> None:
    """Having freed one large block, glibc keeps later ones, and stops faulting in fresh pages for each temporary."""
    np.empty(4_000_000)
