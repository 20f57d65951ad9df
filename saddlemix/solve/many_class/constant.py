"""The best constant scores, about which a loss of many outputs is linear as λ → ∞."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.numerics.scores import Jet, proximal
from saddlemix.problem.formula import Formula
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import pieces, score_loss
from saddlemix.solve.scalar.vanishing import BestConstant

EVEN = ("square", "cross_entropy")  # their slope is a prediction less the target, so no label changes their Hessian


class Scores(NamedTuple):
    """The arrays after the first two have a row for each label."""

    bias: Array
    picked: Mask  # the classes whose scores are greatest, between which W decides
    heights: Array
    forces: Array  # minus the slopes
    bends: Array | None = None  # the Hessians, if they differ
    jumps: Array | None = None  # of the slopes, where each output has a loss of its own

    @property
    def has_kink(self) -> bool:
        return self.jumps is not None and bool(self.jumps.any())

    @property
    def lags(self) -> Array:
        """The bias, less its greatest entry."""
        return np.where(self.picked, 0, self.bias - self.bias.max())


@lru_cache(maxsize=8)
def best_scores(problem: Problem) -> Scores:
    samples = problem.training
    shares = np.bincount(samples.class_index, samples.share * samples.weight, problem.outputs)
    return scores_for(shares.astype(float), problem.loss, fit_bias=problem.fit_bias)


def constant_errors(problem: Problem, count: int) -> dict[str, Array]:
    """At so many points without weights, where the classes that the best constant leaves tied share the wins."""
    picked, samples = best_scores(problem).picked, problem.training
    wrong = 1 - picked / picked.sum()
    test_error, class_errors = problem.test_errors(wrong[problem.mixture.class_index, None, None] * np.ones(count))
    train_error = np.full(count, samples.share @ wrong[samples.class_index])
    return {"test_error": test_error, "class_errors": class_errors, "train_error": train_error}


def scores_for(shares: Array, loss: Formula, *, fit_bias: bool) -> Scores:
    """`shares` are those of the labels in the risk."""
    if loss.name not in EVEN:
        return (_of_each_output if loss.form == "each" else _of_smooth)(shares / shares.sum(), loss, fit_bias)
    size, is_square = len(shares), loss.name == "square"
    prediction = shares / shares.sum() if fit_bias else np.full(size, 0 if is_square else 1 / size)
    picked, forces = prediction >= prediction.max() - 1e-12, np.eye(size) - prediction
    if is_square:
        return Scores(prediction, picked, (1 + prediction @ prediction) / 2 - prediction, forces)
    logs = np.log(np.where(picked, prediction.max(), prediction))
    return Scores(logs - logs.mean() if not picked.all() else 0 * logs, picked, -logs, forces)


def _of_smooth(shares: Array, loss: Formula, fit_bias: bool) -> Scores:
    own, size = score_loss(loss), len(shares)
    labels, origin = np.eye(size)[..., None], np.zeros((1, own.basis.shape[1], 1))

    def risk(x: Array) -> Jet:
        return Jet(
            *(np.tensordot(shares, part, 1)[None] for part in own.function.along(own.basis, labels, x.repeat(size, 0)))
        )

    with np.errstate(all="ignore"):
        bias = own.basis @ (proximal(risk, origin, 1e-14 * np.eye(origin.size)[None]) if fit_bias else origin)
        heights, slopes, bends = (
            part[..., 0] for part in own.function.along(np.eye(size), labels, bias.repeat(size, 0))
        )
    bias = np.where(np.abs(bias) < 1e-13, 0, bias).ravel()
    return Scores(bias, _greatest(bias), heights.ravel(), -slopes, bends)


def _of_each_output(shares: Array, loss: Formula, fit_bias: bool) -> Scores:
    """Each output has a column."""
    parts, signs = [replace(part, variant=None) for part in loss.split()], np.array([[-1.0], [1.0]]) + 0 * shares
    constant = BestConstant(parts, np.arange(2) * (len(parts) - 1), np.array([1 - shares, shares]), fit_bias * signs)
    own, outputs = np.eye(len(shares), dtype=int), np.arange(len(shares))
    left, right = (constant.tangent[side] for side in ("left", "right"))
    with np.errstate(all="ignore"):
        bends = np.array(
            [pieces(part).near(z).curvature for part, z in zip((parts * 2)[:2], constant.outputs, strict=True)]
        )
    by_sign = constant.heights, -signs * (left + right) / 2, bends, right - left
    heights, forces, bends, jumps = (part[own, outputs] for part in by_sign)
    return Scores(constant.bias, _greatest(constant.bias), heights.sum(axis=1), forces, bends[..., None] * own, jumps)


def _greatest(bias: Array) -> Mask:
    return np.asarray(bias >= bias.max() - 1e-11)
