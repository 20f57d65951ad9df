"""The weights that are 0 in a limit where the loss alone fixes W, up to a shift of each feature's weights.

However weak, the penalty picks that shift. With a kink at 0, it may pick one that makes a weight 0.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Given
from saddlemix.numerics import cubature
from saddlemix.numerics.proximal import Separable, flat
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import DenseMoments, DiagonalMoments, as_diagonal, diagonal_part
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.lookup import ignores_shift, pieces, weight_function
from saddlemix.solve.many_class.averages import Field, Nodes, Sampler
from saddlemix.solve.many_class.modules import NO_PENALTY
from saddlemix.solve.many_class.saddle import GeneratedHalf, new_values
from saddlemix.solve.many_class.samplers import ExchangeablePenalty, Penalty, penalty_sampler
from saddlemix.solve.many_class.setups import output_basis, setup_of

_SAMPLED = 3e-3  # the error of a count on dense covariances
_MOST_COST = 300_000  # of a quadrature's level


def shift_makes_zeros(problem: Problem) -> bool:
    if not ignores_shift(problem.loss) or problem.penalty.name == "ridge":
        return False
    function, zero = Separable(weight_function(replace(problem.penalty, variant=None)).segments), np.zeros(1)
    with np.errstate(divide="ignore"):  # the curvature of a power may be infinite there
        return bool(function.slope(zero, -1) < function.slope(zero, 1))


def without_idle_constraint(problem: Problem) -> Problem:
    """A shift can meet any bound on one side, so such a constraint alone leaves the scores free."""
    if not ignores_shift(problem.loss) or problem.penalty.variant != "free" or problem.penalty.name:
        return problem
    segments = pieces(problem.penalty).segments
    if np.isfinite([segments[0].lower, segments[-1].upper]).all():
        return problem
    return replace(problem, penalty=NO_PENALTY)


def with_shifted_zeros(
    problem: Problem, penalty: Formula, found: Results, sampled: Callable[[Problem, Results], Array] | None
) -> Results:
    """`found` solves `problem`, which has only the constraint of this penalty.

    `sampled` gives the share of zeros where that needs each feature's law under dense covariances.
    """
    problem = replace(problem, penalty=penalty)
    points = np.flatnonzero(found.converged & np.isfinite(found.V).all(axis=(1, 2, 3)))
    if not (shift_makes_zeros(problem) and points.size):
        return found
    if isinstance(moments := problem.mixture.moments, DenseMoments):
        if sampled and not (isinstance(as_diagonal(moments), DiagonalMoments) or _is_lasso(problem.penalty)):
            found.nonzero_fraction[points] = 1 - sampled(problem, found.taken(points))
            found.accuracy[points] = np.maximum(found.accuracy[points], _SAMPLED)
            return found
        problem = problem.on(diagonal_part(moments))
    setup = setup_of(problem)
    assert isinstance(setup.penalty, GeneratedHalf)
    own = penalty_sampler(weight_function(problem.penalty), output_basis(problem))
    counting = replace(setup.penalty, sampler=_Shifted(own, is_exchangeable="R" in setup.penalty.data))
    here, levels = found.taken(points), range(2, min(setup.loss.finest_level, counting.finest_level) + 1)
    finest = max((level for level in levels if setup.loss.cost(level) + counting.cost(level) < _MOST_COST), default=1)
    alpha = here.alpha[:, None, None, None]
    given: Given = {"alpha": alpha, "lam": 1 + 0 * alpha, **setup.unknowns(here)}

    def share(level: int) -> Array:
        forces = new_values(setup.loss.equations(given, level))
        return np.ravel(counting.equations({**given, **forces}, level)["nonzero_fraction"])

    with np.errstate(all="ignore"):
        rough, fine = share(finest - 1), share(finest)
    found.nonzero_fraction[points] = fine
    found.accuracy[points] = np.maximum(here.accuracy, np.abs(fine - rough))
    return found


def shift_modules(problem: Problem) -> dict[str, Any]:
    """The further generated code that `with_shifted_zeros` runs."""
    if not shift_makes_zeros(problem):
        return {}
    moments = problem.mixture.moments
    found = setup_of(problem.on(diagonal_part(moments)) if isinstance(moments, DenseMoments) else problem).modules
    return {f"shift_{job}": found[job] for job in ("penalty", "graph")}


def _is_lasso(penalty: Formula) -> bool:
    """Whether it is linear on each side of 0, so that the shift is a quantile of the weights whatever their law."""
    sides = (
        0 in (arc.lower, arc.upper) and arc.straight and not arc.slopes(0.0)[1] for arc in pieces(penalty).segments
    )
    return penalty.form == "number" and all(sides)


class _Shifted(Sampler):
    """A penalty's sampler, under its constraint alone. It counts the zeros after the best shift."""

    def __init__(self, penalty: Penalty, *, is_exchangeable: bool) -> None:
        self.function, self.dimension, segments = penalty.function, penalty.dimension, penalty.function.segments
        kind = ExchangeablePenalty if is_exchangeable else Penalty
        self.free = kind(Separable(flat(segments[0].lower, segments[-1].upper)), penalty.basis)

    def rule(self, level: int) -> cubature.Rule:
        return self.free.rule(level)

    def turns(self, sites: int, level: int) -> Array | None:
        return self.free.turns(sites, level)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        nodes = self.free.optimum(field, weights, sites, blur)
        return nodes | {"nonzero": 1 - shifted_zeros(self.function, nodes["w"]) / nodes["w"].shape[1]}


def shifted_zeros(function: Separable, w: Array) -> Array:
    """Bisect for the largest weight that can be shifted to 0 without a larger shift being better."""

    def pull(place: Indices, side: int) -> tuple[Array, Array]:
        shifted = w - np.take_along_axis(w, place, axis=1)
        slopes = function.slope(shifted, side)
        rounding = 1e-12 * np.abs(np.nan_to_num(slopes, posinf=0, neginf=0)).sum(axis=1, keepdims=True)
        return slopes.sum(axis=1, keepdims=True) + side * rounding, shifted

    w = np.sort(w, axis=1)
    low = np.zeros_like(w[:, :1], dtype=np.intp)
    high = low + w.shape[1]
    for _ in range(w.shape[1].bit_length()):
        middle = (low + high) // 2
        rises = pull(middle, 1)[0] >= 0
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    (below, shifted), (above, _) = pull(low, -1), pull(low, 1)
    zeros: Array = ((below <= 0) & (above >= 0)) * (shifted == 0).sum(axis=1, keepdims=True, dtype=float)
    return zeros
