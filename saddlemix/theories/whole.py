"""`FREE_ENERGY` as it is written, before any rule has specialised it. It is that of a dense mixture."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.errors import InputError
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.module_names import half_name
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES
from saddlemix.solve.backends import solver_for
from saddlemix.solve.lookup import generated, graph_module
from saddlemix.solve.many_class.modules import quadratic_name
from saddlemix.solve.own import Part, Points
from saddlemix.specialise.dense_structures import matrix_dense
from saddlemix.theories.case import Case

AXES = {"rho": "k", "kappa": "k", "y": "kO", "mu": "kd", "Sigma": "kdd"}


def lifted(case: Case) -> Case:
    """In matrices, for the display."""
    return Case(matrix_dense(case.given), case.functions)


def solve(case: Case, points: Points, chosen: Indices) -> Iterator[Part]:
    if case.given != FREE_ENERGY:
        raise InputError("A changed FREE_ENERGY needs a structure before it can be solved. Start from on_mixture.")
    data = points.at(chosen)
    if missing := sorted({"alpha", "lam", *AXES} - {"kappa", *data}):
        raise InputError(f"The equations need {missing[0]!r}, and it is not among the inputs.")
    if varying := [name for name in AXES if name in data and data[name].shape[-1] > 1]:
        raise InputError(f"With matrices, only numbers can differ from point to point, and {varying[0]} is an array.")
    problem = _problem(case, {name: data[name][..., 0] for name in AXES if name in data})
    if np.any(data.get("d", points.sizes["d"]) != points.sizes["d"]):
        raise InputError(f"d must be the length of each mean, {points.sizes['d']}.")
    found = solver_for(problem).solve(data["alpha"], data["lam"])
    points.reasons[chosen] = found.reason
    names = {name: name for name in ("m", "Q", "V", *OBSERVABLES[1:], "accuracy")} | {"b": "bias"}
    kept = found.converged
    yield chosen[kept], {name: np.moveaxis(getattr(found, own)[kept], 0, -1) for name, own in names.items()}


def _problem(case: Case, arrays: dict[str, Array]) -> Problem:
    targets, (loss, penalty) = arrays["y"], case.functions.values()
    labels = targets.argmax(axis=1) if targets.shape[1] > 1 else (targets[:, 0] > 0).astype(int)
    mixture = GaussianMixture.dense(arrays["mu"], arrays["Sigma"], weights=arrays["rho"], labels=labels)
    weights, kappa = np.ones(len(mixture.classes)), arrays.get("kappa", np.ones(len(labels)))
    weights[mixture.class_index] = kappa
    problem = Problem(mixture, loss, penalty, True, weights)
    if not np.array_equal(problem.targets, targets):
        kind = "±1 in a column" if problem.outputs == 1 else "one-hot rows"
        raise InputError(f"With this loss and {len(mixture.classes)} classes, y must hold {kind}.")
    if not np.array_equal(weights[mixture.class_index], kappa):
        raise InputError("kappa must be the same for all clusters of one class.")
    return problem


def modules(case: Case) -> dict[str, Any]:
    """Those for many outputs, on covariances that do not commute."""
    loss, penalty = (quadratic_name(formula) for formula in case.functions.values())
    found = {"loss": generated(half_name("loss", loss, "diagonal"))}
    found |= {"ridge": generated("dense_penalty_ridge"), "penalty": generated("dense_penalty_convex")}
    return found | ({} if penalty else {"graph": graph_module(case.functions["penalty"])})
