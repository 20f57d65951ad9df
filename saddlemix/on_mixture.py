"""The library's own free energy on a mixture, as a starting point for a new one."""

from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.terms import FreeEnergy
from saddlemix.errors import InputError
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import DenseMoments
from saddlemix.solve.naming import problem_of
from saddlemix.solve.reduction import Reduction
from saddlemix.solve.scalar import two_class
from saddlemix.specialise.structures import STRUCTURES


def on_mixture(mixture: GaussianMixture) -> tuple[FreeEnergy, dict[str, Array]]:
    """The two-class free energy in its fewest unknowns, and all its inputs but `alpha` and `lam`.

    Its `m` holds the overlaps with the clusters' means, but for any mean that is a combination of earlier ones.
    """
    problem = problem_of(mixture, "square")
    if problem.outputs > 1 or isinstance(mixture.moments, DenseMoments):
        raise InputError("on_mixture needs two classes, and an isotropic, block or diagonal mixture.")
    reduction = _on_own_means(two_class.reduction_of(problem))
    energy = STRUCTURES[reduction.structure](FREE_ENERGY)
    return energy, two_class.sample_data(problem, reduction) | reduction.coordinates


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
