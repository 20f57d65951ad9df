"""Exact learning curves of linear classifiers on high-dimensional Gaussian mixtures."""

from importlib import import_module
from typing import TYPE_CHECKING

from saddlemix.errors import ConvergenceError, InputError

if TYPE_CHECKING:
    from saddlemix.bayes import bayes_error
    from saddlemix.mixture import Block, Mixture
    from saddlemix.model import Model
    from saddlemix.separability import separability_threshold
    from saddlemix.solution import Solution

__all__ = [
    "Block",
    "ConvergenceError",
    "InputError",
    "Mixture",
    "Model",
    "Solution",
    "bayes_error",
    "separability_threshold",
]

# Loaded on first use, so that `saddlemix --help` imports no numerical library.
_HOMES = {
    "Block": "mixture",
    "Mixture": "mixture",
    "Model": "model",
    "Solution": "solution",
    "bayes_error": "bayes",
    "separability_threshold": "separability",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'saddlemix' has no attribute {name!r}")
    return getattr(import_module(f"saddlemix.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
