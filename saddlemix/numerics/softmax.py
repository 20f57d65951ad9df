"""The proximal of the cross-entropy, log Σ exp(h) − h[label], at many nodes: arrays are (case, entry, node)."""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.numerics.stacks import inverse, solve_at_nodes

_MOST_STEPS = 60
_TOLERANCE = 1e-5  # on the last Newton step, which is still taken
_UNDERFLOW = -300.0
_LARGE = 10  # a v


def isotropic_chances(pushed: Array, v: Array) -> Array:
    """p = softmax(h), where h + v·p = pushed. That is the proximal if `pushed` is the field plus v·target.

    Each v·p is Wright's omega of pushed − t, for the one t at which they sum to v. So a node costs O(entries).
    """
    height = pushed - (pushed.max(axis=1, keepdims=True) - v - np.log(v))
    height -= _rough_shift(height, v)
    omega = _rough_omega(np.maximum(height, _UNDERFLOW))
    for _ in range(_MOST_STEPS):
        softness = 1 / (1 + omega)
        excess, slope = np.maximum(height, _UNDERFLOW) - omega - np.log(omega), omega * softness
        step = ((omega + slope * excess).sum(axis=1, keepdims=True) - v) / slope.sum(axis=1, keepdims=True)
        height -= step
        growth = (excess - step) * softness
        omega *= np.maximum(1 + growth, 0.1)
        unsettled = np.abs(growth) > _TOLERANCE + 1e-14 * v
        if not unsettled.any():
            break
    return np.where(unsettled, np.nan, omega / v)


def _rough_shift(height: Array, v: Array) -> Array:
    """About the t at which Wright's omega of height − t sums to v. Single precision is thrice as fast, if it serves."""
    precision = np.float32 if 1e-20 < v.min() <= v.max() < 1e5 else np.float64
    height, v = height.astype(precision), v.astype(precision)
    shift = np.zeros_like(height[:, :1])
    if v.max() > _LARGE:  # omega is then nearly a ramp, for which one round of pooling gets close
        ramp = np.maximum(height - np.log(v), 0)
        pooled = np.count_nonzero(ramp, axis=1, keepdims=True).clip(1).astype(precision)
        shift += (v > _LARGE) * (ramp.sum(axis=1, keepdims=True) - v) / pooled
    for _ in range(_MOST_STEPS):
        omega = _rough_omega(np.maximum(height - shift, np.minimum(np.log(v), 0) - 30))
        mass = omega.sum(axis=1, keepdims=True)
        step = np.log(mass / v) * mass / (omega / (1 + omega)).sum(axis=1, keepdims=True)
        shift += step
        if not (np.abs(step) > 0.5).any():
            break
    return shift


def _rough_omega(height: Array) -> Array:
    """Winitzki's form of Wright's omega, with a Padé approximant in its softplus. It is good to 3%."""
    small = np.exp(-np.minimum(np.abs(height), np.maximum(-height, 30)))
    soft = np.maximum(height, 0) + small * (6 + small) / (6 + 4 * small)
    omega: Array = soft - soft * np.log(1 + soft) / (2 + soft)
    return omega


def leads(field: Array, spread: Array) -> Array:
    """The z that minimises log(1 + Σ exp z) + ½ (z − field)ᵀ spread⁻¹ (z − field): rivals' leads over the label."""
    count, rivals, _ = field.shape
    precision = inverse(spread)
    # Start from the nearest isotropic problem, in which `spread` would be v·(I + 11ᵀ).
    v = np.einsum("caa->c", spread)[:, None, None] / (2 * rivals)
    chances = isotropic_chances(np.concatenate([np.broadcast_to(v, (count, 1, field.shape[2])), field], axis=1), v)
    result: Array = field - v * (chances[:, 1:] + chances[:, 1:].sum(axis=1, keepdims=True))
    active = np.arange(field.shape[2])
    z = result
    for turn in range(4 * _MOST_STEPS):
        p, normaliser = rival_chances(z)
        gradient = p + precision @ (z - field)
        step = -solve_at_nodes(curvature(p) + precision[..., None], gradient[:, :, None])[:, :, 0]
        # A class may rise freely until its curvature counts, and then only a little way at a time.
        drift = (p * step).sum(axis=1, keepdims=True)
        free = np.maximum(normaliser - np.log(np.maximum(v, 1)), 0) + 2 / (1 + turn // 15)
        room = np.maximum(free - z, 2 / (1 + turn // 15))
        overshoot = np.maximum(((step - drift) / room).max(axis=1, keepdims=True), -drift / free)
        z = z + step / np.maximum(overshoot, 1)
        going = np.flatnonzero((np.abs(step) > _TOLERANCE).any(axis=(0, 1)))
        if 2 * len(going) < len(active):
            result[..., active] = z
            active, z, field, step = active[going], z[..., going], field[..., going], step[..., going]
        if not len(going):
            break
    result[..., active] = np.where(np.abs(step) > _TOLERANCE, np.nan, z)
    return result


def rival_chances(z: Array) -> tuple[Array, Array]:
    """The rivals' softmax chances at these leads, and the loss."""
    top = z.max(axis=1, keepdims=True, initial=0)
    weights = np.exp(z - top)
    rest = weights.sum(axis=1, keepdims=True) + np.expm1(-top)
    return weights / (1 + rest), top + np.log1p(rest)


def curvature(p: Array) -> Array:
    """The loss's Hessian in the leads, (case, row, column, node)."""
    hessian: Array = -p[:, :, None] * p[:, None]
    np.einsum("caan->can", hessian)[...] += p
    return hessian
