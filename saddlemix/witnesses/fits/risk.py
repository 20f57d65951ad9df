"""The empirical risk Σ κ_y ℓ(y, W x + b) + λ r(W), and the test that a point is its minimum."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.problem.problem import Problem
from saddlemix.witnesses.general.losses import wrong_shares
from saddlemix.witnesses.general.scores import score_function_of
from saddlemix.witnesses.general.vectors import FeaturePenalty, margin_losses

TOLERANCE = 1e-5


@dataclass(frozen=True)
class Fit:
    weights: Array  # (d, L)
    bias: Array  # (L,)
    slopes: Array | None = None  # (n, L), the subgradients ℓ′(z) that a solver chose for a loss with kinks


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
        self.classes = (y[:, 0] > 0).astype(int) if problem.outputs == 1 else y.argmax(axis=1)
        weights = np.ones(len(y)) if problem.class_weights is None else problem.class_weights[self.classes]
        self.kappa: Array = weights[:, None]
        self.signs = y if problem.outputs == 1 else 2 * y - 1  # a margin is an output times its sign
        self.penalty = FeaturePenalty.of(problem)
        has_margins = problem.outputs == 1 or problem.loss.form == "each"
        self.margin_loss = margin_losses(problem, self.signs) if has_margins else None
        self.score_loss = score_function_of(problem.loss) if problem.loss.form == "scores" else None
        self.ignores_shift = self.score_loss is not None and self.score_loss.ignores_shift
        self.kinked_loss = self.margin_loss if self.margin_loss and not self.margin_loss.is_smooth else None

    def outputs(self, fit: Fit) -> Array:
        return np.asarray(self.x @ fit.weights + fit.bias)

    def loss(self, h: Array) -> tuple[float, Array]:
        """The summed loss of the outputs h, and its gradient."""
        if self.margin_loss is not None:
            value, slope = self.margin_loss.evaluate(self.signs * h)
            gradient = self.signs * slope
        elif self.score_loss is not None:
            value, gradient = self.score_loss.evaluate(self.classes, h)
            value = value[:, None]
        else:
            value, gradient = (h - self.y) ** 2 / 2, h - self.y
        return (self.kappa * value).sum(), self.kappa * gradient

    def value(self, fit: Fit) -> float:
        return float(self.loss(self.outputs(fit))[0] + self.lam * self.penalty.evaluate(fit.weights).sum())

    def verified(self, fit: Fit) -> Minimum | None:
        """The fit, if it meets the optimality conditions: no proximal step on weights or margins moves it."""
        h = self.outputs(fit)
        loss, gradient = self.loss(h)
        if fit.slopes is not None:
            gradient = self.kappa * self.signs * fit.slopes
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
        on_joint = self.penalty.on_joints(weights) | self.penalty.on_joints(fit.weights)
        weights = np.where(on_joint, weights, fit.weights)

        if self.margin_loss is not None and fit.slopes is not None:
            step = self.kappa * reach / force
            margins = self.margin_loss.prox(self.signs * h + fit.slopes * step, 1, step)
            residuals.append(rms(margins.x - self.signs * h) / reach)
            # Along the tangent, the loss is finite at a constraint and the risk right to second order.
            loss = (self.kappa * (margins.value + margins.slope * (self.signs * h - margins.x))).sum()
            h = self.signs * margins.x
        if not np.max(residuals) < TOLERANCE:
            return None

        if np.abs(self.x @ weights).max() < 1e-8 * reach and self.penalty.evaluate(0 * weights).max() < np.inf:
            weights = 0 * weights  # the data may hold W at zero through a kink of the loss
        risk = loss + self.lam * self.penalty.evaluate(weights).sum()
        bias = fit.bias - fit.bias.mean() * self.ignores_shift
        return Minimum(weights, np.where(np.abs(bias) < 1e-9, 0, bias), self._error(h), loss / len(h), risk)

    def _least_force(self) -> float:
        """Forces may all vanish on the floor of a loss. On an endless tail, they signal a runaway instead."""
        if self.margin_loss is None:
            return 1e-6 * self.lam * (self.score_loss is None or not self.score_loss.has_tail)
        return 1e-6 * self.lam * all(loss.pieces[-1].is_quadratic for loss, _ in self.margin_loss.groups)

    def _error(self, h: Array) -> float:
        """Tied classes share a sample."""
        if self.problem.outputs == 1:
            return float(np.heaviside(-self.y * h, 0.5).mean())
        return float(wrong_shares(h, self.y).mean())


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
