"""The cross-entropy at λ = 0, where some classes can be separated and others cannot.

Classes that cannot form a group. Between groups the weights diverge along the max-margin classifier, and within one
they maximise the likelihood. Each of those directions of the outputs has the scaling of its own branch.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.numerics import cubature
from saddlemix.problem.problem import Problem
from saddlemix.solve.many_class.averages import Field, Nodes, Sampler
from saddlemix.solve.many_class.margins import MaxMargin
from saddlemix.solve.many_class.samplers import CrossEntropy
from saddlemix.solve.many_class.setups import Setup

if TYPE_CHECKING:
    from saddlemix.solve.many_class.backend import Setups

_FAR = 1e5  # the unit of the scores between groups. It stands for infinity when a class is picked.


def between_groups(setups: Setups, problem: Problem, groups: Indices) -> Setup:
    """The fitted branch for outputs that are equal within each group. `groups` numbers each class's."""
    basis = _between(groups)
    sampler = MaxMargin(groups[problem.training.class_index], basis)
    return setups.on_outputs(problem, basis[groups], sampler)


def partly_separated(setups: Setups, problem: Problem, groups: Indices, unit: float) -> Setup:
    """Both branches at once, for the fitted loss and a ridge, since a test sample meets both.

    The margin and λ between groups are `unit`. They only set a scale, which must be near the other branch's.
    """
    sampler = _Grouped(problem.training.class_index, groups, unit)
    diverging = np.arange(sampler.dimension) < sampler.between.dimension
    setup = setups.on_outputs(problem, sampler.basis * np.where(diverging, _FAR, 1), sampler)
    return replace(setup, penalty=setups.ridge_along(problem, np.where(diverging, unit, 0.0)), sharp_loss=None)


def _between(groups: Indices) -> Array:
    """A row for each group. With a copy for each of its classes, the columns are orthonormal and sum to zero."""
    sizes = np.sqrt(np.bincount(groups))[:, None]
    return np.asarray(np.linalg.svd(sizes)[0][:, 1:] / sizes)


class _Grouped(Sampler):
    """The margin constraint on the first outputs, and each group's cross-entropy on outputs of its own."""

    def __init__(self, labels: Indices, groups: Indices, margin: float) -> None:
        self.dimension, self.group_at = len(groups) - 1, groups[labels]
        self.between = MaxMargin(self.group_at, _between(groups), margin)
        self.basis = np.zeros((len(groups), self.dimension))
        self.basis[:, : self.between.dimension] = self.between.basis[groups]
        self.within: dict[int, tuple[slice, CrossEntropy]] = {}
        start = self.between.dimension
        for group in np.flatnonzero(np.bincount(groups) > 1):
            members = np.flatnonzero(groups == group)
            outputs, basis = slice(start, start := start + len(members) - 1), cubature.sum_zero_basis(len(members))
            self.basis[members, outputs] = basis
            # Sites of other groups get some label too, which is never used.
            self.within[int(group)] = outputs, CrossEntropy(np.searchsorted(members, labels) % len(members), basis)

    def rule(self, level: int) -> cubature.Rule:
        return cubature.normal_rule(self.dimension, level)

    def turns(self, sites: int, level: int) -> Array:
        return cubature.rotations(sites, self.dimension, level)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        first = slice(self.between.dimension)
        parts: list[tuple[Indices, slice, CrossEntropy]] = [(np.arange(len(sites)), first, self.between)]
        parts += [(np.flatnonzero(self.group_at[sites] == group), *own) for group, own in self.within.items()]
        nodes = {name: np.zeros_like(field[:, :1]) for name in ("height", "wrong")} | {"g": np.zeros_like(field)}
        responses = []
        for rows, outputs, sampler in parts:
            if rows.size:
                here = _along(Field(*(part[rows] for part in weights)), outputs)
                found = sampler.optimum(field[rows, outputs], here, sites[rows], blur)
                nodes["g"][rows, outputs] = found["g"]
                responses.append((rows, outputs, found["g_response"]))
                if sampler is not self.between:
                    nodes["height"][rows], nodes["wrong"][rows] = found["height"], found["wrong"]()

        def response() -> Array:
            blocks = np.zeros((len(field), self.dimension, *field.shape[1:]))
            for rows, outputs, block in responses:
                blocks[rows, outputs, outputs] = block()
            return blocks

        return {**nodes, "g_response": response}

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        def wrong() -> Array:
            errors = (
                (self.group_at == group)[:, None, None] * sampler.known_parts(_along(field, outputs))["wrong"]()
                for group, (outputs, sampler) in self.within.items()
            )
            return np.asarray(sum(errors))

        return {"wrong": wrong}


def _along(field: Field, outputs: slice) -> Field:
    """Some outputs of a field. V has no entries between them and the rest, but for the noise of the nodes."""
    g_weight = field.g_weight[..., outputs, outputs]
    return Field(field.mean[..., outputs, :], field.root[..., outputs, :], field.x_weight, g_weight)
