"""A loss of each output with a kink, where the penalty couples the outputs.

The kink can hold one output's weights at exactly 0, and its scores on the kink, while the others' stay large.
"""

from dataclasses import dataclass, replace

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.halves import Given
from saddlemix.numerics.stacks import shifted, trace
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.constants import at_constant
from saddlemix.solve.lookup import margin_function, shape, weight_function
from saddlemix.solve.many_class.constant import Scores, best_scores, constant_errors
from saddlemix.solve.many_class.saddle import GeneratedHalf, MatrixSaddle, WrappedHalf
from saddlemix.solve.many_class.samplers import VANISHING, GroupPenalty
from saddlemix.solve.many_class.stacking import Stacking

LEAST_SPREAD = 1e-3  # of one output's scores, as a share of that of all
_NOISE, EASY_NOISE = 1e-4, 0.3  # on the scores
_WIDEST = 10  # a variance of all scores, past which that share stops growing
_HELD = 300  # a variance below so many times the noise's is the noise's doing


def has_kinks(problem: Problem) -> bool:
    is_coupled = (problem.loss.form, problem.loss.variant, problem.penalty.form) == ("each", None, "norm")
    return is_coupled and any(margin_function(part).has_kink for part in problem.loss.split())


@dataclass(frozen=True)
class _NoisyHalf(WrappedHalf):
    """A penalty half that adds a little noise to every score, and rounds the loss's kinks about as much."""

    problem: Problem

    def equations(self, given: Given, level: int) -> Given:
        found = self.half.equations(given, level)
        Q, V = floored(found["new_Q"], found["new_V"], given)
        counted = found["nonzero_fraction"] * ~held_outputs(self.problem, Q)[:, None, :, None]
        return {**found, "new_Q": Q, "new_V": V, "nonzero_fraction": counted.mean(axis=-2)}

    def linearised(self, given: Given, level: int) -> Given:
        found = self.half.linearised(given, level)
        Q, V = floored(found["Q"], found["V"], given)
        share = LEAST_SPREAD**2 * (trace(Q) < _WIDEST)
        return {**found, "Q": Q, "V": V, "dQ": shifted(found["dQ"], share * trace(found["dQ"]))}


def floored(Q: Array, V: Array, given: Given) -> tuple[Array, Array]:
    variance = LEAST_SPREAD**2 * np.minimum(trace(Q), _WIDEST) + given["noise"] ** 2
    return shifted(Q, variance), shifted(V, given["noise"] / (1 + given["alpha"]))


def held_outputs(problem: Problem, Q: Array) -> Mask:
    """For each point, the outputs that a kink holds at W = 0. They have little but the noise."""
    variances = np.einsum("nkaa->na", Q)
    if not has_kinks(problem) or (jumps := best_scores(problem).jumps) is None:
        return np.zeros(variances.shape, dtype=bool)
    # Beside an output whose weights are about to diverge, the others' are small without being held.
    whole = variances.sum(axis=1, keepdims=True).clip(max=Q.shape[1] * _WIDEST)
    return np.asarray(jumps.any(axis=0) & (variances < _HELD * LEAST_SPREAD**2 * whole))


def with_held_weights(solution: Results, problem: Problem) -> Results:
    """Where only the noise is left, W is 0, and the classes that the best constant leaves tied share the wins."""
    scores, samples, outputs = best_scores(problem), problem.training, np.eye(problem.outputs)
    noise, is_partly_held = least_noise(problem, solution.lam), held_outputs(problem, solution.Q).any(axis=1)
    least_error = np.where(is_partly_held, LEAST_SPREAD, noise / (1 + solution.alpha))
    solution.accuracy[:] = np.maximum(solution.accuracy, least_error * solution.converged)
    is_held = np.abs(solution.Q).max(axis=(1, 2, 3)) < _HELD * noise**2
    if scores.has_kink and (points := np.flatnonzero(is_held)).size:
        values = at_constant(problem, solution.alpha[points], scores.heights[samples.class_index, None])
        at_zero = weight_function(problem.penalty).value(np.zeros((1, problem.outputs, 1))).item()
        values["free_energy"] = values["free_energy"] + solution.lam[points] * at_zero
        values |= dict.fromkeys("QV", VANISHING * outputs) | dict.fromkeys(("m", "nonzero_fraction"), np.zeros(()))
        solution.fill(points, values | constant_errors(problem, len(points)) | {"bias": scores.bias})
    return solution


def least_noise(problem: Problem, lam: Array) -> Array:
    """Unless the best constant lies on a kink, W never vanishes whole, and needs next to none."""
    degree = shape(problem.penalty).degree_at_zero
    size = np.maximum(lam, 1) ** (-1 / (degree - 1) if degree > 1 else 0)  # that W would have
    return np.asarray(size * (_NOISE if best_scores(problem).has_kink else VANISHING))


def smoothed(system: MatrixSaddle, problem: Problem) -> MatrixSaddle:
    """With that noise, a path that lowers it, and a start at W = 0."""
    scores, noise, half = best_scores(problem), least_noise(problem, system.lam), system.penalty
    assert isinstance(half, GeneratedHalf)
    assert isinstance(half.sampler, GroupPenalty)
    return replace(
        system,
        penalty=_NoisyHalf(replace(half, sampler=half.sampler.by_output()), problem),
        layout=replace(system.layout, has_kinks=True),
        easy={**system.easy, "noise": np.full(len(noise), EASY_NOISE)},
        others={"noise": noise},
        at_rest=_resting(system.layout, scores, noise**2, noise / (1 + system.alpha)) if scores.has_kink else None,
    )


def _resting(layout: Stacking, scores: Scores, Q: Array, V: Array) -> Array:
    at = layout.split(layout.cold_start(len(Q)))
    sizes = {name: at[name] * size[:, None, None, None] for name, size in (("Q", Q), ("V", V))}
    return layout.joined(at | sizes | {"b": at["b"] + scores.bias[:, None]})
