"""The library's own free energy on a mixture, as a starting point for a new one."""

from saddlemix import two_class
from saddlemix.arrays import Array
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.terms import FreeEnergy
from saddlemix.errors import InputError
from saddlemix.mixture import Mixture
from saddlemix.model import Model
from saddlemix.moments import DenseMoments
from saddlemix.specialise.structures import STRUCTURES


def on_mixture(mixture: Mixture) -> tuple[FreeEnergy, dict[str, Array]]:
    """The two-class free energy in its fewest unknowns, and all its inputs but `alpha` and `lam`."""
    problem = Model(mixture, "square").problem
    if problem.outputs > 1 or isinstance(mixture.moments, DenseMoments):
        raise InputError("on_mixture needs two classes, and an isotropic, block or diagonal mixture.")
    reduction = two_class.reduction_of(problem)
    energy = STRUCTURES[reduction.structure](FREE_ENERGY)
    return energy, two_class.sample_data(problem, reduction) | reduction.coordinates
