"""Which generated solver serves a problem."""

from saddlemix import two_class
from saddlemix.errors import InputError
from saddlemix.limits import Solver
from saddlemix.problem import Problem


def solver_for(problem: Problem) -> Solver:
    if problem.outputs > 1:
        raise InputError('More than one output needs solver="general".')
    return Solver(problem, two_class)
