"""The training loss and the free energy in limits that leave only the values of the two functions."""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.generated import constant
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results

_ONE = np.ones((1, 1))


def at_constant(problem: Problem, alpha: Array, heights: Array, penalty: float = 0.0) -> dict[str, Array]:
    """`heights` has the loss of each kind of sample. A `penalty` other than 0 is for λ = ∞."""
    samples = problem.training
    return _observables(alpha, samples.share[:, None], samples.weight[:, None], heights + 0 * alpha, penalty)


def at_mean_loss(found: Results, penalty: float = 0.0) -> dict[str, Array]:
    return _observables(found.alpha, _ONE, _ONE, found.train_loss[None], penalty)


def _observables(alpha: Array, rho: Array, kappa: Array, heights: Array, penalty: float) -> dict[str, Array]:
    given = {"alpha": alpha, "rho": rho, "kappa": kappa, "loss_height": heights}
    return dict(
        constant.observables(given | {"lam": np.inf if penalty else 0, "p": _ONE, "penalty_height": penalty * _ONE})
    )
