"""Theorem 1 of Loureiro et al. (2021), written out by hand, with the bias condition Σ ρ_k E f_k = 0."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.general.convex import Convex
from saddlemix.general.losses import Cases, loss_of
from saddlemix.general.penalties import Penalty
from saddlemix.moments import BlockMoments, DiagonalMoments, Moments
from saddlemix.orthant import pick_probability
from saddlemix.problem import Problem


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
        return Groups(moments.fractions, 0 * variances, moments.grams, variances[..., None])
    count, d = moments.means.shape
    means = np.sqrt(d) * moments.means
    if isinstance(moments, DiagonalMoments):
        grams = np.broadcast_to(0.0, (d, count, count))
        return Groups(np.full(d, 1 / d), means.T[..., None], grams, moments.variances.T[..., None, None])
    return Groups(np.ones(1), means[None], np.zeros((1, count, count)), moments.covariances[None])


class Theorem:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.rho = problem, problem.mixture.weights
        self.loss, self.groups = loss_of(problem), _groups(problem.mixture.moments)
        count, _, size = self.groups.means.shape
        self.penalty = Penalty(Convex(problem.penalty.expression()), count, problem.outputs * size)

    def loss_side(self, at: Overlaps, bias: Array, alpha: float) -> LossSide:
        """m̂_k = αρ_k E f_k,   Q̂_k = αρ_k E f_k f_kᵀ,   V̂_k = −αρ_k E ∂f_k/∂ω."""
        nodes = self.loss.nodes(self._cases(at, bias))
        f, starts = nodes.f, np.searchsorted(nodes.case, np.arange(len(self.rho)))

        def average(values: Array) -> Array:
            return np.asarray(alpha * self.rho * np.add.reduceat(nodes.weight * values.T, starts, axis=-1)).T

        hats = Overlaps(average(f), average(f[:, :, None] * f[:, None, :]), average(nodes.stiffness))
        # Typical values apart: on a straight stretch of the loss they cancel, and faint tails set the bias.
        typical = f[[np.argmax(nodes.weight * (nodes.case == k)) for k in range(len(self.rho))]]
        pull = alpha * (self.rho[:, None] * typical).sum(0) + average(f - typical[nodes.case]).sum(0)
        return LossSide(hats, pull, average(nodes.loss).sum() / alpha)

    def penalty_side(self, hats: Overlaps, lam: float) -> PenaltySide:
        """m_k = E W μ_k/√d,   Q_k = E W Σ_k Wᵀ/d,   V_k = E tr(Σ_k ∂W/∂B)/d.

        B = √d Σ m̂_k μ_kᵀ + Σ (Q̂_k ⊗ Σ_k)^½ Ξ_k is the field, and A = Σ V̂_k ⊗ Σ_k the curvature.
        """
        groups, basis = self.groups, self.loss.basis
        (count, _, size), outputs = groups.means.shape, len(basis)
        flat, split = (count, outputs * size, outputs * size), (count, outputs, size, outputs, size)
        share = groups.fractions / size

        def kronecker(matrices: Array) -> Array:
            return np.einsum("kab,jkpq->japbq", basis @ matrices @ basis.T, groups.covariances).reshape(flat)

        def trace(matrices: Array) -> Array:
            total = np.einsum("j,japbq,jkpq->kab", share, matrices.reshape(split), groups.covariances)
            return np.asarray(basis.T @ (total + total.mT) @ basis / 2)

        m_hat = hats.m @ basis.T
        mean = (m_hat.T @ groups.means).reshape(count, -1)
        from_means = np.kron(m_hat.T @ groups.grams @ m_hat, np.eye(size))
        w = self.penalty.moments(mean, kronecker(hats.Q) + from_means, kronecker(hats.V), lam)

        m = np.einsum("j,jap,jkp->ka", share, w.mean.reshape(split[:3]), groups.means)
        m += np.einsum("j,japbp,jkb->ka", share, w.response.reshape(split), groups.grams @ m_hat)  # by Stein
        overlaps = Overlaps(m @ basis, trace(w.square), trace(w.response))
        return PenaltySide(overlaps, outputs * groups.fractions @ w.penalty, groups.fractions @ w.nonzero)

    def observables(self, at: Overlaps, bias: Array, alpha: float, lam: float) -> dict[str, Array | float]:
        loss = self.loss_side(at, bias, alpha)
        penalty = self.penalty_side(loss.hats, lam)
        basis, index = self.loss.basis, self.problem.mixture.class_index
        scores = np.array([[-1.0], [1.0]]) if self.problem.outputs == 1 else basis
        errors = 1 - pick_probability((at.m + bias) @ scores.T, scores @ at.Q @ scores.T, index)
        return {
            "test_error": self.rho @ errors,
            "train_error": self.rho @ self.loss.train_errors(self._cases(at, bias)),
            "train_loss": loss.train_loss,
            "free_energy": alpha * loss.train_loss + lam * penalty.penalty,
            "nonzero_fraction": penalty.nonzero_fraction,
            "m": at.m @ basis.T,
            "Q": basis @ at.Q @ basis.T,
            "V": basis @ at.V @ basis.T,
            "bias": basis @ bias,
            "class_errors": np.bincount(index, self.rho * errors) / np.bincount(index, self.rho),
        }

    def _cases(self, at: Overlaps, bias: Array) -> Cases:
        return Cases(self.problem.targets, at.m + bias, at.Q, at.V)
