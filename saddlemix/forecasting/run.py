"""From data to a forecast, with one job for each size."""

from dataclasses import replace
from typing import Any

import numpy as np
from joblib import delayed
from numpy.typing import ArrayLike

from saddlemix.arrays import Indices, check_workers, real_array, real_number, whole_number
from saddlemix.data.dataset import Dataset, dataset
from saddlemix.data.estimation import estimated
from saddlemix.data.held_out import held_out_error
from saddlemix.errors import InputError
from saddlemix.forecasting.cost import announce
from saddlemix.forecasting.result import Forecast
from saddlemix.forecasting.search import best_lam, error_at, warn_of_units
from saddlemix.forecasting.small_sizes import PROBING_FITS, corrected, probing_size
from saddlemix.mixture import Mixture
from saddlemix.solve.backends import solver_for
from saddlemix.solve.limits import Solver
from saddlemix.solve.naming import problem_of
from saddlemix.system.workers import run_jobs

MAX_SIZES = 1000
MAX_SAMPLES = 10**12
MAX_FITS = 1000
_ACCURACY = 1e-3  # of the quadrature for many classes: finer than any sample fixes the mixture


def forecast(
    X: Any,
    y: Any,
    *,
    samples: ArrayLike | None = None,
    lam: float | None = None,
    C: float | None = None,
    clusters: Any = "auto",
    standardise: bool = False,
    fits: int = 10,
    n_jobs: int | None = None,
) -> Forecast:
    """The test error of logistic regression with a ridge on data like these, for each number of `samples`.

    The ridge is the best at each size, unless `lam` or `C` = 1/(λd) fixes it. `standardise` gives each feature
    the variance 1 first. Each size that the data allow gets so many real `fits`. `n_jobs` is joblib's, so the work
    runs wherever `joblib.parallel_config` says.
    """
    data = _centred(dataset(X, y), standardise)
    rows, d = data.features.shape
    sizes, fixed = None if samples is None else _checked_sizes(samples, len(data.classes)), _fixed_lam(lam, C, d)
    if whole_number("fits", fits, 0) == 1 or fits > MAX_FITS:
        raise InputError(f"fits must be 0, or from 2 to {MAX_FITS}, so that they have a standard error.")
    check_workers(n_jobs)
    sizes = _round_sizes(data) if sizes is None else sizes
    tasks = [(size, fits) for size in sizes.tolist()]
    if isinstance(clusters, str):
        tasks.append((probing_size(data), PROBING_FITS))
    announce(data, len(tasks), searching=fixed is None)
    if fixed is None:
        warn_of_units(data.features)
    mixture = estimated(data, clusters)
    solver = solver_for(problem_of(mixture, "logistic" if len(data.classes) == 2 else "cross_entropy"), _ACCURACY)
    jobs = (delayed(_at_size)(solver, data, size, fixed, count) for size, count in tasks)
    table = np.array(run_jobs(jobs, n_jobs, "Forecasting", len(tasks)))
    lams, theory, fit_errors, fit_stderrs = table[: len(sizes)].T
    errors = corrected(data, sizes, theory, *table[-1, 1:3]) if len(tasks) > len(sizes) else theory
    return Forecast(sizes, lams, errors, theory, fit_errors, fit_stderrs, Mixture(**vars(mixture)), rows, d)


def _at_size(solver: Solver, data: Dataset, size: int, lam: float | None, fits: int) -> tuple[float, ...]:
    d = data.features.shape[1]
    if lam is None:
        lam, error = best_lam(solver, size, data.features)
    else:
        error = error_at(solver, size, d, lam)
    return lam, error, *held_out_error(data, size, 1 / (lam * d), fits)


def _centred(data: Dataset, standardise: bool) -> Dataset:
    """The bias makes up for any shift, and everything is better conditioned without one."""
    features = data.features - data.features[0]
    features -= features.mean(axis=0)
    if standardise:
        deviations = features.std(axis=0)
        features /= np.where(deviations > 0, deviations, 1)
    return replace(data, features=features)


def _round_sizes(data: Dataset) -> Indices:
    rows, rounded = len(data.features), np.outer(10 ** np.arange(1, 12), [1, 2, 5]).ravel()
    least = max(rows / 100, probing_size(data) / 2)
    return np.asarray(rounded[(rounded >= least) & (rounded <= 10 * rows)][:10])


def _checked_sizes(samples: ArrayLike, classes: int) -> Indices:
    sizes = np.unique(real_array("samples", samples).round())
    if not (0 < len(sizes) <= MAX_SIZES and classes <= sizes[0] and sizes[-1] <= MAX_SAMPLES):
        raise InputError(
            f"samples must be training sizes between {classes}, which is one row a class, and {MAX_SAMPLES:.0e}. "
            f"Give from 1 to {MAX_SIZES:,} of them."
        )
    return sizes.astype(np.intp)


def _fixed_lam(lam: float | None, C: float | None, d: int) -> float | None:
    if lam is not None and C is not None:
        raise InputError("Give lam or C, not both: they are the same setting, with C = 1/(lam·d).")
    name, given = ("lam", lam) if C is None else ("C", C)
    if given is None:
        return None
    if not (value := real_number(name, given)) > 0:
        raise InputError(f"{name} must be positive, not {value:g}.")
    return value if C is None else 1 / (value * d)
