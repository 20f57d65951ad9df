"""One fit from its seed to its observables, and many of them through joblib."""

from dataclasses import fields

import numpy as np
from joblib import delayed
from threadpoolctl import threadpool_limits

from saddlemix.arrays import Array, Indices, check_workers, whole_number
from saddlemix.errors import ConvergenceError, InputError
from saddlemix.problem.moments import BlockMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES
from saddlemix.system.memory import require_memory
from saddlemix.system.workers import local_workers, run_jobs, within_memory
from saddlemix.witnesses.fits.population import Population, apportion, draw_scales, tiled_dimension
from saddlemix.witnesses.fits.risk import Risk
from saddlemix.witnesses.fits.simulation import Measurements, Simulation
from saddlemix.witnesses.fits.solvers import bytes_per_entry, minimise
from saddlemix.witnesses.general.kinds import population_errors

MAX_FITS = 1_000_000


def simulate(
    problem: Problem, alpha: Array, lam: Array, *, d: int, seeds: int, seed: int, n_jobs: int | None
) -> Simulation:
    """Fit `seeds` data sets of round(αd) samples at each point of `alpha` and `lam`, which share one shape.

    A fit depends on `seed`, its number and its point alone. `n_jobs` is joblib's, so the fits run wherever
    `joblib.parallel_config` says.
    """
    d, seeds, seed = whole_number("d", d, 1), whole_number("seeds", seeds, 2), whole_number("seed", seed, 0)
    check_workers(n_jobs)
    d = tiled_dimension(problem.mixture.moments, d)
    _check_points(alpha, lam, seeds)
    n_jobs = _affordable_jobs(problem, float(np.max(alpha)), d, np.size(alpha) * seeds, n_jobs)
    _check_sizes(problem, alpha, d)

    points = zip(np.ravel(alpha), np.ravel(lam), strict=True)
    jobs = (delayed(_measure)(problem, *point, d, (seed, number)) for point in points for number in range(seeds))
    with threadpool_limits(1):  # the limit is the process's, so fits in threads would lift one another's
        fits = run_jobs(jobs, n_jobs, "Fitting", np.size(alpha) * seeds)

    means, errors, axis = {}, {}, np.ndim(alpha)
    for field in fields(Measurements):
        values = np.array([getattr(fit, field.name) for fit in fits])
        values = values.reshape(*np.shape(alpha), seeds, *values.shape[1:])
        means[field.name], errors[field.name] = values.mean(axis), values.std(axis, ddof=1) / np.sqrt(seeds)
    classes = tuple(problem.mixture.classes.tolist())
    return Simulation(
        **means,
        stderr=Measurements(**errors),
        alpha=alpha[()],
        lam=lam[()],
        d=d,
        seeds=seeds,
        classes=classes,
    )


def _check_points(alpha: Array, lam: Array, seeds: int) -> None:
    total = np.size(alpha) * seeds
    for name, values in (("alpha", alpha), ("lam", lam)):
        if not np.all((values > 0) & (values < np.inf)):
            raise InputError(f"{name} must be positive and finite for real fits. Give a value near the limit.")
    if total > MAX_FITS:
        raise InputError(f"alpha, lam and seeds ask for {total:,} fits. Ask for at most {MAX_FITS:,}.")


def _affordable_jobs(problem: Problem, alpha: float, d: int, fits: int, n_jobs: int | None) -> int | None:
    size = float(min(d, 10**30))
    each = bytes_per_entry(problem) * size * (alpha * size + len(problem.mixture.weights))
    n_jobs = within_memory(n_jobs, each)
    workers = min(local_workers(n_jobs), fits)
    what = f"Fits at d = {d} and alpha = {alpha:g} on {workers} worker(s) may"
    require_memory(workers * each, what, "Lower d, alpha or n_jobs." if workers > 1 else "Lower d or alpha.")
    return n_jobs


def _check_sizes(problem: Problem, alpha: Array, d: int) -> None:
    mixture = problem.mixture
    if isinstance(mixture.moments, BlockMoments) and not apportion(mixture.moments.fractions, d).all():
        raise InputError(f"d = {d} leaves a block of the mixture with no coordinate. Raise d.")
    for value in np.unique(alpha):
        if not _counts(problem, round(value * d)).sum(axis=0).all():
            raise InputError(f"alpha = {value:g} at d = {d} leaves a class with no sample. Raise d or alpha.")


def _counts(problem: Problem, total: int) -> Indices:
    """The number of samples by cluster and by the class of their label."""
    shares = problem.mixture.label_shares
    # Classes first: otherwise the clusters of one class can take every odd sample, which moves the bias.
    sizes = apportion(shares.sum(axis=0), total)
    return np.column_stack([apportion(each / each.sum(), size) for each, size in zip(shares.T, sizes, strict=True)])


def _measure(problem: Problem, alpha: float, lam: float, d: int, seed: tuple[int, int]) -> Measurements:
    mixture, rng = problem.mixture, np.random.default_rng(seed)
    with threadpool_limits(1):  # the same rounding wherever the fit runs
        population = Population.draw(mixture.moments, d, rng)
        counts = _counts(problem, round(alpha * d))
        x = population.sample(counts.sum(axis=1), rng, draw_scales(mixture.scales, int(counts.sum()), rng.spawn(1)[0]))
        labels = np.indices(counts.shape)[1].repeat(counts.ravel())
        fit = minimise(risk := Risk(problem, x, problem.encoded(labels), lam))
        if fit is None:
            raise ConvergenceError(
                f"Fit {seed[1]} at alpha = {alpha:g}, lam = {lam:g} and d = {d} did not reach a minimum of "
                "the risk. There may be none; otherwise a larger lam makes it easier to find."
            )
        m, Q = population.overlaps(fit.weights)
        if risk.ignores_shift:  # only the differences between outputs are determined
            centring = np.eye(problem.outputs) - 1 / problem.outputs
            m, Q = m @ centring, centring @ Q @ centring
        test_error, class_errors = population_errors(problem, m + fit.bias, Q)
    scalars: Array = np.array([test_error, fit.train_error, fit.train_loss, fit.risk / d, np.mean(fit.weights != 0)])
    return Measurements(
        **dict(zip(OBSERVABLES, scalars, strict=True)), m=m, Q=Q, bias=fit.bias, class_errors=class_errors
    )
