"""The generated solver for one output: from a problem to the saddle-point equations, and back to a solution."""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import Failure
from saddlemix.halves import Given, HalfModule
from saddlemix.numerics.newton import adjacent_roots, find_roots
from saddlemix.problem.formula import TANGENT
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import TRAINING, Adjacent, AdjacentScores, Results
from saddlemix.solve.lookup import half_module, shape
from saddlemix.solve.reduction import LEAST_VARIANCE, Reduction, reduced, without_idle
from saddlemix.solve.scalar.batches import Finder, batch_size, in_batches, solved
from saddlemix.solve.scalar.class_losses import ClassLosses
from saddlemix.solve.scalar.critical import critical_alpha, critical_lam
from saddlemix.solve.scalar.population import PopulationSaddle
from saddlemix.solve.scalar.saddle import Saddle, Side
from saddlemix.solve.scalar.single_point import SinglePointSaddle, is_single_point
from saddlemix.solve.units import least_variance

_OVERWHELMING = 1e12  # a λ at which W is all but 0
_TIED = 1e25  # a stiffness that only a kink at 0 gives. No class is then picked.
_AMPLE_Q = 1e-8  # from which no floor or rounding has moved a root, unless the loss has flat pieces
# A search solves one problem many times.
_PREPARED: WeakKeyDictionary[Problem, tuple[Reduction, dict[str, Array], bool]] = WeakKeyDictionary()


def solve(problem: Problem, alpha: Array, lam: Array, near: Results | None = None) -> Results:
    """The solution at flat arrays of points, with NaN at any that failed. One at points `near` them saves time."""
    reduction, data, mirrored = _prepared(problem)
    return solve_inputs(problem, reduction, data | {"alpha": alpha, "lam": lam}, near, mirrored=mirrored)


def _prepared(problem: Problem) -> tuple[Reduction, dict[str, Array], bool]:
    if problem not in _PREPARED:
        reduction = reduction_of(problem)
        _PREPARED[problem] = reduction, (data := inputs(problem, reduction)), is_mirrored(data)
    return _PREPARED[problem]


def solve_inputs(
    problem: Problem, reduction: Reduction, data: Given, near: Results | None = None, *, mirrored: bool
) -> Results:
    """As `solve`, from the equations' inputs, any of which may differ from point to point."""
    system = _saddle(problem, reduction, data, mirrored)
    solution = Results.blank(problem, data["alpha"], data["lam"])
    nodes = [max(system.unknowns.size, 3 if side.module.EXACT else 60) for side in (system.loss, system.penalty)]
    cost = nodes[0] * len(data["rho"]) + nodes[1] * len(data["p"]) + system.unknowns.size**2
    with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
        guess = None if near is None else unknowns_of(near, system, reduction)
        finder: Finder = partial(adjacent_roots, near.level) if isinstance(near, Adjacent) else find_roots
        if isinstance(near, Adjacent) and np.linalg.matrix_rank(reduction.C) < reduction.C.shape[1]:
            guess = system.after_one_pass(np.arange(len(near.level)), guess)  # it alone tells each block's share
        elif problem.loss.name == TANGENT.name and system.kink() is None:  # its conjugates are the same for any W
            guess = system.after_one_pass(np.arange(len(data["lam"])))
        elif guess is None and data["lam"].min() > _OVERWHELMING:
            guess = _vanishing_start(system, data["lam"])
        if isinstance(near, AdjacentScores) and system.loss.module.tails is None and near.Q.min() > _AMPLE_Q:
            roots = in_batches(system, np.arange(len(near.level)), batch_size(cost), guess, finder)
            points = np.flatnonzero(roots.converged)
            moved = system.data_at(points) | system.unknowns.split(roots.unknowns[points].T)
            solution.fill(points, _scores(moved, system.loss, problem, reduction))
            return solution
        for points, found in solved(system, solution.reason, cost, guess, finder):
            record(solution, points, found, system.loss, problem, reduction)
    return solution


def _vanishing_start(system: Saddle, lam: Array) -> Array:
    points, size = np.arange(len(lam)), np.maximum(1 / lam, 1e-30)[:, None]
    return system.start_at(points, size, size) if (rest := system.rest(points)) is None else rest


def record(
    solution: Results, points: Indices, found: Given, loss: Side, problem: Problem, reduction: Reduction
) -> None:
    """Fill in those of these roots that can be trusted, from what `observed` found."""
    values = _observables(found, loss, problem, reduction)
    trusted = np.isfinite(values["free_energy"] + values["train_error"]) & _bias_is_resolved(found)
    trusted &= (failure := found["failure"]) < 0
    if np.count_nonzero(trusted) < len(points):
        solution.reason[points] = np.where(failure < 0, Failure.PRECISION, failure)
        points, values = points[trusted], {name: value[trusted] for name, value in values.items()}
    solution.fill(points, values)


def modules(problem: Problem) -> dict[str, Any]:
    """The generated code that `solve` runs, by its job."""
    return loss_modules(problem) | {"penalty": half_module(problem.penalty, reduction_of(problem).structure)}


def loss_modules(problem: Problem) -> dict[str, HalfModule]:
    """A loss's module is the same for every structure."""
    names = ["loss"] if problem.positive_loss is None else ["negative_loss", "positive_loss"]
    return {name: half_module(loss, "blocks") for name, loss in zip(names, problem.losses, strict=True)}


def threshold(problem: Problem, most: float = np.inf) -> float:
    """The α up to which the loss, a constraint, can be met under the constraint of the penalty, a ridge."""
    with np.errstate(all="ignore"):
        return critical_alpha(
            partial(saddle_of, problem, reduction_of(problem)), least_variance(problem.mixture.moments)
        )


def collapse(problem: Problem, alpha: Array) -> Array:
    """The λ from which W is exactly 0, which takes a kink in both the loss and the penalty, or inf."""
    if shape(problem.penalty).is_sparse:
        (reduction, data, mirrored), lam = _prepared(problem), np.sqrt(alpha * problem.mixture.typical_variance)
        system = _saddle(problem, reduction, data | {"alpha": alpha, "lam": lam}, mirrored)
        if (bias := system.kink()) is not None:
            with np.errstate(all="ignore"):
                return critical_lam(system, bias)
    return np.full(len(alpha), np.inf)


def reduction_of(problem: Problem) -> Reduction:
    assert not isinstance(problem.mixture.moments, DenseMoments)  # they have a backend of their own
    return without_idle(reduced(problem.mixture.moments), problem.mixture.moments, problem)


def unknowns_of(near: Results, system: Saddle, reduction: Reduction) -> Array:
    shared = reduction.sharing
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


def inputs(problem: Problem, reduction: Reduction) -> dict[str, Array]:
    """All that the equations and the observables are given, but α and λ, each with an axis for the points."""
    constants = sample_data(problem, reduction) | reduction.coordinates | {"cluster_C": reduction.C}
    return {name: value[..., None] for name, value in constants.items()} | problem.test_shares


def saddle_of(problem: Problem, reduction: Reduction, alpha: Array, lam: Array, penalty: Side | None = None) -> Saddle:
    """`penalty` replaces the generated half."""
    data = inputs(problem, reduction)
    return _saddle(problem, reduction, data | {"alpha": alpha, "lam": lam}, is_mirrored(data), penalty)


def _saddle(problem: Problem, reduction: Reduction, data: Given, mirrored: bool, penalty: Side | None = None) -> Saddle:
    means, covariances = reduction.U.shape[1], reduction.C.shape[1]
    sizes: dict[str, int | None] = {"m": means, "Q": covariances, "V": covariances}
    if problem.fit_bias and not (mirrored and problem.positive_loss is None):
        sizes["b"] = None
    losses = [
        Side(module, loss.params) for module, loss in zip(loss_modules(problem).values(), problem.losses, strict=True)
    ]
    penalty = penalty or Side(half_module(problem.penalty, reduction.structure), problem.penalty.params)
    loss = losses[0] if len(losses) == 1 else Side(ClassLosses(losses), {})
    kind = SinglePointSaddle if is_single_point(loss, penalty, data) else Saddle
    if problem.loss.variant == "population":
        kind = PopulationSaddle
    system = kind(loss, penalty, sizes, {**data, "b": np.zeros(1)})
    if problem.loss.name == TANGENT.name:
        system.kink = lambda: 0.0 if any(one.params["left"] < one.params["right"] for one in problem.losses) else None
    elif "b" in sizes and loss.module.tails is not None:
        system.kink = partial(_majority_kink, problem)
    return system


def _majority_kink(problem: Problem) -> float | None:
    """The least bias at which the loss of the heavier class is least, unless the classes balance."""
    pull = problem.pull
    ends = shape(problem.losses[-1 if pull > 0 else 0]).minimisers
    return float(np.sign(pull) * ends[0]) if pull and ends and 0 < ends[0] < np.inf else None


def is_mirrored(data: Given) -> bool:
    """Whether (x, y) → (−x, −y) maps the training set's law to itself, so that the bias is 0."""
    y, U, C, rho, kappa = (data[name].reshape(len(data["y"]), -1) for name in ("y", "U", "C", "rho", "kappa"))
    if abs(np.vdot(y, rho)) > 1e-9:
        return False
    kinds = np.hstack([y * U, np.log(np.hstack([C + 1e-300, rho, kappa]))]).round(12)
    return bool(sorted(kinds[y[:, 0] > 0].tolist()) == sorted(kinds[y[:, 0] < 0].tolist()))


def _scores(found: Given, loss: Side, problem: Problem, reduction: Reduction) -> dict[str, Array]:
    """The law of the output on new samples, and its errors."""
    count, scales, C = found["Q"].shape[-1], _positive(problem.mixture.scales.values), found["cluster_C"]
    values = {"m": (reduction.U @ found["m"]).T[..., None]}
    values["Q"], values["V"] = (np.einsum("kgn,gn->nk", C, found[name])[..., None, None] for name in "QV")
    values["bias"] = (found["b"] + np.zeros(count))[:, None]
    test_samples = {
        "U": reduction.U.repeat(len(scales), axis=0)[..., None],
        "C": (C[:, None] * scales[:, None, None]).reshape(-1, *C.shape[1:]),
        "y": problem.targets.repeat(len(scales), axis=0),
    }
    test_samples |= dict.fromkeys(("rho", "kappa"), np.ones((1, 1)))
    errors = loss.module.site_observables({**found, **test_samples}, loss.values(found), 0)["error"]
    values["test_error"], values["class_errors"] = problem.test_errors(errors.reshape(-1, len(scales), count), found)
    return values


def _observables(found: Given, loss: Side, problem: Problem, reduction: Reduction) -> dict[str, Array]:
    count, values = found["Q"].shape[-1], _scores(found, loss, problem, reduction)
    values |= {name: found[name] + np.zeros(count) for name in TRAINING}
    values["level"] = found.get("level", np.zeros(count, dtype=np.intp))
    # Where the bias sits on a kink of the loss and the spread is lost in its rounding, W is exactly 0.
    stiffness = _stiffness(found)
    if np.count_nonzero(held := (stiffness > _TIED) | (stiffness * np.abs(found["b"]) > 1e5)):
        # Or W lies along directions without noise, which hold the margins there.
        vanished = held & (np.abs(found["m"]).max(axis=0) < 1e-6)
        tied = vanished & (stiffness > _TIED)
        for name, points in {"m": vanished, "Q": held, "V": held, "nonzero_fraction": vanished}.items():
            values[name][points] = 0
        for name, value in {"bias": 0, "test_error": 0.5, "train_error": 0.5, "class_errors": 0.5}.items():
            values[name][tied] = value
    return values


def _stiffness(found: Given) -> Array:
    stiffness: Array = found["floored"] * found["curvature"] / found["force"]
    return stiffness


def _bias_is_resolved(found: Given) -> Mask:
    """Whether rounding in a nearly flat bias condition is too small to change the errors."""
    # A block of features that are too small to matter has next to no Q, so the blocks are summed for each cluster.
    C = found["cluster_C"]
    bias_rounding, spread = found["bias_rounding"], np.sqrt(((C * found["Q"]).sum(axis=1) / C.max(axis=1)).min(axis=0))
    resolved: Mask = bias_rounding < 1e-6 * spread
    if resolved.all():
        return resolved
    signal = np.abs(found["m"]).max(axis=0)
    one_sided = np.abs(found["b"]) > bias_rounding + 2 * signal + 40 * np.sqrt(found["Q"].max(axis=0))
    tied = _stiffness(found) > _TIED
    resolved |= one_sided | tied | ((signal < 1e-8 * spread) & (bias_rounding < 1e-8))
    return resolved
