"""Theorem 1 of Loureiro et al. (2021), written out by hand, with the bias condition Σ ρ_k E f_k = 0."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.general.convex import convex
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
        self.penalty = Penalty(convex(problem.penalty.expression()), count, problem.outputs * size)

    def loss_side(self, at: Overlaps, bias: Array, alpha: float) -> LossSide:
        """m̂_k = αρ_k E f_k,   Q̂_k = αρ_k E f_k f_kᵀ,   V̂_k = −αρ_k E ∂f_k/∂ω."""
        nodes = self.loss.nodes(self._cases(at, bias))
        f, starts = nodes.f, np.searchsorted(nodes.case, np.arange(len(self.rho)))

        def average(values: Array) -> Array:
            return np.asarray(alpha * self.rho * np.add.reduceat(nodes.weight * values.T, starts, axis=-1)).T

        hats = Overlaps(average(f), average(f[:, :, None] * f[:, None, :]), average(nodes.stiffness))
        # Typical values apart: on a straight stretch of the loss they cancel, and faint tails set the bias.
        typical = f[[np.argmax(nodes.weight * (nodes.case == k)) for k in range(len(self.rho))]]
        balance = self.rho @ typical
        balance[np.abs(balance) < 1e-15 * (self.rho @ np.abs(typical))] = 0
        pull = alpha * balance + average(f - typical[nodes.case]).sum(0)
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
            total = np.einsum("kab,jkpq->japbq", basis @ matrices @ basis.T, groups.covariances)
            return np.asarray(total).reshape(flat)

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
        return PenaltySide(overlaps, outputs * float(groups.fractions @ w.penalty), float(groups.fractions @ w.nonzero))

    def observables(self, at: Overlaps, bias: Array, alpha: float, lam: float) -> dict[str, Array | float]:
        loss = self.loss_side(at, bias, alpha)
        penalty = self.penalty_side(loss.hats, lam)
        basis = self.loss.basis
        m, Q, V = at.m @ basis.T, basis @ at.Q @ basis.T, basis @ at.V @ basis.T
        test_error, class_errors = population_errors(self.problem, m + basis @ bias, Q)
        return {
            "test_error": test_error,
            "train_error": self.rho @ self.loss.train_errors(self._cases(at, bias)),
            "train_loss": loss.train_loss,
            "free_energy": alpha * loss.train_loss + lam * penalty.penalty,
            "nonzero_fraction": penalty.nonzero_fraction,
            "m": m,
            "Q": Q,
            "V": V,
            "bias": basis @ bias,
            "class_errors": class_errors,
        }

    def _cases(self, at: Overlaps, bias: Array) -> Cases:
        return Cases(self.problem.targets, at.m + bias, at.Q, at.V)


def population_errors(problem: Problem, centre: Array, Q: Array) -> tuple[float, Array]:
    """The chance that ω ~ N(centre_k, Q_k) picks a wrong class: overall, and for each class."""
    rho, index = problem.mixture.weights, problem.mixture.class_index
    scores = np.array([[-1.0], [1.0]]) if problem.outputs == 1 else np.eye(problem.outputs)
    errors = rho * (1 - pick_probability(centre @ scores.T, scores @ Q @ scores.T, index))
    return errors.sum(), np.bincount(index, errors) / np.bincount(index, rho)
