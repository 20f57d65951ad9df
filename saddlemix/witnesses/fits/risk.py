"""The empirical risk Σ κ_y ℓ(y, W x + b) + λ r(W), and the test that a point is its minimum."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from saddlemix.arrays import Array
from saddlemix.problem.problem import Problem
from saddlemix.witnesses.fits.margins import MarginLosses
from saddlemix.witnesses.general.convex import convex_of
from saddlemix.witnesses.general.losses import margin_losses

TOLERANCE = 1e-5


@dataclass(frozen=True)
class Fit:
    weights: Array  # (d, L)
    bias: Array  # (L,)
    slopes: Array | None = None  # (n, 1), the subgradients ℓ′(z) that a solver chose for a loss with kinks


@dataclass(frozen=True)
class Minimum:
    """A verified fit, with weights and margins that belong on a kink put exactly there."""

    weights: Array
    bias: Array
    train_error: float
    train_loss: float
    risk: float


class Risk:
    def __init__(self, problem: Problem, x: Array, y: Array, lam: float) -> None:
        self.problem, self.x, self.y, self.lam = problem, x, y, lam
        classes = (y[:, 0] > 0).astype(int) if problem.outputs == 1 else y.argmax(axis=1)
        weights = np.ones(len(y)) if problem.class_weights is None else problem.class_weights[classes]
        self.kappa: Array = weights[:, None]
        self.penalty = convex_of(problem.penalty)
        self.margin_loss = MarginLosses(margin_losses(problem, y)) if problem.outputs == 1 else None
        self.kinked_loss = self.margin_loss if self.margin_loss and not self.margin_loss.is_smooth else None

    def outputs(self, fit: Fit) -> Array:
        return self.x @ fit.weights + fit.bias

    def loss(self, h: Array) -> tuple[float, Array]:
        """The summed loss of the outputs h, and its gradient."""
        if self.margin_loss is not None:
            value, slope = self.margin_loss.evaluate(self.y * h)
            gradient = self.y * slope
        elif self.problem.loss.name == "square":
            value, gradient = (h - self.y) ** 2 / 2, h - self.y
        else:
            log_p = log_softmax(h, axis=1)
            value, gradient = -self.y * log_p, np.exp(log_p) - self.y
        return (self.kappa * value).sum(), self.kappa * gradient

    def value(self, fit: Fit) -> float:
        return float(self.loss(self.outputs(fit))[0] + self.lam * self.penalty.evaluate(fit.weights)[0].sum())

    def verified(self, fit: Fit) -> Minimum | None:
        """The fit, if it meets the optimality conditions: no proximal step on weights or margins moves it."""
        h = self.outputs(fit)
        loss, gradient = self.loss(h)
        if fit.slopes is not None:
            gradient = self.kappa * self.y * fit.slopes
        # The natural sizes of a force and of an output make the residuals relative.
        force, reach, gain = (
            rms(gradient) + self._least_force(),
            rms(h) + 1e-2,
            np.linalg.norm(self.x, axis=0).mean(),
        )
        residuals = [np.abs(gradient.mean(0)).max() / force * self.problem.fit_bias]

        size = reach / (rms(self.x) * np.sqrt(self.x.shape[1]))
        a = gain * force / size
        weights = self.penalty.prox(a * fit.weights - self.x.T @ gradient, a, self.lam).x
        residuals.append(rms(weights - fit.weights) / size)
        # The step says which weights lie on a kink. Elsewhere the solver's value is the better one.
        on_joint = np.isin([weights, fit.weights], self.penalty.x[self.penalty.joints]).any(0)
        weights = np.where(on_joint, weights, fit.weights)

        if self.margin_loss is not None and fit.slopes is not None:
            step = self.kappa * reach / force
            margins = self.margin_loss.prox(self.y * h + fit.slopes * step, 1, step)
            residuals.append(rms(margins.x - self.y * h) / reach)
            # Along the tangent, the loss is finite at a constraint and the risk right to second order.
            loss = (self.kappa * (margins.value + margins.slope * (self.y * h - margins.x))).sum()
            h = self.y * margins.x
        if not np.max(residuals) < TOLERANCE:
            return None

        if np.abs(self.x @ weights).max() < 1e-8 * reach and self.penalty.evaluate(0 * weights)[0].max() < np.inf:
            weights = 0 * weights  # the data may hold W at zero through a kink of the loss
        risk = loss + self.lam * self.penalty.evaluate(weights)[0].sum()
        bias = fit.bias - fit.bias.mean() * (self.problem.loss.name == "cross_entropy")
        return Minimum(weights, np.where(np.abs(bias) < 1e-9, 0, bias), self._error(h), loss / len(h), risk)

    def _least_force(self) -> float:
        """Forces may all vanish on the floor of a loss. On an endless tail, they signal a runaway instead."""
        if self.margin_loss is None:
            return 1e-6 * self.lam * (self.problem.loss.name == "square")
        return 1e-6 * self.lam * all(loss.pieces[-1].is_quadratic for loss, _ in self.margin_loss.groups)

    def _error(self, h: Array) -> float:
        """Tied classes share a sample."""
        if self.margin_loss is not None:
            return float(np.heaviside(-self.y * h, 0.5).mean())
        best = h == h.max(1, keepdims=True)
        return float(1 - ((self.y * best).sum(1) / best.sum(1)).mean())


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
