"""Which generated solver serves a problem."""

from saddlemix import two_class
from saddlemix.arrays import real_number
from saddlemix.errors import InputError
from saddlemix.limits import Backend, Solver
from saddlemix.moments import DenseMoments
from saddlemix.problem import Problem
from saddlemix.units import centring

LEAST_ACCURACY = 1e-9


def checked_accuracy(accuracy: float) -> float:
    if not real_number("accuracy", accuracy) >= LEAST_ACCURACY:
        raise InputError(f"accuracy must be at least {LEAST_ACCURACY:g}, such as 1e-6, not {accuracy:g}.")
    return float(accuracy)


def solver_for(problem: Problem, accuracy: float | None = None) -> Solver:
    backend: Backend = two_class
    if problem.outputs > 1:
        from saddlemix.many_class.backend import ManyClassBackend

        backend = ManyClassBackend(accuracy)
    elif (problem.loss.name, problem.penalty.name) == ("square", "ridge"):
        from saddlemix.many_class import one_output

        backend = one_output
    if isinstance(problem.mixture.moments, DenseMoments):
        from saddlemix.dense.backend import DenseBackend

        backend = DenseBackend(backend, accuracy)
    return Solver(problem, centring(problem), backend)
