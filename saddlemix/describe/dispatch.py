"""Pick the module that shows a model's equations, or those of one of its limits."""

from collections.abc import Callable
from math import inf

from saddlemix.describe import dense as describe_dense
from saddlemix.describe import limits as describe_limits
from saddlemix.describe import matrices as describe_matrices
from saddlemix.describe import matrix_limits as describe_matrix_limits
from saddlemix.describe import two_class as describe
from saddlemix.describe.samples import shown
from saddlemix.errors import InputError
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.specialise.equations import Equations

Describer = Callable[[Problem], Equations]
# By (alpha, lam): for one output, and for many.
_DESCRIBERS: dict[tuple[float | None, float | None], tuple[Describer, Describer]] = {
    (None, None): (describe.equations_of, describe_matrices.equations_of),
    (inf, None): (describe_limits.on_population, describe_matrix_limits.on_population),
    (None, 0.0): (describe_limits.without_penalty, describe_matrix_limits.without_penalty),
    (None, inf): (describe_limits.with_infinite_penalty, describe_matrix_limits.with_infinite_penalty),
}


def equations_for(problem: Problem, alpha: float | None, lam: float | None) -> Equations:
    point, problem = (alpha, lam), shown(problem)
    if not all(isinstance(value, int | float | None) for value in point) or point not in _DESCRIBERS:
        raise InputError("The equations hold for every alpha and lam. Give one of lam=0, lam=inf, alpha=inf, or none.")
    if isinstance(moments := problem.mixture.moments, DenseMoments):
        if point != (None, None):
            raise InputError("The equations of a limit need a mixture that is not dense. Leave out alpha and lam.")
        return describe_dense.equations_of(problem, moments)
    for_one, for_many = _DESCRIBERS[point]
    return (for_many if problem.outputs > 1 else for_one)(problem)
