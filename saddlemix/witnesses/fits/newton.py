"""The method of multipliers with Newton steps, for a kinked loss under a penalty that couples the outputs.

No quadratic program holds that risk, and L-BFGS-B needs thousands of steps on it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, block_diag, cho_factor, cho_solve

from saddlemix.arrays import Array
from saddlemix.witnesses.fits.risk import Fit, Risk, rms
from saddlemix.witnesses.general.convex import Proximal
from saddlemix.witnesses.general.vectors import Entrywise, RowProximal

MAX_UNKNOWNS = 3000  # past this, factoring the Hessian costs more than it saves
ROUNDS, STEPS = 30, 40


@dataclass(frozen=True)
class Smoothed:
    """The risk with its loss and penalty smoothed over their widths, about the slopes that are known so far.

    Its variable holds the weights, with the bias as a last row.
    """

    risk: Risk
    loss: Entrywise
    x: Array  # with a last column for the bias
    slopes: Array
    weight_slopes: Array
    width: float
    weight_width: float

    def nearest(self, v: Array) -> tuple[Proximal, RowProximal]:
        return (
            self.loss.prox(self.risk.signs * (self.x @ v) + self.width * self.slopes, 1, self.width),
            self.risk.penalty.prox(v[:-1] + self.weight_width * self.weight_slopes, 1, self.weight_width),
        )

    def gradient(self, margins: Proximal, weights: RowProximal) -> Array:
        gradient = self.x.T @ (self.risk.kappa * self.risk.signs * margins.slope)
        gradient[:-1] += self.risk.lam * weights.slope
        return np.asarray(gradient)

    def hessian(self, margins: Proximal, weights: RowProximal) -> Array:
        """In the order of the outputs, and then of the features."""
        risk, rows = self.risk, self.x.shape[1]
        bends = risk.kappa * (1 - margins.x_response) / self.width
        hessian = block_diag(*((self.x[bend > 0].T * bend[bend > 0]) @ self.x[bend > 0] for bend in bends.T))
        outputs, features = bends.shape[1], np.arange(rows - 1)
        of_penalty = risk.lam * (np.eye(outputs) - weights.response()) / self.weight_width
        hessian.reshape(outputs, rows, outputs, rows)[:, features, :, features] += of_penalty
        return np.asarray(hessian)


def newton_multipliers(risk: Risk, loss: Entrywise, fit: Fit) -> Iterator[Fit]:
    if fit.weights.size > MAX_UNKNOWNS:
        return
    unit = risk.problem.fit_bias * rms(risk.x)
    x, v = np.column_stack([risk.x, np.full(len(risk.x), unit)]), np.vstack([fit.weights, 0 * fit.bias])
    slopes, weight_slopes, width = np.zeros_like(risk.y), np.zeros_like(fit.weights), 0.5
    for number in range(ROUNDS):
        smoothed = Smoothed(
            risk, loss, x, slopes, weight_slopes, width, width / (risk.x**2).sum(0).mean() / risk.lam * 0.1
        )
        try:
            v = _minimum(smoothed, v, 0.03 * 0.3**number)
        except LinAlgError, ValueError:
            return
        margins, weights = smoothed.nearest(v)
        slopes, weight_slopes = margins.slope, weights.slope
        yield Fit(weights.x, unit * v[-1], slopes)
        width = max(0.4**number, 1e-3) * 0.2 * (rms(x @ v) + 1e-2) / (rms(slopes) + 1e-2 * risk.lam)


def _minimum(smoothed: Smoothed, v: Array, tolerance: float) -> Array:
    """To a tolerance on the gradient, relative to the pull of the penalty."""
    nearest = smoothed.nearest(v)
    for _ in range(STEPS):
        gradient = smoothed.gradient(*nearest)
        if rms(gradient) <= max(tolerance, 1e-8) * smoothed.risk.lam * rms(nearest[1].slope):
            break
        hessian = smoothed.hessian(*nearest)
        hessian[np.diag_indices_from(hessian)] += 0.1 * rms(gradient) / (rms(v) + 1) + 1e-10 * hessian.max()
        step = -cho_solve(cho_factor(hessian, overwrite_a=True), gradient.T.ravel()).reshape(v.T.shape).T
        for _ in range(30):  # secant steps on the slope along the line, until it is not far past 0
            nearest = smoothed.nearest(v + step)
            if (rise := (smoothed.gradient(*nearest) * step).sum() / -(gradient * step).sum()) < 0.3:
                break
            step *= max(1 / (1 + rise), 0.3)
        v = v + step
    return v
