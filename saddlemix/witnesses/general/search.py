"""The search for the theorem's fixed point, in coordinates that keep Q and V positive and all of order 1."""

from functools import partial

import numpy as np

from saddlemix.arrays import Array
from saddlemix.witnesses.general.numerics import ROUGH_SAMPLES, matrix_function, steady_state
from saddlemix.witnesses.general.theorem import Overlaps, Theorem

TINY = 1e-280  # stands for a Q or V of zero
RUNAWAY = 1e60  # past this the risk has no minimum, or many
LIFT = 1e-4  # of the trace, added to each eigenvalue so that a singular matrix has a logarithm


def fixed_point(theorem: Theorem, alpha: float, lam: float) -> tuple[Overlaps, Array] | None:
    """The overlaps and the bias, from a cold start."""
    clusters, size = len(theorem.members), theorem.loss.basis.shape[1]

    def unpack(x: Array) -> tuple[Overlaps, Array]:
        bias, m, logs = np.split(x, [size, size + clusters * size])
        Q, V = _exp(logs.reshape(2, clusters, size, size))
        return Overlaps(m.reshape(clusters, size) * _scale(Q), Q, V), bias * (1 + _scale(Q))

    def drift(theorem: Theorem, x: Array) -> Array:
        try:
            at, bias = unpack(x)
            loss = theorem.loss_side(at, bias, alpha)
            push = np.zeros(size)
            if theorem.problem.fit_bias:  # Newton's step toward Σ m̂_k = 0
                push = np.linalg.solve(loss.stiffness + TINY * np.eye(size), loss.pull) / (1 + _scale(at.Q))
            change = _pack(theorem.penalty_side(loss.hats, lam).overlaps) - x[size:]
        except np.linalg.LinAlgError:
            return np.full_like(x, np.nan)
        return np.asarray(np.arcsinh(np.concatenate([push, change])))

    noise = np.einsum("j,jkpp->k", theorem.groups.fractions, theorem.groups.covariances)
    start = (noise / noise.mean())[:, None, None] * np.eye(size)
    is_sampled = theorem.loss.is_sampled or theorem.penalty.accuracy > 0
    rough = partial(drift, Theorem(theorem.problem, ROUGH_SAMPLES)) if is_sampled else None
    x = np.append(np.zeros(size), _pack(Overlaps(np.zeros((clusters, size)), start, start)))
    found = steady_state(partial(drift, theorem), x, rough)
    if found is None:
        return None
    at, bias = unpack(found)
    if max(np.abs(at.m).max(), at.Q.max(), at.V.max()) > RUNAWAY:
        return None
    if theorem.problem.fit_bias and theorem.loss_side(at, bias, alpha).stiffness.trace() < 1e20 * TINY:
        return None  # the risk is flat in the bias to working precision
    if theorem.problem.fit_bias and _is_lost_at_knot(theorem, at, bias):
        return None
    # A bias of rounding error would decide the class errors where W is exponentially small.
    return at, np.where(np.abs(bias) < 1e-13, 0, bias)


def _is_lost_at_knot(theorem: Theorem, at: Overlaps, bias: Array) -> bool:
    """If the curvature jumps at 0, unequal spreads hold the bias in scale with a W that rounding may hide."""
    if max(_scale(at.Q), np.abs(bias).max()) > 1e-9 or np.allclose(at.Q, at.Q[0], atol=0):
        return False
    left, right = (theorem.loss_side(at, bias + side * 1e-7, 1).hats.V for side in (-1, 1))
    return not np.allclose(left, right, rtol=1e-3, atol=1e-3 * np.abs(right).max())


def _scale(Q: Array) -> float:
    return float(np.sqrt(np.trace(Q, axis1=1, axis2=2).mean() + TINY))


def _pack(at: Overlaps) -> Array:
    return np.append(at.m / _scale(at.Q), _log(np.array([at.Q, at.V])))


def _log(matrices: Array) -> Array:
    def lifted(values: Array) -> Array:
        return np.asarray(np.log(values.clip(0) + LIFT * values.clip(0).sum(-1, keepdims=True) + TINY))

    return matrix_function(lifted, matrices)


def _exp(logs: Array) -> Array:
    def lowered(values: Array) -> Array:
        lifted = np.exp(values)
        return np.asarray(lifted - lifted.sum(-1, keepdims=True) * LIFT / (1 + LIFT * values.shape[-1]))

    return matrix_function(lowered, (logs + logs.mT) / 2)
