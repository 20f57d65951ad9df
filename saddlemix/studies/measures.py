"""Observables that follow from a solution: on new samples, each cluster's outputs are Gaussian."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, logsumexp, ndtr

from saddlemix.arrays import Array, Indices, Mask, real_array
from saddlemix.errors import InputError
from saddlemix.numerics.orthant import pick_probability
from saddlemix.problem.moments import BlockMoments, DenseMoments, as_diagonal, diagonal_part
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results, Root
from saddlemix.solve.backends import solver_for
from saddlemix.studies.sweeps import distinct_problems

_CHUNK = 64  # points at a time, since pairs of clusters and quadrature nodes multiply them

Measure = Callable[[Problem, Results], Array]


class _Scores(NamedTuple):
    """For n points and T kinds of test samples: the mean and variance of a score, and each kind's place."""

    mean: Array  # without the bias, which would swamp a tiny W
    variance: Array
    bias: Array  # (n, 1)
    share: Array  # of the test set
    within_class: Array
    class_index: Indices


def confusion(solution: Results) -> Array:
    if len(solution.classes) == 2:
        wrong = solution.class_errors[..., None]
        return np.where(np.eye(2, dtype=bool), 1 - wrong, wrong)

    def measure(problem: Problem, found: Results) -> Array:
        kinds, means, covariances = _outputs(problem, found)
        picks = np.stack([pick_probability(means, covariances, choice) for choice in range(problem.outputs)], axis=-1)
        members = (kinds.class_index == np.arange(problem.outputs)[:, None]) * kinds.within_class
        matrix: Array = members @ picks
        return matrix

    return _measured(solution, measure, (len(solution.classes),) * 2)


def auc(solution: Results) -> Array:
    def measure(problem: Problem, found: Results) -> Array:
        areas = []
        for lower, upper in combinations(range(len(problem.mixture.classes)), 2):
            codes = problem.encoded(np.array([lower, upper]))
            scores = _scores(problem, found, codes[1] - codes[0])
            low, high = (np.flatnonzero(scores.class_index == number) for number in (lower, upper))
            gap = scores.mean[:, high, None] - scores.mean[:, None, low]
            ranked = ndtr(gap / np.sqrt(scores.variance[:, high, None] + scores.variance[:, None, low]))
            areas.append(scores.within_class[high] @ ranked @ scores.within_class[low])
        area: Array = np.mean(areas, axis=0)
        return area

    return _measured(solution, measure, ())


def calibration(solution: Results, probability: ArrayLike) -> Array:
    chances = real_array("probability", probability)
    if not ((chances > 0) & (chances < 1)).all():
        raise InputError("probability must lie strictly between 0 and 1.")

    def measure(problem: Problem, found: Results) -> Array:
        scores = _logits(problem, found)
        return _true_chance(scores, logit(chances).ravel() - scores.bias)

    return _measured(solution, measure, chances.shape, scale_free=False)


def calibration_error(solution: Results) -> Array:
    xi = np.linspace(-8, 8, 4001)  # fine, because the absolute value has kinks
    weights = np.exp(-(xi**2) / 2) / np.exp(-(xi**2) / 2).sum()

    def measure(problem: Problem, found: Results) -> Array:
        scores, error = _logits(problem, found), np.zeros(len(found.alpha))
        for share, mean, variance in zip(scores.share, scores.mean.T, scores.variance.T, strict=True):
            logits = mean[:, None] + np.sqrt(variance)[:, None] * xi
            error += share * np.abs(_true_chance(scores, logits) - expit(logits + scores.bias)) @ weights
        return error

    return _measured(solution, measure, (), scale_free=False)


def margin_cdf(solution: Results, z: ArrayLike, train: bool) -> Array:
    margins = real_array("z", z)

    def in_training(problem: Problem, found: Results) -> Array:
        if problem.outputs > 1:
            from saddlemix.studies.margins import margins_below

            return margins_below(problem, found, margins.ravel())
        from saddlemix.studies.distributions import below_by_site

        return np.tensordot(problem.training.share, below_by_site("loss", problem, found, margins.ravel()), 1)

    def on_new_samples(problem: Problem, found: Results) -> Array:
        if len(problem.mixture.classes) > 2:
            kinds, means, covariances = _outputs(problem, found)
            handicap = problem.encoded(kinds.class_index)
            wins = [pick_probability(means - z * handicap, covariances, kinds.class_index) for z in margins.ravel()]
            return np.asarray(1 - (np.array(wins) @ kinds.share).T)
        scores = _logits(problem, found)
        signed = (2 * scores.class_index - 1) * (scores.mean + scores.bias)
        below: Array = scores.share @ ndtr((margins.ravel() - signed[..., None]) / np.sqrt(scores.variance)[..., None])
        return below

    return _measured(solution, in_training if train else on_new_samples, margins.shape, scale_free=False)


def weight_cdf(solution: Results, w: ArrayLike) -> Array:
    weights = real_array("w", w)

    def measure(problem: Problem, found: Results) -> Array:
        if _is_scalar(problem):
            from saddlemix.studies.distributions import below_by_site

            below = below_by_site("penalty", problem, found, weights.ravel())
        else:
            from saddlemix.studies.weights import weight_law

            below = np.tile(1.0 * (weights.ravel() >= 0), (len(_coordinates(problem)[0]), len(found.alpha), 1))
            if (some := np.flatnonzero(found.nonzero_fraction)).size:
                below[:, some] = weight_law(problem, found.taken(some), weights.ravel()).below
        return np.tensordot(_coordinates(problem)[0], below, 1)

    return _of_weights(solution, measure, weights.shape, scale_free=False)


def support_rate(solution: Results, on_signal: bool) -> Array:
    def measure(problem: Problem, found: Results) -> Array:
        shares, has_signal = _coordinates(problem)
        chosen = shares * (has_signal == on_signal)
        if not chosen.any():
            raise InputError(
                f"The means differ in {'no' if on_signal else 'every'} coordinate, so that rate has no meaning."
            )
        rate: Array = chosen @ _nonzero(problem, found) / chosen.sum()
        return rate

    return _of_weights(solution, measure, (), scale_free=True)


def _nonzero(problem: Problem, found: Results) -> Array:
    """The chance that a weight is not 0, by kind of coordinate and point."""
    if _is_scalar(problem):
        from saddlemix.studies.distributions import nonzero_by_site

        return nonzero_by_site(problem, found)
    from saddlemix.studies.weights import weight_law

    chances = np.tile(found.nonzero_fraction, (len(_coordinates(problem)[0]), 1))
    # Where only some classes are separated, W diverges as under a ridge.
    is_even = np.isin(found.nonzero_fraction, (0, 1)) | np.isinf(found.V).any(axis=(1, 2, 3))
    if (mixed := np.flatnonzero(~is_even)).size:
        chances[:, mixed] = weight_law(problem, found.taken(mixed), np.zeros(0)).nonzero
    return chances


def _is_scalar(problem: Problem) -> bool:
    return problem.outputs == 1 and not isinstance(problem.mixture.moments, DenseMoments)


def _of_weights(solution: Results, measure: Measure, shape: tuple[int, ...], *, scale_free: bool) -> Array:
    """Outputs that are solved one by one may be in different limits, so each is measured as a problem of its own."""
    from saddlemix.solve.rest.backend import OneAgainstRest
    from saddlemix.solve.rest.binary import binary_problems

    assert solution.problem is not None

    def plain(problem: Problem, found: Results) -> Array:
        return measure(_simplest(problem), found)

    def by_output(problem: Problem, found: Results) -> Array:
        own = (solver_for(output).solve(found.alpha, found.lam) for output in binary_problems(problem))
        return np.asarray(np.mean([_measured(each, plain, shape, scale_free=scale_free) for each in own], axis=0))

    if solution.problem.penalty.form == "norm" or not isinstance(solver_for(solution.problem).backend, OneAgainstRest):
        return _measured(solution, plain, shape, scale_free=scale_free)
    as_asked = replace(solution, roots=np.empty(solution.alpha.shape, dtype=object))
    return _measured(as_asked, by_output, shape, scale_free=scale_free)


def _simplest(problem: Problem) -> Problem:
    """With diagonal moments, if the weights have the same law on them."""
    if not isinstance(moments := problem.mixture.moments, DenseMoments):
        return problem
    is_held = problem.loss.variant == "population" and problem.penalty.variant == "stiff"
    return problem.on(diagonal_part(moments) if is_held else as_diagonal(moments))


def _measured(
    solution: Results,
    measure: Measure,
    shape: tuple[int, ...],
    *,
    scale_free: bool = True,
) -> Array:
    """A measure at every point. At a limit, one that ignores the size of W is taken from the finite stand-in."""
    assert solution.problem is not None
    if 0 in shape:
        raise InputError("The values are empty. Give at least one.")
    flat = solution.reshaped((solution.alpha.size,))
    if not scale_free and np.isinf(flat.Q.astype(float)).any():
        raise InputError("The weights diverge at lam=0 where the data are separable, so they have no such law.")
    result = np.full((len(flat.alpha), *shape), np.nan)
    for places, source in _sources(flat):
        assert source.problem is not None
        for points, problem in distinct_problems(source.problem, source.swept, np.arange(len(places))):
            for chunk in np.array_split(points, 1 + len(points) // _CHUNK):
                result[places[chunk]] = measure(problem, _in_floats(source.taken(chunk))).reshape(-1, *shape)
    return cast(Array, result.reshape(solution.alpha.shape + shape)[()])


def _sources(flat: Results) -> Iterator[tuple[Indices, Results]]:
    """The points that converged, in groups, each with the finite solution that was found for it."""
    groups: dict[Results, dict[int, int]] = {}
    for place in np.flatnonzero(flat.converged).tolist():
        root = flat.roots[place] or Root(flat, place)
        groups.setdefault(root.solution, {})[place] = root.point
    for source, points in groups.items():
        yield np.array(list(points)), source.taken(np.array(list(points.values())))


def _in_floats(found: Results) -> Results:
    changes: dict[str, Any] = {name: getattr(found, name).astype(float) for name in ("m", "Q", "V", "bias")}
    return replace(found, **changes)


def _scores(problem: Problem, found: Results, direction: Array) -> _Scores:
    mixture, shares = problem.mixture, problem.test_shares
    count = len(mixture.scales.values)
    mean, bias = (found.m @ direction).repeat(count, axis=1), found.bias[:, None] @ direction
    variance = np.multiply.outer(found.Q @ direction @ direction, mixture.scales.values).reshape(mean.shape)
    within = (
        shares["class_shares"][:, 0]
        / np.bincount(mixture.class_index, shares["class_shares"][:, 0])[mixture.class_index]
    )
    share, within = (np.outer(column, mixture.scales.weights).ravel() for column in (mixture.test_weights, within))
    return _Scores(mean, variance + 1e-200, bias, share, within, mixture.class_index.repeat(count))


def _outputs(problem: Problem, found: Results) -> tuple[_Scores, Array, Array]:
    """The kinds of test samples, and the mean and covariance of all outputs on each."""
    kinds, scales = _scores(problem, found, np.zeros(problem.outputs)), problem.mixture.scales.values
    means = (found.m + found.bias[:, None]).repeat(len(scales), axis=1)
    return kinds, means, (found.Q[:, :, None] * scales[:, None, None]).reshape(*means.shape, -1)


def _logits(problem: Problem, found: Results) -> _Scores:
    """The score whose sigmoid is the predicted chance of y = +1."""
    if len(problem.mixture.classes) > 2:
        raise InputError("Calibration needs two classes.")
    return _scores(problem, found, np.array([1.0] if problem.outputs == 1 else [-1.0, 1.0]))


def _true_chance(scores: _Scores, logits: Array) -> Array:
    """Of y = +1, at logits from which the bias is left out."""
    mean, variance = scores.mean[:, None], scores.variance[:, None]
    logs = -((logits[..., None] - mean) ** 2) / (2 * variance) - np.log(variance) / 2
    logs -= logs.max(axis=-1, keepdims=True)
    negative, positive = (logsumexp(logs, axis=-1, b=scores.share * (scores.class_index == c)) for c in (0, 1))
    chance: Array = expit(positive - negative)
    return chance


def _coordinates(problem: Problem) -> tuple[Array, Mask]:
    """The share of each kind of coordinate, and whether the means differ there."""
    moments = problem.mixture.moments
    if isinstance(moments, BlockMoments):
        squares = moments.second_moments
        return moments.fractions, np.ptp(squares, axis=(1, 2)) > 0
    return np.full(moments.means.shape[1], 1 / moments.means.shape[1]), np.ptp(moments.means, axis=0) > 0
