"""The penalty side: moments of W = argmin ½ WᵀAW − BᵀW + λ r(W), for a Gaussian field B.

There are J independent groups of n weights each. A is (J, n, n), and so is the covariance of B.
"""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError
from saddlemix.witnesses.general.convex import Convex, Proximal
from saddlemix.witnesses.general.numerics import SOBOL_ACCURACY, matrix_function, minimise_rows, sobol_rule, square_root

SAMPLES = 2**13
MAX_SAMPLED_ENTRIES = 2500  # J·n²: each sample holds a matrix for each group
MAX_ENTRIES = 20_000_000


@dataclass(frozen=True)
class WeightMoments:
    mean: Array  # (J, n)
    square: Array  # (J, n, n), E WWᵀ
    response: Array  # (J, n, n), E ∂W/∂B
    penalty: Array  # (J,), E r for one weight
    nonzero: Array  # (J,)


class Penalty:
    """Picks the way to average: linear algebra, quadrature for single weights, or else Sobol points."""

    def __init__(self, function: Convex, groups: int, size: int) -> None:
        self.function = function
        self.last_w: Array = np.zeros((groups, 1, 1))  # the next call is usually close by, and starts here
        left, right = function.pieces[0], function.pieces[-1]
        quadratic = (
            all(piece.is_quadratic and piece.expression == left.expression for piece in function.pieces)
            and (left.low, right.high) == (-np.inf, np.inf)
            and left.curvature(np.zeros(1))[0] > 0
        )
        self.moments = self._linear if quadratic else self._quadrature if size == 1 else self._sampled
        self.accuracy = 0.0 if quadratic or size == 1 else SOBOL_ACCURACY
        entries = groups * size**2
        limit = MAX_ENTRIES if quadratic else MAX_ENTRIES // 1000 if size == 1 else MAX_SAMPLED_ENTRIES
        if entries > limit:
            raise InputError(
                f"The mixture is too large for the general solver with this penalty: {groups} group(s) of "
                f"{size} coupled weight(s) make {entries:,} matrix entries, and the limit is {limit:,}. "
                "Use fewer coordinates or classes."
            )

    def _linear(self, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        piece, size = self.function.pieces[0], mean.shape[1]
        value, slope, curvature = (f(np.zeros(1))[0] for f in (piece.value, piece.slope, piece.curvature))
        response = np.linalg.inv(A + lam * curvature * np.eye(size))
        w = np.einsum("jab,jb->ja", response, mean - lam * slope)
        square = response @ covariance @ response + w[:, :, None] * w[:, None, :]
        diagonal = np.diagonal(square, axis1=1, axis2=2)
        penalty = (value + slope * w + curvature * diagonal / 2).mean(1)
        return WeightMoments(w, square, response, penalty, (diagonal > 0).mean(1))

    def _quadrature(self, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        group, weight, w = self.function.gaussian_prox(
            mean.ravel(), covariance.ravel(), A.ravel(), np.full(len(A), lam)
        )
        first, square, response, penalty, nonzero = (
            np.asarray(np.bincount(group, weight * values), dtype=float)
            for values in (w.x, w.x**2, w.x_response, w.value, w.x != 0)
        )
        return WeightMoments(first[:, None], square[:, None, None], response[:, None, None], penalty, nonzero)

    def _sampled(self, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        xi, _ = sobol_rule(mean.shape[1], SAMPLES)
        # Square roots and step sizes need weights of one scale, so each is held times the root of its curvature.
        units = np.sqrt(np.where((curvatures := A.diagonal(0, 1, 2)) > 0, curvatures, 1))[:, None]
        covariance, A = covariance / (units * units.mT), A / (units * units.mT)
        fields = mean[:, None] / units + xi @ square_root(covariance)
        found = [self._coupled_prox(*group, lam) for group in zip(self.last_w * units, fields, A, units, strict=True)]
        w = np.array([each.x for each in found])
        self.last_w = np.nan_to_num(w)
        # Stein's lemma, since the sampled ∂W/∂B jumps whenever a weight leaves a kink.
        whiten = matrix_function(lambda v: np.where(v > 1e-12 * v[:, -1:], v**-0.5, 0), covariance)
        penalty = np.array([each.value.mean() for each in found])
        return WeightMoments(
            w.mean(1), w.mT @ w / SAMPLES, w.mT @ xi @ whiten / (units * SAMPLES), penalty, (w != 0).mean((1, 2))
        )

    def _coupled_prox(self, start: Array, fields: Array, A: Array, units: Array, lam: float) -> Proximal:
        """Semismooth Newton steps on the forward-backward envelope, which has the same minimum."""
        identity = np.eye(len(A))
        a = 1.5 * np.linalg.eigvalsh(A)[-1] or 1.0
        scale = np.abs(fields).max() / a + 1e-300

        def prox(field: Array) -> Proximal:
            return self.function.prox(field * units, a * units**2, lam)

        def newton(w: Array, rows: Indices) -> tuple[Array, Array, Array]:
            gradient = w @ A - fields[rows]
            forward = prox(a * w - gradient)
            move = forward.x * units - w
            envelope = w * (gradient - fields[rows]) / 2 + move * (gradient + a * move / 2) + lam * forward.value
            residual = np.abs(move).max(1) / (scale + np.abs(w).max(1))
            damping = (1e-9 + 0.1 * residual)[:, None, None]  # A may be singular
            jacobian = identity - (forward.x_response * units**2)[:, :, None] * (a * (1 - damping) * identity - A)
            return envelope.sum(1), np.linalg.solve(jacobian, move[..., None])[..., 0], residual

        w = minimise_rows(newton, start + np.zeros_like(fields))
        return prox(a * w - w @ A + fields)
