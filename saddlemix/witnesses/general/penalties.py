"""The penalty side: moments of W = argmin ½ WᵀAW − BᵀW + λ r(W), for a Gaussian field B.

There are J independent groups of n weights each. A is (J, n, n), and so is the covariance of B.
The weights of a group are in the order of their outputs, and then of their features.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.witnesses.general.convex import Convex
from saddlemix.witnesses.general.numerics import (
    SAMPLES,
    SOBOL_ACCURACY,
    STEP_SAMPLES,
    inverse_root,
    sobol_rule,
    square_root,
)
from saddlemix.witnesses.general.vectors import FeaturePenalty, RowProximal, coupled_prox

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

    def __init__(self, function: FeaturePenalty, groups: int, outputs: int, features: int, samples: int) -> None:
        self.samples = samples
        self.function, self.outputs, size = function, outputs, outputs * features
        self.last_w: Array = np.zeros((groups, 1, 1))  # the next call is usually close by, and starts here
        single = function.separable
        quadratic = single is not None and _is_quadratic(single)
        self.moments: Callable[[Array, Array, Array, float], WeightMoments] = self._sampled
        if single and (quadratic or size == 1):
            self.moments = partial(self._linear if quadratic else self._quadrature, single)
        self.accuracy = 0.0 if quadratic or size == 1 else SOBOL_ACCURACY
        entries = groups * size**2
        limit = MAX_ENTRIES if quadratic else MAX_ENTRIES // 1000 if size == 1 else MAX_SAMPLED_ENTRIES
        if entries > limit:
            raise InputError(
                f"The mixture is too large for the general solver with this penalty: {groups} group(s) of "
                f"{size} coupled weight(s) make {entries:,} matrix entries, and the limit is {limit:,}. "
                "Use fewer coordinates or classes."
            )

    @staticmethod
    def _linear(function: Convex, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        piece, size = function.pieces[0], mean.shape[1]
        value, slope, curvature = (f(np.zeros(1))[0] for f in (piece.value, piece.slope, piece.curvature))
        response = np.linalg.inv(A + lam * curvature * np.eye(size))
        w = np.einsum("jab,jb->ja", response, mean - lam * slope)
        square = response @ covariance @ response + w[:, :, None] * w[:, None, :]
        diagonal = np.diagonal(square, axis1=1, axis2=2)
        penalty = (value + slope * w + curvature * diagonal / 2).mean(1)
        return WeightMoments(w, square, response, penalty, (diagonal > 0).mean(1))

    @staticmethod
    def _quadrature(function: Convex, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        group, weight, w = function.gaussian_prox(mean.ravel(), covariance.ravel(), A.ravel(), np.full(len(A), lam))
        first, square, response, penalty, nonzero = (
            np.asarray(np.bincount(group, weight * values), dtype=float)
            for values in (w.x, w.x**2, w.x_response, w.value, w.x != 0)
        )
        return WeightMoments(first[:, None], square[:, None, None], response[:, None, None], penalty, nonzero)

    def final_moments(self, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        """With the nonzero fraction from more nodes, if it is sampled."""
        found = self.moments(mean, covariance, A, lam)
        if not self.accuracy or found.nonzero.min() == 1:
            return found
        batches = np.split(sobol_rule(mean.shape[1], STEP_SAMPLES)[0], STEP_SAMPLES // SAMPLES)
        return replace(
            found, nonzero=np.mean([self._at(xi, mean, covariance, A, lam).nonzero for xi in batches], axis=0)
        )

    def _sampled(self, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        return self._at(sobol_rule(mean.shape[1], self.samples)[0], mean, covariance, A, lam)

    def _at(self, xi: Array, mean: Array, covariance: Array, A: Array, lam: float) -> WeightMoments:
        curvatures = A.diagonal(0, 1, 2)
        if self.function.radial:  # a norm needs one unit for the weights of a feature
            curvatures = np.tile(curvatures.reshape(len(A), self.outputs, -1).mean(1), self.outputs)
        # Square roots need weights of one scale, so each is held times the root of its curvature.
        units = np.sqrt(np.where(curvatures > 0, curvatures, 1))[:, None]
        covariance = covariance / (units * units.mT)
        fields = mean[:, None] + xi @ square_root(covariance) * units
        groups = zip(self.last_w, fields, A, units[:, 0], strict=True)
        found = [coupled_prox(partial(self._prox, lam), *group, lam) for group in groups]
        w = np.array([each.x for each in found])
        self.last_w = np.nan_to_num(w)
        # Stein's lemma, since the sampled ∂W/∂B jumps whenever a weight leaves a kink.
        response = w.mT @ xi @ inverse_root(covariance) / (units * len(xi))
        penalty = np.array([each.value.mean() for each in found]) / mean.shape[1]
        return WeightMoments(w.mean(1), w.mT @ w / len(xi), response, penalty, (w != 0).mean((1, 2)))

    def _prox(self, lam: float, field: Array, a: Array) -> RowProximal:
        if self.function.separable:
            return self.function.prox(field, a, lam)
        rows, features = len(field), len(a) // self.outputs
        by_feature = field.reshape(rows, self.outputs, features).mT.reshape(-1, self.outputs)
        found = self.function.prox(by_feature, np.tile(a[:features], rows)[:, None], lam)

        def response() -> Array:
            blocks = found.response().reshape(rows, features, self.outputs, self.outputs)
            return np.asarray(np.einsum("npab,pq->napbq", blocks, np.eye(features))).reshape(rows, len(a), len(a))

        w, slope = (part.reshape(rows, features, -1).mT.reshape(field.shape) for part in (found.x, found.slope))
        return RowProximal(w, found.value.reshape(rows, -1).sum(1), slope, response)


def _is_quadratic(function: Convex) -> bool:
    left, right = function.pieces[0], function.pieces[-1]
    return bool(
        all(piece.is_quadratic and piece.expression == left.expression for piece in function.pieces)
        and (left.low, right.high) == (-np.inf, np.inf)
        and left.curvature(np.zeros(1))[0] > 0
    )
