"""The generated solver for one output: from a problem to the saddle-point equations, and back to a solution."""

from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.halves import Given, half_module
from saddlemix.moments import DenseMoments
from saddlemix.numerics.newton import find_roots
from saddlemix.problem import Problem
from saddlemix.reduction import Reduction, reduced
from saddlemix.saddle import Saddle, Side
from saddlemix.solution import OBSERVABLES, Solution

_CHUNK_VALUES = 250_000  # numbers in the largest arrays of one batch of points: enough to fill the cache


def solve(problem: Problem, alpha: Array, lam: Array) -> Solution:
    """The solution at flat arrays of points, with NaN at any that failed."""
    moments = problem.mixture.moments
    if isinstance(moments, DenseMoments):
        raise InputError('Dense covariances need solver="general".')
    reduction = reduced(moments)
    system = _system(problem, reduction, alpha, lam)
    solution = Solution.blank(problem, alpha, lam)
    nodes = [3 if side.module.EXACT else 60 for side in (system.loss, system.penalty)]
    cost = (
        nodes[0] * len(reduction.U) + nodes[1] * len(reduction.coordinates["p"]) + 2 * system.unknowns.size**2
    )
    batches = np.array_split(np.arange(len(alpha)), min(len(alpha), 1 + len(alpha) * cost // _CHUNK_VALUES))
    with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
        for points in batches:
            roots = find_roots(system, points)
            for level in set(roots.level[roots.converged].tolist()):
                chosen = roots.converged & (roots.level == level)
                found = system.observe(roots.unknowns[chosen], points[chosen], level)
                _record(solution, points[chosen], found, problem, reduction)
    return solution


def _system(problem: Problem, reduction: Reduction, alpha: Array, lam: Array) -> Saddle:
    mixture = problem.mixture
    constants = {"U": reduction.U, "C": reduction.C, "rho": mixture.weights, "y": problem.targets[:, 0]}
    data = {name: value[..., None] for name, value in (constants | reduction.coordinates).items()}
    means, covariances = reduction.U.shape[1], reduction.C.shape[1]
    sizes: dict[str, int | None] = {"m": means, "Q": covariances, "V": covariances}
    if problem.fit_bias and not is_mirrored(problem, reduction):
        sizes["b"] = None
    else:
        data["b"] = np.zeros(1)
    loss, penalty = (
        Side(half_module(formula, reduction.structure), formula.params)
        for formula in (problem.loss, problem.penalty)
    )
    return Saddle(loss, penalty, sizes, data | {"alpha": alpha, "lam": lam})


def is_mirrored(problem: Problem, reduction: Reduction) -> bool:
    """Whether (x, y) → (−x, −y) maps the mixture to itself, so that the bias is 0."""
    y = problem.targets
    clusters = np.hstack([y * reduction.U, reduction.C / reduction.C.max(), problem.mixture.weights[:, None]])
    positive, negative = (sorted(clusters[y[:, 0] == side].round(13).tolist()) for side in (1, -1))
    return bool(positive == negative)


def _record(
    solution: Solution, points: Indices, found: Given, problem: Problem, reduction: Reduction
) -> None:
    mixture, count = problem.mixture, len(points)
    members = (mixture.class_index == np.arange(2)[:, None]) * mixture.weights
    values: dict[str, Any] = {name: np.broadcast_to(found[name], count) for name in OBSERVABLES}
    values["m"] = (reduction.U @ found["m"]).T[..., None]
    values["Q"], values["V"] = ((reduction.C @ found[name]).T[..., None, None] for name in "QV")
    values["bias"] = np.broadcast_to(found["b"], count)[:, None]
    values["class_errors"] = (members @ found["cluster_error"]).T / members.sum(axis=1)
    # Where the bias sits on a kink of the loss and the spread is lost in its rounding, W is exactly 0.
    pinned = found["floored"] & (found["V_hat"].sum(axis=0) * np.abs(found["b"]) > 1e5 * found["force"])
    if pinned.any():
        for name in ("m", "Q", "V", "nonzero_fraction"):
            values[name] = np.where(pinned, 0.0, values[name].T).T
    trusted = np.isfinite(values["free_energy"] + values["train_error"]) & _bias_is_resolved(found)
    solution.fill(points[trusted], {name: value[trusted] for name, value in values.items()})


def _bias_is_resolved(found: Given) -> Mask:
    """Whether rounding in a nearly flat bias condition is too small to change the errors."""
    doubt, spread, signal = found["doubt"], np.sqrt(found["Q"].min(axis=0)), np.abs(found["m"]).max(axis=0)
    one_sided = np.abs(found["b"]) > doubt + 2 * signal + 40 * np.sqrt(found["Q"].max(axis=0))
    resolved: Mask = (doubt < 1e-6 * spread) | one_sided | ((signal < 1e-8 * spread) & (doubt < 1e-8))
    return resolved
