"""Changes of the features' origin and units that cost nothing. Every solver works after them.

With a bias, a vector that all means share changes only `m` and the bias. `centring` shrinks it to the size of the
features' deviations, and not to 0: its overlap with W is then still in `m`, which is what shifting back takes.

Dividing a feature by its deviation s changes only its penalty, to r(w/s). So ranks and cut-offs are decided in the
sizes that `moments.features` gives, and a problem in which the penalty plays no part is `standardised` in full.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Mask, typical
from saddlemix.errors import InputError
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import NOISELESS, BlockMoments, DenseMoments, DiagonalMoments, Moments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results

# Ratios of squares.
_ROUNDING = 1e-26  # a variance to the squared mean: what summing a constant column leaves
_NEGLIGIBLE = 1e-14  # a variance to the typical one
_WIDEST = 1e10  # within a Gram matrix, which then keeps six digits of its smaller part
_FAINT = 1e-8  # a squared distance between means to the variance, below which no error depends on it


def least_variance(moments: Moments) -> float:
    """Of the features that have noise, and are not far smaller than most."""
    features = moments.features
    noise = features.noise[features.noise > NOISELESS * np.minimum(features.sizes, features.noise.max())]
    return float(noise[noise > NOISELESS * typical(noise)].min())


@dataclass(frozen=True, eq=False)
class Centring:
    """`problem` is the user's, with the average of the clusters' means multiplied by `factor`."""

    problem: Problem
    factor: float = 1.0

    def restored(self, found: Results, problem: Problem) -> Results:
        """A flat solution of the centred problem as one of the user's `problem`. It keeps its roots."""
        if self.factor == 1:
            return found if found.problem is problem else replace(found, problem=problem)
        return replace(_shifted(found.with_roots(), 1 / self.factor), problem=problem)

    def entered(self, found: Results) -> Results:
        """The reverse, to the digits that a start needs."""
        return found if self.factor == 1 else _shifted(found, self.factor)


def _shifted(found: Results, factor: float) -> Results:
    with np.errstate(invalid="ignore"):  # where W diverges
        shift = (factor - 1) * found.m.mean(axis=1)
        return replace(found, m=found.m + shift[:, None], bias=found.bias - shift)


def centring(problem: Problem, factor: float | None = None) -> Centring:
    """Refuses means that doubles cannot hold. Problems that are solved together share a `factor`."""
    moments = given = problem.mixture.moments
    features = moments.features
    spread = features.noise + features.scatter
    if np.count_nonzero(features.common > spread):
        _check_grams(moments, spread)
        unresolved = spread <= _ROUNDING * features.common
        usual = typical(spread[~unresolved])
        if (constant := unresolved & (spread <= _NEGLIGIBLE * usual)).any():
            moments, spread = _held_constant(moments, constant), np.where(constant, usual, spread)
        if factor is None and problem.fit_bias:
            offset = features.shares @ np.divide(features.common, spread, where=spread > 0, out=0 * spread)
            factor = 0.5 ** int(np.log2(np.maximum(offset, 1)) / 2)  # a power of 2 rounds nothing
    if (factor := factor or 1.0) < 1:
        moments = shrunk(moments, factor)
    if moments is not given:
        problem = problem.on(moments)
    _check_distances(moments, problem.fit_bias)
    return Centring(problem, factor)


def shrunk(moments: Moments, factor: Any) -> Moments:
    """With the average mean multiplied by `factor`. Differences are taken first, so they keep all their digits."""

    def rows(means: Array) -> Array:
        differences = means - means[0]
        average = differences.sum(axis=0) / len(means)
        return np.asarray(differences - average + factor * (means[0] + average))

    if not isinstance(moments, BlockMoments):
        return replace(moments, means=rows(moments.means))
    grams = rows(rows(moments.grams.T).swapaxes(0, 1)).T
    offsets = None if moments.offsets is None else rows(moments.offsets.T).T
    return replace(moments, grams=(grams + grams.mT) / 2, offsets=offsets)


def _held_constant(moments: Moments, constant: Mask) -> Moments:
    """Without the variance that rounding gave these features, which would otherwise become their unit."""
    if isinstance(moments, BlockMoments):
        offsets = moments.offsets
        offsets = None if offsets is None else np.where(constant[:, None], offsets[:, :1], offsets)
        return replace(moments, variances=moments.variances * ~constant, offsets=offsets)
    means = np.where(constant, moments.means[0], moments.means)
    if isinstance(moments, DiagonalMoments):
        return DiagonalMoments(means, moments.variances * ~constant)
    return DenseMoments(means, moments.covariances * np.outer(~constant, ~constant))


def _check_grams(moments: Moments, spread: Array) -> None:
    if not isinstance(moments, BlockMoments):
        return
    # A block with no spread at all is a constant feature.
    if ((moments.grams.mean(axis=(1, 2)) > _WIDEST * spread) & (spread > 0)).any():
        raise InputError(
            f"The common part of gram is over {_WIDEST:.0e} times the variance, so rounding has hidden the differences "
            "between the means. Leave it out, or give it as a Block's entries."
        )


def _check_distances(moments: Moments, fit_bias: bool) -> None:
    """The equations hold products of means, in which a distance is lost beside one that is far larger."""
    features = moments.features
    if not np.count_nonzero(features.sizes > _FAINT * _WIDEST * features.noise):
        return
    # The penalty holds back a feature with little noise, so its means count in the typical deviation.
    weights = features.shares / np.maximum(features.noise, typical(features.noise))
    if isinstance(moments, BlockMoments):
        values, axes = np.linalg.eigh(np.tensordot(weights, moments.grams, 1))
        means = axes * np.sqrt(np.where(values > _NEGLIGIBLE * values[-1], values, 0))
        means = means if moments.offsets is None else np.hstack([means, moments.offsets.T * np.sqrt(weights)])
    else:
        means = moments.means * np.sqrt(weights * len(weights))
    squares = np.linalg.svd(means - fit_bias * means.mean(axis=0), compute_uv=False) ** 2
    if ((squares > max(_FAINT, _ROUNDING * squares[0])) & (squares < min(squares[0] / _WIDEST, 1 / _FAINT))).any():
        cure = "Leave out the distant clusters." if fit_bias else "Centre the features, or fit a bias."
        raise InputError(
            f"The means reach {np.sqrt(squares[0]):.1e} deviations in one direction, and under {_WIDEST**-0.5:.0e} of "
            f"that in another, which double precision cannot hold together. {cure}"
        )


def standardised(problem: Problem) -> Problem:
    """For a limit that leaves only the penalty's constraint: each feature in its own unit, if that changes nothing."""
    if problem.unscaled is not None or not _is_scale_free(problem.penalty):
        return problem
    moments = divided(problem.mixture.moments, problem.mixture.moments.features.deviations)
    _check_distances(moments, problem.fit_bias)
    return replace(problem.on(moments), unscaled=problem.mixture)


def divided(moments: Moments, units: Array) -> Moments:
    match moments:
        case BlockMoments(fractions, noise, grams, offsets):
            entries = None if offsets is None else offsets / units[:, None]
            return BlockMoments(fractions, noise / units**2, grams / units[:, None, None] ** 2, entries)
        case DiagonalMoments(means, noise):
            return DiagonalMoments(means / units, noise / units**2)
        case DenseMoments(means, covariances):
            return DenseMoments(means / units, covariances / np.outer(units, units))


def _is_scale_free(penalty: Formula) -> bool:
    """Whether the weights that it allows form a cone."""
    if penalty.name is not None or penalty.variant == "ridge_on_cone":
        return True
    from saddlemix.derive.functions import evaluate
    from saddlemix.specialise.reading import read

    reading = read(replace(penalty, variant=None))
    ends = reading.graph.segments[0].lower, reading.graph.segments[-1].upper
    return all(abs(evaluate(end, reading.values)) in (0, np.inf) for end in ends)
