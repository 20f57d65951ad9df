"""The entries of Q between outputs that have been solved one by one, and the errors of all together.

The generated equations for many outputs give those entries. Each of their means is over two fields at most.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.errors import Failure
from saddlemix.halves import Given
from saddlemix.numerics.pairs import SAMPLED_ERROR, Hermite, Proximal, chance_of_greatest
from saddlemix.numerics.proximal import Separable, flat
from saddlemix.problem.module_names import half_name
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.dense.penalties import of_outputs
from saddlemix.solve.lookup import generated, margin_function, pieces, shape
from saddlemix.solve.many_class.constant import best_scores
from saddlemix.solve.many_class.modules import NO_PENALTY, simplest_penalty
from saddlemix.solve.many_class.saddle import GeneratedHalf, new_values
from saddlemix.solve.many_class.samplers import VANISHING
from saddlemix.solve.many_class.setups import coordinate_data, general_setup, outweighs_rounding, reduction_of
from saddlemix.solve.reduction import LEAST_VARIANCE, Reduction

_MOST_STEPS = 100
_SETTLED, _SAMPLED = 1e-9, 1e-4  # changes in a correlation
_CHUNK_VALUES = 4000  # points, times sites, times outputs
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
        is_resolved = outweighs_rounding(values) | (not problem.fit_bias)
        solution.reason[points[~is_resolved]], kept = Failure.PRECISION, is_resolved & np.isfinite(values["test_error"])
        solution.fill(points[kept], {name: value[kept] for name, value in values.items()})
    return solution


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
        stand_in = replace(self.reduction, structure="diagonal", coordinates={"p": np.ones(1)})
        self.setup = general_setup(replace(problem, penalty=NO_PENALTY), stand_in)
        self.labels, self.is_dense = problem.training.class_index, self.reduction.structure == "dense"
        self.penalties = [simplest_penalty(output.penalty) for output in outputs]
        self.is_ridge = all(penalty.name == "ridge" for penalty in self.penalties)
        self.is_sparse = shape(replace(problem.penalty, variant=None)).is_sparse and problem.penalty.variant is None
        self.losses = [[*map(margin_function, (output.losses * 2)[:2])] for output in outputs]
        coordinates = (
            _CHUNK_VALUES if self.is_dense else len(self.reduction.coordinates["p"]) / (1 + 99 * self.is_ridge)
        )
        self.sites = int(len(self.labels) + coordinates)

    def values(self, found: Sequence[Results]) -> dict[str, Array]:
        """As `Results` has them."""
        m, bias = (np.concatenate([getattr(own, name) for own in found], axis=-1) for name in ("m", "bias"))
        Q, V = (np.concatenate([getattr(own, name)[..., 0] for own in found], axis=-1) for name in "QV")
        Q, V = np.maximum(Q, VANISHING * self.is_sparse), V * (self.problem.loss.variant != "population")
        apart = replace(found[0], m=m, bias=bias, Q=_diagonal(Q), V=_diagonal(V))
        correlation, spread = self._correlation(apart), np.sqrt(Q) * self.gains
        whole = replace(apart, m=m * self.gains, bias=bias * self.gains, Q=correlation * _outer(spread))
        test_error, class_errors = self.setup.errors(self.setup.unknowns(whole))
        least = max(self.setup.least_error, SAMPLED_ERROR * (len(found) > 3))
        return {
            **{name: getattr(whole, name) for name in ("m", "Q", "V", "bias")},
            **{name: np.sum([getattr(own, name) for own in found], axis=0) for name in ("train_loss", "free_energy")},
            "test_error": test_error,
            "class_errors": class_errors,
            "train_error": self._train_error(apart, correlation),
            "nonzero_fraction": np.mean([own.nonzero_fraction for own in found], axis=0),
            "accuracy": np.maximum(np.sum([own.accuracy for own in found], axis=0), least),
            "level": np.max([own.level for own in found], axis=0),
        }

    def _correlation(self, apart: Results) -> Array:
        """Between each cluster's fields, by fixed-point steps. Each pair has a secant of its own."""
        assert isinstance(self.setup.loss, GeneratedHalf)
        given = {**self.setup.loss.data, **self.setup.unknowns(apart), "alpha": apart.alpha[:, None, None, None]}
        given["average"], penalty = _Pairwise(self._margins), self._penalty(apart.lam[:, None, None, None])
        scales, identity = _outer(np.sqrt(np.einsum("nkaa->nka", apart.Q))), np.eye(len(self.outputs))
        current, before = identity + 0 * scales, None
        for _ in range(_MOST_STEPS):
            given["Q"] = self.setup.unknowns(replace(apart, Q=current * scales))["Q"]
            answer = penalty({**given, **new_values(_loss_module(self.problem).equations(given))})
            new = _correlation_of(self.setup.overlaps({**given, "Q": answer["new_Q"]})["Q"])
            change = new - current
            if (
                settled := np.abs(change).max(axis=(1, 2, 3))
                < (_SAMPLED if self.is_dense and not self.is_ridge else _SETTLED)
            ).all():
                break
            current = new
            if before is not None:
                bend = change - before[1]
                share = (change * bend).sum(axis=1, keepdims=True) / ((bend**2).sum(axis=1, keepdims=True) + 1e-300)
                current = (new - share.clip(-100, 0.9) * (new - before[0])).clip(-1, 1)
            before = new, change
        return np.where(settled[:, None, None, None], new, np.nan)

    def _penalty(self, lam: Array) -> Half:
        strengths = lam * [penalty.variant != "free" for penalty in self.penalties]
        if self.is_dense:
            return of_outputs(self.reduction, self.penalties, strengths)
        data = coordinate_data(self.reduction) | {"lam": strengths if self.is_ridge else lam}
        module = generated(half_name("penalty", "ridge" if self.is_ridge else None, self.reduction.structure))
        functions = (
            [] if self.is_ridge else [pieces(p) if p.variant is None else Separable(flat()) for p in self.penalties]
        )

        def weights(output: int, *setting: Array) -> list[tuple[Indices, Proximal, int]]:
            return [(np.arange(setting[0].shape[1]), Proximal(functions[output], *setting), 1)]

        average = _Pairwise(weights)
        return lambda given: module.equations({**given, **data, "average": average})

    def _margins(self, output: int, mean: Array, *others: Array) -> list[tuple[Indices, Proximal, int]]:
        """The sites at which this output is a rival's, and those at which it is the label's."""
        sides = (
            (np.flatnonzero((self.labels == output) == own), self.losses[output][own], 2 * own - 1) for own in (0, 1)
        )
        return [
            (at, Proximal(f, sign * mean[:, at], *(a[:, at] for a in others)), sign) for at, f, sign in sides if at.size
        ]

    def _train_error(self, apart: Results, correlation: Array) -> Array:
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
                outputs, own, signs * self.gains[order], offsets[order] - offsets[label]
            )
        return np.asarray((errors @ samples.share).clip(0, 1))


class _Pairwise:
    """As `Average`, for weights that are diagonal. Only the fields' correlations may change from call to call."""

    def __init__(self, proximals: Callable[..., list[tuple[Indices, Proximal, int]]]) -> None:
        self.proximals, self.series = proximals, dict[str, Hermite]()

    def __call__(self, mean: Any, root: Array, x_weight: Any, g_weight: Any, requests: Sequence[str]) -> list[Array]:
        covariance, name = root @ root, requests[0][0]
        deviations = np.sqrt(np.einsum("nkaa->nka", covariance)) + 1e-150
        if name not in self.series:
            weights = (np.einsum("...aa->...a", w * np.eye(root.shape[-1])) + 1e-150 for w in (x_weight, g_weight))
            centres = (mean + 0 * root[..., :1])[..., 0]
            self.series[name] = self._expanded(name, *np.broadcast_arrays(centres, deviations, *weights))
        series = self.series[name]
        response = _diagonal(series.term(1) / deviations)
        means = {
            name: series.term(0)[..., None],
            f"{name} {name}'": series.products(_correlation_of(covariance)),
            f"{name} xi'": response @ root,
            f"{name}_response": response,
        }
        # The observables are each output's own, so they are not worked out again.
        return [means.get(request, np.nan * root[..., :1, :1]) for request in requests]

    def _expanded(self, name: str, *setting: Array) -> Hermite:
        rules, values = [], []
        for output in range(setting[0].shape[-1]):
            parts = [
                (at, one, sign, one.rule())
                for at, one, sign in self.proximals(output, *(a[..., output, None] for a in setting))
            ]
            xi, weight, value = np.zeros((3, *setting[0].shape[:2], max(rule[0].shape[-1] for *_, rule in parts)))
            for at, one, sign, (nodes, weights) in parts:
                used = np.s_[:, at, : nodes.shape[-1]]
                xi[used], weight[used], value[used] = sign * nodes, weights, sign * one.at(nodes)[name == "g"]
            rules.append((xi, weight))
            values.append(value)
        return Hermite(rules, values)


def _diagonal(rows: Array) -> Array:
    return np.where(np.eye(rows.shape[-1], dtype=bool), rows[..., None], 0)


def _outer(rows: Array) -> Array:
    return rows[..., None] * rows[..., None, :]


def _correlation_of(covariance: Array) -> Array:
    """An output that does not vary has none."""
    sizes, identity = (
        _outer(np.sqrt(np.einsum("...aa->...a", covariance).clip(0))),
        np.eye(covariance.shape[-1], dtype=bool),
    )
    return np.where(identity, 1, np.where(sizes == 0, 0, covariance / sizes)).clip(-1, 1)
