"""The best constant scores, about which a loss of many outputs is linear as λ → ∞."""

from typing import NamedTuple

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.problem.formula import Formula
from saddlemix.problem.problem import Problem


class Scores(NamedTuple):
    bias: Array
    prediction: Array  # the slope of either loss is this less the target
    heights: Array  # the loss for each label
    picked: Mask  # the classes whose scores are greatest, between which W decides


def best_scores(problem: Problem) -> Scores:
    samples = problem.training
    shares = np.bincount(samples.class_index, samples.share * samples.weight, problem.outputs)
    return scores_for(shares.astype(float), problem.loss, fit_bias=problem.fit_bias)


def scores_for(shares: Array, loss: Formula, *, fit_bias: bool) -> Scores:
    """The optimiser of each loss alone. With a bias, it predicts each class's share of the risk."""
    size, is_square = len(shares), loss.name == "square"
    prediction = shares / shares.sum() if fit_bias else np.full(size, 0 if is_square else 1 / size)
    picked = prediction >= prediction.max() - 1e-12
    if is_square:
        return Scores(prediction, prediction, (1 + prediction @ prediction) / 2 - prediction, picked)
    logs = np.log(np.where(picked, prediction.max(), prediction))
    return Scores(logs - logs.mean() if not picked.all() else 0 * logs, prediction, -logs, picked)
