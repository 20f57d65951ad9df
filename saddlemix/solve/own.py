"""Solve generated modules of the user's own. This needs no SymPy."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, Indices, Mask, real_array
from saddlemix.errors import ConvergenceError, InputError, OnFailure, check_choice, unknown_name
from saddlemix.halves import HalfModule, at_points
from saddlemix.problem.formula import VARIABLES
from saddlemix.results.named import NamedResults
from saddlemix.solve.scalar.batches import solved
from saddlemix.solve.scalar.saddle import PARAMETER, Saddle, Side
from saddlemix.solve.stored import check_parameters, needs_of

_INTERNAL = ("floored", "force", "bias_rounding")
# From the parameters' values at each point, to sets of points with the loss and penalty modules that serve them.
Cases = Callable[[Mapping[str, Array], int], Iterable[tuple[Indices, HalfModule, HalfModule]]]


def solve_modules(
    loss: HalfModule,
    penalty: HalfModule,
    inputs: Mapping[str, ArrayLike],
    *,
    params: Mapping[str, float] | None = None,
    on_failure: OnFailure = "raise",
) -> NamedResults:
    """The order parameters, conjugates and observables at the saddle point, by name.

    An input with indices has an axis for each, last. Any axes before them are points, and broadcast. Results are
    laid out in the same way. A parameter of the loss or penalty is an input too, or else takes its value from `params`,
    or else keeps the one at which the modules were written.
    """
    needs = {role: needs_of(module, role) for role, module in zip(VARIABLES, (loss, penalty), strict=True)}
    written = {name: value for one in needs.values() for name, value in one.params.items()}
    for name in params or {}:
        if name not in written:
            raise unknown_name("parameter of the modules:", name, written)

    def cases(values: Mapping[str, Array], count: int) -> Iterable[tuple[Indices, HalfModule, HalfModule]]:
        for role, one in needs.items():
            check_parameters(one, role, values)
        return [(np.arange(count), loss, penalty)]

    names = {name for one in needs.values() for name in one.inputs} - {*loss.VARIABLES, *penalty.VARIABLES}
    return solve_cases(cases, {**loss.AXES, **penalty.AXES}, names, inputs, {**written, **(params or {})}, on_failure)


def solve_cases(
    cases: Cases,
    axes: Mapping[str, str],
    names: Collection[str],
    inputs: Mapping[str, ArrayLike],
    params: Mapping[str, float | None],
    on_failure: OnFailure,
) -> NamedResults:
    """`names` are the free energy's own inputs, which go before a parameter of the same name."""
    check_choice("on_failure", on_failure, ("raise", "nan"))
    arrays = _named_arrays(names, inputs, params)
    data, sizes, shape = _laid_out(arrays, axes)
    count = prod(shape)
    results: dict[str, Array] = {}
    done = np.zeros(count, dtype=bool)
    for points, loss, penalty in cases({name: data[PARAMETER + name] for name in params}, count):
        try:
            system = _system(Side(loss, params), Side(penalty, params), sizes, at_points(data, points))
            done[points] = _record(results, count, system, points, 60 * max(sizes.values(), default=1))
        except KeyError as missing:
            raise InputError(f"The equations need {missing}, and it is not among the inputs.") from None
    if on_failure == "raise" and not done.all():
        first, scalars = done.argmin(), {name: value for name, value in data.items() if value.ndim == 1}
        point = ", ".join(f"{name.removeprefix(PARAMETER)}={value[first]:g}" for name, value in scalars.items())
        raise ConvergenceError(f'No solution was found at {point}. Keep the other points with on_failure="nan".')
    for value in results.values():
        value[~done] = np.nan
    varying = [name for name, array in arrays.items() if array.ndim > len(axes.get(name, ""))]
    quantities = {name.removeprefix(PARAMETER): np.moveaxis(data[name], -1, 0) for name in varying}

    def shaped(by_point: Mapping[str, Array]) -> dict[str, Array]:
        return {name: value.reshape(shape + value.shape[1:])[()] for name, value in by_point.items()}

    return NamedResults(shaped(results), done.reshape(shape), shaped(quantities))


def single_point(
    cases: Cases,
    axes: Mapping[str, str],
    names: Collection[str],
    inputs: Mapping[str, ArrayLike],
    params: Mapping[str, float],
) -> Saddle:
    """The equations that `solve_cases` would solve, for inputs that make one point."""
    data, sizes, shape = _laid_out(_named_arrays(names, inputs, params), axes)
    if shape:
        raise InputError(f"A check takes one point, but the inputs make an array of the shape {shape}.")
    ((_, loss, penalty),) = cases({name: data[PARAMETER + name] for name in params}, 1)
    return _system(Side(loss, params), Side(penalty, params), sizes, data)


def _laid_out(
    arrays: Mapping[str, Array], axes: Mapping[str, str]
) -> tuple[dict[str, Array], dict[str, int], tuple[int, ...]]:
    """The inputs as modules take them, the size of each index, and the shape of the points."""
    sizes = _index_sizes(arrays, axes)
    try:
        shape = np.broadcast_shapes(*(a.shape[: a.ndim - len(axes.get(name, ""))] for name, a in arrays.items()))
    except ValueError:
        raise InputError("The inputs do not broadcast. For a grid, pass one of them as x[:, None].") from None
    if not prod(shape):
        raise InputError("An input is empty. Give at least one value.")
    data = {name: _points_last(array, len(axes.get(name, "")), shape) for name, array in arrays.items()}
    data |= {f"identity_{letter}": np.eye(size)[..., None] for letter, size in sizes.items() if size <= 1000}
    return data, sizes, shape


def _system(loss: Side, penalty: Side, sizes: Mapping[str, int], data: Mapping[str, Array]) -> Saddle:
    axes = {**loss.module.AXES, **penalty.module.AXES}
    unknowns = {name: sizes[axes[name]] if name in axes else None for name in loss.module.VARIABLES}
    return Saddle(loss, penalty, unknowns, data)


def _named_arrays(
    names: Collection[str], inputs: Mapping[str, ArrayLike], params: Mapping[str, float | None]
) -> dict[str, Array]:
    for name in inputs:
        if name not in names and name not in params:
            raise unknown_name("input", name, sorted({*names, *params}))
    arrays = {name: real_array(name, value) for name, value in inputs.items() if name in names}
    for name, default in params.items():
        if (value := default if name in names else inputs.get(name, default)) is None:
            raise InputError(f"The equations need {name!r}, and it is not among the inputs or params.")
        arrays[PARAMETER + name] = real_array(name, value)
    return arrays


def _record(results: dict[str, Array], count: int, system: Saddle, points: Indices, cost: int) -> Mask:
    """Solve at these of `count` points, and tell which of them converged."""
    done = np.zeros(len(points), dtype=bool)
    with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
        # Any unknowns show which results there are, even if no point converges.
        nowhere = np.arange(0), system.observe(system.start(np.arange(1)), np.arange(1), 0)
        for places, found in chain([nowhere], solved(system, len(points), cost)):
            values = {name: value for name, value in found.items() if name not in (*system.data, *_INTERNAL)}
            for side in (system.loss, system.penalty):
                values |= side.module.site_observables(found, side.values(found), min(system.finest_level, 3))
            for name, value in values.items():
                by_point = np.moveaxis(np.atleast_1d(value), -1, 0)
                results.setdefault(name, np.full((count, *by_point.shape[1:]), np.nan))[points[places]] = by_point
            done[places] = found["bias_rounding"] < 1e-8
    return done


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
