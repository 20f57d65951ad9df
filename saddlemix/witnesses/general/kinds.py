"""The kinds of training samples, and the errors on a test set, worked out apart from the solvers that they check."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.numerics.orthant import pick_probability
from saddlemix.problem.problem import Problem


@dataclass(frozen=True)
class Kinds:
    """A sample of one kind is N(μ, scale·Σ) for its cluster, and costs weight·ℓ against its target."""

    cluster: Indices
    target: Array
    share: Array
    scale: Array
    weight: Array


def training_kinds(problem: Problem) -> Kinds:
    mixture, classes = problem.mixture, len(problem.mixture.classes)
    rows = [
        (cluster, label, size * labelled * drawn, scale)
        for cluster, (size, own) in enumerate(zip(mixture.weights, mixture.class_index, strict=True))
        for label in range(classes)
        if size and (labelled := 1 - mixture.label_noise if label == own else mixture.label_noise / (classes - 1))
        for scale, drawn in zip(mixture.scales.values, mixture.scales.weights, strict=True)
        if drawn
    ]
    cluster, label, share, scale = map(np.array, zip(*rows, strict=True))
    weights = np.ones(classes) if problem.class_weights is None else problem.class_weights
    return Kinds(cluster, _class_scores(problem)[label], share, scale, weights[label])


def population_errors(problem: Problem, centre: Array, Q: Array) -> tuple[float, Array]:
    """The chance that ω ~ N(centre_k, s·Q_k) picks a wrong class: on the test set, and for each class."""
    mixture, scores = problem.mixture, _class_scores(problem)
    covariances = (scores @ Q @ scores.T)[:, None] * mixture.scales.values[:, None, None]
    right = pick_probability((centre @ scores.T)[:, None], covariances, mixture.class_index[:, None])
    wrong, by_class = (1 - right) @ mixture.scales.weights, []
    for own in mixture.class_index == np.arange(len(scores))[:, None]:
        # A class that the test set lacks mixes its clusters as the training set does.
        weights = mixture.test_weights if mixture.test_weights[own].any() else mixture.weights
        by_class.append(np.average(wrong[own], weights=weights[own]))
    return float(mixture.test_weights @ wrong), np.array(by_class)


def _class_scores(problem: Problem) -> Array:
    """A row for each class: its target, which is also how its score follows from the outputs."""
    return np.array([[-1.0], [1.0]]) if problem.outputs == 1 else np.eye(problem.outputs)
