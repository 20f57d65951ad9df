"""The problem of two classes that each output solves, one against the rest."""

from dataclasses import dataclass, replace

import numpy as np

from saddlemix.problem.formula import RIVAL
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.problem import Problem
from saddlemix.problem.samples import Samples
from saddlemix.solve.lookup import shape


@dataclass(frozen=True, eq=False)
class _Binary(Problem):
    """Label noise and class weights tell the other classes apart, so its samples are not those of its mixture."""

    samples: Samples | None = None

    @property
    def training(self) -> Samples:
        assert self.samples is not None
        return self.samples


def binary_problems(problem: Problem) -> list[Problem]:
    rivals = [replace(RIVAL, variant=problem.loss.variant)] * (problem.loss.name == "square")
    (loss, *positive), samples = rivals + problem.loss.split(), problem.training
    penalty = replace(problem.penalty, form="number", parts=None)

    def of_class(number: int) -> Problem:
        def split(mixture: GaussianMixture) -> GaussianMixture:
            return replace(
                mixture, classes=np.array([-1, 1]), class_index=(mixture.class_index == number).astype(np.intp)
            )

        table = [samples.cluster, samples.class_index == number, samples.scale, samples.weight]
        (cluster, label, scale, weight), kind = np.unique(table, axis=1, return_inverse=True)
        shares = np.bincount(kind.ravel(), samples.share).astype(float)
        own = Samples(cluster.astype(np.intp), label.astype(np.intp), shares, scale, weight)
        unscaled = problem.unscaled and split(problem.unscaled)
        return _Binary(
            split(problem.mixture),
            loss,
            penalty,
            problem.fit_bias,
            None,
            next(iter(positive), None),
            False,
            unscaled,
            own,
        )

    return [*map(of_class, range(problem.outputs))]


def least_loss(output: Problem) -> float:
    """Its training loss, where it fits its data."""
    samples, least = output.training, np.resize([shape(replace(loss, variant=None)).least for loss in output.losses], 2)
    return float(samples.share * samples.weight @ least[samples.class_index])
