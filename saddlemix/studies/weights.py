"""The law of the weights with many outputs or dense covariances, from the penalty's optimum in its field."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.numerics.cubature import sum_zero_basis
from saddlemix.problem.module_names import half_name
from saddlemix.problem.moments import BlockMoments, DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense.bases import constant_directions, dense_reduction
from saddlemix.solve.dense.operations import as_sites
from saddlemix.solve.dense.penalties import ENTRIES, Ridge, Sampled, penalty_function, ridge_strength
from saddlemix.solve.lookup import generated, ignores_shift, shape
from saddlemix.solve.many_class import samplers, setups
from saddlemix.solve.many_class.averages import Field, Nodes
from saddlemix.solve.many_class.kinks import held_outputs
from saddlemix.solve.many_class.losses import Exchangeable
from saddlemix.solve.many_class.saddle import GeneratedHalf, measurable
from saddlemix.solve.reduction import Reduction
from saddlemix.studies.distributions import state
from saddlemix.studies.fields import LossSide, at_sites

_SAMPLE = 8 * ENTRIES
_HALVINGS = 60


class Law(NamedTuple):
    """Of a random output's weight, by kind of coordinate and then by point."""

    below: Array  # the chance that it is at most each value
    nonzero: Array


def weight_law(problem: Problem, found: Results, at: Array) -> Law:
    weights = _Weights(problem, at)
    with np.errstate(all="ignore"):  # each piece of a function is evaluated everywhere
        table = np.stack([weights.at_point(found.taken(point)) for point in np.arange(len(found.alpha))[:, None]], 1)
    return Law(table[..., :-1].clip(0, 1), table[..., -1].clip(0, 1))


class _Weights:
    """Its tables have a row for each kind of coordinate: the chances below, and that of a weight that is not 0."""

    def __init__(self, problem: Problem, at: Array) -> None:
        self.problem, self.at, self.side = problem, at, LossSide(problem) if problem.outputs > 1 else None
        self.basis, self.function = setups.output_basis(problem), penalty_function(problem.penalty)
        # However weak, a penalty picks what the loss leaves open.
        self.picker = replace(problem.penalty, variant=None) if problem.penalty.variant == "free" else problem.penalty
        self.strength = ridge_strength(problem.penalty)
        self.is_picked = problem.penalty.variant == "free" and ridge_strength(self.picker) is None
        self.shifts = self.is_picked and ignores_shift(problem.loss)
        self.is_gaussian = self.strength is not None and not self.shifts

    def at_point(self, point: Results) -> Array:
        moments, is_free = self.problem.mixture.moments, ~held_outputs(self.problem, point.Q)[..., None]
        if self.side is None:
            given = state(self.problem, point)[1]
            stacks = {name: given[name].reshape(1, -1, 1, 1) for name in ("m_hat", "Q_hat", "V_hat", "lam")}
        else:
            stacks = dict(measurable(self.side.conjugates(point)))
            if not isinstance(moments, DenseMoments):
                return self._independent(self.side, stacks, is_free)
            stacks |= {"m_hat": as_sites(stacks["m_hat"]), "V_hat": samplers.positive(stacks["V_hat"])}
        assert isinstance(moments, DenseMoments)
        return self._coupled(moments, stacks, is_free)

    def _independent(self, side: LossSide, given: Given, is_free: Mask) -> Array:
        moments, structure = self.problem.mixture.moments, side.reduction.structure
        sampler, data = samplers.penalty_sampler(self.function, self.basis), setups.coordinate_data(side.reduction)
        if isinstance(sampler, samplers.GroupPenalty) and not is_free.all():
            sampler = sampler.by_output()
        half = GeneratedHalf(generated(half_name("penalty", None, structure)), data, len(data["p"]), sampler)
        if side.is_exchangeable:
            assert isinstance(moments, BlockMoments)
            half = self._exchangeable(half, moments)

        def observed(nodes: Nodes, field: Array, law: Field, sites: Indices) -> Array:
            w = self._spread(nodes["x"]) if self.is_gaussian else nodes["w"]
            if self.is_gaussian:  # every rule has its first two moments exactly
                return np.hstack([w, w**2])
            nonzero = nodes["nonzero"]() if callable(nodes["nonzero"]) else nodes["nonzero"]
            return self._counted(w * is_free, (nonzero * is_free).mean(axis=1, keepdims=True))

        table = at_sites(half, given, observed, 0 if self.is_gaussian else None)[0]
        if self.is_gaussian:
            mean, square = (
                part.mean(axis=1, keepdims=True) if side.is_exchangeable else part for part in np.hsplit(table, 2)
            )
            table = self._of_gaussian(mean, square - mean**2)
        return np.where(data["p"][:, 0] > 0, table, np.append(self.at >= 0, 0))

    def _exchangeable(self, half: GeneratedHalf, moments: BlockMoments) -> GeneratedHalf:
        data = setups.exchangeable_data(self.problem, moments)[1]
        own = samplers.penalty_sampler(self.function, basis := sum_zero_basis(self.problem.outputs))
        is_grouped = isinstance(own, samplers.GroupPenalty)
        sampler = Exchangeable(own, basis, 0) if is_grouped else samplers.ExchangeablePenalty(self.function, basis)
        return replace(half, module=generated(half_name("penalty", None, "exchangeable")), data=data, sampler=sampler)

    def _spread(self, x: Array) -> Array:
        return x if x.shape[1] == len(self.basis) else self.basis @ x

    def _coupled(self, moments: DenseMoments, given: Given, is_free: Mask) -> Array:
        reduction, d = dense_reduction(moments), moments.means.shape[1]
        constant = constant_directions(moments, self.problem.fit_bias)
        if self.is_picked and (np.abs((constant**2).sum(axis=1) - 0.5) < 0.5 - 1e-9).any():
            raise InputError(
                "Some features are combinations of others, so a vanishing penalty picks their weights. "
                "Their law then needs a ridge. Use a small positive lam and a finite alpha."
            )
        if not self.is_gaussian:
            sample = Sampled(reduction, self.problem.penalty, self.basis, _SAMPLE, 0)
            is_found = np.isfinite(sample.equations(given)["Q"]).all()
            w = sample.by_feature(sample.own) * is_free
            return np.where(is_found, self._counted(w, sample.penalty.observed(w)["nonzero"]).mean(axis=2), np.nan)
        lam = self.strength * given["lam"] if self.strength else _least_ridge(reduction, given["V_hat"])
        found, size = Ridge(reduction, 1.0).equations({**given, "lam": lam}), self.basis.shape[1]
        mean, spread = found["penalty_optimum"].reshape(size, d), found["penalty_spread"].reshape(size, d, size, d)
        if constant.size:  # rounding is all that moves the weights along them
            kept = np.eye(d) - constant @ constant.T
            mean, spread = mean @ kept, (kept @ (spread @ kept).reshape(size, d, -1)).reshape(spread.shape)
        variance = np.einsum("la,iab,lb->il", self.basis, np.einsum("aibi->iab", spread), self.basis)
        is_used = (constant**2).sum(axis=1, keepdims=True) < 1 - 1e-9
        return np.where(is_used, self._of_gaussian((self.basis @ mean).T, variance), np.append(self.at >= 0, 0))

    def _of_gaussian(self, mean: Array, variance: Array) -> Array:
        below = ndtr((self.at - mean[..., None]) / np.sqrt(np.maximum(variance, 1e-300))[..., None]).mean(axis=1)
        return np.column_stack([below, np.ones(len(below))])

    def _counted(self, w: Array, nonzero: Array) -> Array:
        """From arrays (feature, output, node)."""
        if self.shifts:
            w = self._shifted(w)
            nonzero = (w != 0).mean(axis=1, keepdims=True)
        below = [(w <= value).mean(axis=1, keepdims=True) for value in self.at]
        return np.hstack([*below, nonzero]) + 0 * w[:, :1]

    def _shifted(self, w: Array) -> Array:
        """By the common amount that leaves each feature the least penalty, and on a kink if it is next to one."""
        function, least = penalty_function(self.picker), np.clip(0, *shape(self.picker).minimisers or (0, 0))
        low, high = w.min(axis=1, keepdims=True) - least, w.max(axis=1, keepdims=True) - least
        rounding = 1e-13 * (np.abs(low) + np.abs(high))
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            falls = function.slope(w - middle, 1).sum(axis=1, keepdims=True) > 0
            low, high = np.where(falls, middle, low), np.where(falls, high, middle)
        w = np.asarray(w - low)
        for knot in {end for segment in function.segments for end in segment[:2]}:
            w = np.where(np.abs(w - knot) <= rounding, knot, w)
        return w


def _least_ridge(reduction: Reduction, V_hat: Array) -> Array:
    """A λ for each weight. Without a penalty, a direction in which nothing varies must still have an inverse."""
    variances = np.einsum("gaa->ga", reduction.coordinates["Sigma"]).max(axis=0)
    variances = np.where(variances > 0, variances, variances.max())
    return np.asarray(1e-12 * np.multiply.outer(np.einsum("ngaa->a", V_hat), variances).reshape(-1, 1))
