"""Solve at λ = 0, λ = ∞ and α = ∞, next to ordinary points.

Each limit is a problem of its own, from `regimes`, with generated modules. This module picks the branch, and marks
what diverges.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import Failure, InputError
from saddlemix.generated import constant
from saddlemix.problem.formula import Variant
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve import regimes
from saddlemix.solve.constants import at_constant, at_mean_loss
from saddlemix.solve.lookup import has_margins, ignores_shift, shape
from saddlemix.solve.many_class.constant import best_scores
from saddlemix.solve.units import Centring, standardised
from saddlemix.solve.vanishing import Vanishing

_VANISHED = 1e-140  # a V for the measures, whose closed forms divide by it
_AT_THRESHOLD = 1e-11  # relative; the threshold itself is known ten times better
_BESIDE_THRESHOLD = 1e-5
_STEEPEST = 3  # the fall of the test error per relative step in α, just past the separability threshold

Completion = Callable[[Results], Results]


class Backend(Protocol):
    """A solver for ordinary points. Its formulas may be variants."""

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Results | None = None) -> Results: ...

    def threshold(self, problem: Problem, most: float = np.inf) -> float:
        """It may be rough where it lies far above `most`, the greatest α that is to be solved."""

    def modules(self, problem: Problem) -> dict[str, Any]:
        """The generated code that `solve` runs, by its job."""


@dataclass(frozen=True, eq=False)
class Solver:
    """A problem with its backend, at any points. The backend sees only the centred problem."""

    problem: Problem
    centring: Centring
    backend: Backend
    zeros: Callable[[Problem, Results], Array] | None = None  # see `with_shifted_zeros`

    def solve(self, alpha: Array, lam: Array, near: Results | None = None) -> Results:
        if alpha.size and (np.isfinite(alpha + lam) & (lam > 0)).all():
            found = self.backend.solve(self.centring.problem, alpha, lam, near and self.centring.entered(near))
            solution = self.centring.restored(found, self.problem)
        else:
            solution = Results.blank(self.problem, alpha, lam)
            for points, finite, completed in self._regimes(alpha, lam):
                solution.absorb(points, completed(finite.with_roots()))
        if np.count_nonzero(solution.reason == Failure.NOT_UNIQUE) and regimes.margins_diverge(self.problem):
            solution.reason[solution.reason == Failure.NOT_UNIQUE] = Failure.NO_MINIMUM
        return solution

    def modules(self, problem: Problem) -> dict[str, Any]:
        """The generated code that runs for this solver's problem, or for one of its `regimes`."""
        loss, penalty = problem.loss.variant, problem.penalty.variant
        if penalty == "near":
            return self._vanishing.modules(self.backend.modules) | {"constant": constant}
        found = self.backend.modules(self._solved_as(self.centring.problem.varied(loss, penalty)))
        if (problem.is_fitted or (loss, penalty) == (None, "free")) and (critical := self._critical) is not None:
            more = self.backend.modules(critical)
            found |= {f"threshold_{job}": module for job, module in more.items() if module not in found.values()}
        if penalty == "free" and ignores_shift(problem.loss):
            from saddlemix.solve.many_class.shift import shift_modules

            found |= shift_modules(self.centring.problem.varied(loss, None))
        return found | {"constant": constant} if problem.is_fitted or penalty == "stiff" else found

    def _regimes(self, alpha: Array, lam: Array) -> Iterator[tuple[Indices, Results, Completion]]:
        """The points of each regime, the finite solution that stands for them, and what turns it into theirs."""
        strong, endless = np.isinf(lam), np.isinf(alpha)
        if (strong & endless).any():
            raise InputError("alpha=inf and lam=inf cannot be taken together: the result depends on their order.")
        free, ordinary = (lam == 0) & ~endless, (lam > 0) & ~strong & ~endless
        gap = (
            np.where(free, self._threshold_for(alpha[free].max()) / alpha - 1, np.nan)
            if free.any()
            else np.full(len(alpha), np.nan)
        )
        at = max(self._blur, _AT_THRESHOLD)
        cases: list[tuple[Mask, Callable[[Array], Results], Completion]] = [
            (ordinary, lambda alphas: self._at(self.centring.problem, alphas, lam[ordinary]), lambda found: found),
            (gap > at, self._constrained, self._completed_fit),
            (gap < -at, partial(self._unpenalised, regimes.unregularised), self._partly_diverging),
            (np.abs(gap) <= at, self._beside_threshold, self._at_threshold),
            (strong, self._strongly_penalised, self._with_infinite_penalty),
            (endless, self._endless, _on_population),
        ]
        for chosen, method, completion in cases:
            if chosen.any():
                yield np.flatnonzero(chosen), self._restored(method(alpha[chosen])), completion

    def _threshold_for(self, most: float) -> float:
        """Only a loss with margins takes long to find it."""
        if not has_margins(self.problem.loss) or self._critical is None:
            return self.threshold
        return self.backend.threshold(self._critical, most)

    @cached_property
    def threshold(self) -> float:
        """The α below which the data can be fitted at λ = 0, or NaN if it was not found."""
        regimes.check_fitting(self.problem)
        losses = [shape(loss) for loss in self.problem.losses]
        if self.problem.outputs == 1 and (negative := losses[0].minimisers) and (positive := losses[-1].minimisers):
            lowest, highest = max(-negative[1], positive[0]), min(-negative[0], positive[1])
            if lowest <= highest and (self.problem.fit_bias or lowest <= 0 <= highest):
                return np.inf  # a constant fits any data
        return 0.0 if self._critical is None else self.backend.threshold(self._critical)

    @property
    def _critical(self) -> Problem | None:
        """The problem that has the threshold. There is none if the weights are bounded, and so cannot follow a tail."""
        ridge: Variant = "ridge_on_cone" if regimes.margins_diverge(self.problem) else "ridge_on_domain"
        return self._standardised.varied("fitted", ridge) if ridge in shape(self.problem.penalty).variants else None

    @cached_property
    def _standardised(self) -> Problem:
        return standardised(self.centring.problem)

    @cached_property
    def _vanishing(self) -> Vanishing:
        return Vanishing(self.centring.problem)

    @property
    def _blur(self) -> float:
        """The relative distance from the threshold that the quadratures of a loss with margins can resolve."""
        if not has_margins(self.problem.loss):
            return 0
        return 1e-4 if self.problem.outputs <= 4 else 4e-4

    @property
    def _beside(self) -> float:
        return max(2 * self._blur, _BESIDE_THRESHOLD)

    def _at(self, problem: Problem, alpha: Array, lam: Array | float = 1.0) -> Results:
        """For a variant of the centred problem."""
        return replace(self.backend.solve(self._solved_as(problem), alpha, lam + np.zeros(len(alpha))), problem=problem)

    def _solved_as(self, problem: Problem) -> Problem:
        return self._standardised.varied(problem.loss.variant, "free") if problem.penalty.variant == "free" else problem

    def _restored(self, found: Results) -> Results:
        assert found.problem is not None
        return self.centring.restored(
            found, self.problem.varied(found.problem.loss.variant, found.problem.penalty.variant)
        )

    def _unpenalised(self, regime: Callable[[Problem], Problem], alpha: Array) -> Results:
        found = self._at(regime(self.centring.problem), alpha)
        if not ignores_shift(self.problem.loss):
            return found
        from saddlemix.solve.many_class.shift import with_shifted_zeros

        return with_shifted_zeros(regime(self.centring.problem), self.problem.penalty, found, self.zeros)

    def _endless(self, alpha: Array) -> Results:
        """Every such point is the same problem, in whose modules α is 1."""
        found = self._unpenalised(regimes.population, np.ones(1))
        if self.centring.problem.mixture.moments.features.noise.all():  # classes that overlap at all fix the weights
            found.reason[found.reason == Failure.NOT_UNIQUE] = Failure.PRECISION
        return replace(found, V=_VANISHED + 0 * found.V).taken(np.zeros(len(alpha), dtype=np.intp))

    def _constrained(self, alpha: Array) -> Results:
        return self._at(regimes.fitted(self.centring.problem), alpha)

    def _completed_fit(self, found: Results) -> Results:
        problem, by_class = self.problem, np.zeros(len(self.problem.mixture.classes))
        if problem.loss.form == "each":
            by_class += np.resize([shape(part).least for part in problem.loss.split()], 2) @ [problem.outputs - 1, 1]
        else:
            by_class += [shape(loss).least for loss in problem.losses]
        least = at_constant(self.problem, found.alpha, by_class[self.problem.training.class_index, None])
        diverging = ("V", "m", "Q", "bias") if regimes.margins_diverge(self.problem) else ("V",)
        return _changed(found, {name: _infinite(getattr(found, name), found) for name in diverging} | least)

    def _partly_diverging(self, found: Results) -> Results:
        """A backend gives an infinite V to outputs that still fit their data. Under a tail, their W diverges too."""
        if (
            outputs := np.isinf(np.einsum("nkaa->nka", found.V)).any(axis=1, keepdims=True)
        ).any() and regimes.margins_diverge(self.problem):
            for values, far in (
                (found.m, outputs),
                (found.Q, outputs[..., None] | outputs[..., None, :]),
                (found.bias, outputs[:, 0]),
            ):
                values[...] = np.where(far & (values != 0), np.copysign(np.inf, values), values)
        return found

    def _beside_threshold(self, alpha: Array) -> Results:
        return self._constrained(alpha * (1 - self._beside))

    def _at_threshold(self, close: Results) -> Results:
        """Extrapolate from the fitted side, where everything is a series in the root of the distance."""
        alpha = close.alpha / (1 - self._beside)
        weights = [2, -1] if self._blur else [4, -6, 4, -1]  # more points would magnify a sample's noise
        steps = range(2, len(weights) + 1)
        series = [close, *(self._restored(self._constrained(alpha * (1 - step**2 * self._beside))) for step in steps)]
        close.blank_out(np.flatnonzero(~np.all([found.converged for found in series], axis=0)))
        changes = {}
        for name in ("test_error", "train_error", "class_errors", "nonzero_fraction", "m", "Q", "bias"):
            here, there, *_ = values = [getattr(found, name) for found in series]
            grows = (np.abs(here) > 1.5 * np.abs(there)) & (np.abs(here) > 1e2)
            changes[name] = np.where(grows, np.copysign(np.inf, here), np.tensordot(weights, values, 1))
        if self._blur:
            changes["accuracy"] = 2 * close.accuracy + _STEEPEST * np.maximum(alpha / self.threshold - 1, 0)
        return self._completed_fit(_changed(replace(close, alpha=alpha), changes))

    def _strongly_penalised(self, alpha: Array) -> Results:
        limit = regimes.strongly_penalised(self.centring.problem)
        if limit.penalty.variant == "near":
            return self._vanishing.solve(alpha, self.backend.solve)
        found = self._at(limit, alpha)
        return replace(found, V=_VANISHED + 0 * found.V) if limit.loss.variant == "population" else found

    def _with_infinite_penalty(self, found: Results) -> Results:
        problem, penalty = self.problem, shape(self.problem.penalty)
        if penalty.minimisers != (0, 0):
            return _changed(found, at_mean_loss(found, penalty.least))
        changes = {name: np.zeros_like(getattr(found, name)) for name in ("m", "Q", "V")}
        if problem.outputs == 1:
            bias = found.bias + found.m.mean(axis=1)  # an offset multiplies what is left of W
            changes["bias"], heights = np.where(np.abs(bias) < 1e-12, 0, bias), self._vanishing.constant.heights
        else:
            scores = best_scores(problem)
            changes["bias"], heights = scores.bias + 0 * found.bias, scores.heights[problem.training.class_index, None]
        return _changed(found, changes | at_constant(problem, found.alpha, heights, penalty.least))


def _on_population(found: Results) -> Results:
    risk = np.where(found.train_loss == 0, 0, np.copysign(np.inf, found.train_loss))  # it is in the unit α
    return _changed(found, {"V": 0 * found.V, "free_energy": risk})


def _changed(solution: Results, changes: Mapping[str, Array]) -> Results:
    points = np.flatnonzero(solution.converged)
    solution.fill(points, {name: value[points] for name, value in changes.items()})
    return solution


def _infinite(values: Array, found: Results) -> Array:
    """An infinite multiple of `values`, in which what is 0 but for rounding stays 0."""
    size = np.abs(values).reshape(len(values), -1).max(axis=1)
    scale = np.maximum(size, 1) if values is found.bias or values is found.m else size
    return np.where(np.abs(values.T) > 1e-10 * np.minimum(scale, 1e300), np.copysign(np.inf, values.T), 0).T
