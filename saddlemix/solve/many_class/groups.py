"""A loss with an exponential tail at λ = 0, where some classes can be separated and others cannot.

Classes that cannot form a group. Between groups the weights diverge along the max-margin classifier, and within one
they minimise the loss. Against the rest, it is whole outputs that diverge. Each of those directions of the outputs has
the scaling of its own branch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.numerics import cubature
from saddlemix.numerics.scores import Jet, Smooth
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import margin_function, score_loss
from saddlemix.solve.many_class.averages import Field, Nodes, Sampler
from saddlemix.solve.many_class.losses import EachOutput, PairwiseSampler, SmoothLoss
from saddlemix.solve.many_class.margins import MaxMargin
from saddlemix.solve.many_class.pairwise import Pairwise, margins
from saddlemix.solve.many_class.samplers import CrossEntropy
from saddlemix.solve.many_class.setups import Setup

if TYPE_CHECKING:
    from saddlemix.solve.many_class.backend import Setups

FAR = 1e5  # the unit of the scores between groups. It stands for infinity when a class is picked.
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
    Against the rest, `groups` is 1 for the outputs that fit their data, and the margin is 1.
    """
    sampler = _outputs_apart(problem, groups > 0) if problem.loss.form == "each" else _in_groups(problem, groups, unit)
    diverging = np.arange(sampler.dimension) < sampler.diverging
    setup = setups.on_outputs(problem, sampler.basis * np.where(diverging, FAR, 1), sampler)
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


class _Part(NamedTuple):
    sites: Mask
    outputs: slice
    sampler: Sampler
    has_errors: bool = False


class _InParts(Sampler):
    """A loss that is a sum of parts, each on some sites and some columns of `basis`. The first few are `diverging`."""

    def __init__(self, basis: Array, diverging: int, parts: list[_Part]) -> None:
        self.basis, self.dimension, self.diverging, self.parts = basis, basis.shape[1], diverging, parts

    def rule(self, level: int) -> cubature.Rule:
        return cubature.normal_rule(self.dimension, level)

    def turns(self, sites: int, level: int) -> Array:
        return cubature.rotations(sites, self.dimension, level)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        nodes = {name: np.zeros_like(field[:, :1]) for name in ("height", "wrong")} | {"g": np.zeros_like(field)}
        responses = []
        for own, outputs, sampler, has_errors in self.parts:
            if (rows := np.flatnonzero(own[sites])).size:
                here = _along(Field(*(part[rows] for part in weights)), outputs)
                found = sampler.optimum(field[rows, outputs], here, sites[rows], blur)
                nodes["g"][rows, outputs] = found["g"]
                responses.append((rows, outputs, found["g_response"]))
                if outputs.start >= self.diverging:  # a constraint that is met costs nothing
                    nodes["height"][rows] = found["height"]
                if has_errors:
                    nodes["wrong"][rows] = found["wrong"]()

        def response() -> Array:
            blocks = np.zeros((len(field), self.dimension, *field.shape[1:]))
            for rows, outputs, block in responses:
                blocks[rows, outputs, outputs] = block()
            return blocks

        return {**nodes, "g_response": response}

    def known_parts(self, field: Field) -> dict[str, Callable[[], Array]]:
        erring = (part for part in self.parts if part.has_errors)
        parts = [(part, part.sampler.known_parts(_along(field, part.outputs))) for part in erring]

        def wrong() -> Array:
            return np.asarray(sum(part.sites[:, None, None] * known["wrong"]() for part, known in parts if known))

        return {"wrong": wrong}


def _in_groups(problem: Problem, groups: Indices, margin: float) -> _InParts:
    """The margin constraint on the first outputs, and each group's loss on outputs of its own."""
    labels, basis = problem.training.class_index, np.zeros((len(groups), len(groups) - 1))
    between = MaxMargin(groups[labels], _between(groups), margin)
    basis[:, : (start := between.dimension)] = between.basis[groups]
    parts = [_Part(labels >= 0, slice(0, start), between)]
    for group in np.flatnonzero(np.bincount(groups) > 1):
        members = np.flatnonzero(groups == group)
        outputs, own = slice(start, start := start + len(members) - 1), cubature.sum_zero_basis(len(members))
        basis[members, outputs] = own
        parts.append(_Part(groups[labels] == group, outputs, _within(problem, _among(members, labels), own), True))
    return _InParts(basis, between.dimension, parts)


class _OutputsApart(_InParts, PairwiseSampler):
    def __init__(self, parts: _InParts, pairwise: Callable[..., Any]) -> None:
        super().__init__(parts.basis, parts.diverging, parts.parts)
        self.plain, self.proximals = parts, pairwise

    def pairwise(self) -> Pairwise:
        return Pairwise(self.proximals)

    def uncorrected(self) -> Sampler:
        return self.plain


def _outputs_apart(problem: Problem, is_fitted: Mask) -> _InParts:
    """Those that fit their data come first. Only the others can make an error, and only among themselves."""
    labels, count, parts = problem.training.class_index, int(is_fitted.sum()), list[_Part]()
    by_column = []
    for chosen, outputs, loss in (
        (is_fitted, slice(0, count), problem.loss),
        (~is_fitted, slice(count, problem.outputs), replace(problem.loss, variant=None)),
    ):
        members, functions = np.flatnonzero(chosen), [*map(margin_function, loss.split())]
        own, others = (EachOutput(_among(members, labels), len(members), some) for some in (functions, functions[:1]))
        others.to_margins = -np.abs(others.to_margins)
        has_errors = loss.variant is None and len(members) > 1
        parts += [_Part(chosen[labels], outputs, own, has_errors), _Part(~chosen[labels], outputs, others)]
        by_column += [(functions * 2)[:2]] * len(members)
    order = np.argsort(~is_fitted, stable=True)
    plain = _InParts(np.eye(problem.outputs)[:, order], count, parts)
    return _OutputsApart(plain, partial(margins, order.argsort()[labels], by_column))


def _among(members: Indices, labels: Indices) -> Indices:
    """Each label's place among these classes. Any other gets some place too, which is never used."""
    return np.searchsorted(members, labels) % len(members)


def _along(field: Field, outputs: slice) -> Field:
    """Some outputs of a field. V has no entries between them and the rest, but for the noise of the nodes."""
    g_weight = field.g_weight[..., outputs, outputs]
    return Field(field.mean[..., outputs, :], field.root[..., outputs, :], field.x_weight, g_weight)
