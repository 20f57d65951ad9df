"""Roots at which a few huge weights carry all of the variance, beyond the range of a float.

A loss that is linear where the margins lie has a curvature V̂ from a far tail alone. A penalty that is linear without
end then gives the weights of another far tail a size of 1/V̂. The variance Q is an ordinary number: the ratio of that
tail's chance to V̂². So both are taken in logarithms, from the `faint` parts of the generated halves.
"""

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.halves import Faint, Given
from saddlemix.solve.scalar.condition import Condition
from saddlemix.solve.scalar.saddle import LEAST_FLOOR, Saddle, Side

_SMALL = 1e-25  # a V̂ that changes nothing but the size of those weights, in the unit of the force
_MOST_STEPS = 60


def has_rare_weights(system: Saddle, found: Given) -> Mask | bool:
    """Where V̂ is so small that Newton's method saw its floor."""
    if not (getattr(system.penalty.module, "faint", None) and getattr(system.loss.module, "faint", None)):
        return False
    rare: Mask = found["curvature"] < 1e15 * LEAST_FLOOR * np.minimum(found["force"], 1)
    return rare


def with_rare_weights(system: Saddle, unknowns: Array, points: Indices, level: int) -> tuple[Array, Mask]:
    """The true root from that with the floor, and where it was reached."""
    old, variance, paired = unknowns.T.copy(), system.variance, system.paired
    given = system.data_at(points)
    forces, _ = system.loss_half(old, given, 0.0, level)
    force = system.force(given)

    def with_curvature(shares: Array | float) -> Given:
        forces[system.curvature] = _SMALL * force * shares
        return given | system.conjugates.split(forces)

    bounded, _ = system.penalty_half(with_curvature(1.0), level)  # what the other weights give
    bounded[system.positive] += LEAST_FLOOR**2
    rare, settled = old[variance].copy(), np.zeros(len(points), dtype=bool)
    for _ in range(_MOST_STEPS):
        if paired < len(old):
            old[paired] = Condition(system, given, level, old, force).flat_root(np.arange(len(points)))[0]
        loss = _faint(system.loss, given | system.unknowns.split(old), level)
        curvatures = _stacked(loss, system.penalty)[system.curvature]
        log_curvature = loss.log_unit + np.log(curvatures.sum(axis=0) / force)
        penalty = _faint(system.penalty, with_curvature(curvatures / curvatures.sum(axis=0)), level)
        results, log_growth = _stacked(penalty, system.loss), np.log(_SMALL) - log_curvature
        # Newton's step for the size of their variance, in which log V̂ goes as −1/Q.
        size, spreads = rare.sum(axis=0), results[variance].sum(axis=0)
        share = size / old[variance].sum(axis=0)
        slope = 1 - 2 * log_curvature * np.minimum(share, 1)
        left = 1 + np.log(size / spreads) - penalty.log_unit - 2 * np.log(_SMALL)
        left += 2 * log_curvature * np.maximum(1 - share, 0)
        rare = results[variance] / spreads * np.maximum(size * slope / np.maximum(left, 1), LEAST_FLOOR**2)
        before = old[variance].copy()
        old[variance] = bounded[variance] + rare
        if (settled := np.abs(old[variance] - before).sum(axis=0) < 1e-11 * before.sum(axis=0)).all():
            break
    spreads = old[variance].copy()
    old[:paired] = bounded + results * np.exp(np.minimum(penalty.log_unit + log_growth, 0))
    old[variance] = spreads
    return old.T, settled


def rarest_variances(system: Saddle, points: Indices) -> Array:
    """Their ratios as λ → ∞, where the sites with the widest field hold all the weights. The loss is linear."""
    given = system.data_at(points)
    forces, _ = system.loss_half(system.start(points).T, given, 1.0, 0)
    given["lam"] = 1e8 * (system.force(given) + np.abs(forces).sum(axis=0))
    return _ratios(system, given)


def with_true_ratios(system: Saddle, found: Given) -> Given:
    """Where the variances have all fallen to their floor, which has none of their ratios."""
    name = system.loss.module.POSITIVE[0]
    if system.variances == 1 or not getattr(system.penalty.module, "faint", None):
        return found
    if not np.count_nonzero(faded := found[name].sum(axis=0) < 1e16 * LEAST_FLOOR**2):
        return found
    ratios = _ratios(system, found)
    return {**found, name: np.where(faded & (ratios.sum(axis=0) > 0), ratios * found[name].sum(axis=0), found[name])}


def _ratios(system: Saddle, given: Given) -> Array:
    variances = _stacked(_faint(system.penalty, given, 0), system.loss)[system.variance]
    return np.asarray(variances / variances.sum(axis=0))


def _faint(side: Side, given: Given, level: int) -> Faint:
    assert side.module.faint is not None
    return side.module.faint(given, side.values(given), level)


def _stacked(faint: Faint, other: Side) -> Array:
    names = other.module.VARIABLES[: len(faint.results)]
    return np.vstack([faint.results[name] + 0 * faint.log_unit for name in names])
