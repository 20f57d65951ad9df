"""The generated solver for one output: from a problem to the saddle-point equations, and back to a solution."""

from functools import partial

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.batches import solved
from saddlemix.critical import critical_alpha
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.lookup import half_module
from saddlemix.moments import DenseMoments
from saddlemix.problem import Problem
from saddlemix.reduction import LEAST_VARIANCE, Reduction, reduced
from saddlemix.saddle import Saddle, Side
from saddlemix.solution import OBSERVABLES, Solution


def solve(problem: Problem, alpha: Array, lam: Array, near: Solution | None = None) -> Solution:
    """The solution at flat arrays of points, with NaN at any that failed. One at points `near` them saves time."""
    reduction = reduction_of(problem)
    system = saddle_of(problem, reduction, alpha, lam)
    solution = Solution.blank(problem, alpha, lam)
    nodes = [3 if side.module.EXACT else 60 for side in (system.loss, system.penalty)]
    cost = nodes[0] * len(system.data["rho"]) + nodes[1] * len(system.data["p"]) + system.unknowns.size**2
    with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
        guess = None if near is None else _unknowns(near, system, reduction)
        for points, found in solved(system, len(alpha), cost, guess):
            values = _observables(found, system.loss, problem, reduction)
            trusted = np.isfinite(values["free_energy"] + values["train_error"]) & _bias_is_resolved(found)
            solution.fill(points[trusted], {name: value[trusted] for name, value in values.items()})
    return solution


def threshold(problem: Problem) -> float:
    """The α up to which the loss, a constraint, can be met under the constraint of the penalty, a ridge."""
    reduction = reduction_of(problem)
    variances = reduction.coordinates["Delta"].max(axis=1)
    least_variance = variances[variances > 1e-12 * variances.max()].min()
    with np.errstate(all="ignore"):
        return critical_alpha(partial(saddle_of, problem, reduction), least_variance)


def reduction_of(problem: Problem) -> Reduction:
    if isinstance(problem.mixture.moments, DenseMoments):
        raise InputError('Dense covariances need solver="general".')
    return reduced(problem.mixture.moments)


def _unknowns(near: Solution, system: Saddle, reduction: Reduction) -> Array:
    shared = np.linalg.pinv(reduction.C).T
    parts = [near.m[..., 0] @ reduction.U, near.Q[..., 0, 0] @ shared, near.V[..., 0, 0] @ shared, near.bias]
    unknowns = np.hstack(parts)[:, : system.unknowns.size]
    usable = np.isfinite(unknowns).all(axis=1) & (unknowns[:, system.positive] > 0).all(axis=1)
    return np.where(usable[:, None], unknowns, system.start(np.arange(1)))


def sample_data(problem: Problem, reduction: Reduction) -> dict[str, Array]:
    """What the loss half knows of each kind of training sample."""
    samples = problem.training
    return {
        "U": reduction.U[samples.cluster],
        "C": reduction.C[samples.cluster] * _positive(samples.scale)[:, None],
        "rho": samples.share,
        "kappa": samples.weight,
        "y": problem.encoded(samples.class_index)[:, 0],
    }


def _positive(scales: Array) -> Array:
    return np.maximum(scales, LEAST_VARIANCE)


def saddle_of(problem: Problem, reduction: Reduction, alpha: Array, lam: Array) -> Saddle:
    samples = sample_data(problem, reduction)
    data = {name: value[..., None] for name, value in (samples | reduction.coordinates).items()}
    means, covariances = reduction.U.shape[1], reduction.C.shape[1]
    sizes: dict[str, int | None] = {"m": means, "Q": covariances, "V": covariances}
    if problem.fit_bias and not is_mirrored(samples):
        sizes["b"] = None
    else:
        data["b"] = np.zeros(1)
    formulas = problem.loss, problem.penalty
    loss, penalty = (Side(half_module(formula, reduction.structure), formula.params) for formula in formulas)
    return Saddle(loss, penalty, sizes, data | {"alpha": alpha, "lam": lam})


def is_mirrored(samples: dict[str, Array]) -> bool:
    """Whether (x, y) → (−x, −y) maps the training set's law to itself, so that the bias is 0."""
    y = samples["y"]
    logs = np.log(np.column_stack([samples["C"] + 1e-300, samples["rho"], samples["kappa"]]))
    kinds = np.hstack([y[:, None] * samples["U"], logs]).round(12)
    return bool(sorted(kinds[y > 0].tolist()) == sorted(kinds[y < 0].tolist()))


def _observables(found: Given, loss: Side, problem: Problem, reduction: Reduction) -> dict[str, Array]:
    count, scales = found["Q"].shape[-1], _positive(problem.mixture.scales.values)
    values = {name: found[name] + np.zeros(count) for name in OBSERVABLES if name != "test_error"}
    values["m"] = (reduction.U @ found["m"]).T[..., None]
    values["Q"], values["V"] = ((reduction.C @ found[name]).T[..., None, None] for name in "QV")
    values["bias"] = (found["b"] + np.zeros(count))[:, None]
    test_samples = {
        "U": reduction.U.repeat(len(scales), axis=0)[..., None],
        "C": (reduction.C[:, None] * scales[:, None]).reshape(-1, reduction.C.shape[1], 1),
        "y": problem.targets.repeat(len(scales), axis=0),
    }
    errors = loss.module.site_observables({**found, **test_samples}, loss.params, 0)["error"]
    values["test_error"], values["class_errors"] = problem.test_errors(errors.reshape(-1, len(scales), count))
    # Where the bias sits on a kink of the loss and the spread is lost in its rounding, W is exactly 0.
    pinned = found["floored"] & (found["V_hat"].sum(axis=0) * np.abs(found["b"]) > 1e5 * found["force"])
    for name in ("m", "Q", "V", "nonzero_fraction"):
        values[name][pinned] = 0
    return values


def _bias_is_resolved(found: Given) -> Mask:
    """Whether rounding in a nearly flat bias condition is too small to change the errors."""
    doubt, spread, signal = found["doubt"], np.sqrt(found["Q"].min(axis=0)), np.abs(found["m"]).max(axis=0)
    one_sided = np.abs(found["b"]) > doubt + 2 * signal + 40 * np.sqrt(found["Q"].max(axis=0))
    resolved: Mask = (doubt < 1e-6 * spread) | one_sided | ((signal < 1e-8 * spread) & (doubt < 1e-8))
    return resolved
