"""The quantities of a problem that a sweep can vary, by name."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import InputError, unknown_name
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import BlockMoments, DenseMoments, DiagonalMoments
from saddlemix.problem.problem import Problem

_NAMES = (
    "variance",
    "variance[k]",
    "variance_factor",
    "signal",
    "weights[k]",
    "blocks[j].variance",
    "blocks[j].fraction",
    "label_noise",
    "class_weight[label]",
)


@dataclass(frozen=True)
class Knob:
    """`turn` sets the quantity. The problem's arrays are affine in it, but for parameters and balanced weights."""

    name: str
    turn: Callable[[Problem, float], Problem]
    value: float  # that it has now, or NaN if it stands for several
    lowest: float = 0.0  # excluded, unless `closed`
    highest: float = np.inf
    closed: bool = False
    is_parameter: bool = False

    def check(self, values: Array) -> None:
        low, high = values.min(), values.max()
        if (
            low < self.lowest
            or high > self.highest
            or (not self.closed and (low == self.lowest or high == self.highest))
        ):
            left, right = "[]" if self.closed else "()"
            raise InputError(f"{self.name} must lie in {left}{self.lowest:g}, {self.highest:g}{right}.")


def knob(problem: Problem, name: str) -> Knob:
    mixture, params = problem.mixture, problem.params
    if name in params:
        return Knob(name, lambda p, value: with_params(p, {name: value}), params[name], -np.inf, is_parameter=True)
    match = re.fullmatch(r"(\w+)(?:\[(.+)\])?(\.\w+)?", str(name))
    match match.groups() if match else None:
        case "label_noise", None, None:
            return Knob(
                name,
                lambda p, share: p.with_mixture(p.mixture.with_label_noise(share)),
                mixture.label_noise,
                0,
                1,
                closed=True,
            )
        case "class_weight", str(label), None:
            number = mixture.class_number(label, name)
            now = 1.0 if problem.class_weights is None else problem.class_weights[number]
            return Knob(name, lambda p, weight: _with_class_weight(p, number, weight), now)
        case "weights", str(place), None:
            cluster = _place(name, place, len(mixture.weights))
            return Knob(name, lambda p, share: _with_weight(p, cluster, share), mixture.weights[cluster], 0, 1)
        case "signal", None, None:
            return Knob(name, lambda p, factor: _scaled(p, factor, 1), 1.0, closed=True)
        case "variance_factor", None, None:
            return Knob(name, lambda p, factor: _scaled(p, 1, factor), 1.0)
        case "variance", place, None:
            variances = _blocks(problem, name, single=True).variances
            rows = slice(None) if place is None else _place(name, place, len(variances))
            return Knob(name, lambda p, variance: _with_variance(p, rows, 0, variance), _shared(variances[rows]))
        case "blocks", str(place), ".variance":
            variances = _blocks(problem, name).variances
            block = _place(name, place, variances.shape[1])
            return Knob(
                name, lambda p, variance: _with_variance(p, slice(None), block, variance), _shared(variances[:, block])
            )
        case "blocks", str(place), ".fraction" if len(fractions := _blocks(problem, name).fractions) > 1:
            block = _place(name, place, len(fractions))
            return Knob(name, lambda p, share: _with_fraction(p, block, share), fractions[block], 0, 1)
    raise unknown_name("quantity to sweep:", name, [*sorted(params), *_NAMES])


def with_params(problem: Problem, values: Mapping[str, float]) -> Problem:
    def changed(formula: Formula) -> Formula:
        return replace(formula, params={name: values.get(name, old) for name, old in formula.params.items()})

    return problem.with_formulas(changed, changed)


def _shared(values: Array) -> float:
    return np.nan if np.ptp(values) else float(values.flat[0])


def _place(name: str, text: str, count: int) -> int:
    if not text.isdecimal() or int(text) >= count:
        raise InputError(f"The index in {name} must be from 0 to {count - 1}.")
    return int(text)


def _blocks(problem: Problem, name: str, *, single: bool = False) -> BlockMoments:
    moments = problem.mixture.moments
    if not isinstance(moments, BlockMoments) or (single and len(moments.fractions) > 1):
        kind = "an isotropic" if single else "a block"
        raise InputError(f"{name} belongs to {kind} mixture. Sweep variance_factor, which any mixture has.")
    return moments


def _reshared(shares: Array, place: int, share: float) -> Array:
    """The others keep their proportions."""
    others = np.where(np.arange(len(shares)) == place, 0, shares)
    if not others.any():
        raise InputError("A share that is swept needs others that are not 0.")
    return np.where(np.arange(len(shares)) == place, share, (1 - share) * others / others.sum())


def _with_moments(problem: Problem, **changes: Array | None) -> Problem:
    return problem.on(replace(problem.mixture.moments, **changes))  # type: ignore[arg-type]


def _with_class_weight(problem: Problem, number: int, weight: float) -> Problem:
    weights = np.ones(len(problem.mixture.classes)) if problem.class_weights is None else problem.class_weights.copy()
    weights[number] = weight
    return replace(problem, class_weights=weights)


def _with_weight(problem: Problem, cluster: int, share: float) -> Problem:
    mixture = problem.mixture
    weights = _reshared(mixture.weights, cluster, share)
    tested = weights if mixture.test_weights is mixture.weights else mixture.test_weights
    return problem.with_mixture(replace(mixture, weights=weights, test_weights=tested))


def _with_fraction(problem: Problem, block: int, share: float) -> Problem:
    return _with_moments(problem, fractions=_reshared(_blocks(problem, "fraction").fractions, block, share))


def _with_variance(problem: Problem, rows: slice | int, block: int, variance: float) -> Problem:
    variances = _blocks(problem, "variance").variances.copy()
    variances[rows, block] = variance
    return _with_moments(problem, variances=variances)


def _scaled(problem: Problem, signal: float, noise: float) -> Problem:
    match problem.mixture.moments:
        case BlockMoments(_, variances, grams, offsets):
            shifted = None if offsets is None else offsets * signal**0.5
            return _with_moments(problem, variances=variances * noise, grams=grams * signal, offsets=shifted)
        case DiagonalMoments(means, variances):
            return _with_moments(problem, means=means * signal**0.5, variances=variances * noise)
        case DenseMoments(means, covariances):
            return _with_moments(problem, means=means * signal**0.5, covariances=covariances * noise)
