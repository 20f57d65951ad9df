"""Starts for the solver at a new λ, from the two nearest solutions at the same α."""

from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array
from saddlemix.results.results import Results

_FURTHEST = 1.5  # extrapolation, in gaps between those two


def outline(found: Results) -> Array:
    """What is interpolated, with a column for each point: the logs of the sizes of Q and V, then m and b in scale."""
    sizes = np.vstack([np.einsum("nkll->kn", matrices) for matrices in (found.Q, found.V)])
    with np.errstate(all="ignore"):
        spread = np.sqrt(sizes[0])
        return np.vstack([np.log(sizes), found.m.reshape(len(spread), -1).T / spread, found.bias.T / (1 + spread)])


def guess(like: Results, logs: Array, known_logs: Array, outlines: Array) -> Results:
    """`like`, changed to the outline at these `logs`. The known ones have a row for each trial, and NaN for none."""
    offsets, columns = np.where(np.isfinite(outlines[0]), known_logs - logs, np.inf), np.arange(len(logs))
    nearest = np.abs(offsets).argmin(axis=0), columns
    with np.errstate(all="ignore"):
        # The other lies across the new λ, unless one on this side is much closer.
        distances = np.abs(offsets) * np.where(offsets * offsets[nearest] > 0, 3, 1)
        distances[nearest] = np.inf
        other = distances.argmin(axis=0), columns
        share = np.maximum(offsets[nearest] / (offsets[nearest] - offsets[other]), -_FURTHEST)
        change = np.where(np.isfinite(distances[other]), share * (outlines[:, *other] - outlines[:, *nearest]), 0)
        clusters, outputs = like.m.shape[1:]
        change[:clusters] = np.minimum(change[:clusters], np.where(share < 0, 0, np.inf))  # Q soon stops growing
        logs_of_sizes, signed = np.split(outlines[:, *nearest] + change, [2 * clusters])
        sizes = np.exp(logs_of_sizes)
        spread = np.sqrt(sizes[0])
        m, bias = (signed[:-outputs] * spread).T.reshape(like.m.shape), (signed[-outputs:] * (1 + spread)).T
        Q, V = map(_resized, (like.Q, like.V), np.split(sizes, 2))
        return replace(like, m=m, bias=bias, Q=Q, V=V)


def _resized(matrices: Array, sizes: Array) -> Array:
    shapes = matrices / np.einsum("nkll->nk", matrices)[..., None, None] if matrices.shape[-1] > 1 else 1
    resized: Array = shapes * sizes.T[..., None, None]
    return resized
