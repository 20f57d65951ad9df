"""Starts for the solver at a new λ, from the two nearest solutions at the same α, or from λ alone."""

from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.results.results import Results

_FURTHEST = 4.0  # extrapolation, in gaps between those two


def outline(found: Results) -> Array:
    """What is interpolated, with a column for each point: the logs of the sizes of Q and V, then m and b in scale."""
    sizes = np.vstack([np.einsum("nkll->kn", matrices) for matrices in (found.Q, found.V)])
    with np.errstate(all="ignore"):
        spread = np.sqrt(sizes[0])
        return np.vstack([np.log(sizes), found.m.reshape(len(spread), -1).T / spread, found.bias.T / (1 + spread)])


def rough_outlines(alpha: Array, strength: Array, clusters: int, *, is_kinked: bool) -> Array:
    """For one output, at a λ of `strength` typical variances. They have the orders of size that a ridge gives."""
    spread = np.ones(len(alpha)) if is_kinked else 1 / (1 + strength / np.sqrt(alpha))
    sizes = np.repeat([spread**2, 1 / (strength + 0.1 * alpha)], clusters, axis=0)
    return np.vstack([np.log(sizes), np.zeros((clusters + 1, len(alpha)))])


def interpolated(logs: Array, known_logs: Array, slots: Indices, outlines: Array, clusters: int) -> Array:
    """The outlines at these `logs`. Each has a column of `slots`, which say where its known ones are."""
    usable = np.where(np.isfinite(outlines[0]), known_logs, np.inf)
    offsets, columns = usable[slots] - logs, np.arange(len(logs))
    distances = np.abs(offsets)
    nearest = distances.argmin(axis=0), columns
    with np.errstate(all="ignore"):
        # The other lies across the new λ, unless one on this side is much closer.
        distances[offsets * offsets[nearest] > 0] *= 3
        distances[nearest] = np.inf
        other, start = (distances.argmin(axis=0), columns), outlines[:, slots[nearest]]
        share = np.maximum(offsets[nearest] / (offsets[nearest] - offsets[other]), -_FURTHEST)
        change = np.where(np.isfinite(distances[other]), share * (outlines[:, slots[other]] - start), 0)
        # As λ falls, √Q soon grows no faster than log λ.
        growth = change[:clusters]
        slowed = 2 * np.log1p(share * np.expm1(growth / (2 * share)))
        change[:clusters] = np.where((share < 0) & (growth > 0), slowed, growth)
        result: Array = start + change
        return result


def guess(like: Results, outlines: Array) -> Results:
    """`like`, changed to these outlines."""
    clusters, outputs = like.m.shape[1:]
    with np.errstate(all="ignore"):
        sizes, signed = np.exp(outlines[: 2 * clusters]), outlines[2 * clusters :]
        spread = np.sqrt(sizes[0])
        m, bias = (signed[:-outputs] * spread).T.reshape(like.m.shape), (signed[-outputs:] * (1 + spread)).T
        Q, V = _resized(like.Q, sizes[:clusters]), _resized(like.V, sizes[clusters:])
        return replace(like, m=m, bias=bias, Q=Q, V=V)


def _resized(matrices: Array, sizes: Array) -> Array:
    shapes = matrices / np.einsum("nkll->nk", matrices)[..., None, None] if matrices.shape[-1] > 1 else 1
    resized: Array = shapes * sizes.T[..., None, None]
    return resized
