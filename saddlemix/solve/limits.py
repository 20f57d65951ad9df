"""Solve at λ = 0, λ = ∞ and α = ∞, next to ordinary points.

Each limit is an ordinary problem for another loss or penalty, which `saddlemix.derive.limits` derives. This
module picks the branch, and marks what diverges.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.problem.formula import Variant
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.lookup import shape
from saddlemix.solve.scalar.population import VANISHED
from saddlemix.solve.units import Centring, standardised

# At λ = ∞, W = 0 is a removable singularity of the closed forms, so λ is chosen to leave margins of about this size.
_MARGIN_SIZE = 1e-22
_VANISHED_SPREAD, _MOST_RAISES = 1e-11, 12
_AT_THRESHOLD = 1e-11  # relative; the threshold itself is known ten times better
_BESIDE_THRESHOLD = 1e-5
_STEEPEST = 3  # the fall of the test error per relative step in α, just past the separability threshold

Completion = Callable[[Results], Results]


class Backend(Protocol):
    """A solver for ordinary points. Its formulas may be variants, and α may be ∞ at a point that comes alone."""

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Results | None = None) -> Results: ...

    def threshold(self, problem: Problem) -> float: ...


@dataclass(frozen=True, eq=False)
class Solver:
    """A problem with its backend, at any points. The backend sees only the centred problem."""

    problem: Problem
    centring: Centring
    backend: Backend

    def solve(self, alpha: Array, lam: Array, near: Results | None = None) -> Results:
        if alpha.size and (np.isfinite(alpha + lam) & (lam > 0)).all():
            found = self.backend.solve(self.centring.problem, alpha, lam, near and self.centring.entered(near))
            return self.centring.restored(found, self.problem)
        solution = Results.blank(self.problem, alpha, lam)
        for points, finite, completed in self.regimes(alpha, lam):
            solution.absorb(points, completed(finite.with_roots()))
        return solution

    def regimes(self, alpha: Array, lam: Array) -> Iterator[tuple[Indices, Results, Completion]]:
        """The points of each regime, the finite solution that stands for them, and what turns it into theirs."""
        strong, endless = np.isinf(lam), np.isinf(alpha)
        if (strong & endless).any():
            raise InputError("alpha=inf and lam=inf cannot be taken together: the result depends on their order.")
        free, ordinary = (lam == 0) & ~endless, (lam > 0) & ~strong & ~endless
        gap = np.where(free, self.threshold / alpha - 1, np.nan) if free.any() else np.full(len(alpha), np.nan)
        at = max(self._blur, _AT_THRESHOLD)
        regimes: list[tuple[Mask, Callable[[Array], Results], Completion]] = [
            (ordinary, lambda alphas: self._at(None, None, alphas, lam[ordinary]), lambda found: found),
            (gap > at, self._constrained, self._completed_fit),
            (gap < -at, self._unregularised, _partly_diverging),
            (np.abs(gap) <= at, self._beside_threshold, self._at_threshold),
            (strong, self._strongly_penalised, self._with_infinite_penalty),
            (endless, self._endless, _on_population),
        ]
        for chosen, method, completion in regimes:
            if chosen.any():
                yield np.flatnonzero(chosen), self._restored(method(alpha[chosen])), completion

    @cached_property
    def threshold(self) -> float:
        """The α below which the data can be fitted at λ = 0, or NaN if it was not found."""
        losses, penalty = [shape(loss) for loss in self.problem.losses], shape(self.problem.penalty)
        if len(losses) > 1 and any(loss.minimisers is None for loss in losses):
            raise InputError("lam=0 with a loss for each class needs both to attain their minimum. Use a small lam.")
        if "fitted" not in losses[0].variants:
            raise InputError(
                "lam=0 needs a loss that attains its minimum or has an exponential tail, and this one does neither. "
                "Use a small positive lam."
            )
        if (negative := losses[0].minimisers) and (positive := losses[-1].minimisers):
            lowest, highest = max(-negative[1], positive[0]), min(-negative[0], positive[1])
            if lowest <= highest and (self.problem.fit_bias or lowest <= 0 <= highest):
                return np.inf  # a constant fits any data
        ridge: Variant = "ridge_on_cone" if self._margins_diverge else "ridge_on_domain"
        if ridge not in penalty.variants:
            return 0.0  # bounded weights cannot follow a tail
        return self.backend.threshold(self._standardised.varied("fitted", ridge))

    @cached_property
    def _standardised(self) -> Problem:
        return standardised(self.centring.problem)

    @property
    def _margins_diverge(self) -> bool:
        return shape(self.problem.loss).minimisers is None

    @property
    def _blur(self) -> float:
        """The relative distance from the threshold that the cross-entropy's quadratures can resolve."""
        if self.problem.loss.name != "cross_entropy":
            return 0
        return 1e-4 if self.problem.outputs <= 4 else 4e-4

    @property
    def _beside(self) -> float:
        return max(2 * self._blur, _BESIDE_THRESHOLD)

    def _at(self, loss: Variant | None, penalty: Variant | None, alpha: Array, lam: Array | float = 1.0) -> Results:
        """The centred problem's variant."""
        problem = self.centring.problem.varied(loss, penalty)
        solved = self._standardised.varied(loss, penalty) if penalty == "free" else problem
        return replace(self.backend.solve(solved, alpha, lam + np.zeros(len(alpha))), problem=problem)

    def _restored(self, found: Results) -> Results:
        assert found.problem is not None
        return self.centring.restored(
            found, self.problem.varied(found.problem.loss.variant, found.problem.penalty.variant)
        )

    def _unregularised(self, alpha: Array) -> Results:
        found = self._at(None, "free", alpha)
        if self.problem.loss.name != "cross_entropy":
            return found
        from saddlemix.solve.many_class.shift import with_shifted_zeros

        return with_shifted_zeros(self.centring.problem, found)

    def _endless(self, alpha: Array) -> Results:
        """Every such point is the same problem. A backend gives α·V there, and the measures need a finite α."""
        found = self._unregularised(alpha[:1])
        found = replace(found, alpha=np.full(1, 1e100), V=np.maximum(1e-100 * found.V, VANISHED))
        return found.taken(np.zeros(len(alpha), dtype=np.intp))

    def _constrained(self, alpha: Array) -> Results:
        if self._margins_diverge and "far" not in shape(self.problem.penalty).variants:
            raise InputError(
                "lam=0 on separable data needs a penalty that grows as one power of |w| on both sides. "
                "Use a small positive lam."
            )
        return self._at("fitted", "far" if self._margins_diverge else None, alpha)

    def _completed_fit(self, found: Results) -> Results:
        samples = self.problem.training
        by_class = np.resize([shape(loss).least for loss in self.problem.losses], len(self.problem.mixture.classes))
        least = np.full(len(found.alpha), by_class[samples.class_index] @ (samples.share * samples.weight))
        diverging = ("V", "m", "Q", "bias") if self._margins_diverge else ("V",)
        changes = {name: _infinite(getattr(found, name), found) for name in diverging}
        return _changed(found, {"train_loss": least, "free_energy": found.alpha * least, **changes})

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
        penalty = shape(self.problem.penalty)
        if penalty.minimisers is None:
            raise InputError("lam=inf needs a penalty that attains its minimum. Use a large finite lam.")
        if "stiff" in penalty.variants:
            return self._at(None, "stiff", alpha)
        exponent = penalty.degree_at_zero - 1 or 1
        found = self._at(None, None, alpha, alpha * _MARGIN_SIZE**-exponent)
        flat = np.flatnonzero(~found.converged)
        # How large a λ it takes depends on the scale of the data, and much so for a power of |w| close to 1.
        for _ in range(_MOST_RAISES):
            spread = np.sqrt(found.Q.max(axis=(1, 2, 3))) + np.abs(found.m).max(axis=(1, 2))
            # Where no weight is left, the spread is only a floor that the solver keeps under Q.
            if not (large := np.flatnonzero((spread > _VANISHED_SPREAD) & (found.nonzero_fraction > 0))).size:
                break
            found.lam[large] *= 2 * (spread[large] / _MARGIN_SIZE) ** exponent
            found.absorb(large, self._at(None, None, alpha[large], found.lam[large]))
        found.blank_out(large)
        # Beside a kink at 0, a flat stretch of the bias shrinks with W, and is lost once that is smaller than this.
        if flat.size:
            found.lam[flat] = alpha[flat] * 1e8**exponent
            found.absorb(flat, self._at(None, None, alpha[flat], found.lam[flat]))
        return found

    def _with_infinite_penalty(self, found: Results) -> Results:
        penalty = shape(self.problem.penalty)
        cost = np.copysign(np.inf, penalty.least) if penalty.least else 0
        changes = {"free_energy": found.alpha * found.train_loss + cost}
        if "stiff" not in penalty.variants:
            changes |= {name: np.zeros_like(getattr(found, name)) for name in ("m", "Q", "V")}
            bias = found.bias + found.m.mean(axis=1)  # an offset multiplies what is left of W
            changes["bias"] = np.where(np.abs(bias) < 1e-6, 0, bias)
        return _changed(found, changes)


def _partly_diverging(found: Results) -> Results:
    """A backend gives an infinite V where only some classes are separated, and W then diverges too."""
    diverging = np.isinf(found.V).any(axis=(1, 2, 3))
    for values in (found.m, found.Q, found.bias):
        values[diverging] = np.where(values[diverging] != 0, np.copysign(np.inf, values[diverging]), 0)
    return found


def _on_population(found: Results) -> Results:
    risk = np.where(found.train_loss == 0, 0, np.copysign(np.inf, found.train_loss))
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
