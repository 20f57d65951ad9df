"""The square loss with ridge and Σ = ΔI, for any number of outputs, from its solved equations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import Failure
from saddlemix.numerics.orthant import MAX_EXACT_RIVALS
from saddlemix.problem.module_names import closed_form_name
from saddlemix.problem.moments import BlockMoments, DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.lookup import generated
from saddlemix.solve.many_class.modules import ClosedFormModule
from saddlemix.solve.many_class.samplers import PICK_ERROR, wrong_pick
from saddlemix.solve.many_class.setups import is_exchangeable, outweighs_rounding, simplest_moments
from saddlemix.solve.reduction import mean_basis

_CHUNK_VALUES = 1_000_000


def has_closed_form(problem: Problem) -> bool:
    """Whether the equations have a closed solution: the square loss, ridge, Σ = ΔI and no class weights."""
    moments, weights = problem.mixture.moments, problem.class_weights
    return bool(
        [formula.name for formula in (*problem.losses, problem.penalty)] == ["square", "ridge"]
        and not (problem.loss.variant or problem.penalty.variant)
        and not isinstance(moments, DenseMoments)
        and all((values == values.flat[0]).all() for values in (moments.variances, problem.mixture.scales.values))
        and (weights is None or (weights == 1).all())
    )


def closed_form_module(problem: Problem) -> ClosedFormModule:
    module: ClosedFormModule = generated(closed_form_name(problem.fit_bias))
    return module


def closed_form_data(problem: Problem) -> tuple[dict[str, Any], Array]:
    """The inputs of the solved equations, and each cluster's loadings on the basis of the means."""
    moments, samples = problem.mixture.moments, problem.training
    assert not isinstance(moments, DenseMoments)
    if isinstance(moments, BlockMoments):
        gram = np.einsum("j,jkl->kl", moments.fractions, moments.second_moments)
    else:
        gram = moments.means @ moments.means.T
    loadings = mean_basis(moments)
    return {
        "U": loadings[samples.cluster, :, None],
        "rho": samples.share[:, None, None],
        "y": problem.encoded(samples.class_index)[..., None],
        "Delta": moments.variances[0, 0] * samples.scale[0],
        "Theta": loadings.T @ gram @ loadings,
    }, loadings


def solve_in_closed_form(problem: Problem, alpha: Array, lam: Array) -> Results:
    """The solution at flat arrays of points, with no iteration. It serves one output too."""
    module = closed_form_module(problem)
    mixture, outputs, solution = problem.mixture, problem.outputs, Results.blank(problem, alpha, lam)
    data, loadings = closed_form_data(problem)
    # One of exchangeable clusters stands for all.
    exchangeable = outputs > 1 and is_exchangeable(problem, simplest_moments(problem))
    tested = slice(1 if exchangeable and not mixture.label_noise else None)
    data["wrong"] = _wrong_at(tested, problem.training.class_index, outputs)
    tests = {"U": loadings[..., None], "wrong": _wrong_at(tested, mixture.class_index, outputs)}
    scale, width = mixture.scales.values[0], max(_CHUNK_VALUES // (len(data["rho"]) * outputs**2), 1)
    for start in range(0, len(alpha), width):
        points = np.arange(start, min(start + width, len(alpha)))
        with np.errstate(all="ignore"):  # what overflows is not recorded
            found = module.solution(
                data | {"alpha": alpha[points, None, None, None], "lam": lam[points, None, None, None]}
            )
            errors = module.site_observables({**found, **tests})["error"][..., 0, 0].T[:, None]
        values = {name: np.ravel(found[name]) + np.zeros(len(points)) for name in OBSERVABLES[1:]}
        by_scale = np.broadcast_to(errors, (len(loadings), len(mixture.scales.values), len(points)))
        values["test_error"], values["class_errors"] = problem.test_errors(by_scale)
        values |= {
            "m": loadings @ found["m"][:, 0].mT,
            "Q": found["Q"] / scale,
            "V": found["V"] * np.eye(outputs) / scale,
        }
        values["bias"] = found["b"][:, 0, :, 0] if problem.fit_bias else np.zeros((len(points), outputs))
        values["accuracy"] = np.full(len(points), PICK_ERROR * (outputs - 1 > MAX_EXACT_RIVALS and not exchangeable))
        known: Mask = np.isfinite([values[name] for name in OBSERVABLES]).all(axis=0)
        known &= outputs == 1 or outweighs_rounding(values)
        solution.reason[points[~known]] = Failure.PRECISION
        solution.fill(points[known], {name: value[known] for name, value in values.items()})
    return solution


def _wrong_at(sites: slice, labels: Indices, outputs: int) -> Callable[[Array, Array], Array]:
    if outputs == 1:
        signs = 1 - 2 * labels[:, None, None]
        return lambda mean, variance: ndtr(signs * mean / np.sqrt(variance))
    wrong = wrong_pick(labels[sites], np.eye(outputs))
    return lambda mean, covariance: wrong(mean[:, sites], covariance)
