"""Other ways to state the same problem, which must give the same observables."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.checks.case import Case
from saddlemix.checks.report import Finding, Skipped
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.moments import BlockMoments, DiagonalMoments, Moments
from saddlemix.witnesses.general.vectors import FeaturePenalty

COMPARED = ("test_error", "free_energy")
STRETCH = 1.7


def permuted_clusters(case: Case) -> Iterator[Finding]:
    mixture = case.problem.mixture
    order = np.roll(np.arange(len(mixture.weights)), 1)
    yield from case.agreement(case.varied(mixture=_picked(mixture, order, np.ones(len(order)))), COMPARED)


def split_cluster(case: Case) -> Iterator[Finding]:
    """The first cluster becomes two copies, of unequal weight."""
    mixture = case.problem.mixture
    count = len(mixture.weights)
    parts = _picked(mixture, np.arange(count + 1) % count, np.array([0.3, *np.ones(count - 1), 0.7]))
    yield from case.agreement(case.varied(mixture=parts), COMPARED)


def swapped_labels(case: Case) -> Iterator[Finding]:
    """With one output the data change sign too, so that W need not, and the penalty need not be even."""
    mixture, weights = case.problem.mixture, case.problem.class_weights
    swapped = replace(
        mixture,
        class_index=len(mixture.classes) - 1 - mixture.class_index,
        moments=_scaled(mixture.moments, -1 if case.problem.outputs == 1 else 1),
    )
    losses: dict[str, Any] = dict(zip(("loss", "positive_loss"), reversed(case.problem.losses), strict=False))
    other = case.varied(mixture=swapped, class_weights=None if weights is None else weights[::-1], **losses)
    yield from case.agreement(other, COMPARED)


def rescaled_data(case: Case) -> Iterator[Finding]:
    """If r(sw) = g·r(w), then data that are s times as large need g times the λ."""
    directions = np.tri(case.problem.outputs)  # the weights of a feature, of which more and more are used
    probes = np.kron(np.outer([-1, 1], np.geomspace(1e-6, 1e6, 99)).reshape(-1, 1), directions)
    before, after = map(FeaturePenalty.of(case.problem).evaluate, (probes, STRETCH * probes))
    telling = np.isfinite(before) & (before != 0)
    gain = np.median(after[telling] / before[telling]) if telling.any() else 1.0
    if not (np.isfinite(gain) and np.allclose(after, gain * before, rtol=1e-10, atol=0)):
        yield Skipped("The penalty is not homogeneous.")
        return
    mixture = case.problem.mixture
    larger = replace(mixture, moments=_scaled(mixture.moments, STRETCH))
    yield from case.agreement(case.varied(lam=gain * case.lam, mixture=larger), COMPARED)


def _picked(mixture: GaussianMixture, clusters: Indices, shares: Array) -> GaussianMixture:
    """The mixture of these clusters, each with a share of its weight."""
    moments = mixture.moments
    if isinstance(moments, BlockMoments):
        offsets = None if moments.offsets is None else moments.offsets[:, clusters]
        grams = moments.grams[:, clusters][:, :, clusters]
        moments = replace(moments, variances=moments.variances[clusters], grams=grams, offsets=offsets)
    else:
        moments = replace(moments, **{field.name: getattr(moments, field.name)[clusters] for field in fields(moments)})
    return replace(
        mixture,
        moments=moments,
        weights=mixture.weights[clusters] * shares,
        test_weights=mixture.test_weights[clusters] * shares,
        class_index=mixture.class_index[clusters],
    )


def _scaled(moments: Moments, factor: float) -> Moments:
    """The moments of factor·x."""
    if isinstance(moments, BlockMoments):
        offsets = None if moments.offsets is None else factor * moments.offsets
        return BlockMoments(moments.fractions, factor**2 * moments.variances, factor**2 * moments.grams, offsets)
    if isinstance(moments, DiagonalMoments):
        return replace(moments, means=factor * moments.means, variances=factor**2 * moments.variances)
    return replace(moments, means=factor * moments.means, covariances=factor**2 * moments.covariances)
