"""The loss side: h = argmin ℓ(y, h) + ½ (h − ω)ᵀ V⁻¹ (h − ω), at nodes of ω ~ N(centre, Q).

A loss sees only a list of `Cases`, so a variable that differs between samples just lengthens that list.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.linalg import helmert

from saddlemix.arrays import Array, Indices
from saddlemix.numerics.orthant import pick_probability
from saddlemix.problem.problem import Problem
from saddlemix.witnesses.general.convex import Convex
from saddlemix.witnesses.general.numerics import (
    SOBOL_ACCURACY,
    STEP_SAMPLES,
    inverse_root,
    minimise_rows,
    smooth_rule,
    sobol_rule,
    square_root,
)
from saddlemix.witnesses.general.scores import ScoreFunction, label_first, score_function_of
from saddlemix.witnesses.general.vectors import Entrywise, FeaturePenalty, RowProximal, coupled_prox, margin_losses

HERMITE_TERMS = 48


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
    scatter: Array | float = 0.0  # (N, R, R), the covariance of f where a node is the mean of many


class Loss(Protocol):
    basis: Array  # (L, R), orthonormal
    accuracy: float
    is_sampled: bool  # whether `nodes` gives thousands for each case

    def nodes(self, cases: Cases) -> Nodes: ...

    def train_errors(self, cases: Cases) -> Array: ...


def loss_of(problem: Problem, targets: Array, samples: int) -> Loss:
    if problem.outputs == 1:
        return MarginLoss(margin_losses(problem, targets[:, 0]))
    if problem.loss.form == "scores":
        return SmoothScores(score_function_of(problem.loss), samples)
    if problem.loss.form == "each":
        kind = SeparateOutputs if FeaturePenalty.of(problem).separable else OneAgainstRest
        return kind([margin_losses(problem, 2 * target - 1) for target in targets], problem.outputs, samples)
    return Square(problem.outputs)


def wrong_shares(scores: Array, targets: Array) -> Array:
    """For each row, the chance that the highest score is not the target's. Tied classes share a sample."""
    top = scores.max(1, keepdims=True)
    best = scores >= top - 1e-14 * np.abs(top)  # the kinks of two functions are each located to rounding
    return np.asarray(1 - (targets * best).sum(1) / best.sum(1))


class MarginLoss:
    """Any convex function of z = y·h, or one for each class."""

    accuracy, is_sampled = 0.0, False

    def __init__(self, losses: Entrywise) -> None:
        self.groups, self.basis = [(function, np.flatnonzero(own)) for function, own in losses.groups], np.eye(1)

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

    accuracy, is_sampled = 0.0, False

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


class OneAgainstRest:
    """Σ ℓ((2y_l − 1)·h_l), with the functions of each case. V couples the outputs."""

    accuracy, is_sampled = SOBOL_ACCURACY, True

    def __init__(self, losses: list[Entrywise], outputs: int, samples: int) -> None:
        self.losses, self.basis, self.samples = losses, np.eye(outputs), samples
        self.last_h: Array = np.zeros((len(losses), 1, 1))  # the next call is usually close by, and starts here

    def nodes(self, cases: Cases) -> Nodes:
        xi, weights = sobol_rule(len(self.basis), self.samples)
        case, weight, omega = _gaussian_nodes(cases, xi, weights)
        found = self._proximals(cases, omega, self.last_h)
        self.last_h = np.nan_to_num([each.x for each in found])
        f = -np.concatenate([each.slope for each in found])
        return Nodes(case, weight, np.concatenate([each.value for each in found]), f, _by_stein(cases, xi, f)[case])

    def train_errors(self, cases: Cases) -> Array:
        _, _, omega = _gaussian_nodes(cases, *sobol_rule(len(self.basis), STEP_SAMPLES))
        found = self._proximals(cases, omega, 0 * cases.centre)
        return np.array([wrong_shares(h.x, y).mean() for h, y in zip(found, cases.target, strict=True)])

    def _proximals(self, cases: Cases, omega: Array, starts: Array) -> list[RowProximal]:
        def prox(loss: Entrywise, signs: Array, field: Array, a: Array) -> RowProximal:
            return RowProximal.of_entries(loss.prox(signs * field, a, 1.0), signs)

        by_case = zip(self.losses, cases.target, starts, np.split(omega, len(starts)), cases.V, strict=True)
        return [
            coupled_prox(partial(prox, loss, 2 * y - 1), start, at @ (A := np.linalg.inv(V)), A, A.diagonal() ** 0.5, 1)
            for loss, y, start, at, V in by_case
        ]


class SeparateOutputs(OneAgainstRest):
    """A penalty on single weights keeps V diagonal, so each force depends on one field, and has its own quadrature.

    Mehler's formula gives the covariance of two: Σ rⁿ·a_n·b_n, for fields of correlation r and the forces' Hermite
    coefficients.
    """

    is_sampled = False

    def nodes(self, cases: Cases) -> Nodes:
        signs, variance, V = 2 * cases.target - 1, cases.Q.diagonal(0, 1, 2), cases.V.diagonal(0, 1, 2)
        found = np.empty((*signs.shape, 4 + HERMITE_TERMS))
        for number, (function, _) in enumerate(self.losses[0].groups):
            at = np.array([loss.groups[number][1] for loss in self.losses])
            found[at] = _force_moments(function, (signs * cases.centre)[at], variance[at], V[at])
        loss, stiffness, mean, scatter = np.moveaxis(found[..., :4], -1, 0)
        directions = signs / np.sqrt(variance + 1e-300)
        correlation = (cases.Q * directions[:, :, None] * directions[:, None, :]).clip(-1, 1)
        powers = correlation[..., None] ** np.arange(1, HERMITE_TERMS + 1)
        hermite, identity = found[..., 4:] * signs[..., None], self.basis
        covariance = np.einsum("cabn,can,cbn->cab", powers, hermite, hermite) * (1 - identity)
        left_out = (1 - (hermite**2).sum(-1) / (scatter + 1e-300)) * scatter / (scatter + mean**2 + 1e-300)
        self.accuracy = max(SOBOL_ACCURACY, np.abs(powers[..., -1] * (1 - identity) * left_out[..., None]).max())
        covariance += scatter[..., None] * identity
        case = np.arange(len(signs))
        return Nodes(case, np.ones(len(case)), loss.sum(1), signs * mean, stiffness[..., None] * identity, covariance)

    def _proximals(self, cases: Cases, omega: Array, starts: Array) -> list[RowProximal]:
        by_case = zip(self.losses, 2 * cases.target - 1, np.split(omega, len(starts)), cases.V, strict=True)
        return [RowProximal.of_entries(loss.prox(sign * at, 1, V.diagonal()), sign) for loss, sign, at, V in by_case]


def _force_moments(function: Convex, mean: Array, variance: Array, V: Array) -> Array:
    """A row for each margin: the mean loss and stiffness, and the mean, variance and Hermite coefficients of −ℓ′."""
    margins = mean, variance, np.ones(len(V)), V
    row, weight, xi = function.gaussian_nodes(*margins)
    z = function.prox(mean[row] + np.sqrt(variance)[row] * xi, 1, V[row])
    average = (row == np.arange(len(V))[:, None]) * weight
    force = -average @ z.slope
    deviation = -z.slope - force[row]
    hermite = hermevander(xi, HERMITE_TERMS)[:, 1:] / np.sqrt(np.arange(1.0, HERMITE_TERMS + 1).cumprod())
    stiffness = average @ z.slope_response + function.kink_response(*margins)
    return np.column_stack([average @ z.value, stiffness, force, average @ deviation**2, average * deviation @ hermite])


class SmoothScores:
    """Any differentiable loss of the scores. One that ignores a shift lives where h sums to zero."""

    accuracy, is_sampled = SOBOL_ACCURACY, True

    def __init__(self, function: ScoreFunction, samples: int) -> None:
        outputs = len(function.scores)
        self.function, self.samples = function, samples
        self.basis: Array = helmert(outputs).T if function.ignores_shift else np.eye(outputs)
        self.last_f: Array | float = 0.0  # the next call is usually close by, and starts here

    def nodes(self, cases: Cases) -> Nodes:
        size = self.basis.shape[1]
        xi, weights = (sobol_rule if self.function.has_joints else smooth_rule)(size, self.samples)
        case, weight, omega = _gaussian_nodes(cases, xi, weights)
        loss, gradient, hessian = map(np.concatenate, zip(*self._minima(cases, omega, self.last_f), strict=True))
        self.last_f = np.nan_to_num(-gradient)
        if self.function.has_joints:
            return Nodes(case, weight, loss, -gradient, _by_stein(cases, xi, -gradient)[case])
        stiffness = np.asarray(np.linalg.solve(np.eye(size) + hessian @ cases.V[case], hessian), dtype=float)
        return Nodes(case, weight, loss, -gradient, stiffness)

    def train_errors(self, cases: Cases) -> Array:
        _, _, omega = _gaussian_nodes(cases, *sobol_rule(self.basis.shape[1], STEP_SAMPLES))
        by_case = zip(self._minima(cases, omega), np.split(omega, len(cases.V)), cases.V, cases.target, strict=True)
        return np.array([wrong_shares((at - found[1] @ V) @ self.basis.T, y).mean() for found, at, V, y in by_case])

    def _minima(self, cases: Cases, omega: Array, start: Array | float = 0.0) -> Iterator[tuple[Array, Array, Array]]:
        """For each case, the loss and its derivatives at the proximal."""
        fields, starts = (np.split(rows, len(cases.V)) for rows in (omega, start + np.zeros_like(omega)))
        for y, V, field, f in zip(cases.target, cases.V, fields, starts, strict=True):
            basis = label_first(np.full(len(V), y.argmax()), self.basis.T).T
            yield self._derivatives(basis, field + minimise_rows(partial(self._newton, basis, field, V), f) @ V)

    def _derivatives(self, basis: Array, h: Array) -> tuple[Array, Array, Array]:
        loss, gradient, hessian = self.function.second_order(h @ basis.T)
        within = hessian.reshape(len(h), -1) @ np.kron(basis, basis)
        return loss, gradient @ basis, within.reshape(*h.shape, -1)

    def _newton(self, basis: Array, omega: Array, V: Array, f: Array, rows: Indices) -> tuple[Array, Array, Array]:
        """Newton's method in f, with h = ω + V f, which needs no inverse of V."""
        shift = f @ V
        loss, gradient, hessian = self._derivatives(basis, omega[rows] + shift)
        step = np.linalg.solve(np.eye(len(V)) + hessian @ V, -(f + gradient)[..., None])
        residual = np.abs(f + gradient).max(1) / np.abs(f).max(1).clip(1)
        return loss + (f * shift).sum(1) / 2, np.asarray(step)[..., 0], residual


def _by_stein(cases: Cases, xi: Array, f: Array) -> Array:
    """−E ∂f/∂ω for each case, on nodes of equal weight. Its value at a node jumps whenever that crosses a joint."""
    response = f.reshape(len(cases.Q), *xi.shape).mT @ xi @ inverse_root(cases.Q) / len(xi)
    return np.asarray(-(response + response.mT) / 2)


def _gaussian_nodes(cases: Cases, xi: Array, weights: Array) -> tuple[Indices, Array, Array]:
    omega = cases.centre[:, None] + xi @ square_root(cases.Q)
    count = len(omega)
    return np.arange(count).repeat(len(xi)), np.tile(weights, count), omega.reshape(-1, xi.shape[1])
