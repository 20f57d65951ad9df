"""What holds at a root of the equations in numbers, how far that can be trusted, and why a point has none."""

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.errors import Failure
from saddlemix.halves import Given
from saddlemix.numerics.stacks import inverse
from saddlemix.solve.scalar.rare_weights import has_rare_weights, with_rare_weights, with_true_ratios
from saddlemix.solve.scalar.saddle import Saddle

_QUIET = 1e-8  # a noise in the residual that changes no result
_WORST = 1e-6  # the relative error that rounding may leave in a conjugate
_EPSILON = np.finfo(float).eps


def observed(system: Saddle, unknowns: Array, points: Indices, level: int, noise: Array) -> Given:
    """What `Saddle.observe` finds, and the `failure` of each point, which is negative where it can be trusted."""
    shift, failure = None, np.full(len(points), -1)
    if np.count_nonzero(noisy := noise > _QUIET):
        shift = np.zeros((system.paired, len(points)))
        shift[:, noisy], error = _below_rounding(system, unknowns[noisy], points[noisy], level)
        failure[noisy] = np.where(error > _WORST, Failure.PRECISION, -1)
    found = system.observe(unknowns, points, level, shift)
    if np.count_nonzero(rare := has_rare_weights(system, found)):
        unknowns[rare], settled = with_rare_weights(system, unknowns[rare], points[rare], level)
        failure[rare] = np.where(settled, failure[rare], Failure.PRECISION)
        found = system.observe(unknowns, points, level, shift)
    failure[found["unbounded"] > 0] = Failure.NOT_UNIQUE
    found["failure"], found["level"] = failure, np.full(len(points), level)
    return with_true_ratios(system, found)


def diagnosis(system: Saddle, unknowns: Array, points: Indices, progress: Array) -> Indices:
    """The `Failure` of points whose path ended at these unknowns."""
    _, floor = system.problem_at(points, progress)
    unbounded = (floor < 1e-6) & (floor * unknowns[:, system.curvature].sum(axis=1) > 1e-6)
    blurred = (system.linearise(unknowns, points, progress, 0).noise > _WORST) | (floor < 1e-50)
    return np.select([unbounded, blurred], [Failure.NOT_UNIQUE, Failure.PRECISION], Failure.NO_CONVERGENCE)


def _below_rounding(system: Saddle, unknowns: Array, points: Indices, level: int) -> tuple[Array, Array]:
    """Where the loss is so stiff that the last digit of an unknown moves the conjugates.

    Gives their change under one more step, which is too small to be taken, and the error that is left in them.
    """
    old, paired, positive = np.ascontiguousarray(unknowns.T), system.paired, system.positive
    given, floor = system.problem_at(points, None)
    forces, matrix = system.loss_half(old, given, floor, level)
    found = system.joined(given, level, old, floor, forces.copy(), matrix.copy())
    rounding = np.eye(len(old), paired)[..., None] * _EPSILON * np.abs(old / found["scale"])[:, None]
    sides = np.concatenate([found["residual"][:, None], rounding], axis=1).transpose(2, 0, 1)
    steps = inverse(found["matrix"].transpose(2, 0, 1)) @ sides
    changes = np.einsum("abn,bn,nbc->can", matrix[:paired], found["unit"], steps)
    relative = np.abs(changes[:, positive] / forces[positive])
    return np.where(relative[0].max(axis=0) < 0.1, changes[0], 0), relative[1:].sum(axis=0).max(axis=0)
