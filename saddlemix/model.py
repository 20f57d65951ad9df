"""A classifier on a mixture: the object that users solve, derive and check."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.analysed import Analysed
from saddlemix.analysis.of_model import ModelSubject
from saddlemix.analysis.subjects import Changes, Subject
from saddlemix.arrays import Array, Mask, non_negative, real_array
from saddlemix.errors import InputError, OnFailure, check_choice, failure_error
from saddlemix.numerics.digits import checked_digits
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.problem import ClassWeight, Problem
from saddlemix.results.results import Results
from saddlemix.solution import Solution
from saddlemix.solve.backends import checked_accuracy, solver_for
from saddlemix.solve.limits import Solver
from saddlemix.solve.naming import problem_of

if TYPE_CHECKING:
    from sympy import Expr

    from saddlemix.checks import Report
    from saddlemix.specialise.appendix import Derivation
    from saddlemix.specialise.equations import Equations
    from saddlemix.theory import Theory
    from saddlemix.witnesses.fits import Simulation

MAX_RESULT_BYTES = 4e9


class Model(Analysed[Solution]):
    """The minimiser of Σ ℓ(y, W x/√d + b) + λ r(W) on n = αd samples of `mixture`, as d → ∞.

    `loss` and `penalty` are each a built-in name, or a string or SymPy expression in the margin `z` or in one
    weight `w`. Other symbols take their values from `params`. `class_weight` is as in scikit-learn.
    With two classes, `loss` may map each label to a loss of its own.
    """

    def __init__(
        self,
        mixture: GaussianMixture,
        loss: str | Expr | Mapping[Any, str | Expr],
        penalty: str | Expr = "ridge",
        *,
        params: Mapping[str, float] | None = None,
        fit_bias: bool = True,
        class_weight: ClassWeight = None,
    ) -> None:
        self.problem = problem_of(mixture, loss, penalty, params, fit_bias, class_weight)

    @property
    def mixture(self) -> GaussianMixture:
        return self.problem.mixture

    @cached_property
    def theory(self) -> Theory:
        """The `Theory` that this model solves, with the mixture's inputs put in."""
        from saddlemix.on_mixture import theory_of

        return theory_of(self.problem)

    def solve(
        self,
        alpha: ArrayLike,
        lam: ArrayLike,
        *,
        solver: Literal["generated", "general"] = "generated",
        on_failure: OnFailure = "raise",
        digits: int | None = None,
        accuracy: float | None = None,
    ) -> Solution:
        """The observables at each point of `alpha` and `lam`, which broadcast.

        `lam=0`, `lam=inf` and `alpha=inf` are the limits. A point that cannot be solved raises `ConvergenceError`,
        or is NaN with `on_failure="nan"`. With `digits`, the observables are mpmath numbers of that precision.
        `accuracy` is the absolute error to reach where a result rests on sampling, as it can with many classes.
        """
        check_choice("solver", solver, ("generated", "general"))
        check_choice("on_failure", on_failure, ("raise", "nan"))
        alphas, lams = self._points(alpha, lam)
        if digits is not None:
            from saddlemix.analysis import precise_points

            digits = checked_digits(digits)
            precise_points.check_has_digits(self.problem)
        if solver == "general":
            from saddlemix.witnesses import general

            _refuse_limits('solver="general"', alphas, lams)
            flat = general.solve(self.problem, alphas.flatten(), lams.flatten())
        else:
            chosen = self._solver if accuracy is None else solver_for(self.problem, checked_accuracy(accuracy))
            flat = chosen.solve(alphas.flatten(), lams.flatten())
        _raise_on_failure(flat, on_failure)
        if digits is not None:
            flat = precise_points.precise_solution(self.problem, flat, digits, on_failure)
        return Solution.of(flat, alphas.shape)

    def sweep(
        self, values: Mapping[str, ArrayLike], alpha: ArrayLike, lam: ArrayLike, *, on_failure: OnFailure = "raise"
    ) -> Solution:
        """As `solve`, while other quantities vary too. Their `values`, by name, broadcast with `alpha` and `lam`.

        A name is that of a parameter, or `variance`, `variance[k]`, `variance_factor`, `signal`, `weights[k]`,
        `blocks[j].variance`, `blocks[j].fraction`, `label_noise` or `class_weight[label]`.
        """
        from saddlemix.studies.sweeps import sweep

        check_choice("on_failure", on_failure, ("raise", "nan"))
        if not isinstance(values, Mapping):
            raise InputError('values must map names to arrays, as in {"variance": [0.5, 1, 2]}.')
        swept = {name: real_array(name, value) for name, value in values.items()}
        alphas, lams = self._points(alpha, lam, swept)
        columns = {name: np.broadcast_to(value, alphas.shape).flatten() for name, value in swept.items()}
        flat = sweep(self.problem, columns, alphas.flatten(), lams.flatten())
        _raise_on_failure(flat, on_failure)
        return Solution.of(flat, alphas.shape)

    def optimal_lam(self, alpha: ArrayLike, *, on_failure: OnFailure = "raise") -> Solution:
        """The solution at the λ with the least test error, for each `alpha`. That λ may be 0 or inf."""
        return self.optimise("test_error", "lam", alpha=alpha, on_failure=on_failure)

    def equations(self, *, alpha: float | None = None, lam: float | None = None) -> Equations:
        """The specialised free energy and its saddle-point equations, as SymPy objects.

        They hold for all α and λ. `lam=0`, `lam=inf` or `alpha=inf` gives those of that limit instead.
        """
        from saddlemix.describe.equations import equations_for

        equations = equations_for(self.problem, alpha, lam)
        is_ridge_regression = [one.name for one in (*self.problem.losses, self.problem.penalty)] == ["square", "ridge"]
        if alpha != np.inf or not is_ridge_regression or equations.values.keys() != {"Delta", "Theta"}:
            return equations
        from sympy import Eq, Symbol

        first_order = self.series("test_error", "alpha", np.inf, 1, lam=1).expr
        return replace(equations, expansion=Eq(Symbol("test_error", real=True), first_order, evaluate=False))

    def derivation(self, *, alpha: float | None = None, lam: float | None = None) -> Derivation:
        """How those equations follow from the estimator, step by step. As LaTeX it is a whole document."""
        from saddlemix.describe.derivation import derivation_for

        return derivation_for(self.problem, alpha, lam)

    def simulate(
        self,
        alpha: ArrayLike,
        lam: ArrayLike,
        *,
        d: int = 400,
        seeds: int = 10,
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> Simulation:
        """The observables of real fits in `d` dimensions: means over `seeds` data sets, with standard errors.

        `seed` picks other data sets. The fits run through joblib, with `n_jobs` workers.
        """
        from saddlemix.witnesses.fits import simulate

        return simulate(self.problem, *self._points(alpha, lam), d=d, seeds=seeds, seed=seed, n_jobs=n_jobs)

    def check(self, alpha: float = 2.0, lam: float = 0.3, *, d: int = 200, seeds: int = 12) -> Report:
        """Run the cross-checks that apply at one point, among them `seeds` real fits (0 for none) in `d` dimensions."""
        from saddlemix.checks import Case, run

        return run(Case.of(self, alpha, lam, d=d, seeds=seeds))

    def _subject(self, point: Mapping[str, ArrayLike], shape: tuple[int, ...] = ()) -> ModelSubject:
        swept = {
            _quantity(self.problem, name): real_array(name, v)
            for name, v in point.items()
            if name not in ("alpha", "lam")
        }
        alphas, lams = self._points(point.get("alpha", 1), point.get("lam", 1), swept | {"value": np.zeros(shape)})
        arrays = {name: array for name, array in (("alpha", alphas), ("lam", lams)) if name in point} | swept
        flat = {name: np.broadcast_to(array, alphas.shape).flatten() for name, array in arrays.items()}
        return ModelSubject(self.problem, flat, alphas.shape, Solution)

    def _solved_at(self, subject: Subject, changes: Changes, kept: Mask, on_failure: OnFailure) -> Solution:
        flat = subject.solve(subject.rows, changes)
        flat.blank_out(np.flatnonzero(~kept))
        for name in changes:
            flat.quantities[name][~kept] = np.nan
        _raise_on_failure(flat, on_failure)
        return Solution.of(flat, subject.shape)

    def _with_problem(self, problem: Problem) -> Model:
        model = Model.__new__(Model)  # a copy would keep what this one has cached
        model.problem = problem
        return model

    @cached_property
    def _solver(self) -> Solver:
        return solver_for(self.problem)

    def _points(
        self, alpha: ArrayLike, lam: ArrayLike, swept: Mapping[str, Array] | None = None
    ) -> tuple[Array, Array]:
        alphas, lams = non_negative("alpha", alpha, allow_inf=True), non_negative("lam", lam, allow_inf=True)
        arrays = [("alpha", alphas), ("lam", lams), *(swept or {}).items()]
        for name, array in arrays:
            if not array.size:
                raise InputError(f"{name} is empty. Give at least one value.")
        if not alphas.all():
            raise InputError("alpha must be positive: with no samples there is nothing to fit.")
        try:
            shape = np.broadcast_shapes(*(array.shape for _, array in arrays))
        except ValueError:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays)
            raise InputError(f"These shapes do not broadcast: {shapes}. For a grid, pass one as x[:, None].") from None
        outputs = self.problem.outputs
        size = 8 * prod(shape) * (12 + len(self.mixture.weights) * outputs * (1 + 2 * outputs))
        if size > MAX_RESULT_BYTES:
            raise InputError(
                f"alpha and lam make {prod(shape):,} points, whose solution would take {size / 1e9:.1f} GB. "
                f"The limit is {MAX_RESULT_BYTES / 1e9:g} GB: solve them in parts."
            )
        return np.full(shape, alphas), np.full(shape, lams)

    def __getstate__(self) -> dict[str, Any]:
        return {"problem": self.problem}  # what is cached holds modules

    def __repr__(self) -> str:
        problem, classes = self.problem, self.mixture.classes.tolist()
        parts = [*problem.losses, problem.penalty]
        *losses, penalty = (str(part.given) for part in parts)
        shown: dict[str, Any] = {"loss": dict(zip(classes, losses, strict=True)) if losses[1:] else losses[0]}
        shown["penalty"] = penalty
        if params := {name: value for part in parts for name, value in part.params.items()}:
            shown["params"] = params
        if not problem.fit_bias:
            shown["fit_bias"] = False
        if problem.class_weights is not None:
            by_label = dict(zip(classes, problem.class_weights.tolist(), strict=True))
            shown["class_weight"] = "balanced" if problem.balanced else by_label
        return f"Model({self.mixture!r}, {', '.join(f'{name}={value!r}' for name, value in shown.items())})"


def _quantity(problem: Problem, name: str) -> str:
    """Formulas call the variance Delta, and so may a keyword."""
    return "variance" if name == "Delta" and name not in problem.params else name


def _raise_on_failure(flat: Results, on_failure: OnFailure) -> None:
    if on_failure == "raise" and not flat.converged.all():
        first, *others = np.flatnonzero(~flat.converged)
        place = {**flat.swept, "alpha": flat.alpha, "lam": flat.lam}
        raise failure_error({name: values[first] for name, values in place.items()}, flat.reason[first], len(others))


def _refuse_limits(tool: str, alpha: Array, lam: Array) -> None:
    if not (np.isfinite(alpha + lam) & (lam > 0)).all():
        raise InputError(f"{tool} takes no limit: it needs a finite alpha, and a finite, positive lam.")
