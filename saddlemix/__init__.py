"""Exact learning curves of linear classifiers on high-dimensional Gaussian mixtures."""

from os import path
from typing import TYPE_CHECKING

from saddlemix.errors import ConvergenceError, InputError
from saddlemix.lazy import lazy_exports

if TYPE_CHECKING:
    from saddlemix.bayes import bayes_error
    from saddlemix.forecasting import Forecast, forecast
    from saddlemix.mixture import Block, Mixture
    from saddlemix.model import Model
    from saddlemix.own import solve_modules
    from saddlemix.separability import separability_threshold
    from saddlemix.solution import Solution

__all__ = [
    "Block",
    "ConvergenceError",
    "Forecast",
    "InputError",
    "Mixture",
    "Model",
    "Solution",
    "bayes_error",
    "forecast",
    "separability_threshold",
    "solve_modules",
]

# In a clone, derive/, generated/ and specialise/ lie beside this package, and Git may not have made the links to them.
if not path.isdir(path.join(__path__[0], "generated")):
    __path__.append(path.dirname(__path__[0]))

# Loaded on first use, so that `saddlemix --help` imports no numerical library.
_HOMES = {
    "Block": "mixture",
    "Forecast": "forecasting",
    "Mixture": "mixture",
    "Model": "model",
    "Solution": "solution",
    "bayes_error": "bayes",
    "forecast": "forecasting",
    "separability_threshold": "separability",
    "solve_modules": "own",
}


__getattr__ = lazy_exports(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
