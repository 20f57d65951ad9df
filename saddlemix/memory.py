"""Refuse work that would not fit in memory, before it starts."""

import psutil  # type: ignore[import-untyped]

from saddlemix.errors import InputError


def require_memory(needed: float, what: str, cure: str) -> None:
    """`needed` is in bytes."""
    memory = psutil.virtual_memory().total
    if needed > memory:
        raise InputError(f"{what} need {needed / 1e9:.3g} GB, and this machine has {memory / 1e9:.3g} GB. {cure}")
