"""The library's own free energy on a mixture: a model's theory, and a starting point for a new one."""

from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.indices import Total, entry
from saddlemix.derive.terms import FreeEnergy
from saddlemix.describe.samples import shown, tested_shares
from saddlemix.describe.settings import dense_inputs
from saddlemix.errors import InputError
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve.naming import problem_of
from saddlemix.solve.reduction import Reduction
from saddlemix.solve.scalar import two_class
from saddlemix.specialise.matrix_structures import MATRIX_STRUCTURES
from saddlemix.specialise.structures import STRUCTURES, k, without_bias
from saddlemix.theories.mixtures import with_loss_by_label
from saddlemix.theory import Theory


def on_mixture(mixture: GaussianMixture) -> tuple[FreeEnergy, dict[str, Array]]:
    """The free energy in its fewest unknowns, and all its inputs but `alpha` and `lam`.

    It is in numbers for two classes, and in matrices for more. Its `m` holds the overlaps with the clusters' means,
    but for any mean that is a combination of earlier ones.
    """
    if isinstance((problem := problem_of(mixture, "square")).mixture.moments, DenseMoments):
        raise InputError(
            "on_mixture needs an isotropic, block or diagonal mixture. A dense one has FREE_ENERGY itself."
        )
    return _specialised(problem, two_class.reduction_of(problem))


def theory_of(problem: Problem) -> Theory:
    """With `test_error` among its observables, unless the covariances are dense."""
    *losses, penalty = (formula.given for formula in (*problem.losses, problem.penalty))
    params = problem.params
    if isinstance(moments := problem.mixture.moments, DenseMoments):
        energy, inputs = FREE_ENERGY, dense_inputs(problem, moments)
    else:
        problem = shown(problem)
        energy, inputs = _specialised(problem, two_class.reduction_of(problem))
        inputs["rho_test"] = tested_shares(problem).get("rho_test", inputs["rho"])
        test_error = Total(entry("rho_test", k) * energy.loss.observables["error"], k)
        energy = energy.with_terms(loss=energy.loss.observing(test_error=test_error))
    energy = energy if problem.fit_bias else without_bias(energy)
    if len(losses) == 1:
        return Theory(energy, losses[0], penalty, params=params, inputs=inputs)
    energy = with_loss_by_label(energy)
    return Theory(energy, losses[0], penalty, params=params, functions={"positive": losses[1]}, inputs=inputs)


def _specialised(problem: Problem, reduction: Reduction) -> tuple[FreeEnergy, dict[str, Array]]:
    reduction = _on_own_means(reduction)
    inputs = two_class.sample_data(problem, reduction) | reduction.coordinates
    if problem.outputs == 1:
        return STRUCTURES[reduction.structure](FREE_ENERGY), inputs
    targets = problem.encoded(problem.training.class_index)
    return MATRIX_STRUCTURES[reduction.structure](FREE_ENERGY), inputs | {"y": targets}


def _on_own_means(reduction: Reduction) -> Reduction:
    """The same mixture, with some of the clusters' own means as the basis."""
    chosen = _independent_rows(reduction.U)
    change, coordinates = reduction.U[chosen], dict(reduction.coordinates)
    if "mu" in coordinates:
        coordinates["mu"] = coordinates["mu"] @ change.T
    if "Theta" in coordinates:
        coordinates["Theta"] = change @ coordinates["Theta"] @ change.T
    loadings: Array = reduction.U @ np.linalg.inv(change)
    loadings[chosen] = np.eye(len(chosen))  # without the rounding
    return replace(reduction, U=loadings, coordinates=coordinates)


def _independent_rows(matrix: Array) -> list[int]:
    """The first rows that span the others. One that is nearly dependent would cost digits, so it is passed over."""
    chosen: list[int] = []
    for _ in range(matrix.shape[1]):
        lengths = np.linalg.norm(matrix, axis=1)
        chosen.append(row := int(np.argmax(lengths > 1e-4 * lengths.max())))
        matrix = matrix - np.outer(matrix @ matrix[row], matrix[row]) / lengths[row] ** 2
    return sorted(chosen)
