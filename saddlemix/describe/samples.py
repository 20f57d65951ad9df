"""The kinds of samples over which displayed equations sum."""

from dataclasses import fields

import numpy as np

from saddlemix.arrays import Array
from saddlemix.problem.problem import Problem
from saddlemix.problem.samples import Samples

TEST_SHARE_NOTE = "Its share of the test set is $rho_test$."


class ShownProblem(Problem):
    """Each cluster is there with its true label even if no training sample is, since the test error needs it."""

    @property
    def training(self) -> Samples:
        mixture = self.mixture
        shares = mixture.label_shares[:, :, None] * mixture.scales.weights
        clean = np.eye(len(mixture.classes))[mixture.class_index, :, None] * mixture.scales.weights
        cluster, label, scale = np.nonzero(shares + clean)
        weights = np.ones(len(label)) if self.class_weights is None else self.class_weights[label]
        return Samples(cluster, label, shares[cluster, label, scale], mixture.scales.values[scale], weights)


def shown(problem: Problem) -> ShownProblem:
    return ShownProblem(**{field.name: getattr(problem, field.name) for field in fields(problem)})


def tested_shares(problem: Problem) -> dict[str, Array]:
    """`rho_test`, each kind's share of the test set, unless that is its share of the training set."""
    mixture, samples = problem.mixture, problem.training
    if not mixture.label_noise and np.array_equal(mixture.weights, mixture.test_weights):
        return {}
    clean, shares = samples.class_index == mixture.class_index[samples.cluster], np.zeros(len(samples.share))
    shares[clean] = np.outer(mixture.test_weights, mixture.scales.weights[mixture.scales.weights > 0]).ravel()
    return {"rho_test": shares}
