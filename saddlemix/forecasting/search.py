"""The best ridge at one size, among round values of C = 1/(λd). Each trial is costly, so there are few."""

import logging

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import ConvergenceError
from saddlemix.results.results import Results
from saddlemix.solve.limits import Solver

_MOST_DECADES = 16
_WIDEST = 1e12  # the ratio of the total variance to the least, beyond which those decades may be too few
_RISE = 1.03  # of the error over the least so far, at which a scan turns back
_FLAT = 5e-3  # the relative gain that is not worth a weaker ridge
_LEAST_ERROR = 1e-6


def error_at(solver: Solver, size: int, d: int, lam: float) -> float:
    return float(_solved(solver, size, d, lam, None).test_error[0])


def best_lam(solver: Solver, size: int, features: Array) -> tuple[float, float]:
    """λ and its test error. C runs through the powers of 10 from the features' scale, and then tries 3 times them."""
    d, variances, found = features.shape[1], features.var(axis=0), dict[float, Results]()

    def error(C: float) -> float:
        if C not in found:
            nearest = min(found, key=lambda known: abs(np.log(known / C)), default=None)
            found[C] = _solved(solver, size, d, 1 / (C * d), None if nearest is None else found[nearest])
        return float(found[C].test_error[0])

    def best() -> float:
        least = min(map(error, found))
        return min(C for C in found if error(C) <= max((1 + _FLAT) * least, _LEAST_ERROR))

    first = round(-np.log10(variances.sum()))
    # Until the ridge is too weak to hold back the features of least variance, an error that is level or rises may fall.
    settled = 1 / (size * _least_variance(features, variances))
    for power in range(first, first + _MOST_DECADES):
        C = 10.0**power
        if error(C) < _LEAST_ERROR or 1e4 * settled < C:
            break
        falling = power == first or error(C) < (1 - _FLAT) * error(10.0 ** (power - 1))
        risen = settled < C and error(C) > _RISE * error(best())
        level = 10 * settled < C and 50 * best() < C
        if (risen or level) and not falling:
            break
    for power in range(first - 1, first - 4, -1):
        if best() > min(found) or error(10.0**power) > (1 - _FLAT) * error(10.0 ** (power + 1)):
            break
    middle = best()
    sides = [C for C in found if 0.09 < C / middle < 11 and middle != C]
    if sides:
        error(3 * min(middle, min(sides, key=error)))
    return 1 / (best() * d), error(best())


def warn_of_units(features: Array) -> None:
    variances = features.var(axis=0)
    if variances.any() and variances.sum() > _WIDEST * _least_variance(features, variances):
        logging.getLogger("saddlemix").warning(
            f"The features' variances differ by a factor of more than {_WIDEST:.0e}, so the search may miss the best "
            "ridge, and forecast too high an error. Standardise them (--standardise)."
        )


def _least_variance(features: Array, variances: Array) -> float:
    """A feature that is constant in most rows, like a pixel at an image's edge, counts only if there are many such."""
    lower, upper = np.quantile(features, [0.25, 0.75], axis=0)
    return float(variances[lower < upper].min(initial=np.quantile(variances[variances > 0], 0.1)))


def _solved(solver: Solver, size: int, d: int, lam: float, near: Results | None) -> Results:
    solution = solver.solve(np.array([size / d]), np.array([lam]), near)
    if not solution.converged[0]:
        raise ConvergenceError(
            f"No forecast was found for {size:,} samples at C = {1 / (lam * d):g}. "
            "Standardise the features, or fix a smaller C."
        )
    return solution
