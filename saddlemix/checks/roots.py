"""The solver's root, in the symbols and the units of the printed equations."""

from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from saddlemix.arrays import Array
from saddlemix.describe.samples import shown
from saddlemix.errors import InputError
from saddlemix.results.results import Results
from saddlemix.solve.backends import solver_for
from saddlemix.solve.lookup import ignores_shift, shape
from saddlemix.specialise.equations import Equations

if TYPE_CHECKING:
    from saddlemix.model import Model

_FLOOR = 1e-50  # a V or a spread below this is the solver's stand-in for 0
_SMALL_UNIT = 1e-6  # of W, at which the free energy still shows its rise


@dataclass(frozen=True)
class Root:
    """`solution` is what users get. At a limit, `finite` holds its order parameters before they vanish or diverge."""

    model: Model
    solution: Results
    finite: Results

    @property
    def point(self) -> dict[str, Array]:
        return {"alpha": np.array(self.solution.alpha), "lam": np.array(self.finite.lam)}

    @property
    def is_fitted(self) -> bool:
        return bool(np.isinf(self.solution.V).any())

    def unknowns(self, equations: Equations, unit: float | None) -> dict[str, Array]:
        """m, Q, V and b. Those that have no index are shared by the kinds of samples, with loadings."""
        problem, outputs, values = self.model.problem, self.model.problem.outputs, equations.values
        found = self.solution if self.solution.lam == inf and not unit and not self.solution.Q.any() else self.finite
        m, b = found.m, found.bias
        Q, V = (matrices * (np.abs(matrices).max() > _FLOOR**power) for matrices, power in ((found.Q, 2), (found.V, 1)))
        if unit:
            m, Q, V, b = m / unit, Q / unit**2, V / unit, b / unit
        if "e" in values:  # exchangeable classes
            centring = np.eye(outputs) - 1 / outputs
            matrices = {"m": problem.targets.T @ m, "Q": Q[0], "V": V[0]}
            return {name: np.trace(centring @ matrix) / (outputs - 1) for name, matrix in matrices.items()}
        if "rho" not in values:  # the cluster with the label +1 stands for both
            first = int(problem.targets[:, 0].argmax())
            return {
                "m": m[first, 0],
                "Q": Q[first, 0, 0] * problem.training.scale[0],
                "V": V[first, 0, 0] * problem.training.scale[0],
            }
        samples = shown(problem).training
        scale, alike = samples.scale[:, None, None], np.ones(len(samples.share))
        by_kind = {"m": m[samples.cluster], "Q": scale * Q[samples.cluster], "V": scale * V[samples.cluster]}
        loadings = {"m": values.get("U", values["y"])} | dict.fromkeys("QV", values.get("C", alike))
        symbols = {str(equation.lhs): equation.lhs for equation in equations}
        for name, loading in loadings.items():
            if name in symbols:
                shared = np.tensordot(np.linalg.pinv(loading.reshape(len(alike), -1)), by_kind[name], 1)
                by_kind[name] = shared.T if name == "m" else shared[0]
                if symbols[name].is_commutative:  # a multiple of the identity
                    by_kind[name] = by_kind[name][:1, :1]
        return by_kind | {"b": b}

    def free_energy(self, unit: float | None) -> tuple[float, float]:
        """What the printed f stands for, and its error."""
        solution = self.solution
        assert self.finite.problem is not None
        if self.finite.problem.loss.variant == "population":
            return float(solution.train_loss), 0.0
        if solution.lam < inf:
            return float(self.finite.free_energy), 0.0
        if not unit:
            return float(solution.alpha * solution.train_loss), 0.0
        penalty, units = shape(self.model.problem.penalty), _SMALL_UNIT * np.array([1, 2, 100])
        near = self.model.solve(solution.alpha, self.finite.lam * (units / unit) ** (1 - penalty.degree_at_zero))
        rise, rougher = np.diff(near.free_energy - near.lam * penalty.least) / np.diff(units)
        return rise, abs(rise - rougher)

    def seen(self, value: Array) -> Array:
        """The part of a vector or matrix on the outputs that the loss can see."""
        outputs = self.model.problem.outputs
        if not ignores_shift(self.model.problem.loss) or value.shape[-2] != outputs:
            return value
        centring = np.eye(outputs) - 1 / outputs
        return np.asarray(centring @ value @ centring if value.shape[-1] == outputs else centring @ value)


def root_at(model: Model, alpha: float, lam: float) -> Root:
    solution = model.solve(alpha, lam)
    if 0 < lam < inf and alpha < inf:
        return Root(model, solution, solution)
    solver = solver_for(model.problem)
    if lam == inf and model.problem.outputs > 1 and shape(model.problem.penalty).minimisers == (0, 0):
        # Beside the best constant, the bias's vanishing part is lost to rounding.
        finite = solver._restored(solver._vanishing.parts(np.array([alpha]), solver.backend.solve)[1])
    else:
        ((_, finite, _),) = solver._regimes(np.array([alpha]), np.array([lam]))
    if lam == 0 and (finite.alpha[0] != alpha < inf or not np.isfinite(finite.Q).all()):
        raise InputError("Neither branch of lam=0 holds on a threshold, or between two.")
    return Root(model, solution, finite.reshaped(()))
