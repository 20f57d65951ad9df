"""Solve at λ = 0, λ = ∞ and α = ∞, next to ordinary points.

Each limit is an ordinary problem for another loss or penalty, which `saddlemix.derive.limits` derives. This
module picks the branch, and marks what diverges.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from saddlemix.arrays import Array, Mask
from saddlemix.errors import InputError
from saddlemix.formula import Formula, Variant
from saddlemix.lookup import shape
from saddlemix.problem import Problem
from saddlemix.solution import Solution

# Where a limit is a removable singularity of the closed forms (V = 0, or W = 0), they are evaluated this close to
# it in the rescaled variables. What that changes is far below rounding.
_HAIR = 1e-22
_AT_THRESHOLD = 1e-11  # relative; the threshold itself is known ten times better
_BESIDE_THRESHOLD = 1e-8


class Backend(Protocol):
    """A solver for ordinary points. Its formulas may be variants."""

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Solution | None = None) -> Solution: ...

    def threshold(self, problem: Problem) -> float: ...


@dataclass(frozen=True, eq=False)
class Solver:
    """A problem with its backend, at any points."""

    problem: Problem
    backend: Backend

    def __reduce__(self) -> tuple[Callable[[Problem], "Solver"], tuple[Problem]]:
        from saddlemix.backends import solver_for  # a backend may be a module, which cannot be pickled

        return solver_for, (self.problem,)

    def solve(self, alpha: Array, lam: Array, near: Solution | None = None) -> Solution:
        strong, endless = np.isinf(lam), np.isinf(alpha)
        ordinary = (lam > 0) & ~strong & ~endless
        if ordinary.all():
            return self.backend.solve(self.problem, alpha, lam, near)
        if (strong & endless).any():
            raise InputError("alpha=inf and lam=inf cannot be taken together: the result depends on their order.")
        solution = Solution.blank(self.problem, alpha, lam)
        parts: list[tuple[Mask, Callable[[Array], Solution]]] = [
            (ordinary, lambda alphas: self.backend.solve(self.problem, alphas, lam[ordinary])),
            ((lam == 0) & ~endless, self._without_penalty),
            (strong, self._with_infinite_penalty),
            (endless, self._on_population),
        ]
        for chosen, method in parts:
            if chosen.any():
                solution.absorb(np.flatnonzero(chosen), method(alpha[chosen]))
        return solution

    @cached_property
    def threshold(self) -> float:
        """The α below which the data can be fitted at λ = 0, or NaN if it was not found."""
        loss, penalty = shape(self.problem.loss), shape(self.problem.penalty)
        if "fitted" not in loss.variants:
            raise InputError(
                "lam=0 needs a loss that attains its minimum or has an exponential tail, and this one does neither. "
                "Use a small positive lam."
            )
        if loss.minimisers is not None and loss.minimisers[0] <= 0 <= loss.minimisers[1]:
            return np.inf  # W = 0 fits any data
        ridge: Variant = "ridge_on_cone" if self._margins_diverge else "ridge_on_domain"
        if ridge not in penalty.variants:
            return 0.0  # bounded weights cannot follow a tail
        return self.backend.threshold(self._varied("fitted", ridge))

    @property
    def _margins_diverge(self) -> bool:
        return shape(self.problem.loss).minimisers is None

    def _varied(self, loss: Variant | None, penalty: Variant | None) -> Problem:
        def varied(formula: Formula, variant: Variant | None) -> Formula:
            return replace(formula, variant=variant)

        return replace(
            self.problem, loss=varied(self.problem.loss, loss), penalty=varied(self.problem.penalty, penalty)
        )

    def _at(self, problem: Problem, alpha: Array, lam: Array | float = 1.0) -> Solution:
        return self.backend.solve(problem, alpha, lam + np.zeros(len(alpha)))

    def _without_penalty(self, alpha: Array) -> Solution:
        solution = Solution.blank(self.problem, alpha, 0 * alpha)
        parts: list[tuple[Mask, Callable[[Array], Solution]]] = [
            (alpha < self.threshold * (1 - _AT_THRESHOLD), self._fitted),
            (alpha > self.threshold * (1 + _AT_THRESHOLD), self._unregularised),
            (np.abs(alpha - self.threshold) <= _AT_THRESHOLD * alpha, self._at_threshold),
        ]
        for chosen, method in parts:
            if chosen.any():
                solution.absorb(np.flatnonzero(chosen), method(alpha[chosen]))
        return solution

    def _unregularised(self, alpha: Array) -> Solution:
        return self._at(self._varied(None, "free"), alpha)

    def _fitted(self, alpha: Array) -> Solution:
        return self._completed_fit(self._constrained(alpha))

    def _constrained(self, alpha: Array) -> Solution:
        if self._margins_diverge and "far" not in shape(self.problem.penalty).variants:
            raise InputError(
                "lam=0 on separable data needs a penalty that grows as one power of |w| on both sides. "
                "Use a small positive lam."
            )
        return self._at(self._varied("fitted", "far" if self._margins_diverge else None), alpha)

    def _completed_fit(self, found: Solution) -> Solution:
        samples = self.problem.training
        least = np.full(len(found.alpha), shape(self.problem.loss).least * (samples.share @ samples.weight))
        diverging = ("V", "m", "Q", "bias") if self._margins_diverge else ("V",)
        changes = {name: _infinite(getattr(found, name), found) for name in diverging}
        return _changed(found, {"train_loss": least, "free_energy": found.alpha * least, **changes})

    def _at_threshold(self, alpha: Array) -> Solution:
        """Extrapolate from the fitted side, where everything is a series in the root of the distance."""
        close, far = (self._constrained(alpha * (1 - factor * _BESIDE_THRESHOLD)) for factor in (1, 4))
        changes = {}
        for name in ("test_error", "train_error", "class_errors", "nonzero_fraction", "m", "Q", "bias"):
            here, there = getattr(close, name), getattr(far, name)
            grows = (np.abs(here) > 1.5 * np.abs(there)) & (np.abs(here) > 1e2)
            changes[name] = np.where(grows, np.copysign(np.inf, here), 2 * here - there)
        return self._completed_fit(_changed(replace(close, alpha=alpha), changes))

    def _with_infinite_penalty(self, alpha: Array) -> Solution:
        penalty = shape(self.problem.penalty)
        if penalty.minimisers is None:
            raise InputError("lam=inf needs a penalty that attains its minimum. Use a large finite lam.")
        if "stiff" in penalty.variants:
            found = self._at(self._varied(None, "stiff"), alpha)
        else:
            exponent = penalty.degree_at_zero - 1 or 1
            found = self._at(self.problem, alpha, alpha * _HAIR**-exponent)
            # A flat bias is set by tails, which rounding hides once W is smaller than this.
            if (flat := np.flatnonzero(~found.converged)).size:
                found.absorb(flat, self._at(self.problem, alpha[flat], alpha[flat] * 1e8**exponent))
            vanishing = {name: 0 * getattr(found, name) for name in ("m", "Q", "V")}
            found = _changed(found, {**vanishing, "bias": np.where(np.abs(found.bias) < 1e-6, 0, found.bias)})
        cost = np.copysign(np.inf, penalty.least) if penalty.least else 0
        return _changed(found, {"free_energy": alpha * found.train_loss + cost})

    def _on_population(self, alpha: Array) -> Solution:
        found = self._at(self._varied(None, "free"), np.full(len(alpha), 1 / _HAIR))
        risk = np.where(found.train_loss == 0, 0, np.copysign(np.inf, found.train_loss))
        return _changed(found, {"V": 0 * found.V, "free_energy": risk})


def _changed(solution: Solution, changes: Mapping[str, Array]) -> Solution:
    points = np.flatnonzero(solution.converged)
    solution.fill(points, {name: value[points] for name, value in changes.items()})
    return solution


def _infinite(values: Array, found: Solution) -> Array:
    """An infinite multiple of `values`, in which what is 0 but for rounding stays 0."""
    size = np.abs(values).reshape(len(values), -1).max(axis=1)
    scale = np.maximum(size, 1) if values is found.bias or values is found.m else size
    return np.where(np.abs(values.T) > 1e-10 * np.minimum(scale, 1e300), np.copysign(np.inf, values.T), 0).T
