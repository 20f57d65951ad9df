"""The loss side: h = argmin ℓ(y, h) + ½ (h − ω)ᵀ V⁻¹ (h − ω), at nodes of ω ~ N(centre, Q).

A loss sees only a list of `Cases`, so a variable that differs between samples just lengthens that list.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.linalg import helmert
from scipy.special import log_softmax

from saddlemix.arrays import Array, Indices
from saddlemix.numerics.orthant import pick_probability
from saddlemix.problem.problem import Problem
from saddlemix.witnesses.general.convex import Convex, convex_of
from saddlemix.witnesses.general.numerics import SOBOL_ACCURACY, minimise_rows, smooth_rule, sobol_rule, square_root


@dataclass(frozen=True)
class Cases:
    """C kinds of training sample. R is the number of directions of the output on which the loss depends."""

    target: Array  # (C, L)
    centre: Array  # (C, R)
    Q: Array  # (C, R, R)
    V: Array  # (C, R, R)


@dataclass(frozen=True)
class Nodes:
    """N quadrature nodes, whose weights sum to 1 within each case."""

    case: Indices  # (N,)
    weight: Array  # (N,)
    loss: Array  # (N,)
    f: Array  # (N, R), V⁻¹(h − ω)
    stiffness: Array  # (N, R, R), −∂f/∂ω


class Loss(Protocol):
    basis: Array  # (L, R), orthonormal
    accuracy: float

    def nodes(self, cases: Cases) -> Nodes: ...

    def train_errors(self, cases: Cases) -> Array: ...


def loss_of(problem: Problem, targets: Array) -> Loss:
    if problem.outputs == 1:
        return MarginLoss(margin_losses(problem, targets))
    return CrossEntropy(problem.outputs) if problem.loss.name == "cross_entropy" else Square(problem.outputs)


def margin_losses(problem: Problem, y: Array) -> list[tuple[Convex, Indices]]:
    """Each loss, with the rows of the labels y = ±1 that it applies to."""
    owner = (y[:, 0] > 0) * (len(problem.losses) - 1)
    return [(convex_of(loss), np.flatnonzero(owner == n)) for n, loss in enumerate(problem.losses)]


class MarginLoss:
    """Any convex function of z = y·h, or one for each class."""

    accuracy = 0.0

    def __init__(self, groups: list[tuple[Convex, Indices]]) -> None:
        self.groups, self.basis = groups, np.eye(1)

    def nodes(self, cases: Cases) -> Nodes:
        case, weight, _, value, slope, stiffness = self._proximals(cases)
        return Nodes(case, weight, value, -cases.target[case] * slope[:, None], stiffness[:, None, None])

    def train_errors(self, cases: Cases) -> Array:
        case, weight, z, *_ = self._proximals(cases)
        return np.asarray(np.bincount(case, weight * np.heaviside(-z, 0.5)), dtype=float)

    def _proximals(self, cases: Cases) -> list[Any]:
        """For each node, in the order of the cases: its case, its weight, z, ℓ, ℓ′ and the stiffness."""
        parts = []
        for function, rows in self.groups:
            margins = [values[rows] for values in self._margins(cases)]
            case, weight, z = function.gaussian_prox(*margins)
            stiffness = z.slope_response + function.kink_response(*margins)[case]
            parts.append((rows[case], weight, z.x, z.value, z.slope, stiffness))
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = columns[0].argsort(kind="stable")
        return [column[order] for column in columns]

    @staticmethod
    def _margins(cases: Cases) -> tuple[Array, Array, Array, Array]:
        return (cases.target * cases.centre).ravel(), cases.Q.ravel(), np.ones(len(cases.Q)), cases.V.ravel()


class Square:
    """‖y − h‖²/2. Here h is affine in ω, so 2L nodes are exact, and h is Gaussian."""

    accuracy = 0.0

    def __init__(self, outputs: int) -> None:
        self.basis = np.eye(outputs)

    def nodes(self, cases: Cases) -> Nodes:
        xi = np.vstack([self.basis, -self.basis]) * np.sqrt(len(self.basis))
        case, weight, omega = _gaussian_nodes(cases, xi, np.full(len(xi), 1 / len(xi)))
        stiffness = np.asarray(np.linalg.inv(self.basis + cases.V), dtype=float)[case]
        f = np.einsum("nab,nb->na", stiffness, cases.target[case] - omega)
        return Nodes(case, weight, (f**2).sum(1) / 2, f, stiffness)

    def train_errors(self, cases: Cases) -> Array:
        shrink = np.linalg.inv(self.basis + cases.V)
        mean = cases.target + np.einsum("cab,cb->ca", shrink, cases.centre - cases.target)
        return 1 - pick_probability(mean, shrink @ cases.Q @ shrink, cases.target.argmax(1))


class CrossEntropy:
    """log Σ e^h − y·h, on the subspace where h sums to zero."""

    accuracy = SOBOL_ACCURACY

    def __init__(self, outputs: int) -> None:
        self.basis: Array = helmert(outputs).T
        self.last_f: Array | float = 0.0  # the next call is usually close by, and starts here

    def nodes(self, cases: Cases) -> Nodes:
        case, weight, omega = _gaussian_nodes(cases, *smooth_rule(self.basis.shape[1]))
        y, V = cases.target[case], cases.V[case]
        loss, gradient, hessian = self._derivatives(y, self._prox(y, omega, V, self.last_f))
        self.last_f = np.nan_to_num(-gradient)
        stiffness = np.asarray(np.linalg.solve(np.eye(V.shape[1]) + hessian @ V, hessian), dtype=float)
        return Nodes(case, weight, loss, -gradient, stiffness)

    def train_errors(self, cases: Cases) -> Array:
        xi, _ = sobol_rule(self.basis.shape[1], 2**16)  # a step function needs many more nodes
        errors = []
        for y, centre, root, V in zip(cases.target, cases.centre, square_root(cases.Q), cases.V, strict=True):
            h = self._prox(np.tile(y, (len(xi), 1)), centre + xi @ root, np.broadcast_to(V, (len(xi), *V.shape)))
            errors.append(np.mean((h @ self.basis.T).argmax(1) != y.argmax()) + 0 * h.sum())  # keeps NaN
        return np.array(errors)

    def _derivatives(self, y: Array, h: Array) -> tuple[Array, Array, Array]:
        log_p = log_softmax(h @ self.basis.T, axis=1)
        p = np.exp(log_p)
        mean = p @ self.basis
        second = np.tensordot(p, self.basis[:, :, None] * self.basis[:, None, :], 1)
        return -(y * log_p).sum(1), (p - y) @ self.basis, second - mean[:, :, None] * mean[:, None, :]

    def _prox(self, y: Array, omega: Array, V: Array, start: Array | float = 0.0) -> Array:
        """Newton's method in f, with h = ω + V f, which needs no inverse of V."""

        def newton(f: Array, rows: Indices) -> tuple[Array, Array, Array]:
            shift = np.einsum("nab,nb->na", V[rows], f)
            loss, gradient, hessian = self._derivatives(y[rows], omega[rows] + shift)
            step = np.linalg.solve(np.eye(f.shape[1]) + hessian @ V[rows], -(f + gradient)[..., None])
            return loss + (f * shift).sum(1) / 2, np.asarray(step)[..., 0], np.abs(f + gradient).max(1)

        return np.asarray(omega + np.einsum("nab,nb->na", V, minimise_rows(newton, start + np.zeros_like(omega))))


def _gaussian_nodes(cases: Cases, xi: Array, weights: Array) -> tuple[Indices, Array, Array]:
    omega = cases.centre[:, None] + xi @ square_root(cases.Q)
    count = len(omega)
    return np.arange(count).repeat(len(xi)), np.tile(weights, count), omega.reshape(-1, xi.shape[1])
