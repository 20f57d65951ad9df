"""Dense covariances with one output: the usual loss half and `Saddle`, with a dense penalty half."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from saddlemix.arrays import Array
from saddlemix.numerics.anderson import Anderson, Proposal, followed
from saddlemix.numerics.newton import find_roots
from saddlemix.numerics.stacks import inverse, shifted
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense.bias import with_sharp_bias
from saddlemix.solve.dense.half import DenseHalf, SampledHalf
from saddlemix.solve.dense.penalties import Penalty, Ridge
from saddlemix.solve.dense.walk import Walk
from saddlemix.solve.reduction import Reduction
from saddlemix.solve.scalar import two_class
from saddlemix.solve.scalar.batches import solved
from saddlemix.solve.scalar.critical import critical_alpha
from saddlemix.solve.scalar.roots import observed
from saddlemix.solve.scalar.saddle import Saddle, Side

_MOST_BATCHED = 300_000  # G·d³. Beyond it an evaluation costs more than the Python around it.
_SAMPLED_LEVEL = 2  # of the loss's quadrature, whose error is then far below that of the sample
_SAMPLED_TOLERANCE = 1e-4
_DAMPING = 0.1  # keeps the errors of a rough Jacobian from making it singular


def solve(
    problem: Problem, reduction: Reduction, penalty: Penalty, alpha: Array, lam: Array, near: Results | None
) -> Results:
    """For an exact penalty."""
    covariances, d, _ = reduction.coordinates["Sigma"].shape
    batched = covariances * d**3 < _MOST_BATCHED
    half = DenseHalf(penalty, None if batched else max(8, 64 // covariances))
    system, solution = _saddle(problem, reduction, half, alpha, lam), Results.blank(problem, alpha, lam)
    guesses = None if near is None else two_class.unknowns_of(near, system, reduction)
    if batched:
        for points, found in solved(system, solution.reason, covariances * d**2 + 200, guesses):
            two_class.record(solution, points, found, system.loss, problem, reduction)
        return solution
    walk = Walk(alpha, lam)
    for point in walk:
        points = np.array([point])
        half.begin_point()
        roots = find_roots(system, points, _guess(system, walk, point) if guesses is None else guesses[points])
        if roots.converged[0]:
            _record(solution, walk, system, point, roots.unknowns, int(roots.level[0]), problem, reduction)
    return solution


def solve_sampled(
    problem: Problem, reduction: Reduction, penalty: Penalty, alpha: Array, lam: Array, near: Results | None
) -> Results:
    """The Jacobian of a sampled penalty is only that of a like ridge, so secants make up the rest."""
    system = _saddle(problem, reduction, DenseHalf(penalty, 32), alpha, lam)
    solution, walk = Results.blank(problem, alpha, lam), Walk(alpha, lam)
    guesses = None if near is None else two_class.unknowns_of(near, system, reduction)
    for point in walk:
        start = system.start(np.array([point]))
        guess = _guess(system, walk, point) if guesses is None else guesses[[point]]
        root = Anderson().root(_proposal(system, point, None), start if guess is None else guess, _SAMPLED_TOLERANCE)
        if root is None and (rest := system.rest(np.array([point]))) is not None:
            root = Anderson().root(_proposal(system, point, None), rest, _SAMPLED_TOLERANCE)
        if root is None:
            root = followed(partial(_proposal, system, point), start, _SAMPLED_TOLERANCE)
        if root is not None:
            spread, bias = np.sqrt(root[0, system.variance].sum()), slice(system.paired, None)
            root = with_sharp_bias(_proposal(system, point, None), root, bias, spread, _SAMPLED_TOLERANCE)
            _record(solution, walk, system, point, root, _SAMPLED_LEVEL, problem, reduction)
    solution.accuracy[:] = _SAMPLED_TOLERANCE  # all that is left where the field has no noise
    # Where no weight of the sample is left and the bias is 0, the errors hang on tails that it cannot see.
    # A kink of the loss that holds W at exactly 0 leaves no such tails.
    is_empty = (solution.nonzero_fraction == 0) & solution.Q.any(axis=(1, 2, 3))
    solution.blank_out(np.flatnonzero(is_empty & (np.abs(solution.bias[:, 0]) < 1e-3)))
    return solution


def threshold(problem: Problem, reduction: Reduction, penalty: Penalty, least_variance: float) -> float:
    half = DenseHalf(penalty) if isinstance(penalty, Ridge) else SampledHalf(penalty)
    with np.errstate(all="ignore"):
        return critical_alpha(partial(_saddle, problem, reduction, half), least_variance)


def _saddle(problem: Problem, reduction: Reduction, half: DenseHalf, alpha: Array, lam: Array) -> Saddle:
    return two_class.saddle_of(problem, replace(reduction, coordinates={}), alpha, lam, Side(half, {}))


def _proposal(system: Saddle, point: int, progress: float | None) -> Proposal:
    stage = None if progress is None else np.array([progress])

    def propose(unknowns: Array) -> tuple[Array, Callable[[Array], Array]]:
        here = system.linearise(unknowns, np.array([point]), stage, _SAMPLED_LEVEL)
        step = (inverse(shifted(here.matrix, _DAMPING)) @ here.residual[..., None])[..., 0]
        # A rough Jacobian must not make a large residual pass for a root.
        return step * max(1, 1e-3 * np.abs(here.residual).max() / (np.abs(step).max() + 1e-300)), here.moved

    return propose


def _guess(system: Saddle, walk: Walk, point: int) -> Array | None:
    if (guess := walk.guess(point)) is None:
        return None
    unknowns = guess.copy()
    unknowns[system.positive] = np.exp(guess[system.positive])
    return unknowns[None]


def _record(
    solution: Results,
    walk: Walk,
    system: Saddle,
    point: int,
    root: Array,
    level: int,
    problem: Problem,
    reduction: Reduction,
) -> None:
    points = np.array([point])
    two_class.record(
        solution, points, observed(system, root, points, level, np.zeros(1)), system.loss, problem, reduction
    )
    walk.roots[point] = root[0].copy()
    walk.roots[point][system.positive] = np.log(root[0, system.positive])
