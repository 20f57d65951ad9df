"""The Gaussian fields that the samples and the weights feel at a root with many outputs, and means over them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Given
from saddlemix.numerics import cubature
from saddlemix.problem.moments import BlockMoments, DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense import many_outputs
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.many_class import setups
from saddlemix.solve.many_class.averages import Average, Field, Nodes, Sampler
from saddlemix.solve.many_class.constant import best_scores
from saddlemix.solve.many_class.modules import NO_PENALTY
from saddlemix.solve.many_class.saddle import GeneratedHalf, new_values
from saddlemix.solve.reduction import Reduction, reduced, without_idle

VANISHED = 1e-30  # a Q that stands for that of λ = ∞
_MOST_COST = 1_000_000  # of a quadrature's level

Observer = Callable[[Nodes, Array, Field, Indices], Array]  # from an optimum, the field, its law and the sites


class LossSide:
    """The loss half of a problem. Its penalty's coordinates are the mixture's own, which a ridge's need not be."""

    def __init__(self, problem: Problem) -> None:
        self.problem, moments = problem, problem.mixture.moments
        self.is_exchangeable = isinstance(moments, BlockMoments) and setups.uses_exchangeable(problem, moments)
        self.reduction: Reduction = (
            dense_reduction(moments)
            if isinstance(moments, DenseMoments)
            else without_idle(reduced(moments), moments, problem)
        )
        if isinstance(moments, BlockMoments) and self.is_exchangeable:
            self.setup = setups.exchangeable_setup(replace(problem, penalty=NO_PENALTY), moments)
            self.basis, self.labels = np.eye(problem.outputs), setups.exchangeable_data(problem, moments)[2]
        else:
            self.setup = many_outputs.setup_of(problem, self.reduction)
            self.basis, self.labels = setups.output_basis(problem), problem.training.class_index
        assert isinstance(self.setup.loss, GeneratedHalf)
        self.half = self.setup.loss

    def given(self, found: Results) -> Given:
        if (vanished := np.abs(found.Q).max(axis=(1, 2, 3)) < VANISHED).any():  # its greatest bias was set to 0
            lost = best_scores(self.problem).bias.max() - found.bias.max(axis=1)
            found = replace(found, bias=found.bias + (vanished * lost)[:, None])
        numbers = {name: getattr(found, name).reshape(-1, 1, 1, 1) for name in ("alpha", "lam")}
        return {**numbers, **self.setup.unknowns(found)}

    def conjugates(self, point: Results) -> Given:
        """With all that is given. They are taken in the form and on the nodes on which they balance."""
        given, level = self.given(point), int(point.level[0]) or min(2, self.half.finest_level)
        is_wide = np.linalg.eigvalsh(given["Q"]).min() > 1
        half = self.setup.sharp_loss if self.setup.sharp_loss and is_wide else self.half
        return {**given, **new_values(half.equations(given, min(level, half.finest_level)))}


def at_sites(half: GeneratedHalf, given: Given, observer: Observer, level: int | None = None) -> Array:
    """The mean of what is observed at the optimum of a half's sampler: by point, site and entry."""
    sampler = half.sampler
    assert sampler is not None
    mean, root, x_weight, g_weight, _ = _request_of(half, given)
    if level is None:
        level = max((each for each in range(half.finest_level + 1) if half.cost(each) <= _MOST_COST), default=0)
    return Average(_Observing(sampler, observer), level)(mean, root, x_weight, g_weight, ["observed"])[0][..., 0]


class _RequestError(Exception):
    """It stops a generated half where that asks for its means."""


def _request_of(half: GeneratedHalf, given: Given) -> tuple[Any, ...]:
    def stop(*arguments: Any) -> None:
        raise _RequestError(*arguments)

    try:
        half.module.equations({**half.data, **given, "average": stop})
    except _RequestError as request:
        return request.args
    raise AssertionError("A half with a sampler takes means.")


@dataclass
class _Observing(Sampler):
    """Its nodes are not stretched, since the bulk of a law counts here and not its tail."""

    inner: Sampler
    observer: Observer

    def rule(self, level: int) -> cubature.Rule:
        return self.inner.rule(level)

    def turns(self, sites: int, level: int) -> Array | None:
        return self.inner.turns(sites, level)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        return {"observed": self.observer(self.inner.optimum(field, weights, sites, blur), field, weights, sites)}
