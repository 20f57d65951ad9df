"""Pick the cheapest equations that hold for a problem, and say how their unknowns make up a solution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.halves import Given
from saddlemix.numerics.cubature import sum_zero_basis
from saddlemix.numerics.orthant import MAX_EXACT_RIVALS
from saddlemix.numerics.scores import Smooth
from saddlemix.numerics.stacks import mixed
from saddlemix.problem.formula import Formula
from saddlemix.problem.module_names import half_name
from saddlemix.problem.moments import BlockMoments, DenseMoments, DiagonalMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.lookup import generated, graph_module, ignores_shift, margin_function, score_loss, weight_function
from saddlemix.solve.many_class import losses, margins, samplers
from saddlemix.solve.many_class.averages import Sampler
from saddlemix.solve.many_class.constant import best_scores
from saddlemix.solve.many_class.modules import quadratic_name, simplest_penalty
from saddlemix.solve.many_class.pairwise_half import PairwiseHalf
from saddlemix.solve.many_class.saddle import GeneratedHalf, MatrixHalf
from saddlemix.solve.many_class.stacking import Stacking
from saddlemix.solve.reduction import LEAST_VARIANCE, Reduction, positive_variances, reduced, without_idle


@dataclass(frozen=True)
class Setup:
    """Two halves, and what their order parameters (m, Q, V and b, as stacks) mean."""

    loss: MatrixHalf
    penalty: MatrixHalf
    layout: Stacking
    errors: Callable[[Given], tuple[Array, Array]]  # the test error and the class errors
    overlaps: Callable[[Given], Given]  # m, Q, V and bias, as a `Results` has them
    unknowns: Callable[[Results], Given]  # the inverse of `overlaps`
    least_error: float = 0.0  # in `errors`, which no quadrature of the halves can lower
    sharp_loss: MatrixHalf | None = None  # for fields so wide that a smooth loss's bend looks like a kink

    @property
    def modules(self) -> dict[str, Any]:
        halves = {"loss": self.loss, "sharp_loss": self.sharp_loss, "penalty": self.penalty}
        found = {name: getattr(half, "module", None) for name, half in halves.items()}
        found["graph"] = getattr(self.penalty, "graph", None)
        return {name: module for name, module in found.items() if module}


def setup_of(problem: Problem) -> Setup:
    problem = replace(problem, penalty=simplest_penalty(problem.penalty))
    moments = simplest_moments(problem)
    if uses_exchangeable(problem, moments):
        return exchangeable_setup(problem, moments)
    return general_setup(problem, reduction_of(problem))


def reduction_of(problem: Problem) -> Reduction:
    moments = simplest_moments(problem)
    return without_idle(reduced(moments), moments, problem)


def simplest_moments(problem: Problem) -> BlockMoments | DiagonalMoments:
    """Ridge sees the means only through their Gram matrix on each set of equal variances: that is a block."""
    moments = problem.mixture.moments
    assert not isinstance(moments, DenseMoments)  # they have a backend of their own
    if problem.penalty.name != "ridge":
        return moments
    if isinstance(moments, BlockMoments):
        return moments if moments.offsets is None and len(moments.fractions) == 1 else _merged(moments)
    clusters, d = moments.means.shape
    variances, block, sizes = np.unique(moments.variances, axis=1, return_inverse=True, return_counts=True)
    if len(sizes) > max(d // clusters, 1) or len(sizes) > 100:
        return moments
    members = (moments.means[:, block.ravel() == j] for j in range(len(sizes)))
    return BlockMoments(sizes / d, variances, np.array([means @ means.T * d / means.shape[1] for means in members]))


def _merged(moments: BlockMoments) -> BlockMoments:
    _, first, block = np.unique(moments.variances, axis=1, return_index=True, return_inverse=True)
    shares = (block.ravel() == np.argsort(first)[:, None]) * moments.fractions
    fractions = shares.sum(axis=1)
    grams = np.tensordot(shares / fractions[:, None], moments.second_moments, 1)
    return BlockMoments(fractions, moments.variances[:, np.sort(first)], grams)


def is_exchangeable(problem: Problem, moments: BlockMoments | DiagonalMoments) -> bool:
    """Whether permuting the classes leaves the training set's law as it is."""
    count = len(problem.mixture.weights)
    if not isinstance(moments, BlockMoments) or count != problem.outputs:
        return False
    if moments.offsets is not None:  # the exchangeable equations know only centred Gaussian entries
        return False
    own = np.eye(count, dtype=bool)
    weights = np.ones(1) if problem.class_weights is None else problem.class_weights
    alike = problem.mixture.weights, weights, moments.variances.T, moments.grams[:, own], moments.grams[:, ~own]
    return all((np.ptp(values, axis=-1) <= 1e-13 * np.abs(values).max(axis=-1)).all() for values in alike)


def uses_exchangeable(problem: Problem, moments: BlockMoments | DiagonalMoments) -> bool:
    """The outputs' common part must drop out too: the loss ignores it, or the bias alone fits it."""
    is_fitted = (problem.loss.name, problem.penalty.name, problem.fit_bias) == ("square", "ridge", True)
    return (is_fitted or ignores_shift(problem.loss)) and is_exchangeable(problem, moments)


def output_basis(problem: Problem) -> Array:
    """The directions of the outputs that the loss can see."""
    return sum_zero_basis(problem.outputs) if ignores_shift(problem.loss) else np.eye(problem.outputs)


def loss_name(loss: Formula) -> str | None:
    """The function for which the loss's module was derived."""
    if name := quadratic_name(loss):
        return name
    is_kinked = (function := smooth_function(loss)) is None or not function.module.IS_ANALYTIC
    return _kinked_name(loss) if is_kinked else "convex_population" if loss.variant == "population" else None


def smooth_function(loss: Formula) -> Smooth | None:
    """None for a constraint, and for a loss of the margin in pieces."""
    if loss.variant == "fitted" or loss.form == "scores":
        return None if loss.variant == "fitted" else score_loss(loss).function
    first, *others = map(margin_function, loss.split())
    return Smooth(losses.SmoothMargins(first.segments[0]), {}) if first.is_analytic and not others else None


def _kinked_name(loss: Formula) -> str:
    return "kinked_population" if loss.variant == "population" else "kinked"


def loss_sampler(loss: Formula, labels: Indices, basis: Array) -> Sampler | None:
    if quadratic_name(loss):
        return None
    if loss.form == "each":
        if (function := smooth_function(loss)) is not None:
            return losses.SmoothLoss(labels, basis, function, has_tail=False)
        return losses.EachOutput(labels, len(basis), [*map(margin_function, loss.split())])
    if loss.variant == "fitted":
        return margins.MaxMargin(labels, basis, score_loss(loss).margin)
    if loss.name == "cross_entropy":
        return (samplers.AtField if loss.variant == "population" else samplers.CrossEntropy)(labels, basis)
    return losses.SmoothLoss(labels, basis, score_loss(loss).function, has_tail=score_loss(loss).floor == "tail")


def _exchangeable_sampler(loss: Formula, labels: Indices) -> Sampler | None:
    if quadratic_name(loss):
        return None
    if loss.variant == "fitted":
        return margins.ExchangeableMaxMargin(labels, loss.size, score_loss(loss).margin)
    if loss.name == "cross_entropy":
        kind = samplers.ExchangeableAtField if loss.variant == "population" else samplers.ExchangeableCrossEntropy
        return kind(labels, loss.size)
    inner = loss_sampler(loss, labels, basis := sum_zero_basis(loss.size))
    return inner and losses.Exchangeable(inner, basis, 1 + int(labels.max()))


def targets_of(problem: Problem) -> Array:
    """A row for each label: the y of a quadratic loss. That of a linear one is minus its slope."""
    if problem.loss.variant == "tangent":
        return best_scores(problem).forces
    is_derived = problem.loss.form == "scores" and quadratic_name(problem.loss)
    return score_loss(problem.loss).minimisers if is_derived else np.eye(problem.outputs)


def training_data(problem: Problem, reduction: Reduction) -> dict[str, Any]:
    """What a loss half knows of each kind of training sample."""
    samples = problem.training
    return {
        "U": reduction.U[samples.cluster, :, None],
        "C": _scaled(reduction.C[samples.cluster], samples.scale),
        "rho": _numbers(samples.share),
        "kappa": _numbers(samples.weight),
    } | {name: array[..., None] if name == "y" else array for name, array in loss_inputs(problem).items()}


def loss_inputs(problem: Problem) -> dict[str, Array]:
    labels, bends = (
        problem.training.class_index,
        best_scores(problem).bends if problem.loss.variant == "tangent" else None,
    )
    return {"y": targets_of(problem)[labels]} | ({} if bends is None else {"H": bends[labels]})


def _wrong_pick(problem: Problem, labels: Indices, basis: Array, exact_rivals: int = MAX_EXACT_RIVALS) -> Any:
    """Where W vanishes, it decides only between the classes that the best constant leaves tied."""
    picked = best_scores(problem).picked if problem.loss.variant == "tangent" else None
    return samplers.wrong_pick(labels, basis, exact_rivals, picked)


def coordinate_data(reduction: Reduction) -> dict[str, Any]:
    """What a penalty half knows of each kind of coordinate."""
    shapes: dict[str, Callable[[Array], Array]] = {"p": _numbers, "mu": lambda mu: mu[..., None]}
    return {name: shapes.get(name, np.asarray)(value) for name, value in reduction.coordinates.items()}


def general_setup(
    problem: Problem, reduction: Reduction, outputs: Array | None = None, sampler: Sampler | None = None
) -> Setup:
    """A loss on other directions of the `outputs` brings its own `sampler`."""
    basis, mixture = output_basis(problem) if outputs is None else outputs, problem.mixture
    labels, scales = problem.training.class_index, mixture.scales.values
    sampler = sampler or loss_sampler(problem.loss, labels, basis)
    module = generated(half_name("loss", loss_name(problem.loss), reduction.structure))
    exact_rivals = samplers.QUICK_RIVALS if sampler else MAX_EXACT_RIVALS
    data = training_data(problem, reduction) | {"wrong": _wrong_pick(problem, labels, basis, exact_rivals)}
    if sampler is None:
        data |= {"y": basis.T @ data["y"]} | ({"H": basis.T @ data["H"] @ basis} if "H" in data else {})
    clusters = np.arange(len(mixture.weights)).repeat(len(scales))
    tests = {
        "U": reduction.U[clusters, :, None],
        "C": _scaled(reduction.C[clusters], np.resize(scales, len(clusters))),
        "wrong": _wrong_pick(problem, mixture.class_index[clusters], basis, exact_rivals),
    }

    def errors(at: Given) -> tuple[Array, Array]:
        by_kind = module.site_observables({**at, **tests})["error"]
        return problem.test_errors(by_kind.reshape(len(by_kind), -1, len(scales)).transpose(1, 2, 0))

    def overlaps(at: Given) -> Given:
        matrices = {name: mixed(reduction.C, basis @ at[name] @ basis.T) for name in "QV"}
        return matrices | {"m": reduction.U @ (basis @ at["m"][:, 0]).mT, "bias": (basis @ at["b"])[:, 0, :, 0]}

    def unknowns(found: Results) -> Given:
        shares = np.asarray(np.linalg.pinv(reduction.C), dtype=float)
        matrices = {name: mixed(shares, basis.T @ getattr(found, name) @ basis) for name in "QV"}
        m = (np.linalg.pinv(reduction.U) @ found.m @ basis).mT
        return matrices | {"m": m[:, None], "b": (found.bias @ basis)[:, None, :, None]}

    has_pairs = isinstance(sampler, losses.PairwiseSampler) and problem.loss.variant != "population"
    return Setup(
        loss := (PairwiseHalf if has_pairs else GeneratedHalf)(module, data, len(labels), sampler),
        _penalty(problem.penalty, reduction.structure, coordinate_data(reduction), basis),
        Stacking.of_mixture(basis.shape[1], reduction.U.shape[1], reduction.C.shape[1], problem.fit_bias),
        errors,
        overlaps,
        unknowns,
        samplers.PICK_ERROR * (problem.outputs - 1 > exact_rivals),
        _sharpened(loss, problem.loss, reduction.structure),
    )


def exchangeable_data(problem: Problem, moments: BlockMoments) -> tuple[dict[str, Any], dict[str, Any], Indices]:
    """The inputs of both halves, and the label of each kind of sample.

    All samples count as cluster 0's, and every wrong label as class 1.
    """
    samples, size = problem.training, problem.outputs
    noisy = samples.class_index != problem.mixture.class_index[samples.cluster]
    kinds, kind = np.unique([noisy, samples.scale], axis=1, return_inverse=True)
    labels, vertices = kinds[0].astype(np.intp), np.eye(size, 2).T[..., None] - 1 / size
    loss = {
        "C": _scaled(np.ones((len(labels), 1)), kinds[1]),
        "rho": _numbers(np.bincount(kind.ravel(), samples.share).astype(float)),
        "kappa": samples.weight[0],
        "e": vertices[:1],
        "y": (targets := targets_of(problem)[labels, :, None]) - targets.mean(axis=1, keepdims=True),
        "R": size - 1,
    }
    penalty = {
        "p": _numbers(without_idle(reduced(moments), moments, problem).coordinates["p"]),
        "Delta": positive_variances(moments)[:1].T,
        "Theta": _numbers(moments.grams[:, 0, 0] - moments.grams[:, 0, 1]),
        "R": size - 1,
    }
    return loss, penalty, labels


def exchangeable_setup(problem: Problem, moments: Any) -> Setup:
    size, scales = problem.outputs, problem.mixture.scales.values
    data, coordinates, labels = exchangeable_data(problem, moments)
    module, identity = generated(half_name("loss", loss_name(problem.loss), "exchangeable")), np.eye(size)
    sampler = _exchangeable_sampler(problem.loss, labels)
    tests = {"C": _scaled(np.ones((len(scales), 1)), scales), "wrong": samplers.wrong_pick(labels[:1] * 0, identity)}

    def errors(at: Given) -> tuple[Array, Array]:
        by_scale = module.site_observables({**data, **at, **tests})["error"][..., 0, 0].T
        return problem.test_errors(np.broadcast_to(by_scale, (size, *by_scale.shape)))

    def overlaps(at: Given) -> Given:
        # For the square loss the common output responds like any other, and the bias fits its target.
        centring, common = identity - 1 / size, 1 / size if problem.loss.name == "square" else 0
        return {
            "m": at["m"][:, 0] * (problem.targets - 1 / size),
            "Q": at["Q"] * centring,
            "V": at["V"] * (centring + common),
            "bias": np.full((len(at["m"]), size), common),
        }

    def unknowns(found: Results) -> Given:
        matrices = {"m": (problem.targets.T @ found.m)[:, None], "Q": found.Q[:, :1], "V": found.V[:, :1]}
        return {name: value[..., :1, :1] - value[..., :1, 1:2] for name, value in matrices.items()}

    return Setup(
        loss := GeneratedHalf(module, data | {"wrong": samplers.wrong_pick(labels, identity)}, len(labels), sampler),
        _penalty(problem.penalty, "exchangeable", coordinates, sum_zero_basis(size)),
        Stacking.of_mixture(1, 1, 1, bias=False),
        errors,
        overlaps,
        unknowns,
        sharp_loss=_sharpened(loss, problem.loss, "exchangeable"),
    )


def outweighs_rounding(overlaps: Given) -> Mask:
    """False where W is so small that rounding in two nearly equal biases would pick the class."""
    spread = np.sqrt(np.abs(overlaps["Q"]).max(axis=(1, 2, 3)))
    second, first = np.sort(overlaps["bias"])[:, -2:].T
    return np.asarray((spread > 1e-10) | (first - second > 1e-8))


def _sharpened(half: GeneratedHalf, loss: Formula, structure: str) -> MatrixHalf | None:
    return replace(half, module=generated(half_name("loss", _kinked_name(loss), structure))) if half.sampler else None


def _penalty(formula: Formula, structure: str, data: Given, basis: Array) -> MatrixHalf:
    half = GeneratedHalf(generated(half_name("penalty", quadratic_name(formula), structure)), data, len(data["p"]))
    return with_penalty(half, formula, basis, is_exchangeable=structure == "exchangeable")


def with_penalty(
    half: GeneratedHalf, formula: Formula, basis: Array, *, is_exchangeable: bool = False
) -> GeneratedHalf:
    if quadratic_name(formula):
        return half
    sampler: Sampler = (own := samplers.penalty_sampler(weight_function(formula), basis))
    if is_exchangeable:
        is_grouped = formula.form == "norm"
        sampler = (
            losses.Exchangeable(own, basis, 0) if is_grouped else samplers.ExchangeablePenalty(own.function, basis)
        )
    graph = graph_module(formula.split()[0])
    return replace(half, graph=graph, sampler=sampler, floor=samplers.VANISHING if own.threshold else 0)


def _numbers(values: Array) -> Array:
    return values[:, None, None]


def _scaled(loadings: Array, scales: Array) -> Array:
    return loadings * np.maximum(scales, LEAST_VARIANCE)[:, None]
