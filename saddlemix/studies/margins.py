"""The law of the training margins with many outputs: the label's score less the best rival's."""

from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Given
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.lookup import margin_function
from saddlemix.solve.many_class.averages import Field, Nodes
from saddlemix.solve.many_class.losses import EachOutput
from saddlemix.solve.many_class.setups import targets_of
from saddlemix.studies.fields import VANISHED, LossSide, at_sites

_YIELDING = 1e8  # stands for the infinite V of an output that fits its data
_AT_REST = 1e-100  # a step size for an output that does not respond
_ON_KINK = 1e-6  # of the spread: margins that are this close above a value are taken to sit on it


def margins_below(problem: Problem, found: Results, at: Array) -> Array:
    """The share of training samples with a margin of at most `at`, by point and value."""
    below, spread = np.empty((len(found.alpha), len(at))), np.abs(found.Q).max(axis=(1, 2, 3))
    samples, still = problem.training, spread < VANISHED
    if still.any():  # W only breaks the ties of the best constant
        margins = _margins(found.bias[still].T[None] + np.zeros((len(samples.share), 1, 1)), samples.class_index)
        steps = np.tensordot(samples.share, margins[:, 0, :, None] <= at, 1)
        below[still] = np.where(at == 0, found.train_error[still, None], steps)
    if not still.all():
        below[~still] = _moving(problem, found.taken(np.flatnonzero(~still)), at)
    return below


def _moving(problem: Problem, found: Results, at: Array) -> Array:
    side, is_yielding = LossSide(problem), np.isinf(found.V).any()
    half, given = side.half, side.given(replace(found, V=np.where(np.isinf(found.V), _YIELDING, found.V)))
    if half.sampler is None and problem.is_fitted:
        margins = _margins(targets_of(problem)[side.labels, :, None], side.labels)
        return np.asarray(half.data["rho"].ravel() @ (margins[:, 0] <= at + 1e-12))
    if half.sampler is None or problem.loss.variant == "population":
        return np.column_stack([_of_gaussian(side, given, z + _ON_KINK * is_yielding) for z in at])
    if isinstance(half.sampler, EachOutput) and problem.penalty.form != "norm":
        half = replace(
            half, sampler=_Apart(side.labels, problem.outputs, [*map(margin_function, problem.loss.split())])
        )

    def is_below(nodes: Nodes, field: Array, law: Field, sites: Indices) -> Array:
        pull = law.g_weight * nodes["g"] if law.g_weight.shape[-1] == 1 else law.g_weight @ nodes["g"]
        slack = _ON_KINK * np.abs(law.root).max(axis=(1, 2), keepdims=True)
        margins = _margins(side.basis @ (field - pull), side.labels[sites])
        return np.asarray(np.heaviside(at[:, None] + slack - margins, 1))

    return np.asarray(half.data["rho"].ravel() @ at_sites(half, given, is_below))


class _Apart(EachOutput):
    """Where V is diagonal, each output has a proximal of its own, which keeps its digits however large V is."""

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        turn = self.to_margins[sites]
        steps = np.einsum("caa->ca", turn @ weights.g_weight @ turn.mT)[..., None]
        centre, precision = turn @ field, 1 / (steps + _AT_REST)
        pulls, one = precision * centre, np.ones((1, 1))
        with np.errstate(all="ignore"):  # each piece of a function is evaluated everywhere
            z = [self.function.of_entry(n).scalar(pulls[:, n], precision[:, n], one) for n in range(self.dimension)]
        return {"g": turn.mT @ (precision * (centre - np.stack(z, axis=1)))}


def _of_gaussian(side: LossSide, given: Given, z: float) -> Array:
    """A margin is below z where the label would lose with that much less."""
    half, handicap = side.half, z * side.basis[side.labels, :, None]

    def wrong(mean: Array, covariance: Array) -> Array:
        return np.asarray(half.data["wrong"](mean - handicap, covariance))

    return np.ravel(half.equations({**given, "wrong": wrong}, 0)["train_error"])


def _margins(scores: Array, labels: Indices) -> Array:
    """Of an array (case, output, node)."""
    own = np.arange(scores.shape[1])[:, None] == labels[:, None, None]
    best = np.where(own, -np.inf, scores).max(axis=1, keepdims=True)
    return np.asarray((scores * own).sum(axis=1, keepdims=True) - best)
