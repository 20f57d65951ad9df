"""Comparisons with the three witnesses, which share no equation with the generated solver."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import t as student

from saddlemix.checks.case import Case, tolerance
from saddlemix.checks.report import Comparison, Finding, Skipped
from saddlemix.errors import ConvergenceError
from saddlemix.problem.moments import BlockMoments
from saddlemix.results.results import OBSERVABLES
from saddlemix.witnesses.bayes import bayes_error
from saddlemix.witnesses.fits import Simulation
from saddlemix.witnesses.fits.population import tiled_dimension

# Past these sizes, the general solver takes minutes.
MAX_OUTPUTS = 5
MAX_SAMPLED_KINDS = 12  # where the mean over the scores of each takes thousands of nodes

MAX_UNASKED_DIMENSION = 1000  # to which explicit moments may raise the d of the fits
FALSE_ALARM = 1e-4  # the chance that the scatter of the fits alone fails a comparison
FEW = 5  # weights or samples: too few for the limit of large d to say what they do
ERRORS = ("test_error", "train_error")


def general_solver(case: Case) -> Iterator[Finding]:
    problem = case.problem
    if problem.outputs > MAX_OUTPUTS:
        yield Skipped(f'It is slow beyond {MAX_OUTPUTS} classes. Run it with solver="general".')
    elif problem.loss.form in ("scores", "each") and len(problem.training.share) > MAX_SAMPLED_KINDS:
        yield Skipped(f'It is slow beyond {MAX_SAMPLED_KINDS} kinds of samples. Run it with solver="general".')
    elif not case.solution.Q.any():
        yield Skipped("W = 0, where Theorem 1 has no fixed point.")
    elif (general := case.model.solve(case.alpha, case.lam, solver="general", on_failure="nan")).converged:
        yield from case.agreement(general)
    else:
        yield Skipped("It finds no fixed point here, as where W is nearly 0 or the bias is flat to rounding.")


def bayes_bound(case: Case) -> Iterator[Finding]:
    floor = float(bayes_error(case.problem.mixture, case.alpha))
    yield Comparison("test_error", float(case.solution.test_error), floor, tolerance(1, case.solution), ">=")


def real_fits(case: Case) -> Iterator[Finding]:
    if not case.seeds:
        yield Skipped("None were asked for.")
        return
    if (size := tiled_dimension(case.problem.mixture.moments, case.d)) > max(2 * case.d, MAX_UNASKED_DIMENSION):
        yield Skipped(f"The mixture is too large for quick fits. To run them anyway, pass d={size}.")
        return
    fits = case.model.simulate(case.alpha, case.lam, d=case.d, seeds=case.seeds)
    undetermined = case.undetermined()
    if reason := _why_errors_are_erratic(case, fits.d):
        undetermined |= dict.fromkeys(ERRORS, reason)
    for reason in dict.fromkeys(undetermined.values()):
        yield Skipped(reason, ", ".join(name for name in undetermined if undetermined[name] == reason))
    # At finite size, a transition is rounded over a range of α of about this width.
    nearby = case.varied(alpha=case.alpha * np.exp(np.array([-2, 2]) / np.sqrt(min(1, case.alpha) * fits.d)))
    for name in (name for name in OBSERVABLES if name not in undetermined):
        value = float(getattr(case.solution, name))
        rounding = abs(float(getattr(nearby, name).mean()) - value)
        allowed = _scatter(case, fits, name) + _finite_size(case, fits, name) + rounding
        yield Comparison(name, value, float(getattr(fits, name)), allowed + tolerance(value, case.solution))


def _why_errors_are_erratic(case: Case, d: int) -> str | None:
    """The errors depend on the direction of (W, b) alone, which may be left to a few weights or samples."""
    solution, problem = case.solution, case.problem
    if solution.nonzero_fraction * d < FEW:
        return f"W is 0, or nearly: fewer than {FEW} of its {d} weights are left."
    if problem.outputs > 1 or not problem.fit_bias:
        return None
    # The bias is flat if the weight of a few more samples in one class would move it across the margins.
    flat = "The bias is flat, so a finite data set does not fix it."
    weights = np.ones(2) if problem.class_weights is None else problem.class_weights
    tilt = np.exp(np.array([-1, 1]) * FEW / (case.alpha * d))
    try:
        low, high = (case.varied(class_weights=weights * tilt**side).bias[0] for side in (-1, 1))
    except ConvergenceError:
        return flat
    return flat if abs(high - low) > 2 * np.sqrt(solution.Q.max()) else None


def _scatter(case: Case, fits: Simulation, name: str) -> float:
    """Student's interval. A share of counted things scatters at least as a count does, even if every fit gave 0."""
    value, stderr = float(getattr(case.solution, name)), float(getattr(fits.stderr, name))
    trials = fits.seeds * fits.d * {"nonzero_fraction": case.problem.outputs}.get(name, case.alpha)
    rare = 0.0
    if name in (*ERRORS, "nonzero_fraction") and min(value, 1 - value) * trials < FEW**2:
        rare = (FEW + FEW * np.sqrt(max(0, value * (1 - value)) * trials)) / trials
    return float(max(student.isf(FALSE_ALARM / 2, fits.seeds - 1) * stderr, rare))


def _finite_size(case: Case, fits: Simulation, name: str) -> float:
    """Room for the bias of the fits, of order 1/d: that of the value, and 1/√d of the spread of one fit."""
    mixture = case.problem.mixture
    blocks = mixture.moments.fractions.min() if isinstance(mixture.moments, BlockMoments) else 1
    # Blocks and classes are rounded to whole numbers, which the smallest feels most.
    fewest = fits.d * min(blocks, case.alpha * mixture.label_shares.sum(axis=0).min())
    spread = float(getattr(fits.stderr, name)) * np.sqrt(fits.seeds)
    return float(2 * abs(getattr(case.solution, name)) / fewest + 2 * spread / np.sqrt(fewest))
