"""λ = ∞, where W vanishes: solve the generated limit for its direction, and put that beside the best constant."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given
from saddlemix.problem.formula import BEND, TANGENT
from saddlemix.problem.moments import DenseMoments, diagonal_part
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve import regimes
from saddlemix.solve.lookup import graph_module, half_module, shape
from saddlemix.solve.many_class.constant import best_scores, constant_errors
from saddlemix.solve.reduction import LEAST_VARIANCE
from saddlemix.solve.scalar import two_class
from saddlemix.solve.scalar.rare_weights import rarest_variances
from saddlemix.solve.scalar.vanishing import BestConstant

_UNIT = 1e-22  # of W, in which the measures get its direction. Nothing is solved there.


@dataclass(frozen=True, eq=False)
class Vanishing:
    problem: Problem

    def solve(self, alpha: Array, backend: Callable[[Problem, Array, Array], Results]) -> Results:
        """The limit's results, but for a W and a λ that are finite. With many outputs, the greatest bias is 0."""
        constant, found = self.parts(alpha, backend)
        return replace(found, bias=constant + found.bias)

    def parts(self, alpha: Array, backend: Callable[[Problem, Array, Array], Results]) -> tuple[Array, Results]:
        """The best constant, and results that hold only the part of the bias that vanishes."""
        penalty, limit = shape(self.problem.penalty), self.limit
        # The limit holds for any λ, which only sets its unit. At this one, the field makes weights of about 1.
        features = self.problem.mixture.moments.features
        lam = np.sqrt(alpha * (features.sizes.max() + alpha * features.scatter.max()))
        with np.errstate(all="ignore"):
            found = self._without_weights(alpha) if penalty.is_sparse else backend(limit, alpha, lam)
            constant = self._one_output(found) if limit.outputs == 1 else self._many_outputs(found)
        found.nonzero_fraction[found.Q.any(axis=(1, 2, 3)) & (found.nonzero_fraction < 1) & self._loses_weights] = 1
        exponent = penalty.degree_at_zero - 1 or 1
        unit = max(_UNIT, 1e-200 ** (1 / exponent))
        return constant, replace(
            found,
            problem=self.problem,
            lam=found.lam * unit**-exponent / penalty.strength_at_zero,
            m=unit * found.m,
            Q=unit**2 * found.Q,
            V=unit * found.V,
            bias=unit * found.bias,
        )

    @cached_property
    def limit(self) -> Problem:
        """The problem whose modules run. It has a bias only where the leading order fixes that."""
        limit = regimes.strongly_penalised(self.problem)
        if limit.outputs > 1:
            return limit
        classes = self.problem.training.class_index
        slopes = [{n: float(side[classes == c][0, 0]) for n, side in self.constant.tangent.items()} for c in (0, 1)]
        negative, positive = (replace(TANGENT, params=params) for params in slopes)
        other = None if slopes[0] == slopes[1] else positive
        return replace(limit, loss=negative, positive_loss=other, fit_bias=bool(self.constant.has_kink[0]))

    @cached_property
    def constant(self) -> BestConstant:
        problem, samples = self.problem, self.problem.training
        lever, which = (
            problem.fit_bias * problem.encoded(samples.class_index),
            samples.class_index * (len(problem.losses) - 1),
        )
        return BestConstant(problem.losses, which, (samples.share * samples.weight)[:, None], lever)

    def modules(self, backend: Callable[[Problem], dict[str, Any]]) -> dict[str, Any]:
        is_sparse = shape(self.problem.penalty).is_sparse
        if self.problem.outputs > 1:
            return {} if is_sparse else backend(self.limit)
        constant, losses = self.constant, enumerate(self.problem.losses, start=1)
        found: dict[str, Any] = {f"graph_{number}": graph_module(loss) for number, loss in losses}
        if constant.is_bent[0]:
            found["bend"] = half_module(replace(constant.bend, params=BEND.params), "blocks")
        if is_sparse:
            return found | two_class.modules(self._diagonal)
        return found | backend(self.limit)

    @property
    def _loses_weights(self) -> bool:
        """Whether the leading power forbids a side whose weights are only smaller still, and not 0."""
        return shape(self.problem.penalty).is_smooth_at_zero and not isinstance(
            self.problem.mixture.moments, DenseMoments
        )

    @property
    def _diagonal(self) -> Problem:
        """Weights that are infinitely rare never meet, so each sees only its own variance."""
        moments = self.problem.mixture.moments
        return self.limit.on(diagonal_part(moments)) if isinstance(moments, DenseMoments) else self.limit

    def _without_weights(self, alpha: Array) -> Results:
        """Under a kink at 0, they become rare faster than any power. All that is left is the ratio of the spreads."""
        found, spreads = Results.blank(self.limit, alpha, 1 + 0 * alpha), np.ones((1, 1))
        if self.problem.outputs == 1:
            reduction = two_class.reduction_of(self._diagonal)
            system = two_class.saddle_of(self._diagonal, reduction, alpha, found.lam)
            spreads = (reduction.C @ rarest_variances(system, np.arange(len(alpha)))).T
        Q = spreads[..., None, None] * np.eye(self.limit.outputs)
        found.fill(
            np.arange(len(alpha)),
            dict.fromkeys(("m", "bias", "nonzero_fraction"), 0 * alpha[0]) | {"Q": Q, "V": _UNIT * Q},
        )
        return found

    def _one_output(self, found: Results) -> Array:
        """Put in the bias's vanishing part and the errors, and return the best constant."""
        problem, samples, constant = self.problem, self.problem.training, self.constant
        module, scales = half_module(TANGENT, "blocks"), problem.mixture.scales.values
        state = {"m": found.m[..., 0].T, "Q": found.Q[..., 0, 0].T + _UNIT**4, "V": found.V[..., 0, 0].T + _UNIT**4}

        def at_kinds(cluster: Any, scale: Array, y: Array) -> Given:
            members = np.eye(len(problem.mixture.weights))[cluster, :, None]
            return {**state, "U": members, "C": members * np.maximum(scale, LEAST_VARIANCE)[:, None, None], "y": y}

        given = at_kinds(samples.cluster, samples.scale, problem.encoded(samples.class_index))
        given = {**given, "rho": samples.share[:, None], "kappa": samples.weight[:, None], "alpha": found.alpha}
        sites = module.site_observables({**given, "b": 0 * found.alpha}, constant.tangent, 0)
        if shape(problem.penalty).is_sparse:
            sites = {**sites, "site_margin": 0 * sites["site_margin"]}
        bias, part = constant.biases(sites)
        found.bias[:, 0] += part
        scaled = {"b": np.where(bias == 0, found.bias[:, 0], np.copysign(_UNIT**-4, bias))}
        clusters = np.arange(len(problem.targets)).repeat(len(scales))
        tests = at_kinds(clusters, np.resize(scales, len(clusters)), problem.targets[clusters])
        errors = module.site_observables({**given, **tests, **scaled} | _alike(len(clusters)), TANGENT.params, 0)[
            "error"
        ]
        found.test_error[:], found.class_errors[:] = problem.test_errors(errors.reshape(-1, len(scales), len(bias)))
        found.train_error[:] = module.observables({**given, **scaled}, constant.tangent, 0)["train_error"]
        return bias[:, None]

    def _many_outputs(self, found: Results) -> Array:
        if shape(self.problem.penalty).is_sparse:
            found.fill(np.arange(len(found.alpha)), constant_errors(self.problem, len(found.alpha)))
        return best_scores(self.problem).lags


def _alike(count: int) -> dict[str, Array]:
    return dict.fromkeys(("rho", "kappa"), np.ones((count, 1)))
