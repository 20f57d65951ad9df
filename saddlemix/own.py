"""Solve generated modules of the user's own. This needs no SymPy."""

from collections.abc import Mapping
from math import prod
from types import SimpleNamespace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, real_array
from saddlemix.batches import solved
from saddlemix.errors import ConvergenceError, InputError
from saddlemix.halves import Given, HalfModule, Linearised
from saddlemix.layout import Layout
from saddlemix.numerics.chain import chained
from saddlemix.saddle import Saddle, Side

_INTERNAL = ("floored", "force", "doubt")


def solve_modules(
    loss: HalfModule, penalty: HalfModule, inputs: Mapping[str, ArrayLike], *, params: Mapping[str, float] | None = None
) -> dict[str, Array]:
    """The order parameters, conjugates and observables at the saddle point, by name.

    An input with indices has an axis for each, last. Any axes before them are points, and broadcast. Results are
    laid out in the same way.
    """
    axes = {**loss.AXES, **penalty.AXES}
    arrays = {name: real_array(name, value) for name, value in inputs.items()}
    sizes = _index_sizes(arrays, axes)
    try:
        shape = np.broadcast_shapes(*(a.shape[: a.ndim - len(axes.get(name, ""))] for name, a in arrays.items()))
    except ValueError:
        raise InputError("The inputs do not broadcast. For a grid, pass one of them as x[:, None].") from None
    count = prod(shape)
    data = {name: _points_last(array, len(axes.get(name, "")), shape) for name, array in arrays.items()}
    data |= {f"identity_{letter}": np.eye(size)[..., None] for letter, size in sizes.items() if size <= 1000}
    results: dict[str, Array] = {}
    done = np.zeros(count, dtype=bool)
    try:
        unknowns = {name: sizes[axes[name]] if name in axes else None for name in loss.VARIABLES}
        loss_side, penalty_side = (Side(_migrated(module, unknowns), params or {}) for module in (loss, penalty))
        system = Saddle(loss_side, penalty_side, unknowns, data)
        with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
            for points, found in solved(system, count, 60 * max(sizes.values(), default=1)):
                values = {name: value for name, value in found.items() if name not in (*data, *_INTERNAL)}
                for side in (system.loss, system.penalty):
                    values |= side.module.site_observables(found, side.params, min(system.finest_level, 3))
                for name, value in values.items():
                    by_point = np.moveaxis(np.atleast_1d(value), -1, 0)
                    results.setdefault(name, np.full((count, *by_point.shape[1:]), np.nan))[points] = by_point
                done[points] = found["doubt"] < 1e-8
    except KeyError as missing:
        raise InputError(f"The equations need {missing}, and it is not among the inputs or params.") from None
    if not done.all():
        first = np.flatnonzero(~done)[0]
        point = ", ".join(f"{name}={value[first % len(value)]:g}" for name, value in data.items() if value.ndim == 1)
        raise ConvergenceError(f"No solution was found at {point}.")
    return {name: value.reshape(shape + value.shape[1:])[()] for name, value in results.items()}


def _migrated(module: HalfModule, sizes: Mapping[str, int | None]) -> HalfModule:
    """Stored modules that do not import `chained` return a block for each result and variable, in place of arrays."""
    if any(value is chained for value in vars(module).values()):
        return module
    layout = Layout.of(dict(zip(module.VARIABLES, sizes.values(), strict=False)))
    places, size = layout.rows.values(), layout.size

    def equations(given: Given, params: Given, level: int) -> Linearised:
        blocks, count = module.equations(given, params, level), given[module.VARIABLES[0]].shape[-1]
        values, jacobian = np.empty((size, count)), np.empty((size, size, count))
        for rows, value, strip in zip(places, blocks.values, blocks.jacobian, strict=True):
            values[rows] = value
            for columns, block in zip(places, strip, strict=True):
                jacobian[rows, columns] = block
        return Linearised(values, jacobian)

    return cast(HalfModule, SimpleNamespace(**vars(module) | {"equations": equations}))


def _index_sizes(arrays: Mapping[str, Array], axes: Mapping[str, str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, array in arrays.items():
        letters = axes.get(name, "")
        if array.ndim < len(letters):
            raise InputError(f"{name} needs an axis for each of its indices, {', '.join(letters)}.")
        for letter, size in zip(letters, array.shape[array.ndim - len(letters) :], strict=True):
            if sizes.setdefault(letter, size) != size:
                raise InputError(f"The index {letter} has {size} values in {name}, and {sizes[letter]} elsewhere.")
    return sizes


def _points_last(array: Array, indices: int, shape: tuple[int, ...]) -> Array:
    own = array.shape[array.ndim - indices :]
    if array.ndim == indices:
        return array[..., None] * (1 if indices else np.ones(prod(shape)))
    return np.moveaxis(np.broadcast_to(array, shape + own).reshape(-1, *own), 0, -1)
