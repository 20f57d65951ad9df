"""Theorem 1 of Loureiro et al. (2021), written out by hand, with the bias condition Σ ρ_k E f_k = 0.

A cluster's samples may be of several kinds, by their label and the scale s of their covariance. A kind sees sQ_k
and sV_k, and its loss has a weight κ. The proximal of κℓ at V is that of ℓ at κV, with κ times the force.
"""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.problem.moments import BlockMoments, DiagonalMoments, Moments
from saddlemix.problem.problem import Problem
from saddlemix.witnesses.general.kinds import population_errors, training_kinds
from saddlemix.witnesses.general.losses import Cases, loss_of
from saddlemix.witnesses.general.numerics import SAMPLES
from saddlemix.witnesses.general.penalties import Penalty
from saddlemix.witnesses.general.vectors import FeaturePenalty

LEAST_SCALE = 1e-20  # stands for 0, by which the proximal would divide


@dataclass(frozen=True)
class Overlaps:
    """m (K, R), Q and V (K, R, R), or their conjugates, in the basis of the loss."""

    m: Array
    Q: Array
    V: Array


@dataclass(frozen=True)
class LossSide:
    hats: Overlaps
    pull: Array  # Σ m̂_k, which vanishes at the right bias
    stiffness: Array  # −∂pull/∂bias
    train_loss: float


@dataclass(frozen=True)
class PenaltySide:
    overlaps: Overlaps
    penalty: float  # r(W)/d
    nonzero_fraction: float


@dataclass(frozen=True)
class Groups:
    """Any moments, as J independent groups of p coordinates. √d·μ is `means` plus a Gaussian with `grams`."""

    fractions: Array  # (J,)
    means: Array  # (J, K, p)
    grams: Array  # (J, K, K)
    covariances: Array  # (J, K, p, p)


def _groups(moments: Moments) -> Groups:
    if isinstance(moments, BlockMoments):
        variances = moments.variances.T[..., None]
        offsets = 0 * variances if moments.offsets is None else moments.offsets[..., None]
        return Groups(moments.fractions, offsets, moments.grams, variances[..., None])
    count, d = moments.means.shape
    means = np.sqrt(d) * moments.means
    if isinstance(moments, DiagonalMoments):
        grams = np.broadcast_to(0.0, (d, count, count))
        return Groups(np.full(d, 1 / d), means.T[..., None], grams, moments.variances.T[..., None, None])
    return Groups(np.ones(1), means[None], np.zeros((1, count, count)), moments.covariances[None])


class Theorem:
    def __init__(self, problem: Problem, samples: int = SAMPLES) -> None:
        self.problem, self.kinds = problem, training_kinds(problem)
        self.members = np.arange(len(problem.mixture.weights))[:, None] == self.kinds.cluster
        self.loss, self.groups = loss_of(problem, self.kinds.target, samples), _groups(problem.mixture.moments)
        count, _, size = self.groups.means.shape
        self.penalty = Penalty(FeaturePenalty.of(problem), count, problem.outputs, size, samples)

    def loss_side(self, at: Overlaps, bias: Array, alpha: float) -> LossSide:
        """m̂_k = αρ_k E f_k,   Q̂_k = αρ_k E f_k f_kᵀ,   V̂_k = −αρ_k E ∂f_k/∂ω."""
        nodes = self.loss.nodes(self._cases(at, bias))
        rho, kappa, scale = self.kinds.share, self.kinds.weight, self.kinds.scale
        f, starts = kappa[nodes.case, None] * nodes.f, np.searchsorted(nodes.case, np.arange(len(rho)))

        def average(values: Array, factor: Array | float = 1.0) -> Array:
            by_kind = alpha * rho * factor * np.add.reduceat(nodes.weight * values.T, starts, axis=-1)
            return np.asarray(by_kind @ self.members.T).T

        squares = f[:, :, None] * f[:, None, :] + kappa[nodes.case, None, None] ** 2 * nodes.scatter
        hats = Overlaps(average(f), average(squares, scale), average(nodes.stiffness, scale * kappa))
        # Typical values apart: on a straight stretch of the loss they cancel, and faint tails set the bias.
        heaviest = np.array([weights.argmax() for weights in np.split(nodes.weight, starts[1:])], dtype=np.intp)
        typical = f[starts + heaviest]
        balance = rho @ typical
        balance[np.abs(balance) < 1e-15 * (rho @ np.abs(typical))] = 0
        pull = alpha * balance + average(f - typical[nodes.case]).sum(0)
        return LossSide(hats, pull, average(nodes.stiffness, kappa).sum(0), average(nodes.loss, kappa).sum() / alpha)

    def penalty_side(self, hats: Overlaps, lam: float, *, is_final: bool = False) -> PenaltySide:
        """m_k = E W μ_k/√d,   Q_k = E W Σ_k Wᵀ/d,   V_k = E tr(Σ_k ∂W/∂B)/d.

        B = √d Σ m̂_k μ_kᵀ + Σ (Q̂_k ⊗ Σ_k)^½ Ξ_k is the field, and A = Σ V̂_k ⊗ Σ_k the curvature.
        """
        groups, basis = self.groups, self.loss.basis
        (count, _, size), outputs = groups.means.shape, len(basis)
        flat, split = (count, outputs * size, outputs * size), (count, outputs, size, outputs, size)
        share = groups.fractions / size

        def kronecker(matrices: Array) -> Array:
            total = np.einsum("kab,jkpq->japbq", basis @ matrices @ basis.T, groups.covariances)
            return np.asarray(total).reshape(flat)

        def trace(matrices: Array) -> Array:
            total = np.einsum("j,japbq,jkpq->kab", share, matrices.reshape(split), groups.covariances)
            return np.asarray(basis.T @ (total + total.mT) @ basis / 2)

        m_hat = hats.m @ basis.T
        mean = (m_hat.T @ groups.means).reshape(count, -1)
        from_means = np.kron(m_hat.T @ groups.grams @ m_hat, np.eye(size))
        moments = self.penalty.final_moments if is_final else self.penalty.moments
        w = moments(mean, kronecker(hats.Q) + from_means, kronecker(hats.V), lam)

        m = np.einsum("j,jap,jkp->ka", share, w.mean.reshape(split[:3]), groups.means)
        m += np.einsum("j,japbp,jkb->ka", share, w.response.reshape(split), groups.grams @ m_hat)  # by Stein
        overlaps = Overlaps(m @ basis, trace(w.square), trace(w.response))
        return PenaltySide(overlaps, outputs * float(groups.fractions @ w.penalty), float(groups.fractions @ w.nonzero))

    def observables(self, at: Overlaps, bias: Array, alpha: float, lam: float) -> dict[str, Array | float]:
        loss = self.loss_side(at, bias, alpha)
        penalty = self.penalty_side(loss.hats, lam, is_final=True)
        basis = self.loss.basis
        m, Q, V = at.m @ basis.T, basis @ at.Q @ basis.T, basis @ at.V @ basis.T
        test_error, class_errors = population_errors(self.problem, m + basis @ bias, Q)
        return {
            "test_error": test_error,
            "train_error": self.kinds.share @ self.loss.train_errors(self._cases(at, bias)),
            "train_loss": loss.train_loss,
            "free_energy": alpha * loss.train_loss + lam * penalty.penalty,
            "nonzero_fraction": penalty.nonzero_fraction,
            "m": m,
            "Q": Q,
            "V": V,
            "bias": basis @ bias,
            "class_errors": class_errors,
            "accuracy": max(self.loss.accuracy, self.penalty.accuracy),
        }

    def _cases(self, at: Overlaps, bias: Array) -> Cases:
        kinds = self.kinds
        k, scale = kinds.cluster, np.maximum(kinds.scale, LEAST_SCALE)[:, None, None]
        V = kinds.weight[:, None, None] * scale * at.V[k]
        return Cases(kinds.target, at.m[k] + bias, scale * at.Q[k], V)
