"""The entries of Q between outputs that have been solved one by one, and the errors of all together.

The generated equations for many outputs give those entries. Each of their means is over two fields at most.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import Failure
from saddlemix.halves import Given
from saddlemix.numerics.pairs import SAMPLED_ERROR, Proximal, chance_of_greatest
from saddlemix.numerics.proximal import Separable, flat
from saddlemix.problem.module_names import half_name
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense import many_outputs
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.dense.penalties import of_outputs
from saddlemix.solve.lookup import generated, margin_function, pieces, shape
from saddlemix.solve.many_class.constant import best_scores
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.solve.many_class.pairwise import Pairwise, correlation_of, diagonal, margins, outer
from saddlemix.solve.many_class.saddle import GeneratedHalf, new_values
from saddlemix.solve.many_class.samplers import VANISHING
from saddlemix.solve.many_class.setups import coordinate_data, outweighs_rounding, reduction_of
from saddlemix.solve.many_class.solver import next_order_bias
from saddlemix.solve.reduction import LEAST_VARIANCE, Reduction

_MOST_STEPS = 100
_SETTLED, _SAMPLED = 1e-9, 1e-4  # changes in a correlation
_AGREEMENT, _NEGLIGIBLE = 1e-3, 1e-12  # relative and absolute, in a Q
_CHUNK_VALUES = 4000  # points, times sites, times outputs
_LEAST_SIZE = 1e-6  # of the weights
_BEHIND = 1e30  # the scores of an output that cannot be picked

Half = Callable[[Given], Given]


def pair_modules(problem: Problem) -> dict[str, Any]:
    found = {"pair_loss": _loss_module(problem)}
    if isinstance(problem.mixture.moments, DenseMoments):
        return found
    function = "ridge" if simplest_penalty(problem.penalty).name == "ridge" else None
    return found | {"pair_penalty": generated(half_name("penalty", function, _reduction(problem, [problem]).structure))}


def joined(problem: Problem, outputs: Sequence[Problem], found: Sequence[Results], gains: Array) -> Results:
    """Each output's solution may be in a unit of its own, which its gain undoes."""
    solution = Results.blank(problem, found[0].alpha, found[0].lam)
    solution.reason[:] = np.max([own.reason * ~own.converged for own in found], axis=0)
    pairs, known = _Pairs(problem, outputs, gains), np.flatnonzero(np.all([own.converged for own in found], axis=0))
    count = 1 + len(known) * pairs.sites * len(outputs) // _CHUNK_VALUES
    for points in np.array_split(known, min(count, len(known))) if known.size else ():
        with np.errstate(all="ignore"):  # each piece of a function is evaluated everywhere
            values = pairs.values([own.taken(points) for own in found])
        is_resolved = outweighs_rounding(values) & ~_is_too_small(problem, found, points) | (not problem.fit_bias)
        solution.reason[points[~is_resolved]], kept = Failure.PRECISION, is_resolved & np.isfinite(values["test_error"])
        solution.fill(points[kept], {name: value[kept] for name, value in values.items()})
    return solution


def side_by_side(found: Sequence[Results]) -> Results:
    """The outputs' order parameters, with no correlation between them."""
    m, bias = (np.concatenate([getattr(own, name) for own in found], axis=-1) for name in ("m", "bias"))
    Q, V = (diagonal(np.concatenate([getattr(own, name)[..., 0] for own in found], axis=-1)) for name in "QV")
    return replace(found[0], m=m, bias=bias, Q=Q, V=V)


def _is_too_small(problem: Problem, found: Sequence[Results], points: Indices) -> Mask:
    """Beside a kink of the loss, a W below the bias's rounding counts as 0. It may still pick the class."""
    degree = shape(replace(problem.penalty, variant=None)).degree_at_zero
    is_tiny = found[0].lam[points] / found[0].alpha[points] > _LEAST_SIZE ** (1 - degree)
    is_zero = np.any([~own.Q[points].any(axis=(1, 2, 3)) for own in found], axis=0)
    return np.asarray(is_zero & is_tiny & (degree > 1 and problem.penalty.variant is None))


def _loss_module(problem: Problem) -> Any:
    return generated(half_name("loss", "convex_population" if problem.loss.variant == "population" else None, "blocks"))


def _reduction(problem: Problem, outputs: Sequence[Problem]) -> Reduction:
    if isinstance(problem.mixture.moments, DenseMoments):
        return dense_reduction(problem.mixture.moments)
    penalties = (simplest_penalty(output.penalty) for output in outputs)
    return reduction_of(replace(problem, penalty=max(penalties, key=lambda penalty: penalty.name != "ridge")))


class _Pairs:
    def __init__(self, problem: Problem, outputs: Sequence[Problem], gains: Array) -> None:
        self.problem, self.outputs, self.gains, self.reduction = problem, outputs, gains, _reduction(problem, outputs)
        self.setup = many_outputs.setup_of(problem, self.reduction)
        self.labels, self.is_dense = problem.training.class_index, self.reduction.structure == "dense"
        self.penalties = [simplest_penalty(output.penalty) for output in outputs]
        self.is_ridge = all(penalty.name == "ridge" for penalty in self.penalties)
        self.is_sparse = shape(replace(problem.penalty, variant=None)).is_sparse and problem.penalty.variant is None
        # Then the training scores are Gaussian too.
        self.is_affine = problem.loss.name == "square" and len({o.loss.variant for o in outputs}) == 1
        self.losses = [[*map(margin_function, (output.losses * 2)[:2])] for output in outputs]
        coordinates = (
            _CHUNK_VALUES if self.is_dense else len(self.reduction.coordinates["p"]) / (1 + 99 * self.is_ridge)
        )
        self.sites = int(len(self.labels) + coordinates)

    def values(self, found: Sequence[Results]) -> dict[str, Array]:
        """As `Results` has them."""
        apart = side_by_side(found)
        m, bias, Q, V = apart.m, apart.bias, *(np.einsum("nkaa->nka", stack) for stack in (apart.Q, apart.V))
        # Outputs whose W is 0 tie. Noise that is too faint to matter otherwise shares their wins out evenly.
        is_still = VANISHING * self.is_sparse + 1e-300 > Q
        Q, V = np.where(is_still, VANISHING, Q), V * (self.problem.loss.variant != "population")
        apart = replace(apart, Q=diagonal(Q), V=diagonal(V))
        if self.problem.loss.variant == "tangent" and not best_scores(self.problem).has_kink:
            bias = np.nan_to_num(next_order_bias(self.setup, self._given(apart)))[:, 0, :, 0]
            apart = replace(apart, bias=bias)
        correlation, spread = self._correlation(apart, outer(~is_still)), np.sqrt(Q) * self.gains
        whole = replace(apart, m=m * self.gains, bias=bias * self.gains, Q=correlation * outer(spread))
        test_error, class_errors = self.setup.errors(self.setup.unknowns(whole))
        least = max(self.setup.least_error, SAMPLED_ERROR * (len(found) != 3 and not self.is_affine))
        return {
            **{name: getattr(whole, name) for name in ("m", "Q", "V", "bias")},
            **{name: np.sum([getattr(own, name) for own in found], axis=0) for name in ("train_loss", "free_energy")},
            "test_error": test_error,
            "class_errors": class_errors,
            "train_error": self._train_error(replace(apart, Q=correlation * outer(np.sqrt(Q))), correlation),
            "nonzero_fraction": np.mean([own.nonzero_fraction for own in found], axis=0),
            "accuracy": np.maximum(np.sum([own.accuracy for own in found], axis=0), least),
            "level": np.max([own.level for own in found], axis=0),
        }

    def _given(self, found: Results) -> Given:
        return {**self.setup.unknowns(found), "alpha": found.alpha[:, None, None, None]}

    def _correlation(self, apart: Results, moving: Array) -> Array:
        """Between each cluster's fields, by fixed-point steps. Each pair has a secant of its own."""
        assert isinstance(self.setup.loss, GeneratedHalf)
        given = {**self.setup.loss.data, **self._given(apart)}
        given["average"] = Pairwise(partial(margins, self.labels, self.losses))
        penalty, is_sampled = self._penalty(apart.lam[:, None, None, None]), self.is_dense and not self.is_ridge
        variances = np.einsum("nkaa->nka", apart.Q)
        scales, before = outer(np.sqrt(variances)), None
        current = np.eye(len(self.outputs)) + 0 * scales
        for _ in range(_MOST_STEPS):
            given["Q"] = self.setup.unknowns(replace(apart, Q=current * scales))["Q"]
            answer = penalty({**given, **new_values(_loss_module(self.problem).equations(given))})
            whole = np.where(moving, self.setup.overlaps({**given, "Q": answer["new_Q"]})["Q"], 0)
            change = (new := correlation_of(whole)) - current
            if (settled := np.abs(change).max(axis=(1, 2, 3)) < (_SAMPLED if is_sampled else _SETTLED)).all():
                break
            current = new
            if before is not None:
                bend = change - before[1]
                share = (change * bend).sum(axis=1, keepdims=True) / ((bend**2).sum(axis=1, keepdims=True) + 1e-300)
                current = (new - share.clip(-100, 0.9) * (new - before[0])).clip(-1, 1)
            before = new, change
        # The same equations give each output's own Q, which must be the one that it has.
        missed = np.abs(np.einsum("nkaa->nka", whole - apart.Q * moving)) > _AGREEMENT * variances + _NEGLIGIBLE
        settled &= is_sampled | ~missed.any(axis=(1, 2))
        return np.where(settled[:, None, None, None], new, np.nan)

    def _penalty(self, lam: Array) -> Half:
        acts = [(penalty.name, penalty.variant) != ("ridge", "free") for penalty in self.penalties]
        strengths = lam * acts
        if self.is_dense:
            return of_outputs(self.reduction, self.penalties, strengths)
        data = coordinate_data(self.reduction)
        module = generated(half_name("penalty", "ridge" if self.is_ridge else None, self.reduction.structure))
        functions = [pieces(p) if active else Separable(flat()) for p, active in zip(self.penalties, acts, strict=True)]

        def weights(output: int, *setting: Array) -> list[tuple[Indices, Proximal, int]]:
            return [(np.arange(setting[0].shape[1]), Proximal(functions[output], *setting), 1)]

        average = Pairwise(weights)

        def equations(given: Given) -> Given:
            """Each output's objective has its own unit, since one root of all fields would lose the least."""
            noise = np.sqrt(np.einsum("ngaa->nga", given["Q_hat"]).max(axis=1)) + np.abs(given["m_hat"][:, 0]).max(
                axis=-1
            )
            unit = np.where(noise > 0, noise, 1)[:, None, :, None]
            forces = {name: given[name] / unit for name in ("m_hat", "V_hat")} | {
                "Q_hat": given["Q_hat"] / unit / unit.mT
            }
            own = (strengths if self.is_ridge else lam) / unit.mT
            return dict(module.equations({**given, **data, **forces, "lam": own, "average": average}))

        return equations

    def _train_error(self, apart: Results, correlation: Array) -> Array:
        if self.is_affine:
            return np.asarray(
                np.ravel(self.setup.loss.equations(self._given(apart), 0)["train_error"]) + 0 * apart.alpha
            )
        samples, size = self.problem.training, len(self.outputs)
        scale = np.maximum(samples.scale, LEAST_VARIANCE)[:, None]
        Q, V = (np.einsum("nkaa->nka", matrices)[:, samples.cluster] * scale for matrices in (apart.Q, apart.V))
        parts = (
            apart.m[:, samples.cluster] + apart.bias[:, None],
            np.sqrt(Q) + 1e-150,
            1 + 0 * Q,
            V * samples.weight[:, None] + 1e-150,
        )
        offsets = (
            -_BEHIND * ~best_scores(self.problem).picked if self.problem.loss.variant == "tangent" else np.zeros(size)
        )
        errors = np.zeros(Q.shape[:2])
        for label in np.unique(self.labels):
            order, sites = (label + np.arange(size)) % size, self.labels == label
            signs = np.where(order == label, 1, -1)
            outputs = [
                Proximal(
                    self.losses[n][int(sign > 0)],
                    sign * parts[0][:, sites, n, None],
                    *(a[:, sites, n, None] for a in parts[1:]),
                )
                for n, sign in zip(order, signs, strict=True)
            ]
            own = correlation[:, samples.cluster[sites]][..., order[:, None], order]
            errors[:, sites] = 1 - (offsets[label] == 0) * chance_of_greatest(
                outputs, own, signs * self.gains[order], offsets[order] - offsets[label], int(label)
            )
        return np.asarray((errors @ samples.share).clip(0, 1))
