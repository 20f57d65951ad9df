"""Exact learning curves of linear classifiers on high-dimensional Gaussian mixtures."""

from os import path
from typing import TYPE_CHECKING

from saddlemix.errors import ConvergenceError, InputError
from saddlemix.lazy import lazy_exports

if TYPE_CHECKING:
    from saddlemix.forecasting import Forecast, forecast
    from saddlemix.mixture import Mixture
    from saddlemix.model import Model
    from saddlemix.problem.mixture import Block
    from saddlemix.solution import Solution
    from saddlemix.solve.own import solve_modules
    from saddlemix.studies.separability import separability_threshold
    from saddlemix.witnesses.bayes import bayes_error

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
    "Block": "problem.mixture",
    "Forecast": "forecasting",
    "Mixture": "mixture",
    "Model": "model",
    "Solution": "solution",
    "bayes_error": "witnesses.bayes",
    "forecast": "forecasting",
    "separability_threshold": "studies.separability",
    "solve_modules": "solve.own",
}


__getattr__ = lazy_exports(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
