"""Solve generated modules by the names of their inputs and results. This needs no SymPy."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, Indices, real_array
from saddlemix.errors import Failure, InputError, OnFailure, check_choice, failure_error, unknown_name
from saddlemix.halves import Given, HalfModule, at_points
from saddlemix.numerics.newton import find_roots
from saddlemix.problem.formula import VARIABLES
from saddlemix.results.named import NamedResults
from saddlemix.solve.scalar.batches import Finder, solved
from saddlemix.solve.scalar.saddle import DIAGNOSTICS, PARAMETER, Saddle, Side
from saddlemix.solve.stored import check_parameters, needs_of

# Some points, and the results there by name, with the points along the last axis.
Part = tuple[Indices, Given]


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
    check_choice("on_failure", on_failure, ("raise", "nan"))
    needs = {role: needs_of(module, role) for role, module in zip(VARIABLES, (loss, penalty), strict=True)}
    written = {name: value for one in needs.values() for f in one.functions for name, value in f.params.items()}
    for name in params or {}:
        if name not in written:
            raise unknown_name("parameter of the modules:", name, written)
    names = {name for one in needs.values() for name in one.inputs} - {*loss.VARIABLES, *penalty.VARIABLES}
    points = Points.of(names, {**loss.AXES, **penalty.AXES}, inputs, {**written, **(params or {})})
    for role, one in needs.items():
        for function in one.functions:
            check_parameters(function, role, points.params)
    chosen = np.arange(points.count)
    system = points.system(Side(loss, written), Side(penalty, written), chosen)
    return points.gathered(ordinary_parts(system, points, chosen), on_failure)


@dataclass(frozen=True)
class Points:
    """Inputs as modules take them, with the points last. A function's parameter has `PARAMETER` before its name."""

    data: Mapping[str, Array]
    sizes: Mapping[str, int]  # of each index
    shape: tuple[int, ...]
    varying: tuple[str, ...]
    reasons: Indices  # the `Failure` of each point that gets no result

    @classmethod
    def of(
        cls,
        names: Collection[str],
        axes: Mapping[str, str],
        inputs: Mapping[str, ArrayLike],
        params: Mapping[str, float | None],
        infinite: Collection[str] = (),
        shape: tuple[int, ...] = (),
    ) -> Points:
        """`names` are the free energy's own inputs, which go before a parameter of the same name."""
        arrays = _named_arrays(names, inputs, params, infinite)
        _index_sizes(arrays, axes)
        leads = {name: array.shape[: array.ndim - len(axes.get(name, ""))] for name, array in arrays.items()}
        try:
            shape = np.broadcast_shapes(shape, *leads.values())
        except ValueError:
            raise InputError("The inputs do not broadcast. For a grid, pass one of them as x[:, None].") from None
        if not prod(shape):
            raise InputError("An input is empty. Give at least one value.")
        data = {name: _points_last(array, len(axes.get(name, "")), shape) for name, array in arrays.items()}
        return replace(cls.on(data, axes, prod(shape)), shape=shape, varying=tuple(n for n in leads if leads[n]))

    @classmethod
    def on(cls, data: Mapping[str, Array], axes: Mapping[str, str], count: int) -> Points:
        """From inputs that have their points last already."""
        sizes = _index_sizes({name: array[..., 0] for name, array in data.items()}, axes)
        identities = {f"identity_{letter}": np.eye(size)[..., None] for letter, size in sizes.items() if size <= 1000}
        return cls({**data, **identities}, sizes, (count,), (), np.zeros(count, dtype=np.intp))

    @property
    def count(self) -> int:
        return len(self.reasons)

    @property
    def params(self) -> dict[str, Array]:
        return {name.removeprefix(PARAMETER): value for name, value in self.data.items() if name.startswith(PARAMETER)}

    def at(self, chosen: Indices) -> dict[str, Array]:
        return at_points(self.data, chosen)

    def system(
        self, loss: Side, penalty: Side, chosen: Indices, kind: type[Saddle] = Saddle, changes: Given | None = None
    ) -> Saddle:
        axes = {**loss.module.AXES, **penalty.module.AXES}
        unknowns = {name: self.sizes[axes[name]] if name in axes else None for name in loss.module.VARIABLES}
        return kind(loss, penalty, unknowns, {**self.at(chosen), **(changes or {})})

    def gathered(self, parts: Iterable[Part], on_failure: OnFailure) -> NamedResults:
        results: dict[str, Array] = {}
        done = np.zeros(self.count, dtype=bool)
        try:
            with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
                for places, values in parts:
                    done[places] = True
                    for name, value in values.items():
                        by_point = np.moveaxis(np.atleast_1d(value), -1, 0)
                        blank = (
                            np.full((self.count, *by_point.shape[1:]), np.nan) if name not in results else results[name]
                        )
                        results[name] = blank.astype(np.result_type(blank, by_point), copy=False)
                        results[name][places] = by_point
        except KeyError as missing:
            raise InputError(f"The equations need {missing}, and it is not among the inputs.") from None
        if on_failure == "raise" and not done.all():
            first, *others = np.flatnonzero(~done)
            point = {name.removeprefix(PARAMETER): value[first] for name, value in self.data.items() if value.ndim == 1}
            raise failure_error(point, self.reasons[first], len(others))

        def shaped(by_point: Mapping[str, Array]) -> dict[str, Array]:
            return {name: value.reshape(self.shape + value.shape[1:])[()] for name, value in by_point.items()}

        quantities = {name.removeprefix(PARAMETER): np.moveaxis(self.data[name], -1, 0) for name in self.varying}
        return NamedResults(
            shaped(results), done.reshape(self.shape), self.reasons.reshape(self.shape), shaped(quantities)
        )


def ordinary_parts(system: Saddle, points: Points, chosen: Indices) -> Iterator[Part]:
    yield chosen[:0], results_at(system, system.observe(system.start(np.arange(1)), np.arange(1), 0))  # for their names
    for places, found in roots_of(system, points, chosen):
        yield places, results_at(system, found)


def roots_of(
    system: Saddle, points: Points, chosen: Indices, guess: Array | None = None, finder: Finder = find_roots
) -> Iterator[Part]:
    """What the solver observes at those of the chosen points that it can trust. The others get their reasons."""
    reasons = points.reasons[chosen]
    for places, found in solved(system, reasons, 60 * max(points.sizes.values(), default=1), guess, finder):
        failure = np.where(
            (found["failure"] < 0) & ~(found["bias_rounding"] < 1e-8), Failure.PRECISION, found["failure"]
        )
        reasons[places] = np.maximum(failure, 0)
        if (kept := np.flatnonzero(failure < 0)).size:
            yield chosen[places[kept]], at_points({name: np.atleast_1d(value) for name, value in found.items()}, kept)
    points.reasons[chosen] = reasons


def results_at(system: Saddle, found: Given) -> Given:
    values = {name: value for name, value in found.items() if name not in (*system.data, *DIAGNOSTICS, "failure")}
    for side in (system.loss, system.penalty):
        values |= side.module.site_observables(found, side.values(found), min(system.finest_level, 3))
    return values


def _named_arrays(
    names: Collection[str],
    inputs: Mapping[str, ArrayLike],
    params: Mapping[str, float | None],
    infinite: Collection[str],
) -> dict[str, Array]:
    for name in inputs:
        if name not in names and name not in params:
            raise unknown_name("input", name, sorted({*names, *params}))
    arrays = {
        name: real_array(name, value, allow_inf=name in infinite) for name, value in inputs.items() if name in names
    }
    for name, default in params.items():
        if (value := default if name in names else inputs.get(name, default)) is None:
            raise InputError(f"The equations need {name!r}, and it is not among the inputs or params.")
        arrays[PARAMETER + name] = real_array(name, value)
    return arrays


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
