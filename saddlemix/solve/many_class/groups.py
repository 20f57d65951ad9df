"""A loss with an exponential tail at λ = 0, where some classes can be separated and others cannot.

Classes that cannot form a group. Between groups the weights diverge along the max-margin classifier, and within one
they maximise the likelihood. Each of those directions of the outputs has the scaling of its own branch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag

from saddlemix.arrays import Array, Indices
from saddlemix.numerics import cubature
from saddlemix.numerics.scores import Jet, Smooth
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import score_loss
from saddlemix.solve.many_class.averages import Field, Nodes, Sampler
from saddlemix.solve.many_class.losses import SmoothLoss
from saddlemix.solve.many_class.margins import MaxMargin
from saddlemix.solve.many_class.samplers import CrossEntropy
from saddlemix.solve.many_class.setups import Setup

if TYPE_CHECKING:
    from saddlemix.solve.many_class.backend import Setups

_FAR = 1e5  # the unit of the scores between groups. It stands for infinity when a class is picked.
_STIFF = 1e3  # the same, as a penalty other than the ridge sees it
_BEHIND = 300.0  # the scores of other groups, as a loss sees them


def between_groups(setups: Setups, problem: Problem, groups: Indices) -> Setup:
    """The fitted branch for outputs that are equal within each group. `groups` numbers each class's."""
    basis = _between(groups)
    sampler = MaxMargin(groups[problem.training.class_index], basis)
    return setups.on_outputs(problem, basis[groups], sampler)


def partly_separated(setups: Setups, problem: Problem, groups: Indices, unit: float) -> Setup:
    """Both branches at once, since a test sample meets both.

    The margin between groups is `unit`, and so must λ be. They only set a scale, which must be near the other branch's.
    """
    sampler = _Grouped(problem, groups, unit)
    diverging = np.arange(sampler.dimension) < sampler.between.dimension
    setup = setups.on_outputs(problem, sampler.basis * np.where(diverging, _FAR, 1), sampler)
    if problem.penalty.name == "ridge":
        penalty = setups.ridge_along(problem, np.where(diverging, unit, 0.0))
    else:  # it sees the weights within a group only faintly, beside those that diverge
        penalty = setups.on_outputs(problem, sampler.basis * np.where(diverging, 1, _STIFF), sampler).penalty
    return replace(setup, penalty=penalty, sharp_loss=None)


def _between(groups: Indices) -> Array:
    """A row for each group. With a copy for each of its classes, the columns are orthonormal and sum to zero."""
    sizes = np.sqrt(np.bincount(groups))[:, None]
    return np.asarray(np.linalg.svd(sizes)[0][:, 1:] / sizes)


@dataclass(frozen=True)
class _AmongGroup(Smooth):
    """A loss of one group's scores, when so many `others` lie far behind."""

    others: int

    def along(self, basis: Array, y: Array, x: Array) -> Jet:
        whole = block_diag(basis, np.ones((self.others, 1)))
        behind = np.full_like(x[:, :1], -_BEHIND)
        found = super().along(whole, np.pad(y, [(0, 0), (0, self.others), (0, 0)]), np.hstack([x, behind]))
        return Jet(found.height, found.slope[:, :-1], found.hessian[:, :-1, :-1])


def _within(problem: Problem, labels: Indices, basis: Array) -> Sampler:
    if problem.loss.name == "cross_entropy":
        return CrossEntropy(labels, basis)
    whole = score_loss(replace(problem.loss, variant=None)).function
    return SmoothLoss(
        labels, basis, _AmongGroup(whole.module, whole.params, problem.outputs - len(basis)), has_tail=True
    )


class _Grouped(Sampler):
    """The margin constraint on the first outputs, and each group's loss on outputs of its own."""

    def __init__(self, problem: Problem, groups: Indices, margin: float) -> None:
        labels = problem.training.class_index
        self.dimension, self.group_at = len(groups) - 1, groups[labels]
        self.between = MaxMargin(self.group_at, _between(groups), margin)
        self.basis = np.zeros((len(groups), self.dimension))
        self.basis[:, : self.between.dimension] = self.between.basis[groups]
        self.within: dict[int, tuple[slice, Sampler]] = {}
        start = self.between.dimension
        for group in np.flatnonzero(np.bincount(groups) > 1):
            members = np.flatnonzero(groups == group)
            outputs, basis = slice(start, start := start + len(members) - 1), cubature.sum_zero_basis(len(members))
            self.basis[members, outputs] = basis
            # Sites of other groups get some label too, which is never used.
            self.within[int(group)] = outputs, _within(problem, np.searchsorted(members, labels) % len(members), basis)

    def rule(self, level: int) -> cubature.Rule:
        return cubature.normal_rule(self.dimension, level)

    def turns(self, sites: int, level: int) -> Array:
        return cubature.rotations(sites, self.dimension, level)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        first = slice(self.between.dimension)
        parts: list[tuple[Indices, slice, Sampler]] = [(np.arange(len(sites)), first, self.between)]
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

        return {"wrong": wrong} if any(isinstance(own, CrossEntropy) for _, own in self.within.values()) else {}


def _along(field: Field, outputs: slice) -> Field:
    """Some outputs of a field. V has no entries between them and the rest, but for the noise of the nodes."""
    g_weight = field.g_weight[..., outputs, outputs]
    return Field(field.mean[..., outputs, :], field.root[..., outputs, :], field.x_weight, g_weight)
