"""A classifier on a mixture: the object that users solve, derive and check."""

from collections.abc import Mapping
from importlib import import_module
from math import prod
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, non_negative
from saddlemix.errors import ConvergenceError, InputError, unknown_name
from saddlemix.mixture import Mixture
from saddlemix.naming import formulas
from saddlemix.problem import ClassWeight, Problem, class_weights
from saddlemix.solution import Solution

if TYPE_CHECKING:
    from sympy import Expr

    from saddlemix.fits import Simulation
    from saddlemix.specialise.equations import Equations

MAX_RESULT_BYTES = 4e9


class Model:
    """The minimiser of Σ ℓ(y, W x/√d + b) + λ r(W) on n = αd samples of `mixture`, as d → ∞.

    `loss` and `penalty` are each a built-in name, or a string or SymPy expression in the margin `z` or in one
    weight `w`. Other symbols take their values from `params`. `class_weight` is as in scikit-learn.
    """

    def __init__(
        self,
        mixture: Mixture,
        loss: "str | Expr",
        penalty: "str | Expr" = "ridge",
        *,
        params: Mapping[str, float] | None = None,
        fit_bias: bool = True,
        class_weight: ClassWeight = None,
    ) -> None:
        if not isinstance(mixture, Mixture):
            raise InputError("mixture must be a Mixture, such as Mixture.opposite(variance=0.5).")
        if not isinstance(fit_bias, bool | np.bool_):
            raise InputError(f"fit_bias must be True or False, not {fit_bias!r}.")
        loss_formula, penalty_formula = formulas(loss, penalty, params)
        if len(mixture.classes) > 2 and loss_formula.name not in ("square", "cross_entropy"):
            raise InputError(
                f"The loss is a function of the margin, which needs two classes, but the mixture has "
                f'{len(mixture.classes)}. Use "square" or "cross_entropy", or give the clusters two labels.'
            )
        self.problem = Problem(
            mixture, loss_formula, penalty_formula, bool(fit_bias), class_weights(mixture, class_weight)
        )

    @property
    def mixture(self) -> Mixture:
        return self.problem.mixture

    def solve(
        self,
        alpha: ArrayLike,
        lam: ArrayLike,
        *,
        solver: Literal["generated", "general"] = "generated",
        on_failure: Literal["raise", "nan"] = "raise",
    ) -> Solution:
        """The observables at each point of `alpha` and `lam`, which broadcast.

        A point that cannot be solved raises `ConvergenceError`, or is NaN with `on_failure="nan"`.
        """
        _check_choice("solver", solver, ("generated", "general"))
        _check_choice("on_failure", on_failure, ("raise", "nan"))
        alphas, lams = self._points(alpha, lam)
        if self.problem.outputs > 1 and solver == "generated":
            raise InputError('More than one output needs solver="general".')
        backend = import_module("saddlemix.general" if solver == "general" else "saddlemix.two_class")
        flat: Solution = backend.solve(self.problem, alphas.flatten(), lams.flatten())
        if on_failure == "raise" and not flat.converged.all():
            failed = np.flatnonzero(~flat.converged)
            others = f" and at {len(failed) - 1} other points" if len(failed) > 1 else ""
            raise ConvergenceError(
                f"No solution was found at alpha={flat.alpha[failed[0]]:g}, lam={flat.lam[failed[0]]:g}{others}. "
                'Try less extreme values, or keep the other points with on_failure="nan".'
            )
        return flat.reshaped(alphas.shape)

    def equations(self) -> "Equations":
        """The specialised free energy and its saddle-point equations, as SymPy objects."""
        from saddlemix.specialise.describe import equations_of

        return equations_of(self.problem)

    def simulate(
        self,
        alpha: ArrayLike,
        lam: ArrayLike,
        *,
        d: int = 400,
        seeds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> "Simulation":
        """The observables of real fits in `d` dimensions: means over `seeds` data sets, with standard errors.

        `seed` picks other data sets. The fits run through joblib, with `n_jobs` workers.
        """
        from saddlemix.fits import simulate

        return simulate(self.problem, *self._points(alpha, lam), d=d, seeds=seeds, seed=seed, n_jobs=n_jobs)

    def _points(self, alpha: ArrayLike, lam: ArrayLike) -> tuple[Array, Array]:
        alphas, lams = non_negative("alpha", alpha), non_negative("lam", lam)
        for name, values in (("alpha", alphas), ("lam", lams)):
            if not values.size or not values.all():
                raise InputError(f"{name} must be a positive number, or an array of at least one.")
        try:
            shape = np.broadcast_shapes(alphas.shape, lams.shape)
        except ValueError:
            raise InputError(
                f"alpha, of shape {alphas.shape}, and lam, of shape {lams.shape}, do not broadcast. "
                "For a grid, pass alpha[:, None]."
            ) from None
        outputs = self.problem.outputs
        size = 8 * prod(shape) * (12 + len(self.mixture.weights) * outputs * (1 + 2 * outputs))
        if size > MAX_RESULT_BYTES:
            raise InputError(
                f"alpha and lam make {prod(shape):,} points, whose solution would take {size / 1e9:.1f} GB. "
                f"The limit is {MAX_RESULT_BYTES / 1e9:g} GB: solve them in parts."
            )
        return np.broadcast_to(alphas, shape), np.broadcast_to(lams, shape)

    def __repr__(self) -> str:
        loss, penalty = (f.name or str(f.definition) for f in (self.problem.loss, self.problem.penalty))
        return f"Model({self.mixture!r}, loss={loss!r}, penalty={penalty!r})"


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise unknown_name(name, value, choices)
