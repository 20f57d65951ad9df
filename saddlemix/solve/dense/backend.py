"""Send a dense mixture down the cheapest path that is valid for its penalty."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.generated import dense_jacobian, dense_penalty_convex, dense_penalty_ridge
from saddlemix.problem.moments import DenseMoments, DiagonalMoments, as_diagonal, diagonal_part
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.dense import many_outputs, one_output
from saddlemix.solve.dense.bases import along_held_weights, dense_reduction, principal, used_share, whitened
from saddlemix.solve.dense.noiseless import fitted_without_noise
from saddlemix.solve.dense.penalties import ENTRIES, Ridge, Sampled, ridge_strength
from saddlemix.solve.dense.setups import DenseSetups, constrained
from saddlemix.solve.dense.sparse import can_be_sparse, solve_sparse
from saddlemix.solve.limits import Backend
from saddlemix.solve.lookup import graph_module, has_margins
from saddlemix.solve.many_class.backend import ManyClassBackend
from saddlemix.solve.many_class.between import deciding_penalty
from saddlemix.solve.many_class.modules import NO_PENALTY, simplest_penalty
from saddlemix.solve.many_class.setups import output_basis
from saddlemix.solve.many_class.shift import without_idle_constraint
from saddlemix.solve.regimes import margins_diverge
from saddlemix.solve.scalar import two_class
from saddlemix.solve.units import least_variance
from saddlemix.system.memory import keep_freed_memory, require_memory

_REPLICATES = 4
_MOST_ENTRIES = 2**22
_ROUGHEST = 2e-2  # the accuracy of a poor sample, which a stand-in for one must reach
_STUDENT = 3.2  # standard errors in a 95% interval, from so few replicates
_AVERAGED = (*OBSERVABLES, "m", "Q", "V", "bias", "class_errors")


@dataclass(frozen=True, eq=False)
class DenseBackend:
    """For `saddlemix.solve.limits.Solver`. `diagonal` serves the mixtures that turn out to be so."""

    diagonal: Backend
    accuracy: float | None = None
    _rotated: dict[tuple[DenseMoments, bool], DenseMoments | DiagonalMoments] = field(default_factory=dict)

    def solve(self, problem: Problem, alpha: Array, lam: Array, near: Results | None = None) -> Results:
        keep_freed_memory()
        if (held := along_held_weights(problem)) is not problem:
            return replace(self.diagonal.solve(held, alpha, lam, near), problem=problem)
        strength = ridge_strength(without_idle_constraint(problem).penalty)
        if strength is None:
            if isinstance(plain := as_diagonal(_moments(problem)), DiagonalMoments):
                return self.diagonal.solve(problem.on(plain), alpha, lam, near)
            with np.errstate(all="ignore"):  # trial steps may overflow, and are then rejected
                return self._sampled(problem, alpha, lam, near)
        if self._has_branches(problem):
            found = self._branches.solve(problem, alpha, lam)
            return replace(
                found, nonzero_fraction=found.nonzero_fraction * used_share(_moments(problem), problem.fit_bias)
            )
        moments, ratio = self._principal(problem, whiten=not strength)
        inner, points = problem.on(moments), (alpha * ratio, lam * ratio)
        if isinstance(moments, DiagonalMoments):
            if problem.outputs > 1 and problem.unscaled is not None:  # some classes may be separated under the penalty
                own = replace(problem, mixture=problem.unscaled)
                is_round = deciding_penalty(own).name == "ridge"
                turned = own.on(self._principal(own, whiten=False)[0]) if is_round else own
                inner = replace(inner, unscaled=turned.mixture)  # any other penalty has its own axes
            found = self.diagonal.solve(inner, *points, near)
        else:
            reduction = dense_reduction(moments)
            with np.errstate(all="ignore"):
                if problem.outputs > 1:
                    penalty = many_outputs.ridge(inner, reduction, strength, self.accuracy)
                    found = many_outputs.solve(inner, reduction, penalty, *points, near, self.accuracy)
                else:
                    found = one_output.solve(inner, reduction, Ridge(reduction, strength), *points, near)
        nonzero = found.nonzero_fraction * used_share(_moments(problem), problem.fit_bias)
        energy = found.free_energy / ratio
        return replace(found, problem=problem, alpha=alpha, lam=lam, free_energy=energy, nonzero_fraction=nonzero)

    def modules(self, problem: Problem) -> dict[str, Any]:
        if (held := along_held_weights(problem)) is not problem:
            return self.diagonal.modules(held)
        strength = ridge_strength(without_idle_constraint(problem).penalty)
        moments = as_diagonal(_moments(problem)) if strength is None else self._principal(problem, not strength)[0]
        if isinstance(moments, DiagonalMoments):
            return self.diagonal.modules(problem.on(moments))
        found: dict[str, Any] = {"ridge": dense_penalty_ridge, "penalty": dense_penalty_convex}
        if strength is None:
            found["graph"] = graph_module(simplest_penalty(problem.penalty).split()[0])
        if problem.outputs == 1:
            return two_class.loss_modules(problem) | found | {"jacobian": dense_jacobian}
        return {"loss": many_outputs.setup_of(problem, dense_reduction(moments)).modules["loss"]} | found

    def threshold(self, problem: Problem, most: float = np.inf) -> float:
        if (free := problem.varied(None, "free")) is not without_idle_constraint(free):
            problem = replace(problem, penalty=replace(NO_PENALTY, variant=problem.penalty.variant))
        if ridge_strength(problem.penalty) is None:
            if isinstance(plain := as_diagonal(_moments(problem)), DiagonalMoments):
                return self.diagonal.threshold(problem.on(plain), most)
            if problem.outputs > 1:
                return self._branches.threshold(problem, most)
            return one_output.threshold(problem, *constrained(problem, np.eye(1)), least_variance(_moments(problem)))
        moments, ratio = self._principal(problem, whiten=True)
        if fitted_without_noise(problem, moments):
            return np.inf
        if self._has_branches(problem):
            return self._branches.threshold(problem, most)
        moments = replace(moments, means=moments.means - problem.fit_bias * moments.means.mean(axis=0))
        if isinstance(moments, DiagonalMoments):
            return self.diagonal.threshold(problem.on(moments), most * ratio) / ratio
        reduction = dense_reduction(moments)
        return one_output.threshold(problem.on(moments), reduction, Ridge(reduction, 1.0), 1.0) / ratio

    @cached_property
    def _branches(self) -> ManyClassBackend:
        return ManyClassBackend(self.accuracy, DenseSetups(self._principal))

    def _has_branches(self, problem: Problem) -> bool:
        """Whether it is λ = 0 or α = ∞ with many outputs, on covariances that do not commute in the user's units."""
        if problem.outputs == 1 or not (problem.is_fitted or problem.penalty.variant == "free"):
            return False
        own = replace(problem, mixture=problem.unscaled or problem.mixture)
        # Weights that stay finite between two thresholds have a law, on the user's axes.
        keeps_axes = has_margins(own.loss) and own.loss.variant is None and not margins_diverge(own)
        return keeps_axes or isinstance(self._principal(own, whiten=False)[0], DenseMoments)

    def _principal(self, problem: Problem, whiten: bool) -> tuple[DenseMoments | DiagonalMoments, float]:
        """Moments in fewer dimensions, and the ratio by which α, λ and the free energy grow in them."""
        given = _moments(problem)
        if (given, whiten) not in self._rotated:
            _check_memory(problem, given)
            if whiten:
                units = (problem.unscaled or problem.mixture).moments.features.deviations
                self._rotated[given, whiten] = whitened(given, problem.fit_bias, units)
            else:
                self._rotated[given, whiten] = principal(given, problem.fit_bias, always=problem.outputs > 1)
        moments = self._rotated[given, whiten]
        return moments, given.means.shape[1] / moments.means.shape[1]

    def _sampled(self, problem: Problem, alpha: Array, lam: Array, near: Results | None) -> Results:
        _check_memory(problem, _moments(problem))
        solution, points, entries = Results.blank(problem, alpha, lam), np.arange(len(alpha)), ENTRIES
        while points.size and entries <= _MOST_ENTRIES:  # larger samples, wherever they miss the accuracy asked for
            found = self._replicated(problem, alpha[points], lam[points], near, entries)
            if entries == ENTRIES and (failed := np.flatnonzero(~found.converged)).size and can_be_sparse(problem):
                with suppress(InputError):  # many classes may be too many for the diagonal solver
                    found.absorb(failed, self._sparse(problem, alpha[failed], lam[failed]))
            solution.absorb(points, found)
            missed = np.flatnonzero(found.accuracy > (self.accuracy or np.inf))
            points, near, entries = points[missed], found.taken(missed), 4 * entries
        solution.blank_out(points)
        return solution

    def _sparse(self, problem: Problem, alpha: Array, lam: Array) -> Results:
        """The diagonals' solution, or where that is too rough, a larger sample that starts from it."""
        plain = problem.on(diagonal_part(_moments(problem)))
        found = solve_sparse(_moments(problem), partial(self.diagonal.solve, plain, alpha), lam)
        if (rough := np.flatnonzero(found.accuracy > _ROUGHEST)).size:
            found.absorb(rough, self._replicated(problem, alpha[rough], lam[rough], found.taken(rough), 4 * ENTRIES))
        return found

    def _replicated(self, problem: Problem, alpha: Array, lam: Array, near: Results | None, entries: int) -> Results:
        reduction, solution = dense_reduction(_moments(problem)), Results.blank(problem, alpha, lam)
        points, replicates = np.arange(len(alpha)), list[Results]()
        for seed in range(_REPLICATES):
            penalty = Sampled(reduction, problem.penalty, output_basis(problem), entries, seed)
            if problem.outputs > 1:
                found = many_outputs.solve(problem, reduction, penalty, alpha, lam, near, self.accuracy or 1e-3)
            else:
                found = one_output.solve_sampled(problem, reduction, penalty, alpha, lam, near)
            if not (kept := np.flatnonzero(found.converged)).size:
                return solution
            replicates = [each.taken(kept) for each in (*replicates, found)]
            points, alpha, lam, near = points[kept], alpha[kept], lam[kept], replicates[-1]
        values = {name: np.array([getattr(each, name) for each in replicates]) for name in _AVERAGED}
        observed = np.array([values[name] for name in OBSERVABLES])
        scatter = _STUDENT * (observed.std(axis=1, ddof=1) / np.maximum(np.abs(observed).mean(axis=1), 1)).max(axis=0)
        accuracy = np.maximum(scatter / np.sqrt(_REPLICATES), np.mean([each.accuracy for each in replicates], axis=0))
        solution.fill(points, {name: value.mean(axis=0) for name, value in values.items()} | {"accuracy": accuracy})
        return solution


def _moments(problem: Problem) -> DenseMoments:
    assert isinstance(problem.mixture.moments, DenseMoments)
    return problem.mixture.moments


def bytes_needed(clusters: int, d: int, outputs: int) -> int:
    """For the covariances, their rotated copy and the probes' images, and the large matrices of one evaluation."""
    return 8 * (4 * clusters * d**2 + 10 * (outputs * d) ** 2)


def _check_memory(problem: Problem, moments: DenseMoments) -> None:
    clusters, d = moments.means.shape
    needed = bytes_needed(clusters, d, output_basis(problem).shape[1])
    what = f"{clusters} dense covariances in {d:,} dimensions, with {problem.outputs} output(s),"
    require_memory(
        needed, what, "Use fewer features, for instance the leading principal components, or fewer clusters."
    )
