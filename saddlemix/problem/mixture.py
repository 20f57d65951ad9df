"""Gaussian mixtures: the data that a model learns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from saddlemix.arrays import (
    Array,
    Indices,
    non_negative,
    positive_semidefinite,
    precision_of,
    real_array,
    real_number,
    shares,
)
from saddlemix.errors import InputError, unknown_name
from saddlemix.problem.moments import BlockMoments, DenseMoments, DiagonalMoments, Moments
from saddlemix.problem.rounding import moments_without_rounding, without_rounding
from saddlemix.problem.samples import MAX_SCALES, Scales, discretised

MAX_CLUSTERS = 1000
OPPOSITE = np.array([[1.0, -1.0], [-1.0, 1.0]])


@dataclass(frozen=True)
class Block:
    """A share of the coordinates, with its noise variance and the law of √d·(μ_1i … μ_Ki) in it.

    That vector is normal with the covariance `gram`, or one of the rows of `entries`, drawn with `chances` (equal
    by default), or the sum of both. Entries of ±1 for two opposite clusters are `entries=[[1, -1], [-1, 1]]`.
    """

    fraction: float
    variance: ArrayLike
    gram: ArrayLike | None = None
    entries: ArrayLike | None = None
    chances: ArrayLike | None = None


@dataclass(frozen=True, eq=False, repr=False)
class GaussianMixture:
    """K Gaussian clusters, each with a weight and a label. `saddlemix.Mixture` describes the constructors."""

    moments: Moments
    weights: Array
    classes: NDArray[Any]  # the distinct labels, sorted
    class_index: Indices  # each cluster's place in `classes`
    test_weights: Array
    label_noise: float = 0.0
    scales: Scales = field(default_factory=lambda: Scales(np.ones(1), np.ones(1)))

    @classmethod
    def isotropic(
        cls, gram: ArrayLike, variance: ArrayLike, *, weights: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> Self:
        """Σ_k = variance·I, and means with Gaussian entries and the K × K Gram matrix `gram`."""
        return cls.blocks([Block(1.0, variance, gram)], weights=weights, labels=labels)

    @classmethod
    def opposite(
        cls, variance: ArrayLike, *, weights: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> Self:
        """Two isotropic clusters at ±μ, with ‖μ‖ = 1."""
        return cls.isotropic(OPPOSITE, variance, weights=weights, labels=labels)

    @classmethod
    def orthogonal(
        cls, clusters: int, variance: ArrayLike, *, weights: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> Self:
        """Isotropic clusters with orthonormal means."""
        _check_cluster_count(clusters)
        return cls.isotropic(np.eye(clusters), variance, weights=weights, labels=labels)

    @classmethod
    def sparse(
        cls,
        fraction: float,
        variance: ArrayLike,
        background: ArrayLike = 1.0,
        *,
        weights: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Opposite means that are N(0, 1/d) on a `fraction` of the coordinates and 0 on the rest.

        The noise has `variance` on that fraction, and the variance `background` elsewhere.
        """
        share = real_number("fraction", fraction)
        if not 0 <= share <= 1:
            raise InputError(f"fraction must lie between 0 and 1, not at {share:g}.")
        parts = [Block(share, variance, OPPOSITE), Block(1 - share, background, 0 * OPPOSITE)]
        return cls.blocks(parts, weights=weights, labels=labels)

    @classmethod
    def blocks(
        cls, blocks: Sequence[Block], *, weights: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> Self:
        """Blocks of coordinates. The total Gram matrix is Σ fraction·gram."""
        if not isinstance(blocks, Sequence) or not blocks or not all(isinstance(b, Block) for b in blocks):
            raise InputError("blocks must be a non-empty list of Block(fraction, variance, gram).")
        places = [f"blocks[{j}]." if len(blocks) > 1 else "" for j in range(len(blocks))]
        fractions = shares("The blocks' fractions", [block.fraction for block in blocks], len(blocks))
        parts = [_block_moments(*each) for each in zip(blocks, fractions, places, strict=True)]
        if len({len(part.variances) for part in parts}) > 1:
            raise InputError("Every block's gram must have the same size: one row for each cluster.")
        fractions, grams, offsets = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("fractions", "grams", "offsets")
        )
        used, variances = fractions > 0, np.hstack([part.variances for part in parts])
        moments = BlockMoments(
            fractions[used], variances[:, used], grams[used], offsets[used] if offsets.any() else None
        )
        return cls._labelled(moments, moments.variances, weights, labels)

    @classmethod
    def diagonal(
        cls,
        means: ArrayLike,
        variances: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Explicit K × d means, and variances: K × d, one per cluster, or one number."""
        centres = _means(means)
        spreads = non_negative("variances", variances)
        if spreads.ndim < 2:
            spreads = _per_cluster("variances", spreads, len(centres))[:, None]
        elif spreads.shape != centres.shape:
            raise InputError(f"variances must have the shape of means, {centres.shape}, not {spreads.shape}.")
        moments = DiagonalMoments(centres, np.broadcast_to(spreads, centres.shape))
        return cls._labelled(moments, spreads, weights, labels)

    @classmethod
    def dense(
        cls,
        means: ArrayLike,
        covariances: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Explicit K × d means and K × d × d covariances, which may be singular."""
        centres = _means(means)
        matrices = real_array("covariances", covariances)
        shape = (*centres.shape, centres.shape[1])
        if matrices.shape != shape:
            raise InputError(f"covariances must have the shape {shape}, to fit means, not {matrices.shape}.")
        given = list(covariances) if isinstance(covariances, Sequence) else list(np.asarray(covariances))
        for k, matrix in enumerate(given):
            positive_semidefinite(f"covariances[{k}]", np.asarray(matrix, dtype=float), precision_of(matrix))
        if precision := max(map(precision_of, given)):
            centres, matrices = moments_without_rounding(centres, matrices, precision)
        return cls._labelled(DenseMoments(centres, matrices), matrices, weights, labels)

    @classmethod
    def _labelled(cls, moments: Moments, noise: Array, weights: ArrayLike | None, labels: ArrayLike | None) -> Self:
        count = len(noise)
        if not noise.any():
            raise InputError("Every variance is 0, so the clusters are points. Give a positive variance.")
        rho = _shares_or_equal("weights", weights, count)
        classes, class_index = _classes(labels, count)
        empty = classes[np.bincount(class_index, rho) == 0].tolist()
        if empty:
            raise InputError(f"weights leave class {empty[0]!r} empty. Give every class a positive weight.")
        return cls(moments, rho, classes, class_index, rho)

    def with_label_noise(self, p: float) -> Self:
        """A share `p` of the training labels is replaced by another class, at random. Test labels stay clean."""
        share = real_number("p", p)
        if not 0 <= share <= 1:
            raise InputError(f"The label noise p is a share, between 0 and 1, not {share:g}.")
        return replace(self, label_noise=share)

    def with_scale(self, values: Any, weights: ArrayLike | None = None) -> Self:
        """Each sample's covariance is multiplied by a random scale: one of `values`, or from a SciPy distribution."""
        if hasattr(values, "support"):
            if weights is not None:
                raise InputError("weights go with a list of scales, not with a distribution.")
            if isinstance(values, type) or getattr(values, "shapes", None):
                raise InputError("Give the distribution its parameters, as in scipy.stats.invgamma(3, scale=2).")
            scales = discretised(values)
        else:
            listed = np.atleast_1d(non_negative("The scales", values))
            if listed.ndim > 1 or not 1 <= len(listed) <= MAX_SCALES:
                raise InputError(f"The scales must be a SciPy distribution, or a list of 1 to {MAX_SCALES} numbers.")
            scales = Scales(listed, _shares_or_equal("weights", weights, len(listed)))
        if not scales.values @ scales.weights:
            raise InputError("Every scale is 0, so the clusters are points. Give a positive scale.")
        return replace(self, scales=scales)

    def with_test_weights(self, weights: ArrayLike) -> Self:
        """The clusters have these weights in the test set, and keep their own in the training set."""
        return replace(self, test_weights=shares("The test weights", weights, len(self.weights)))

    @property
    def labels(self) -> NDArray[Any]:
        return np.asarray(self.classes[self.class_index])

    @property
    def label_shares(self) -> Array:
        """The share of training samples by cluster and by the class of the label that they carry."""
        clean = np.eye(len(self.classes))[self.class_index]
        labels = (1 - self.label_noise) * clean + self.label_noise * (1 - clean) / (len(self.classes) - 1)
        joint: Array = self.weights[:, None] * labels
        return joint

    @property
    def typical_variance(self) -> float:
        """The mean variance of a coordinate, which sets the scale of λ."""
        moments = self.moments
        if isinstance(moments, DenseMoments):
            return float(self.weights @ np.einsum("kii->ki", moments.covariances).mean(axis=1))
        fractions = moments.fractions if isinstance(moments, BlockMoments) else None
        return float(self.weights @ np.average(moments.variances, axis=1, weights=fractions))

    def class_number(self, label: object, argument: str) -> int:
        """The place of a label in `classes`. It may be given as text, as files and commands give it."""
        for number, known in enumerate(self.classes.tolist()):
            if label in (known, str(known), f"+{known}"):
                return number
        raise unknown_name(f"label in {argument}:", label, map(str, self.classes.tolist()))

    def __repr__(self) -> str:
        kind = type(self.moments).__name__.removesuffix("Moments").lower()
        if isinstance(self.moments, BlockMoments) and len(self.moments.fractions) == 1:
            kind = "isotropic"
        return f"<Mixture: {len(self.weights)} {kind} clusters in {len(self.classes)} classes>"


def _check_cluster_count(count: int) -> None:
    if not isinstance(count, int | np.integer) or not 2 <= count <= MAX_CLUSTERS:
        raise InputError(f"A mixture has from 2 to {MAX_CLUSTERS} clusters, not {count!r}.")


def _shares_or_equal(name: str, value: ArrayLike | None, count: int) -> Array:
    return np.full(count, 1 / count) if value is None else shares(name, value, count)


def _gram(name: str, value: ArrayLike) -> Array:
    matrix, precision = real_array(name, value), precision_of(value)
    if matrix.ndim == 2:
        _check_cluster_count(len(matrix))
    matrix = positive_semidefinite(name, matrix, precision)
    return without_rounding(matrix, precision) if precision else matrix


def _block_moments(block: Block, fraction: float, place: str) -> BlockMoments:
    """A block as one for each of its entries."""
    if block.gram is None and block.entries is None:
        raise InputError(f"{place}gram is missing. Give it, or the entries of the means.")
    gram = None if block.gram is None else _gram(f"{place}gram", block.gram)
    if block.entries is None:
        if block.chances is not None:
            raise InputError(f"{place}chances need entries.")
        entries = np.zeros((1, 0 if gram is None else len(gram)))
    else:
        entries = np.atleast_2d(real_array(f"{place}entries", block.entries))
        if entries.ndim > 2 or not entries.size or (gram is not None and entries.shape[1] != len(gram)):
            raise InputError(f"{place}entries must be a list of rows, each with a number for every cluster.")
        _check_cluster_count(entries.shape[1])
    rows, count = entries.shape
    variances = _per_cluster(f"{place}variance", block.variance, count)[:, None].repeat(rows, axis=1)
    grams = np.zeros((rows, count, count)) + (0 if gram is None else gram)
    return BlockMoments(fraction * _shares_or_equal(f"{place}chances", block.chances, rows), variances, grams, entries)


def _means(value: ArrayLike) -> Array:
    means = real_array("means", value)
    if means.ndim != 2 or not means.size:
        raise InputError(f"means must be K × d, with a row for each cluster, but has shape {means.shape}.")
    _check_cluster_count(len(means))
    return means


def _per_cluster(name: str, value: ArrayLike, count: int) -> Array:
    array = non_negative(name, value)
    if array.shape not in ((), (count,)):
        raise InputError(f"{name} must be one number, or one for each of the {count} clusters.")
    return np.full(count, array)


def _classes(labels: ArrayLike | None, count: int) -> tuple[NDArray[Any], Indices]:
    if labels is None:
        labels = [1, -1] if count == 2 else range(count)
    try:
        given = np.asarray(labels)
        classes = np.unique(given)
    except TypeError, ValueError:
        raise InputError("labels must be all numbers or all strings, one for each cluster.") from None
    if given.shape != (count,):
        raise InputError(f"labels must be a list of {count}, one for each cluster.")
    if (classes != classes).any():
        raise InputError("labels holds NaN. Give every cluster a label.")
    if len(classes) < 2:
        raise InputError("labels name one class only. Give the clusters at least two different labels.")
    return classes, classes.searchsorted(given)
