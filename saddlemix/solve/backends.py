"""Which generated solver serves a problem."""

import copyreg

from saddlemix.arrays import real_number
from saddlemix.errors import InputError
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve.limits import Backend, Solver
from saddlemix.solve.scalar import two_class
from saddlemix.solve.units import centring

LEAST_ACCURACY = 1e-9


def checked_accuracy(accuracy: float) -> float:
    if not real_number("accuracy", accuracy) >= LEAST_ACCURACY:
        raise InputError(f"accuracy must be at least {LEAST_ACCURACY:g}, such as 1e-6, not {accuracy:g}.")
    return float(accuracy)


def solver_for(problem: Problem, accuracy: float | None = None) -> Solver:
    backend: Backend = two_class
    binary, zeros = backend, None
    if problem.outputs > 1:
        from saddlemix.solve.many_class.backend import ManyClassBackend

        backend = ManyClassBackend(accuracy)
    elif (problem.loss.name, problem.penalty.name) == ("square", "ridge"):
        from saddlemix.solve.many_class import one_output

        backend = one_output
    if isinstance(problem.mixture.moments, DenseMoments):
        from saddlemix.solve.dense.backend import DenseBackend
        from saddlemix.solve.dense.shifted import sampled_zeros

        backend, binary, zeros = DenseBackend(backend, accuracy), DenseBackend(two_class, accuracy), sampled_zeros
    is_quadratic = problem.penalty.name == "ridge"  # the square loss then has exact means in matrices
    if problem.loss.form == "each" or (problem.outputs > 1 and problem.loss.name == "square" and not is_quadratic):
        from saddlemix.solve.rest.backend import OneAgainstRest

        backend = OneAgainstRest(binary, backend, accuracy)
    return Solver(problem, centring(problem), backend, zeros)


copyreg.pickle(Solver, lambda solver: (solver_for, (solver.problem,)))  # a backend may be a module, which cannot be
